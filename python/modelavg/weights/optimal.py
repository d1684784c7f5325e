"""Weights that minimise the loss of the average plus a multiple of its mean size."""

import math
from dataclasses import replace

import numpy as np

from modelavg._types import Floats
from modelavg.fitting.engine import Engine, Expansion
from modelavg.fitting.fits import PRECISE, Fits
from modelavg.fitting.study import Study
from modelavg.weights.simplex import GAP, Solution, minimise, modelled, start_at
from modelavg.weights.weighting import Weighting


def penalised(
    engine: Engine,
    fits: Fits,
    linear: Floats,
    scale: float = 1.0,
    start: Solution | None = None,
    gap: float = GAP,
) -> Solution:
    """Minimise the loss of the averaged coefficients, over `scale`, plus `linear' w`."""

    def objective(theta: Floats, hessian: bool) -> Expansion:
        loss, gradient, curvature = engine.expand(theta, hessian)
        return loss / scale, gradient / scale, curvature / scale

    if start is None:
        at = engine.core.quadratic_model()
        theta, gradient, hessian = engine.core.centre, at.gradient, at.hessian
        start = start_at(theta, gradient / scale, hessian / scale, fits.loss / scale + linear)
    # An earlier solution's value was under other penalties.
    start, magnitude = replace(start, value=np.inf), engine.magnitude(scale)
    return minimise(objective, fits.coefs, linear, start, magnitude, gap, engine.design.is_remote)


def by_size(study: Study, fits: Fits, price: float, scale: float) -> Solution:
    """Minimise the loss over `scale`, plus `price` times half the number of coefficients.

    Those of the `fits` that may have weight are finished on the way.
    """
    engine, linear = study.engine(), np.where(fits.usable, price / 2 * study.sizes(), np.inf)
    if fits.error.max() <= PRECISE:
        return penalised(engine, fits, linear, scale)
    at, is_solved = penalised(engine, fits, linear, scale, gap=1e-2), False
    while True:
        reach = at.pull() * fits.error / math.sqrt(scale / engine.design.event_size) + at.gap
        near = (at.slack(fits.coefs, linear) <= reach) | (at.weights > 0)
        if (loose := (near & (fits.error > PRECISE)).nonzero()[0]).size:
            engine.finish(study.candidates.members, fits, loose)
            linear[fits.loss == np.inf] = np.inf
            at, is_solved = modelled(at, fits.coefs, linear), False
        elif is_solved:
            return at
        else:
            at, is_solved = penalised(engine, fits, linear, scale, start=at), True


def _optimal(study: Study, price: float) -> Weighting:
    engine, fits = study.engine(), study.loose_fits()
    scale = study.scale() * study.dispersion()
    solution = by_size(study, fits, price, scale)
    return Weighting(
        engine,
        study.candidates,
        fits,
        solution.weights,
        price * scale * study.sizes(),
        2 * (scale * solution.value + engine.constant),
        solution.gap,
    )


def opt_aic(study: Study) -> Weighting:
    """OPT1 of Zhang et al. (2016). For Gaussian data this is Mallows averaging (Hansen 2007)."""
    return _optimal(study, 2.0)


def opt_bic(study: Study) -> Weighting:
    """OPT2 of Zhang et al. (2016)."""
    return _optimal(study, math.log(study.design.observations))
