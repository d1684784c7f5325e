"""Draws missing covariates from their law given the response, under the very model that is fitted
(Bartlett, Seaman, White and Carpenter 2015).

A linear regression on the response is the right law only for Gaussian data. For counts it pulls
the slopes towards zero. Here a Gibbs sampler takes turns: it draws the regression's coefficients,
then each covariate's normal regression on the others, and then that covariate's missing values in
proportion to their normal density times the response's likelihood.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.covariance import invert
from modelavg.data.memory import MemoryDesign
from modelavg.data.schema import array_schema
from modelavg.fitting.free_parameter import with_estimated_parameter
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.regression import Regression
from modelavg.likelihoods.base import Likelihood, RowLosses
from modelavg.progress import monitor

_BURN_IN = 15
_THINNING = 5
"""Rounds before the first table, and between tables. Their correlation is about the share of the
information that is missing, to the power of the rounds between them."""
_GRID = np.linspace(-6, 6, 49)
"""Where a missing value's density is tabulated, in its standard deviations."""
_ZOOMS = 2
"""Times that the grid is narrowed to the density, which a large count can make very sharp."""


def _draw_regression(
    design: MemoryDesign, family: Likelihood, x: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, RowLosses]:
    """Slopes from their large-sample posterior, with the linear predictor and the loss."""
    response = design.response
    reader = replace(design.reader, schema=array_schema(x.shape[1]))
    own = MemoryDesign.of_blocks(reader, [x], response, design.origin)
    full = FullModel(with_estimated_parameter(Regression.of(own, family)), "Imputing")
    scaling = full.engine.scaling
    standardised = scaling.standardise(np.column_stack([np.ones(len(x)), x]))
    dispersion = full.likelihood.draw_dispersion(full, rng)
    # Noise on the rows, not on the coefficients, makes a draw ignore how the columns are coded.
    variances = full.core.row_variances(monitor(), full.theta) * dispersion
    score = standardised.T @ (np.sqrt(variances) * rng.standard_normal(len(x)))
    theta = full.theta + full.inverse.times(score[None])[0]
    fitted = standardised @ full.theta + response.offsets()
    losses = full.likelihood.row_losses(own, response, fitted, dispersion)
    return (theta / scaling.scale)[1:], standardised @ theta + response.offsets(), losses


def _draw_covariate_law(
    values: Floats, others: Floats, copies: Floats, rng: np.random.Generator
) -> tuple[Floats, float]:
    """Each row's mean and the standard deviation, from the posterior of a linear regression."""
    x = np.column_stack([np.ones(len(values)), others])
    gram = x.T * copies @ x
    # A tiny ridge keeps covariates that repeat each other from mattering.
    inverse = invert(gram + 1e-10 * np.diag(gram.diagonal()))
    residuals = values - x @ (inverse @ (x.T @ (copies * values)))
    deviation = np.sqrt(copies @ residuals**2 / rng.chisquare(copies.sum() - x.shape[1]))
    noise = deviation * np.sqrt(copies) * rng.standard_normal(len(values))
    return values - residuals + x @ (inverse @ (x.T @ noise)), max(float(deviation), 1e-12)


def _draw_by_table(
    log_density: Callable[[Floats], Floats],
    centre: Floats,
    spread: Floats,
    rng: np.random.Generator,
) -> Floats:
    """One draw for each row, from a log-concave density that is tabulated ever more closely."""
    for _ in range(_ZOOMS + 1):
        points = centre[:, None] + spread[:, None] * _GRID
        logs = log_density(points)
        mass = np.exp(logs - logs.max(axis=1, keepdims=True))
        mass /= mass.sum(axis=1, keepdims=True)
        step = spread * (_GRID[1] - _GRID[0])
        centre = (mass * points).sum(axis=1)
        spread = np.sqrt((mass * (points - centre[:, None]) ** 2).sum(axis=1) + step**2 / 12)
    uniform = rng.random(len(points))[:, None]
    cells_below = ((uniform - (mass.cumsum(axis=1) - mass)) / np.maximum(mass, 1e-300)).clip(0, 1)
    return points[:, 0] + step * (cells_below.sum(axis=1) - 0.5)


def draws(
    design: MemoryDesign, family: Likelihood, gaps: Floats, others: Floats, seed: int
) -> Iterator[Floats]:
    """Copies of the standardised columns `gaps` with their missing values drawn, without end.

    `design` has the response, and `others` the complete covariates, of full rank.
    """
    rng = np.random.default_rng(seed)
    lacking = np.isnan(gaps)
    x = np.hstack([np.where(lacking, 0.0, gaps), others])
    # The covariates' laws are those of the population, as the regression is.
    copies = design.frequency
    if family.given(design).is_sampled:
        copies = design.response.weighted_copies()
    for done in itertools.count(1):
        slopes, eta, loss = _draw_regression(design, family, x, rng)
        for k, rows in enumerate(map(np.flatnonzero, lacking.T)):
            mean, deviation = _draw_covariate_law(x[:, k], np.delete(x, k, 1), copies, rng)
            rest = eta[rows] - slopes[k] * x[rows, k]
            log_density = partial(_log_density, loss, rows, rest, slopes[k], mean[rows], deviation)
            x[rows, k] = _draw_by_table(log_density, mean[rows], np.full(len(rows), deviation), rng)
            eta[rows] = rest + slopes[k] * x[rows, k]
        if done >= _BURN_IN and done % _THINNING == 0:
            yield x[:, : gaps.shape[1]].copy()


def _log_density(
    loss: RowLosses,
    rows: Ints,
    rest: Floats,
    slope: float,
    mean: Floats,
    deviation: float,
    values: Floats,
) -> Floats:
    prior = ((values - mean[:, None]) / deviation) ** 2 / 2
    return -prior - loss(rows, rest[:, None] + slope * values)
