"""How few rows a direction of the coefficients rests on.

A sandwich variance collapses where that is only a few, so there the model's own variance is a floor
under it. The floor is multiplied by `min(1, 10 g)^2`, and so fades as the rows grow many. With
`s` a row's share of the direction's model variance, `w` its variance function and `h` its leverage,
the thinness `g` is the lesser of

    sum s h (1 + k / 2w)    and    2 sum s^2 (1 + k / 2w).

The term in `k` counts a row with a small mean as less than one row.

Under sampling weights the errors are to be the design's own, as in survey software. So the floor
fades sooner, as `min(1, g)`, and a t quantile allows for the sandwich's noise in its place. The
second form is that noise's relative variance, which Satterthwaite's rule makes `2 / g` degrees of
freedom. Where it is not known, the first stands in.
"""

from collections.abc import Sequence

import numpy as np

from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.covariance import Covariance
from modelavg.data.design import Design, clusters_in_levels
from modelavg.fitting.full_model import FullModel
from modelavg.progress import monitor

_FEW_ROWS = 10
"""A direction that rests on no more rows than this keeps its whole floor."""
_LEAST_FREEDOM = 4
"""With fewer, the floor has taken over from the sandwich, and has no noise to allow for."""
NOTICEABLE = 0.005
"""A smaller g widens a 95% interval by under a third of a percent."""
_ALLOWED_SHORTFALL = 0.1
"""With a variance too small by this share, a 95% interval covers 93.7%."""
_CHUNK = 2**22
"""The most products of directions' entries that are held at once."""
_MOST_HELD = 2**25
"""The most entries of the clusters' own Hessians that are held."""


def fade(thinness: Floats, is_sampled: bool) -> Floats:
    """The share of the floor that is left."""
    if is_sampled:
        return np.minimum(1.0, thinness)
    return np.minimum(1.0, _FEW_ROWS * thinness) ** 2


def freedom_of_sandwich(thinness: Floats) -> Floats:
    """Its degrees of freedom under sampling weights."""
    return np.maximum(2 / np.maximum(thinness, 1e-12), _LEAST_FREEDOM)


def freedom_of_clusters(squared_shares: Floats) -> Floats:
    """The effective number of clusters (Carter, Schnepel and Steigerwald 2017)."""
    return freedom_of_sandwich(2 * squared_shares)


def _lost_across_clusters(design: Design, columns: slice, ways: Sequence[Ints]) -> float:
    """The share of a clustered variance that a factor's levels take. A level of m rows takes one
    part in m if each row is in another cluster, and nothing if all are in one."""
    levels = design.level_codes(columns)
    rows = np.bincount(levels).clip(1)
    lost = (((clusters_in_levels(levels, way) - 1).clip(0) / rows).sum() for way in ways)
    return min(lost) / max((rows - 1).sum(), 1)


def shortfall_factor(full: FullModel, ways: Sequence[Ints] = ()) -> float:
    """What multiplies a sandwich whose residuals small levels have shrunk, under any clusters.

    With T rows in each level, one of single rows falls short by one part in T. It is left as the
    figure that other programs give for as long as its intervals would still cover.
    """
    fitted = len(full.plan.determined)
    if not len(full.inverse.means) or fitted <= _ALLOWED_SHORTFALL * (fitted + full.freedom):
        return 1.0
    # The mean leverage, weighted so that a row alone in its level does not count.
    lost = full.spread().leverages / max(full.freedom, 1.0)
    if ways:
        design = full.engine.regression.design
        factors = design.schema.large_factors()
        lost = min(lost, sum(_lost_across_clusters(design, own, ways) for own in factors))
    return max(1.0, (1 - _ALLOWED_SHORTFALL) / (1 - lost))


class Thinness:
    """The passes behind a full model's floors. Gradients are in its standardised columns."""

    def __init__(self, full: FullModel) -> None:
        self._full = full

        self._shares = shares = full.likelihood.row_shares(full)
        self._glm = shares.regression
        self._k = shares.k
        self._centres = shares.centres

    def _directions(self, gradients: Floats) -> Floats:
        """The inverse Hessian times each gradient, over the gradient's standard error."""
        # Gradients that end before the fixed effects have zeros there.
        gradients = np.pad(gradients, [(0, 0), (0, len(self._full.theta) - gradients.shape[1])])
        directions = self._full.inverse.times(gradients)
        if self._centres is not None:
            directions[:, 0] = -directions @ self._centres
        variances = self._full.unit_covariance.variances(gradients)
        return directions / np.sqrt(np.maximum(variances, 1e-150))[:, None]

    def matrix(self, count: int) -> Covariance:
        """The first form of g, times the direction's variance, is a quadratic form in this.
        It is for the first `count` coefficients."""
        full = self._full
        moment = full.blocks(
            self._glm.leverage_moment(monitor(), full.theta, full.plan.kept, self._k)
        )
        return full.inverse.around(self._shares.centred(moment), count)

    def by_squared_shares(self, gradients: Floats) -> Floats:
        """The second form of g, which takes a pass."""
        if not len(gradients):
            return np.zeros(0)
        directions = self._directions(gradients)
        return 2 * self._glm.fourth_moments(monitor(), self._full.theta, directions, self._k)

    @lazy
    def _weights(self) -> Floats:
        """The variance of each row's score."""
        return self._glm.row_variances(monitor(), self._full.theta)

    def _cluster_shares(self, direction: Floats, clusters: Ints) -> Floats:
        along = self._glm.sample.linear_predictor(monitor(), direction)
        return np.bincount(clusters, self._weights * along**2).astype(np.float64)

    def by_clusters(self, gradients: Floats, ways: Sequence[Ints]) -> Floats:
        """The sum of the clusters' squared shares, in the way of clustering that makes it more."""
        directions = self._directions(gradients)
        return np.max([self._squared_shares(directions, clusters) for clusters in ways], axis=0)

    def _squared_shares(self, directions: Floats, clusters: Ints) -> Floats:
        width = len(self._full.theta)
        count = width * (width + 1) // 2
        if len(directions) <= count or count * max(count, clusters.max()) > _MOST_HELD:
            return np.array([(self._cluster_shares(u, clusters) ** 2).sum() for u in directions])
        # For many predictions it is cheaper to sum each cluster's own Hessian once.
        pairs = np.transpose(np.triu_indices(width))
        x = np.array([self._glm.sample.linear_predictor(monitor(), unit) for unit in np.eye(width)])
        hessians = np.array([np.bincount(clusters, self._weights * x[a] * x[b]) for a, b in pairs])
        products = hessians @ hessians.T
        first, second = pairs.T
        sums = []
        for part in np.array_split(directions, -(-len(directions) * len(pairs) // _CHUNK)):
            squares = part[:, first] * part[:, second] * np.where(first == second, 1, 2)
            sums.append((squares @ products * squares).sum(axis=1))
        return np.concatenate(sums)
