"""Precision weights and sampling weights, against statsmodels and the formulas written out."""

import numpy as np
import pytest
import statsmodels.api as sm
from designs import many_levels, matrix, table
from modelavg import InputError, fit
from numpy.testing import assert_allclose
from scipy import optimize, special

FORMULA = "y ~ a + b + g"
PEERS = {"poisson": sm.families.Poisson(), "binomial": sm.families.Binomial()}


def weighted(family, rows=120):
    weights = np.random.default_rng(2).lognormal(5, 0.8, rows)
    return table(family, rows).assign(w=weights, unit=weights / weights.mean())


def test_gaussian_weights_are_precisions_as_in_wls():
    data = weighted("gaussian")
    x, models = matrix(data)
    peers = [sm.WLS(data["y"], x[:, model], data["w"]).fit() for model in models]
    found = fit(FORMULA, data, family="gaussian", weights="w", method="saic")
    assert_allclose(found.model_table().sort_index()["loglik"], [own.llf for own in peers])
    full = found.reweight("full").conf_int(method="revised")
    assert_allclose(full["coef"], peers[-1].params)
    assert_allclose(full["se"], peers[-1].bse)


@pytest.mark.parametrize("family", PEERS)
def test_under_sampling_weights_a_size_is_a_trace(family):
    data = weighted(family)
    x, models = matrix(data)
    y, w = data["y"].to_numpy(), data["unit"].to_numpy()
    peers = [
        sm.GLM(y, x[:, model], PEERS[family], var_weights=w).fit(tol=1e-12) for model in models
    ]
    mean = peers[-1].fittedvalues
    hessian = x.T * w * PEERS[family].variance(mean) @ x
    meat = x.T * (w * (y - mean)) ** 2 @ x
    sizes = [np.trace(np.linalg.solve(hessian[np.ix_(m, m)], meat[np.ix_(m, m)])) for m in models]
    scores = np.array([own.deviance for own in peers]) + 2 * np.array(sizes)
    found = fit(FORMULA, data, family=family, weights="w", method="saic")
    assert_allclose(found.penalties / 2, sizes, rtol=1e-6)
    assert_allclose(found.weights, special.softmax(-scores / 2), atol=1e-6)


def test_overdispersion_does_not_use_up_aiccs_observations():
    data = weighted("poisson").assign(y=lambda d: 100 * d["y"])
    plain, corrected = (fit(FORMULA, data, weights="w", method=name) for name in ("aic", "aicc"))
    assert plain.penalties.max() > 2 * 120
    ranks = plain.model_table().sort_index()["rank"]
    assert_allclose(corrected.penalties, plain.penalties * 120 / (120 - ranks - 1))


@pytest.mark.parametrize("family", [*PEERS, "gaussian"])
def test_errors_are_the_sandwich_on_ample_data(family):
    data = weighted(family, 40_000)
    peer = sm.GLM(data["y"], matrix(data)[0], PEERS.get(family), var_weights=data["unit"])
    found = fit(FORMULA, data, family=family, weights="w").conf_int()
    assert_allclose(found["se"], peer.fit(tol=1e-12, cov_type="HC0").bse, rtol=1e-6)


@pytest.mark.parametrize("weight", [0.01, 100])
def test_the_floor_of_a_small_level_does_not_follow_its_sampling_weight(weight):
    data = table(rows=400).assign(small=np.arange(400) < 2, y=np.resize([2, 3, 4], 400))
    data.loc[:1, "y"] = 3
    weights = np.where(data["small"], weight, 1)
    errors = fit("y ~ small", data, weights=weights).conf_int()["se"]
    # Its six events give a variance of a sixth, and its two rows leave over half of that floor.
    assert 1 / 12 < errors.iloc[1] ** 2 < 1 / 6


def test_a_level_without_events_is_not_free():
    data = weighted("poisson")
    data.loc[data["g"] == "r", "y"] = 0
    data = data.assign(empty=data["g"] == "r", w=1.0)
    sizes = fit("y ~ empty", data, weights="w", method="aic").penalties / 2
    assert sizes[1] - sizes[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("family", ["poisson", "gaussian", "gamma"])
def test_the_jackknifes_closed_forms_agree_with_refits_of_every_row(family):
    data = many_levels(1, rows=450)
    rng = np.random.default_rng(0)
    data["y"] = data["y"] + (0 if family == "poisson" else rng.gamma(2, size=450))
    options = {"family": family, "weights": rng.lognormal(0, 0.7, 450)}
    auto = fit("y ~ a + g + h", data, method="jackknife", **options)
    # Cross-validation with a fold for each row takes a new fit for each.
    exact = fit("y ~ a + g + h", data, method="cv", folds=np.arange(450), **options)
    assert_allclose(auto.coef, exact.coef, atol=2e-4)
    assert auto.criterion == pytest.approx(exact.criterion, abs=0.01)


def efron(beta, x, time, event, weights):
    """Minus the log partial likelihood, in which tied events share their mean weight."""
    eta = x @ beta
    risks = weights * np.exp(eta)
    loss = -(weights * event) @ eta
    for own in np.unique(time[event]):
        tied = event & (time == own)
        shares = np.arange(tied.sum()) / tied.sum()
        loss += (
            weights[tied].mean()
            * np.log(risks[time >= own].sum() - shares * risks[tied].sum()).sum()
        )
    return loss


def test_cox_with_ties():
    data = weighted("cox").assign(y=lambda d: d["y"].round(1) + 0.1)
    parts = (matrix(data)[0][:, 1:], *(data[name].to_numpy() for name in ("y", "event", "unit")))
    best = optimize.minimize(efron, np.zeros(4), parts, jac="3-point", tol=1e-9)
    found = fit(FORMULA, data, family="cox", event="event", weights="w", method="full")
    assert_allclose(found.coef, best.x, atol=1e-6)
    assert found.model_table()["loglik"][0] == pytest.approx(-best.fun)


def test_cox_hazards_are_relative_to_the_weighted_mean_row_and_the_baseline_is_weighted():
    data = weighted("cox")
    found = fit("y ~ a + b", data, family="cox", event="event", weights="w", strata="g")
    hazards = found.predict(data)
    assert data["unit"] @ np.log(hazards) == pytest.approx(0, abs=1e-9)

    found = found.reweight("full")
    own = data[data["g"] == "p"].assign(hazard=found.predict(data))
    first = own["y"][own["event"]].min()
    events = own["w"] @ (own["event"] & (own["y"] == first))
    at_risk = (own["w"] * own["hazard"]) @ (own["y"] >= first)
    survival = found.predict_survival(own, [first]).iloc[0]
    assert_allclose(survival, np.exp(-own["hazard"] * events / at_risk))


def test_cox_errors_are_the_infinitesimal_jackknifes():
    data = weighted("cox", 60).assign(y=lambda d: d["y"] + np.arange(60) * 1e-4)
    options = {"family": "cox", "event": "event", "method": "full"}

    def coef(row, factor):
        weights = data["w"] * np.where(np.arange(60) == row, factor, 1)
        return fit("y ~ a + b", data, weights=weights, **options).coef

    moves = np.array([(coef(row, 1.001) - coef(row, 0.999)) / 0.002 for row in range(60)])
    found = fit("y ~ a + b", data, weights="w", **options)
    # The floor may raise the errors, so this looks at the sandwich itself.
    estimate = found._uncertainty.estimate()
    sandwich = estimate.sandwich.variances(estimate.scaling.standardise(np.eye(3)[1:]))
    assert_allclose(sandwich, (moves**2).sum(axis=0), rtol=1e-3)


@pytest.mark.parametrize("family", ["poisson", "gamma", "negbin", "cox"])
def test_frequencies_multiply_the_weights_and_a_weight_of_zero_drops_its_row(family):
    data = weighted(family).assign(f=np.arange(120) % 3 + 1)
    data.loc[:4, "w"] = 0
    options = {"family": family, "weights": "w"} | ({"event": "event"} if family == "cox" else {})
    found = fit(FORMULA, data, frequency="f", **options)
    assert found.dropped == {"zero weight": 5}
    repeated = data.loc[data.index.repeat(data["f"])].query("w > 0")
    assert_allclose(found.conf_int(), fit(FORMULA, repeated, **options).conf_int(), atol=1e-5)


def test_wide_tables_need_no_full_model():
    rng = np.random.default_rng(0)
    data = {f"x{k}": rng.normal(size=60) for k in range(200)}
    data["y"] = rng.poisson(np.exp(data["x0"]))
    found = fit("y ~ .", data, weights=rng.lognormal(0, 0.5, 60), method="sbic")
    assert found.inclusion["x0"] > 0.99


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"weights": np.linspace(-1, 5, 120)}, "weights is -1 in row 0.*not negative"),
        ({"weights": np.append(np.ones(119), np.inf)}, "weights is inf in row 119"),
        ({"weights": np.append(np.ones(119), 1e-20)}, "lost in rounding"),
        ({"weights": 0}, "No rows are left: dropped 120 for zero weight"),
        ({"frequency": "w"}, "use weights="),
        ({"weights": "w", "method": "kl"}, "'kl' does not suit sampling weights"),
        ({"weights": "w", "method": "wals"}, "'wals' does not suit sampling weights"),
        ({"weights": "w", "dispersion": 2}, "not for sampling weights"),
        ({"weights": "w", "family": "gaussian", "error_cov": {"a": 0.1}}, "cannot be combined"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(InputError, match=cause):
        fit(FORMULA, weighted("poisson"), **options)


def test_sampling_weights_have_no_model_based_intervals():
    with pytest.raises(InputError, match="allow for sampling weights"):
        fit(FORMULA, weighted("poisson"), weights="w").conf_int(method="buckland")
