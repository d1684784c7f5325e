"""Candidates that cannot gain weight get approximate fits. Nothing that is shown may tell."""

import pickle

import hostile
import modelavg
import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

FAMILIES = {
    "poisson": sm.families.Poisson(),
    "binomial": sm.families.Binomial(),
}


def with_weak_terms(family):
    """Two strong terms and six weak ones, so that most candidates start from an anchor."""
    rng = np.random.default_rng(1)
    x = rng.normal(size=(3000, 8)) + 0.5 * rng.normal(size=(3000, 1))
    eta = x @ [0.6, -0.5, 0.04, 0.03, 0.02, 0, 0, 0]
    return x, rng.poisson(np.exp(eta)) if family == "poisson" else 1 * (
        rng.logistic(size=3000) < eta
    )


@pytest.mark.parametrize(
    ("family", "method"), [("poisson", "kl"), ("binomial", "opt-aic"), ("binomial", "jackknife")]
)
def test_approximate_fits_are_finished_before_they_are_shown(family, method, tmp_path):
    x, y = with_weak_terms(family)
    fit = modelavg.fit_arrays(x, y, family=family, method=method)
    fit.save(tmp_path / "fit.json")
    copies = [fit, modelavg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(fit))]
    tables = [own.model_table() for own in copies] + [fit.model_table(255)]
    coefs = fit.candidate_coefs().to_numpy()
    for k in tables[-1].index[::17]:
        columns = [0, *(1 + int(term[1:]) for term in fit.models[k])]
        expected = sm.GLM(y, sm.add_constant(x)[:, columns], FAMILIES[family]).fit(tol=1e-12)
        assert_allclose(coefs[k, columns], expected.params, atol=1e-8)
        assert_allclose([table["loglik"][k] for table in tables], expected.llf, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_approximate_fits_change_no_weight(family):
    x, y = with_weak_terms(family)
    precise = modelavg.fit_arrays(x, y, family=family, method="saic").reweight("opt-aic")
    fit = modelavg.fit_arrays(x, y, family=family, method="opt-aic")
    assert_allclose(fit.coef, precise.coef, atol=1e-7)
    assert fit.criterion == pytest.approx(precise.criterion, abs=1e-7)


@pytest.mark.parametrize("seed", [1171, 6805, 6985, 7584, 7703, 9417])
def test_an_outlier_does_not_make_an_approximate_fit_look_finished(seed):
    case = hostile.case(seed)
    options = {k: v for k, v in case.options.items() if k not in ("method", "refit", "focus")}
    fit = modelavg.fit(case.formula, case.table, method="opt-aic", **options)
    precise = modelavg.fit(case.formula, case.table, method="saic", **options).reweight("opt-aic")
    assert fit.criterion == pytest.approx(precise.criterion, rel=1e-7)
