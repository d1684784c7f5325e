"""What fits and methods may ask of the rows, wherever those are held."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from modelavg import _core
from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.data.response import Extent
from modelavg.data.schema import Schema
from modelavg.errors import InputError
from modelavg.families import POISSON, Family
from modelavg.fitting.predictor import Predictor

if TYPE_CHECKING:
    from modelavg.data.memory import MemoryDesign


@dataclass(frozen=True, eq=False)
class Design(ABC):
    """A schema with its rows. Folds, splits and resamples are the same rows under other
    frequencies."""

    is_remote: ClassVar[bool] = False
    """Whether the rows are in other processes, so that a pass is dear in itself."""

    predictor: Predictor
    sample: _core.Sample
    name: str
    """The response's."""
    success: Any
    """The label that counts as a success, where the response has two."""
    rows: int
    """The number of rows used, whatever their frequency."""
    dropped: dict[str, int]
    missing: dict[str, int]
    """For each column, the rows dropped in which it is missing."""
    extent: Extent
    noise: Floats | None
    """The covariance of the measurement errors in all columns."""
    keep: tuple[int, ...] = field(default=(), kw_only=True)
    """The terms that every candidate has."""

    @property
    def schema(self) -> Schema:
        """The terms and columns."""
        return self.predictor.schema

    @property
    def family(self) -> Family:
        """The response's distribution."""
        return self.predictor.family

    @property
    def observations(self) -> float:
        """The sum of the frequencies."""
        return self.totals()[0]

    @property
    def has_amounts(self) -> bool:
        """Whether a Poisson response is fractional, so that its units are arbitrary."""
        return self.family is POISSON and not self.extent.is_whole

    @property
    def has_dispersion(self) -> bool:
        """Whether the response can vary more than its family says. Zeros and ones cannot."""
        return self.family is POISSON or self.extent.has_trials

    @property
    def is_contingency_table(self) -> bool:
        """Whether these are counts classified by factors alone, for which the saturated model is
        an ordinary one."""
        is_counts = self.family is POISSON and self.extent.is_whole
        terms = range(len(self.schema.terms))
        return is_counts and bool(self.schema.parents) and all(map(self.schema.is_factor, terms))

    @property
    def event_size(self) -> float:
        """How much of the response is one event: 1 for counts, and the smallest of amounts."""
        if not self.has_amounts:
            return 1.0
        # A value that is zero but for rounding is no event.
        return max(self.extent.least_positive, 1e-6 * self.extent.most)

    @lazy
    def cox(self) -> _core.Cox:
        """The partial likelihood."""
        sets = self.in_memory("A Cox model").response.risk_sets
        assert sets is not None
        return _core.Cox(sets.spans, sets.opens)

    def regression(self, sample: _core.Sample) -> _core.Regression:
        """A view of these rows, with the objective."""
        if self.noise is not None:
            objective = _core.Objective.corrected_least_squares(self.sample, self.noise)
        elif self.family.is_survival:
            objective = _core.Objective.cox(self.cox)
        elif self.family.has_scale:
            objective = _core.Objective.least_squares()
        elif self.family is POISSON:
            objective = _core.Objective.log_linear()
        else:
            objective = _core.Objective.glm(self.family.name)
        return _core.Regression(sample, objective, self.event_size)

    @abstractmethod
    def totals(self) -> tuple[float, float]:
        """The sum of the frequencies, and of the frequencies times the trials."""

    @abstractmethod
    def require_whole(self, what: Literal["y", "frequency"], remedy: str) -> None:
        """Refuse the first fractional response or frequency."""

    @abstractmethod
    def groups(self, values: Any, option: str) -> Any:
        """An option that labels the rows, in the form that `folds` takes."""

    @abstractmethod
    def can_fold(self) -> bool:
        """Whether there are rows enough for five folds, and each one's complement can be fitted."""

    @abstractmethod
    def folds(self, count: int, seed: int, given: Any) -> list[tuple["Design", "Design"]]:
        """For each fold, drawn or `given`, the rows outside it and the rows in it."""

    @abstractmethod
    def without(self, row: int) -> "Design":
        """The same rows with one copy of one left out."""

    @abstractmethod
    def positions(self, rows: Ints) -> Ints:
        """The positions in the input of some used rows."""

    def in_memory(self, purpose: str) -> "MemoryDesign":
        """This design, for something that needs every row at hand."""
        raise InputError(
            f"{purpose} does not run on a Dask table. Use a table in memory, "
            "such as a sample of it."
        )
