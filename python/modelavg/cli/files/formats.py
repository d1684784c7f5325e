"""Each file format's cells, under the names of its header."""

import csv
import io
import re
import warnings
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import pandas as pd
from pandas.io.common import get_handle

from modelavg.cli.files.needs import HEADER_WITHIN, Needs
from modelavg.data.columns import keeps_level_order
from modelavg.errors import InputError, listing, unknown

MISSING = ("NA", "N/A", "NaN", "nan", "#N/A", "NULL")
QUOTED = "\ue000"
"""Marks a missing-value code that stood in quotes, of which pandas would keep no trace."""
PARQUET = (".parquet", ".pq")
TEXT_OPTIONS = ("sep", "encoding", "sheet", "skip_rows", "decimal", "thousands")
"""The options that mean nothing for a format with types of its own."""
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = (",", ";", "\t", "|")
_QUOTED_CODE = re.compile(f'"(?<!"")({"|".join(MISSING)})"(?!")')


@dataclass(frozen=True)
class Cells:
    """A file's table before any tidying."""

    table: pd.DataFrame
    is_typed: bool = False
    """Whether the format tells numbers, text and missing values apart by itself."""
    separator: str | None = None
    value_labels: dict[str, dict[int, str]] = field(default_factory=dict)
    has_levels: bool = True
    """Whether the order of an unordered categorical column was declared."""


def refuse_options(arguments: Namespace, *options: str) -> None:
    """Refuse any of some options, which mean nothing for this file."""
    for option in options:
        if getattr(arguments, option):
            flag = option.replace("_", "-")
            raise InputError(
                f"--{flag} has no effect on a file like {arguments.file}. Leave it out."
            )


@dataclass(frozen=True)
class _Header:
    cells: list[str]
    separator: str
    end: int
    """Where the data start in the text."""


def _find_header(text: str, separator: str, skipped: int, needs: Needs) -> _Header:
    end = 0

    def lines() -> Iterator[str]:
        nonlocal end
        for line in islice(re.finditer(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", text), skipped, None):
            end = line.end()
            yield line[0]

    found = []
    # Under the wrong separator a quote may never close.
    with suppress(csv.Error):
        for cells in csv.reader(lines(), delimiter=separator, skipinitialspace=True):
            found.append(_Header(cells, separator, end))
            if len(found) == HEADER_WITHIN or needs.held_by(cells) == len(needs.columns) > 0:
                break
    return found[needs.header([line.cells for line in found])] if found else _Header([], ",", 0)


def _read_delimited(arguments: Namespace, needs: Needs) -> Cells:
    refuse_options(arguments, "sheet")
    with get_handle(
        arguments.file, "r", encoding=arguments.encoding or "utf-8", compression="infer"
    ) as opened:
        text = opened.handle.read().removeprefix("\ufeff")
    if arguments.sep is None:
        separators = [mark for mark in _SEPARATORS if mark != arguments.decimal]
    else:
        separators = [{"tab": "\t", r"\t": "\t", r"\s+": " "}.get(arguments.sep, arguments.sep)]
    header = max(
        (_find_header(text, mark, arguments.skip_rows, needs) for mark in separators),
        key=lambda header: (needs.held_by(header.cells), len(header.cells)),
    )
    if header.separator == " " and header.cells[-1] == "":
        header.cells.pop()
    if not (names := needs.names(header.cells)):
        raise ValueError("it is empty")
    # Only in a comma-separated file is it certain that a point is the decimal mark.
    is_plain = header.separator == "," and arguments.decimal is arguments.thousands is None
    careful = {*needs.text, *needs.factors, *needs.copied, *needs.dates}
    as_text = {name for name in names if name in careful or not is_plain}
    body = _QUOTED_CODE.sub(f'"{QUOTED}\\1"', text[header.end :])
    # pandas only warns when a row has more fields than the header.
    with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
        table = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=header.separator,
            names=[*names, ""],
            dtype=dict.fromkeys(as_text, str),
            na_values={
                name: [""] if name in as_text or arguments.na else ["", *MISSING] for name in names
            },
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=len(names) > 1,
            low_memory=False,
            index_col=False,
        )
    # One more column is read, since some programs end each row with a separator.
    if (beyond := table.pop("").fillna("").astype(str).str.strip() != "").any():
        raise ValueError(
            f"row {beyond.argmax()} has more values than the header has names. "
            "If the rows start with a label, give that column a name too"
        )
    if header.separator == " ":
        _refuse_short_rows(table[: len(table) - arguments.skip_footer])
    return Cells(table, separator=header.separator)


def _refuse_short_rows(table: pd.DataFrame) -> None:
    short = table.iloc[:, -1].isna() & table.notna().any(axis=1)
    if short.any():
        raise InputError(
            f"Row {short.argmax()} has fewer values than the header has names, and between spaces "
            "there is no telling which cell is empty. Write NA in it, or use another separator."
        )


def _fill_merged(
    table: pd.DataFrame, ranges: list[tuple[tuple[int, int], tuple[int, int]]], first_row: int
) -> None:
    """A merged cell shows its value in all of its rows, but holds it only in the first."""
    for (top, left), (bottom, _) in ranges:
        top = top - first_row
        bottom = bottom - first_row
        if 0 <= top < min(bottom, len(table)) and left < table.shape[1]:
            table.iloc[top : bottom + 1, left] = table.iloc[top, left]


def _read_workbook(arguments: Namespace, needs: Needs) -> Cells:
    refuse_options(arguments, "sep", "encoding")
    with pd.ExcelFile(arguments.file, engine="calamine") as book:
        if arguments.sheet is not None and arguments.sheet not in book.sheet_names:
            raise unknown("sheet", arguments.sheet, book.sheet_names)
        sheets = book.parse(
            None if arguments.sheet is None else [arguments.sheet],
            header=None,
            dtype=object,
            na_filter=False,
            skiprows=arguments.skip_rows,
        )
        # The library reads no merged cells from the other formats.
        can_merge = arguments.file.suffix.lower() in (".xlsx", ".xlsm", ".xls")
        merged = {
            name: book.book.get_sheet_by_name(name, load_merged_cells=can_merge).merged_cell_ranges
            for name in sheets
        }
    heads = {name: s[:HEADER_WITHIN].to_numpy().tolist() for name, s in sheets.items() if len(s)}
    if not heads:
        raise ValueError("it is empty")
    held = {name: max(map(needs.held_by, lines)) for name, lines in heads.items()}
    best, *others = (name for name in held if held[name] == max(held.values()))
    if others:
        raise InputError(
            f"{arguments.file} has the sheets {listing([best, *others])}. Choose one with --sheet."
        )
    header = needs.header(heads[best])
    table = sheets[best][header + 1 :].reset_index(drop=True)
    _fill_merged(table, merged[best] or [], arguments.skip_rows + header + 1)
    return Cells(table.set_axis(needs.names(heads[best][header]), axis=1))


def _read_stata(arguments: Namespace, needs: Needs) -> Cells:
    with pd.read_stata(arguments.file, convert_categoricals=False, iterator=True) as reader:
        table = reader.read()
        # pandas has no public list of the variables' sets of labels.
        sets = reader.value_labels()
        used = reader._lbllist
    table.columns = names = needs.names(table.columns)
    labels = {name: sets[own] for name, own in zip(names, used, strict=True) if own in sets}
    if names[0] == "index" and table["index"].dtype.kind == "i" and table["index"].is_unique:
        # That is how pandas writes its row labels.
        table = table.set_index("index")
    return Cells(table, is_typed=True, value_labels=labels)


def has_declared_levels(path: Path) -> bool:
    """Whether a Parquet file was written from categories whose order was declared."""
    import pyarrow.parquet

    return keeps_level_order(pyarrow.parquet.read_schema(path))


def read_cells(arguments: Namespace, needs: Needs) -> Cells:
    """The cells of a file, whose suffix tells its format."""
    suffix = arguments.file.suffix.lower()
    if suffix in _WORKBOOKS:
        return _read_workbook(arguments, needs)
    if suffix not in (".dta", *PARQUET):
        return _read_delimited(arguments, needs)
    refuse_options(arguments, *TEXT_OPTIONS)
    if suffix == ".dta":
        return _read_stata(arguments, needs)
    table = pd.read_parquet(arguments.file)
    table.columns = needs.names(table.columns)
    return Cells(table, is_typed=True, has_levels=has_declared_levels(arguments.file))
