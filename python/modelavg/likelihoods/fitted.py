"""What a likelihood may ask of fits, and what it answers with.

The classes that have these members are in `fitting/`, which stands above this layer.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from modelavg import _core
from modelavg._types import Floats, Label
from modelavg.covariance import Blocks, Covariance


class Dispersions(NamedTuple):
    """Two estimates of the dispersion from one fit."""

    ratio: float
    """`sum (y - mu)^2 / sum V(mu) (1 - h)`, without the separated rows.

    Pearson's statistic divides by each row's mean, so that one event on a tiny exposure can
    multiply it many times. This divides once.
    """
    pearson: float
    """Pearson's statistic over the residual degrees of freedom."""


class RowShares(NamedTuple):
    """How the rows share in the variance of an estimate; see `inference/floor.py`."""

    regression: _core.Regression
    """A GLM whose rows have those shares."""
    k: float
    """How much less than one row a row with a small mean counts."""
    centres: Floats | None = None
    """What the columns are centred on, where the model has no intercept of its own."""

    def centred(self, sums: Blocks) -> Blocks:
        """Some cross-products of the GLM's columns, as those of the model's own."""
        if self.centres is None:
            return sums
        centring = np.eye(len(self.centres))
        centring[:, 0] -= self.centres
        return Blocks.plain(centring @ sums.rest @ centring.T)


@dataclass(frozen=True)
class Curve:
    """One stratum's baseline."""

    times: list[float]
    log_hazard: list[float]
    """The log of the cumulative hazard, from each time on."""


@dataclass(frozen=True)
class Baseline:
    """The baseline hazards of a survival model, at the mean covariates."""

    strata: list[Label] | None
    curves: list[Curve]


class FreeParameter(NamedTuple):
    """A parameter of the loss, from zero up, that is estimated by maximum likelihood."""

    start: float
    """A value near which to begin."""
    small: float
    """About how far from zero it must be to matter."""
    constants: Callable[[Floats], Floats]
    """At each of some values, what the loss leaves out of the negative log-likelihood."""


class Sums(Protocol):
    """Totals over the rows that an engine fits."""

    @property
    def observations(self) -> float:
        """The sum of the frequencies."""

    @property
    def log_weights(self) -> float:
        """The sum of the logs of the observations' weights."""

    @property
    def events(self) -> float:
        """The sum of the responses."""

    @property
    def magnitude(self) -> float:
        """The size of the terms that the loss sums, which sets its rounding error."""

    @property
    def constant(self) -> float:
        """What the loss leaves out of the negative log-likelihood."""


class FullFit(Protocol):
    """The fit on all terms. Coefficients and matrices are those of the standardised columns."""

    @property
    def sums(self) -> Sums:
        """Those of its rows."""

    @property
    def core(self) -> _core.Regression:
        """Its rows and its objective."""

    @property
    def theta(self) -> Floats:
        """Its coefficients."""

    @property
    def loss(self) -> float:
        """The loss there."""

    @property
    def freedom(self) -> float:
        """The residual degrees of freedom."""

    @property
    def hessian(self) -> _core.Hessian:
        """That of the loss."""

    @property
    def inverse(self) -> Covariance:
        """Its inverse."""

    @property
    def unit_covariance(self) -> Covariance:
        """See `Likelihood.unit_covariance`."""

    @property
    def dispersions(self) -> Dispersions:
        """See `Likelihood.dispersions`."""

    @property
    def plan(self) -> _core.Plan:
        """Which columns are aliased, and which rows separated."""

    def blocks(self, sums: _core.Hessian) -> Blocks:
        """Some cross-products, with the levels that `inverse` has."""

    def spread(self) -> _core.Spread:
        """The sums of its squared residuals, which take a pass."""


class Evidence(Protocol):
    """A study of some candidates. Each method fits what it needs, so ask for no more."""

    @property
    def sums(self) -> Sums:
        """Those of its rows."""

    def ranks(self) -> Floats:
        """Each candidate's number of coefficients."""

    def largest_fit(self) -> tuple[float, float]:
        """The loss and the residual degrees of freedom of the largest candidate."""

    def full(self, needed_by: str) -> FullFit:
        """The fit on all terms. If there is none, the `EstimationError` says what needed it."""

    def has_full_model(self) -> bool:
        """Whether there is one."""

    def full_or_null(self) -> FullFit:
        """That fit; or else that of the intercept alone, whose dispersion errs on the high side."""

    def traces(self, meat: _core.Hessian) -> Floats:
        """For each candidate, the trace of `meat` times the inverse of its part of the
        full model's Hessian."""
