"""Weight methods against R's figures and other published values."""

import numpy as np
import pytest
import statsmodels.api as sm
from designs import in_order_of, real, reference, references
from modelavg import fit
from modelavg.weights.wals import PRIORS, posterior_mean
from numpy.testing import assert_allclose
from scipy.integrate import quad


def assert_coefficients(found, expected):
    assert list(found.index) == list(expected)
    assert_allclose(found, list(expected.values()), rtol=1e-8, atol=1e-6)


@pytest.mark.parametrize("name", references("mumin"))
def test_smoothed_criteria_match_mumin(name):
    r = reference(name)
    method, dispersion = ("saic", "pearson") if "chat" in r else ("s" + r["method"].lower(), 1)
    found = fit(
        r["formula"],
        real(r["data"]),
        family=r["family"],
        method=method,
        exposure=r.get("exposure"),
        event=r.get("event"),
        dispersion=dispersion,
    )
    order = in_order_of(found, r["models"])
    assert_allclose(found.weights[order], r["weights"], atol=1e-6)
    assert_allclose(found.model_table().loc[order, "score"], r["ic"], atol=1e-5)
    assert_coefficients(found.coef, r["coef"])
    assert set(found.reweight(method[1:]).model_table(1)["terms"].iloc[0]) == set(r["models"][0])
    # R takes each covariance from the iterate before its last. Under QAIC ours carry
    # the dispersion.
    expected = (
        {"revised": r["se_chat"]}
        if "chat" in r
        else {"revised": r["se_revised"], "buckland": r["se_unrevised"]}
    )
    for formula, errors in expected.items():
        assert_allclose(found.conf_int(method=formula)["se"], list(errors.values()), rtol=1e-5)


@pytest.mark.parametrize("method", ["mallows", "jackknife"])
def test_least_squares_weights_match_r(method):
    r = reference(f"{method}_UScrime")
    found = fit(
        r["formula"], real(r["data"]), family="gaussian", method=method, candidates=r["models"]
    )
    assert_allclose(found.weights, r["weights"], atol=1e-6)
    assert_coefficients(found.coef, r["coef"])
    assert found.criterion == pytest.approx(r["criterion"], rel=1e-10)


@pytest.mark.parametrize("name", references("fic"))
def test_fic_matches_r(name):
    """The fic package leaves the narrow model's bias uncorrected, so this takes the
    textbook form."""
    r = reference(name)
    data = real(r["data"])
    for focus in r["focuses"]:
        row = data.iloc[[focus["row"]]]
        found = fit(r["formula"], data, family=r["family"], method="fic", keep=r["keep"], focus=row)
        assert_allclose(
            found.model_table().loc[in_order_of(found, r["models"]), "score"],
            focus["FIC_textbook"],
            rtol=1e-5,
            atol=1e-6,
        )
        assert found.predict(row).iloc[0] == pytest.approx(
            focus["estimate"][np.argmin(focus["FIC_textbook"])], abs=1e-6
        )
    assert_coefficients(found.reweight("full").coef, r["coef"])


@pytest.mark.parametrize("name", references("wals_poisson"))
def test_wals_matches_r(name):
    r = reference(name)
    found = fit(
        r["formula"],
        real(r["data"]),
        method="wals",
        keep=r["keep"],
        method_options={"iterate": r["options"]["iterate"]},
    )
    assert_coefficients(found.coef, r["coef"])


@pytest.mark.parametrize("prior", PRIORS)
@pytest.mark.parametrize("x", [0.0, -0.3, 2.0, 9.5, 40.0])
def test_posterior_means_match_adaptive_quadrature(prior, x):
    a, q, c = PRIORS[prior]

    def moment(power):
        pieces = [(-15, 0), (0, max(x, 1)), (max(x, 1), max(x, 0) + 15)]
        return sum(
            quad(
                lambda t: t**power * abs(t) ** -a * np.exp(-c * abs(t) ** q - (x - t) ** 2 / 2),
                *piece,
                epsabs=0,
                epsrel=1e-11,
            )[0]
            for piece in pieces
        )

    assert posterior_mean(np.array([x]), prior)[0] == pytest.approx(moment(1) / moment(0), abs=1e-9)


def test_longley_keeps_its_digits():
    data = sm.datasets.longley.load_pandas().data
    certified = [
        -3482258.63459582,
        15.0618722713733,
        -0.358191792925910e-1,
        -2.02022980381683,
        -1.03322686717359,
        -0.511041056535807e-1,
        1829.15146461355,
    ]
    found = fit("TOTEMP ~ .", data, family="gaussian", method="saic")
    assert_allclose(found.candidate_coefs().iloc[-1], certified, rtol=1e-10)
    for model, coefs in zip(found.models, found.candidate_coefs().to_numpy(), strict=True):
        expected = sm.OLS(data["TOTEMP"], sm.add_constant(data[list(model)])).fit(method="qr")
        assert_allclose(coefs[coefs != 0], expected.params, rtol=1e-8)
