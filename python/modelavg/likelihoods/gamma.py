"""Gamma regression with the log link, for positive amounts whose spread goes as their mean."""

import math
from collections.abc import Callable

import numpy as np

from modelavg import _core, limits
from modelavg._types import Floats
from modelavg.data.response import Extent, GivenResponse, Response
from modelavg.likelihoods.dispersion import Scaled
from modelavg.likelihoods.fitted import Evidence, FullFit, RowShares, Sums
from modelavg.likelihoods.links import LOG

_LEAST_SCALE = 1e-14
"""The deviance is a difference of sums, whose rounding error is about this share of them."""
_STIRLING_FROM = 1e4
"""From this shape on, two terms of Stirling's series have more digits than the plain formula."""


def _of_shape(shape: float) -> float:
    """A gamma's log-density is this, less the shape times half the deviance, less log(y)."""
    if shape > _STIRLING_FROM:
        return math.log(shape / (2 * math.pi)) / 2 - 1 / (12 * shape)
    return shape * math.log(shape) - shape - math.lgamma(shape)


_log_normaliser = np.vectorize(_of_shape, otypes=[float])


class Gamma(Scaled):
    """The loss plus its constant is half the deviance. The scale is the squared coefficient of
    variation, and its inverse is the shape."""

    name = "gamma"
    links = (LOG,)
    effects_need_variance = True
    own_options = ("exposure",)

    @property
    def balances_total(self) -> bool:
        return False

    def read_response(self, given: GivenResponse) -> Response:
        y = given.numbers()
        given.refuse(
            y <= 0,
            y,
            "A gamma response must be positive. Fit only the positive rows, or use "
            "family='tweedie' for amounts with zeros.",
        )
        given.refuse(
            (y > limits.FARTHEST_AMOUNT) | (y < 1 / limits.FARTHEST_AMOUNT),
            y,
            "Use units nearer to one.",
        )
        return given.response(y, self.bounds)

    def check_varies(self, name: str, extent: Extent) -> None:
        self.check_not_constant(name, extent)

    def scale_of(self, loss: Floats | float, freedom: Floats | float, sums: Sums) -> Floats:
        return np.maximum(2 * (loss + sums.constant), _LEAST_SCALE * sums.magnitude) / freedom

    def loglik(self, loss: Floats, sums: Sums) -> Floats:
        """As in R, each at the scale of its deviance over n."""
        n = sums.observations
        # An excluded candidate has an infinite loss, and no scale.
        scale = self.scale_of(np.where(loss < np.inf, loss, 0.0), n, sums)
        sum_of_logs = -sums.constant - n
        loglik = n * _log_normaliser(1 / scale) - n / 2 - sum_of_logs
        return np.where(loss < np.inf, loglik, -np.inf)

    def scale_of_fit(
        self, loss: float, freedom: float, sums: Sums, spread: Callable[[], _core.Spread]
    ) -> float:
        """Pearson's. The deviance understates the variance of amounts with a heavier tail."""
        return self.floored(spread().pearson / freedom)

    def scale(self, study: Evidence) -> float:
        return self.dispersion(study.full_or_null())

    def held_out_loss(self, loss: Floats, scale: Floats, whole: Sums, fitted: Sums) -> Floats:
        half_deviance = loss + whole.constant - fitted.constant
        held_out = whole.observations - fitted.observations
        return half_deviance / scale - held_out * _log_normaliser(1 / scale)

    def floored(self, dispersion: float) -> float:
        return max(dispersion, _LEAST_SCALE)

    def dispersion(self, full: FullFit) -> float:
        return self.floored(full.dispersions.ratio)

    def row_shares(self, full: FullFit) -> RowShares:
        """The excess kurtosis is six times the scale."""
        return RowShares(full.core, k=6 * full.dispersions.ratio)

    def linearised(self, response: Response) -> list[Floats]:
        return [np.log(response.y) - response.offsets()]
