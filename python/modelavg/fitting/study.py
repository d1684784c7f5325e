"""A design with its candidates and their fits: what a weight method is given."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from modelavg._core import Hessian
from modelavg._lazy import lazy
from modelavg._types import Floats
from modelavg.candidates import Nested, Subsets
from modelavg.candidates.sets import CandidateSet, Rule
from modelavg.data.design import Design
from modelavg.data.schema import Schema
from modelavg.errors import EstimationError
from modelavg.fitting.engine import Engine
from modelavg.fitting.fits import APPROXIMATE, PRECISE, SHOWN, Fits
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.settings import Options
from modelavg.progress import monitor

MOST_FOR_SUBSETS = 12


def default_rule(schema: Schema, keep: Collection[int]) -> Rule:
    """What `candidates="auto"` means."""
    return Subsets() if len(schema.terms) - len(keep) <= MOST_FOR_SUBSETS else Nested()


class Study:
    """Everything here is computed when first asked for, and then serves every method."""

    def __init__(self, design: Design, options: Options, parent: "Study | None" = None) -> None:
        self.design, self.options, self._parent = design, options, parent
        self._engine: Engine | None = None
        self._fits: Fits | None = None
        self._full: FullModel | None = None
        self._holding_out = False

    @lazy
    def rule(self) -> Rule:
        """How the candidates are built."""
        return self.options.rule or default_rule(self.design.schema, self.design.keep)

    @lazy
    def candidates(self) -> CandidateSet:
        """The candidates."""
        if self._parent is not None and not self.rule.ranks:
            return self._parent.candidates
        like = self._parent.candidates if self._parent and self._holding_out else None
        return self.rule.build(self.design, list(self.design.keep), like)

    def engine(self, lowering: bool = False) -> Engine:
        """The engine on the candidates' terms."""
        if self._engine is None or (lowering and self._engine.purpose != "lowering"):
            terms, known = (
                self.candidates.terms,
                self._engine or (self._parent._engine if self._parent else None),
            )
            guess = known.core.centre if known and np.array_equal(known.terms, terms) else None
            purpose = "holding out" if self._holding_out else "lowering" if lowering else "fitting"
            # Fits by another engine lack the series.
            self._engine, self._fits = Engine(self.design, terms, purpose, guess), None
        return self._engine

    def fits(self, tolerance: float = PRECISE) -> Fits:
        """The candidates' fits, to within `tolerance` standard errors."""
        members = self.candidates.members
        if self._fits is None:
            self._fits = self.engine().fit(members, tolerance)
        elif self._fits.error.max() > tolerance:
            # Other studies may share the present ones.
            self._fits = self._fits.copy()
            self.engine().finish(members, self._fits, np.arange(len(members)), tolerance)
        return self._fits

    def loose_fits(self) -> Fits:
        """Fits for a method that will improve, in place, those that matter.

        The rest are finished if they are asked for. A cluster may be gone by then, so on Dask they
        are at once good enough to show.
        """
        is_new = self._fits is None
        fits = self.fits(SHOWN if self.design.is_remote else APPROXIMATE)
        self._fits = fits if is_new else fits.copy()
        return self._fits

    def full(self, purpose: str) -> FullModel:
        """The fit on all terms. `purpose` says what needs it, should it not exist."""
        if self._full is None:
            self._full = FullModel(self.design, purpose, self._engine)
        return self._full

    @lazy
    def heavily_screened(self) -> bool:
        """Whether the terms were ranked by the response in so wide a search that no penalty pays
        for it, and folds that repeat the search can."""
        design = self.design
        wide = self.rule.ranks and len(design.schema.columns) - 1 > design.observations / 10
        return wide and not design.family.is_survival and design.can_fold()

    def dispersion(self) -> float:
        """What multiplies the penalty.

        A named method is its paper's, with a dispersion of one unless asked. Amounts have no such
        value, since their units are arbitrary, so theirs is always estimated.
        """
        design, asked = self.design, self.options.dispersion
        if asked == "pearson":
            full = self.full("dispersion='pearson'")
            return full.floored(full.pearson)
        if asked != "auto":
            return float(asked)
        if design.has_amounts:
            return self._dispersion_of_amounts()
        if design.has_dispersion and self.options.method == "auto":
            with suppress(EstimationError):
                return self.full("The dispersion").dispersion
        return 1.0

    def _dispersion_of_amounts(self) -> float:
        try:
            return self.full("The dispersion").dispersion
        except EstimationError:
            # Without a full model, the intercept alone gives one that errs on the high side.
            return FullModel(self.design, "The dispersion", terms=np.arange(0)).dispersion

    def sizes(self) -> Floats:
        """Each candidate's number of coefficients. With measurement error it is their effective
        number, since each corrected coefficient costs more variance."""
        if self.design.noise is None:
            return self.fits(APPROXIMATE).rank - self.design.family.is_survival
        full = self.full("Correcting for measurement error")
        members = self.candidates.padded(len(self.design.schema.terms))
        return full.engine.core.traces(
            monitor(), members, full._hessian, Hessian(full.expected_meat / full.scale)
        )

    def scale(self) -> float:
        """The largest candidate's error variance for Gaussian data, and otherwise one."""
        if not self.design.family.has_scale:
            return 1.0
        fits = self.fits()
        freedom = self.design.observations - fits.rank[fits.largest]
        return float(self.engine().variance(fits.loss[fits.largest], freedom))

    def loss_unit(self) -> float:
        """The size of a difference in the loss that matters, against which solvers set their
        tolerances: the error variance; for amounts their dispersion, or their mean if that is
        more; or one."""
        if self.design.has_amounts:
            mean = self.engine().core.events / self.design.observations
            return max(mean, self._dispersion_of_amounts())
        return self.scale()

    def resample(self, design: Design, holding_out: bool = False) -> "Study":
        """The same study under other frequencies. With `holding_out` its candidates match these."""
        study = Study(design, self.options, self)
        study.__dict__["rule"], study._holding_out = self.rule, holding_out
        return study

    def under(self, options: Options) -> "Study":
        """The same candidates and fits, for another method."""
        study = Study(self.design, replace(options, rule=self.options.rule), self._parent)
        study.__dict__.update({**self.__dict__, "options": study.options})
        return study
