"""Formulas mean what they say, and run nothing."""

import formulaic
import modelavg
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
from designs import table
from modelavg import InputError, LimitError, fit
from numpy.testing import assert_allclose


@pytest.fixture
def data():
    return table(rows=400).assign(k=np.arange(400) % 5, flag=np.arange(400) % 3 == 0)


@pytest.mark.parametrize(
    "terms",
    [
        "a + g + flag",
        "g * C(k)",
        "g + g:C(k)",
        "a + g:a",
        "C(k) * a",
        "g * poly(a, 2)",
        "log(e) + I(a ** 2) + {a > 0}",
        "np.sqrt(e) + center(b)",
        "bs(a, df=4) + scale(b)",
        "cr(a, df=3, constraints='center')",
        "C(g, contr.treatment('q'))",
        "C(k, levels=[3, 1, 0, 2, 4])",
        "(a + b + g) ** 2",
        "cc(a, df=3, constraints='center') + standardize(b) + scale(e, center=False)",
        "bs(a, knots=[0, 1], degree=2) + poly(b, 4)",
    ],
)
def test_columns_and_names_are_formulaics(data, terms):
    x = formulaic.model_matrix(terms, data).astype(float)
    expected, found = (
        sm.GLM(data["y"], x, sm.families.Poisson()).fit(tol=1e-12),
        fit(f"y ~ {terms}", data, method="full"),
    )
    assert list(found.coef.index) == list(x.columns)
    assert_allclose(found.coef, expected.params, atol=1e-7)
    assert found.predict(data.iloc[[7]]).iloc[0] == pytest.approx(expected.fittedvalues[7])


def test_levels_are_found_however_they_arrive(data):
    data = data.assign(code=data["k"].astype(str))
    found = fit("y ~ g + code", data, method="full")
    fitted = found.predict(data)
    assert found.predict(data[data["g"] == "q"]).equals(fitted[data["g"] == "q"])
    assert found.predict(data.assign(g=pd.Categorical(data["g"], list("rzqp")))).equals(fitted)
    assert found.predict(data.assign(code=data["k"].astype(float))).equals(fitted)
    assert (
        fit("y ~ g + C(k)", data, method="full").predict(data.assign(k=data["code"])).equals(fitted)
    )
    with pytest.raises(InputError, match="'g' has the level 'z' in row 0"):
        found.predict(data.assign(g="z"))
    with pytest.raises(InputError, match="'g' has the level 0"):
        found.predict(data.assign(g=data["k"]))


def test_no_row_vanishes_at_prediction(data):
    data.loc[3, "a"], data.loc[5, "g"] = np.nan, None
    found = fit("y ~ scale(a) + g", data.set_axis(data.index * 2))
    predicted = found.predict(data[::-1])
    assert found.n_obs == 398
    assert list(predicted.index) == list(data.index[::-1])
    assert list(predicted.index[predicted.isna()]) == [5, 3]
    assert found.predict(data.iloc[[3]]).isna().all()
    assert found.predict(data[:0]).empty


def test_infinities_and_undefined_values_are_refused(data):
    with pytest.raises(InputError, match=r"'log\(k\)' is -inf in row 0"):
        fit("y ~ log(k)", data)
    with pytest.raises(InputError, match=r"'sqrt\(a\)' is nan"):
        fit("y ~ sqrt(a)", data)
    with pytest.raises(InputError, match="inf in row 0"):
        fit("y ~ a", data).predict(data.assign(a=np.inf))


def test_unused_categories_get_no_column(data):
    found = fit("y ~ g", data.assign(g=pd.Categorical(data["g"], list("zrqp"))))
    assert list(found.coef.index) == ["Intercept", "g[T.q]", "g[T.p]"]


def test_exp10_is_a_power_of_ten(data):
    assert_allclose(fit("y ~ exp10(e)", data).coef, fit("y ~ I(10 ** e)", data).coef)


def test_comparisons_with_text(data):
    expected = fit("y ~ z", data.assign(z=(data["g"] != "r") & (data["a"] > 0))).coef
    assert_allclose(fit("y ~ I((g in ['p', 'q']) & (0 < a < 99))", data).coef, expected)


@pytest.mark.parametrize(("term", "message"), [("g >= 'q'", "no order"), ("g == 'P'", "level 'P'")])
def test_comparisons_that_would_mislead(data, term, message):
    with pytest.raises(InputError, match=message):
        fit(f"y ~ I({term})", data)


def test_offset_in_a_formula_is_an_exposure(data):
    inside, beside = fit("y ~ a + offset(log(e))", data), fit("y ~ a", data, exposure="e")
    assert_allclose(inside.predict(data), beside.predict(data))


def test_an_interaction_enters_only_with_its_main_effects(data):
    assert fit("y ~ g * b", data).models == [(), ("g",), ("b",), ("g", "b"), ("g", "b", "g:b")]
    assert fit("y ~ g * b", data, keep=["b:g"]).models == [("g", "b", "g:b")]
    with pytest.raises(InputError, match="without 'b'"):
        fit("y ~ g * b", data, candidates=[["g", "g:b"]])


def test_a_dot_leaves_out_what_is_used_otherwise(data):
    data = data[["y", "a", "e", "k"]].assign(f=1)
    assert list(fit("y ~ . - k", data, exposure=data["e"], frequency="f").inclusion.index) == ["a"]
    assert list(fit("y ~ . + offset(log(e))", data, frequency="f").inclusion.index) == ["a", "k"]


def test_awkward_column_names(data):
    names = {"y": "n° de cas", "a": "âge réel", "b": "x.1", "e": "a_b", "k": "a b", "g": "class"}
    renamed, expected = (
        data[list(names)].rename(columns=names),
        fit("y ~ a + b + e + k + g", data).coef,
    )
    assert_allclose(fit("`n° de cas` ~ .", renamed).coef, expected)
    found = fit(
        "`n° de cas` ~ `âge réel` + I(x.1) + I(`a_b` + 0 * `a b`) + Q('a b') + C(`class`)",
        renamed,
        keep=[],
    )
    assert_allclose(found.coef, expected)
    assert found.coef.index[1] == "âge réel"


@pytest.mark.parametrize(
    "options",
    [{"formula": "y ~ flga"}, {"keep": ["flga"]}, {"candidates": [["flga"]]}, {"exposure": "flga"}],
)
def test_a_misspelt_name_gets_the_nearest(data, options):
    with pytest.raises(InputError, match="Did you mean 'flag'"):
        fit(**{"formula": "y ~ a + flag", "data": data, **options})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (lambda n: [f"id{k}" for k in range(n)], "identifier"),
        (lambda n: [f"{k % 7},5" for k in range(n)], "numbers read as text"),
        (lambda n: [str(k % 2) if k else "?" for k in range(n)], r"numbers read as text.*'\?'"),
        (lambda n: np.resize(["North", "South", "north "], n), "differ only"),
        (lambda n: [f"{k % 60} yrs" for k in range(n)], "numbers read as text.*unit"),
        (lambda n: [f"2020-01-{10 + k % 9}" for k in range(n)], "dates read as text"),
        (lambda n: [f"{1 + k % 9}/12/2020" for k in range(n)], "dates read as text"),
        (lambda n: [f"{1 + k % 9} Jan 2020" for k in range(n)], "dates read as text"),
        (lambda n: np.resize(["a", "b", "nan"], n), "'nan' in row 2"),
    ],
)
def test_columns_that_cannot_be_meant_as_factors(values, message):
    with pytest.raises(InputError, match=f"'odd'.*{message}"):
        fit("y ~ .", {"y": np.arange(10_000) % 3, "odd": values(10_000)})


@pytest.mark.parametrize(
    "term",
    [
        "I(__import__('os').getpid() + a)",
        "I(a.__class__)",
        "I([k for k in a])",
        "I((lambda: a)())",
        "I(a[0])",
        "np.load('x')",
        "log(a, a)",
        "eval('a')",
        "I(f'{a}')",
        "I((z := a))",
        "scale(a, _state=1)",
        "C(g, open('x'))",
        "I('x' * 10 ** 10)",
        "I(9 ** 9 ** 9 ** 9 + a)",
    ],
)
def test_a_formula_runs_no_code(data, term):
    with pytest.raises(InputError):
        fit(f"y ~ {term}", data)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ a + a**2", r"I\(a\*\*2\)"),
        ("y ~ a^3", r"I\(a\*\*3\)"),
        ("y ~ log(e)**2", r"I\(log\(e\)\*\*2\)"),
        ("y ~ a + a:a", r"I\(a\*\*2\)"),
        ("y ~ a * a", r"I\(a\*\*2\)"),
        ("y ~ I(a > 1 & b > 0)", "brackets"),
        ("y ~ I((a > 1) | b > 0)", "brackets"),
        ("y ~ I(k & 1)", "for booleans"),
        ("y ~ I(~k)", "for booleans"),
        ("y ~ . - flga", "Did you mean 'flag'"),
        ("y ~ a - b", r"I\(a - b\)"),
        ("y ~ . - log(e)", "not among the terms"),
        ("y - b ~ a", r"I\(y - b\)"),
        ("y ~ factor(g)", r"C\(g\)"),
        ("y ~ as.factor(k)", r"C\(g\)"),
        ("cbind(y, k) ~ a", "trials="),
        ("Surv(e, flag) ~ a", "event="),
        ("y ~ a + strata(g)", "strata="),
        ("y ~ I(a^2)", r"\*\*"),
        ("y ~ a + (1|g)", "random effect.*fixed effect"),
        ("y ~ a + (1 + a | g)", "random effect"),
        ("y ~ poly(a, 2, raw=TRUE)", "Write True"),
        ("y ~ I(g %in% c('p'))", r"in \['a'"),
        ("y ~ I(a > 0 && b > 0)", "Write &"),
        ("y ~ C(g, Sum)", "treatment contrasts"),
        ("y ~ C(g, Poly())", "treatment contrasts"),
        ("y ~ np.power(a, 2)", r"\*\*"),
        ("y ~ a.astype(float)", "as a column"),
    ],
)
def test_what_would_be_misread_is_refused_with_our_spelling(data, formula, advice):
    with pytest.raises(InputError, match=advice):
        fit(formula, data)


@pytest.mark.parametrize("name", ["b", "ph.ecog", "b 2"])
def test_a_minus_finds_a_column_however_it_is_written(data, name):
    data = data[["y", "a", "b"]].rename(columns={"b": name})
    for written in {f"`{name}`", name if " " not in name else f"`{name}`"}:
        assert list(fit(f"y ~ . - {written}", data).inclusion.index) == ["a"]
        assert list(fit(f"y ~ . + {written}", data).inclusion.index) == ["a", name]


def test_a_compared_label_must_have_been_seen(data, tmp_path):
    fit("y ~ I(g == 'p')", data, method="full").save(tmp_path / "fit.json")
    found = modelavg.load(tmp_path / "fit.json")
    assert found.predict({"g": "q"}).iloc[0] == pytest.approx(data["y"][data["g"] != "p"].mean())
    with pytest.raises(InputError, match="level 'P' in row 1"):
        found.predict({"g": ["p", "P"]})
    with pytest.raises(InputError, match="differ only in case"):
        fit("y ~ I(g == 'p')", data.assign(g=data["g"].replace("q", "P")))


def test_raw_powers_are_named_by_their_degree(data):
    found = fit("y ~ poly(a, 2, raw=True)", data, method="full").coef
    expected = fit("y ~ a + I(a ** 2)", data, method="full").coef
    assert found["poly(a, 2, raw=True)[2]"] == pytest.approx(expected["I(a ** 2)"])


def test_an_offset_at_prediction_replaces_the_formulas(data):
    inside, beside = (
        fit("y ~ a + offset(log(e))", data),
        fit("y ~ a", data, offset=np.log(data["e"])),
    )
    assert_allclose(inside.predict(data[["a"]], offset=0), beside.predict(data, offset=0))
    assert_allclose(inside.predict(data, offset="b"), beside.predict(data, offset="b"))


def test_a_caller_may_pass_functions(data):
    found = fit("y ~ cube(a)", data, functions={"cube": lambda x: x**3})
    assert_allclose(found.predict(data), fit("y ~ I(a ** 3)", data).predict(data))


@pytest.mark.parametrize(
    "formula",
    [
        "a + b",
        "y ~ a - 1",
        "y + a ~ b",
        "y ~ a | b",
        "y ~ (a",
        "y ~ y",
        "y ~ a:offset(e)",
        "",
        "y ~ 2:a",
    ],
)
def test_malformed_formulas(data, formula):
    with pytest.raises(InputError):
        fit(formula, data)


@pytest.mark.parametrize("formula", ["y ~ (a + b + e + k) ** 30", "y ~ poly(a, 1000000)"])
def test_explosive_formulas(data, formula):
    with pytest.raises(LimitError):
        fit(formula, data)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        pd.DataFrame.convert_dtypes,
        lambda d: pl.from_pandas(d).cast({"g": pl.Categorical}),
    ],
)
def test_other_tables_give_the_same_fit(data, convert):
    data.loc[3, "a"], data.loc[5, "g"] = np.nan, None
    expected, found = (
        fit("y ~ a + g + C(k) + flag", d, exposure="e") for d in (data, convert(data))
    )
    assert found.coef.equals(expected.coef)
    assert_allclose(found.predict(convert(data)), expected.predict(data))
