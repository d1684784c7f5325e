"""The one solver for weights: it minimises `f(points' w) + linear' w` over the simplex.

`f` is convex, and each candidate has a row of `points` and an entry of `linear`. This is sequential
quadratic programming. Each step minimises a quadratic model of f over the simplex, which needs no
rows, and then asks for one pass to evaluate f there.

A candidate's *cost* is the derivative of the criterion in its weight, and its *reduced cost* is how
far that lies above the least. At the minimum, only candidates whose reduced cost is zero have
weight. The weighted mean of the reduced costs is the *duality gap*, which bounds how far the
criterion is above its minimum.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from modelavg import _core
from modelavg._core import Expansion, Hessian
from modelavg._types import Floats
from modelavg.errors import EstimationError

Objective = Callable[[Floats, bool], Expansion]
"""A convex f with its gradient, and with its Hessian if the flag is set."""

GAP = 1e-9
"""The gap that is aimed for. It leaves the average about 4e-5 standard errors from the optimum."""
SUM_ERROR = 8 * sys.float_info.epsilon
"""The usual relative error of a long sum."""
_ROUNDING_MARGIN = 16
"""The worst such error that has been seen, in units of the usual one."""
_PROMISED_GAP = 1e-5
"""The accuracy contract's limit. A solution that is worse is refused."""
_MOST_STEPS = 200
"""An outlying row can take a step for each unit that its linear predictor must fall."""
_MOST_STALLS = 3
"""After so many steps in a row that gain nothing with a fresh Hessian, only rounding is left."""
_FEW_COLUMNS = 12
"""Up to this many columns, a Hessian costs hardly more than a gradient."""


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
    """The duality gap."""

    def reduced_costs(self, points: Floats, linear: Floats) -> Floats:
        """Each candidate's cost, above the least."""
        costs = points @ self.gradient + linear
        return costs - costs.min()

    def gradient_length(self) -> float:
        """The most by which an error of one standard error in a point moves its cost."""
        return math.sqrt(self.hessian.inverse_square(self.gradient))


def scaled(at: Expansion, divisor: float) -> Expansion:
    """A function over a constant."""
    if divisor == 1:
        return at
    return Expansion(at.value / divisor, at.gradient / divisor, at.hessian / divisor)


def _all_on_least(scores: Floats) -> Floats:
    weights = np.zeros(len(scores))
    weights[scores.argmin()] = 1.0
    return weights


def start_at(theta: Floats, model: Expansion, scores: Floats) -> Solution:
    """A start from a quadratic model at `theta`, with all weight on the least of `scores`."""
    return Solution(_all_on_least(scores), theta, model.gradient, model.hessian)


def evaluated(objective: Objective, points: Floats, linear: Floats, weights: Floats) -> Solution:
    """A start at some weights, with its value."""
    theta = weights @ points
    at = objective(theta, True)
    return Solution(
        weights, theta, at.gradient, at.hessian, at.value + _linear_part(weights, linear)
    )


def model_weights(
    at: Solution, points: Floats, linear: Floats, start: Floats, tolerance: float
) -> Floats:
    """The weights that minimise the quadratic model of a solution."""
    return _core.solve_subproblem(
        points, linear, at.theta, at.gradient, at.hessian, start, tolerance
    )


def model_minimum(at: Solution, points: Floats, linear: Floats) -> Solution:
    """The minimum of a solution's quadratic model, under other linear terms. It takes no pass."""
    weights = model_weights(at, points, linear, _usable(at.weights, linear), GAP)
    theta = weights @ points
    gradient = at.gradient + at.hessian @ (theta - at.theta)
    return Solution(weights, theta, gradient, at.hessian, gap=at.gap)


def _linear_part(weights: Floats, linear: Floats) -> float:
    # An excluded candidate's term would be zero times infinity.
    support = weights.nonzero()[0]
    return float(weights[support] @ linear[support])


def _usable(weights: Floats, linear: Floats) -> Floats:
    """The weights, unless a candidate that has some has since been excluded."""
    return _all_on_least(linear) if _linear_part(weights, linear) == np.inf else weights


def _rounding(at: Solution, magnitude: float) -> float:
    """The criterion's rounding error near a point, if its terms are of the size `magnitude`."""
    # Coefficients that cancel, as those of nearly collinear columns do, cost as many digits.
    theta = at.theta[None]
    apart = abs(at.hessian).squares(np.abs(theta))[0]
    cancellation = math.sqrt(apart / (1 + abs(at.hessian.squares(theta)[0])))
    size = magnitude * (1 + cancellation) + (abs(at.value) if at.value < np.inf else 0)
    return _ROUNDING_MARGIN * SUM_ERROR * size


def _gap_beyond_rounding(at: Solution, points: Floats, linear: Floats, rounding: float) -> float:
    """The part of the gap that rounding cannot explain.

    Where the data are all but noiseless, a poor candidate lies billions of standard errors away,
    and the last bit of the gradient moves its cost by more than any tolerance.
    """
    costs = points @ at.gradient + linear
    mean_cost = at.theta @ at.gradient + _linear_part(at.weights, linear)
    cheaper = np.flatnonzero(costs < mean_cost)
    moves = np.abs(points[cheaper] - at.theta)
    distances = np.sqrt(abs(at.hessian).squares(moves))
    return float((mean_cost - costs[cheaper] - rounding * (1 + distances)).max(initial=0))


def _line_search(
    objective: Objective,
    points: Floats,
    linear: Floats,
    at: Solution,
    target: Floats,
    magnitude: float,
    new_hessian: bool,
) -> Solution:
    """Go towards the weights `target`, as far as the criterion does not rise."""
    share = 1.0
    while True:
        weights = target if share == 1 else at.weights + share * (target - at.weights)
        theta = weights @ points
        found = objective(theta, new_hessian)
        linear_part = _linear_part(weights, linear)
        value = found.value + linear_part
        if value <= at.value or value <= at.value + _rounding(at, magnitude) or share < 1e-12:
            break
        share /= 4
    gradient = found.gradient
    gap = float(theta @ gradient + linear_part - (points @ gradient + linear).min())
    hessian = found.hessian if new_hessian else at.hessian
    return Solution(weights, theta, gradient, hessian, value, max(gap, 0.0))


def minimise(
    objective: Objective,
    points: Floats,
    linear: Floats,
    start: Solution,
    magnitude: float,
    gap: float = GAP,
    new_hessian: bool = False,
) -> Solution:
    """The weights that minimise the criterion.

    Args:
        objective: The function f.
        points: A row for each candidate.
        linear: An entry for each candidate. Infinity excludes it.
        start: If it has a value, no step may rise above that.
        magnitude: The size of the terms that f sums, which sets its rounding error.
        gap: The duality gap to reach, if rounding allows.
        new_hessian: Whether even the first step asks for one.
    """
    rounding = SUM_ERROR * magnitude
    gap = max(gap, rounding)
    weights = _usable(start.weights, linear)
    value = start.value if weights is start.weights else np.inf
    at = Solution(weights, start.theta, start.gradient, start.hessian, value)
    stalls = 0
    for _ in range(_MOST_STEPS):
        before = at
        target = model_weights(before, points, linear, before.weights, gap / 8)
        at = _line_search(objective, points, linear, before, target, magnitude, new_hessian)
        has_stalled = new_hessian and at.gap > before.gap / 2 and at.value > before.value - rounding
        stalls = stalls + 1 if has_stalled else 0
        if at.gap <= gap or stalls == _MOST_STALLS:
            break
        # An old Hessian is kept for as long as each step gains two digits.
        is_first = before.gap == np.inf
        is_slow = not at.gap < before.gap / 100 or (is_first and len(at.theta) <= _FEW_COLUMNS)
        if is_slow and not new_hessian and at.gap > 1:
            # So far from the minimum, another step with the old one would be wasted.
            at = replace(at, hessian=objective(at.theta, True).hessian)
        new_hessian = is_slow

    if at.gap > max(_PROMISED_GAP, gap):
        at = replace(at, gap=_gap_beyond_rounding(at, points, linear, _rounding(at, magnitude)))
    if not at.gap <= max(_PROMISED_GAP, gap):
        raise EstimationError(
            f"The weights did not converge: the duality gap is {at.gap:.3g}. Look for extreme "
            "values or nearly collinear columns, or use another method."
        )
    return at
