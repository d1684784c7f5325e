"""The one way from new rows and coefficients to means."""

from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from modelavg import _core
from modelavg._types import Floats, Ints
from modelavg.data.blocks import Block, Codes, as_matrix, width_of
from modelavg.data.columns import is_placeholder
from modelavg.data.frames import Frame, per_row
from modelavg.data.response import check_size, check_suits, total_offset
from modelavg.data.rows import array_columns, as_table, column_names, incomplete_rows, scope_of
from modelavg.data.schema import Schema
from modelavg.data.values import as_numbers, is_pandas
from modelavg.errors import InputError, RowError, listing
from modelavg.families import POISSON, Family
from modelavg.progress import monitor


@dataclass(frozen=True)
class Rows:
    """New rows, encoded."""

    count: int
    used: Ints | None
    """The positions of the complete rows, unless all are."""
    blocks: list[Block]
    offset: Floats | None
    index: Any

    def __len__(self) -> int:
        return self.count if self.used is None else len(self.used)

    def linear(self, beta: Floats) -> Floats:
        """The linear predictor of the complete rows, with the offset."""
        eta, first = np.full(len(self), beta[0]), 1
        for block in self.blocks:
            own = beta[first : (first := first + width_of(block))]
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

    def spread(self, values: Floats) -> Floats:
        """A value for each input row, NaN where it is incomplete."""
        if self.used is None:
            return values
        spread = np.full(self.count, np.nan)
        spread[self.used] = values
        return spread


@dataclass(frozen=True, eq=False)
class Predictor:
    """How a fit reads new rows."""

    schema: Schema
    family: Family
    needs: dict[str, str | list[str] | None]
    """The exposure, offset and strata, if the fit had them: each a column's name, a list of
    several, or None for an array."""
    from_arrays: bool
    names: tuple[str, ...] | None = None
    """The columns of X, if it was a table."""

    def _beside(
        self, given: dict[str, Any], frame: Frame | None, rate: bool | None
    ) -> dict[str, Any]:
        """Where each of the exposure and the offset comes from. A `rate` of None means
        if need be."""
        sources = {option: value for option, value in given.items() if value is not None}
        for option in sources:
            check_suits(self.family, option)
        has_offset = "offset" in self.needs or (self.schema.encoder and self.schema.encoder.offsets)
        if has_offset and "exposure" not in self.needs and (rate or "exposure" in sources):
            raise InputError(
                "The fit has an offset and no exposure, "
                "so pass offset= instead of rate= or exposure=. For rates, pass offset=0."
            )
        if rate and "exposure" in sources:
            raise InputError("rate=True predicts per unit of exposure, so leave out exposure=.")
        for option, column in self.needs.items():
            if option in (*sources, "strata") or (rate and option == "exposure"):
                continue
            if frame is not None and isinstance(column, str) and column in frame:
                sources[option] = column
            elif rate is not None:
                where = "" if column is None else f" the column {column!r}, or"
                per_unit = ", or rate=True for the mean per unit of exposure" * (
                    option == "exposure"
                )
                raise InputError(
                    f"The fit has an {option}, so a prediction needs{where} {option}={per_unit}."
                )
        return sources

    def frame(self, data: Any) -> Frame:
        """New rows. Only a fit from a format 1 file can have a blank level, and it keeps it."""
        levels = self.schema.encoder.levels.values() if self.schema.encoder else ()
        return Frame(data, as_spelled=any(map(is_placeholder, chain(*levels))))

    def _array(self, data: Any) -> Floats:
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

    def read(
        self, data: Any, exposure: Any = None, offset: Any = None, rate: bool | None = False
    ) -> Rows:
        """Encode a table or an array."""
        encoder, given = self.schema.encoder, {"exposure": exposure, "offset": offset}
        if encoder is not None and offset is not None and "offset" not in self.needs:
            # The given offset takes the place of the formula's.
            encoder = replace(encoder, offsets=())
        if self.from_arrays:
            matrix, index = self._array(data), data.index if is_pandas(data, "DataFrame") else None
            count = len(matrix)
            frame: Any = None if encoder is None else array_columns(matrix)
            beside = {
                o: per_row(v, o, count, index) for o, v in self._beside(given, None, rate).items()
            }
            columns = [np.where(np.isnan(matrix).any(axis=1), np.nan, 0.0)]
        else:
            frame = self.frame(data)
            count, index = len(frame), frame.index
            beside = {o: frame.beside(v, o) for o, v in self._beside(given, frame, rate).items()}
            sources = [*encoder.sources(), *encoder.offsets] if encoder else []
            columns = [frame[name] for source in sources for name in source.columns()]
        numbers = {option: as_numbers(column, option) for option, column in beside.items()}
        incomplete = incomplete_rows([*columns, *numbers.values()])
        used = None if incomplete is None else (~incomplete).nonzero()[0]
        numbers = (
            numbers
            if used is None
            else {option: values[used] for option, values in numbers.items()}
        )
        if "exposure" in numbers:
            check_size(numbers["exposure"], used, "exposure")
        offsets = [numbers.get("offset")]
        blocks: list[Block] = []
        if frame is None or encoder is None:
            blocks = [matrix if used is None else matrix[used]]
            if np.isinf(matrix).any():
                row, column = np.argwhere(np.isinf(matrix))[0]
                raise RowError(
                    f"'x{column}' is {matrix[row, column]}", row, ". Values must be finite."
                )
        elif count if used is None else len(used):
            scope = scope_of(
                frame,
                count,
                used,
                extra=encoder.extra,
                states=dict(encoder.states),
                compared=encoder.compared,
                whole=False,
                training=False,
            )
            blocks = encoder.encode(scope)
            offsets.append(encoder.offset(scope))
        return Rows(
            count,
            used,
            blocks,
            total_offset(self.family, offsets, numbers.get("exposure"), used),
            index,
        )

    def means(self, beta: Floats, data: Any, exposure: Any, offset: Any, rate: bool) -> Any:
        """The mean of each row: a Series for a pandas table, and otherwise an array."""
        plain = (
            self.schema.encoder is None and not self.needs and exposure is None and offset is None
        )
        if plain and type(data) is np.ndarray:
            # A sum that is finite has no missing or infinite part, so nothing more needs checking.
            found = _core.predict(monitor(), self._array(data), beta, None, self.family is POISSON)
            if found is not None:
                return found if self.family is POISSON else self.family.mean(found)
        rows = self.read(data, exposure, offset, rate)
        means = rows.spread(self.family.mean(rows.linear(beta)))
        if rows.index is None:
            return means
        import pandas as pd

        return pd.Series(
            means,
            index=rows.index,
            name="relative hazard" if self.family.is_survival else "mean",
            copy=False,
        )
