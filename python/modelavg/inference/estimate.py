"""The full model's estimate with its covariance, on which the default intervals are centred."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from modelavg._gradients import Gradients, divided, largest_entries
from modelavg._types import Flags, Floats, Ints
from modelavg.covariance import Covariance
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.scaling import Scaling
from modelavg.inference.clustered import clustered_sandwich, fewest
from modelavg.inference.floor import (
    NOTICEABLE,
    Thinness,
    fade,
    freedom_of_clusters,
    freedom_of_sandwich,
    shortfall_factor,
)
from modelavg.inference.unbounded import Cone, as_array, sparse_rows

_CHUNK = 2**20
"""The most values of gradients that are handled at once."""


def parts(count: int, width: int) -> Iterator[slice]:
    """Cuts `count` gradients of some width into parts that take little memory."""
    size = max(1, _CHUNK // width)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def coefficient_gradients(count: int, width: int) -> Iterator[tuple[slice, Floats]]:
    """The first `count` rows of the identity matrix, in parts."""
    return (
        (part, np.eye(part.stop - part.start, width, part.start)) for part in parts(count, width)
    )


def _scaled(gradients: Gradients) -> tuple[Gradients, Floats]:
    """Gradients whose squares cannot overflow, and what each was divided by."""
    size = np.maximum(largest_entries(gradients), 1e-300)
    return divided(gradients, size[:, None]), size


def _of_coefficients(
    known: Floats | None, gradients: Gradients, are_rows: bool, otherwise: float
) -> Floats | float:
    """What is `known` of each gradient that is one named coefficient's."""
    if known is None or are_rows:
        return otherwise
    columns = np.abs(gradients).argmax(axis=1)
    is_known = (np.count_nonzero(gradients, axis=1) == 1) & (columns < len(known))
    return np.where(is_known, known.take(columns, mode="clip"), otherwise)


def _cone(full: FullModel) -> Cone:
    """The directions in which no row changes that is present and not separated."""
    # A column that only centres the others takes no part in any function of them.
    first = full.likelihood.first_coefficient
    directions = [
        [entry for entry in own if entry[0] >= first] for own in full.plan.free_directions
    ]
    return Cone.of(directions, full.plan.moves)


def _pooled_cone(pairs: list[tuple[Floats, "Estimate"]]) -> Cone:
    """The tables' cone if they share one, and otherwise all their directions without faces. Each
    estimate comes after the matrix that moves it to the first one's columns."""
    first = pairs[0][1].cone
    if not any(own.cone.directions for _, own in pairs):
        return first
    faces = [as_array(own.cone.faces, len(own.cone.directions)).toarray() for _, own in pairs]
    if all(own.shape == faces[0].shape and np.allclose(own, faces[0]) for own in faces):
        return first
    moved = [as_array(own.cone.directions, len(move)) @ move.T for move, own in pairs]
    return Cone(sparse_rows(np.vstack(moved)), [])


@dataclass(frozen=True, eq=False)
class Estimate:
    """Vectors and matrices are those of the standardised columns, which keeps their digits."""

    scaling: Scaling
    theta: Floats
    model: Covariance
    """The model's own covariance, scaled up by any overdispersion. It is the sandwich's floor."""
    sandwich: Covariance
    freedom: float | None
    """That of the t quantile; None for the normal one."""
    dispersion: float | None
    """See `Dispersions.ratio`. A format 1 file has none."""
    pearson: float
    aliased: list[int]
    unseen: Floats
    """For each aliased column, a direction in which no training row changes."""
    cone: Cone
    thinness: Covariance | None
    """See `floor`: a direction's first form of g is its variance in this over that in `model`.
    Without it, as in a format 1 file, the floor never fades."""
    coefficient_thinness: Floats | None = None
    """The second form of g for each named coefficient; infinite where the floor plays no part."""
    cluster_thinness: Callable[[Floats], Floats] | None = None
    """For clustered errors, the sum of the clusters' squared shares in some directions."""
    coefficient_clustering: Floats | None = None
    """Without the rows, that sum for each coefficient. Other directions get the greatest."""
    coefficient_freedom: Floats | None = None
    """For clustered errors beside many levels, each coefficient's own in place of `freedom`."""
    between: Covariance | None = None
    """For imputed tables, the covariance that the missing values add."""
    imputations: int = 0
    estimable: tuple[Covariance, Covariance] | None = None
    """Where rows are separated, `model` and `sandwich` for what the other rows determine."""
    is_sampled: bool = False
    """Whether the rows had sampling weights; see `floor`."""

    @classmethod
    def of(cls, full: FullModel, count: int) -> "Estimate":
        """That of the first `count` coefficients: the named ones, or all."""
        likelihood = full.likelihood
        dispersion = likelihood.dispersion(full)
        thinness = Thinness(full)
        aliased = [column for column in full.plan.aliased if column < count]
        shortfall = shortfall_factor(full)
        estimable = None
        if (bread := full.estimable_inverse) is not None:
            separated = full.plan.separated
            model = likelihood.unit_covariance(full, bread, separated) * dispersion
            estimable = (
                model.leading(count),
                bread.around(full.meat(separated), count) * shortfall,
            )
        estimate = cls(
            scaling=full.engine.scaling.leading(count),
            theta=full.theta[:count].copy(),
            model=likelihood.model_covariance(full).leading(count),
            sandwich=full.inverse.around(full.meat(), count) * shortfall,
            freedom=likelihood.t_freedom(full),
            dispersion=full.dispersions.ratio,
            pearson=full.dispersions.pearson,
            aliased=aliased,
            unseen=full.unseen(aliased)[:, :count],
            cone=_cone(full).leading(count),
            estimable=estimable,
            is_sampled=likelihood.is_sampled,
            thinness=thinness.matrix(count) * dispersion,
        )
        return estimate._with_coefficient_thinness(thinness, len(full.schema.columns))

    def _with_coefficient_thinness(self, thinness: Thinness, count: int) -> "Estimate":
        """The second form of g takes a pass, so it is found only where the first one matters."""
        found = np.full(count, np.inf)
        for part, gradients in coefficient_gradients(count, len(self.theta)):
            a = self._standardised(gradients)
            model = self.model.variances(a)
            first_form = self._thinness(a, model, np.inf)
            matters = model * fade(first_form, self.is_sampled) > self.sandwich.variances(a)
            if self.is_sampled:
                matters |= first_form > NOTICEABLE
            found[part][matters] = thinness.by_squared_shares(a[matters])
        return replace(self, coefficient_thinness=found)

    @classmethod
    def pooled(cls, estimates: list["Estimate"]) -> "Estimate":
        """By Rubin's rules."""
        first = estimates[0]
        count = len(estimates)
        identity = np.eye(len(estimates[0].theta))
        # Each table has centres and scales of its own.
        common = first.scaling.standardise(identity)
        moves = [
            np.linalg.solve(common, own.scaling.standardise(identity)).astype(np.float64)
            for own in estimates
        ]
        pairs = list(zip(moves, estimates, strict=True))
        thetas = np.array([move @ own.theta for move, own in pairs])

        def mean(matrices: Sequence[Covariance]) -> Covariance:
            moved = [move @ m.to_array() @ move.T for move, m in zip(moves, matrices, strict=True)]
            return Covariance.plain(np.mean(moved, axis=0))

        estimable = None
        if any(own.estimable for own in estimates):
            models, sandwiches = zip(
                *(own.estimable or (own.model, own.sandwich) for own in estimates), strict=True
            )
            estimable = (mean(models), mean(sandwiches))
        known = np.ma.masked_invalid([own.coefficient_thinness for own in estimates])
        return replace(
            first,
            theta=thetas.mean(axis=0),
            model=mean([own.model for own in estimates]),
            sandwich=mean([own.sandwich for own in estimates]),
            thinness=mean([own.thinness for own in estimates if own.thinness]),
            coefficient_thinness=known.mean(axis=0).filled(np.inf),
            dispersion=float(np.mean([own.dispersion or 0.0 for own in estimates])),
            pearson=float(np.mean([own.pearson for own in estimates])),
            cone=_pooled_cone(pairs),
            estimable=estimable,
            between=Covariance.plain((1 + 1 / count) * np.atleast_2d(np.cov(thetas.T))),
            imputations=count,
        )

    def clustered(self, full: FullModel, ways: Sequence[Ints]) -> "Estimate":
        """With the sandwich of the clusters' summed scores."""
        count = len(self.theta)
        shortfall = shortfall_factor(full, ways)
        sandwich = clustered_sandwich(full, full.inverse, ways, count, ()) * shortfall
        estimate = replace(self, sandwich=sandwich, freedom=fewest(ways) - 1.0)
        if self.estimable and (bread := full.estimable_inverse):
            sandwich = clustered_sandwich(full, bread, ways, count, full.plan.separated) * shortfall
            estimate = replace(estimate, estimable=(self.estimable[0], sandwich))
        thinness = Thinness(full)
        estimate = replace(
            estimate._with_coefficient_thinness(thinness, len(full.schema.columns)),
            cluster_thinness=partial(thinness.by_clusters, ways=ways),
        )
        if not len(full.inverse.means):
            return estimate
        # Within levels, a few clusters often hold most of a regressor's variation.
        named = len(full.schema.columns)
        regressors = full.inverse.blocks.others[full.inverse.blocks.others < named]
        freedom = np.full(named, fewest(ways) - 1.0)
        own = freedom_of_clusters(estimate._cluster_shares(regressors))
        freedom[regressors] = np.minimum(freedom[regressors], own)
        return replace(estimate, coefficient_freedom=freedom)

    def _cluster_shares(self, columns: Ints) -> Floats:
        """The sum of the clusters' squared shares in each of some coefficients."""
        assert self.cluster_thinness is not None
        width = len(self.theta)
        units = (columns[part, None] == np.arange(width) for part in parts(len(columns), width))
        return np.concatenate(
            [self.cluster_thinness(self._standardised(1.0 * own)) for own in units]
        )

    def without_rows(self) -> "Estimate":
        """With nothing that would give a row away."""
        kept = replace(self, cone=self.cone.without_rows(), cluster_thinness=None)
        if self.cluster_thinness is None:
            return kept
        shares = self._cluster_shares(np.arange(len(self.theta)))
        return replace(kept, coefficient_clustering=shares)

    def _standardised(self, gradients: Gradients) -> Gradients:
        return _scaled(self.scaling.standardise(gradients))[0]

    @property
    def beta(self) -> Floats:
        """The coefficients in the columns' own units."""
        return self.scaling.unscale(self.theta)

    def _thinness(self, a: Gradients, model: Floats, at_most: Floats | float) -> Floats:
        """The g of each standardised gradient, from its `model` variance and a known bound."""
        if self.thinness is None:
            return np.full(len(model), np.inf)
        thinness = np.minimum(self.thinness.variances(a) / np.maximum(model, 1e-150), at_most)
        if self.cluster_thinness is not None:
            might_bind = (model > self.sandwich.variances(a)) & (fade(thinness, False) < 1)
            might_bind |= self.is_sampled
            by_clusters = self.cluster_thinness(a[might_bind])
            thinness[might_bind] = np.maximum(thinness[might_bind], by_clusters)
        return thinness

    def errors(
        self, gradients: Gradients, are_rows: bool = False
    ) -> tuple[Floats, Floats | float | None]:
        """The standard error of the function with each row of `gradients`, and its degrees
        of freedom. The gradients may be rows of the design."""
        a, size = _scaled(self.scaling.standardise(gradients))
        at_most = _of_coefficients(self.coefficient_thinness, gradients, are_rows, np.inf)
        model = self.model.variances(a)
        thinness = self._thinness(a, model, at_most)
        if (known := self.coefficient_clustering) is not None:
            at_least = _of_coefficients(known, gradients, are_rows, known.max())
            thinness = np.maximum(thinness, at_least)
        floor = model * fade(thinness, self.is_sampled)
        freedom: Floats | float | None = self.freedom
        if self.freedom is not None:
            freedom = _of_coefficients(self.coefficient_freedom, gradients, are_rows, self.freedom)
        if self.is_sampled:
            noise = np.maximum(thinness, np.where(at_most < np.inf, at_most, 0.0))
            freedom = np.minimum(freedom_of_sandwich(noise), np.inf if freedom is None else freedom)
        sandwich = self.sandwich.variances(a)
        if self.estimable is not None:
            own = self.cone.is_estimable(a)
            faded = floor[own] / np.maximum(model[own], 1e-300)
            model, sandwich[own] = (covariance.variances(a[own]) for covariance in self.estimable)
            floor[own] = faded * model
        within = np.maximum(floor, sandwich)
        if self.between is None:
            return np.sqrt(within) * size, freedom
        # Barnard and Rubin (1999).
        total = within + self.between.variances(a)
        lost = 1 - within / np.maximum(total, 1e-300)
        complete = 1e12 if freedom is None else freedom
        observed = np.maximum(complete * (complete + 1) / (complete + 3) * (1 - lost), 1)
        return np.sqrt(total) * size, 1 / (lost**2 / (self.imputations - 1) + 1 / observed)

    def unidentified(self, rows: Gradients) -> Flags:
        """Whether each row of the design lies outside the span of the training rows."""
        a = self.scaling.standardise(rows)
        return np.any(
            np.abs(a @ self.unseen.T)
            > 1e-5 * largest_entries(a)[:, None] * np.abs(self.unseen).sum(axis=1),
            axis=1,
        )

    def unbounded(self, gradients: Gradients) -> Flags:
        """For each function, whether the data leave it unbounded below, and above."""
        return self.cone.unbounded(self._standardised(gradients))
