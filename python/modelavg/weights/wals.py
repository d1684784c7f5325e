"""Weighted-average least squares (Magnus, Powell and Prüfer 2010; De Luca, Magnus and Peracchi
2018). The kept terms are its focus regressors. It enumerates no models."""

import math

import numpy as np

from modelavg._types import Floats
from modelavg.candidates.sets import CandidateSet
from modelavg.covariance import Blocks, Covariance
from modelavg.errors import EstimationError, choice
from modelavg.fitting.study import Study
from modelavg.weights.weighting import Weighting

PRIORS = {
    "laplace": (0.0, 1.0, math.log(2)),
    "weibull": (1 - 0.8876, 0.8876, math.log(2)),
    "subbotin": (0.0, 0.7995, 0.9377),
}
"""Each goes as `abs(t)^-a exp(-c abs(t)^q)`, with these a, q and c."""
_REACH = 10.0
"""The likelihood is nothing beyond this many standard deviations."""
_MOST_ITERATIONS = 500
"""The fixed point is approached linearly, as a rule in tens of steps."""


def posterior_mean(x: Floats, prior: str) -> Floats:
    """The posterior mean of t after seeing `x ~ N(t, 1)`.

    Tanh-sinh quadrature crowds its nodes at the ends, where the prior is singular.
    """
    a, q, c = PRIORS[prior]
    grid = np.linspace(-3.2, 3.2, 513)
    nodes = 1 / (1 + np.exp(-np.pi * np.sinh(grid)))
    size = np.abs(x)[:, None]
    low = np.maximum(size - _REACH, 0)
    t = low + (size + _REACH - low) * nodes
    logs = -((t - size) ** 2) / 2 - a * np.log(t) - c * t**q
    mass = (
        np.exp(logs - logs.max(axis=1, keepdims=True, initial=-np.inf))
        * np.cosh(grid)
        * nodes
        * nodes[::-1]
    )
    mirrored = np.exp(-2 * t * size)
    return (
        np.sign(x) * (mass * t * (1 - mirrored)).sum(axis=1) / (mass * (1 + mirrored)).sum(axis=1)
    )


def wals(
    study: Study,
    *,
    prior: str = "laplace",
    prescale: bool = True,
    symmetric: bool | None = None,
    iterate: bool = False,
) -> Weighting:
    """`prescale` makes the result ignore the columns' units. `symmetric` takes the symmetric
    root in orthogonalising, by default for GLMs only. `iterate` repeats the step to a
    fixed point."""
    choice("prior", prior, PRIORS)
    full = study.full("method='wals'")
    design = study.design
    engine = full.engine
    kept = np.array(full.plan.kept)
    is_focus = np.isin(design.schema.owners[kept], [-1, *study.regression.keep])
    focus = kept[is_focus]
    other = kept[~is_focus]
    sigma = math.sqrt(full.scale * study.dispersion())
    if symmetric is None:
        # As in the papers: that of least squares has the plain root, and that of GLMs this one.
        symmetric = not engine.is_quadratic
    theta = full.theta
    # At the full model, the gradient is that of any separated rows' pseudo-counts.
    of_pseudo_counts = engine.expand(theta, False).gradient if full.plan.separated else 0.0
    for _ in range(_MOST_ITERATIONS):
        at = engine.expand(theta)
        target = at.hessian @ theta - at.gradient + of_pseudo_counts
        hessian = Blocks.of(at.hessian)
        # The inverse of the focus regressors' part, which has any fixed effects.
        inverse = Covariance.inverse_of(hessian, focus.tolist())
        rows = hessian.rows(other)
        pulls = inverse.times(rows)
        residual = rows[:, other] - pulls @ rows.T
        units = (
            1 / np.sqrt(np.maximum(residual.diagonal(), 1e-300))
            if prescale
            else engine.scaling.scale[other]
        )
        values, vectors = np.linalg.eigh(residual * units * units[:, None])
        root = units[:, None] * vectors / np.sqrt(np.maximum(values, 1e-16 * values.max(initial=0)))
        if symmetric:
            root = root @ vectors.T
        # The t-ratios of the orthogonalised columns, each of which is shrunk on its own.
        ratios = root.T @ (target[other] - pulls @ target) / sigma
        before = theta
        shrunk = sigma * root @ posterior_mean(ratios, prior)
        theta = inverse.times(target[None])[0] - shrunk @ pulls
        theta[other] = shrunk
        if not iterate or at.hessian.squares((theta - before)[None])[0] < 1e-18 * sigma**2:
            break
    else:
        raise EstimationError("Iterated WALS found no fixed point. Leave out iterate=True.")
    terms = np.arange(len(design.schema.terms))
    nothing = CandidateSet(
        terms, np.zeros((0, len(terms)), dtype=bool), "none: every term is shrunk"
    )
    loglik = engine.loglik(engine.expand(theta, False).value)
    return Weighting(
        engine, nothing, full.fits, np.zeros(0), np.zeros(0), -float(loglik), theta=theta
    )
