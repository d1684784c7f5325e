"""A term's columns: a matrix of numbers, or, if it has a factor, one code for each row."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from modelavg._types import Floats, Ints

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Codes:
    """The indicators of some cells, each perhaps multiplied by some numeric columns."""

    codes: Ints
    """Each row's cell. Those from 1 to `indicators` have columns, and the others are baselines."""
    cells: int
    places: Ints
    """The position in the term of each slope's product with each indicator; one row if none."""
    slopes: Floats | None = None
    """The numeric columns."""

    @classmethod
    def of_factor(cls, codes: Ints, levels: int, keeps_baseline: bool) -> "Codes":
        """From each row's position among the levels."""
        cells = levels + keeps_baseline
        return cls(codes + keeps_baseline, cells, np.arange(cells - 1)[None])

    @property
    def indicators(self) -> int:
        """The number of cells that have columns."""
        return self.places.shape[1]

    def __getitem__(self, rows: slice) -> "Codes":
        slopes = None if self.slopes is None else self.slopes[rows]
        return replace(self, codes=self.codes[rows], slopes=slopes)

    def times(self, coefficients: Floats) -> Floats:
        """The product of its columns with their coefficients."""
        by_cell = np.zeros((self.cells, len(self.places)))
        by_cell[1 : 1 + self.indicators] = coefficients[self.places].T
        if self.slopes is None:
            return by_cell[:, 0][self.codes]
        return np.einsum("ij,ij->i", by_cell[self.codes], self.slopes)


Block: TypeAlias = Floats | Codes


def width_of(block: Block) -> int:
    """The number of a block's columns."""
    return block.places.size if isinstance(block, Codes) else block.shape[1]


def as_matrix(block: Block) -> Floats:
    """A block's columns in full."""
    if not isinstance(block, Codes):
        return block
    columns = np.empty((block.places.size, len(block.codes)))
    indicators = np.arange(1, block.indicators + 1)[:, None] == block.codes
    for k, places in enumerate(block.places):
        columns[places] = (
            indicators if block.slopes is None else np.where(indicators, block.slopes[:, k], 0.0)
        )
    return columns.T


def as_sparse(block: Block) -> "csr_array":
    """A block's columns as a sparse array."""
    from scipy.sparse import csr_array

    if not isinstance(block, Codes) or block.slopes is not None:
        return csr_array(as_matrix(block))
    rows = ((block.codes > 0) & (block.codes <= block.indicators)).nonzero()[0]
    columns = block.places[0, block.codes[rows] - 1]
    shape = (len(block.codes), block.indicators)
    return csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _products(a: Floats, b: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return (b[:, :, None] * a[:, None, :]).reshape(len(a), a.shape[1] * b.shape[1])


def _parts(block: Block) -> tuple[Ints, list[Floats]]:
    """A block's places, and its slopes if it has any. Numbers are the slopes of one cell."""
    if isinstance(block, Codes):
        return block.places, [] if block.slopes is None else [block.slopes]
    return np.arange(block.shape[1])[:, None], [block]


def _crossed(factors: list[Codes]) -> tuple[Ints, int]:
    """Each row's cell in one factor or two, and the number of cells.

    A pair with a baseline has no column, but keeps a code: with the term's parents a model fits
    every pair's total, so a small one is a small level like any other.
    """
    if len(factors) == 1:
        return factors[0].codes, factors[0].cells
    a, b = factors
    has_column = np.zeros((b.cells, a.cells), dtype=bool)
    has_column[1 : 1 + b.indicators, 1 : 1 + a.indicators] = True
    has_column[0, 0] = True  # So that it comes first, and stays code 0.
    order = np.argsort(~has_column.ravel(), kind="stable")
    return np.argsort(order)[b.codes * a.cells + a.codes], has_column.size


def interact(a: Block, b: Block) -> Block:
    """Every product of a column of `a` with one of `b`; those of `a` vary fastest."""
    if not isinstance(a, Codes) and not isinstance(b, Codes):
        return _products(a, b)
    places_a, slopes_a = _parts(a)
    places_b, slopes_b = _parts(b)
    places = places_b[:, None, :, None] * places_a.size + places_a[None, :, None, :]
    places = places.reshape(len(places_a) * len(places_b), places_a.shape[1] * places_b.shape[1])
    slopes = reduce(_products, some) if (some := slopes_a + slopes_b) else None
    return Codes(*_crossed([part for part in (a, b) if isinstance(part, Codes)]), places, slopes)
