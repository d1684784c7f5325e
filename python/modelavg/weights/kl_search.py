"""KL-MA's weights under `refit="auto"`, by the loop of `working_set`.

Only the *contenders*, the candidates that have weight or might, get an accurate penalty. They get
as many true refits as it takes for the error that is left not to matter:

1. Every candidate has an approximate fit and a first penalty. The weights are solved roughly.
2. A contender's fit converges, and then a sample of its rows is refitted. Each such step moves the
   weights, and shows how far the other penalties might be off (`Penalties.error_bounds`).
3. Once every contender is refitted, the weights are solved by passes. That may make new contenders.
4. If plausible errors in the refitted penalties could breach the contract, a new stage begins, with
   better refits and as a rule more rows, and the contenders go through 2 and 3 again.
"""

import math

from modelavg._types import Flags, Floats, Ints
from modelavg.fitting.engine import Engine
from modelavg.fitting.lowered import LoweredRefits
from modelavg.fitting.regression import Regression
from modelavg.weights import contract
from modelavg.weights.optimal import PenalisedLoss
from modelavg.weights.penalties import FAILED, Penalties
from modelavg.weights.weighting import require_any
from modelavg.weights.working_set import growth

_CONVERGED_FIT = 1e-6
"""The error allowed in a fit that is to be refitted, in standard errors. It is a thousandth of the
contract's limit, since the fit is also what is averaged."""
_GAP = 1e-7
"""A hundredth of the contract's limit on the criterion."""
_FIRST_BUDGET = 5e-4
"""The error allowed in a penalty, in the first stage, for stopping its refits early. Most refits
are within it after one pass. Each stage allows a tenth of the one before."""
_LAST_BUDGET = 5e-6
"""Half of the contract's limit on the criterion, so that less would gain nothing."""
_FIRST_ROWS = 8
"""Sampled rows in the first stage. On long, even tables they are already enough."""
_HEAVY_TAILED = 0.4
"""The sum of squared leverages from which errors are heavy-tailed, and twice as many rows are
drawn. Like the counts below, it was set by the sweeps of `benches/accuracy.py`."""
_SKEWED = 0.005
"""The sum from which a panel draws 4 to 16 times as many. Its series has no second term, and a few
rows misjudge what that leaves."""
_CHEAP_WORK = 500_000
"""A short panel draws more, until its refits times its rows come to this: a few milliseconds."""
_PANEL_LEVELS = 50
"""A kept factor with so many is taken for a fixed effect."""
_MOST_PROBES = 24
"""The most *probes*: candidates that are refined only in case the error bounds fail for them."""
_PROBING_REFITS = 1000
"""About this many refits go to probes, but a third of the most probes is always allowed."""
_SIFTED_FROM = 25
"""So many waiting contenders are worth a round of cheap refits, which rules most of them out."""
_TIED = 1e-4
"""A candidate with a smaller reduced cost is a contender whatever its error bound."""


def _first_rows(refits: LoweredRefits, regression: Regression) -> int:
    """The rows that are sampled in the first stage."""
    size = refits.squared_leverage
    schema = regression.schema
    is_panel = schema.fixed or (schema.widths[list(regression.keep)] >= _PANEL_LEVELS).any()
    if is_panel and size > _SKEWED:
        by_size = _FIRST_ROWS * min(max(4, math.ceil(80 * size)), 16)
        return max(by_size, _CHEAP_WORK // regression.design.rows)
    return 2 * _FIRST_ROWS if size > _HEAVY_TAILED else _FIRST_ROWS


class KLSearch(PenalisedLoss):
    """See the module."""

    def __init__(self, engine: Engine, refits: LoweredRefits, dispersion: float) -> None:
        self.penalties = Penalties(refits)
        self._refits = refits
        self._dispersion = dispersion
        self._is_first_stage = True

        # Where many rows are refitted in any case, as many more cost little.
        self._sampled_rows = max(_first_rows(refits, engine.regression), refits.certain_rows)
        self._budget = _FIRST_BUDGET
        if self._rows_refitted == refits.rows:
            # Without a sampling error, that of stopping early is all there is.
            self._budget /= 10

        super().__init__(engine, refits.fits, scale=1.0, gap=_GAP)
        self._gradient_length = self.at.gradient_length()
        self._set_error_bounds()

    @property
    def _rows_refitted(self) -> int:
        """For each candidate, in this stage."""
        return min(self._refits.certain_rows + self._sampled_rows, self._refits.rows)

    def linear(self) -> Floats:
        return self._dispersion * self.penalties.values

    def follow_change(self) -> None:
        require_any(self.penalties.values, FAILED)
        super().follow_change()

    def solve(self) -> bool:
        if not super().solve():
            return False
        self._gradient_length = self.at.gradient_length()
        return True

    # Enough candidates.

    def _waiting(self) -> Flags:
        """The contenders that have not been refitted in this stage."""
        # A reduced cost may be too high because its penalty is, or because its fit is approximate.
        by_penalty = self._dispersion * self.penalties.error_bounds()
        by_fit = self._gradient_length * self.fits.error
        return self.contenders(by_penalty + by_fit + _TIED) & ~self.penalties.is_refitted

    def _converge(self, chosen: Flags) -> bool:
        """Converge those of some candidates that have not, if there are any."""
        due = (chosen & ~self.penalties.has_converged).nonzero()[0]
        if not due.size:
            return False
        self.penalties.converge(due, _CONVERGED_FIT)
        self.follow_change()
        return True

    def _refit(self, chosen: Flags) -> None:
        self.penalties.refit(chosen.nonzero()[0], self._sampled_rows, self._budget)
        self.follow_change()

    def refine_contenders(self) -> bool:
        """The cheaper steps come first, since each may rule some contenders out."""
        waiting = self._waiting()
        if not waiting.any():
            return False
        if self._converge(waiting):
            return True
        unsifted = (waiting & (self.at.weights == 0) & ~self.penalties.is_sifted).nonzero()[0]
        if self._is_first_stage and len(unsifted) >= _SIFTED_FROM:
            self.penalties.sift(unsifted)
            self.follow_change()
        else:
            self._refit(waiting)
        return True

    def _probes(self, among: Flags, most: int) -> Flags:
        """Up to `most` candidates that might gain weight if the others were no guide to them."""
        margins = self.reduced_costs() - self._dispersion * self.penalties.worst_falls()
        probes = among & (margins < 0)
        if len(possible := probes.nonzero()[0]) > most:
            probes[possible[margins[possible].argsort(kind="stable")[most:]]] = False
        # The largest candidate has every row of high leverage.
        probes[self.fits.largest] = True
        return probes

    def _set_error_bounds(self) -> None:
        """The first refits. The error bounds rest on what refits have changed, and the first
        contenders may all be tame. So the probes are taken along with them."""
        penalties = self.penalties
        probes = self._probes(~penalties.has_converged, _MOST_PROBES)
        while self._converge((waiting := self._waiting()) | probes):
            pass
        affordable = _PROBING_REFITS // self._rows_refitted
        most = min(max(affordable, _MOST_PROBES // 3), _MOST_PROBES)
        probes = self._probes(penalties.has_converged, most)
        self._refit((waiting | probes) & penalties.has_converged & ~penalties.is_refitted)

    # Enough rows.

    def _share(self, chosen: Ints, errors: Floats) -> float:
        """The greatest share of any of the contract's limits that some errors could use up."""
        dispersion = self._dispersion
        has_weight = self.at.weights[chosen] > 0
        return max(
            contract.share_by_weights(
                self.at, self.fits.coefs, self.linear(), chosen, dispersion * errors, dispersion
            ),
            contract.share_by_penalties(
                self.penalties.values[chosen[has_weight]], errors[has_weight]
            ),
        )

    def share_of_contract(self) -> float:
        errors = self.penalties.plausible_errors()
        return self._share(errors.candidates, errors.sampling + errors.stopping)

    def refit_more(self, share_of_contract: float) -> bool:
        can_tighten = self._budget > _LAST_BUDGET
        can_grow = self._sampled_rows < self._refits.rows
        if not (can_tighten or can_grow):
            return False
        if can_tighten:
            # The next stage stops its refits later in any case, which may be enough.
            errors = self.penalties.plausible_errors()
            share_of_contract = self._share(errors.candidates, errors.sampling)
        # The sampling error may use half of the contract, and the stopping error the rest.
        if can_grow and share_of_contract > 0.5:
            self._sampled_rows = math.ceil(self._sampled_rows * growth(share_of_contract))
        self._budget = max(self._budget / 10, _LAST_BUDGET)
        self._is_first_stage = False
        self.penalties.next_stage()
        return True
