"""Negative binomial, gamma, Tweedie, other links and shares, against statsmodels and SciPy."""

import pickle

import dask.dataframe as dd
import literal
import modelavg
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from designs import in_order_of, matrix, real, table
from modelavg import InputError, fit
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

FORMULA = "y ~ a + b + g"
LINKS = sm.families.links
KINDS = {
    "negbin": ({"family": "negbin", "theta": 1.7}, sm.families.NegativeBinomial(alpha=1 / 1.7)),
    "gamma": ({"family": "gamma"}, sm.families.Gamma(LINKS.Log())),
    "tweedie": ({"family": "tweedie", "power": 1.3}, sm.families.Tweedie(var_power=1.3)),
    "probit": ({"family": "binomial", "link": "probit"}, sm.families.Binomial(LINKS.Probit())),
    "cloglog": ({"family": "binomial", "link": "cloglog"}, sm.families.Binomial(LINKS.CLogLog())),
    "shares": ({"family": "binomial"}, sm.families.Binomial()),
}
ESTIMATED = ("gamma", "tweedie", "shares")
"""Their dispersion is, and their weights are precisions."""


def data_for(kind, rows=120):
    data = table(KINDS[kind][0]["family"], rows)
    rng = np.random.default_rng(5)
    if kind == "shares":
        data["y"] = rng.beta(1 + 2 * data["y"], 2).round(1)
    weights = rng.lognormal(0, 0.6, rows) if kind in ESTIMATED else np.ones(rows)
    return data.assign(o=0.3 * np.log(data["e"]), w=weights / weights.mean())


class Peer:
    """statsmodels' fit of each subset."""

    def __init__(self, kind):
        self.kind, self.data = kind, data_for(kind)
        self.options, self.family = KINDS[kind]
        self.x, self.models = matrix(self.data)
        self.y, self.offset, self.w = (self.data[name].to_numpy(float) for name in "yow")
        self.results = [self.glm(model) for model in self.models]
        self.betas = np.array([self.padded(model) for model in self.models])
        self.full = self.results[-1]

    def glm(self, columns, rows=slice(None)):
        model = sm.GLM(
            self.y[rows],
            self.x[rows][:, columns],
            self.family,
            offset=self.offset[rows],
            var_weights=self.w[rows],
        )
        return model.fit(tol=1e-12, tol_criterion="params")

    def padded(self, columns, rows=slice(None)):
        beta = np.zeros(self.x.shape[1])
        beta[columns] = self.glm(columns, rows).params
        return beta

    def dispersion(self):
        if self.kind not in ESTIMATED:
            return 1.0
        scores = self.full.model.score_factor(self.full.params, scale=1.0)
        variances = self.full.model.hessian_factor(self.full.params, 1.0, observed=False)
        leverages = self.full.get_hat_matrix_diag(observed=False)
        return (scores**2).sum() / (variances @ (1 - leverages))

    def optimum(self, etas, penalties=0.0):
        """The average whose weights minimise half the deviance of `etas`, plus the penalties."""
        mixing = sm.GLM(self.y, etas.T, self.family, offset=self.offset, var_weights=self.w)

        def derivatives(w):
            value = self.family.deviance(self.y, mixing.predict(w), self.w) / 2
            gradient = penalties - mixing.score(w, scale=1.0)
            return value + np.sum(w * penalties), gradient, -mixing.hessian(w, 1.0, observed=True)

        return literal.on_simplex(derivatives, len(etas)) @ self.betas

    def ours(self, method, data=None, **options):
        weights = "w" if self.kind in ESTIMATED else None
        data = self.data if data is None else data
        return fit(
            FORMULA, data, method=method, offset="o", weights=weights, **self.options, **options
        )


@pytest.fixture(scope="module", params=KINDS)
def peer(request):
    return Peer(request.param)


def test_each_candidate_and_its_means(peer):
    assert_allclose(peer.ours("saic").candidate_coefs(), peer.betas, atol=1e-7)
    assert_allclose(peer.ours("full").predict(peer.data), peer.full.fittedvalues, rtol=1e-7)


def test_smoothed_aic(peer):
    sizes = np.array([len(model) for model in peer.models])
    if peer.kind == "gamma":
        scores = []
        for own in peer.results:
            scale = own.deviance / len(peer.y)
            densities = stats.gamma.logpdf(peer.y, 1 / scale, scale=own.fittedvalues * scale)
            scores.append(-2 * peer.w @ densities)
    elif peer.kind in ESTIMATED:
        scores = [own.deviance / peer.dispersion() for own in peer.results]
    else:
        scores = [-2 * own.llf for own in peer.results]
    ours = peer.ours("saic")
    assert_allclose(ours.weights, special.softmax(-np.array(scores) / 2 - sizes), atol=1e-7)
    if peer.kind not in ("tweedie", "shares"):
        assert_allclose(-2 * ours.model_table().sort_index()["loglik"], scores)


def test_opt(peer):
    penalties = peer.dispersion() * np.array([len(model) for model in peer.models])
    expected = peer.optimum(peer.betas @ peer.x.T, penalties)
    assert_allclose(peer.ours("opt-aic").coef, expected, atol=1e-6)


@pytest.mark.parametrize(("method", "count"), [("cv", 5), ("jackknife", 120)])
def test_held_out_methods(peer, method, count):
    folds = np.arange(120) % count
    etas = np.zeros((len(peer.models), 120))
    for fold in range(count):
        betas = np.array([peer.padded(model, folds != fold) for model in peer.models])
        etas[:, folds == fold] = betas @ peer.x[folds == fold].T
    ours = peer.ours(method, **({"folds": folds} if method == "cv" else {}))
    assert_allclose(ours.coef, peer.optimum(etas), atol=2e-5)


def test_errors_are_the_sandwich_on_ample_data(peer):
    data = data_for(peer.kind, 20_000)
    x = matrix(data)[0]
    model = sm.GLM(data["y"], x, peer.family, offset=data["o"], var_weights=data["w"])
    beta = model.fit(tol=1e-12, tol_criterion="params").params.to_numpy()
    spread = model.score_obs(beta, scale=1.0) @ np.linalg.inv(model.hessian(beta, 1.0, True))
    assert_allclose(peer.ours("auto", data).conf_int()["se"], np.hypot.reduce(spread), rtol=1e-6)


def test_a_models_own_errors(peer):
    scale = (
        peer.full.pearson_chi2 / peer.full.df_resid if peer.kind == "gamma" else peer.dispersion()
    )
    hessian = peer.full.model.hessian(peer.full.params, 1.0, observed=True)
    ours = peer.ours("saic", candidates=[["a", "b", "g"]]).conf_int(method="revised")
    assert_allclose(ours["se"], np.sqrt(-scale * np.linalg.inv(hessian).diagonal()), rtol=1e-6)


def test_a_saved_or_pickled_fit_answers_alike(peer, tmp_path):
    found = peer.ours("saic")
    found.save(tmp_path / "fit.json")
    for copy in (modelavg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(found))):
        assert copy.predict(peer.data, interval=0.9).equals(found.predict(peer.data, interval=0.9))
        assert str(copy.summary()) == str(found.summary())
        assert (copy.link, copy.theta, copy.power) == (found.link, found.theta, found.power)


def test_the_bootstrap_and_comparisons(peer):
    found = peer.ours("full")
    ratios = found.bootstrap(200).se / found.conf_int()["se"]
    assert ratios.between(0.7, 1.4).all()
    compared = modelavg.compare(FORMULA, peer.data, splits=3, weights="w", **peer.options)
    assert not compared.failures
    assert np.isfinite(compared.losses).all(axis=None)


# The negative binomial's theta.


def maximum_likelihood(y, x):
    """The coefficients, theta and log-likelihood, by a search on the profile."""

    def profile(log_theta):
        family = sm.families.NegativeBinomial(alpha=np.exp(-log_theta))
        return sm.GLM(y, x, family).fit(tol=1e-12, tol_criterion="params")

    best = optimize.minimize_scalar(lambda t: -profile(t).llf, (-1, 1), tol=1e-10)
    return profile(best.x).params, np.exp(best.x), -best.fun


def test_each_candidate_has_its_own_theta_which_counts_as_a_parameter(tmp_path):
    data = table("negbin", 200)
    x, models = matrix(data)
    found = fit(FORMULA, data, family="negbin", method="saic")
    found.save(tmp_path / "fit.json")
    listed = modelavg.load(tmp_path / "fit.json").model_table().sort_index()
    for k, model in enumerate(models):
        beta, theta, loglik = maximum_likelihood(data["y"].to_numpy(), x[:, model])
        assert_allclose(found.candidate_coefs().iloc[k, model], beta, atol=1e-6)
        assert_allclose(listed.loc[k, "theta"], theta, rtol=1e-5)
        assert_allclose(listed.loc[k, "score"], 2 * (len(model) + 1 - loglik), atol=1e-7)
    assert found.theta == pytest.approx(theta, rel=1e-5)


@pytest.mark.parametrize("method", ["opt-aic", "jackknife", "cv"])
def test_criteria_of_the_average_hold_theta_at_the_full_models(method):
    data = table("negbin", 200)
    found = fit(FORMULA, data, family="negbin", method=method)
    fixed = fit(FORMULA, data, family="negbin", method=method, theta=found.theta)
    assert_allclose(found.coef, fixed.coef, atol=1e-6)


def test_own_thetas_on_real_data_and_on_dask():
    data, formula = real("quine"), "Days ~ Eth + Sex + Age + Lrn"
    found = fit(formula, data, family="negbin", method="sbic")
    # As in Venables and Ripley (2002).
    assert found.theta == pytest.approx(1.2749, abs=1e-4)
    spread = fit(formula, dd.from_pandas(data, npartitions=3), family="negbin", method="sbic")
    assert_allclose(spread.weights[in_order_of(spread, found.models)], found.weights, atol=1e-7)


@pytest.mark.parametrize("method", ["saic", "opt-aic"])
def test_counts_without_overdispersion_are_poisson(method, tmp_path):
    data = table().assign(
        y=lambda d: np.random.default_rng(0).binomial(4, special.expit(d["a"] / 3))
    )
    found = fit(FORMULA, data, family="negbin", method=method)
    assert_allclose(found.coef, fit(FORMULA, data, method=method).coef, atol=1e-6)
    found.save(tmp_path / "fit.json")
    assert modelavg.load(tmp_path / "fit.json").theta == np.inf


@pytest.mark.parametrize("mean", [0.05, 1e4, 1e10])
def test_theta_at_any_size_of_count(mean):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000)
    y = rng.poisson(mean * np.exp(x / 2) * rng.gamma(0.5, 2, 20_000))
    assert modelavg.fit_arrays(x, y, family="negbin").theta == pytest.approx(
        0.5, rel=0.3 if mean < 1 else 0.03
    )


def test_each_resample_estimates_theta_again():
    data = table("negbin")
    found = fit(FORMULA, data, family="negbin").bootstrap(2)
    again = fit(FORMULA, data, family="negbin", frequency=found.frequency(1))
    assert_allclose(found.draws.loc[1], again.coef, atol=1e-5)


# Separation.


@pytest.mark.parametrize("link", ["probit", "cloglog"])
@pytest.mark.parametrize("outcome", [0, 1])
def test_a_level_of_one_outcome_is_fitted_to_pseudo_counts(link, outcome):
    data = table("binomial")
    is_level = data["g"] == "r"
    data.loc[is_level, "y"] = outcome
    means = fit("y ~ g", data, family="binomial", link=link, method="full").predict(data)
    expected = is_level.sum() * abs(data["y"].mean() - outcome)
    assert (means[is_level] - outcome).abs().sum() == pytest.approx(expected / (2 * expected + 1))


@pytest.mark.parametrize("family", ["negbin", "tweedie"])
def test_a_level_without_events_gets_about_half_of_one(family):
    data = table(family)
    is_level = data["g"] == "r"
    data.loc[is_level, "y"] = 0
    found = fit("y ~ g", data, family=family, method="full")
    events = data["y"].sum() if family == "negbin" else (data["y"] > 0).sum()
    expected = events * is_level.mean()
    assert_allclose(found.predict(data)[is_level], data["y"].mean() / (2 * expected + 1))
    assert found.conf_int().loc["g[T.r]", "lower"] == -np.inf


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_separated_rows_that_are_far_apart_stay_on_their_own_side(link):
    cars = real("mtcars")
    found = fit("am ~ hp + gear + mpg", cars, family="binomial", link=link, method="full")
    assert len(found.separated) == 20
    assert ((found.predict(cars) > 0.5) == cars["am"]).iloc[found.separated].all()


def test_default_premiums_add_up_to_the_claims():
    data = data_for("tweedie")
    found = fit(FORMULA, data, family="tweedie", weights="w", offset="o")
    assert data["w"] @ found.predict(data) == pytest.approx(data["w"] @ data["y"])


def test_probit_coefficients_are_not_exponentiated():
    found = fit(FORMULA, table("binomial"), family="binomial", link="probit")
    with pytest.raises(InputError, match="no ratios"):
        found.conf_int(exponentiate=True)


def test_cloglog_takes_an_exposure():
    data = table("binomial")
    options = {"family": "binomial", "link": "cloglog"}
    by_offset = fit(FORMULA, data, offset=np.log(data["e"]), **options)
    assert_allclose(fit(FORMULA, data, exposure="e", **options).coef, by_offset.coef)


@pytest.mark.parametrize(
    ("y", "options", "cause"),
    [
        ([1, 0, 2], {"family": "gamma"}, "is 0 in row 1.*must be positive"),
        ([2, 2, 2], {"family": "gamma"}, "2 in every row"),
        ([1, -1, 2], {"family": "tweedie"}, "cannot be negative"),
        ([0, 0, 0], {"family": "tweedie"}, "zero in every row"),
        ([1, 0.5, 2], {"family": "negbin"}, "needs whole counts"),
        ([1, 0.5, 1.2], {"family": "binomial"}, "a share between 0 and 1"),
        *(
            ([1, 0, 2], {"family": "tweedie", "power": p}, "between 1 and 2")
            for p in (1, 2, np.nan, "x")
        ),
        *(
            ([1, 0, 2], {"family": "negbin", "theta": t}, "must be a positive")
            for t in (0, np.nan, "x")
        ),
        ([1, 0.5, 0], {"family": "binomial", "trials": 4}, "totals as weights="),
        ([1, 0, 2], {"power": 1.5}, "power= is for the tweedie family"),
        ([1, 0, 2], {"theta": 2}, "theta= is for the negbin family"),
        ([1, 0, 2], {"link": "probit"}, "does not suit the poisson family, which takes 'log'"),
        ([1, 0, 1], {"family": "binomial", "link": "log"}, "'logit', 'probit', 'cloglog'"),
        (
            [1, 0, 1],
            {"family": "binomial", "link": "probit", "exposure": 2},
            "link='cloglog', not 'probit'",
        ),
        ([1, 0, 2], {"family": "negbin", "method": "kl"}, "does not suit the negbin family"),
        ([1, 3, 2], {"family": "gamma", "dispersion": 2}, "not for the gamma family"),
    ],
)
def test_refusals(y, options, cause):
    with pytest.raises(InputError, match=cause):
        fit("y ~ x", pd.DataFrame({"y": y, "x": [1, 2, 4]}), **options)
