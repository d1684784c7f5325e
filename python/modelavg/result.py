"""The result of a fit."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from modelavg._types import Floats, Ints, Label, PerRow, Table
from modelavg.candidates.sets import Models
from modelavg.data.frames import is_dask
from modelavg.errors import InputError, listing, not_on_dask
from modelavg.fitting.study import Study
from modelavg.inference.curves import smooth_curve
from modelavg.inference.findings import Findings
from modelavg.inference.intervals import check_level
from modelavg.inference.record import Record
from modelavg.inference.survival import survival_curves
from modelavg.inference.uncertainty import Uncertainty
from modelavg.progress import Job
from modelavg.weights.focused import Risks
from modelavg.weights.registry import METHODS, check_method, check_used, resolve

# Reports, files and the bootstrap need libraries that are slow to import, and a fit needs none.
if TYPE_CHECKING:
    import pandas as pd

    from modelavg.bootstrap import Bootstrap
    from modelavg.report.plots import Plots
    from modelavg.report.summary import Summary


class AveragedFit:
    """An average of candidate models. It is immutable, and holds its own copy of the rows."""

    _uncertainty: Uncertainty

    def __init__(self, uncertainty: Uncertainty) -> None:
        object.__setattr__(self, "_uncertainty", uncertainty)

    @classmethod
    def of(cls, study: Study, given: Iterable[str] | None = None) -> "AveragedFit":
        """Apply a study's method, which must use the options `given`: by default, all."""
        method = resolve(study, study.settings.method)
        check_used([method], study.settings.given() if given is None else given)
        return cls(Uncertainty(Findings.of(study, method)))

    @property
    def _findings(self) -> Findings:
        return self._uncertainty.findings

    @property
    def _record(self) -> Record:
        return self._uncertainty.findings.record

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("A fit cannot be changed. Use reweight(), or fit again.")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)

    def __reduce__(self) -> tuple[object, ...]:
        return AveragedFit, (self._uncertainty.without_rows(),)

    def __repr__(self) -> str:
        record = self._record
        size = f"{len(record.weights):,} candidates, {record.rows:,} rows"
        outcome = "" if record.success is None else f" for {record.success!r}"
        return f"<AveragedFit: {self.family}{outcome}, {record.method}, {size}>"

    def _repr_html_(self) -> str:
        return self.summary().to_html()

    @property
    def coef(self) -> "pd.Series":
        """The averaged coefficients, `Intercept` first. A model that omits a term counts as zero.
        With fixed effects, these are the regressors' alone."""
        return self._findings.coef()

    @property
    def fixed_effects(self) -> dict[str, "pd.Series"]:
        """For each factor after the formula's `|`, the averaged effect of each level.

        They are on the scale of the link. The first factor's include the intercept, and each
        other's are measured from its first level.
        """
        return self._findings.fixed_effects()

    @property
    def models(self) -> Models:
        """Each candidate's terms, as a tuple of names."""
        return self._findings.models()

    @property
    def weights(self) -> Floats:
        """Each candidate's weight."""
        return self._record.weights

    @property
    def penalties(self) -> Floats:
        """Each candidate's penalty under the method, with any dispersion; infinite if it
        is excluded.

        Under KL-MA with `refit="auto"`, those of candidates without weight are approximate.
        """
        return self._record.penalties

    @property
    def criterion(self) -> float:
        """The method's criterion at the weights. For KL-MA this is equation (8)."""
        return self._record.criterion

    @property
    def gap(self) -> float:
        """The duality gap of the weights; zero where they have a closed form."""
        return self._record.gap

    @property
    def method(self) -> str:
        """The name of the method used."""
        return self._record.method

    @property
    def family(self) -> str:
        """The name of the family."""
        return self._record.predictor.family.name

    @property
    def link(self) -> str:
        """The name of the link."""
        return self._record.predictor.family.link.name

    @property
    def theta(self) -> float | None:
        """The negative binomial's: as it was fixed, or the full model's estimate. It is infinite
        for counts that are not overdispersed. Candidates' own are in `model_table`."""
        return self._record.parameters.get("theta")

    @property
    def power(self) -> float | None:
        """Tweedie's."""
        return self._record.parameters.get("power")

    @property
    def success(self) -> Label | None:
        """The label whose probability is modelled, if the response had two labels; else None."""
        return self._record.success

    @property
    def inclusion(self) -> "pd.Series":
        """The summed weight of each term."""
        return self._findings.inclusion()

    @property
    def n_obs(self) -> int:
        """The number of rows used."""
        return self._record.rows

    @property
    def dropped(self) -> dict[str, int]:
        """The number of rows dropped for each reason."""
        return dict(self._record.dropped)

    @property
    def missing(self) -> dict[str, int]:
        """For each column with missing values, the number of rows that it lacks."""
        return dict(self._record.missing)

    @property
    def separated(self) -> Ints:
        """The positions in the input of the rows that are separated in some candidate."""
        return self._record.separated

    @property
    def aliased(self) -> tuple[str, ...]:
        """The columns that repeat others in some candidate, where their
        coefficient is zero."""
        return self._record.aliased

    @property
    def levels(self) -> dict[str, list[Label]]:
        """Each factor's levels, the baseline first."""
        encoder = self._record.predictor.schema.encoder
        return {name: list(levels) for name, levels in encoder.levels.items()} if encoder else {}

    @property
    def text_columns(self) -> list[str]:
        """The covariates that were text. Read them as text for `predict`, so that 007 is not 7."""
        encoder = self._record.predictor.schema.encoder
        return list(encoder.text) if encoder else []

    def model_table(self, top: int | None = None) -> "pd.DataFrame":
        """The candidates, or the `top` heaviest, with their weights and fits. The index is the
        position in `models`."""
        return self._findings.model_table(top)

    def candidate_coefs(self) -> "pd.DataFrame":
        """Each candidate's own coefficients, in the order of `models`; NaN if it has no fit."""
        return self._findings.candidate_coefs()

    def predict(
        self,
        data: Table,
        *,
        exposure: PerRow = None,
        offset: PerRow = None,
        rate: bool = False,
        interval: float | bool | None = None,
        cluster: PerRow = None,
    ) -> Table:
        """The mean of each row of `data`, in order; NaN where a row has a missing value.

        A pandas table gives a Series with its index, a Dask table a lazy one, and anything else
        an array. A Cox fit gives the hazard relative to the mean training covariates at offset 0.

        Args:
            data: A table, or for a fit from arrays an array.
            exposure: A column's name or an array. By default, the column that the fit used.
            offset: Likewise. It replaces the fit's `offset`, or else the formula's `offset()`.
            rate: Predict per unit of exposure.
            interval: A level, or True for 0.95. The result is then a frame with `mean`, `lower`
                and `upper`, by the default method of `conf_int`.
            cluster: As for `conf_int`.
        """
        record = self._record
        if isinstance(interval, bool | np.bool_):
            interval = 0.95 if interval else None
        if cluster is not None and interval is None:
            raise InputError("cluster= changes only the intervals. Pass interval= too.")
        if is_dask(data):
            if cluster is not None or not all(
                isinstance(v, str | None) for v in (exposure, offset)
            ):
                raise InputError(
                    "With a Dask table, exposure and offset are columns' names, "
                    "and there are no clusters."
                )
            if interval and record.predictor.schema.fixed:
                raise not_on_dask("An interval for a mean with fixed effects")
            # Without intervals, the workers need no full model.
            sent = self if interval else AveragedFit(Uncertainty(Findings(record), ""))
            own = partial(
                sent.predict, exposure=exposure, offset=offset, rate=rate, interval=interval
            )
            return data.map_partitions(own, meta=own(data._meta))
        if interval is None:
            return record.predictor.means(record.beta, data, exposure, offset, rate)
        rows = record.predictor.read(data, exposure, offset, rate)
        return self._uncertainty.of_means(rows, check_level(interval), cluster)

    def predict_survival(
        self, data: Table, times: PerRow = None, *, strata: PerRow = None, offset: PerRow = None
    ) -> "pd.DataFrame":
        """A Cox fit's survival curves: a row for each of `times`, by default the event times, and
        a column for each row of `data`. `strata` is by default the column that the fit used."""
        return survival_curves(self._record, data, times, strata=strata, offset=offset)

    def predict_smooth(
        self, values: PerRow = None, varying: str | None = None, level: float = 0.95
    ) -> "pd.DataFrame":
        """The smooth part at `values` of its column, by default over its range, with pointwise
        intervals: the intercept's curve, or the coefficient of the column `varying`."""
        return smooth_curve(self._uncertainty, values, varying, level)

    def conf_int(
        self,
        level: float = 0.95,
        method: str = "hjort-claeskens",
        cluster: PerRow = None,
        *,
        focus: object = None,
        exponentiate: bool = False,
    ) -> "pd.DataFrame":
        """A frame with the averaged `coef`, and `se`, `lower` and `upper`.

        The default interval is centred at the full model's estimate, not at the average. That is
        what makes it cover.

        Args:
            level: The confidence level.
            method: `"hjort-claeskens"`, or `"buckland"` or `"revised"`, which can undercover.
            cluster: A column's name or a label for each input row, or a list of two for two-way
                clusters. Rows of a cluster may be dependent. By default they are the fit's own.
            focus: One function in place of the coefficients: a coefficient's name, one row of
                data, or a function of the `coef` Series.
            exponentiate: Give rate, odds or hazard ratios.
        """
        return self._uncertainty.table(
            level, method, cluster, focus=focus, exponentiate=exponentiate
        )

    def bootstrap(
        self,
        n: int = 1000,
        seed: int = 0,
        cluster: PerRow = None,
        *,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> "Bootstrap":
        """Redo screening, fits and weights on `n` resamples of the rows, or of the clusters."""
        from modelavg.bootstrap import bootstrap

        study = self._findings.rows("bootstrap()").study
        settings = replace(study.settings, threads=threads or study.settings.threads)
        with Job(
            settings.threads, settings.progress if progress is None else progress, "resamples"
        ) as job:
            return bootstrap(study, self._record, n, seed, self._uncertainty.clusters(cluster), job)

    def reweight(
        self,
        method: str,
        *,
        dispersion: float | str | None = None,
        focus: object = None,
        method_options: Mapping[str, object] | None = None,
    ) -> "AveragedFit":
        """Another method's result from the same candidate fits. Other options stay as
        they were given.

        A named method is its paper's, so the default's scaling of the penalty does not carry over.
        """
        study = self._findings.rows("reweight()").study
        changed: dict[str, Any] = {"dispersion": dispersion, "focus": focus}
        changed = {name: value for name, value in changed.items() if value is not None}
        settings = replace(
            study.settings, method=method, method_options=method_options or {}, **changed
        )
        family = self._record.predictor.family
        family.check_dispersion(settings.dispersion)
        check_method(method, family)
        given = [name for name in settings.given() if name in changed]
        with self._findings.job():
            return AveragedFit.of(study.under(settings), given)

    def confidence_set(self, level: float = 0.95) -> "pd.DataFrame":
        """The fewest models that hold `level` of the weight, as rows of `model_table`."""
        if not METHODS[self.method].is_smoothed:
            suited = listing(name for name, method in METHODS.items() if method.is_smoothed)
            raise InputError(
                f"Weights by {self.method!r} are not shares of the evidence. "
                f"Use reweight() with one of {suited}."
            )
        held = np.sort(self.weights)[::-1].cumsum()
        return self.model_table(int(held.searchsorted(check_level(level) - 1e-12)) + 1)

    def score_forms(self, focus: object = None) -> "pd.Series":
        """The estimated risk of each smooth weight form for a focus, up to a constant; the best
        first. This is equation (42) of Wang, Zhang and Zou (2009)."""
        import pandas as pd

        study = self._findings.rows("score_forms()").study
        with self._findings.job():
            risks = Risks(study, study.settings.focus if focus is None else focus)
        return pd.Series(risks.score_forms(), name="risk").sort_values()

    def summary(self, level: float = 0.95, top: int = 10, max_rows: int | None = 50) -> "Summary":
        """The report: it prints as text, and converts to HTML, Markdown, LaTeX and data frames.

        It shows the `top` heaviest models, and the `max_rows` coefficients of greatest inclusion.
        """
        from modelavg.report.summary import summarise

        return summarise(self._uncertainty, level, top, max_rows)

    @property
    def plot(self) -> "Plots":
        """Plots, such as `fit.plot.models()`. They need matplotlib."""
        from modelavg.report.plots import Plots

        return Plots(self._uncertainty)

    def save(self, path: str | PathLike[str]) -> None:
        """Write JSON that `modelavg.load` reads. It holds none of the training rows.

        It does hold the levels and knots, and a Cox fit's baseline hazard with its event times.
        """
        from modelavg import storage

        kept = self._uncertainty.without_rows()
        storage.write(kept.findings.record, kept.settle(), path)
