"""KL-MA's penalties as they are known so far, and how far each might still fall.

A penalty is known at one of three *levels of accuracy*:

1. its *first terms*, from a Hessian that the fit borrowed from a larger model;
2. its *series*, from the candidate's own Hessian, once the fit has converged;
3. that series corrected by true *refits* of a sample of rows, which grows in *stages*.

What a level has changed in the candidates that reached it bounds what it would change in the
others. Only a fall matters, since a penalty that rises cannot give its candidate weight. The
margins on these bounds are empirical: `benches/accuracy.py` tests them against refits of every row.
Nothing here is multiplied by the dispersion.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from modelavg import _core
from modelavg._types import Floats, Ints
from modelavg.fitting.lowered import LoweredRefits

FAILED = "a lowered refit did not converge"

_MOST_IN_BATCH = 2**21
"""The most coefficients that are copied to be converged at once."""
_LEAST_DRIFT = 0.5
"""Even a fit at the centre of the model that lent its Hessian has some error from that Hessian."""
_SIFTING_BUDGET = 0.01
"""The error allowed in a penalty that is only sifted. Most reduced costs are far more."""
_FALL_PER_RISE = 1 / 3
"""Where one penalty rose, another is taken to fall by at most this share of it."""
_MARGIN = 2
"""Where one changed by refits, another is taken to fall by at most this many times as much."""
_WIDE_MARGIN = 3
"""The same for the changes that are less regular: from a new Hessian, and from sifting."""
_IRREGULAR_FALL = 0.5
"""How far one row that is separated once lowered can take a penalty below its series."""


@cache
def _signs() -> Floats:
    """Signs for errors that differ from candidate to candidate. The rows are a prime number, so
    that they repeat in no pattern that subsets have."""
    return np.random.default_rng(0).choice([-1.0, 1.0], (251, _core.REPLICATES))


def _most(values: Floats, at_least: float = 0.0) -> float:
    """The greatest value, passing over those of candidates that failed."""
    return float(np.fmax.reduce(values, initial=at_least))


class PlausibleErrors(NamedTuple):
    """For some candidates, a row of errors that their penalties might have."""

    candidates: Ints
    sampling: Floats
    """From refitting only a sample of the rows."""
    stopping: Floats
    """From stopping those refits early."""


class Penalties:
    """Each candidate's penalty, with the accuracy that it has reached and a bound on its error."""

    def __init__(self, refits: LoweredRefits) -> None:
        fits = refits.fits
        count = len(fits.loss)
        self._refits = refits
        self.values = np.where(fits.usable, fits.first_penalty, np.inf)
        """The best that is known; infinite for a candidate that has failed."""
        self.has_converged = ~fits.usable
        self.is_sifted = np.zeros(count, dtype=bool)
        self.is_refitted = ~fits.usable
        """Whether each has been refitted in this stage. One that failed needs no more."""

        # What the earlier levels and stages gave.
        self._first_terms = fits.first_penalty.copy()
        self._series = fits.first_penalty.copy()
        self._overstatements = np.zeros(count)
        self._last_stage = np.full(count, np.nan)
        self._errors: dict[int, tuple[Floats, float]] = {}
        """For each candidate refitted in this stage, its sampling errors and its stopping error."""

        # How far a penalty might fall. These first bounds are guesses, which only decide how many
        # candidates are taken in the first round. What those show then raises them, so their
        # constants matter to the speed more than to the result.
        self._least_fall_per_drift = 0.02 * math.sqrt(refits.squared_leverage)
        self._fall_by_own_hessian = self._least_fall_per_drift * (fits.drift + _LEAST_DRIFT)
        self._fall_from_first_terms = min(refits.squared_leverage / 20, 0.01)
        self._fall_from_series = self._fall_from_first_terms
        self._fall_from_sifting = 0.0
        self._fall_by_missed_stages = np.zeros(count)
        self._change_in_this_stage = 0.0

    def _store(self, chosen: Ints, values: Floats) -> None:
        has_failed = np.isnan(values)
        self.values[chosen] = np.where(has_failed, np.inf, values)
        self.is_refitted[chosen] |= has_failed

    def _sampled(self) -> Ints:
        """The usable candidates that have had a sample of rows refitted in this stage."""
        return np.array([k for k in self._errors if self.values[k] < np.inf], dtype=np.intp)

    # Raising the accuracy.

    def converge(self, chosen: Ints, tolerance: float) -> None:
        """Take some candidates to the second level."""
        # Whole panels of the core's.
        size = 16 * max(1, _MOST_IN_BATCH // (16 * self._refits.fits.coefs.shape[1]))
        for batch in np.split(chosen, range(size, len(chosen), size)):
            found = self._refits.converge(batch, tolerance)
            self._first_terms[batch] = found.first_terms
            self._series[batch] = found.series
            self._overstatements[batch] = found.overstatement
            self._store(batch, found.series)
        self.has_converged[chosen] = True
        self._bound_fall_by_own_hessian()

    def _bound_fall_by_own_hessian(self) -> None:
        """A borrowed Hessian is off in proportion to its drift: how far, in standard errors, it was
        summed from the fit. Some changes, as from separated rows, come even without drift."""
        fits = self._refits.fits
        changes = (self._first_terms - fits.first_penalty)[self.has_converged]
        drift = fits.drift[self.has_converged]
        rise = _most(changes[drift < 1])
        fall = _most(-changes[drift < 1])
        without_drift = _FALL_PER_RISE * rise + _WIDE_MARGIN * fall

        by_drift = np.maximum(changes - rise, -changes - fall) / (drift + _LEAST_DRIFT)
        # This is extrapolated to drifts far beyond those seen, so its margin is doubled.
        per_drift = _most(2 * _MARGIN * by_drift, self._least_fall_per_drift)
        self._fall_by_own_hessian = without_drift + per_drift * (fits.drift + _LEAST_DRIFT)

    def refit(self, chosen: Ints, sampled: int | None, budget: float) -> None:
        """Take some converged candidates to the third level; see `LoweredRefits.refit`."""
        found = self._refits.refit(chosen, sampled, budget)
        values = found.values
        self._store(chosen, values)
        self.is_refitted[chosen] = True
        if sampled is None:
            return
        errors = zip(found.sampling_errors, found.stopping_errors, strict=True)
        self._errors.update(zip(chosen.tolist(), errors, strict=True))
        self._fall_from_first_terms = self._raised(
            self._fall_from_first_terms, values - self._first_terms[chosen]
        )
        self._fall_from_series = self._raised(self._fall_from_series, values - self._series[chosen])
        self._change_in_this_stage = _most(
            np.abs(values - self._last_stage[chosen]), self._change_in_this_stage
        )

    def _raised(self, bound: float, changes: Floats) -> float:
        """A bound on a fall, after refits have made some `changes`. Rows of high leverage nearly
        always raise a penalty, but a level's only event can lower it."""
        falls = np.maximum(_FALL_PER_RISE * changes, -_MARGIN * changes)
        return _most(falls + _IRREGULAR_FALL * self._refits.irregular_rows, bound)

    def sift(self, chosen: Ints) -> None:
        """Refit only the rows of high leverage of some converged candidates, and only roughly.

        The candidates that have had their whole sample are sifted too, to see what that misses.
        """
        sampled = self._sampled()
        values = self._refits.refit(np.append(chosen, sampled), 0, _SIFTING_BUDGET).values
        self._store(chosen, values[: len(chosen)])
        self.is_sifted[chosen] = True
        missed = np.abs(self.values[sampled] - values[len(chosen) :])
        self._fall_from_sifting = _most(
            _WIDE_MARGIN * missed + _SIFTING_BUDGET, self._fall_from_sifting
        )

    def next_stage(self) -> None:
        """Take the present values as the ones that a larger sample is to improve."""
        self._fall_by_missed_stages = np.where(self.is_refitted, 0.0, self._fall_by_stages())
        refitted = list(self._errors)
        self._last_stage[refitted] = self.values[refitted]
        self.is_refitted = self.values == np.inf
        self._errors = {}
        self._change_in_this_stage = 0.0

    # How far off they may be.

    def _fall_by_stages(self) -> Floats:
        """How far each might fall by the stages that it has not had, this one among them."""
        return self._fall_by_missed_stages + _MARGIN * self._change_in_this_stage

    def error_bounds(self) -> Floats:
        """How far each candidate that is not refitted in this stage might fall if it were."""
        from_borrowed = self._fall_by_own_hessian + self._fall_from_first_terms
        # The later terms of a series can overshoot, so its first terms give a second bound.
        later_terms = self._series - self._first_terms
        from_series = np.minimum(self._fall_from_series, later_terms + self._fall_from_first_terms)
        by_first_refits = np.where(self.has_converged, from_series, from_borrowed)
        by_first_refits[self.is_sifted] = self._fall_from_sifting
        was_refitted = ~np.isnan(self._last_stage)
        return np.where(was_refitted, 0, by_first_refits) + self._fall_by_stages()

    def worst_falls(self) -> Floats:
        """How far each might fall at its next level, if the others were no guide to it at all."""
        refits = self._refits
        fits = refits.fits
        # A move of d standard errors changes a row's mean by at most d times the root of its
        # leverage. And a penalty is seldom far below the rank. This only ranks the probes.
        by_drift = math.sqrt(refits.squared_leverage) * (fits.drift / 2 + 2)
        by_own_hessian = np.minimum(by_drift, np.fmax(fits.first_penalty - fits.rank, 1.0))
        by_refits = self._overstatements
        if refits.certain_rows:
            by_refits = by_refits + min(refits.squared_leverage, 1.0)
        return np.where(self.has_converged, by_refits, by_own_hessian)

    def plausible_errors(self) -> PlausibleErrors:
        """Those of the usable candidates that have been refitted in this stage."""
        chosen = self._sampled()
        sampling, stopping = zip(*(self._errors[k] for k in chosen.tolist()), strict=True)
        # Newton's estimate of its own error has a margin already, so this cancels the contract's.
        sizes = np.array(stopping)[:, None] / 3
        return PlausibleErrors(
            chosen, np.array(sampling), sizes * _signs().take(chosen, axis=0, mode="wrap")
        )
