"""The one way from new rows and coefficients to means."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from modelavg._types import Floats, PerRow, Table
from modelavg.data.new_rows import Reader, Rows
from modelavg.data.schema import Schema
from modelavg.likelihoods import check_options
from modelavg.likelihoods.base import Likelihood

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Predictor:
    """A model without its coefficients, and without its training rows."""

    reader: Reader
    family: Likelihood

    @property
    def schema(self) -> Schema:
        """The terms and columns."""
        return self.reader.schema

    @property
    def shown(self) -> slice:
        """The coefficients that users see. Fixed effects take the intercept into their own."""
        first = 1 if self.schema.fixed else self.family.first_coefficient
        return slice(first, len(self.schema.columns))

    def read(
        self, data: Table, exposure: PerRow = None, offset: PerRow = None, rate: bool | None = False
    ) -> Rows:
        """See `Reader.read`."""
        options = {"exposure": exposure, "offset": offset}
        given = {option: value for option, value in options.items() if value is not None}
        check_options(self.family, given)
        return self.reader.read(data, given, rate, self.family.largest_offset)

    def means(
        self, beta: Floats, data: Table, exposure: PerRow, offset: PerRow, rate: bool
    ) -> "Floats | pd.Series":
        """The mean of each row: a Series for a pandas table, and otherwise an array."""
        link = self.family.link
        has_row_data = self.reader.needs or exposure is not None or offset is not None
        if type(data) is np.ndarray and self.schema.encoder is None and not has_row_data:
            # A sum that is finite has no missing or infinite part, so nothing more needs checking.
            found = link.means_of_rows(self.reader.array(data), beta)
            if found is not None:
                return found
        rows = self.read(data, exposure, offset, rate)
        means = rows.spread(link.mean(rows.linear(beta)))
        if rows.index is None:
            return means
        import pandas as pd

        return pd.Series(means, index=rows.index, name=self.family.prediction_name, copy=False)
