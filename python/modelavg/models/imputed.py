"""Missing covariates: average within each imputed table, and combine by Rubin's rules
(Schomaker, Wan and Heumann 2010)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.api import Request
from modelavg.candidates.sets import CandidateSet
from modelavg.design.build import Recipe, UsedRows, check_rows_left
from modelavg.design.encoder import Encoder, as_matrix
from modelavg.design.formula import Source
from modelavg.design.frames import Frame
from modelavg.design.values import Labels, as_numbers, is_dates, is_pandas, missing
from modelavg.errors import InputError, whole
from modelavg.families import BINOMIAL, POISSON
from modelavg.inference.estimate import Estimate
from modelavg.inference.uncertainty import Uncertainty
from modelavg.progress import Job
from modelavg.record import Record
from modelavg.result import AveragedFit
from modelavg.weights.registry import check_used, resolve, weigh

_REMEDY = (
    "An imputer must draw from its posterior, with a new seed for each table, as "
    "IterativeImputer(sample_posterior=True) does."
)


def _known(recipe: Recipe, frame: Frame, gaps: list[str]) -> tuple[Ints, Floats]:
    """The rows that lack nothing else; and their other terms, with the response on the scale
    on which the model is linear."""
    formula = replace(
        recipe.formula, terms=tuple(t for t in recipe.formula.terms if t[0].text not in gaps)
    )
    rows = UsedRows.of(replace(recipe, formula=formula, error_cov=None), frame)
    check_rows_left(len(frame), rows.origin.dropped)
    encoder, blocks = Encoder.learn(formula, rows.scope)
    design = rows.design(encoder, blocks)
    y, offset = (
        design.response.y,
        np.zeros(design.rows) if design.response.offset is None else design.response.offset,
    )
    if recipe.family is BINOMIAL:
        linear = [y, offset]
    else:
        linear = [(np.log(y + design.event_size / 2) if recipe.family is POISSON else y) - offset]
    return design.positions(np.arange(design.rows)), np.column_stack(
        [*linear, *map(as_matrix, blocks)]
    )


def _whitened(columns: Floats) -> Floats:
    """Uncorrelated columns of unit variance with the same span. A ridge regression on those ignores
    the original columns' units, order and baseline levels."""
    vectors, sizes, _ = np.linalg.svd(_standardised(columns)[0], full_matrices=False)
    return vectors[:, sizes > 1e-7 * sizes.max(initial=0)] * np.sqrt(len(columns))


def _standardised(columns: Floats) -> tuple[Floats, Floats, Floats]:
    """The columns over their observed values, with their centres and scales."""
    centre, span = (
        np.nanmean(columns, axis=0),
        np.nanmax(columns, axis=0) - np.nanmin(columns, axis=0),
    )
    # Dividing by the span first keeps the squares in range.
    unit = np.where(span > 0, span, 1.0)
    scale = unit * np.where(span > 0, np.nanstd((columns - centre) / unit, axis=0, ddof=1), 1.0)
    return np.where(span > 0, (columns - centre) / scale, 0 * columns), centre, scale


def _seeded(imputer: Any, state: int, centre: Floats, scale: Floats) -> Any:
    """A copy that draws from its posterior, with any bounds in standardised units."""
    from sklearn.base import clone

    settings: dict[str, Any] = {}
    for key, value in imputer.get_params().items():
        match key.split("__")[-1]:
            case "sample_posterior":
                settings[key] = True
            case "random_state":
                settings[key] = state
            case "min_value" | "max_value" if value is not None and np.isfinite(value).any():
                settings[key] = (value - centre) / scale
    return clone(imputer).set_params(**settings)


def _impute(recipe: Recipe, data: Any, imputer: Any, count: int, seed: int) -> list[Any]:
    """Tables in which the covariates are filled in. The imputer sees the response too."""
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    if not is_pandas(data, "DataFrame") or not (
        imputer is None or hasattr(imputer, "fit_transform")
    ):
        raise InputError(
            "Imputing needs a pandas table and a scikit-learn imputer. "
            "Or pass a list of imputed tables."
        )
    frame, gaps = Frame(data), []
    for term in recipe.formula.terms:
        for name in (
            name for source in term for name in source.columns() if missing(frame[name]) is not None
        ):
            if (
                term != (Source(name, True),)
                or isinstance(frame[name], Labels)
                or is_dates(frame[name])
            ):
                raise InputError(
                    f"{name!r} has missing values and is not just a numeric term, "
                    "so a linear imputer would bias "
                    f"{':'.join(source.text for source in term)!r}. "
                    "Make a transformed column first, or pass imputed tables."
                )
            gaps.append(name)
    if not gaps:
        return [data]
    # The draws follow the order of the columns, which must not be the formula's.
    gaps.sort()
    used, others = _known(recipe, frame, gaps)
    given = np.column_stack([as_numbers(frame[name], name)[used] for name in gaps])
    if (empty := (~np.isnan(given)).sum(axis=0) < 2).any():
        raise InputError(
            f"Column {gaps[empty.argmax()]!r} is missing in nearly every row. Leave it out."
        )
    if imputer is None:
        # One incomplete column depends on complete ones alone, so a second round adds nothing.
        imputer = IterativeImputer(skip_complete=True, max_iter=1 if len(gaps) == 1 else 10)
        others = _whitened(others)
    # An imputer's penalty or distance would otherwise depend on the columns' units.
    columns, centre, scale = _standardised(np.hstack([given, others]))
    observed, own, tables = ~np.isnan(given), slice(len(gaps)), []
    for state in np.random.SeedSequence(seed).generate_state(count).tolist():
        drawn = np.asarray(_seeded(imputer, state, centre, scale).fit_transform(columns))[:, own]
        if not np.allclose(drawn[observed], columns[:, own][observed], rtol=1e-6, atol=1e-9):
            raise InputError(
                "The imputer changed values that were not missing. Leave any scaling out of it."
            )
        filled = np.full((len(frame), len(gaps)), np.nan)
        filled[used] = np.where(observed, given, centre[own] + scale[own] * drawn)
        tables.append(data.assign(**dict(zip(gaps, filled.T, strict=True))))
    return tables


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
        imputer: For one table, a scikit-learn imputer; `IterativeImputer` by default. It is given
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
        if given and (len(data) < 2 or imputer is not None or imputations not in (20, len(data))):
            raise InputError(
                "Pass at least two imputed tables, or else one table and the imputer's options."
            )
        tables = (
            data
            if given
            else _impute(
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
            records.append(Record.of(study, method, found := weigh(study, method)))
            if len(tables) == 1:
                return AveragedFit(records[0], Uncertainty(records[0], (study, found)))
            estimates.append(Uncertainty(records[-1], (study, found)).without_rows().known)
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
