"""KL-MA's penalties as they are known so far, and how far each might still fall.

Every candidate starts with a series. Those that matter are then refitted in stages, each on a
larger sample of rows. What a stage changes in the refitted candidates bounds, or predicts, what
it would change in the others.
"""

import math
from typing import Any

import numpy as np

from modelavg import _core
from modelavg._types import Flags, Floats, Ints
from modelavg.engine import Engine, Fits
from modelavg.progress import monitor

LOOSE_FIT = 1e-3
"""The error, in standard errors, of fits that have not been polished."""
_LEAST_DRIFT = 0.5
"""Even a fit beside the reference has a series from a borrowed Hessian, and some error in it."""
_COSTLY = 3e7
_SPARE = 10
"""Refitted candidates beyond what an additive prediction needs, whose residuals test it."""


class Penalties:
    """The dispersion plays no part here."""

    def __init__(self, engine: Engine, members: Flags, fits: Fits) -> None:
        self._members, self._fits = members, fits
        self._core = _core.Penalties(engine.core)
        self.rows, self.events, self.squares, self.fragile, self._certain = self._core.roughness()
        self.values = np.where(fits.status == 0, fits.series, np.inf)
        self.errors: dict[int, Floats] = {}
        """Plausible errors of the candidates refitted in this stage."""
        self.polished = fits.status != 0
        self._error_per_drift = 0.02 * math.sqrt(self.squares)
        self._before, self._earlier_doubts = self.values.copy(), np.zeros(len(self.values))
        self.doubts = np.full(len(self.values), min(self.squares / 2, 0.1))
        self.first_stage, self._series = True, self._before.copy()
        self._pass_cost = engine.design.rows * fits.coefs.shape[1]
        self._features: Any = members
        if len(members) <= 4 * (members.shape[1] + 1):
            # Nested candidates are too few to tell terms apart, and differ chiefly in size.
            self._features = (fits.rank[:, None] / fits.rank.max()) ** np.arange(1, 4)

    def is_costly(self, rows: int) -> bool:
        """Whether a stage of `rows` sampled rows is worth taking a few candidates at a time."""
        return (rows + self._certain) * self._pass_cost > _COSTLY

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

    def batch(self, waiting: Ints, slack: Floats) -> Ints:
        """Enough of many waiting candidates to predict the rest: half cheapest, half spread out."""
        size = self._features.shape[1] + 1 + _SPARE
        if len(waiting) <= size + _SPARE:
            return waiting
        ordered = waiting[slack[waiting].argsort(kind="stable")]
        if len(self.errors) >= size:
            return np.sort(ordered[: max(size // 2, len(self.errors) // 4)])
        spread = np.random.default_rng(0).permutation(ordered[size // 2 :])
        return np.sort(np.concatenate([ordered[: size // 2], spread[: size - size // 2]]))

    def reassess(self, predict: bool) -> None:
        """Set the doubts, and with `predict` the values, of the candidates not refitted in
        this stage."""
        done = np.fromiter(self.errors, dtype=np.intp)
        done = done[self.values[done] < np.inf]
        if self.first_stage:
            # Rough rows nearly always raise a penalty, but a level's only event can lower it.
            changes = self.values[done] - self._series[done]
            doubt = float(np.maximum(changes / 3, -3 * changes).max(initial=0)) + self.fragile / 2
            stale = self._error_per_drift * (self._fits.drift + _LEAST_DRIFT)
            self.doubts = doubt + stale * ~self.polished
        else:
            changes = self.values[done] - self._before[done]
            self.doubts = self._earlier_doubts + 2 * float(np.abs(changes).max(initial=0))
        if predict and len(done) >= self._features.shape[1] + _SPARE:
            self._predict(done)
        self.doubts[done] = 0

    def _predict(self, done: Ints) -> None:
        """The change is nearly a sum over a candidate's terms, since each brings its own
        rough rows."""
        known = np.column_stack([np.ones(len(done)), self._features[done]])
        left, sizes, right = np.linalg.svd(known)
        rank = int((sizes > 1e-8).sum())
        changes = self.values[done] - self._before[done]
        effects = right[:rank].T @ (left[:, :rank].T @ changes / sizes[:rank])
        unseen = (
            right[rank:].sum(axis=0) + np.sqrt(np.arange(2.0, len(right) - rank + 2)) @ right[rank:]
        )
        predicted, outside = (
            np.einsum("st,t->s", self._features, v[1:]) + v[0] for v in (effects, unseen)
        )
        covered = (np.abs(outside) < 1e-8) & (self.values < np.inf)
        covered[done] = False
        self.values[covered] = (self._before + predicted)[covered]
        self.doubts[covered] = (
            self._earlier_doubts[covered] + 4 * np.abs(changes - known @ effects).max()
        )
