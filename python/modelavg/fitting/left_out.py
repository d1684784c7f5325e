"""Left-out linear predictors: one Newton step for every row, and true refits for a sample of rows.

A refit's *correction* is its value less the one-step value. As for KL-MA's penalties, the sample is
drawn by priority, corrects a total over all rows without bias, and measures the error that is left.
No value is held for each row, and values are without the offset. `src/refit/left_out/` does the
work.
"""

import math
import sys
from typing import NamedTuple

import numpy as np

from modelavg import _core
from modelavg._core import Expansion
from modelavg._types import Flags, Floats, Ints
from modelavg.errors import EstimationError, LimitError
from modelavg.fitting.engine import Engine, Purpose
from modelavg.fitting.fits import Fits
from modelavg.progress import monitor

_FIRST_ROWS = 16
"""Rows in the first sample, beside those always drawn. Fewer could not measure their own spread."""
_BUDGET = 2e-5
"""The error allowed in a candidate's slope for stopping refits early, in units of the loss. It is
never tightened: the weights lose only about its square, unless candidates are nearly tied."""
_ALL_ROWS_UP_TO = 300
"""In so short a table, a sample would soon grow to all rows."""
_MOST_KEPT = 2**22
"""The values in all the candidates' Hessians, if those are to be kept."""
_MOST_OWN_FITS = 1e10
"""Rows that need a fit of their own, times all rows. This is some minutes' work."""


class Mixture(NamedTuple):
    """Some refitted candidates with weights, as the core takes them."""

    numbers: Ints
    weights: Floats
    rows: Ints
    """The drawn rows, in order."""
    corrections: Floats
    """For each of those, each candidate's correction."""


class LeftOutRefits:
    """The left-out values of some candidates. Refits are kept, so a larger sample adds to them.

    Args:
        engine: The one that made the `fits`.
        members: The candidates.
        fits: Their fits.
        unit: A difference in the loss that matters.
        every_row: Whether to refit every row, and not a sample.
    """

    def __init__(
        self, engine: Engine, members: Flags, fits: Fits, unit: float, every_row: bool
    ) -> None:
        self._design = engine.regression.design
        self._design.require_whole(
            "frequency", "The jackknife leaves out one copy of a row. Use method='cv' or 'opt-aic'."
        )
        self.fits = fits
        self.failed: Flags = ~fits.usable
        """Whether each candidate's fit, or one of its refits, has failed."""
        self._engine = engine
        self._members = members
        self._objective = engine.likelihood.objective(self._design)
        self._core = _core.LeftOutRefits(monitor(), engine.core, unit)
        self._has_converged = np.zeros(len(members), dtype=bool)
        self._values: dict[int, Floats] = {}
        """For each refitted candidate, the true values of as many drawn rows as it has refitted."""
        self._corrections: dict[int, Floats] = {}

        covering = self._covering()
        self._ranked_by = self._converge(np.union1d(covering, self._without_factors()))
        self._budget = 0.0
        self._separated = fits.separated
        if every_row or self._design.rows <= _ALL_ROWS_UP_TO:
            self._draw(sys.maxsize)
        else:
            self._budget = _BUDGET * unit
            uncovered = self._core.uncovered(monitor(), fits.separated.tolist())
            self._separated = np.array(uncovered, dtype=np.intp)
            self._draw(_FIRST_ROWS)
        self.refit(covering)

    # Which rows are refitted.

    def _covering(self) -> Ints:
        """A few candidates that have every term between them. A row of high leverage in any
        candidate has it in one of these."""
        covering = [self.fits.largest]
        used = self._members[~self.failed].any(axis=0)
        while (uncovered := used & ~self._members[covering].any(axis=0)).any():
            gains = np.where(self.failed, 0, self._members[:, uncovered].sum(axis=1))
            covering.append(int(gains.argmax()))
        return np.array(covering)

    def _without_factors(self) -> Ints:
        """The largest candidates without each factor, with it alone, and with none.

        A row that its level's closed form covers may need a refit where that level is missing.
        """
        if not self._core.has_closed_forms:
            return np.zeros(0, dtype=np.intp)
        is_factor = list(map(self._design.schema.is_factor, self._engine.terms.tolist()))
        has_factor = self._members[:, is_factor]
        each = np.eye(sum(is_factor), dtype=bool)
        largest = []
        for left_out in (*each, *~each, each.any(axis=0)):
            suited = ~self.failed & ~has_factor[:, left_out].any(axis=1)
            if suited.any():
                largest.append(np.where(suited, self.fits.rank, 0).argmax())
        return np.array(largest, dtype=np.intp)

    def _draw(self, wanted: int) -> None:
        """Draw the separated rows, those of high leverage and `wanted` more. An earlier sample is
        the start of the new one."""
        drawn = self._core.draw(monitor(), self._ranked_by.tolist(), wanted)
        is_new = ~np.isin(drawn.rows, self._separated)
        self._wanted = wanted
        self._rows = np.append(self._separated, drawn.rows[is_new])
        self._chances = np.append(np.ones(len(self._separated)), drawn.chances[is_new])
        coins = np.random.default_rng(0).integers(2, size=(len(self._rows), _core.REPLICATES))
        self._signs = np.packbits(coins == 0, axis=1, bitorder="little").ravel()
        self._drawn = self._engine.rows.sample.responses(self._rows.tolist())

        # A row's error moves a slope by its score, which is of about this size.
        mean = self._engine.events / self._design.totals().trials
        scores = self._drawn.weight * np.maximum(np.abs(self._drawn.y) + abs(mean), 1e-300)
        self._allowed = self._budget / (scores / self._chances) / math.sqrt(max(len(scores), 1))

    def draw_more(self, factor: float) -> bool:
        """Draw `factor` times as many rows, unless all are drawn."""
        if (self._chances == 1).all():
            return False
        self._draw(math.ceil(self._wanted * factor))
        return True

    # The refits.

    def _converge(self, chosen: Ints) -> Ints:
        """Give some candidates Hessians of their own. Returns those that did not fail."""
        new = chosen[~self._has_converged[chosen]]
        if new.size:
            worked = self._core.converge(
                monitor(), new.tolist(), self._members[new], self.fits.coefs[new]
            )
            self.failed[new] |= ~np.array(worked)
            self._has_converged[new] = True
        return chosen[~self.failed[chosen]]

    def _by_own_fits(self, row: int, chosen: Ints) -> Floats:
        """The values of a row without which the rank or the separation changes."""
        whole = self._engine
        others = whole.regression.on(self._design.without(row))
        engine = Engine(others, whole.terms, Purpose.HOLDING_OUT, whole.centre)
        try:
            fits = engine.fit(self._members[chosen], starts=self.fits.coefs[chosen])
        except EstimationError:
            return np.full(len(chosen), np.nan)
        return np.where(fits.usable, fits.coefs @ whole.rows.sample.rows([row])[0], np.nan)

    def _refit_from(self, first: int, chosen: Ints) -> None:
        """Refit the drawn rows from the `first` on."""
        rows = self._rows[first:].tolist()
        found = self._core.refit(monitor(), chosen.tolist(), rows, self._allowed[first:].tolist())
        values = found.refitted
        irregular = np.flatnonzero(np.isnan(values).any(axis=0))
        if len(irregular) * self._design.rows > _MOST_OWN_FITS:
            raise LimitError(
                f"{len(irregular):,} rows are separated or alone in their level, "
                "and each needs fits of its own. Use method='cv'."
            )
        for k in irregular.tolist():
            unknown = np.isnan(values[:, k])
            values[unknown, k] = self._by_own_fits(rows[k], chosen[unknown])
        self.failed[chosen] |= np.isnan(values).any(axis=1)
        for candidate, own, one_step in zip(chosen.tolist(), values, found.one_step, strict=True):
            self._values[candidate] = np.append(self._values[candidate], own)
            self._corrections[candidate] = np.append(self._corrections[candidate], own - one_step)

    def refit(self, chosen: Ints) -> Ints:
        """Bring some candidates' refits up to the rows drawn. Returns those that did not fail."""
        chosen = self._converge(chosen)
        for candidate in set(chosen.tolist()) - self._values.keys():
            self._values[candidate] = self._corrections[candidate] = np.zeros(0)
        done = np.array([len(self._values[k]) for k in chosen.tolist()], dtype=np.intp)
        for first in np.unique(done[done < len(self._rows)]).tolist():
            self._refit_from(first, chosen[done == first])
        return chosen[~self.failed[chosen]]

    def refitted(self) -> Ints:
        """The usable candidates that have refitted every drawn row."""
        complete = [k for k, own in self._values.items() if len(own) == len(self._rows)]
        return np.array([k for k in complete if not self.failed[k]], dtype=np.intp)

    # The loss of a mixture of the candidates' values.

    def _matrix(self, store: dict[int, Floats], chosen: Ints) -> Floats:
        return np.array([store[k] for k in chosen.tolist()]).reshape(len(chosen), len(self._rows))

    def _mixture(self, chosen: Ints, weights: Floats) -> Mixture:
        order = self._rows.argsort()
        corrections = self._matrix(self._corrections, chosen).T[order]
        return Mixture(chosen, weights, self._rows[order], np.ascontiguousarray(corrections))

    def expand(self, chosen: Ints, weights: Floats, hessian: bool) -> Expansion:
        """The loss of a mixture of refitted candidates, with the drawn rows corrected. Derivatives
        are along each candidate less the mixture, and last along the mixture itself."""
        return self._core.expand(monitor(), self._mixture(chosen, weights), hessian)

    def scores(self, chosen: Ints, weights: Floats) -> Floats:
        """The derivative of each drawn row's loss at a mixture."""
        eta = weights @ self._matrix(self._values, chosen) + self._drawn.offset
        return self._drawn.weight * self._objective.scores(eta, self._drawn.y)

    def one_step_slopes(self, chosen: Ints, weights: Floats, others: Ints) -> Floats:
        """The slope of the loss from a mixture towards the one-step values of other candidates."""
        has_weight = weights > 0
        mixture = self._mixture(chosen[has_weight], weights[has_weight])
        coefs = self.fits.coefs
        if coefs.size * coefs.shape[1] <= _MOST_KEPT:
            # Their slopes may be asked for again.
            usable = np.isin(others, self._converge(others))
            slopes = np.full(len(others), np.nan)
            slopes[usable] = self._core.slopes(monitor(), mixture, others[usable].tolist())
        else:
            slopes = self._core.slopes_in_passing(
                monitor(), mixture, self._members[others], coefs[others]
            )
        self.failed[others] |= np.isnan(slopes)
        return slopes

    def slope_corrections(self, chosen: Ints, scores: Floats) -> _core.Estimates:
        """What true refits of all rows would add to the slope towards each of some refitted
        candidates, as the sample estimates it. The drawn rows have these `scores`."""
        terms = self._matrix(self._corrections, chosen) * scores
        return _core.estimate_totals(terms, self._chances, self._signs)

    def corrections_so_far(self, scores: Floats) -> Floats:
        """Those totals for each usable candidate that was ever refitted, as far as its rows go.
        The rows that are always drawn come first, so those are in."""
        usable = [own for k, own in self._corrections.items() if not self.failed[k]]
        terms = np.zeros((len(usable), len(self._rows)))
        for line, own in zip(terms, usable, strict=True):
            line[: len(own)] = own
        return _core.estimate_totals(terms * scores, self._chances, self._signs).totals
