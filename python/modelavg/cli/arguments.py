"""The command line's arguments."""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from modelavg.options import OPTIONS, Takes


def _number_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _method_option(text: str) -> tuple[str, object]:
    name, _, value = text.partition("=")
    return name, _number_or_text(value)


def _date_option(text: str) -> tuple[str, str]:
    name, _, layout = text.partition("=")
    return name, layout or "ISO8601"


_READING: dict[Takes, dict[str, Any]] = {
    Takes.WORD: {},
    Takes.WHOLE_NUMBER: {"type": int, "metavar": "N"},
    Takes.VALUE: {"type": _number_or_text, "metavar": "VALUE"},
    Takes.TERMS: {"action": "append", "metavar": "TERM"},
    Takes.NUMBERS: {"metavar": "COLUMN"},
    Takes.LABELS: {"metavar": "COLUMN"},
    Takes.COMBINED_LABELS: {"action": "append", "metavar": "COLUMN"},
    Takes.NUMERIC_COLUMNS: {"action": "append", "metavar": "COLUMN"},
}
"""How each kind of option of `fit` is read. One that is left out keeps the default of `fit`."""


def _add_file(command: ArgumentParser) -> None:
    command.add_argument(
        "file",
        type=Path,
        help="a .csv, .tsv, .parquet, .xlsx, .xls, .ods or .dta file; or, on Dask, "
        "a folder or quoted glob of Parquet files",
    )
    add = command.add_argument_group("reading the file").add_argument
    add("--sep", help="the separator; by default the header's comma, semicolon, 'tab' or bar")
    add("--decimal", help="the decimal mark, where the numbers leave it open")
    add("--thousands", help="the thousands separator, likewise")
    add("--encoding", help="such as cp1252 or utf-16 (default: utf-8)")
    add(
        "--na",
        action="append",
        metavar="CODE",
        help="a missing-value code; repeatable (default: NA, N/A, NaN, #N/A and NULL)",
    )
    add(
        "--skip-rows", type=int, default=0, metavar="N", help="lines to pass over before the header"
    )
    add(
        "--skip-footer",
        type=int,
        default=0,
        metavar="N",
        help="rows below the data, such as totals",
    )
    add("--scheduler", metavar="ADDRESS", help="a Dask scheduler; by default, local threads")
    add(
        "--text",
        action="append",
        default=[],
        metavar="COLUMN",
        help="keep a column of codes as it is spelled; repeatable",
    )
    add(
        "--date",
        action="append",
        type=_date_option,
        default=[],
        metavar="COLUMN[=FORMAT]",
        help="a column of dates written as text, by default like 2020-01-31; repeatable",
    )
    add("--sheet", help="a workbook's sheet, by name")


def _add_model(command: ArgumentParser) -> None:
    _add_file(command)
    command.add_argument(
        "formula", help="such as 'claims ~ age + C(region)' or 'y ~ x | firm + year'"
    )
    add = command.add_argument_group("the model").add_argument
    for name, option in OPTIONS.items():
        if option.takes is not Takes.OBJECT:
            add(f"--{name.replace('_', '-')}", help=option.help, **_READING[option.takes])
    add("--no-progress", dest="progress", action="store_false", default=None)


def _add_report(command: ArgumentParser) -> None:
    formats = command.add_mutually_exclusive_group()
    formats.add_argument("--format", choices=["text", "markdown", "html", "latex"], default="text")
    formats.add_argument("--json", action="store_true", help="print one JSON object")
    command.add_argument("--level", type=float, default=0.95, help="of the intervals")


def parser() -> ArgumentParser:
    """The parser of all commands."""
    main = ArgumentParser(prog="modelavg", description="Frequentist model averaging.")
    commands = main.add_subparsers(dest="command", required=True)

    fit = commands.add_parser("fit", help="fit a table and print the summary")
    _add_model(fit)
    _add_report(fit)
    fit.add_argument("--method", default="auto", help="such as kl, saic, jackknife or cv")
    fit.add_argument(
        "--method-option", action="append", type=_method_option, default=[], metavar="NAME=VALUE"
    )
    fit.add_argument("--save", type=Path, metavar="FILE", help="write the fit as JSON")

    predict = commands.add_parser("predict", help="print a saved fit's predictions as CSV")
    predict.add_argument("fit", type=Path, help="a saved fit")
    _add_file(predict)
    for option in ("exposure", "offset"):
        predict.add_argument(f"--{option}", metavar="COLUMN", help="by default, the fit's")
    predict.add_argument("--rate", action="store_true", help="predict per unit of exposure")
    predict.add_argument(
        "--interval", type=float, metavar="LEVEL", help="add lower and upper limits"
    )
    predict.add_argument(
        "--copy",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy a column to the output; repeatable",
    )
    predict.add_argument("--output", "-o", type=Path, metavar="FILE")

    compare = commands.add_parser("compare", help="compare methods on held-out rows")
    _add_model(compare)
    compare.add_argument("--methods", type=lambda text: text.split(","), metavar="A,B,...")
    compare.add_argument("--splits", type=int, default=100)
    compare.add_argument("--train-size", type=float, default=0.8)
    compare.add_argument(
        "--groups", metavar="COLUMN", help="keep each group on one side of a split"
    )
    compare.add_argument("--loss", default="kl", help="kl (default) or squared")
    compare.add_argument("--json", action="store_true", help="print one JSON object")

    summary = commands.add_parser("summary", help="print a saved fit's summary")
    summary.add_argument("fit", type=Path, help="a saved fit")
    _add_report(summary)
    return main
