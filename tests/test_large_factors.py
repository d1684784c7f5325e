"""Factors of many small levels and their interactions, against dense columns and literal refits."""

import pickle
import tracemalloc

import formulaic
import literal
import modelavg
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from designs import many_levels
from numpy.testing import assert_allclose
from scipy.optimize import linprog

FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
}


def ample(family="poisson", rows=2400, seed=0):
    """Every level of `g` and of `h`, and every pair of them, has rows with events."""
    rng = np.random.default_rng(seed)
    g, h = np.arange(rows) % 20, np.arange(rows) // 20 % 5
    a, b = rng.normal(3, 1, rows), rng.normal(size=rows)
    eta = 0.2 * (a - 3) * (g % 3) + 0.3 * np.sin(g) + 0.1 * h - 0.2
    draws = {
        "poisson": rng.poisson(np.exp(eta) * rng.gamma(4, 0.5, rows)),
        "gaussian": eta + rng.normal(size=rows) * (1 + g % 2),
        "binomial": 1 * (rng.logistic(size=rows) < eta),
    }
    factors = {"g": pd.Categorical(g), "h": pd.Categorical(h)}
    return pd.DataFrame({"y": draws[family], "a": a, "b": b, **factors})


def dense(terms, data, columns):
    return formulaic.model_matrix(terms, data)[list(columns)].to_numpy(float)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "terms",
    ["a + g + h", "a * g", "g * a + h * b", "g * h", "g + g:a", "poly(a, 2) * g", "a * b * h"],
)
def test_codes_give_the_fit_and_the_errors_of_dense_columns(terms, family):
    data = ample(family)
    fit = modelavg.fit(f"y ~ {terms}", data, family=family, method="full")
    x, y = dense(terms, data, fit.coef.index), data["y"].to_numpy(float)
    expected = sm.GLM(y, x, FAMILIES[family]).fit(tol=1e-12)
    assert_allclose(fit.coef, expected.params, atol=1e-6)
    assert_allclose(fit.predict(data[:50]), expected.fittedvalues[:50], atol=1e-7)
    assert_allclose(fit.conf_int(method="revised")["se"], expected.bse, rtol=1e-6)
    errors = literal.errors(x, y, family, np.eye(x.shape[1]), are_coefficients=True)
    assert_allclose(fit.conf_int()["se"], errors, rtol=1e-5)


def test_slopes_by_level_in_a_cox_model():
    data = ample().assign(event=lambda d: d["y"] > 0, time=lambda d: np.exp(d["b"] - d["a"] / 9))
    fit = modelavg.fit("time ~ a * h + g", data, family="cox", event="event", method="full")
    x = dense("a * h + g", data, fit.coef.index)
    plain = modelavg.fit_arrays(x, data["time"], family="cox", event=data["event"], method="full")
    assert_allclose(fit.coef, plain.coef, atol=1e-7)
    assert_allclose(fit.conf_int()["se"], plain.conf_int()["se"], rtol=1e-6)


def test_slopes_by_level_take_no_column_for_each_level():
    rows = 40_000
    data = ample(rows=rows).assign(g=pd.Categorical(np.arange(rows) % 300))
    tracemalloc.start()
    try:
        modelavg.fit("y ~ a * g", data, method="opt-aic").predict(data)
        assert tracemalloc.get_traced_memory()[1] < 8 * rows * 30
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(3))
def test_the_small_cells_of_an_interaction_meet_the_contract(seed):
    rng = np.random.default_rng(seed)
    g, h = (rng.choice(4, 400, p=[0.06, 0.5, 0.3, 0.14]) for _ in range(2))
    # Every pair of levels has a row.
    g[:16], h[:16] = np.divmod(np.arange(16), 4)
    a = rng.normal(size=400)
    y = rng.poisson(np.exp(0.2 * a + rng.normal(0, 0.6, (4, 4))[g, h]))
    data = pd.DataFrame({"y": y, "a": a, "g": pd.Categorical(g), "h": pd.Categorical(h)})
    fit = modelavg.fit(
        "y ~ a + g * h", data, method="kl", candidates=[["a"], ["a", "g", "h", "g:h"]]
    )
    x = dense("a + g * h", data, fit.coef.index)
    oracle = literal.KLMA(x, data["y"].to_numpy(float), [[0, 1], list(range(x.shape[1]))])
    literal.assert_contract(fit, oracle, "auto")


def with_empty_levels(baseline):
    data = ample(rows=600)
    data.loc[data["g"].isin([0, 7, 8] if baseline else [7, 8]) | (data["h"] == 3), "y"] = 0
    return data


@pytest.mark.parametrize("baseline", [False, True])
def test_an_interval_is_infinite_where_the_likelihood_keeps_rising(baseline, tmp_path):
    data = with_empty_levels(baseline)
    fit = modelavg.fit("y ~ a + g + h", data)
    x, y = dense("a + g + h", data, fit.coef.index), data["y"].to_numpy()

    def can_run_off(direction):
        """Along a direction that moves no row with events, and raises none without."""
        rows = {"A_ub": x[y == 0], "b_ub": 0 * y[y == 0], "A_eq": x[y > 0], "b_eq": 0 * y[y > 0]}
        return linprog(-direction, **rows, bounds=(-1, 1)).fun < -1e-6

    expected = [[can_run_off(-unit), can_run_off(unit)] for unit in np.eye(x.shape[1])]
    assert np.isinf(fit.conf_int()[["lower", "upper"]]).to_numpy().tolist() == expected
    if not baseline:
        fit.save(tmp_path / "fit.json")
        pd.testing.assert_frame_equal(
            modelavg.load(tmp_path / "fit.json").conf_int(), fit.conf_int()
        )


def test_a_saved_fit_grows_with_the_levels_and_not_with_their_square(tmp_path):
    rows = 6000
    data = ample(rows=rows).assign(g=pd.Categorical(np.arange(rows) % 1500))
    fit = modelavg.fit("y ~ a + g", data)
    fit.save(tmp_path / "fit.json")
    assert (tmp_path / "fit.json").stat().st_size < 1500 * 1000
    intervals = [
        own.predict(data[:9], interval=True) for own in (fit, modelavg.load(tmp_path / "fit.json"))
    ]
    pd.testing.assert_frame_equal(*intervals)


def test_rows_alone_in_their_levels_are_predicted_by_the_mean_effect():
    rng = np.random.default_rng(0)
    g = np.append(rng.integers(1, 30, 380), [0, *range(30, 49)])
    a, y = rng.normal(size=400), rng.normal(size=400) + np.sin(g)
    x, errors = np.column_stack([a, g[:, None] == np.arange(49)]), []
    for row in range(400):
        others = np.arange(400) != row
        beta = np.linalg.lstsq(x[others], y[others])[0]
        effect = beta[1 + g[row]] if g[row] in g[others] else beta[1 + g[others]].mean()
        errors.append(y[row] - a[row] * beta[0] - effect)
    data = {"y": y, "a": a, "g": g}
    fit = modelavg.fit("y ~ a + C(g)", data, family="gaussian", candidates=[["a", "C(g)"]])
    assert fit.criterion == pytest.approx(np.square(errors).sum(), rel=1e-9)


@pytest.mark.parametrize("amounts", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_the_jackknifes_closed_forms_agree_with_refits_of_every_row(seed, amounts):
    data = many_levels(seed, rows=450)
    if amounts:
        data["y"] *= np.random.default_rng(seed).lognormal(5, 1, len(data))
    auto, exact = (
        modelavg.fit("y ~ a + g + h", data, method="jackknife", refit=refit, keep=["g"] * seed)
        for refit in ("auto", "all")
    )
    assert len(auto.separated)
    assert ((auto.coef - exact.coef) / exact.conf_int()["se"]).abs().max() < 1e-3


def test_separated_rows_lend_no_precision_to_what_the_others_determine():
    tied = {"x": [-2, -1, 0, 0, 1, 2], "y": [0, 0, 0, 1, 1, 1]}
    intervals = modelavg.fit("y ~ x", tied, family="binomial").conf_int()
    assert intervals["se"]["Intercept"] == pytest.approx(np.sqrt(2))


@pytest.mark.parametrize("cluster", [None, "site"])
def test_a_slopes_error_is_that_without_the_empty_levels(cluster):
    data = with_empty_levels(baseline=True).assign(site=np.arange(600) // 40)
    fit = modelavg.fit("y ~ a + g + h", data)
    without = modelavg.fit("y ~ a + g + h", data.drop(index=fit.separated))
    errors = [own.conf_int(cluster=cluster)["se"]["a"] for own in (fit, without)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-3)


def test_an_empty_level_keeps_its_bound_in_a_copy_beside_a_separated_slope():
    data = with_empty_levels(baseline=False)
    fit = modelavg.fit("y ~ a * g + h", data, method="opt-aic")
    bounds = [own.conf_int()["upper"]["h[T.3]"] for own in (fit, pickle.loads(pickle.dumps(fit)))]
    assert bounds[0] == bounds[1] < np.inf
