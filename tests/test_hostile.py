"""Any table gives a finite fit that meets its optimality conditions, or a named error."""

import os

import modelavg
import numpy as np
import pandas as pd
from hypothesis import event, example, given, settings
from hypothesis import strategies as st

EXAMPLES = int(os.environ.get("HOSTILE_EXAMPLES", "300"))
COLUMNS = ["normal", "constant", "copy", "near copy", "outlier", "rare", "factor", "sorted"]


OUTLIER = pd.DataFrame(
    {
        "x0": [2262331, 0.3566, 0.0869, -0.0024, 0.5096, -0.3445],
        "y": [4, 8, 113, 1, 442, 899],
        "e": 1.0,
    }
)


@st.composite
def tables(draw):
    rows = draw(st.sampled_from([1, 2, 3, 4, 6, 9, 17, 40, 90]))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    columns, last = {}, rng.normal(size=rows)
    for k, kind in enumerate(draw(st.lists(st.sampled_from(COLUMNS), max_size=4))):
        if kind == "factor":
            columns[f"x{k}"] = pd.Categorical(
                rng.geometric(draw(st.sampled_from([0.15, 0.6])), rows)
            )
            continue
        last = {
            "normal": rng.normal(size=rows),
            "constant": np.full(rows, 0.1),
            "copy": last,
            "near copy": last + 10.0 ** -rng.integers(2, 13) * rng.normal(size=rows),
            "outlier": rng.normal(size=rows)
            * np.where(np.arange(rows) == 0, 10.0 ** rng.integers(1, 7), 1),
            "rare": 1.0 * (rng.random(rows) < 0.1),
            "sorted": np.arange(rows, dtype=float),
        }[kind]
        columns[f"x{k}"] = last * draw(st.sampled_from([1, 1, 1e-150, 1e-9, 1e9, 1e150]))
    mean = draw(st.sampled_from([0.05, 0.3, 2, 50, 1e7])) * rng.lognormal(
        0, draw(st.sampled_from([0, 0, 3])), rows
    )
    table = pd.DataFrame(
        {
            **columns,
            "y": rng.poisson(mean),
            "e": rng.lognormal(0, draw(st.sampled_from([0, 0, 4])), rows),
        }
    )
    return table.iloc[rng.integers(rows, size=rows)] if draw(st.booleans()) else table


@settings(max_examples=EXAMPLES)
@given(tables(), st.sampled_from(["auto", "all"]))
@example(OUTLIER, "auto")
def test_kl(table, refit):
    try:
        fit = modelavg.fit("y ~ .", table, exposure="e", refit=refit, threads=1)
    except modelavg.ModelAvgError as error:
        event(str(error)[:30])
        return
    y, mean, coefs = (
        table["y"].to_numpy(),
        fit.predict(table).to_numpy(),
        fit.candidate_coefs().fillna(0).to_numpy(),
    )
    assert np.isfinite([*fit.coef, *mean, fit.criterion, *fit.penalties[fit.weights > 0]]).all()
    assert not np.isnan(fit.penalties).any()
    assert fit.weights.min() >= 0
    assert abs(fit.weights.sum() - 1) < 1e-12
    event("some candidate excluded" if "converge" in fit.summary() else "fitted")
    # The duality gap, from the raw columns.
    parts = [
        pd.get_dummies(c.cat.remove_unused_categories(), drop_first=True)
        if c.dtype == "category"
        else c
        for _, c in table.iloc[:, :-2].items()
    ]
    x = np.column_stack([np.ones(len(y)), *parts]).astype(float)
    prices = (coefs - fit.coef.to_numpy()) @ x.T @ (mean - y) + fit.penalties
    sizes = np.abs(coefs) @ np.abs(x.T)
    rounding = 1e-13 * (
        (1 + sizes.max(axis=0)) * (1 + sizes[fit.weights > 0].max(axis=0)) @ (y + mean)
    )
    assert fit.weights[fit.weights > 0] @ prices[fit.weights > 0] - prices.min() < 1e-5 + rounding


METHODS = [
    "auto",
    "opt-bic",
    "jackknife",
    "cv",
    "saicc",
    "bic",
    "equal",
    "full",
    "wals",
    "arms",
    "sfic",
    "focused-risk",
]


@settings(max_examples=EXAMPLES)
@given(tables(), st.sampled_from(["poisson", "gaussian", "binomial"]), st.sampled_from(METHODS))
def test_every_family_and_method(table, family, method):
    table = table.drop(columns="e").assign(
        y=table["y"] > table["y"].median() if family == "binomial" else table["y"]
    )
    try:
        fit = modelavg.fit(
            "y ~ .", table, family=family, method=method, focus="Intercept", threads=1
        )
    except modelavg.ModelAvgError as error:
        event(f"{str(error)[:30]}")
        return
    assert np.isfinite([*fit.coef, fit.criterion, *fit.weights]).all()
    assert not np.isnan(fit.predict(table)).any()
    assert fit.method in fit.summary()
