"""Missing covariates: average within each imputed table, and combine by Rubin's rules
(Schomaker, Wan and Heumann 2010)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg._types import Floats, Table
from modelavg.candidates.sets import CandidateSet
from modelavg.data.frames import Frame
from modelavg.data.schema import Schema
from modelavg.errors import InputError, choice, whole
from modelavg.fitting.imputation.tables import impute
from modelavg.inference.estimate import Estimate
from modelavg.inference.findings import Findings
from modelavg.inference.record import Record
from modelavg.inference.uncertainty import Uncertainty
from modelavg.likelihoods import FAMILIES
from modelavg.likelihoods.base import Offers
from modelavg.progress import Job
from modelavg.request import Request
from modelavg.result import AveragedFit
from modelavg.weights.registry import check_used, resolve

_IMPUTATIONS = 20
"""The usual advice, for up to a third of the information missing."""
_REMEDY = (
    "An imputer must draw from its posterior, with a new seed for each table, as "
    "IterativeImputer(sample_posterior=True) does."
)


def _pool_records(records: list[Record]) -> Record:
    """The mean of the coefficients, and of each distinct candidate's weight."""
    terms = np.unique(np.concatenate([record.candidates.terms for record in records]))
    members = np.vstack([record.candidates.padded(terms) for record in records])
    distinct, group = np.unique(members[:, ::-1], axis=0, return_inverse=True)

    def total(name: str) -> Floats:
        return np.bincount(
            group.ravel(), np.concatenate([getattr(r, name) for r in records]), len(distinct)
        ).astype(np.float64)

    def union(name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for record in records for item in getattr(record, name)))

    first = records[0]
    seen = np.bincount(group.ravel(), minlength=len(distinct))
    return replace(
        first,
        beta=np.mean([record.beta for record in records], axis=0),
        candidates=CandidateSet(terms, distinct[:, ::-1].copy(), first.candidates.description),
        weights=total("weights") / len(records),
        penalties=total("penalties") / seen,
        loglik=total("loglik") / seen,
        rank=total("rank") / seen,
        scores=None,
        # A theta can be infinite in some tables, which a mean would follow.
        parameters={
            name: float(np.median([r.parameters[name] for r in records]))
            for name in first.parameters
        },
        own_parameters={},
        dispersion=float(np.mean([record.dispersion for record in records])),
        balance=float(np.mean([record.balance for record in records])),
        criterion=float(np.mean([record.criterion for record in records])),
        gap=max(record.gap for record in records),
        excluded={
            reason: max(r.excluded.get(reason, 0) for r in records) for reason in union("excluded")
        },
        aliased=union("aliased"),
        separating=union("separating"),
        separated=np.unique(np.concatenate([record.separated for record in records])),
        imputations=len(records),
    )


def _pool(tables: list[Uncertainty]) -> Uncertainty:
    """The fits of several tables, by Rubin's rules."""
    records = [table.findings.record for table in tables]
    known = [table.settle() for table in tables]
    betas = [
        own.beta if isinstance(own, Estimate) else record.beta
        for own, record in zip(known, records, strict=True)
    ]
    if len({beta.tobytes() for beta in betas}) == 1:
        raise InputError(
            "The imputed tables give identical fits, so they show none of the uncertainty. "
            f"{_REMEDY}"
        )
    refusals = [own for own in known if isinstance(own, str)]
    estimates = [own for own in known if isinstance(own, Estimate)]
    return Uncertainty(
        Findings(_pool_records(records)), refusals[0] if refusals else Estimate.pooled(estimates)
    )


def _levels(schema: Schema) -> list[object]:
    """All that says which coefficient is which."""
    return [schema.columns, *(effect.index().to_list() for effect in schema.fixed)]


def _fit_each(request: Request, formula: str, tables: Sequence[Table]) -> list[Uncertainty]:
    """The first table settles the method, and what splines and scalings learn."""
    fitted: list[Uncertainty] = []
    states = None
    method = request.settings.method
    for number, table in enumerate(tables):
        study = request.study(formula, table, states=states)
        method = resolve(study, method)
        check_used([method], study.settings.given())
        uncertainty = Uncertainty(Findings.of(study, method))
        fitted.append(uncertainty if len(tables) == 1 else uncertainty.without_rows())
        schema = study.design.schema
        states = schema.encoder.states if schema.encoder else None
        first = fitted[0].findings.record
        if _levels(schema) != _levels(first.predictor.schema) or study.design.rows != first.rows:
            raise InputError(
                f"Table {number} has other levels or other rows than the first. "
                "Imputed tables differ only in the values filled in."
            )
    return fitted


def _check_imputed(tables: Sequence[Table], imputer: object, imputations: int) -> None:
    if len(tables) < 2:
        raise InputError("Pass at least two imputed tables, or one table with missing values.")
    if imputer is not None or imputations not in (_IMPUTATIONS, len(tables)):
        raise InputError(
            "imputer= and imputations= have no effect on tables that are already imputed. "
            "Leave them out."
        )


def fit_imputed(
    formula: str,
    data: Table,
    *,
    imputer: object = None,
    imputations: int = _IMPUTATIONS,
    **options: Any,
) -> AveragedFit:
    """Fit each of several imputed tables, and combine the fits by Rubin's rules.

    Args:
        formula: As for `fit`.
        data: A list of imputed tables; or one pandas table with missing numeric covariates.
        imputer: For one table, a scikit-learn imputer in place of the package's own. It is given
            the response, told to draw from its posterior, and seeded anew for each table.
        imputations: The number of tables to draw.
        **options: Those of `fit`, for the GLM families.
    """
    family = FAMILIES[choice("family", options.get("family", "poisson"), FAMILIES)]
    if Offers.ROW_LOSSES not in family.offers or options.get("smooth") is not None:
        raise InputError(
            "fit_imputed is for the GLM families, without smooth=. A kept spline, such as "
            "cr(t, df=5), works."
        )
    request = Request.read(options)
    settings = request.settings
    with Job(settings.threads, settings.progress):
        if isinstance(data, Sequence):
            _check_imputed(data, imputer, imputations)
            tables = data
        else:
            recipe = request.recipe(formula, Frame(data))
            count = whole("imputations", imputations, 2)
            tables = impute(recipe, request.family, data, imputer, count, settings.seed)
        fitted = _fit_each(request, formula, tables)
    return AveragedFit(fitted[0] if len(fitted) == 1 else _pool(fitted))
