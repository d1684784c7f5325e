"""Who is at risk at each event time. The times are sorted once, for all candidates."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from modelavg._types import Flags, Floats, Ints, Label
from modelavg.data.values import Column, Labels, as_numbers, refuse_rows

_ROUNDING = 1.5e-8
"""Times that differ by less than this share are tied: the square root of the machine's precision,
as in R's survival package."""


def _tied(times: Floats) -> Floats:
    """The times, with those that differ only by rounding replaced by the earliest of them."""
    distinct, place = np.unique(times, return_inverse=True)
    # Times from a far origin, such as timestamps, are judged by their span and not by their size.
    span = np.ptp(distinct) if len(distinct) else 0.0
    allowed = np.maximum(_ROUNDING * np.minimum(np.abs(distinct), span), 4 * np.spacing(distinct))
    starts = np.diff(distinct, prepend=-np.inf) > allowed
    return distinct[starts][starts.cumsum() - 1][place]


def never_at_risk(time: Column, event: Floats, entry: Floats, skip: Flags | None) -> Flags:
    """The censored rows whose entry is their time, but for those to `skip`."""
    both = np.array([entry, as_numbers(time, "The time")])
    usable = np.isfinite(both).all(axis=0) & (True if skip is None else ~skip)
    both[:, usable] = _tied(both[:, usable].ravel()).reshape(2, -1)
    return usable & (both[0] == both[1]) & (event == 0)


@dataclass(frozen=True)
class RiskSets:
    """The event times are numbered stratum by stratum, each in order of time."""

    spans: Ints
    """For each row, the first time at which it is at risk, and the first at which it no
    longer is."""
    times: Floats
    owners: Ints
    """Each time's stratum."""
    strata: list[Label] | None
    """The strata's labels."""
    row_strata: Ints
    """Each row's stratum."""

    @property
    def opens(self) -> Flags:
        """Whether each time is the first of its stratum."""
        return np.diff(self.owners, prepend=-1) > 0

    @classmethod
    def of(
        cls,
        time: Floats,
        event: Floats,
        entry: Floats | None,
        strata: Labels | None,
        rows: Ints | None,
    ) -> "RiskSets":
        """A row is at risk after its entry, up to and including its time."""
        refuse_rows(
            (event != 0) & (event != 1),
            event,
            rows,
            "event",
            "It must be 1 or True for an event, and 0 or False for a censored time.",
        )
        if entry is None:
            refuse_rows(
                time < 0,
                time,
                rows,
                "The time",
                "It cannot be negative. If it is measured from some date, pass entry= too.",
            )
        times = np.array([np.full(len(time), -np.inf) if entry is None else entry, time])
        times[np.isfinite(times)] = _tied(times[np.isfinite(times)])
        entry = times[0]
        time = times[1]
        refuse_rows(~(entry < time), entry, rows, "entry", "It must come before the row's time.")
        distinct = np.unique(time[event == 1])
        row_strata = np.zeros(len(time), dtype=np.intp) if strata is None else strata.codes
        base = row_strata * (len(distinct) + 1)
        first, last = (base + distinct.searchsorted(values, "right") for values in (entry, time))
        keys = np.unique(last[event == 1])
        spans = np.column_stack(
            [keys.searchsorted(first, "right"), keys.searchsorted(last, "right")]
        )
        owners, places = np.divmod(keys, len(distinct) + 1)
        labels = None if strata is None else strata.labels
        return cls(spans, distinct[places - 1], owners, labels, row_strata)

    def middle_events(self, event: Floats) -> Ints:
        """For each stratum, the row of its median event; or any of its rows, if it has none."""
        rows = np.zeros(self.row_strata.max() + 1, dtype=np.intp)
        rows[self.row_strata] = np.arange(len(event))
        events = np.flatnonzero(event)
        events = events[self.spans[events, 1].argsort(kind="stable")]
        strata, first, count = np.unique(
            self.row_strata[events], return_index=True, return_counts=True
        )
        rows[strata] = events[first + count // 2]
        return rows


class StratumOrigins(NamedTuple):
    """Each stratum's covariates are measured from one of its own rows.

    That changes no partial likelihood, and keeps the digits that a shift between strata would cost.
    """

    columns: Ints
    """The design's columns that are moved."""
    values: Floats
    """A row for each stratum."""
    mean: Floats
    """Over all observations."""

    def mean_of(self, columns: Ints) -> Floats:
        """The mean for some of the design's columns; zero for those that are not moved."""
        mean = np.zeros(1 + max(columns.max(), self.columns.max(initial=0)))
        mean[self.columns] = self.mean
        return mean[columns]
