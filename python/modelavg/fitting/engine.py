"""The one engine, as Python sees it: some terms of a design, and fits of candidates
made of them."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from modelavg import _core
from modelavg._lazy import lazy
from modelavg._types import Flags, Floats, Ints
from modelavg.data.design import Design
from modelavg.errors import EstimationError, NoUsableCandidate, listing
from modelavg.fitting.fits import PRECISE, REASONS, Fits
from modelavg.models.measurement import too_large
from modelavg.progress import monitor

Expansion = tuple[float, Floats, _core.Hessian]
"""A value, a gradient, and a Hessian that is empty unless it was asked for."""


@contextmanager
def estimating() -> Iterator[None]:
    """Name the failure of a fold or resample that has no events."""
    try:
        yield
    except _core.NoVariation:
        raise EstimationError(
            "A fold, split or resample has no events, or nothing else, so no model fits it. "
            "There are too few for this method: use 'saic' or 'opt-aic'."
        ) from None


@dataclass(frozen=True)
class EngineSettings:
    may_saturate: bool
    guess: list[float] | None
    precedence: list[int]


class Engine:
    """Fits candidates made of `terms`. `purpose` is "fitting", "lowering" or "holding out"."""

    def __init__(
        self, design: Design, terms: Ints, purpose: str = "fitting", guess: Floats | None = None
    ) -> None:
        self.design, self.terms, self.purpose = design, terms, purpose
        self.columns = design.schema.columns_of(terms)
        whole = len(terms) == len(design.schema.terms)
        self.sample = design.sample if whole else design.sample.select(terms.tolist())
        self.regression = design.regression(self.sample)
        if design.noise is not None:
            corrected = self.regression.expand(
                monitor(), np.zeros(len(self.columns)), True
            ).hessian.to_array()
            if np.linalg.eigvalsh(corrected).min() < -1e-12 * np.abs(corrected).max():
                raise too_large(
                    "the errors would vary more than some combination of the covariates does, "
                    "given the others"
                )
        with estimating():
            build = _core.Engine.for_lowering if purpose == "lowering" else _core.Engine
            settings = EngineSettings(
                purpose == "holding out" or design.is_contingency_table,
                None if guess is None else guess.tolist(),
                self._precedence(),
            )
            self.core = build(monitor(), self.regression, settings)
        self._merged, self._shift = self.core.merged, self.core.shift

    def _precedence(self) -> list[int]:
        """For each column, its term's place in `Schema.precedence`. The intercept comes first."""
        schema = self.design.schema
        order = schema.precedence(self.terms.tolist(), self.design.keep)
        places = np.zeros(len(schema.terms) + 1, dtype=np.intp)
        places[order] = np.arange(1, len(order) + 1)
        return places[schema.owners[self.columns]].tolist()

    def _names(self, columns: Iterable[int]) -> str:
        return listing(self.design.schema.columns[self.columns[k]] for k in columns)

    def fit(self, members: Flags, tolerance: float = PRECISE, starts: Floats | None = None) -> Fits:
        """Fit the candidates to within `tolerance` standard errors."""
        found = Fits.of(self.core.fit(monitor(), members, tolerance, starts))
        if near := [k for k in self.core.near_repeats if k in found.aliased]:
            raise EstimationError(
                f"{self._names(near[:1])} is so nearly a combination of other columns that it "
                "cannot be fitted, yet it is no exact repeat. Centre a column before taking its "
                "powers or products, as in poly(x, 3) or I(center(x) ** 3). If it is meant as a "
                "repeat, leave it out."
            )
        if self.design.family.is_survival:
            self._refuse_monotone(found)
        if self.design.noise is not None and found.loss.min() <= 0:
            raise too_large("the errors would explain more than all of the residual variance")
        if found.status.all():
            raise NoUsableCandidate(REASONS[int(found.status[0])])
        return found

    def finish(self, members: Flags, fits: Fits, chosen: Ints, tolerance: float = PRECISE) -> None:
        """Improve those of the `chosen` fits whose error is above `tolerance`."""
        if (chosen := chosen[fits.error[chosen] > tolerance]).size:
            found = self.core.fit(monitor(), members[chosen], tolerance, fits.coefs[chosen])
            fits.improve(chosen, found.coefs, found.loss, tolerance)

    def _refuse_monotone(self, fits: Fits) -> None:
        """With ample events, the cause is a strong term, which excluding candidates would lose."""
        if ((fits.status == 3) & (fits.rank <= max(self.core.events / 5, 2))).any():
            raise EstimationError(
                f"The partial likelihood is monotone in {self._names(fits.runaways)}: it keeps "
                "rising as the coefficient grows, as when all of a level's events come before "
                "anyone else's. Merge that level with another, or make the term the strata."
            )

    def balance(self, theta: Floats) -> float:
        """What to add to the intercept so that the means add up to the responses."""
        return self._merged.balance(monitor(), theta)

    def expand(self, theta: Floats, hessian: bool = True) -> Expansion:
        """The loss at `theta`, with its derivatives."""
        at = self._merged.expand(monitor(), theta, hessian)
        return at.value + self._shift, at.gradient, at.hessian

    @lazy
    def scaling(self) -> tuple[Floats, Floats]:
        """Each column's centre and scale."""
        scalings = self.sample.scalings()
        centre, scale = scalings.centres, scalings.scales
        if self.design.family.is_survival:
            # Hazards are relative to the mean row's. The likelihood ignores the centres.
            centre[1:] += (self.sample.means(monitor()) * scale)[1:]
            if (origins := self.design.in_memory("A Cox model").stratum_origins) is not None:
                centre += origins.of_columns(len(self.design.schema.columns))[self.columns]
        return centre, scale

    @lazy
    def noise(self) -> Floats:
        """The covariance of the measurement errors in the standardised columns."""
        assert self.design.noise is not None
        return self.design.noise[np.ix_(self.columns, self.columns)] / np.outer(
            *[self.scaling[1]] * 2
        )

    def seen_by(self, design: Design) -> _core.Regression:
        """The same terms of the same rows under other frequencies."""
        return self.design.regression(design.sample.select(self.terms.tolist()))

    def unscale(self, theta: Floats) -> Floats:
        """Coefficients for all of the design's columns in their own units, along the last axis."""
        centre, scale = self.scaling
        slopes = theta / scale
        beta = np.zeros((*theta.shape[:-1], len(self.design.schema.columns)))
        beta[..., self.columns] = slopes
        beta[..., 0] -= slopes @ centre
        return beta

    @lazy
    def constant(self) -> float:
        """What the loss leaves out of the negative log-likelihood."""
        return self.core.constant(monitor())

    def variance(self, loss: Floats | float, freedom: Floats | float) -> Floats:
        """A Gaussian fit's error variance, which rounding keeps from being known to be zero."""
        return np.maximum(2 * loss, 1e-28 * self.core.magnitude + 1e-290) / freedom

    def magnitude(self, scale: float) -> float:
        """The size of the terms that the loss over `scale` sums, which sets its rounding error."""
        if not self.design.family.has_scale:
            return self.core.magnitude / scale
        return math.sqrt(self.core.magnitude / scale * self.design.observations)

    def loglik(self, loss: Floats) -> Floats:
        """The log-likelihood of fits with these losses; a Gaussian one's at its own variance."""
        if not self.design.family.has_scale:
            return -loss - self.constant
        n = self.design.observations
        return -n / 2 * (np.log(2 * np.pi * self.variance(loss, n)) + 1)
