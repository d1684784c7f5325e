"""Tweedie regression with the log link, for amounts that are often zero, such as pure premiums."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from modelavg import _core, limits
from modelavg._types import Floats
from modelavg.data.design import Design
from modelavg.data.response import Bounds, Extent, GivenResponse, Response
from modelavg.errors import InputError
from modelavg.likelihoods.base import Likelihood
from modelavg.likelihoods.dispersion import Quasi
from modelavg.likelihoods.fitted import FullFit, RowShares
from modelavg.likelihoods.links import LOG
from modelavg.progress import monitor

_LEAST_POWER = 1.001
_MOST_POWER = 1.999
"""Nearer to one or two, the terms of the loss grow without end and cancel."""
_LARGEST_BALANCE = 0.7
"""A total that is off by over a factor of two rests on a few outlying means, and is no guide to
the other rows."""


@dataclass(frozen=True, eq=False)
class Tweedie(Quasi):
    """The variance goes as the mean to a `power`. The loss plus its constant is half the deviance,
    and serves as a quasi-likelihood."""

    power: float = 1.5

    name = "tweedie"
    links = (LOG,)
    effects_need_variance = True
    own_options = ("exposure", "power")
    bounds = Bounds(lower=0.0)

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and _LEAST_POWER <= float(self.power) <= _MOST_POWER):
            raise InputError(
                f"power must lie between 1 and 2, from {_LEAST_POWER} to {_MOST_POWER}, not "
                f"{self.power!r}. A power of 1 is family='poisson', and 2 is family='gamma'."
            )
        object.__setattr__(self, "power", float(self.power))

    def read_response(self, given: GivenResponse) -> Response:
        y = given.numbers()
        given.refuse(
            y < 0,
            y,
            "A Tweedie response cannot be negative. If this is a code for a missing value, "
            "make it missing.",
        )
        return given.response(y, self.bounds)

    def check_varies(self, name: str, extent: Extent) -> None:
        super().check_varies(name, extent)
        self.check_not_constant(name, extent)
        if not 1 / limits.FARTHEST_AMOUNT <= extent.most <= limits.FARTHEST_AMOUNT:
            raise InputError(
                f"The response {name!r} reaches {extent.most:g}. Use units nearer to one."
            )

    def given(self, design: Design) -> Likelihood:
        values, weights = design.tally()
        mean = weights @ values / weights.sum()
        share_positive = weights[values > 0].sum() / weights.sum()
        return _InUnits(self.power, mean ** (2 - self.power) / share_positive)

    @property
    def parameter(self) -> float:
        return self.power

    def balance(self, core: _core.Regression, theta: Floats, excluded: Sequence[int]) -> float:
        """Premiums must add up to the claims, which the intercept's own fit can miss by a tenth.
        Poisson's fit of it does not."""
        as_poisson = _core.Regression(core.sample, _core.Objective.log_linear(), 1.0, False)
        move = as_poisson.balance(monitor(), theta, excluded)
        return move if abs(move) <= _LARGEST_BALANCE else 0.0

    def named_parameters(self, values: Floats | None = None) -> dict[str, Floats]:
        return {"power": np.array(self.power)}

    def row_shares(self, full: FullFit) -> RowShares:
        """The excess kurtosis is this k over the variance of the score."""
        return RowShares(full.core, k=self.power * (2 * self.power - 1) * full.dispersions.ratio)

    def linearised(self, response: Response) -> list[Floats]:
        return [np.log(response.y + response.y.mean()) - response.offsets()]


@dataclass(frozen=True, eq=False)
class _InUnits(Tweedie):
    """That of some rows. Their units are arbitrary, so nothing may depend on them."""

    one_event: float = 1.0

    @property
    def event_size(self) -> float:
        """A row expects events in proportion to `mean^(2 - power)`. This is how much of that makes
        one, if each positive row is one event."""
        return self.one_event
