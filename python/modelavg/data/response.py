"""Checks on the response and on what stands beside it in each row."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from modelavg import limits
from modelavg._types import Flags, Floats, Ints
from modelavg.data.factors import check_spellings, find_levels
from modelavg.data.risk_sets import RiskSets
from modelavg.data.values import Column, Labels, as_numbers, refuse_rows
from modelavg.errors import InputError, listing
from modelavg.families import BINOMIAL, COX, GAUSSIAN, POISSON, Family

_SUITS = {"exposure": POISSON, "trials": BINOMIAL, "event": COX, "entry": COX, "strata": COX}


@dataclass(frozen=True)
class Response:
    """The used rows' response, in arrays that the caller cannot change."""

    name: str
    y: Floats
    """For binomial data, the proportion of successes; for survival data, the event indicator."""
    offset: Floats | None
    frequency: Floats | None
    trials: Floats | None
    success: Any = None
    """The label that counts as a success, where the response has two."""
    risk_sets: RiskSets | None = None


@dataclass(frozen=True)
class Extent:
    """What must be known of a whole response before it is fitted. Those of partitions merge."""

    least: float
    most: float
    least_positive: float
    is_whole: bool
    has_offset: bool
    has_trials: bool
    """Whether any row has more than one trial."""

    @classmethod
    def of(cls, response: Response) -> "Extent":
        """That of some rows."""
        y = response.y
        is_whole = bool((y == np.floor(y)).all())
        return cls(
            least=float(y.min()),
            most=float(y.max()),
            least_positive=float(np.where(y > 0, y, np.inf).min()),
            is_whole=is_whole,
            has_offset=response.offset is not None,
            has_trials=response.trials is not None and bool(response.trials.max() > 1),
        )

    @classmethod
    def merged(cls, parts: Collection["Extent"]) -> "Extent":
        """That of all the parts' rows."""
        return cls(
            least=min(part.least for part in parts),
            most=max(part.most for part in parts),
            least_positive=min(part.least_positive for part in parts),
            is_whole=all(part.is_whole for part in parts),
            has_offset=any(part.has_offset for part in parts),
            has_trials=any(part.has_trials for part in parts),
        )


def check_suits(family: Family, option: str) -> None:
    """Refuse an option that belongs to another family."""
    if _SUITS.get(option, family) is not family:
        raise InputError(f"{option}= is for the {_SUITS[option].name} family, not {family.name}.")


def check_options(family: Family, given: Collection[str]) -> None:
    """Refuse options with a value for each row that do not fit the family."""
    for option in given:
        check_suits(family, option)
    if family is COX and "event" not in given:
        raise InputError(
            "family='cox' needs event=, which is 1 where the response is the time of an event."
        )


def check_size(values: Floats, rows: Ints | None, name: str, skip: Flags | None = None) -> None:
    """Refuse an exposure, frequency or count that is negative or not finite."""
    if not (values.min(initial=0) >= 0 and values.max(initial=0) < np.inf):
        bad = ~((values >= 0) & (values < np.inf))
        refuse_rows(
            bad if skip is None else bad & ~skip,
            values,
            rows,
            name,
            "It must be finite and not negative.",
        )


def empty_rows(y: Column, size: Floats, option: str, skip: Flags | None) -> Flags:
    """The rows of zero exposure or trials, which must have no events."""
    empty = size == 0 if skip is None else (size == 0) & ~skip
    if empty.any():
        refuse_rows(
            empty & (as_numbers(y, "The response") != 0),
            size,
            None,
            option,
            "That row has events, which is impossible. Mend or drop it.",
        )
    return empty


def total_offset(
    family: Family, offsets: list[Floats | None], exposure: Floats | None, rows: Ints | None
) -> Floats | None:
    """The sum of the offsets and the log of the exposure."""
    parts = [offset for offset in offsets if offset is not None]
    if parts:
        parts = [np.sum(parts, axis=0)]
        refuse_rows(~np.isfinite(parts[0]), parts[0], rows, "The offset", "It must be finite.")
        if family is not GAUSSIAN:
            refuse_rows(
                np.abs(parts[0]) > limits.LARGEST_OFFSET,
                parts[0],
                rows,
                "The offset",
                "An offset is on the scale of the link. If these are exposures, pass them as "
                "exposure=, or take their log.",
            )
    if exposure is not None:
        with np.errstate(divide="ignore"):
            parts.append(np.log(exposure))
        refuse_rows(
            (np.abs(parts[-1]) > limits.LARGEST_OFFSET) & (exposure > 0),
            exposure,
            rows,
            "exposure",
            "Express it in units nearer to one.",
        )
    return None if not parts else parts[0] if len(parts) == 1 else parts[0] + parts[1]


def check_given_once(offsets: list[Floats | None], exposure: Floats | None) -> None:
    """Refuse an exposure that is given in two ways, which would count it twice."""
    parts = [*offsets, None if exposure is None else np.log(exposure)]
    for a, b in combinations([part for part in parts if part is not None], 2):
        # A constant apart, as in other units, they would still be the same exposure.
        if np.ptp(a - b) < 1e-3 * np.ptp(a):
            raise InputError(
                "The same exposure is given twice, and would count twice. Use only one of "
                "exposure=, offset= and the formula's offset()."
            )


def outcomes(y: Labels) -> list[Any]:
    """The labels of a binomial response, the success last. Case plays no part in their order."""
    labels = y.used().labels
    if y.ordered:
        return labels
    return sorted(labels, key=lambda x: (True, x.casefold()) if isinstance(x, str) else (False, x))


def _proportions(
    name: str, y: Column, trials: Floats | None, rows: Ints | None, labels: list[Any] | None
) -> tuple[Floats, Any]:
    if isinstance(y, Labels) and trials is None:
        labels = labels or outcomes(y)
        check_spellings(name, labels)
        if len(labels) != 2:
            raise InputError(
                f"{name} has the labels {listing(labels)}, but a binomial one needs two."
            )
        return find_levels(name, y, labels, rows).astype(np.float64), labels[1]
    counts = as_numbers(y, name)
    most = 1.0 if trials is None else trials
    refuse_rows(
        ~((counts >= 0) & (counts <= most) & (counts == np.floor(counts))),
        counts,
        rows,
        name,
        "A binomial response is 0 or 1, two labels, or whole successes up to trials=.",
    )
    if trials is not None:
        refuse_rows(
            trials != np.floor(trials), trials, rows, "trials", "It must be a whole number."
        )
    return counts / most, None


def _are_two_words(labels: list[Any]) -> bool:
    return len(labels) == 2 and all(isinstance(x, str) and x[:1].isalpha() for x in labels)


def read_response(
    family: Family,
    name: str,
    column: Column,
    offset: Floats | None,
    beside: dict[str, Any],
    rows: Ints | None,
    labels: list[Any] | None = None,
) -> Response:
    """Check the response of the used rows against its family."""
    called, success, risk_sets = f"The response {name!r}", None, None
    frequency, trials = (
        beside[option].copy() if option in beside else None for option in ("frequency", "trials")
    )
    if family is BINOMIAL:
        y, success = _proportions(called, column, trials, rows, labels)
    elif isinstance(column, Labels) and _are_two_words(words := column.used().labels):
        raise InputError(f"{called} has the labels {listing(words)}. Use family='binomial'.")
    else:
        y = np.array(as_numbers(column, called))
    least, most = y.min(), y.max()
    if not -1e150 < least <= most < 1e150:
        refuse_rows(
            ~(np.abs(y) < 1e150), y, rows, called, "It must be finite, and below 1e150 in size."
        )
    if family is POISSON and not 0 <= least <= most <= limits.LARGEST_COUNT:
        refuse_rows(
            y < 0,
            y,
            rows,
            called,
            "Counts cannot be negative. If this is a code for a missing value, make it missing.",
        )
        refuse_rows(
            y > limits.LARGEST_COUNT,
            y,
            rows,
            called,
            f"Counts must be at most {limits.LARGEST_COUNT:g}. Use larger units.",
        )
    if family is COX:
        if frequency is not None:
            refuse_rows(
                frequency % 1 != 0,
                frequency,
                rows,
                "frequency",
                "Efron's rule for ties needs whole frequencies.",
            )
        strata = beside["strata"].used() if "strata" in beside else None
        risk_sets, y = (
            RiskSets.of(y, beside["event"], beside.get("entry"), strata, rows),
            beside["event"].copy(),
        )
    return Response(name, y, offset, frequency, trials, success, risk_sets)


def check_varies(family: Family, name: str, extent: Extent) -> None:
    """Refuse a response from which nothing can be learned."""
    least, most = extent.least, extent.most
    if family is POISSON and 0 < most < limits.SMALLEST_AMOUNT:
        raise InputError(f"The response {name!r} is at most {most:g}. Use smaller units.")
    at_bound = {POISSON: most == 0, COX: most == 0, BINOMIAL: most == 0 or least == 1}
    if at_bound.get(family, least == most and not extent.has_offset):
        what = "event" if family is COX else f"The response {name!r}"
        raise InputError(
            f"{what} is {'zero' if most == 0 else f'{most:g}'} in every row used, "
            "so there is nothing to model."
        )
