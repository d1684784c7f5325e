"""The one solver for weights: it minimises `f(points' w) + linear' w` over the simplex.

Each step minimises a quadratic model of f, which needs no rows, and then asks for one pass.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from modelavg import _core
from modelavg._core import Hessian
from modelavg._types import Floats, Ints
from modelavg.errors import EstimationError
from modelavg.fitting.engine import Expansion

Objective = Callable[[Floats, bool], Expansion]
"""A convex f with its gradient, and with its Hessian if the flag is set."""

GAP = 1e-9
_PROMISED_GAP = 1e-5
_MOST_STEPS = 200
SUM_ERROR = 8 * sys.float_info.epsilon
"""The usual relative error of a long sum."""
_MARGIN = 16
# The accuracy contract in the criterion's curvature, and the share of it left to sampling error.
_SHIFT, _EXCESS, SAFETY = 1e-3, 1e-5, 3.0


@dataclass(frozen=True, eq=False)
class Solution:
    """Weights, and a quadratic model of f at `theta`, which is their average unless this
    is a start."""

    weights: Floats
    theta: Floats
    gradient: Floats
    hessian: Hessian
    value: float = np.inf
    """f plus the linear part."""
    gap: float = np.inf
    """A bound on how far the value is above its minimum."""

    def slack(self, points: Floats, linear: Floats) -> Floats:
        """The rate at which the criterion rises towards each candidate, above the lowest."""
        prices = points @ self.gradient + linear
        return prices - prices.min()

    def pull(self) -> float:
        """The most by which an error of one standard error in a candidate moves its price."""
        return math.sqrt(self.hessian.inverse_square(self.gradient))


def start_at(theta: Floats, gradient: Floats, hessian: Hessian, scores: Floats) -> Solution:
    """A start from a quadratic model at `theta`, with all weight on the least of `scores`."""
    weights = np.zeros(len(scores))
    weights[scores.argmin()] = 1.0
    return Solution(weights, theta, gradient, hessian)


def evaluated(objective: Objective, points: Floats, linear: Floats, weights: Floats) -> Solution:
    """A start at some weights, with its value."""
    theta = weights @ points
    value, gradient, hessian = objective(theta, True)
    return Solution(weights, theta, gradient, hessian, value + _linear_part(weights, linear))


def step(at: Solution, points: Floats, linear: Floats, weights: Floats, tolerance: float) -> Floats:
    """The weights that minimise the quadratic model."""
    return _core.solve_subproblem(
        points, linear, at.theta, at.gradient, at.hessian, weights, tolerance
    )


def modelled(at: Solution, points: Floats, linear: Floats) -> Solution:
    """The minimum of the quadratic model, under other linear terms. It takes no pass."""
    weights = at.weights
    if _linear_part(weights, linear) == np.inf:
        weights = start_at(at.theta, at.gradient, at.hessian, linear).weights
    weights = step(at, points, linear, weights, GAP)
    theta = weights @ points
    gradient = at.gradient + at.hessian @ (theta - at.theta)
    return Solution(weights, theta, gradient, at.hessian, gap=at.gap)


def _linear_part(weights: Floats, linear: Floats) -> float:
    support = weights.nonzero()[0]
    return float(weights[support] @ linear[support])


def _rounding(at: Solution, magnitude: float) -> float:
    """The criterion's rounding error near a point, if its terms are of the size `magnitude`."""
    # Coefficients that cancel, as those of nearly collinear columns do, cost as many digits.
    theta = at.theta[None]
    apart = abs(at.hessian).squares(np.abs(theta))[0]
    cancellation = math.sqrt(apart / (1 + abs(at.hessian.squares(theta)[0])))
    size = magnitude * (1 + cancellation) + (abs(at.value) if at.value < np.inf else 0)
    return _MARGIN * SUM_ERROR * size


def _gap_beyond_rounding(at: Solution, points: Floats, linear: Floats, rounding: float) -> float:
    """The part of the gap that rounding cannot explain.

    Where the data are all but noiseless, a poor candidate lies billions of standard errors away,
    and the last bit of the gradient moves its price by more than any tolerance.
    """
    prices = points @ at.gradient + linear
    level = at.theta @ at.gradient + _linear_part(at.weights, linear)
    cheaper = np.flatnonzero(prices < level)
    moves = np.abs(points[cheaper] - at.theta)
    distances = np.sqrt(abs(at.hessian).squares(moves))
    return float((level - prices[cheaper] - rounding * (1 + distances)).max(initial=0))


def minimise(
    objective: Objective,
    points: Floats,
    linear: Floats,
    start: Solution,
    magnitude: float,
    gap: float = GAP,
    fresh: bool = False,
) -> Solution:
    """Solve to the duality gap `gap`, or to rounding if the terms that f sums are of the size
    `magnitude`. An infinite entry of `linear` excludes its candidate. If the start has a value,
    no step may rise above it. With `fresh`, even the first step asks for a new Hessian."""
    rounding = SUM_ERROR * magnitude
    gap = max(gap, rounding)
    if _linear_part(start.weights, linear) == np.inf:
        start = start_at(start.theta, start.gradient, start.hessian, linear)
    at, stalls = replace(start, gap=np.inf), 0
    for _ in range(_MOST_STEPS):
        target, length = step(at, points, linear, at.weights, gap / 8), 1.0
        while True:
            weights = target if length == 1 else at.weights + length * (target - at.weights)
            theta = weights @ points
            value, gradient, hessian = objective(theta, fresh)
            value += (penalty := _linear_part(weights, linear))
            if value <= at.value or value <= at.value + _rounding(at, magnitude) or length < 1e-12:
                break
            length /= 4
        prices = points @ gradient + linear
        found = max(float(theta @ gradient + penalty - prices.min()), 0.0)
        stalls = stalls + 1 if fresh and found > at.gap / 2 and value > at.value - rounding else 0
        # An old Hessian is kept for as long as it converges fast.
        slow = not found < at.gap / 100 or (at.gap == np.inf and len(theta) <= 12)
        at = Solution(weights, theta, gradient, hessian if fresh else at.hessian, value, found)
        if found <= gap or stalls == 3:
            break
        if slow and not fresh and at.gap > 1:
            at = Solution(weights, theta, gradient, objective(theta, True)[2], value, found)
        fresh = slow
    if at.gap > max(_PROMISED_GAP, gap):
        at = replace(at, gap=_gap_beyond_rounding(at, points, linear, _rounding(at, magnitude)))
    if not at.gap <= max(_PROMISED_GAP, gap):
        raise EstimationError(
            f"The weights did not converge: the duality gap is {at.gap:.3g}. Look for extreme "
            "values or nearly collinear columns, or use another method."
        )
    return at


def strain(
    at: Solution,
    points: Floats,
    linear: Floats,
    near: Ints,
    errors: Floats,
    dispersion: float = 1.0,
) -> float:
    """How much of the accuracy contract the errors in `linear` could use up; one is all of it.

    `errors` has a row for each of the candidates `near`, and each column is one plausible error.
    The criterion is `dispersion` times a log-likelihood, and the contract is in those units.
    """
    errors = SAFETY * errors
    size = float(np.abs(errors).max()) / dispersion
    # The shift's square, and the excess, are each at most the range of the errors.
    if 2 * size <= _SHIFT**2:
        return 2 * size / _SHIFT**2
    points, weights = points[near], at.weights[near]
    linears = linear[near] + errors.T
    moves = (
        np.array([step(at, points, np.ascontiguousarray(row), weights, GAP) for row in linears])
        - weights
    )
    shifts = moves @ points
    squares = at.hessian.squares(shifts)
    excess = -((moves * linears).sum(axis=1) + shifts @ at.gradient + squares / 2)
    shift = math.sqrt(max(squares.max(), 0) / dispersion)
    return max(shift / _SHIFT, float(excess.max()) / dispersion / _EXCESS)
