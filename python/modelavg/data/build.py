"""Builds a design from a formula and a table, or from arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from modelavg._types import Flags
from modelavg.data.blocks import Block
from modelavg.data.encoder import Encoder, value_of
from modelavg.data.expression import Scope
from modelavg.data.formula import Formula, Source
from modelavg.data.frames import Frame, per_row
from modelavg.data.memory import MemoryDesign, Origin
from modelavg.data.response import (
    check_given_once,
    check_options,
    check_size,
    check_varies,
    empty_rows,
    read_response,
    total_offset,
)
from modelavg.data.risk_sets import never_at_risk
from modelavg.data.rows import array_columns, as_table, column_names, scope_of
from modelavg.data.schema import Schema, array_schema
from modelavg.data.values import (
    Basis,
    Column,
    Labels,
    as_labels,
    as_numbers,
    is_dates,
    is_pandas,
    missing,
)
from modelavg.errors import InputError, RowError
from modelavg.families import Family
from modelavg.fitting.predictor import Predictor
from modelavg.models.measurement import read_noise


@dataclass(frozen=True)
class Recipe:
    """How a table becomes a design."""

    family: Family
    formula: Formula
    beside: Mapping[str, Any]
    """The options with a value for each row."""
    extra: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    error_cov: Any = None
    check: Callable[[Schema, float], None] | None = None
    """Given the schema and the observations, this may refuse before the columns are made."""

    def columns(self) -> list[str]:
        """The columns that the formula reads."""
        sources = self.formula.sources()
        return list(dict.fromkeys(name for source in sources for name in source.columns()))

    def learn(self, scope: Scope, rows: int | None = None) -> tuple[Encoder, list[Block]]:
        """See `Encoder.learn`."""

        def check(encoder: Encoder) -> None:
            observations = scope.rows if scope.frequency is None else scope.frequency.sum()
            if self.check is not None:
                self.check(Schema.of_encoder(encoder), rows or float(observations))

        return Encoder.learn(self.formula, scope, rows, check)

    def response(self, scope: Scope) -> Column:
        """The response of some rows."""
        value = value_of(self.formula.response, scope)
        if isinstance(value, Basis):
            raise InputError(f"The response {self.formula.response.text!r} must be one column.")
        if is_dates(value) and self.family.is_survival and self.beside.get("entry") is None:
            raise InputError(
                f"The time {self.formula.response.text!r} is a date, so each row needs the date "
                "of its start too. Pass it as entry=, or subtract it."
            )
        return value


def _choose_rows(
    count: int,
    read: Mapping[str, Column],
    beside: dict[str, Any],
    y: Callable[[], Column],
    index: Any,
) -> Origin:
    """Drop and count the rows that are incomplete or that stand for no observation.

    A row is incomplete if any of the columns `read` is missing in it.
    """
    gaps = {name: flags for name, column in read.items() if (flags := missing(column)) is not None}
    incomplete = np.logical_or.reduce(list(gaps.values())) if gaps else None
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
    if "entry" in beside:
        reasons["no time at risk"] = never_at_risk(y(), beside["event"], beside["entry"], skip)
    by_column = {
        name: int((flags & reasons["missing values"]).sum()) for name, flags in gaps.items()
    }
    dropped = {reason: n for reason, flags in reasons.items() if (n := int(flags.sum()))}
    used = (~np.logical_or.reduce(list(reasons.values()))).nonzero()[0] if dropped else None
    return Origin(count, used, dropped, {k: n for k, n in by_column.items() if n}, index)


def check_rows_left(rows: int, dropped: dict[str, int]) -> None:
    """Refuse a table of which nothing is used."""
    if rows == sum(dropped.values()):
        why = ", ".join(f"{n:,} for {reason}" for reason, n in dropped.items())
        raise InputError(
            f"No rows are left: dropped {why}." if dropped else "The table has no rows."
        )


def _read_beside(
    family: Family, options: Mapping[str, Any], read: Callable[[Any, str], Column]
) -> dict[str, Any]:
    given = {option: value for option, value in options.items() if value is not None}
    check_options(family, given)
    beside: dict[str, Any] = {}
    for option, value in given.items():
        column = read(value, option)
        name = f"{option} {value!r}" if isinstance(value, str) else option
        if is_dates(column) and option not in ("entry", "strata"):
            raise InputError(f"{name} holds dates. For a duration, subtract the start.")
        beside[option] = as_labels(column) if option == "strata" else as_numbers(column, name)
    return beside


def _needs(options: Mapping[str, Any], frame: Frame | None) -> dict[str, str | list[str] | None]:
    """See `Predictor.needs`."""
    needs: dict[str, str | list[str] | None] = {}
    for option in ("exposure", "offset", "strata"):
        if options.get(option) is not None:
            names = [] if frame is None else frame.columns_named(options[option])
            needs[option] = names[0] if len(names) == 1 else names or None
    return needs


def _take(beside: dict[str, Any], origin: Origin) -> dict[str, Any]:
    return (
        beside if origin.used is None else {option: v[origin.used] for option, v in beside.items()}
    )


@dataclass(frozen=True)
class UsedRows:
    """The rows of a table that a fit uses."""

    recipe: Recipe
    origin: Origin
    beside: dict[str, Any]
    scope: Scope

    @classmethod
    def of(cls, recipe: Recipe, frame: Frame, states: dict[str, Any] | None = None) -> "UsedRows":
        """Choose the rows. `states` are those of stateful functions, if they are already known."""
        formula, count = recipe.formula, len(frame)
        if formula.response.is_column and any(formula.response in term for term in formula.terms):
            raise InputError(
                f"The response {formula.response.text!r} is also a term. Remove it there."
            )
        beside = _read_beside(recipe.family, recipe.beside, frame.beside)
        read = {name: frame[name] for name in recipe.columns()}
        for option, column in beside.items():
            names = frame.columns_named(recipe.beside[option])
            read |= {name: frame[name] for name in names} or {option: column}
        origin = _choose_rows(
            count,
            read,
            beside,
            lambda: recipe.response(scope_of(frame, count, None, extra=recipe.extra, whole=False)),
            frame.index,
        )
        beside = _take(beside, origin)
        scope = scope_of(
            frame,
            count,
            origin.used,
            extra=recipe.extra,
            states=dict(states or {}),
            frequency=beside.get("frequency"),
        )
        return cls(recipe, replace(origin, frame=frame.snapshot()), beside, scope)

    def design(
        self,
        encoder: Encoder,
        blocks: list[Block],
        labels: list[Any] | None = None,
        partition: Any = None,
    ) -> MemoryDesign:
        """The design of these rows' blocks. A partition is told the response's `labels`."""
        recipe, used, beside = self.recipe, self.origin.used, self.beside
        offsets = [encoder.offset(self.scope), beside.get("offset")]
        offset = total_offset(recipe.family, offsets, beside.get("exposure"), used)
        check_given_once(offsets, beside.get("exposure"))
        response = read_response(
            recipe.family,
            recipe.formula.response.text,
            recipe.response(self.scope),
            offset,
            beside,
            used,
            labels,
        )
        needs = _needs(recipe.beside, self.origin.frame)
        predictor = Predictor(Schema.of_encoder(encoder), recipe.family, needs, from_arrays=False)
        return MemoryDesign.of_blocks(
            predictor,
            blocks,
            response,
            self.origin,
            read_noise(recipe.error_cov, predictor),
            partition,
        )


def _varying(design: MemoryDesign) -> MemoryDesign:
    check_varies(design.family, design.name, design.extent)
    return design


def from_formula(
    recipe: Recipe, frame: Frame, states: dict[str, Any] | None = None
) -> MemoryDesign:
    """The design of a table."""
    rows = UsedRows.of(recipe, frame, states)
    if len(frame) and not rows.scope.rows:
        for name in recipe.columns():
            if (flags := missing(frame[name])) is not None and flags.all():
                raise InputError(f"Column {name!r} is missing in every row. Leave it out.")
    check_rows_left(len(frame), rows.origin.dropped)
    return _varying(rows.design(*recipe.learn(rows.scope)))


def _refuse_missing(column: Column, name: str, origin: Origin) -> None:
    if (flags := missing(column)) is not None:
        row = flags.argmax() if origin.used is None else origin.used[flags.argmax()]
        raise RowError(f"{name} is missing", row, ". Mend or drop the row.")


def _encode_factors(
    matrix: Any, factors: Iterable[int], origin: Origin
) -> tuple[Schema, list[Block]]:
    plain, columns = array_schema(matrix.shape[1]), array_columns(matrix)
    chosen = plain.find([f"x{k}" for k in factors], "factors")
    for k in chosen:
        _refuse_missing(columns[plain.terms[k]], repr(plain.terms[k]), origin)
    terms = tuple(
        (Source(f"C({name})", False) if k in chosen else Source(name, True),)
        for k, name in enumerate(plain.terms)
    )
    encoder, blocks = Encoder.learn(
        Formula(Source("y", True), terms, (), False),
        Scope(columns.__getitem__, len(matrix), origin.used),
    )
    return Schema.of_encoder(encoder), blocks


def from_arrays(
    family: Family,
    x: Any,
    y: Any,
    options: Mapping[str, Any],
    factors: Iterable[int] | None,
    error_cov: Any,
) -> MemoryDesign:
    """The design of arrays, in which nothing may be missing."""
    matrix, index = as_table(x), x.index if is_pandas(x, "DataFrame") else None

    def read(value: Any, name: str) -> Column:
        if isinstance(value, str) or (name == "y" and np.ndim(value) == 0):
            raise InputError(f"With arrays, {name} is an array with a value for each row.")
        return per_row(value, name, len(matrix), index)

    column, beside = read(y, "y"), _read_beside(family, options, read)
    origin = _choose_rows(len(matrix), {}, beside, lambda: column, index)
    check_rows_left(len(matrix), origin.dropped)
    beside, used = _take(beside, origin), origin.used
    if used is not None:
        matrix, column = matrix[used], column[used]
    for name, labels in (("y", column), ("strata", beside.get("strata"))):
        if isinstance(labels, Labels):
            _refuse_missing(labels, name, origin)
    offset = total_offset(family, [beside.get("offset")], beside.get("exposure"), used)
    check_given_once([beside.get("offset")], beside.get("exposure"))
    response = read_response(family, "y", column, offset, beside, used)
    plain: list[Block] = [matrix]
    schema, blocks = (
        (array_schema(matrix.shape[1]), plain)
        if factors is None
        else _encode_factors(matrix, factors, origin)
    )
    predictor = Predictor(
        schema, family, _needs(options, None), from_arrays=True, names=column_names(x)
    )
    return _varying(
        MemoryDesign.of_blocks(
            predictor, blocks, response, origin, read_noise(error_cov, predictor)
        )
    )
