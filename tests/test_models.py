"""Smooth parts, measurement error and imputed tables. benches/review.py measures bias and
coverage."""

import formulaic
import modelavg
import numpy as np
import pandas as pd
import pytest
from designs import table
from modelavg import EstimationError, InputError, fit_imputed
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


def fit(formula, data, **options):
    return modelavg.fit(formula, data, family="gaussian", **options)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    t, z, b = rng.uniform(0, 1, 1500), *rng.normal(size=(2, 1500))
    a = np.cos(7 * t) + rng.normal(size=1500)
    noise = a + rng.normal(0, 0.5, 1500)
    return pd.DataFrame(
        {
            "t": t,
            "z": z,
            "a": a,
            "b": b,
            "w": a + rng.normal(0, 0.6, 1500),
            "plain": noise,
            "y": noise + 2 * np.cos(7 * t) + z * t**2,
        }
    )


def round_trip(found, data, path):
    found.save(path / "fit.json")
    loaded = modelavg.load(path / "fit.json")
    assert loaded.predict(data).equals(found.predict(data))
    assert loaded.conf_int().equals(found.conf_int())
    assert str(loaded.summary()) == str(found.summary())
    return loaded


def test_the_smooth_part_is_profiled_out_of_every_candidate(data):
    found = fit("y ~ a + b", data, smooth="t", varying=["z"], smooth_df=6, method="mallows")
    basis = formulaic.model_matrix("z * cr(t, df=6, constraints='center')", data).to_numpy()
    columns = data[["y", "a", "b"]].to_numpy()
    y, *x = (columns - basis @ np.linalg.lstsq(basis, columns)[0]).T
    assert len(found.models) == 4
    assert_allclose(found.candidate_coefs().iloc[-1, -2:], np.linalg.lstsq(np.transpose(x), y)[0])
    assert found.candidate_coefs().loc[1, "a"] == pytest.approx(x[0] @ y / (x[0] @ x[0]))


def test_curves_are_found_predicted_and_plotted(data, tmp_path):
    found = round_trip(fit("y ~ a + b", data, smooth="t", varying="z"), data, tmp_path)
    intercept, slope = found.predict_smooth(), found.predict_smooth([0.2, 0.9], "z")
    assert np.abs(intercept["value"] - 2 * np.cos(7 * intercept.index)).max() < 0.2
    assert_allclose(slope["value"], [0.04, 0.81], atol=0.1)
    assert found.coef["a"] == pytest.approx(1, abs=0.04)
    assert fit("y ~ a + b + t + z", data).coef["a"] > 1.3
    rows = pd.DataFrame({"t": [0.2, 0.9], "a": 0, "b": 0, "z": 0})
    assert_allclose(found.predict(rows, interval=True), found.predict_smooth(rows["t"]))
    assert list(found.summary().coefficients.index) == ["a", "b"]
    assert found.plot.smooth("z").get_ylabel() == "coefficient of z"


def test_without_a_curve_the_smooth_fit_is_the_ordinary_one(data):
    smooth, plain = fit("plain ~ a + b", data, smooth="t"), fit("plain ~ a + b + t", data, keep="t")
    assert abs(smooth.coef["a"] - plain.coef["a"]) < plain.conf_int().loc["a", "se"]


def test_corrected_least_squares_literally(data, tmp_path):
    covariance = pd.DataFrame([[0.36, 0.05], [0.05, 0.1]], ["w", "b"], ["w", "b"])
    found = fit("plain ~ w + b", data, error_cov=covariance, method="saic")
    x, y, n = np.column_stack([np.ones(1500), data["w"], data["b"]]), data["plain"].to_numpy(), 1500
    noise = np.pad(covariance, (1, 0))
    hessian, betas = x.T @ x - n * noise, np.zeros((4, 3))
    models = [np.ix_(model, model) for model in ([0], [0, 1], [0, 2], [0, 1, 2])]
    for beta, model in zip(betas, models, strict=True):
        beta[model[1][0]] = np.linalg.solve(hessian[model], (x.T @ y)[model[1][0]])
    assert_allclose(found.candidate_coefs(), betas, atol=1e-10)
    squares = ((y - betas @ x.T) ** 2).sum(axis=1) - n * (betas @ noise * betas).sum(axis=1)
    variance, bias = squares[-1] / (n - 3), noise @ betas[-1]
    meat = (variance + betas[-1] @ bias) * x.T @ x + n * np.outer(bias, bias)
    sizes = (
        np.array([np.trace(np.linalg.solve(hessian[model], meat[model])) for model in models])
        / variance
    )
    assert_allclose(
        found.model_table().sort_index()["score"],
        n * (np.log(2 * np.pi * squares / n) + 1) + 2 * (sizes + 1),
    )
    scores, inverse = x * (x @ betas[-1] - y)[:, None] - bias, np.linalg.inv(hessian)
    errors = np.sqrt((inverse @ scores.T @ scores @ inverse).diagonal())
    assert_allclose(found.conf_int()["se"], errors)
    assert_allclose(found.conf_int(cluster=np.arange(n))["se"], errors, rtol=1e-3)
    assert "Corrected for error in" in round_trip(found, data, tmp_path).summary()


def test_error_is_corrected_beside_a_smooth_part_and_in_resamples(data):
    options = {"smooth": "t", "varying": ["z"]}
    found = fit("y ~ w + b", data, error_cov={"w": 0.36}, **options)
    assert found.coef["w"] == pytest.approx(1, abs=0.07)
    assert found.bootstrap(20).draws["w"].mean() == pytest.approx(1, abs=0.07)
    assert fit("y ~ w + b", data, **options).coef["w"] < 0.8


def test_no_error_is_the_ordinary_fit(data):
    plain = fit("plain ~ w + b", data, method="mallows")
    for variance in (0, 1e-12):
        assert_allclose(
            fit("plain ~ w + b", data, error_cov={"w": variance}, method="mallows").conf_int(),
            plain.conf_int(),
            atol=1e-8,
        )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"error_cov": {"w": 5}}, EstimationError, "vary more than"),
        ({"error_cov": {"w": 0.9}}, EstimationError, "residual variance"),
        ({"error_cov": {"w": -1}}, InputError, "positive semidefinite"),
        ({"error_cov": {"ww": 1}}, InputError, "Did you mean 'w'"),
        ({"error_cov": {"b": 0.1}}, InputError, "also enters"),
        ({"error_cov": {"w": 0.1}, "method": "jackknife"}, InputError, "These can"),
        ({"smooth": "w"}, InputError, "Remove it"),
        ({"varying": ["z"]}, InputError, "smooth="),
        ({"smooth": "tt"}, InputError, "Did you mean 't'"),
    ],
)
def test_bad_input(data, options, error, message):
    with pytest.raises(error, match=message):
        fit("plain ~ w + b + I(b ** 2)", data, **options)


@pytest.mark.parametrize("candidates", ["all", "nested"])
def test_rubins_rules_literally(candidates, tmp_path):
    data, rng = table(), np.random.default_rng(1)
    tables = [
        data.assign(b=np.where(data.index < 40, rng.normal(size=120), data["b"])) for _ in range(5)
    ]
    options = {"exposure": "e", "candidates": candidates}
    found = round_trip(fit_imputed("y ~ a + b + g", tables, **options), data, tmp_path)
    each = [modelavg.fit("y ~ a + b + g", one, **options) for one in tables]
    assert_allclose(found.coef, np.mean([one.coef for one in each], axis=0))
    assert_allclose(found.inclusion, np.mean([one.inclusion for one in each], axis=0))
    fulls = np.array([one.reweight("full").coef for one in each])
    between = 1.2 * fulls.var(axis=0, ddof=1)
    within = found.conf_int()["se"] ** 2 - between
    assert_allclose(within, np.mean([one.conf_int()["se"] ** 2 for one in each], axis=0), rtol=0.02)
    limits = stats.t.interval(
        0.95, 4 * (1 + within / between) ** 2, fulls.mean(axis=0), np.sqrt(within + between)
    )
    assert_allclose(found.conf_int()[["lower", "upper"]].T, limits, atol=1e-6)


def test_an_imputer_sees_the_response_and_draws(data):
    gaps = data.assign(a=data["a"].mask(data["plain"] > 0.3 + data["z"] / 2))
    found = fit_imputed("plain ~ a + b", gaps, family="gaussian", imputations=5)
    assert found.n_obs == 1500
    assert found.coef["a"] == pytest.approx(1, abs=0.05)
    assert fit("plain ~ a + b", gaps).coef["a"] < 0.92
    assert (
        fit_imputed("plain ~ a + b", data, family="gaussian")
        .conf_int()
        .equals(fit("plain ~ a + b", data).conf_int())
    )
    for given, options in [
        ([data, data.copy()], {}),
        (gaps, {"imputer": KNNImputer(), "imputations": 2}),
    ]:
        with pytest.raises(InputError, match=r"identical.*sample_posterior"):
            fit_imputed("plain ~ a + b", given, family="gaussian", **options)
    with pytest.raises(InputError, match="changed values"):
        fit_imputed(
            "plain ~ a",
            gaps,
            family="gaussian",
            imputer=make_pipeline(StandardScaler(), KNNImputer()),
        )
    for formula in ("plain ~ C(a)", "plain ~ exp(a)", "plain ~ a * b"):
        with pytest.raises(InputError, match="'a' has missing values"):
            fit_imputed(formula, gaps, family="gaussian")


@pytest.mark.parametrize("imputer", [None, IterativeImputer(min_value=0)])
def test_an_imputed_slope_is_right_in_dollars(imputer):
    rng = np.random.default_rng(7)
    rent = rng.normal(12_000, 3_000, 1500)
    wage = 30_000 + 2 * rent + rng.normal(0, 9_000, 1500)
    y = rng.poisson(np.exp(5e-5 * (wage - 54_000)))
    gaps = pd.DataFrame({"y": y, "rent": rent, "wage": np.where(rent % 1 < 0.4, np.nan, wage)})
    found = fit_imputed("y ~ wage + rent", gaps, imputer=imputer).conf_int().loc["wage"]
    thousands = gaps.assign(rent=gaps["rent"] / 1000, wage=gaps["wage"] / 1000)
    other = fit_imputed("y ~ wage + rent", thousands, imputer=imputer).conf_int().loc["wage"]
    for figure in ("coef", "lower", "upper"):
        assert 1000 * found[figure] == pytest.approx(other[figure], rel=1e-6)
    if imputer is None:  # A linear imputer is biased for counts, in any units.
        assert found["lower"] < 5e-5 < found["upper"]
        assert found["coef"] == pytest.approx(5e-5, rel=0.1)


def test_counts_are_imputed_from_their_log_rate(data):
    rng, exposure = np.random.default_rng(1), 20 * np.exp(data["z"])
    counts = data.assign(
        n=rng.poisson(exposure * np.exp(0.8 * data["b"])), b=data["b"].mask(data["t"] < 0.3)
    )
    found = fit_imputed("n ~ b", counts, exposure=exposure, imputations=5).conf_int().loc["b"]
    assert found["lower"] < 0.8 < found["upper"]
    assert found["coef"] == pytest.approx(0.8, abs=0.03)


def test_imputing_counts_only_the_gaps_of_the_rows_that_it_drops(data):
    place = np.arange(len(data))
    gaps = data.assign(plain=data["plain"].mask(place < 9), a=data["a"].mask(place % 8 == 0))
    found = fit_imputed("plain ~ a + b", gaps, family="gaussian", imputations=2)
    assert found.missing == {"plain": 9, "a": 2}
