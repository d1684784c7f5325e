"""Confidence intervals for functions of the coefficients."""

from collections.abc import Callable
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from modelavg._types import Floats
from modelavg.errors import InputError
from modelavg.inference.estimate import Estimate
from modelavg.inference.full_model import invert
from modelavg.progress import monitor
from modelavg.weights.weighting import Weighting

METHODS = ("hjort-claeskens", "buckland", "revised")
_NEGLIGIBLE_WEIGHT = 1e-14


def check_level(level: float) -> float:
    """`level`, if it is a probability."""
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return float(level)


def quantile(level: float, freedom: Any) -> Any:
    """The two-sided normal or t quantile."""
    tail = (1 + check_level(level)) / 2
    if freedom is None:
        return NormalDist().inv_cdf(tail)
    from scipy.special import stdtrit

    return stdtrit(freedom, tail)


def around_full_model(
    estimate: Estimate, centres: Floats, gradients: Floats, level: float, are_rows: bool
) -> Floats:
    """Hjort and Claeskens's intervals: rows of standard errors, lower and upper limits. The
    `gradients` may be rows of the design, of which the data can say nothing at all."""
    (errors, freedom), sides = estimate.errors(gradients, are_rows), estimate.unbounded(gradients)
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


def around_average(
    found: Weighting,
    dispersion: float,
    values: Callable[[Floats], Floats],
    gradients: Floats,
    revised: bool,
    level: float,
) -> Floats:
    """Buckland's intervals, or Burnham and Anderson's revised ones, in the same layout.

    `values` gives the functions at one coefficient vector.
    """
    engine, fits, design = found.engine, found.fits, found.engine.design
    if design.noise is not None:
        raise InputError(
            "Only the default intervals and the bootstrap allow for measurement error."
        )
    centre, scale = engine.scaling
    own = gradients[:, engine.columns]
    own = (own - own[:, :1] * centre) / scale
    average, total = values(found.coefficients()), np.zeros(len(gradients))
    for candidate in (found.weights > _NEGLIGIBLE_WEIGHT).nonzero()[0]:
        kept = engine.core.plan(monitor(), found.candidates.members[candidate]).kept
        hessian = (
            engine.core.reference()[2]
            if design.family.has_scale
            else engine.expand(fits.coefs[candidate])[2]
        ).to_array()
        if design.family.has_scale:
            dispersion = float(
                engine.variance(fits.loss[candidate], design.observations - fits.rank[candidate])
            )
        variance = dispersion * (
            (own[:, kept] @ invert(hessian[np.ix_(kept, kept)])) * own[:, kept]
        ).sum(axis=1)
        error = variance + (values(engine.unscale(fits.coefs[candidate])) - average) ** 2
        total += found.weights[candidate] * (error if revised else np.sqrt(error))
    errors = np.sqrt(total) if revised else total
    reach = quantile(level, None) * errors
    return np.array([errors, average - reach, average + reach])
