"""Plots. Each takes an Axes, or makes one, and returns it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from modelavg._types import Label, Table
from modelavg.data.memory import in_memory
from modelavg.errors import InputError, unknown, whole
from modelavg.inference.curves import smooth_curve
from modelavg.inference.survival import survival_curves
from modelavg.inference.uncertainty import Uncertainty
from modelavg.report.formats import printable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_BLUE, _ORANGE, _GREY = "#1f5fa8", "#d95f02", "#8c8c8c"
_LONGEST_LABEL = 48
"""Characters in a label. More would leave the plot itself too little room."""


def _label(name: str) -> str:
    """Shortened in the middle, since a level stands at the end; and never read as mathematics."""
    name = printable(name)
    half = _LONGEST_LABEL // 2
    return (name if len(name) <= _LONGEST_LABEL else f"{name[: half - 1]}…{name[-half:]}").replace(
        "$", r"\$"
    )


def outcome(scale: str, success: Label | None) -> str:
    """What follows the name of an axis of coefficients, where the response has two labels."""
    return "" if success is None else f" ({scale.removeprefix('log ')} of {_label(str(success))})"


def _axes(ax: "Axes | None", names: Iterable[str] = (), row_height: float = 0.24) -> "Axes":
    """An Axes with one labelled row for each name, the first at the top."""
    labels = [_label(str(name)) for name in names]
    if ax is None:
        try:
            import matplotlib.pyplot as plt
        except ImportError as error:
            raise ImportError("Plots need matplotlib: install modelavg's 'plot' extra.") from error
        size = (
            6.5 + 0.07 * max(map(len, labels), default=0),
            1.6 + row_height * (len(labels) or 11),
        )
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    if labels:
        ax.set_yticks(range(len(labels)), labels)
        ax.set_ylim(len(labels) - 0.5, -0.5)
    return ax


def _legend(ax: "Axes") -> None:
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)


class Plots:
    """The plots of one fit. Where there are more than `max_rows` rows, those of greatest
    inclusion show."""

    def __init__(self, uncertainty: Uncertainty) -> None:
        self._uncertainty = uncertainty
        self._findings = uncertainty.findings
        self._record = uncertainty.findings.record

    def _terms(self, max_rows: int) -> "pd.Series":
        return self._findings.inclusion().sort_values(ascending=False, kind="stable")[
            : whole("max_rows", max_rows, 1)
        ]

    def models(self, ax: "Axes | None" = None, top: int = 15, max_rows: int = 50) -> "Axes":
        """The heaviest models against the terms that they have, each with its weight."""
        table = self._findings.model_table(whole("top", top, 1))
        terms = self._terms(max_rows).index
        table = table[table["weight"] > 0]
        if table.empty:
            raise InputError(f"method={self._record.method!r} has no models to plot.")
        ax = _axes(ax, terms)
        for column, model in enumerate(table.itertuples()):
            rows = [row for row, term in enumerate(terms) if term in model.terms]
            shade = 0.25 + 0.75 * model.weight / table["weight"].max()
            ax.barh(rows, 0.88, 0.8, column - 0.44, color=_BLUE, alpha=min(shade, 1.0))
        weights = [f"{weight:.3f}" if weight >= 5e-4 else "<0.001" for weight in table["weight"]]
        ax.set_xticks(range(len(table)), weights, rotation=90 if len(table) > 10 else 0)
        ax.set(xlabel="weight of each model", xlim=(-0.5, len(table) - 0.5))
        return ax

    def inclusion(self, ax: "Axes | None" = None, max_rows: int = 50) -> "Axes":
        """The summed weight of each term."""
        terms = self._terms(max_rows)
        ax = _axes(ax, terms.index)
        ax.bar_label(
            ax.barh(range(len(terms)), terms, color=_BLUE), fmt="%.2f", padding=3, fontsize="small"
        )
        ax.set(xlabel="summed weight", xlim=(0, 1.08))
        return ax

    def coefficients(
        self,
        ax: "Axes | None" = None,
        level: float = 0.95,
        max_rows: int = 50,
        standardise: bool = False,
        **options: Any,
    ) -> "Axes":
        """The averaged slopes and their intervals, beside the full model's estimates.

        `standardise` shows each in units of its standard error. Other options go to `conf_int`.
        """
        table = self._uncertainty.table(level, **options).drop(index="Intercept", errors="ignore")
        is_ratio = options.get("exponentiate")
        schema = self._record.predictor.schema
        full = self._uncertainty.estimate().beta[1 : len(schema.columns)]
        if options.get("focus") is not None or (is_ratio and standardise):
            raise InputError("This plot takes no focus=, and ratios cannot be standardised.")
        table = table.assign(full=np.exp(full) if is_ratio else full)
        no_effect = 1.0 if is_ratio else 0.0
        inclusion = self._findings.inclusion().to_numpy()[schema.owners[1 : len(schema.columns)]]
        table = table.iloc[
            np.sort(np.argsort(-inclusion, kind="stable")[: whole("max_rows", max_rows, 1)])
        ]
        table = table.div(table["se"], axis=0) if standardise else table
        ax = _axes(ax, table.index)
        rows = np.arange(len(table))
        finite = table[["coef", "full", "lower", "upper"]].to_numpy()
        finite = np.append(finite[np.isfinite(finite)], no_effect)
        margin = 0.06 * (np.ptp(finite) or 1)
        low = finite.min() - margin
        high = finite.max() + margin
        ax.axvline(no_effect, color=_GREY, linewidth=0.8)
        ax.hlines(
            rows,
            table["lower"].clip(lower=low),
            table["upper"].clip(upper=high),
            color=_BLUE,
            label=f"{100 * level:g}% interval",
        )
        for side, edge, marker in (("lower", low, "<"), ("upper", high, ">")):
            open_ended = rows[np.isinf(table[side])]
            ax.plot(np.full(len(open_ended), edge), open_ended, marker, color=_BLUE, clip_on=False)
        ax.plot(table["coef"], rows, "o", color=_BLUE, markersize=5, label="average")
        ax.plot(
            table["full"],
            rows,
            "|",
            color=_ORANGE,
            markersize=11,
            markeredgewidth=1.6,
            label="full model",
        )
        name = "ratio" if is_ratio else "coefficient"
        name += outcome(self._record.predictor.family.link.scale, self._record.success)
        ax.set(xlabel=f"{name} over its standard error" if standardise else name, xlim=(low, high))
        _legend(ax)
        return ax

    def survival(self, data: Table, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """A Cox fit's survival curve for each row of `data`. Options go to `predict_survival`."""
        curves = survival_curves(self._record, data, **options)
        ax = _axes(ax)
        for name, curve in curves.items():
            ax.step(
                [min(0, curve.index[0]), *curve.index],
                [1, *curve],
                where="post",
                label=_label(str(name)),
            )
        ax.set(xlabel=_label(self._record.response), ylabel="survival", ylim=(0, 1.02))
        if curves.shape[1] <= 10:
            ax.legend(frameon=False)
        return ax

    def smooth(
        self, varying: str | None = None, ax: "Axes | None" = None, level: float = 0.95
    ) -> "Axes":
        """The smooth intercept, or the coefficient of the column `varying`, with its
        pointwise band."""
        curve = smooth_curve(self._uncertainty, None, varying, level)
        ax = _axes(ax)
        ax.fill_between(
            curve.index, curve["lower"], curve["upper"], color=_BLUE, alpha=0.2, linewidth=0
        )
        ax.plot(curve.index, curve["value"], color=_BLUE)
        ax.set(
            xlabel=_label(curve.index.name),
            ylabel="intercept" if varying is None else f"coefficient of {_label(varying)}",
        )
        return ax

    def rootogram(self, ax: "Axes | None" = None, max_count: int | None = None) -> "Axes":
        """Observed frequencies of each count, hung from the expected ones, on a square-root scale.
        A bar that misses zero is a count that the fit gets wrong."""
        source = self._findings.rows("A rootogram")
        family = source.study.likelihood
        at_most = family.count_distribution()
        source.study.design.require_whole("y", "A rootogram is for whole counts.")
        design = in_memory(source.study.design, "A rootogram")
        response = design.response
        frequency = response.weighted_copies()

        eta = source.weighting.engine.linear_predictor(source.weighting.average())
        mean = family.link.mean(eta + response.offsets())
        most = (
            max(3, int(np.quantile(response.y, 0.99)))
            if max_count is None
            else whole("max_count", max_count, 1)
        )
        width = most // 60 + 1
        edges = np.arange(0, most + width + 1, width)
        expected = np.sqrt(
            np.diff([0.0, *(frequency @ at_most(edge - 1, mean) for edge in edges[1:])]).clip(0)
        )
        observed = np.sqrt(np.histogram(response.y, edges - 0.5, weights=frequency)[0])
        ax = _axes(ax)
        middles = edges[:-1] + (width - 1) / 2
        ax.use_sticky_edges = False
        ax.bar(
            middles,
            observed,
            0.85 * width,
            expected - observed,
            color=_BLUE,
            alpha=0.6,
            label="observed",
        )
        ax.plot(middles, expected, "o-", color=_ORANGE, markersize=3, label="expected")
        ax.axhline(0, color="black", linewidth=0.8)
        ax.locator_params(axis="x", integer=True)
        ax.set(xlabel=_label(response.name), ylabel="square root of frequency")
        _legend(ax)
        return ax


def bootstrap(
    coef: "pd.Series",
    draws: "pd.DataFrame",
    of_outcome: str,
    column: str | list[str] | None,
    ax: "Axes | None",
) -> "Axes":
    """One ridge for each coefficient. Several share an axis in units of their standard errors."""
    errors = draws.std()
    varying = [name for name in draws if errors[name] > 0 and name != "Intercept"]
    names = [column] if isinstance(column, str) else column or varying[:20] or [draws.columns[0]]
    for name in names:
        if name not in draws:
            raise unknown("coefficient", name, draws.columns)
    units = errors[names].replace(0, 1) if len(names) > 1 else 1
    draws = draws[names].dropna() / units
    estimates = coef[names] / units
    ax = _axes(ax, names, 0.34 if len(names) > 3 else 2.4 / len(names))
    for row, name in enumerate(names):
        counts, edges = np.histogram(draws[name], 30)
        ax.stairs(
            row + 0.4 - 0.8 * counts / counts.max(),
            edges,
            baseline=row + 0.4,
            fill=True,
            color=_BLUE,
            alpha=0.6,
            label="draws" if row == 0 else None,
        )
    ax.vlines(
        estimates,
        np.arange(len(names)) - 0.4,
        np.arange(len(names)) + 0.4,
        color=_ORANGE,
        label="estimate",
    )
    ax.axvline(0, color=_GREY, linewidth=0.8)
    label = f"coefficient{of_outcome}"
    ax.set_xlabel(f"{label} over its bootstrap standard error" if len(names) > 1 else label)
    _legend(ax)
    return ax


def comparison(table: "pd.DataFrame", ax: "Axes | None") -> "Axes":
    """Each method's mean held-out loss, with two standard errors."""
    ax = _axes(ax, table.index, 0.3)
    ax.errorbar(
        table["mean"], range(len(table)), xerr=2 * table["se"], fmt="o", color=_BLUE, capsize=3
    )
    ax.axvline(0, color=_GREY, linewidth=0.8)
    ax.set_xlabel("held-out loss above the best single candidate's (mean ± 2 se)")
    return ax
