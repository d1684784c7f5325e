"""Partially linear and varying-coefficient models.

The smooth part is a natural cubic regression spline that every candidate keeps. Least squares
then profiles it out exactly, and the jackknife and the intervals account for it as for any column.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from modelavg.data.build import Recipe, from_formula
from modelavg.data.expression import Scope
from modelavg.data.formula import Source
from modelavg.data.frames import Frame
from modelavg.data.memory import MemoryDesign
from modelavg.data.syntax import quoted
from modelavg.data.values import Basis, as_floats, as_numbers
from modelavg.errors import EstimationError, InputError, unknown, whole
from modelavg.fitting.full_model import FullModel
from modelavg.inference import intervals
from modelavg.inference.estimate import Estimate
from modelavg.inference.record import Record

if TYPE_CHECKING:
    import pandas as pd

_SIZES = (2, 3, 4, 6, 8, 11, 15, 20, 27, 36, 48)
_PATIENCE = 3


def _terms(by: str, varying: list[str], size: int) -> list[tuple[Source, ...]]:
    name = quoted(by)
    spline = Source(f"cr({name}, df={size}, constraints='center')", False)
    return [
        (spline,),
        *((Source(z, True),) for z in varying),
        *((Source(z, True), spline) for z in varying),
    ]


def _aicc(design: MemoryDesign) -> float:
    full = FullModel(design, "Choosing the smoothness")
    size, n = float(full.fits.rank[0]) + 1, design.observations
    fit = -2 * float(full.engine.loglik(full.fits.loss)[0])
    return fit + 2 * size * n / (n - size - 1) if n > size + 1 else np.inf


def smooth_design(
    recipe: Recipe, frame: Frame, by: Any, varying: Iterable[str] | None, size: int | None
) -> tuple[MemoryDesign, dict[str, Any]]:
    """The design with its smooth part, and a description of that. Unless it is given, the spline's
    size is that of least AICc in the full model."""
    if not isinstance(by, str) or not recipe.family.has_scale:
        raise InputError(
            "smooth= names the one column that the smooth part varies with, "
            "and is for the gaussian family."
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
    tried: list[float] = []
    for k in sizes:
        try:
            design = from_formula(
                replace(
                    recipe,
                    formula=replace(recipe.formula, terms=(*_terms(by, varying, k), *linear)),
                ),
                frame,
            )
            tried.append(_aicc(design) if len(sizes) > 1 else 0.0)
        except EstimationError:
            if not tried:
                raise
            break
        if np.argmin(tried) == len(tried) - 1:
            best, chosen = design, k
        elif np.argmin(tried) < len(tried) - _PATIENCE:
            break
    used = values if best.origin.used is None else values[best.origin.used]
    return best, {
        "by": by,
        "varying": varying,
        "df": chosen,
        "chosen": size is None,
        "range": [float(used.min()), float(used.max())],
    }


def curves(
    record: Record, estimate: Estimate, values: Any, varying: str | None, level: float
) -> "pd.DataFrame":
    """See `AveragedFit.predict_smooth`."""
    import pandas as pd

    schema, smooth = record.predictor.schema, record.smooth
    assert smooth is not None and schema.encoder is not None
    if varying is not None and varying not in smooth["varying"]:
        raise unknown("varying column", varying, smooth["varying"])
    values = (
        np.linspace(smooth["range"][0], smooth["range"][1], 101)
        if values is None
        else as_floats(values, "values").ravel()
    )
    basis = Scope(lambda _: values, len(values), None, states=dict(schema.encoder.states)).evaluate(
        schema.terms[0]
    )
    assert isinstance(basis, Basis)
    # The terms are the spline, then each varying column, then each one's product with the spline.
    place = 0 if varying is None else 1 + smooth["varying"].index(varying)
    constant, spline = (-1, 0) if varying is None else (place, place + len(smooth["varying"]))
    gradients = np.zeros((len(values), len(schema.columns)))
    gradients[:, schema.owners == constant], gradients[:, schema.owners == spline] = 1, basis.matrix
    _, lower, upper = intervals.around_full_model(
        estimate, gradients @ estimate.beta, gradients, level, are_rows=False
    )
    return pd.DataFrame(
        {"value": gradients @ record.beta, "lower": lower, "upper": upper},
        index=pd.Index(values, name=smooth["by"]),
    )
