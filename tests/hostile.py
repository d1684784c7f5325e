"""Hostile tables, and the causes for which one may be refused, confirmed from the table alone."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from designs import methods_of, suited
from modelavg.likelihoods.sampled import Sampled
from modelavg.weights.registry import suited_to
from scipy.optimize import linprog

KINDS = ["normal", "constant", "copy", "near copy", "outlier", "rare", "factor", "sorted"]
RESPONSES = ["counts", "counts", "amounts", "gaussian", "exact", "binary", "trials", "times"]
FAMILIES = {
    "counts": "poisson",
    "amounts": "poisson",
    "gaussian": "gaussian",
    "exact": "gaussian",
    "binary": "binomial",
    "trials": "binomial",
    "times": "cox",
    "overdispersed": "negbin",
    "costs": "gamma",
    "exact costs": "gamma",
    "premiums": "tweedie",
    "shares": "binomial",
}
FURTHER_RESPONSES = ["overdispersed", "overdispersed", "premiums", *FAMILIES]
"""From `FURTHER` on, seeds draw from these, and also draw links, powers and weights."""
FURTHER = 1_000_000
WHOLE = ("counts", "overdispersed", "binary", "trials", "times")


@dataclass
class Case:
    table: pd.DataFrame
    formula: str
    options: dict

    @property
    def y(self):
        """The counts, measurements, shares of successes or event indicators."""
        if self.options["family"] == "cox":
            return self.table["event"].to_numpy(float)
        return (self.table["y"] / self.table.get("trials", 1)).to_numpy(float)

    @property
    def observations(self):
        return self.table["trials"].sum() if "trials" in self.table else len(self.table)

    @property
    def weights(self):
        """Each row's trials times its weight."""
        weights = np.asarray(self.table.get("w", np.ones(len(self.table))))
        return np.asarray(self.table.get("trials", 1)) * weights / weights.mean()

    @property
    def x(self):
        """The design in its own units, the intercept first."""
        parts = [
            pd.get_dummies(c.cat.remove_unused_categories(), drop_first=True)
            if c.dtype == "category"
            else c
            for _, c in self.table.filter(regex=r"^x").items()
        ]
        return np.column_stack([np.ones(len(self.table)), *parts]).astype(float)

    @property
    def scaled(self):
        """The design with each column in [-1, 1]."""
        x = self.x[:, 1:] - np.median(self.x[:, 1:], axis=0)
        return np.column_stack(
            [self.x[:, 0], x / np.where(np.ptp(x, axis=0), np.ptp(x, axis=0), 1)]
        )


def _covariates(rng, rows):
    """The columns, and a linear predictor that depends on them."""
    columns, last, eta = {}, rng.normal(size=rows), np.zeros(rows)
    for k, kind in enumerate(rng.choice(KINDS, rng.integers(5))):
        if kind == "factor":
            levels = rng.geometric(rng.choice([0.15, 0.6]), rows)
            columns[f"x{k}"] = pd.Categorical(levels)
            eta += rng.choice([0, 1]) * np.sin(levels)
            continue
        first = np.arange(rows) == 0
        last = {
            "normal": rng.normal(size=rows),
            "constant": np.full(rows, 0.1),
            "copy": last,
            "near copy": last + 10.0 ** -rng.integers(2, 17) * rng.normal(size=rows),
            "outlier": rng.normal(size=rows) * np.where(first, 10.0 ** rng.integers(1, 7), 1),
            "rare": 1.0 * (rng.random(rows) < 0.1),
            "sorted": np.arange(rows, dtype=float),
        }[kind]
        columns[f"x{k}"] = last * rng.choice([1, 1, 1e-150, 1e-9, 1e9, 1e150])
        eta += rng.choice([0, 0, 1]) * last / (np.abs(last).max() or 1)
    return columns, eta


def _response(rng, kind, eta):
    """The columns of the response, and the options that name them."""
    rows = len(eta)
    noise = rng.normal(0, rng.choice([0, 0, 3]), rows)
    counts = rng.poisson(rng.choice([0.05, 0.3, 2, 2, 50, 1e7]) * np.exp(eta + noise))
    units = rng.choice([1e-9, 1e-3, 1, 1e3])
    exposure = rng.lognormal(0, rng.choice([0, 0, 4]), rows)
    chance = 1 / (1 + np.exp(rng.choice([0, 2]) - rng.choice([1, 20]) * eta - noise))
    trials = rng.integers(1, rng.choice([3, 1000]), rows)
    times = rng.exponential(np.exp(-2 * eta)).round(rng.choice([0, 6])) + 1
    further = np.random.default_rng(counts.sum())
    costs = further.gamma(further.choice([0.2, 2, 1e4]), np.exp(eta + noise)) + 1e-12
    return {
        "overdispersed": ({"y": counts, "e": exposure}, {"exposure": "e"}),
        "costs": ({"y": units * costs}, {}),
        "exact costs": ({"y": units * np.exp(eta + 10.0 ** -further.integers(5, 20) * noise)}, {}),
        "premiums": ({"y": units * counts * costs, "e": exposure}, {"exposure": "e"}),
        "shares": ({"y": further.binomial(trials, chance) / trials}, {}),
        "counts": ({"y": counts, "e": exposure}, {"exposure": "e"}),
        "amounts": ({"y": units * rng.gamma(counts, 1 / max(counts.mean(), 1))}, {}),
        "gaussian": ({"y": units * counts}, {}),
        "exact": ({"y": units * (3 + eta + 10.0 ** -rng.integers(5, 20) * noise)}, {}),
        "binary": ({"y": 1 * (rng.random(rows) < chance)}, {}),
        "trials": ({"y": rng.binomial(trials, chance), "trials": trials}, {"trials": "trials"}),
        "times": ({"y": times, "event": 1 * (rng.random(rows) < 0.7)}, {"event": "event"}),
    }[kind]


def case(seed, rows=None):
    rng = np.random.default_rng([13, seed])
    rows = rows or rng.choice(
        [1, 2, 3, 4, 6, 9, 17, 40, 90], p=np.array([1, 1, 2, 3, 6, 8, 9, 10, 10]) / 50
    )
    columns, eta = _covariates(rng, rows)
    kind = rng.choice(RESPONSES if seed < FURTHER else FURTHER_RESPONSES)
    response, options = _response(rng, kind, eta)
    table, family = pd.DataFrame(columns | response), FAMILIES[kind]
    if rng.random() < 0.3:
        table = table.iloc[rng.integers(rows, size=rows)]
    methods = [name for name in methods_of(family) if name != "kl"]
    if seed >= FURTHER:
        options |= {
            "binomial": {"link": str(rng.choice(["logit", "probit", "cloglog"]))},
            "tweedie": {"power": rng.choice([1.01, 1.5, 1.5, 1.99])},
        }.get(family, {})
    is_weighted = seed >= FURTHER and rng.random() < 0.5
    if is_weighted:
        table = table.assign(w=1e3 * rng.lognormal(0, rng.choice([0.3, 2]), rows))
        options["weights"] = "w"
        if kind in WHOLE or not (table["y"] % 1).any():
            methods = [name for name in methods if name in suited_to(Sampled)]
    takes_kl = kind == "counts" and not is_weighted
    method = rng.choice(["auto", "kl" if takes_kl else "auto", *rng.choice(methods, 2)])
    options |= suited(
        str(method), refit=str(rng.choice(["auto", "all"])), focus=lambda coef: coef.iloc[:1].sum()
    )
    return Case(table, "y ~ " + " + ".join(["1", *columns]), {"family": family, **options})


def _has_no_variation(case):
    y, family = case.y, case.options["family"]
    has_dispersion = family in ("gaussian", "gamma") or (family == "binomial" and y[0] % 1 > 0)
    return np.ptp(y) == 0 and (has_dispersion or y[0] == 0 or (family == "binomial" and y[0] == 1))


def _has_one_informative_row(case):
    """Without one row, the response does not vary."""
    y, family = case.y, case.options["family"]
    return family not in ("gaussian", "gamma") and (
        (y > 0).sum() < 2 or (family == "binomial" and (y < 1).sum() < 2)
    )


def _is_saturated(case):
    rank = np.linalg.matrix_rank(case.scaled, 1e-7)
    return rank >= case.observations or case.x.shape[1] > 2 * case.observations


def _is_too_small_for_aicc(case):
    family = case.options["family"]
    # Beside the intercept there may be a variance or a dispersion.
    return (case.y.sum() <= 1) if family == "cox" else len(case.y) <= 3


def _nearly_repeats(case):
    """Some direction is flat to a few millionths, and not to rounding."""
    sizes = np.linalg.svd(case.scaled / np.sqrt(len(case.y)), compute_uv=False)
    return ((sizes > 1e-15) & (sizes < 3e-6)).any()


def _is_monotone(case):
    """Some direction puts each event at the top of its risk set, and not level with all of it."""
    time, x = case.table["y"].to_numpy(), case.scaled[:, 1:]
    pairs = np.vstack([x[k] - x[time >= time[k]] for k in np.flatnonzero(case.y)])
    axes, sizes, _ = np.linalg.svd(pairs, full_matrices=False)
    pairs = axes[:, sizes > 1e-9 * sizes[0]]
    lengths = np.linalg.norm(pairs, axis=1, keepdims=True)
    pairs = (pairs / np.maximum(lengths, 1e-300))[lengths[:, 0] > 1e-9]
    return -linprog(-pairs.sum(axis=0), -pairs, np.zeros(len(pairs)), bounds=(-1, 1)).fun > 1e-6


CAUSES = {
    "in every row used": _has_no_variation,
    "one event in all": lambda case: case.y.sum() == 1,
    "has no events, or nothing else": _has_one_informative_row,
    "folds need at least as many rows": lambda case: len(case.y) < 5,
    "can be used: its rank equals": lambda case: case.observations == 1,
    "cannot be estimated: (its rank equals|it has .* columns for)": _is_saturated,
    "too few rows": lambda case: len(case.y) < 3,
    "AICc is undefined": _is_too_small_for_aicc,
    "nearly a combination": _nearly_repeats,
    "monotone": _is_monotone,
}


def is_confirmed(case, refusal):
    """Whether a refusal names a cause that the table has."""
    return any(holds(case) for cause, holds in CAUSES.items() if re.search(cause, str(refusal)))
