"""Fits on a cluster of two worker processes against fits in memory."""

import itertools
import json
import os
import signal

import dask
import dask.dataframe as dd
import modelavg
import numpy as np
import pandas as pd
import pytest
from designs import many_levels, panel, suited, table
from distributed import Client, LocalCluster
from modelavg.cli import main
from modelavg.data.partitioned import design as partitioned
from numpy.testing import assert_allclose


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    with client.as_current(), dask.config.set(scheduler=client):
        yield client


def cut(data, *bounds):
    parts = [data[first:end] for first, end in zip([0, *bounds], [*bounds, len(data)], strict=True)]
    return dd.from_delayed([dask.delayed(part) for part in parts], meta=data[:0], verify_meta=False)


def assert_agrees(formula, data, split, **options):
    expected, found = (
        modelavg.fit(formula, data, **options),
        modelavg.fit(formula, split, **options),
    )
    intervals = expected.conf_int()
    assert found.missing == expected.missing
    assert (found.method, found.n_obs, found.dropped, found.aliased) == (
        expected.method,
        expected.n_obs,
        expected.dropped,
        expected.aliased,
    )
    assert list(found.coef.index) == list(expected.coef.index)
    assert list(found.separated) == list(expected.separated)
    assert ((found.coef - expected.coef) / intervals["se"]).abs().max() < 1e-3
    assert found.criterion == pytest.approx(expected.criterion, abs=1e-2)
    assert_allclose(
        found.conf_int().drop(columns="coef"), intervals.drop(columns="coef"), rtol=1e-5, atol=1e-7
    )
    return found


@pytest.mark.parametrize(
    ("family", "method"),
    [
        ("poisson", "auto"),
        ("gaussian", "auto"),
        ("binomial", "auto"),
        ("poisson", "jackknife"),
        ("poisson", "cv"),
        ("binomial", "sbic"),
        ("gaussian", "mallows"),
        ("poisson", "wals"),
    ],
)
def test_every_family_agrees_with_the_fit_in_memory(cluster, family, method):
    data = (
        table(family, 30_000)
        .sort_values("g", ignore_index=True)
        .assign(f=lambda d: d.index % 3, fold=lambda d: d.index % 4)
    )
    data.loc[::97, "a"] = np.nan
    data["y"] = data["y"].map({0: "no", 1: "yes"}) if family == "binomial" else data["y"]
    options = suited(method, family=family, frequency="f", folds="fold")
    assert_agrees(
        "y ~ bs(a, df=4) + scale(b) + C(g, contr.treatment('r'))",
        data,
        cut(data, 0, 1, 7000, 7000, 21_000),
        **options,
    )


@pytest.mark.parametrize("bounds", [(), (5, 12_000, 12_001)])
def test_insurance_with_separation(cluster, bounds):
    rng, rows = np.random.default_rng(0), 24_000
    data = pd.DataFrame(
        {
            "zone": np.minimum(rng.geometric(0.35, rows), 19),
            "car": rng.choice(list("abcdef"), rows),
            "age": rng.uniform(18, 85, rows),
            "years": rng.uniform(0, 1, rows).round(2),
        }
    )
    data["y"] = rng.poisson(0.1 * data["years"] * np.exp(0.1 * data["zone"] - 0.01 * data["age"]))
    data = data.sort_values("zone", ignore_index=True)
    # Unless age is kept, each candidate with it ties exactly with one that has its double instead.
    formula = "y ~ C(zone) + car + age + I(2 * age)"
    found = assert_agrees(formula, data, cut(data, *bounds), exposure="years", keep=["age"])
    assert len(found.separated)


def test_heavy_screening_picks_cv_on_the_local_scheduler():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(120, 20))).add_prefix("x")
    data = data.assign(y=rng.poisson(np.exp(0.5 * data["x3"])), fold=np.arange(120) % 3)
    assert assert_agrees("y ~ .", data, cut(data, 50), folds="fold").method == "cv"
    drawn = [modelavg.fit("y ~ . - fold", cut(data, bound)).coef for bound in (20, 77)]
    assert_allclose(*drawn, atol=1e-6)


def test_a_table_too_large_to_keep_is_read_again_for_each_pass(monkeypatch):
    monkeypatch.setattr(partitioned, "_SHARE_KEPT", 0)
    assert_agrees("y ~ a + b + g", table(), cut(table(), 50))


@pytest.mark.parametrize(("column", "value"), [("y", -1), ("y", 0.5), ("a", np.inf), ("e", -2)])
def test_bad_data_gives_the_same_error_as_in_memory(cluster, column, value):
    data = table().astype({"y": float})
    data.loc[3, "b"], data.loc[100, column] = np.nan, value
    messages = []
    for given in (data, cut(data, 0, 40, 40, 90)):
        with pytest.raises(modelavg.InputError, match="row 100") as caught:
            modelavg.fit("y ~ a + b", given, exposure="e", method="kl")
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_row_is_named_rightly_whatever_the_columns_are_called():
    data = table().rename(columns={"a": "seats in row 3"})
    data.loc[100, "seats in row 3"] = np.inf
    with pytest.raises(modelavg.InputError, match="'seats in row 3' is inf in row 100") as caught:
        modelavg.fit("y ~ `seats in row 3`", cut(data, 40, 90))
    assert caught.value.row == 100


@pytest.mark.parametrize("kept", [True, False])
def test_rows_that_move_between_passes_give_the_same_fit_or_a_refusal(monkeypatch, kept):
    data, seeds = table(), itertools.count()

    def shuffled(part):
        return part.sample(frac=1, random_state=next(seeds))

    moving = cut(data, 50).map_partitions(shuffled, meta=data[:0])
    if kept:
        assert_agrees("y ~ a + b + g", data, moving)
        return
    monkeypatch.setattr(partitioned, "_SHARE_KEPT", 0)
    with pytest.raises(modelavg.InputError, match=r"their order, change.*to_parquet"):
        modelavg.fit("y ~ a + b + g", moving, method="cv")


def test_a_worker_with_another_version_is_refused(cluster):
    def pretend(version):
        from modelavg import _core

        _core.__version__ = version

    cluster.run(pretend, "0.0.7")
    try:
        with pytest.raises(modelavg.InputError, match=rf"0\.0\.7.*{modelavg.__version__}"):
            modelavg.fit("y ~ a", cut(table(), 50))
    finally:
        cluster.run(pretend, modelavg.__version__)


def test_whole_numbers_as_names_and_amounts_as_response():
    data = table()[["y", "a"]].assign(y=lambda d: d["y"] / 700).set_axis([0, 1], axis=1)
    assert assert_agrees("`0` ~ `1`", data, cut(data, 50)).method == "opt-aic"


def unreadable():
    return dd.from_delayed([dask.delayed(pytest.fail)("the table was read")], meta=table()[:0])


@pytest.mark.parametrize(
    "options",
    [
        {"method": "arm"},
        {"refit": "all"},
        {"family": "cox", "event": "e"},
        {"exposure": np.ones(120)},
    ],
)
def test_what_does_not_run_on_dask_is_refused_before_any_work(options):
    with pytest.raises(modelavg.InputError, match="Dask"):
        modelavg.fit("y ~ a", unreadable(), **options)


def test_predictions_are_lazy_and_nothing_collects_the_table(cluster):
    found = modelavg.fit("y ~ a + g", cut(table(), 50), exposure="e")
    assert isinstance(found.predict(unreadable()), dd.Series)
    assert found.predict(cut(table(), 30)).compute().equals(found.predict(table()))
    assert (
        found.predict(cut(table(), 30), interval=0.9)
        .compute()
        .equals(found.predict(table(), interval=0.9))
    )
    for refused in (
        found.bootstrap,
        found.plot.rootogram,
        lambda: modelavg.compare("y ~ a", unreadable()),
    ):
        with pytest.raises(modelavg.InputError, match="Dask"):
            refused()


def test_the_command_line_takes_a_folder_or_a_glob(client, tmp_path, capsys, monkeypatch):
    cut(table(), 50).to_parquet(tmp_path / "parts")
    monkeypatch.setattr("modelavg.cli.files.tables._CLIENTS", opened := [])
    for source in (["parts"], ["parts/*.parquet", "--scheduler", client.scheduler.address]):
        assert main(["fit", str(tmp_path / source[0]), "y ~ a + g", "--json", *source[1:]]) == 0
        assert json.loads(capsys.readouterr().out)["coef"] == pytest.approx(
            modelavg.fit("y ~ a + g", table()).coef.to_dict(), abs=1e-6
        )
    opened.pop().close()


@pytest.mark.skipif(os.name != "posix", reason="kills a process")
def test_killing_a_worker_changes_nothing(cluster, monkeypatch):
    split, ask, asked = cut(table(rows=30_000), 5000, 11_000, 20_000), partitioned._ask, []
    expected, victim = (
        modelavg.fit("y ~ a + b + g", split),
        next(iter(cluster.run(os.getpid).values())),
    )

    def ask_and_kill(*arguments):
        asked.append(None)
        if len(asked) == 6:
            os.kill(victim, signal.SIGKILL)
        return ask(*arguments)

    monkeypatch.setattr(partitioned, "_ask", ask_and_kill)
    assert modelavg.fit("y ~ a + b + g", split).coef.equals(expected.coef)
    assert len(asked) > 6


def test_many_small_levels_spread_over_partitions(cluster):
    data = many_levels(rows=3000)
    assert_agrees("y ~ a + g + h", data, cut(data, 700, 1900), method="kl")


@pytest.mark.parametrize("method", ["auto", "saic", "jackknife"])
def test_fixed_effects(method):
    data = panel().assign(half=lambda d: d["firm"] % 2, firm=lambda d: d["firm"].map("f{}".format))
    assert_agrees("y ~ a + b | firm + half:year", data, cut(data, 40, 200), method=method)


@pytest.mark.parametrize("formula", ["y ~ a + b", "y ~ a + b | firm"])
def test_clusters(formula):
    data = panel()
    assert_agrees(formula, data, cut(data, 40, 200), cluster=["firm", "year"])
    options = {"method": "cv", "cluster": ["firm"]}
    by_label = [
        modelavg.fit(formula.replace("firm", "year"), cut(rows, 99), **options)
        for rows in (data, data[::-1])
    ]
    np.testing.assert_allclose(by_label[0].coef, by_label[1].coef, atol=1e-5)
    with pytest.raises(modelavg.InputError, match="Pass cluster='c' to fit"):
        by_label[0].conf_int(cluster="c")
