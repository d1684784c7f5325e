"""Copies a design's blocks into the core, which keeps the one copy of the covariates."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from modelavg import _core
from modelavg._types import Floats, Ints
from modelavg.data.blocks import Block, Codes, as_matrix, width_of
from modelavg.data.response import Response
from modelavg.data.risk_sets import StratumOrigins
from modelavg.data.schema import Schema
from modelavg.errors import RowError
from modelavg.progress import monitor

_EXPANDED_UP_TO = 3
"""Up to this many indicator columns, vector arithmetic on them beats looking up their codes."""


@dataclass(frozen=True)
class Placement:
    """Where a partition stands in a longer table, all of whose partitions are scaled alike."""

    first_row: int
    centres: Floats
    """Of the whole table's stored columns."""
    least: Floats
    most: Floats


class StoredFactor(NamedTuple):
    """A factor, or its interaction with one number."""

    codes: NDArray[np.uint32]
    levels: int
    columns: list[int]
    """The columns of its codes from 1 on."""
    slope: int | None
    """Which of the slopes multiplies it."""


@dataclass
class StoredColumns:
    """The covariates as the core keeps them. Columns are counted from the intercept."""

    widths: Ints
    """The number of columns of each term, and then of each fixed effect."""
    fixed: int
    """The number of fixed effects."""
    dense: list[Floats] = field(default_factory=list)
    dense_spans: list[range] = field(default_factory=list)
    slopes: list[Floats] = field(default_factory=list)
    slope_columns: list[int] = field(default_factory=list)
    """The first column that each slope is in."""
    factors: list[StoredFactor] = field(default_factory=list)

    @classmethod
    def of(cls, schema: Schema, blocks: list[Block]) -> "StoredColumns":
        """From each term's block, or from one block of all terms."""
        fixed = np.array([effect.levels - 1 for effect in schema.fixed], dtype=np.intp)
        stored = cls(np.append(schema.widths, fixed), len(fixed))
        first = 1
        for block in blocks:
            is_fixed = first >= len(schema.columns)
            if isinstance(block, Codes) and block.indicators > (0 if is_fixed else _EXPANDED_UP_TO):
                stored._add_codes(block, first)
            else:
                stored.dense.append(as_matrix(block))
                stored.dense_spans.append(range(first, first + width_of(block)))
            first += width_of(block)
        return stored

    @property
    def dense_columns(self) -> list[int]:
        """The columns that are stored as numbers."""
        return [column for span in self.dense_spans for column in span]

    def _add_codes(self, block: Codes, first: int) -> None:
        codes = block.codes.astype(np.uint32)
        for k, columns in enumerate((first + block.places).tolist()):
            slope = None if block.slopes is None else len(self.slopes)
            self.factors.append(StoredFactor(codes, block.cells, columns, slope))
            if block.slopes is not None:
                self.slopes.append(block.slopes[:, k : k + 1])
                self.slope_columns.append(columns[0])

    def move_to_stratum_origins(self, response: Response) -> StratumOrigins | None:
        """Measure each stratum's dense columns from one of its own rows, if there are strata."""
        sets = response.risk_sets
        if sets is None or sets.strata is None or not self.dense:
            return None
        middles = sets.middle_events(response.y)
        origins = [np.nan_to_num(block[middles], posinf=0, neginf=0) for block in self.dense]
        self.dense = [
            block - own[sets.row_strata] for block, own in zip(self.dense, origins, strict=True)
        ]
        sizes = np.bincount(sets.row_strata, response.weighted_copies())
        values = np.hstack(origins)
        columns = np.array(self.dense_columns, dtype=np.intp)
        return StratumOrigins(columns, values, mean=sizes @ values / sizes.sum())

    def copy_to_core(
        self, schema: Schema, response: Response, used: Ints | None, placement: Placement | None
    ) -> _core.Sample:
        """The sample of all rows and terms. `used` has the rows' positions in the input."""
        try:
            return _core.build_sample(monitor(), self, response, placement)
        except _core.NotFinite as error:
            row, column = error.args
            name = schema.columns[[*self.dense_columns, *self.slope_columns][column]]
            value = np.concatenate([part[row] for part in self.dense + self.slopes])[column]
            raise RowError(
                f"{name!r} is {value:g}",
                row if used is None else used[row],
                ". Values must be finite: mend or drop the row. "
                "(fit() drops rows with missing values.)",
            ) from None
