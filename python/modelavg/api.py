"""The two ways to fit."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from modelavg.data.build import Recipe, from_arrays, from_formula
from modelavg.data.design import Design
from modelavg.data.formula import read_formula
from modelavg.data.frames import Frame, is_dask
from modelavg.data.idioms import check_expression
from modelavg.data.schema import Schema
from modelavg.errors import InputError, choice, unknown
from modelavg.families import FAMILIES, Family
from modelavg.fitting.settings import Options, read_rule
from modelavg.fitting.study import Study, default_rule
from modelavg.progress import Job
from modelavg.result import AveragedFit
from modelavg.weights.registry import check_method, check_used

ROW_OPTIONS = ("exposure", "offset", "frequency", "trials", "event", "entry", "strata")
_OTHERS = ("keep", "folds", "functions", "error_cov")
_SMOOTH = ("smooth", "varying", "smooth_df")
_PLAIN = ("method", "refit", "dispersion", "focus", "seed", "threads", "progress")
_KNOWN = dict.fromkeys(
    ("family", "candidates", "method_options", *ROW_OPTIONS, *_OTHERS, *_SMOOTH, *_PLAIN)
)


@dataclass(frozen=True)
class Request:
    """The options of `fit`, checked as far as they can be before any row is read."""

    family: Family
    options: Options
    beside: dict[str, Any]
    smooth: list[Any]
    keep: Iterable[str] | None
    folds: Any
    functions: Mapping[str, Callable[..., Any]] | None
    error_cov: Any

    @classmethod
    def read(
        cls,
        family: str = "poisson",
        candidates: Any = "auto",
        method_options: Any = None,
        **given: Any,
    ) -> "Request":
        """From the keywords of `fit`."""
        for name in given.keys() - _KNOWN.keys():
            raise unknown("option", name, _KNOWN)
        options = Options(
            rule=read_rule(candidates),
            method_options=method_options or {},
            **{name: given[name] for name in _PLAIN if name in given},
        )
        check_method(options.method, choice("family", family, FAMILIES), options.dispersion)
        if options.method != "auto":
            check_used([options.method], replace(options, folds=given.get("folds")).given())
        smooth = [given.get(name) for name in _SMOOTH]
        beside = {name: given.get(name) for name in ROW_OPTIONS}
        return cls(
            FAMILIES[family],
            options,
            beside,
            smooth if any(part is not None for part in smooth) else [],
            *map(given.get, _OTHERS),
        )

    def recipe(self, formula: str, frame: Frame, reserved: Iterable[Any] = ()) -> Recipe:
        """A dot in the formula leaves out row labels, and the columns that options name."""
        left_out = set(frame.row_labels)
        for value in (*self.beside.values(), self.folds, *self.smooth[:1], *reserved):
            # A Series is taken for the column of its name.
            left_out.update(frame.columns_named(getattr(value, "name", value)))
        parsed, own = read_formula(formula, frame.names, left_out), dict(self.functions or {})
        for source in parsed.sources():
            if not source.is_column:
                check_expression(source.text, own, frame)
        if not (parsed.has_intercept or self.family.is_survival):
            raise InputError("Every candidate has an intercept. Remove the '0 +' or '- 1'.")
        return Recipe(self.family, parsed, self.beside, own, self.error_cov, self._check_size)

    def _kept(self, schema: Schema) -> list[int]:
        return [] if self.keep is None else schema.find(self.keep, "keep")

    def _check_size(self, schema: Schema, observations: float) -> None:
        rule = self.options.rule or default_rule(schema, schema.with_parents(self._kept(schema)))
        rule.check_columns(schema, observations)

    def study_of(self, design: Design, smooth: dict[str, Any] | None = None) -> Study:
        """The study of a design."""
        options, keep = self.options, self._kept(design.schema)
        if smooth is not None:
            keep = [*range(1 + 2 * len(smooth["varying"])), *keep]
            options = replace(options, smooth=smooth)
        if keep:
            design = replace(design, keep=tuple(design.schema.with_parents(keep)))
        if self.folds is not None:
            options = replace(options, folds=design.groups(self.folds, "folds"))
        return Study(design, options)

    def study(
        self,
        formula: str,
        data: Any,
        reserved: Iterable[Any] = (),
        states: dict[str, Any] | None = None,
    ) -> Study:
        """The study of a table in memory."""
        frame = Frame(data)
        recipe = self.recipe(formula, frame, reserved)
        if not self.smooth:
            return self.study_of(from_formula(recipe, frame, states))
        from modelavg.fitting.smooth import smooth_design

        return self.study_of(*smooth_design(recipe, frame, *self.smooth))

    def partitioned_study(self, formula: str, data: Any) -> Study:
        """The study of a Dask table."""
        from modelavg.data.partitioned.design import PartitionedDesign

        refused = {
            "A Cox model": self.family.is_survival,
            "smooth=": bool(self.smooth),
            "error_cov=": self.error_cov is not None,
            "refit='all'": self.options.refit == "all",
            f"method={self.options.method!r}": self.options.method in ("arm", "arms"),
        }
        for what in (what for what, asked in refused.items() if asked):
            raise InputError(
                f"{what} does not run on a Dask table. Use a table in memory, "
                "such as a sample of it."
            )
        recipe = self.recipe(formula, Frame(data._meta))
        return self.study_of(PartitionedDesign.of(recipe, data, self.folds))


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
    event: Any = None,
    entry: Any = None,
    strata: Any = None,
    error_cov: Any = None,
    smooth: str | None = None,
    varying: Iterable[str] | None = None,
    smooth_df: int | None = None,
    refit: str = "auto",
    dispersion: float | str = "auto",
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
        data: A pandas, polars, Arrow or Dask table, or a dict of columns.
        family: `"poisson"`, `"gaussian"`, `"binomial"` or `"cox"`.
        method: How the weights are chosen. `"auto"` is the family's default, or `"cv"` after
            heavy screening or with `folds`. An option that the method does not use is refused.
        candidates: `"auto"`, `"all"`, `"nested"`, a list of lists of terms, or a rule from
            `modelavg.candidates`.
        keep: Terms that every candidate has, beside the intercept.
        exposure: A column's name or an array. The mean count is proportional to it.
        offset: Likewise, added to the linear predictor.
        frequency: Likewise, the number of times that each row counts.
        trials: Likewise, the trials of which a binomial response counts the successes.
        event: Likewise, for Cox: 1 where the response is the time of an event, 0 where censored.
        entry: Likewise, for Cox: the time after which the row is at risk.
        strata: Likewise, for Cox: labels, each with a baseline hazard of its own. A list of
            columns stands for their combinations.
        error_cov: For Gaussian data: the variances of measurement errors by column, or a data
            frame of their covariances.
        smooth: For Gaussian data: a column whose effect is a smooth curve in every candidate.
        varying: Columns whose coefficients vary smoothly with that column.
        smooth_df: The curves' degrees of freedom. By default the data choose them.
        refit: `"auto"`, or `"all"` to refit every row of every candidate to convergence.
        dispersion: A number, or `"pearson"` for the full model's. It multiplies the penalty.
            `"auto"` is estimated for amounts, and under `method="auto"` for counts and trials.
            Otherwise it is 1.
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
    request, distributed = Request.read(**given), is_dask(data)
    with Job(threads, progress, "passes" if distributed else "fits"):
        return AveragedFit.of(
            (request.partitioned_study if distributed else request.study)(formula, data)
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
    event: Any = None,
    entry: Any = None,
    strata: Any = None,
    error_cov: Any = None,
    refit: str = "auto",
    dispersion: float | str = "auto",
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
    given = dict(locals())
    del given["X"], given["y"], given["factors"]
    request = Request.read(**given)
    with Job(threads, progress):
        return AveragedFit.of(
            request.study_of(from_arrays(request.family, X, y, request.beside, factors, error_cov))
        )
