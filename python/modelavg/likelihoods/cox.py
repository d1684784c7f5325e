"""Cox's proportional hazards model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from modelavg import _core
from modelavg._types import Floats, Ints
from modelavg.data.design import Design
from modelavg.data.memory import in_memory
from modelavg.data.response import Bounds, Extent, GivenResponse, Response, nothing_to_model
from modelavg.data.risk_sets import RiskSets, StratumOrigins
from modelavg.data.values import is_dates
from modelavg.errors import InputError
from modelavg.likelihoods.base import Likelihood, Offers
from modelavg.likelihoods.fitted import Baseline, Curve, Dispersions, FullFit, RowShares, Sums
from modelavg.likelihoods.links import LOG
from modelavg.likelihoods.sampled import Sampled
from modelavg.progress import monitor

_NEGLIGIBLE_WEIGHT = 1e-14
"""A candidate with less changes no digit of the baseline, and is not worth its pass."""


class Cox(Likelihood):
    """The response is a time. A baseline hazard takes the intercept's place."""

    name = "cox"
    links = (LOG,)
    offers = Offers.LOGLIK | Offers.INFORMATION
    default_method = "saic"
    own_options = ("event", "entry", "strata")
    bounds = Bounds(lower=0.0)
    first_coefficient = 1
    prediction_name = "relative hazard"

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        if "event" not in options:
            raise InputError(
                "family='cox' needs event=, which is 1 where the response is the time of an event."
            )
        return cls()

    @property
    def needs_memory(self) -> str | None:
        return "A Cox model"

    def check_intercept(self, has_intercept: bool) -> None:
        """There is none to take out."""

    def check_fixed_effects(self) -> None:
        raise InputError(
            "A Cox model has no fixed effects. Pass the factor as strata=, "
            "which gives each level a baseline hazard of its own."
        )

    def read_response(self, given: GivenResponse) -> Response:
        """The response becomes the event indicator, and the times become risk sets."""
        entry = given.numbers_of("entry")
        if is_dates(given.column) and entry is None:
            raise InputError(
                f"The time {given.name!r} is a date, so each row needs the date of its start too. "
                "Pass it as entry=, or subtract it."
            )
        times = given.numbers()
        event = given.row_data.numbers["event"].copy()
        strata = given.row_data.strata and given.row_data.strata.used()
        risk_sets = RiskSets.of(times, event, entry, strata, given.used)
        return given.response(event, self.bounds, risk_sets=risk_sets)

    def check_varies(self, name: str, extent: Extent) -> None:
        if extent.most == 0:
            raise nothing_to_model("event", extent.most)

    def given(self, design: Design) -> Likelihood:
        rows = in_memory(design, "A Cox model")
        sets = rows.response.risk_sets
        assert sets is not None
        kind = SampledPartialLikelihood if design.extent.has_weights else PartialLikelihood
        return kind(sets, rows.stratum_origins, _core.Cox(sets.spans, sets.opens))

    def describe_dispersion(self, ratio: float | None, pearson: float) -> dict[str, float]:
        return {}

    def overdispersion(self, dispersion: float) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class PartialLikelihood(Cox):
    """That of some rows, under Efron's rule for ties. It is no sum over those rows."""

    risk_sets: RiskSets
    origins: StratumOrigins | None
    model: _core.Cox

    def objective(self, design: Design) -> _core.Objective:
        return _core.Objective.cox(self.model)

    def centres(self, sample: _core.Sample, columns: Ints) -> Floats:
        """Hazards are relative to the mean row's. The likelihood itself ignores the centres."""
        scalings = sample.scalings()
        centres = scalings.centres
        centres[1:] += (sample.means(monitor()) * scalings.scales)[1:]
        if self.origins is not None:
            centres += self.origins.mean_of(columns)
        return centres

    def balance(self, core: _core.Regression, theta: Floats, excluded: Sequence[int]) -> float:
        return 0.0

    def sample_size(self, sums: Sums) -> float:
        """The events, as in MuMIn."""
        return sums.events

    def dispersions(self, full: FullFit) -> Dispersions:
        return Dispersions(1.0, 1.0)

    def hessian_without(self, full: FullFit, rows: Sequence[int]) -> _core.Hessian | None:
        return None

    def row_shares(self, full: FullFit) -> RowShares:
        """Those of the Poisson model that has the same fit, with its columns centred."""
        poisson = self.model.as_poisson(monitor(), full.core.sample, full.theta)
        sums = poisson.expand(monitor(), full.theta, True).hessian.to_array()[0]
        return RowShares(poisson, k=1.0, centres=sums / sums[0])

    def baseline(
        self, sample: _core.Sample, coefs: Floats, weights: Floats, beta: Floats
    ) -> Baseline | None:
        """The weighted mean of the log of the candidates' Breslow cumulative hazards. Like the
        linear predictor, the log cumulative hazard of any row is then the weighted mean of the
        candidates'."""
        sets = self.risk_sets
        kept = weights > _NEGLIGIBLE_WEIGHT
        logs = self.model.log_baseline(monitor(), sample, coefs[kept], weights[kept].tolist())
        # The core's are at the columns' centres, and at each stratum's own origin.
        logs += (weights @ coefs)[1:] @ sample.means(monitor())[1:]
        if (origins := self.origins) is not None:
            logs += ((origins.mean - origins.values) @ beta[origins.columns])[sets.owners]
        ends = sets.owners.searchsorted(np.arange(1, len(sets.strata or [0])))
        by_stratum = zip(np.split(sets.times, ends), np.split(logs, ends), strict=True)
        return Baseline(
            sets.strata, [Curve(times.tolist(), own.tolist()) for times, own in by_stratum]
        )


class SampledPartialLikelihood(Sampled, PartialLikelihood):
    """Tied events share their mean weight, as in R's `coxph`."""

    offers = Offers.LOGLIK
    default_method = "saic"
