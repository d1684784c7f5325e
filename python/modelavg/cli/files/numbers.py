"""Numbers written as text, with either decimal mark."""

import re
from dataclasses import dataclass

import pandas as pd

from modelavg.errors import InputError

_SPACING = " \u00a0\u202f'\u2019"
"""What stands between thousands under either decimal mark."""


def parse(cells: pd.Series, decimal: str, thousands: str) -> "pd.Series | None":
    """The numbers in a Series of text, or None unless all are. Any of `thousands` may group."""
    if len(cells) > 100 and parse(cells[:100], decimal, thousands) is None:
        return None
    if thousands:
        marks = f"[{re.escape(thousands)}]".replace("\\ ", " ")
        grouped = rf"[+-]?[1-9]\d{{0,2}}(?:{marks}\d{{2,3}})*{marks}\d{{3}}(?:[{decimal}]\d*)?"
        cells = cells.where(~cells.str.fullmatch(grouped), cells.str.replace(marks, "", regex=True))
    if decimal != ".":
        if cells.str.contains(".", regex=False).any():
            return None
        cells = cells.str.replace(decimal, ".", regex=False)
    numbers = pd.to_numeric(cells.str.replace("\u2212", "-", regex=False), errors="coerce")
    return None if numbers.isna().any() else numbers


@dataclass(frozen=True)
class Readings:
    """A column's text as numbers under each decimal mark that makes numbers of it all."""

    cells: pd.Series
    by_mark: dict[str, pd.Series]

    @classmethod
    def of(cls, cells: pd.Series, decimal: str | None, thousands: str | None) -> "Readings":
        """Under the marks given, or else under both conventions."""
        if decimal is None and thousands in (".", ","):
            decimal = "," if thousands == "." else "."
        others = {".": ",", ",": "."}
        found = {
            mark: parse(cells, mark, thousands or others.get(mark, "") + _SPACING)
            for mark in ([decimal] if decimal else others)
        }
        return cls(cells, {mark: read for mark, read in found.items() if read is not None})

    @property
    def proven_mark(self) -> str | None:
        """The decimal mark, if only one fits."""
        return next(iter(self.by_mark)) if len(self.by_mark) == 1 else None

    def choose(self, name: str, file_marks: set[str], separator: str | None) -> pd.Series:
        """The numbers. Where both marks fit, as in 1.234, those that the file proves decide."""
        first, *others = self.by_mark.values()
        if not others or first.equals(others[0]):
            return first
        if len(file_marks) == 1:
            return self.by_mark[next(iter(file_marks))]
        points = self.cells.str.contains(".", regex=False)
        # Semicolons come with decimal commas, and 987 beside 1.234 suggests thousands.
        if (
            separator != ";"
            and not file_marks
            and (points.any() if separator == "," else points.all())
        ):
            return first
        example = self.cells[first != others[0]].iloc[0]
        mark = "." if "." in example else ","
        raise InputError(
            f"Column {name!r} has {example}, in which {mark!r} may be the decimal mark or may "
            f"separate thousands. Say which, with --decimal '{mark}' or --thousands '{mark}'."
        )
