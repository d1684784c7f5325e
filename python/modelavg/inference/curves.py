"""The curves of a fit's smooth part, with pointwise intervals."""

from typing import TYPE_CHECKING

import numpy as np

from modelavg._types import PerRow
from modelavg.data.expression import Scope
from modelavg.data.values import Basis, as_floats
from modelavg.errors import InputError, unknown
from modelavg.inference import intervals
from modelavg.inference.uncertainty import Uncertainty

if TYPE_CHECKING:
    import pandas as pd

_POINTS = 101
"""Enough for a plotted curve to look smooth."""


def smooth_curve(
    uncertainty: Uncertainty, values: PerRow, varying: str | None, level: float
) -> "pd.DataFrame":
    """See `AveragedFit.predict_smooth`."""
    import pandas as pd

    record = uncertainty.findings.record
    schema = record.predictor.schema
    if (smooth := record.smooth) is None or schema.encoder is None:
        raise InputError("This fit has no smooth part. Fit it with smooth=.")
    estimate = uncertainty.estimate()
    if varying is not None and varying not in smooth.varying:
        raise unknown("varying column", varying, smooth.varying)
    if values is None:
        values = np.linspace(smooth.least, smooth.most, _POINTS)
    values = as_floats(values, "values").ravel()
    scope = Scope(lambda _: values, len(values), None, states=dict(schema.encoder.states))
    basis = scope.evaluate(schema.terms[0])
    assert isinstance(basis, Basis)

    constant, spline = smooth.terms_of(varying)
    owners = schema.owners[: len(schema.columns)]
    gradients = np.zeros((len(values), len(owners)))
    gradients[:, owners == constant] = 1
    gradients[:, owners == spline] = basis.matrix
    _, lower, upper = intervals.around_full_model(
        estimate, gradients @ estimate.beta, gradients, level, are_rows=False
    )
    return pd.DataFrame(
        {"value": gradients @ record.beta[: len(owners)], "lower": lower, "upper": upper},
        index=pd.Index(values, name=smooth.by),
    )
