"""The Rust core. Coefficients here are those of the standardised columns in a sample's view."""

from collections.abc import Callable, Sequence
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from modelavg._types import Flags, Floats, Ints

__version__: str

class NotFinite(ValueError): ...
class NoVariation(ValueError): ...

class Monitor:
    threads: int
    def __init__(
        self, threads: int | None = None, report: Callable[[int, int], None] | None = None
    ) -> None: ...

class Sample:
    def __init__(
        self,
        monitor: Monitor,
        family: str,
        dense: Sequence[Floats],
        codes: Sequence[NDArray[np.uint32]],
        widths: Ints,
        coded: Flags,
        y: Floats,
        optional: Sequence[Floats | None],
    ) -> None: ...
    def select(self, terms: Sequence[int]) -> Sample: ...
    def with_frequency(self, frequency: Floats) -> Sample: ...
    def scaling(self) -> tuple[Floats, Floats]: ...
    def screen(self, monitor: Monitor) -> tuple[Floats, Ints]: ...
    def expand(
        self, monitor: Monitor, beta: Floats, hessian: bool
    ) -> tuple[float, Floats, Floats]: ...
    def losses(self, monitor: Monitor, betas: Floats) -> Floats: ...
    def linear_predictor(self, monitor: Monitor, beta: Floats) -> Floats: ...
    def spread(
        self, monitor: Monitor, beta: Floats, excluded: Sequence[int]
    ) -> tuple[float, Floats]: ...
    def rows(self, rows: Sequence[int]) -> Floats: ...

class _Fits(TypedDict):
    coefs: Floats
    loss: Floats
    rank: Floats
    status: NDArray[np.uint8]
    series: Floats
    drift: Floats
    separated: NDArray[Any]
    aliased: list[int]
    loose: list[int]
    unseen: bool

class Engine:
    magnitude: float
    def __init__(
        self, monitor: Monitor, sample: Sample, purpose: str, guess: Sequence[float] | None
    ) -> None: ...
    def constant(self, monitor: Monitor) -> float: ...
    def condensed(self) -> tuple[Sample, float]: ...
    def reference(self) -> tuple[Floats, Floats, Floats]: ...
    def fit(
        self, monitor: Monitor, members: Flags, tolerance: float, starts: Floats | None
    ) -> _Fits: ...
    def plan(
        self, monitor: Monitor, member: Flags
    ) -> tuple[list[int], list[int], list[int], list[list[float]]]: ...
    def forms(
        self, monitor: Monitor, members: Flags, hessian: Floats, vectors: Floats
    ) -> Floats: ...
    def one_step(
        self,
        monitor: Monitor,
        members: Flags,
        betas: Floats,
        against: Floats | None,
        influence: bool,
    ) -> list[Floats]: ...
    def left_out(
        self, monitor: Monitor, members: Flags, betas: Floats, rows: Sequence[int]
    ) -> Floats: ...

class Penalties:
    def __init__(self, engine: Engine) -> None: ...
    def roughness(self) -> tuple[int, float, float, int]: ...
    def polish(
        self,
        monitor: Monitor,
        numbers: Sequence[int],
        members: Flags,
        betas: Floats,
        tolerance: float,
    ) -> tuple[Floats, Floats]: ...
    def sharpen(
        self, monitor: Monitor, numbers: Sequence[int], rows: int | None, budget: float
    ) -> tuple[Floats, Floats]: ...

def solve_subproblem(
    points: Floats,
    linear: Floats,
    centre: Floats,
    gradient: Floats,
    hessian: Floats,
    weights: Floats,
    tolerance: float,
) -> Floats: ...
def predict(
    monitor: Monitor, x: Floats, coefficients: Floats, offset: Floats | None, exponentiate: bool
) -> Floats | None: ...
def instruction_set() -> str: ...
