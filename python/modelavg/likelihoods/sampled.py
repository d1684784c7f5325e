"""Sampling weights, which say how many units of a population each row stands for.

The weighted loss estimates the population's, but is no likelihood. So a candidate's size is
`trace(H^-1 J)`, with J the cross-products of the weighted scores (Lumley and Scott 2015), and every
covariance is a sandwich. H and J are the candidate's parts of the full model's.
"""

from abc import ABC
from collections.abc import Sequence

from modelavg._types import Floats
from modelavg.covariance import Blocks, Covariance
from modelavg.errors import InputError, listing
from modelavg.likelihoods.base import Likelihood, Offers
from modelavg.likelihoods.fitted import Evidence, FullFit
from modelavg.progress import monitor


class Sampled(Likelihood, ABC):
    """It comes first among the bases of a likelihood whose rows have such weights."""

    is_sampled = True
    offers = Offers.LOGLIK | Offers.MEANS | Offers.ROW_LOSSES
    default_method = "opt-aic"

    def unsuited(self, method: str, suited: Sequence[str]) -> InputError:
        return InputError(
            f"method={method!r} does not suit sampling weights, which weights= are for this "
            f"response. These do: {listing(suited, 30)}."
        )

    def check_dispersion(self, asked: float | str) -> None:
        if asked not in (1, "auto"):
            raise InputError(
                "dispersion= is not for sampling weights. The candidates' effective sizes allow "
                "for overdispersion already."
            )

    def default_dispersion(self, study: Evidence, is_method_named: bool) -> float:
        return 1.0

    def sizes(self, study: Evidence) -> Floats:
        if not study.has_full_model():
            # Each coefficient is then taken to cost what the intercept does on its own.
            null = study.full_or_null()
            glm = self.row_shares(null).regression
            meat = Blocks.of(glm.meat(monitor(), null.theta, ()))
            hessian = Blocks.of(glm.expand(monitor(), null.theta, True).hessian)
            return super().sizes(study) * meat.rest[0, 0] / hessian.rest[0, 0]
        full = study.full("Sampling weights")
        sizes = study.traces(full.core.meat(monitor(), full.theta, ()))
        if separated := full.plan.separated:
            # Those rows have no residuals to speak of, and count as the model expects them to.
            glm = self.row_shares(full).regression
            for excluded, sign in (((), 1), (separated, -1)):
                sizes += sign * study.traces(glm.expected_meat(monitor(), full.theta, excluded))
        return sizes

    def unit_covariance(
        self, full: FullFit, bread: Covariance, excluded: Sequence[int] = ()
    ) -> Covariance:
        shares = self.row_shares(full)
        meat = shares.regression.expected_meat(monitor(), full.theta, excluded)
        return bread.around(shares.centred(full.blocks(meat)))

    def check_own_covariances(self) -> None:
        raise InputError("Only the default intervals and the bootstrap allow for sampling weights.")
