"""What fits and methods may ask of the rows, wherever those are held."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from modelavg import _core
from modelavg._lazy import lazy
from modelavg._types import Floats, Ints, Label, PerRow
from modelavg.data.new_rows import Reader
from modelavg.data.response import Extent
from modelavg.data.schema import Schema
from modelavg.data.values import cells_of
from modelavg.progress import monitor


class LabelledColumn(NamedTuple):
    """A column of a partitioned table, with the labels that it has."""

    name: str
    labels: list[Label]


Groups: TypeAlias = Ints | LabelledColumn
"""A grouping of the rows: in memory a code for each, and on Dask a column."""


Clusters: TypeAlias = dict[str, Groups]
"""No way of clustering the rows, one or two, each by its name."""


def clusters_in_levels(levels: Ints, clusters: Ints) -> Ints:
    """For each level, the number of clusters that its rows are in."""
    return np.bincount(cells_of([levels, clusters])[1][:, 0])


def count_groups(groups: Groups) -> int:
    """The number of groups."""
    return len(groups.labels) if isinstance(groups, LabelledColumn) else int(groups.max()) + 1


class Totals(NamedTuple):
    """How much data some rows stand for."""

    observations: float
    """The sum of the frequencies."""
    trials: float
    """The sum of the frequencies times the trials."""
    log_weights: float
    """The sum of the frequencies times the logs of the weights."""


class Tally(NamedTuple):
    """The distinct values of a response, in order, with the total weight of each."""

    values: Floats
    weights: Floats

    @classmethod
    def of(cls, values: Floats, weights: Floats) -> "Tally":
        """From values that may repeat. Those without weight are left out."""
        distinct, which = np.unique(values[weights > 0], return_inverse=True)
        return cls(distinct, np.bincount(which, weights[weights > 0]).astype(np.float64))


@dataclass(frozen=True, eq=False)
class Design(ABC):
    """A schema with its rows. Folds, splits and resamples are the same rows under other
    frequencies."""

    is_remote: ClassVar[bool] = False
    """Whether the rows are in other processes, so that a pass is dear in itself."""

    reader: Reader
    """How new rows are given the same columns."""
    sample: _core.Sample
    name: str
    """The response's."""
    success: Label | None
    """The label that counts as a success, where the response has two."""
    rows: int
    """The number of rows used, whatever their frequency."""
    dropped: dict[str, int]
    """The number of rows dropped for each reason."""
    missing: dict[str, int]
    """For each column, the rows dropped in which it is missing."""
    extent: Extent
    clusters: Clusters = field(default_factory=dict, kw_only=True)
    """Those that the fit was given."""

    @property
    def schema(self) -> Schema:
        """The terms and columns."""
        return self.reader.schema

    @property
    def observations(self) -> float:
        """The sum of the frequencies."""
        return self.totals().observations

    def level_codes(self, columns: slice) -> Ints:
        """Each used row's level in the factor that has some `columns`."""
        codes = np.zeros(self.schema.width)
        codes[columns] = 1 + np.arange(columns.stop - columns.start)
        return self.sample.linear_predictor(monitor(), codes).round().astype(np.intp)

    @lazy
    def folded_clusters(self) -> tuple[str, Groups] | None:
        """The way of clustering that drawn folds keep whole: the first, unless that would hold out
        whole levels of a fixed effect. Those would be predicted without their effects, and the
        weights would go to whatever stands in for them."""
        if not self.clusters:
            return None
        name, way = next(iter(self.clusters.items()))
        if not self.schema.fixed:
            return name, way
        clusters = self.codes(way)
        for span in self.schema.fixed_spans:
            if np.mean(clusters_in_levels(self.level_codes(span), clusters) == 1) > 0.5:
                return None
        return name, way

    @abstractmethod
    def totals(self) -> Totals:
        """Those of its rows."""

    @abstractmethod
    def tally(self) -> Tally:
        """That of its response."""

    @abstractmethod
    def require_whole(self, what: Literal["y", "frequency"], remedy: str) -> None:
        """Refuse the first fractional response or frequency."""

    @abstractmethod
    def groups(self, values: PerRow, option: str) -> Groups:
        """An option that labels the rows, in the form that `folds` takes."""

    @abstractmethod
    def codes(self, groups: Groups) -> Ints:
        """Each used row's group."""

    @abstractmethod
    def columns_named(self, value: PerRow) -> list[str]:
        """See `Frame.columns_named`."""

    @abstractmethod
    def can_fold(self) -> bool:
        """Whether there are rows enough for five folds, and each one's complement can be fitted."""

    @abstractmethod
    def folds(self, count: int, seed: int, given: Groups | None) -> list[tuple["Design", "Design"]]:
        """For each fold, drawn or `given`, the rows outside it and the rows in it."""

    @abstractmethod
    def without(self, row: int) -> "Design":
        """The same rows with one copy of one left out."""

    @abstractmethod
    def positions(self, rows: Ints) -> Ints:
        """The positions in the input of some used rows."""
