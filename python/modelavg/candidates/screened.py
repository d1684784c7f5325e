"""Candidates built from a ranking of the terms (Zou et al. 2022, section 3.3)."""

import math
from dataclasses import dataclass

import numpy as np

from modelavg.candidates.sets import (
    CandidateSet,
    Ranking,
    Rule,
    Terms,
    check_size,
    check_term_bounds,
)
from modelavg.data.schema import Schema
from modelavg.errors import InputError, choice, whole


def _ranked(given: Terms, ranking: str, most: int | None) -> list[int]:
    """The first `most` free terms, each interaction after its main effects."""
    order = given.rank(Ranking(ranking))[
        : None if most is None else most + len(given.keep)
    ].tolist()
    return given.schema.with_parents([*given.keep, *order])[len(given.keep) :][:most]


@dataclass(frozen=True)
class Nested(Rule):
    """The kept terms, and then one more term at a time in the order of `ranking`.

    `ranking` is `"correlation"`, the paper's; or `"wald"` or `"elimination"`, which are better for
    correlated terms but need the full model. Without `max_terms`, where the columns exceed
    half of the n observations, the candidates stop at n / log n columns.
    """

    ranking: str = "correlation"
    min_terms: int = 0
    max_terms: int | None = None
    ranks = True

    def __post_init__(self) -> None:
        choice("ranking", self.ranking, [own.value for own in Ranking])
        check_term_bounds(self.min_terms, self.max_terms)

    def _is_too_wide(self, schema: Schema, observations: float) -> bool:
        return self.max_terms is None and len(schema.columns) - 1 > observations / 2

    def check_columns(self, schema: Schema, observations: float) -> None:
        if self.max_terms is None and not self._is_too_wide(schema, observations):
            check_size(1, len(schema.columns))

    def build(self, given: Terms, like: CandidateSet | None = None) -> CandidateSet:
        schema = given.schema
        n = given.observations
        if like is not None:
            added = _ranked(given, self.ranking, self.min_terms + len(like) - 1)
        elif self._is_too_wide(schema, n):
            most = int(n / math.log(max(n, 2)))
            added = _ranked(given, self.ranking, most)
            added = added[: max(1, int(schema.widths[added].cumsum().searchsorted(most, "right")))]
        else:
            self.check_columns(schema, n)
            added = _ranked(given, self.ranking, self.max_terms)
        if len(added) < self.min_terms:
            raise InputError(
                f"min_terms is {self.min_terms}, but only {len(added)} terms can enter."
            )
        entering = np.array([*given.keep, *added], dtype=np.intp)
        check_size(len(added) + 1, schema.count_columns(entering))
        entry = entering.argsort()
        members = entry < np.arange(len(given.keep) + self.min_terms, len(entering) + 1)[:, None]
        return CandidateSet(entering[entry], members, f"nested, ranked by {self.ranking}")


@dataclass(frozen=True, init=False)
class Union(Rule):
    """The candidates of several rules, one after the other."""

    rules: tuple[Rule, ...]

    def __init__(self, first: Rule, *others: Rule) -> None:
        if not all(isinstance(rule, Rule) for rule in (first, *others)):
            raise InputError("Union takes rules, such as Union(Nested(), Nested('wald')).")
        object.__setattr__(self, "rules", (first, *others))
        object.__setattr__(self, "ranks", any(rule.ranks for rule in self.rules))

    def check_columns(self, schema: Schema, observations: float) -> None:
        for rule in self.rules:
            rule.check_columns(schema, observations)

    def build(self, given: Terms, like: CandidateSet | None = None) -> CandidateSet:
        likes = like.parts if like else [None] * len(self.rules)
        parts = [rule.build(given, part) for rule, part in zip(self.rules, likes, strict=True)]
        terms = np.unique(np.concatenate([part.terms for part in parts]))
        check_size(sum(map(len, parts)), given.schema.count_columns(terms))
        blocks = [part.padded(terms) for part in parts]
        return CandidateSet(
            terms, np.vstack(blocks), " and ".join(part.description for part in parts), tuple(parts)
        )


@dataclass(frozen=True)
class Grouped(Rule):
    """The kept terms alone, and with each of the first `groups` blocks of `size` ranked terms.

    The weaker terms are dropped.
    """

    size: int = 10
    groups: int = 10
    ranking: str = "correlation"
    ranks = True

    def __post_init__(self) -> None:
        whole("size", self.size, 1)
        whole("groups", self.groups, 1)
        choice("ranking", self.ranking, [own.value for own in Ranking])

    def build(self, given: Terms, like: CandidateSet | None = None) -> CandidateSet:
        added = _ranked(given, self.ranking, self.size * self.groups)
        blocks = [added[first : first + self.size] for first in range(0, len(added), self.size)]
        lists = [given.schema.with_parents([*given.keep, *block]) for block in [[], *blocks]]
        return CandidateSet.of_lists(
            given.schema, lists, f"groups of {self.size}, ranked by {self.ranking}"
        )
