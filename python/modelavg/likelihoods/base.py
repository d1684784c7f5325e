"""What the layers above may ask of a likelihood, with the answers of a plain GLM."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Flag, auto
from typing import ClassVar, Self

import numpy as np

from modelavg import _core, limits
from modelavg._types import Flags, Floats, Ints
from modelavg.covariance import Blocks, Covariance
from modelavg.data.design import Design
from modelavg.data.response import Bounds, Extent, GivenResponse, Response, nothing_to_model
from modelavg.data.schema import Schema
from modelavg.errors import InputError, listing
from modelavg.likelihoods.fitted import (
    Baseline,
    Dispersions,
    Evidence,
    FreeParameter,
    FullFit,
    RowShares,
    Sums,
)
from modelavg.likelihoods.links import Link
from modelavg.progress import monitor

RowLosses = Callable[[Ints, Floats], Floats]
"""The negative log-likelihood of the rows with some positions, at columns of linear predictors."""


class Offers(Flag):
    """What methods need of a likelihood. `weights/registry.py` says which need what."""

    LOGLIK = auto()
    """Each candidate has a log-likelihood, or something that serves as one."""
    INFORMATION = auto()
    """The inverse Hessian is the covariance of the coefficients, up to the dispersion."""
    MEANS = auto()
    """It predicts each row's mean, so averaged coefficients have a loss that can be penalised."""
    ROW_LOSSES = auto()
    """Each row has a loss of its own, and can be held out."""
    COUNTS = auto()
    """The response is a Poisson count, which can be lowered by one."""
    SQUARES = auto()
    """The loss is a sum of squares."""

    GLM = LOGLIK | INFORMATION | MEANS | ROW_LOSSES


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """A family as the user chose it; or, from `given`, the likelihood of some rows.

    A *loss* is the core's: the negative log-likelihood at a dispersion of one, less a constant.
    Two things may multiply a fit's variances. The *scale* is a parameter of the likelihood, as
    the error variance is. The *dispersion* allows for counts that vary more than it says.
    """

    name: ClassVar[str]
    """The value of `family=`."""
    links: ClassVar[tuple[Link, ...]]
    """Those that suit it, the default first."""
    offers: ClassVar[Offers] = Offers.GLM
    default_method: ClassVar[str] = "opt-aic"
    own_options: ClassVar[tuple[str, ...]] = ()
    """The options that are not for every family. Those that are fields here go to `of`."""
    bounds: ClassVar[Bounds] = Bounds()
    largest_offset: ClassVar[float] = limits.LARGEST_OFFSET
    first_coefficient: ClassVar[int] = 0
    """The first column that is a parameter. One before it only centres the others."""

    incidental_bias: ClassVar[float] = 0.0
    """Fixed effects with T observations to a level inflate the slopes by about this over T."""
    effects_need_variance: ClassVar[bool] = False
    """Whether small levels bias the slopes unless the variance too is as the family says."""
    prediction_name: ClassVar[str] = "mean"
    is_sampled: ClassVar[bool] = False
    """Whether the rows have sampling weights. Any other weights are precisions."""

    # The user's choice.

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        """From the options of `fit` that were given."""
        return cls(**{own.name: options[own.name] for own in fields(cls) if own.name in options})

    @property
    def title(self) -> str:
        """Its name in a heading."""
        return self.name.capitalize()

    @property
    def link(self) -> Link:
        """The one that was chosen."""
        return self.links[0]

    @property
    def balances_total(self) -> bool:
        """Whether `balance` makes the means add up to the responses, as under a canonical link."""
        return True

    def saved_options(self) -> dict[str, str]:
        """What a file must hold of it, beside its name, to predict as it does."""
        return {}

    @classmethod
    def saved(cls, options: Mapping[str, object]) -> Self:
        """From those."""
        return cls.of(options) if options else cls()

    def takes(self, option: str) -> bool:
        """Whether it takes an option that is not for every family."""
        return option in self.own_options

    @property
    def needs_memory(self) -> str | None:
        """What keeps it from running on Dask, if anything does."""
        return None

    def check_intercept(self, has_intercept: bool) -> None:
        """Refuse a formula that takes the intercept out."""
        if not has_intercept:
            raise InputError("Every candidate has an intercept. Remove the '0 +' or '- 1'.")

    def check_fixed_effects(self) -> None:
        """Refuse a formula that has any."""
        return

    def check_dispersion(self, asked: float | str) -> None:
        """Refuse a value of `dispersion=` that means nothing here."""
        return

    def unsuited(self, method: str, suited: Sequence[str]) -> InputError:
        """The refusal of a method that needs more than it offers."""
        return InputError(
            f"method={method!r} does not suit the {self.name} family. "
            f"These do: {listing(suited, 30)}."
        )

    # The response.

    @abstractmethod
    def read_response(self, given: GivenResponse) -> Response:
        """Check the response of the used rows."""

    def check_not_constant(self, name: str, extent: Extent) -> None:
        """Refuse a response with one value, which would leave no dispersion to estimate."""
        if extent.least == extent.most and not extent.has_offset:
            raise nothing_to_model(f"The response {name!r}", extent.most)

    def check_varies(self, name: str, extent: Extent) -> None:
        """Refuse a response from which nothing can be learned."""
        if extent.most == self.bounds.lower or extent.least == self.bounds.upper:
            raise nothing_to_model(f"The response {name!r}", extent.most)

    def check_whole(self, design: Design) -> None:
        """Refuse fractions where only whole numbers mean anything."""
        design.require_whole(
            "frequency",
            "A frequency counts copies of a row. For relative or sampling weights, use weights=.",
        )

    def given(self, design: Design) -> "Likelihood":
        """The likelihood of a whole table, which also serves its folds and resamples."""
        return self

    def without_corrections(self) -> "Likelihood":
        """The family alone, for a regression on other columns than the formula's."""
        return self

    # Fitting.

    def objective(self, design: Design) -> _core.Objective:
        """What the core minimises."""
        return _core.Objective.glm(self.name, self.parameter)

    @property
    def parameter(self) -> float:
        """That of the core's family. Most have none."""
        return 0.0

    def free_parameter(self, design: Design) -> FreeParameter | None:
        """The parameter of the loss that is estimated with the coefficients, if any is."""
        return None

    def at(self, parameter: float) -> "Likelihood":
        """The same, with that parameter held at a value."""
        return self

    def named_parameters(self, values: Floats | None = None) -> dict[str, Floats]:
        """The loss's parameter as users know it: its own, or at some `values` of the free one."""
        return {}

    @property
    def event_size(self) -> float:
        """How much of the loss is one event. Tolerances and pseudo-counts go by it."""
        return 1.0

    def may_saturate(self, schema: Schema) -> bool:
        """Whether a candidate with a coefficient for each observation is an ordinary one."""
        return False

    def check_loss(self, core: _core.Regression, width: int) -> None:
        """Refuse, before any fit, a loss on `width` columns that has no minimum."""
        return

    def check_fits(self, loss: Floats) -> None:
        """Refuse fits whose losses are impossible."""
        return

    def centres(self, sample: _core.Sample, columns: Ints) -> Floats:
        """The values of the design's `columns` at which the core's intercept is the model's."""
        return sample.scalings().centres

    def balance(self, core: _core.Regression, theta: Floats, excluded: Sequence[int]) -> float:
        """What to add to an averaged intercept, since an average of linear predictors can miss the
        observed total. By default it is the intercept's own fit, given the slopes."""
        return core.balance(monitor(), theta, excluded)

    # Comparing candidates.

    def loglik(self, loss: Floats, sums: Sums) -> Floats:
        """The log-likelihood of fits with these losses."""
        return -loss - sums.constant

    def sizes(self, study: Evidence) -> Floats:
        """Each candidate's effective number of coefficients."""
        return study.ranks() - self.first_coefficient

    @property
    def other_parameters(self) -> int:
        """The number that a candidate estimates beside its coefficients."""
        return 0

    def sample_size(self, sums: Sums) -> float:
        """The n of BIC and AICc."""
        return sums.observations

    def scale_of(self, loss: Floats | float, freedom: Floats | float, sums: Sums) -> Floats:
        """The scale of fits with these losses and residual degrees of freedom."""
        return np.ones(np.shape(loss))

    def scale_of_fit(
        self, loss: float, freedom: float, sums: Sums, spread: Callable[[], _core.Spread]
    ) -> float:
        """That of one fit, for its covariance. Its `spread` would take a pass."""
        return float(self.scale_of(loss, freedom, sums))

    def scale(self, study: Evidence) -> float:
        """The scale at which a study's candidates are compared."""
        return 1.0

    def loss_unit(self, study: Evidence) -> float:
        """A difference in the loss that matters, against which solvers set their tolerances."""
        return self.scale(study)

    def magnitude(self, sums: Sums, unit: float) -> float:
        """The size of the terms that the loss over `unit` sums, which sets its rounding error."""
        return sums.magnitude / unit

    def default_dispersion(self, study: Evidence, is_method_named: bool) -> float:
        """What multiplies the penalty under `dispersion="auto"`."""
        return 1.0

    def can_predict(self, freedom: Floats | float) -> Flags:
        """Whether fits with these residual degrees of freedom give a density for new rows."""
        return np.ones(np.shape(freedom), dtype=bool)

    def held_out_loss(self, loss: Floats, scale: Floats, whole: Sums, fitted: Sums) -> Floats:
        """Minus the log of that density, up to a constant, given the loss on those of the `whole`
        table's rows that were not `fitted`."""
        return loss

    # The full model's uncertainty.

    def dispersions(self, full: FullFit) -> Dispersions:
        """Its estimates of the dispersion, without a floor."""
        if full.freedom <= 0:
            return Dispersions(self.event_size, self.event_size)
        spread = full.spread()
        ratio = spread.squares / spread.expected if spread.expected > 0 else self.event_size
        return Dispersions(ratio, spread.pearson / full.freedom)

    def floored(self, dispersion: float) -> float:
        """An estimate as it is used. One below one is taken for chance."""
        return max(dispersion, 1.0)

    def dispersion(self, full: FullFit) -> float:
        """What multiplies the inverse Hessian in the model's own covariance."""
        return 1.0

    def unit_covariance(
        self, full: FullFit, bread: Covariance, excluded: Sequence[int] = ()
    ) -> Covariance:
        """That of the coefficients at a dispersion of one, were the model right. `bread` is the
        inverse Hessian of all rows but `excluded`."""
        return bread

    def model_covariance(self, full: FullFit) -> Covariance:
        """The same at its own dispersion, for all rows."""
        return full.unit_covariance * self.dispersion(full)

    def blocks(self, hessian: _core.Hessian) -> Blocks:
        """A Hessian in the form in which it is inverted."""
        return Blocks.of(hessian)

    def hessian_without(self, full: FullFit, rows: Sequence[int]) -> _core.Hessian | None:
        """The Hessian of all but some rows, if there is such a thing."""
        return full.core.expand(monitor(), full.theta, True, rows).hessian

    def t_freedom(self, full: FullFit) -> float | None:
        """The degrees of freedom of its intervals; None for normal ones."""
        return None

    def row_shares(self, full: FullFit) -> RowShares:
        """See `RowShares`."""
        return RowShares(full.core, k=1.0)

    def check_own_covariances(self) -> None:
        """Refuse intervals that take each candidate's inverse Hessian for its covariance."""
        return

    # Imputing covariates.

    def linearised(self, response: Response) -> list[Floats]:
        """Columns that stand for the response in a linear imputer."""
        return [response.y, response.offsets()]

    def draw_dispersion(self, full: FullFit, rng: np.random.Generator) -> float:
        """The dispersion, drawn from its posterior where that matters."""
        return self.dispersion(full)

    def precisions(self, response: Response) -> Floats:
        """What divides the variance of each row's response."""
        return response.trials_or_ones() if self.is_sampled else response.weight_of_copy()

    def row_losses(
        self, design: Design, response: Response, eta: Floats, dispersion: float
    ) -> RowLosses:
        """The law of each row's response, given a fit with the linear predictors `eta`."""
        objective = self.objective(design)
        weight = self.precisions(response) / dispersion

        def losses(rows: Ints, eta: Floats) -> Floats:
            y = np.repeat(response.y[rows], eta.shape[1])
            return weight[rows, None] * objective.losses(eta.ravel(), y).reshape(eta.shape)

        return losses

    # Reports.

    def baseline(
        self, sample: _core.Sample, coefs: Floats, weights: Floats, beta: Floats
    ) -> Baseline | None:
        """What an average of the fits `coefs` predicts with, beside its coefficients `beta`."""
        return None

    def corrected_columns(self, schema: Schema) -> tuple[str, ...]:
        """The columns that carry measurement error."""
        return ()

    def describe_dispersion(self, ratio: float | None, pearson: float) -> dict[str, float]:
        """The full model's estimates, by the names that a summary gives them."""
        named = {"Dispersion": ratio, "Pearson dispersion": pearson}
        return {name: value for name, value in named.items() if value is not None}

    def overdispersion(self, dispersion: float) -> float:
        """How many times more the response varies than a named method assumes."""
        return dispersion

    def count_distribution(self) -> Callable[[int, Floats], Floats]:
        """The probability of at most some count, at each of some means."""
        raise InputError("A rootogram is for the poisson and negbin families.")
