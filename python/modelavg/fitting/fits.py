"""The fits of a list of candidates, and how precise a fit must be for each use."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from modelavg import _core
from modelavg._types import Flags, Floats, Ints

PRECISE = 1e-8
"""The error allowed in a fit, in standard errors."""
SHOWN = 1e-3
"""That of a fit whose log-likelihood is shown, which is then off by less than its square."""
APPROXIMATE = 0.03
"""That of a fit which need only show whether its candidate may gain weight."""


class Status(IntEnum):
    """What became of a candidate. The numbers are the core's."""

    FITTED = 0
    DIVERGED = 1
    SATURATED = 2
    MONOTONE = 3


REASONS = {
    Status.DIVERGED: "its fit did not converge",
    Status.SATURATED: "its rank equals the number of observations",
    Status.MONOTONE: "its partial likelihood is monotone",
}


@dataclass(frozen=True, eq=False)
class Fits:
    """An entry for each candidate. Coefficients are those of the engine's standardised columns."""

    coefs: Floats
    loss: Floats
    """Infinite where the candidate cannot be used."""
    rank: Floats
    status: NDArray[np.uint8]
    usable: Flags
    """Whether the status is `FITTED`."""
    first_penalty: Floats
    """KL-MA's penalty from whatever Hessian the fit had, if the engine is for lowering."""
    drift: Floats
    """How far that Hessian is from the candidate's own, in standard errors."""
    error: Floats
    """About how far the coefficients are from the MLE, in standard errors."""
    separated: Ints
    """The rows that some candidate separates."""
    aliased: list[int]
    """The columns that repeat others in some candidate."""
    separating: list[int]
    """Columns along which some candidate is separated."""
    runaways: list[int]
    """Columns along which some candidate's partial likelihood is monotone."""
    has_unseen: bool
    """Whether these frequencies leave out a direction that the whole table has."""
    parameters: Floats | None = None
    """The likelihood's free parameter, where each candidate has its own."""

    @classmethod
    def of(cls, found: _core.Fits) -> "Fits":
        """From the core's."""
        return cls(
            coefs=found.coefs,
            loss=found.loss,
            rank=found.rank,
            status=found.status,
            usable=found.status == Status.FITTED.value,
            first_penalty=found.first_penalty,
            drift=found.drift,
            error=found.error,
            separated=found.separated,
            aliased=found.aliased,
            separating=found.separating,
            runaways=found.runaways,
            has_unseen=found.has_unseen,
        )

    def copy(self) -> "Fits":
        """One that can be improved without changing these."""
        return replace(
            self, coefs=self.coefs.copy(), loss=self.loss.copy(), error=self.error.copy()
        )

    def improve(self, chosen: Ints, coefs: Floats, loss: Floats, error: float) -> None:
        """Take in more precise fits of some candidates. Where that failed, the loss is infinite."""
        self.coefs[chosen] = coefs
        self.loss[chosen] = loss
        self.error[chosen] = error

    @property
    def largest(self) -> int:
        """The usable candidate of greatest rank; of several, the one that fits best."""
        rank = np.where(self.usable, self.rank, -1)
        return int(np.where(rank == rank.max(), self.loss, np.inf).argmin())
