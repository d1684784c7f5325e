"""Builds a design from a formula and a table, or from arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.design.design import Design, Origin
from modelavg.design.encoder import Encoder, value_of
from modelavg.design.expression import Scope
from modelavg.design.formula import Formula, Source
from modelavg.design.frames import Frame, per_row
from modelavg.design.response import (
    check_size,
    check_suits,
    empty_rows,
    read_response,
    total_offset,
)
from modelavg.design.rows import array_columns, as_table, incomplete_rows, scope_of
from modelavg.prediction import Predictor
from modelavg.design.schema import Schema, array_schema
from modelavg.design.values import Basis, Column, as_floats, as_numbers, is_pandas, missing
from modelavg.errors import InputError
from modelavg.families import Family


def _choose_rows(
    count: int,
    incomplete: Flags | None,
    beside: dict[str, Floats],
    y: Callable[[], Column],
    index: Any,
) -> Origin:
    """Drop and count the rows that are incomplete or that stand for no observation."""
    reasons: dict[str, Flags] = {}
    skip = None
    if (frequency := beside.get("frequency")) is not None:
        skip = reasons["zero frequency"] = frequency == 0
    if incomplete is not None:
        reasons["missing values"] = incomplete if skip is None else incomplete & ~skip
        skip = incomplete if skip is None else incomplete | skip
    for option in ("frequency", "exposure", "trials"):
        if option in beside:
            check_size(beside[option], None, option, skip)
            if option != "frequency" and (beside[option] == 0).any():
                reasons[f"zero {option}"] = empty_rows(y(), beside[option], option, skip)
    dropped = {reason: n for reason, flags in reasons.items() if (n := int(flags.sum()))}
    used = (~np.logical_or.reduce(list(reasons.values()))).nonzero()[0] if dropped else None
    if count == sum(dropped.values()):
        why = ", ".join(f"{n:,} for {reason}" for reason, n in dropped.items())
        raise InputError(
            f"No rows are left: dropped {why}." if dropped else "The table has no rows."
        )
    return Origin(count, used, dropped, index)


def _read_beside(
    family: Family, options: Mapping[str, Any], read: Callable[[Any, str], Column]
) -> dict[str, Floats]:
    beside = {}
    for option, value in options.items():
        if value is not None:
            check_suits(family, option)
            beside[option] = as_numbers(
                read(value, option), f"{option} {value!r}" if isinstance(value, str) else option
            )
    return beside


def _needs(options: Mapping[str, Any]) -> dict[str, str | None]:
    given = {option: options.get(option) for option in ("exposure", "offset")}
    return {
        option: v if isinstance(v, str) else None for option, v in given.items() if v is not None
    }


def from_formula(
    family: Family,
    formula: Formula,
    frame: Frame,
    options: Mapping[str, Any],
    extra: Mapping[str, Callable[..., Any]],
) -> Design:
    """The design of a table. `options` are those with a value for each row."""
    sources = [formula.response, *formula.offsets, *(s for term in formula.terms for s in term)]
    names = dict.fromkeys(name for source in sources for name in source.columns())
    if formula.response.is_column and any(formula.response in term for term in formula.terms):
        raise InputError(f"The response {formula.response.text!r} is also a term. Remove it there.")
    beside = _read_beside(family, options, frame.beside)
    incomplete = incomplete_rows([*(frame[name] for name in names), *beside.values()])
    if incomplete is not None and incomplete.all():
        for name in names:
            if (flags := missing(frame[name])) is not None and flags.all():
                raise InputError(f"Column {name!r} is missing in every row. Leave it out.")

    def response(scope: Scope) -> Column:
        value = value_of(formula.response, scope)
        if isinstance(value, Basis):
            raise InputError(f"The response {formula.response.text!r} must be one column.")
        return value

    origin = _choose_rows(
        len(frame),
        incomplete,
        beside,
        lambda: response(scope_of(frame, len(frame), None, extra=extra)),
        frame.index,
    )
    used, origin = origin.used, replace(origin, frame=frame.snapshot())
    beside = beside if used is None else {option: values[used] for option, values in beside.items()}
    scope = scope_of(frame, len(frame), used, extra=extra, frequency=beside.get("frequency"))
    encoder, blocks = Encoder.learn(formula, scope)
    offset = total_offset(
        family, [encoder.offset(scope), beside.get("offset")], beside.get("exposure"), used
    )
    checked = read_response(family, formula.response.text, response(scope), offset, beside, used)
    predictor = Predictor(Schema.of_encoder(encoder), family, _needs(options), from_arrays=False)
    return Design.of_blocks(predictor, blocks, checked, origin)


def _encode_factors(
    matrix: Floats, factors: Iterable[int], used: Ints | None
) -> tuple[Schema, list[Any]]:
    plain, frame = array_schema(matrix.shape[1]), array_columns(matrix)
    chosen = plain.find([f"x{k}" for k in factors], "factors")
    if (incomplete := incomplete_rows(frame[plain.terms[k]] for k in chosen)) is not None:
        raise InputError(
            f"A factor is missing in row {(used if used is not None else range(len(matrix)))[incomplete.argmax()]}. Mend or drop the row."
        )
    terms = tuple(
        (Source(f"C({name})", False) if k in chosen else Source(name, True),)
        for k, name in enumerate(plain.terms)
    )
    scope = Scope(frame.__getitem__, len(matrix), used)
    encoder, blocks = Encoder.learn(Formula(Source("y", True), terms, (), False), scope)
    return Schema.of_encoder(encoder), blocks


def from_arrays(
    family: Family, x: Any, y: Any, options: Mapping[str, Any], factors: Iterable[int] | None
) -> Design:
    """The design of arrays, in which nothing may be missing."""
    matrix, index = as_table(x), x.index if is_pandas(x, "DataFrame") else None

    def read(value: Any, name: str) -> Column:
        if isinstance(value, str) or (name == "y" and np.ndim(value) == 0):
            raise InputError(f"With arrays, {name} is an array with a value for each row.")
        return per_row(value, name, len(matrix), index)

    column, beside = read(y, "y"), _read_beside(family, options, read)
    origin = _choose_rows(len(matrix), None, beside, lambda: column, index)
    if (used := origin.used) is not None:
        matrix, column = matrix[used], column[used]
        beside = {option: values[used] for option, values in beside.items()}
    if not isinstance(column, np.ndarray) and (flags := missing(column)) is not None:
        raise InputError(f"y is missing in row {flags.argmax()}. Mend or drop the row.")
    offset = total_offset(family, [beside.get("offset")], beside.get("exposure"), used)
    response = read_response(family, "y", column, offset, beside, used)
    schema, blocks = (
        (array_schema(matrix.shape[1]), [matrix])
        if factors is None
        else _encode_factors(matrix, factors, used)
    )
    return Design.of_blocks(
        Predictor(schema, family, _needs(options), from_arrays=True), blocks, response, origin
    )
