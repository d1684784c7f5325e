"""Covariances that never hold a number for each pair of a factor's levels.

The largest factor's block of a Hessian is diagonal. So is that of its inverse, and of any sandwich,
once the other columns are centred on their means within its levels. With L levels and q other
columns, each then takes q (L + q) numbers. Without such a factor, these are plain matrices.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from modelavg._core import Hessian
from modelavg._gradients import Gradients
from modelavg._lazy import lazy
from modelavg._types import Floats, Ints

_SMALL = 500
"""Up to this size, eigenvalues take less time than importing SciPy's Cholesky factor does."""


def invert(matrix: Floats) -> Floats:
    """The inverse of a symmetric matrix that is positive definite up to rounding."""
    size = np.sqrt(np.maximum(matrix.diagonal(), 1e-300))
    correlations = matrix / size / size[:, None]
    if len(matrix) > _SMALL:
        from scipy.linalg.lapack import dpotrf, dpotri

        factor, failure = dpotrf(correlations)
        if not failure:
            upper = dpotri(factor)[0]
            return (upper + np.triu(upper, 1).T) / size / size[:, None]
    values, vectors = np.linalg.eigh(correlations)
    vectors /= size[:, None]
    return (vectors / np.maximum(values, 1e-16)) @ vectors.T


@dataclass(frozen=True, eq=False)
class Blocks:
    """A symmetric matrix whose block is diagonal in one run of columns, the levels."""

    first: int
    """The first level's column."""
    diagonal: Floats
    cross: Floats
    """A row for each level, with its entries in the other columns."""
    rest: Floats
    """The block of the other columns."""

    @classmethod
    def of(cls, hessian: Hessian) -> "Blocks":
        """From the core's matrix."""
        parts = hessian.parts()
        first = parts.first_level
        diagonal = parts.diagonal
        rows = parts.other_rows
        levels = slice(first, first + len(diagonal))
        return cls(first, diagonal, rows[:, levels].T, np.delete(rows, levels, axis=1))

    @classmethod
    def plain(cls, matrix: Floats) -> "Blocks":
        """A matrix without levels."""
        return cls(0, np.zeros(0), matrix[:0], matrix)

    @property
    def levels(self) -> slice:
        """The levels' columns."""
        return slice(self.first, self.first + len(self.diagonal))

    @lazy
    def others(self) -> Ints:
        """The other columns."""
        return np.delete(np.arange(len(self.diagonal) + len(self.rest)), self.levels)

    def rows(self, chosen: Ints) -> Floats:
        """Some rows in full."""
        rows = np.zeros((len(chosen), sum(self.cross.shape)))
        is_level = (chosen >= self.levels.start) & (chosen < self.levels.stop)
        levels = chosen[is_level] - self.first
        others = self.others.searchsorted(chosen[~is_level])
        rows[is_level, chosen[is_level]] = self.diagonal[levels]
        rows[np.ix_(is_level, self.others)] = self.cross[levels]
        rows[np.ix_(~is_level, self.others)] = self.rest[others]
        rows[~is_level, self.levels] = self.cross[:, others].T
        return rows

    def __mul__(self, factor: float) -> "Blocks":
        return Blocks(self.first, factor * self.diagonal, factor * self.cross, factor * self.rest)


@dataclass(frozen=True, eq=False)
class Covariance:
    """That of the levels' mean effects and of the other coefficients."""

    blocks: Blocks
    means: Floats
    """A row for each level, with the other columns' means within it."""

    @classmethod
    def plain(cls, matrix: Floats) -> "Covariance":
        """From every entry."""
        return cls(Blocks.plain(matrix), matrix[:0])

    def __mul__(self, factor: float) -> "Covariance":
        return replace(self, blocks=self.blocks * factor)

    def _centred(self, gradients: Gradients) -> tuple[Gradients, Floats]:
        levels = gradients[:, self.blocks.levels]
        return levels, gradients[:, self.blocks.others] - levels @ self.means

    def variances(self, gradients: Gradients) -> Floats:
        """The variance of the linear function with each row of `gradients`."""
        blocks = self.blocks
        (levels, others) = self._centred(gradients)
        variances = ((others @ blocks.rest + 2 * (levels @ blocks.cross)) * others).sum(axis=1)
        return np.maximum(variances + (levels * levels) @ blocks.diagonal, 0)

    def times(self, vectors: Floats) -> Floats:
        """The product of each row of `vectors` with the matrix."""
        blocks = self.blocks
        (levels, others) = self._centred(vectors)
        product = np.empty(vectors.shape)
        in_others = others @ blocks.rest + levels @ blocks.cross
        product[:, blocks.others] = in_others
        product[:, blocks.levels] = (
            levels * blocks.diagonal + others @ blocks.cross.T - in_others @ self.means.T
        )
        return product

    def to_array(self) -> Floats:
        """Every entry."""
        if not len(self.means):
            return self.blocks.rest
        return self.times(np.eye(sum(self.means.shape)))

    def leading(self, count: int) -> "Covariance":
        """That of the first `count` coefficients."""
        if count == (width := sum(self.means.shape)):
            return self
        are_before_levels = count <= self.blocks.first
        matrix = self.blocks.rest if are_before_levels else self.times(np.eye(count, width))
        return Covariance.plain(matrix[:count, :count].copy())

    @classmethod
    def inverse_of(cls, hessian: Blocks, kept: Sequence[int]) -> "Covariance":
        """The inverse of a Hessian's part in the columns `kept`, with zeros in the rest."""
        is_kept = np.zeros(sum(hessian.cross.shape), dtype=bool)
        is_kept[list(kept)] = True
        variances = is_kept[hessian.levels] / np.maximum(hessian.diagonal, 1e-300)
        means = hessian.cross * variances[:, None]
        within = hessian.rest - hessian.cross.T @ means
        own = np.ix_(is_kept[hessian.others], is_kept[hessian.others])
        rest = np.zeros_like(within)
        rest[own] = invert(within[own])
        return cls(Blocks(hessian.first, variances, np.zeros_like(means), rest), means)

    def around(self, meat: Blocks, count: int | None = None) -> "Covariance":
        """The sandwich of which this inverse Hessian is the bread, for all coefficients or for the
        first `count`. The two have the same levels."""
        width = sum(self.means.shape)
        if count is not None and count < width:
            rows = self.times(np.eye(count, width))
            # Without means to centre on, a covariance is just its blocks.
            uncentred = Covariance(meat, np.zeros(self.means.shape))
            return Covariance.plain(uncentred.times(rows) @ rows.T)
        variances = self.blocks.diagonal
        bread = self.blocks.rest
        means = self.means
        cross = meat.cross - meat.diagonal[:, None] * means
        rest = meat.rest - means.T @ cross - meat.cross.T @ means
        blocks = Blocks(
            meat.first,
            meat.diagonal * variances * variances,
            variances[:, None] * cross @ bread,
            bread @ rest @ bread,
        )
        return Covariance(blocks, means)
