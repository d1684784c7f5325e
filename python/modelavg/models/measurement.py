"""Covariates measured with errors of known covariance. The core corrects the least squares."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from modelavg._types import Floats
from modelavg.data.values import as_floats, is_pandas
from modelavg.errors import EstimationError, InputError, listing, unknown
from modelavg.fitting.predictor import Predictor

METHODS = (
    "mallows",
    "opt-aic",
    "opt-bic",
    "saic",
    "saicc",
    "sbic",
    "aic",
    "aicc",
    "bic",
    "full",
    "equal",
)
"""Those that need nothing but the corrected sums of squares."""


def read_noise(error_cov: Any, predictor: Predictor) -> Floats | None:
    """The errors' covariance over all columns; None if there are no errors."""
    if error_cov is None:
        return None
    if not predictor.family.has_scale:
        raise InputError("error_cov= is for the gaussian family.")
    if is_pandas(error_cov, "DataFrame") and set(error_cov.index) == set(error_cov.columns):
        names, matrix = (
            list(error_cov.columns),
            as_floats(error_cov.loc[error_cov.columns], "error_cov"),
        )
    elif isinstance(error_cov, Mapping) and all(
        np.ndim(value) == 0 for value in error_cov.values()
    ):
        names, matrix = list(error_cov), np.diag(as_floats(list(error_cov.values()), "error_cov"))
    else:
        raise InputError(
            "error_cov is a dict of variances by column, "
            "or a data frame of covariances labelled on both sides."
        )
    size = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
    scaled = matrix / size / size[:, None]
    if not (
        np.isfinite(scaled).all()
        and np.allclose(scaled, scaled.T)
        and np.linalg.eigvalsh(scaled).min(initial=0) > -1e-9
    ):
        raise InputError(
            "error_cov must be a covariance: finite, symmetric and positive semidefinite."
        )
    schema, encoder = predictor.schema, predictor.schema.encoder
    for name in names:
        if name not in schema.terms or name not in schema.columns:
            raise unknown(
                "numeric term",
                name,
                [term for term in schema.terms if term in schema.columns],
                " in error_cov",
            )
        if encoder is not None:
            own = {
                column
                for source in encoder.terms[schema.terms.index(name)]
                for column in source.columns()
            }
            sharing = [
                t
                for t, sources in zip(schema.terms, encoder.terms, strict=True)
                if t != name and any(own & set(s.columns()) for s in sources)
            ]
            if sharing:
                raise InputError(
                    f"{name!r} carries error and also enters {listing(sharing)}, "
                    "whose errors are not known. Let it enter linearly only."
                )
    noise, positions = (
        np.zeros((len(schema.columns),) * 2),
        [schema.columns.index(name) for name in names],
    )
    noise[np.ix_(positions, positions)] = (matrix + matrix.T) / 2
    return noise if noise.any() else None


def too_large(why: str) -> EstimationError:
    """The refusal of a covariance that the data cannot have."""
    return EstimationError(
        f"error_cov is too large for these data: {why}. It holds variances, "
        "in the columns' own units."
    )
