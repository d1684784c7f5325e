"""What a likelihood may ask of fits, and what it answers with.

The classes that have these members are in `fitting/`, which stands above this layer.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from modelavg import _core
from modelavg._types import Floats, Label
from modelavg.covariance import Covariance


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


class Sums(Protocol):
    """Totals over the rows that an engine fits."""

    @property
    def observations(self) -> float:
        """The sum of the frequencies."""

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
    def dispersions(self) -> Dispersions:
        """See `Likelihood.dispersions`."""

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

    def null(self) -> FullFit:
        """The fit of the intercept alone."""

    def traces(self, meat: Floats) -> Floats:
        """For each candidate, the trace of `meat` times the inverse of its part of the
        full model's Hessian."""
