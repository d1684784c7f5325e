"""Reads `cluster=`: one way of grouping the rows whose errors may be dependent, or two."""

import numpy as np

from modelavg._types import PerRow
from modelavg.data.design import Clusters, Design
from modelavg.errors import InputError


def _ways(design: Design, cluster: PerRow) -> list[PerRow]:
    """Each way as a column's name, or as a label for each row."""
    if names := design.columns_named(cluster):
        return list(names)
    if hasattr(cluster, "columns"):
        return [cluster[name] for name in getattr(cluster, "column_names", cluster.columns)]
    if isinstance(cluster, np.ndarray) and cluster.ndim == 2:
        return list(cluster.T)
    if isinstance(cluster, list | tuple) and any(map(np.ndim, cluster[:2])):
        return list(cluster)
    return [cluster]


def read_clusters(design: Design, cluster: PerRow) -> Clusters:
    """From one or two columns' names, or as many arrays of labels."""
    ways = _ways(design, cluster)
    if len(ways) not in (1, 2):
        raise InputError(
            f"cluster= takes one column, or two for two-way clusters, and not {len(ways)}. "
            "If you mean their combinations, combine them in one column."
        )
    unnamed = ["the given labels"] if len(ways) == 1 else ["the first labels", "the second"]
    return {
        way if isinstance(way, str) else name: design.groups(way, "cluster")
        for way, name in zip(ways, unnamed, strict=True)
    }
