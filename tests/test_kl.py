"""KL-MA against the paper's recipe, R's figures, and its own mathematics."""

import os
import subprocess
import sys

import literal
import modelavg
import numpy as np
import pandas as pd
import pytest
from designs import in_order_of, many_levels, real, reference, references, rough
from hypothesis import given
from hypothesis import strategies as st
from modelavg.candidates import Subsets
from modelavg.weights import kl_search
from modelavg.weights.penalties import Penalties

seeds = st.integers(0, 10**6)


def kl(x, y, **options):
    return modelavg.fit_arrays(x, y, method="kl", **{"candidates": "all", **options})


def with_intercept(x):
    return np.column_stack([np.ones(len(x)), x])


@pytest.mark.parametrize("seed", range(14))
def test_both_refit_modes_meet_the_contract(seed):
    x, y, exposure = rough(seed, terms=3)
    models = [[0, *(k + 1 for k in model)] for model in literal.subsets(3)]
    oracle = literal.KLMA(with_intercept(x), y, models, np.log(exposure))
    for refit in ("all", "auto"):
        fit = kl(x, y, exposure=exposure, refit=refit)
        literal.assert_contract(fit, oracle, refit)
        assert fit.criterion == pytest.approx(
            oracle.criterion(fit.weights), abs=1e-7 if refit == "all" else 1e-2
        )


@pytest.mark.parametrize("levels", [3, 7])
@pytest.mark.parametrize("seed", range(3))
def test_empty_and_single_event_levels_meet_the_contract(seed, levels):
    rng = np.random.default_rng(seed)
    g, a, exposure = np.arange(56) % levels, rng.normal(size=56), rng.uniform(0.5, 2, 56)
    y = rng.poisson(exposure * np.exp(0.5 + 0.3 * a)).astype(float)
    empty, single = (seed + np.arange(2)) % levels
    y[(g == empty) | (g == single)] = 0
    y[single] = 1
    x = with_intercept(np.column_stack([a, g[:, None] == np.arange(1, levels)]))
    dummies = list(range(2, levels + 1))
    oracle = literal.KLMA(x, y, [[0], [0, 1], [0, *dummies], [0, 1, *dummies]], np.log(exposure))
    for refit in ("all", "auto"):
        fit = modelavg.fit(
            "y ~ a + C(g)", {"y": y, "a": a, "g": g}, exposure=exposure, refit=refit, method="kl"
        )
        literal.assert_contract(fit, oracle, refit)
        assert list(fit.separated) == list((g == empty).nonzero()[0])


def test_many_small_levels_meet_the_contract():
    data = many_levels()
    x = with_intercept(pd.get_dummies(data[["a", "g", "h"]], drop_first=True).to_numpy(float))
    g, h = list(range(2, x.shape[1] - 4)), list(range(x.shape[1] - 4, x.shape[1]))
    oracle = literal.KLMA(x, data["y"].to_numpy(float), [[0], [0, 1, *h], [0, 1, *g, *h]])
    candidates = [[], ["a", "h"], ["a", "g", "h"]]
    fit = modelavg.fit("y ~ a + g + h", data, method="kl", candidates=candidates)
    assert fit.weights[2] > 0
    literal.assert_contract(fit, oracle, "auto")


def test_a_factor_alone_has_its_closed_form_penalty():
    data = many_levels(rows=3000).assign(y=lambda d: d["y"] + 2 * ~d["g"].duplicated())
    events = data.groupby("g")["y"].sum()
    fit = modelavg.fit("y ~ g", data, method="kl", candidates=[["g"]])
    assert fit.penalties[0] == pytest.approx(-events @ np.log1p(-1 / events), rel=1e-6)


def test_several_sparse_factors_meet_the_contract():
    rng = np.random.default_rng(4)
    data = pd.DataFrame({name: np.minimum(rng.geometric(0.4, 70), 7) for name in "gh"})
    data = data.assign(y=rng.poisson(0.4, 70))
    x = with_intercept(pd.get_dummies(data[["g", "h"]].astype("category"), drop_first=True)).astype(
        float
    )
    oracle = literal.KLMA(x, data["y"].to_numpy(float), [[0], list(range(x.shape[1]))])
    for refit in ("all", "auto"):
        fit = modelavg.fit(
            "y ~ C(g) + C(h)", data, candidates=[[], ["C(g)", "C(h)"]], method="kl", refit=refit
        )
        literal.assert_contract(fit, oracle, refit)


@pytest.mark.parametrize("seed", range(12))
def test_sampled_refits_agree_with_all_refits_on_longer_tables(seed):
    x, y, exposure = rough(100 + seed, rows=1200, terms=5)
    auto, exact = (kl(x, y, exposure=exposure, refit=refit) for refit in ("auto", "all"))
    mean = exact.predict(x, exposure=exposure)
    errors = np.sqrt(np.linalg.inv(with_intercept(x).T * mean @ with_intercept(x)).diagonal())
    assert np.abs((auto.coef - exact.coef) / errors).max() < 1e-3
    np.testing.assert_allclose(
        auto.penalties[auto.weights > 0], exact.penalties[auto.weights > 0], rtol=1e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_sifting_by_the_rows_of_high_leverage_loses_no_candidate(seed, monkeypatch):
    monkeypatch.setattr(kl_search, "_SIFTED_FROM", 1)
    monkeypatch.setattr(kl_search, "_MOST_PROBES", 3)
    sifted, sift = [], Penalties.sift
    monkeypatch.setattr(Penalties, "sift", lambda *given: sifted.append(sift(*given)))
    rng = np.random.default_rng(seed)
    x = rng.standard_t(1.5, (400, 7))
    y = rng.poisson(np.exp(0.3 * np.clip(x[:, 0], -3, 3)))
    auto, exact = (kl(x, y, refit=refit) for refit in ("auto", "all"))
    assert sifted
    assert ((auto.coef - exact.coef) / exact.conf_int()["se"]).abs().max() < 1e-3


@pytest.mark.parametrize("refit", ["all", "auto"])
@pytest.mark.parametrize("name", references("klma"))
def test_matches_r(name, refit):
    r, exact = reference(name), refit == "all"
    data, options = real(r["data"]), {"exposure": r.get("exposure")}
    fit = modelavg.fit(
        r["formula"], data, method="kl", candidates=r["models"], refit=refit, **options
    )
    order, weighted = in_order_of(fit, r["models"]), np.array(r["weights"]) > 0
    penalties = fit.penalties[order]
    np.testing.assert_allclose(penalties[weighted], np.array(r["penalty"])[weighted], rtol=1e-3)
    if exact:
        np.testing.assert_allclose(penalties, r["penalty"], rtol=0, atol=1e-8)
        assert fit.criterion == pytest.approx(r["criterion"], abs=1e-7)
    assert list(fit.weights[order] > 0) == list(weighted)
    errors = modelavg.fit(r["formula"], data, method="full", **options).conf_int(method="buckland")[
        "se"
    ]
    assert list(fit.coef.index) == list(r["coef"])
    assert ((fit.coef - pd.Series(r["coef"])) / errors).abs().max() < (1e-5 if exact else 1e-3)


@given(seeds)
def test_gradient_and_hessian_match_finite_differences(seed):
    x, y, exposure = rough(seed)
    found = kl(x, y, exposure=exposure)._findings.source.weighting
    rng, points = np.random.default_rng(seed), found.fits.coefs
    w, direction = rng.dirichlet(np.ones(len(points))), rng.normal(size=len(points))

    def criterion(w):
        at = found.engine.expand(w @ points)
        return (
            at.value + w @ found.penalties,
            points @ at.gradient + found.penalties,
            points @ at.hessian.to_array() @ points.T,
        )

    (_, gradient, hessian), above, below = (
        criterion(w),
        criterion(w + 1e-6 * direction),
        criterion(w - 1e-6 * direction),
    )
    assert (above[0] - below[0]) / 2e-6 == pytest.approx(gradient @ direction, rel=1e-5, abs=1e-5)
    change = hessian @ direction
    np.testing.assert_allclose(
        (above[1] - below[1]) / 2e-6, change, atol=1e-5 * np.abs(change).max()
    )


@given(seeds)
def test_weights_lie_on_the_simplex_and_beat_every_candidate(seed):
    x, y, exposure = rough(seed)
    fit = kl(x, y, exposure=exposure, refit="all")
    table = fit.model_table()
    assert fit.weights.min() >= 0
    assert fit.weights.sum() == pytest.approx(1, abs=1e-12)
    assert (fit.weights > 0).sum() <= x.shape[1] + 2
    assert fit.criterion <= (table["penalty"] - table["loglik"]).min() + 1e-8


@given(seeds, st.sampled_from([1e-9, 0.3, 7e8]), st.sampled_from([0, 1e4]))
def test_row_order_and_units_change_no_prediction(seed, factor, shift):
    x, y, exposure = rough(seed)
    order, moved = np.random.default_rng(seed).permutation(len(y)), (x + shift) * factor
    expected = kl(x, y, exposure=exposure).predict(x, rate=True)
    np.testing.assert_allclose(
        kl(x[order], y[order], exposure=exposure[order]).predict(x, rate=True), expected, rtol=1e-5
    )
    np.testing.assert_allclose(
        kl(moved, y, exposure=exposure).predict(moved, rate=True), expected, rtol=1e-5
    )


@pytest.mark.parametrize(("rows", "refit"), [(700, "all"), (3000, "auto"), (60_000, "auto")])
def test_thread_count_changes_no_bit(rows, refit):
    x, y, exposure = rough(rows, rows, terms=5)
    first, *others = (
        kl(x, y, exposure=exposure, refit=refit, threads=threads) for threads in (1, 2, 5)
    )
    for other in others:
        for member in ("coef", "weights", "penalties", "criterion"):
            assert np.array_equal(getattr(first, member), getattr(other, member))


def test_lemma_1_the_criterion_is_unbiased_for_the_kl_risk():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(25, 3))
    mean, w = np.exp(0.7 + x @ [0.4, 0.2, 0.3]), np.array([0.1, 0.3, 0.2, 0.4])
    differences, naive = [], []
    for _ in range(2500):
        y = rng.poisson(mean)
        fit = kl(x[:, :2], y, refit="all", threads=1)
        eta = with_intercept(x[:, :2]) @ (w @ fit.candidate_coefs().to_numpy())
        # Equation (6) less equation (5); the sums of the fitted means cancel.
        naive.append((y - mean) @ (np.log(mean) - eta))
        differences.append(naive[-1] + w @ fit.penalties)
    error = np.std(differences) / np.sqrt(len(differences))
    assert abs(np.mean(differences)) < 3 * error
    assert abs(np.mean(naive)) > 30 * error


def test_thousands_of_candidates_solve_with_exact_zeros():
    x, y, _ = rough(3, rows=300, terms=13)
    fit = kl(x, y, candidates=Subsets(min_terms=1))
    assert len(fit.models) == 2**13 - 1
    assert fit.gap < 1e-5
    assert 0 < np.count_nonzero(fit.weights) <= 15


def test_merging_equal_rows_changes_nothing():
    rng = np.random.default_rng(1)
    x, exposure = rng.integers(0, 4, (6000, 3)).astype(float), rng.uniform(0.1, 2, 6000)
    y = rng.poisson(exposure * np.exp(0.03 * x[:, 0] - 1)) * (x[:, 2] > 0)
    x[:, 2] = x[:, 2] == 0
    merged = kl(x, y, exposure=exposure, refit="all")
    jittered = kl(x + [1e-11, 0, 0] * rng.normal(size=x.shape), y, exposure=exposure, refit="all")
    np.testing.assert_allclose(merged.penalties, jittered.penalties, atol=1e-8)
    np.testing.assert_allclose(merged.coef, jittered.coef, atol=1e-7)
    assert merged.criterion == pytest.approx(jittered.criterion, abs=1e-7)
    assert list(merged.separated) == list(jittered.separated) == list(x[:, 2].nonzero()[0])


@pytest.mark.parametrize("noise", [1e-3, 1e-5])
@pytest.mark.parametrize("refit", ["all", "auto"])
def test_nearly_collinear_columns_lose_no_accuracy(noise, refit):
    rng = np.random.default_rng(2)
    x = rng.normal(size=(500, 2))
    y, close = rng.poisson(np.exp(0.3 * x.sum(axis=1))), x @ [[1, 1], [0, noise]]
    models = [[], ["x0"], ["x0", "x1"]]
    plain, fit = (
        kl(x, y, candidates=models, refit="all"),
        kl(close, y, candidates=models, refit=refit),
    )
    assert fit.aliased == ()
    assert fit.penalties[2] == pytest.approx(
        plain.penalties[2], abs=1e-8 if refit == "all" else 1e-3
    )
    np.testing.assert_allclose(fit.predict(close), plain.predict(x), rtol=1e-5)


@pytest.mark.parametrize("kernels", ["portable", "avx2"])
def test_every_instruction_set_meets_the_contract(kernels):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        __file__,
        "-k",
        "matches_r or (empty_and_single and 0-7)",
    ]
    done = subprocess.run(
        command, env={**os.environ, "MODELAVG_SIMD": kernels}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
