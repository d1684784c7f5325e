"""Whether errors that the candidates' penalties might have would breach the accuracy contract.

The contract is in docs/mathematics.md. Its limits are against refits of every row.
"""

import math

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.weights.simplex import GAP, Solution, model_weights

_COEFFICIENT_LIMIT = 1e-3
"""How far the average may move, in standard errors."""
_CRITERION_LIMIT = 1e-5
"""How far the true criterion at our weights may be above its minimum."""
_PENALTY_LIMIT = 1e-3
"""The relative error in the penalty of a candidate with weight."""
_SAFETY = 3.0
"""A plausible error is about one standard deviation, so this many times it must do no harm."""


def share_by_weights(
    at: Solution,
    points: Floats,
    linear: Floats,
    chosen: Ints,
    errors: Floats,
    dispersion: float = 1.0,
) -> float:
    """The share of the limits on the coefficients and the criterion that errors could use up.

    The weights are solved again under each plausible error, in the quadratic model of `at`.

    Args:
        at: The solution under `points` and `linear`.
        points: A row for each candidate.
        linear: An entry for each candidate.
        chosen: The candidates that have weight, or could gain it.
        errors: A row for each of those, in which each column is one plausible error of `linear`.
        dispersion: The criterion is this times a log-likelihood, and the limits are in those units.
    """
    errors = _SAFETY * errors
    # The square of the shift, and the rise in the criterion, are each at most the errors' range.
    error_range = 2 * float(np.abs(errors).max()) / dispersion
    if error_range <= _COEFFICIENT_LIMIT**2:
        return error_range / _COEFFICIENT_LIMIT**2

    points = points[chosen]
    weights = at.weights[chosen]
    linears = linear[chosen] + errors.T
    solved = [model_weights(at, points, np.ascontiguousarray(own), weights, GAP) for own in linears]
    moves = np.array(solved) - weights
    shifts = moves @ points
    squared_shifts = at.hessian.squares(shifts)
    # What the criterion would gain by each move is how far our weights would be above its minimum.
    gains = -((moves * linears).sum(axis=1) + shifts @ at.gradient + squared_shifts / 2)
    largest_shift = math.sqrt(max(squared_shifts.max(), 0) / dispersion)
    largest_gain = float(gains.max()) / dispersion
    return max(largest_shift / _COEFFICIENT_LIMIT, largest_gain / _CRITERION_LIMIT)


def share_by_penalties(penalties: Floats, errors: Floats) -> float:
    """The share of the limit on the penalties that a row of errors for each could use up."""
    relative = np.abs(errors).max(axis=1) / np.abs(penalties)
    return float(relative.max()) * _SAFETY / _PENALTY_LIMIT
