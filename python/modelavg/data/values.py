"""Columns as the design sees them: numbers, dates and durations, or labels as codes."""

import datetime
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from modelavg._types import Flags, Floats, Ints, Label, Table
from modelavg.errors import InputError, NumbersAsText, RowError


@dataclass(frozen=True)
class Labels:
    """A column of categories. A code of -1 is missing."""

    codes: Ints
    labels: list[Label]
    declared: bool
    """Whether the user marked it as categorical, so that it cannot be numbers misread."""
    ordered: bool = False
    """Whether the user chose the order of the labels."""

    def __getitem__(self, rows: Ints | Flags | slice) -> "Labels":
        return replace(self, codes=self.codes[rows])

    def __len__(self) -> int:
        return len(self.codes)

    def used(self) -> "Labels":
        """The same column without the labels that no row has. No row may be missing."""
        present = np.bincount(self.codes, minlength=len(self.labels)) > 0
        if present.all():
            return self
        labels = [label for label, kept in zip(self.labels, present, strict=True) if kept]
        return replace(self, codes=(np.cumsum(present) - 1)[self.codes], labels=labels)

    def rearranged(self, order: list[int]) -> "Labels":
        """The same column with the labels at the positions `order`. Others become missing."""
        recode = np.full(len(self.labels) + 1, -1, dtype=np.intp)
        recode[order] = np.arange(len(order))
        return replace(self, codes=recode[self.codes], labels=[self.labels[k] for k in order])


@dataclass(frozen=True)
class Basis:
    """Several numeric columns that one function made."""

    matrix: Floats
    names: list[str]


Column: TypeAlias = NDArray[Any] | Labels


def plain(label: object) -> Label:
    """A label as text or a number, which JSON can hold."""
    label = label.item() if isinstance(label, np.generic) else label
    if isinstance(label, datetime.date):
        # A day has one spelling, whichever type it arrives in.
        return str(label).removesuffix(" 00:00:00")
    return label if isinstance(label, str | int | float) else str(label)


def sorted_order(labels: list[Label]) -> list[int]:
    """The positions of some labels in sorted order, numbers before text."""
    return sorted(range(len(labels)), key=lambda k: (isinstance(labels[k], str), labels[k]))


def sorted_labels(codes: Ints, uniques: Iterable[object], declared: bool) -> Labels:
    """Labels in sorted order, from codes in any order."""
    labels = [plain(label) for label in uniques]
    return Labels(codes, labels, declared).rearranged(sorted_order(labels))


def as_labels(column: Column) -> Labels:
    """Any column as declared categories."""
    if isinstance(column, Labels):
        return replace(column, declared=True)
    column = np.ascontiguousarray(column)
    if column.dtype.kind == "f" and (rounded := (column >= 2.0**53) & (column < 2.0**64)).any():
        raise InputError(
            f"Labels such as {column[rounded][0]:.0f} have too many digits for a column that has "
            "missing values or decimals, where some would merge. Read that column as text."
        )
    if (
        column.dtype.kind in "iuf"
        and len(column)
        and 0 <= column.min() <= column.max() < len(column)
    ):
        # Small whole numbers are their own codes.
        codes = column.astype(np.intp)
        if (codes == column).all():
            present = np.bincount(codes) > 0
            return Labels(
                codes if present.all() else (present.cumsum() - 1)[codes],
                present.nonzero()[0].astype(column.dtype).tolist(),
                True,
            )
    import pandas as pd

    codes, uniques = pd.factorize(column)
    return sorted_labels(codes, uniques, declared=True)


def cells_of(factors: list[Ints]) -> tuple[Ints, Ints]:
    """The combinations of some factors' codes that occur, in sorted order. Returns each row's
    combination, and a row of codes for each combination."""
    codes = np.zeros(len(factors[0]), dtype=np.intp)
    cells = np.zeros((1, 0), dtype=np.intp)
    # One factor at a time, so that no key is above the square of the rows.
    for factor in factors:
        size = int(factor.max(initial=0)) + 1
        keys, codes = np.unique(codes * size + factor, return_inverse=True)
        cells = np.column_stack([cells[keys // size], keys % size])
    return codes, cells


def missing(column: Column) -> Flags | None:
    """Which rows are missing, or None if none is."""
    if isinstance(column, Labels):
        flags = column.codes < 0
    elif column.dtype.kind == "f":
        flags = np.isnan(column)
    elif column.dtype.kind in "mM":
        flags = np.isnat(column)
    else:
        return None
    return flags if flags.any() else None


def is_from(library: str, kind: str, value: object) -> bool:
    """Whether `value` is a `kind` of some library, without importing that to find out."""
    return isinstance(value, getattr(sys.modules.get(library), kind, ()))


def is_pandas(value: object, kind: str) -> bool:
    """Whether `value` is a pandas `kind`."""
    return is_from("pandas", kind, value)


def is_dates(column: object) -> bool:
    """Whether a column holds dates."""
    return isinstance(column, np.ndarray) and column.dtype.kind == "M"


def as_floats(values: Table, name: str) -> Floats:
    """An array or table of real numbers as float64, with NaN for what is missing.

    A duration counts in days, and a date in days since 1970.
    """
    if type(values) is np.ndarray and values.dtype == np.float64 and values.flags.aligned:
        return values
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray(), or use factors=.")
    try:
        if getattr(getattr(values, "dtype", None), "kind", "f") in "mM":
            times = np.asarray(values)
            elapsed = times - np.datetime64("1970-01-01") if is_dates(times) else times
            return elapsed / np.timedelta64(1, "D")
        if is_pandas(values, "Series") or is_pandas(values, "DataFrame"):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        if np.iscomplexobj(values := np.asarray(values)) or values.dtype.kind in "mM":
            raise TypeError(f"its type is {values.dtype}")
        return np.require(values, np.float64, "A")
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers: {error}.") from None


def as_numbers(column: Column, name: str) -> Floats:
    """A column that has to be numeric, as float64."""
    if not isinstance(column, Labels):
        return as_floats(column, name)
    if text := [label for label in column.labels if isinstance(label, str)]:
        odd = [
            label for label in text if not label.strip().lstrip("-").replace(".", "", 1).isdigit()
        ]
        raise NumbersAsText(
            f"{name} must be numeric, but holds text such as {(odd or text)[0]!r}. Convert it, "
            "or read the file with the right decimal mark and missing-value codes."
        )
    return np.array([*column.labels, np.nan], dtype=np.float64)[column.codes]


def refuse_rows(
    bad: Flags | np.bool_, values: Floats, rows: Ints | None, name: str, remedy: str
) -> None:
    """Raise for the first bad row. `rows` gives each value's position in the input."""
    if not bad.any():
        return
    first = int(bad.argmax())
    count = int(bad.sum())
    others = f" (and {count - 1:,} more rows)" if count > 1 else ""
    row = first if rows is None else rows[first]
    raise RowError(f"{name} is {values[first]:.12g}", row, f"{others}. {remedy}")
