"""KL-MA (Zou et al. 2022): the weights minimise `-loglik(B'w) + d'w`.

`d` is linear in the weights because the log of the averaged mean is. With `refit="auto"`, only
candidates that carry weight or nearly do get an accurate `d`, from as many true refits as it
takes for the error that is left not to matter.
"""

import math
import warnings

import numpy as np

from modelavg.design.design import Design
from modelavg.engine import Engine, Fits
from modelavg.errors import EstimationError
from modelavg.progress import monitor
from modelavg.study import Study
from modelavg.weights.optimal import penalised
from modelavg.weights.penalties import LOOSE_FIT, Penalties
from modelavg.weights.simplex import Solution, strain
from modelavg.weights.weighting import Weighting, require_any

_FAILED = "a lowered refit did not converge"
_POLISHED_FIT, _EXACT_FIT = 1e-7, 1e-10
_REFIT_BUDGET, _EXACT_BUDGET = 5e-6, 1e-9
_FIRST_ROWS = 8
_ROUGH = 0.4
"""The sum of squared leverages from which errors are heavy-tailed, and need a larger sample."""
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


def _refit_stage(
    engine: Engine, penalties: Penalties, fits: Fits, dispersion: float, at: Solution, rows: int
) -> Solution:
    """Refit `rows` rows of each candidate that has weight, or that might if it were refitted."""
    # A loose fit moves a price through the loss's gradient, which the penalties balance.
    pull = LOOSE_FIT * 4 * dispersion * math.sqrt(fits.coefs.shape[1])
    near = at.weights > 0
    # The largest candidate has every rough direction, so its change sets the first doubts.
    near[fits.largest] |= penalties.first_stage
    slack = at.slack(fits.coefs, dispersion * penalties.values)
    while True:
        near |= slack <= dispersion * penalties.doubts + 1e-4 + at.gap + pull * ~penalties.polished
        near[list(penalties.errors)] = False
        waiting = (near & (penalties.values < np.inf)).nonzero()[0]
        if not waiting.size:
            return at
        penalties.polish(waiting, _POLISHED_FIT)
        if penalties.first_stage and penalties.errors:
            # With Hessians of their own, many of these turn out not to be near after all.
            penalties.reassess()
            slack = at.slack(fits.coefs, dispersion * penalties.values)
            waiting = waiting[
                (slack <= dispersion * penalties.doubts + 1e-4 + at.gap)[waiting]
                | (at.weights[waiting] > 0)
            ]
        if not waiting.size:
            near = at.weights > 0
            continue
        penalties.refit(waiting, rows, _REFIT_BUDGET)
        require_any(penalties.values, _FAILED)
        penalties.reassess()
        linear = dispersion * penalties.values
        at = penalised(engine, fits, linear, start=at, gap=1e-7)
        near, slack = at.weights > 0, at.slack(fits.coefs, linear)


def _refit_enough(engine: Engine, penalties: Penalties, fits: Fits, dispersion: float) -> Solution:
    at, rows = (
        penalised(engine, fits, dispersion * penalties.values, gap=1e-2),
        _FIRST_ROWS * (1 + (penalties.squares > _ROUGH)),
    )
    while True:
        at = _refit_stage(engine, penalties, fits, dispersion, at, rows)
        chosen = np.array([k for k in penalties.errors if penalties.values[k] < np.inf])
        errors = np.array([penalties.errors[k] for k in chosen.tolist()])
        relative = (
            np.abs(errors).max(axis=1) / np.abs(penalties.values[chosen]) * (at.weights[chosen] > 0)
        )
        excess = max(
            strain(
                at,
                fits.coefs,
                dispersion * penalties.values,
                chosen,
                dispersion * errors,
                dispersion,
            ),
            3e3 * relative.max(),
        )
        if excess <= 1 or rows >= penalties.rows:
            return at
        rows = math.ceil(rows * min(max(2.0, excess), 6.0))
        penalties.next_stage()


def kl(study: Study) -> Weighting:
    """The weights that minimise equation (8)."""
    _check_counts(study.design)
    engine, exact = study.engine(lowering=True), study.options.refit == "all"
    fits, dispersion = study.own_fits(LOOSE_FIT), study.dispersion()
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
        at = _refit_enough(engine, penalties, fits, dispersion)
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
