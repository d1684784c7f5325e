"""Learns levels, knots and scales from a whole Dask table, with the same code as in memory.

Each partition sends one row for each level that it has. Those few rows stand in for the table.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat
from dask.delayed import Delayed

from modelavg import limits
from modelavg._core import Monitor
from modelavg._types import Floats, Ints, Label
from modelavg.data.build import Recipe, UsedRows, check_rows_left
from modelavg.data.encoder import Encoder, parts_of, value_of
from modelavg.data.formula import Source
from modelavg.data.frames import Frame
from modelavg.data.response import TotalWeight, mean_weight, outcomes
from modelavg.data.rows import scope_of
from modelavg.data.syntax import calls_in
from modelavg.data.transforms import TRANSFORMS, State
from modelavg.data.values import Labels, cells_of
from modelavg.errors import LimitError, ModelAvgError, RowError, listing
from modelavg.progress import monitored

T = TypeVar("T")


def _attempt(work: Callable[..., T], *arguments: object) -> T | ModelAvgError:
    try:
        # Dask already runs a task on each of a worker's threads.
        with monitored(Monitor(1)):
            return work(*arguments)
    except ModelAvgError as error:
        return error


def for_each(work: Callable[..., T], parts: Sequence[Delayed], *arguments: object) -> list[T]:
    """What `work` makes of each partition; or its refusal, as a value."""
    shared = [dask.delayed(argument, traverse=False) for argument in arguments]
    return list(dask.compute(*(dask.delayed(_attempt)(work, part, *shared) for part in parts)))


def raise_first(results: Sequence[object], lengths: Sequence[int]) -> None:
    """Raise the first partition's refusal, with its row counted from the start of the table."""
    for number, result in enumerate(results):
        if isinstance(result, RowError):
            raise result.moved(sum(lengths[:number]))
        if isinstance(result, ModelAvgError):
            raise result


def _sources(recipe: Recipe, stateful: bool) -> list[Source]:
    return [
        s
        for s in recipe.formula.sources()
        if stateful == (not s.is_column and bool(calls_in(s.text) & set(TRANSFORMS)))
    ]


def _used(table: pd.DataFrame, rows: UsedRows) -> pd.DataFrame:
    return table if rows.origin.used is None else table.iloc[rows.origin.used]


@dataclass(frozen=True)
class _Look:
    """What one partition tells."""

    dropped: dict[str, int]
    missing: dict[str, int]
    exemplar: pd.DataFrame
    """Its first row, with a row for each level."""
    weight: TotalWeight | None = None


def _first_rows(codes: Ints) -> list[int]:
    """The first row with each code that occurs."""
    firsts = np.full(codes.max() + 1, -1)
    firsts[codes[::-1]] = np.arange(len(codes))[::-1]
    return firsts[firsts >= 0].tolist()


def _look(table: pd.DataFrame, recipe: Recipe) -> _Look:
    rows = UsedRows.of(recipe, Frame(table))
    picked = {0}
    if not rows.scope.rows:
        return _Look(rows.origin.dropped, rows.origin.missing, table[:0])
    for source in {
        *_sources(recipe, stateful=False),
        *(Source(name, True) for name in recipe.columns()),
    }:
        if isinstance(value := value_of(source, replace(rows.scope, whole=False)), Labels):
            picked.update(_first_rows(value.codes)[: limits.LEVELS + 1])
    for sources in recipe.formula.fixed:
        parts = parts_of(sources, replace(rows.scope, whole=False))
        picked.update(_first_rows(cells_of([part.codes for part in parts])[0]))
    exemplar = _used(table, rows).iloc[sorted(picked)]
    weight = rows.row_data.total_weight() if "weights" in recipe.row_options else None
    return _Look(rows.origin.dropped, rows.origin.missing, exemplar, weight)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One table of some partitions' rows. Categories on which they differ have no declared order,
    and are sorted."""
    joined = concat(tables, ignore_index=True, ignore_order=True)
    for name, column in joined.items():
        if not isinstance(column.dtype, pd.CategoricalDtype):
            continue
        dtypes = [table[name].dtype for table in tables]
        if len({tuple(getattr(dtype, "categories", ())) for dtype in dtypes}) == 1:
            joined[name] = column.cat.set_categories(
                dtypes[0].categories, ordered=dtypes[0].ordered
            )
        else:
            joined[name] = column.cat.reorder_categories(column.cat.categories.sort_values())
    return joined


def _total(counts: Iterable[dict[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))


def _measured(table: pd.DataFrame, recipe: Recipe) -> tuple[int, _Look | ModelAvgError]:
    return len(table), _attempt(_look, table, recipe)


def _gather(table: pd.DataFrame, recipe: Recipe, names: list[str]) -> tuple[pd.DataFrame, Floats]:
    rows = UsedRows.of(recipe, Frame(table))
    return _used(table, rows)[names], rows.row_data.numbers.get(
        "frequency", np.ones(rows.scope.rows)
    )


def _learn_states(parts: Sequence[Delayed], recipe: Recipe, rows: int) -> dict[str, State]:
    """Knots are quantiles, so the columns under stateful functions come to the driver."""
    if not (sources := _sources(recipe, stateful=True)):
        return {}
    if rows > limits.GATHERED_ROWS:
        raise LimitError(
            f"{listing(s.text for s in sources)} must learn from a whole column, "
            "which is done for up to "
            f"{limits.GATHERED_ROWS:,} rows of a Dask table, not {rows:,}. Compute it as columns "
            "first. Scaling changes no prediction, and I(x ** 2) spans what poly() does."
        )
    tables, frequencies = zip(
        *for_each(_gather, parts, recipe, list({c: 0 for s in sources for c in s.columns()})),
        strict=True,
    )
    scope = scope_of(
        Frame(pd.concat(tables)),
        rows,
        None,
        extra=recipe.extra,
        frequency=np.concatenate(frequencies),
    )
    for source in sources:
        is_fixed = any(source in effect for effect in recipe.formula.fixed)
        if is_fixed or isinstance(value_of(source, scope), Labels):
            raise LimitError(
                f"The factor {source.text!r} depends on a whole column. On Dask, "
                "compute it as a column first."
            )
    return scope.states


@dataclass(frozen=True)
class Survey:
    """What one look at every partition tells."""

    lengths: list[int]
    used: list[int]
    dropped: dict[str, int]
    missing: dict[str, int]
    exemplar: pd.DataFrame
    encoder: Encoder
    labels: list[Label] | None
    """The response's, if it is text."""
    mean_weight: float | None

    @classmethod
    def of(cls, parts: Sequence[Delayed], recipe: Recipe) -> "Survey":
        """Look at the partitions."""
        lengths, looks = zip(*for_each(_measured, parts, recipe), strict=True)
        raise_first(looks, lengths)
        dropped = _total(look.dropped for look in looks)
        check_rows_left(sum(lengths), dropped)
        used = [n - sum(look.dropped.values()) for n, look in zip(lengths, looks, strict=True)]
        exemplar = _joined([look.exemplar for look in looks if len(look.exemplar)])
        scope = UsedRows.of(recipe, Frame(exemplar), _learn_states(parts, recipe, sum(used))).scope
        y = recipe.response(scope)
        encoder = recipe.learn(scope, sum(used))[0]
        weights = [look.weight for look in looks if look.weight is not None]
        return cls(
            list(lengths),
            used,
            dropped,
            _total(look.missing for look in looks),
            exemplar,
            encoder,
            outcomes(y) if isinstance(y, Labels) else None,
            mean_weight(weights) if weights else None,
        )
