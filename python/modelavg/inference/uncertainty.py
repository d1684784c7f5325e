"""A fit's intervals, from its rows or from what was saved of the full model."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.errors import EstimationError, InputError, choice
from modelavg.fitting.fits import SHOWN
from modelavg.fitting.focus import Focus
from modelavg.fitting.predictor import Rows
from modelavg.fitting.study import Study
from modelavg.inference import intervals
from modelavg.inference.estimate import Estimate, coefficient_gradients, parts
from modelavg.inference.record import Record
from modelavg.progress import Job
from modelavg.weights.weighting import Weighting

if TYPE_CHECKING:
    import pandas as pd


@dataclass(eq=False)
class Uncertainty:
    """What lies behind a record."""

    record: Record
    source: tuple[Study, Weighting] | None
    """None for a fit that was loaded or unpickled."""
    known: Estimate | str | None = None
    """The full model's estimate, or why there is none, once that has been found out."""

    def rows(self, purpose: str) -> tuple[Study, Weighting]:
        """The study and its weighting, for something that needs the rows."""
        if self.source is None:
            raise InputError(
                f"{purpose} needs the training rows, which a loaded, "
                "unpickled or pooled fit does not hold. Fit again."
            )
        return self.source

    def job(self) -> Job:
        """A job with the fit's own threads and progress."""
        options = self.source[0].options if self.source else None
        return Job(options.threads, options.progress) if options else Job(None, None)

    def settle(self) -> Estimate | str:
        """The full model's estimate, or why there is none."""
        if self.known is None:
            try:
                with self.job():
                    self.known = Estimate.of(self.rows("An interval")[0].full("An interval"))
            except EstimationError as refusal:
                self.known = str(refusal)
        return self.known

    def logliks(self, chosen: Ints) -> Floats:
        """The log-likelihoods of some candidates. Fits that were left loose are finished first."""
        if self.source is None:
            return self.record.loglik[chosen]
        with self.job():
            found = self.source[1]
            return found.engine.loglik(found.finished(chosen, SHOWN).loss[chosen])

    @lazy
    def finished_record(self) -> Record:
        """The record, with every log-likelihood good enough to show."""
        return replace(self.record, loglik=self.logliks(np.arange(len(self.record.weights))))

    def without_rows(self) -> "Uncertainty":
        """What can be kept without the rows."""
        known = self.settle()
        return Uncertainty(
            self.finished_record, None, known if isinstance(known, str) else known.without_rows()
        )

    def clusters(self, cluster: Any) -> Ints | None:
        """Each used row's cluster."""
        return (
            None
            if cluster is None
            else self.rows("cluster=")[0].design.in_memory("cluster=").groups(cluster, "cluster")
        )

    def estimate(self, cluster: Any = None) -> Estimate:
        """The full model's estimate, clustered on request."""
        known, clusters = self.settle(), self.clusters(cluster)
        if isinstance(known, str):
            raise EstimationError(known)
        with self.job():
            return (
                known
                if clusters is None
                else known.clustered(self.rows("cluster=")[0].full("An interval"), clusters)
            )

    def table(
        self, level: float, method: str, cluster: Any, focus: Any, exponentiate: bool
    ) -> "pd.DataFrame":
        """See `AveragedFit.conf_int`."""
        import pandas as pd

        record, default = (
            self.record,
            choice("method", method, intervals.METHODS) == intervals.METHODS[0],
        )
        intervals.check_level(level)
        if cluster is not None and not default:
            raise InputError(
                f"method={method!r} has no clustered form. Use the default method, or bootstrap()."
            )
        estimate, names = self.estimate(cluster), list(record.predictor.schema.columns)
        target, gradients = None, coefficient_gradients(len(names))
        is_aliased = np.isin(np.arange(len(names)), estimate.aliased)
        if focus is not None:
            target = Focus.read(focus, record.predictor)
            errors = np.concatenate([estimate.errors(own)[0] for _, own in gradients])
            slope = target.slope(estimate.beta, errors)
            gradients, names = iter([(slice(0, 1), slope[None])]), [target.name]
            is_aliased = np.array([isinstance(focus, str) and slope[is_aliased].any()])
        transform = target.transform if target else np.asarray

        def values(beta: Floats) -> Floats:
            return np.array([target.linear(beta)]) if target else beta

        if default:
            centres = values(estimate.beta)
            are_rows = not (focus is None or isinstance(focus, str) or callable(focus))
            errors, lower, upper = np.hstack(
                [
                    intervals.around_full_model(estimate, centres[part], own, level, are_rows)
                    for part, own in gradients
                ]
            )
        elif not len(record.weights):
            raise InputError(
                f"method={method!r} needs candidates' weights, which {record.method!r} has not."
            )
        else:
            with self.job():
                found = self.rows(f"method={method!r}")[1]
                errors, lower, upper = intervals.around_average(
                    found, record.dispersion, values, gradients, method == "revised", level
                )
        with np.errstate(over="ignore", invalid="ignore"):
            outer = (lambda x: np.exp(transform(x))) if exponentiate else transform
            centre = values(record.beta)
            if outer is not np.asarray:
                errors = errors * (outer(centre + 1e-6) - outer(centre - 1e-6)) / 2e-6
            table = pd.DataFrame(
                {"coef": outer(centre), "se": errors, "lower": outer(lower), "upper": outer(upper)},
                index=names,
            )
        table.loc[is_aliased, ["se", "lower", "upper"]] = np.nan
        return table if focus is not None else table[record.predictor.family.public]

    def of_means(self, rows: Rows, level: float, cluster: Any) -> "pd.DataFrame":
        """Predicted means with their intervals."""
        import pandas as pd

        estimate, mean = self.estimate(cluster), self.record.predictor.family.mean
        centres = rows.linear(estimate.beta)
        limits: Floats = np.zeros((2, len(rows)))
        for part in parts(len(rows), len(estimate.theta)):
            limits[:, part] = intervals.around_full_model(
                estimate, centres[part], rows.matrix(part), level, are_rows=True
            )[1:]
        columns = {"mean": rows.linear(self.record.beta), "lower": limits[0], "upper": limits[1]}
        return pd.DataFrame(
            {name: rows.spread(mean(eta)) for name, eta in columns.items()}, index=rows.index
        )
