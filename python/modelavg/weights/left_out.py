"""Left-out linear predictors: one Newton step for every row, and true refits for a sample of rows.

As for KL-MA's penalties, the sample is drawn by priority, corrects the total without bias, and
measures the error that is left.
"""

import math

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.design.values import refuse_rows
from modelavg.engine import Engine
from modelavg.errors import EstimationError, LimitError
from modelavg.progress import monitor
from modelavg.study import Study

_FIRST_ROWS = 16
_REPLICATES = 6
_ALL_ROWS_UP_TO = 300
_MOST_OWN_FITS = 1e10
"""Rows that need a fit of their own, times all rows."""


class LeftOut:
    """The values are without the offset."""

    def __init__(self, study: Study) -> None:
        self._study, self._engine, self._fits = study, study.engine(), study.fits()
        self._members, design = study.candidates.members, study.design
        frequency = design.frequency
        refuse_rows(
            (frequency > 0) & (frequency < 1),
            frequency,
            design.origin.used,
            "frequency",
            "The jackknife leaves out one copy of a row, so it needs at least one. Use method='cv'.",
        )
        self.failed: Flags = self._fits.status != 0
        self._rank_rows()
        self._corrections: dict[int, Floats] = {}
        """For each examined candidate, the true value less the one-step value, on the drawn rows."""
        self._held: dict[int, Floats] = {}
        self._priced: tuple[Floats, Floats] | None = None
        self._applied: dict[int, int] = {}
        """How many of its corrections each held candidate's values include."""

    def _one_step(
        self, chosen: Ints, against: Floats | None = None, influence: bool = False
    ) -> list[Floats]:
        return self._engine.core.one_step(
            monitor(), self._members[chosen], self._fits.coefs[chosen], against, influence
        )

    def _rank_rows(self) -> None:
        design, exact = self._study.design, self._study.design.family.has_scale
        used = self._members[~self.failed]
        covering = [self._fits.largest]
        while (uncovered := used.any(axis=0) & ~self._members[covering].any(axis=0)).any():
            covering.append(int((self._members[:, uncovered].sum(axis=1) * ~self.failed).argmax()))
        leverage, size = np.zeros(design.rows), np.zeros(design.rows)
        for candidate in covering:
            own, step = (
                np.nan_to_num(self._one_step(np.array([candidate]), influence=True)[0])
                .reshape(-1, 2)
                .T
            )
            leverage = np.maximum(leverage, own)
            size = np.maximum(size, step**2 * (np.abs(step) / np.maximum(own, 1e-300) + 1) + own**2)
        rng = np.random.default_rng(self._study.options.seed)
        present = design.frequency > 0
        # For Gaussian data one step is exact, unless the row alone determines some direction.
        certain = present & (leverage > (0.99 if exact else 0.2))
        certain[self._fits.separated] = True
        if not exact and (self._study.options.refit == "all" or present.sum() <= _ALL_ROWS_UP_TO):
            certain = present
        self._size = np.where(certain, np.inf, 0.0 if exact else size * design.frequency)
        self._priority = self._size / (1 - rng.random(design.rows)) if not exact else self._size
        self._certain, self._available = int(certain.sum()), int((self._size > 0).sum())
        self._draw(_FIRST_ROWS)

    def _draw(self, wanted: int) -> None:
        self._wanted, count = wanted, min(self._certain + wanted, self._available)
        top = np.argpartition(-self._priority, min(count, len(self._priority) - 1))[: count + 1]
        top = top[np.lexsort((top, -self._priority[top]))]
        threshold = self._priority[top[count]] if count < self._available else 0.0
        self._rows = top[:count]
        self._chance = (
            np.minimum(self._size[self._rows] / threshold, 1.0) if threshold else np.ones(count)
        )

    def refit_more(self, factor: float) -> bool:
        """Draw `factor` times as many rows, unless all are drawn."""
        if len(self._rows) == self._available:
            return False
        self._draw(math.ceil(self._wanted * factor))
        return True

    def _own_fit(self, row: int, chosen: Ints) -> Floats:
        """The values of a row without which the rank or the separation changes."""
        frequency = self._study.design.frequency.copy()
        frequency[row] -= 1
        engine = Engine(
            self._study.design.with_frequency(frequency), self._engine.terms, "holding out"
        )
        try:
            fits = engine.fit(self._members[chosen])
        except EstimationError:
            return np.full(len(chosen), np.nan)
        return np.where(fits.status == 0, fits.coefs @ self._engine.sample.rows([row])[0], np.nan)

    def examine(self, chosen: Ints) -> None:
        """Bring some candidates' true refits up to the rows drawn."""
        known = np.array(
            [len(self._corrections.get(k, ())) for k in chosen.tolist()], dtype=np.intp
        )
        for done in np.unique(known).tolist():
            group, rows = chosen[known == done], self._rows[done:]
            found = np.empty((len(group), 0))
            if len(rows):
                pairs = self._engine.core.left_out(
                    monitor(), self._members[group], self._fits.coefs[group], rows.tolist()
                )
                stepped, true = pairs.T.reshape(2, len(group), len(rows))
                troubled = np.isnan(true).any(axis=0).nonzero()[0]
                if len(troubled) * self._study.design.rows > _MOST_OWN_FITS:
                    raise LimitError(
                        f"{len(troubled):,} rows are separated or alone in their level, and each needs fits of its own. Use method='cv'."
                    )
                for k in troubled:
                    unknown = np.isnan(true[:, k])
                    true[unknown, k] = self._own_fit(int(rows[k]), group[unknown])
                found = true - stepped
            for candidate, more in zip(group.tolist(), found, strict=True):
                self.failed[candidate] |= np.isnan(more).any()
                self._corrections[candidate] = np.append(
                    self._corrections.get(candidate, ()), np.nan_to_num(more)
                )

    def _matrix(self, chosen: Ints) -> Floats:
        self.examine(chosen)
        return np.array([self._corrections[k] for k in chosen.tolist()]).reshape(
            len(chosen), len(self._rows)
        )

    def values(self, chosen: Ints) -> list[Floats]:
        """Each row's value for some candidates: the true one on the rows drawn."""
        new = np.array([k for k in chosen.tolist() if k not in self._held], dtype=np.intp)
        self._held = {k: self._held[k] for k in chosen.tolist() if k in self._held}
        self._applied = {k: self._applied[k] for k in self._held}
        self._held.update(zip(new.tolist(), self._one_step(new), strict=True))
        for candidate, corrections in zip(chosen.tolist(), self._matrix(chosen), strict=True):
            done = self._applied.get(candidate, 0)
            self._held[candidate][self._rows[done:]] += corrections[done:]
            self._applied[candidate] = len(self._rows)
        return [self._held[k] for k in chosen.tolist()]

    def unsampled_error(self, chosen: Ints, residuals: Floats) -> Floats:
        """The estimated change in each candidate's price from true refits of the rows not drawn."""
        return self._matrix(chosen) @ (residuals[self._rows] * (1 / self._chance - 1))

    def plausible_errors(self, chosen: Ints, residuals: Floats) -> Floats:
        """Errors of that estimate, a row for each candidate."""
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (len(self._rows), _REPLICATES))
        spread = residuals[self._rows] * np.sqrt(1 - self._chance) / self._chance
        return self._matrix(chosen) @ (spread[:, None] * signs)

    def slack(self, eta: Floats, residuals: Floats, level: float, outside: Flags) -> Floats:
        """The price above `level` of the candidates `outside` the working set. It is sharp where
        it may be negative."""
        expansion = residuals[self._rows] / self._chance
        examined = np.array(
            [k for k, c in self._corrections.items() if len(c) == len(self._rows)], dtype=np.intp
        )
        margin = 2 * float(np.abs(self._matrix(examined) @ expansion).max(initial=0))
        slack, wanted = np.full(len(outside), np.inf), outside
        if self._priced is not None:
            # A price moves by at most the change in the residuals times the candidate's distance.
            before, earlier = self._priced
            moved = self._study.design.residuals(before) - residuals
            reach = math.sqrt(abs(float(moved @ (before - eta))))
            distance = np.sqrt(
                2 * (self._fits.loss - self._fits.loss.min())
                + 4 * self._study.scale() * self._fits.rank.max()
            )
            slack = np.where(
                self.failed, np.inf, earlier - reach * np.where(self.failed, 0, distance)
            )
            wanted = outside & (slack <= margin)
        if (chosen := wanted.nonzero()[0]).size:
            slack[chosen] = self._one_step(chosen, against=residuals)[0] - level
            self.failed |= np.isnan(slack)
        self._priced = (eta, np.where(outside, slack, -np.inf))
        if (near := (outside & (slack <= margin)).nonzero()[0]).size:
            slack[near] += self._matrix(near) @ expansion
        return np.where(self.failed, np.inf, slack)
