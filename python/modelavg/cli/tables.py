"""Reads users' tables, and writes CSV."""

import csv
import glob
import re
import unicodedata
import warnings
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from modelavg.errors import InputError, listing

_MISSING = ["NA", "N/A", "NaN", "nan", "#N/A", "NULL"]
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_CLIENTS: list[Any] = []
_TOTAL = re.compile(r"\s*((grand|sub)[ -]?)?(totals?|sum)\s*:?\s*", re.IGNORECASE)
_REMEDIES = (
    "Check --sep (such as ';' or tab), --skip-rows for lines above the header, and --encoding."
)


def _read(arguments: Namespace, **changes: Any) -> Any:
    path, kind = arguments.file, arguments.file.suffix.lower()
    if kind in (".parquet", ".pq"):
        return pd.read_parquet(path)
    if kind == ".dta":
        return pd.read_stata(path)
    shared = {
        "skiprows": arguments.skip_rows,
        "decimal": arguments.decimal,
        "thousands": arguments.thousands,
        "na_values": ["", *(arguments.na or _MISSING)],
        "keep_default_na": False,
        **changes,
    }
    if kind in _WORKBOOKS:
        sheets = pd.read_excel(
            path, [arguments.sheet] if arguments.sheet else None, engine="calamine", **shared
        )
        filled = {name: sheet for name, sheet in sheets.items() if not sheet.empty} or sheets
        if len(filled) > 1:
            raise InputError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet.")
        return next(iter(filled.values()))
    separator = arguments.sep or (
        "tab" if {".tsv", ".tab"} & {s.lower() for s in path.suffixes} else ","
    )
    separator = "\t" if separator in ("tab", r"\t") else separator
    return pd.read_csv(
        path,
        sep=separator,
        encoding=arguments.encoding,
        skipinitialspace=True,
        low_memory=False,
        index_col=False,
        **shared,
    )


def _clean(text: Any) -> str:
    return unicodedata.normalize("NFC", str(text)).strip()


def _tidy(table: Any, arguments: Namespace) -> Any:
    """Drop what is not data, and refuse what may not be."""
    table = table.rename(columns=_clean).reset_index(drop=not any(table.index.names))
    for name in table.columns:
        if (
            (repeat := re.fullmatch(r"(.+)\.1", name))
            and repeat[1] in table.columns
            and arguments.file.suffix.lower() not in (".parquet", ".pq")
        ):
            raise InputError(
                f"The header of {arguments.file} has {repeat[1]!r} twice, or beside {name!r}. "
                "Rename one."
            )
    blank = [name for name in table.columns if name.startswith("Unnamed: ")]
    table = table.drop(columns=blank).iloc[: max(len(table) - arguments.skip_footer, 0)]
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O" and not isinstance(dtype, pd.CategoricalDtype):
            column = table.iloc[:, position]
            labels = column.dropna().unique()
            tidy = {
                x: _clean(x) or None
                for x in labels
                if isinstance(x, str) and x != (_clean(x) or None)
            }
            if tidy:
                table.isetitem(position, column.map({x: tidy.get(x, x) for x in labels}))
    last = table.tail(5).dropna(how="all").tail(1).to_numpy().ravel()
    if totals := [
        cell
        for cell in last
        if isinstance(cell, str) and _TOTAL.fullmatch(cell) and (table == cell).sum().max() == 1
    ]:
        raise InputError(
            f"The last row of {arguments.file} says {totals[0]!r}. "
            "Leave it out with --skip-footer 1."
        )
    return table


def read_table(arguments: Namespace, text: Collection[str] = (), verbatim: bool = False) -> Any:
    """The file as a pandas table. The columns in `text`, or with `verbatim` all, keep their
    spelling."""
    if arguments.scheduler is not None or arguments.file.is_dir():
        raise InputError("Only 'modelavg fit' runs on Dask. Give this command one file.")
    if min(arguments.skip_rows, arguments.skip_footer) < 0:
        raise InputError("--skip-rows and --skip-footer cannot be negative.")
    try:
        # pandas only warns when a row has more fields than the header.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            changes: dict[str, Any] = {"dtype": str, "na_values": [""]} if verbatim else {}
            table = _read(arguments, **changes)
            # Only now is it known how the header spells those names, and what a blank line is.
            if spelled := [
                name
                for name in table
                if _clean(name) in {*text, *arguments.text} and table[name].dtype.kind != "O"
            ]:
                changes["dtype"] = dict.fromkeys(spelled, str)
            if lone := table.shape[1] == 1 and arguments.file.suffix.lower() not in _WORKBOOKS:
                changes["skip_blank_lines"] = False
            table = _read(arguments, **changes) if spelled or lone else table
    except (InputError, OSError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(
            f"Reading {arguments.file.suffix} files needs modelavg's 'files' extra: {error}"
        ) from None
    except UnicodeError as error:
        raise InputError(
            f"{arguments.file} is not {arguments.encoding} text ({error}). Name its encoding, "
            "such as --encoding cp1252 or utf-16."
        ) from None
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise InputError(
            f"Cannot read {arguments.file}: {str(error).strip()}. {_REMEDIES}"
        ) from None
    return _tidy(table, arguments)


def read_for_fitting(arguments: Namespace) -> Any:
    """The file without its empty rows. Codes such as 1.1 and 1.10 must not become one level."""
    table = read_table(arguments)
    named = {
        bare or ticked
        for bare, ticked in re.findall(r"\bC\(\s*(?:([\w.]+)|`([^`]+)`)\s*[,)]", arguments.formula)
    }
    coded = [name for name in named if name in table and table[name].dtype.kind in "iuf"]
    spelled = read_table(arguments, coded) if coded else table
    for name in (name for name in coded if spelled[name].nunique() > table[name].nunique()):
        raise InputError(
            f"Column {name!r} spells one number in several ways. If those are different levels, "
            f"pass --text {name}."
        )
    return table.dropna(how="all")


def parquet_files(arguments: Namespace) -> list[Path]:
    """The files of a table that is to be read by Dask, or none if it is one file for pandas."""
    path = arguments.file
    if path.is_file() and arguments.scheduler is None:
        return []
    found = path.rglob("*") if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))
    files = sorted(
        file for file in found if file.suffix.lower() in (".parquet", ".pq") and file.is_file()
    )
    if not files and (path.exists() or glob.has_magic(str(path))):
        raise InputError(f"{path} has no Parquet files, and only those are read by Dask.")
    return [path] * path.is_dir() + files


def read_partitioned(files: list[Path], scheduler: str | None) -> Any:
    """A folder, or some files, as a Dask table. A scheduler's client stays open from here on."""
    try:
        import dask.dataframe

        if scheduler is not None:
            from distributed import Client

            _CLIENTS.append(Client(scheduler))
        return dask.dataframe.read_parquet(
            str(files[0].resolve())
            if files[0].is_dir()
            else [str(file.resolve()) for file in files]
        )
    except ImportError as error:
        raise InputError(f"That needs modelavg's 'dask' extra: {error}") from None
    except ValueError as error:
        raise InputError(f"Cannot read {files[0]}: {error}") from None


def with_remedy(error: InputError) -> InputError:
    """An error about a table, with the options that mend the file's reading."""
    message = str(error)
    if message.startswith("Unknown column"):
        return InputError(f"{message} Is the header misread? {_REMEDIES}")
    if "missing-value codes" in message or "has not seen" in message:
        return InputError(
            f"{message} The options are --decimal, --thousands, --na and --skip-footer. "
            "Delete any row of units."
        )
    return error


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
