"""Jackknife model averaging (Hansen and Racine 2012; Ando and Li 2017).

The criterion is the loss of the averaged left-out linear predictors. Only a working set of
candidates ever holds a value for each row; the others are priced as the rows stream past.
"""

import math

import numpy as np

from modelavg import _core
from modelavg._types import Flags, Floats, Ints
from modelavg.engine import Expansion
from modelavg.progress import monitor
from modelavg.study import Study
from modelavg.weights.left_out import LeftOut
from modelavg.weights.optimal import by_size
from modelavg.weights.simplex import GAP, Solution, minimise, start_at, strain
from modelavg.weights.weighting import Weighting, require_any

_FAILED = "a left-out refit did not converge"
_ENTRANTS = 24
_PRICE_TOLERANCE = 1e-8


class _Restricted:
    """The criterion on the working set: a GLM whose columns are the left-out linear predictors."""

    def __init__(self, study: Study, values: list[Floats]) -> None:
        response, count = study.design.response, len(values)
        self._scale, self._magnitude = study.scale(), study.engine().magnitude(study.scale())
        self.sample = _core.Sample(
            monitor(),
            study.design.family.name,
            [column[:, None] for column in values],
            [],
            np.ones(count, dtype=np.intp),
            np.zeros(count, dtype=bool),
            response.y,
            [response.offset, response.frequency, response.trials],
        )
        centre, scale = self.sample.scaling()
        self.points = np.column_stack([centre[1:], np.diag(scale[1:])])

    def _objective(self, theta: Floats, hessian: bool) -> Expansion:
        loss, gradient, curvature = self.sample.expand(monitor(), theta, hessian)
        return loss / self._scale, gradient / self._scale, curvature / self._scale

    def solve(self, vertices: Floats, linear: Floats, weights: Floats) -> Solution:
        """Minimise over the mixtures of `vertices`, each a row of weights for the working set."""
        points = vertices @ self.points
        theta = weights @ points
        start = Solution(weights, theta, *self._objective(theta, True)[1:])
        return minimise(self._objective, points, vertices @ linear, start, self._magnitude)

    def solve_relaxed(self, linear: Floats, weights: Floats) -> tuple[Solution, Floats]:
        """Minimise over the cube, whose corners are generated as the gradient asks for them."""
        levels = np.unique([0.0, *weights, 1.0])
        corners = (weights >= levels[1:, None]).astype(np.float64)
        mix = np.diff(levels)
        for _ in range(50 * len(weights) + 50):
            at = self.solve(corners, linear, mix)
            prices, weights = (
                self.points @ at.gradient + linear,
                np.minimum(at.weights @ corners, 1.0),
            )
            if prices @ (weights - (prices < 0)) <= max(10 * GAP, 2 * at.gap):
                break
            corners = np.vstack([corners[at.weights > 0], prices < 0])
            mix = np.append(at.weights[at.weights > 0], 0.0)
        return at, corners


def _entrants(slack: Floats, outside: Flags, count: int) -> Ints:
    wanted = (outside & (slack < -_PRICE_TOLERANCE)).nonzero()[0]
    return wanted[slack[wanted].argsort(kind="stable")[:count]]


def jackknife(study: Study, *, relaxed: bool = False) -> Weighting:
    """With `relaxed`, each weight lies in [0, 1] and they need not add up to one."""
    fits, engine, scale = study.fits(), study.engine(), study.scale()
    left_out = LeftOut(study)
    guide = by_size(study, 2.0)
    safest = int(np.where(fits.status == 0, fits.rank, np.inf).argmin())
    # OPT's weights are close to the jackknife's, so its cheapest candidates begin the working set.
    hints = guide.slack(fits.coefs, np.where(fits.status == 0, fits.rank, np.inf))
    cheapest = _entrants(hints - 0.3, fits.status == 0, _ENTRANTS)
    entering = np.unique([*guide.weights.nonzero()[0], *cheapest, safest])
    weights, working = np.zeros(len(fits.loss)), np.array([], dtype=np.intp)
    weights[safest], residuals = (
        1.0,
        study.design.residuals(engine.sample.linear_predictor(monitor(), guide.theta)),
    )
    left_out.examine(np.array([fits.largest]))
    for _ in range(1000):
        left_out.examine(entering)
        working = np.union1d(working, entering)
        working = working[~left_out.failed[working]]
        require_any(np.append(np.zeros(len(working)), np.inf), _FAILED)
        problem = _Restricted(study, left_out.values(working))
        start = (
            weights[working]
            if weights[working].sum() > 0.5
            else start_at(guide.theta, guide.theta, guide.hessian, fits.rank[working]).weights
        )
        linear = left_out.unsampled_error(working, residuals) / scale
        if relaxed:
            at, vertices = problem.solve_relaxed(linear, start)
        else:
            vertices = np.eye(len(working))
            at = problem.solve(vertices, linear, start / start.sum())
        weights[:] = 0
        weights[working] = np.minimum(at.weights @ vertices[: len(at.weights)], 1.0)
        eta = problem.sample.linear_predictor(monitor(), at.theta)
        residuals = study.design.residuals(eta)
        own = problem.points @ at.gradient + linear
        level = 0.0 if relaxed else float(own @ weights[working])
        outside = ~left_out.failed
        outside[working] = False
        slack = left_out.slack(eta, residuals, level * scale, outside) / scale
        entering = _entrants(slack, outside, _ENTRANTS)
        if entering.size:
            # Idle members leave only when they are many, so that none can go in and out for ever.
            if len(working) > 4 * _ENTRANTS:
                working = working[(weights[working] > 0) | (own - level < np.median(own - level))]
            continue
        errors = left_out.plausible_errors(working, residuals) / scale
        drifted = np.abs(left_out.unsampled_error(working, residuals) / scale - linear).max()
        if drifted > max(np.abs(errors).max(), 1e-7):
            continue
        vertices = vertices[: len(at.weights)]
        excess = strain(
            at,
            vertices @ problem.points,
            vertices @ linear,
            np.arange(len(vertices)),
            vertices @ errors,
        )
        if excess <= 1 or not left_out.refit_more(min(max(2.0, excess), 6.0)):
            break
    gap = float(own @ weights[working] - (own[own < 0].sum() if relaxed else own.min()))
    criterion = 2 * (scale * at.value + engine.constant)
    return Weighting(
        engine,
        study.candidates,
        fits,
        weights,
        np.where(left_out.failed, math.inf, 0.0),
        criterion,
        max(gap, 0.0),
        excluded={_FAILED: left_out.failed},
    )
