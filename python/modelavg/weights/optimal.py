"""Weights that minimise the loss of the averaged coefficients plus a penalty for each candidate.

Under OPT the penalty is a multiple of the candidate's size. KL-MA has the same criterion with
another penalty, and builds on `PenalisedLoss`.
"""

import math
from abc import abstractmethod
from dataclasses import replace

import numpy as np

from modelavg._core import Expansion
from modelavg._types import Flags, Floats
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import PRECISE, Fits
from modelavg.fitting.study import Study
from modelavg.weights.simplex import GAP, Solution, minimise, model_minimum, scaled, start_at
from modelavg.weights.weighting import Weighting
from modelavg.weights.working_set import WorkingSet

_FIRST_GAP = 1e-2
"""While all fits are approximate, solving the weights any further would tell nothing more."""


def minimise_penalised(
    engine: Engine,
    fits: Fits,
    linear: Floats,
    scale: float = 1.0,
    start: Solution | None = None,
    gap: float = GAP,
) -> Solution:
    """Minimise the loss of the averaged coefficients, over `scale`, plus `linear' w`."""

    def objective(theta: Floats, hessian: bool) -> Expansion:
        return scaled(engine.expand(theta, hessian), scale)

    if start is None:
        model = scaled(engine.quadratic_model(), scale)
        start = start_at(engine.centre, model, fits.loss / scale + linear)
    else:
        # An earlier solution's value was under other penalties.
        start = replace(start, value=np.inf)
    magnitude = engine.likelihood.magnitude(engine, scale)
    # On Dask a pass costs the same with a Hessian as without.
    new_hessian = engine.regression.design.is_remote
    return minimise(objective, fits.coefs, linear, start, magnitude, gap, new_hessian)


class PenalisedLoss(WorkingSet):
    """The search for weights of fits that are at first only approximate.

    Every candidate's reduced cost follows from one gradient, so contenders are found without a
    pass. While they are being refined, the weights follow the last quadratic model of the loss.
    """

    def __init__(self, engine: Engine, fits: Fits, scale: float, gap: float) -> None:
        self.engine = engine
        self.fits = fits
        self.scale = scale
        self._gap = gap
        self.at = minimise_penalised(engine, fits, self.linear(), scale, gap=_FIRST_GAP)
        """The weights as they stand."""
        self._is_solved = False

    @abstractmethod
    def linear(self) -> Floats:
        """Each candidate's penalty, as far as it is known."""

    def reduced_costs(self) -> Floats:
        """Those at the present weights."""
        return self.at.reduced_costs(self.fits.coefs, self.linear())

    def contenders(self, error_bounds: Floats) -> Flags:
        """The candidates that have weight, or whose reduced cost might truly be zero."""
        # Until the weights are solved, any cost may be off by the gap too.
        return (self.reduced_costs() <= error_bounds + self.at.gap) | (self.at.weights > 0)

    def follow_change(self) -> None:
        """Move the weights after a change in some fits or penalties, without a pass."""
        self.at = model_minimum(self.at, self.fits.coefs, self.linear())
        self._is_solved = False

    def solve(self) -> bool:
        if self._is_solved:
            return False
        self.at = minimise_penalised(
            self.engine, self.fits, self.linear(), self.scale, self.at, self._gap
        )
        self._is_solved = True
        return True


class _KnownPenalties(PenalisedLoss):
    """Only the fits are approximate."""

    def __init__(self, study: Study, fits: Fits, penalties: Floats, scale: float) -> None:
        self._members = study.candidates.members
        self._penalties = penalties
        super().__init__(study.engine, fits, scale, GAP)

    def linear(self) -> Floats:
        return self._penalties

    def refine_contenders(self) -> bool:
        fits = self.fits
        # The fits' errors are in standard errors at a dispersion of one event.
        errors = fits.error / math.sqrt(self.scale / self.engine.likelihood.event_size)
        contenders = self.contenders(self.at.gradient_length() * errors)
        unfinished = (contenders & (fits.error > PRECISE)).nonzero()[0]
        if not unfinished.size:
            return False
        self.engine.finish(self._members, fits, unfinished)
        self._penalties[fits.loss == np.inf] = np.inf
        self.follow_change()
        return True


def by_size(study: Study, fits: Fits, multiple: float, scale: float) -> Solution:
    """Minimise the loss over `scale`, plus `multiple` times half the number of coefficients.

    Those of the `fits` that may have weight are finished on the way.
    """
    penalties = np.where(fits.usable, multiple / 2 * study.sizes(), np.inf)
    if fits.error.max() <= PRECISE:
        return minimise_penalised(study.engine, fits, penalties, scale)
    search = _KnownPenalties(study, fits, penalties, scale)
    search.optimise()
    return search.at


def _optimal(study: Study, multiple: float) -> Weighting:
    fits = study.approximate_fits()
    scale = study.scale() * study.dispersion()
    solution = by_size(study, fits, multiple, scale)
    return Weighting(
        study.engine,
        study.candidates,
        fits,
        solution.weights,
        penalties=multiple * scale * study.sizes(),
        criterion=2 * (scale * solution.value + study.engine.constant),
        gap=solution.gap,
    )


def opt_aic(study: Study) -> Weighting:
    """OPT1 of Zhang et al. (2016). For Gaussian data this is Mallows averaging (Hansen 2007)."""
    return _optimal(study, 2.0)


def opt_bic(study: Study) -> Weighting:
    """OPT2 of Zhang et al. (2016)."""
    return _optimal(study, math.log(study.design.observations))
