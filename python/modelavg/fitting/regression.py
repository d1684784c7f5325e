"""Rows, with the likelihood that is fitted to them."""

from dataclasses import dataclass, replace

from modelavg import _core
from modelavg._types import Ints
from modelavg.data.design import Design
from modelavg.data.schema import Schema
from modelavg.fitting.predictor import Predictor
from modelavg.likelihoods.base import Likelihood


@dataclass(frozen=True, eq=False)
class Regression:
    """All that defines a candidate's fit, but for its terms."""

    design: Design
    likelihood: Likelihood
    """That of the whole table."""
    predictor: Predictor
    keep: tuple[int, ...] = ()
    """The terms that every candidate has."""

    @classmethod
    def of(cls, design: Design, family: Likelihood, keep: tuple[int, ...] = ()) -> "Regression":
        """From a whole table, and the family that the user chose."""
        return cls(design, family.given(design), Predictor(design.reader, family), keep)

    @property
    def schema(self) -> Schema:
        """The terms and columns."""
        return self.design.schema

    def on(self, design: Design) -> "Regression":
        """The same regression on the same rows under other frequencies."""
        return replace(self, design=design)

    def in_core(self, terms: Ints | None = None) -> _core.Regression:
        """The core's form of it, with some terms in view, or with all."""
        sample = self.design.sample
        if terms is not None and len(terms) < len(self.schema.terms):
            sample = sample.select(terms.tolist())
        likelihood = self.likelihood
        objective = likelihood.objective(self.design)
        return _core.Regression(sample, objective, likelihood.event_size, likelihood.is_sampled)
