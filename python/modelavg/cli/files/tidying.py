"""The one way from any format's cells to numbers, dates, labels and missing values."""

import datetime
import warnings
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from modelavg.cli.files.formats import MISSING, QUOTED, Cells
from modelavg.cli.files.needs import Needs, clean
from modelavg.cli.files.numbers import Readings
from modelavg.cli.files.totals import refuse_totals
from modelavg.data.values import plain
from modelavg.errors import InputError, listing

_TRUTH = {"true": True, "false": False}
_NO_NUMBER = ("n/a", "null", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!")
"""Missing among numbers, as a spreadsheet's errors are, though elsewhere they may be labels."""


class _Distinct:
    """A column of text, or of text and other cells, by its distinct cells."""

    def __init__(self, column: pd.Series, codes: list[str] | None) -> None:
        self._index = column.index
        self._places, cells = pd.factorize(column)
        self._cells = pd.Series(np.asarray(cells, dtype=object), dtype=object)
        is_text = np.array([isinstance(cell, str) for cell in self._cells], dtype=bool)
        self.others = self._cells[~is_text]
        text = self._cells[is_text].astype(str)
        quoted = text.str.startswith(QUOTED)
        text = text.str.replace(QUOTED, "", regex=False).str.strip()
        self.all_text = text[~text.isin(["", *(codes or ())])]
        """The text that is not missing by the user's codes."""
        usual_code = self.all_text.isin(() if codes else MISSING)
        self.labels = self.all_text[~usual_code | quoted[self.all_text.index]]
        """That without the usual codes, unless they are quoted."""
        self.values = self.all_text[~usual_code & ~self.all_text.isin(() if codes else _NO_NUMBER)]
        """That without any code."""

    def spread(self, *parts: pd.Series) -> pd.Series:
        """The column again, with these values for its distinct cells, and the rest missing."""
        filled = [part for part in parts if len(part)] or [pd.Series(dtype=float)]
        column = pd.concat(filled).reindex(self._places).set_axis(self._index)
        return column.infer_objects()


@dataclass(frozen=True)
class Tidying:
    """The options that say what cells mean."""

    needs: Needs
    codes: list[str] | None
    """The user's missing-value codes."""
    decimal: str | None = None
    thousands: str | None = None

    def _without_codes(self, column: pd.Series) -> pd.Series:
        """A code matches a number however either is spelled."""
        if not self.codes or column.dtype.kind not in "iuf":
            return column
        spelled = pd.Series(self.codes).str.replace(self.decimal or ".", ".", regex=False)
        codes = pd.to_numeric(spelled, errors="coerce").dropna()
        return column.mask(
            column.isin(codes.astype(np.float32 if column.dtype == "float32" else float))
        )

    def _categories(self, column: pd.Series, has_levels: bool) -> pd.Series:
        levels = column.cat.categories
        levels = levels if has_levels or column.cat.ordered else levels.sort_values()
        plain = self._without_codes(pd.Series(levels))
        cleaned = [clean(x) if isinstance(x, str) else x for x in plain]
        kept = {
            level: new
            for level, new, known in zip(levels, cleaned, plain.notna(), strict=True)
            if known and new not in ("", *(self.codes or ()))
        }
        order = list(dict.fromkeys(kept.values()))
        place = {level: k for k, level in enumerate(order)}
        recode = [place[kept[x]] if x in kept else -1 for x in column.cat.categories]
        codes = np.array([*recode, -1])[column.cat.codes]
        return pd.Series(pd.Categorical.from_codes(codes, order, column.cat.ordered), column.index)

    def _labelled(self, name: str, column: pd.Series, labels: dict[int, str]) -> pd.Series:
        """A Stata column is a factor if all its values have labels, in the order of its codes."""
        labels = {code: clean(label) for code, label in labels.items()}
        column = column.mask(column.isin([k for k in labels if labels[k] in (self.codes or ())]))
        present = column.dropna().unique()
        if name in self.needs.numbers:
            return column
        if name not in self.needs.text and not all(code in labels for code in present):
            if seen := [f"{code} = {labels[code]}" for code in labels if code in present]:
                warnings.warn(
                    f"{name!r} is read as numbers, though some have labels: {listing(seen)}. "
                    "If those mean a missing value, pass them to --na.",
                    stacklevel=1,
                )
            return column
        shared = Counter(labels.values())
        names = {k: x if shared[x] == 1 else f"{x} ({k})" for k, x in labels.items()}
        factor = column.astype("category")
        levels = [names.get(code, f"{code:g}") for code in factor.cat.categories]
        return factor.cat.rename_categories(levels).cat.as_ordered()

    def _dates(self, name: str, cells: _Distinct) -> pd.Series:
        layout = self.needs.dates[name]
        is_date = cells.others.map(lambda cell: isinstance(cell, datetime.date)).astype(bool)
        written = pd.concat([cells.values.astype(object), cells.others[~is_date].map(str)])
        dates = pd.to_datetime(written, format=layout, errors="coerce", utc=True)
        if dates.isna().any():
            raise InputError(
                f"Column {name!r} has {written[dates.isna()].iloc[0]!r}, which is not a date in "
                f"the format {layout}. Give its format, as in --date '{name}=%d/%m/%Y'."
            )
        return cells.spread(dates, pd.to_datetime(cells.others[is_date], utc=True))

    def _labels(self, name: str, cells: _Distinct, is_typed: bool) -> pd.Series:
        text = cells.all_text if is_typed or name in self.needs.spelled else cells.labels
        others = cells.others
        if name in self.needs.text and not is_typed:
            others = others.map(plain_text)
        return cells.spread(text.map(clean).astype(object), others)

    def _numbers(self, name: str, cells: _Distinct, numbers: pd.Series) -> pd.Series:
        if name in self.needs.factors and numbers.nunique() < cells.values.nunique():
            raise InputError(
                f"Column {name!r} spells one number in several ways. If those are different "
                f"levels, pass --text {name}."
            )
        return self._without_codes(cells.spread(numbers, cells.others))

    def _column(self, name: str, column: pd.Series, file: Cells) -> pd.Series:
        """A column that needs no parsing."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            return self._categories(column, file.has_levels)
        column = self._without_codes(column)
        if name in file.value_labels and self.needs.reads(name):
            return self._labelled(name, column, file.value_labels[name])
        return column

    def apply(self, file: Cells) -> pd.DataFrame:
        """The tidy table."""
        columns = {}
        unparsed = {}
        for name, column in file.table.items():
            if name in self.needs.dates and column.dtype.kind in "iuf":
                column = column.astype("Int64" if not _has_fractions(column) else float).astype(
                    object
                )
            is_text = column.dtype.kind == "O" and column.dtype != "category"
            if not is_text or (file.is_typed and not self.needs.reads(name)):
                columns[name] = self._column(name, column, file)
                continue
            cells = _Distinct(column, self.codes)
            readings = None
            if not (file.is_typed or name in self.needs.text):
                readings = Readings.of(cells.values, self.decimal, self.thousands)
            if name in self.needs.dates:
                columns[name] = self._dates(name, cells)
            elif readings is not None and readings.by_mark:
                unparsed[name] = cells, readings
            elif readings is not None and cells.values.str.lower().isin(_TRUTH).all():
                columns[name] = cells.spread(cells.values.str.lower().map(_TRUTH), cells.others)
            else:
                columns[name] = self._labels(name, cells, file.is_typed)
        marks = {mark for _, readings in unparsed.values() if (mark := readings.proven_mark)}
        if file.separator == "," and any(_has_fractions(column) for column in columns.values()):
            marks.add(".")
        for name, (cells, readings) in unparsed.items():
            settled = marks if self.needs.reads(name) else {"."}
            columns[name] = self._numbers(
                name, cells, readings.choose(name, settled, file.separator)
            )
        table = pd.DataFrame({name: columns[name] for name in file.table}, file.table.index)
        refuse_totals(table)
        return table


def _has_fractions(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and bool((column % 1 > 0).any())


def plain_text(cell: object) -> str:
    """A cell as it would be written in a CSV file."""
    return str(plain(cell))


def as_written(column: pd.Series) -> pd.Series:
    """A column that is only copied: no code is missing, and no text becomes a number."""
    if column.dtype.kind != "O" or column.dtype == "category":
        return column
    return column.map(lambda cell: clean(plain_text(cell).replace(QUOTED, "")), na_action="ignore")
