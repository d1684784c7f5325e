"""Rules for building the candidate models.

Terms enter whole, and an interaction only with those of its main effects that are in the formula.
"""

from modelavg.candidates.screened import Grouped, Nested, Union
from modelavg.candidates.sets import Listed
from modelavg.candidates.subsets import Subsets

__all__ = ["Grouped", "Listed", "Nested", "Subsets", "Union"]
