"""The one way from any library's column to ours.

Each library's column first becomes a pandas Series, so that its type is interpreted only once.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from modelavg._types import Label, PerRow
from modelavg.data.values import Column, Labels, is_from, is_pandas, plain, sorted_order
from modelavg.errors import InputError, RowError

if TYPE_CHECKING:
    import pandas as pd
    import polars as pl
    import pyarrow as pa


_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_MISSING_AS_TEXT = ("nan", "NaN", "<NA>", "NaT")
"""What converting a column to text makes of a missing value."""


def keeps_level_order(schema: "pa.Schema") -> bool:
    """Whether an Arrow schema's dictionaries were categoricals of pandas or factors of R."""
    return bool({b"pandas", b"r"} & set(schema.metadata or ()))


def _from_arrow(array: "pa.Array", has_levels: bool) -> "pd.Series":
    series = array.to_pandas(date_as_object=False)
    if hasattr(series, "cat") and not (series.cat.ordered or has_levels):
        # The order of such a dictionary is only that in which its values first appeared.
        return series.cat.reorder_categories(series.cat.categories.sort_values())
    return series


def _from_polars(series: "pl.Series") -> "pd.Series":
    """This goes through NumPy, since polars' own conversion needs pyarrow."""
    import pandas as pd
    import polars as pl

    dtype = series.dtype
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        ordered = isinstance(dtype, pl.Enum)
        text = series.cast(pl.String)
        if isinstance(dtype, pl.Enum):
            labels = dtype.categories.to_list()
        else:
            labels = text.drop_nulls().unique().sort().to_list()
        codes = text.cast(pl.Enum(labels)).to_physical().cast(pl.Int32).fill_null(-1)
        return pd.Series(pd.Categorical.from_codes(codes.to_numpy(), labels, ordered=ordered))
    if dtype.is_integer() and dtype != pl.UInt64:
        narrow = series.cast(pl.Int64, strict=False)
        series = narrow if narrow.null_count() == 0 else series.cast(pl.Float64)
    elif dtype.is_nested():
        return pd.Series(series.to_list(), dtype=object)
    return pd.Series(series.to_numpy(), copy=False)


def _as_series(values: PerRow, has_levels: bool) -> "pd.Series":
    import pandas as pd

    if is_from("polars", "Series", values):
        return _from_polars(values)
    if is_from("pyarrow", "Array", values) or is_from("pyarrow", "ChunkedArray", values):
        return _from_arrow(values, has_levels)
    series = values if is_pandas(values, "Series") else pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.ArrowDtype):
        return _from_arrow(series.array.__arrow_array__(), has_levels)
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(series.dtype, pd.PeriodDtype):
        return series.astype("category")
    return series


def _times(series: "pd.Series") -> Column:
    """Dates or durations in one unit. A time zone's are instants, in UTC."""
    if getattr(series.dtype, "tz", None) is not None:
        series = series.dt.tz_convert(None)
    return series.to_numpy().astype(f"{series.dtype.kind}8[us]")


def _from_objects(series: "pd.Series", name: str) -> Column:
    """Text, or whatever else Python objects turn out to be."""
    import pandas as pd

    try:
        codes, uniques = pd.factorize(series)
    except (TypeError, NotImplementedError) as error:
        raise InputError(f"Column {name!r} holds neither numbers nor labels: {error}.") from None
    kind = pd.api.types.infer_dtype(uniques)
    if kind in _NUMBERS:
        return np.append(np.asarray(uniques, dtype=np.float64), np.nan)[codes]
    if kind in ("date", "datetime", "datetime64"):
        return _times(pd.to_datetime(series, utc=True))
    if kind in ("timedelta", "timedelta64"):
        return _times(pd.to_timedelta(series))
    labels = [plain(label) for label in uniques]
    return Labels(codes, labels, declared=False).rearranged(sorted_order(labels))


def _from_categories(series: "pd.Series") -> Labels:
    labels = [plain(label) for label in series.cat.categories]
    # Sorted categories are what pandas makes when no order is given.
    ordered = series.cat.ordered or sorted_order(labels) != list(range(len(labels)))
    return Labels(series.cat.codes.to_numpy(np.intp), labels, declared=True, ordered=ordered)


def is_placeholder(label: Label) -> bool:
    """Whether a label is blank, or is a missing value that became text."""
    return isinstance(label, str) and (not label.strip() or label in _MISSING_AS_TEXT)


def without_placeholders(column: Column, name: str) -> Column:
    """Blank labels are missing. A label such as 'nan' may or may not be, and is refused."""
    if not isinstance(column, Labels) or not any(map(is_placeholder, column.labels)):
        return column
    for code, label in enumerate(column.labels):
        if label in _MISSING_AS_TEXT and (found := column.codes == code).any():
            raise RowError(
                f"{name!r} has the label {label!r}",
                found.argmax(),
                ", which looks like a missing value converted to text. Make it missing, "
                "or rename it if it is a level.",
            )
    return column.rearranged([k for k, x in enumerate(column.labels) if not is_placeholder(x)])


def read_column(values: PerRow, name: str, has_levels: bool = False) -> Column:
    """A column of pandas, polars, Arrow or NumPy.

    With `has_levels`, the order of an Arrow dictionary stands even if it is not marked as ordered.
    """
    series = _as_series(values, has_levels)
    if series.dtype.name == "category":
        is_text = is_from("polars", "Series", values) and str(values.dtype) == "String"
        return replace(_from_categories(series), declared=not is_text)
    kind = series.dtype.kind
    if kind == "c":
        raise InputError(f"Column {name!r} holds complex numbers. Convert it to real ones.")
    if kind in "mM":
        return _times(series)
    if kind not in "biuf":
        return _from_objects(series, name)
    if isinstance(series.dtype, np.dtype):
        return series.to_numpy()
    if series.hasnans:
        return series.to_numpy(np.float64, na_value=np.nan)
    return series.to_numpy(series.dtype.numpy_dtype)
