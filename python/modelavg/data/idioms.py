"""Expressions that mean something else here than in R or patsy, or than they seem to."""

import ast
import re
from collections.abc import Collection, Container

from modelavg.data.syntax import dotted, parse
from modelavg.errors import InputError

_ADVICE = {
    "factor as.factor as_factor ordered as.ordered as.character pd.Categorical": "Write C(g).",
    "relevel": "Write C(g, contr.treatment('base')).",
    "cbind": "Make the successes the response, and pass their sum with the failures as trials=.",
    "Surv": "Make the time the response, and pass family='cox' with event= and any entry=.",
    "weights": "Leave it out, and pass the column as weights=.",
    "strata": "Pass the column as strata=.",
    "cluster": "Leave it out, and pass the column as cluster=.",
    "ns rcs pspline": "Write cr(x, df=4, constraints='center') for a natural spline.",
    "s te ti lo": "Write cr(x, df=4, constraints='center') for a spline, or pass smooth=.",
    "ifelse if_else": "Write where(condition, a, b).",
    "pmin min": "Write minimum(a, b).",
    "pmax max": "Write maximum(a, b).",
    "power pow square": "Write I(x ** 2).",
    "ln": "Write log(x).",
    "asinh": "Write arcsinh(x).",
    "ceiling": "Write ceil(x).",
    "as.numeric as.integer as.double float int": "Leave it out: booleans count as 0 and 1.",
    "i": "Write C(year, contr.treatment(ref)):x.",
    "interaction": "Write a:b.",
    "c": "Write a list, such as [1, 2].",
    "mean sd std": "Write center(x) or scale(x), which keep the training rows' values.",
    "cut pd.cut pd.qcut lag lead diff is.na isnan": "Compute it as a column first.",
}
_FUNCTIONS = {name: advice for names, advice in _ADVICE.items() for name in names.split()}
_CONSTANTS = {"TRUE": "True", "FALSE": "False", "NULL": "None"}
_OPERATORS = {
    "%in%": "Write g in ['a', 'b'].",
    "%%": "Write %.",
    "%/%": "Write //.",
    "&&": "Write &, with each comparison in brackets.",
    "||": "Write |, with each comparison in brackets.",
    "$": "Write the column's name alone, in backticks if the $ is part of it.",
    "!": "Write ~ for not, and != for unequal.",
}
_TREATMENT = ("contr.treatment", "Treatment")


def advice_on_operators(text: str) -> str:
    """What to write for any of R's spellings in some text that could not be parsed."""
    for name in re.findall(r"([\w.]+)\(", text):
        if name in _FUNCTIONS and "." in name:
            return f" There is no {name}() here. {_FUNCTIONS[name]}"
    text = text.replace("!=", "")
    return next((f" {advice}" for mark, advice in _OPERATORS.items() if mark in text), "")


def _advice_on_call(call: ast.Call, own: Collection[str], columns: Container[str]) -> str | None:
    name = (dotted(call.func) or "").removeprefix("np.").removeprefix("numpy.")
    if name in own:
        return None
    if name in _FUNCTIONS:
        return f"There is no {name}() here. {_FUNCTIONS[name]}"
    if name.rpartition(".")[0] in columns:
        return "A formula cannot call a column's methods. Compute it as a column first."
    contrasts = [*call.args[1:2], *(k.value for k in call.keywords if k.arg == "contrasts")]
    if name == "C" and contrasts:
        given = contrasts[0]
        if not (isinstance(given, ast.Call) and dotted(given.func) in _TREATMENT):
            return (
                "Factors have treatment contrasts only: write C(g), or "
                "C(g, contr.treatment('base')). Predictions are the same under any contrasts."
            )
    return None


def _advice(node: ast.AST, own: Collection[str], columns: Container[str]) -> str | None:
    match node:
        case ast.Call():
            return _advice_on_call(node, own, columns)
        case ast.BinOp(op=ast.BitXor()):
            return "Write a power with **, as in I(x ** 2)."
        case ast.Name(name) if name in _CONSTANTS and name not in columns:
            return f"Write {_CONSTANTS[name]} for {name}."
        case ast.Compare(left, _, rights) if any(
            isinstance(side, ast.BinOp) and isinstance(side.op, ast.BitAnd | ast.BitOr)
            for side in (left, *rights)
        ):
            return (
                "& and | bind more tightly than a comparison, so put each comparison in "
                "brackets, as in I((a > 1) & (b > 0))."
            )
    return None


def check_expression(text: str, own: Collection[str], columns: Container[str]) -> None:
    """Refuse a foreign or misleading expression. `own` are the caller's functions."""
    for node in ast.walk(parse(text)):
        if (advice := _advice(node, own, columns)) is not None:
            raise InputError(f"The formula has {text!r}. {advice}")
