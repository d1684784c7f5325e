"""Refusals, and the wording that they share."""

import difflib
from collections.abc import Collection, Iterable
from numbers import Integral
from typing import Self, SupportsInt


class ModelAvgError(ValueError):
    """Every refusal is one of these."""


class InputError(ModelAvgError):
    """The data, the formula or an option is wrong."""


class LimitError(ModelAvgError):
    """The job is past a documented limit."""


class EstimationError(ModelAvgError):
    """The input is valid, but what was asked for cannot be estimated from it."""


class RowError(InputError):
    """Bad input in one row, whose position in the input is `row`."""

    def __init__(self, before: str, row: SupportsInt, after: str) -> None:
        super().__init__(before, int(row), after)
        self.row = int(row)

    def __str__(self) -> str:
        before, row, after = self.args
        return f"{before} in row {row}{after}"

    def moved(self, rows: int) -> Self:
        """The same error in a table that has `rows` more rows above."""
        before, row, after = self.args
        return type(self)(before, row + rows, after)


class UnseenLevel(RowError):
    """A new row has a label that the fit has not seen."""


class UnknownColumn(InputError):
    """The table has no column of that name."""


class NumbersAsText(InputError):
    """A column that seems meant as numbers holds text."""


class DatesAsText(InputError):
    """A column that seems meant as dates holds text."""


class NoUsableCandidate(EstimationError):
    """Every candidate was excluded, for the `reason`."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"No candidate can be used: {self.reason}. Use fewer terms, or another method."


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted."""
    shown = [repr(item) for item in items]
    if len(shown) <= most:
        return ", ".join(shown)
    return f"{', '.join(shown[:most])} and {len(shown) - most:,} more"


def unknown(kind: str, name: object, known: Collection[str], where: str = "") -> InputError:
    """The error for a name that does not exist, with the nearest that does."""
    folded = {candidate.casefold(): candidate for candidate in known}
    wanted = str(name).casefold()
    near = difflib.get_close_matches(wanted, folded, n=1, cutoff=0.5)
    near = [f"c({wanted})"] if f"c({wanted})" in folded else near
    hint = f" Did you mean {folded[near[0]]!r}?" if near else ""
    error = UnknownColumn if kind == "column" else InputError
    return error(f"Unknown {kind} {name!r}{where}.{hint} The {kind}s are: {listing(known, 20)}.")


def not_on_dask(what: str) -> InputError:
    """The refusal of something that needs every row at hand."""
    return InputError(
        f"{what} does not run on a Dask table. Use a table in memory, such as a sample of it."
    )


def choice(option: str, value: object, known: Collection[str]) -> str:
    """`value`, if it is one of `known`."""
    if not isinstance(value, str) or value not in known:
        raise unknown(f"{option} value", value, known)
    return value


def whole(option: str, value: object, least: int) -> int:
    """`value`, if it is a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{option} must be a whole number of at least {least}, not {value!r}.")
    return int(value)
