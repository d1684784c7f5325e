"""Fixed effects, against the same factors kept as dummies, statsmodels and literal refits."""

import json
import pickle

import literal
import modelavg
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from designs import methods_of, panel, suited
from modelavg import EstimationError, InputError, LimitError, fit, limits
from modelavg.cli import main
from numpy.testing import assert_allclose
from scipy.linalg import orth

FORMULA = "y ~ a + b + c | firm + year"
REGRESSORS = ["a", "b", "c"]
PANELS = {
    # Its rows' leverages are high, so that refits have the firms' columns.
    "thin": lambda: panel(rate=0.5),
    # Its refits are done within the firms.
    "ample": lambda: panel(firms=120, rate=6, seed=1).assign(
        y=lambda d: np.where(d["firm"] < 30, d["y"] // 12, 3 * d["y"])
    ),
}


def as_dummies(data, terms="a + b + c", effects=("C(firm)", "C(year)"), **options):
    return fit(f"y ~ {terms} + {' + '.join(effects)}", data, keep=effects, **options)


def assert_same(absorbed, dummies, data, tolerance=1e-3):
    names = list(absorbed.coef.index)
    expected = dummies.conf_int().loc[names]
    assert absorbed.method == dummies.method
    assert ((absorbed.coef - expected["coef"]) / expected["se"]).abs().max() < tolerance
    assert_allclose(absorbed.conf_int()[["se", "lower"]], expected[["se", "lower"]], rtol=1e-5)
    assert_allclose(absorbed.predict(data), dummies.predict(data), rtol=tolerance, atol=1e-6)
    assert absorbed.criterion == pytest.approx(dummies.criterion, rel=tolerance / 100)
    assert list(absorbed.separated) == list(dummies.separated)
    tables = [own.model_table().sort_index() for own in (absorbed, dummies)]
    assert list(tables[0]["rank"]) == list(tables[1]["rank"])
    assert_allclose(tables[0]["loglik"], tables[1]["loglik"], atol=1e-4)


@pytest.mark.parametrize("name", PANELS)
def test_the_panels_have_singletons_and_firms_with_one_event_or_none(name):
    firms = PANELS[name]().groupby("firm")["y"]
    assert (firms.size() == 1).any() and (firms.sum() == 0).any() and (firms.sum() == 1).any()


@pytest.mark.parametrize("name", PANELS)
@pytest.mark.parametrize("method", ["auto", *methods_of("poisson")])
def test_each_method_agrees_with_dummies(method, name):
    data = PANELS[name]()
    options = suited(method, focus="a")
    assert_same(fit(FORMULA, data, **options), as_dummies(data, **options), data)


@pytest.mark.parametrize("family", ["gaussian", "negbin", "gamma", "tweedie", "binomial"])
def test_each_family_agrees_with_dummies(family):
    data = panel(family, 20, 40) if family == "binomial" else panel(family)
    for method in ["auto", *methods_of(family)]:
        options = {"family": family, **suited(method, focus="a")}
        assert_same(fit(FORMULA, data, **options), as_dummies(data, **options), data)


@pytest.mark.parametrize("name", PANELS)
def test_every_penalty_is_that_of_dummies_when_all_rows_are_refitted(name):
    data = PANELS[name]().assign(
        e=lambda d: np.exp(0.2 * np.cos(d.index)), f=lambda d: 1 + d.index % 2
    )
    options = {"method": "kl", "refit": "all", "exposure": "e", "frequency": "f"}
    absorbed, dummies = fit(FORMULA, data, **options), as_dummies(data, **options)
    assert_allclose(absorbed.penalties, dummies.penalties, rtol=0, atol=1e-8)
    assert_same(absorbed, dummies, data, 1e-5)


def test_rows_at_their_firms_mean_are_refitted_like_any_other():
    data = PANELS["ample"]().assign(a=lambda d: 1.0 * (d["a"] > 1))
    found = fit("y ~ a + b | firm", data, method="kl", refit="all")
    expected = as_dummies(data, "a + b", ["C(firm)"], method="kl", refit="all")
    assert_allclose(found.penalties, expected.penalties, rtol=0, atol=1e-8)


@pytest.mark.parametrize("refit", ["auto", "all"])
def test_the_contract_holds_against_the_papers_recipe(refit):
    data = panel(firms=52, periods=5, rate=3, seed=2)
    data["y"] = np.where(data["firm"] < 12, data["y"] // 10, 5 * data["y"])
    found = fit("y ~ b + c | firm", data, method="kl", refit=refit)
    x = np.column_stack([np.ones(len(data)), data[["b", "c"]], np.eye(52)[data["firm"], 1:]])
    models = [[0, *(1 + "bc".index(t) for t in model), *range(3, 54)] for model in found.models]
    oracle = literal.KLMA(x, data["y"].to_numpy(float), models)
    assert_allclose(
        found.penalties,
        oracle.penalties,
        **{"auto": {"rtol": 1e-3}, "all": {"rtol": 0, "atol": 1e-8}}[refit],
    )
    effects = found.fixed_effects["firm"].to_numpy()
    coef = np.concatenate([effects[:1], found.coef, effects[1:] - effects[0]])
    assert np.abs((coef - oracle.coef) / oracle.errors()).max() < 1e-3
    assert oracle.criterion(found.weights) - oracle.criterion(oracle.weights) < 1e-5


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(y=d["y"] * (d["firm"] > 0)),
        lambda d: d.assign(y=d["y"] * (d["year"] != 2002)),
        lambda d: d.assign(c=1.0 * ((d["y"] == 0) & (d.index % 3 == 0))),
        lambda d: d.assign(y=d["y"] * 0.37),
        lambda d: d.assign(c=d["c"] + 300 * d["firm"]),
        lambda d: pd.concat([d] * 5, ignore_index=True),
        lambda d: (
            d.assign(firm=np.where(d.index % 2, 0, d["firm"]))
            .pipe(lambda d: pd.concat([d] * 4, ignore_index=True))
            .assign(c=lambda d: np.sin(d.index))
        ),
    ],
    ids=[
        "empty baseline",
        "empty year",
        "separating dummy",
        "amounts",
        "little variation within",
        "equal rows",
        "one huge firm",
    ],
)
def test_awkward_panels_agree_with_dummies(change):
    data = change(PANELS["ample"]())
    assert_same(fit(FORMULA, data), as_dummies(data), data)


def test_regressors_that_repeat_each_other_within_firms():
    data = PANELS["ample"]().assign(c=lambda d: d["a"] - 2 * d["b"] + np.sin(d["firm"]))
    found = fit(FORMULA, data, method="saic")
    assert_same(found, as_dummies(data, method="saic"), data)
    assert found.aliased == ("c",)
    assert_allclose(fit(FORMULA, data).predict(data), as_dummies(data).predict(data), rtol=1e-3)


@pytest.mark.parametrize("terms", ["a * g", "a + g:b", "poly(a, 2) + g"])
def test_factors_and_interactions_among_the_regressors(terms):
    data = PANELS["ample"]().assign(g=lambda d: pd.Categorical(d.index % 5))
    assert_same(fit(f"y ~ {terms} | firm + year", data), as_dummies(data, terms), data)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "w"},
        {"method": "kl", "candidates": modelavg.candidates.Nested("wald", max_terms=2)},
        {"method": "cv", "folds": "fold"},
        {"method": "wals", "method_options": {"iterate": True}},
    ],
    ids=str,
)
def test_options_agree_with_dummies(options):
    data = PANELS["ample"]().assign(w=lambda d: 1 + d.index % 3, fold=lambda d: d["firm"] % 4)
    assert_same(fit(FORMULA, data, **options), as_dummies(data, **options), data)


def trade(seed=0):
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([range(9), range(9), range(4)], names=["o", "d", "t"])
    data = index.to_frame(index=False).query("o != d").sample(frac=0.95, random_state=seed)
    data = data.assign(a=rng.normal(size=len(data)), b=rng.normal(size=len(data)))
    return data.assign(y=rng.poisson(np.exp(3 + 0.3 * data["a"] + np.sin(data["o"] * data["d"]))))


@pytest.mark.parametrize("effects", ["o", "o + d", "o:t + d:t", "o:t + d:t + o:d", "o:d:I(t // 2)"])
def test_one_two_and_three_ways_match_statsmodels(effects):
    data = trade()
    dummies = [
        pd.get_dummies(data.assign(h=data["t"] // 2).groupby(own.split(":")).ngroup())
        for own in effects.replace("I(t // 2)", "h").split(" + ")
    ]
    x = np.column_stack([data[["a", "b"]], orth(np.hstack(dummies).astype(float))])
    expected = sm.GLM(data["y"], x, sm.families.Poisson()).fit(tol=1e-13)
    found = fit(f"y ~ a + b | {effects}", data, method="full")
    assert_allclose(found.coef, expected.params[:2], atol=1e-8)
    assert_allclose(found.predict(data), expected.fittedvalues, rtol=1e-7)
    assert found.aliased == ()
    assert found.model_table()["rank"][0] == x.shape[1]


def test_the_effects_add_up_to_the_predictions():
    data = trade().assign(o=lambda d: d["o"].map("country {}".format))
    found = fit("y ~ a + b | o:d + t", data)
    pairs, years = found.fixed_effects.values()
    assert list(found.fixed_effects) == ["o:d", "t"] and years.iloc[0] == 0
    assert pairs.index.names == ["o", "d"] and len(pairs) == 72
    eta = pairs[pd.MultiIndex.from_frame(data[["o", "d"]])].to_numpy() + years[data["t"]].to_numpy()
    assert_allclose(np.exp(eta + data[["a", "b"]] @ found.coef), found.predict(data))
    assert fit("y ~ a", data).fixed_effects == {}


def test_reports_show_the_regressors_and_count_the_levels():
    data = PANELS["thin"]()
    found = fit(FORMULA, data)
    summary = found.summary()
    empty = (data.groupby("firm")["y"].sum() == 0).sum()
    assert summary.facts["Fixed effect firm"] == f"70 levels, {empty} without events"
    assert summary.facts["Fixed effect year"] == "6 levels"
    for table in (found.coef, found.inclusion, summary.coefficients, found.candidate_coefs().T):
        assert list(table.index) == REGRESSORS
    assert set().union(*found.models) == set(REGRESSORS)
    for plot in (found.plot.coefficients, found.plot.inclusion, found.plot.models):
        assert sorted(label.get_text() for label in plot().get_yticklabels()) == REGRESSORS


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_a_regressor_that_the_effects_explain_is_named(family):
    data = PANELS["ample"]().assign(
        size=lambda d: np.cos(d["firm"]), age=lambda d: d["year"] - d["firm"]
    )
    found = fit("y ~ size + age + a | year + firm", data, family=family, keep=["size"])
    assert found.aliased == ("size", "age")
    assert (found.coef[["size", "age"]] == 0).all() and found.conf_int()["se"].isna().sum() == 2
    assert "size, age" in found.summary()
    plain = fit("y ~ a | year + firm", data, family=family)
    assert found.coef["a"] == pytest.approx(plain.coef["a"], rel=1e-4)


def test_intervals_of_means_and_of_a_focus_are_those_of_dummies():
    data = PANELS["thin"]().assign(y=lambda d: d["y"] * (d["firm"] > 0))
    absorbed, dummies = fit(FORMULA, data, method="saic"), as_dummies(data, method="saic")
    for cluster in (None, "year"):
        found, expected = (
            f.predict(data, interval=0.9, cluster=cluster) for f in (absorbed, dummies)
        )
        assert_allclose(found, expected, rtol=1e-5)
    assert (found["lower"] == 0).sum() == len(absorbed.separated)
    for focus in ("b", data[:1], lambda coef: coef["a"] * coef["b"]):
        for method in ("hjort-claeskens", "revised"):
            found, expected = (f.conf_int(method=method, focus=focus) for f in (absorbed, dummies))
            assert_allclose(found, expected, rtol=1e-5)


def test_short_levels_do_not_shrink_the_default_errors():
    data = panel("gaussian", firms=1500, periods=4).groupby("firm").head(2)
    found = fit("y ~ a + b | firm", data, family="gaussian").conf_int()["se"]
    within = data.groupby("firm")[["a", "b"]].transform(lambda x: x - x.mean()).to_numpy()
    assert_allclose(found, np.sqrt(np.linalg.inv(within.T @ within).diagonal()), rtol=0.12)


def test_an_unseen_level_or_combination_is_refused():
    data = trade()
    found = fit("y ~ a | o:d + t", data)
    with pytest.raises(InputError, match="'t' has the level 9 in row 1"):
        found.predict(data[:2].assign(t=[0, 9]))
    with pytest.raises(InputError, match=r"'o:d' has the level \(3, 3\) in row 1"):
        found.predict(data[:2].assign(o=3, d=[4, 3]))
    assert found.predict(data[:2].assign(t=[np.nan, 1])).isna().tolist() == [True, False]


@pytest.mark.parametrize("cluster", [None, "o", ["o", "d"]])
def test_a_saved_fit_has_the_effects_and_nothing_of_their_covariates(cluster, tmp_path):
    data = trade().assign(o=lambda d: d["o"].map("00{}".format))
    found = fit("y ~ a + b | o:d + t", data, cluster=cluster)
    found.save(tmp_path / "fit.json")
    for loaded in (modelavg.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(found))):
        assert loaded.predict(data).equals(found.predict(data))
        assert loaded.fixed_effects["o:d"].equals(found.fixed_effects["o:d"])
        assert str(loaded.summary()) == str(found.summary())
        with pytest.raises(InputError, match="needs the training rows"):
            loaded.predict(data, interval=True)
    assert len(json.loads((tmp_path / "fit.json").read_text())["fit"]["full_model"]["theta"]) == 3


def test_a_firm_drawn_twice_counts_as_two():
    data = PANELS["ample"]()
    draws = fit(FORMULA, data, method="full").bootstrap(3, cluster="firm")
    assert list(draws.draws) == REGRESSORS
    for draw in range(3):
        counts = draws.frequency(draw).astype(int)
        copies = data.loc[data.index.repeat(counts)]
        copies["firm"] += 1000 * copies.groupby(level=0).cumcount()
        assert counts.max() > 1 and (pd.Series(counts).groupby(data["firm"]).nunique() == 1).all()
        assert_allclose(draws.draws.iloc[draw], fit(FORMULA, copies, method="full").coef, atol=1e-8)


@pytest.mark.parametrize("cluster", [None, "firm"])
def test_the_bootstrap_agrees_with_dummies(cluster):
    data = PANELS["ample"]()
    found, expected = (
        f.bootstrap(6, cluster=cluster) for f in (fit(FORMULA, data), as_dummies(data))
    )
    assert ((found.draws - expected.draws[REGRESSORS]) / found.se).abs().max(axis=None) < 5e-3
    assert (found.n_separated, found.n_lost_level) == (expected.n_separated, expected.n_lost_level)


def test_binomial_effects_are_refused_on_short_panels_only():
    with pytest.raises(EstimationError, match=r"inflates the slopes.*incidental parameter"):
        fit(FORMULA, panel("binomial", 300, 6), family="binomial")
    data = panel("binomial", 300, 6).assign(y=lambda d: 40 + 20 * d["y"] // 10, n=100)
    expected = smf.glm("I(y / n) ~ a + C(firm)", data, family=sm.families.Binomial()).fit()
    found = fit("y ~ a | firm", data, family="binomial", trials="n", method="full")
    assert found.coef["a"] == pytest.approx(expected.params["a"])


def test_a_short_panels_summary_says_when_the_variance_must_be_right():
    assert "only if its variance" in fit(FORMULA, panel("gamma"), family="gamma").summary()
    assert "only if its variance" not in fit(FORMULA, panel("gamma")).summary()


def test_firms_with_events_do_not_pay_for_the_pseudo_counts_of_those_without():
    data = panel(firms=300, rate=0.05)
    has_events = data.groupby("firm")["y"].transform("sum") > 0
    assert fit(FORMULA, data).predict(data)[has_events].sum() == pytest.approx(data["y"].sum())


def test_an_event_study_is_measured_from_its_stated_baseline():
    data = panel("gaussian").assign(treated=lambda d: d["firm"] % 2)
    term = "C(year, contr.treatment(2002)):treated"
    options = {"family": "gaussian", "method": "full"}
    found = fit(f"y ~ {term} | firm + year", data, **options)
    expected = fit(f"y ~ treated + {term} | firm + year", data, **options)
    assert len(found.aliased) == 1 and "[2002]" in found.aliased[0]
    assert_allclose(found.coef, expected.coef, atol=1e-10)


def test_labels_that_would_merge_or_split_are_refused():
    data = panel()
    long_ids = (10**17 + data["firm"]).astype("Int64")
    assert len(fit(FORMULA, data.assign(firm=long_ids)).fixed_effects["firm"]) == 70
    with pytest.raises(InputError, match="too many digits"):
        fit(FORMULA, data.assign(firm=long_ids.where(data.index > 0)))
    names = data["firm"].map("f{}".format).where(data.index > 0, "F1 ")
    with pytest.raises(InputError, match="differ only in case"):
        fit(FORMULA, data.assign(firm=names))


def test_very_many_levels():
    rng = np.random.default_rng(0)
    firm, x = np.arange(120_000) // 4, rng.normal(size=120_000)
    effects = rng.normal(size=30_000)[firm]
    data = pd.DataFrame({"firm": firm, "x": x, "y": effects + x + rng.normal(size=120_000)})
    found = fit("y ~ x | firm", data, family="gaussian", method="full")
    within = data - data.groupby(firm).transform("mean")
    assert found.coef["x"] == pytest.approx(within["x"] @ within["y"] / (within["x"] ** 2).sum())
    intervals = found.predict(data, interval=True)
    truth = effects + x
    assert 0.92 < ((intervals["lower"] < truth) & (truth < intervals["upper"])).mean() < 0.98


def test_limits_are_refused_at_once(monkeypatch):
    rows = np.arange(40_000)
    data = pd.DataFrame({"y": rows % 3, "a": np.sin(rows), "f": rows // 4, "g": rows % 6000})
    with pytest.raises(LimitError, match="6,000 columns beside the largest fixed effect"):
        fit("y ~ a | f + g", data)
    monkeypatch.setattr(limits, "LEVEL_PRODUCTS", 10**5)
    with pytest.raises(LimitError, match="with 10,000 levels in that the limit is 10"):
        fit("y ~ a | f + I(g % 20)", data)
    monkeypatch.setattr(limits, "EFFECTS", 15_000)
    with pytest.raises(LimitError, match="2 candidates, and the limit with 10,000 levels"):
        fit("y ~ a | f", data)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ a | firm | year", {}, "one |"),
        ("y ~ a | firm^year", {}, "colon"),
        ("y ~ a | firm * year", {}, "colon"),
        ("y ~ a | .", {}, "colon"),
        ("y ~ a | b", {}, "a level for each row"),
        ("y ~ a | y", {}, "also a term"),
        ("y ~ a | frim", {}, "firm"),
        ("y ~ a | poly(b, 2)", {}, "one label"),
        ("y ~ a | offset(b)", {}, "before the"),
        ("y ~ a | firm", {"keep": ["firm"]}, "term"),
        ("y ~ a | firm", {"family": "cox", "event": "year"}, "strata="),
        ("y ~ a | firm", {"family": "gaussian", "error_cov": {"a": 0.1}}, "fixed effects"),
    ],
)
def test_refusals(formula, options, cause):
    with pytest.raises(InputError, match=cause):
        fit(formula, panel(), **options)


def test_spellings_of_one_model():
    data = panel().assign(one=1, name=lambda d: d["firm"].map("firm {}".format))
    expected = fit(FORMULA, data, method="saic").coef
    for formula in (
        "y ~ . - one - name | year + firm",
        "y ~ 0 + a + b + c | C(year) + name + one",
        "y ~ a + b + c | firm + firm:one + I(year - 2000)",
    ):
        assert_allclose(fit(formula, data, method="saic").coef, expected, rtol=1e-7)
    alone = fit("y ~ 1 | firm", data, method="full")
    assert alone.coef.empty and "70 levels" in alone.summary()
    means = data.groupby("firm")["y"].mean()
    assert_allclose(np.exp(alone.fixed_effects["firm"])[means > 0], means[means > 0])


def test_threads_change_no_bit():
    data = panel(firms=3000, rate=3)
    one, two = (fit(FORMULA, data, threads=threads) for threads in (1, 2))
    assert one.coef.equals(two.coef) and one.fixed_effects["firm"].equals(two.fixed_effects["firm"])


def test_a_smooth_part_and_imputed_tables():
    data = panel("gaussian")
    options = {"family": "gaussian", "smooth": "c", "smooth_df": 3}
    found = fit("y ~ a + b | firm + year", data, **options).predict_smooth()
    assert_allclose(found, as_dummies(data, "a + b", **options).predict_smooth(), atol=1e-7)
    tables = [data.assign(b=data["b"] + (data.index % 7 == k)) for k in range(3)]
    found = modelavg.fit_imputed(FORMULA, tables, family="gaussian").conf_int()
    expected = modelavg.fit_imputed(
        "y ~ a + b + c + C(firm) + C(year)", tables, family="gaussian", keep=["C(firm)", "C(year)"]
    )
    assert_allclose(found, expected.conf_int().loc[REGRESSORS], rtol=1e-4, atol=1e-8)
    with pytest.raises(InputError, match="imputed tables"):
        modelavg.fit_imputed(FORMULA, data.assign(b=data["b"].where(data.index > 3)))


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = panel().assign(firm=lambda d: d["firm"].map(lambda k: "NA" if k == 1 else f"{k:03}"))
    data.to_csv("panel.csv", index=False)
    options = ["--text", "firm", "--cluster", "firm", "--cluster", "year", "--save", "fit.json"]
    assert main(["fit", "panel.csv", FORMULA, "--json", *options]) == 0
    expected = fit(FORMULA, data, cluster=["firm", "year"])
    assert json.loads(capsys.readouterr().out)["se"] == pytest.approx(
        dict(expected.conf_int()["se"])
    )
    assert main(["predict", "fit.json", "panel.csv", "-o", "means.csv"]) == 0
    assert_allclose(pd.read_csv("means.csv")["mean"], expected.predict(data), rtol=1e-6)
