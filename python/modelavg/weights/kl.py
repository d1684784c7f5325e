"""KL-MA (Zou et al. 2022): the weights minimise `-loglik(B'w) + d'w`.

`d` is linear in the weights because the log of the averaged mean is.
"""

import warnings

import numpy as np

from modelavg.data.design import Design
from modelavg.errors import EstimationError
from modelavg.fitting.fits import Fits
from modelavg.fitting.study import Study
from modelavg.progress import monitor
from modelavg.weights.optimal import penalised
from modelavg.weights.penalties import FAILED, Penalties
from modelavg.weights.sharpening import Sharpening
from modelavg.weights.weighting import Weighting, require_any

_EXACT_FIT, _EXACT_BUDGET = 1e-10, 1e-9
"""The errors that `refit="all"` allows in a fit, in standard errors, and in a penalty."""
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
    usable = (fits.usable).nonzero()[0]
    size = max(1, _EXACT_BATCH // max(penalties.rows, fits.coefs.shape[1] ** 2))
    for first in range(0, len(usable), size):
        penalties.polish(usable[first : first + size], _EXACT_FIT)
        penalties.refit(usable[first : first + size], None, _EXACT_BUDGET)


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
        require_any(penalties.values, FAILED)
        at = penalised(engine, fits, dispersion * penalties.values, gap=1e-10)
    else:
        at = Sharpening(engine, penalties, fits, dispersion).run()
    return Weighting(
        engine,
        study.candidates,
        fits,
        at.weights,
        dispersion * penalties.values,
        at.value + engine.constant,
        at.gap,
        excluded={FAILED: penalties.values == np.inf},
    )
