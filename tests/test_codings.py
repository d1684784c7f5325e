"""No kind of fit, under any method, depends on how its table happens to be coded or stored."""

import io
import json
from contextlib import redirect_stdout

import dask.dataframe as dd
import modelavg
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from designs import methods_of, suited, table
from modelavg.cli import main
from modelavg.likelihoods.gaussian import Corrected
from modelavg.likelihoods.sampled import Sampled
from modelavg.weights.registry import suited_to
from numpy.testing import assert_allclose

KINDS = {
    "counts": ("poisson", {"exposure": "e"}),
    "amounts": ("poisson", {}),
    "separated counts": ("poisson", {}),
    "separated amounts": ("poisson", {}),
    "imputed counts": ("poisson", {}),
    "imputed amounts": ("poisson", {}),
    "gaussian": ("gaussian", {}),
    "smooth": ("gaussian", {"smooth": "e"}),
    "mismeasured": ("gaussian", {}),
    "imputed gaussian": ("gaussian", {}),
    "binary": ("binomial", {}),
    "trials": ("binomial", {"trials": "n"}),
    "times": ("cox", {"event": "event"}),
    "strata": ("cox", {"event": "event", "strata": "fold"}),
    "overdispersed": ("negbin", {"exposure": "e"}),
    "separated overdispersed": ("negbin", {}),
    "imputed overdispersed": ("negbin", {}),
    "costs": ("gamma", {"weights": "w"}),
    "imputed costs": ("gamma", {}),
    "separated premiums": ("tweedie", {"weights": "w", "power": 1.7}),
    "probit": ("binomial", {"link": "probit"}),
    "separated cloglog": ("binomial", {"link": "cloglog"}),
    "shares": ("binomial", {"weights": "w"}),
    "weighted gaussian": ("gaussian", {"weights": "w"}),
    "sampled separated counts": ("poisson", {"weights": "w"}),
    "sampled imputed binary": ("binomial", {"weights": "w"}),
    "sampled times": ("cox", {"event": "event", "weights": "w"}),
}


def methods(kind):
    names = methods_of(KINDS[kind][0])
    names = [name for name in names if name != "kl" or "amounts" not in kind]
    names = [name for name in names if "sampled" not in kind or name in suited_to(Sampled)]
    return [
        "auto",
        *(name for name in names if kind != "mismeasured" or name in suited_to(Corrected)),
    ]


def cases(*words, without="nothing"):
    chosen = [kind for kind in KINDS if not words or any(word in kind for word in words)]
    chosen = [kind for kind in chosen if without not in kind]
    return pytest.mark.parametrize(("kind", "method"), [(k, m) for k in chosen for m in methods(k)])


def data_for(kind):
    data, rng = table(KINDS[kind][0], 150, seed=3), np.random.default_rng(0)
    data = data.assign(fold=np.arange(150) % 3, n=20, h=np.resize(list("stuvw"), 150))
    data["w"] = np.random.default_rng(1).lognormal(0, 0.7, 150)
    if kind == "shares":
        data["y"] = rng.beta(1 + 2 * data["y"], 2)
    if kind == "separated cloglog":
        data["y"] |= data["h"] == "v"
    if kind == "trials":
        data["y"] = rng.binomial(20, 0.3 + 0.3 * data["y"])
    if "separated" in kind:
        data["y"] *= data["h"] != "u"
    if "amounts" in kind:
        data["y"] = rng.gamma(data["y"])
    if "imputed" in kind:
        data.loc[5::6, "b"] = np.nan
    return data


def options_for(kind, method, focus):
    family, options = KINDS[kind]
    return {"family": family, **options, **suited(method, focus=focus, folds="fold")}


def fit(kind, method, data, formula="y ~ a + b + g + h", units_of_a=1, table=None):
    options = options_for(kind, method, data[:1])
    if kind == "mismeasured":
        options["error_cov"] = {"a": 0.05 * units_of_a**2}
    if "imputed" in kind:
        return modelavg.fit_imputed(formula, data, imputations=2, **options)
    return modelavg.fit(formula, data if table is None else table, **options)


def predictions(found, data):
    return found.predict(data.dropna(), interval=0.9)


def assert_alike(kind, method, changed, units=1, **options):
    data = data_for(kind)
    expected = predictions(fit(kind, method, data), data)
    found = predictions(fit(kind, method, changed, **options), changed) / units
    assert_allclose(found, expected, rtol=2e-4, atol=1e-6)


@cases()
def test_units_of_the_columns(kind, method):
    data = data_for(kind)
    changed = data.assign(a=1e6 * data["a"], b=1e-6 * data["b"] + 1e-3)
    assert_alike(kind, method, changed.assign(e=1e3 * data["e"]), units_of_a=1e6)


@cases("amounts", "gaussian", "smooth", "mismeasured", "costs", "premiums")
@pytest.mark.parametrize("units", [1e-8, 1e8])
def test_units_of_a_fractional_response(kind, method, units):
    data = data_for(kind)
    assert_alike(kind, method, data.assign(y=units * data["y"]), units)


@cases("sampled", "weighted", "shares", "premiums")
def test_units_of_the_weights(kind, method):
    assert_alike(kind, method, data_for(kind).assign(w=lambda d: d["w"] * 3e7))


@cases("times", "strata")
def test_units_of_time(kind, method):
    assert_alike(kind, method, data_for(kind).assign(y=lambda d: d["y"] / 3e9))


@cases()
def test_order_of_terms(kind, method):
    assert_alike(kind, method, data_for(kind), formula="y ~ h + b + g + a")


@cases()
def test_baseline_level(kind, method):
    if method == "wals":
        pytest.skip("WALS, as published, shrinks a factor's columns and so depends on its coding")
    data = data_for(kind)
    orders = {"g": pd.CategoricalDtype(list("rqp")), "h": pd.CategoricalDtype(list("uwvts"))}
    assert_alike(kind, method, data.astype(orders))


@cases("strata")
@pytest.mark.parametrize("shift", [40, 1e6])
def test_a_shift_within_each_stratum(kind, method, shift):
    data = data_for(kind)
    moved = data.assign(a=data["a"] + shift * data["fold"])
    options = options_for(kind, method, "b")
    expected, found = (modelavg.fit("y ~ a + b + h", d, **options) for d in (data, moved))
    assert_allclose(found.conf_int(), expected.conf_int(), atol=1e-7)
    assert_allclose(found.predict_survival(moved), expected.predict_survival(data), atol=1e-6)


@cases(without="imputed")
def test_frame_library(kind, method):
    data = data_for(kind)
    expected = fit(kind, method, data).conf_int()
    for convert in (pl.from_pandas, pa.Table.from_pandas):
        assert fit(kind, method, data, table=convert(data)).conf_int().equals(expected)


@pytest.mark.parametrize(
    "kind",
    [
        *("counts", "separated amounts", "gaussian", "binary", "trials", "overdispersed", "costs"),
        *("separated premiums", "probit", "separated cloglog", "shares", "weighted gaussian"),
        "sampled separated counts",
    ],
)
def test_dask(kind):
    data = data_for(kind)
    assert_alike(kind, "auto", data, table=dd.from_pandas(data, npartitions=3))


@pytest.mark.parametrize("writer", ["to_csv", "to_excel", "to_stata", "to_parquet"])
@pytest.mark.parametrize("kind", [k for k in KINDS if "imputed" not in k and k != "mismeasured"])
def test_file_format(kind, writer, tmp_path):
    suffix = {"to_csv": "csv", "to_excel": "xlsx", "to_stata": "dta", "to_parquet": "parquet"}
    data, path = data_for(kind), tmp_path / f"t.{suffix[writer]}"
    getattr(data, writer)(path)
    flags = [f"--{name}={value}" for name, value in options_for(kind, "auto", None).items()]
    with redirect_stdout(io.StringIO()) as out:
        assert main(["fit", str(path), "y ~ a + b + g + h", "--json", *flags]) == 0
    expected = fit(kind, "auto", data).summary().coefficients
    for column in ("coef", "se"):
        assert json.loads(out.getvalue())[column] == pytest.approx(
            expected[column].to_dict(), abs=1e-6
        )
