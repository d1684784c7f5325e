"""What each command does."""

import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from modelavg import api, comparison
from modelavg._files import write_atomically
from modelavg.cli.files.formats import MISSING
from modelavg.cli.files.needs import Needs
from modelavg.cli.files.tables import parquet_files, read_partitioned, read_table, with_remedy
from modelavg.cli.output import as_csv
from modelavg.data.formula import Source, Written
from modelavg.errors import InputError
from modelavg.options import OPTIONS, Takes, taking
from modelavg.result import AveragedFit

_FACTS = (
    "family",
    "link",
    "success",
    "method",
    "n_obs",
    "dropped",
    "missing",
    "criterion",
    "gap",
    "aliased",
)


def _check_output(output: Path | None, *inputs: Path) -> None:
    if output is None:
        return
    if output.exists() and any(given.exists() and output.samefile(given) for given in inputs):
        raise InputError(f"{output} is an input, and would be overwritten. Choose another name.")
    if not output.resolve().parent.is_dir():
        raise InputError(f"The folder of {output} does not exist.")


def _columns(arguments: Namespace, one: Takes, several: Takes) -> list[str]:
    """The columns that the options of two kinds name."""
    named = [getattr(arguments, option) for option in taking(one)]
    named += [name for option in taking(several) for name in getattr(arguments, option) or ()]
    return [name for name in named if name is not None]


def _needs_of_model(arguments: Namespace) -> Needs:
    written = Written.of(arguments.formula)
    given = _columns(arguments, Takes.NUMBERS, Takes.NUMERIC_COLUMNS)
    labels = _columns(arguments, Takes.LABELS, Takes.COMBINED_LABELS)
    if (groups := getattr(arguments, "groups", None)) is not None:
        labels.append(groups)
    named = [*written.columns, *given, *labels, *arguments.text, *dict(arguments.date)]
    return Needs(
        columns=set(named),
        has_dot=written.has_dot,
        numbers={*written.numbers, *given},
        factors={*written.factors, *labels},
        text=arguments.text,
        spelled=arguments.text,
        dates=dict(arguments.date),
    )


def _needs_of_prediction(arguments: Namespace, result: AveragedFit) -> Needs:
    reader = result._record.predictor.reader
    if reader.from_arrays or (encoder := reader.schema.encoder) is None:
        return Needs({*(reader.names or ()), *arguments.copy}, copied=arguments.copy)
    row_data = [
        getattr(arguments, option) or reader.needs.get(option) for option in ("exposure", "offset")
    ]
    row_data += [name for source in encoder.offsets for name in source.columns()]
    columns = {*encoder.columns_read(), *(name for name in row_data if isinstance(name, str))}
    labelled = {**encoder.levels, **encoder.compared}
    for effect in encoder.fixed:
        labelled |= {s.text: own for s, own in zip(effect.sources, effect.labels, strict=True)}
    with_na_level = [
        name
        for text, labels in labelled.items()
        if not set(MISSING).isdisjoint(labels)
        for name in Source(text, text in columns).columns()
    ]
    return Needs(
        columns={*columns, *arguments.copy},
        numbers=columns - set(encoder.text),
        text={*encoder.text, *arguments.text},
        spelled={*with_na_level, *arguments.text},
        copied=arguments.copy,
        dates=dict.fromkeys(encoder.dates, "ISO8601") | dict(arguments.date),
    )


def _read_for_fitting(arguments: Namespace) -> pd.DataFrame:
    return read_table(arguments, _needs_of_model(arguments))[0].dropna(how="all")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise with_remedy(error) from None


def _by_name(values: pd.Series) -> dict[str, float | None]:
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
    record = result._record
    heaviest = result.model_table(min(int((result.weights > 0).sum()), 1000))
    found = {
        **{name: getattr(result, name) for name in _FACTS},
        **{
            name: _by_name(report.coefficients[name])
            for name in report.coefficients
            if name != "inclusion"
        },
        **_by_name(pd.Series(record.parameters, dtype=float)),
        "clusters": record.clusters,
        "fixed_effect_levels": {own.name: own.levels for own in record.predictor.schema.fixed},
        "inclusion": _by_name(result.inclusion),
        "models": heaviest[["terms", "weight"]].to_dict("records"),
        "separated": result.separated.tolist(),
        "notes": report.notes,
    }
    print(json.dumps(found, indent=2))


def _model_options(arguments: Namespace) -> dict[str, Any]:
    """Those that were given."""
    names = [name for name, option in OPTIONS.items() if option.takes is not Takes.OBJECT]
    values = {name: getattr(arguments, name) for name in (*names, "progress")}
    return {name: value for name, value in values.items() if value is not None}


def fit(arguments: Namespace) -> None:
    """Fit a file."""
    files = parquet_files(arguments)
    _check_output(arguments.save, arguments.file, *files)
    if files:
        table = read_partitioned(arguments, files, _needs_of_model(arguments))
    else:
        table = _read_for_fitting(arguments)
    with _reading():
        result = api.fit(
            arguments.formula,
            table,
            method=arguments.method,
            method_options=dict(arguments.method_option),
            **_model_options(arguments),
        )
    if arguments.save is not None:
        result.save(arguments.save)
    _report(result, arguments)


def summary(arguments: Namespace) -> None:
    """Report a saved fit."""
    _report(api.load(arguments.fit), arguments)


def predict(arguments: Namespace) -> None:
    """Predict a file's rows."""
    _check_output(arguments.output, arguments.file, arguments.fit)
    result = api.load(arguments.fit)
    table, copied = read_table(arguments, _needs_of_prediction(arguments, result))
    options = {
        name: getattr(arguments, name) for name in ("exposure", "offset", "rate", "interval")
    }
    with _reading():
        predicted = result.predict(table, **options)
    predicted = predicted if arguments.interval is not None else predicted.to_frame()
    for position, (name, column) in enumerate(copied.items()):
        predicted.insert(position, f"{name}_input" if name in predicted else name, column)
    if result.success is not None:
        print(f"modelavg: the mean is the probability of {result.success!r}", file=sys.stderr)
    if arguments.output is None:
        sys.stdout.write(as_csv(predicted))
    else:
        write_atomically(arguments.output, as_csv(predicted))


def compare(arguments: Namespace) -> None:
    """Compare methods on a file."""
    table = _read_for_fitting(arguments)
    options = {
        name: getattr(arguments, name)
        for name in ("methods", "splits", "train_size", "groups", "loss")
    }
    with _reading():
        found = comparison.compare(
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
