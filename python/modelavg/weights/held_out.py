"""Methods that score the candidates on rows held out: cross-validation, ARM and ARMS."""

from collections.abc import Iterator

import numpy as np

from modelavg._core import Hessian
from modelavg._types import Floats
from modelavg.data.design import Design
from modelavg.errors import EstimationError, whole
from modelavg.fitting.engine import Expansion
from modelavg.fitting.study import Study
from modelavg.progress import monitor
from modelavg.weights.criteria import information
from modelavg.weights.simplex import evaluated, minimise
from modelavg.weights.weighting import Weighting, require_any, select, smooth

_FAILED = "its fit to part of the rows failed"
_FOLD_FIT = 1e-7


def cross_validation(study: Study, *, folds: int = 5) -> Weighting:
    """Minimise the held-out loss of the averaged linear predictors."""
    splits = study.design.folds(whole("folds", folds, 2), study.options.seed, study.options.folds)
    fits, engine, scale = study.fits(), study.engine(), study.loss_unit()
    failed, tests, blocks = np.zeros(len(fits.loss), dtype=bool), [], []
    for train, test in splits:
        part = study.resample(train, holding_out=True)
        failed |= part.fits(_FOLD_FIT).status != 0
        tests.append(part.engine().seen_by(test))
        blocks.append(part.fits(_FOLD_FIT).coefs)
    linear = np.where(failed | (fits.status != 0), np.inf, 0.0)
    require_any(linear, _FAILED)
    points, ends = np.hstack(blocks), np.cumsum([block.shape[1] for block in blocks])
    del blocks

    def objective(theta: Floats, curved: bool) -> Expansion:
        parts = (
            test.expand(monitor(), own, curved)
            for test, own in zip(tests, np.split(theta, ends[:-1]), strict=True)
        )
        losses, gradients, hessians = zip(
            *((at.value, at.gradient, at.hessian) for at in parts), strict=True
        )
        return sum(losses) / scale, np.hstack(gradients) / scale, Hessian.joined(hessians) / scale

    # A small model cannot have run wild on the rows that it did not see.
    start = evaluated(objective, points, linear, select(linear + fits.rank))
    at = minimise(objective, points, linear, start, engine.magnitude(scale))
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
    design, rng = study.design.in_memory("ARM"), np.random.default_rng(study.options.seed)
    if study.options.folds is not None:
        return iter(design.folds(0, 0, study.options.folds))
    return (design.split(design.draw_folds(2, rng) == 1) for _ in range(whole("splits", splits, 1)))


def _mix(study: Study, splits: int, screen: int | None) -> Weighting:
    fits, halves, dispersion = study.fits(), _halves(study, splits), study.dispersion()
    if study.design.family.has_scale and study.design.observations < 3:
        raise EstimationError("There are too few rows to estimate a variance from half of them.")
    weights, best = np.zeros(len(fits.loss)), []
    for train, test in halves:
        part = study.resample(train, holding_out=True)
        trained, engine = part.fits(_FOLD_FIT), part.engine()
        freedom = part.design.observations - trained.rank
        usable = (
            (fits.usable)
            & (trained.usable)
            & (freedom > 0 if study.design.family.has_scale else True)
        )
        if screen is not None:
            ranks = [
                np.where(usable, information(part, name, trained)[0], np.inf)
                .argsort(kind="stable")
                .argsort()
                for name in ("aic", "bic")
            ]
            usable &= np.minimum(*ranks) < screen
        scores = np.full(len(weights), np.inf)
        losses = engine.seen_by(test).losses(monitor(), trained.coefs[usable])
        if study.design.family.has_scale:
            variance = engine.variance(trained.loss[usable], freedom[usable])
            losses = losses / variance + test.observations / 2 * np.log(2 * np.pi * variance)
        scores[usable] = 2 * losses / dispersion
        require_any(scores, _FAILED)
        weights += smooth(scores)
        best.append(scores.min())
    return Weighting(
        study.engine(),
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
