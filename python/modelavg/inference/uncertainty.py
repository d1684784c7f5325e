"""A fit's intervals, from its rows or from what was saved of the full model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from modelavg._types import Flags, Floats, Ints, PerRow
from modelavg.data.memory import in_memory
from modelavg.data.new_rows import Rows
from modelavg.errors import EstimationError, InputError, choice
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
        return cls(names, np.asarray, coefficient_gradients(len(names)), is_aliased)

    @classmethod
    def of_focus(cls, record: Record, estimate: Estimate, focus: object) -> "_Targets":
        target = Focus.read(focus, record.predictor)
        errors = [estimate.errors(own)[0] for _, own in coefficient_gradients(len(record.beta))]
        slope = target.slope(estimate.beta, np.concatenate(errors))
        return cls(
            names=[target.name],
            values=lambda beta: np.array([target.linear(beta)]),
            gradients=[(slice(0, 1), slope[None])],
            is_aliased=np.array([isinstance(focus, str) and slope[estimate.aliased].any()]),
            transform=target.transform,
            are_rows=not (isinstance(focus, str) or callable(focus)),
        )


@dataclass(eq=False)
class Uncertainty:
    """The full model is fitted when an interval is first asked for."""

    findings: Findings
    known: Estimate | str | None = None
    """The full model's estimate, or why there is none, once that has been found out."""

    def _full_model(self, needed_by: str) -> FullModel:
        return self.findings.rows(needed_by).study.full("An interval")

    def settle(self) -> Estimate | str:
        """The full model's estimate, or why there is none."""
        if self.known is None:
            try:
                with self.findings.job():
                    self.known = Estimate.of(self._full_model("An interval"))
            except EstimationError as refusal:
                self.known = str(refusal)
        return self.known

    def without_rows(self) -> "Uncertainty":
        """What can be kept without the rows."""
        known = self.settle()
        kept = known if isinstance(known, str) else known.without_rows()
        return Uncertainty(Findings(self.findings.finished_record), kept)

    def clusters(self, cluster: PerRow) -> Ints | None:
        """Each used row's cluster."""
        if cluster is None:
            return None
        design = self.findings.rows("cluster=").study.design
        return in_memory(design, "cluster=").groups(cluster, "cluster")

    def estimate(self, cluster: PerRow = None) -> Estimate:
        """The full model's estimate, clustered on request."""
        known = self.settle()
        clusters = self.clusters(cluster)
        if isinstance(known, str):
            raise EstimationError(known)
        if clusters is None:
            return known
        with self.findings.job():
            return known.clustered(self._full_model("cluster="), clusters)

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
        if cluster is not None and method != intervals.DEFAULT:
            raise InputError(
                f"method={method!r} has no clustered form. Use the default method, or bootstrap()."
            )
        link = record.predictor.family.link
        if exponentiate and focus is None and not link.has_ratios:
            raise InputError(
                f"Under the {link.name} link, exponentiated coefficients are no ratios."
            )
        estimate = self.estimate(cluster)
        if focus is None:
            targets = _Targets.coefficients(record, estimate)
        else:
            targets = _Targets.of_focus(record, estimate, focus)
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
        return table[record.predictor.family.shown] if focus is None else table

    def of_means(self, rows: Rows, level: float, cluster: PerRow) -> "pd.DataFrame":
        """Predicted means with their intervals."""
        import pandas as pd

        record = self.findings.record
        estimate = self.estimate(cluster)
        centres = rows.linear(estimate.beta)
        limits: Floats = np.zeros((2, len(rows)))
        for part in parts(len(rows), len(estimate.theta)):
            found = intervals.around_full_model(
                estimate, centres[part], rows.matrix(part), level, are_rows=True
            )
            limits[:, part] = found[1:]
        columns = {"mean": rows.linear(record.beta), "lower": limits[0], "upper": limits[1]}
        mean = record.predictor.family.link.mean
        return pd.DataFrame(
            {name: rows.spread(mean(eta)) for name, eta in columns.items()}, index=rows.index
        )
