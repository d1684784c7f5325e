"""One partition of a Dask table, as a worker holds it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from modelavg import _core
from modelavg._types import Floats, Label
from modelavg.data.blocks import Codes
from modelavg.data.build import Recipe, UsedRows
from modelavg.data.design import Totals
from modelavg.data.encoder import Encoder
from modelavg.data.frames import Frame
from modelavg.data.partitioned import guards
from modelavg.data.response import Extent
from modelavg.data.stored import Placement
from modelavg.progress import monitored

ONE_THREAD = _core.Monitor(1)


@dataclass(frozen=True)
class Coding:
    """How every partition is encoded."""

    recipe: Recipe
    encoder: Encoder
    labels: list[Label] | None
    mean_weight: float | None

    placement: Placement | None = None
    """That of the first partition, once the ranges of the columns are known."""


class Partition:
    """One partition in the core. It pickles as its table, so Dask can move or spill it."""

    def __init__(self, table: pd.DataFrame, coding: Coding, first: int) -> None:
        self.table = table
        self._coding = coding
        self.first = first
        with monitored(ONE_THREAD):
            rows = UsedRows.of(coding.recipe, Frame(table), coding.encoder.states)
            rows.scope.whole = False
            place = coding.placement and replace(coding.placement, first_row=first)
            blocks = coding.encoder.encode(rows.scope)
            self.design = rows.design(
                coding.encoder, blocks, coding.labels, place, coding.mean_weight
            )
        response = self.design.response
        columns: list[NDArray[np.generic] | None] = [
            response.y,
            response.offset,
            response.frequency,
            response.trials,
            response.weights,
        ]
        for block in blocks:
            if isinstance(block, Codes):
                columns.extend([block.codes, *(() if block.slopes is None else block.slopes.T)])
            else:
                columns.extend(block.T)
        self.fingerprint = guards.fingerprint(
            (c for c in columns if c is not None), len(response.y)
        )

    def __reduce__(self) -> tuple[object, ...]:
        return Partition, (self.table, self._coding, self.first)

    def __sizeof__(self) -> int:
        return bytes_per_row(self._coding) * self.design.rows


def bytes_per_row(coding: Coding) -> int:
    stored = len(coding.placement.centres) if coding.placement else 0
    return 8 * (len(coding.recipe.columns()) + stored + len(coding.encoder.levels) + 6)


Frequency = Callable[[Partition], Floats]


@dataclass(frozen=True)
class Description:
    """What the driver must know of a partition before any pass."""

    rows: int
    placement: Placement
    """Were it the whole table."""
    extent: Extent
    totals: Totals
    has_whole_frequencies: bool
    fingerprint: int


def describe(table: pd.DataFrame, coding: Coding) -> Description:
    partition = Partition(table, coding, 0)
    design = partition.design
    scalings = design.sample.stored_scalings()
    return Description(
        rows=design.rows,
        placement=Placement(0, scalings.centres, scalings.least, scalings.most),
        extent=design.extent,
        totals=design.totals(),
        has_whole_frequencies=not (design.frequency % 1).any(),
        fingerprint=partition.fingerprint,
    )


def identify(partition: Partition) -> tuple[int, int]:
    return partition.design.rows, partition.fingerprint
