"""Each weight method against its formula done literally."""

import literal
import modelavg
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from designs import matrix, real, rough, table
from modelavg import InputError, fit
from numpy.testing import assert_allclose
from scipy.special import softmax

FAMILIES = ["poisson", "gaussian", "binomial"]
FORMULA = "y ~ a + b + g"


class Literal:
    def __init__(self, family, rows=120):
        self.family, self.data = family, table(family, rows)
        (self.x, self.models), self.y = matrix(self.data), self.data["y"].to_numpy(float)
        self.offset = np.log(self.data["e"].to_numpy())
        self.sizes = np.array([len(model) for model in self.models])
        self.betas = self.fits(slice(None))
        self.variance = (
            self.squares(self.betas, slice(None))[-1] / (rows - 5) if family == "gaussian" else 1
        )

    def fits(self, rows):
        return np.array(
            [
                literal.padded(
                    literal.glm, self.x[rows], model, self.y[rows], self.offset[rows], self.family
                )
                for model in self.models
            ]
        )

    def squares(self, betas, rows):
        return ((betas @ self.x[rows].T + self.offset[rows] - self.y[rows]) ** 2).sum(axis=1)

    def held_out(self, folds):
        etas = np.zeros((len(self.models), len(self.y)))
        for fold in np.unique(folds):
            etas[:, folds == fold] = self.fits(folds != fold) @ self.x[folds == fold].T
        return etas

    def optimum(self, etas, linear=0.0):
        return (
            literal.on_simplex(
                literal.mixture(self.family, etas, self.y, self.offset, linear), len(etas)
            )
            @ self.betas
        )

    def ours(self, method, **options):
        return fit(
            FORMULA, self.data, family=self.family, method=method, offset=self.offset, **options
        )


@pytest.fixture(scope="module", params=FAMILIES)
def oracle(request):
    return Literal(request.param)


@pytest.mark.parametrize(("method", "price"), [("opt-aic", 2), ("opt-bic", np.log(120))])
def test_opt(oracle, method, price):
    expected = oracle.optimum(oracle.betas @ oracle.x.T, price / 2 * oracle.sizes * oracle.variance)
    assert_allclose(oracle.ours(method).coef, expected, atol=1e-7)


def test_equal_and_full(oracle):
    assert_allclose(oracle.ours("equal").coef, oracle.betas.mean(axis=0), atol=1e-8)
    assert_allclose(oracle.ours("full").coef, oracle.betas[-1], atol=1e-8)


def test_cv(oracle):
    folds = np.arange(120) % 5
    assert_allclose(
        oracle.ours("cv", folds=folds).coef, oracle.optimum(oracle.held_out(folds)), atol=1e-6
    )


def test_cv_ranks_nested_candidates_afresh_in_each_fold():
    rng = np.random.default_rng(0)
    x, folds = rng.normal(size=(80, 6)), np.arange(80) % 4
    y, full = rng.poisson(np.exp(0.4 * x[:, 2] + 0.2 * x[:, 4])).astype(float), sm.add_constant(x)

    def nested(rows):
        order = 1 + np.argsort(-np.abs(np.corrcoef(x[rows].T, y[rows])[-1, :-1]))
        return np.array(
            [
                literal.padded(literal.glm, full[rows], [0, *order[:size]], y[rows])
                for size in range(7)
            ]
        )

    etas = sum(nested(folds != fold) @ full.T * (folds == fold) for fold in range(4))
    expected = literal.on_simplex(literal.mixture("poisson", etas, y), 7) @ nested(folds >= 0)
    assert_allclose(
        modelavg.fit_arrays(x, y, method="cv", candidates="nested", folds=folds).coef,
        expected,
        atol=1e-6,
    )


@pytest.mark.parametrize("outlier", [30, 3_000, 30_000])
def test_the_gaussian_jackknife_leaves_out_a_row_whose_leverage_is_all_but_one(outlier):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 2))
    y = x[:, 0] / 2 + rng.normal(size=60)
    x[0, 1] = outlier
    ours = modelavg.fit_arrays(x, y, family="gaussian", candidates=[[], ["x0"], ["x0", "x1"]])

    def left_out(width, row):
        columns = sm.add_constant(x)[:, :width]
        return columns[row] @ sm.OLS(np.delete(y, row), np.delete(columns, row, 0)).fit().params

    etas = [[left_out(width, row) for row in range(60)] for width in (1, 2, 3)]
    assert_allclose(ours.criterion, ((y - ours.weights @ etas) ** 2).sum(), rtol=1e-7)


def test_jackknife_on_the_simplex_and_on_the_cube(oracle):
    etas = oracle.held_out(np.arange(120))
    assert_allclose(oracle.ours("jackknife").coef, oracle.optimum(etas), atol=1e-6)
    w = oracle.ours("jackknife", method_options={"relaxed": True}).weights
    gradient = literal.mixture(oracle.family, etas, oracle.y, oracle.offset)(w)[1]
    assert 0 <= w.min() <= w.max() <= 1
    assert gradient @ (w - (gradient < 0)) < 1e-5


def test_a_left_out_level_gets_the_mean_of_the_others():
    data = table("gaussian", 40).assign(g=["s", *"ppqrr" * 7, *"pppp"])
    groups = data[1:].groupby("g")["y"]
    within = (groups.transform("sum") - data["y"][1:]) / (groups.transform("count") - 1)
    errors = data["y"] - np.append(data["y"][1:].mean(), within)
    assert fit("y ~ g", data, family="gaussian", candidates=[["g"]]).criterion == pytest.approx(
        (errors**2).sum()
    )


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("seed", range(6))
def test_sampled_jackknife_refits_meet_the_contract(seed, family):
    x, y, _ = rough(seed, 900, 4)
    y = y if family == "poisson" else y > np.median(y)
    auto, exact = (
        modelavg.fit_arrays(x, y, family=family, method="jackknife", refit=refit)
        for refit in ("auto", "all")
    )
    errors = exact.reweight("full").conf_int(method="buckland")["se"]
    assert ((auto.coef - exact.coef) / errors).abs().max() < 1e-3


@pytest.mark.parametrize("screen", [None, 2])
def test_arm_and_arms(oracle, screen):
    halves, weights = np.arange(120) % 2, 0
    for first in (halves == 0, halves == 1):
        betas = oracle.fits(first)

        def loglik(rows, variance, betas=betas):
            if oracle.family == "gaussian":
                return -oracle.squares(betas, rows) / (2 * variance) - 30 * np.log(variance)
            return -np.array(
                [
                    literal.loss(
                        oracle.family, oracle.x[rows] @ beta + oracle.offset[rows], oracle.y[rows]
                    )
                    for beta in betas
                ]
            )

        squares = oracle.squares(betas, first)
        ranks = [
            (-2 * loglik(first, squares / 60) + price * oracle.sizes).argsort().argsort()
            for price in (2, np.log(60))
        ]
        kept = np.minimum(*ranks) < (screen or 99)
        weights += (
            softmax(np.where(kept, loglik(~first, squares / (60 - oracle.sizes)), -np.inf)) / 2
        )
    found = (
        oracle.ours("arms", folds=halves, method_options={"screen": screen})
        if screen
        else oracle.ours("arm", folds=halves)
    )
    assert_allclose(found.weights, weights, atol=1e-6)


class Local:
    """Wang's section 4.4 in his own terms, for the focus Intercept + b, with n taken into J."""

    def __init__(self, oracle):
        x, beta = oracle.x, oracle.betas[-1]
        j = (
            x.T
            * literal.VARIANCE[oracle.family](literal.MEAN[oracle.family](x @ beta + oracle.offset))
            @ x
            / oracle.variance
        )
        psi = np.linalg.inv(j)[1:, 1:]
        values, vectors = np.linalg.eigh(psi)
        root = vectors * np.sqrt(values) @ vectors.T
        self.z, self.omega = (
            np.linalg.solve(root, beta[1:]),
            root @ (j[1:, 0] / j[0, 0] - [0, 1, 0, 0]),
        )
        picks = [
            np.linalg.inv(root)[:, np.array(model[1:], dtype=int) - 1] for model in oracle.models
        ]
        self.projections, self.sizes = (
            np.array([pick @ np.linalg.pinv(pick) for pick in picks]),
            oracle.sizes,
        )

    def risk(self, w, z):
        mixed = np.tensordot(w, self.projections, 1)
        return (self.omega @ (mixed @ z - z)) ** 2 + 2 * self.omega @ mixed @ self.omega

    def sfic(self, z):
        return softmax(
            [-self.risk(vertex, z) / (2 * self.omega @ self.omega) for vertex in np.eye(8)]
        )

    def saic(self, z):
        return softmax(self.projections @ z @ z / 2 - self.sizes)

    def equation_42(self, form):
        def shrunk(z):
            return self.omega @ np.tensordot(form(z), self.projections, 1) @ z

        slope = (shrunk(self.z + 1e-5 * self.omega) - shrunk(self.z - 1e-5 * self.omega)) / 2e-5
        return (shrunk(self.z) - self.omega @ self.z) ** 2 + 2 * slope


def focus(coef):
    return coef["Intercept"] + coef["b"]


def test_focused_weights(oracle):
    local = Local(oracle)
    assert_allclose(oracle.ours("sfic", focus=focus).weights, local.sfic(local.z), atol=1e-6)
    w = oracle.ours("focused-risk", focus=focus).weights
    assert all(
        local.risk(w, local.z) <= local.risk(0.999 * w + 0.001 * vertex, local.z) + 1e-12
        for vertex in np.eye(8)
    )
    full = np.clip(1 - local.omega @ local.omega / (local.omega @ local.z) ** 2, 0, 1)
    assert_allclose(
        oracle.ours("focused-risk", focus=focus, candidates=[[], ["a", "b", "g"]]).weights,
        [1 - full, full],
        atol=1e-6,
    )


def test_weight_forms_are_scored_by_equation_42(oracle):
    local, scores = Local(oracle), oracle.ours("saic").score_forms(focus) / 120
    for name, form in {
        "saic": local.saic,
        "sfic": local.sfic,
        "full": lambda z: np.eye(8)[-1],
    }.items():
        assert scores[name] == pytest.approx(local.equation_42(form), rel=1e-5)


def test_binomial_responses_in_every_form():
    data = table("binomial").assign(a=lambda d: d["a"].round())
    expected = fit("y ~ a + g", data, family="binomial")
    for y in (data["y"] == 1, data["y"].map({0: "no", 1: "yes"})):
        assert fit("y ~ a + g", data.assign(y=y), family="binomial").coef.equals(expected.coef)
    grouped = data.groupby(["a", "g"])["y"].agg(["sum", "count"]).reset_index()
    found = fit("sum ~ a + g", grouped, family="binomial", trials="count", dispersion=1)
    assert_allclose(found.coef, expected.coef, atol=1e-7)
    full = sm.GLM(
        np.column_stack([grouped["sum"], grouped["count"] - grouped["sum"]]),
        sm.add_constant(grouped[["a"]]),
        sm.families.Binomial(),
    ).fit()
    assert found.model_table().loc[1, "loglik"] == pytest.approx(full.llf)
    with pytest.raises(InputError, match="is 2 in row"):
        fit("y ~ a", data.assign(y=data["y"] + 1), family="binomial")


def test_separated_binomial_data_is_finite_and_named():
    data = real("birthwt")
    found = fit("low ~ age + bwt", data, family="binomial")
    assert np.isfinite(found.coef).all()
    assert len(found.separated) == len(data)
    assert "bwt" in found.summary().notes[0]
    level = fit(
        "y ~ d",
        {"y": [1, 1, 1, 0, 1, 0], "d": [1, 1, 1, 0, 0, 0]},
        family="binomial",
        method="full",
    )
    # One failure is expected there at the overall rate, so a third of one is fitted.
    assert 3 * (1 - level.predict({"d": [1]}).iloc[0]) == pytest.approx(1 / 3)
    assert list(level.conf_int().loc["d", ["lower", "upper"]].abs() == np.inf) == [False, True]


def test_reweight_and_confidence_set():
    data = table()
    first = fit(FORMULA, data, exposure="e", method="kl")
    smoothed = first.reweight("sbic")
    assert_allclose(smoothed.coef, fit(FORMULA, data, exposure="e", method="sbic").coef, atol=1e-8)
    assert_allclose(smoothed.reweight("kl").coef, first.coef, atol=1e-6)
    assert_allclose(
        fit(FORMULA, data, exposure="e", method="aic").reweight("kl").coef, first.coef, atol=1e-6
    )
    weights = smoothed.confidence_set(0.95)["weight"]
    assert weights[:-1].sum() < 0.95 <= weights.sum()
    assert list(weights) == sorted(smoothed.weights, reverse=True)[: len(weights)]
    with pytest.raises(InputError, match="saic"):
        first.confidence_set()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gaussian", "method": "kl"}, "These do: .*'mallows'"),
        ({"method": "mallows"}, "These do: 'kl'"),
        ({"method": "jacknife"}, "Did you mean 'jackknife'"),
        ({"method": "fic"}, "focus="),
        ({"method": "wals", "method_options": {"priors": 1}}, "Did you mean 'prior'"),
        ({"family": "gaussian", "exposure": "e"}, "poisson"),
        ({"dispersion": -1}, "positive"),
        ({"threads": 0}, "threads"),
        ({"refit": "some"}, "refit"),
        ({"candidates": ["a"]}, "list of lists"),
    ],
)
def test_unsuitable_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(FORMULA, pd.DataFrame(table()), **options)
