"""Linear regression, plain and corrected for measurement error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from modelavg import _core
from modelavg._types import Floats
from modelavg.covariance import Blocks, Covariance
from modelavg.data.design import Design
from modelavg.data.response import Extent, GivenResponse, Response
from modelavg.data.schema import Schema
from modelavg.errors import EstimationError, InputError, listing
from modelavg.likelihoods.base import Likelihood, Offers
from modelavg.likelihoods.dispersion import Scaled
from modelavg.likelihoods.fitted import Dispersions, Evidence, FullFit, RowShares, Sums
from modelavg.likelihoods.links import IDENTITY
from modelavg.likelihoods.measurement import read_error_covariance
from modelavg.progress import monitor


@dataclass(frozen=True, eq=False)
class Gaussian(Scaled):
    """The loss is half the sum of squares, and the scale is the error variance."""

    error_cov: object = None

    name = "gaussian"
    links = (IDENTITY,)
    offers = Offers.GLM | Offers.SQUARES
    default_method = "jackknife"
    own_options = ("error_cov", "smooth", "varying", "smooth_df")
    largest_offset = math.inf

    @property
    def needs_memory(self) -> str | None:
        return None if self.error_cov is None else "error_cov="

    def read_response(self, given: GivenResponse) -> Response:
        return given.response(given.numbers(), self.bounds)

    def check_varies(self, name: str, extent: Extent) -> None:
        self.check_not_constant(name, extent)

    def without_corrections(self) -> Likelihood:
        return Gaussian()

    def given(self, design: Design) -> Likelihood:
        if self.error_cov is None:
            return self
        if design.extent.has_weights:
            raise InputError("error_cov= cannot be combined with weights=. Leave one of them out.")
        covariance = read_error_covariance(self.error_cov, design.schema)
        return Corrected(covariance=covariance) if covariance.any() else self

    def objective(self, design: Design) -> _core.Objective:
        return _core.Objective.least_squares()

    def balance(self, core: _core.Regression, theta: Floats, excluded: Sequence[int]) -> float:
        """Each candidate fits the total, and so does their average."""
        return 0.0

    def loglik(self, loss: Floats, sums: Sums) -> Floats:
        """Each at its own maximum likelihood estimate of the variance."""
        n = sums.observations
        return (
            -n / 2 * (np.log(2 * np.pi * self.scale_of(loss, n, sums)) + 1) + sums.log_weights / 2
        )

    def scale_of(self, loss: Floats | float, freedom: Floats | float, sums: Sums) -> Floats:
        # Rounding keeps a sum of squares from being known to be zero.
        return np.maximum(2 * loss, 1e-28 * sums.magnitude + 1e-290) / freedom

    def scale(self, study: Evidence) -> float:
        """That of the largest candidate, as in Mallows's criterion."""
        return float(self.scale_of(*study.largest_fit(), study.sums))

    def magnitude(self, sums: Sums, unit: float) -> float:
        # Each residual is rounded like its response, and then multiplied by a residual.
        return math.sqrt(sums.magnitude / unit * sums.observations)

    def held_out_loss(self, loss: Floats, scale: Floats, whole: Sums, fitted: Sums) -> Floats:
        held_out = whole.observations - fitted.observations
        return loss / scale + held_out / 2 * np.log(2 * np.pi * scale)

    def dispersion(self, full: FullFit) -> float:
        return float(self.scale_of(full.loss, full.freedom, full.sums))

    def dispersions(self, full: FullFit) -> Dispersions:
        return Dispersions(self.dispersion(full), self.dispersion(full))

    def row_shares(self, full: FullFit) -> RowShares:
        """Every row tells as much of the variance as any other."""
        return RowShares(full.core, k=0.0)

    def linearised(self, response: Response) -> list[Floats]:
        return [response.y - response.offsets()]

    def draw_dispersion(self, full: FullFit, rng: np.random.Generator) -> float:
        return self.dispersion(full) * (full.freedom / rng.chisquare(full.freedom))

    def describe_dispersion(self, ratio: float | None, pearson: float) -> dict[str, float]:
        return {"Error variance": pearson}


def _too_large(why: str) -> EstimationError:
    return EstimationError(
        f"error_cov is too large for these data: {why}. It holds variances, "
        "in the columns' own units."
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Corrected(Gaussian):
    """Some covariates are measured with errors of known covariance. The core takes off what those
    add to the expected sums of squares, which leaves no loss for any one row."""

    covariance: Floats
    """That of the errors in all of the design's columns, in their own units."""

    offers = Offers.LOGLIK | Offers.MEANS | Offers.SQUARES
    default_method = "mallows"

    def unsuited(self, method: str, suited: Sequence[str]) -> InputError:
        return InputError(
            f"method={method!r} cannot be corrected for measurement error. These can: "
            f"{listing(suited, 30)}."
        )

    def objective(self, design: Design) -> _core.Objective:
        return _core.Objective.corrected_least_squares(design.sample, self.covariance)

    def check_loss(self, core: _core.Regression, width: int) -> None:
        corrected = core.expand(monitor(), np.zeros(width), True).hessian.to_array()
        if np.linalg.eigvalsh(corrected).min() < -1e-12 * np.abs(corrected).max():
            raise _too_large(
                "the errors would vary more than some combination of the covariates does, "
                "given the others"
            )

    def check_fits(self, loss: Floats) -> None:
        if loss.min() <= 0:
            raise _too_large("the errors would explain more than all of the residual variance")

    def _expected_meat(self, full: FullFit) -> Floats:
        """The covariance of the corrected score, were the model right and the errors normal."""
        scales = full.core.sample.scalings().scales
        errors = self.covariance / np.outer(scales, scales)
        bias = errors @ full.theta
        n = full.sums.observations
        residual_variance = self.dispersion(full) + full.theta @ bias
        return residual_variance * (full.hessian.to_array() + n * errors) + n * np.outer(bias, bias)

    def sizes(self, study: Evidence) -> Floats:
        """Each corrected coefficient costs more variance than a plain one."""
        full = study.full("Correcting for measurement error")
        return study.traces(_core.Hessian(self._expected_meat(full) / self.dispersion(full)))

    def blocks(self, hessian: _core.Hessian) -> Blocks:
        """The expected meat is held in full, so its bread must be."""
        return Blocks.plain(hessian.to_array())

    def model_covariance(self, full: FullFit) -> Covariance:
        return full.inverse.around(Blocks.plain(self._expected_meat(full)))

    def check_own_covariances(self) -> None:
        raise InputError(
            "Only the default intervals and the bootstrap allow for measurement error."
        )

    def corrected_columns(self, schema: Schema) -> tuple[str, ...]:
        return tuple(schema.columns[k] for k in self.covariance.diagonal().nonzero()[0])
