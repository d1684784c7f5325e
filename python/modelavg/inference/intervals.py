"""Confidence intervals for functions of the coefficients."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Real
from statistics import NormalDist

import numpy as np

from modelavg._gradients import Gradients
from modelavg._types import Floats
from modelavg.covariance import Blocks, Covariance
from modelavg.errors import InputError
from modelavg.inference.estimate import Estimate
from modelavg.weights.weighting import Weighting

DEFAULT = "hjort-claeskens"
METHODS = (DEFAULT, "buckland", "revised")
_NEGLIGIBLE_WEIGHT = 1e-14
"""A candidate with less changes no digit of an interval, and is not worth its Hessian."""


def check_level(level: float) -> float:
    """`level`, if it is a probability."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


def quantile(level: float, freedom: Floats | float | None) -> Floats | float:
    """The two-sided normal or t quantile."""
    tail = (1 + check_level(level)) / 2
    if freedom is None:
        return NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit

    return stdtrit(freedom, tail)


def around_full_model(
    estimate: Estimate, centres: Floats, gradients: Gradients, level: float, are_rows: bool
) -> Floats:
    """Hjort and Claeskens's intervals: rows of standard errors, lower and upper limits. The
    `gradients` may be rows of the design, of which the data can say nothing at all."""
    errors, freedom = estimate.errors(gradients, are_rows)
    sides = estimate.unbounded(gradients)
    if are_rows:
        sides[estimate.unidentified(gradients)] = True
    reach = quantile(level, freedom) * errors
    return np.array(
        [
            errors,
            np.where(sides[:, 0], -np.inf, centres - reach),
            np.where(sides[:, 1], np.inf, centres + reach),
        ]
    )


def _own_covariance(found: Weighting, candidate: int, dispersion: float) -> Covariance:
    """That of one candidate's coefficients, were it the true model."""
    engine = found.engine
    fits = found.fits
    freedom = engine.observations - fits.rank[candidate]
    plan = engine.plan(found.candidates.members[candidate])
    spread = partial(engine.spread, fits.coefs[candidate], plan)
    scale = engine.likelihood.scale_of_fit(fits.loss[candidate], freedom, engine, spread)
    hessian = Blocks.of(engine.hessian_of(fits, candidate))
    return Covariance.inverse_of(hessian, plan.kept) * (scale * dispersion)


def around_average(
    found: Weighting,
    dispersion: float,
    values: Callable[[Floats], Floats],
    gradients: Iterable[tuple[slice, Floats]],
    revised: bool,
    level: float,
) -> Floats:
    """Buckland's intervals, or Burnham and Anderson's revised ones, in the same layout.

    `values` gives the functions at one coefficient vector, and their `gradients` come in parts.
    """
    engine = found.engine
    fits = found.fits
    engine.likelihood.check_own_covariances()
    chosen = (found.weights > _NEGLIGIBLE_WEIGHT).nonzero()[0].tolist()
    covariances = [_own_covariance(found, candidate, dispersion) for candidate in chosen]
    average = values(found.coefficients())
    squares = (np.array([values(engine.unscale(fits.coefs[k])) for k in chosen]) - average) ** 2
    for part, own in gradients:
        # Gradients that end before the fixed effects have zeros there.
        own = np.pad(own, [(0, 0), (0, engine.regression.schema.width - own.shape[1])])
        own = engine.scaling.standardise(own[:, engine.columns])
        squares[:, part] += [covariance.variances(own) for covariance in covariances]
    total = found.weights[chosen] @ (squares if revised else np.sqrt(squares))
    errors = np.sqrt(total) if revised else total
    reach = quantile(level, None) * errors
    return np.array([errors, average - reach, average + reach])
