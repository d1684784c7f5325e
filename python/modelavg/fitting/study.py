"""A regression with its candidates and their fits: all that a weight method is given."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from modelavg._core import Hessian
from modelavg._types import Floats
from modelavg.candidates import Nested, Subsets
from modelavg.candidates.sets import CandidateSet, Rule, Terms, check_fixed_effects
from modelavg.data.design import Design
from modelavg.data.schema import Schema
from modelavg.errors import EstimationError
from modelavg.fitting.engine import Engine, Purpose
from modelavg.fitting.fits import APPROXIMATE, PRECISE, SHOWN, Fits
from modelavg.fitting.free_parameter import fits_with_own_parameters, with_estimated_parameter
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.left_out import LeftOutRefits
from modelavg.fitting.lowered import LoweredRefits
from modelavg.fitting.rankings import rank
from modelavg.fitting.regression import Regression
from modelavg.fitting.settings import Settings

_MOST_FOR_SUBSETS = 12
"""Free terms up to which all subsets are the default: 4,096 fits take about as long as a few."""
_OBSERVATIONS_FOR_A_COLUMN = 10
"""With fewer, ranking the terms by the response overfits by more than a penalty allows for."""


def default_rule(schema: Schema, keep: Collection[int]) -> Rule:
    """What `candidates="auto"` means."""
    return Subsets() if len(schema.terms) - len(keep) <= _MOST_FOR_SUBSETS else Nested()


@dataclass
class _Known:
    """What a study has computed so far. None of it depends on the method."""

    candidates: CandidateSet | None = None
    engine: Engine | None = None
    fits: Fits | None = None
    full: FullModel | None = None
    has_full_model: bool | None = None
    null: FullModel | None = None
    maximum_likelihood: Fits | None = None
    sizes: Floats | None = None


class Study:
    """Everything here is computed when first asked for, and then serves every method.

    Args:
        regression: What is fitted.
        settings: The user's options.
        parent: The study of the whole table, if this is of a fold, split or resample.
        holds_out: Whether its fits only predict held-out rows. Its candidates then match the
            parent's one for one.
    """

    def __init__(
        self,
        regression: Regression,
        settings: Settings,
        parent: "Study | None" = None,
        holds_out: bool = False,
    ) -> None:
        self.regression = regression
        self.design = regression.design
        self.likelihood = regression.likelihood
        self.settings = settings
        self.rule = settings.rule or default_rule(regression.schema, regression.keep)
        self._parent = parent
        self._holds_out = holds_out
        self._known = _Known()

    def resample(self, design: Design, holds_out: bool = False) -> "Study":
        """The same study under other frequencies. Folds keep the whole table's free parameter, so
        that their losses can be added up."""
        regression = self.regression.on(design)
        if not holds_out:
            regression = with_estimated_parameter(regression)
        return Study(regression, self.settings, self, holds_out)

    def under(self, settings: Settings) -> "Study":
        """The same candidates and fits, for another method."""
        study = Study(self.regression, settings, self._parent, self._holds_out)
        study._known = replace(self._known)
        return study

    # Candidates.

    @property
    def candidates(self) -> CandidateSet:
        """The candidates."""
        if self._known.candidates is None:
            self._known.candidates = self._build_candidates()
        return self._known.candidates

    def _build_candidates(self) -> CandidateSet:
        parent = self._parent
        if parent is not None and not self.rule.ranks:
            return parent.candidates
        terms = Terms(
            schema=self.design.schema,
            observations=self.design.observations,
            keep=list(self.regression.keep),
            rank=partial(rank, self.regression),
        )
        found = self.rule.build(terms, parent.candidates if parent and self._holds_out else None)
        columns = terms.schema.count_columns(found.terms)
        check_fixed_effects(terms.schema, len(found), columns)
        return found

    def is_heavily_screened(self) -> bool:
        """Whether the terms are ranked by the response in so wide a search that no penalty pays
        for it, and folds that repeat the search can."""
        design = self.design
        is_wide = len(design.schema.columns) - 1 > design.observations / _OBSERVATIONS_FOR_A_COLUMN
        return self.rule.ranks and is_wide and design.can_fold()

    # Fits.

    @property
    def engine(self) -> Engine:
        """The engine on the candidates' terms."""
        if self._known.engine is None:
            return self._build_engine(Purpose.HOLDING_OUT if self._holds_out else Purpose.FITTING)
        return self._known.engine

    @property
    def sums(self) -> Engine:
        """The engine, as the holder of the rows' totals."""
        return self.engine

    def _build_engine(self, purpose: Purpose) -> Engine:
        terms = self.candidates.terms
        earlier = self._known.engine or (self._parent._known.engine if self._parent else None)
        guess = earlier.centre if earlier and np.array_equal(earlier.terms, terms) else None
        self._known.engine = Engine(self.regression, terms, purpose, guess)
        # Fits by another engine lack the first penalties.
        self._known.fits = None
        return self._known.engine

    def prepare_for_lowering(self) -> None:
        """Have the fits that follow made so that their counts can be lowered."""
        if self._known.engine is None or self._known.engine.purpose is not Purpose.LOWERING:
            self._build_engine(Purpose.LOWERING)

    def fits(self, tolerance: float = PRECISE) -> Fits:
        """The candidates' fits, to within `tolerance` standard errors."""
        members = self.candidates.members
        fits = self._known.fits
        if fits is None:
            fits = self.engine.fit(members, tolerance)
        elif fits.error.max() > tolerance:
            # Other studies may share the present ones.
            fits = fits.copy()
            self.engine.finish(members, fits, np.arange(len(members)), tolerance)
        self._known.fits = fits
        return fits

    def maximum_likelihood_fits(self) -> Fits:
        """The fits that information criteria compare. Each has its own free parameter, if any."""
        if self._known.maximum_likelihood is None:
            if (free := self.likelihood.free_parameter(self.design)) is None:
                return self.fits()
            self._known.maximum_likelihood = fits_with_own_parameters(
                self.engine, self.candidates.members, self.fits(APPROXIMATE), free
            )
        return self._known.maximum_likelihood

    def approximate_fits(self) -> Fits:
        """Fits for a method that will improve, in place, those that matter.

        The rest are finished if they are asked for. A cluster may be gone by then, so on Dask they
        are at once good enough to show.
        """
        may_be_shared = self._known.fits is not None
        fits = self.fits(SHOWN if self.design.is_remote else APPROXIMATE)
        if may_be_shared:
            fits = self._known.fits = fits.copy()
        return fits

    def lowered_refits(self) -> LoweredRefits:
        """Approximate fits, ready to be refitted with lowered counts."""
        self.prepare_for_lowering()
        return LoweredRefits(self.engine, self.candidates.members, self.approximate_fits())

    def left_out_refits(self) -> LeftOutRefits:
        """Approximate fits, ready to be refitted with rows left out."""
        unit = self.loss_unit()
        fits = self.approximate_fits()
        every_row = self.settings.refit == "all"
        return LeftOutRefits(self.engine, self.candidates.members, fits, unit, every_row)

    def full(self, needed_by: str) -> FullModel:
        """The fit on all terms. If there is none, the refusal says what needed it."""
        if self._known.full is None:
            self._known.full = FullModel(self.regression, needed_by, self._known.engine)
        return self._known.full

    def has_full_model(self) -> bool:
        """Whether there is a fit on all terms."""
        if self._known.has_full_model is None:
            with suppress(EstimationError):
                self.full("")
            self._known.has_full_model = self._known.full is not None
        return self._known.has_full_model

    def full_or_null(self) -> FullModel:
        """That fit, or else that of the intercept alone."""
        if self.has_full_model():
            return self.full("")
        if self._known.null is None:
            self._known.null = FullModel(self.regression, "The dispersion", terms=np.arange(0))
        return self._known.null

    # What the likelihood makes of them.

    def ranks(self) -> Floats:
        """Each candidate's number of coefficients."""
        return self.fits(APPROXIMATE).rank

    def largest_fit(self) -> tuple[float, float]:
        """The loss and the residual degrees of freedom of the largest candidate."""
        fits = self.fits()
        return fits.loss[fits.largest], self.design.observations - fits.rank[fits.largest]

    def traces(self, meat: Hessian) -> Floats:
        """For each candidate, the trace of `meat` times the inverse of its part of the full model's
        Hessian."""
        full = self.full("An effective number of coefficients")
        members = self.candidates.padded(len(self.design.schema.terms))
        return full.engine.traces(members, full.hessian, meat)

    def sizes(self) -> Floats:
        """See `Likelihood.sizes`."""
        if self._known.sizes is None:
            self._known.sizes = self.likelihood.sizes(self)
        return self._known.sizes

    def scale(self) -> float:
        """See `Likelihood.scale`."""
        return self.likelihood.scale(self)

    def loss_unit(self) -> float:
        """See `Likelihood.loss_unit`."""
        return self.likelihood.loss_unit(self)

    def dispersion(self) -> float:
        """What multiplies the penalty."""
        asked = self.settings.dispersion
        if asked == "auto":
            return self.likelihood.default_dispersion(self, self.settings.method != "auto")
        if asked == "pearson":
            return self.likelihood.floored(self.full("dispersion='pearson'").dispersions.pearson)
        return float(asked)
