"""Orders terms by the strength of their evidence."""

from collections.abc import Callable

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.candidates.sets import Ranking
from modelavg.covariance import invert
from modelavg.fitting.engine import estimating
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.regression import Regression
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


def _by_correlation(regression: Regression) -> Ints:
    """By each term's score statistic against the intercept-only fit, scaled by that fit's
    dispersion. For numeric columns without an offset this is the absolute correlation's order."""
    with estimating():
        found = regression.in_core().screen(monitor())
    return _order(found.values * regression.design.observations, found.freedom)


class _WaldTests:
    """The full model's slopes and their covariance, from which terms can be dropped."""

    def __init__(self, regression: Regression) -> None:
        full = FullModel(regression, "This ranking")
        named = len(regression.schema.columns)
        kept = np.array([column for column in full.plan.kept if 0 < column < named], dtype=np.intp)
        self._owners = regression.schema.owners[kept]
        self._theta = full.theta[kept]
        self.freedom = np.bincount(self._owners, minlength=len(regression.schema.terms))
        # The dispersion matters only in comparing terms of different sizes.
        scale = full.scale
        if (self.freedom > 1).any():
            scale = max(scale, full.dispersions.pearson)
        self._covariance = scale * full.inverse.leading(named).to_array()[np.ix_(kept, kept)]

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
        self._theta[self._owners == term] = 0
        self.freedom[term] = 0


def _by_wald(regression: Regression) -> Ints:
    """By each term's Wald statistic in the full model."""
    tests = _WaldTests(regression)
    return _order(tests.statistics(), tests.freedom)


def _by_elimination(regression: Regression) -> Ints:
    """Backward elimination in the full model's quadratic approximation: the term of least Wald
    statistic goes, and the others' are updated. The last to go ranks first. Of two terms that
    stand in for each other, one thus ranks high, where Wald statistics would put both low."""
    tests = _WaldTests(regression)
    gone = []
    standing = np.ones(len(tests.freedom), dtype=bool)
    while standing.any():
        scores = np.where(tests.freedom > 0, _strength(tests.statistics(), tests.freedom), -np.inf)
        for term in (term for term in regression.schema.parents if standing[term]):
            scores[list(regression.schema.parents[term])] = np.inf
        # Of equals, the last in the formula goes first.
        among = standing.nonzero()[0][::-1]
        gone.append(among[scores[among].astype(np.float32).argmin()])
        tests.drop(gone[-1])
        standing[gone[-1]] = False
    return np.array(gone[::-1], dtype=np.intp)


_RANKINGS: dict[Ranking, Callable[[Regression], Ints]] = {
    Ranking.CORRELATION: _by_correlation,
    Ranking.WALD: _by_wald,
    Ranking.ELIMINATION: _by_elimination,
}


def rank(regression: Regression, ranking: Ranking) -> Ints:
    """All terms, the strongest first."""
    return _RANKINGS[ranking](regression)
