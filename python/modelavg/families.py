"""What the Python layer needs to know of each response distribution."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from modelavg._types import Floats


@dataclass(frozen=True)
class Family:
    """A distribution with its canonical link. The core holds its likelihood."""

    name: str
    default_method: str
    mean: Callable[[Floats], Floats]
    """The inverse link."""
    variance: Callable[[Floats], Floats]
    """The variance function, given the linear predictor."""
    has_scale: bool = False
    """Whether a variance is estimated beside the coefficients."""

    is_survival: bool = False
    """Whether a baseline hazard takes the intercept's place. Column 0 then only centres
    the others."""

    @property
    def needs_balance(self) -> bool:
        """Whether an average of linear predictors can miss the observed total."""
        return not (self.has_scale or self.is_survival)

    @property
    def public(self) -> slice:
        """The coefficients that users see."""
        return slice(int(self.is_survival), None)

    def __reduce__(self) -> str:
        """There is one of each, so pickle stores its name."""
        return self.name.upper()


def _exponential(eta: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(eta)


def _logistic(eta: Floats) -> Floats:
    return 1 / (1 + _exponential(-eta))


def _logistic_variance(eta: Floats) -> Floats:
    return _logistic(eta) * _logistic(-eta)


POISSON = Family("poisson", "kl", _exponential, _exponential)
GAUSSIAN = Family("gaussian", "jackknife", np.asarray, np.ones_like, has_scale=True)
BINOMIAL = Family("binomial", "opt-aic", _logistic, _logistic_variance)
COX = Family("cox", "saic", _exponential, _exponential, is_survival=True)
FAMILIES = {family.name: family for family in (POISSON, GAUSSIAN, BINOMIAL, COX)}
