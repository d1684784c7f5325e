"""Turns a table's rows into each term's columns, alike for fitting and for prediction."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from modelavg import limits
from modelavg._types import Floats, Ints, Label
from modelavg.data.blocks import Block, Codes, interact
from modelavg.data.expression import Scope
from modelavg.data.factors import Levels, learn_levels
from modelavg.data.fixed import FixedEffect, as_factor
from modelavg.data.formula import Formula, Source
from modelavg.data.transforms import State
from modelavg.data.values import (
    Basis,
    Column,
    Labels,
    as_labels,
    as_numbers,
    is_dates,
    refuse_rows,
)
from modelavg.errors import DatesAsText, InputError, LimitError


def value_of(source: Source, scope: Scope) -> Column | Basis:
    """A source's values."""
    return scope.column(source.text) if source.is_column else scope.evaluate(source.text)


def finite_numbers(source: Source, value: Column | Basis, scope: Scope) -> Floats:
    """A numeric value as a matrix."""
    matrix = (
        value.matrix if isinstance(value, Basis) else as_numbers(value, repr(source.text))[:, None]
    )
    if not np.isfinite(matrix).all():
        remedy = "Mend or drop the row."
        if "log(" in source.text:
            remedy = "Mend or drop the row, or use log1p."
        worst = matrix[np.arange(len(matrix)), np.isfinite(matrix).argmin(axis=1)]
        refuse_rows(
            ~np.isfinite(matrix).all(axis=1), worst, scope.positions, repr(source.text), remedy
        )
    return matrix


def parts_of(sources: tuple[Source, ...], scope: Scope) -> list[Labels]:
    """The factors that a fixed effect combines."""
    return [as_factor(source, value_of(source, scope)) for source in sources]


@dataclass(frozen=True)
class Encoder:
    """All that is learned of the covariates from the training rows."""

    terms: tuple[tuple[Source, ...], ...]
    offsets: tuple[Source, ...]
    levels: dict[str, list[Label]] = field(default_factory=dict)
    """Each factor's levels, the baseline first."""
    fields: dict[str, list[str]] = field(default_factory=dict)
    """The names of the columns of each function that makes several."""
    states: dict[str, State] = field(default_factory=dict)
    text: list[str] = field(default_factory=list)
    """The input columns that held text, whose spelling a reader of files must keep."""
    dates: list[str] = field(default_factory=list)
    """The input columns that held dates."""
    compared: dict[str, list[Label]] = field(default_factory=dict)
    """The labels of each column that an expression compares with one."""
    extra: Mapping[str, Callable[..., object]] = field(default_factory=dict)
    fixed: list[FixedEffect] = field(default_factory=list)
    """Their blocks follow the terms'."""

    @classmethod
    def learn(
        cls,
        formula: Formula,
        scope: Scope,
        rows: int | None = None,
        check: Callable[["Encoder"], None] | None = None,
    ) -> tuple["Encoder", list[Block]]:
        """The encoder of the training rows, and their blocks. They may stand in for more `rows`.

        `check` may refuse the encoder before the blocks take any memory.
        """
        encoder = cls(formula.terms, formula.offsets, states=scope.states, extra=scope.extra)
        scope = replace(scope, compared=encoder.compared)
        values: dict[Source, Any] = {}
        for source in encoder.sources():
            value = value_of(source, scope)
            if isinstance(value, Labels):
                factor = learn_levels(
                    source.text, value, rows or scope.rows, named=not formula.has_dot
                )
                encoder.levels[source.text] = factor.labels
                values[source] = factor.codes
                continue
            if isinstance(value, Basis):
                encoder.fields[source.text] = value.names
            values[source] = finite_numbers(source, value, scope)
        fixed_codes = []
        for sources in formula.fixed:
            effect, codes = FixedEffect.learn(sources, parts_of(sources, scope))
            encoder.fixed.append(effect)
            fixed_codes.append(codes)
        for name in encoder.columns_read():
            column = scope.column(name)
            if is_dates(column):
                encoder.dates.append(name)
            elif isinstance(column, Labels) and any(isinstance(x, str) for x in column.labels):
                encoder.text.append(name)
        encoder._check_widths()
        if check is not None:
            check(encoder)
        return encoder, encoder._blocks(values, fixed_codes)

    def columns_read(self) -> list[str]:
        """The input columns of the terms and the fixed effects."""
        sources = [*self.sources(), *self.fixed_sources()]
        return list(dict.fromkeys(name for source in sources for name in source.columns()))

    def fixed_sources(self) -> list[Source]:
        """The parts of the fixed effects."""
        return [source for effect in self.fixed for source in effect.sources]

    def _check_dates(self, source: Source, scope: Scope) -> None:
        """Days since 1970 and other numbers must not stand in for each other."""
        for name in source.columns():
            if is_dates(scope.column(name)) and name not in self.dates:
                raise InputError(f"Column {name!r} holds dates, but in the fit it did not.")
            if name in self.dates and not is_dates(scope.column(name)):
                raise DatesAsText(f"Column {name!r} held dates in the fit. Convert it to dates.")

    def encode(self, scope: Scope) -> list[Block]:
        """The blocks of new rows."""
        values: dict[Source, Any] = {}
        for source in self.sources():
            if source.text not in self.levels:
                self._check_dates(source, scope)
            value = value_of(source, scope)
            if source.text in self.levels and not isinstance(value, Basis):
                seen = Levels(self.levels[source.text])
                values[source] = seen.find(source.text, as_labels(value), scope.positions)
            else:
                values[source] = finite_numbers(source, value, scope)
                if values[source].shape[1] != len(self.fields.get(source.text, "x")):
                    raise InputError(
                        f"{source.text!r} no longer has the columns that it had in the fit."
                    )
        fixed_codes = [
            own.find(parts_of(own.sources, scope), scope.positions) for own in self.fixed
        ]
        return self._blocks(values, fixed_codes)

    def offset(self, scope: Scope) -> Floats | None:
        """The sum of the formula's offsets."""
        parts = [finite_numbers(s, value_of(s, scope), scope)[:, 0] for s in self.offsets]
        return np.sum(parts, axis=0) if parts else None

    def sources(self) -> list[Source]:
        """The distinct sources of the terms."""
        return list(dict.fromkeys(source for term in self.terms for source in term))

    def _codings(self) -> Iterator[list[tuple[Source, bool]]]:
        """For each term's sources, whether a factor keeps its baseline.

        It does where the rest of the term is not itself in the formula. This is settled by the
        whole formula, so a term has the same columns in every candidate.
        """
        present = {frozenset(term) for term in self.terms} if self.levels else set()
        for term in self.terms:
            yield [(s, len(term) > 1 and frozenset(term) - {s} not in present) for s in term]

    def terms_with_baselines(self) -> list[int]:
        """The terms whose first column is that of a factor's baseline."""
        return [
            term
            for term, coding in enumerate(self._codings())
            if any(whole and source.text in self.levels for source, whole in coding)
        ]

    def _names(self, source: Source, whole: bool) -> list[str]:
        if (levels := self.levels.get(source.text)) is not None:
            return (
                [f"{source.text}[{level}]" for level in levels]
                if whole
                else [f"{source.text}[T.{level}]" for level in levels[1:]]
            )
        if (fields := self.fields.get(source.text)) is not None:
            return [f"{source.text}[{name}]" for name in fields]
        return [source.text]

    def column_names(self) -> list[list[str]]:
        """Each term's columns, as formulaic names them."""
        parts = ([self._names(*pair) for pair in reversed(coding)] for coding in self._codings())
        return [[":".join(reversed(names)) for names in product(*part)] for part in parts]

    def _check_widths(self) -> None:
        for coding in self._codings():
            width = math.prod(len(self._names(source, whole)) for source, whole in coding)
            if width > limits.LEVELS:
                raise LimitError(
                    f"The term {':'.join(s.text for s, _ in coding)!r} has {width:,} columns, and "
                    f"the limit is {limits.LEVELS:,}. Group rare levels, or leave it out."
                )

    def _blocks(self, values: dict[Source, Any], fixed_codes: list[Ints]) -> list[Block]:
        blocks = []
        for coding in self._codings():
            parts: list[Block] = [
                Codes.of_factor(values[s], len(self.levels[s.text]), whole)
                if s.text in self.levels
                else values[s]
                for s, whole in coding
            ]
            blocks.append(reduce(interact, parts))
        for effect, codes in zip(self.fixed, fixed_codes, strict=True):
            blocks.append(Codes.of_factor(codes, effect.levels, keeps_baseline=False))
        return blocks
