"""Orders terms by the strength of their evidence."""

from collections.abc import Callable

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.covariance import invert
from modelavg.data.design import Design
from modelavg.fitting.engine import estimating
from modelavg.fitting.full_model import FullModel
from modelavg.progress import monitor


def _strength(statistics: Floats, freedom: Ints) -> Floats:
    """Wilson and Hilferty's cube root puts chi-squared statistics of different
    degrees of freedom on one scale, without the underflow of p-values."""
    variance = 2 / (9 * np.maximum(freedom, 1))
    return (np.cbrt(statistics * 4.5 * variance) - 1 + variance) / np.sqrt(variance)


def _order(statistics: Floats, freedom: Ints) -> Ints:
    """Strongest first."""
    scores = _strength(statistics, freedom)
    # Single precision makes ties of what differs only by rounding; they go by the formula's order.
    keys = np.where(freedom > 0, -scores, np.inf).astype(np.float32)
    order = keys.argsort()
    # The stable sort is ten times slower.
    return keys.argsort(kind="stable") if (keys[order[1:]] == keys[order[:-1]]).any() else order


def by_correlation(design: Design) -> Ints:
    """By each term's score statistic against the intercept-only fit, scaled by that fit's
    dispersion. For numeric columns without an offset this is the absolute correlation's order."""
    with estimating():
        found = design.regression(design.sample).screen(monitor())
    return _order(found.values * design.observations, found.freedom)


class _WaldTests:
    """The full model's slopes and their covariance, from which terms can be dropped."""

    def __init__(self, design: Design) -> None:
        full = FullModel(design, "This ranking")
        kept = np.array([column for column in full.kept if column], dtype=np.intp)
        self._owners, self._theta = design.schema.owners[kept], full.theta[kept]
        self.freedom = np.bincount(self._owners, minlength=len(design.schema.terms))
        # The dispersion matters only in comparing terms of different sizes.
        spread = max(full.pearson, 1.0) if (self.freedom > 1).any() else 1.0
        scale = full.scale if design.family.has_scale else spread
        self._covariance = scale * full.inverse.to_array()[np.ix_(kept, kept)]

    def statistics(self) -> Floats:
        singles = self._theta**2 / np.maximum(self._covariance.diagonal(), 1e-300)
        statistics = np.bincount(self._owners, singles, len(self.freedom)).astype(np.float64)
        for term in (self.freedom > 1).nonzero()[0]:
            own = self._owners == term
            statistics[term] = (
                self._theta[own] @ invert(self._covariance[np.ix_(own, own)]) @ self._theta[own]
            )
        return statistics

    def drop(self, term: int) -> None:
        for column in (self._owners == term).nonzero()[0]:
            pull = self._covariance[column] / max(self._covariance[column, column], 1e-300)
            self._theta = self._theta - pull * self._theta[column]
            self._covariance -= np.outer(pull, self._covariance[column])
        self._theta[self._owners == term], self.freedom[term] = 0, 0


def by_wald(design: Design) -> Ints:
    """By each term's Wald statistic in the full model."""
    tests = _WaldTests(design)
    return _order(tests.statistics(), tests.freedom)


def by_elimination(design: Design) -> Ints:
    """Backward elimination in the full model's quadratic approximation: the term of least Wald
    statistic goes, and the others' are updated. The last to go ranks first. Of two terms that
    stand in for each other, one thus ranks high, where Wald statistics would put both low."""
    tests, gone = _WaldTests(design), []
    standing = np.ones(len(tests.freedom), dtype=bool)
    while standing.any():
        scores = np.where(tests.freedom > 0, _strength(tests.statistics(), tests.freedom), -np.inf)
        for term in (term for term in design.schema.parents if standing[term]):
            scores[list(design.schema.parents[term])] = np.inf
        # Of equals, the last in the formula goes first.
        among = standing.nonzero()[0][::-1]
        gone.append(among[scores[among].astype(np.float32).argmin()])
        tests.drop(gone[-1])
        standing[gone[-1]] = False
    return np.array(gone[::-1], dtype=np.intp)


RANKINGS: dict[str, Callable[[Design], Ints]] = {
    "correlation": by_correlation,
    "wald": by_wald,
    "elimination": by_elimination,
}
