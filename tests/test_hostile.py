"""Any table gives a finite fit that meets its optimality conditions, or is refused for a cause
that the table itself confirms."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import hostile
import modelavg
import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtri

EXAMPLES = int(os.environ.get("HOSTILE_EXAMPLES", "1000"))
BATCH = 100


def assert_kl_optimum(case, fit):
    """The duality gap, from the raw columns."""
    x, y, mean = case.x, case.y, fit.predict(case.table).to_numpy()
    coefs, used = fit.candidate_coefs().fillna(0).to_numpy(), fit.weights > 0
    prices = (coefs - fit.coef.to_numpy()) @ x.T @ (mean - y) + fit.penalties
    sizes = np.abs(coefs) @ np.abs(x.T)
    rounding = 1e-13 * ((1 + sizes.max(axis=0)) * (1 + sizes[used].max(axis=0)) @ (y + mean))
    assert fit.weights[used] @ prices[used] - prices.min() < 1e-5 + rounding


def scores(case, fit):
    """Each row's score, with the size of its terms."""
    y, mean = case.y, fit.predict(case.table).to_numpy()
    if fit.family == "tweedie":
        # Near a power of two, a mean that has rounded to zero still has a score.
        eta = case.x @ fit.coef.to_numpy() + np.log(case.table["e"].to_numpy())
        expected = case.weights * np.exp((2 - fit.power) * eta)
        observed = case.weights * y * np.exp((1 - fit.power) * np.where(y > 0, eta, 0))
        return observed - expected, observed + expected
    with np.errstate(all="ignore"):
        if fit.link == "probit":
            factor = np.exp(-(ndtri(mean) ** 2) / 2) / mean / (1 - mean)
        elif fit.link == "cloglog":
            factor = -np.log1p(-mean) / mean
        elif fit.family == "negbin":
            factor = 1 / (1 + mean / fit.theta)
        else:
            factor = 1 / mean if fit.family == "gamma" else 1.0
    # Where a mean has rounded to its bound, the row has no score.
    factor = case.weights * np.where(np.isfinite(factor), factor, 0)
    return factor * (y - mean), factor * (np.abs(y) + np.abs(mean))


def assert_scores_vanish(case, fit, columns):
    """The score equations of some columns, to within the rounding of the linear predictor."""
    own, sizes = scores(case, fit)
    rounding = 1e-12 * (np.abs(case.x) @ np.abs(fit.coef.to_numpy())).max()
    assert np.abs(own @ case.scaled[:, columns]).max() <= (1e-6 + rounding) * sizes.sum()


def check(case):
    """Whether the case is fitted. Raises if its fit or its refusal is wrong."""
    try:
        fit = modelavg.fit(case.formula, case.table, threads=1, **case.options)
    except modelavg.ModelAvgError as refusal:
        assert hostile.is_confirmed(case, refusal), f"refused without cause: {refusal}"
        return False
    assert np.isfinite([*fit.coef, fit.criterion, *fit.penalties[fit.weights > 0]]).all()
    assert not np.isnan([*fit.predict(case.table), *fit.penalties]).any()
    if fit.method != "wals":
        assert fit.weights.min() >= 0
        assert abs(fit.weights.sum() - 1) < 1e-12
    summary = fit.summary()
    assert "converge" not in summary, summary.notes[0]
    if "se" in summary.coefficients:
        assert not summary.coefficients.drop(index=list(fit.aliased)).isna().any(axis=None)
    method = case.options["method"]
    if method == "kl":
        assert_kl_optimum(case, fit)
    elif method == "auto" and fit.family == "tweedie":
        ratio = case.weights @ fit.predict(case.table) / (case.weights @ case.y)
        assert ratio == pytest.approx(1, rel=1e-6) or not 0.5 < ratio < 2
    elif method == "auto" and fit.family != "cox":
        assert_scores_vanish(case, fit, slice(1))
    elif method == "full" and fit.family != "cox" and not len(fit.separated):
        assert_scores_vanish(case, fit, slice(None))
    return True


@pytest.mark.parametrize("first", range(0, EXAMPLES, BATCH))
@pytest.mark.parametrize("start", [0, hostile.FURTHER])
def test_hostile_tables(start, first):
    fitted = 0
    for seed in range(start + first, start + first + BATCH):
        try:
            fitted += check(hostile.case(seed))
        except Exception as error:
            error.add_note(f"hostile.case({seed})")
            raise
    assert fitted > 0.7 * BATCH


def check_panel(seed):
    """Whether a hostile table with fixed effects is fitted. It must be as it is with dummies."""
    rng = np.random.default_rng(seed)
    case = hostile.case(seed, rows=rng.choice([12, 60, 300]))
    rows = len(case.table)
    firms, years = (rng.integers(count, size=rows) for count in (rows // 4, rng.choice([1, 3])))
    table = case.table.assign(firm=firms, year=years)
    options = {"threads": 1, **case.options}
    if options["family"] in ("cox", "binomial") or options["method"] in ("jackknife", "arms"):
        return False
    if "focus" in options:
        options["focus"] = table[:1]
    kept = ["C(firm)", "C(year)"]
    try:
        expected = modelavg.fit(" + ".join([case.formula, *kept]), table, keep=kept, **options)
    except modelavg.ModelAvgError:
        return False
    found = modelavg.fit(f"{case.formula} | firm + year", table, **options)
    assert "converge" not in found.summary()
    assert np.isfinite([*found.coef, *found.fixed_effects["firm"]]).all()
    assert list(found.separated) == list(expected.separated)
    if found.method not in ("fic", "aic", "bic", "aicc", "arm", "cv"):
        means = [own.predict(table) for own in (found, expected)]
        np.testing.assert_allclose(*means, rtol=2e-2, atol=1e-3 * np.abs(table["y"]).mean())
    return True


@pytest.mark.parametrize("start", [0, hostile.FURTHER])
def test_hostile_panels(start):
    count = EXAMPLES // 10
    assert sum(map(check_panel, range(start, start + count))) > 0.4 * count


def test_a_capped_mean_does_not_let_the_loss_fall_without_bound():
    x, y = [2262331, 0.3566, 0.0869, -0.0024, 0.5096, -0.3445], [4, 8, 113, 1, 442, 899]
    table = pd.DataFrame({"x0": x, "y": y})
    assert check(hostile.Case(table, "y ~ x0", {"family": "poisson", "method": "kl"}))


def test_the_jackknife_ends_when_a_rows_priority_is_not_a_number():
    """A left-out mean overflows in this table. Its row was never listed, nor the search ended."""
    case = hostile.case(7575)
    script = "import hostile, modelavg; c = hostile.case(7575); "
    script += "modelavg.fit(c.formula, c.table, method='jackknife')"
    subprocess.run(
        [sys.executable, "-c", script], cwd=Path(__file__).parent, timeout=120, check=True
    )
    assert check(replace(case, options={"family": "poisson", "method": "jackknife"}))


@pytest.mark.parametrize("refusal", ["The weights did not converge.", *hostile.CAUSES])
def test_no_refusal_of_a_tame_table_is_confirmed(refusal):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x0": rng.normal(size=50), "y": rng.poisson(2, 50), "event": 1})
    family = "cox" if refusal == "monotone" else "poisson"
    assert not hostile.is_confirmed(hostile.Case(table, "y ~ x0", {"family": family}), refusal)
