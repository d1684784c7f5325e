"""What each command does."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import modelavg
from modelavg._files import write_atomically
from modelavg.cli.tables import (
    as_csv,
    parquet_files,
    read_for_fitting,
    read_partitioned,
    read_table,
    with_remedy,
)
from modelavg.errors import InputError, unknown
from modelavg.result import AveragedFit

_MODEL_OPTIONS = (
    "family",
    "candidates",
    "keep",
    "exposure",
    "offset",
    "frequency",
    "trials",
    "folds",
    "event",
    "entry",
    "strata",
    "smooth",
    "varying",
    "smooth_df",
    "error_cov",
    "refit",
    "dispersion",
    "focus",
    "seed",
    "threads",
    "progress",
)


def _check_output(output: Path | None, *inputs: Path) -> None:
    if output is None:
        return
    if output.exists() and any(given.exists() and output.samefile(given) for given in inputs):
        raise InputError(f"{output} is an input, and would be overwritten. Choose another name.")
    if not output.resolve().parent.is_dir():
        raise InputError(f"The folder of {output} does not exist.")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise with_remedy(error) from None


def _by_name(values: Any) -> dict[str, Any]:
    """A Series as JSON holds it: null for what is not finite."""
    return {
        name: value if abs(value) < float("inf") else None
        for name, value in values.to_dict().items()
    }


def _report(result: AveragedFit, arguments: Namespace) -> None:
    report = result.summary(arguments.level)
    if not arguments.json:
        print(getattr(report, f"to_{arguments.format}")())
        return
    heaviest = result.model_table(min(int((result.weights > 0).sum()), 1000))
    found = {
        **{
            name: getattr(result, name)
            for name in ("family", "method", "n_obs", "dropped", "criterion", "gap", "aliased")
        },
        **{
            name: _by_name(report.coefficients[name])
            for name in report.coefficients
            if name != "inclusion"
        },
        "inclusion": _by_name(result.inclusion),
        "models": heaviest[["terms", "weight"]].to_dict("records"),
        "separated": result.separated.tolist(),
        "notes": report.notes,
    }
    print(json.dumps(found, indent=2))


def _model_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in _MODEL_OPTIONS}


def fit(arguments: Namespace) -> None:
    """Fit a file."""
    files = parquet_files(arguments)
    _check_output(arguments.save, arguments.file, *files)
    table, own = (
        read_partitioned(files, arguments.scheduler) if files else read_for_fitting(arguments),
        dict(arguments.method_option),
    )
    with _reading():
        result = modelavg.fit(
            arguments.formula,
            table,
            method=arguments.method,
            method_options=own,
            **_model_options(arguments),
        )
    if arguments.save is not None:
        result.save(arguments.save)
    _report(result, arguments)


def summary(arguments: Namespace) -> None:
    """Report a saved fit."""
    _report(modelavg.load(arguments.fit), arguments)


def predict(arguments: Namespace) -> None:
    """Predict a file's rows."""
    _check_output(arguments.output, arguments.file, arguments.fit)
    result = modelavg.load(arguments.fit)
    table = read_table(arguments, result.text_columns)
    options = {
        name: getattr(arguments, name) for name in ("exposure", "offset", "rate", "interval")
    }
    with _reading():
        predicted = result.predict(table, **options)
    predicted = predicted if arguments.interval is not None else predicted.to_frame()
    copied = read_table(arguments, verbatim=True) if arguments.copy else table
    for position, name in enumerate(dict.fromkeys(arguments.copy)):
        if name not in copied:
            raise unknown("column", name, list(copied), " in --copy")
        predicted.insert(position, f"{name}_input" if name in predicted else name, copied[name])
    if arguments.output is None:
        sys.stdout.write(as_csv(predicted))
    else:
        write_atomically(arguments.output, as_csv(predicted))


def compare(arguments: Namespace) -> None:
    """Compare methods on a file."""
    table = read_for_fitting(arguments)
    options = {
        name: getattr(arguments, name)
        for name in ("methods", "splits", "train_size", "groups", "loss")
    }
    with _reading():
        found = modelavg.compare(
            arguments.formula,
            table,
            **{k: v for k, v in options.items() if v is not None},
            **_model_options(arguments),
        )
    print(
        json.dumps({name: _by_name(column) for name, column in found.table.items()}, indent=2)
        if arguments.json
        else found
    )
