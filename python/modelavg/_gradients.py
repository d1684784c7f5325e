"""Gradients of linear functions, one in each row of an array.

Rows of a design with fixed effects are nearly all zeros, and come as a sparse array of SciPy's.
These are the few operations that the two kinds spell differently.
"""

from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from modelavg._types import Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Gradients: TypeAlias = "Floats | csr_array"


def largest_entries(gradients: Gradients) -> Floats:
    """The size of each one's largest entry."""
    largest = abs(gradients).max(axis=1)
    return largest if isinstance(largest, np.ndarray) else largest.toarray().ravel()


def divided(gradients: Gradients, divisors: Floats) -> Gradients:
    """Each entry over its divisor, from a row or a column of those."""
    if isinstance(gradients, np.ndarray):
        return gradients / divisors
    return gradients.multiply(1 / divisors).tocsr()


def times_first(gradients: Gradients, row: Floats) -> Gradients:
    """Each one's first entry times a `row` of numbers."""
    if isinstance(gradients, np.ndarray):
        return gradients[..., :1] * row
    return gradients[:, :1] @ type(gradients)(row[None])
