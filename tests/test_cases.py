"""Inputs that break other packages."""

import literal
import modelavg
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from designs import real, table
from modelavg import EstimationError, InputError, fit, fit_arrays
from modelavg.weights.weighting import smooth
from numpy.testing import assert_allclose

EXPOSED = {"y": [2, 4, 6], "e": [1, 2, 3]}


def test_all_candidates_use_the_same_rows():
    data = pd.DataFrame(
        {"y": [1, 0, 2, 3, 1, 4, 2, 5], "x1": range(8), "x2": [1, None, 0, 2, None, 1, 3, 0]}
    )
    found = fit("y ~ x1 + x2", data, refit="all")
    assert (found.n_obs, found.dropped) == (6, {"missing values": 2})
    assert_allclose(found.penalties, fit("y ~ x1 + x2", data.dropna(), refit="all").penalties)
    assert "2 for missing values (2 in x2)" in found.summary()


def test_exposure_reaches_refits_and_predictions():
    found = fit("y ~ 1", EXPOSED, exposure="e")
    assert found.coef["Intercept"] == pytest.approx(np.log(2))
    assert found.penalties[0] == pytest.approx(12 * np.log(12 / 11))
    assert found.predict({"e": [10]}).iloc[0] == pytest.approx(20)
    assert_allclose(found.bootstrap(20).draws, np.log(2))


def test_a_prediction_without_its_exposure_is_refused_unless_a_rate_is_asked_for():
    found = fit("y ~ 1", EXPOSED, exposure="e")
    with pytest.raises(InputError, match=r"'e'.*rate=True"):
        found.predict({"other": [1]})
    assert found.predict({"other": [1]}, rate=True).iloc[0] == pytest.approx(2)
    with pytest.raises(InputError, match="exposure="):
        fit_arrays(np.arange(3.0), EXPOSED["y"], exposure=EXPOSED["e"]).predict(np.ones(2))


def test_zero_and_negative_exposures():
    assert fit("y ~ 1", {"y": [2, 4, 0], "e": [1, 2, 0]}, exposure="e").dropped == {
        "zero exposure": 1
    }
    for y, e in [(1, 0), (0, -1)]:
        with pytest.raises(InputError, match=r"exposure .* row 2"):
            fit("y ~ 1", {"y": [2, 4, y], "e": [1, 2, e]}, exposure="e")


def test_ships_without_service_are_dropped_and_counted():
    found = fit("incidents ~ C(type) + C(year) + C(period)", real("ships"), exposure="service")
    assert (found.n_obs, found.dropped) == (34, {"zero exposure": 6})


def test_an_offset_that_was_never_logged():
    with pytest.raises(InputError, match="exposure="):
        fit("y ~ 1", EXPOSED, offset=[1e4, 2e4, 3e4])


def test_every_kind_of_array_gives_the_same_fit():
    data = table()
    x, y = data[["a", "b"]].to_numpy().astype(np.float32).astype(float), data["y"].to_numpy(float)
    expected, frozen = fit_arrays(np.ascontiguousarray(x), y).coef, x.copy()
    frozen.flags.writeable = False
    shuffled = pd.Series(y).sample(frac=1, random_state=0)
    variants = [
        (x, y[:, None]),
        (x.astype(np.float32), y.astype(np.uint8)),
        (np.asfortranarray(x), list(y)),
        (frozen, pd.array(y, "Int64")),
        (pd.DataFrame(x).astype("Float64"), shuffled),
        (x[::-1][::-1], pd.Series(y, index=shuffled.index)),
        (x.astype(">f8"), y.astype(object)),
    ]
    for variant in variants:
        assert_allclose(fit_arrays(*variant).coef, expected, rtol=1e-12)
    assert_allclose(fit_arrays(x > 0, y).coef, fit_arrays(1.0 * (x > 0), y).coef)


def test_a_series_is_matched_by_label_or_refused():
    data = table()
    expected = fit("y ~ a", data, exposure="e").coef
    assert_allclose(
        fit("y ~ a", data, exposure=data["e"].sample(frac=1, random_state=0)).coef, expected
    )
    with pytest.raises(InputError, match="index of exposure"):
        fit("y ~ a", data, exposure=data["e"].set_axis(data.index + 5))


@pytest.mark.parametrize("first", [0, 1])
def test_a_dummy_without_events_or_with_one(first):
    found = fit(
        "y ~ d", {"y": [first, 0, 0, 2, 3, 1], "d": [1, 1, 1, 0, 0, 0]}, method="kl", refit="all"
    )
    assert np.isfinite([*found.coef, *found.penalties]).all()
    completed = 3 / 7 / 3
    if first:
        assert found.penalties[1] == pytest.approx(6 * np.log(6 / 5) + np.log(1 / 3 / completed))
    else:
        assert np.exp(found.candidate_coefs().iloc[1].sum()) == pytest.approx(completed)
        assert "separated along d" in found.summary()


def test_a_strong_factor_survives_its_empty_and_single_event_levels():
    rng = np.random.default_rng(0)
    g = np.arange(900) % 30
    y = rng.poisson(np.exp(rng.normal(0.5, 0.8, 30))[g]) * (g > 1)
    y[1] = 1
    assert fit("y ~ C(g) + x", {"y": y, "g": g, "x": rng.normal(size=900)}).inclusion["C(g)"] > 0.95


@pytest.mark.parametrize("family", ["poisson", "gaussian", "binomial"])
@pytest.mark.parametrize("method", ["jackknife", "cv", "arm"])
def test_a_level_of_one_row_ignores_the_baseline(method, family):
    data = table(family)
    data.loc[7, "g"] = "s"
    fits = [
        fit(f"y ~ a + C(g, levels={list(order)})", data, family=family, method=method)
        for order in ("pqrs", "srqp")
    ]
    assert np.isfinite(fits[0].coef).all()
    assert "Excluded" not in fits[0].summary()
    assert_allclose(fits[0].predict(data), fits[1].predict(data), rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 0, 0], "zero in every row"),
        ([1, -1, 2], "-1 in row 1"),
        ([1, 3, 2.5], "2.5 in row 2.*exposure=.*auto"),
        ([1, np.inf, 2], "inf in row 1"),
        ([1, np.nan, 2], "nan in row 1"),
        ([1, 0, 0], "one event"),
        ([1, 2], "2 values.*3 rows"),
    ],
)
def test_bad_counts(y, message):
    with pytest.raises(modelavg.ModelAvgError, match=message):
        fit_arrays([1.0, 2.0, 4.0], y, method="kl")


def test_bad_covariates_are_named():
    x = np.ones((4, 2))
    x[2, 1] = np.nan
    with pytest.raises(InputError, match="'x1' is nan in row 2"):
        fit_arrays(x, [1.0, 2.0, 3.0, 4.0])


def test_large_values_do_not_overflow():
    assert fit("y ~ x", {"x": [1000, 2000, 3000], "y": [10, 20, 40]}, keep=["x"]).coef[
        "x"
    ] == pytest.approx(np.log(2) / 1000)
    data = table()
    data["y"] = np.random.default_rng(0).poisson(3e6 * np.exp(0.3 * data["a"]))
    timed = data.assign(a=1.7e9 + 86400 * data["a"])
    assert_allclose(
        fit("y ~ a + b", timed).predict(timed), fit("y ~ a + b", data).predict(data), rtol=1e-9
    )


@pytest.mark.parametrize("rows", [120, 300_000])
@pytest.mark.parametrize("column", ["2 * a", "0 * a + 0.1", "0.3 * (k == 1) + 1.7 * (k == 4)"])
def test_aliased_columns_are_named_and_cost_nothing(column, rows):
    data = table(rows=rows).assign(k=np.arange(rows) % 6)
    models = [["a", "C(k)"], ["a", "C(k)", "z"]]
    found = fit("y ~ a + C(k) + z", data.assign(z=data.eval(column)), candidates=models)
    assert found.aliased == ("z",)
    assert "Aliased" in found.summary()
    assert found.penalties[0] == pytest.approx(found.penalties[1], abs=1e-6)
    assert_allclose(found.coef[:-1], fit("y ~ a + C(k)", data, method="full").coef, atol=1e-7)
    assert list(found.conf_int().loc["z"].isna()) == [False, True, True, True]


def test_frequency_against_a_row_typed_twice():
    data = table().assign(f=np.arange(120) % 3)
    data.loc[0, ["y", "a", "g"]] = [-5, np.inf, "never"]
    weighted = fit("y ~ scale(a) + b + g", data, exposure="e", frequency="f")
    typed = fit("y ~ scale(a) + b + g", data.loc[data.index.repeat(data["f"])], exposure="e")
    assert_allclose(
        weighted.penalties[typed.weights > 0], typed.penalties[typed.weights > 0], rtol=1e-7
    )
    assert_allclose(weighted.conf_int(), typed.conf_int(), rtol=1e-6)
    assert weighted.reweight("bic").criterion == pytest.approx(typed.reweight("bic").criterion)


def test_huge_criteria_give_ordinary_weights():
    assert_allclose(smooth(np.array([300000.0, 300002.0])), [0.731, 0.269], atol=1e-3)


def test_duplicate_candidates_and_more_candidates_than_rows():
    data, models = table(rows=12), [[], ["a"], ["a", "b"]]
    assert_allclose(
        fit("y ~ a + b", data, candidates=models * 9).predict(data),
        fit("y ~ a + b", data, candidates=models).predict(data),
        rtol=1e-7,
    )


def test_saturated_candidates_and_undefined_aicc_are_excluded_with_reasons():
    data = {"y": [1, 3, 2, 7], "a": [1, 2, 3, 4], "b": [0, 1, 1, 0], "c": [1, 0, 2, 5]}
    found = fit("y ~ a + b + c", data, method="saicc")
    assert "1 candidate: its rank equals" in found.summary()
    assert "3 candidates: AICc is undefined" in found.summary()
    assert [len(model) < 2 for model in found.models] == list(found.weights > 0)
    with pytest.raises(EstimationError, match="rank equals"):
        fit("y ~ a + b + c", data, keep=["a", "b", "c"])


def test_noise_in_5000_columns_is_not_trusted_and_one_effect_is_found():
    losses, found = [], []
    for seed in range(9):
        rng = np.random.default_rng(seed)
        x, new = rng.normal(size=(2, 200, 5000))
        noise = fit_arrays(x, rng.poisson(1.5, 200))
        predicted = noise.predict(new)
        losses.append(np.mean(1.5 * np.log(1.5 / predicted) - 1.5 + predicted))
        found.append(fit_arrays(x, rng.poisson(1.5 * np.exp(0.5 * x[:, 77]))).coef["x77"])
    assert noise.method == "cv"
    assert np.median(losses) < 0.02
    assert min(found) > 0.3
    for refused in (noise.conf_int, lambda: noise.reweight("kl", dispersion="pearson")):
        with pytest.raises(EstimationError, match="full model"):
            refused()
    assert "full model" in noise.summary()


def test_overdispersion_is_shown_and_can_scale_the_penalty():
    data = real("quine")
    formula = "Days ~ Eth + Sex + Age + Lrn"
    full = sm.GLM.from_formula(formula, data, family=sm.families.Poisson()).fit()
    dispersion = full.pearson_chi2 / full.df_resid
    plain, scaled = (
        fit(formula, data, method="kl", refit="all", dispersion=d) for d in (1, "pearson")
    )
    assert f"{dispersion:.3g} in the full model" in plain.summary()
    assert "dispersion='pearson'" in plain.summary()
    assert_allclose(scaled.penalties, dispersion * plain.penalties)
    default = fit(formula, data, refit="all")
    dispersion = literal.dispersion(full.model.exog, data["Days"], full.params)
    assert_allclose(default.penalties, dispersion * plain.penalties)
    assert default.summary().facts["Penalty scaled by"] == f"{dispersion:.3g} (chosen by auto)"
    assert_allclose(default.reweight("kl").coef, plain.coef, atol=1e-7)


def test_the_result_is_immutable_and_owns_its_data():
    data = table()
    x, y = data[["a", "b"]].to_numpy(copy=True), data["y"].to_numpy(float, copy=True)
    found, twin = fit_arrays(x, y), fit_arrays(x.copy(), y.copy())
    x[:], y[:] = 0, 1
    coef = found.coef
    coef[:] = 0
    assert found.conf_int().equals(twin.conf_int())
    with pytest.raises(ValueError, match="read-only"):
        found.weights[0] = 1
    with pytest.raises(AttributeError):
        found.method = "aic"


def test_an_offset_is_not_taken_for_an_exposure_at_prediction():
    found = fit("y ~ a + offset(log(e))", table())
    for options in ({"rate": True}, {"exposure": "e"}):
        with pytest.raises(InputError, match="offset and no exposure"):
            found.predict(table(), **options)


def test_a_fit_from_a_table_as_array_knows_its_columns():
    data = table()
    found = fit_arrays(data[["a", "b"]], data["y"])
    assert_allclose(found.predict(data[["a", "b"]]), found.predict(data[["a", "b"]].to_numpy()))
    with pytest.raises(InputError, match="in that order"):
        found.predict(data[["b", "a"]])


def test_a_cell_without_rows_has_an_unbounded_interval():
    data = table().assign(h=np.resize(["u", "v"], 120))
    unseen = (data["g"] == "r") & (data["h"] == "v")
    assert np.isinf(fit("y ~ g * h", data[~unseen]).predict(data, interval=True)["upper"]).equals(
        unseen
    )
