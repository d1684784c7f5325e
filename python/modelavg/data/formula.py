"""A formula's response, terms and offsets. formulaic parses it, and evaluates nothing."""

import ast
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from modelavg import limits
from modelavg.data.idioms import advice_on_operators
from modelavg.data.syntax import column_name, columns_in, hide, hide_quoted, parse, quoted, reveal
from modelavg.errors import InputError, LimitError, ModelAvgError, unknown

if TYPE_CHECKING:
    from formulaic.parser.types import ASTNode, Factor, Term


_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_RANDOM_EFFECT = re.compile(r"(?<![\w.])\(([\w\s+]*)\|\|?[^()]*\)")


@dataclass(frozen=True)
class Source:
    """A column or an expression in a term."""

    text: str
    is_column: bool

    def columns(self) -> list[str]:
        """The columns that it reads."""
        return [self.text] if self.is_column else list(columns_in(parse(self.text)))


@dataclass(frozen=True)
class Formula:
    """A parsed formula."""

    response: Source
    terms: tuple[tuple[Source, ...], ...]
    offsets: tuple[Source, ...]
    has_dot: bool
    has_intercept: bool = True
    fixed: tuple[tuple[Source, ...], ...] = ()
    """The fixed effects, after the bar: each a factor, or a combination of several."""

    def sources(self) -> list[Source]:
        """The response, the offsets, and the parts of the terms and fixed effects, each once."""
        parts = (source for term in self.terms + self.fixed for source in term)
        return list(dict.fromkeys([self.response, *self.offsets, *parts]))


def _symbol(node: "ASTNode") -> str | None:
    """The operator of a node of formulaic's syntax tree; None for a name, a call or a number."""
    return getattr(getattr(node, "operator", None), "symbol", None)


def _nodes(tree: "ASTNode") -> "Iterator[ASTNode]":
    pending = [tree]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(getattr(node, "args", ()))


def _count_terms(tree: "ASTNode", columns: int) -> float:
    """An upper bound on the products that expanding a formula goes through."""
    total = 0.0
    pending = [tree]
    while pending:
        node = pending.pop()
        symbol = _symbol(node)
        if symbol is None or symbol == ".":
            total += columns if symbol else 1
        elif symbol in ("**", "^"):
            power = str(getattr(node.args[1], "token", ""))
            total += max(_count_terms(node.args[0], columns), 1.5) ** min(
                int(power) if power.isdigit() else 1, 40
            )
        elif symbol in ("*", ":"):
            left, right = (_count_terms(arg, columns) for arg in node.args)
            total += left * right
            if symbol == "*":
                total += left + right
        else:
            pending.extend(node.args)
    return total


def _source(factor: "Factor") -> Source:
    if factor.eval_method.value == "literal":
        raise InputError(
            f"The number {factor.expr} cannot be part of a term. Write I(2 * x) to scale x."
        )
    is_column = factor.eval_method.value == "lookup"
    return Source(reveal(factor.expr, "" if is_column else "`"), is_column)


def _spelled(term: "Term") -> str:
    return ":".join(_source(factor).text for factor in term.factors)


def _check_operation(
    node: "ASTNode", context: dict[str, list[str]], names: Collection[str]
) -> None:
    """Refuse arithmetic outside I(). There the operators act on terms, and would do nothing."""
    symbol = _symbol(node)
    if symbol not in ("-", "**", "^", "*", ":"):
        return
    *left, right = (list(arg.to_terms(context=context)) for arg in node.args)
    has_dot = any(_symbol(inner) == "." for inner in _nodes(node.args[0]))
    if symbol == "-":
        present = set(left[0]) if left else set()
        for term in (term for term in right if term not in present):
            name = _spelled(term)
            is_column = _source(term.factors[0]).is_column
            if is_column and len(term.factors) == 1 and name not in names:
                raise unknown("column", name, names, " after a minus")
            if not (has_dot and name in names):
                raise InputError(
                    f"The formula takes out {name!r}, which is not among the terms before it. "
                    "For a difference, write I(a - b)."
                )
    elif len(left[0]) == 1 and not has_dot and (symbol in ("**", "^") or left[0] == right):
        name = ":".join(
            quoted(s.text) if s.is_column else s.text for s in map(_source, left[0][0].factors)
        )
        power = right[0] if symbol in ("**", "^") else 2
        raise InputError(
            f"Outside I(), {symbol} crosses terms, and {name} crossed with itself is only {name}. "
            f"For a power, write I({name}**{power})."
        )


class _Sides(NamedTuple):
    """The syntax trees of a formula's parts."""

    response: "ASTNode"
    terms: "ASTNode"
    fixed: "ASTNode | None"


def _sides(text: str) -> _Sides:
    from formulaic.parser import DefaultFormulaParser

    hidden = hide_quoted(text)
    if random := _RANDOM_EFFECT.search(hidden):
        raise InputError(
            f"{reveal(random[0])} is a random effect, and there are no mixed models here. Make the "
            "factor a fixed effect, as in 'y ~ x | site', or allow for it with cluster=."
        )
    tree = DefaultFormulaParser().get_ast(hidden)
    if _symbol(tree) != "~" or len(tree.args) != 2:
        raise InputError(
            f"A formula has one response and one list of terms, as in 'y ~ a + b', not {text!r}."
        )
    if _symbol(tree.args[0]) is not None:
        raise InputError(
            f"A formula has one response, not {text.partition('~')[0].strip()!r}. Put arithmetic "
            "in I(), as in I(y - b). For successes and failures pass trials=, and for a rate "
            "exposure=."
        )
    response, right = tree.args
    terms, fixed = right.args if _symbol(right) == "|" else (right, None)
    for node in _nodes(tree):
        if _symbol(node) == "|" and node is not right:
            raise InputError(
                "A formula has one |, before its fixed effects, as in 'y ~ a + b | firm + year'. "
                "There are no instruments here."
            )
        if _symbol(node) is None and node.kind.value == "name":
            # One column may be written with or without backticks, and must still be one term.
            node.token = hide(reveal(node.token, ""))
    return _Sides(response, terms, fixed)


def _offset(source: Source) -> Source | None:
    """What is inside a call of offset(), if it is one."""
    if source.is_column or not source.text.startswith("offset("):
        return None
    return Source(source.text.removeprefix("offset(")[:-1], False)


def _fixed_effects(tree: "ASTNode | None") -> tuple[tuple[Source, ...], ...]:
    if tree is None:
        return ()
    if odd := {_symbol(node) for node in _nodes(tree)} - {None, "+", ":"}:
        raise InputError(
            "Fixed effects are joined by + and combined by a colon, as in "
            f"'y ~ x | firm + region:year', and not by {min(map(str, odd))!r}."
        )
    effects = {}
    for term in (term for term in tree.to_terms(context={}) if str(term) != "1"):
        sources = tuple(map(_source, term.factors))
        if any(map(_offset, sources)):
            raise InputError("offset() is no fixed effect. Write it before the |.")
        effects[frozenset(sources)] = sources
    return tuple(effects.values())


def _expand(text: str, names: tuple[str, ...], reserved: frozenset[str]) -> Formula:
    left, right, after_bar = _sides(text)
    response = _source(left.to_factor())
    fixed = _fixed_effects(after_bar)
    nodes = list(_nodes(right))
    has_dot = any(_symbol(node) == "." for node in nodes)
    calls = (_source(n.to_factor()) for n in nodes if not _symbol(n) and n.kind.value == "python")
    in_use = [response, *filter(None, map(_offset, calls)), *chain(*fixed)]
    left_out = reserved.union(*(source.columns() for source in in_use))
    swept = [hide(name) for name in names if has_dot and name not in left_out]
    if (count := _count_terms(right, len(swept))) > limits.TERMS:
        raise LimitError(
            f"The formula expands to about {count:.3g} products, and the limit is "
            f"{limits.TERMS:,}. Use interactions of lower order, or fewer columns."
        )
    context = {"__formulaic_variables_available__": swept, "__formulaic_variables_used_lhs__": []}
    expanded = sorted(right.to_terms(context=context), key=lambda term: len(term.factors))
    for node in nodes:
        _check_operation(node, context, names)
    terms = {}
    offsets = []
    for term in (term for term in expanded if str(term) != "1"):
        sources = tuple(dict.fromkeys(map(_source, term.factors)))
        if not any(map(_offset, sources)):
            terms[frozenset(sources)] = sources
        elif len(sources) == 1 and (offset := _offset(sources[0])):
            offsets.append(offset)
        else:
            raise InputError("offset() must be a term of its own.")
    # Fixed effects span the intercept, so that taking it out changes nothing.
    has_intercept = bool(fixed) or any(str(term) == "1" for term in expanded)
    return Formula(response, tuple(terms.values()), tuple(offsets), has_dot, has_intercept, fixed)


@contextmanager
def _parsing(text: str) -> Iterator[None]:
    from formulaic.errors import FormulaicError

    try:
        yield
    except ModelAvgError:
        raise
    except (
        FormulaicError,
        SyntaxError,
        ValueError,
        TypeError,
        RecursionError,
        OverflowError,
    ) as error:
        reason = reveal(_COLOUR.sub("", str(error)))
        advice = advice_on_operators(hide_quoted(text))
        raise InputError(f"Cannot parse the formula {text!r}.{advice} {reason}") from None


@lru_cache(maxsize=64)
def _read(text: str, names: tuple[str, ...], reserved: frozenset[str]) -> Formula:
    with _parsing(text):
        return _expand(text, names, reserved)


def read_formula(text: str, names: tuple[str, ...], reserved: Collection[str]) -> Formula:
    """Parse a formula. A dot stands for all `names` but those `reserved` or already in use as
    the response, an offset or a fixed effect."""
    if not isinstance(text, str):
        raise InputError(
            f"The formula must be text such as 'y ~ a + b', not {type(text).__name__}."
        )
    return _read(text, names, frozenset(reserved))


@dataclass(frozen=True)
class Written:
    """The columns that a formula names, which a reader of files must know before the table."""

    columns: list[str]
    has_dot: bool
    numbers: list[str]
    """Those of the response and the offsets, and those that only arithmetic reads."""
    factors: list[str]
    """Those that stand alone in C(), or as fixed effects."""

    @classmethod
    def of(cls, text: str) -> "Written":
        """Those of a formula."""
        with _parsing(text):
            left, right, after_bar = _sides(text)
            fixed = list(chain(*_fixed_effects(after_bar)))
        response = _source(left.to_factor())
        nodes = list(_nodes(right))
        terms = [
            _source(n.to_factor()) for n in nodes if not _symbol(n) and n.kind.value != "value"
        ]
        terms += fixed
        factors = [source.text for source in fixed if source.is_column]
        labelled = []
        for source in terms:
            if source.is_column:
                labelled.append(source.text)
                continue
            for node in ast.walk(parse(source.text)):
                match node:
                    case ast.Call(ast.Name("C"), [first, *_]) if name := column_name(first):
                        factors.append(name)
        for source in (response, *terms):
            if not source.is_column and _has_label(parse(source.text)):
                labelled.extend(source.columns())
        columns = list(dict.fromkeys(name for s in (response, *terms) for name in s.columns()))
        numbers = [name for name in columns if name not in {*factors, *labelled}]
        return cls(columns, any(_symbol(node) == "." for node in nodes), numbers, factors)


def _has_label(tree: ast.expr) -> bool:
    """Whether an expression compares anything with text."""
    compared = (
        n for node in ast.walk(tree) if isinstance(node, ast.Compare) for n in ast.walk(node)
    )
    return any(isinstance(node, ast.Constant) and isinstance(node.value, str) for node in compared)
