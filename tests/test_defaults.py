"""The dispersion, the balance, aliasing and separation, on input that could mislead them."""

import literal
import numpy as np
import pandas as pd
import pytest
from designs import matrix, real, table
from modelavg import EstimationError, InputError, fit
from numpy.testing import assert_allclose

FORMULA = "y ~ a + b + g"


def test_one_claim_on_a_tiny_exposure_changes_next_to_nothing():
    data = table(rows=3000).assign(y=lambda d: 1 * (d["y"] > 2))
    data.loc[0, "y"] = 1
    plain = fit(FORMULA, data, exposure="e").conf_int()
    data.loc[0, "e"] = 1e-6
    found = fit(FORMULA, data, exposure="e")
    assert float(found.summary().facts["Pearson dispersion"].split()[0]) > 100
    assert ((found.coef - plain["coef"]) / plain["se"]).abs().max() < 0.1
    assert_allclose(found.conf_int()["se"], plain["se"], rtol=0.01)


@pytest.mark.parametrize("units", [1e-7, 0.3, 1e6 * np.pi])
def test_amounts_get_opt_aic_with_their_own_dispersion(units):
    data = table().assign(y=lambda d: units * d["y"])
    x, y = matrix(data)[0], data["y"].to_numpy()
    dispersion = literal.dispersion(x, y, literal.glm(x, y))
    found, named = fit(FORMULA, data), fit(FORMULA, data, method="opt-aic", dispersion=dispersion)
    assert found.method == "opt-aic"
    assert_allclose(found.penalties, named.penalties, rtol=1e-6)
    assert_allclose(found.coef[1:], named.coef[1:], atol=1e-6)


def test_overdispersed_trials_scale_the_penalty():
    data, rng = table(rows=150), np.random.default_rng(1)
    chance = rng.beta(5 * np.exp(0.5 * data["a"]), 5)
    data = data.assign(n=200, y=rng.binomial(200, chance))
    found = fit(FORMULA, data, family="binomial", trials="n")
    x, beta = matrix(data)[0], found.reweight("full").coef.to_numpy()
    dispersion = literal.dispersion(x, data["y"], beta, "binomial", trials=200)
    assert_allclose(found.penalties, dispersion * found.reweight("opt-aic").penalties, rtol=1e-6)
    assert found.inclusion[["b", "g"]].max() < 0.5 < found.reweight("opt-aic").inclusion["b"]


@pytest.mark.parametrize("options", [{}, {"folds": np.arange(120) % 4}])
@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_the_default_predicts_the_observed_total_with_the_papers_slopes(family, options):
    data = table(family)
    found = fit(FORMULA, data, family=family, offset="e", **options)
    assert found.predict(data).sum() == pytest.approx(data["y"].sum(), rel=1e-10)
    average = found.weights @ found.candidate_coefs()
    assert_allclose(found.coef[1:], average[1:], atol=1e-12)
    named = found.reweight(found.method)
    assert_allclose(named.coef, named.weights @ named.candidate_coefs(), atol=1e-12)
    assert named.predict(data).sum() != pytest.approx(data["y"].sum(), rel=1e-5)


@pytest.mark.parametrize("keep", [None, ["C(firm)"]])
@pytest.mark.parametrize("term", ["size", "listed", "C(sector)"])
def test_a_column_constant_within_a_factors_levels_is_the_aliased_one(term, keep):
    data = table(rows=600).assign(firm=np.arange(600) % 20)
    data = data.assign(size=np.sin(data["firm"]), listed=np.where(data["firm"] < 7, "y", "n"))
    found = fit(f"y ~ {term} + a + C(firm)", data.assign(sector=data["firm"] % 5), keep=keep)
    assert found.aliased and all(name.startswith(term) for name in found.aliased)
    assert found.conf_int().loc[list(found.aliased), "se"].isna().all()
    if keep:
        assert_allclose(
            found.predict(data.assign(sector=0)),
            fit("y ~ a + C(firm)", data, keep=keep).predict(data),
            rtol=1e-4,
        )


@pytest.mark.parametrize("method", ["auto", "mallows", "cv", "saic"])
@pytest.mark.parametrize("noise", [0, 1e-13, 1e-10])
def test_noiseless_data_give_the_exact_fit(method, noise):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(50, 10))).add_prefix("x")
    data["y"] = 4 + 2 * data["x0"] - 3 * data["x1"] + noise * rng.normal(size=50)
    found = fit("y ~ .", data, family="gaussian", method=method)
    assert_allclose(found.coef, [4, 2, -3, *[0] * 8], atol=1e-9)


@pytest.mark.parametrize("family", ["poisson", "gaussian", "binomial", "cox"])
def test_only_exact_repeats_are_dropped(family):
    data = table(family, 300).assign(year=2015 + np.arange(300) % 6)
    options = {
        "family": family,
        "method": "full",
        **({"event": "event"} if family == "cox" else {}),
    }
    with pytest.raises(EstimationError, match=r"'I\(year \*\* 3\)' is so nearly.*Centre"):
        fit("y ~ year + I(year ** 2) + I(year ** 3)", data, **options)
    assert not fit(
        "y ~ year + I(center(year) ** 2) + I(center(year) ** 3)", data, **options
    ).aliased
    for precision in ("float64", "float32"):
        parts = data.astype({"a": precision, "b": precision})
        assert fit("y ~ a + b + z", parts.assign(z=parts["a"] + parts["b"]), **options).aliased == (
            "z",
        )


def test_a_near_repeat_that_no_candidate_meets_is_no_obstacle():
    data = table().assign(z=lambda d: d["a"] + 1e-9 * d["b"])
    assert not fit("y ~ a + z", data, candidates=[["a"], ["z"]]).aliased


@pytest.mark.parametrize("extreme", [3, 300, 3e5])
def test_one_extreme_value_does_not_flatten_a_separated_slope(extreme):
    x = np.append(np.random.default_rng(0).uniform(-3, 3, 80), extreme)
    found = fit("y ~ x", {"x": x, "y": x > 0}, family="binomial")
    low, high = found.predict({"x": [-1.5, 1.5]})
    assert low < 0.1 and high > 0.9


def test_one_extreme_value_does_not_flatten_a_partly_separated_slope():
    x = np.append(np.maximum(np.linspace(-2, 2, 80), 0), 2000)
    y = np.where(x > 0, 0, 1 + np.arange(81) % 3)
    found = fit("y ~ x", {"x": x, "y": y}, method="full")
    assert_allclose(found.coef, literal.completed(np.vander(x, 2, True), y, 0 * x), rtol=1e-4)
    assert found.predict({"x": 1.5}).iloc[0] < 0.05


def test_real_counts_keep_their_total():
    data = real("RecreationDemand").drop(columns="rownames")
    assert fit("trips ~ .", data).predict(data).sum() == pytest.approx(data["trips"].sum())


@pytest.mark.parametrize(
    "rounded",
    [
        lambda x: x.round(8),
        lambda x: (1e8 * x).round(),
        lambda x: x.astype("float32").map(lambda value: float(f"{value:.15g}")),
    ],
    ids=["eight decimals", "whole amounts", "single precision in a text file"],
)
def test_a_total_repeats_its_parts_though_each_was_rounded(rounded):
    data = table("poisson", 300)
    data = data.assign(a=rounded(data["a"]), b=rounded(data["b"]), z=rounded(data["a"] + data["b"]))
    assert fit("y ~ a + b + z", data, method="full").aliased == ("z",)


@pytest.mark.parametrize("method", ["auto", "kl", "saic", "full"])
def test_a_contingency_table_keeps_its_saturated_model(method):
    counts = np.array([[90, 10, 30], [12, 80, 25]])
    data = {"n": counts.ravel(), "hair": list("aaabbb"), "eye": list("pqrpqr")}
    found = fit("n ~ hair * eye", data, method=method)
    assert list(found.predict(data)) == pytest.approx(counts.ravel(), rel=0.1)
    # Woolf's error of a log odds ratio.
    woolf = np.sqrt((1 / counts[:, :2]).sum())
    assert found.conf_int()["se"]["hair[T.b]:eye[T.q]"] == pytest.approx(woolf, rel=1e-5)


def test_an_exposure_is_not_counted_twice():
    data = table().assign(years=lambda d: np.exp(d["b"]))
    for formula, options in [
        ("y ~ a + offset(log(years))", {"exposure": "years"}),
        ("y ~ a + offset(log(12 * years))", {"offset": "b"}),
        ("y ~ a", {"exposure": "years", "offset": "b"}),
    ]:
        with pytest.raises(InputError, match="given twice"):
            fit(formula, data, **options)
    facts = fit("y ~ g + offset(a)", data, exposure="years").summary().facts
    assert (facts["Exposure"], facts["Offset"]) == ("years", "a")


def test_a_factor_of_one_level_is_named_in_the_summary():
    assert "so no coefficient: site." in fit("y ~ a + site", table().assign(site="x")).summary()


def test_a_response_of_two_words_points_to_the_binomial_family():
    with pytest.raises(InputError, match="family='binomial'"):
        fit("y ~ a", table().assign(y=["yes", "no"] * 60))
