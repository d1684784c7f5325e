"""Writes CSV."""

import csv
import re

import pandas as pd

_NEGATIVE_NUMBER = re.compile(r"-[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?")
_FORMULA_MARKS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
"""What begins a formula in a spreadsheet, in plain and in full width."""


def _inert(cell: object) -> object:
    if not isinstance(cell, str) or _NEGATIVE_NUMBER.fullmatch(cell):
        return cell
    is_risky = cell[:1] in ("\t", "\r", "\n") or cell.lstrip()[:1] in _FORMULA_MARKS
    return f"'{cell}" if is_risky else cell


def as_csv(table: pd.DataFrame) -> str:
    """CSV in which no text can become a spreadsheet formula."""

    columns = {
        _inert(name): column if column.dtype.kind in "biuf" else column.astype(object).map(_inert)
        for name, column in table.items()
    }
    # Quoted text stays one cell in a spreadsheet that splits at semicolons too.
    has_text = any(column.dtype.kind not in "biuf" for column in columns.values())
    return pd.DataFrame(columns).to_csv(
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if has_text else csv.QUOTE_MINIMAL,
    )
