"""Taking the complete rows of a table or an array, for a fit or for a prediction."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from modelavg._types import Flags, Floats, Ints, Table
from modelavg.data.expression import Scope
from modelavg.data.frames import Frame
from modelavg.data.schema import array_schema
from modelavg.data.values import Column, as_floats, as_numbers, is_pandas, missing
from modelavg.errors import InputError


def incomplete_rows(columns: Iterable[Column]) -> Flags | None:
    """The rows in which any column is missing, or None."""
    flags = [found for column in columns if (found := missing(column)) is not None]
    return np.logical_or.reduce(flags) if flags else None


def scope_of(
    frame: Frame | dict[str, Column], rows: int, used: Ints | None, **options: Any
) -> Scope:
    """The scope of some of a table's `rows`."""
    if used is None:
        return Scope(frame.__getitem__, rows, None, **options)
    return Scope(lambda name: frame[name][used], len(used), used, **options)


def _is_plainly_numeric(table: Table) -> bool:
    return is_pandas(table, "DataFrame") and all(dtype.kind in "biuf" for dtype in table.dtypes)


def as_table(x: Table) -> Floats:
    """An array with a row for each observation."""
    if hasattr(x, "columns") and not _is_plainly_numeric(x):
        frame = Frame(x)
        columns = [as_numbers(frame[name], f"Column {name!r} of X") for name in frame.names]
        return np.array(columns).reshape(len(columns), len(frame)).T
    matrix = as_floats(x, "X")
    if matrix.ndim not in (1, 2):
        raise InputError(f"X must have rows and columns, but has the shape {matrix.shape}.")
    return matrix if matrix.ndim == 2 else matrix[:, None]


def column_names(x: Table) -> tuple[str, ...] | None:
    """The names of a table's columns; None for an array, or for columns that are only numbered."""
    names = tuple(getattr(x, "column_names", getattr(x, "columns", ())))
    return names if names and all(isinstance(name, str) for name in names) else None


def array_columns(matrix: Floats) -> dict[str, Column]:
    """An array's columns, named x0, x1, ..."""
    return dict(
        zip(array_schema(matrix.shape[1]).terms, np.ascontiguousarray(matrix.T), strict=True)
    )
