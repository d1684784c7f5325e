"""KL-MA's penalties as they are known so far, and how far each might still fall.

Every candidate starts with a series. Those that matter are then refitted in stages, each on a
larger sample of rows. What a stage changes in the refitted candidates bounds what it would change
 in the others.
"""

import math

import numpy as np

from modelavg import _core
from modelavg._types import Flags, Floats, Ints
from modelavg.engine import Engine, Fits
from modelavg.progress import monitor

LOOSE_FIT = 1e-3
"""The error, in standard errors, of fits that have not been polished."""
_LEAST_DRIFT = 0.5
"""Even a fit beside the reference has a series from a borrowed Hessian, and some error in it."""


class Penalties:
    """The dispersion plays no part here."""

    def __init__(self, engine: Engine, members: Flags, fits: Fits) -> None:
        self._members, self._fits = members, fits
        self._core = _core.Penalties(engine.core)
        self.rows, self.squares = self._core.rows, self._core.squares
        self.values = np.where(fits.status == 0, fits.series, np.inf)
        self.errors: dict[int, Floats] = {}
        """Plausible errors of the candidates refitted in this stage."""
        self.polished = fits.status != 0
        self._error_per_drift = 0.02 * math.sqrt(self.squares)
        self._before, self._earlier_doubts = self.values.copy(), np.zeros(len(self.values))
        self.doubts = np.full(len(self.values), min(self.squares / 2, 0.1))
        self.first_stage, self._series = True, self._before.copy()

    def _store(self, chosen: Ints, values: Floats) -> None:
        self.values[chosen] = np.where(np.isnan(values), np.inf, values)

    def polish(self, chosen: Ints, tolerance: float) -> None:
        """Finish some fits, and take the series from their own Hessians."""
        fits, chosen = self._fits, chosen[~self.polished[chosen]]
        if not chosen.size:
            return
        fits.coefs[chosen], series = self._core.polish(
            monitor(), chosen.tolist(), self._members[chosen], fits.coefs[chosen], tolerance
        )
        errors = np.abs(series - fits.series[chosen]) / (fits.drift[chosen] + _LEAST_DRIFT)
        self._error_per_drift = float(np.fmax.reduce(4 * errors, initial=self._error_per_drift))
        self._series[chosen], self.polished[chosen] = series, True
        self._store(chosen, series)

    def refit(self, chosen: Ints, rows: int | None, budget: float) -> None:
        """Refit `rows` sampled rows, or all, for some polished candidates."""
        values, errors = self._core.sharpen(monitor(), chosen.tolist(), rows, budget)
        self._store(chosen, values)
        if rows is not None:
            self.errors.update(
                zip(chosen.tolist(), np.where(np.isnan(errors), 0, errors), strict=True)
            )

    def next_stage(self) -> None:
        """Take the present values as the ones that a larger sample is to improve."""
        self._before, self._earlier_doubts = self.values.copy(), self.doubts
        self.first_stage, self.errors = False, {}

    def reassess(self) -> None:
        """Set the doubts of the candidates not refitted in this stage."""
        done = np.fromiter(self.errors, dtype=np.intp)
        done = done[self.values[done] < np.inf]
        if self.first_stage:
            # Rough rows nearly always raise a penalty, but a level's only event can lower it.
            changes = self.values[done] - self._series[done]
            doubt = (
                float(np.maximum(changes / 3, -3 * changes).max(initial=0))
                + self._core.irregular / 2
            )
            stale = self._error_per_drift * (self._fits.drift + _LEAST_DRIFT) + self._core.overlap
            self.doubts = doubt + stale * ~self.polished
        else:
            changes = self.values[done] - self._before[done]
            self.doubts = self._earlier_doubts + 2 * float(np.abs(changes).max(initial=0))
        self.doubts[done] = 0
