"""Evaluates the expressions in a formula without running them as Python."""

import ast
import keyword
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.design import functions
from modelavg.design.transforms import TRANSFORMS
from modelavg.design.values import Basis, Column, Labels, as_floats, as_labels, as_numbers
from modelavg.errors import InputError, ModelAvgError, listing, unknown

_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")
_DOTTED = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])([^\W\d]\w*(?:\.\w+)*\.\d[\w.]*)""")
_HIDDEN = re.compile(r"_hidden_([0-9a-f]*)_")
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.BitAnd: np.logical_and,
    ast.BitOr: np.logical_or,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
}
_SIGNS: dict[type, Callable[[Any], Any]] = {
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.Invert: np.logical_not,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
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


def hide(name: str) -> str:
    """An identifier that stands for any column name."""
    return f"_hidden_{name.encode(errors='surrogatepass').hex()}_"


def quoted(name: str) -> str:
    """A column's name as an expression must write it."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def hide_quoted(text: str) -> str:
    """Replace each name in backticks, or with a digit after a dot, by an identifier."""
    for pattern in (_QUOTED, _DOTTED):
        text = pattern.sub(lambda match: match[1] or hide(match[2]), text)
    return text


def reveal(text: str, quote: str = "`") -> str:
    """Undo `hide`."""
    return _HIDDEN.sub(
        lambda m: quote + bytes.fromhex(m[1]).decode(errors="surrogatepass") + quote, text
    )


@lru_cache(maxsize=1024)
def parse(text: str) -> ast.expr:
    """The syntax tree of an expression."""
    try:
        return ast.parse(hide_quoted(text), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{text!r} is not a valid expression: {error}.") from None


def spelling(node: ast.expr) -> str:
    """An expression as this version of Python spells it."""
    return reveal(ast.unparse(node))


def _dotted(node: ast.expr) -> str | None:
    """A name, with any dots in it: they never reach an attribute."""
    if isinstance(node, ast.Attribute):
        return (left := _dotted(node.value)) and f"{left}.{node.attr}"
    return reveal(node.id, "") if isinstance(node, ast.Name) else None


def _column_name(node: ast.expr) -> str | None:
    match node:
        case ast.Call(func=ast.Name("Q"), args=[ast.Constant(str(name))]):
            return name
    return _dotted(node)


def columns_in(node: ast.AST) -> Iterator[str]:
    """The columns that an expression reads."""
    if isinstance(node, ast.expr) and (name := _column_name(node)) is not None:
        yield name
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func):
            yield from columns_in(child)


def calls_in(text: str) -> set[str]:
    """The functions that an expression calls."""
    return {_dotted(n.func) or "" for n in ast.walk(parse(text)) if isinstance(n, ast.Call)}


@dataclass
class Scope:
    """The rows and functions that expressions may use."""

    column: Callable[[str], Column]
    rows: int
    positions: Ints | None
    """Each row's position in the input."""
    extra: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    """The caller's own functions."""
    states: dict[str, Any] = field(default_factory=dict)
    """What each stateful call learned. Those that are absent learn from these rows."""
    frequency: Floats | None = None
    whole: bool = True
    """Whether these are all the training rows, so that a level that the formula names must be
    among them."""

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

    def _number(self, node: ast.expr) -> Any:
        value = self._visit(node)
        if isinstance(value, Basis | list) or value is None:
            raise TypeError(f"{spelling(node)} is not a single column or number")
        return (
            as_numbers(value, spelling(node))
            if isinstance(value, Labels)
            else as_floats(value, "A value")
        )

    def _visit(self, node: ast.expr) -> Any:
        if (name := _column_name(node)) is not None:
            return self.column(name)
        match node:
            case ast.Constant(value) if value is None or isinstance(value, str | int | float):
                return value
            case ast.List(items) | ast.Tuple(items):
                return [self._constant(item) for item in items]
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._number(left), self._number(right))
            case ast.BoolOp(op, parts):
                return _ARITHMETIC[type(op)].reduce(np.broadcast_arrays(*map(self._number, parts)))  # type: ignore[attr-defined]
            case ast.UnaryOp(op, operand):
                return _SIGNS[type(op)](self._number(operand))
            case ast.Compare(left, ops, rights) if all(type(op) in _COMPARISONS for op in ops):
                pairs = zip(ops, [left, *rights], rights, strict=False)
                return np.logical_and.reduce([self._compare(*pair) for pair in pairs])
            case ast.Call(func) if (name := _dotted(func)) is not None:
                return self._call(name, node)
        raise InputError(
            f"{spelling(node)!r} is not allowed in a formula, which may use only "
            "columns, arithmetic, comparisons and the listed functions."
        )

    def _constant(self, node: ast.expr) -> Any:
        if any(columns_in(node)):
            raise TypeError(f"{spelling(node)} must be a constant")
        value = self._visit(node)
        return value.item() if isinstance(value, np.generic) else value

    def _compare(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Any:
        compare, sides = _COMPARISONS[type(op)], [self._visit(left), self._visit(right)]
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
        known = {str(label) for side in sides if isinstance(side, Labels) for label in side.labels}
        for side in (side for side in sides if self.whole and not isinstance(side, Labels)):
            if absent := set(np.atleast_1d(side).tolist()) - known:
                raise ValueError(f"no row has the level {listing(sorted(absent))}")
        texts = [
            np.array([*map(str, s.labels)])[s.codes] if isinstance(s, Labels) else s for s in sides
        ]
        return compare(*texts)

    def _call(self, name: str, node: ast.Call) -> Any:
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
                raise TypeError(f"{name}() takes {arity} argument{'s' * (arity > 1)}")
            return function(*map(self._number, node.args))
        if name in TRANSFORMS and node.args:
            return self._transform(name, node)
        if name in (*functions.SPECIAL, *TRANSFORMS):
            raise TypeError(f"{name}() is used wrongly here")
        known = [*functions.ELEMENTWISE, *TRANSFORMS, *functions.SPECIAL, *self.extra]
        raise InputError(f"{unknown('function', name, known)} Pass your own through functions=.")

    def _transform(self, name: str, node: ast.Call) -> Floats | Basis:
        transform, x = TRANSFORMS[name], self._number(node.args[0])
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

    def _call_extra(self, name: str, node: ast.Call) -> Any:
        from modelavg.design.frames import per_row

        def argument(node: ast.expr) -> Any:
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
            case ast.Call(func, args, keywords) if _dotted(func) in _TREATMENT:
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
        labels = sorted(
            factor.labels, key=lambda label: first.index(label) if label in first else len(first)
        )
        position = {label: code for code, label in enumerate(labels)}
        return Labels(
            np.array([position[x] for x in factor.labels], dtype=np.intp)[factor.codes],
            labels,
            True,
        )
