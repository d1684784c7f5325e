"""The three ways in which a likelihood can have a dispersion that is not simply one."""

from abc import ABC

import numpy as np

from modelavg._types import Flags, Floats
from modelavg.errors import InputError
from modelavg.likelihoods.base import Likelihood
from modelavg.likelihoods.fitted import Evidence, FullFit


class Overdispersed(Likelihood, ABC):
    """Counts of events or of successes, which can vary more than their family says."""

    def dispersion(self, full: FullFit) -> float:
        return self.floored(full.dispersions.ratio)

    def default_dispersion(self, study: Evidence, is_method_named: bool) -> float:
        """A named method is its paper's, with a dispersion of one."""
        if is_method_named or not study.has_full_model():
            return 1.0
        return self.dispersion(study.full("The dispersion"))


class Quasi(Overdispersed, ABC):
    """A quasi-likelihood. A dispersion of one means nothing, so every method estimates it."""

    def floored(self, dispersion: float) -> float:
        """Only rounding is a floor."""
        return max(dispersion, 1e-12 * self.event_size)

    def default_dispersion(self, study: Evidence, is_method_named: bool) -> float:
        return self.dispersion(study.full_or_null())

    def loss_unit(self, study: Evidence) -> float:
        return self.default_dispersion(study, is_method_named=True)


class Scaled(Likelihood, ABC):
    """The dispersion is a parameter, the scale, which each candidate estimates."""

    @property
    def other_parameters(self) -> int:
        return 1

    def check_dispersion(self, asked: float | str) -> None:
        if asked not in (1, "auto"):
            raise InputError(
                f"dispersion= is not for the {self.name} family, whose variance is estimated."
            )

    def can_predict(self, freedom: Floats | float) -> Flags:
        return np.greater(freedom, 0)

    def t_freedom(self, full: FullFit) -> float | None:
        return full.freedom

    def overdispersion(self, dispersion: float) -> float:
        """Every method estimates the scale."""
        return 1.0
