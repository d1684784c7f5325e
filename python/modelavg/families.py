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
    has_scale: bool = False
    """Whether a variance is estimated beside the coefficients."""

    is_survival: bool = False
    """Whether a baseline hazard takes the intercept's place. Column 0 then only centres
    the others."""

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


POISSON = Family("poisson", "kl", _exponential)
GAUSSIAN = Family("gaussian", "jackknife", np.asarray, has_scale=True)
BINOMIAL = Family("binomial", "opt-aic", _logistic)
COX = Family("cox", "saic", _exponential, is_survival=True)
FAMILIES = {family.name: family for family in (POISSON, GAUSSIAN, BINOMIAL, COX)}
