"""KL-MA's weights under `refit="auto"`.

Only candidates that carry weight, or nearly do, get an accurate penalty, from as many true refits
as it takes for the error that is left not to matter. The steps are in docs/mathematics.md.
"""

import math

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import Fits
from modelavg.weights.optimal import penalised
from modelavg.weights.penalties import FAILED, Penalties
from modelavg.weights.simplex import SAFETY, Solution, modelled, strain
from modelavg.weights.weighting import require_any

_POLISHED_FIT = 1e-6
"""The error allowed in a fit that is to be refitted, in standard errors."""
_FIRST_BUDGET, _LAST_BUDGET = 5e-4, 5e-6
"""The errors allowed in a penalty for stopping its refits early."""
_FIRST_ROWS = 8
_ROUGH = 0.4
"""The sum of squared leverages from which errors are heavy-tailed, and need a larger sample."""
_PROBES, _PROBING_REFITS = 24, 1000
"""The most candidates that go a degree further only because they might be exceptions, and about
the most refits that are spent on them."""
_SCREENED_FROM = 25
"""So many waiting candidates are worth a round of screening."""
_TIED = 1e-4
"""A candidate whose price is this near the lowest is refitted whatever the doubts."""
_RELATIVE_ERROR = 1e-3
"""The contract's limit for a penalty."""


class Sharpening:
    """Sharpens the penalties that matter until the error that is left does not."""

    def __init__(self, engine: Engine, penalties: Penalties, fits: Fits, dispersion: float) -> None:
        self._engine, self._penalties, self._fits = engine, penalties, fits
        self._dispersion = dispersion
        # Where many rows are refitted in any case, as many more cost little.
        self._rows = max(_FIRST_ROWS * (1 + (penalties.squares > _ROUGH)), penalties.certain)
        # Without a sampling error, that of the refits is all there is.
        is_complete = penalties.certain + self._rows >= penalties.rows
        self._budget = _FIRST_BUDGET / 10 if is_complete else _FIRST_BUDGET
        self._at = penalised(engine, fits, self._linear, gap=1e-2)
        self._pull, self._is_solved, self._is_first_stage = self._at.pull(), False, True

    @property
    def _linear(self) -> Floats:
        return self._dispersion * self._penalties.values

    def _waiting(self) -> Flags:
        """The candidates not yet refitted that have weight, or that might if they were."""
        at, penalties, coefs = self._at, self._penalties, self._fits.coefs
        # A price may be too high for its penalty, for its loose fit, and for loose weights.
        reach = self._dispersion * penalties.doubts() + self._pull * self._fits.error
        reach += at.gap + _TIED
        return ((at.slack(coefs, self._linear) <= reach) | (at.weights > 0)) & ~penalties.refitted

    def _probes(self, among: Flags, most: int) -> Flags:
        """Those that would be most likely to gain weight if the others were no guide to them.
        Taking them a degree further shows how far the others are one."""
        slack = self._at.slack(self._fits.coefs, self._linear)
        margin = slack - self._dispersion * self._penalties.worst_falls()
        chosen = among & (margin < 0)
        if len(doubtful := chosen.nonzero()[0]) > most:
            chosen[doubtful[margin[doubtful].argsort(kind="stable")[most:]]] = False
        # The largest candidate has every rough direction.
        chosen[self._fits.largest] = True
        return chosen

    def _update(self) -> None:
        """Follow a change in some penalties, without a pass."""
        require_any(self._penalties.values, FAILED)
        self._at, self._is_solved = modelled(self._at, self._fits.coefs, self._linear), False

    def _polish_waiting(self, also: Flags | bool = False) -> Flags:
        """Polish `also` and any that wait, until all that wait are polished. Returns those."""
        while True:
            waiting = self._waiting()
            if not (loose := ((waiting | also) & ~self._penalties.polished).nonzero()[0]).size:
                return waiting
            self._penalties.polish(loose, _POLISHED_FIT)
            self._update()

    def _refit(self, chosen: Flags) -> None:
        self._penalties.refit(chosen.nonzero()[0], self._rows, self._budget)
        self._update()

    def _begin(self) -> None:
        """The first refits, which set the doubts of all other candidates."""
        penalties = self._penalties
        chosen = self._polish_waiting(also=self._probes(~penalties.polished, _PROBES))
        affordable = _PROBING_REFITS // min(penalties.certain + self._rows, penalties.rows)
        chosen |= self._probes(penalties.polished, min(max(affordable, _PROBES // 3), _PROBES))
        self._refit(chosen & penalties.polished & ~penalties.refitted)

    def _finish_stage(self) -> None:
        """Refit the candidates that are waiting, until none is at the true weights."""
        while True:
            waiting, penalties = self._polish_waiting(), self._penalties
            unscreened = waiting & (self._at.weights == 0) & ~penalties.screened
            if unscreened.sum() >= _SCREENED_FROM and self._is_first_stage:
                penalties.screen(unscreened)
                self._update()
            elif waiting.any():
                self._refit(waiting)
            elif self._is_solved:
                return
            else:
                self._at = penalised(
                    self._engine, self._fits, self._linear, start=self._at, gap=1e-7
                )
                self._pull, self._is_solved = self._at.pull(), True

    def _strain(self, chosen: Ints, errors: Floats) -> float:
        """How much of the accuracy contract some errors could use up."""
        at, dispersion = self._at, self._dispersion
        relative = np.abs(errors).max(axis=1) / np.abs(self._penalties.values[chosen])
        return max(
            strain(at, self._fits.coefs, self._linear, chosen, dispersion * errors, dispersion),
            relative[at.weights[chosen] > 0].max() * SAFETY / _RELATIVE_ERROR,
        )

    def run(self) -> Solution:
        """The weights."""
        self._begin()
        while True:
            self._finish_stage()
            chosen, sampling, unfinished = self._penalties.errors()
            excess = self._strain(chosen, sampling + unfinished)
            can_tighten, can_grow = self._budget > _LAST_BUDGET, self._rows < self._penalties.rows
            if excess <= 1 or not (can_tighten or can_grow):
                return self._at
            if can_tighten:
                # Perhaps it is enough to finish the refits further.
                excess = self._strain(chosen, sampling)
            if can_grow and excess > 0.5:
                self._rows = math.ceil(self._rows * min(max(2.0, excess), 6.0))
            self._budget = max(self._budget / 10, _LAST_BUDGET)
            self._penalties.next_stage()
            self._is_first_stage = False
