"""Refits with one count lowered, which give KL-MA its penalties. `src/refit/lowered/` does them."""

from modelavg import _core
from modelavg._types import Flags, Ints
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import Fits
from modelavg.progress import monitor


class LoweredRefits:
    """The refits of some candidates. Those done so far are kept for a larger sample."""

    def __init__(self, engine: Engine, members: Flags, fits: Fits) -> None:
        self.fits = fits
        """The candidates' fits, which `converge` improves."""
        self._members = members
        self._core = _core.LoweredRefits(engine.core)
        self.rows = self._core.rows
        """The number of distinct rows with events."""
        self.certain_rows = self._core.certain_rows
        """The number of those whose leverage is so high that they are in every sample."""
        self.irregular_rows = self._core.irregular_rows
        """The number that may be separated once lowered, in a way that no closed form covers."""
        self.squared_leverage = self._core.squared_leverage
        """The sum over the events of the squared leverage that no closed form covers. It is about
        twice what a penalty's first term leaves out."""

    def converge(self, chosen: Ints, tolerance: float) -> _core.Converged:
        """Take some fits to within `tolerance` standard errors, and find each one's series from a
        Hessian of its own."""
        coefs = self.fits.coefs[chosen]
        found = self._core.converge(
            monitor(), chosen.tolist(), self._members[chosen], coefs, tolerance
        )
        self.fits.improve(chosen, found.coefs, found.loss, tolerance)
        return found

    def refit(self, chosen: Ints, sampled: int | None, budget: float) -> _core.Refitted:
        """The penalties of some converged candidates, from refits of the rows of high leverage and
        of `sampled` more; or of all rows. Stopping the refits early may cost each `budget`."""
        return self._core.refit(monitor(), chosen.tolist(), sampled, budget)
