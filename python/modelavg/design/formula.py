"""A formula's response, terms and offsets. formulaic parses it, and evaluates nothing."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from modelavg import limits
from modelavg.design.expression import columns_in, hide, hide_quoted, parse, reveal
from modelavg.errors import InputError, LimitError, ModelAvgError

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_DOT = re.compile(r"(?<![\w.'\"])\.(?![\w.'\"])")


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


def _count_terms(tree: Any, columns: int) -> float:
    """An upper bound on the products that expanding a formula goes through."""
    total, pending = 0.0, [tree]
    while pending:
        node = pending.pop()
        symbol = getattr(getattr(node, "operator", None), "symbol", None)
        if symbol is None or symbol == ".":
            total += columns if symbol else 1
        elif symbol in ("**", "^"):
            power = str(getattr(node.args[1], "token", ""))
            total += max(_count_terms(node.args[0], columns), 1.5) ** min(
                int(power) if power.isdigit() else 1, 40
            )
        elif symbol in ("*", ":"):
            left, right = (_count_terms(arg, columns) for arg in node.args)
            total += left * right + (left + right) * (symbol == "*")
        else:
            pending.extend(node.args)
    return total


def _source(factor: Any) -> Source:
    if factor.eval_method.value == "literal":
        raise InputError(
            f"The number {factor.expr} cannot be part of a term. Write I(2 * x) to scale x."
        )
    is_column = factor.eval_method.value == "lookup"
    return Source(reveal(factor.expr, "" if is_column else "`"), is_column)


def _expand(text: str, available: tuple[str, ...]) -> Any:
    import formulaic
    from formulaic.errors import FormulaicError
    from formulaic.parser import DefaultFormulaParser

    try:
        hidden = hide_quoted(text)
        if "*" in hidden or "^" in hidden or ":" in hidden:
            count = _count_terms(DefaultFormulaParser().get_ast(hidden), len(available))
            if count > limits.TERMS:
                raise LimitError(
                    f"The formula expands to about {count:.3g} products, and the limit is "
                    f"{limits.TERMS:,}. Use interactions of lower order, or fewer columns."
                )
        names = [name if name.isidentifier() else hide(name) for name in available]
        return formulaic.Formula(hidden, _context={"__formulaic_variables_available__": names})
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
        raise InputError(f"Cannot parse the formula {text!r}: {reason}") from None


@lru_cache(maxsize=64)
def _read(text: str, available: tuple[str, ...]) -> Formula:
    parsed = _expand(text, available)
    left, right = (getattr(parsed, side, ()) for side in ("lhs", "rhs"))
    if (
        isinstance(left, tuple)
        or isinstance(right, tuple)
        or len(left) != 1
        or len(left[0].factors) != 1
    ):
        raise InputError(
            f"A formula has one response and one list of terms, as in 'y ~ a + b', not {text!r}."
        )
    if not any(str(term) == "1" for term in parsed.rhs):
        raise InputError("Every candidate has an intercept. Remove the '0 +' or '- 1'.")
    terms, offsets = {}, []
    for term in (term for term in parsed.rhs if str(term) != "1"):
        sources = tuple(dict.fromkeys(map(_source, term.factors)))
        if not any(s.text.startswith("offset(") and not s.is_column for s in sources):
            terms[frozenset(sources)] = sources
        elif len(sources) > 1 or not sources[0].text.endswith(")"):
            raise InputError("offset() must be a term of its own.")
        else:
            offsets.append(Source(sources[0].text.removeprefix("offset(")[:-1], False))
    return Formula(
        _source(parsed.lhs[0].factors[0]), tuple(terms.values()), tuple(offsets), bool(available)
    )


def read_formula(text: str, names: tuple[str, ...], reserved: set[str]) -> Formula:
    """Parse a formula. A dot stands for all `names` but those `reserved` or already in use as
    the response or an offset."""
    if not isinstance(text, str):
        raise InputError(
            f"The formula must be text such as 'y ~ a + b', not {type(text).__name__}."
        )
    if not _DOT.search(hide_quoted(text)):
        return _read(text, ())
    first = _read(text, tuple(name for name in names if name not in reserved)[:1] or ("_",))
    reserved = reserved.union(*(source.columns() for source in (first.response, *first.offsets)))
    return _read(text, tuple(name for name in names if name not in reserved))
