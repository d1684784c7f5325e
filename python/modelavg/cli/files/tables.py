"""A file, or a folder of Parquet files, as a tidy table."""

import glob
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pandas as pd

from modelavg._types import Table
from modelavg.cli.files import formats
from modelavg.cli.files.formats import Cells
from modelavg.cli.files.needs import Needs
from modelavg.cli.files.tidying import Tidying, as_written
from modelavg.errors import (
    DatesAsText,
    InputError,
    NumbersAsText,
    UnknownColumn,
    UnseenLevel,
    unknown,
)

_CLIENTS: list[object] = []
_REMEDIES = "Check --sep, --skip-rows for lines above the header, and --encoding."


def _cells(arguments: Namespace, needs: Needs) -> Cells:
    try:
        return formats.read_cells(arguments, needs)
    except (InputError, OSError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(
            f"Reading {arguments.file.suffix} files needs modelavg's 'files' extra: {error}"
        ) from None
    except UnicodeError as error:
        raise InputError(
            f"{arguments.file} is not {arguments.encoding or 'utf-8'} text ({error}). "
            "Name its encoding, such as --encoding cp1252 or utf-16."
        ) from None
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise InputError(f"Cannot read {arguments.file}: {str(error).strip()}.") from None


def _check_names(arguments: Namespace, needs: Needs, table: pd.DataFrame) -> None:
    options = {"--text": arguments.text, "--date": dict(arguments.date), "--copy": needs.copied}
    for option, names in options.items():
        for name in names:
            if name not in (*table.columns, *getattr(table.index, "names", ())):
                raise unknown("column", name, list(table.columns), f" in {option}")


def read_table(arguments: Namespace, needs: Needs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One file as a pandas table, and the columns that are to be copied as they are written."""
    if arguments.scheduler is not None or arguments.file.is_dir():
        raise InputError("Only 'modelavg fit' runs on Dask. Give this command one file.")
    if min(arguments.skip_rows, arguments.skip_footer) < 0:
        raise InputError("--skip-rows and --skip-footer cannot be negative.")
    cells = _cells(arguments, needs)
    _check_names(arguments, needs, cells.table)
    raw = cells.table.iloc[: max(len(cells.table) - arguments.skip_footer, 0)]
    if not cells.is_typed and raw.shape[1] > 1:
        # Spreadsheets leave rows of empty cells below the data.
        filled = (raw.notna() & (raw != "")).any(axis=1).to_numpy().nonzero()[0]
        raw = raw[: filled.max(initial=-1) + 1]
    tidying = Tidying(needs, arguments.na, arguments.decimal, arguments.thousands)
    table = tidying.apply(replace(cells, table=raw))
    copied = {
        name: as_written(raw[name] if name in raw else raw.index.to_frame()[name]).array
        for name in needs.copied
    }
    return table, copied


def parquet_files(arguments: Namespace) -> list[Path]:
    """The files of a table that is to be read by Dask, or none if it is one file for pandas."""
    path = arguments.file
    if path.is_file() and arguments.scheduler is None:
        return []
    found = path.rglob("*") if path.is_dir() else map(Path, glob.glob(str(path), recursive=True))
    files = sorted(f for f in found if f.suffix.lower() in formats.PARQUET and f.is_file())
    if not files and (path.exists() or glob.has_magic(str(path))):
        raise InputError(f"{path} has no Parquet files, and only those are read by Dask.")
    return files


def _tidy_partition(partition: pd.DataFrame, tidying: Tidying, has_levels: bool) -> pd.DataFrame:
    return tidying.apply(Cells(partition, is_typed=True, has_levels=has_levels))


def read_partitioned(arguments: Namespace, files: list[Path], needs: Needs) -> Table:
    """A folder, or some files, as a Dask table. A scheduler's client stays open from here on."""
    formats.refuse_options(arguments, *formats.TEXT_OPTIONS, "skip_footer")
    try:
        import dask.dataframe

        if arguments.scheduler is not None:
            from distributed import Client

            _CLIENTS.append(Client(arguments.scheduler))
        paths = [str(file.resolve()) for file in files]
        table = dask.dataframe.read_parquet(
            str(arguments.file.resolve()) if arguments.file.is_dir() else paths
        )
        has_levels = formats.has_declared_levels(files[0])
    except ImportError as error:
        raise InputError(f"That needs modelavg's 'dask' extra: {error}") from None
    except ValueError as error:
        raise InputError(f"Cannot read {arguments.file}: {error}") from None
    table.columns = needs.names(list(table.columns))
    _check_names(arguments, needs, table)
    if all(name in table.columns for name in needs.columns):
        table = table[[name for name in table.columns if needs.reads(name)]]
    tidying = Tidying(needs, arguments.na)
    return table.map_partitions(
        _tidy_partition, tidying, has_levels, meta=table._meta, enforce_metadata=False
    )


def with_remedy(error: InputError) -> InputError:
    """An error about a table, with the options that mend the file's reading."""
    if isinstance(error, UnknownColumn):
        return InputError(f"{error} Is the header misread? {_REMEDIES}")
    if isinstance(error, DatesAsText):
        return InputError(f"{error} --date COLUMN, or --date COLUMN=%d/%m/%Y, reads dates.")
    if isinstance(error, NumbersAsText | UnseenLevel):
        return InputError(
            f"{error} The options are --decimal, --thousands, --na and --skip-footer. "
            "Delete any row of units."
        )
    return error
