"""The options of a fit, listed once. `fit` documents them, and the command line offers them.

This imports nothing heavy, so that `--help` is quick.
"""

from enum import Enum, auto
from typing import NamedTuple


class Takes(Enum):
    """What an option's value is."""

    WORD = auto()
    WHOLE_NUMBER = auto()
    VALUE = auto()
    """A word, a number, a list or a dict."""
    TERMS = auto()
    NUMBERS = auto()
    """A number for each row, or the column that has them."""
    LABELS = auto()
    """A label for each row, or the column that has them."""
    COMBINED_LABELS = auto()
    """The same, or several such columns."""
    NUMERIC_COLUMNS = auto()
    """The names of several."""
    OBJECT = auto()
    """Something that a command line does not pass as it is."""


class Option(NamedTuple):
    """One keyword of `fit`."""

    takes: Takes
    help: str | None = None
    is_row_data: bool = False
    """Whether it is read with the response, so that a row in which it is missing is dropped."""


OPTIONS = {
    "family": Option(
        Takes.WORD, "poisson (default), negbin, gamma, tweedie, gaussian, binomial or cox"
    ),
    "link": Option(Takes.WORD, "for binomial: logit (default), probit or cloglog"),
    "theta": Option(Takes.VALUE, "for negbin; by default it is estimated"),
    "power": Option(Takes.VALUE, "for tweedie: between 1 and 2 (default: 1.5)"),
    "method": Option(Takes.OBJECT),
    "candidates": Option(Takes.VALUE, 'auto, all, nested, or JSON such as \'[["a"], ["a", "b"]]\''),
    "keep": Option(Takes.TERMS, "a term in every candidate; repeatable"),
    "exposure": Option(Takes.NUMBERS, is_row_data=True),
    "offset": Option(Takes.NUMBERS, is_row_data=True),
    "frequency": Option(Takes.NUMBERS, is_row_data=True),
    "weights": Option(Takes.NUMBERS, "relative weights of the rows", is_row_data=True),
    "trials": Option(Takes.NUMBERS, is_row_data=True),
    "event": Option(Takes.NUMBERS, is_row_data=True),
    "entry": Option(Takes.NUMBERS, is_row_data=True),
    "strata": Option(Takes.COMBINED_LABELS, "repeatable, for combinations", is_row_data=True),
    "cluster": Option(Takes.COMBINED_LABELS, "its rows may be dependent; twice, for two ways"),
    "error_cov": Option(Takes.VALUE, "variances of measurement errors, such as '{\"x\": 0.2}'"),
    "smooth": Option(Takes.NUMBERS),
    "varying": Option(Takes.NUMERIC_COLUMNS, "its coefficient varies with --smooth; repeatable"),
    "smooth_df": Option(Takes.WHOLE_NUMBER),
    "refit": Option(Takes.WORD, "auto (default) or all"),
    "dispersion": Option(Takes.VALUE, "auto (default), a number, or pearson"),
    "focus": Option(Takes.VALUE, "a coefficient's name, or a row as JSON"),
    "folds": Option(Takes.LABELS),
    "seed": Option(Takes.WHOLE_NUMBER),
    "method_options": Option(Takes.OBJECT),
    "functions": Option(Takes.OBJECT),
    "threads": Option(Takes.WHOLE_NUMBER),
    "progress": Option(Takes.OBJECT),
}


def taking(*kinds: Takes) -> list[str]:
    """The options that take any of some kinds of value."""
    return [name for name, option in OPTIONS.items() if option.takes in kinds]
