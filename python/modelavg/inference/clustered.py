"""Sandwiches that allow the rows of a cluster to be dependent, in one way or in two."""

from collections.abc import Sequence

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.covariance import Covariance
from modelavg.data.design import count_groups
from modelavg.data.values import cells_of
from modelavg.fitting.full_model import FullModel


def fewest(ways: Sequence[Ints]) -> int:
    """The number of clusters in the way that has fewer."""
    return min(map(count_groups, ways))


def _semidefinite(matrix: Floats, fallback: Floats) -> Floats:
    """A covariance near `matrix` that keeps each of its positive variances.

    Correlations with negative eigenvalues lose those. A variance that is not positive says only
    that there are too few clusters, and its entry of `fallback` takes its place.
    """
    variances = matrix.diagonal()
    errors = np.sqrt(np.where(variances > 0, variances, fallback))
    divisors = np.where(errors > 0, errors, 1.0)
    correlations = matrix / divisors / divisors[:, None]
    np.fill_diagonal(correlations, 1.0)
    values, vectors = np.linalg.eigh(correlations)
    root = vectors * np.sqrt(values.clip(0))
    root *= (errors / np.linalg.norm(root, axis=1))[:, None]
    return root @ root.T


def clustered_sandwich(
    full: FullModel, bread: Covariance, ways: Sequence[Ints], count: int, excluded: Sequence[int]
) -> Covariance:
    """That of the first `count` coefficients, from all rows but `excluded`.

    Two ways are combined as by Cameron, Gelbach and Miller (2011): each one's sum, less that of
    the cells in which they cross, which both have counted.
    """
    groupings = ways if len(ways) == 1 else [*ways, cells_of(list(ways))[0]]
    sums = [own.T @ own for own in full.cluster_influences(bread, groupings, count, excluded)]
    matrix = sums[0]
    if len(ways) == 2:
        first, second, both = sums
        larger = np.maximum(first.diagonal(), second.diagonal())
        matrix = _semidefinite(first + second - both, larger)
    return Covariance.plain(matrix * fewest(ways) / (fewest(ways) - 1))
