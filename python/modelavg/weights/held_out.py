"""Methods that score the candidates on rows held out: cross-validation, ARM and ARMS."""

from collections.abc import Iterator

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.engine import Expansion
from modelavg.errors import EstimationError, whole
from modelavg.families import BINOMIAL
from modelavg.progress import monitor
from modelavg.study import Study
from modelavg.weights.criteria import information
from modelavg.weights.simplex import minimise, start_at
from modelavg.weights.weighting import Weighting, require_any, smooth

_FAILED = "its fit to part of the rows failed"
_FOLD_FIT = 1e-7


def can_fold(study: Study) -> bool:
    """Whether there are rows enough for five folds, and each one's complement can be fitted."""
    design = study.design
    y = design.response.y[design.frequency > 0]
    failures = (y < 1).sum() if design.family is BINOMIAL else 2
    return len(y) >= 5 and (design.family.has_scale or min((y > 0).sum(), failures) >= 2)


def draw_folds(study: Study, count: int, rng: np.random.Generator) -> Ints:
    """Folds of nearly equal size. All copies of a row share one, and the rows with events are
    dealt out evenly, so that every fold's complement has some."""
    design = study.design
    present = (design.frequency > 0).nonzero()[0]
    if len(present) < count:
        raise EstimationError(
            f"{count} folds need at least as many rows, not {len(present)}. Use method='saic'."
        )
    order = rng.permutation(present)
    if not design.family.has_scale:
        order = order[(design.response.y[order] > 0).argsort(kind="stable")]
    folds = np.zeros(design.rows, dtype=np.intp)
    folds[order] = np.arange(len(order)) % count
    return folds


def _parts(study: Study, held: list[Flags]) -> Iterator[tuple[Study, Floats]]:
    """For each set of held-out rows, the study of the others and the held-out frequencies."""
    frequency = study.design.frequency
    for rows in held:
        yield study.resample(frequency * ~rows, holding_out=True), frequency * rows


def cross_validation(study: Study, *, folds: int = 5) -> Weighting:
    """Minimise the held-out loss of the averaged linear predictors."""
    assigned = study.options.folds
    if assigned is None:
        assigned = draw_folds(
            study, whole("folds", folds, 2), np.random.default_rng(study.options.seed)
        )
    fits, engine, scale = study.fits(), study.engine(), study.scale()
    failed, tests, blocks = np.zeros(len(fits.loss), dtype=bool), [], []
    for part, held in _parts(study, [assigned == fold for fold in range(assigned.max() + 1)]):
        failed |= part.fits(_FOLD_FIT).status != 0
        tests.append(part.engine().sample.with_frequency(held))
        blocks.append(part.fits(_FOLD_FIT).coefs)
    linear = np.where(failed | (fits.status != 0), np.inf, 0.0)
    require_any(linear, _FAILED)
    points, ends = np.hstack(blocks), np.cumsum([0, *(block.shape[1] for block in blocks)])
    del blocks

    def objective(theta: Floats, curved: bool) -> Expansion:
        total, gradient, hessian = 0.0, np.empty(len(theta)), np.zeros((len(theta) * curved,) * 2)
        for test, first, end in zip(tests, ends, ends[1:], strict=False):
            loss, gradient[first:end], hessian[first:end, first:end] = test.expand(
                monitor(), theta[first:end], curved
            )
            total += loss
        return total / scale, gradient / scale, hessian / scale

    # A small model cannot have run wild on the rows that it did not see.
    first = linear + fits.rank
    theta = points[first.argmin()]
    start = start_at(theta, *objective(theta, True)[1:], first)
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


def _halves(study: Study, splits: int) -> list[Flags]:
    """The second half of each split: drawn, or else each given fold in turn."""
    if (folds := study.options.folds) is not None:
        return [folds == fold for fold in range(folds.max() + 1)]
    rng = np.random.default_rng(study.options.seed)
    return [draw_folds(study, 2, rng) == 1 for _ in range(whole("splits", splits, 1))]


def _mix(study: Study, splits: int, screen: int | None) -> Weighting:
    fits, halves, dispersion = study.fits(), _halves(study, splits), study.dispersion()
    weights, best = np.zeros(len(fits.loss)), 0.0
    for part, held in _parts(study, halves):
        trained, engine = part.fits(_FOLD_FIT), part.engine()
        freedom = part.design.observations - trained.rank
        usable = (
            (fits.status == 0)
            & (trained.status == 0)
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
        losses = engine.sample.with_frequency(held).losses(monitor(), trained.coefs[usable])
        if study.design.family.has_scale:
            variance = engine.variance(trained.loss[usable], freedom[usable])
            losses = losses / variance + held.sum() / 2 * np.log(2 * np.pi * variance)
        scores[usable] = 2 * losses / dispersion
        require_any(scores, _FAILED)
        weights += smooth(scores) / len(halves)
        best += float(scores.min()) / len(halves)
    return Weighting(study.engine(), study.candidates, fits, weights, np.zeros(len(weights)), best)


def arm(study: Study, *, splits: int = 10) -> Weighting:
    """Adaptive regression by mixing (Yang 2001): weights go as the held-out likelihood."""
    return _mix(study, splits, None)


def arms(study: Study, *, splits: int = 10, screen: int = 40) -> Weighting:
    """ARM among the `screen` best candidates by AIC or BIC on the first half (Yuan and Yang 2005)."""
    return _mix(study, splits, whole("screen", screen, 1))
