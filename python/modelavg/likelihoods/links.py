"""Links: from a linear predictor to a mean."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from modelavg import _core
from modelavg._types import Floats
from modelavg.progress import monitor


def _exponential(eta: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.exp(eta)


def _normal(eta: Floats) -> Floats:
    from scipy.special import ndtr

    return ndtr(eta)


def _at_least_one_event(eta: Floats) -> Floats:
    return -np.expm1(-_exponential(eta))


def _logistic(eta: Floats) -> Floats:
    return 1 / (1 + _exponential(-eta))


@dataclass(frozen=True)
class Link:
    """The core has each family's loss under its link. Predictions need only the inverse."""

    name: str
    """The value of `link=`."""
    mean: Callable[[Floats], Floats]
    scale: str = ""
    """What the linear predictor is of a success."""
    has_ratios: bool = True
    """Whether an exponentiated coefficient can mean something."""

    def means_of_rows(self, x: Floats, beta: Floats) -> Floats | None:
        """The mean of each row of an array; None if a linear predictor is not finite."""
        eta = _core.predict(monitor(), x, beta, None, False)
        return None if eta is None else self.mean(eta)


class _Log(Link):
    def means_of_rows(self, x: Floats, beta: Floats) -> Floats | None:
        # The core takes the exponential while the rows are still in cache.
        return _core.predict(monitor(), x, beta, None, True)


IDENTITY = Link("identity", np.asarray)
LOG = _Log("log", _exponential)
LOGIT = Link("logit", _logistic, "log odds")
PROBIT = Link("probit", _normal, "probit", has_ratios=False)
CLOGLOG = Link("cloglog", _at_least_one_event, "log hazard")
