"""KL-MA (Zou et al. 2022): the weights minimise `-loglik(B'w) + d'w`.

`d` is linear in the weights because the log of the averaged mean is. With `refit="auto"`, only
candidates that carry weight or nearly do get an accurate `d`, from as many true refits as it
takes for the error that is left not to matter.
"""

import math
import warnings

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.design.design import Design
from modelavg.engine import Engine, Fits
from modelavg.errors import EstimationError
from modelavg.progress import monitor
from modelavg.study import Study
from modelavg.weights.optimal import penalised
from modelavg.weights.penalties import Penalties
from modelavg.weights.simplex import Solution, modelled, strain
from modelavg.weights.weighting import Weighting, require_any

_FAILED = "a lowered refit did not converge"
_POLISHED_FIT, _EXACT_FIT = 1e-6, 1e-10
"""The errors allowed in fits, in standard errors."""
_FIRST_BUDGET, _LAST_BUDGET, _EXACT_BUDGET = 5e-4, 5e-6, 1e-9
"""The errors allowed in a penalty for stopping its refits early."""
_FIRST_ROWS = 8
_PROBES = 24
"""The most candidates that are polished, or refitted, only because they might be exceptions."""

_ROUGH = 0.4
"""The sum of squared leverages from which errors are heavy-tailed, and need a larger sample."""
_RELATIVE_ERROR, _SAFETY = 1e-3, 3.0
"""The contract's limit for a penalty, and what multiplies the plausible errors."""
_EXACT_BATCH = 2**20
_MULTIPLY_ADDS_PER_SECOND = 5e9
_SECONDS_UNANNOUNCED = 300


def _check_counts(design: Design) -> None:
    design.require_whole(
        "y",
        "method='kl' needs whole counts. For rates, give the counts and pass exposure=; for other "
        "fractional data use method='auto'.",
    )
    design.require_whole(
        "frequency",
        "method='kl' needs whole frequencies. Pass sizes as exposure=, or use method='opt-aic'.",
    )


def _announce(study: Study, fits: Fits, rows: int) -> None:
    work = 3 * rows * study.design.rows * float((2 * fits.rank + 24).sum())
    seconds = work / _MULTIPLY_ADDS_PER_SECOND / monitor().threads
    if seconds > _SECONDS_UNANNOUNCED:
        duration = (
            f"{seconds / 3600:,.1f} hours" if seconds > 5400 else f"{seconds / 60:.0f} minutes"
        )
        warnings.warn(
            f"refit='all' needs {rows * len(fits.rank):,} refits here, estimated at {duration}. "
            "refit='auto' gives the same answer within the accuracy contract, in linear time.",
            stacklevel=6,
        )


def _refit_all(study: Study, penalties: Penalties, fits: Fits) -> None:
    _announce(study, fits, penalties.rows)
    usable = (fits.status == 0).nonzero()[0]
    size = max(1, _EXACT_BATCH // max(penalties.rows, fits.coefs.shape[1] ** 2))
    for first in range(0, len(usable), size):
        penalties.polish(usable[first : first + size], _EXACT_FIT)
        penalties.refit(usable[first : first + size], None, _EXACT_BUDGET)


class _Search:
    """Sharpens the penalties that matter until the error that is left does not."""

    def __init__(self, engine: Engine, penalties: Penalties, fits: Fits, dispersion: float) -> None:
        self._engine, self._penalties, self._fits = engine, penalties, fits
        self._dispersion = dispersion
        # Where many rows are refitted in any case, as many more cost little.
        self._rows = max(_FIRST_ROWS * (1 + (penalties.squares > _ROUGH)), penalties.certain)
        self._budget = _FIRST_BUDGET
        self._at = penalised(engine, fits, self._linear, gap=1e-2)
        self._pull, self._is_solved = self._at.pull(), False

    @property
    def _linear(self) -> Floats:
        return self._dispersion * self._penalties.values

    def _waiting(self) -> Flags:
        """The candidates not yet refitted that have weight, or that might if they were."""
        at, penalties, coefs = self._at, self._penalties, self._fits.coefs
        reach = (
            self._dispersion * penalties.doubts() + self._pull * self._fits.error + 1e-4 + at.gap
        )
        return ((at.slack(coefs, self._linear) <= reach) | (at.weights > 0)) & ~penalties.refitted

    def _probes(self, among: Flags) -> Flags:
        """Those that would be most likely to gain weight if the others were no guide to them.
        Taking them a degree further shows how far the others are one."""
        slack = self._at.slack(self._fits.coefs, self._linear)
        margin = slack - self._dispersion * self._penalties.worst_falls()
        chosen = among & (margin < 0)
        if len(doubtful := chosen.nonzero()[0]) > _PROBES:
            chosen[doubtful[margin[doubtful].argsort(kind="stable")[_PROBES:]]] = False
        # The largest candidate has every rough direction.
        chosen[self._fits.largest] = True
        return chosen

    def _update(self) -> None:
        """Follow a change in some penalties, without a pass."""
        require_any(self._penalties.values, _FAILED)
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
        chosen = self._polish_waiting(also=self._probes(~penalties.polished))
        chosen |= self._probes(penalties.polished)
        self._refit(chosen & ~penalties.refitted)

    def _finish_stage(self) -> None:
        """Refit the candidates that are waiting, until none is at the true weights."""
        while True:
            if (waiting := self._polish_waiting()).any():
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
            relative[at.weights[chosen] > 0].max() * _SAFETY / _RELATIVE_ERROR,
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
            if can_grow and (not can_tighten or (excess := self._strain(chosen, sampling)) > 0.5):
                self._rows = math.ceil(self._rows * min(max(2.0, excess), 6.0))
            self._budget = max(self._budget / 10, _LAST_BUDGET)
            self._penalties.next_stage()


def kl(study: Study) -> Weighting:
    """The weights that minimise equation (8)."""
    _check_counts(study.design)
    engine, exact = study.engine(lowering=True), study.options.refit == "all"
    fits, dispersion = study.loose_fits(), study.dispersion()
    penalties = Penalties(engine, study.candidates.members, fits)
    if engine.core.events < 1.5:
        raise EstimationError(
            f"The response {study.design.name!r} has one event in all, "
            "and lowering it leaves none to "
            "fit. method='kl' needs at least two: use method='saic'."
        )
    if exact:
        _refit_all(study, penalties, fits)
        require_any(penalties.values, _FAILED)
        at = penalised(engine, fits, dispersion * penalties.values, gap=1e-10)
    else:
        at = _Search(engine, penalties, fits, dispersion).run()
    return Weighting(
        engine,
        study.candidates,
        fits,
        at.weights,
        dispersion * penalties.values,
        at.value + engine.constant,
        at.gap,
        excluded={_FAILED: penalties.values == np.inf},
    )
