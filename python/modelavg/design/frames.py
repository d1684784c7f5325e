"""Columns from pandas, polars, Arrow or a mapping."""

import sys
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from modelavg.design.values import Column, Labels, is_pandas, plain, sorted_labels
from modelavg.errors import InputError, unknown


def _not_a_number(name: str, dtype: Any) -> InputError:
    return InputError(
        f"Column {name!r} has the type {dtype}. Convert it to numbers, such as days since a "
        "start, or to text for a factor."
    )


def _from_pandas(series: Any, name: str) -> Column:
    import pandas as pd

    if isinstance(series.dtype, pd.CategoricalDtype):
        labels = [plain(label) for label in series.cat.categories]
        return Labels(series.cat.codes.to_numpy(np.intp), labels, declared=True)
    kind = series.dtype.kind
    if kind in "mMc":
        raise _not_a_number(name, series.dtype)
    if kind in "biuf":
        if isinstance(series.dtype, np.dtype):
            return series.to_numpy()
        if series.hasnans:
            return series.to_numpy(np.float64, na_value=np.nan)
        return series.to_numpy(series.dtype.numpy_dtype)
    try:
        codes, uniques = pd.factorize(series)
    except TypeError as error:
        raise InputError(f"Column {name!r} holds neither numbers nor labels: {error}.") from None
    if pd.api.types.infer_dtype(uniques) in (
        "integer",
        "floating",
        "mixed-integer-float",
        "decimal",
        "boolean",
    ):
        return np.append(np.asarray(uniques, dtype=np.float64), np.nan)[codes]
    return sorted_labels(codes, uniques, declared=False)


def _from_narwhals(series: Any, name: str) -> Column:
    import narwhals as nw

    dtype = series.dtype
    if dtype.is_numeric() or dtype == nw.Boolean:
        exact = (dtype.is_integer() or dtype == nw.Boolean) and not series.null_count()
        return (series if exact else series.cast(nw.Float64)).to_numpy()
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        raise _not_a_number(name, dtype)
    text = series.cast(nw.String)
    labels = (
        list(dtype.categories) if dtype == nw.Enum else sorted(text.drop_nulls().unique().to_list())
    )
    codes = np.full(len(text), -1, dtype=np.intp)
    if labels:
        coded = text.replace_strict(labels, range(len(labels)), return_dtype=nw.Int32)
        codes[:] = coded.fill_null(-1).to_numpy()
    return Labels(codes, labels, declared=dtype != nw.String)


def is_dask(data: Any) -> bool:
    """Whether `data` is a Dask table, without importing Dask to find out."""
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


class Frame:
    """A table whose columns are converted once, when first used."""

    def __init__(self, data: Any) -> None:
        if is_dask(data):
            raise InputError(
                "This does not run on a Dask table. Use a table in memory, such as a sample of it."
            )
        if isinstance(data, Mapping) or is_pandas(data, "Series"):
            import pandas as pd

            try:
                one_row = all(np.ndim(value) == 0 for value in dict(data).values())
                data = pd.DataFrame([dict(data)] if one_row else data)
            except ValueError as error:
                raise InputError(f"The columns do not form a table: {error}.") from None
        self.index = data.index if is_pandas(data, "DataFrame") else None
        if self.index is None:
            import narwhals as nw

            try:
                data = nw.from_native(data, eager_only=True)
            except TypeError:
                raise InputError(
                    "The data must be a pandas, polars or Arrow table, or a dict of columns, not "
                    f"{type(data).__name__}. For arrays use fit_arrays; collect a lazy table first."
                ) from None
        self._data = data
        self._keys = {str(key): key for key in data.columns}
        self._repeated = {name for name, n in Counter(map(str, data.columns)).items() if n > 1}
        self._columns: dict[str, Column] = {}
        self.names = tuple(self._keys)

    def __len__(self) -> int:
        return len(self._data)

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            if name not in self._keys:
                raise unknown("column", name, self.names)
            if name in self._repeated:
                raise InputError(f"Several columns are named {name!r}. Rename all but one.")
            convert = _from_narwhals if self.index is None else _from_pandas
            self._columns[name] = convert(self._data[self._keys[name]], name)
        return self._columns[name]

    def snapshot(self) -> "Frame":
        """The table as it is now, whatever the caller does to theirs. From pandas 3 on, and in
        polars and Arrow, this copies no values."""
        copy = object.__new__(Frame)
        if self.index is None:
            data = self._data.clone()
        else:
            data = self._data.copy(deep=sys.modules["pandas"].__version__.startswith("2."))
        copy.__dict__.update(self.__dict__, _data=data, _columns={})
        return copy

    def beside(self, value: Any, option: str) -> Column:
        """An option that has a value for each row: a column's name, an array or a number."""
        return (
            self[value] if isinstance(value, str) else per_row(value, option, len(self), self.index)
        )


def per_row(value: Any, name: str, rows: int, index: Any = None) -> Column:
    """One value for each row. A Series is matched to a pandas table by label, never by position."""
    if is_pandas(value, "DataFrame") and value.shape[1] == 1:
        value = value.iloc[:, 0]
    if is_pandas(value, "Series"):
        if index is not None and not value.index.equals(index):
            if not (value.index.is_unique and index.is_unique and index.isin(value.index).all()):
                raise InputError(
                    f"The index of {name} does not match the table's. Align them, or pass "
                    f"{name}.to_numpy() to match by position."
                )
            value = value.reindex(index)
        column = _from_pandas(value, name)
    else:
        if isinstance(value, np.ma.MaskedArray):
            value = np.ma.filled(value.astype(np.float64), np.nan)
        try:
            column = np.asarray(value)
        except ValueError as error:
            raise InputError(f"{name} must be one column: {error}") from None
        if column.ndim == 0:
            column = np.full(rows, column)
        elif column.ndim == 2 and column.shape[1] == 1:
            column = column[:, 0]
        if column.ndim != 1:
            raise InputError(f"{name} must be one column, but has the shape {column.shape}.")
        if column.dtype.kind not in "biuf":
            import pandas as pd

            column = _from_pandas(pd.Series(column), name)
    if len(column) != rows:
        raise InputError(f"{name} has {len(column):,} values, but there are {rows:,} rows.")
    return column
