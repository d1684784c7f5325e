"""A fit's record, with the study behind it for as long as that is at hand, and its tables."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from modelavg._lazy import lazy
from modelavg._types import Floats, Ints
from modelavg.candidates.sets import Models
from modelavg.errors import InputError, whole
from modelavg.fitting.fits import PRECISE, SHOWN
from modelavg.fitting.study import Study
from modelavg.inference.record import Record, inclusion
from modelavg.progress import Job
from modelavg.weights.registry import weigh
from modelavg.weights.weighting import Weighting

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Source:
    """What a record was found from. It holds the training rows."""

    study: Study
    weighting: Weighting


@dataclass(eq=False)
class Findings:
    """The tables here are those of `AveragedFit`, which documents them."""

    record: Record
    source: Source | None = None
    """None for a fit that was loaded, unpickled or pooled."""

    @classmethod
    def of(cls, study: Study, method: str) -> "Findings":
        """Apply a method."""
        weighting = weigh(study, method)
        return cls(Record.of(study, method, weighting), Source(study, weighting))

    def rows(self, needed_by: str) -> Source:
        """The source, for something that needs the rows."""
        if self.source is None:
            raise InputError(
                f"{needed_by} needs the training rows, which a loaded, "
                "unpickled or pooled fit does not hold. Fit again."
            )
        return self.source

    def job(self) -> Job:
        """A job with the fit's own threads and progress."""
        if self.source is None:
            return Job(None, None)
        settings = self.source.study.settings
        return Job(settings.threads, settings.progress)

    def _logliks(self, chosen: Ints) -> Floats:
        """The log-likelihoods of some candidates. Fits that were left approximate are finished."""
        if self.source is None:
            return self.record.loglik[chosen]
        found = self.source.weighting
        with self.job():
            return found.engine.loglik(found.finished(chosen, SHOWN).loss[chosen])

    @lazy
    def finished_record(self) -> Record:
        """The record, with every log-likelihood good enough to show."""
        return replace(self.record, loglik=self._logliks(np.arange(len(self.record.weights))))

    def coef(self) -> "pd.Series":
        """The averaged coefficients."""
        import pandas as pd

        predictor = self.record.predictor
        shown = predictor.shown
        return pd.Series(
            self.record.beta[shown].copy(), index=predictor.schema.columns[shown], name="coef"
        )

    def fixed_effects(self) -> dict[str, "pd.Series"]:
        """The averaged effect of each level."""
        import pandas as pd

        schema = self.record.predictor.schema
        beta = self.record.beta
        found: dict[str, pd.Series] = {}
        for effect, span in zip(schema.fixed, schema.fixed_spans, strict=True):
            baseline = 0.0 if found else beta[0]
            values = baseline + np.append(0.0, beta[span])
            found[effect.name] = pd.Series(values, index=effect.index(), name="effect")
        return found

    def inclusion(self) -> "pd.Series":
        """The summed weight of each term."""
        import pandas as pd

        record = self.record
        schema = record.predictor.schema
        return pd.Series(
            inclusion(schema, record.candidates, record.weights),
            index=schema.terms,
            name="inclusion",
        )

    def models(self) -> Models:
        """Each candidate's terms."""
        return Models(self.record.predictor.schema, self.record.candidates)

    def model_table(self, top: int | None) -> "pd.DataFrame":
        """The candidates, or the `top` heaviest."""
        import pandas as pd

        record = self.record
        order = np.argsort(-record.weights, kind="stable")
        if top is None:
            logliks = self.finished_record.loglik[order]
        else:
            order = order[: whole("top", top, 0)]
            logliks = self._logliks(order)
        models = self.models()
        columns = {
            "terms": [models[k] for k in order.tolist()],
            "weight": record.weights[order],
            "rank": record.rank[order].astype(int),
            "loglik": logliks,
            "penalty": record.penalties[order],
        }
        if record.scores is not None:
            columns["score"] = record.scores[order]
        columns |= {name: values[order] for name, values in record.own_parameters.items()}
        return pd.DataFrame(columns, index=order)

    def candidate_coefs(self) -> "pd.DataFrame":
        """Each candidate's own coefficients."""
        import pandas as pd

        found = self.rows("candidate_coefs()").weighting
        count = len(self.record.weights)
        with self.job():
            fits = found.finished(np.arange(count), PRECISE)
        predictor = self.record.predictor
        shown = predictor.shown
        named = found.engine.unscale(fits.coefs, len(predictor.schema.columns))
        coefs = np.where(fits.loss[:, None] < np.inf, named, np.nan)
        return pd.DataFrame(coefs[:count, shown], columns=predictor.schema.columns[shown])
