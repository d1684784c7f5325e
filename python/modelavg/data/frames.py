"""Tables of pandas, polars or Arrow, and options that have a value for each row."""

import copy
import re
import sys
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from modelavg._types import Label, PerRow, Table
from modelavg.data.columns import keeps_level_order, read_column, without_placeholders
from modelavg.data.values import Column, Labels, as_labels, cells_of, is_from, is_pandas
from modelavg.errors import InputError, listing, not_on_dask, unknown

if TYPE_CHECKING:
    import pandas as pd


_ROW_LABELS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|__null_dask_index__|rownames|\.\.\.1")
"""What pandas, Arrow, Dask and R call a column of row labels that has no name of its own."""
_COMBINING = ("strata", "folds", "groups")
"""The options for which several columns stand for their combinations."""


def is_dask(data: Table) -> bool:
    """Whether `data` is a Dask table."""
    return is_from("dask.dataframe", "DataFrame", data)


def _as_pandas(columns: Table) -> "pd.DataFrame":
    """A mapping of columns, or of one row's values, as a table."""
    import pandas as pd

    def column(name: object, values: PerRow) -> PerRow:
        if type(values).__module__.partition(".")[0] not in ("polars", "pyarrow"):
            return values
        read = read_column(values, str(name))
        if not isinstance(read, Labels):
            return read
        categories = pd.Categorical.from_codes(read.codes, read.labels, ordered=read.ordered)
        return categories if read.declared else np.asarray(categories)

    columns = {name: column(name, values) for name, values in columns.items()}
    try:
        one_row = all(np.ndim(value) == 0 for value in columns.values())
        return pd.DataFrame([columns] if one_row else columns)
    except ValueError as error:
        raise InputError(f"The columns do not form a table: {error}.") from None


class Frame:
    """A table whose columns are converted once, when first used.

    With `as_spelled`, a blank label or one such as 'nan' is a label like any other.
    """

    def __init__(self, data: Table, as_spelled: bool = False) -> None:
        if is_dask(data):
            raise not_on_dask("This")
        if isinstance(data, Mapping) or is_pandas(data, "Series"):
            data = _as_pandas(data)
        self.index = data.index if is_pandas(data, "DataFrame") else None
        self._has_levels = False
        if self.index is not None:
            indexed = [name for name in self.index.names if name is not None and name not in data]
            keys = [*data.columns, *indexed]
        else:
            indexed = self._read_arrow_metadata(data)
            data = self._wrap(data)
            keys = data.columns
        self._data = data
        self._as_spelled = as_spelled
        self._keys = {str(key): key for key in keys}
        self._repeated = {name for name, n in Counter(map(str, keys)).items() if n > 1}
        self._columns: dict[str, Column] = {}
        self.names = tuple(self._keys)
        self.row_labels = {*map(str, indexed), *filter(_ROW_LABELS.fullmatch, self.names)}
        """The columns that only label the rows. A dot leaves them out."""

    def _read_arrow_metadata(self, data: Table) -> list[str]:
        """Note what an Arrow table was made from, and return the columns that were an index."""
        if not is_from("pyarrow", "Table", data):
            return []
        self._has_levels = keeps_level_order(data.schema)
        stored = (data.schema.pandas_metadata or {}).get("index_columns", [])
        return [name for name in stored if isinstance(name, str)]

    @staticmethod
    def _wrap(data: Table) -> Table:
        import narwhals as nw

        try:
            return nw.from_native(data, eager_only=True)
        except TypeError:
            raise InputError(
                "The data must be a pandas, polars or Arrow table, or a dict of columns, not "
                f"{type(data).__name__}. For arrays use fit_arrays; collect a lazy table first."
            ) from None
        except nw.exceptions.DuplicateError as error:
            raise InputError(f"Several columns have one name. {error}") from None

    def __len__(self) -> int:
        return len(self._data)

    def __contains__(self, name: object) -> bool:
        return name in self._keys

    def _native(self, key: Hashable) -> PerRow:
        if self.index is None:
            return self._data[key].to_native()
        return self._data[key] if key in self._data else self.index.get_level_values(key)

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            if name not in self._keys:
                raise unknown("column", name, self.names)
            if name in self._repeated:
                raise InputError(f"Several columns are named {name!r}. Rename all but one.")
            column = read_column(self._native(self._keys[name]), name, self._has_levels)
            self._columns[name] = column if self._as_spelled else without_placeholders(column, name)
        return self._columns[name]

    def snapshot(self) -> "Frame":
        """The table as it is now, whatever the caller does to theirs. From pandas 3 on, and in
        polars and Arrow, this copies no values."""
        frame = copy.copy(self)
        frame._columns = {}
        if self.index is None:
            frame._data = self._data.clone()
        else:
            frame._data = self._data.copy(deep=sys.modules["pandas"].__version__.startswith("2."))
        return frame

    def columns_named(self, value: PerRow) -> list[str]:
        """The columns that an option names; none if it gives each row's value instead."""
        if isinstance(value, str):
            return [value]
        if not isinstance(value, list | tuple) or not all(isinstance(x, str) for x in value):
            return []
        could_be_labels = len(value) == len(self) and not all(name in self for name in value)
        return [] if could_be_labels or len(set(value)) < len(value) else list(value)

    def read_option(self, value: PerRow, option: str) -> Column:
        """An option that has a value for each row: columns' names, an array or a number."""
        columns = [self[name] for name in self.columns_named(value)]
        if not columns:
            return per_row(value, option, len(self), self.index)
        if len(columns) == 1:
            return columns[0]
        if option not in _COMBINING:
            raise InputError(
                f"{option}= takes one column, not {listing(value)}. "
                "If you mean their combinations, combine them in one column."
            )
        return _combinations([as_labels(column) for column in columns])


def _combinations(factors: list[Labels]) -> Labels:
    """A label such as 'f, 2' for each combination that occurs; missing where any part is."""

    def spelled(label: Label) -> str:
        # Whole numbers arrive as floats wherever their column has a missing value.
        text = str(int(label) if not isinstance(label, str) and label % 1 == 0 else label)
        return repr(text) if "," in text else text

    parts = np.column_stack([factor.codes for factor in factors])
    complete = (parts >= 0).all(axis=1)
    found, distinct = cells_of(list(parts[complete].T))
    codes = np.full(len(parts), -1, dtype=np.intp)
    codes[complete] = found
    labels: list[Label] = [
        ", ".join(spelled(factor.labels[code]) for factor, code in zip(factors, row, strict=True))
        for row in distinct.tolist()
    ]
    return Labels(codes, labels, declared=True)


def _aligned(series: "pd.Series", name: str, index: "pd.Index | None") -> "pd.Series":
    """A Series is matched to a pandas table by label, never by position."""
    if index is None or series.index.equals(index):
        return series
    if not (series.index.is_unique and index.is_unique and index.isin(series.index).all()):
        raise InputError(
            f"The index of {name} does not match the table's. Align them, or pass "
            f"{name}.to_numpy() to match by position."
        )
    return series.reindex(index)


def _one_dimensional(value: PerRow, name: str, rows: int) -> NDArray[np.generic]:
    if isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(np.float64), np.nan)
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} must be one column: {error}") from None
    if array.dtype.kind == "U":
        # NumPy would turn a NaN among labels into the text 'nan'.
        array = np.asarray(value, dtype=object)
    if array.ndim == 0:
        return np.full(rows, array)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim != 1:
        raise InputError(f"{name} must be one column, but has the shape {array.shape}.")
    return array


def _is_column(value: object) -> bool:
    return hasattr(value, "__len__") and not hasattr(value, "columns")


def per_row(value: PerRow, name: str, rows: int, index: "pd.Index | None" = None) -> Column:
    """One value for each row, from a column of any library, a list or a single value."""
    if is_pandas(value, "DataFrame") and value.shape[1] == 1:
        value = value.iloc[:, 0]
    library = type(value).__module__.partition(".")[0]
    if is_pandas(value, "Series"):
        column = read_column(_aligned(value, name, index), name)
    elif hasattr(value, "columns") and len(value.columns) == 1:
        frame = Frame(value)
        column = frame[frame.names[0]]
    elif library in ("pandas", "polars", "pyarrow") and _is_column(value):
        column = read_column(value, name)
    else:
        array = _one_dimensional(value, name, rows)
        column = array if array.dtype.kind in "biuf" else read_column(array, name)
    if len(column) != rows:
        raise InputError(f"{name} has {len(column):,} values, but there are {rows:,} rows.")
    return without_placeholders(column, name)
