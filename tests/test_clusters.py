"""Clusters in one way and in two: their errors, and folds and resamples that keep them whole."""

import modelavg
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from designs import panel
from hypothesis import given
from hypothesis import strategies as st
from modelavg import InputError, fit
from numpy.testing import assert_allclose

FORMULA = "y ~ a + b + c"


def dependent(rows=4000, ways=(60, 40), seed=0):
    """Both the covariates and the errors share a part within each way's clusters."""
    rng = np.random.default_rng(seed)
    g, h = (rng.integers(count, size=rows) for count in ways)
    a, b, c, noise = (
        rng.normal(size=rows) + rng.normal(size=ways[0])[g] + rng.normal(size=ways[1])[h]
        for _ in range(4)
    )
    return pd.DataFrame({"y": a + noise, "a": a, "b": b, "c": c, "g": g, "h": h})


def test_two_ways_match_statsmodels():
    data = dependent()
    model = sm.OLS(data["y"], sm.add_constant(data[["a", "b", "c"]])).fit()
    two_way = sm.stats.sandwich_covariance.cov_cluster_2groups
    expected = two_way(model, data[["g", "h"]].to_numpy(), use_correction=False)[0] * 40 / 39
    found = fit(FORMULA, data, family="gaussian", method="full")
    for cluster in (["g", "h"], data[["h", "g"]], data[["g", "h"]].to_numpy(), [data.g, data.h]):
        table = found.conf_int(cluster=cluster)
        assert_allclose(table["se"], np.sqrt(expected.diagonal()), rtol=1e-8)
    assert_allclose((table["upper"] - table["coef"]) / table["se"], 2.022691)


def test_a_way_within_the_other_adds_nothing():
    data = dependent().assign(h=lambda d: d["g"] // 2)
    found = fit(FORMULA, data, family="gaussian")
    assert_allclose(found.conf_int(cluster=["g", "h"]), found.conf_int(cluster="h"), rtol=1e-7)


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_the_two_way_covariance_is_never_indefinite(seed, periods):
    data = panel("gaussian", 12, 6, seed=seed).assign(year=lambda d: d["year"] % periods)
    found = fit(f"{FORMULA} + C(firm)", data, family="gaussian", cluster=["firm", "year"])
    matrix = found._uncertainty.estimate().sandwich.to_array()
    assert np.linalg.eigvalsh(matrix).min() > -1e-12 * matrix.max()
    assert (found.conf_int()["se"] > 0).all()


@pytest.mark.parametrize("cluster", ["firm", ["firm", "year"]])
@pytest.mark.parametrize("family", ["poisson", "gaussian", "gamma"])
def test_absorbing_the_effects_changes_no_clustered_error(family, cluster):
    data = panel(family)
    options = {"family": family, "method": "full"}
    found = fit(f"{FORMULA} | firm + year", data, **options).conf_int(cluster=cluster)
    expected = fit(f"{FORMULA} + C(firm) + C(year)", data, **options).conf_int(cluster=cluster)
    assert_allclose(found, expected.loc[found.index], rtol=1e-6)


def test_a_fits_own_clusters_are_the_default(tmp_path):
    data = dependent()
    plain = fit(FORMULA, data, family="gaussian")
    found = fit("y ~ . - h", data, family="gaussian", cluster="g")
    assert found.conf_int().equals(plain.conf_int(cluster="g"))
    assert found.conf_int(cluster="h").equals(plain.conf_int(cluster="h"))
    assert found.predict(data, interval=True).equals(
        plain.predict(data, interval=True, cluster="g")
    )
    assert found.bootstrap(3).draws.equals(plain.bootstrap(3, cluster="g").draws)
    assert found.summary().facts["Clusters"] == "60 by g"
    found.save(tmp_path / "fit.json")
    assert_allclose(modelavg.load(tmp_path / "fit.json").conf_int(), found.conf_int())
    with pytest.raises(InputError, match="no clustered form"):
        found.conf_int(method="buckland")


def test_drawn_folds_and_splits_keep_clusters_whole():
    data = dependent(400, (12, 5))
    found = fit(FORMULA, data, family="gaussian", method="cv", cluster=["g", "h"])
    design = found._findings.source.study.design
    folds = design.draw_folds(5, np.random.default_rng(0))
    assert (pd.Series(folds).groupby(data["g"]).nunique() == 1).all()
    assert_allclose(found.coef, fit(FORMULA, data, family="gaussian", folds=folds).coef)
    options = {"family": "gaussian", "methods": ["saic"], "splits": 3}
    by_cluster = modelavg.compare(FORMULA, data, cluster="g", **options)
    assert by_cluster.best.equals(modelavg.compare(FORMULA, data, groups="g", **options).best)


def test_two_ways_are_resampled_apart():
    data = dependent(2000, (6, 5))
    draws = fit(FORMULA, data, family="gaussian").bootstrap(2, cluster=["g", "h"])
    counts = data.assign(n=draws.frequency(0)).pivot_table("n", "g", "h").to_numpy()
    assert counts.sum() == 30 and np.linalg.matrix_rank(counts) == 1


def test_clusters_that_cut_across_short_levels_do_not_shrink_the_errors():
    data = panel("gaussian", firms=1500, periods=4).groupby("firm").head(2)
    found = fit("y ~ a + b | firm", data, family="gaussian")
    by_row = found.conf_int(cluster=np.arange(len(data)))
    assert_allclose(by_row["se"], found.conf_int()["se"], rtol=0.01)
    assert_allclose(found.conf_int(cluster="firm")["se"], by_row["se"], rtol=0.1)


def test_drawn_folds_do_not_hold_out_whole_levels_of_a_fixed_effect():
    data = panel("gaussian").assign(state=lambda d: d["firm"] // 5)
    options = {"family": "gaussian", "method": "cv"}
    for effects, are_by_rows in (("firm + year", True), ("year", False)):
        plain, clustered = (
            fit(f"{FORMULA} | {effects}", data, cluster=own, **options) for own in (None, "state")
        )
        assert plain.coef.equals(clustered.coef) == are_by_rows
