"""What the summary says, in whatever format."""

from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from modelavg.errors import whole
from modelavg.inference.estimate import Estimate
from modelavg.inference.record import Record
from modelavg.inference.uncertainty import Uncertainty
from modelavg.report import formats
from modelavg.report.formats import Table

if TYPE_CHECKING:
    from modelavg.result import AveragedFit

_OVERDISPERSED = 1.5
_UNPENALISED = ("cv", "jackknife", "full", "equal")
_LONGEST_MODEL = 160
_MOST_RUNS = 16
_MOST_NAMED = 12


def _number(value: float) -> str:
    if np.isnan(value):
        return "-"
    return f"{value:.4f}" if 0.01 <= abs(value) < 1e5 else f"{value:.3g}"


def _named(names: tuple[str, ...]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + f" and {len(names) - _MOST_NAMED:,} more" * (
        len(names) > _MOST_NAMED
    )


def _runs(numbers: list[int]) -> str:
    """Ascending numbers as runs, such as "1-4, 9"."""
    runs = [list(run) for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    shown = [f"{run[0][1]}" + f"-{run[-1][1]}" * (len(run) > 1) for run in runs[:_MOST_RUNS]]
    rest = sum(map(len, runs[_MOST_RUNS:]))
    return ", ".join(shown) + f" and {rest:,} more" * (rest > 0)


@dataclass(frozen=True, eq=False)
class Summary:
    """A fit's report. The data frames are whole, whereas the formats show what fits a page."""

    title: str
    facts: pd.Series
    coefficients: pd.DataFrame
    models: pd.DataFrame
    notes: list[str]
    _level: float
    _max_rows: int | None
    _numbers: dict[str, int]
    """The number of each term, and of each column's term."""

    def _coefficient_table(self, numbered: bool) -> Table:
        shown, hidden = self.coefficients, 0
        if self._max_rows is not None and len(shown) > self._max_rows:
            kept = np.sort(
                np.argsort(-shown["inclusion"].to_numpy(), kind="stable")[: self._max_rows]
            )
            shown, hidden = shown.iloc[kept], len(shown) - self._max_rows
        share = f"{100 * self._level:g}%"
        heads = [f"{name} {share}" if name in ("lower", "upper") else name for name in shown]
        rows = [
            [str(name), *map(_number, row[:-1]), f"{row[-1]:.3f}"]
            for name, *row in shown.itertuples()
        ]
        if numbered:
            heads, rows = (
                [*heads, "term"],
                [[*row, str(self._numbers[row[0]] or "")] for row in rows],
            )
        caption = "Coefficients" + f" ({hidden:,} more of lower inclusion are not shown)" * (
            hidden > 0
        )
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
            ["weight", "rank", "loglik", "penalty", "terms" + ", by number" * numbered],
            rows,
            "rrrrl",
        )

    def _tables(self) -> list[Table]:
        # Long lists of names all look alike, so those models are written with the terms' numbers.
        numbered = any(len(" + ".join(terms)) > _LONGEST_MODEL for terms in self.models["terms"])
        facts = Table("", [], [[str(name), str(fact)] for name, fact in self.facts.items()], "ll")
        return [
            facts,
            self._coefficient_table(numbered),
            *[self._model_table(numbered)] * bool(len(self.models)),
        ]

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


def _facts(record: Record, full: Estimate | None) -> dict[str, str]:
    def chosen(option: str) -> str:
        return " (chosen by auto)" * (option in record.automatic)

    reasons = {reason: f"{count:,} for {reason}" for reason, count in record.dropped.items()}
    if record.missing:
        columns = tuple(f"{count:,} in {name}" for name, count in record.missing.items())
        reasons["missing values"] += f" ({_named(columns)})"
    dropped = ", ".join(reasons.values())
    weighted = int((record.weights > 0).sum())
    facts = {
        "Response": record.response
        + f" (success: {record.success})" * (record.success is not None),
        "Method": record.method + chosen("method"),
        "Rows": f"{record.rows:,} used"
        + f" ({record.observations:,.10g} observations)" * (record.observations != record.rows)
        + f"; dropped {dropped}" * bool(dropped),
        "Candidates": f"{len(record.weights):,}, {record.candidates.description}"
        f"{chosen('candidates')}; {weighted:,} with weight"
        if len(record.weights)
        else record.candidates.description,
        "Criterion": f"{record.criterion:.4f}"
        + f" (duality gap {record.gap:.0e})" * (record.gap > 0),
    }
    needs, encoder = record.predictor.needs, record.predictor.schema.encoder
    if "exposure" in needs:
        facts["Exposure"] = str(needs["exposure"] or "an array")
    offsets = [source.text for source in encoder.offsets] if encoder else []
    if "offset" in needs:
        offsets.append(str(needs["offset"] or "an array"))
    if offsets:
        facts["Offset"] = " + ".join(offsets)
    if full is not None and record.predictor.family.has_scale:
        facts["Error variance"] = f"{full.pearson:.3g} in the full model"
    elif full is not None:
        if full.dispersion is not None:
            facts["Dispersion"] = f"{full.dispersion:.3g} in the full model"
        facts["Pearson dispersion"] = f"{full.pearson:.3g} in the full model"
    if (smooth := record.smooth) is not None:
        curves = ", ".join(["the intercept", *smooth["varying"]])
        facts["Smooth part"] = (
            f"in {smooth['by']}: {curves}; {smooth['df']} degrees of freedom each"
            + " (chosen by AICc)" * smooth["chosen"]
        )
    if record.baseline is not None and record.baseline["strata"]:
        facts["Strata"] = f"{len(record.baseline['strata']):,}"
    if record.corrected:
        facts["Corrected for error in"] = _named(record.corrected)
    if record.imputations:
        facts["Imputed tables"] = f"{record.imputations}, combined by Rubin's rules"
    if record.dispersion != 1:
        facts["Penalty scaled by"] = f"{record.dispersion:.3g}{chosen('dispersion')}"
    if abs(record.balance) >= 5e-5:
        facts["Intercept moved by"] = f"{record.balance:.4f}, to fit the observed total"
    return facts


def _notes(record: Record, full: Estimate | None) -> list[str]:
    notes = [
        f"Excluded {count:,} candidate{'s' * (count > 1)}: {reason}."
        for reason, count in record.excluded.items()
    ]
    if record.aliased:
        notes.append(
            "Aliased, and so zero wherever the columns that they repeat are present: "
            f"{_named(record.aliased)}."
        )
    encoder = record.predictor.schema.encoder
    if encoder and (constant := tuple(k for k, x in encoder.levels.items() if len(x) == 1)):
        notes.append(f"One level in the rows used, and so no coefficient: {_named(constant)}.")
    if len(record.separated):
        notes.append(
            f"{len(record.separated):,} rows are separated along {_named(record.separating)}. "
            "No maximum "
            "likelihood estimate exists there, so those rows are fitted to pseudo-counts."
        )
    if full is None or record.predictor.family.has_scale:
        return notes
    dispersion = full.pearson if full.dispersion is None else full.dispersion
    if dispersion > _OVERDISPERSED and record.dispersion == 1 and record.method not in _UNPENALISED:
        notes.append(
            f"The counts are overdispersed. The intervals allow for it, but the weights of "
            f"{record.method} do not, and favour large models. method='auto', "
            f"dispersion={dispersion:.3g} or dispersion='pearson' scales the penalty."
        )
    return notes


def summarise(
    fit: "AveragedFit",
    record: Record,
    uncertainty: Uncertainty,
    intervals: pd.DataFrame | Exception,
    level: float,
    top: int,
    max_rows: int | None,
) -> Summary:
    """Gather the report. `intervals` is the refusal, where there are none."""
    refused = isinstance(intervals, Exception)
    full = None if refused or fit.family == "cox" else uncertainty.estimate()
    coefficients = fit.coef.to_frame() if isinstance(intervals, Exception) else intervals
    family, schema = record.predictor.family, record.predictor.schema
    owners = schema.owners
    coefficients = coefficients.assign(
        inclusion=np.append(fit.inclusion.to_numpy(), 1.0)[owners[family.public]]
    )
    models = fit.model_table(whole("top", top, 0))
    if record.smooth is not None:
        # A spline's own coefficients say nothing to a reader; predict_smooth() shows the curves.
        hidden = schema.terms[: 1 + 2 * len(record.smooth["varying"])]
        coefficients = coefficients[owners >= len(hidden)]
        models = models.assign(terms=[terms[len(hidden) :] for terms in models["terms"]])
    about = (
        str(intervals)
        if refused
        else "Intervals are centred at the full model's estimate, with its sandwich errors."
    )
    return Summary(
        f"{fit.family.capitalize()} model average",
        pd.Series(_facts(record, full)),
        coefficients,
        models[models["weight"] > 0],
        [*_notes(record, full), about],
        level,
        None if max_rows is None else whole("max_rows", max_rows, 1),
        dict(
            zip(
                (*schema.columns, *schema.terms),
                (*(owners + 1).tolist(), *range(1, len(schema.terms) + 1)),
                strict=True,
            )
        ),
    )
