"""Missing covariates: average within each imputed table, and combine by Rubin's rules
(Schomaker, Wan and Heumann 2010)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg.api import Request
from modelavg.candidates.sets import CandidateSet
from modelavg.data.frames import Frame
from modelavg.errors import InputError, whole
from modelavg.fitting.imputation.tables import impute
from modelavg.inference.estimate import Estimate
from modelavg.inference.record import Record
from modelavg.inference.uncertainty import Uncertainty
from modelavg.progress import Job
from modelavg.result import AveragedFit
from modelavg.weights.registry import check_used, resolve, weigh

_REMEDY = (
    "An imputer must draw from its posterior, with a new seed for each table, as "
    "IterativeImputer(sample_posterior=True) does."
)


def _pool_records(records: list[Record]) -> Record:
    """The mean of the coefficients, and of each distinct candidate's weight."""
    terms = np.unique(np.concatenate([record.candidates.terms for record in records]))
    members = np.vstack([record.candidates.padded(terms) for record in records])
    distinct, group = np.unique(members[:, ::-1], axis=0, return_inverse=True)

    def total(name: str) -> Any:
        return np.bincount(
            group.ravel(), np.concatenate([getattr(r, name) for r in records]), len(distinct)
        ).astype(np.float64)

    def union(name: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(item for record in records for item in getattr(record, name)))

    first, seen = records[0], np.bincount(group.ravel(), minlength=len(distinct))
    return replace(
        first,
        beta=np.mean([record.beta for record in records], axis=0),
        candidates=CandidateSet(terms, distinct[:, ::-1].copy(), first.candidates.description),
        weights=total("weights") / len(records),
        penalties=total("penalties") / seen,
        loglik=total("loglik") / seen,
        rank=total("rank") / seen,
        scores=None,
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


def fit_imputed(
    formula: str, data: Any, *, imputer: Any = None, imputations: int = 20, **options: Any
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
    request = Request.read(**options)
    if request.family.is_survival or request.smooth:
        raise InputError(
            "fit_imputed is for the GLM families, without smooth=. A kept spline, such as cr(t, "
            "df=5), works."
        )
    with Job(request.options.threads, request.options.progress):
        given = isinstance(data, Sequence)
        if given and len(data) < 2:
            raise InputError("Pass at least two imputed tables, or one table with missing values.")
        if given and (imputer is not None or imputations not in (20, len(data))):
            raise InputError(
                "imputer= and imputations= have no effect on tables that are already imputed. "
                "Leave them out."
            )
        tables = (
            data
            if given
            else impute(
                request.recipe(formula, Frame(data)),
                data,
                imputer,
                whole("imputations", imputations, 2),
                request.options.seed,
            )
        )
        records: list[Record] = []
        estimates, states = [], None
        for table in tables:
            study = request.study(formula, table, states=states)
            method = records[0].method if records else resolve(study, study.options.method)
            check_used([method], study.options.given())
            record = Record.of(study, method, found := weigh(study, method))
            uncertainty = Uncertainty(record, (study, found))
            if len(tables) == 1:
                return AveragedFit(record, uncertainty)
            kept = uncertainty.without_rows()
            records.append(kept.record)
            estimates.append(kept.known)
            schema = study.design.schema
            states = schema.encoder.states if schema.encoder else None
            if (schema.columns, records[-1].rows) != (
                records[0].predictor.schema.columns,
                records[0].rows,
            ):
                raise InputError(
                    f"Table {len(records) - 1} has other levels or other rows than the first. "
                    "Imputed tables differ only in the values filled in."
                )
    betas = [
        estimate.beta if isinstance(estimate, Estimate) else r.beta
        for estimate, r in zip(estimates, records, strict=True)
    ]
    if len({beta.tobytes() for beta in betas}) == 1:
        raise InputError(
            "The imputed tables give identical fits, so they show none of the uncertainty. "
            f"{_REMEDY}"
        )
    pooled, refusals = (
        _pool_records(records),
        [estimate for estimate in estimates if isinstance(estimate, str)],
    )
    known = (
        refusals[0]
        if refusals
        else Estimate.pooled([estimate for estimate in estimates if isinstance(estimate, Estimate)])
    )
    return AveragedFit(pooled, Uncertainty(pooled, None, known))
