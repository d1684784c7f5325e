"""What every method returns."""

from dataclasses import dataclass, field

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.candidates.sets import CandidateSet
from modelavg.errors import NoUsableCandidate
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import REASONS, Fits


@dataclass(frozen=True, eq=False)
class Weighting:
    """Weights for some candidates' fits."""

    engine: Engine
    candidates: CandidateSet
    fits: Fits
    weights: Floats
    penalties: Floats
    criterion: float
    gap: float = 0.0
    scores: Floats | None = None
    """Each candidate's own criterion, where the weights are a function of those."""
    excluded: dict[str, Flags] = field(default_factory=dict)
    """The candidates that the method itself had to exclude, by reason."""
    theta: Floats | None = None
    """The coefficients, where they are not the weighted mean of the candidates'."""
    dispersion: float = 1.0
    """What multiplied the penalty."""
    balance: float = 0.0
    """What is added to the intercept so that the fitted total is the observed one."""

    def average(self) -> Floats:
        """The averaged coefficients of the engine's standardised columns."""
        theta = self.weights @ self.fits.coefs if self.theta is None else self.theta.copy()
        theta[0] += self.balance
        return theta

    def coefficients(self) -> Floats:
        """The averaged coefficients, in the columns' own units."""
        return self.engine.unscale(self.average())

    def finished(self, chosen: Ints, tolerance: float) -> Fits:
        """The fits, with those `chosen` to within `tolerance` standard errors. Those with weight
        stay the very ones that were averaged."""
        chosen = chosen[(self.weights[chosen] == 0) & (self.fits.error[chosen] > tolerance)]
        if not chosen.size:
            return self.fits
        fits = self.fits.copy()
        self.engine.finish(self.candidates.members, fits, chosen, tolerance)
        return fits

    def exclusions(self) -> dict[str, int]:
        """The number of candidates excluded for each reason."""
        usable = self.fits.usable
        flags = {}
        if not usable.all():
            flags = {reason: self.fits.status == status for status, reason in REASONS.items()}
        flags |= {reason: excluded & usable for reason, excluded in self.excluded.items()}
        return {
            reason: count for reason, excluded in flags.items() if (count := int(excluded.sum()))
        }


def require_any(scores: Floats, why: str) -> None:
    """Refuse if no candidate has a finite score."""
    if not scores.min() < np.inf:
        raise NoUsableCandidate(why)


def smooth(scores: Floats) -> Floats:
    """Weights that go as `exp(-score / 2)`."""
    weights = np.exp((scores.min() - scores) / 2)
    return weights / weights.sum()


def select(scores: Floats) -> Floats:
    """All the weight on the least score; on the first of those that differ only by rounding."""
    weights = np.zeros(len(scores))
    weights[(scores <= scores.min() + 1e-12 * abs(scores.min())).argmax()] = 1.0
    return weights
