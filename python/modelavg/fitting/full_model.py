"""The fit on all of the formula's terms, whether or not it is a candidate."""

from collections.abc import Sequence

import numpy as np

from modelavg import _core
from modelavg._core import Hessian
from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.covariance import Blocks, Covariance
from modelavg.errors import EstimationError, NoUsableCandidate
from modelavg.fitting.engine import Engine, Purpose
from modelavg.fitting.regression import Regression
from modelavg.likelihoods.fitted import Dispersions
from modelavg.progress import monitor

_MOST_COLUMNS_TRIED = 200
"""Up to twice as many columns as observations may still have a lower rank, and are tried if they
are no more than this."""


def _refusal(needed_by: str, reason: str) -> EstimationError:
    return EstimationError(
        f"{needed_by} needs the full model, which cannot be estimated: {reason}. A screened "
        "model is no substitute, since it understates the dispersion and the errors. "
        "Use fewer terms."
    )


class FullModel:
    """One fit, with what its dispersion and its errors are made of. Coefficients and matrices are
    those of the standardised columns.

    Args:
        regression: What is fitted.
        needed_by: What needs the fit, for the refusal if there is none.
        engine: One to use again, if it suits.
        terms: The terms, if not all.
    """

    def __init__(
        self,
        regression: Regression,
        needed_by: str,
        engine: Engine | None = None,
        terms: Ints | None = None,
    ) -> None:
        if terms is None:
            terms = np.arange(len(regression.schema.terms))
        schema = regression.schema
        columns = schema.count_columns(terms)
        size = regression.design.totals().trials
        if columns > max(size, min(2 * size, _MOST_COLUMNS_TRIED)):
            raise _refusal(needed_by, f"it has {columns:,} columns for {size:,.0f} observations")
        if (reason := schema.past_limits(columns)) is not None:
            raise _refusal(needed_by, reason)
        if (
            engine is None
            or len(engine.terms) != len(terms)
            or engine.purpose is Purpose.HOLDING_OUT
        ):
            engine = Engine(regression, terms)
        every_term = np.ones(len(terms), dtype=bool)
        try:
            self.fits = engine.fit(every_term[None])
        except NoUsableCandidate as error:
            raise _refusal(needed_by, error.reason) from None

        self.schema = schema
        self.engine = engine
        self.sums = engine
        self.core = engine.rows
        self.likelihood = regression.likelihood
        self.theta = self.fits.coefs[0]
        self.loss = float(self.fits.loss[0])
        self.plan = engine.plan(every_term)

    @lazy
    def freedom(self) -> float:
        """The residual degrees of freedom. Separated rows tell nothing of the dispersion, and
        neither do the directions that fit them."""
        separated = self.core.sample.responses(self.plan.separated)
        copies = (separated.weight / separated.copy_weight).sum()
        return self.engine.observations - copies - len(self.plan.determined)

    @lazy
    def hessian(self) -> Hessian:
        """That of the loss."""
        return self.engine.expand(self.theta).hessian

    @lazy
    def inverse(self) -> Covariance:
        """The inverse Hessian, with zeros for the columns that are no parameters."""
        first = self.likelihood.first_coefficient
        parameters = [column for column in self.plan.kept if column >= first]
        return Covariance.inverse_of(self.likelihood.blocks(self.hessian), parameters)

    @lazy
    def unit_covariance(self) -> Covariance:
        """See `Likelihood.unit_covariance`. This is that of all rows."""
        return self.likelihood.unit_covariance(self, self.inverse)

    @lazy
    def estimable_inverse(self) -> Covariance | None:
        """The inverse Hessian of the rows that are not separated, unless that is `inverse`.

        A function that those rows determine learns nothing from the others' pseudo-counts.
        """
        if not (separated := self.plan.separated):
            return None
        hessian = self.likelihood.hessian_without(self, separated)
        if hessian is None:
            return None
        return Covariance.inverse_of(Blocks.of(hessian), self.plan.determined)

    def unseen(self, aliased: list[int]) -> Floats:
        """For each of some aliased columns, a direction in which no row changes."""
        units = np.zeros((len(aliased), len(self.theta)))
        units[np.arange(len(aliased)), aliased] = 1
        images = np.array([self.hessian @ unit for unit in units]).reshape(units.shape)
        return units - self.inverse.times(images)

    def blocks(self, sums: Hessian) -> Blocks:
        """Some cross-products, with the levels that `inverse` has."""
        return Blocks.of(sums) if len(self.inverse.means) else Blocks.plain(sums.to_array())

    def meat(self, excluded: Sequence[int] = ()) -> Blocks:
        """The cross-products of the scores of all rows but `excluded`."""
        return self.blocks(self.core.meat(monitor(), self.theta, excluded))

    def cluster_influences(
        self, bread: Covariance, groupings: Sequence[Ints], count: int, excluded: Sequence[int]
    ) -> list[Floats]:
        """For each grouping, how far each cluster's rows move the first `count` coefficients."""
        width = len(self.theta)
        if count == width and not self.engine.regression.design.is_remote:
            sums = (self.core.cluster_scores(monitor(), self.theta, c, excluded) for c in groupings)
            return [bread.times(own) for own in sums]
        # A pass for each coefficient needs no sum for each cluster and level.
        scores = self.core.row_scores(monitor(), self.theta)
        scores[list(excluded)] = 0
        influences = [np.zeros((codes.max() + 1, count)) for codes in groupings]
        for column in range(count):
            direction = bread.times(np.eye(1, width, column))[0]
            moves = scores * self.engine.linear_predictor(direction)
            for influence, codes in zip(influences, groupings, strict=True):
                influence[:, column] = np.bincount(codes, moves)
        return influences

    def spread(self) -> _core.Spread:
        """The sums of the squared residuals of the rows that are not separated."""
        return self._spread

    @lazy
    def _spread(self) -> _core.Spread:
        return self.engine.spread(self.theta, self.plan)

    @lazy
    def dispersions(self) -> Dispersions:
        """See `Likelihood.dispersions`."""
        return self.likelihood.dispersions(self)

    @lazy
    def scale(self) -> float:
        """See `Likelihood`."""
        return self.likelihood.scale_of_fit(self.loss, self.freedom, self.engine, self.spread)
