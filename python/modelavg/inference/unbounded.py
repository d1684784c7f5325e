"""Which functions of the coefficients the data leave unbounded, because rows are separated.

By Farkas's lemma, a function is bounded below exactly where its gradient lies in the cone of the
separated rows. Each empty level adds a direction and a face to it, so both are kept sparse.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from modelavg._gradients import Gradients, divided, largest_entries
from modelavg._lazy import lazy
from modelavg._types import Flags, Floats

if TYPE_CHECKING:
    from scipy.sparse import csr_array


Sparse: TypeAlias = list[tuple[int, float]]
"""A vector's non-zero entries, each after its position."""

_NEGLIGIBLE = 1e-7
"""A move along a direction is rounding below this share of the gradient's largest entry."""
_OUTSIDE = 1e-5
"""A unit vector this far from the cone lies outside it."""


def sparse_rows(matrix: Floats) -> list[Sparse]:
    """The rows of a matrix."""
    return [[(k, value) for k, value in enumerate(row) if value] for row in matrix.tolist()]


def as_array(rows: list[Sparse], width: int) -> "csr_array":
    """SciPy's sparse array of some rows."""
    from scipy.sparse import csr_array

    columns, values = np.array([entry for row in rows for entry in row]).reshape(-1, 2).T
    starts = np.cumsum([0, *map(len, rows)])
    return csr_array((values, columns.astype(np.intp), starts), shape=(len(rows), width))


def _lengths(vectors: "csr_array") -> Floats:
    return np.sqrt((vectors * vectors).sum(axis=1))


def _unit(face: Sparse) -> Sparse:
    length = sum(value * value for _, value in face) ** 0.5
    return [(k, value / length) for k, value in face]


def _essential(faces: list[Sparse]) -> list[Sparse]:
    """Unit faces, without repeats, and without those that are sums of faces along single axes, as
    where two empty levels cross."""
    units = [_unit(face) for face in faces if face]
    distinct = {tuple((k, round(value, 6)) for k, value in face): face for face in units}.values()
    axes = {(face[0][0], face[0][1] > 0) for face in distinct if len(face) == 1}
    return [
        face
        for face in distinct
        if len(face) == 1 or not all((k, value > 0) in axes for k, value in face)
    ]


@dataclass(frozen=True, eq=False)
class Cone:
    """The likelihood keeps rising along any mix of the directions that no face is negative on."""

    directions: list[Sparse]
    """Those in which only separated rows change."""
    faces: list[Sparse]
    """How a separated row moves along each, towards its bound. With fewer faces, more
    functions are unbounded."""

    @classmethod
    def of(cls, directions: list[Sparse], moves: list[Sparse]) -> "Cone":
        """From the moves of the separated rows."""
        return cls(directions, _essential(moves))

    def without_rows(self) -> "Cone":
        """Without faces that would give rows away. Along a number each separated row is a face,
        so if they outnumber the directions, only those along single axes stay."""
        if len(self.faces) <= len(self.directions):
            return self
        return replace(self, faces=[face for face in self.faces if len(face) == 1])

    def leading(self, count: int) -> "Cone":
        """That of the functions of the first `count` coefficients."""
        directions = [[entry for entry in own if entry[0] < count] for own in self.directions]
        return replace(self, directions=directions) if any(directions) else Cone([], [])

    @lazy
    def _split(self) -> "tuple[csr_array, csr_array, csr_array]":
        """Most faces are alone along some direction, which fixes their share of any vector.

        Returns what multiplies a vector to give those shares, those faces, and all the others.
        """
        users = Counter(k for face in self.faces for k, _ in face)
        solvers = []
        alone = []
        shared = []
        for face in self.faces:
            own = [(k, value) for k, value in face if users[k] == 1]
            k, value = max(own, key=lambda entry: abs(entry[1]), default=(0, 0.0))
            if abs(value) > _OUTSIDE:
                solvers.append([(k, 1 / value)])
                alone.append(face)
            else:
                shared.append(face)
        count = len(self.directions)
        return as_array(solvers, count), as_array(alone, count), as_array(shared, count)

    def _outside(self, vectors: "csr_array") -> Flags:
        """Whether each unit vector is no sum of faces."""
        from scipy.optimize import nnls

        solvers, alone, shared = self._split
        left = vectors - (vectors @ solvers.T).maximum(0) @ alone
        used = np.unique(shared.indices)
        outside = _lengths(left[:, np.delete(np.arange(left.shape[1]), used)]) > _OUTSIDE
        if (unsure := ~outside & (_lengths(left[:, used]) > _OUTSIDE)).any():
            faces = shared[:, used].toarray().T
            parts = left[unsure][:, used].toarray().round(7)
            distinct, which = np.unique(parts, axis=0, return_inverse=True)
            distances = np.array([nnls(faces, vector)[1] for vector in distinct])
            outside[unsure] = distances[which.ravel()] > _OUTSIDE
        return outside

    @lazy
    def _matrix(self) -> "csr_array":
        """The directions, as far as their last column."""
        width = 1 + max((k for own in self.directions for k, _ in own), default=0)
        return as_array(self.directions, width)

    def _along(self, gradients: Gradients) -> "csr_array":
        """How each function changes along each direction."""
        from scipy.sparse import csr_array

        along = csr_array(gradients[:, : self._matrix.shape[1]]) @ self._matrix.T
        rounding = _NEGLIGIBLE * np.repeat(largest_entries(gradients), np.diff(along.indptr))
        along.data[np.abs(along.data) <= rounding] = 0
        along.eliminate_zeros()
        return along

    def is_estimable(self, gradients: Gradients) -> Flags:
        """Whether the rows that are not separated determine each function."""
        if not self.directions:
            return np.ones(gradients.shape[0], dtype=bool)
        return np.diff(self._along(gradients).indptr) == 0

    def unbounded(self, gradients: Gradients) -> Flags:
        """For each function, whether the data leave it unbounded below, and above."""
        sides = np.zeros((gradients.shape[0], 2), dtype=bool)
        if (moving := ~self.is_estimable(gradients)).any():
            along = self._along(gradients[moving])
            units = divided(along, _lengths(along)[:, None])
            sides[moving] = np.column_stack([self._outside(units), self._outside(-units)])
        return sides
