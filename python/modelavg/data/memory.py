"""A design whose rows are in this process."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.data.blocks import Block
from modelavg.data.design import Design
from modelavg.data.frames import Frame, per_row
from modelavg.data.response import Extent, Response
from modelavg.data.risk_sets import StratumOrigins
from modelavg.data.stored import Placement, StoredColumns
from modelavg.data.values import as_labels, refuse_rows
from modelavg.errors import EstimationError, InputError, RowError
from modelavg.families import BINOMIAL
from modelavg.fitting.predictor import Predictor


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
    index: Any = None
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
        predictor: Predictor,
        blocks: list[Block],
        response: Response,
        origin: Origin,
        noise: Floats | None = None,
        placement: Placement | None = None,
    ) -> "MemoryDesign":
        """Copy each term's block, or one block of all terms, into the core."""
        columns = StoredColumns.of(predictor.schema, blocks)
        stratum_origins = columns.move_to_stratum_origins(response)
        sample = columns.copy_to_core(predictor.schema, response, origin.used, placement)
        return cls(
            predictor=predictor,
            sample=sample,
            name=response.name,
            success=response.success,
            rows=len(response.y),
            dropped=origin.dropped,
            missing=origin.missing,
            extent=Extent.of(response),
            noise=noise,
            response=response,
            origin=origin,
            stratum_origins=stratum_origins,
        )

    def in_memory(self, purpose: str) -> "MemoryDesign":
        return self

    @property
    def frequency(self) -> Floats:
        """Each row's frequency."""
        return np.ones(self.rows) if self.response.frequency is None else self.response.frequency

    @lazy
    def _totals(self) -> tuple[float, float]:
        frequency, trials = self.response.frequency, self.response.trials
        observations = float(self.rows if frequency is None else frequency.sum())
        return observations, observations if trials is None else float(self.frequency @ trials)

    def totals(self) -> tuple[float, float]:
        return self._totals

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
        return self.with_frequency(self.frequency - (np.arange(self.rows) == row))

    def groups(self, values: Any, option: str) -> Ints:
        """A code for each used row, from a column's name or a label for each row of the input."""
        if self.origin.frame is not None:
            column = self.origin.frame.beside(values, option)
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

    def can_fold(self) -> bool:
        y = self.response.y[self.frequency > 0]
        failures = (y < 1).sum() if self.family is BINOMIAL else 2
        return len(y) >= 5 and (self.family.has_scale or min((y > 0).sum(), failures) >= 2)

    def draw_folds(self, count: int, rng: np.random.Generator) -> Ints:
        """Folds of nearly equal size. All copies of a row share one, and the rows with events are
        dealt out evenly, so that every fold's complement has some."""
        present = (self.frequency > 0).nonzero()[0]
        if len(present) < count:
            raise EstimationError(
                f"{count} folds need at least as many rows, not {len(present)}. Use method='saic'."
            )
        order = rng.permutation(present)
        if not self.family.has_scale:
            order = order[(self.response.y[order] > 0).argsort(kind="stable")]
        folds = np.zeros(self.rows, dtype=np.intp)
        folds[order] = np.arange(len(order)) % count
        return folds

    def split(self, held: Any) -> tuple["MemoryDesign", "MemoryDesign"]:
        """The rows that are not flagged as `held` out, and those that are."""
        return self.with_frequency(self.frequency * ~held), self.with_frequency(
            self.frequency * held
        )

    def folds(self, count: int, seed: int, given: Any) -> list[tuple[Design, Design]]:
        folds = self.draw_folds(count, np.random.default_rng(seed)) if given is None else given
        return [self.split(folds == fold) for fold in range(folds.max() + 1)]

    def positions(self, rows: Ints) -> Ints:
        return rows if self.origin.used is None else self.origin.used[rows]
