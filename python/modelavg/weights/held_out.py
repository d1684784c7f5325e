"""Methods that score the candidates on rows held out: cross-validation, ARM and ARMS."""

from collections.abc import Iterator

import numpy as np

from modelavg._core import Expansion, Hessian
from modelavg._types import Flags, Floats
from modelavg.data.design import Design
from modelavg.data.memory import in_memory
from modelavg.errors import EstimationError, whole
from modelavg.fitting.fits import Fits
from modelavg.fitting.study import Study
from modelavg.weights.criteria import information
from modelavg.weights.simplex import evaluated, minimise, scaled
from modelavg.weights.weighting import Weighting, require_any, select, smooth

_FAILED = "its fit to part of the rows failed"
_FOLD_FIT = 1e-7
"""The error allowed in a fit to part of the rows, in standard errors. It is never reported."""


def cross_validation(study: Study, *, folds: int = 5) -> Weighting:
    """Minimise the held-out loss of the averaged linear predictors.

    A candidate's point is its coefficients in each fold, one fold after another.
    """
    splits = study.design.folds(whole("folds", folds, 2), study.settings.seed, study.settings.folds)
    fits = study.fits()
    engine = study.engine
    scale = study.loss_unit()
    failed = np.zeros(len(fits.loss), dtype=bool)
    tests = []
    blocks = []
    for train, test in splits:
        part = study.resample(train, holds_out=True)
        failed |= ~part.fits(_FOLD_FIT).usable
        tests.append(part.engine.loss_on(test))
        blocks.append(part.fits(_FOLD_FIT).coefs)
    linear = np.where(failed | ~fits.usable, np.inf, 0.0)
    require_any(linear, _FAILED)
    points = np.hstack(blocks)
    ends = np.cumsum([block.shape[1] for block in blocks])
    del blocks

    def objective(theta: Floats, curved: bool) -> Expansion:
        by_fold = zip(tests, np.split(theta, ends[:-1]), strict=True)
        parts = [test.expand(own, curved) for test, own in by_fold]
        total = Expansion(
            sum(part.value for part in parts),
            np.hstack([part.gradient for part in parts]),
            Hessian.joined([part.hessian for part in parts]),
        )
        return scaled(total, scale)

    # A small model cannot have run wild on the rows that it did not see.
    start = evaluated(objective, points, linear, select(linear + fits.rank))
    at = minimise(objective, points, linear, start, study.likelihood.magnitude(engine, scale))
    criterion = 2 * (scale * at.value + engine.constant)
    return Weighting(
        engine,
        study.candidates,
        fits,
        at.weights,
        linear,
        criterion,
        at.gap,
        excluded={_FAILED: failed},
    )


def _halves(study: Study, splits: int) -> Iterator[tuple[Design, Design]]:
    """Both halves of each split: drawn, or else with each given fold in turn as the second."""
    design = in_memory(study.design, "ARM")
    rng = np.random.default_rng(study.settings.seed)
    if study.settings.folds is not None:
        return iter(design.folds(0, 0, study.settings.folds))
    return (design.split(design.draw_folds(2, rng) == 1) for _ in range(whole("splits", splits, 1)))


def _among_best(part: Study, fits: Fits, usable: Flags, count: int) -> Flags:
    """Whether each candidate is among the `count` best by AIC or by BIC."""
    is_among = np.zeros(len(usable), dtype=bool)
    for criterion in ("aic", "bic"):
        scores = np.where(usable, information(part, criterion, fits)[0], np.inf)
        is_among[scores.argsort(kind="stable")[:count]] = True
    return is_among


def _mix(study: Study, splits: int, screen: int | None) -> Weighting:
    """The mean, over the splits, of weights that go as the likelihood of the second half."""
    fits = study.fits()
    halves = _halves(study, splits)
    dispersion = study.dispersion()
    likelihood = study.likelihood
    # Each half has at least one row, and the first spends one on its intercept.
    spare = study.design.observations - 2
    if not likelihood.can_predict(spare) or (screen is not None and spare <= 0):
        raise EstimationError("There are too few rows to estimate a variance from half of them.")
    weights = np.zeros(len(fits.loss))
    best = []
    for train, test in halves:
        part = study.resample(train, holds_out=True)
        trained = part.fits(_FOLD_FIT)
        freedom = train.observations - trained.rank
        usable = fits.usable & trained.usable & likelihood.can_predict(freedom)
        if screen is not None:
            usable &= _among_best(part, trained, usable, screen)
        losses = part.engine.loss_on(test).at_each(trained.coefs[usable])
        scales = likelihood.scale_of(trained.loss[usable], freedom[usable], part.sums)
        scores = np.full(len(weights), np.inf)
        held_out = likelihood.held_out_loss(losses, scales, study.sums, part.sums)
        scores[usable] = 2 * held_out / dispersion
        require_any(scores, _FAILED)
        weights += smooth(scores)
        best.append(scores.min())
    return Weighting(
        study.engine,
        study.candidates,
        fits,
        weights / len(best),
        np.zeros(len(weights)),
        float(np.mean(best)),
    )


def arm(study: Study, *, splits: int = 10) -> Weighting:
    """Adaptive regression by mixing (Yang 2001): weights go as the held-out likelihood."""
    return _mix(study, splits, None)


def arms(study: Study, *, splits: int = 10, screen: int = 40) -> Weighting:
    """ARM among the `screen` best candidates by AIC or BIC on the first half (Yuan and
    Yang 2005)."""
    return _mix(study, splits, whole("screen", screen, 1))
