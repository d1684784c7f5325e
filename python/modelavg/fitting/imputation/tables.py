"""Fills in a table's missing covariates, several times over."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from modelavg._types import Floats, Table
from modelavg.data.blocks import as_matrix
from modelavg.data.build import Recipe, UsedRows, check_rows_left
from modelavg.data.encoder import Encoder
from modelavg.data.formula import Source
from modelavg.data.frames import Frame
from modelavg.data.memory import MemoryDesign
from modelavg.data.values import Labels, as_numbers, is_dates, is_pandas, missing
from modelavg.errors import InputError
from modelavg.fitting.imputation import gibbs
from modelavg.likelihoods.base import Likelihood

Imputer: TypeAlias = Any
"""The user's own, with the methods of a scikit-learn transformer."""


def _columns_with_gaps(recipe: Recipe, frame: Frame) -> list[str]:
    """In the order of their names, so that the draws do not follow the formula's."""
    gaps = []
    for term in recipe.formula.terms:
        for name in (name for source in term for name in source.columns()):
            if missing(column := frame[name]) is None:
                continue
            if term != (Source(name, True),) or isinstance(column, Labels) or is_dates(column):
                raise InputError(
                    f"{name!r} has missing values and is not just a numeric term, so a linear "
                    f"imputer would bias {':'.join(source.text for source in term)!r}. "
                    "Make a transformed column first, or pass imputed tables."
                )
            gaps.append(name)
    return sorted(gaps)


def _known(recipe: Recipe, frame: Frame, gaps: list[str]) -> tuple[MemoryDesign, Floats]:
    """The design of the rows that lack nothing else, and its columns."""
    terms = tuple(term for term in recipe.formula.terms if term[0].text not in gaps)
    formula = replace(recipe.formula, terms=terms)
    rows = UsedRows.of(replace(recipe, formula=formula), frame)
    check_rows_left(len(frame), rows.origin.dropped)
    encoder, blocks = Encoder.learn(formula, rows.scope)
    design = rows.design(encoder, blocks)
    return design, np.hstack([np.zeros((design.rows, 0)), *map(as_matrix, blocks)])


def _standardised(columns: Floats) -> tuple[Floats, Floats, Floats]:
    """The columns over their observed values, with their centres and scales."""
    centre = np.nanmean(columns, axis=0)
    span = np.nanmax(columns, axis=0) - np.nanmin(columns, axis=0)
    # Dividing by the span first keeps the squares in range.
    unit = np.where(span > 0, span, 1.0)
    scale = unit * np.where(span > 0, np.nanstd((columns - centre) / unit, axis=0, ddof=1), 1.0)
    return np.where(span > 0, (columns - centre) / scale, 0 * columns), centre, scale


def _orthogonal(columns: Floats) -> Floats:
    """Uncorrelated columns of unit variance that span what the given ones do."""
    vectors, sizes, _ = np.linalg.svd(_standardised(columns)[0], full_matrices=False)
    return vectors[:, sizes > 1e-7 * sizes.max(initial=0)] * np.sqrt(len(columns))


def _seeded(imputer: Imputer, state: int, centre: Floats, scale: Floats) -> Imputer:
    """A copy that draws from its posterior, with any bounds in standardised units."""
    from sklearn.base import clone

    settings: dict[str, object] = {}
    for key, value in imputer.get_params().items():
        match key.split("__")[-1]:
            case "sample_posterior":
                settings[key] = True
            case "random_state":
                settings[key] = state
            case "min_value" | "max_value" if value is not None and np.isfinite(value).any():
                settings[key] = (value - centre) / scale
    return clone(imputer).set_params(**settings)


def _imputer_draws(
    imputer: Imputer, response: list[Floats], given: Floats, others: Floats, seed: int
) -> Iterator[Floats]:
    """A scikit-learn imputer's draws. Its penalty or distance must not depend on any units."""
    columns, centre, scale = _standardised(np.column_stack([given, *response, others]))
    gaps = columns[:, : given.shape[1]]
    rng = np.random.default_rng(seed)
    observed = ~np.isnan(gaps)
    while True:
        seeded = _seeded(imputer, int(rng.integers(2**32)), centre, scale)
        drawn = np.asarray(seeded.fit_transform(columns))[:, : given.shape[1]]
        if not np.allclose(drawn[observed], gaps[observed], rtol=1e-6, atol=1e-9):
            raise InputError(
                "The imputer changed values that were not missing. Leave any scaling out of it."
            )
        yield drawn


def _ridge_imputer(gaps: int) -> Imputer:
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    # One incomplete column depends on complete ones alone, so a second round adds nothing.
    return IterativeImputer(skip_complete=True, max_iter=1 if gaps == 1 else 10)


def impute(
    recipe: Recipe, family: Likelihood, data: Table, imputer: Imputer, count: int, seed: int
) -> list[Table]:
    """Tables in which the covariates are filled in, given the other terms and the response."""
    if not is_pandas(data, "DataFrame") or not (
        imputer is None or hasattr(imputer, "fit_transform")
    ):
        raise InputError(
            "Imputing needs a pandas table, and any imputer must be scikit-learn's. "
            "Or pass a list of imputed tables."
        )
    if recipe.formula.fixed:
        raise InputError(
            "The imputers here know nothing of fixed effects, and would bias the slopes. "
            "Impute with a model for panels, and pass the list of imputed tables."
        )
    family = family.without_corrections()
    frame = Frame(data)
    if not (gaps := _columns_with_gaps(recipe, frame)):
        return [data]
    design, others = _known(recipe, frame, gaps)
    used = design.positions(np.arange(design.rows))
    original = np.column_stack([as_numbers(frame[name], name) for name in gaps])
    given = original[used]
    observed = ~np.isnan(given)
    if (empty := observed.sum(axis=0) < 2).any():
        name = gaps[empty.argmax()]
        raise InputError(f"Column {name!r} is missing in nearly every row. Leave it out.")
    if imputer is None and len(gaps) + others.shape[1] > observed.sum(axis=0).min() / 2:
        # So many columns need a penalty, which the regressions of the default do not have.
        imputer = _ridge_imputer(len(gaps))
    standardised, centre, scale = _standardised(given)
    if imputer is None:
        draws = gibbs.draws(design, family, standardised, _orthogonal(others), seed)
    else:
        response = family.given(design).linearised(design.response)
        draws = _imputer_draws(imputer, response, given, others, seed)
    tables = []
    for drawn in islice(draws, count):
        filled = original.copy()
        filled[used] = np.where(observed, given, centre + scale * drawn)
        tables.append(data.assign(**dict(zip(gaps, filled.T, strict=True))))
    return tables
