"""The fit on all of the formula's terms, whether or not it is a candidate."""

from collections.abc import Sequence

import numpy as np

from modelavg import limits
from modelavg._core import Hessian
from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.covariance import Blocks, Covariance
from modelavg.data.design import Design
from modelavg.errors import EstimationError, NoUsableCandidate
from modelavg.fitting.engine import Engine
from modelavg.inference.unbounded import Cone
from modelavg.progress import monitor


class FullModel:
    """Coefficients and matrices are those of the standardised columns."""

    def __init__(
        self, design: Design, purpose: str, engine: Engine | None = None, terms: Ints | None = None
    ) -> None:
        """`purpose` says what needs the fit, should it not exist. By default it has all terms."""
        terms = np.arange(len(design.schema.terms)) if terms is None else terms
        columns = len(design.schema.columns_of(terms))
        size = design.totals()[1]

        def refusal(reason: str) -> EstimationError:
            return EstimationError(
                f"{purpose} needs the full model, which cannot be estimated: {reason}. A screened "
                "model is no substitute, since it understates the dispersion and the errors. "
                "Use fewer terms."
            )

        # A few more columns than rows may still have a lower rank.
        if columns > limits.MODEL_COLUMNS or columns > max(size, min(2 * size, 200)):
            raise refusal(f"it has {columns:,} columns for {size:,.0f} observations")
        reusable = (
            engine is not None
            and len(engine.terms) == len(terms)
            and engine.purpose != "holding out"
        )
        self.design = design
        self.engine = engine if engine and reusable else Engine(design, terms)
        member = np.ones(len(terms), dtype=bool)
        try:
            self.fits = fits = self.engine.fit(member[None])
        except NoUsableCandidate as error:
            raise refusal(error.reason) from None
        self.theta, self.loss = fits.coefs[0], float(fits.loss[0])
        plan = self.engine.core.plan(monitor(), member)
        self.kept, self.aliased, self.separated = plan.kept, plan.aliased, plan.separated
        self._determined, self._plan = plan.determined, plan

    def cone(self) -> Cone:
        """The directions in which no row changes that is present and not separated."""
        directions = self._plan.free_directions
        if self.design.family.is_survival:
            # A shift of all rows changes no hazard ratio.
            directions = [[entry for entry in own if entry[0]] for own in directions]
        return Cone.of(directions, self._plan.moves)

    @lazy
    def freedom(self) -> float:
        """The residual degrees of freedom. Separated rows tell nothing of the dispersion, and
        neither do the directions that fit them."""
        separated = self.engine.sample.responses(self.separated)
        weight, trials = separated.weight, separated.trials
        return self.design.observations - (weight / trials).sum() - len(self._determined)

    @lazy
    def _hessian(self) -> Hessian:
        return self.engine.expand(self.theta)[2]

    @lazy
    def hessian(self) -> Floats:
        """Every entry of the Hessian of the loss."""
        return self._hessian.to_array()

    @lazy
    def inverse(self) -> Covariance:
        """The inverse Hessian, with zeros for aliased columns."""
        kept = [column for column in self.kept if column or not self.design.family.is_survival]
        # Corrections for measurement error are made to every entry.
        is_plain = self.design.noise is not None
        hessian = Blocks.plain(self.hessian) if is_plain else Blocks.of(self._hessian)
        return Covariance.inverse_of(hessian, kept)

    @lazy
    def estimable_inverse(self) -> Covariance | None:
        """The inverse Hessian of the rows that are not separated, unless that is `inverse`.

        A function that those rows determine learns nothing from the others' pseudo-counts.
        A partial likelihood is no sum over rows, and has no such part.
        """
        if not self.separated or self.design.family.is_survival:
            return None
        hessian = self.engine.regression.expand(monitor(), self.theta, True, self.separated).hessian
        return Covariance.inverse_of(Blocks.of(hessian), self._determined)

    def unseen(self) -> Floats:
        """For each aliased column, a direction in which no row changes."""
        units = np.zeros((len(self.aliased), len(self.theta)))
        units[np.arange(len(units)), self.aliased] = 1
        images = np.array([self._hessian @ unit for unit in units]).reshape(units.shape)
        return units - self.inverse.times(images)

    def blocks(self, sums: Hessian) -> Blocks:
        """Some cross-products, with the levels that `inverse` has."""
        return Blocks.of(sums) if len(self.inverse.means) else Blocks.plain(sums.to_array())

    @lazy
    def _bias(self) -> Floats:
        """What measurement error adds to the expected score of each observation."""
        return (
            np.zeros(len(self.theta))
            if self.design.noise is None
            else self.engine.noise @ self.theta
        )

    def meat(self, excluded: Sequence[int] = ()) -> Blocks:
        """The cross-products of the rows' scores. Those of a GLM may have some `excluded`."""
        return self.blocks(self.engine.regression.meat(monitor(), self.theta, excluded))

    @property
    def expected_meat(self) -> Floats:
        """The expectation of `meat`, were the model right and any measurement errors normal."""
        if self.design.noise is None:
            return self.scale * self.hessian
        n = self.design.observations
        return (self.scale + self.theta @ self._bias) * (
            self.hessian + n * self.engine.noise
        ) + n * np.outer(self._bias, self._bias)

    @lazy
    def _dispersions(self) -> tuple[float, float]:
        """The estimate by the ratio of sums, and Pearson's."""
        if self.design.family.has_scale:
            return self.scale, self.scale
        if self.freedom <= 0 or self.design.family.is_survival:
            return self.design.event_size, self.design.event_size
        found = self.engine.regression.spread(
            monitor(), self.theta, self._determined, self.separated
        )
        squares, expected, pearson = found.squares, found.expected, found.pearson
        return (
            squares / expected if expected > 0 else self.design.event_size,
            pearson / self.freedom,
        )

    @property
    def unfloored_dispersion(self) -> float:
        """`sum (y - mu)^2 / sum V(mu) (1 - h)`, without the separated rows.

        Pearson's statistic divides by each row's mean, so that one event on a tiny exposure can
        multiply it many times. This divides once.
        """
        return self._dispersions[0]

    @property
    def pearson(self) -> float:
        """Pearson's statistic over the residual degrees of freedom."""
        return self._dispersions[1]

    def floored(self, dispersion: float) -> float:
        """At least one for counts. Amounts have arbitrary units, and only rounding as a floor."""
        return max(dispersion, 1e-12 * self.design.extent.most if self.design.has_amounts else 1.0)

    @property
    def dispersion(self) -> float:
        """What multiplies the model's variances: for Gaussian data, the error variance."""
        if self.design.has_dispersion:
            return self.floored(self.unfloored_dispersion)
        return self.scale

    @property
    def scale(self) -> float:
        """The error variance for Gaussian data, and otherwise one."""
        return (
            float(self.engine.variance(self.loss, self.freedom))
            if self.design.family.has_scale
            else 1.0
        )
