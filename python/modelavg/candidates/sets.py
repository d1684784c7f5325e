"""A set of candidates, and the rule that lists them outright."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import overload

import numpy as np

from modelavg import limits
from modelavg._types import Flags, Ints
from modelavg.data.schema import Schema
from modelavg.errors import InputError, LimitError, listing, whole

ALTERNATIVES = (
    "Use candidates='nested', modelavg.candidates.Subsets(max_terms=...) or Grouped(), fix some "
    "terms with keep=, or use method='wals'."
)


@dataclass(frozen=True, eq=False)
class CandidateSet:
    """Which terms each candidate has."""

    terms: Ints
    """The terms that any candidate has, in order."""
    members: Flags
    """A row for each candidate, and a column for each of `terms`."""
    description: str
    parts: tuple["CandidateSet", ...] = ()
    """The sets that it joins, if it is a union."""

    @classmethod
    def of_lists(
        cls, schema: Schema, lists: Sequence[Sequence[int]], description: str
    ) -> "CandidateSet":
        """The candidates with the given terms."""
        terms = np.array(sorted({term for model in lists for term in model}), dtype=np.intp)
        check_size(len(lists), schema.count_columns(terms))
        members = np.zeros((len(lists), len(terms)), dtype=bool)
        for member, model in zip(members, lists, strict=True):
            member[terms.searchsorted(model)] = True
        return cls(terms, members, description)

    @classmethod
    def full(cls, schema: Schema) -> "CandidateSet":
        """The full model alone."""
        return cls.of_lists(schema, [range(len(schema.terms))], "the full model")

    def __len__(self) -> int:
        return len(self.members)

    def padded(self, terms: int | Ints) -> Flags:
        """`members` with a column for each of more terms: those given, or all up to a number."""
        terms = np.arange(terms) if isinstance(terms, int) else terms
        members = np.zeros((len(self), len(terms)), dtype=bool)
        members[:, terms.searchsorted(self.terms)] = self.members
        return members


def check_term_bounds(min_terms: int, max_terms: int | None) -> None:
    """Refuse bounds on a candidate's terms that are not whole, or are out of order."""
    whole("min_terms", min_terms, 0)
    if max_terms is not None:
        whole("max_terms", max_terms, min_terms)


def check_size(count: int, columns: int, at_least: bool = False) -> None:
    """Refuse `count` candidates on `columns` columns if that is past a limit."""
    if columns > limits.MODEL_COLUMNS:
        raise LimitError(
            f"The candidates use {columns:,} columns between them, and the limit is "
            f"{limits.MODEL_COLUMNS:,}. Screen the terms with modelavg.candidates.Nested("
            "max_terms=...) or Grouped(), or group rare levels."
        )
    most = min(limits.CANDIDATES, limits.COEFFICIENTS // columns)
    if count > most:
        shown = f"{count:,}" if count < 10**18 else f"about 2^{count.bit_length() - 1}"
        if at_least:
            shown = f"at least {shown}"
        raise LimitError(
            f"That is {shown} candidates, and the limit on {columns:,} "
            f"columns is {most:,}. {ALTERNATIVES}"
        )


def check_fixed_effects(schema: Schema, count: int, columns: int) -> None:
    """Refuse `count` candidates on `columns` columns, if with the fixed effects that is past a
    limit."""
    if not schema.fixed:
        return
    if (reason := schema.past_limits(columns)) is not None:
        raise LimitError(
            f"The model is too wide: {reason}. Only one fixed effect can have very many levels. "
            "Group the others' levels, or use fewer terms."
        )
    levels = sum(effect.levels for effect in schema.fixed)
    if count * levels > limits.EFFECTS:
        raise LimitError(
            f"That is {count:,} candidates, and the limit with {levels:,} levels of fixed effects "
            f"is {limits.EFFECTS // levels:,}. {ALTERNATIVES}"
        )


class Ranking(StrEnum):
    """The orders in which terms can be ranked. `fitting/rankings.py` computes them."""

    CORRELATION = "correlation"
    WALD = "wald"
    ELIMINATION = "elimination"


@dataclass(frozen=True)
class Terms:
    """What a rule builds candidates from."""

    schema: Schema
    observations: float
    keep: list[int]
    """The terms that every candidate has."""
    rank: Callable[[Ranking], Ints]
    """All terms by the strength of their evidence, the strongest first. It reads the rows."""


class Rule(ABC):
    """A way to build candidates."""

    ranks = False
    """Whether it looks at the response, so that each fold must apply it afresh."""

    def check_columns(self, schema: Schema, observations: float) -> None:
        """Refuse, before any row is encoded, if the candidates are sure to use too many columns."""
        return

    @abstractmethod
    def build(self, given: Terms, like: CandidateSet | None = None) -> CandidateSet:
        """The candidates. A fold's match those of `like` one for one."""


@dataclass(frozen=True)
class Listed(Rule):
    """The given lists of term names, each with the `keep` terms added."""

    models: Iterable[Iterable[str]]

    def __post_init__(self) -> None:
        models = list(self.models)
        if not models or any(
            isinstance(model, str) or not isinstance(model, Iterable) for model in models
        ):
            raise InputError(
                "candidates must be a list of lists of terms, such as [['a'], ['a', 'b']]."
            )
        object.__setattr__(self, "models", tuple(map(tuple, models)))

    def check_columns(self, schema: Schema, observations: float) -> None:
        terms = {term for model in self.models for term in schema.find(model, "candidates")}
        check_size(1, schema.count_columns(list(terms)))

    def build(self, given: Terms, like: CandidateSet | None = None) -> CandidateSet:
        schema = given.schema
        lists = [[*given.keep, *schema.find(model, "candidates")] for model in self.models]
        for model in lists:
            if absent := set(schema.with_parents(model)) - set(model):
                raise InputError(
                    f"The candidate [{listing(schema.terms[k] for k in model)}] has an interaction "
                    f"without {listing(schema.terms[k] for k in sorted(absent))}. "
                    "Add the main effects."
                )
        return CandidateSet.of_lists(schema, lists, "as listed")


class Models(Sequence[tuple[str, ...]]):
    """Each candidate's terms, named when they are asked for."""

    def __init__(self, schema: Schema, candidates: CandidateSet) -> None:
        self._names = schema.terms
        self._candidates = candidates

    def __len__(self) -> int:
        return len(self._candidates)

    @overload
    def __getitem__(self, index: int) -> tuple[str, ...]: ...
    @overload
    def __getitem__(self, index: slice) -> list[tuple[str, ...]]: ...
    def __getitem__(self, index: int | slice) -> tuple[str, ...] | list[tuple[str, ...]]:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        return tuple(
            self._names[k] for k in self._candidates.terms[self._candidates.members[index]]
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:20])[:-1] + (f", ... {len(self):,} in all]" if len(self) > 20 else "]")
