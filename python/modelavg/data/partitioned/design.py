"""A design whose rows are the partitions of a Dask table."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, TypeVar

import dask
import numpy as np
from dask.delayed import Delayed

from modelavg import _core, limits
from modelavg._types import Ints, Label, PerRow, Table
from modelavg.data.build import Recipe
from modelavg.data.design import Design, Groups, LabelledColumn, Tally, Totals, count_groups
from modelavg.data.factors import Levels
from modelavg.data.frames import Frame
from modelavg.data.memory import MemoryDesign
from modelavg.data.partitioned import guards
from modelavg.data.partitioned.groups import (
    distinct_labels,
    drawn_folds,
    given_folds,
    in_fold,
    row_labels,
    without_row,
)
from modelavg.data.partitioned.partition import (
    ONE_THREAD,
    Coding,
    Frequency,
    Partition,
    bytes_per_row,
    describe,
    identify,
)
from modelavg.data.partitioned.survey import Survey, for_each, raise_first
from modelavg.data.response import Extent
from modelavg.data.stored import Placement
from modelavg.data.values import sorted_order
from modelavg.errors import InputError, LimitError, unknown
from modelavg.progress import monitor

T = TypeVar("T")


_FAN_IN = 16
"""Answers that one task merges. Each task costs the scheduler about a millisecond."""
_LOCAL_MEMORY = 2**33
"""The bytes that are taken to be there where no worker states a limit."""
_SHARE_KEPT = 0.4
"""The share of the workers' memory that partitions may keep. Dask starts to spill at 0.6."""


def _steady(partition: Partition, fingerprint: int, version: str) -> Partition:
    """The partition, if it is the one that was described. It may have been computed again, on a
    worker that has joined since."""
    guards.check_version(version, _core.__version__)
    if partition.fingerprint != fingerprint:
        raise guards.unsteady()
    return partition


def _answer(
    partition: Partition, expected: tuple[int, str], request: bytes, frequency: Frequency | None
) -> bytes:
    sample = _steady(partition, *expected).design.sample
    return _core.answer(
        ONE_THREAD,
        sample if frequency is None else sample.with_frequency(frequency(partition)),
        request,
    )


def _merge(*answers: bytes) -> bytes:
    return _core.merge(answers[0], answers[1:])


def _ask(
    partitions: Sequence[Delayed],
    fingerprints: Sequence[int],
    passes: Iterator[int],
    frequency: Frequency | None,
    request: bytes,
) -> bytes:
    shared = dask.delayed(request, traverse=False)
    answers = [
        dask.delayed(_answer)(partition, (fingerprint, _core.__version__), shared, frequency)
        for partition, fingerprint in zip(partitions, fingerprints, strict=True)
    ]
    while len(answers) > 1:
        answers = [
            dask.delayed(_merge)(*answers[k : k + _FAN_IN]) for k in range(0, len(answers), _FAN_IN)
        ]
    reply = answers[0].compute()
    monitor().tell(next(passes), 0)
    return reply


def _sum(parts: list[Totals]) -> Totals:
    return Totals(*map(sum, zip(*parts, strict=True)))


def _memory() -> float:
    if (cluster := guards.client()) is None:
        return _LOCAL_MEMORY
    workers = cluster.scheduler_info(n_workers=-1)["workers"]
    return sum(worker["memory_limit"] or _LOCAL_MEMORY for worker in workers.values())


def _needed_columns(recipe: Recipe, table: Table, folds: PerRow, cluster: PerRow) -> Table:
    """The table without the columns that the fit does not read, and with their names as text."""
    frame = Frame(table._meta)
    wanted = [*recipe.columns(), *frame.columns_named(cluster)]
    for option, value in {**recipe.row_options, "folds": folds}.items():
        if value is not None and len(frame.columns_named(value)) != 1:
            raise InputError(f"With a Dask table, {option} is one column's name.")
        wanted += frame.columns_named(value)
    for name in wanted:
        if name not in frame:
            raise unknown("column", name, frame.names)
    if not set(wanted) <= set(map(str, table.columns)):
        table = table.reset_index()
    keys = {str(key): key for key in table.columns}
    chosen = table[[keys[name] for name in dict.fromkeys(wanted)]]
    return chosen.rename(columns={key: name for name, key in keys.items() if key != name})


@dataclass(frozen=True, eq=False)
class PartitionedDesign(Design):
    """The driver holds a sample of one row, which describes the columns and sends the passes on."""

    is_remote = True

    partitions: list[Delayed]
    fingerprints: list[int]
    lengths: list[int]
    """The input rows from the start of each partition in use to that of the next; first, those
    before any."""
    has_whole_frequencies: bool
    known_totals: list[Totals]
    frequency: Frequency | None = None
    passes: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @classmethod
    def of(
        cls, recipe: Recipe, table: Table, folds: PerRow, cluster: PerRow
    ) -> "PartitionedDesign":
        """Survey a Dask table, and keep its partitions in the core if the workers have room."""
        parts = _needed_columns(recipe, table, folds, cluster).to_delayed()
        guards.check_workers()
        survey = Survey.of(parts, recipe)
        kept = np.flatnonzero(survey.used)
        parts = [parts[k] for k in kept]
        coding = Coding(recipe, survey.encoder, survey.labels, survey.mean_weight)
        lengths = np.diff([0, *np.cumsum([0, *survey.lengths])[kept]]).tolist()
        raise_first([None, *(described := for_each(describe, parts, coding))], lengths)
        extent = Extent.merged([part.extent for part in described])
        recipe.rules.check_varies(recipe.formula.response.text, extent)
        placement = Placement(
            first_row=0,
            centres=np.median([part.placement.centres for part in described], axis=0),
            least=np.min([part.placement.least for part in described], axis=0),
            most=np.max([part.placement.most for part in described], axis=0),
        )
        coding = replace(coding, placement=placement)
        shared = dask.delayed(coding, traverse=False)
        firsts = np.cumsum([0, *survey.used])[kept].tolist()
        rows = sum(survey.used)
        partitions = [
            dask.delayed(Partition)(part, shared, first)
            for part, first in zip(parts, firsts, strict=True)
        ]
        if rows * bytes_per_row(coding) < _SHARE_KEPT * _memory():
            partitions = list(dask.persist(*partitions))
            # Kept partitions need only keep the order that they have now.
            identities = for_each(identify, partitions)
        else:
            identities = [(part.rows, part.fingerprint) for part in described]
        if [count for count, _ in identities] != [survey.used[k] for k in kept]:
            raise guards.unsteady()
        like = Partition(survey.exemplar[:1], coding, 0).design
        design = cls(
            reader=like.reader,
            sample=like.sample,
            name=like.name,
            success=like.success,
            rows=rows,
            dropped=survey.dropped,
            missing=survey.missing,
            extent=extent,
            partitions=partitions,
            fingerprints=[fingerprint for _, fingerprint in identities],
            lengths=lengths,
            has_whole_frequencies=all(part.has_whole_frequencies for part in described),
            known_totals=[],
        )
        return design._under(None, [_sum([part.totals for part in described])])

    def _under(self, frequency: Frequency | None, totals: list[Totals]) -> "PartitionedDesign":
        ask = partial(_ask, self.partitions, self.fingerprints, self.passes)
        sample = _core.distribute(
            self.sample, self.rows, partial(ask, None), frequency and partial(ask, frequency)
        )
        return replace(self, sample=sample, frequency=frequency, known_totals=totals)

    def _each(self, work: Callable[..., T], *arguments: object) -> list[T]:
        found = for_each(work, self.partitions, *arguments)
        raise_first([None, *found], self.lengths)
        return found

    def totals(self) -> Totals:
        if not self.known_totals:
            found = self._each(
                lambda part, frequency: part.design.with_frequency(frequency(part)).totals(),
                self.frequency,
            )
            self.known_totals.append(_sum(found))
        return self.known_totals[0]

    def tally(self) -> Tally:
        def own(part: Partition, frequency: Frequency | None) -> Tally:
            design = part.design
            return (design if frequency is None else design.with_frequency(frequency(part))).tally()

        values, weights = zip(*self._each(own, self.frequency), strict=True)
        return Tally.of(np.concatenate(values), np.concatenate(weights))

    def require_whole(self, what: Literal["y", "frequency"], remedy: str) -> None:
        if not (self.extent.is_whole if what == "y" else self.has_whole_frequencies):
            self._each(lambda part: MemoryDesign.require_whole(part.design, what, remedy))

    def groups(self, values: PerRow, option: str) -> LabelledColumn:
        if len(names := self.columns_named(values)) != 1:
            raise InputError(f"With a Dask table, {option} takes columns' names.")
        labels = list(set().union(*self._each(distinct_labels, names[0], option)))
        if len(labels) < 2:
            raise InputError(f"{option} needs at least two different labels.")
        return LabelledColumn(names[0], [labels[k] for k in sorted_order(labels)])

    def codes(self, groups: Groups) -> Ints:
        assert isinstance(groups, LabelledColumn)
        if self.rows > limits.GATHERED_ROWS:
            raise LimitError(
                "Clustered errors gather a number for each row, which is done for up to "
                f"{limits.GATHERED_ROWS:,} rows of a Dask table, not {self.rows:,}."
            )
        seen = Levels(groups.labels)
        parts = self._each(row_labels, groups.name, "cluster")
        return np.concatenate([seen.find(groups.name, part, None) for part in parts])

    def columns_named(self, value: PerRow) -> list[str]:
        names = value if isinstance(value, list | tuple) else [value]
        return list(names) if all(isinstance(name, str) for name in names) else []

    def can_fold(self) -> bool:
        """With fewer units, a drawn fold could be empty."""
        folded = self.folded_clusters
        return (self.rows if folded is None else count_groups(folded[1])) >= 50

    def folds(self, count: int, seed: int, given: Groups | None) -> list[tuple[Design, Design]]:
        labels: Sequence[Label] = range(count)
        cluster = None if self.folded_clusters is None else self.folded_clusters[0]
        fold = partial(in_fold, partial(drawn_folds, cluster, count, seed))
        if isinstance(given, LabelledColumn):
            labels = given.labels
            fold = partial(in_fold, partial(given_folds, given.name))
        return [
            (
                self._under(partial(fold, label, False), []),
                self._under(partial(fold, label, True), []),
            )
            for label in labels
        ]

    def without(self, row: int) -> "PartitionedDesign":
        return self._under(partial(without_row, row), [])

    def positions(self, rows: Ints) -> Ints:
        if not (len(rows) and self.dropped):
            return rows

        def own(part: Partition, rows: Ints) -> Ints:
            local = rows - part.first
            return part.design.positions(local[(local >= 0) & (local < part.design.rows)])

        return np.concatenate(
            [
                found + first
                for found, first in zip(self._each(own, rows), np.cumsum(self.lengths), strict=True)
            ]
        )
