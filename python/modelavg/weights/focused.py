"""Weights for one focus, from its estimated risk under local misspecification (Claeskens and
Hjort 2003; Wang, Zhang and Zou 2009, section 4.4). All of it rests on the full model's Hessian."""

import math

import numpy as np

from modelavg._core import Expansion, Hessian
from modelavg._types import Floats
from modelavg.fitting.focus import Focus
from modelavg.fitting.study import Study
from modelavg.weights.simplex import minimise, start_at
from modelavg.weights.weighting import Weighting, select, smooth


class Risks:
    """For each candidate, the focus's estimated bias, and its variance above the narrow model's."""

    def __init__(self, study: Study, focus: object) -> None:
        target = Focus.read(focus, study.regression.predictor)
        self._study = study
        candidates = study.candidates
        self._usable = study.fits().usable
        full = study.full("A focused method")
        schema = study.design.schema
        scaling = full.engine.scaling
        variance = full.scale * study.dispersion()
        beta = full.engine.unscale(full.theta)
        named = len(schema.columns)
        variances = full.inverse.leading(named).to_array().diagonal() * variance
        errors = np.sqrt(variances) / scaling.scale[:named]
        slope = target.slope(beta, errors) * target.derivative(beta)
        direction = scaling.standardise(slope)
        narrow_and_full = (
            np.isin(np.arange(len(schema.terms)), study.regression.keep),
            np.ones(len(schema.terms), dtype=bool),
        )
        members = np.vstack([candidates.padded(len(schema.terms)), *narrow_and_full])
        hessian = full.hessian / variance
        forms = full.engine.forms(members, hessian, direction, hessian @ full.theta)
        # In each candidate: the focus's variance, its estimate, and the Wald statistic explained.
        own = forms.first
        estimate = forms.mixed
        explained = forms.second
        # The last two are the narrow model and the full one.
        self.bias = (estimate - estimate[-1])[:-2]
        self.variance = (own - own[-2])[:-2]
        self.spread = max(float(own[-1] - own[-2]), 1e-12 * float(own[-1]), 1e-290)
        """The focus's variance in the full model less that in the narrow one."""
        self.wald = (explained[-1] - explained)[:-2]
        self.risk = np.where(self._usable, self.bias**2 + 2 * self.variance, np.inf)

    def weighting(self, weights: Floats, risk: float, gap: float = 0.0) -> Weighting:
        """Criteria are n times the risk, as FIC is."""
        study = self._study
        n = self._study.design.observations
        return Weighting(
            study.engine,
            study.candidates,
            study.fits(),
            weights,
            2 * n * self.variance,
            n * risk,
            gap,
            n * self.risk,
        )

    def score_forms(self) -> dict[str, float]:
        """Wang's (42) for each smooth weight form: an unbiased estimate of the focus's risk, up
        to a constant, that pays for the weights being random."""
        rank = self._study.fits().rank
        log_n = math.log(self._study.design.observations)
        barred = np.where(self._usable, 0.0, np.inf)
        # Each form's scores, and their derivative as the estimate moves along the focus.
        forms = {
            "saic": (self.wald + 2 * rank, -2 * self.bias),
            "sbic": (self.wald + log_n * rank, -2 * self.bias),
            "sfic": (self.risk / self.spread, 2 * self.bias * (self.variance / self.spread - 1)),
            "equal": (barred, np.zeros(len(rank))),
        }
        scores = {"full": 2 * self.spread}
        for name, (own, change) in forms.items():
            weights = smooth(own + barred)
            moves = -weights * (change - weights @ change) / 2
            scores[name] = float(
                (weights @ self.bias) ** 2 + 2 * (weights @ self.variance + moves @ self.bias)
            )
        return {name: self._study.design.observations * score for name, score in scores.items()}


def fic(study: Study) -> Weighting:
    """The candidate of least estimated risk."""
    risks = Risks(study, study.settings.focus)
    return risks.weighting(select(risks.risk), float(risks.risk.min()))


def sfic(study: Study) -> Weighting:
    """Weights that go as `exp(-risk / (2 v))`."""
    risks = Risks(study, study.settings.focus)
    return risks.weighting(smooth(risks.risk / risks.spread), float(risks.risk.min()))


def focused_risk(study: Study) -> Weighting:
    """The fixed weights of least estimated risk."""
    risks = Risks(study, study.settings.focus)
    points = (risks.bias / math.sqrt(risks.spread))[:, None]
    linear = np.where(risks.risk < np.inf, 2 * risks.variance / risks.spread, np.inf)

    def objective(bias: Floats, hessian: bool) -> Expansion:
        return Expansion(float(bias @ bias), 2 * bias, Hessian(np.full((1, 1), 2.0)))

    start = start_at(np.zeros(1), objective(np.zeros(1), True), risks.risk)
    at = minimise(objective, points, linear, start, 1 + float((points**2).max()))
    return risks.weighting(at.weights, at.value * risks.spread, at.gap)
