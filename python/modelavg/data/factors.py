"""A factor's levels: checking them when they are learned, and finding them in new rows."""

import re
import unicodedata

import numpy as np

from modelavg import limits
from modelavg._lazy import lazy
from modelavg._types import Ints, Label
from modelavg.data.syntax import quoted
from modelavg.data.values import Labels
from modelavg.errors import DatesAsText, InputError, LimitError, NumbersAsText, UnseenLevel, listing

_NUMBER_LIKE = re.compile(
    r"[\s('+\-\u2212$£€¥]*(USD|EUR|GBP|CHF)?\s*[.,]?\d[\d.,'\u2019\s]*([eE][+-]?\d+)?"
    r"\s*[%$£€)\-]?\s*"
)
_WITH_UNIT = re.compile(r"\s*[+-]?\d[\d.,]*\s*((?:[^\W\d]|°)[^\d]*\d?)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_LIKE = re.compile(
    r"\s*(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d{4}|\d\d?/\d\d?/\d\d"
    rf"|\d\d?[- ]?{_MONTH}[- ,]*\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})([ T]\d\d?:\d\d.*)?\s*",
    re.IGNORECASE,
)
_FEW_CODES = 20
"""Up to this many labels of digits alone may be meant as codes."""

_FEW_CLASSES = 12
"""Up to this many labels such as '2 doors' are classes. More of them are measurements."""


def _spelling(label: Label) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split()).rstrip(".")


def is_alike(label: Label, other: Label) -> bool:
    """Whether two labels differ at most in case, spacing or form."""
    return _spelling(label) == _spelling(other)


def looks_like_dates(labels: list[Label]) -> bool:
    """Whether most of some labels are dates written as text."""
    return 2 * sum(bool(_DATE_LIKE.fullmatch(str(label))) for label in labels) > len(labels)


def _number_as_text(labels: list[Label], named: bool) -> Label | None:
    """A label that shows the column to be numbers misread, or None."""
    units = [match for label in labels if (match := _WITH_UNIT.fullmatch(str(label)))]
    if len(units) > max(_FEW_CLASSES, len(labels) / 2) and len({m[1] for m in units}) <= 2:
        return units[0][0]
    odd = [label for label in labels if not _NUMBER_LIKE.fullmatch(str(label))]
    are_codes = named and len(labels) <= _FEW_CODES and all(str(x).isdigit() for x in labels)
    if 2 * len(odd) > len(labels) or are_codes:
        return None
    return (odd or [x for x in labels if not str(x).replace(".", "", 1).isdigit()] or labels)[0]


def check_spellings(name: str, labels: list[Label], remedy: str = "") -> None:
    """Refuse two labels that seem to be one."""
    spellings: dict[str, Label] = {}
    for label in labels:
        if (other := spellings.setdefault(_spelling(label), label)) != label:
            raise InputError(
                f"Column {name!r} has both {other!r} and {label!r}, which differ only in case, "
                f"spacing or form. Spell them alike{remedy}."
            )


def _check_text(name: str, labels: list[Label], rows: int, named: bool) -> None:
    """Refuse a column of text that cannot be meant as a factor."""
    declared = f"C({quoted(name)})"
    remedy = f"Leave it out, or write {declared} if it is a factor."
    if looks_like_dates(labels):
        raise DatesAsText(
            f"Column {name!r} looks like dates read as text, such as {labels[0]!r}. "
            f"Convert it to dates, which count in days. {remedy}"
        )
    if (example := _number_as_text(labels, named)) is not None:
        raise NumbersAsText(
            f"Column {name!r} looks like numbers read as text, with values such as {example!r}. "
            "Convert it, without any unit, or read the file with the right decimal mark and "
            f"missing-value codes. {remedy}"
        )
    if len(labels) > max(_FEW_CODES, rows / 2):
        raise InputError(
            f"Column {name!r} has {len(labels):,} different texts in {rows:,} rows, like an "
            f"identifier. {remedy} As a fixed effect, it goes after a |."
        )
    check_spellings(name, labels, f", or write {declared} if they are two levels")


def learn_levels(name: str, factor: Labels, rows: int, named: bool) -> Labels:
    """The factor without unused levels. `named` says that it was not swept in by a dot."""
    factor = factor.used()
    if not factor.declared:
        _check_text(name, factor.labels, rows, named)
    if len(factor.labels) > limits.LEVELS:
        raise LimitError(
            f"{name!r} has {len(factor.labels):,} levels, and the limit is {limits.LEVELS:,}. "
            "Make it a fixed effect, as in 'y ~ x | firm', group its rare levels, or use it as a "
            "number."
        )
    return factor


def _value_of(label: Label) -> Label:
    """What a level is, whether it arrives as a number or as text."""
    if isinstance(label, str) and label.lower() in ("true", "false"):
        return float(label.lower() == "true")
    try:
        return float(label)
    except ValueError:
        return label


class Levels:
    """The levels that a fit has seen, ready to be found in new rows."""

    def __init__(self, levels: list[Label]) -> None:
        self._levels = levels
        # Format 1 files spell a day with its midnight.
        self._exact: dict[Label, int] = {
            x.removesuffix(" 00:00:00"): k for k, x in enumerate(levels) if isinstance(x, str)
        }
        self._exact |= {level: code for code, level in enumerate(levels)}
        self._are_all_text = all(isinstance(level, str) for level in levels)

    @lazy
    def _by_value(self) -> dict[Label, int]:
        """-1 for a value that several levels have."""
        by_value: dict[Label, int] = {}
        for code, value in enumerate(map(_value_of, self._levels)):
            by_value[value] = -1 if value in by_value else code
        return by_value

    def _code_of(self, label: Label) -> int:
        if label in self._exact:
            return self._exact[label]
        # Among levels that are text, '01' is not '1'.
        if self._are_all_text and isinstance(label, str):
            return -1
        return self._by_value.get(_value_of(label), -1)

    def find(self, name: str, factor: Labels, positions: Ints | None) -> Ints:
        """Each row's position among them. `positions` are those of the rows in the input."""
        codes = np.array(list(map(self._code_of, factor.labels)), dtype=np.intp)[factor.codes]
        if (unseen := codes < 0).any():
            first = int(unseen.argmax())
            raise UnseenLevel(
                f"{name!r} has the level {factor.labels[factor.codes[first]]!r}",
                first if positions is None else positions[first],
                f", which the fit has not seen. Its levels are {listing(self._levels)}. "
                "Recode that row or leave it out.",
            )
        return codes
