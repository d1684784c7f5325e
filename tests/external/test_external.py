"""Checks on data that no Python package ships; see ../reference/README.md."""

import json
import os
from pathlib import Path

import literal
import modelavg
import numpy as np
import pandas as pd
import pytest
from designs import reference, references

FOLDER = Path(os.environ["MODELAVG_REFERENCE"])


@pytest.mark.parametrize("number", range(1, 19))
def test_separation_sets(number):
    data = pd.read_csv(FOLDER / "separation" / f"{number:02}.csv")
    terms = [f"C({name})" if name.startswith("id") else name for name in data.columns[1:-1]]
    found = modelavg.fit("y ~ " + " + ".join(terms), data, method="full")
    assert list(found.separated) == list(data["separated"].to_numpy().nonzero()[0])
    assert np.isfinite(found.coef).all()
    x = (
        pd.get_dummies(data.iloc[:, 1:-1], columns=[name for name in data if name.startswith("id")])
        .assign(one=1)
        .to_numpy(float)
    )
    expected = np.exp(x @ literal.completed(x, data["y"].to_numpy(float), np.zeros(len(x))))
    np.testing.assert_allclose(found.predict(data), expected, rtol=1e-6, atol=1e-12)


@pytest.mark.parametrize("name", references("wals_gaussian"))
def test_wals_on_growth_data(name):
    r = reference(name)
    options = {"prescale": r["options"]["prescale"], "symmetric": r["options"]["postmult"]}
    data = pd.read_csv(FOLDER / "data" / r["data"])
    found = modelavg.fit(
        r["formula"], data, family="gaussian", method="wals", keep=r["keep"], method_options=options
    )
    np.testing.assert_allclose(found.coef[list(r["coef"])], list(r["coef"].values()), atol=1e-9)


def test_the_default_predicts_the_claims_that_an_insurer_had():
    data = pd.read_csv(FOLDER / "data" / "dataOhlsson.csv.gz").query("duration > 0")
    formula = "antskad ~ agarald + kon + C(zon) + C(mcklass) + fordald + C(bonuskl)"
    found = modelavg.fit(formula, data, exposure="duration")
    assert found.predict(data).sum() == pytest.approx(693)


def values(name):
    return json.loads((FOLDER / "values" / f"{name}.json").read_text())


@pytest.mark.parametrize(
    "name", ["cloglog_birthwt", "probit_birthwt", "gamma_dataCar", "negbin_Salamanders"]
)
def test_families_match_mumin(name):
    r = values(f"family_{name}")
    data = pd.read_csv(FOLDER / "data" / r["data"])
    data = data.query(r["rows"]) if "rows" in r else data
    found = modelavg.fit(r["formula"], data, family=r["family"], link=r.get("link"), method="saicc")
    for ours, theirs in ((found.coef, r["coef"]), (found.inclusion, r["inclusion"])):
        np.testing.assert_allclose(ours[list(theirs)], list(theirs.values()), rtol=0, atol=1e-5)
    if "full_model_theta" in r:
        assert found.theta == pytest.approx(r["full_model_theta"], rel=1e-5)


def test_sampling_weights_match_svyglm():
    r = values("weights_binomial_apistrat")
    data = pd.read_csv(FOLDER / "data" / r["data"])
    options = {"family": "binomial", "weights": r["weights"]}
    found = modelavg.fit(r["formula"], data, method="full", **options).conf_int()
    np.testing.assert_allclose(found["coef"][list(r["coef"])], list(r["coef"].values()), atol=1e-5)
    np.testing.assert_allclose(found["se"][list(r["se"])], list(r["se"].values()), rtol=0.01)
    # The file's note gives the whole trace.
    sizes = modelavg.fit(r["formula"], data, method="aic", **options).penalties / 2
    assert sizes.max() == pytest.approx(5.23, rel=0.01)


def test_a_gravity_equation_matches_fixest():
    r = json.loads((FOLDER / "values" / "absorbed_poisson_gravity.json").read_text())
    found = modelavg.fit(r["formula"], pd.read_csv(FOLDER / "data" / r["data"]), method="full")
    assert dict(found.coef) == pytest.approx(r["coef"], abs=1e-6)
    assert dict(found.conf_int()["se"]) == pytest.approx(r["se_hc0"], rel=0.01)
    two_way = found.conf_int(cluster=["iso_o", "iso_d"])["se"]
    assert dict(two_way) == pytest.approx(r["se_by_iso_o_and_iso_d"], rel=0.01)


@pytest.mark.parametrize("number", range(1, 19))
def test_separation_sets_with_fixed_effects(number):
    data = pd.read_csv(FOLDER / "separation" / f"{number:02}.csv")
    effects = [name for name in data if name.startswith("id")] or ["0"]
    terms = [name for name in data.columns[1:-1] if name not in effects] or ["1"]
    formula = f"y ~ {' + '.join(terms)} | {' + '.join(effects)}".removesuffix(" | 0")
    found = modelavg.fit(formula, data, method="full")
    assert list(found.separated) == list(data["separated"].to_numpy().nonzero()[0])
