"""How few rows a direction of the coefficients rests on.

A sandwich variance collapses where that is only a few, so there the model's own variance is a floor
under it. The floor is multiplied by `min(1, 10 g)^2`, and so fades as the rows grow many. With
`s` a row's share of the direction's model variance, `w` its variance function and `h` its leverage,
the thinness `g` is the lesser of

    sum s h (1 + k / 2w)    and    2 sum s^2 (1 + k / 2w).

The term in `k` counts a row with a small mean as less than one row.
"""

from typing import Any

import numpy as np

from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.covariance import Blocks, Covariance
from modelavg.families import POISSON
from modelavg.fitting.full_model import FullModel
from modelavg.progress import monitor

_FEW_ROWS = 10
_CHUNK = 2**22
_MOST_HELD = 2**25


def fade(thinness: Floats) -> Floats:
    """The share of the floor that is left."""
    return np.minimum(1.0, _FEW_ROWS * thinness) ** 2


class Thinness:
    """The passes behind a full model's floors. Gradients are in its standardised columns."""

    def __init__(self, full: FullModel) -> None:
        self._full = full
        family, self._sample = full.design.family, full.engine.regression
        self._centres: Floats | None = None
        self._k = 0.0 if family.has_scale else 1.0
        if family is POISSON:
            self._k = full.unfloored_dispersion
        if family.is_survival:
            # The shares are those of the equivalent Poisson model, with its columns centred.
            self._sample = full.design.cox.as_poisson(monitor(), full.engine.sample, full.theta)
            sums = self._sample.expand(monitor(), full.theta, True).hessian.to_array()[0]
            self._centres = sums / sums[0]

    def _directions(self, gradients: Floats) -> Floats:
        """The inverse Hessian times each gradient, over the gradient's standard error."""
        inverse = self._full.inverse
        directions = inverse.times(gradients)
        if self._centres is not None:
            directions[:, 0] = -directions @ self._centres
        return directions / np.sqrt(np.maximum(inverse.variances(gradients), 1e-150))[:, None]

    def matrix(self) -> Covariance:
        """The first form of g, times the direction's variance, is a quadratic form in this."""
        full = self._full
        moment = full.blocks(
            self._sample.leverage_moment(monitor(), full.theta, full.kept, self._k)
        )
        if self._centres is not None:
            centring = np.eye(len(self._centres))
            centring[:, 0] -= self._centres
            moment = Blocks.plain(centring @ moment.rest @ centring.T)
        return full.inverse.around(moment)

    def by_squared_shares(self, gradients: Floats) -> Floats:
        """The second form of g, which takes a pass."""
        if not len(gradients):
            return np.zeros(0)
        directions = self._directions(gradients)
        return 2 * self._sample.fourth_moments(monitor(), self._full.theta, directions, self._k)

    @lazy
    def _weights(self) -> Floats:
        """Each row's part in the Hessian."""
        return self._sample.row_information(monitor(), self._full.theta)

    def _cluster_shares(self, direction: Floats, clusters: Ints) -> Any:
        along = self._sample.sample.linear_predictor(monitor(), direction)
        return np.bincount(clusters, self._weights * along**2)

    def by_clusters(self, gradients: Floats, clusters: Ints) -> Floats:
        """The sum of the clusters' squared shares."""
        directions = self._directions(gradients)
        width = len(self._full.theta)
        count = width * (width + 1) // 2
        if len(directions) <= count or count * max(count, clusters.max()) > _MOST_HELD:
            return np.array([(self._cluster_shares(u, clusters) ** 2).sum() for u in directions])
        # For many predictions it is cheaper to sum each cluster's own Hessian once.
        pairs = np.transpose(np.triu_indices(width))
        x = np.array(
            [self._sample.sample.linear_predictor(monitor(), unit) for unit in np.eye(width)]
        )
        hessians = np.array([np.bincount(clusters, self._weights * x[a] * x[b]) for a, b in pairs])
        products = hessians @ hessians.T
        first, second = pairs.T
        sums = []
        for part in np.array_split(directions, -(-len(directions) * len(pairs) // _CHUNK)):
            squares = part[:, first] * part[:, second] * np.where(first == second, 1, 2)
            sums.append((squares @ products * squares).sum(axis=1))
        return np.concatenate(sums)
