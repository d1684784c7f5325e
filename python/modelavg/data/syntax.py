"""How the expressions in a formula are spelled and parsed, whatever their columns are named."""

import ast
import keyword
import re
from collections.abc import Iterator
from functools import lru_cache

from modelavg.errors import InputError

_QUOTED = re.compile(r"""("[^"]*"|'[^']*')|`([^`]*)`""")
_DOTTED = re.compile(r"""("[^"]*"|'[^']*')|(?<![\w.])([^\W\d]\w*(?:\.\w+)*\.\d[\w.]*)""")
_HIDDEN = re.compile(r"_hidden_([0-9a-f]*)_")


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


def dotted(node: ast.expr) -> str | None:
    """A name, with any dots in it: they never reach an attribute."""
    if isinstance(node, ast.Attribute):
        return (left := dotted(node.value)) and f"{left}.{node.attr}"
    return reveal(node.id, "") if isinstance(node, ast.Name) else None


def column_name(node: ast.expr) -> str | None:
    """The column that a node stands for, if it is one."""
    match node:
        case ast.Call(func=ast.Name("Q"), args=[ast.Constant(str(name))]):
            return name
    return dotted(node)


def columns_in(node: ast.AST) -> Iterator[str]:
    """The columns that an expression reads."""
    if isinstance(node, ast.expr) and (name := column_name(node)) is not None:
        yield name
        return
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func):
            yield from columns_in(child)


def calls_in(text: str) -> set[str]:
    """The functions that an expression calls."""
    return {dotted(n.func) or "" for n in ast.walk(parse(text)) if isinstance(n, ast.Call)}
