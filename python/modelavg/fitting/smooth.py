"""Partially linear and varying-coefficient models.

The smooth part is a natural cubic regression spline that every candidate keeps. Least squares
then profiles it out exactly, and the jackknife and the intervals account for it as for any column.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from modelavg.data.build import Recipe, from_formula
from modelavg.data.formula import Source
from modelavg.data.frames import Frame
from modelavg.data.memory import MemoryDesign
from modelavg.data.syntax import quoted
from modelavg.data.values import as_numbers
from modelavg.errors import EstimationError, InputError, whole
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.regression import Regression
from modelavg.likelihoods.base import Likelihood

_SIZES = (2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48)
"""The degrees of freedom that are tried. Each is about a third more than the last."""
_PATIENCE = 3
"""The search ends once this many sizes have not beaten the best."""


@dataclass(frozen=True)
class SmoothPart:
    """Its terms come first, and are kept: the spline, then each varying column, then each one's
    product with the spline."""

    by: str
    varying: list[str]
    freedom: int
    is_chosen: bool
    """Whether the data chose the degrees of freedom."""
    least: float
    """Of the column `by`."""
    most: float

    @property
    def term_count(self) -> int:
        """The number of its terms."""
        return 1 + 2 * len(self.varying)

    def terms_of(self, varying: str | None) -> tuple[int, int]:
        """The terms of one curve: its constant, which is -1 for the intercept, and its spline."""
        if varying is None:
            return -1, 0
        constant = 1 + self.varying.index(varying)
        return constant, constant + len(self.varying)


def _terms(by: str, varying: list[str], size: int) -> list[tuple[Source, ...]]:
    name = quoted(by)
    spline = Source(f"cr({name}, df={size}, constraints='center')", False)
    return [
        (spline,),
        *((Source(z, True),) for z in varying),
        *((Source(z, True), spline) for z in varying),
    ]


def _aicc(regression: Regression) -> float:
    full = FullModel(regression, "Choosing the smoothness")
    n = regression.design.observations
    parameters = float(full.fits.rank[0]) + 1
    if n <= parameters + 1:
        return np.inf
    return -2 * float(full.engine.loglik(full.loss)) + 2 * parameters * n / (n - parameters - 1)


def smooth_design(
    recipe: Recipe,
    family: Likelihood,
    frame: Frame,
    by: object,
    varying: Iterable[str] | None,
    size: int | None,
) -> tuple[MemoryDesign, SmoothPart]:
    """The design with its smooth part, and a description of that. Unless it is given, the spline's
    size is that of least AICc in the full model."""
    if not isinstance(by, str):
        raise InputError(
            "smooth= names the one column that the smooth part varies with. "
            "varying= and smooth_df= need it."
        )
    varying = [varying] if isinstance(varying, str) else list(varying or ())
    if by in [*varying, *recipe.columns()]:
        raise InputError(
            f"{by!r} is the smooth column, which covers its linear effect too. "
            "Remove it from the formula."
        )
    for name in varying:
        as_numbers(frame[name], f"The varying column {name!r}")
    values = as_numbers(frame[by], f"The smooth column {by!r}")
    distinct = len(np.unique(values[np.isfinite(values)]))
    sizes = [k for k in (_SIZES if size is None else [whole("smooth_df", size, 2)]) if k < distinct]
    if not sizes:
        raise InputError(
            f"{by!r} has only {distinct} different values, too few for that spline. "
            "Use it as a factor."
        )
    linear = [term for term in recipe.formula.terms if term not in _terms(by, varying, 0)]
    scores: list[float] = []
    for k in sizes:
        formula = replace(recipe.formula, terms=(*_terms(by, varying, k), *linear))
        try:
            design = from_formula(replace(recipe, formula=formula), frame)
            scores.append(_aicc(Regression.of(design, family)) if len(sizes) > 1 else 0.0)
        except EstimationError:
            if not scores:
                raise
            break
        since_best = len(scores) - 1 - np.argmin(scores)
        if since_best == 0:
            best = design
        elif since_best >= _PATIENCE:
            break
    used = values if best.origin.used is None else values[best.origin.used]
    freedom = sizes[np.argmin(scores)]
    return best, SmoothPart(
        by, varying, freedom, size is None, float(used.min()), float(used.max())
    )
