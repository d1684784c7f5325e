"""The full model's estimate with its covariance, on which the default intervals are centred."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from modelavg._types import Flags, Floats, Ints
from modelavg.inference.floor import Thinness, fade
from modelavg.inference.full_model import FullModel

_NEGLIGIBLE = 1e-7
_CHUNK = 2**22


def _distinct(directions: Floats) -> tuple[Floats, Ints]:
    unit = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
    _, first, inverse = np.unique(
        unit.round(6) + 0.0, axis=0, return_index=True, return_inverse=True
    )
    return unit[first], inverse.ravel()


def _scaled(gradients: Floats) -> tuple[Floats, Floats]:
    """Gradients whose squares cannot overflow, and what each was divided by."""
    size = np.maximum(np.abs(gradients).max(axis=1), 1e-300)
    return gradients / size[:, None], size


def _variances(gradients: Floats, covariance: Floats) -> Floats:
    return np.maximum((gradients @ covariance * gradients).sum(axis=1), 0)


@dataclass(frozen=True, eq=False)
class Estimate:
    """Vectors and matrices are those of the standardised columns, which keeps their digits."""

    centre: Floats
    scale: Floats
    theta: Floats
    model: Floats
    """The model's own covariance, scaled up by any overdispersion. It is the sandwich's floor."""
    sandwich: Floats
    freedom: float | None
    """That of the t quantile; None for the normal one."""
    dispersion: float | None
    """See `FullModel.unfloored_dispersion`. A format 1 file has none."""
    pearson: float
    aliased: list[int]
    unseen: Floats
    """For each aliased column, a direction in which no training row changes."""
    loose: Floats
    """A row for each direction in which only separated rows change."""
    cone: Floats
    """The likelihood keeps rising along `loose' t` where `cone @ t` is not negative."""
    thinness: Floats | None
    """See `floor`: a direction's first form of g is its variance in this over that in `model`.
    Without it, as in a format 1 file, the floor never fades."""
    coefficient_thinness: Floats | None = None
    """The second form of g for each coefficient; infinite where the floor plays no part."""
    cluster_thinness: Callable[[Floats], Floats] | None = None
    """For clustered errors, the sum of the clusters' squared shares in some directions."""
    between: Floats | None = None
    """For imputed tables, the covariance that the missing values add."""
    imputations: int = 0

    @classmethod
    def of(cls, full: FullModel) -> "Estimate":
        """From the fitted full model."""
        design = full.design
        loose = full.loose / np.abs(full.loose).sum(axis=1, keepdims=True)
        cone = np.zeros((0, len(loose)))
        if full.separated:
            sample = full.engine.sample
            escape = np.where(sample.responses(full.separated)[:, 0] > 0, 1.0, -1.0)
            cone = _distinct(escape[:, None] * (sample.rows(full.separated) @ loose.T))[0]
        if design.family.is_survival:
            # A shift of all rows changes no hazard ratio.
            loose[:, 0] = 0
        thinness = Thinness(full)
        model = (
            full.inverse * full.dispersion
            if design.noise is None
            else full.inverse @ full.expected_meat @ full.inverse
        )
        estimate = cls(
            *full.engine.scaling,
            theta=full.theta,
            model=model,
            sandwich=full.inverse @ full.meat @ full.inverse,
            freedom=full.freedom if design.family.has_scale else None,
            dispersion=full.unfloored_dispersion,
            pearson=full.pearson,
            aliased=full.aliased,
            unseen=np.eye(len(full.theta))[full.aliased]
            - full.hessian[full.aliased] @ full.inverse,
            loose=loose,
            cone=cone,
            thinness=thinness.matrix() * full.dispersion,
        )
        return estimate._with_coefficient_thinness(thinness)

    def _with_coefficient_thinness(self, thinness: Thinness) -> "Estimate":
        """The second form of g takes a pass, so it is found only where the floor still binds."""
        a = _scaled(self.standardise(np.eye(len(self.theta))))[0]
        binds = self._floor(a, np.inf) > _variances(a, self.sandwich)
        found = np.full(len(a), np.inf)
        found[binds] = thinness.by_squared_shares(a[binds])
        return replace(self, coefficient_thinness=found)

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

        def mean(matrices: list[Any]) -> Floats:
            return np.mean(
                [move @ m @ move.T for move, m in zip(moves, matrices, strict=True)], axis=0
            )

        known = np.ma.masked_invalid([own.coefficient_thinness for own in estimates])
        return replace(
            first,
            theta=thetas.mean(axis=0),
            model=mean([own.model for own in estimates]),
            sandwich=mean([own.sandwich for own in estimates]),
            thinness=mean([own.thinness for own in estimates]),
            coefficient_thinness=known.mean(axis=0).filled(np.inf),
            dispersion=float(np.mean([own.dispersion or 0.0 for own in estimates])),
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
        thinness = Thinness(full)
        estimate = replace(
            self, sandwich=spread.T @ spread * count / (count - 1), freedom=count - 1.0
        )
        return replace(
            estimate._with_coefficient_thinness(thinness),
            cluster_thinness=partial(thinness.by_clusters, clusters=clusters),
        )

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

    def _floor(self, a: Floats, at_most: Floats | float) -> Floats:
        """The faded floor of each standardised gradient, whose thinness is `at_most` some value."""
        floor = _variances(a, self.model)
        if self.thinness is None:
            return floor
        thinness = np.minimum(_variances(a, self.thinness) / np.maximum(floor, 1e-300), at_most)
        if self.cluster_thinness is not None:
            might_bind = (floor > _variances(a, self.sandwich)) & (fade(thinness) < 1)
            by_clusters = self.cluster_thinness(a[might_bind])
            thinness[might_bind] = np.maximum(thinness[might_bind], by_clusters)
        return floor * fade(thinness)

    def errors(self, gradients: Floats, are_rows: bool = False) -> tuple[Floats, Any]:
        """The standard error of the function with each row of `gradients`, and its degrees
        of freedom. The gradients may be rows of the design."""
        a, size = _scaled(self.standardise(gradients))
        at_most: Floats | float = np.inf
        if self.coefficient_thinness is not None and not are_rows:
            is_coefficient = np.count_nonzero(gradients, axis=1) == 1
            own = self.coefficient_thinness[np.abs(gradients).argmax(axis=1)]
            at_most = np.where(is_coefficient, own, np.inf)
        within = np.maximum(self._floor(a, at_most), _variances(a, self.sandwich))
        if self.between is None:
            return np.sqrt(within) * size, self.freedom
        # Barnard and Rubin (1999).
        total = within + _variances(a, self.between)
        lost, complete = 1 - within / np.maximum(total, 1e-300), self.freedom or 1e12
        observed = np.maximum(complete * (complete + 1) / (complete + 3) * (1 - lost), 1)
        return np.sqrt(total) * size, 1 / (lost**2 / (self.imputations - 1) + 1 / observed)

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
