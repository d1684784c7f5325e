"""Weights that minimise the loss of the average plus a multiple of its mean size."""

import math
from dataclasses import replace

import numpy as np

from modelavg._types import Floats
from modelavg.engine import Engine, Expansion, Fits
from modelavg.study import Study
from modelavg.weights.simplex import GAP, Solution, minimise, start_at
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
        theta, gradient, hessian = engine.core.reference()
        start = start_at(theta, gradient / scale, hessian / scale, fits.loss / scale + linear)
    # An earlier solution's value was under other penalties.
    return minimise(
        objective, fits.coefs, linear, replace(start, value=np.inf), engine.magnitude(scale), gap
    )


def by_size(study: Study, price: float, scale: float) -> Solution:
    """Minimise the loss over `scale`, plus `price` times half the number of coefficients."""
    fits = study.fits()
    linear = np.where(fits.status == 0, price / 2 * study.sizes(), np.inf)
    return penalised(study.engine(), fits, linear, scale)


def _optimal(study: Study, price: float) -> Weighting:
    engine, scale = study.engine(), study.scale() * study.dispersion()
    solution = by_size(study, price, scale)
    return Weighting(
        engine,
        study.candidates,
        study.fits(),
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
