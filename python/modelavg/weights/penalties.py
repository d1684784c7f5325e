"""KL-MA's penalties as they are known so far, and how far each might still fall.

A penalty is known in three degrees: from a Hessian borrowed from the full model; from the
candidate's own Hessian, once it is polished; and from true refits of a sample of rows, which grows
in stages. What each degree changes in the candidates that have reached it bounds what it would
change in the others.
"""

import math
from functools import cache

import numpy as np

from modelavg import _core
from modelavg._types import Flags, Floats, Ints
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import Fits
from modelavg.progress import monitor

FAILED = "a lowered refit did not converge"
_LEAST_DRIFT = 0.5
"""Even a fit beside the reference has a series from a borrowed Hessian, and some error in it."""
_SCREENING = 0.01
"""The error allowed in a penalty that is only screened."""


@cache
def _signs() -> Floats:
    """Signs for the errors of unfinished refits, which differ from candidate to candidate."""
    return np.random.default_rng(0).choice([-1.0, 1.0], (251, 6))


def _most(values: Floats, at_least: float = 0.0) -> float:
    """The greatest value, passing over those of candidates that failed."""
    return float(np.fmax.reduce(values, initial=at_least))


class Penalties:
    """The dispersion plays no part here."""

    def __init__(self, engine: Engine, members: Flags, fits: Fits) -> None:
        self._members, self._fits = members, fits
        self._core = _core.LoweredRefits(engine.core)
        self.rows, self.squares = self._core.rows, self._core.squared_leverage
        self.certain = self._core.certain_rows
        self.values = np.where(fits.usable, fits.first_penalty, np.inf)
        self.polished = fits.status != 0
        self.refitted = fits.status != 0
        """Whether each has been refitted in this stage. One that failed needs no more."""
        self.screened, self._screened_doubt = np.zeros(len(self.values), dtype=bool), 0.0
        self._first_terms, self._series = fits.first_penalty.copy(), fits.first_penalty.copy()
        self._overstatements = np.zeros(len(self.values))
        self._errors: dict[int, tuple[Floats, float]] = {}
        # The first doubts are guesses, which decide how many are taken in the first round.
        self._least_error_per_drift = 0.02 * math.sqrt(self.squares)
        self._stale_doubts = self._least_error_per_drift * (fits.drift + _LEAST_DRIFT)
        self._first_doubt = self._series_doubt = min(self.squares / 20, 0.01)
        self._sample_doubts, self._stage_change = np.zeros(len(self.values)), 0.0
        self._earlier = np.full(len(self.values), np.nan)
        """The values that refits gave in earlier stages."""

    def _store(self, chosen: Ints, values: Floats) -> None:
        self.values[chosen] = np.where(np.isnan(values), np.inf, values)
        self.refitted[chosen] |= np.isnan(values)

    def polish(self, chosen: Ints, tolerance: float) -> None:
        """Finish some fits, and take the series from their own Hessians."""
        fits = self._fits
        found = self._core.converge(
            monitor(), chosen.tolist(), self._members[chosen], fits.coefs[chosen], tolerance
        )
        fits.improve(chosen, found.coefs, found.loss, tolerance)
        self._series[chosen], self._first_terms[chosen] = found.series, found.first_terms
        self._overstatements[chosen], self.polished[chosen] = found.overstatement, True
        self._store(chosen, found.series)
        changes = (self._first_terms - fits.first_penalty)[self.polished]
        drift = fits.drift[self.polished]
        # What changes even beside the reference, as separated rows do, does not grow with drift.
        rise, fall = _most(changes[drift < 1]), _most(-changes[drift < 1])
        beyond = np.maximum(changes - rise, -changes - fall) / (drift + _LEAST_DRIFT)
        per_drift = _most(4 * beyond, self._least_error_per_drift)
        self._stale_doubts = rise / 3 + 3 * fall + per_drift * (fits.drift + _LEAST_DRIFT)

    def _doubt(self, changes: Floats, so_far: float) -> float:
        """Rough rows nearly always raise a penalty, but a level's only event can lower it."""
        return _most(np.maximum(changes / 3, -2 * changes) + self._core.irregular_rows / 2, so_far)

    def refit(self, chosen: Ints, rows: int | None, budget: float) -> None:
        """Refit `rows` sampled rows, or all, for some polished candidates. Stopping the refits
        early may cost each penalty about `budget`."""
        found = self._core.refit(monitor(), chosen.tolist(), rows, budget)
        values, errors, unfinished = found.values, found.sampling_errors, found.stopping_errors
        self._store(chosen, values)
        self.refitted[chosen] = True
        if rows is None:
            return
        self._errors.update(zip(chosen.tolist(), zip(errors, unfinished, strict=True), strict=True))
        self._first_doubt = self._doubt(values - self._first_terms[chosen], self._first_doubt)
        self._series_doubt = self._doubt(values - self._series[chosen], self._series_doubt)
        self._stage_change = _most(np.abs(values - self._earlier[chosen]), self._stage_change)

    def _sampled(self) -> list[int]:
        """The usable candidates that have had a sample of rows refitted in this stage."""
        return [k for k in self._errors if self.values[k] < np.inf]

    def screen(self, chosen: Flags) -> None:
        """Refit only the rough rows of some polished candidates, loosely. That shows of most that
        they will have no weight."""
        sampled, own = self._sampled(), chosen.nonzero()[0].tolist()
        values = self._core.refit(monitor(), own + sampled, 0, _SCREENING).values
        self._store(np.array(own), values[: len(own)])
        changes = np.abs(self.values[sampled] - values[len(own) :])
        self._screened_doubt = _most(3 * changes + _SCREENING, self._screened_doubt)
        self.screened[own] = True

    def doubts(self) -> Floats:
        """How far each candidate that is not refitted in this stage might fall if it were."""
        # Both the series and its first terms bound the penalty. The later terms can overshoot.
        later_terms = self._series - self._first_terms
        unsampled = np.minimum(self._series_doubt, later_terms + self._first_doubt)
        unsampled = np.where(self.polished, unsampled, self._first_doubt + self._stale_doubts)
        unsampled[self.screened] = self._screened_doubt
        sampled = self._sample_doubts + 2 * self._stage_change
        return np.where(np.isnan(self._earlier), unsampled, 0) + sampled

    def worst_falls(self) -> Floats:
        """How far each might fall at its next degree, if the others were no guide at all."""
        fits = self._fits
        # A penalty is seldom far below the rank.
        most = np.fmax(fits.first_penalty - fits.rank, 1.0)
        stale = np.minimum(math.sqrt(self.squares) * (fits.drift / 2 + 2), most)
        rough = self._overstatements + min(self.squares, 1.0) * (self.certain > 0)
        return np.where(self.polished, rough, stale)

    def errors(self) -> tuple[Ints, Floats, Floats]:
        """The usable candidates refitted in this stage, each with a row of plausible errors from
        the sampling of rows, and one from stopping the refits early."""
        chosen = self._sampled()
        sampling = np.array([self._errors[k][0] for k in chosen])
        # The estimate of what is unfinished has a wide margin of its own.
        unfinished = np.array([[self._errors[k][1] / 3] for k in chosen])
        return np.array(chosen), sampling, unfinished * _signs().take(chosen, axis=0, mode="wrap")

    def next_stage(self) -> None:
        """Take the present values as the ones that a larger sample is to improve."""
        self._sample_doubts = (self._sample_doubts + 2 * self._stage_change) * ~self.refitted
        self._earlier[list(self._errors)] = self.values[list(self._errors)]
        self.refitted, self._errors, self._stage_change = self.values == np.inf, {}, 0.0
