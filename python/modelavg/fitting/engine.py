"""The core's engine, as Python sees it: fits of candidates made of some of a regression's terms.

Coefficients here, `theta`, are those of the standardised columns of those terms.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from modelavg import _core
from modelavg._core import Expansion, Hessian
from modelavg._lazy import lazy
from modelavg._types import Flags, Floats, Ints
from modelavg.data.design import Design
from modelavg.errors import EstimationError, NoUsableCandidate, listing
from modelavg.fitting.fits import PRECISE, REASONS, Fits, Status
from modelavg.fitting.regression import Regression
from modelavg.fitting.scaling import Scaling
from modelavg.progress import monitor

_AMPLE_EVENTS = 5
"""With this many events for each coefficient, a monotone likelihood is not the work of chance."""


class Purpose(Enum):
    """What an engine's fits are for."""

    FITTING = auto()
    LOWERING = auto()
    """They are also to be refitted with lowered counts."""
    HOLDING_OUT = auto()
    """They only predict rows that are held out, which even a saturated fit can do."""


class EngineSettings(NamedTuple):
    """See `Settings` in `src/solver/engine.rs`."""

    saturated_rank: float | None
    guess: list[float] | None
    precedence: list[int]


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
class HeldOutLoss:
    """The loss of an engine's coefficients on rows that it was not fitted to."""

    _rows: _core.Regression

    def expand(self, theta: Floats, hessian: bool) -> Expansion:
        """The loss at `theta`, with its derivatives."""
        return self._rows.expand(monitor(), theta, hessian)

    def at_each(self, thetas: Floats) -> Floats:
        """The loss at each row of coefficients."""
        return self._rows.losses(monitor(), np.ascontiguousarray(thetas), None)


class Engine:
    """Fits candidates made of `terms`. `guess` is near the fit on them all."""

    def __init__(
        self,
        regression: Regression,
        terms: Ints,
        purpose: Purpose = Purpose.FITTING,
        guess: Floats | None = None,
    ) -> None:
        self.regression = regression
        self.likelihood = regression.likelihood
        self.terms = terms
        self.purpose = purpose
        self.columns = regression.schema.columns_of(terms)
        """The positions of its columns among the design's."""
        self.rows = regression.in_core(terms)
        """The rows as they were given, with the objective."""
        self.likelihood.check_loss(self.rows, len(self.columns))
        may_saturate = purpose is Purpose.HOLDING_OUT or self.likelihood.may_saturate(
            regression.schema
        )
        settings = EngineSettings(
            saturated_rank=None if may_saturate else regression.design.totals().trials,
            guess=None if guess is None else guess.tolist(),
            precedence=self._precedence(),
        )
        build = _core.Engine.for_lowering if purpose is Purpose.LOWERING else _core.Engine
        with estimating():
            self.core = build(monitor(), self.rows, settings)
            """For the other modules of this layer alone."""
        self._merged = self.core.merged

    def _precedence(self) -> list[int]:
        """For each column, the place of its term. The intercept comes first, then the fixed
        effects from the largest on, and then `Schema.precedence`."""
        schema = self.regression.schema
        fixed = sorted(schema.fixed_spans, key=lambda span: span.start - span.stop)
        order = schema.precedence(self.terms.tolist(), self.regression.keep)
        of_terms = np.zeros(len(schema.terms) + 1, dtype=np.intp)
        of_terms[order] = 1 + len(fixed) + np.arange(len(order))
        places = of_terms[schema.owners]
        if schema.encoder is not None and schema.fixed:
            # In an event study the effects explain a term's sum, and its baseline must yield.
            places *= 2
            for term in schema.encoder.terms_with_baselines():
                places[(schema.owners == term).argmax()] += 1
        for place, span in enumerate(fixed, 1):
            places[span] = place
        return places[self.columns].tolist()

    @property
    def observations(self) -> float:
        """The sum of the frequencies."""
        return self.regression.design.observations

    @property
    def log_weights(self) -> float:
        """The sum of the logs of the observations' weights."""
        return self.regression.design.totals().log_weights

    @property
    def events(self) -> float:
        """The sum of the responses."""
        return self.core.events

    @property
    def magnitude(self) -> float:
        """The size of the terms that the loss sums."""
        return self.core.magnitude

    @lazy
    def constant(self) -> float:
        """What the loss leaves out of the negative log-likelihood."""
        return self.core.constant(monitor())

    @property
    def is_quadratic(self) -> bool:
        """Whether the loss is, so that it has one Hessian and one Newton step is exact."""
        return self.likelihood.objective(self.regression.design).is_quadratic

    def fit(
        self,
        members: Flags,
        tolerance: float = PRECISE,
        starts: Floats | None = None,
        parameters: Floats | None = None,
    ) -> Fits:
        """Fit the candidates to within `tolerance` standard errors. Each may have its own value
        of the likelihood's free parameter."""
        fits = Fits.of(self.core.fit(monitor(), members, tolerance, starts, parameters))
        self._refuse_near_repeats(fits)
        self._refuse_monotone(fits)
        self.likelihood.check_fits(fits.loss)
        if not fits.usable.any():
            raise NoUsableCandidate(REASONS[Status(fits.status[0])])
        return fits

    def finish(self, members: Flags, fits: Fits, chosen: Ints, tolerance: float = PRECISE) -> None:
        """Improve those of the `chosen` fits whose error is above `tolerance`."""
        chosen = chosen[fits.error[chosen] > tolerance]
        if chosen.size:
            found = self.core.fit(monitor(), members[chosen], tolerance, fits.coefs[chosen], None)
            fits.improve(chosen, found.coefs, found.loss, tolerance)

    def names(self, columns: Iterable[int]) -> tuple[str, ...]:
        """Those of some of its columns. The fixed effects' have none."""
        names = self.regression.schema.columns
        return tuple(names[k] for k in self.columns[list(columns)].tolist() if k < len(names))

    def _refuse_near_repeats(self, fits: Fits) -> None:
        if near := self.names(k for k in self.core.near_repeats if k in fits.aliased):
            raise EstimationError(
                f"{near[0]!r} is so nearly a combination of other columns that it "
                "cannot be fitted, yet it is no exact repeat. Centre a column before taking its "
                "powers or products, as in poly(x, 3) or I(center(x) ** 3). If it is meant as a "
                "repeat, leave it out."
            )

    def _refuse_monotone(self, fits: Fits) -> None:
        """With ample events, the cause is a strong term, which excluding candidates would lose."""
        if not fits.runaways:
            return
        has_ample_events = fits.rank <= max(self.events / _AMPLE_EVENTS, 2)
        if ((fits.status == Status.MONOTONE) & has_ample_events).any():
            raise EstimationError(
                f"The partial likelihood is monotone in {listing(self.names(fits.runaways))}: it "
                "keeps rising as the coefficient grows, as when all of a level's events come "
                "before anyone else's. Merge that level with another, or make the term the strata."
            )

    def levels_at_bounds(self) -> list[tuple[int, int]]:
        """For each fixed effect, its levels without events, and those with nothing else."""
        return [(lower, upper) for lower, upper in self.core.levels_at_bounds()]

    def plan(self, member: Flags) -> _core.Plan:
        """Which of one candidate's columns are aliased, and which of its rows are separated."""
        return self.core.plan(monitor(), member)

    def expand(self, theta: Floats, hessian: bool = True) -> Expansion:
        """The loss at `theta`, with its derivatives."""
        at = self._merged.expand(monitor(), theta, hessian)
        return Expansion(at.value + self.core.shift, at.gradient, at.hessian)

    def losses(self, thetas: Floats, parameters: Floats) -> Floats:
        """The loss at each row of coefficients, under its own value of the free parameter."""
        return self._merged.losses(monitor(), thetas, parameters) + self.core.shift

    def hessian_of(self, fits: Fits, candidate: int) -> Hessian:
        """The Hessian of the loss at one candidate's fit."""
        if self.is_quadratic:
            return self.quadratic_model().hessian
        rows = self._merged
        if fits.parameters is not None:
            likelihood = self.likelihood.at(float(fits.parameters[candidate]))
            rows = replace(self.regression, likelihood=likelihood).in_core(self.terms)
        return rows.expand(monitor(), fits.coefs[candidate], True).hessian

    def spread(self, theta: Floats, plan: _core.Plan) -> _core.Spread:
        """The sums of a fit's squared residuals, over the rows that are not separated."""
        return self.rows.spread(monitor(), theta, plan.determined, plan.separated)

    @property
    def centre(self) -> Floats:
        """The point around which the loss was expanded: as a rule, near the fit on all terms."""
        return self.core.centre

    def quadratic_model(self) -> Expansion:
        """The loss and its derivatives there. It takes no pass."""
        return self.core.quadratic_model()

    def loglik(self, loss: Floats | float) -> Floats:
        """The log-likelihood of fits with these losses."""
        return self.likelihood.loglik(np.asarray(loss), self)

    def balance(self, theta: Floats) -> float:
        """See `Likelihood.balance`. Rows that every candidate separates are left out, or the other
        rows' means would be lowered to pay for their pseudo-counts."""
        keep = self.regression.keep
        if keep or self.regression.schema.fixed:
            separated = self.plan(np.isin(self.terms, keep)).separated
            if separated:
                return self.likelihood.balance(self.rows, theta, separated)
        return self.likelihood.balance(self._merged, theta, ())

    def forms(self, members: Flags, hessian: Hessian, first: Floats, second: Floats) -> _core.Forms:
        """The forms of two vectors in the inverse of each candidate's part of `hessian`."""
        return self.core.forms(monitor(), members, hessian, first, second)

    def traces(self, members: Flags, hessian: Hessian, meat: Hessian) -> Floats:
        """The trace of `meat` times each of those inverses."""
        return self.core.traces(monitor(), members, hessian, meat)

    def loss_on(self, design: Design) -> HeldOutLoss:
        """The loss of the same terms on the same rows under other frequencies."""
        return HeldOutLoss(self.regression.on(design).in_core(self.terms))

    def linear_predictor(self, theta: Floats) -> Floats:
        """That of each row, without its offset."""
        return self.rows.sample.linear_predictor(monitor(), theta)

    @lazy
    def scaling(self) -> Scaling:
        """How its columns were standardised."""
        sample = self.rows.sample
        return Scaling(self.likelihood.centres(sample, self.columns), sample.scalings().scales)

    def unscale(self, theta: Floats, count: int | None = None) -> Floats:
        """Coefficients in their own units, along the last axis, for all of the design's columns or
        for the first `count`, which must include the named ones."""
        count = count or self.regression.schema.width
        own = int(self.columns.searchsorted(count))
        beta = np.zeros((*theta.shape[:-1], count))
        beta[..., self.columns[:own]] = self.scaling.leading(own).unscale(theta[..., :own])
        return beta
