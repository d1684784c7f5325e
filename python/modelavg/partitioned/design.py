"""A design whose rows are the partitions of a Dask table."""

import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import dask
import numpy as np
import pandas as pd

from modelavg import _core
from modelavg._types import Floats, Ints
from modelavg.design.build import Recipe, UsedRows
from modelavg.design.design import Design
from modelavg.design.encoder import Encoder
from modelavg.design.frames import Frame
from modelavg.design.memory import MemoryDesign
from modelavg.design.response import check_varies
from modelavg.errors import InputError, unknown
from modelavg.partitioned.survey import Survey, for_each, raise_first
from modelavg.progress import monitor, monitored

_FAN_IN = 16
_LOCAL_MEMORY = 2**33
_SHARE_KEPT = 0.4
_ONE_THREAD = _core.Monitor(1)


@dataclass(frozen=True)
class _Coding:
    """How every partition is encoded."""

    recipe: Recipe
    encoder: Encoder
    labels: list[Any] | None
    ranges: list[list[float]] | None = None


class _Partition:
    """One partition in the core. It pickles as its table, so Dask can move or spill it."""

    def __init__(self, table: Any, coding: _Coding, first: int) -> None:
        self.table, self._coding, self.first = table, coding, first
        with monitored(_ONE_THREAD):
            rows = UsedRows.of(coding.recipe, Frame(table), coding.encoder.states)
            rows.scope.whole, place = (
                False,
                None if coding.ranges is None else (first, coding.ranges),
            )
            self.design = rows.design(
                coding.encoder, coding.encoder.encode(rows.scope), coding.labels, place
            )

    def __reduce__(self) -> tuple[Any, ...]:
        return _Partition, (self.table, self._coding, self.first)

    def __sizeof__(self) -> int:
        return _bytes_per_row(self._coding) * self.design.rows


def _bytes_per_row(coding: _Coding) -> int:
    return 8 * (
        len(coding.recipe.columns()) + len(coding.ranges or ()) + len(coding.encoder.levels) + 6
    )


Frequency = Callable[[_Partition], Floats]


def _describe(table: Any, coding: _Coding) -> tuple[Any, ...]:
    design = _Partition(table, coding, 0).design
    response = design.response
    whole = [
        values is None or bool((values == np.floor(values)).all())
        for values in (response.y, response.frequency)
    ]
    return (
        design.sample.ranges(),
        (response.y.min(), response.y.max()),
        design.totals(),
        whole,
        response.offset is not None,
    )


def _answer(partition: _Partition, request: bytes, frequency: Frequency | None) -> bytes:
    sample = partition.design.sample
    return _core.answer(
        _ONE_THREAD,
        sample if frequency is None else sample.with_frequency(frequency(partition)),
        request,
    )


def _merge(*answers: bytes) -> bytes:
    return _core.merge(answers[0], answers[1:])


def _ask(
    partitions: Sequence[Any], passes: Any, frequency: Frequency | None, request: bytes
) -> bytes:
    shared = dask.delayed(request, traverse=False)
    answers = [dask.delayed(_answer)(partition, shared, frequency) for partition in partitions]
    while len(answers) > 1:
        answers = [
            dask.delayed(_merge)(*answers[k : k + _FAN_IN]) for k in range(0, len(answers), _FAN_IN)
        ]
    reply = answers[0].compute()
    monitor().tell(next(passes), 0)
    return reply


def _in_fold(
    column: str | None, count: int, seed: int, label: Any, held: bool, partition: _Partition
) -> Floats:
    design = partition.design
    if column is None:
        positions = np.arange(partition.first, partition.first + design.rows, dtype=np.uint64)
        folds = (
            pd.util.hash_array(positions ^ pd.util.hash_array(np.array([seed], dtype=np.uint64)))
            % count
        )
    else:
        folds = partition.table[column].to_numpy()[design.positions(np.arange(design.rows))]
    return design.frequency * ((folds == label) == held)


def _without(row: int, partition: _Partition) -> Floats:
    return partition.design.frequency - (np.arange(partition.design.rows) == row - partition.first)


def _fold_labels(partition: _Partition, column: str) -> list[Any]:
    labels = partition.table[column].iloc[
        partition.design.positions(np.arange(partition.design.rows))
    ]
    if labels.isna().any():
        raise InputError(
            "folds is missing in row "
            f"{partition.design.positions(np.flatnonzero(labels.isna()))[0]}. "
            "Give every used row a label."
        )
    return list(labels.unique())


def _memory() -> float:
    try:
        workers = sys.modules["distributed"].get_client().scheduler_info(n_workers=-1)["workers"]
    except (KeyError, ValueError):
        return _LOCAL_MEMORY
    return sum(worker["memory_limit"] or _LOCAL_MEMORY for worker in workers.values())


@dataclass(frozen=True, eq=False)
class PartitionedDesign(Design):
    """The driver holds a sample of one row, which describes the columns and sends the passes on."""

    partitions: list[Any]
    lengths: list[int]
    """The input rows from the start of each partition in use to that of the next; first, those
    before any."""
    whole: dict[str, bool]
    known_totals: list[tuple[float, float]]
    frequency: Frequency | None = None
    passes: Any = field(default_factory=lambda: itertools.count(1))

    @classmethod
    def of(cls, recipe: Recipe, table: Any, folds: Any) -> "PartitionedDesign":
        """Survey a Dask table, and keep its partitions in the core if the workers have room."""
        named = [value for value in (*recipe.beside.values(), folds) if value is not None]
        if not all(isinstance(value, str) for value in named):
            raise InputError(
                "With a Dask table, an exposure, offset, frequency, "
                "trials or folds is a column's name."
            )
        wanted, present = (
            list(dict.fromkeys([*recipe.columns(), *named])),
            [str(name) for name in table.columns],
        )
        for name in wanted:
            if name not in present:
                raise unknown("column", name, present)
        parts = table[wanted].to_delayed()
        survey = Survey.of(parts, recipe)
        kept = np.flatnonzero(survey.used)
        parts, coding = [parts[k] for k in kept], _Coding(recipe, survey.encoder, survey.labels)
        lengths = np.diff([0, *np.cumsum([0, *survey.lengths])[kept]]).tolist()
        raise_first([None, *(described := for_each(_describe, parts, coding))], lengths)
        ranges, extremes, totals, whole, offsets = map(np.array, zip(*described, strict=True))
        check_varies(
            recipe.family,
            recipe.formula.response.text,
            extremes.min(),
            extremes.max(),
            bool(offsets.any()),
        )
        centres = np.median(ranges[:, :, 0], axis=0)
        coding = replace(
            coding,
            ranges=np.column_stack(
                [centres, ranges[:, :, 1].min(axis=0), ranges[:, :, 2].max(axis=0)]
            ).tolist(),
        )
        shared, firsts, rows = (
            dask.delayed(coding, traverse=False),
            np.cumsum([0, *survey.used])[kept].tolist(),
            sum(survey.used),
        )
        partitions = [
            dask.delayed(_Partition)(part, shared, first)
            for part, first in zip(parts, firsts, strict=True)
        ]
        if rows * _bytes_per_row(coding) < _SHARE_KEPT * _memory():
            partitions = list(dask.persist(*partitions))
        like = _Partition(survey.exemplar[:1], coding, 0).design
        flags = dict(zip(("y", "frequency"), map(all, whole.T), strict=True))
        design = cls(
            like.predictor,
            like.sample,
            like.name,
            like.success,
            rows,
            survey.dropped,
            like.has_trials,
            None,
            partitions,
            lengths,
            flags,
            [],
        )
        return design._under(None, [tuple(totals.sum(axis=0).tolist())])

    def _under(self, frequency: Frequency | None, totals: list[Any]) -> "PartitionedDesign":
        ask = partial(_ask, self.partitions, self.passes)
        sample = _core.distribute(
            self.sample, self.rows, partial(ask, None), frequency and partial(ask, frequency)
        )
        return replace(self, sample=sample, frequency=frequency, known_totals=totals)

    def _each(self, work: Callable[..., Any], *arguments: Any) -> list[Any]:
        found = for_each(work, self.partitions, *arguments)
        raise_first([None, *found], self.lengths)
        return found

    def totals(self) -> tuple[float, float]:
        if not self.known_totals:
            found = self._each(
                lambda part, frequency: part.design.with_frequency(frequency(part)).totals(),
                self.frequency,
            )
            self.known_totals.append(tuple(np.sum(found, axis=0).tolist()))
        return self.known_totals[0]

    def require_whole(self, what: Literal["y", "frequency"], remedy: str) -> None:
        if not self.whole[what]:
            self._each(lambda part: MemoryDesign.require_whole(part.design, what, remedy))

    def groups(self, values: Any, option: str) -> tuple[str, list[Any]]:
        """The column's name and its labels."""
        labels = sorted({label for found in self._each(_fold_labels, values) for label in found})
        if len(labels) < 2:
            raise InputError(f"{option} needs at least two different labels.")
        return values, labels

    def can_fold(self) -> bool:
        return self.rows >= 50

    def folds(self, count: int, seed: int, given: Any) -> list[tuple[Design, Design]]:
        column, labels = given or (None, range(count))
        fold = partial(_in_fold, column, count, seed)
        return [
            (
                self._under(partial(fold, label, False), []),
                self._under(partial(fold, label, True), []),
            )
            for label in labels
        ]

    def without(self, row: int) -> "PartitionedDesign":
        return self._under(partial(_without, row), [])

    def positions(self, rows: Ints) -> Ints:
        if not (len(rows) and self.dropped):
            return rows

        def own(part: _Partition, rows: Ints) -> Ints:
            local = rows - part.first
            return part.design.positions(local[(local >= 0) & (local < part.design.rows)])

        return np.concatenate(
            [
                found + first
                for found, first in zip(self._each(own, rows), np.cumsum(self.lengths), strict=True)
            ]
        )
