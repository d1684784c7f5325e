"""The two ways to fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from modelavg.design.build import from_arrays, from_formula
from modelavg.design.design import Design
from modelavg.design.formula import read_formula
from modelavg.design.frames import Frame
from modelavg.errors import InputError, choice
from modelavg.families import FAMILIES
from modelavg.options import Options, read_rule
from modelavg.progress import Job
from modelavg.result import AveragedFit
from modelavg.study import Study
from modelavg.weights.registry import check_method


def read_options(family: str, candidates: Any, **options: Any) -> Options:
    """Check what can be checked before any row is read."""
    checked = Options(rule=read_rule(candidates), **options)
    check_method(checked.method, choice("family", family, FAMILIES), checked.dispersion)
    return checked


def _study(design: Design, options: Options, keep: Iterable[str] | None, folds: Any) -> Study:
    if keep is not None:
        options = replace(
            options, keep=design.schema.with_parents(design.schema.find(keep, "keep"))
        )
    if folds is not None:
        options = replace(options, folds=design.groups(folds, "folds"))
    return Study(design, options)


def study_of(
    formula: str,
    data: Any,
    family: str,
    options: Options,
    beside: Mapping[str, Any],
    keep: Iterable[str] | None = None,
    folds: Any = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    reserved: Iterable[Any] = (),
) -> Study:
    """The study of a table. A dot in the formula leaves out the columns that options name."""
    frame = Frame(data)
    named = {value for value in (*beside.values(), folds, *reserved) if isinstance(value, str)}
    parsed = read_formula(formula, frame.names, named)
    design = from_formula(FAMILIES[family], parsed, frame, beside, dict(functions or {}))
    return _study(design, options, keep, folds)


def fit(
    formula: str,
    data: Any,
    *,
    family: str = "poisson",
    method: str = "auto",
    candidates: Any = "auto",
    keep: Iterable[str] | None = None,
    exposure: Any = None,
    offset: Any = None,
    frequency: Any = None,
    trials: Any = None,
    refit: str = "auto",
    dispersion: float | str = 1,
    focus: Any = None,
    folds: Any = None,
    seed: int = 0,
    method_options: Mapping[str, Any] | None = None,
    functions: Mapping[str, Callable[..., Any]] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> AveragedFit:
    """Average regressions over subsets of a formula's terms.

    Rows with a missing value in any column used are dropped for all candidates, and counted.

    Args:
        formula: Such as `"claims ~ age + C(region) + log(value)"`.
        data: A pandas, polars or Arrow table, or a dict of columns.
        family: `"poisson"`, `"gaussian"` or `"binomial"`.
        method: How the weights are chosen. `"auto"` is the family's default, or `"cv"` after
            heavy screening.
        candidates: `"auto"`, `"all"`, `"nested"`, a list of lists of terms, or a rule from
            `modelavg.candidates`.
        keep: Terms that every candidate has, beside the intercept.
        exposure: A column's name or an array. The mean count is proportional to it.
        offset: Likewise, added to the linear predictor.
        frequency: Likewise, the number of times that each row counts.
        trials: Likewise, the trials of which a binomial response counts the successes.
        refit: `"auto"`, or `"all"` to refit every row of every candidate to convergence.
        dispersion: A number, or `"pearson"` for the full model's. It multiplies the penalty.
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
    options = read_options(
        family,
        candidates,
        method=method,
        method_options=method_options or {},
        refit=refit,
        dispersion=dispersion,
        focus=focus,
        seed=seed,
        threads=threads,
        progress=progress,
    )
    beside = {"exposure": exposure, "offset": offset, "frequency": frequency, "trials": trials}
    with Job(threads, progress):
        return AveragedFit.of(
            study_of(formula, data, family, options, beside, keep, folds, functions)
        )


def fit_arrays(
    X: Any,
    y: Any,
    *,
    family: str = "poisson",
    method: str = "auto",
    candidates: Any = "auto",
    keep: Iterable[str] | None = None,
    exposure: Any = None,
    offset: Any = None,
    frequency: Any = None,
    trials: Any = None,
    factors: Iterable[int] | None = None,
    refit: str = "auto",
    dispersion: float | str = 1,
    focus: Any = None,
    folds: Any = None,
    seed: int = 0,
    method_options: Mapping[str, Any] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> AveragedFit:
    """Average regressions of `y` over subsets of the columns of `X`, named `x0`, `x1` and so on.

    The intercept is added, and nothing may be missing. `factors` lists the positions of columns
    that hold a factor's codes; their terms are named `C(x0)` and so on. The other options are
    those of `fit`, with arrays in place of columns' names.
    """
    options = read_options(
        family,
        candidates,
        method=method,
        method_options=method_options or {},
        refit=refit,
        dispersion=dispersion,
        focus=focus,
        seed=seed,
        threads=threads,
        progress=progress,
    )
    beside = {"exposure": exposure, "offset": offset, "frequency": frequency, "trials": trials}
    with Job(threads, progress):
        design = from_arrays(FAMILIES[family], X, y, beside, factors)
        return AveragedFit.of(_study(design, options, keep, folds))
