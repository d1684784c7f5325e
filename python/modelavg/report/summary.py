"""A fit's summary, as tables that each format lays out. `facts` has what it says in words."""

from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from modelavg.errors import EstimationError, whole
from modelavg.inference.uncertainty import Uncertainty
from modelavg.report import facts, formats
from modelavg.report.formats import Table

if TYPE_CHECKING:
    import pandas as pd

_LONGEST_MODEL = 160
"""Characters in a model's terms, beyond which the terms are written as numbers."""
_MOST_RUNS = 16
"""Runs of such numbers that are shown, which fill about a line."""


def _number(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:.4f}" if 0.01 <= abs(value) < 1e5 else f"{value:.3g}"


def _runs(numbers: list[int]) -> str:
    """Ascending numbers as runs, such as "1-4, 9"."""
    runs = [list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    shown = ", ".join(
        f"{run[0][1]}-{run[-1][1]}" if len(run) > 1 else f"{run[0][1]}" for run in runs[:_MOST_RUNS]
    )
    rest = sum(map(len, runs[_MOST_RUNS:]))
    return f"{shown} and {rest:,} more" if rest else shown


@dataclass(frozen=True, eq=False)
class Summary:
    """A fit's report. The data frames are whole, whereas the formats show what fits a page."""

    title: str
    facts: "pd.Series"
    coefficients: "pd.DataFrame"
    models: "pd.DataFrame"
    notes: list[str]
    _level: float
    _max_rows: int | None
    _numbers: dict[str, int]
    """The number of each term, and of each column's term."""

    def _coefficient_table(self, numbered: bool) -> Table:
        shown = self.coefficients
        hidden = 0
        if self._max_rows is not None and len(shown) > self._max_rows:
            kept = np.sort(
                np.argsort(-shown["inclusion"].to_numpy(), kind="stable")[: self._max_rows]
            )
            hidden = len(shown) - self._max_rows
            shown = shown.iloc[kept]
        share = f"{100 * self._level:g}%"
        heads = [f"{name} {share}" if name in ("lower", "upper") else name for name in shown]
        rows = [
            [str(name), *map(_number, row[:-1]), f"{row[-1]:.3f}"]
            for name, *row in shown.itertuples()
        ]
        if numbered:
            heads = [*heads, "term"]
            rows = [[*row, str(self._numbers[row[0]] or "")] for row in rows]
        caption = "Coefficients"
        if hidden:
            caption += f" ({hidden:,} more of lower inclusion are not shown)"
        return Table(caption, ["", *heads], rows, "l" + "r" * len(heads))

    def _model_table(self, numbered: bool) -> Table:
        rows = []
        for model in self.models.itertuples():
            terms = (
                _runs([self._numbers[term] for term in model.terms])
                if numbered
                else " + ".join(model.terms)
            )
            weight = f"{model.weight:.4f}" if model.weight >= 1e-4 else f"{model.weight:.1e}"
            rows.append(
                [
                    weight,
                    f"{model.rank}",
                    f"{model.loglik:.2f}",
                    f"{model.penalty:.3f}",
                    terms or "(no terms)",
                ]
            )
        return Table(
            "Heaviest models",
            ["weight", "rank", "loglik", "penalty", "terms, by number" if numbered else "terms"],
            rows,
            "rrrrl",
        )

    def _tables(self) -> list[Table]:
        # Long lists of names all look alike, so those models are written with the terms' numbers.
        numbered = any(len(" + ".join(terms)) > _LONGEST_MODEL for terms in self.models["terms"])
        lines = [[str(name), str(fact)] for name, fact in self.facts.items()]
        tables = [Table("", [], lines, "ll"), self._coefficient_table(numbered)]
        if len(self.models):
            tables.append(self._model_table(numbered))
        return tables

    def to_text(self) -> str:
        """Plain text."""
        return formats.text(self.title, self._tables(), self.notes)

    def to_html(self) -> str:
        """An HTML fragment."""
        return formats.html(self.title, self._tables(), self.notes)

    def to_markdown(self) -> str:
        """Markdown with pipe tables."""
        return formats.markdown(self.title, self._tables(), self.notes)

    def to_latex(self) -> str:
        """A LaTeX fragment. It needs booktabs, and longtable if a table outgrows a page."""
        return formats.latex(self.title, self._tables(), self.notes)

    def __contains__(self, text: str) -> bool:
        return text in self.to_text()

    __str__ = __repr__ = to_text
    _repr_html_ = to_html


def summarise(uncertainty: Uncertainty, level: float, top: int, max_rows: int | None) -> Summary:
    """See `AveragedFit.summary`."""
    import pandas as pd

    findings = uncertainty.findings
    record = findings.record
    family = record.predictor.family
    schema = record.predictor.schema
    try:
        coefficients = uncertainty.table(level)
        full = uncertainty.estimate()
        kind = "clustered" if record.clusters else "sandwich"
        about_intervals = (
            f"Intervals are centred at the full model's estimate, with its {kind} errors."
        )
    except EstimationError as refusal:
        coefficients = findings.coef().to_frame()
        full = None
        about_intervals = str(refusal)
    # The intercept belongs to term -1, and is always in.
    owners = schema.owners[record.predictor.shown]
    inclusion = np.append(findings.inclusion().to_numpy(), 1.0)[owners]
    coefficients = coefficients.assign(inclusion=inclusion)
    models = findings.model_table(whole("top", top, 0))
    if record.smooth is not None:
        # A spline's own coefficients say nothing to a reader; predict_smooth() shows the curves.
        hidden = record.smooth.term_count
        coefficients = coefficients[owners >= hidden]
        models = models.assign(terms=[terms[hidden:] for terms in models["terms"]])

    numbers = dict(zip(schema.columns[record.predictor.shown], (owners + 1).tolist(), strict=True))
    numbers |= {term: number for number, term in enumerate(schema.terms, 1)}
    return Summary(
        title=f"{family.title} model average",
        facts=pd.Series(facts.facts(record, full)),
        coefficients=coefficients,
        models=models[models["weight"] > 0],
        notes=[*facts.notes(record, full), about_intervals],
        _level=level,
        _max_rows=None if max_rows is None else whole("max_rows", max_rows, 1),
        _numbers=numbers,
    )
