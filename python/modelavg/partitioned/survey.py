"""Learns levels, knots and scales from a whole Dask table, with the same code as in memory.

Each partition sends one row for each level that it has. Those few rows stand in for the table.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask
import numpy as np
import pandas as pd
from dask.dataframe.dispatch import concat

from modelavg import limits
from modelavg._core import Monitor
from modelavg.design.build import Recipe, UsedRows, check_rows_left
from modelavg.design.encoder import Encoder, value_of
from modelavg.design.expression import calls_in
from modelavg.design.formula import Source
from modelavg.design.frames import Frame
from modelavg.design.rows import scope_of
from modelavg.design.transforms import TRANSFORMS
from modelavg.design.values import Labels
from modelavg.errors import LimitError, ModelAvgError, listing
from modelavg.progress import monitored


def _attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        # Dask already runs a task on each of a worker's threads.
        with monitored(Monitor(1)):
            return work(*arguments)
    except ModelAvgError as error:
        return error


def for_each(work: Callable[..., Any], parts: Sequence[Any], *arguments: Any) -> list[Any]:
    """What `work` makes of each partition; or its refusal, as a value."""
    shared = [dask.delayed(argument, traverse=False) for argument in arguments]
    return list(dask.compute(*(dask.delayed(_attempt)(work, part, *shared) for part in parts)))


def raise_first(results: Sequence[Any], lengths: Sequence[int]) -> None:
    """Raise the first partition's refusal, with its row counted from the start of the table."""
    for number, result in enumerate(results):
        if isinstance(result, ModelAvgError):
            if row := re.search(r"(?<=in row )\d+", message := str(result)):
                shifted = int(row[0]) + sum(lengths[:number])
                message = f"{message[: row.start()]}{shifted}{message[row.end() :]}"
            raise type(result)(message)


def _sources(recipe: Recipe, stateful: bool) -> list[Source]:
    formula = recipe.formula
    sources = dict.fromkeys(
        [formula.response, *formula.offsets, *(s for term in formula.terms for s in term)]
    )
    return [
        s
        for s in sources
        if stateful == (not s.is_column and bool(calls_in(s.text) & set(TRANSFORMS)))
    ]


def _used(table: Any, rows: UsedRows) -> Any:
    return table if rows.origin.used is None else table.iloc[rows.origin.used]


def _look(table: Any, recipe: Recipe) -> tuple[dict[str, int], Any]:
    """The rows dropped; and the first row, with a row for each level."""
    rows, picked = UsedRows.of(recipe, Frame(table)), {0}
    if not rows.scope.rows:
        return rows.origin.dropped, table[:0]
    for source in {
        *_sources(recipe, stateful=False),
        *(Source(name, True) for name in recipe.columns()),
    }:
        if isinstance(value := value_of(source, replace(rows.scope, whole=False)), Labels):
            firsts = np.full(len(value.labels), -1)
            firsts[value.codes[::-1]] = np.arange(len(value))[::-1]
            picked.update(firsts[firsts >= 0][: limits.LEVELS + 1].tolist())
    return rows.origin.dropped, _used(table, rows).iloc[sorted(picked)]


def _measured(table: Any, recipe: Recipe) -> tuple[int, Any]:
    return len(table), _attempt(_look, table, recipe)


def _gather(table: Any, recipe: Recipe, names: list[str]) -> tuple[Any, Any]:
    rows = UsedRows.of(recipe, Frame(table))
    return _used(table, rows)[names], rows.beside.get("frequency", np.ones(rows.scope.rows))


def _learn_states(parts: Sequence[Any], recipe: Recipe, rows: int) -> dict[str, Any]:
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
        if isinstance(value_of(source, scope), Labels):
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
    exemplar: Any
    encoder: Encoder
    labels: list[Any] | None
    """The response's, if it is text."""

    @classmethod
    def of(cls, parts: Sequence[Any], recipe: Recipe) -> "Survey":
        """Look at the partitions."""
        lengths, looks = zip(*for_each(_measured, parts, recipe), strict=True)
        raise_first(looks, lengths)
        dropped = dict(sum((Counter(dropped) for dropped, _ in looks), Counter()))
        check_rows_left(sum(lengths), dropped)
        used = [
            length - sum(dropped.values())
            for length, (dropped, _) in zip(lengths, looks, strict=True)
        ]
        exemplar = concat([rows for _, rows in looks if len(rows)], ignore_index=True)
        scope = UsedRows.of(recipe, Frame(exemplar), _learn_states(parts, recipe, sum(used))).scope
        y = recipe.response(scope)
        encoder = Encoder.learn(recipe.formula, scope, sum(used))[0]
        return cls(
            list(lengths),
            used,
            dropped,
            exemplar,
            encoder,
            y.used().labels if isinstance(y, Labels) else None,
        )
