"""The fit on all of the formula's terms, whether or not it is a candidate."""

import numpy as np

from modelavg import limits
from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.design.design import Design
from modelavg.engine import Engine
from modelavg.errors import EstimationError
from modelavg.progress import monitor


def invert(matrix: Floats) -> Floats:
    """The inverse of a symmetric matrix that is positive definite up to rounding."""
    size = np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    values, vectors = np.linalg.eigh(matrix / size / size[:, None])
    vectors /= size[:, None]
    return (vectors / np.maximum(values, 1e-16)) @ vectors.T


class FullModel:
    """Coefficients and matrices are those of the standardised columns."""

    def __init__(self, design: Design, purpose: str, engine: Engine | None = None) -> None:
        terms, columns = len(design.schema.terms), len(design.schema.columns)
        trials = design.response.trials
        size = design.observations if trials is None else float(design.frequency @ trials)
        refusal = EstimationError(
            f"{purpose} needs the full model, which cannot be estimated: it has {columns:,} columns "
            f"for {size:,.0f} observations. A screened model is no substitute, since it understates "
            "the dispersion and the errors. Use fewer terms."
        )
        # A few more columns than rows may still have a lower rank.
        if columns > limits.MODEL_COLUMNS or columns > max(size, min(2 * size, 200)):
            raise refusal
        reusable = (
            engine is not None and len(engine.terms) == terms and engine.purpose != "holding out"
        )
        self.design = design
        self.engine = engine if engine and reusable else Engine(design, np.arange(terms))
        member = np.ones(terms, dtype=bool)
        try:
            self.fits = fits = self.engine.fit(member[None])
        except EstimationError:
            raise refusal from None
        self.theta, self.loss = fits.coefs[0], float(fits.loss[0])
        self.kept, self.aliased, self.separated, loose = self.engine.core.plan(monitor(), member)
        self.loose = np.array(loose).reshape(len(loose), columns)
        """Directions in which no row changes that is present and not separated."""
        # Separated rows tell nothing of the dispersion, and neither do the directions that fit them.
        self.freedom = (
            design.observations
            - design.frequency[self.separated].sum()
            - len(self.kept)
            + len(loose)
        )

    @lazy
    def hessian(self) -> Floats:
        """The Hessian of the loss."""
        return self.engine.expand(self.theta)[2]

    @lazy
    def inverse(self) -> Floats:
        """The inverse Hessian, with zeros for aliased columns."""
        inverse, kept = np.zeros_like(self.hessian), np.ix_(self.kept, self.kept)
        inverse[kept] = invert(self.hessian[kept])
        return inverse

    @lazy
    def _spread(self) -> tuple[float, Floats]:
        return self.engine.sample.spread(monitor(), self.theta, self.separated)

    @property
    def meat(self) -> Floats:
        """The cross-products of the rows' scores."""
        return self._spread[1]

    @lazy
    def _residuals(self) -> Floats:
        return self.design.residuals(self.engine.sample.linear_predictor(monitor(), self.theta))

    def scores(self, rows: Ints) -> Floats:
        """The gradient of the loss of each of some rows."""
        return self.engine.sample.rows(rows.tolist()) * self._residuals[rows, None]

    @property
    def pearson(self) -> float:
        """Pearson's statistic over the residual degrees of freedom; one if there are none."""
        return self._spread[0] / self.freedom if self.freedom > 0 else 1.0

    @property
    def scale(self) -> float:
        """The error variance for Gaussian data, and otherwise one."""
        return (
            float(self.engine.variance(self.loss, self.freedom))
            if self.design.family.has_scale
            else 1.0
        )

    def wald(self) -> tuple[Floats, Ints]:
        """Each term's Wald statistic and its degrees of freedom."""
        owners, variances = self.design.schema.owners, self.inverse.diagonal()
        kept = np.array(self.kept[1:], dtype=np.intp)
        count = len(self.design.schema.terms)
        freedom = np.bincount(owners[kept], minlength=count)
        statistics = np.bincount(
            owners[kept], self.theta[kept] ** 2 / variances[kept], minlength=count
        ).astype(float)
        for term in (freedom > 1).nonzero()[0]:
            columns = kept[owners[kept] == term]
            statistics[term] = (
                self.theta[columns]
                @ invert(self.inverse[np.ix_(columns, columns)])
                @ self.theta[columns]
            )
        # The dispersion matters only in comparing terms of different sizes.
        spread = max(self.pearson, 1.0) if (freedom > 1).any() else 1.0
        return statistics / (self.scale if self.design.family.has_scale else spread), freedom
