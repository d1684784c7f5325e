"""The full model's estimate with its covariance, on which the default intervals are centred."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.families import BINOMIAL, POISSON
from modelavg.inference.full_model import FullModel

_NEGLIGIBLE = 1e-7
_CHUNK = 2**22


def _distinct(directions: Floats) -> tuple[Floats, Ints]:
    unit = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    _, first, inverse = np.unique(
        unit.round(6) + 0.0, axis=0, return_index=True, return_inverse=True
    )
    return unit[first], inverse.ravel()


@dataclass(frozen=True, eq=False)
class Estimate:
    """Vectors and matrices are those of the standardised columns, which keeps their digits."""

    centre: Floats
    scale: Floats
    theta: Floats
    model: Floats
    """The model's own covariance, scaled up by any overdispersion. No variance is below it."""
    sandwich: Floats
    freedom: float | None
    """That of the t quantile; None for the normal one."""
    pearson: float
    aliased: list[int]
    unseen: Floats
    """For each aliased column, a direction in which no training row changes."""
    loose: Floats
    """A row for each direction in which only separated rows change."""
    cone: Floats
    """The likelihood keeps rising along `loose' t` where `cone @ t` is not negative."""
    between: Floats | None = None
    """For imputed tables, the covariance that the missing values add."""
    imputations: int = 0

    @classmethod
    def of(cls, full: FullModel) -> "Estimate":
        """From the fitted full model."""
        design = full.design
        counted = design.family is POISSON or (design.family is BINOMIAL and design.has_trials)
        loose = full.loose / np.abs(full.loose).sum(axis=1, keepdims=True)
        cone = np.zeros((0, len(loose)))
        if full.separated:
            escape = np.where(full.separated_y > 0, 1.0, -1.0)
            cone = _distinct(escape[:, None] * (full.separated_x @ loose.T))[0]
        model = (
            full.inverse * full.scale
            if design.noise is None
            else full.inverse @ full.expected_meat @ full.inverse
        )
        return cls(
            *full.engine.scaling,
            theta=full.theta,
            model=model * (max(1.0, full.pearson) if counted else 1.0),
            sandwich=full.inverse @ full.meat @ full.inverse,
            freedom=full.freedom if design.family.has_scale else None,
            pearson=full.scale if design.family.has_scale else full.pearson,
            aliased=full.aliased,
            unseen=np.eye(len(full.theta))[full.aliased]
            - full.hessian[full.aliased] @ full.inverse,
            loose=loose,
            cone=cone,
        )

    @classmethod
    def pooled(cls, estimates: list["Estimate"]) -> "Estimate":
        """By Rubin's rules."""
        first, count, identity = estimates[0], len(estimates), np.eye(len(estimates[0].theta))
        # Each table has centres and scales of its own.
        moves = [
            np.linalg.solve(first.standardise(identity), own.standardise(identity))
            for own in estimates
        ]
        pairs = list(zip(moves, estimates, strict=True))
        thetas, loose = (
            np.array([move @ own.theta for move, own in pairs]),
            np.vstack([own.loose @ move.T for move, own in pairs]),
        )
        alike = all(
            own.cone.shape == first.cone.shape and np.allclose(own.cone, first.cone)
            for own in estimates
        )
        return replace(
            first,
            theta=thetas.mean(axis=0),
            model=np.mean([move @ own.model @ move.T for move, own in pairs], axis=0),
            sandwich=np.mean([move @ own.sandwich @ move.T for move, own in pairs], axis=0),
            pearson=float(np.mean([own.pearson for own in estimates])),
            loose=first.loose if alike else loose,
            cone=first.cone if alike else np.zeros((0, len(loose))),
            between=(1 + 1 / count) * np.atleast_2d(np.cov(thetas.T)),
            imputations=count,
        )

    def clustered(self, full: FullModel, clusters: Ints) -> "Estimate":
        """With the sandwich of the clusters' summed scores."""
        from scipy.sparse import csr_array

        count, scores = int(clusters.max()) + 1, full.scores
        sums, size = np.zeros((count, len(self.theta))), max(1, _CHUNK // len(self.theta))
        for first in range(0, len(clusters), size):
            rows = np.arange(first, min(first + size, len(clusters)))
            sums += csr_array(
                (np.ones(len(rows)), (clusters[rows], rows - first)), (count, len(rows))
            ) @ scores(rows)
        spread = sums @ full.inverse
        return replace(self, sandwich=spread.T @ spread * count / (count - 1), freedom=count - 1.0)

    def without_rows(self) -> "Estimate":
        """With a cone only if it has one face for each direction. Any other has a face for each
        separated row, which would give the row away."""
        return self if len(self.cone) <= len(self.loose) else replace(self, cone=self.cone[:0])

    @property
    def beta(self) -> Floats:
        """The coefficients in the columns' own units."""
        return self.standardise(np.eye(len(self.theta))) @ self.theta

    def standardise(self, gradients: Floats) -> Floats:
        """Gradients in the coefficients' own units, as gradients in `theta`."""
        return (gradients - gradients[:, :1] * self.centre) / self.scale

    def errors(self, gradients: Floats) -> tuple[Floats, Any]:
        """The standard error of the function with each row of `gradients`, and its degrees
        of freedom."""
        a = self.standardise(gradients)
        size = np.maximum(np.abs(a).max(axis=1, keepdims=True), 1e-300)

        def variance(covariance: Floats) -> Floats:
            return np.maximum((a / size @ covariance * (a / size)).sum(axis=1), 0)

        within = np.maximum(variance(self.model), variance(self.sandwich))
        if self.between is None:
            return np.sqrt(within) * size[:, 0], self.freedom
        # Barnard and Rubin (1999).
        total = within + variance(self.between)
        lost, complete = 1 - within / np.maximum(total, 1e-300), self.freedom or 1e12
        observed = np.maximum(complete * (complete + 1) / (complete + 3) * (1 - lost), 1)
        return np.sqrt(total) * size[:, 0], 1 / (lost**2 / (self.imputations - 1) + 1 / observed)

    def unidentified(self, rows: Floats) -> Flags:
        """Whether each row of the design lies outside the span of the training rows."""
        a = self.standardise(rows)
        return np.any(
            np.abs(a @ self.unseen.T)
            > 1e-5 * np.abs(a).max(axis=1, keepdims=True) * np.abs(self.unseen).sum(axis=1),
            axis=1,
        )

    def unbounded(self, gradients: Floats) -> Flags:
        """For each function, whether the data leave it unbounded below, and above.

        By Farkas's lemma it is bounded below exactly where its gradient lies in the cone of the
        separated rows.
        """
        sides = np.zeros((len(gradients), 2), dtype=bool)
        a = self.standardise(gradients)
        along = a @ self.loose.T
        along[np.abs(along) <= _NEGLIGIBLE * np.abs(a).max(axis=1, keepdims=True)] = 0
        if (moving := along.any(axis=1)).any():
            from scipy.optimize import nnls

            directions, which = _distinct(along[moving])
            found = [
                [not len(self.cone) or nnls(self.cone.T, sign * d)[1] > 1e-5 for sign in (1, -1)]
                for d in directions
            ]
            sides[moving] = np.array(found)[which]
        return sides
