"""The names and structure of a design's terms, and what a prediction needs of new rows."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, combinations, pairwise

import numpy as np

from modelavg import limits
from modelavg._lazy import lazy
from modelavg._types import Ints
from modelavg.data.encoder import Encoder
from modelavg.data.fixed import FixedEffect
from modelavg.errors import InputError, listing, unknown

_LARGE_FACTOR = 16
"""The columns from which the core treats a factor's block apart."""


@dataclass(frozen=True, eq=False)
class Schema:
    """A design without its rows."""

    terms: tuple[str, ...]
    columns: tuple[str, ...]
    """`Intercept` first. The fixed effects' columns follow these, and have no names."""
    widths: Ints
    """The number of columns of each term."""
    encoder: Encoder | None = None
    """None if the columns are those of an array, as they are."""
    parents: dict[int, tuple[int, ...]] = field(default_factory=dict)
    """For each interaction, the terms that it cannot enter without."""

    @classmethod
    def of_encoder(cls, encoder: Encoder) -> "Schema":
        """The schema of a formula's terms."""
        names = encoder.column_names()
        columns = ("Intercept", *(name for term in names for name in term))
        if len(set(columns)) < len(columns):
            twice = [name for name in set(columns) if columns.count(name) > 1]
            raise InputError(
                f"Two coefficients would be named {listing(twice)}. Rename the column or level."
            )
        position = {frozenset(term): k for k, term in enumerate(encoder.terms)}
        parents = {}
        for k, term in enumerate(encoder.terms):
            if len(term) > 12:
                parents[k] = tuple(j for other, j in position.items() if other < set(term))
            elif len(term) > 1:
                parts = (
                    frozenset(c) for size in range(1, len(term)) for c in combinations(term, size)
                )
                parents[k] = tuple(position[part] for part in parts if part in position)
        terms = tuple(":".join(source.text for source in term) for term in encoder.terms)
        widths = np.array([len(term) for term in names], dtype=np.intp)
        return cls(terms, columns, widths, encoder, {k: p for k, p in parents.items() if p})

    @property
    def fixed(self) -> list[FixedEffect]:
        """The fixed effects. They are not among the terms."""
        return [] if self.encoder is None else self.encoder.fixed

    @lazy
    def fixed_spans(self) -> list[slice]:
        """The columns of each fixed effect."""
        ends = accumulate((own.levels - 1 for own in self.fixed), initial=len(self.columns))
        return [slice(*pair) for pair in pairwise(ends)]

    @property
    def width(self) -> int:
        """The number of all columns."""
        return self.fixed_spans[-1].stop if self.fixed else len(self.columns)

    @lazy
    def owners(self) -> Ints:
        """The term of each column; -1 for the intercept and the fixed effects."""
        owners = np.full(self.width, -1)
        owners[1 : len(self.columns)] = np.repeat(np.arange(len(self.terms)), self.widths)
        return owners

    def large_factors(self) -> list[slice]:
        """The columns of each fixed effect, and of each other factor of many levels."""
        ends = np.cumsum([1, *self.widths]).tolist()
        spans = [
            slice(*span)
            for term, span in enumerate(pairwise(ends))
            if self.is_factor(term) and self.widths[term] >= _LARGE_FACTOR
        ]
        return spans + self.fixed_spans

    def named_owners(self, columns: Ints) -> tuple[str, ...]:
        """The terms and the fixed effects that some columns belong to."""
        names = ["Intercept", *self.terms, *(effect.name for effect in self.fixed)]
        ends = np.cumsum([1, *self.widths, *(effect.levels - 1 for effect in self.fixed)])
        return tuple(names[k] for k in np.unique(ends.searchsorted(columns, "right")) if k)

    def count_columns(self, terms: Ints | list[int]) -> int:
        """The number of columns of the intercept and some terms."""
        return 1 + int(self.widths[terms].sum())

    def past_limits(self, columns: int) -> str | None:
        """Why the cross-products of so many named columns cannot be held, if they cannot."""
        *smaller, largest = sorted([1, *(effect.levels for effect in self.fixed)])
        others = columns + sum(smaller) - len(smaller)
        beside = " beside the largest fixed effect" if self.fixed else ""
        if largest > limits.FIXED_LEVELS:
            return (
                f"a fixed effect has {largest:,} levels, and the limit is {limits.FIXED_LEVELS:,}"
            )
        if others > limits.MODEL_COLUMNS:
            return f"it has {others:,} columns{beside}, and the limit is {limits.MODEL_COLUMNS:,}"
        if others * largest > limits.LEVEL_PRODUCTS:
            return (
                f"it has {others:,} columns{beside}, and with {largest:,} levels in that "
                f"the limit is {limits.LEVEL_PRODUCTS // largest:,}"
            )
        return None

    def columns_of(self, terms: Ints) -> Ints:
        """The positions of the columns of a model with `terms`, in order."""
        chosen = np.zeros(len(self.terms) + 1, dtype=bool)
        chosen[terms] = chosen[-1] = True
        return chosen[self.owners].nonzero()[0]

    @lazy
    def _positions(self) -> dict[str, int]:
        return {_normal(name): k for k, name in enumerate(self.terms)} | {
            name: k for k, name in enumerate(self.terms)
        }

    def find(self, names: Iterable[str] | str, where: str) -> list[int]:
        """The positions of the named terms."""
        if not isinstance(names, Iterable):
            raise InputError(f"Terms in {where} are given by name, not as {names!r}.")
        found = []
        for name in [names] if isinstance(names, str) else names:
            position = self._positions.get(str(name), self._positions.get(_normal(str(name))))
            if position is None:
                raise unknown("term", name, self.terms, f" in {where}")
            found.append(position)
        return found

    def with_parents(self, terms: Iterable[int]) -> list[int]:
        """The terms, each after those that it cannot enter without."""
        if not self.parents:
            return list(dict.fromkeys(terms))
        return list(
            dict.fromkeys(k for term in terms for k in (*sorted(self.parents.get(term, ())), term))
        )

    def is_factor(self, term: int) -> bool:
        """Whether a term is a factor, or an interaction of factors."""
        encoder = self.encoder
        return encoder is not None and all(s.text in encoder.levels for s in encoder.terms[term])

    def precedence(self, terms: list[int], keep: Collection[int]) -> list[int]:
        """Some terms in the order in which they claim a direction that several of them share.

        Factors of many levels come first, since a column that is constant within their levels
        can have no effect of its own. Then come the kept terms, and then the formula's order.
        """

        def levels(term: int) -> int:
            return int(self.widths[term]) if self.is_factor(term) else 1

        return self.with_parents(sorted(terms, key=lambda term: (-levels(term), term not in keep)))


def _normal(name: str) -> str:
    """A term's name without spacing, quoting or the order of an interaction's parts."""
    return ":".join(sorted(name.replace(" ", "").replace("`", "").replace('"', "'").split(":")))


@lru_cache(maxsize=8)
def array_schema(columns: int) -> Schema:
    """The schema of an array's columns."""
    terms = tuple(f"x{k}" for k in range(columns))
    return Schema(terms, ("Intercept", *terms), np.ones(columns, dtype=np.intp))
