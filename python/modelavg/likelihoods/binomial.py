"""Logistic regression, of zeros and ones or of successes in several trials."""

import numpy as np

from modelavg.data.design import Design
from modelavg.data.factors import check_spellings, find_levels
from modelavg.data.response import Bounds, GivenResponse, Response, outcomes
from modelavg.data.values import Labels, as_numbers, refuse_rows
from modelavg.errors import InputError, listing
from modelavg.likelihoods.base import Likelihood, Overdispersed
from modelavg.likelihoods.links import LOGIT


class Binomial(Likelihood):
    """One trial in each row. Zeros and ones cannot vary more than their mean says."""

    name = "binomial"
    link = LOGIT
    own_options = ("trials",)
    bounds = Bounds(lower=0.0, upper=1.0)

    def read_response(self, given: GivenResponse) -> Response:
        """The response becomes the share of successes."""
        trials = given.numbers_of("trials")
        if isinstance(given.column, Labels) and trials is None:
            return self._read_labels(given, given.column)
        successes = as_numbers(given.column, given.called)
        most = 1.0 if trials is None else trials
        given.refuse(
            ~((successes >= 0) & (successes <= most) & (successes == np.floor(successes))),
            successes,
            "A binomial response is 0 or 1, two labels, or whole successes up to trials=.",
        )
        if trials is not None:
            refuse_rows(
                trials != np.floor(trials),
                trials,
                given.used,
                "trials",
                "It must be a whole number.",
            )
        return given.response(successes / most, self.bounds)

    def _read_labels(self, given: GivenResponse, column: Labels) -> Response:
        labels = given.labels or outcomes(column)
        check_spellings(given.called, labels)
        if len(labels) != 2:
            raise InputError(
                f"{given.called} has the labels {listing(labels)}, but a binomial one needs two."
            )
        y = find_levels(given.called, column, labels, given.used).astype(np.float64)
        return given.response(y, self.bounds, success=labels[1])

    def given(self, design: Design) -> Likelihood:
        return SeveralTrials() if design.extent.has_trials else self


class SeveralTrials(Overdispersed, Binomial):
    """Some rows have more than one trial."""
