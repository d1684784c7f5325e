"""The ways to get a fit: from a formula, from arrays, and from a file."""

from collections.abc import Callable, Iterable, Mapping
from os import PathLike

from modelavg._types import PerRow, Table
from modelavg.candidates.sets import Rule
from modelavg.data.frames import is_dask
from modelavg.inference.findings import Findings
from modelavg.inference.uncertainty import Uncertainty
from modelavg.progress import Job
from modelavg.request import Request
from modelavg.result import AveragedFit


def fit(
    formula: str,
    data: Table,
    *,
    family: str = "poisson",
    link: str | None = None,
    theta: float | None = None,
    power: float | None = None,
    method: str = "auto",
    candidates: str | Rule | Iterable[Iterable[str]] = "auto",
    keep: Iterable[str] | None = None,
    exposure: PerRow = None,
    offset: PerRow = None,
    frequency: PerRow = None,
    weights: PerRow = None,
    trials: PerRow = None,
    event: PerRow = None,
    entry: PerRow = None,
    strata: PerRow = None,
    cluster: PerRow = None,
    error_cov: Mapping[str, float] | Table = None,
    smooth: str | None = None,
    varying: Iterable[str] | None = None,
    smooth_df: int | None = None,
    refit: str = "auto",
    dispersion: float | str = "auto",
    focus: str | Table | Callable[..., float] = None,
    folds: PerRow = None,
    seed: int = 0,
    method_options: Mapping[str, object] | None = None,
    functions: Mapping[str, Callable[..., object]] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> AveragedFit:
    """Average regressions over subsets of a formula's terms.

    Rows with a missing value in any column used are dropped for all candidates, and counted.

    Args:
        formula: Such as `"claims ~ age + C(region) + log(value)"`. Factors after a bar are fixed
            effects, as in `"y ~ a + b | firm + region:year"`.
        data: A pandas, polars, Arrow or Dask table, or a dict of columns.
        family: `"poisson"`, `"negbin"`, `"gamma"`, `"tweedie"`, `"gaussian"`, `"binomial"`
            or `"cox"`.
        link: For binomial data: `"logit"`, the default, `"probit"` or `"cloglog"`.
        theta: Fixes the negative binomial's, whose variance is `mean + mean**2 / theta`.
        power: Tweedie's variance goes as the mean to this, between 1 and 2. By default it is 1.5.
        method: How the weights are chosen. `"auto"` is the family's default, or `"cv"` after
            heavy screening or with `folds`. An option that the method does not use is refused.
        candidates: `"auto"`, `"all"`, `"nested"`, a list of lists of terms, or a rule from
            `modelavg.candidates`.
        keep: Terms that every candidate has, beside the intercept.
        exposure: A column's name or an array. The mean is proportional to it.
        offset: Likewise, added to the linear predictor.
        frequency: Likewise, the whole number of times that each row counts.
        weights: Likewise, relative weights, whose unit does not matter. They are sampling weights
            for counts, binary outcomes, trials and Cox, and precisions for any other response.
        trials: Likewise, the trials of which a binomial response counts the successes.
        event: Likewise, for Cox: 1 where the response is the time of an event, 0 where censored.
        entry: Likewise, for Cox: the time after which the row is at risk.
        strata: Likewise, for Cox: labels, each with a baseline hazard of its own. A list of
            columns stands for their combinations.
        cluster: Likewise, labels whose rows may be dependent; or a list of two columns, for two-way
            clusters. Intervals then allow for them, and folds and resamples keep them whole.
        error_cov: For Gaussian data: the variances of measurement errors by column, or a data
            frame of their covariances.
        smooth: For Gaussian data: a column whose effect is a smooth curve in every candidate.
        varying: Columns whose coefficients vary smoothly with that column.
        smooth_df: The curves' degrees of freedom. By default the data choose them.
        refit: `"auto"`, or `"all"` to refit every row of every candidate to convergence.
        dispersion: A number, or `"pearson"` for the full model's. It multiplies the penalty.
            `"auto"` is estimated for amounts and shares, and under `method="auto"` for counts and
            trials. Otherwise it is 1.
        focus: For the focused methods: a coefficient's name, one row of data, or a function of
            the coefficients.
        folds: For `"cv"` and `"arm"`: a column's name or an array that assigns rows to folds.
        seed: Seeds the folds that are drawn otherwise.
        method_options: Options of the one method, such as `{"prior": "weibull"}`.
        functions: Further functions that the formula may call, by name.
        threads: All cores by default. The result does not depend on it.
        progress: Whether long work shows a bar. By default it does on a terminal or in a notebook.

    Raises:
        ModelAvgError: A `ValueError` that names the cause and the remedy.
    """
    given = dict(locals())
    del given["formula"], given["data"]
    request = Request.read(given)
    if is_dask(data):
        with Job(threads, progress, "passes"):
            return AveragedFit.of(request.partitioned_study(formula, data))
    with Job(threads, progress):
        return AveragedFit.of(request.study(formula, data))


def fit_arrays(
    X: Table,
    y: PerRow,
    *,
    family: str = "poisson",
    link: str | None = None,
    theta: float | None = None,
    power: float | None = None,
    method: str = "auto",
    candidates: str | Rule | Iterable[Iterable[str]] = "auto",
    keep: Iterable[str] | None = None,
    exposure: PerRow = None,
    offset: PerRow = None,
    frequency: PerRow = None,
    weights: PerRow = None,
    trials: PerRow = None,
    factors: Iterable[int] | None = None,
    event: PerRow = None,
    entry: PerRow = None,
    strata: PerRow = None,
    cluster: PerRow = None,
    error_cov: Mapping[str, float] | Table = None,
    refit: str = "auto",
    dispersion: float | str = "auto",
    focus: str | Table | Callable[..., float] = None,
    folds: PerRow = None,
    seed: int = 0,
    method_options: Mapping[str, object] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> AveragedFit:
    """Average regressions of `y` over subsets of the columns of `X`, named `x0`, `x1` and so on.

    The intercept is added, and nothing may be missing. `factors` lists the positions of columns
    that hold a factor's codes; their terms are named `C(x0)` and so on. The other options are
    those of `fit`, with arrays in place of columns' names.
    """
    given = dict(locals())
    del given["X"], given["y"], given["factors"]
    request = Request.read(given)
    with Job(threads, progress):
        return AveragedFit.of(request.array_study(X, y, factors))


def load(path: str | PathLike[str]) -> AveragedFit:
    """Read a fit that `save` wrote. No code in the file is run.

    It predicts and reports as the original did. What needs the training rows says so.
    """
    from modelavg import storage  # Its libraries are slow to import.

    record, full_model = storage.read(path)
    return AveragedFit(Uncertainty(Findings(record), full_model))
