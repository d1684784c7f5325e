"""The command line."""

import io
import json
import subprocess
import sys

import modelavg
import numpy as np
import pandas as pd
import pytest
from designs import table
from modelavg.cli import main

FORMULA = "y ~ a + b + g"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table().to_csv("clean.csv", index=False)

    def run(*arguments, status=0):
        assert main(list(arguments)) == status
        out, err = capsys.readouterr()
        assert "Traceback" not in err
        return err if status else out

    return run


@pytest.mark.parametrize(
    ("name", "write", "options"),
    [
        ("t.tsv", lambda d, p: d.to_csv(p, sep="\t", index=False), []),
        ("t.parquet", lambda d, p: d.to_parquet(p), []),
        ("t.xlsx", lambda d, p: d.to_excel(p, index=False, startrow=2), ["--skip-rows", "2"]),
        ("t.dta", lambda d, p: d.to_stata(p, write_index=False), []),
        (
            "t.csv",
            lambda d, p: d.to_csv(p, sep=";", decimal=",", encoding="utf-16", index=False),
            ["--sep", ";", "--decimal", ",", "--encoding", "utf-16"],
        ),
        (
            "t.csv",
            lambda d, p: pd.concat([d, d[:1].assign(a=-999)]).to_csv(p, encoding="utf-8-sig"),
            ["--na", "-999"],
        ),
    ],
)
def test_every_format_gives_the_librarys_fit(run, name, write, options):
    write(table(), name)
    expected = modelavg.fit(FORMULA, table(), exposure="e", keep=["b"]).coef.to_dict()
    assert json.loads(
        run("fit", name, FORMULA, "--exposure", "e", "--keep", "b", "--json", *options)
    )["coef"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("edit", "remedy"),
    [
        (lambda t: t.replace(",", ":"), "--sep"),
        (lambda t: t + "?,1,p,1,1\n", "--na"),
        (lambda t: t + "1,1,Total,1,300\n", "--skip-footer"),
        (lambda t: t.replace("a,b,g,e", "a,b,g,a"), "twice"),
        (lambda t: t.replace("q", "é"), "--encoding"),
        (lambda t: "", "Cannot read"),
    ],
)
def test_ambiguous_files_are_refused_with_the_remedy(run, tmp_path, edit, remedy):
    (tmp_path / "t.csv").write_text(edit((tmp_path / "clean.csv").read_text()), encoding="cp1252")
    assert remedy in run("fit", "t.csv", FORMULA, status=1)


def test_save_summary_and_predict(run):
    printed = run("fit", "clean.csv", FORMULA, "--exposure", "e", "--save", "fit.json")
    assert run("summary", "fit.json") == printed
    names = ["=1+1", "+x", "-x", "@x", "\t=x", "007", "a;=b"]
    table()[:7].assign(**{"=name": names}).to_csv("new.csv", index=False)
    found = pd.read_csv(
        io.StringIO(run("predict", "fit.json", "new.csv", "--copy", "=name", "--interval", "0.9"))
    )
    assert list(found["'=name"]) == ["'=1+1", "'+x", "'-x", "'@x", "'=x", "007", "a;=b"]
    np.testing.assert_allclose(
        found.iloc[:, 1:], modelavg.load("fit.json").predict(table()[:7], interval=0.9)
    )


def test_no_output_overwrites_an_input(run, tmp_path):
    run("fit", "clean.csv", FORMULA, "--save", "fit.json")
    (tmp_path / "link.csv").symlink_to("clean.csv")
    assert "overwritten" in run("fit", "clean.csv", FORMULA, "--save", "link.csv", status=1)
    for output in ("./clean.csv", "fit.json"):
        assert "overwritten" in run("predict", "fit.json", "clean.csv", "-o", output, status=1)


def test_compare(run):
    found = json.loads(
        run("compare", "clean.csv", FORMULA, "--methods", "kl,aic", "--splits", "4", "--json")
    )
    assert found["mean"] == pytest.approx(
        modelavg.compare(FORMULA, table(), ["kl", "aic"], splits=4).table["mean"].to_dict()
    )


def test_errors_are_one_message(run):
    assert "missing.csv" in run("fit", "missing.csv", FORMULA, status=1)
    assert "not a saved fit" in run("summary", "clean.csv", status=1)


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "modelavg", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "predict" in done.stdout
    assert not any(name in done.stderr for name in ("numpy", "pandas", "scipy", "formulaic"))


def test_trailing_separators_shift_no_column(run, tmp_path):
    head, *rows = table().to_csv(index_label="id").splitlines()
    (tmp_path / "t.csv").write_text("\n".join([head, *(f"{row}," for row in rows)]))
    assert run("fit", "t.csv", FORMULA) == run("fit", "clean.csv", FORMULA)
    (tmp_path / "t.csv").write_text("\n".join([head, *(f"{row},7" for row in rows)]))
    assert "Cannot read" in run("fit", "t.csv", FORMULA, status=1)


def test_codes_keep_their_spelling_and_rows_their_places(run, tmp_path):
    table().assign(g=np.resize(["1.1", "1.10", "2"], 120)).to_csv("t.csv", index=False)
    assert "--text g" in run("fit", "t.csv", "y ~ C(g)", status=1)
    run("fit", "t.csv", "y ~ C(g)", "--text", "g", "--method", "full", "--save", "fit.json")
    (tmp_path / "new.csv").write_text("g \n1.10\n\n1.1\n")
    found = pd.read_csv(
        io.StringIO(run("predict", "fit.json", "new.csv", "--copy", "g")), dtype={"g": str}
    )
    means = table().groupby(np.arange(120) % 3)["y"].mean()
    assert list(found["g"].fillna("")) == ["1.10", "", "1.1"]
    np.testing.assert_allclose(found["mean"], [means[1], np.nan, means[0]])
