"""Negative binomial regression with the log link. The variance is `mean + mean^2 / theta`.

The core's parameter is the *overdispersion*, `1 / theta`. It is zero for Poisson counts.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from modelavg._types import Floats
from modelavg.data.design import Design
from modelavg.data.response import Bounds, GivenResponse, Response
from modelavg.errors import InputError
from modelavg.likelihoods.base import Likelihood
from modelavg.likelihoods.dispersion import Overdispersed
from modelavg.likelihoods.fitted import FreeParameter, FullFit, RowShares
from modelavg.likelihoods.links import LOG
from modelavg.likelihoods.poisson import Poisson, read_counts
from modelavg.likelihoods.sampled import Sampled
from modelavg.progress import monitor

_LEAST_THETA = 1e-8
"""With less, a table of any length that can be fitted would expect no count above zero."""


@dataclass(frozen=True, eq=False)
class NegativeBinomial(Overdispersed):
    """Whole counts. Unless the user fixed theta, it is the `estimate` that holds."""

    theta: float | None = None
    estimate: float = 0.0
    """Of the overdispersion."""

    name = "negbin"
    links = (LOG,)
    effects_need_variance = True
    own_options = ("exposure", "theta")
    bounds = Bounds(lower=0.0)

    def __post_init__(self) -> None:
        theta = self.theta
        if not (theta is None or (isinstance(theta, Real) and float(theta) >= _LEAST_THETA)):
            raise InputError(
                f"theta must be a positive number, at least {_LEAST_THETA:g}, not {theta!r}. "
                "Leave it out to have it estimated."
            )

    @property
    def title(self) -> str:
        return "Negative binomial"

    @property
    def balances_total(self) -> bool:
        return False

    @property
    def other_parameters(self) -> int:
        return 1 if self.theta is None else 0

    @property
    def parameter(self) -> float:
        return self.estimate if self.theta is None else 1 / float(self.theta)

    def read_response(self, given: GivenResponse) -> Response:
        return given.response(read_counts(given), self.bounds)

    def check_whole(self, design: Design) -> None:
        super().check_whole(design)
        design.require_whole(
            "y",
            "family='negbin' needs whole counts. For rates, give the counts and pass exposure=; "
            "for amounts, use family='tweedie'.",
        )

    def given(self, design: Design) -> Likelihood:
        return SampledNegativeBinomial(self.theta) if design.extent.has_weights else self

    def free_parameter(self, design: Design) -> FreeParameter | None:
        if self.theta is not None:
            return None
        counts, weights = design.tally()
        if not counts.any():
            # A resample without events has no fit at all.
            return None
        objective = self.objective(design)
        mean = weights @ counts / weights.sum()
        mean_square = weights @ counts**2 / weights.sum()

        def constants(values: Floats) -> Floats:
            return objective.constants(
                monitor(), values.tolist(), counts.tolist(), weights.tolist()
            )

        # The moments ignore the covariates, and so overstate it.
        by_moments = max((mean_square - mean) / mean**2 - 1, 0.0)
        return FreeParameter(min(by_moments, 1.0), mean / mean_square, constants)

    def at(self, parameter: float) -> Likelihood:
        return replace(self, estimate=parameter)

    def named_parameters(self, values: Floats | None = None) -> dict[str, Floats]:
        with np.errstate(divide="ignore"):
            return {"theta": 1 / np.array(self.parameter if values is None else values)}

    def row_shares(self, full: FullFit) -> RowShares:
        """The excess kurtosis is about this k over the variance of the score, at the mean count."""
        excess = self.parameter * full.sums.events / full.sums.observations
        return RowShares(full.core, k=full.dispersions.ratio * (1 + 6 * excess / (1 + excess)))

    def linearised(self, response: Response) -> list[Floats]:
        return Poisson().linearised(response)

    def overdispersion(self, dispersion: float) -> float:
        """Every method allows for it, through theta."""
        return 1.0

    def count_distribution(self) -> Callable[[int, Floats], Floats]:
        from scipy.special import betaincc

        if self.parameter == 0:
            return Poisson().count_distribution()
        theta = 1 / self.parameter
        return lambda count, mean: betaincc(count + 1, theta, mean / (theta + mean))


class SampledNegativeBinomial(Sampled, NegativeBinomial):
    """With sampling weights, which theta's estimate has too."""
