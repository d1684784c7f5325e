"""Jackknife model averaging (Hansen and Racine 2012; Ando and Li 2017).

The criterion is the loss of the averaged left-out linear predictors. A candidate is then a value
for each row, too many to hold for all candidates. So it follows the loop of `working_set`:

1. The working set begins with the candidates that OPT favours, whose weights are nearly the same.
2. Its candidates have a sample of rows refitted, and the weights are solved over them by passes.
3. If plausible errors of that sample could breach the contract, it grows, and 2 is repeated.
4. A pass finds the other candidates' reduced costs. Any whose cost is negative, even once refits
   have corrected it, joins the working set.

Losses and costs are in the study's `loss_unit`.
"""

import math
from typing import NamedTuple

import numpy as np

from modelavg._core import Expansion, Hessian
from modelavg._types import Flags, Floats, Ints
from modelavg.errors import EstimationError, NoUsableCandidate
from modelavg.fitting.study import Study
from modelavg.weights import contract
from modelavg.weights.optimal import by_size
from modelavg.weights.simplex import SUM_ERROR, Objective, Solution, evaluated, minimise
from modelavg.weights.weighting import Weighting
from modelavg.weights.working_set import WorkingSet, growth

_FAILED = "a left-out refit did not converge"
_ENTERING = 24
"""The candidates that join the working set at once. More make each pass dearer, and fewer take
more rounds."""
_ENTERING_WITH_REFITS = 8
"""The same where one Newton step is not exact, so that each also needs true refits."""
_NEAR_GUIDE = 0.1
"""A candidate whose reduced cost under OPT is below this is in the first working set."""
_MOST_ROUNDS = 2000
"""Far more than any table has needed. Only rounding could make the search go round for ever."""
_GAP = 1e-8
"""A thousandth of the contract's limit on the criterion."""
_CLEARLY_IDLE = 8
"""A reduced cost of this many plausible errors will not turn negative in a larger sample."""
_EXPLODED = 1e6
"""A row whose score is this many times all the loss's terms together has an absurd mean."""


class _Solved(NamedTuple):
    """The weights over the working set. Arrays have an entry for each of its candidates."""

    at: Solution
    vertices: Floats
    """The weight vectors that `at` mixes."""
    linear: Floats
    """What the rows that are not drawn add to each cost."""
    scores: Floats
    """Those of the drawn rows."""
    errors: Floats
    """Plausible errors in `linear`."""
    mean_cost: float
    """What a candidate's cost must be below for it to gain weight."""

    @property
    def costs(self) -> Floats:
        return self.at.gradient + self.linear


class _Search(WorkingSet):
    """See the module. With `relaxed`, each weight lies in [0, 1] and their sum is free."""

    solved: _Solved

    def __init__(self, study: Study, relaxed: bool) -> None:
        self._relaxed = relaxed
        self._unit = study.loss_unit()
        self.refits = study.left_out_refits()
        self._fits = fits = self.refits.fits
        self._magnitude = study.likelihood.magnitude(study.engine, self._unit)
        self._batch = _ENTERING if study.engine.is_quadratic else _ENTERING_WITH_REFITS
        self._rounds = 0
        self._is_solved = False
        self._slope_along_mixture = 0.0
        self._last_costs: tuple[Floats, Floats] | None = None
        """The average at which the reduced costs were last found, and those costs."""

        self._guide = by_size(study, fits, 2.0, self._unit)
        self.weights = self._guide.weights.copy()
        ranks = np.where(fits.usable, fits.rank, np.inf)
        near = self._cheapest(
            self._guide.reduced_costs(fits.coefs, ranks), fits.usable, _NEAR_GUIDE
        )
        # The smallest candidate is the safe start, should the others' left-out means explode.
        self._working = np.unique([*self.weights.nonzero()[0], *near, ranks.argmin()])

    def _cheapest(self, costs: Floats, among: Flags, below: float) -> Ints:
        wanted = (among & (costs < below)).nonzero()[0]
        return wanted[costs[wanted].argsort(kind="stable")[: self._batch]]

    def _change_to(self, working: Ints) -> None:
        self._working = working
        self._is_solved = False

    def _set_weights(self, of_working: Floats) -> None:
        self.weights[:] = 0
        self.weights[self._working] = of_working

    def _all_on_smallest(self) -> Floats:
        return np.eye(len(self._working))[self._fits.rank[self._working].argmin()]

    def _scores(self) -> Floats:
        return self.refits.scores(self._working, self.weights[self._working])

    # The weights of the working set.

    def _objective(self) -> Objective:
        working = self._working
        # The core's last direction is the mixture's own. Each candidate's direction includes it,
        # but on the simplex it is the same for all of them, and leaving it out keeps the digits.
        to_candidates = np.vstack(
            [np.eye(len(working)), np.full(len(working), float(self._relaxed))]
        )

        def objective(weights: Floats, hessian: bool) -> Expansion:
            at = self.refits.expand(working, weights, hessian)
            if self._relaxed:
                self._slope_along_mixture = at.gradient[-1] / self._unit
            curvature = at.hessian
            if hessian:
                curvature = Hessian(
                    to_candidates.T @ curvature.to_array() @ to_candidates / self._unit
                )
            return Expansion(
                at.value / self._unit, at.gradient @ to_candidates / self._unit, curvature
            )

        return objective

    def _minimise(self, linear: Floats) -> tuple[Solution, Floats]:
        """The solution on the working set, and the vertices that it mixes."""
        weights = self.weights[self._working]
        if not weights.sum() > 0.5:
            # The candidates that had the weight have failed.
            weights = self._all_on_smallest()
        if self._relaxed:
            return self._minimise_on_cube(weights, linear)
        objective = self._objective()
        vertices = np.eye(len(weights))
        start = evaluated(objective, vertices, linear, weights / weights.sum())
        return minimise(objective, vertices, linear, start, self._magnitude, _GAP), vertices

    def _minimise_on_cube(self, weights: Floats, linear: Floats) -> tuple[Solution, Floats]:
        """A cube is the hull of its corners, which are generated as the gradient asks for them."""
        objective = self._objective()
        heights = np.unique([0.0, *weights, 1.0])
        corners = (weights >= heights[1:, None]).astype(np.float64)
        mix = np.diff(heights)
        for _ in range(_MOST_ROUNDS):
            start = evaluated(objective, corners, corners @ linear, mix)
            at = minimise(objective, corners, corners @ linear, start, self._magnitude, _GAP)
            costs = at.gradient + linear
            cheapest_corner = costs < 0
            # A corner that lowers nothing looked cheap only by rounding.
            has_stalled = mix[-1] == 0 and at.value >= start.value - _GAP / 100
            if has_stalled or costs @ (at.theta - cheapest_corner) <= 2 * max(_GAP, at.gap):
                return at, corners
            corners = np.vstack([corners[at.weights > 0], cheapest_corner])
            mix = np.append(at.weights[at.weights > 0], 0.0)
        raise EstimationError("The relaxed weights did not converge. Use the simplex.")

    def _scores_at_safe_start(self) -> Floats:
        """The drawn rows' scores. The weights first move to the smallest candidate if an outlying
        row's left-out mean is so large that Newton's steps would crawl down from it."""
        scores = self._scores()
        if (np.abs(scores) < _EXPLODED * self._magnitude * self._unit).all():
            return scores
        self._set_weights(self._all_on_smallest())
        return self._scores()

    def solve(self) -> bool:
        if self._is_solved:
            return False
        self._rounds += 1
        if self._rounds > _MOST_ROUNDS:
            raise EstimationError("The jackknife's weights did not converge. Use method='cv'.")
        working = self._working = self.refits.refit(self._working)
        if not working.size:
            raise NoUsableCandidate(_FAILED)

        # The drawn rows are corrected in the loss itself. What the others would add is estimated,
        # and enters as a linear term.
        linear = (
            self.refits.slope_corrections(working, self._scores_at_safe_start()).undrawn
            / self._unit
        )
        at, vertices = self._minimise(linear)
        self._set_weights(np.minimum(at.weights @ vertices, 1.0))

        scores = self._scores()
        estimates = self.refits.slope_corrections(working, scores)
        errors = estimates.errors / self._unit
        mean_cost = 0.0 if self._relaxed else float((at.gradient + linear) @ self.weights[working])
        self.solved = _Solved(at, vertices, linear, scores, errors, mean_cost)
        # That term depends on the weights, so they stand only once it has moved by under its error.
        moved = np.abs(estimates.undrawn / self._unit - linear).max()
        self._is_solved = not moved > max(np.abs(errors).max(), 10 * _GAP)
        return True

    # Enough rows.

    def share_of_contract(self) -> float:
        """Only the sampling error counts. That of stopping refits early is held within a fixed
        budget; see `fitting/left_out.py`."""
        solved = self.solved
        vertices = solved.vertices
        return contract.share_by_weights(
            solved.at,
            vertices,
            vertices @ solved.linear,
            np.arange(len(vertices)),
            vertices @ solved.errors,
        )

    def refit_more(self, share_of_contract: float) -> bool:
        if not self.refits.draw_more(growth(share_of_contract)):
            return False
        # Candidates whose reduced cost is many times the sampling error are spared the new refits.
        solved = self.solved
        is_near = solved.costs - solved.mean_cost <= _CLEARLY_IDLE * np.abs(solved.errors).max()
        self._change_to(self._working[(self.weights[self._working] > 0) | is_near])
        return True

    # Enough candidates.

    def _one_step_costs(self, outside: Flags) -> Floats:
        """The reduced costs of the candidates `outside` the working set, without refits. Where an
        earlier pass shows that one is too high to matter, it is only a lower bound."""
        fits = self._fits
        theta = self.weights @ fits.coefs
        excess_loss = np.where(outside, fits.loss - fits.loss.min(), 0) / self._unit
        costs = np.full(len(outside), -np.inf)
        if self._last_costs is not None:
            # A cost moves by at most the average's move times the candidate's distance from it,
            # both in standard errors. The squared distance is about twice the candidate's excess
            # loss, plus some ranks for the left-out steps. The 2 is a margin.
            last_theta, last_costs = self._last_costs
            move = math.sqrt(abs(self._guide.hessian.squares((theta - last_theta)[None])[0]))
            costs = last_costs - 2 * move * np.sqrt(2 * excess_loss + 4 * fits.rank.max())

        corrections = self.refits.corrections_so_far(self.solved.scores)
        could_matter = outside & (costs <= 2 * np.abs(corrections).max(initial=0) / self._unit)
        if (due := could_matter.nonzero()[0]).size:
            slopes = self.refits.one_step_slopes(self._working, self.weights[self._working], due)
            costs[due] = slopes / self._unit - (self.solved.mean_cost - self._slope_along_mixture)
        self._last_costs = (theta, np.where(outside, costs, -np.inf))
        # A cost that is lower only by rounding, as all are on noiseless data, gains nothing.
        return costs + SUM_ERROR * self._magnitude * (1 + np.sqrt(2 * excess_loss))

    def _least_correction(self) -> float:
        """The least that refits might add to a cost, as an empirical guide: the least that they
        have added to any so far, less the whole range again."""
        known = self.refits.corrections_so_far(self.solved.scores) / self._unit
        if len(known) > _ENTERING:
            return known.min() - np.ptp(known)
        # So few do not yet show their range, or even their sign.
        return -2 * np.abs(known).max()

    def _entering(self) -> Ints:
        """Candidates whose reduced cost is negative once it is corrected, the cheapest first."""
        refits = self.refits
        outside = ~refits.failed
        outside[self._working] = False
        one_step = self._one_step_costs(outside)
        while True:
            refitted = refits.refitted()
            corrected = np.full(len(one_step), np.inf)
            corrections = refits.slope_corrections(refitted, self.solved.scores).totals
            corrected[refitted] = one_step[refitted] + corrections / self._unit
            entering = self._cheapest(corrected, outside, -_GAP)

            unrefitted = outside & ~refits.failed
            unrefitted[refitted] = False
            contenders = self._cheapest(one_step, unrefitted, -self._least_correction() - _GAP)
            if entering.size or not contenders.size:
                return entering
            refits.refit(contenders)

    def admit_others(self) -> bool:
        if not (entering := self._entering()).size:
            return False
        working = self._working
        # Idle members leave only when they are many, so that none can go in and out for ever.
        if len(working) > 2 * _ENTERING:
            costs = self.solved.costs
            is_idle = (self.weights[working] == 0) & (costs > np.median(costs))
            working = working[~is_idle]
        self._change_to(np.union1d(working, entering))
        return True


def jackknife(study: Study, *, relaxed: bool = False) -> Weighting:
    """With `relaxed`, each weight lies in [0, 1] and they need not add up to one."""
    search = _Search(study, relaxed)
    search.optimise()
    engine = study.engine
    fits = search.refits.fits
    failed = search.refits.failed
    engine.finish(study.candidates.members, fits, search.weights.nonzero()[0])
    return Weighting(
        engine,
        study.candidates,
        fits,
        search.weights,
        penalties=np.where(failed, np.inf, 0.0),
        criterion=2 * (study.loss_unit() * search.solved.at.value + engine.constant),
        gap=search.solved.at.gap,
        excluded={_FAILED: failed},
    )
