"""Between coefficients of standardised columns, `theta`, and those in their own units, `beta`."""

from dataclasses import dataclass

from modelavg._gradients import Gradients, divided, times_first
from modelavg._types import Floats


@dataclass(frozen=True, eq=False)
class Scaling:
    """A standardised column is the original less its centre, over its scale. The first column is
    the intercept. Arrays of coefficients or gradients have the columns along their last axis."""

    centre: Floats
    scale: Floats

    def leading(self, count: int) -> "Scaling":
        """That of the first `count` columns. It gives the same intercept if the rest are levels,
        which are not centred."""
        return Scaling(self.centre[:count].copy(), self.scale[:count].copy())

    def unscale(self, theta: Floats) -> Floats:
        """The coefficients in the columns' own units."""
        beta = theta / self.scale
        beta[..., 0] -= beta @ self.centre
        return beta

    def standardise(self, gradients: Gradients) -> Gradients:
        """Gradients in `beta`, as gradients in `theta`."""
        return divided(gradients - times_first(gradients, self.centre), self.scale)
