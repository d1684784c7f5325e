"""A fit's intervals, from its rows or from what was saved of the full model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from modelavg import limits
from modelavg._gradients import Gradients
from modelavg._lazy import lazy
from modelavg._types import Flags, Floats, Ints, PerRow
from modelavg.data.clusters import read_clusters
from modelavg.data.design import count_groups
from modelavg.data.new_rows import Rows
from modelavg.errors import EstimationError, InputError, LimitError, choice
from modelavg.fitting.focus import Focus
from modelavg.fitting.full_model import FullModel
from modelavg.inference import intervals
from modelavg.inference.estimate import Estimate, coefficient_gradients, parts
from modelavg.inference.findings import Findings
from modelavg.inference.record import Record

if TYPE_CHECKING:
    import pandas as pd

_STEP = 1e-6
"""That of the central difference by which a standard error is transformed."""


class _Targets(NamedTuple):
    """The functions of the coefficients that a table of intervals has a row for."""

    names: list[str]
    values: Callable[[Floats], Floats]
    """At some coefficients, before any transform."""
    gradients: Iterable[tuple[slice, Floats]]
    """In parts."""
    is_aliased: Flags
    transform: Callable[[Floats], Floats] = np.asarray
    are_rows: bool = False

    @classmethod
    def coefficients(cls, record: Record, estimate: Estimate) -> "_Targets":
        names = list(record.predictor.schema.columns)
        is_aliased = np.isin(np.arange(len(names)), estimate.aliased)
        count = len(names)
        return cls(
            names, lambda beta: beta[:count], coefficient_gradients(count, count), is_aliased
        )

    @classmethod
    def of_focus(cls, record: Record, estimate: Estimate, target: Focus) -> "_Targets":
        width = len(estimate.theta)
        gradients = coefficient_gradients(len(record.predictor.schema.columns), width)
        errors = [estimate.errors(own)[0] for _, own in gradients]
        slope = target.slope(estimate.beta, np.concatenate(errors))[:width]
        is_coefficient = target.gradient is not None and not target.is_row
        return cls(
            names=[target.name],
            values=lambda beta: np.array([target.linear(beta)]),
            gradients=[(slice(0, 1), slope[None])],
            is_aliased=np.array([is_coefficient and slope[estimate.aliased].any()]),
            transform=target.transform,
            are_rows=target.is_row,
        )


@dataclass(eq=False)
class Uncertainty:
    """The full model is fitted when an interval is first asked for."""

    findings: Findings
    known: Estimate | str | None = None
    """The full model's estimate of the named coefficients, or why there is none, once that has been
    found out. It is not clustered while the rows are at hand."""

    def _full_model(self, needed_by: str) -> FullModel:
        return self.findings.rows(needed_by).study.full("An interval")

    def settle(self) -> Estimate | str:
        """The full model's estimate, or why there is none."""
        if self.known is None:
            try:
                with self.findings.job():
                    full = self._full_model("An interval")
                    self.known = Estimate.of(full, len(full.schema.columns))
            except EstimationError as refusal:
                self.known = str(refusal)
        return self.known

    def without_rows(self) -> "Uncertainty":
        """What can be kept without the rows."""
        known = self.settle()
        with self.findings.job():
            kept = known if isinstance(known, str) else self.estimate().without_rows()
        return Uncertainty(Findings(self.findings.finished_record), kept)

    def clusters(self, cluster: PerRow) -> list[Ints]:
        """Each used row's cluster, in each way of clustering: as given, or else the fit's own."""
        if cluster is None and self.findings.source is None:
            return []
        design = self.findings.rows("cluster=").study.design
        ways = design.clusters if cluster is None else read_clusters(design, cluster)
        return [design.codes(way) for way in ways.values()]

    def _clustered(self, estimate: Estimate | str, cluster: PerRow) -> Estimate:
        ways = self.clusters(cluster)
        if isinstance(estimate, str):
            raise EstimationError(estimate)
        if not ways:
            return estimate
        with self.findings.job():
            return estimate.clustered(self._full_model("cluster="), ways)

    @lazy
    def _under_own_clusters(self) -> Estimate:
        return self._clustered(self.settle(), None)

    @lazy
    def _of_all_columns(self) -> Estimate:
        with self.findings.job():
            full = self._full_model("An interval")
            return Estimate.of(full, full.schema.width)

    def estimate(self, cluster: PerRow = None) -> Estimate:
        """The full model's estimate of the named coefficients."""
        names = cluster if isinstance(cluster, list) else [cluster]
        are_names = all(isinstance(name, str) for name in names)
        if cluster is None or (
            names and are_names and names == list(self.findings.record.clusters)
        ):
            return self._under_own_clusters
        return self._clustered(self.settle(), cluster)

    def _is_clustered(self, cluster: PerRow) -> bool:
        return cluster is not None or bool(self.findings.record.clusters)

    def _with_effects(self, cluster: PerRow) -> Estimate:
        """The same of all coefficients, which the interval of a row's mean needs."""
        schema = self.findings.record.predictor.schema
        if not schema.fixed:
            return self.estimate(cluster)
        # What it takes, each level's mean covariates, would give the rows of small levels away.
        if self.findings.source is None:
            raise InputError(
                "With fixed effects, an interval for a mean needs the training rows, which a "
                "loaded fit does not hold. Predict it in Python, from the fit itself."
            )
        if self._is_clustered(cluster):
            clusters = max(map(count_groups, self.clusters(cluster)))
            if schema.width > limits.MODEL_COLUMNS or clusters * schema.width > limits.COEFFICIENTS:
                raise LimitError(
                    f"A clustered interval for a mean needs the covariance of all {schema.width:,} "
                    f"effects and coefficients over {clusters:,} clusters, which is too large. "
                    "For such intervals, use a fit without cluster=."
                )
        return self._clustered(self._of_all_columns, cluster)

    def _limits(self, estimate: Estimate, targets: _Targets, method: str, level: float) -> Floats:
        """Rows of standard errors, lower and upper limits."""
        record = self.findings.record
        if method == intervals.DEFAULT:
            centres = targets.values(estimate.beta)
            return np.hstack(
                [
                    intervals.around_full_model(
                        estimate, centres[part], own, level, targets.are_rows
                    )
                    for part, own in targets.gradients
                ]
            )
        if not len(record.weights):
            raise InputError(
                f"method={method!r} needs candidates' weights, which {record.method!r} has not."
            )
        found = self.findings.rows(f"method={method!r}").weighting
        with self.findings.job():
            return intervals.around_average(
                found,
                record.dispersion,
                targets.values,
                targets.gradients,
                method == "revised",
                level,
            )

    def table(
        self,
        level: float,
        method: str = intervals.DEFAULT,
        cluster: PerRow = None,
        *,
        focus: object = None,
        exponentiate: bool = False,
    ) -> "pd.DataFrame":
        """See `AveragedFit.conf_int`."""
        import pandas as pd

        record = self.findings.record
        choice("method", method, intervals.METHODS)
        intervals.check_level(level)
        if self._is_clustered(cluster) and method != intervals.DEFAULT:
            raise InputError(
                f"method={method!r} has no clustered form. Use the default method, or bootstrap()."
            )
        link = record.predictor.family.link
        if exponentiate and focus is None and not link.has_ratios:
            raise InputError(
                f"Under the {link.name} link, exponentiated coefficients are no ratios."
            )
        target = None if focus is None else Focus.read(focus, record.predictor)
        is_row = target is not None and target.is_row
        estimate = self._with_effects(cluster) if is_row else self.estimate(cluster)
        if target is None:
            targets = _Targets.coefficients(record, estimate)
        else:
            targets = _Targets.of_focus(record, estimate, target)
        errors, lower, upper = self._limits(estimate, targets, method, level)

        def shown(values: Floats) -> Floats:
            return np.exp(targets.transform(values)) if exponentiate else targets.transform(values)

        average = targets.values(record.beta)
        with np.errstate(over="ignore", invalid="ignore"):
            if exponentiate or targets.transform is not np.asarray:
                errors = errors * (shown(average + _STEP) - shown(average - _STEP)) / (2 * _STEP)
            columns = {
                "coef": shown(average),
                "se": errors,
                "lower": shown(lower),
                "upper": shown(upper),
            }
        table = pd.DataFrame(columns, index=targets.names)
        table.loc[targets.is_aliased, ["se", "lower", "upper"]] = np.nan
        return table[record.predictor.shown] if focus is None else table

    def of_means(self, rows: Rows, level: float, cluster: PerRow) -> "pd.DataFrame":
        """Predicted means with their intervals."""
        import pandas as pd

        record = self.findings.record
        estimate = self._with_effects(cluster)
        centres = rows.linear(estimate.beta)
        encode: Callable[[slice], Gradients] = rows.matrix
        width = len(estimate.theta)
        if record.predictor.schema.fixed and not self._is_clustered(cluster):
            encode = rows.sparse_matrix
            width = len(estimate.model.blocks.rest)
        bounds: Floats = np.zeros((2, len(rows)))
        for part in parts(len(rows), width):
            found = intervals.around_full_model(
                estimate, centres[part], encode(part), level, are_rows=True
            )
            bounds[:, part] = found[1:]
        columns = {"mean": rows.linear(record.beta), "lower": bounds[0], "upper": bounds[1]}
        mean = record.predictor.family.link.mean
        return pd.DataFrame(
            {name: rows.spread(mean(eta)) for name, eta in columns.items()}, index=rows.index
        )
