"""Finds a row of totals among the data, by its numbers and whatever its label."""

import re

import numpy as np
import pandas as pd

from modelavg._types import Flags, Floats, Ints
from modelavg.errors import InputError

_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum)\s*:?", re.IGNORECASE)
_FEW = 3
_MANY = 10
"""A sum of few values can equal another by chance, so it takes two columns. Of many, one does."""
_FIRST_LOOK = 1024
_ROUNDED = 1e-3
"""The share by which a total of rounded values may differ from their sum."""


def _sums_before(values: Floats) -> Floats:
    return np.cumsum(values) - values


def _sums_those_before(values: Floats, is_whole: bool) -> tuple[Flags, Flags]:
    """Whether each value is the sum of a few before it that are not zero; and of many."""
    total = _sums_before(values)
    size = _sums_before(np.abs(values))
    count = _sums_before((values != 0).astype(np.float64))
    allowed = 0 if is_whole else _ROUNDED * size
    # Where signs cancel, a sum is no larger than its parts, and is easily met.
    is_sum = (np.abs(values - total) <= allowed) & (np.abs(total) > size / 2)
    return is_sum & (count >= _FEW), is_sum & (count >= _MANY)


def _head(values: Floats, largest: float) -> Floats:
    """The first values, until their sizes add up to so much that no later one can be their sum."""
    length = _FIRST_LOOK
    while length < len(values) and np.abs(values[:length]).sum() <= 3 * largest:
        length *= 4
    return values[:length]


def _total_row(columns: list[Floats]) -> int | None:
    """A row that sums those above it, or else one that sums those below."""
    filled, *sums = np.zeros((5, len(columns[0])), dtype=np.intp)
    downwards = sums[:2]
    upwards = sums[2:]
    for column in columns:
        filled += ~np.isnan(column)
        known = np.where(np.isfinite(column), column, 0.0)
        largest = max(known.max(), -known.min())
        is_whole = bool((known == np.rint(known)).all())
        for values, counts in ((known, downwards), (known[::-1], upwards)):
            for count, flags in zip(
                counts, _sums_those_before(_head(values, largest), is_whole), strict=True
            ):
                count[: len(flags)] += flags
    if (row := _first_total(filled, *downwards)) is not None:
        return row
    row = _first_total(filled[::-1], *upwards)
    return None if row is None else len(filled) - 1 - row


def _first_total(filled: Ints, few: Ints, many: Ints) -> int | None:
    """From each row's count of filled cells, and of those that sum a few, and many, above."""
    # A subtotal must agree in every column, but a last row may hold means or years too.
    found = (few >= 2) & (few == filled) | (many >= 2)
    for last in np.flatnonzero(filled)[-1:]:
        found[last] |= many[last] > 0 or few[last] >= max(2, filled[last] / 2)
    return int(found.argmax()) if found.any() else None


def _labelled_total(table: pd.DataFrame) -> int | None:
    """The last row, if it alone says so."""
    for row in np.flatnonzero(table[-5:].notna().any(axis=1))[-1:] + max(len(table) - 5, 0):
        for name, cell in table.iloc[row].items():
            if (
                isinstance(cell, str)
                and _TOTAL.fullmatch(cell)
                and (table[name] == cell).sum() == 1
            ):
                return int(row)
    return None


def refuse_totals(table: pd.DataFrame) -> None:
    """Refuse a row whose numbers are the sums of those above it, or of those below."""
    row = _labelled_total(table)
    columns = [
        c.to_numpy(float, na_value=np.nan) for _, c in table.items() if c.dtype.kind in "iuf"
    ]
    if row is None and columns and len(table):
        row = _total_row(columns)
    if row is not None:
        below = len(table) - row
        remedy = f", or leave it out with --skip-footer {below}" if below < 20 and row > 1 else ""
        raise InputError(
            f"Row {row} holds totals of other rows, and is not data. Delete it{remedy}."
        )
