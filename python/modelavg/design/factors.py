"""A factor's levels: checking them when they are learned, and finding them in new rows."""

import re
import unicodedata
from typing import Any

import numpy as np

from modelavg import limits
from modelavg._types import Ints
from modelavg.design.expression import quoted
from modelavg.design.values import Labels
from modelavg.errors import InputError, LimitError, listing

_NUMBER_LIKE = re.compile(
    r"[\s('+\-\u2212$£€]*[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?\s*[%$£€)\-]?\s*"
)
_FEW_CODES = 20


def _spelling(label: Any) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).rstrip(".")


def learn_levels(name: str, factor: Labels, rows: int, named: bool) -> Labels:
    """The factor without unused levels. `named` says that it was not swept in by a dot."""
    factor = factor.used()
    count, labels = len(factor.labels), factor.labels
    declared = f"C({quoted(name)})"
    remedy = f"Leave it out, or write {declared} if it is a factor."
    if not factor.declared:
        odd = [label for label in labels if not _NUMBER_LIKE.fullmatch(str(label))]
        codes = named and count <= _FEW_CODES and all(str(label).isdigit() for label in labels)
        if 2 * len(odd) <= count and not codes:
            example = (
                odd or [x for x in labels if not str(x).replace(".", "", 1).isdigit()] or labels
            )[0]
            raise InputError(
                f"Column {name!r} looks like numbers read as text, "
                f"with values such as {example!r}. "
                "Convert it, or read the file with the right decimal mark and missing-value "
                f"codes. {remedy}"
            )
        if count > max(_FEW_CODES, rows / 2):
            raise InputError(
                f"Column {name!r} has {count:,} different texts in {rows:,} rows, like an "
                f"identifier. {remedy}"
            )
        spellings: dict[str, Any] = {}
        for label in labels:
            if (other := spellings.setdefault(_spelling(label), label)) != label:
                raise InputError(
                    f"Column {name!r} has both {other!r} and {label!r}, which differ only in case, "
                    "spacing or form. Spell them alike, "
                    f"or write {declared} if they are two levels."
                )
    if count > limits.LEVELS:
        raise LimitError(
            f"{name!r} has {count:,} levels, and the limit is {limits.LEVELS:,}. Leave it out, "
            "group its rare levels, or use it as a number."
        )
    return factor


def _loosely(label: Any) -> Any:
    """What a level is, whether it arrives as a number or as text."""
    if isinstance(label, str) and label.lower() in ("true", "false"):
        return float(label.lower() == "true")
    try:
        return float(label)
    except ValueError:
        return label


def find_levels(name: str, factor: Labels, levels: list[Any], positions: Ints | None) -> Ints:
    """Each row's position among the `levels` that the fit has seen."""
    exact = {level: code for code, level in enumerate(levels)}
    loose: dict[Any, int] = {}
    if not all(label in exact for label in factor.labels):
        for code, level in enumerate(levels):
            loose[_loosely(level)] = -1 if _loosely(level) in loose else code
    same_kind = {isinstance(level, str) for level in levels}
    recode = [
        exact.get(
            label,
            -1
            if same_kind == {True} and isinstance(label, str)
            else loose.get(_loosely(label), -1),
        )
        for label in factor.labels
    ]
    codes = np.array(recode, dtype=np.intp)[factor.codes]
    if (unseen := codes < 0).any():
        first = int(unseen.argmax())
        raise InputError(
            f"{name!r} has the level {factor.labels[factor.codes[first]]!r} in row "
            f"{first if positions is None else positions[first]}, which the fit has not seen. "
            f"Its levels are {listing(levels)}. Recode that row or leave it out."
        )
    return codes
