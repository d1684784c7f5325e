"""Maximum likelihood for a parameter of the loss, such as the negative binomial's theta.

The parameter and the coefficients take turns. Their estimates are nearly uncorrelated, so that a
few rounds are enough. In each round, and for all unfinished candidates at once:

1. One pass finds the negative log-likelihood at three close values of the parameter.
2. The parameter moves to the least point of the parabola through those, or to zero.
3. The coefficients are fitted again under it.

The parabola is in `log(parameter + small)`. That is a log scale where the parameter is large, and
a linear one near zero, which the estimate can reach.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from modelavg._types import Flags, Floats
from modelavg.errors import EstimationError
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import APPROXIMATE, PRECISE, Fits
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.regression import Regression
from modelavg.likelihoods.fitted import FreeParameter

_SPACING = 1e-3
"""Between the three values. It leaves a relative error of about 1e-7, and rounding less."""
_LONGEST_STEP = 1.5
"""Over a longer one, the parabola says little."""
_TOLERANCE = 1e-4
"""The last step of a parameter, in its standard errors. What that step leaves is far less."""
_MOST_ROUNDS = 100
"""Only rounding could keep a parameter moving for so long."""


class _Step(NamedTuple):
    """For each of some candidates."""

    parameters: Floats
    length: Floats
    """In standard errors."""


def _step(engine: Engine, free: FreeParameter, coefs: Floats, parameters: Floats) -> _Step:
    """Steps 1 and 2."""
    at_zero = np.log(free.small)
    present = np.log(parameters + free.small)
    middle = np.maximum(present, at_zero + _SPACING)
    points = middle[:, None] + [-_SPACING, 0.0, _SPACING]
    values = (free.small * np.expm1(points - at_zero)).clip(0).ravel()
    losses = engine.losses(np.repeat(coefs, 3, axis=0), values) + free.constants(values)
    below, at, above = losses.reshape(-1, 3).T

    slope = (above - below) / (2 * _SPACING)
    curvature = np.maximum((above - 2 * at + below) / _SPACING**2, 1e-12)
    # Where the loss is not convex, this is the longest step downhill.
    move = np.clip(-slope / curvature, -_LONGEST_STEP, _LONGEST_STEP)
    found = np.maximum(middle + move, at_zero)
    # However flat the loss, a step counts for at least its own size.
    length = np.abs(found - present) * np.sqrt(np.maximum(curvature, 1.0))
    return _Step(free.small * np.expm1(found - at_zero), length)


def fits_with_own_parameters(
    engine: Engine, members: Flags, shared: Fits, free: FreeParameter
) -> Fits:
    """Each candidate's fit at its own estimate, from their fits at the engine's `shared` value.

    The losses are moved so that the engine's constant still makes log-likelihoods of them.
    """
    coefs = shared.coefs.copy()
    parameters = np.full(len(coefs), engine.likelihood.parameter)
    moving = shared.usable.nonzero()[0]
    for _ in range(_MOST_ROUNDS):
        step = _step(engine, free, coefs[moving], parameters[moving])
        parameters[moving] = step.parameters
        if not (moving := moving[step.length > _TOLERANCE]).size:
            break
        # Until a parameter has settled, precise coefficients would be wasted.
        tolerance = min(APPROXIMATE, step.length[step.length > _TOLERANCE].min() * _TOLERANCE)
        found = engine.fit(members[moving], tolerance, coefs[moving], parameters[moving])
        coefs[moving[found.usable]] = found.coefs[found.usable]

    fits = engine.fit(members, PRECISE, coefs, parameters)
    loss = fits.loss + free.constants(parameters) - engine.constant
    return replace(fits, loss=loss, parameters=parameters)


def with_estimated_parameter(regression: Regression) -> Regression:
    """The regression with any free parameter held at the full model's estimate.

    Without a full model it is that of the intercept alone, which errs towards more spread.
    """
    if (free := regression.likelihood.free_parameter(regression.design)) is None:
        return regression
    started = replace(regression, likelihood=regression.likelihood.at(free.start))
    try:
        model = FullModel(started, "The estimate")
    except EstimationError:
        model = FullModel(started, "The estimate", terms=np.arange(0))
    every_term = np.ones((1, len(model.engine.terms)), dtype=bool)
    fits = fits_with_own_parameters(model.engine, every_term, model.fits, free)
    assert fits.parameters is not None
    return replace(regression, likelihood=regression.likelihood.at(float(fits.parameters[0])))
