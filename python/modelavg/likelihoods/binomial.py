"""Binomial regression: of zeros and ones, of successes in several trials, or of shares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from modelavg import _core
from modelavg.data.design import Design
from modelavg.data.factors import Levels, check_spellings
from modelavg.data.response import Bounds, Extent, GivenResponse, Response, outcomes
from modelavg.data.values import Labels, as_numbers, refuse_rows
from modelavg.errors import InputError, listing
from modelavg.likelihoods.base import Likelihood
from modelavg.likelihoods.dispersion import Overdispersed, Quasi
from modelavg.likelihoods.fitted import FullFit, RowShares
from modelavg.likelihoods.links import CLOGLOG, LOGIT, PROBIT, Link
from modelavg.likelihoods.sampled import Sampled


@dataclass(frozen=True, eq=False)
class Binomial(Likelihood):
    """One trial in each row. Zeros and ones cannot vary more than their mean says."""

    chosen_link: Link = LOGIT

    name = "binomial"
    links = (LOGIT, PROBIT, CLOGLOG)
    own_options = ("trials",)
    bounds = Bounds(lower=0.0, upper=1.0)
    incidental_bias = 1.25

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Self:
        by_name = {link.name: link for link in cls.links}
        return cls(by_name[str(options.get("link", LOGIT.name))])

    @property
    def link(self) -> Link:
        return self.chosen_link

    @property
    def balances_total(self) -> bool:
        return self.link.name == "logit"

    def saved_options(self) -> dict[str, str]:
        return {"link": self.link.name}

    def takes(self, option: str) -> bool:
        """Under cloglog a success is at least one event, and those go as the exposure."""
        if option == "exposure" and self.link.name != "cloglog":
            raise InputError(
                f"exposure= is for a log link or link='cloglog', not {self.link.name!r}. "
                "For successes out of a total, pass trials=."
            )
        return option == "exposure" or super().takes(option)

    def read_response(self, given: GivenResponse) -> Response:
        """The response becomes the share of successes."""
        trials = given.numbers_of("trials")
        if isinstance(given.column, Labels) and trials is None:
            return self._read_labels(given, given.column)
        y = np.array(as_numbers(given.column, given.called))
        allowed = (
            "A binomial response is 0 or 1, two labels, a share between 0 and 1, "
            "or whole successes up to trials=."
        )
        if trials is None:
            given.refuse(~((y >= 0) & (y <= 1)), y, allowed)
            return given.response(y, self.bounds)
        given.refuse(~((y >= 0) & (y <= trials)), y, allowed)
        given.refuse(
            y != np.floor(y),
            y,
            "With trials=, give the whole successes. For shares, pass their totals as weights=.",
        )
        is_fractional = trials != np.floor(trials)
        refuse_rows(is_fractional, trials, given.used, "trials", "It must be a whole number.")
        return given.response(y / trials, self.bounds)

    def _read_labels(self, given: GivenResponse, column: Labels) -> Response:
        labels = given.labels or outcomes(column)
        check_spellings(given.called, labels)
        if len(labels) != 2:
            raise InputError(
                f"{given.called} has the labels {listing(labels)}, but a binomial one needs two."
            )
        y = Levels(labels).find(given.called, column, given.used).astype(np.float64)
        return given.response(y, self.bounds, success=labels[1])

    def check_varies(self, name: str, extent: Extent) -> None:
        super().check_varies(name, extent)
        if not extent.has_trials:
            self.check_not_constant(name, extent)

    def given(self, design: Design) -> Likelihood:
        extent = design.extent
        if extent.has_trials:
            return (SampledTrials if extent.has_weights else SeveralTrials)(self.link)
        if not extent.is_whole:
            return Shares(self.link)
        return SampledBinomial(self.link) if extent.has_weights else self

    def objective(self, design: Design) -> _core.Objective:
        return _core.Objective.glm(self.name if self.link.name == "logit" else self.link.name, 0.0)


class SeveralTrials(Overdispersed, Binomial):
    """Some rows have more than one trial."""


class Shares(Quasi, Binomial):
    """Shares of unknown totals, as in the fractional logit (Papke and Wooldridge 1996)."""

    def row_shares(self, full: FullFit) -> RowShares:
        return RowShares(full.core, k=full.dispersions.ratio)


class SampledBinomial(Sampled, Binomial):
    """One trial in each row, with sampling weights."""


class SampledTrials(Sampled, SeveralTrials):
    """Several, with sampling weights."""
