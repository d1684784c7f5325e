"""The response, and the other values that each row has beside its covariates.

What a response may be is for its likelihood to say, through `ResponseRules`.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple, Protocol

import numpy as np

from modelavg import limits
from modelavg._types import Flags, Floats, Ints, Label
from modelavg.data.risk_sets import RiskSets
from modelavg.data.values import Column, Labels, as_numbers, refuse_rows
from modelavg.errors import InputError, listing

_LARGEST = 1e150
"""The square of a larger response would overflow."""


class Bounds(NamedTuple):
    """The responses that a mean can approach and never reach, such as a count of zero. A fit needs
    some rows away from each."""

    lower: float = -math.inf
    upper: float = math.inf


@dataclass(frozen=True)
class Response:
    """The used rows' response, in arrays that the caller cannot change."""

    name: str
    y: Floats
    """For binomial data, the proportion of successes; for survival data, the event indicator."""
    bounds: Bounds
    offset: Floats | None
    frequency: Floats | None
    trials: Floats | None
    weights: Floats | None
    """Over their mean in the whole table."""
    success: Label | None = None
    """The label that counts as a success, where the response has two."""
    risk_sets: RiskSets | None = None

    def offsets(self) -> Floats:
        """Each row's offset."""
        return np.zeros(len(self.y)) if self.offset is None else self.offset

    def copies(self) -> Floats:
        """Each row's frequency."""
        return np.ones(len(self.y)) if self.frequency is None else self.frequency

    def weighted_copies(self) -> Floats:
        """Each row's frequency times its weight."""
        return self.copies() * self.weights_or_ones()

    def weight_of_copy(self) -> Floats:
        """What multiplies the loss of one copy of each row."""
        return self.trials_or_ones() * self.weights_or_ones()

    def trials_or_ones(self) -> Floats:
        """Each row's trials."""
        return np.ones(len(self.y)) if self.trials is None else self.trials

    def weights_or_ones(self) -> Floats:
        """Each row's weight."""
        return np.ones(len(self.y)) if self.weights is None else self.weights


class Extent(NamedTuple):
    """What must be known of a whole response before it is fitted. Those of partitions merge."""

    least: float
    most: float
    least_positive: float
    is_whole: bool
    has_offset: bool
    has_weights: bool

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
            has_weights=response.weights is not None,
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
            has_weights=any(part.has_weights for part in parts),
            has_trials=any(part.has_trials for part in parts),
        )


class TotalWeight(NamedTuple):
    """What the mean weight of some rows is made of."""

    weight: float
    observations: float


def mean_weight(parts: Collection[TotalWeight]) -> float:
    """That of all the parts' observations."""
    return sum(part.weight for part in parts) / sum(part.observations for part in parts)


@dataclass(frozen=True)
class RowData:
    """The options that have a value for each row."""

    numbers: dict[str, Floats] = field(default_factory=dict)
    """By the option's name."""
    strata: Labels | None = None

    def columns(self) -> dict[str, Column]:
        """All of them, by name."""
        return {**self.numbers} if self.strata is None else {**self.numbers, "strata": self.strata}

    def total_weight(self) -> TotalWeight:
        """That of rows which have weights."""
        weights = self.numbers["weights"]
        frequency = self.numbers.get("frequency", np.ones(len(weights)))
        return TotalWeight(float(frequency @ weights), float(frequency.sum()))

    def take(self, rows: Ints | None) -> "RowData":
        """Those of some rows, or of all."""
        if rows is None:
            return self
        numbers = {option: values[rows] for option, values in self.numbers.items()}
        return RowData(numbers, None if self.strata is None else self.strata[rows])


def _are_two_words(labels: list[Label]) -> bool:
    return len(labels) == 2 and all(isinstance(x, str) and x[:1].isalpha() for x in labels)


class GivenResponse(NamedTuple):
    """The response of the used rows, before a likelihood has checked it."""

    name: str
    column: Column
    offset: Floats | None
    row_data: RowData
    used: Ints | None
    """The rows' positions in the input, unless all are used."""
    labels: list[Label] | None = None
    """For a partition, the labels of the whole table's response."""
    mean_weight: float | None = None
    """For a partition, that of the whole table."""

    @property
    def called(self) -> str:
        """How a message begins."""
        return f"The response {self.name!r}"

    def refuse(self, bad: Flags, values: Floats, remedy: str) -> None:
        """Raise for the first bad row."""
        refuse_rows(bad, values, self.used, self.called, remedy)

    def numbers(self) -> Floats:
        """A copy of it, if it is finite numbers."""
        if isinstance(self.column, Labels) and _are_two_words(words := self.column.used().labels):
            raise InputError(
                f"{self.called} has the labels {listing(words)}. Use family='binomial'."
            )
        y = np.array(as_numbers(self.column, self.called))
        if not -_LARGEST < y.min() <= y.max() < _LARGEST:
            self.refuse(~(np.abs(y) < _LARGEST), y, "It must be finite, and below 1e150 in size.")
        return y

    def numbers_of(self, option: str) -> Floats | None:
        """A copy of an option's values, if it was given."""
        values = self.row_data.numbers.get(option)
        return None if values is None else values.copy()

    def response(
        self,
        y: Floats,
        bounds: Bounds,
        success: Label | None = None,
        risk_sets: RiskSets | None = None,
    ) -> Response:
        """The response that a likelihood has made of it."""
        frequency = self.numbers_of("frequency")
        trials = self.numbers_of("trials")
        return Response(
            self.name,
            y,
            bounds,
            self.offset,
            frequency,
            trials,
            self._weights(),
            success,
            risk_sets,
        )

    def _weights(self) -> Floats | None:
        if (given := self.row_data.numbers.get("weights")) is None:
            return None
        refuse_rows(given > _LARGEST, given, self.used, "weights", "Use smaller numbers.")
        weights = given / (self.mean_weight or mean_weight([self.row_data.total_weight()]))
        refuse_rows(
            weights < limits.SMALLEST_WEIGHT,
            given,
            self.used,
            "weights",
            f"That is under {limits.SMALLEST_WEIGHT:g} of the mean, and lost in rounding. "
            "Make it zero.",
        )
        return weights


class ResponseRules(Protocol):
    """What reading rows needs of a likelihood."""

    @property
    def largest_offset(self) -> float:
        """The size beyond which an offset is taken for a mistake."""

    def read_response(self, given: GivenResponse) -> Response:
        """Check the response of the used rows."""

    def check_varies(self, name: str, extent: Extent) -> None:
        """Refuse a response from which nothing can be learned."""


def nothing_to_model(what: str, value: float) -> InputError:
    """The refusal of a response that has one value."""
    shown = "zero" if value == 0 else f"{value:g}"
    return InputError(f"{what} is {shown} in every row used, so there is nothing to model.")


def check_size(values: Floats, rows: Ints | None, name: str, skip: Flags | None = None) -> None:
    """Refuse an exposure, frequency, weight or count that is negative or not finite."""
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
    offsets: list[Floats | None], exposure: Floats | None, rows: Ints | None, largest: float
) -> Floats | None:
    """The sum of the offsets, which may be of the size `largest`, and the log of the exposure."""
    total = None
    if given := [offset for offset in offsets if offset is not None]:
        total = np.sum(given, axis=0)
        refuse_rows(~np.isfinite(total), total, rows, "The offset", "It must be finite.")
        refuse_rows(
            np.abs(total) > largest,
            total,
            rows,
            "The offset",
            "An offset is on the scale of the link. If these are exposures, pass them as "
            "exposure=, or take their log.",
        )
    if exposure is None:
        return total
    with np.errstate(divide="ignore"):
        logs = np.log(exposure)
    is_extreme = (np.abs(logs) > limits.LARGEST_OFFSET) & (exposure > 0)
    refuse_rows(is_extreme, exposure, rows, "exposure", "Express it in units nearer to one.")
    return logs if total is None else total + logs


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


def outcomes(y: Labels) -> list[Label]:
    """The labels of a binomial response, the success last. Case plays no part in their order."""
    labels = y.used().labels
    if y.ordered:
        return labels
    return sorted(labels, key=lambda x: (True, x.casefold()) if isinstance(x, str) else (False, x))
