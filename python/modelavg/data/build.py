"""Builds a design from a formula and a table, or from arrays."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from modelavg._types import Flags, Floats, Label, PerRow, Table
from modelavg.data.blocks import Block
from modelavg.data.encoder import Encoder, value_of
from modelavg.data.expression import Scope
from modelavg.data.formula import Formula, Source
from modelavg.data.frames import Frame, per_row
from modelavg.data.memory import MemoryDesign, Origin
from modelavg.data.new_rows import Needs, Reader
from modelavg.data.response import (
    GivenResponse,
    ResponseRules,
    RowData,
    check_given_once,
    check_size,
    empty_rows,
    total_offset,
)
from modelavg.data.risk_sets import never_at_risk
from modelavg.data.rows import array_columns, as_table, column_names, scope_of
from modelavg.data.schema import Schema, array_schema
from modelavg.data.stored import Placement
from modelavg.data.transforms import State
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

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Recipe:
    """How a table becomes a design."""

    rules: ResponseRules
    formula: Formula
    row_options: Mapping[str, PerRow]
    """The options with a value for each row that were given."""
    extra: Mapping[str, Callable[..., object]] = field(default_factory=dict)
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
        return value


def _choose_rows(
    count: int,
    read: Mapping[str, Column],
    row_data: RowData,
    y: Callable[[], Column],
    index: "pd.Index | None",
) -> Origin:
    """Drop and count the rows that are incomplete or that stand for no observation.

    A row is incomplete if any of the columns `read` is missing in it.
    """
    numbers = row_data.numbers
    gaps = {name: flags for name, column in read.items() if (flags := missing(column)) is not None}
    incomplete = np.logical_or.reduce(list(gaps.values())) if gaps else None
    reasons: dict[str, Flags] = {}
    skip = None
    for option, reason in (("frequency", "zero frequency"), ("weights", "zero weight")):
        if option in numbers:
            is_zero = numbers[option] == 0
            reasons[reason] = is_zero if skip is None else is_zero & ~skip
            skip = is_zero if skip is None else is_zero | skip
    if incomplete is not None:
        reasons["missing values"] = incomplete if skip is None else incomplete & ~skip
        skip = incomplete if skip is None else incomplete | skip
    for option in ("frequency", "weights", "exposure", "trials"):
        if option in numbers:
            check_size(numbers[option], None, option, skip)
            if option in ("exposure", "trials") and (numbers[option] == 0).any():
                reasons[f"zero {option}"] = empty_rows(y(), numbers[option], option, skip)
    if "entry" in numbers:
        reasons["no time at risk"] = never_at_risk(y(), numbers["event"], numbers["entry"], skip)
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


def _read_row_data(options: Mapping[str, PerRow], read: Callable[[PerRow, str], Column]) -> RowData:
    numbers = {}
    strata = None
    for option, value in options.items():
        column = read(value, option)
        name = f"{option} {value!r}" if isinstance(value, str) else option
        if option == "strata":
            strata = as_labels(column)
        elif is_dates(column) and option != "entry":
            raise InputError(f"{name} holds dates. For a duration, subtract the start.")
        else:
            numbers[option] = as_numbers(column, name)
    return RowData(numbers, strata)


def _needs(options: Mapping[str, PerRow], frame: Frame | None) -> Needs:
    needs: Needs = {}
    for option in ("exposure", "offset", "strata"):
        if option in options:
            names = [] if frame is None else frame.columns_named(options[option])
            needs[option] = names[0] if len(names) == 1 else names or None
    return needs


def _offset(
    rules: ResponseRules, of_formula: Floats | None, row_data: RowData, origin: Origin
) -> Floats | None:
    """The used rows' offsets and the log of their exposure, together."""
    offsets = [of_formula, row_data.numbers.get("offset")]
    exposure = row_data.numbers.get("exposure")
    total = total_offset(offsets, exposure, origin.used, rules.largest_offset)
    check_given_once(offsets, exposure)
    return total


@dataclass(frozen=True)
class UsedRows:
    """The rows of a table that a fit uses."""

    recipe: Recipe
    origin: Origin
    row_data: RowData
    scope: Scope

    @classmethod
    def of(cls, recipe: Recipe, frame: Frame, states: dict[str, State] | None = None) -> "UsedRows":
        """Choose the rows. `states` are those of stateful functions, if they are already known."""
        formula = recipe.formula
        count = len(frame)
        terms = formula.terms + formula.fixed
        if formula.response.is_column and any(formula.response in term for term in terms):
            raise InputError(
                f"The response {formula.response.text!r} is also a term. Remove it there."
            )
        row_data = _read_row_data(recipe.row_options, frame.read_option)
        read = {name: frame[name] for name in recipe.columns()}
        for option, column in row_data.columns().items():
            names = frame.columns_named(recipe.row_options[option])
            read |= {name: frame[name] for name in names} or {option: column}
        origin = _choose_rows(
            count,
            read,
            row_data,
            lambda: recipe.response(scope_of(frame, count, None, extra=recipe.extra, whole=False)),
            frame.index,
        )
        row_data = row_data.take(origin.used)
        scope = scope_of(
            frame,
            count,
            origin.used,
            extra=recipe.extra,
            states=dict(states or {}),
            frequency=row_data.numbers.get("frequency"),
        )
        return cls(recipe, replace(origin, frame=frame.snapshot()), row_data, scope)

    def design(
        self,
        encoder: Encoder,
        blocks: list[Block],
        labels: list[Label] | None = None,
        placement: Placement | None = None,
        mean_weight: float | None = None,
    ) -> MemoryDesign:
        """The design of these rows' blocks. A partition is told the rest, of the whole table."""
        recipe = self.recipe
        given = GivenResponse(
            name=recipe.formula.response.text,
            offset=_offset(recipe.rules, encoder.offset(self.scope), self.row_data, self.origin),
            column=recipe.response(self.scope),
            row_data=self.row_data,
            used=self.origin.used,
            labels=labels,
            mean_weight=mean_weight,
        )
        response = recipe.rules.read_response(given)
        needs = _needs(recipe.row_options, self.origin.frame)
        reader = Reader(Schema.of_encoder(encoder), needs, from_arrays=False)
        return MemoryDesign.of_blocks(reader, blocks, response, self.origin, placement)


def from_formula(
    recipe: Recipe, frame: Frame, states: dict[str, State] | None = None
) -> MemoryDesign:
    """The design of a table."""
    rows = UsedRows.of(recipe, frame, states)
    if len(frame) and not rows.scope.rows:
        for name in recipe.columns():
            if (flags := missing(frame[name])) is not None and flags.all():
                raise InputError(f"Column {name!r} is missing in every row. Leave it out.")
    check_rows_left(len(frame), rows.origin.dropped)
    design = rows.design(*recipe.learn(rows.scope))
    recipe.rules.check_varies(design.name, design.extent)
    return design


def _refuse_missing(column: Column, name: str, origin: Origin) -> None:
    if (flags := missing(column)) is not None:
        row = flags.argmax() if origin.used is None else origin.used[flags.argmax()]
        raise RowError(f"{name} is missing", row, ". Mend or drop the row.")


def _encode_factors(
    matrix: Floats, factors: Iterable[int], origin: Origin
) -> tuple[Schema, list[Block]]:
    plain = array_schema(matrix.shape[1])
    columns = array_columns(matrix)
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
    rules: ResponseRules,
    x: Table,
    y: PerRow,
    options: Mapping[str, PerRow],
    factors: Iterable[int] | None,
) -> MemoryDesign:
    """The design of arrays, in which nothing may be missing."""
    matrix = as_table(x)
    index = x.index if is_pandas(x, "DataFrame") else None

    def read(value: PerRow, name: str) -> Column:
        if isinstance(value, str) or (name == "y" and np.ndim(value) == 0):
            raise InputError(f"With arrays, {name} is an array with a value for each row.")
        return per_row(value, name, len(matrix), index)

    column = read(y, "y")
    row_data = _read_row_data(options, read)
    origin = _choose_rows(len(matrix), {}, row_data, lambda: column, index)
    check_rows_left(len(matrix), origin.dropped)
    row_data = row_data.take(origin.used)
    if origin.used is not None:
        matrix = matrix[origin.used]
        column = column[origin.used]
    for name, labels in (("y", column), ("strata", row_data.strata)):
        if isinstance(labels, Labels):
            _refuse_missing(labels, name, origin)
    offset = _offset(rules, None, row_data, origin)
    response = rules.read_response(GivenResponse("y", column, offset, row_data, origin.used))
    blocks: list[Block] = [matrix]
    if factors is None:
        schema = array_schema(matrix.shape[1])
    else:
        schema, blocks = _encode_factors(matrix, factors, origin)
    reader = Reader(schema, _needs(options, None), from_arrays=True, names=column_names(x))
    design = MemoryDesign.of_blocks(reader, blocks, response, origin)
    rules.check_varies(design.name, design.extent)
    return design
