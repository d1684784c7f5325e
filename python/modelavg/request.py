"""From the options of `fit` and a table to a study."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from modelavg._types import PerRow, Table
from modelavg.candidates.sets import check_fixed_effects
from modelavg.data.build import Recipe, from_arrays, from_formula
from modelavg.data.clusters import read_clusters
from modelavg.data.design import Design
from modelavg.data.formula import read_formula
from modelavg.data.frames import Frame
from modelavg.data.idioms import check_expression
from modelavg.data.schema import Schema
from modelavg.data.transforms import State
from modelavg.errors import InputError, not_on_dask, unknown
from modelavg.fitting.free_parameter import with_estimated_parameter
from modelavg.fitting.incidental import check_incidental_bias
from modelavg.fitting.regression import Regression
from modelavg.fitting.settings import Settings, read_rule
from modelavg.fitting.smooth import SmoothPart, smooth_design
from modelavg.fitting.study import Study, default_rule
from modelavg.likelihoods import check_options, choose_family
from modelavg.likelihoods.base import Likelihood
from modelavg.options import OPTIONS, Takes, taking
from modelavg.weights.registry import METHODS, check_method, check_used

_ROW_DATA = [name for name, option in OPTIONS.items() if option.is_row_data]
_NAMING_COLUMNS = taking(Takes.NUMBERS, Takes.LABELS, Takes.COMBINED_LABELS)
_SMOOTH = ("smooth", "varying", "smooth_df")
_AS_GIVEN = {own.name for own in fields(Settings)} - {"smooth", "method_options"}
"""The settings that are the options of the same name."""


@dataclass(frozen=True)
class Request:
    """The options of `fit`, checked as far as they can be before any row is read."""

    family: Likelihood
    settings: Settings
    given: Mapping[str, Any]
    """The options that are not None, as the user passed them."""
    allows_fractions: bool = False
    """Whether frequencies and counts may be fractional, as scikit-learn requires."""

    @classmethod
    def read(cls, options: Mapping[str, Any]) -> "Request":
        """From the keywords of `fit`."""
        for name in options.keys() - OPTIONS.keys():
            raise unknown("option", name, OPTIONS)
        given = {name: value for name, value in options.items() if value is not None}
        settings = Settings(
            rule=read_rule(options.get("candidates", "auto")),
            method_options=options.get("method_options") or {},
            **{name: options[name] for name in _AS_GIVEN & options.keys()},
        )
        family = choose_family(options.get("family", "poisson"), given)
        family.check_dispersion(settings.dispersion)
        check_method(settings.method, family)
        if settings.method != "auto":
            check_used([settings.method], settings.given())
        check_options(family, given)
        return cls(family, settings, given)

    @property
    def has_smooth_part(self) -> bool:
        """Whether any option asks for one."""
        return any(name in self.given for name in _SMOOTH)

    @property
    def _row_options(self) -> dict[str, PerRow]:
        return {name: self.given[name] for name in _ROW_DATA if name in self.given}

    def recipe(self, formula: str, frame: Frame, reserved: Iterable[PerRow] = ()) -> Recipe:
        """A dot in the formula leaves out row labels, and the columns that options name."""
        left_out = set(frame.row_labels)
        for value in (*map(self.given.get, _NAMING_COLUMNS), *reserved):
            # A Series is taken for the column of its name.
            left_out.update(frame.columns_named(getattr(value, "name", value)))
        parsed = read_formula(formula, frame.names, left_out)
        functions = self.given.get("functions", {})
        if not isinstance(functions, Mapping):
            raise InputError("functions must be a dict by name, such as {'cbrt': np.cbrt}.")
        functions = dict(functions)
        for source in parsed.sources():
            if not source.is_column:
                check_expression(source.text, functions, frame)
        self.family.check_intercept(parsed.has_intercept)
        if parsed.fixed:
            self.family.check_fixed_effects()
        return Recipe(self.family, parsed, self._row_options, functions, self._check_size)

    def _kept(self, schema: Schema) -> list[int]:
        return schema.find(self.given["keep"], "keep") if "keep" in self.given else []

    def _check_size(self, schema: Schema, observations: float) -> None:
        for effect in schema.fixed:
            if effect.levels >= observations:
                raise InputError(
                    f"The fixed effect {effect.name!r} has a level for each row, which leaves "
                    "nothing to explain. A number goes before the |, and a row's own label nowhere."
                )
        check_fixed_effects(schema, 1, 1)
        rule = self.settings.rule or default_rule(schema, schema.with_parents(self._kept(schema)))
        rule.check_columns(schema, observations)

    def _study_of(self, design: Design, smooth: SmoothPart | None = None) -> Study:
        settings = self.settings
        if not self.allows_fractions:
            self.family.check_whole(design)
        if "cluster" in self.given:
            design = replace(design, clusters=read_clusters(design, self.given["cluster"]))
        keep = self._kept(design.schema)
        if smooth is not None:
            keep = [*range(smooth.term_count), *keep]
            settings = replace(settings, smooth=smooth)
        regression = Regression.of(design, self.family, tuple(design.schema.with_parents(keep)))
        if "folds" in self.given:
            settings = replace(settings, folds=design.groups(self.given["folds"], "folds"))
        study = Study(with_estimated_parameter(regression), settings)
        check_incidental_bias(study)
        return study

    def study(
        self,
        formula: str,
        data: Table,
        reserved: Iterable[PerRow] = (),
        states: dict[str, State] | None = None,
    ) -> Study:
        """The study of a table in memory. `states` are what its splines have already learned."""
        frame = Frame(data)
        recipe = self.recipe(formula, frame, reserved)
        if not self.has_smooth_part:
            return self._study_of(from_formula(recipe, frame, states))
        by, varying, size = map(self.given.get, _SMOOTH)
        return self._study_of(*smooth_design(recipe, self.family, frame, by, varying, size))

    def array_study(self, x: Table, y: PerRow, factors: Iterable[int] | None) -> Study:
        """The study of arrays."""
        return self._study_of(from_arrays(self.family, x, y, self._row_options, factors))

    def partitioned_study(self, formula: str, data: Table) -> Study:
        """The study of a Dask table."""
        # This needs Dask, which is optional.
        from modelavg.data.partitioned.design import PartitionedDesign

        method = self.settings.method
        if (what := self.family.needs_memory) is not None:
            raise not_on_dask(what)
        if self.has_smooth_part:
            raise not_on_dask("smooth=")
        if self.settings.refit == "all":
            raise not_on_dask("refit='all'")
        if method != "auto" and METHODS[method].needs_memory:
            raise not_on_dask(f"method={method!r}")
        recipe = self.recipe(formula, Frame(data._meta))
        folds, cluster = map(self.given.get, ("folds", "cluster"))
        return self._study_of(PartitionedDesign.of(recipe, data, folds, cluster))
