"""Reads `error_cov=`, the covariance of the errors with which some covariates are measured."""

from collections.abc import Mapping

import numpy as np

from modelavg._types import Floats, Table
from modelavg.data.schema import Schema
from modelavg.data.values import as_floats, is_pandas
from modelavg.errors import InputError, listing, unknown


def _named_matrix(error_cov: Table) -> tuple[list[str], Floats]:
    if is_pandas(error_cov, "DataFrame") and set(error_cov.index) == set(error_cov.columns):
        return list(error_cov.columns), as_floats(error_cov.loc[error_cov.columns], "error_cov")
    if isinstance(error_cov, Mapping) and all(np.ndim(own) == 0 for own in error_cov.values()):
        return list(error_cov), np.diag(as_floats(list(error_cov.values()), "error_cov"))
    raise InputError(
        "error_cov is a dict of variances by column, "
        "or a data frame of covariances labelled on both sides."
    )


def _is_covariance(matrix: Floats) -> bool:
    deviations = np.sqrt(np.abs(matrix.diagonal())) + 1e-150
    correlations = matrix / deviations / deviations[:, None]
    return bool(
        np.isfinite(correlations).all()
        and np.allclose(correlations, correlations.T)
        and np.linalg.eigvalsh(correlations).min(initial=0) > -1e-9
    )


def _check_enters_linearly(name: str, schema: Schema) -> None:
    numeric = [term for term in schema.terms if term in schema.columns]
    if name not in numeric:
        raise unknown("numeric term", name, numeric, " in error_cov")
    if schema.encoder is None:
        return
    columns_read = {
        term: {column for source in sources for column in source.columns()}
        for term, sources in zip(schema.terms, schema.encoder.terms, strict=True)
    }
    own = columns_read.pop(name)
    if sharing := [term for term, columns in columns_read.items() if own & columns]:
        raise InputError(
            f"{name!r} carries error and also enters {listing(sharing)}, "
            "whose errors are not known. Let it enter linearly only."
        )


def read_error_covariance(error_cov: object, schema: Schema) -> Floats:
    """The errors' covariance over all of a design's columns."""
    if schema.fixed:
        raise InputError("error_cov= is not for fixed effects. Make them terms, and keep= those.")
    names, matrix = _named_matrix(error_cov)
    if not _is_covariance(matrix):
        raise InputError(
            "error_cov must be a covariance: finite, symmetric and positive semidefinite."
        )
    for name in names:
        _check_enters_linearly(name, schema)
    positions = [schema.columns.index(name) for name in names]
    covariance = np.zeros((len(schema.columns), len(schema.columns)))
    covariance[np.ix_(positions, positions)] = (matrix + matrix.T) / 2
    return covariance
