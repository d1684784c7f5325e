"""The clusters and the folds of a partition's rows, and the rows that a refit leaves out."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from modelavg._types import Floats, Label
from modelavg.data.frames import Frame
from modelavg.data.partitioned.partition import Partition
from modelavg.data.values import Labels, as_labels
from modelavg.errors import InputError, RowError


def _hashed(keys: NDArray[np.generic], seed: int) -> NDArray[np.uint64]:
    return pd.util.hash_array(keys ^ pd.util.hash_array(np.array([seed], dtype=np.uint64)))


def drawn_folds(
    cluster: str | None, count: int, seed: int, partition: Partition
) -> NDArray[np.uint64]:
    """Each row's fold, from its position or from the label of its cluster."""
    first = partition.first
    keys = np.arange(first, first + partition.design.rows, dtype=np.uint64)
    if cluster is not None:
        labels = row_labels(partition, cluster, "cluster")
        # Whole numbers arrive as floats in a partition that has a missing value.
        text = [own if isinstance(own, str) else repr(float(own)) for own in labels.labels]
        keys = pd.util.hash_array(np.array(text, dtype=object))[labels.codes]
    return _hashed(keys, seed) % count


def given_folds(column: str, partition: Partition) -> NDArray[np.object_]:
    labels = row_labels(partition, column, "folds")
    return np.array(labels.labels, dtype=object)[labels.codes]


def in_fold(
    folds: Callable[[Partition], NDArray[np.generic]],
    label: Label,
    held: bool,
    partition: Partition,
) -> Floats:
    return np.where((folds(partition) == label) == held, partition.design.frequency, 0.0)


def without_row(row: int, partition: Partition) -> Floats:
    frequency = partition.design.frequency.copy()
    if 0 <= row - partition.first < len(frequency):
        frequency[row - partition.first] -= 1
    return frequency


def row_labels(partition: Partition, column: str, option: str) -> Labels:
    """Those of the used rows."""
    frame = Frame(partition.table)
    if column not in frame:
        raise InputError(
            f"The partitions keep only the columns that the fit read, and {column!r} is not one. "
            f"Pass {option}={column!r} to fit()."
        )
    used = partition.design.positions(np.arange(partition.design.rows))
    labels = as_labels(frame[column][used])
    if (lacking := labels.codes < 0).any():
        raise RowError(
            f"{option} is missing", used[lacking.argmax()], ". Give every used row a label."
        )
    return labels.used()


def distinct_labels(partition: Partition, column: str, option: str) -> list[Label]:
    return row_labels(partition, column, option).labels
