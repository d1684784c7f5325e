"""Intervals, the bootstrap and comparisons. Coverage is measured in benches/intervals.py."""

import literal
import modelavg
import numpy as np
import pytest
import statsmodels.api as sm
from designs import matrix, rough, suited, table
from modelavg import InputError, fit
from numpy.testing import assert_allclose
from scipy import stats

FORMULA = "y ~ a + b + g"
FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gaussian": sm.families.Gaussian(),
    "binomial": sm.families.Binomial(),
}


def expected_interval(data, family, gradients, groups=None):
    x, y = matrix(data)[0], data["y"].to_numpy()
    plain = sm.GLM(y, x, FAMILIES[family]).fit(tol=1e-13)
    freedom = plain.df_resid if family == "gaussian" else np.inf
    freedom = freedom if groups is None else len(set(groups)) - 1
    se = literal.errors(x, y, family, gradients, groups, np.array_equal(gradients, np.eye(5)))
    return se, *stats.t.interval(0.9, freedom, gradients @ plain.params, se)


@pytest.mark.parametrize("rows", [40, 120, 500])
@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_default_intervals_are_the_full_models_floored_sandwich(family, clustered, rows):
    data = table(family, rows).assign(site=np.arange(rows) % 15)
    found, cluster = (
        fit(FORMULA, data, family=family, candidates=[[], ["b"]]),
        "site" if clustered else None,
    )
    groups, x = data["site"].to_numpy() if clustered else None, matrix(data)[0][:30]
    intervals = found.conf_int(0.9, cluster=cluster)
    assert intervals["coef"].equals(found.coef)
    assert_allclose(
        intervals[["se", "lower", "upper"]].T,
        expected_interval(data, family, np.eye(5), groups),
        atol=1e-6,
    )
    limits = FAMILIES[family].link.inverse(np.array(expected_interval(data, family, x, groups)[1:]))
    means = found.predict(data[:30], interval=0.9, cluster=cluster)
    assert_allclose(means[["lower", "upper"]].T, limits, atol=1e-6)
    assert_allclose(means["mean"], found.predict(data[:30]))
    assert_allclose(
        found.conf_int(0.9, cluster=cluster, focus=data[:1]).iloc[0, [0, 2, 3]], means.iloc[0]
    )


@pytest.mark.parametrize("clustered", [False, True])
@pytest.mark.parametrize("kind", ["poisson", "gaussian", "binomial", "risks", "tiny", "huge"])
def test_errors_on_ample_data_are_the_plain_sandwich(kind, clustered):
    source = {"risks": "binomial", "tiny": "poisson", "huge": "poisson"}.get(kind, kind)
    data, family = table(source, 4000), kind if kind in FAMILIES else "poisson"
    data["y"] = data["y"] * {"tiny": 1e-6, "huge": 1e6 * np.pi}.get(kind, 1)
    groups = np.arange(4000) % 200 if clustered else None
    covariance = (
        {"cov_type": "cluster", "cov_kwds": {"groups": groups}}
        if clustered
        else {"cov_type": "HC0"}
    )
    expected = sm.GLM(data["y"], matrix(data)[0], FAMILIES[family]).fit(tol=1e-14, **covariance)
    found = fit(FORMULA, data, family=family).conf_int(cluster=groups)
    assert_allclose(found["se"], expected.bse, rtol=1e-3)


def test_risk_ratios_beside_many_fixed_effects_have_the_plain_sandwich():
    data = table("binomial", 3000).assign(site=np.arange(3000) % 100)
    expected = sm.GLM.from_formula("y ~ a + C(site)", data, family=FAMILIES["poisson"])
    found = fit("y ~ a + C(site)", data, keep=["C(site)"]).conf_int()
    assert found["se"]["a"] == pytest.approx(expected.fit(cov_type="HC0").bse["a"], rel=1e-4)


def test_a_level_that_lies_in_one_cluster_keeps_the_floor():
    data = table(rows=2000).assign(site=np.arange(2000) % 10)
    data["own"] = data["site"] == 3
    plain = sm.GLM.from_formula("y ~ a + own", data, family=FAMILIES["poisson"]).fit()
    found = fit("y ~ a + own", data).conf_int(cluster="site")
    assert found["se"]["own"] >= plain.bse["own[T.True]"]


def test_ratios_and_functions():
    data = table()
    found = fit(FORMULA, data)
    plain, ratios = found.conf_int(), found.conf_int(exponentiate=True)
    assert_allclose(ratios.drop(columns="se"), np.exp(plain.drop(columns="se")))
    assert_allclose(ratios["se"], ratios["coef"] * plain["se"])
    difference = found.conf_int(0.9, focus=lambda coef: coef["a"] - coef["b"])
    assert_allclose(
        difference.iloc[0, 1:],
        np.ravel(expected_interval(data, "poisson", np.array([[0, 1, -1, 0, 0]]))),
        atol=1e-6,
    )
    assert_allclose(
        found.conf_int(method="revised", focus="a"), found.conf_int(method="revised").loc[["a"]]
    )


@pytest.mark.parametrize(
    ("empty", "expected"),
    [
        ("q", {"g[T.q]": (True, False)}),
        ("p", {"Intercept": (True, False), "g[T.q]": (False, True), "g[T.r]": (False, True)}),
        ("pq", {"Intercept": (True, False), "g[T.q]": (True, True), "g[T.r]": (False, True)}),
    ],
)
def test_a_separated_direction_is_unbounded_on_its_side(empty, expected):
    data = table()
    data.loc[data["g"].isin(list(empty)), "y"] = 0
    found = fit(FORMULA, data)
    sides = np.isinf(found.conf_int()[["lower", "upper"]])
    assert {name: tuple(row) for name, row in sides.iterrows() if row.any()} == expected
    means = found.predict(data, interval=True)
    assert list(means["lower"] == 0) == list(data["g"].isin(list(empty)))
    assert np.isfinite(means["upper"]).all()


def test_default_intervals_cover_overdispersed_counts():
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        x = rng.normal(size=(400, 2))
        mean = np.exp(1.5 + 0.1 * x[:, 0])
        row = modelavg.fit_arrays(x, rng.poisson(rng.gamma(mean / 9, 9))).conf_int().loc["x0"]
        covered.append(row["lower"] < 0.1 < row["upper"])
    assert np.mean(covered) > 0.92


@pytest.mark.parametrize(
    "options",
    [
        {"method": "kl", "candidates": "nested"},
        {"method": "kl", "dispersion": "pearson"},
        {"method": "sbic"},
        {"method": "jackknife"},
        {"method": "wals"},
        {"method": "cv", "candidates": "nested"},
        {"method": "arm"},
    ],
)
@pytest.mark.parametrize("clustered", [False, True])
def test_a_draw_is_a_fresh_fit_on_the_resample(options, clustered):
    x, y, exposure = rough(5, 300, 5)
    folds = np.arange(300) % 4
    method, options = options["method"], {k: v for k, v in options.items() if k != "method"}
    found = modelavg.fit_arrays(x, y, exposure=exposure, **suited(method, folds=folds, **options))
    result, errors = (
        found.bootstrap(4, seed=1, cluster=np.arange(300) // 5 if clustered else None),
        found.reweight("full").conf_int(method="revised")["se"],
    )
    for draw in range(4):
        frequency = result.frequency(draw).astype(int)
        assert not clustered or (frequency.reshape(-1, 5).std(axis=1) == 0).all()
        rows = np.repeat(np.arange(300), frequency)
        fresh = modelavg.fit_arrays(
            x[rows],
            y[rows],
            exposure=exposure[rows],
            **suited(method, folds=folds[rows], **options),
        )
        assert ((result.draws.iloc[draw] - fresh.coef) / errors).abs().max() < 1e-3


def test_the_bootstrap_ignores_threads_and_counts_what_it_meets():
    data = table(rows=60)
    data.loc[:1, ["g", "y"]] = [["s", 0], ["s", 4]]
    found = fit(FORMULA, data, exposure="e")
    result = found.bootstrap(60, seed=3, threads=1)
    assert result.draws.equals(found.bootstrap(60, seed=3, threads=3).draws)
    assert np.isfinite(result.draws).all(axis=None)
    rare = np.array([result.frequency(draw)[:2] for draw in range(60)])
    assert result.n_lost_level == (rare.sum(axis=1) == 0).sum() > 0
    assert result.n_separated == ((rare[:, 0] > 0) & (rare[:, 1] == 0)).sum() > 0
    assert_allclose(result.conf_int(0.8)["upper"], np.quantile(result.draws, 0.9, axis=0))
    assert result.selected["b"] == (result.draws["b"] != 0).mean()
    # A draw of exactly zero counts towards both tails.
    assert result.p_values["b"] == min(
        1, 2 * min((result.draws["b"] >= 0).mean(), (result.draws["b"] <= 0).mean())
    )


def test_resamples_that_cannot_be_fitted_are_counted():
    with pytest.warns(UserWarning, match="could not be fitted"):
        result = fit("y ~ 1", {"y": [0, 0, 0, 0, 3]}).bootstrap(30)
    assert sum(result.failures.values()) == result.draws["Intercept"].isna().sum() > 0


@pytest.mark.parametrize("loss", ["kl", "squared"])
def test_a_comparison_is_fresh_fits_scored_on_the_other_rows(loss):
    data, methods = table().assign(site=np.arange(120) % 12), ["kl", "bic", "full"]
    found = modelavg.compare(
        "y ~ . - site",
        data,
        methods,
        splits=3,
        train_size=0.75,
        groups="site",
        exposure="e",
        refit="all",
        loss=loss,
        seed=4,
    )
    for split in range(3):
        held = (np.random.default_rng([4, split]).permutation(12) >= 9)[data["site"]]

        def score(method="kl", held=held, **options):
            mean, y = (
                fit(
                    FORMULA, data[~held], exposure="e", **suited(method, refit="all", **options)
                ).predict(data[held]),
                data["y"][held],
            )
            return np.mean(mean - y * np.log(mean)) if loss == "kl" else np.mean((mean - y) ** 2)

        best = min(score(candidates=[model]) for model in fit(FORMULA, data).models)
        assert_allclose(
            found.losses.iloc[split], [score(method=name) - best for name in methods], atol=1e-6
        )
    assert_allclose(found.table.loc[methods, "se"], found.losses.std() / np.sqrt(3))


@pytest.mark.parametrize(
    "options",
    [
        {"level": 95},
        {"method": "wald"},
        {"cluster": np.zeros(120)},
        {"cluster": "nope"},
        {"cluster": ["g", "b", "a"]},
        {"method": "revised", "cluster": "g"},
    ],
)
def test_bad_requests(options):
    with pytest.raises(InputError):
        fit(FORMULA, table()).conf_int(**options)
