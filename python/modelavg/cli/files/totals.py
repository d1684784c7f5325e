"""Finds a row of totals among the data, by its numbers and whatever its label."""

import re
from typing import Any

import numpy as np

from modelavg._types import Flags, Floats
from modelavg.errors import InputError

_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum)\s*:?", re.IGNORECASE)
_FEW, _MANY = 3, 10
"""A sum of few values can equal another by chance, so it takes two columns. Of many, one does."""
_ROUNDED = 1e-3
"""The share by which a total of rounded values may differ from their sum."""


def _sums_those_before(values: Floats) -> tuple[Flags, Flags]:
    """Whether each value is the sum of a few before it that are not zero; and of many."""
    known = np.nan_to_num(values, posinf=0, neginf=0)
    total, size, count = (np.cumsum(x) - x for x in (known, np.abs(known), 1 * (known != 0)))
    allowed = _ROUNDED * size if (known % 1).any() else 0
    # Where signs cancel, a sum is no larger than its parts, and is easily met.
    is_sum = (np.abs(values - total) <= allowed) & (np.abs(total) > size / 2)
    return is_sum & (count >= _FEW), is_sum & (count >= _MANY)


def _total_after_its_rows(columns: list[Floats]) -> int | None:
    filled, few, many = np.zeros((3, len(columns[0])), dtype=np.intp)
    for column in columns:
        of_few, of_many = _sums_those_before(column)
        filled += ~np.isnan(column)
        few += of_few
        many += of_many
    # A subtotal must agree in every column, but a last row may hold means or years too.
    found = (few >= 2) & (few == filled) | (many >= 2)
    for last in np.flatnonzero(filled)[-1:]:
        found[last] |= many[last] > 0 or few[last] >= max(2, filled[last] / 2)
    return int(found.argmax()) if found.any() else None


def _labelled_total(table: Any) -> int | None:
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


def refuse_totals(table: Any) -> None:
    """Refuse a row whose numbers are the sums of those above it, or of those below."""
    row = _labelled_total(table)
    columns = [
        c.to_numpy(float, na_value=np.nan) for _, c in table.items() if c.dtype.kind in "iuf"
    ]
    if row is None and columns:
        row = _total_after_its_rows(columns)
        if row is None and (up := _total_after_its_rows([c[::-1] for c in columns])) is not None:
            row = len(table) - 1 - up
    if row is not None:
        below = len(table) - row
        remedy = f", or leave it out with --skip-footer {below}" if below < 20 and row > 1 else ""
        raise InputError(
            f"Row {row} holds totals of other rows, and is not data. Delete it{remedy}."
        )
