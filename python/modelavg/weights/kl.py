"""KL-MA (Zou et al. 2022): the weights minimise `-loglik(B'w) + d'w`.

Row s of `B` has candidate s's coefficients. Its penalty `d_s` is the sum, over the events, of how
far the row's linear predictor drops when the candidate is refitted without that event. It enters
linearly because the log of the averaged mean is linear in the weights.

`refit="all"` does every one of those refits, here. `refit="auto"` is in `kl_search`.
"""

import warnings

import numpy as np

from modelavg.data.design import Design
from modelavg.errors import EstimationError
from modelavg.fitting.fits import Fits
from modelavg.fitting.lowered import LoweredRefits
from modelavg.fitting.study import Study
from modelavg.progress import monitor
from modelavg.weights.kl_search import KLSearch
from modelavg.weights.optimal import minimise_penalised
from modelavg.weights.penalties import FAILED, Penalties
from modelavg.weights.weighting import Weighting, require_any

_EXACT_FIT = 1e-10
"""The error that `refit="all"` allows in a fit, in standard errors."""
_EXACT_BUDGET = 1e-9
"""The error that it allows in a penalty: a tenth of the 1e-8 that the manual promises for it."""
_EXACT_GAP = 1e-10
"""The duality gap that it aims for, which keeps the coefficients within the contract."""
_EXACT_BATCH = 2**20
"""The refits, or the entries of Hessians, that it holds at once."""
_MULTIPLY_ADDS_PER_SECOND = 5e9
"""Of one core, roughly."""
_SECONDS_UNANNOUNCED = 300
"""Longer work is announced, since the user may not have meant it."""


def _check_counts(design: Design) -> None:
    design.require_whole(
        "y",
        "method='kl' needs whole counts. For rates, give the counts and pass exposure=; for other "
        "fractional data use method='auto'.",
    )


def _announce(study: Study, fits: Fits, rows: int) -> None:
    # A refit takes about three passes, each with two products and an exponential for each row.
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


def _refit_all(study: Study, refits: LoweredRefits) -> Penalties:
    fits = refits.fits
    _announce(study, fits, refits.rows)
    penalties = Penalties(refits)
    usable = fits.usable.nonzero()[0]
    size = max(1, _EXACT_BATCH // max(refits.rows, fits.coefs.shape[1] ** 2))
    for first in range(0, len(usable), size):
        batch = usable[first : first + size]
        penalties.converge(batch, _EXACT_FIT)
        penalties.refit(batch, None, _EXACT_BUDGET)
    require_any(penalties.values, FAILED)
    return penalties


def kl(study: Study) -> Weighting:
    """The weights that minimise equation (8)."""
    _check_counts(study.design)
    study.prepare_for_lowering()
    # Before the candidates' fits, so that the memory it takes is free again by then.
    dispersion = study.dispersion()
    refits = study.lowered_refits()
    engine = study.engine
    if engine.events < 1.5:
        raise EstimationError(
            f"The response {study.design.name!r} has one event in all, and lowering it leaves "
            "none to fit. method='kl' needs at least two: use method='saic'."
        )
    if study.settings.refit == "all":
        penalties = _refit_all(study, refits)
        at = minimise_penalised(engine, refits.fits, dispersion * penalties.values, gap=_EXACT_GAP)
    else:
        search = KLSearch(engine, refits, dispersion)
        search.optimise()
        penalties = search.penalties
        at = search.at
    return Weighting(
        engine,
        study.candidates,
        refits.fits,
        at.weights,
        penalties=dispersion * penalties.values,
        criterion=at.value + engine.constant,
        gap=at.gap,
        excluded={FAILED: penalties.values == np.inf},
    )
