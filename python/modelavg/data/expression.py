"""Evaluates the expressions in a formula without running them as Python."""

import ast
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from modelavg import limits
from modelavg._types import Floats, Ints, Label
from modelavg.data import functions
from modelavg.data.factors import Levels, check_spellings, is_alike
from modelavg.data.frames import per_row
from modelavg.data.syntax import column_name, columns_in, dotted, parse, spelling
from modelavg.data.transforms import TRANSFORMS, State
from modelavg.data.values import Basis, Column, Labels, as_floats, as_labels, as_numbers, is_dates
from modelavg.errors import InputError, ModelAvgError, listing, unknown

Operand: TypeAlias = Any
"""Whatever a part of a user's expression comes to: a column, a number, a label or a list."""


_ARITHMETIC: dict[type, Callable[[Operand, Operand], Operand]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_LOGIC: dict[type, np.ufunc] = {
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_SIGNS: dict[type, np.ufunc] = {ast.USub: np.negative, ast.UAdd: np.positive}
_COMPARISONS: dict[type, Callable[[Operand, Operand], Operand]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: np.isin,
    ast.NotIn: lambda values, among: ~np.isin(values, among),
}
_TREATMENT = ("contr.treatment", "Treatment")
_MOST_REPEATED = 20_000_000


def _days(side: Operand) -> Operand:
    """One side of a comparison with dates. The formula writes a date as '2020-01-31'."""
    if isinstance(side, Labels):
        raise TypeError("dates cannot be compared with a column of text")
    if not is_dates(side) and np.asarray(side).dtype.kind != "U":
        raise TypeError("a date is compared with another, such as '2020-01-31', not with a number")
    return as_floats(np.asarray(side, dtype="M8[us]"), "A date")


@dataclass
class Scope:
    """The rows and functions that expressions may use."""

    column: Callable[[str], Column]
    rows: int
    positions: Ints | None
    """Each row's position in the input."""
    extra: Mapping[str, Callable[..., Operand]] = field(default_factory=dict)
    """The caller's own functions."""
    states: dict[str, State] = field(default_factory=dict)
    """What each stateful call learned. Those that are absent learn from these rows."""
    frequency: Floats | None = None
    whole: bool = True
    """Whether these are all the training rows, so that a level that the formula names must be
    among them."""
    training: bool = True
    """Whether these are training rows, and not rows to predict."""
    compared: dict[str, list[Label]] = field(default_factory=dict)
    """The training labels of each column that is compared with a label."""

    def evaluate(self, text: str) -> Column | Basis:
        """The value of an expression for each row."""
        try:
            with np.errstate(all="ignore"):
                value = self._visit(parse(text))
        except ModelAvgError:
            raise
        except (
            TypeError,
            ValueError,
            LookupError,
            ArithmeticError,
            RecursionError,
            AttributeError,
        ) as error:
            raise InputError(f"Cannot evaluate {text!r}: {error}") from error
        if not isinstance(value, Labels | Basis) and np.shape(value) != (self.rows,):
            raise InputError(f"{text!r} must give one value for each row.")
        return value

    def _number(self, node: ast.expr) -> Operand:
        value = self._visit(node)
        if isinstance(value, Basis | list) or value is None:
            raise TypeError(f"{spelling(node)} is not a single column or number")
        if isinstance(value, str) and value.count("-") == 2:
            return _days(value)
        return (
            as_numbers(value, spelling(node))
            if isinstance(value, Labels)
            else as_floats(value, "A value")
        )

    def _truth(self, node: ast.expr) -> Operand:
        """An operand of and, or and not. Taking any number for true would hide a mistake."""
        value = self._number(node)
        if self.training and not np.isin(value, (0, 1)).all():
            raise TypeError(
                f"&, | and ~ are for booleans, and {spelling(node)} has other values than 0 and 1. "
                "Write a comparison in brackets, such as (k > 0)"
            )
        return value

    def _visit(self, node: ast.expr) -> Operand:
        if (name := column_name(node)) is not None:
            return self.column(name)
        match node:
            case ast.Constant(value) if value is None or isinstance(value, str | int | float):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [self._constant(item) for item in items]
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._number(left), self._number(right))
            case ast.BinOp(left, op, right) if type(op) in _LOGIC:
                return _LOGIC[type(op)](self._truth(left), self._truth(right))
            case ast.BoolOp(op, parts):
                return _LOGIC[type(op)].reduce(np.broadcast_arrays(*map(self._truth, parts)))
            case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
                return np.logical_not(self._truth(operand))
            case ast.UnaryOp(op, operand):
                return _SIGNS[type(op)](self._number(operand))
            case ast.Compare(left, ops, rights) if all(type(op) in _COMPARISONS for op in ops):
                pairs = zip(ops, [left, *rights], rights, strict=False)
                return np.logical_and.reduce([self._compare(*pair) for pair in pairs])
            case ast.Call(func) if (name := dotted(func)) is not None:
                return self._call(name, node)
        raise InputError(
            f"{spelling(node)!r} is not allowed in a formula, which may use only "
            "columns, arithmetic, comparisons and the listed functions."
        )

    def _constant(self, node: ast.expr) -> Operand:
        if any(columns_in(node)):
            raise TypeError(f"{spelling(node)} must be a constant")
        value = self._visit(node)
        return value.item() if isinstance(value, np.generic) else value

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Operand:
        compare = _COMPARISONS[type(op)]
        sides = [self._visit(left), self._visit(right)]
        if any(map(is_dates, sides)):
            return compare(*map(_days, sides))
        textual = [
            isinstance(side, str | Labels)
            or (isinstance(side, list) and any(isinstance(v, str) for v in side))
            for side in sides
        ]
        if not all(textual):
            listed = isinstance(sides[1], list) and not textual[1]
            return compare(self._number(left), sides[1] if listed else self._number(right))
        if isinstance(op, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            raise TypeError("labels have no order here, so list the levels: g in ['a', 'b']")
        named = [side for side in sides if not isinstance(side, Labels)]
        for node, side in zip((left, right), sides, strict=True):
            if named and isinstance(side, Labels):
                self._check_compared(node, side, np.atleast_1d(named[0]).tolist())
        texts = [
            np.array([*map(str, s.labels)])[s.codes] if isinstance(s, Labels) else s for s in sides
        ]
        return compare(*texts)

    def _check_compared(self, node: ast.expr, column: Labels, named: list[str]) -> None:
        """A misspelt label, in the formula or in a row, would only compare as false."""
        key = column_name(node) or spelling(node)
        if not self.training:
            if key in self.compared:
                Levels(self.compared[key]).find(key, column, self.positions)
        elif self.whole:
            labels = column.used().labels
            if absent := set(named) - set(map(str, column.labels)):
                raise ValueError(f"no row has the level {listing(sorted(absent))}")
            if not column.declared:
                for label in named:
                    check_spellings(key, [x for x in labels if is_alike(x, label)])
            if len(labels) <= limits.LEVELS:
                self.compared[key] = list(dict.fromkeys([*labels, *named]))

    def _call(self, name: str, node: ast.Call) -> Operand:
        if name in self.extra:
            return self._call_extra(name, node)
        name = name.removeprefix("np.").removeprefix("numpy.")
        if name == "I" and len(node.args) == 1:
            return self._visit(node.args[0])
        if name == "C" and node.args:
            return self._factor(node)
        if name in functions.ELEMENTWISE:
            arity, function = functions.ELEMENTWISE[name]
            if len(node.args) != arity or node.keywords:
                raise TypeError(f"{name}() takes {arity} argument{'s' if arity > 1 else ''}")
            return function(*map(self._number, node.args))
        if name in TRANSFORMS and node.args:
            return self._transform(name, node)
        if name in (*functions.SPECIAL, *TRANSFORMS):
            raise TypeError(f"{name}() is used wrongly here")
        known = [*functions.ELEMENTWISE, *TRANSFORMS, *functions.SPECIAL, *self.extra]
        raise InputError(f"{unknown('function', name, known)} Pass your own through functions=.")

    def _transform(self, name: str, node: ast.Call) -> Floats | Basis:
        transform = TRANSFORMS[name]
        x = self._number(node.args[0])
        settings = transform.settings(
            name,
            [self._constant(arg) for arg in node.args[1:]],
            {str(given.arg): self._constant(given.value) for given in node.keywords},
        )
        if not np.isfinite(x).all():
            raise ValueError("its column must be finite")
        key = spelling(node)
        if key not in self.states:
            self.states[key] = transform.learn(self._repeated(x), settings)
        return transform.apply(x, settings, self.states[key])

    def _repeated(self, x: Floats) -> Floats:
        """Each row as often as it counts, so that knots and scales ignore how rows are stored."""
        copies = self.frequency
        if copies is None or (copies % 1).any() or copies.sum() > _MOST_REPEATED:
            return x
        return np.repeat(x, copies.astype(np.intp))

    def _call_extra(self, name: str, node: ast.Call) -> Operand:
        def argument(node: ast.expr) -> Operand:
            value = self._visit(node)
            if isinstance(value, Labels):
                return np.array(value.labels, dtype=object)[value.codes]
            return np.array(value) if isinstance(value, np.ndarray) else value

        kwargs = {str(given.arg): argument(given.value) for given in node.keywords}
        value = self.extra[name](*map(argument, node.args), **kwargs)
        if np.ndim(value) == 2 and len(value) == self.rows:
            return Basis(as_floats(value, name), [str(k) for k in range(np.shape(value)[1])])
        return per_row(value, f"{name}()", self.rows)

    def _factor(self, node: ast.Call) -> Labels:
        """`C(x)`, with `levels=[...]` or `contr.treatment(base)` to choose the baseline."""
        factor = as_labels(self._visit(node.args[0]))
        options = {given.arg: given.value for given in node.keywords}
        options |= dict(zip(["contrasts", None], node.args[1:], strict=False))
        first = self._constant(options.pop("levels")) if "levels" in options else None
        if first is not None and (others := [x for x in factor.used().labels if x not in first]):
            raise ValueError(f"the levels {listing(others)} are not listed")
        match options.pop("contrasts", None):
            case ast.Call(func, args, keywords) if dotted(func) in _TREATMENT:
                base = [self._constant(arg) for arg in [*args, *(k.value for k in keywords)]]
                first = [*base[:1], *(first or [])]
                if base and self.whole and base[0] not in factor.used().labels:
                    raise ValueError(f"no row has the baseline {base[0]!r}")
            case None if not options:
                pass
            case _:
                raise TypeError("C() takes only levels=[...] and contr.treatment(baseline)")
        if not first:
            return factor
        place = {label: k for k, label in reversed(list(enumerate(first)))}
        order = sorted(
            range(len(factor.labels)), key=lambda k: place.get(factor.labels[k], len(first))
        )
        return replace(factor.rearranged(order), ordered=True)
