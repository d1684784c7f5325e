"""The one loop for weights whose criterion is dear to know exactly.

Few candidates end with any weight. So only a *working set* of them is made accurate: converged
fits, and for KL-MA and the jackknife true refits of a sample of rows. Of the others it is enough to
know that their reduced cost (see `simplex`) is more than their error could take off it.

`refit="auto"` has refitted enough once two things hold at the same weights:

1. **Enough candidates.** None outside the working set could have a negative reduced cost. One that
   has not been refitted is judged with an error bound. One that has is judged by its estimate.
2. **Enough rows.** Errors as large as the sample might have would not breach the accuracy contract
   (see `contract`); or every row is refitted, as precisely as the contract asks.
"""

from abc import ABC, abstractmethod

_LEAST_GROWTH = 2.0
"""A sample at least doubles, so that all its stages together cost at most twice the last."""
_MOST_GROWTH = 6.0
"""A small sample's estimate of its own error is too rough to justify a greater leap."""


def growth(share_of_contract: float) -> float:
    """How many times larger a sample should be whose error uses this share of the contract.

    Rows are drawn by size, so the error falls about as fast as the sample grows.
    """
    return min(max(_LEAST_GROWTH, share_of_contract), _MOST_GROWTH)


class WorkingSet(ABC):
    """A search for weights. Each step does one piece of work if any is due, and says whether it
    did. A method leaves out the steps that it has no use for."""

    def optimise(self) -> None:
        """Take the first step that has work to do, until none has."""
        while (
            self.refine_contenders() or self.solve() or self._grow_sample() or self.admit_others()
        ):
            pass

    def refine_contenders(self) -> bool:
        """Make more accurate some candidates that might gain weight, where finding those takes no
        pass over the rows."""
        return False

    @abstractmethod
    def solve(self) -> bool:
        """Solve for the weights by passes over the rows, if anything has changed since last."""

    def _grow_sample(self) -> bool:
        share = self.share_of_contract()
        return share > 1 and self.refit_more(share)

    def share_of_contract(self) -> float:
        """How much of the accuracy contract the refits' errors could use up; one is all of it."""
        return 0.0

    def refit_more(self, share_of_contract: float) -> bool:
        """Ask for more rows, or for better refits, unless nothing more can be had."""
        return False

    def admit_others(self) -> bool:
        """Let in candidates that might gain weight, where finding those takes a pass. It is dear
        enough to wait until the weights of the working set are accurate."""
        return False
