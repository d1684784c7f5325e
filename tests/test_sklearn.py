"""The scikit-learn estimators."""

import modelavg
import numpy as np
import pytest
from designs import table
from modelavg.sklearn import (
    BinomialAverager,
    GammaAverager,
    GaussianAverager,
    MixingRegressor,
    NegativeBinomialAverager,
    PoissonAverager,
    TweedieAverager,
)
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

ESTIMATORS = {
    "poisson": PoissonAverager,
    "gaussian": GaussianAverager,
    "binomial": BinomialAverager,
    "negbin": NegativeBinomialAverager,
    "gamma": GammaAverager,
    "tweedie": TweedieAverager,
}


@parametrize_with_checks([estimator() for estimator in ESTIMATORS.values()])
def test_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("family", ESTIMATORS)
def test_estimators_are_the_librarys_fit_and_work_in_searches(family):
    data = table(family, 300)
    x, y = data[["a", "b", "e"]], data["y"]
    found = ESTIMATORS[family](keep=["e"]).fit(x, y)
    assert list(found.feature_names_in_) == ["a", "b", "e"]
    assert_allclose(
        [found.intercept_, *found.coef_],
        modelavg.fit("y ~ a + b + e", data, family=family, keep=["e"]).coef,
        atol=1e-6,
    )
    pipeline = make_pipeline(StandardScaler(), ESTIMATORS[family]())
    search = GridSearchCV(
        pipeline, {f"{pipeline.steps[1][0]}__method": ["auto", "sbic"]}, n_jobs=2
    ).fit(x, y)
    assert search.cv_results_["mean_test_score"][0] == pytest.approx(
        cross_val_score(pipeline, x, y).mean()
    )
    assert search.best_score_ > 0.03


def test_a_rate_with_its_exposure_as_weight_is_the_fit_of_the_counts():
    data = table()
    x, rate, exposure = data[["a", "b"]], data["y"] / data["e"], data["e"]
    found = PoissonAverager().fit(x, rate, exposure)
    assert found.result_.method == "kl"
    assert_allclose(
        found.predict(x), modelavg.fit("y ~ a + b", data, exposure="e").predict(data, rate=True)
    )
    full, peer = (
        model.fit(x, rate, exposure)
        for model in (PoissonAverager(method="full"), PoissonRegressor(alpha=0, tol=1e-10))
    )
    assert full.score(x, rate, exposure) == pytest.approx(peer.score(x, rate, exposure))
    fractional = PoissonAverager().fit(x, rate)
    assert fractional.result_.method == "opt-aic"
    assert_allclose(PoissonAverager().fit(x, np.pi * rate).coef_, fractional.coef_, atol=1e-6)


@pytest.mark.parametrize("form", ["split", "sequential"])
@pytest.mark.parametrize(
    ("density", "law"), [("normal", stats.norm()), ("laplace", stats.laplace(scale=0.5**0.5))]
)
def test_mixing_follows_wangs_formulas(form, density, law):
    data, prior = table("gaussian", 40), np.array([0.5, 0.3, 0.2])
    x, y, kinds = (
        data[["a", "b"]].to_numpy(),
        data["y"].to_numpy(),
        [DummyRegressor, LinearRegression, KNeighborsRegressor],
    )
    found = MixingRegressor(
        [kind() for kind in kinds], form=form, density=density, prior=prior, splits=1
    ).fit(x, y)
    first, second = np.random.RandomState(0).permutation(40).reshape(2, 20)

    def predictions(rows):
        return np.array([kind().fit(x[rows], y[rows]).predict(x) for kind in kinds])

    a, b = first.reshape(2, 10)
    sigma = np.sqrt(
        np.hstack([(y - predictions(a))[:, b] ** 2, (y - predictions(b))[:, a] ** 2]).mean(
            axis=1, keepdims=True
        )
    )
    likelihoods = law.pdf((y - predictions(first))[:, second] / sigma) / sigma
    steps = np.array([prior * likelihoods[:, :i].prod(axis=1) for i in range(21)])
    steps /= steps.sum(axis=1, keepdims=True)
    expected = (
        steps[-1] @ predictions(slice(None))
        if form == "split"
        else steps[:-1].mean(axis=0) @ predictions(first)
    )
    assert_allclose(found.predict(x), expected, atol=1e-8)


def test_screening_mixes_only_the_best_regressors():
    data = table("gaussian", 400)
    found = MixingRegressor(
        [KNeighborsRegressor(1), LinearRegression()], screen=1, form="sequential"
    ).fit(data[["a"]], data["y"])
    assert list(found.weights_) == [0, 1]


def test_nearly_equal_weights_give_nearly_the_unweighted_fit():
    data = table("binomial", 200)
    x, y = data[["a", "b"]] > 0, data["y"]
    assert_allclose(
        BinomialAverager().fit(x, y, np.full(200, 1.0001)).coef_,
        BinomialAverager().fit(x, y).coef_,
        atol=1e-6,
    )


@pytest.mark.parametrize("family", ESTIMATORS)
@pytest.mark.parametrize("least", [0, 2000])
def test_a_slight_change_in_whole_sample_weights_changes_little(family, least):
    data = table(family, 300)
    x, weights = data[["a", "b", "e"]], least + np.arange(300) % 4
    whole, nudged = (
        ESTIMATORS[family]().fit(x, data["y"], own).result_.conf_int()
        for own in (weights, weights + 0.003)
    )
    assert_allclose(nudged["se"], whole["se"], rtol=0.05)
    assert ((nudged["coef"] - whole["coef"]).abs() < whole["se"] / 4).all()


def test_sample_weights_that_add_up_to_one_are_not_one_observation():
    data = table("gamma", 300)
    x = data[["a", "b"]]
    found = GammaAverager().fit(x, data["y"], np.full(300, 1 / 300))
    assert_allclose(found.coef_, GammaAverager().fit(x, data["y"]).coef_, atol=1e-6)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_the_predicted_class_is_the_likelier_under_any_link(link):
    data = table("binomial", 300)
    x = data[["a", "b"]]
    found = BinomialAverager(link=link).fit(x, data["y"])
    assert found.result_.link == link
    assert (found.predict(x) == found.predict_proba(x).argmax(axis=1)).all()
