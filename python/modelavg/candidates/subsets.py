"""All subsets of the terms, within size limits."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from modelavg import limits
from modelavg._types import Flags
from modelavg.candidates.sets import (
    CandidateSet,
    Rule,
    Terms,
    check_size,
    check_term_bounds,
)
from modelavg.data.schema import Schema
from modelavg.errors import InputError

_Parents = tuple[tuple[int, tuple[int, ...]], ...]


def _count(terms: int, most: int) -> int:
    return 2**terms if most >= terms else sum(math.comb(terms, size) for size in range(most + 1))


def _enumerate(
    terms: int, keep: tuple[int, ...], parents: _Parents, least: int, most: int, columns: int
) -> Flags:
    """Each term doubles the list so far, so neighbours differ little and can share a pass."""
    room = min(_count(terms - len(keep), most), limits.CANDIDATES, limits.COEFFICIENTS // columns)
    members = np.zeros((room, terms), dtype=bool)
    sizes = np.zeros(room, dtype=np.intp)
    members[0, list(keep)] = True
    needs = dict(parents)
    count = 1
    for term in sorted(set(range(terms)) - set(keep)):
        able = sizes[:count] < most
        for parent in needs.get(term, ()):
            able &= members[:count, parent]
        added = slice(count, count + int(able.sum()))
        check_size(added.stop, columns, at_least=True)
        members[added] = members[:count][able]
        sizes[added] = sizes[:count][able] + 1
        members[added, term] = True
        count = added.stop
    members = members[:count][sizes[:count] >= least] if least else members[:count]
    members.flags.writeable = False
    return members


_remembered = lru_cache(maxsize=16)(_enumerate)


@dataclass(frozen=True)
class Subsets(Rule):
    """Every subset with `min_terms` to `max_terms` terms beside those kept.

    A `min_terms` of 1 gives the paper's 2^p - 1 candidates.
    """

    min_terms: int = 0
    max_terms: int | None = None

    def __post_init__(self) -> None:
        check_term_bounds(self.min_terms, self.max_terms)

    def check_columns(self, schema: Schema, observations: float) -> None:
        check_size(1, len(schema.columns))

    def build(self, given: Terms, like: CandidateSet | None = None) -> CandidateSet:
        schema = given.schema
        terms = len(schema.terms)
        columns = len(schema.columns)
        most = terms if self.max_terms is None else int(self.max_terms)
        unconditional = terms - len({*given.keep, *schema.parents})
        self.check_columns(schema, given.observations)
        check_size(_count(unconditional, most), columns, at_least=bool(schema.parents))
        make = _remembered if terms <= 12 else _enumerate
        members = make(
            terms, tuple(given.keep), tuple(schema.parents.items()), self.min_terms, most, columns
        )
        if not len(members):
            raise InputError(
                f"min_terms is {self.min_terms}, but only {terms - len(given.keep)} terms are free."
            )
        limited = self.min_terms or most < terms
        return CandidateSet(
            np.arange(terms),
            members,
            f"subsets of {self.min_terms} to {most} terms" if limited else "all subsets",
        )
