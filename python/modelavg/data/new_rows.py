"""Gives new rows the columns that the training rows had."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from modelavg import _core
from modelavg._types import Floats, Ints, PerRow, Table
from modelavg.data.blocks import Block, Codes, as_matrix, as_sparse, width_of
from modelavg.data.columns import is_placeholder
from modelavg.data.encoder import Encoder
from modelavg.data.frames import Frame, per_row
from modelavg.data.response import check_size, total_offset
from modelavg.data.rows import array_columns, as_table, column_names, incomplete_rows, scope_of
from modelavg.data.schema import Schema
from modelavg.data.values import Column, as_numbers, is_pandas
from modelavg.errors import InputError, RowError, listing
from modelavg.progress import monitor

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array


Needs: TypeAlias = dict[str, str | list[str] | None]
"""The exposure, offset and strata, if a fit had them: each a column's name, a list of several, or
None for an array."""


@dataclass(frozen=True)
class Rows:
    """New rows, encoded."""

    count: int
    used: Ints | None
    """The positions of the complete rows, unless all are."""
    blocks: list[Block]
    offset: Floats | None
    index: "pd.Index | None"

    def __len__(self) -> int:
        return self.count if self.used is None else len(self.used)

    def linear(self, beta: Floats) -> Floats:
        """The linear predictor of the complete rows, with the offset."""
        eta = np.full(len(self), beta[0])
        first = 1
        for block in self.blocks:
            own = beta[first : first + width_of(block)]
            first += len(own)
            if isinstance(block, Codes):
                with np.errstate(over="ignore", invalid="ignore"):
                    eta += block.times(own)
                part = eta if block.slopes is None or np.isfinite(eta).all() else None
            else:
                part = _core.predict(monitor(), block, np.append(0.0, own), eta, False)
            if part is None:
                raise InputError("The linear predictor overflows: some covariate is far too large.")
            eta = part
        return eta if self.offset is None else eta + self.offset

    def matrix(self, rows: slice) -> Floats:
        """Some of the complete rows in full, the intercept first."""
        parts = [as_matrix(block[rows]) for block in self.blocks]
        return np.hstack([np.ones((len(range(len(self))[rows]), 1)), *parts])

    def sparse_matrix(self, rows: slice) -> "csr_array":
        """The same as a sparse array."""
        from scipy.sparse import hstack

        ones = np.ones((len(range(len(self))[rows]), 1))
        blocks = [ones, *(block[rows] for block in self.blocks)]
        return hstack(list(map(as_sparse, blocks)), format="csr")

    def spread(self, values: Floats) -> Floats:
        """A value for each input row, NaN where it is incomplete."""
        if self.used is None:
            return values
        spread = np.full(self.count, np.nan)
        spread[self.used] = values
        return spread


@dataclass(frozen=True)
class _Source:
    """New rows as they were given, with what encoding them will read."""

    count: int
    index: "pd.Index | None"
    columns: Frame | dict[str, Column]
    row_data: dict[str, Column]
    read: list[Column]
    """A row is incomplete if it is missing in any of these."""
    matrix: Floats | None = None
    """The rows themselves, if they need no encoding."""


@dataclass(frozen=True, eq=False)
class Reader:
    """How a fit reads new rows."""

    schema: Schema
    needs: Needs
    from_arrays: bool
    names: tuple[str, ...] | None = None
    """The columns of X, if it was a table."""

    def _row_sources(
        self, given: dict[str, PerRow], frame: Frame | None, rate: bool | None
    ) -> dict[str, PerRow]:
        """Where the exposure and the offset come from: as `given`, or else the fit's columns."""
        has_offset = "offset" in self.needs or (self.schema.encoder and self.schema.encoder.offsets)
        if has_offset and "exposure" not in self.needs and (rate or "exposure" in given):
            raise InputError(
                "The fit has an offset and no exposure, "
                "so pass offset= instead of rate= or exposure=. For rates, pass offset=0."
            )
        if rate and "exposure" in given:
            raise InputError("rate=True predicts per unit of exposure, so leave out exposure=.")
        sources = dict(given)
        for option, column in self.needs.items():
            if option in (*given, "strata") or (rate and option == "exposure"):
                continue
            if frame is not None and isinstance(column, str) and column in frame:
                sources[option] = column
            elif rate is not None:
                where = "" if column is None else f" the column {column!r}, or"
                per_unit = (
                    ", or rate=True for the mean per unit of exposure"
                    if option == "exposure"
                    else ""
                )
                raise InputError(
                    f"The fit has an {option}, so a prediction needs{where} {option}={per_unit}."
                )
        return sources

    def array(self, data: Table) -> Floats:
        """New rows of a fit from arrays, if they have its columns."""
        width = len(self.schema.terms)
        if self.names is not None and (names := column_names(data)) not in (None, self.names):
            raise InputError(
                f"X has the columns {listing(names or ())}, "
                f"but the fit had {listing(self.names)}. Select those, in that order."
            )
        matrix = as_table(data)
        if np.ndim(data) == 1 and width != 1:
            matrix = matrix.T
        if matrix.shape[1] != width:
            raise InputError(f"X has {matrix.shape[1]} columns, but the fit has {width}.")
        return matrix

    def _from_array(self, data: Table, given: dict[str, PerRow], rate: bool | None) -> _Source:
        matrix = self.array(data)
        index = data.index if is_pandas(data, "DataFrame") else None
        sources = self._row_sources(given, None, rate)
        row_data = {
            option: per_row(own, option, len(matrix), index) for option, own in sources.items()
        }
        gaps = np.where(np.isnan(matrix).any(axis=1), np.nan, 0.0)
        if self.schema.encoder is None:
            return _Source(len(matrix), index, {}, row_data, [gaps], matrix)
        return _Source(len(matrix), index, array_columns(matrix), row_data, [gaps])

    def _from_table(
        self, data: Table, encoder: Encoder, given: dict[str, PerRow], rate: bool | None
    ) -> _Source:
        # Only a fit from a format 1 file can have a blank level, and it keeps it.
        frame = Frame(data, as_spelled=any(map(is_placeholder, chain(*encoder.levels.values()))))
        sources = self._row_sources(given, frame, rate)
        row_data = {option: frame.read_option(own, option) for option, own in sources.items()}
        names = [*encoder.columns_read(), *(name for s in encoder.offsets for name in s.columns())]
        return _Source(len(frame), frame.index, frame, row_data, [frame[name] for name in names])

    def read(
        self, data: Table, given: dict[str, PerRow], rate: bool | None, largest_offset: float
    ) -> Rows:
        """Encode a table or an array, with the exposure and the offset if those are `given`.

        With `rate` the exposure is one. If `rate` is None, it is one only where it is not known.
        """
        encoder = self.schema.encoder
        if encoder is not None and "offset" in given and "offset" not in self.needs:
            # The given offset takes the place of the formula's.
            encoder = replace(encoder, offsets=())
        if self.from_arrays or encoder is None:
            source = self._from_array(data, given, rate)
        else:
            source = self._from_table(data, encoder, given, rate)

        numbers = {option: as_numbers(column, option) for option, column in source.row_data.items()}
        incomplete = incomplete_rows([*source.read, *numbers.values()])
        used = None if incomplete is None else (~incomplete).nonzero()[0]
        if used is not None:
            numbers = {option: values[used] for option, values in numbers.items()}
        if "exposure" in numbers:
            check_size(numbers["exposure"], used, "exposure")

        offsets = [numbers.get("offset")]
        blocks: list[Block] = []
        if source.matrix is not None:
            _refuse_infinite(source.matrix)
            blocks = [source.matrix if used is None else source.matrix[used]]
        elif encoder is not None and (source.count if used is None else len(used)):
            scope = scope_of(
                source.columns,
                source.count,
                used,
                extra=encoder.extra,
                states=dict(encoder.states),
                compared=encoder.compared,
                whole=False,
                training=False,
            )
            blocks = encoder.encode(scope)
            offsets.append(encoder.offset(scope))
        offset = total_offset(offsets, numbers.get("exposure"), used, largest_offset)
        return Rows(source.count, used, blocks, offset, source.index)


def _refuse_infinite(matrix: Floats) -> None:
    if np.isinf(matrix).any():
        row, column = np.argwhere(np.isinf(matrix))[0]
        raise RowError(f"'x{column}' is {matrix[row, column]}", row, ". Values must be finite.")
