"""The Rust core. Coefficients here are those of the standardised columns in a sample's view.

Each name is documented in `src/python/`. An argument typed as a protocol is read by its attributes.
"""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from modelavg._types import Flags, Floats, Ints

__version__: str
REPLICATES: int

_Sparse: TypeAlias = list[tuple[int, float]]
_Ask: TypeAlias = Callable[[bytes], bytes]

class NotFinite(ValueError): ...
class NoVariation(ValueError): ...

class Monitor:
    threads: int
    def __init__(
        self, threads: int | None = None, report: Callable[[int, int], None] | None = None
    ) -> None: ...
    def tell(self, done: int, total: int) -> None: ...

class HessianParts:
    first_level: int
    diagonal: Floats
    other_rows: Floats

class Hessian:
    def __init__(self, values: Floats) -> None: ...
    @staticmethod
    def joined(blocks: Sequence[Hessian]) -> Hessian: ...
    def __truediv__(self, divisor: float) -> Hessian: ...
    def __abs__(self) -> Hessian: ...
    def __matmul__(self, vector: Floats) -> Floats: ...
    def inverse_square(self, vector: Floats) -> float: ...
    def parts(self) -> HessianParts: ...
    def squares(self, vectors: Floats) -> Floats: ...
    def to_array(self) -> Floats: ...

class Expansion:
    value: float
    gradient: Floats
    hessian: Hessian
    def __init__(self, value: float, gradient: Floats, hessian: Hessian) -> None: ...

# The rows.

class Scalings:
    centres: Floats
    scales: Floats
    least: Floats
    most: Floats

class Responses:
    y: Floats
    offset: Floats
    weight: Floats
    copy_weight: Floats

class Sample:
    def select(self, terms: Sequence[int]) -> Sample: ...
    def with_frequency(self, frequency: Floats) -> Sample: ...
    def scalings(self) -> Scalings: ...
    def stored_scalings(self) -> Scalings: ...
    def means(self, monitor: Monitor) -> Floats: ...
    def linear_predictor(self, monitor: Monitor, beta: Floats) -> Floats: ...
    def rows(self, rows: Sequence[int]) -> Floats: ...
    def responses(self, rows: Sequence[int]) -> Responses: ...

class _StoredColumns(Protocol):
    @property
    def fixed(self) -> int: ...
    @property
    def dense(self) -> Sequence[Floats]: ...
    @property
    def slopes(self) -> Sequence[Floats]: ...
    @property
    def factors(self) -> Sequence[object]: ...
    @property
    def widths(self) -> Ints: ...

class _Response(Protocol):
    @property
    def y(self) -> Floats: ...
    @property
    def offset(self) -> Floats | None: ...
    @property
    def frequency(self) -> Floats | None: ...
    @property
    def trials(self) -> Floats | None: ...
    @property
    def weights(self) -> Floats | None: ...

class _Placement(Protocol):
    @property
    def first_row(self) -> int: ...
    @property
    def centres(self) -> Floats: ...
    @property
    def least(self) -> Floats: ...
    @property
    def most(self) -> Floats: ...

def build_sample(
    monitor: Monitor, columns: _StoredColumns, response: _Response, placement: _Placement | None
) -> Sample: ...
def distribute(like: Sample, rows: int, whole: _Ask, resampled: _Ask | None) -> Sample: ...
def answer(monitor: Monitor, sample: Sample, request: bytes) -> bytes: ...
def merge(first: bytes, later: Sequence[bytes]) -> bytes: ...

# What is minimised on them.

class Cox:
    def __init__(self, spans: Ints, opens: Flags) -> None: ...
    def as_poisson(self, monitor: Monitor, sample: Sample, beta: Floats) -> Regression: ...
    def log_baseline(
        self, monitor: Monitor, sample: Sample, betas: Floats, weights: Sequence[float]
    ) -> Floats: ...

class Objective:
    is_quadratic: bool
    @staticmethod
    def glm(family: str, parameter: float) -> Objective: ...
    @staticmethod
    def log_linear() -> Objective: ...
    @staticmethod
    def least_squares() -> Objective: ...
    @staticmethod
    def corrected_least_squares(sample: Sample, covariance: Floats) -> Objective: ...
    @staticmethod
    def cox(model: Cox) -> Objective: ...
    def constants(
        self,
        monitor: Monitor,
        parameters: Sequence[float],
        y: Sequence[float],
        weights: Sequence[float],
    ) -> Floats: ...
    def scores(self, eta: Floats, y: Floats) -> Floats: ...
    def losses(self, eta: Floats, y: Floats) -> Floats: ...

class Statistics:
    values: Floats
    freedom: Ints

class Spread:
    squares: float
    expected: float
    pearson: float
    leverages: float

class Regression:
    sample: Sample
    def __init__(
        self, sample: Sample, objective: Objective, event_size: float, has_sampling_weights: bool
    ) -> None: ...
    def screen(self, monitor: Monitor) -> Statistics: ...
    def expand(
        self, monitor: Monitor, beta: Floats, hessian: bool, excluded: Sequence[int] = ()
    ) -> Expansion: ...
    def losses(self, monitor: Monitor, betas: Floats, parameters: Floats | None) -> Floats: ...
    def spread(
        self, monitor: Monitor, beta: Floats, columns: Sequence[int], excluded: Sequence[int]
    ) -> Spread: ...
    def leverage_moment(
        self, monitor: Monitor, beta: Floats, columns: Sequence[int], k: float
    ) -> Hessian: ...
    def fourth_moments(
        self, monitor: Monitor, beta: Floats, directions: Floats, k: float
    ) -> Floats: ...
    def row_scores(self, monitor: Monitor, beta: Floats) -> Floats: ...
    def row_variances(self, monitor: Monitor, beta: Floats) -> Floats: ...
    def balance(self, monitor: Monitor, beta: Floats, excluded: Sequence[int]) -> float: ...
    def meat(self, monitor: Monitor, beta: Floats, excluded: Sequence[int]) -> Hessian: ...
    def expected_meat(self, monitor: Monitor, beta: Floats, excluded: Sequence[int]) -> Hessian: ...
    def cluster_scores(
        self, monitor: Monitor, beta: Floats, clusters: Ints, excluded: Sequence[int]
    ) -> Floats: ...

# Fits.

class Fits:
    coefs: Floats
    status: NDArray[np.uint8]
    loss: Floats
    rank: Floats
    first_penalty: Floats
    drift: Floats
    error: Floats
    separated: Ints
    aliased: list[int]
    separating: list[int]
    runaways: list[int]
    has_unseen: bool

class Plan:
    kept: list[int]
    determined: list[int]
    aliased: list[int]
    separated: list[int]
    free_directions: list[_Sparse]
    moves: list[_Sparse]

class Forms:
    first: Floats
    mixed: Floats
    second: Floats

class _EngineSettings(Protocol):
    @property
    def saturated_rank(self) -> float | None: ...
    @property
    def guess(self) -> Sequence[float] | None: ...
    @property
    def precedence(self) -> Sequence[int]: ...

class Engine:
    merged: Regression
    shift: float
    events: float
    magnitude: float
    near_repeats: list[int]
    centre: Floats
    def __init__(
        self, monitor: Monitor, regression: Regression, settings: _EngineSettings
    ) -> None: ...
    @staticmethod
    def for_lowering(
        monitor: Monitor, regression: Regression, settings: _EngineSettings
    ) -> Engine: ...
    def quadratic_model(self) -> Expansion: ...
    def levels_at_bounds(self) -> list[list[int]]: ...
    def constant(self, monitor: Monitor) -> float: ...
    def fit(
        self,
        monitor: Monitor,
        members: Flags,
        tolerance: float,
        starts: Floats | None,
        parameters: Floats | None,
    ) -> Fits: ...
    def plan(self, monitor: Monitor, member: Flags) -> Plan: ...
    def forms(
        self, monitor: Monitor, members: Flags, hessian: Hessian, first: Floats, second: Floats
    ) -> Forms: ...
    def traces(
        self, monitor: Monitor, members: Flags, hessian: Hessian, meat: Hessian
    ) -> Floats: ...

# Refits.

class Converged:
    coefs: Floats
    loss: Floats
    series: Floats
    first_terms: Floats
    overstatement: Floats

class Refitted:
    values: Floats
    sampling_errors: Floats
    stopping_errors: Floats

class LoweredRefits:
    rows: int
    certain_rows: int
    irregular_rows: int

    squared_leverage: float
    def __init__(self, engine: Engine) -> None: ...
    def converge(
        self,
        monitor: Monitor,
        numbers: Sequence[int],
        members: Flags,
        betas: Floats,
        tolerance: float,
    ) -> Converged: ...
    def refit(
        self, monitor: Monitor, numbers: Sequence[int], sampled: int | None, budget: float
    ) -> Refitted: ...

class DrawnRows:
    rows: Ints
    chances: Floats

class LeftOutValues:
    one_step: Floats
    refitted: Floats

class _Mixture(Protocol):
    @property
    def numbers(self) -> Ints: ...
    @property
    def weights(self) -> Floats: ...
    @property
    def rows(self) -> Ints: ...
    @property
    def corrections(self) -> Floats: ...

class LeftOutRefits:
    has_closed_forms: bool
    def __init__(self, monitor: Monitor, engine: Engine, unit: float) -> None: ...
    def uncovered(self, monitor: Monitor, rows: Sequence[int]) -> list[int]: ...
    def converge(
        self, monitor: Monitor, numbers: Sequence[int], members: Flags, betas: Floats
    ) -> list[bool]: ...
    def draw(self, monitor: Monitor, numbers: Sequence[int], wanted: int) -> DrawnRows: ...
    def refit(
        self,
        monitor: Monitor,
        numbers: Sequence[int],
        rows: Sequence[int],
        allowed: Sequence[float],
    ) -> LeftOutValues: ...
    def expand(self, monitor: Monitor, mixture: _Mixture, hessian: bool) -> Expansion: ...
    def slopes(self, monitor: Monitor, mixture: _Mixture, numbers: Sequence[int]) -> Floats: ...
    def slopes_in_passing(
        self, monitor: Monitor, mixture: _Mixture, members: Flags, betas: Floats
    ) -> Floats: ...

class Estimates:
    totals: Floats
    undrawn: Floats
    errors: Floats

def estimate_totals(values: Floats, chances: Floats, signs: NDArray[np.uint8]) -> Estimates: ...

# What needs no table.

def solve_subproblem(
    points: Floats,
    linear: Floats,
    centre: Floats,
    gradient: Floats,
    hessian: Hessian,
    weights: Floats,
    tolerance: float,
) -> Floats: ...
def predict(
    monitor: Monitor, x: Floats, coefficients: Floats, offset: Floats | None, exponentiate: bool
) -> Floats | None: ...
def instruction_set() -> str: ...
