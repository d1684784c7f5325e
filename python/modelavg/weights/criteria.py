"""Information criteria, to select by or to smooth (Buckland, Burnham and Augustin 1997)."""

import math
from collections.abc import Callable

import numpy as np

from modelavg._types import Floats
from modelavg.candidates.sets import CandidateSet
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import Fits
from modelavg.fitting.study import Study
from modelavg.weights.weighting import Weighting, require_any, select, smooth

_UNDEFINED = "AICc is undefined for so many parameters"


def _aicc(size: Floats, spare: Floats, n: float) -> Floats:
    return np.where(spare > 0, 2 * size * n / np.maximum(spare, 1e-300), np.inf)


PENALTIES: dict[str, Callable[[Floats, Floats, float], Floats]] = {
    "aic": lambda size, spare, n: 2 * size,
    "aicc": _aicc,
    "bic": lambda size, spare, n: math.log(n) * size,
}
"""Of the candidates' sizes, and of the observations that are `spare` beside their parameters and
one more."""


def information(study: Study, criterion: str, fits: Fits) -> tuple[Floats, Floats]:
    """Each candidate's criterion and its penalty. As in MuMIn, an estimated dispersion counts
    as a parameter."""
    dispersion = study.dispersion()
    likelihood = study.likelihood
    others = likelihood.other_parameters if dispersion == 1 else likelihood.other_parameters + 1
    sizes = study.sizes() + others
    count = likelihood.sample_size(study.sums)
    # Sampling weights and overdispersion make a parameter dearer, but use up no more observations.
    used = fits.rank - likelihood.first_coefficient + others if likelihood.is_sampled else sizes
    with np.errstate(over="ignore"):
        penalties = PENALTIES[criterion](sizes, count - used - 1, count)
    return -2 * study.engine.loglik(fits.loss) / dispersion + penalties, penalties


def by_criterion(criterion: str, smoothed: bool) -> Callable[[Study], Weighting]:
    """The method that smooths `criterion`, or selects by it."""

    def method(study: Study) -> Weighting:
        fits = study.maximum_likelihood_fits()
        scores, penalties = information(study, criterion, fits)
        require_any(scores, _UNDEFINED)
        weights = smooth(scores) if smoothed else select(scores)
        return Weighting(
            study.engine,
            study.candidates,
            fits,
            weights,
            penalties,
            float(scores.min()),
            scores=scores,
            excluded={_UNDEFINED: scores == np.inf},
        )

    return method


def _unpenalised(engine: Engine, candidates: CandidateSet, fits: Fits) -> Weighting:
    weights = fits.usable / fits.usable.sum()
    loglik = engine.loglik(engine.expand(weights @ fits.coefs, False).value)
    return Weighting(engine, candidates, fits, weights, np.zeros(len(weights)), -float(loglik))


def equal(study: Study) -> Weighting:
    """The plain mean of the candidates."""
    return _unpenalised(study.engine, study.candidates, study.fits())


def full(study: Study) -> Weighting:
    """The full model alone."""
    candidates = CandidateSet.full(study.design.schema)
    model = study.full("method='full'")
    return _unpenalised(model.engine, candidates, model.fits)
