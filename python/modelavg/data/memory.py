"""A design whose rows are in this process."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from modelavg._lazy import lazy
from modelavg._types import Flags, Floats, Ints, PerRow
from modelavg.data.blocks import Block
from modelavg.data.design import Design, Groups, Tally, Totals
from modelavg.data.frames import Frame, per_row
from modelavg.data.new_rows import Reader
from modelavg.data.response import Extent, Response
from modelavg.data.risk_sets import StratumOrigins
from modelavg.data.stored import Placement, StoredColumns
from modelavg.data.values import as_labels, refuse_rows
from modelavg.errors import EstimationError, InputError, RowError, not_on_dask

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Origin:
    """How the used rows relate to the input."""

    rows: int
    used: Ints | None
    """The positions of the used rows, unless all were."""
    dropped: dict[str, int]
    """The number of rows dropped for each reason."""
    missing: dict[str, int]
    """For each column, the rows dropped in which it is missing."""
    index: "pd.Index | None" = None
    """A pandas table's index."""
    frame: Frame | None = None
    """The table as it was, for columns that are named later."""


@dataclass(frozen=True, eq=False)
class MemoryDesign(Design):
    """The core holds the one copy of the covariates."""

    response: Response
    origin: Origin
    stratum_origins: StratumOrigins | None

    @classmethod
    def of_blocks(
        cls,
        reader: Reader,
        blocks: list[Block],
        response: Response,
        origin: Origin,
        placement: Placement | None = None,
    ) -> "MemoryDesign":
        """Copy each term's block, or one block of all terms, into the core."""
        columns = StoredColumns.of(reader.schema, blocks)
        stratum_origins = columns.move_to_stratum_origins(response)
        sample = columns.copy_to_core(reader.schema, response, origin.used, placement)
        return cls(
            reader=reader,
            sample=sample,
            name=response.name,
            success=response.success,
            rows=len(response.y),
            dropped=origin.dropped,
            missing=origin.missing,
            extent=Extent.of(response),
            response=response,
            origin=origin,
            stratum_origins=stratum_origins,
        )

    @property
    def frequency(self) -> Floats:
        """Each row's frequency."""
        return self.response.copies()

    @lazy
    def _totals(self) -> Totals:
        response = self.response
        observations = float(self.rows if response.frequency is None else self.frequency.sum())
        trials = response.trials
        weights = response.weights
        return Totals(
            observations=observations,
            trials=observations if trials is None else float(self.frequency @ trials),
            log_weights=0.0 if weights is None else float(self.frequency @ np.log(weights)),
        )

    def totals(self) -> Totals:
        return self._totals

    def tally(self) -> Tally:
        return Tally.of(self.response.y, self.frequency * self.response.weight_of_copy())

    def require_whole(self, what: Literal["y", "frequency"], remedy: str) -> None:
        if (values := getattr(self.response, what)) is not None:
            name = f"The response {self.name!r}" if what == "y" else what
            refuse_rows(values != np.floor(values), values, self.origin.used, name, remedy)

    def with_frequency(self, frequency: Floats) -> "MemoryDesign":
        """The same rows as a fold, split or resample sees them."""
        return replace(
            self,
            response=replace(self.response, frequency=frequency),
            sample=self.sample.with_frequency(frequency),
        )

    def without(self, row: int) -> "MemoryDesign":
        frequency = self.frequency.copy()
        frequency[row] -= 1
        return self.with_frequency(frequency)

    def groups(self, values: PerRow, option: str) -> Ints:
        """A code for each used row, from a column's name or a label for each row of the input."""
        if self.origin.frame is not None:
            column = self.origin.frame.read_option(values, option)
        elif isinstance(values, str):
            raise InputError(f"With arrays, {option} is an array with a label for each row.")
        else:
            column = per_row(values, option, self.origin.rows, self.origin.index)
        labels = as_labels(column if self.origin.used is None else column[self.origin.used])
        if (labels.codes < 0).any():
            row = self.positions(np.array([(labels.codes < 0).argmax()]))[0]
            raise RowError(f"{option} is missing", row, ". Give every used row a label.")
        if len((labels := labels.used()).labels) < 2:
            raise InputError(f"{option} needs at least two different labels.")
        return labels.codes

    def codes(self, groups: Groups) -> Ints:
        assert isinstance(groups, np.ndarray)
        return groups

    def columns_named(self, value: PerRow) -> list[str]:
        return [] if self.origin.frame is None else self.origin.frame.columns_named(value)

    def units(self) -> Ints:
        """For each row, what folds and splits keep together: its cluster, or else itself."""
        folded = self.folded_clusters
        return np.arange(self.rows) if folded is None else self.codes(folded[1])

    def _units_with(self, flags: Flags | bool) -> Flags:
        """Whether each unit has any flagged row with a frequency."""
        return np.bincount(self.units(), (self.frequency > 0) & flags) > 0

    def can_fold(self) -> bool:
        y = self.response.y
        bounds = self.response.bounds
        rarer = min(self._units_with(own).sum() for own in (y > bounds.lower, y < bounds.upper))
        return bool(self._units_with(True).sum() >= 5 and rarer >= 2)

    def draw_folds(self, count: int, rng: np.random.Generator) -> Ints:
        """Folds of nearly equally many units. All copies of a row share one, and the units with
        events are dealt out evenly, so that every fold's complement has some."""
        has_events = self._units_with(self.response.y > self.response.bounds.lower)
        present = self._units_with(True).nonzero()[0]
        if len(present) < count:
            units = "clusters" if self.folded_clusters else "rows"
            raise EstimationError(
                f"{count} folds need at least as many {units}, not {len(present)}. "
                "Use method='saic'."
            )
        order = rng.permutation(present)
        order = order[has_events[order].argsort(kind="stable")]
        folds = np.zeros(len(has_events), dtype=np.intp)
        folds[order] = np.arange(len(order)) % count
        return folds[self.units()]

    def split(self, held: Flags) -> tuple["MemoryDesign", "MemoryDesign"]:
        """The rows that are not flagged as `held` out, and those that are."""
        frequency = self.frequency
        return self.with_frequency(frequency * ~held), self.with_frequency(frequency * held)

    def folds(self, count: int, seed: int, given: Groups | None) -> list[tuple[Design, Design]]:
        folds = self.draw_folds(count, np.random.default_rng(seed)) if given is None else given
        folds = self.codes(folds)
        return [self.split(folds == fold) for fold in range(folds.max() + 1)]

    def positions(self, rows: Ints) -> Ints:
        return rows if self.origin.used is None else self.origin.used[rows]


def in_memory(design: Design, needed_by: str) -> MemoryDesign:
    """The design, for something that needs every row at hand."""
    if not isinstance(design, MemoryDesign):
        raise not_on_dask(needed_by)
    return design
