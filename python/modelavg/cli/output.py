"""Writes CSV."""

import csv
import re
from typing import Any

import pandas as pd


def as_csv(table: Any) -> str:
    """CSV in which no text can become a spreadsheet formula."""

    def inert(cell: Any) -> Any:
        risky = isinstance(cell, str) and (
            cell[:1] in ("\t", "\r", "\n")
            or cell.lstrip()[:1] in tuple("=+-@\uff1d\uff0b\uff0d\uff20")
        )
        return (
            f"'{cell}"
            if risky and not re.fullmatch(r"-[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?", cell)
            else cell
        )

    columns = {
        inert(name): column if column.dtype.kind in "biuf" else column.astype(object).map(inert)
        for name, column in table.items()
    }
    # Quoted text stays one cell in a spreadsheet that splits at semicolons too.
    has_text = any(column.dtype.kind not in "biuf" for column in columns.values())
    return pd.DataFrame(columns).to_csv(
        index=False,
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if has_text else csv.QUOTE_MINIMAL,
    )
