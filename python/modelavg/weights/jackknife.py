"""Jackknife model averaging (Hansen and Racine 2012; Ando and Li 2017).

The criterion is the loss of the averaged left-out linear predictors. It is minimised over a
working set of candidates, and the others are priced as the rows stream past.
"""

import math

import numpy as np

from modelavg._core import Hessian
from modelavg._types import Flags, Floats, Ints
from modelavg.errors import EstimationError
from modelavg.fitting.engine import Expansion
from modelavg.fitting.left_out import LeftOut
from modelavg.fitting.study import Study
from modelavg.weights.optimal import by_size
from modelavg.weights.simplex import SUM_ERROR, Objective, Solution, evaluated, minimise, strain
from modelavg.weights.weighting import Weighting, require_any

_FAILED = "a left-out refit did not converge"
_ENTRANTS, _REFITTED_ENTRANTS = 24, 8
"""How many candidates join the working set at once; fewer if each needs true refits."""
_MOST_ROUNDS = 2000
_GAP = 1e-8


class _Jackknife:
    """Losses and prices are over the study's scale."""

    def __init__(self, study: Study, relaxed: bool) -> None:
        self._study, self._relaxed, self._scale = study, relaxed, study.loss_unit()
        self.fits = study.loose_fits()
        self.left_out = LeftOut(study, self.fits)
        self._magnitude = study.engine().magnitude(self._scale)
        # OPT's weights are close to the jackknife's, so the search begins there.
        self._guide = by_size(study, self.fits, 2.0, self._scale)
        self.weights = self._guide.weights.copy()
        self._priced: tuple[Floats, Floats] | None = None
        self.own_level = 0.0
        self._batch = _ENTRANTS if study.design.family.has_scale else _REFITTED_ENTRANTS

    def _cheapest(self, slack: Floats, among: Flags, below: float) -> Ints:
        wanted = (among & (slack < below)).nonzero()[0]
        return wanted[slack[wanted].argsort(kind="stable")[: self._batch]]

    def _objective(self, working: Ints) -> Objective:
        def objective(weights: Floats, hessian: bool) -> Expansion:
            loss, gradient, curvature = self.left_out.expand(working, weights, hessian)
            # On the simplex the mixture's own direction is the same for all candidates.
            back = np.vstack([np.eye(len(working)), np.full(len(working), float(self._relaxed))])
            self.own_level = self._relaxed * gradient[-1] / self._scale
            return (
                loss / self._scale,
                gradient @ back / self._scale,
                Hessian(back.T @ curvature @ back / self._scale if hessian else curvature),
            )

        return objective

    def _solve(self, working: Ints, linear: Floats) -> tuple[Solution, Floats]:
        """The solution on the working set, and the vertices that it mixes."""
        objective, weights = self._objective(working), self.weights[working]
        if not weights.sum() > 0.5:
            weights = np.eye(len(working))[self.fits.rank[working].argmin()]
        if not self._relaxed:
            weights, vertices = weights / weights.sum(), np.eye(len(working))
            start = evaluated(objective, vertices, linear, weights)
            return minimise(objective, vertices, linear, start, self._magnitude, _GAP), vertices
        # The corners of the cube are generated as the gradient asks for them.
        levels = np.unique([0.0, *weights, 1.0])
        vertices, mix = (weights >= levels[1:, None]).astype(np.float64), np.diff(levels)
        for _ in range(_MOST_ROUNDS):
            start = evaluated(objective, vertices, vertices @ linear, mix)
            at = minimise(objective, vertices, vertices @ linear, start, self._magnitude, _GAP)
            prices = at.gradient + linear
            # A corner that lowers nothing looked cheap only by rounding.
            stalled = mix[-1] == 0 and at.value >= start.value - _GAP / 100
            if stalled or prices @ (at.theta - (prices < 0)) <= 2 * max(_GAP, at.gap):
                return at, vertices
            vertices, mix = (
                np.vstack([vertices[at.weights > 0], prices < 0]),
                np.append(at.weights[at.weights > 0], 0.0),
            )
        raise EstimationError("The relaxed weights did not converge. Use the simplex.")

    def _entrants(self, working: Ints, level: float, residuals: Floats) -> Ints:
        """Candidates outside the working set whose price is below `level`, the cheapest first."""
        left_out, fits, theta = self.left_out, self.fits, self.weights @ self.fits.coefs
        outside = ~left_out.failed
        outside[working] = False
        margin = 2 * np.abs(left_out.known_corrections(residuals)).max(initial=0) / self._scale
        slack = np.full(len(outside), -np.inf)
        excess = np.where(outside, fits.loss - fits.loss.min(), 0) / self._scale
        if self._priced is not None:
            # A price moves by at most the mixture's move times the candidate's distance.
            shift = theta - self._priced[0]
            reach = 2 * math.sqrt(abs(self._guide.hessian.squares(shift[None])[0]))
            slack = self._priced[1] - reach * np.sqrt(2 * excess + 4 * fits.rank.max())
        if (stale := (outside & (slack <= margin)).nonzero()[0]).size:
            slack[stale] = (
                left_out.one_step_prices(working, self.weights[working], stale) / self._scale
                - level
            )
        self._priced = (theta, np.where(outside, slack, -np.inf))
        # A price that is lower only by rounding, as all are on noiseless data, is no bargain.
        slack = slack + SUM_ERROR * self._magnitude * (1 + np.sqrt(2 * excess))
        while True:
            examined, corrections = left_out.price_corrections(residuals)
            sharp, unsure = slack.copy(), outside & ~left_out.failed
            sharp[examined] += corrections / self._scale
            entering = self._cheapest(
                sharp, unsure & np.isin(np.arange(len(slack)), examined), -_GAP
            )
            unsure[examined] = False
            # What refits added to the prices seen so far bounds what they might add to others.
            known = left_out.known_corrections(residuals) / self._scale
            least = (
                known.min() - np.ptp(known) if len(known) > _ENTRANTS else -2 * np.abs(known).max()
            )
            doubtful = self._cheapest(slack, unsure, -least - _GAP)
            if entering.size or not doubtful.size:
                return entering
            left_out.examine(doubtful)

    def _safe_start(self, working: Ints) -> Floats:
        """The residuals at the weights, which move to the smallest candidate if an outlying row's
        left-out mean is so large that Newton steps would crawl down from it."""
        residuals = self.left_out.residuals(working, self.weights[working])
        if (np.abs(residuals) < 1e6 * self._magnitude * self._scale).all():
            return residuals
        self.weights[:], self.weights[working[self.fits.rank[working].argmin()]] = 0, 1
        return self.left_out.residuals(working, self.weights[working])

    def run(self) -> tuple[float, float]:
        """Find the weights. Returns the loss and the duality gap."""
        left_out, fits, usable = self.left_out, self.fits, self.fits.usable

        hints = self._guide.slack(fits.coefs, np.where(usable, fits.rank, np.inf))
        working = np.unique(
            [
                *self.weights.nonzero()[0],
                *self._cheapest(hints, usable, 0.1),
                np.where(usable, fits.rank, np.inf).argmin(),
            ]
        )
        for _ in range(_MOST_ROUNDS):
            working = left_out.examine(working)
            require_any(np.append(np.zeros(len(working)), np.inf), _FAILED)
            linear = left_out.unsampled_error(working, self._safe_start(working)) / self._scale
            at, vertices = self._solve(working, linear)
            self.weights[:], self.weights[working] = 0, np.minimum(at.weights @ vertices, 1.0)
            weights, prices = self.weights[working], at.gradient + linear
            residuals, level = (
                left_out.residuals(working, weights),
                0.0 if self._relaxed else float(prices @ weights),
            )
            errors = left_out.plausible_errors(working, residuals) / self._scale
            if np.abs(
                left_out.unsampled_error(working, residuals) / self._scale - linear
            ).max() > max(np.abs(errors).max(), 1e-7):
                continue
            excess = strain(
                at, vertices, vertices @ linear, np.arange(len(vertices)), vertices @ errors
            )
            if excess > 1 and left_out.refit_more(min(max(2.0, excess), 6.0)):
                working = working[(weights > 0) | (prices - level <= 8 * np.abs(errors).max())]
            elif (entering := self._entrants(working, level - self.own_level, residuals)).size:
                # Idle members leave only when they are many, so that none can go in and
                # out for ever.
                idle = (
                    (weights == 0) & (prices > np.median(prices)) & (len(working) > 2 * _ENTRANTS)
                )
                working = np.union1d(working[~idle], entering)
            else:
                return at.value, at.gap
        raise EstimationError("The jackknife's weights did not converge. Use method='cv'.")


def jackknife(study: Study, *, relaxed: bool = False) -> Weighting:
    """With `relaxed`, each weight lies in [0, 1] and they need not add up to one."""
    search, engine = _Jackknife(study, relaxed), study.engine()
    loss, gap = search.run()
    failed, criterion = search.left_out.failed, 2 * (study.loss_unit() * loss + engine.constant)
    engine.finish(study.candidates.members, search.fits, search.weights.nonzero()[0])
    return Weighting(
        engine,
        study.candidates,
        search.fits,
        search.weights,
        np.where(failed, np.inf, 0.0),
        criterion,
        gap,
        excluded={_FAILED: failed},
    )
