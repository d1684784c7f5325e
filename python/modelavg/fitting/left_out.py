"""Left-out linear predictors: one Newton step for every row, and true refits for a sample of rows.

As for KL-MA's penalties, the sample is drawn by priority, corrects the total without bias, and
measures the error that is left. No value is held for each row.
"""

import math
import sys
from dataclasses import dataclass

import numpy as np

from modelavg import _core
from modelavg._types import Flags, Floats, Ints
from modelavg.errors import EstimationError, LimitError
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import Fits
from modelavg.fitting.study import Study
from modelavg.progress import monitor

_FIRST_ROWS = 16
_REPLICATES = 6
_BUDGET = 2e-5
"""The error allowed in a price for stopping refits early, in units of the loss."""
_ALL_ROWS_UP_TO = 300
_MOST_KEPT = 2**22
"""The values in all the candidates' Hessians, if those are to be kept."""
_MOST_OWN_FITS = 1e10
"""Rows that need a fit of their own, times all rows."""


@dataclass(frozen=True)
class Mixture:
    numbers: Ints
    weights: Floats
    rows: Ints
    corrections: Floats


class LeftOut:
    """The values are without the offset."""

    def __init__(self, study: Study, fits: Fits) -> None:
        self._design, self._engine, self._fits = study.design, study.engine(), fits
        self._members, unit = study.candidates.members, study.loss_unit()
        self._core = _core.LeftOutRefits(monitor(), self._engine.core, unit)
        self._design.require_whole(
            "frequency", "The jackknife leaves out one copy of a row. Use method='cv' or 'opt-aic'."
        )
        self.failed: Flags = self._fits.status != 0
        self._is_prepared = np.zeros(len(self.failed), dtype=bool)
        self._corrections: dict[int, Floats] = {}
        """For each examined candidate, the true value less the one-step value, on the
        drawn rows."""
        self._true: dict[int, Floats] = {}
        covering = self._covering()
        self._ranked_by = self._prepare(np.union1d(covering, self._without_factors()))
        every = study.options.refit == "all" or self._design.rows <= _ALL_ROWS_UP_TO
        self._budget = 0.0 if every else _BUDGET * unit
        self._separated = fits.separated
        if not every:
            uncovered = self._core.uncovered(monitor(), fits.separated.tolist())
            self._separated = np.array(uncovered, dtype=np.intp)
        self._draw(sys.maxsize if every else _FIRST_ROWS)
        self.examine(covering)

    def _covering(self) -> Ints:
        """A few candidates that have every term between them, and so every rough direction."""
        covering, used = [self._fits.largest], self._members[~self.failed].any(axis=0)
        while (uncovered := used & ~self._members[covering].any(axis=0)).any():
            covering.append(int((self._members[:, uncovered].sum(axis=1) * ~self.failed).argmax()))
        return np.array(covering)

    def _without_factors(self) -> Ints:
        """The largest candidates without each factor, with it alone, and with none.

        A row that its level's closed form covers may be rough where that level is missing.
        """
        if not self._core.has_closed_forms:
            return np.zeros(0, dtype=np.intp)
        is_factor = list(map(self._design.schema.is_factor, self._engine.terms.tolist()))
        has, each = self._members[:, is_factor], np.eye(sum(is_factor), dtype=bool)
        suited = (
            ~self.failed & ~has[:, out].any(axis=1) for out in (*each, *~each, each.any(axis=0))
        )
        largest = [(self._fits.rank * flags).argmax() for flags in suited if flags.any()]
        return np.array(largest, dtype=np.intp)

    def _prepare(self, chosen: Ints) -> Ints:
        """Give some candidates Hessians of their own. Returns those that did not fail."""
        if (new := chosen[~self._is_prepared[chosen]]).size:
            members, coefs = self._members[new], self._fits.coefs[new]
            self.failed[new] |= ~np.array(
                self._core.converge(monitor(), new.tolist(), members, coefs)
            )
            self._is_prepared[new] = True
        return chosen[~self.failed[chosen]]

    def _draw(self, wanted: int) -> None:
        drawn = self._core.draw(monitor(), self._ranked_by.tolist(), wanted)
        rows, chance = drawn.rows, drawn.chances
        separated, self._wanted = self._separated, wanted
        self._rows = np.append(separated, rows[~np.isin(rows, separated)]).astype(np.intp)
        self._chance = np.append(np.ones(len(separated)), chance[~np.isin(rows, separated)])
        self._beside = self._engine.sample.responses(self._rows.tolist())
        y, weight = self._beside.y, self._beside.weight
        mean = self._engine.core.events / self._design.totals()[1]
        # A row's error moves a price by its residual, which is of about this size.
        size = weight * np.maximum(np.abs(y) + abs(mean), 1e-300) / self._chance
        self._allowed = self._budget / size / math.sqrt(max(len(size), 1))

    def refit_more(self, factor: float) -> bool:
        """Draw `factor` times as many rows, unless all are drawn."""
        if (self._chance == 1).all():
            return False
        self._draw(math.ceil(self._wanted * factor))
        return True

    def _own_fit(self, place: int, chosen: Ints) -> Floats:
        """The values of a drawn row without which the rank or the separation changes."""
        engine = Engine(
            self._design.without(int(self._rows[place])),
            self._engine.terms,
            "holding out",
            self._engine.core.centre,
        )
        try:
            fits = engine.fit(self._members[chosen], starts=self._fits.coefs[chosen])
        except EstimationError:
            return np.full(len(chosen), np.nan)
        x = self._engine.sample.rows([int(self._rows[place])])[0]
        return np.where(fits.usable, fits.coefs @ x, np.nan)

    def examine(self, chosen: Ints) -> Ints:
        """Bring some candidates' true refits up to the rows drawn. Returns those that did
        not fail."""
        chosen = self._prepare(chosen)
        for candidate in set(chosen.tolist()) - self._true.keys():
            self._true[candidate] = self._corrections[candidate] = np.zeros(0)
        known = np.array([len(self._true[k]) for k in chosen.tolist()], dtype=np.intp)
        for done in np.unique(known[known < len(self._rows)]).tolist():
            group, rows = chosen[known == done], self._rows[done:]
            allowed = self._allowed[done:].tolist()
            found = self._core.refit(monitor(), group.tolist(), rows.tolist(), allowed)
            stepped, true = found.one_step, found.refitted
            troubled = np.flatnonzero(np.isnan(true).any(axis=0))
            if len(troubled) * self._design.rows > _MOST_OWN_FITS:
                raise LimitError(
                    f"{len(troubled):,} rows are separated or alone in their level, "
                    "and each needs fits of its own. Use method='cv'."
                )
            for k in troubled.tolist():
                unknown = np.isnan(true[:, k])
                true[unknown, k] = self._own_fit(done + k, group[unknown])
            self.failed[group] |= np.isnan(true).any(axis=1)
            for candidate, values, steps in zip(group.tolist(), true, stepped, strict=True):
                self._true[candidate] = np.append(self._true[candidate], values)
                self._corrections[candidate] = np.append(
                    self._corrections[candidate], values - steps
                )
        return chosen[~self.failed[chosen]]

    def _matrix(self, store: dict[int, Floats], chosen: Ints) -> Floats:
        return np.array([store[k] for k in chosen.tolist()]).reshape(len(chosen), len(self._rows))

    def _blend(self, chosen: Ints, weights: Floats) -> Mixture:
        order = self._rows.argsort()
        corrections = self._matrix(self._corrections, chosen).T[order]
        return Mixture(chosen, weights, self._rows[order], np.ascontiguousarray(corrections))

    def expand(self, chosen: Ints, weights: Floats, hessian: bool) -> tuple[float, Floats, Floats]:
        """The loss of a mixture of examined candidates. Its derivatives are along each
        candidate less the mixture, and last along the mixture itself."""
        at = self._core.expand(monitor(), self._blend(chosen, weights), hessian)
        return at.value, at.gradient, at.hessian.to_array()

    def residuals(self, chosen: Ints, weights: Floats) -> Floats:
        """The derivative of each drawn row's loss at a mixture."""
        y, offset, weight = self._beside.y, self._beside.offset, self._beside.weight
        return weight * (
            self._design.family.mean(weights @ self._matrix(self._true, chosen) + offset) - y
        )

    def unsampled_error(self, chosen: Ints, residuals: Floats) -> Floats:
        """The estimated change in each candidate's price from true refits of the rows not drawn."""
        return self._matrix(self._corrections, chosen) @ (residuals * (1 / self._chance - 1))

    def plausible_errors(self, chosen: Ints, residuals: Floats) -> Floats:
        """Errors of that estimate, a row for each candidate."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self._rows), _REPLICATES))
        spread = residuals * np.sqrt(1 - self._chance) / self._chance
        return self._matrix(self._corrections, chosen) @ (spread[:, None] * signs)

    def one_step_prices(self, chosen: Ints, weights: Floats, priced: Ints) -> Floats:
        """The slope of the loss from a mixture towards the one-step values of other candidates."""
        support = weights > 0
        blend = self._blend(chosen[support], weights[support])
        if self._fits.coefs.size * self._fits.coefs.shape[1] <= _MOST_KEPT:
            # They may be priced again.
            usable, prices = np.isin(priced, self._prepare(priced)), np.full(len(priced), np.nan)
            prices[usable] = self._core.slopes(monitor(), blend, priced[usable].tolist())
        else:
            prices = self._core.slopes_in_passing(
                monitor(), blend, self._members[priced], self._fits.coefs[priced]
            )
        self.failed[priced] |= np.isnan(prices)
        return prices

    def known_corrections(self, residuals: Floats) -> Floats:
        """What true refits add to the price of each candidate that was ever examined, as far as
        its rows go. Those always refitted come first."""
        weighted = residuals / self._chance
        usable = (own for k, own in self._corrections.items() if not self.failed[k])
        return np.array([own @ weighted[: len(own)] for own in usable])

    def price_corrections(self, residuals: Floats) -> tuple[Ints, Floats]:
        """The candidates examined on all drawn rows, and what true refits add to their prices."""
        examined = np.array(
            [k for k, true in self._true.items() if len(true) == len(self._rows)], dtype=np.intp
        )
        examined = examined[~self.failed[examined]]
        return examined, self._matrix(self._corrections, examined) @ (residuals / self._chance)
