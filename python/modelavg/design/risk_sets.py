"""Who is at risk at each event time. The times are sorted once, for all candidates."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.design.values import Labels, refuse_rows


@dataclass(frozen=True)
class RiskSets:
    """The event times are numbered stratum by stratum, each in order of time."""

    spans: Ints
    """For each row, the first time at which it is at risk, and the first at which it no
    longer is."""
    times: Floats
    owners: Ints
    """Each time's stratum."""
    strata: list[Any] | None
    """The strata's labels."""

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
            entry = np.full(len(time), -np.inf)
        refuse_rows(~(entry < time), entry, rows, "entry", "It must come before the row's time.")
        distinct = np.unique(time[event == 1])
        base = (0 if strata is None else strata.codes) * (len(distinct) + 1)
        first, last = (base + distinct.searchsorted(values, "right") for values in (entry, time))
        keys = np.unique(last[event == 1])
        spans = np.column_stack(
            [keys.searchsorted(first, "right"), keys.searchsorted(last, "right")]
        )
        owners, places = np.divmod(keys, len(distinct) + 1)
        return cls(spans, distinct[places - 1], owners, None if strata is None else strata.labels)
