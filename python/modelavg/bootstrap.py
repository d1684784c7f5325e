"""The bootstrap of Zou et al. (2022, section 5): each resample redoes screening, fits
and weights."""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from modelavg._types import Flags, Floats, Ints, Label
from modelavg.data.design import count_groups
from modelavg.data.memory import in_memory
from modelavg.errors import EstimationError, ModelAvgError, whole
from modelavg.fitting.study import Study
from modelavg.inference.intervals import check_level
from modelavg.inference.record import Record, inclusion
from modelavg.inference.resampling import repeat
from modelavg.progress import Job
from modelavg.report import plots
from modelavg.weights.registry import weigh

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes


def draw_frequency(base: Floats, ways: list[Ints], rng: np.random.Generator) -> Floats:
    """How often each row occurs in one resample of the observations, or of the clusters.

    Two ways of clustering are resampled apart, and a row's counts multiply (Owen 2007).
    """
    for clusters in ways:
        count = count_groups(clusters)
        base = base * np.bincount(rng.integers(count, size=count), minlength=count)[clusters]
    if ways:
        return base
    if base.max() == base.min() == 1:
        return np.bincount(rng.integers(len(base), size=len(base)), minlength=len(base)).astype(
            np.float64
        )
    return rng.multinomial(round(base.sum()), base / base.sum()).astype(np.float64)


@dataclass(frozen=True, eq=False)
class Bootstrap:
    """The draws, and what follows from them. A resample that could not be fitted is a
    row of NaN."""

    coef: "pd.Series"
    """The original fit's coefficients."""
    draws: "pd.DataFrame"
    """A row of coefficients for each resample."""
    selected: "pd.Series"
    """The share of resamples in which each term had weight."""
    n_separated: int
    """Resamples in which some candidate was separated, and was completed."""
    n_lost_level: int
    """Resamples that lacked a level, or any other direction, which was filled in."""
    failures: dict[str, int]
    """The number of resamples that could not be fitted, for each reason."""
    success: Label | None
    """See `AveragedFit.success`."""
    _scale: str
    _recipe: tuple[Floats, list[Ints], int]

    @property
    def se(self) -> "pd.Series":
        """The standard deviation of the draws."""
        return self.draws.std().rename("se")

    @property
    def p_values(self) -> "pd.Series":
        """Twice the smaller tail around zero. A draw of exactly zero counts towards both tails."""
        tails = np.minimum((self.draws <= 0).sum(), (self.draws >= 0).sum())
        return np.minimum(2 * tails / self.draws.count(), 1.0).rename("p_value")

    def conf_int(self, level: float = 0.95) -> "pd.DataFrame":
        """Percentile intervals, with the columns of `AveragedFit.conf_int`."""
        tail = (1 - check_level(level)) / 2
        limits = {"lower": self.draws.quantile(tail), "upper": self.draws.quantile(1 - tail)}
        return self.coef.to_frame().assign(se=self.se, **limits)

    def frequency(self, draw: int) -> Floats:
        """How often each used row occurred in one resample."""
        base, clusters, seed = self._recipe
        return draw_frequency(
            base, clusters, np.random.default_rng([seed, range(len(self.draws))[draw]])
        )

    def plot(self, column: str | list[str] | None = None, ax: "Axes | None" = None) -> "Axes":
        """The distribution of some coefficients, by default the first 20. Returns the Axes."""
        return plots.bootstrap(
            self.coef, self.draws, plots.outcome(self._scale, self.success), column, ax
        )

    def __repr__(self) -> str:
        failed = sum(self.failures.values())
        counts = f"{self.n_separated} separated, {self.n_lost_level} lost a level, {failed} failed"
        table = self.conf_int().assign(p_value=self.p_values)
        outcome = "" if self.success is None else f" for the {self._scale} of {self.success!r}"
        title = f"Bootstrap of {len(self.draws):,} resamples{outcome} ({counts})"
        return f"{title}\n{table.to_string(max_rows=60)}"


@dataclass(frozen=True)
class _Draw:
    """What is kept of one resample."""

    beta: Floats
    had_weight: Flags
    """For each term."""
    was_separated: bool
    lost_level: bool


def bootstrap(
    study: Study, record: Record, count: int, seed: int, clusters: list[Ints], job: Job
) -> Bootstrap:
    """Redo the whole of a fit on `count` resamples."""
    import pandas as pd

    design = in_memory(study.design, "bootstrap()")
    schema = design.schema
    base = design.frequency
    if not clusters:
        design.require_whole(
            "frequency", "Resampling observations needs whole frequencies. Pass cluster=."
        )

    shown = record.predictor.shown

    def one(rng: np.random.Generator) -> _Draw | str:
        resampled = design.with_frequency(draw_frequency(base, clusters, rng))
        try:
            found = weigh(study.resample(resampled), record.method)
        except ModelAvgError as error:
            return str(error)
        return _Draw(
            beta=found.coefficients()[shown].copy(),
            had_weight=inclusion(schema, found.candidates, found.weights) > 0,
            was_separated=len(found.fits.separated) > 0,
            lost_level=found.fits.has_unseen,
        )

    results = repeat(one, whole("n", count, 2), seed, job)
    fitted = [result for result in results if not isinstance(result, str)]
    failures = dict(Counter(result for result in results if isinstance(result, str)))
    if len(fitted) < 2:
        raise EstimationError(f"The resamples could not be fitted: {next(iter(failures))}")
    if failures:
        warnings.warn(
            f"{count - len(fitted)} of {count} resamples could not be fitted: see .failures.",
            stacklevel=3,
        )
    blank = np.full(len(schema.columns[shown]), np.nan)
    draws = np.array([blank if isinstance(result, str) else result.beta for result in results])
    selected = np.mean([draw.had_weight for draw in fitted], axis=0)
    return Bootstrap(
        coef=pd.Series(record.beta[shown].copy(), index=schema.columns[shown], name="coef"),
        draws=pd.DataFrame(draws, columns=schema.columns[shown]),
        selected=pd.Series(selected, index=schema.terms, name="selected"),
        n_separated=sum(draw.was_separated for draw in fitted),
        n_lost_level=sum(draw.lost_level for draw in fitted),
        failures=failures,
        success=record.success,
        _scale=study.likelihood.link.scale,
        _recipe=(base, clusters, seed),
    )
