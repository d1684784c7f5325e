"""Poisson regression, of counts and of amounts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from modelavg import _core, limits
from modelavg._types import Floats, Ints
from modelavg.data.design import Design
from modelavg.data.response import Bounds, Extent, GivenResponse, Response
from modelavg.data.schema import Schema
from modelavg.errors import InputError
from modelavg.likelihoods.base import Likelihood, Offers, RowLosses
from modelavg.likelihoods.dispersion import Overdispersed, Quasi
from modelavg.likelihoods.fitted import Evidence, FullFit, RowShares
from modelavg.likelihoods.links import LOG
from modelavg.likelihoods.sampled import Sampled


def _variance_of_counts(
    y: Floats, mean: Floats, copies: Floats, least: float
) -> tuple[float, float]:
    """The a and b of a variance `a mu + b mu^2`, where a is at least `least`."""
    from scipy.optimize import nnls

    # The squared residuals are weighted by their rough size, so that no row decides alone.
    root = np.sqrt(copies) / (mean + mean.mean()) ** 1.5
    columns = np.column_stack([mean, mean**2]) * root[:, None]
    sizes = np.linalg.norm(columns, axis=0)
    extra, b = nnls(columns / sizes, ((y - mean) ** 2 - least * mean) * root)[0] / sizes
    return least + extra, b


def read_counts(given: GivenResponse) -> Floats:
    """A response that is neither negative nor too large to be lowered by one."""
    y = given.numbers()
    if not 0 <= y.min() <= y.max() <= limits.LARGEST_COUNT:
        given.refuse(
            y < 0,
            y,
            "Counts cannot be negative. If this is a code for a missing value, make it missing.",
        )
        given.refuse(
            y > limits.LARGEST_COUNT,
            y,
            f"Counts must be at most {limits.LARGEST_COUNT:g}. Use larger units.",
        )
    return y


class Poisson(Overdispersed):
    """Whole counts."""

    name = "poisson"
    links = (LOG,)
    offers = Offers.GLM | Offers.COUNTS
    default_method = "kl"
    own_options = ("exposure",)
    bounds = Bounds(lower=0.0)

    def read_response(self, given: GivenResponse) -> Response:
        return given.response(read_counts(given), self.bounds)

    def check_varies(self, name: str, extent: Extent) -> None:
        if 0 < extent.most < limits.SMALLEST_AMOUNT:
            raise InputError(
                f"The response {name!r} is at most {extent.most:g}. Use smaller units."
            )
        super().check_varies(name, extent)

    def given(self, design: Design) -> Likelihood:
        if not design.extent.is_whole:
            return Amounts(design.extent)
        return SampledPoisson() if design.extent.has_weights else self

    def objective(self, design: Design) -> _core.Objective:
        return _core.Objective.log_linear()

    def may_saturate(self, schema: Schema) -> bool:
        """It is in a contingency table: counts classified by factors and their interactions."""
        return bool(schema.parents) and all(map(schema.is_factor, range(len(schema.terms))))

    def row_shares(self, full: FullFit) -> RowShares:
        return RowShares(full.core, k=full.dispersions.ratio)

    def linearised(self, response: Response) -> list[Floats]:
        return [np.log(response.y + self.event_size / 2) - response.offsets()]

    def row_losses(
        self, design: Design, response: Response, eta: Floats, dispersion: float
    ) -> RowLosses:
        """The negative binomial's, which lets an overdispersed count say no more than it knows."""
        mean = self.link.mean(eta)
        a, b = _variance_of_counts(response.y, mean, response.copies(), self.event_size)
        b = max(b, 1e-9 * a / mean.max())

        precisions = self.precisions(response)

        def losses(rows: Ints, eta: Floats) -> Floats:
            y = response.y[rows, None]
            own = (y / a + 1 / b) * np.logaddexp(0, eta + np.log(b / a)) - y / a * eta
            return precisions[rows, None] * own

        return losses

    def count_distribution(self) -> Callable[[int, Floats], Floats]:
        from scipy.special import pdtr

        return pdtr


class SampledPoisson(Sampled, Poisson):
    """KL-MA rests on a lemma about Poisson counts, which weighted counts are not."""


@dataclass(frozen=True, eq=False)
class Amounts(Quasi, Poisson):
    """A fractional response, such as trade or costs. Its units are arbitrary, so nothing may depend
    on them: a dispersion of one means nothing, and neither does an event of size one."""

    extent: Extent

    # KL-MA lowers counts one by one, which amounts do not have.
    default_method = "opt-aic"

    @property
    def event_size(self) -> float:
        """The smallest amount. A value that is zero but for rounding is no event."""
        return max(self.extent.least_positive, 1e-6 * self.extent.most)

    def may_saturate(self, schema: Schema) -> bool:
        return False

    def floored(self, dispersion: float) -> float:
        """Only rounding is a floor."""
        return max(dispersion, 1e-12 * self.extent.most)

    def loss_unit(self, study: Evidence) -> float:
        """The dispersion; or the mean, if that is more, as it is where the fit is all but exact."""
        mean = study.sums.events / study.sums.observations
        return max(mean, super().loss_unit(study))
