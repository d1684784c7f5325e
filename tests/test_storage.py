"""Saved and pickled fits."""

import json
import pickle
import subprocess
import sys

import modelavg
import numpy as np
import pandas as pd
import pytest
import released
from designs import methods_of, suited, table
from modelavg import InputError, fit
from modelavg.data.functions import ELEMENTWISE
from modelavg.likelihoods import FAMILIES
from modelavg.storage import _checksum
from released import SAVED

TERMS = [
    *(
        f"{name}({', '.join(['e', '0.9', '1.5'][:arity])})"
        for name, (arity, _) in ELEMENTWISE.items()
    ),
    "bs(a, df=5)",
    "cr(a, df=4, constraints='center')",
    "cc(a, df=3)",
    "poly(a, 3)",
    "scale(a)",
    "center(a)",
    "standardize(a)",
    "C(g, contr.treatment('q'))",
    "C(a > 0) * g",
    "Q('a') + offset(log(e))",
]
PREDICT = """
import sys, pathlib, numpy, pandas, modelavg
folder = pathlib.Path(sys.argv[1])
data = pandas.read_pickle(folder / "data.pkl")
found = {p.stem: modelavg.load(p).predict(data) for p in folder.glob("*.json")}
numpy.savez(folder / "found.npz", **found)
"""


def test_a_new_process_predicts_bit_for_bit(tmp_path):
    fits = [fit(f"y ~ {term}", table(), method="full", offset="b") for term in TERMS]
    fits += [
        fit(
            "y ~ a + b + g",
            table(family),
            family=family,
            **suited(name, focus="a"),
            **({"event": "event"} if family == "cox" else {}),
        )
        for family in FAMILIES
        for name in methods_of(family)
    ]
    data = table()[::3]
    data.to_pickle(tmp_path / "data.pkl")
    for number, found in enumerate(fits):
        found.save(tmp_path / f"{number}.json")
        assert str(modelavg.load(tmp_path / f"{number}.json").summary()) == str(found.summary())
    subprocess.run([sys.executable, "-c", PREDICT, tmp_path], check=True)
    loaded = np.load(tmp_path / "found.npz")
    for number, found in enumerate(fits):
        assert np.array_equal(loaded[str(number)], found.predict(data))


@pytest.fixture
def saved(tmp_path):
    data = table()
    data.loc[data["g"] == "q", "y"] = 0
    found = fit("y ~ a + I(2 * a) + b + g", data, exposure="e")
    found.save(tmp_path / "fit.json")
    return data, found, tmp_path / "fit.json"


def test_loaded_and_unpickled_fits_are_whole_but_for_the_rows(saved):
    data, found, path = saved
    for copy in (modelavg.load(path), pickle.loads(pickle.dumps(found))):
        assert copy.conf_int().equals(found.conf_int())
        assert copy.model_table().equals(found.model_table())
        assert copy.predict(data, interval=0.9).equals(found.predict(data, interval=0.9))
        assert list(copy.separated) == list(found.separated)
        assert not copy.weights.flags.writeable
        for needs_rows in (
            copy.bootstrap,
            copy.plot.rootogram,
            lambda copy=copy: copy.reweight("aic"),
        ):
            with pytest.raises(InputError, match="training rows"):
                needs_rows()
    assert not any(
        repr(value)[:12] in path.read_text()
        for value in data[["a", "b", "e"]].to_numpy().ravel().tolist()
    )


@pytest.mark.parametrize("factors", [None, [1]])
def test_fits_from_arrays(tmp_path, factors):
    x = np.column_stack([table()["a"], np.arange(120) % 6])
    found = modelavg.fit_arrays(x, table()["y"], factors=factors)
    found.save(tmp_path / "fit.json")
    assert np.array_equal(modelavg.load(tmp_path / "fit.json").predict(x), found.predict(x))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "truncated"),
        (lambda text: text.replace('"format": 2', '"format": 3'), "upgrade"),
        (lambda text: text.replace('"rows": 120', '"rows": 121'), "edited"),
        (lambda text: "[1]", "not a fit"),
    ],
)
def test_damaged_files(saved, damage, message):
    saved[2].write_text(damage(saved[2].read_text()))
    with pytest.raises(InputError, match=message):
        modelavg.load(saved[2])


def test_a_forged_formula_runs_no_code(saved, tmp_path):
    data, _, path = saved
    forged = json.loads(path.read_text().replace("I(2 * a)", f"open('{tmp_path / 'ran'}', 'w')"))
    path.write_text(json.dumps(forged | {"sha256": _checksum(forged["fit"])}))
    with pytest.raises(InputError, match="Unknown function 'open'"):
        modelavg.load(path).predict(data)
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    data, found, path = saved
    before = path.read_bytes()
    with pytest.raises(InputError, match="'cube'"):
        fit("y ~ cube(a)", data, functions={"cube": lambda x: x**3}).save(path)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        found.reweight("aic").save(path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, before)]


def assert_released_answers(found, name):
    expected = json.loads((SAVED / "answers.json").read_text())[name]
    assert found["names"] == expected["names"]
    added = ("Exposure", "Offset")
    assert {k: fact for k, fact in found["facts"].items() if k not in added} == expected["facts"]
    assert found["numbers"].keys() == expected["numbers"].keys()
    for part, numbers in expected["numbers"].items():
        np.testing.assert_allclose(found["numbers"][part], numbers, rtol=1e-11, err_msg=part)


@pytest.mark.parametrize("name", released.NAMES)
def test_released_files_give_what_they_gave_and_can_be_saved_again(name, tmp_path):
    assert_released_answers(released.answers_of_file(name), name)
    modelavg.load(SAVED / f"{name}.json").save(tmp_path / "again.json")
    again = modelavg.load(tmp_path / "again.json")
    assert_released_answers(released.answers(again, released.new_rows(name)), name)


@pytest.mark.parametrize("family", ["poisson", "gaussian", "binomial", "cox"])
def test_released_files_predict_what_the_fits_did_before_they_were_saved(family):
    rows, name = pd.read_csv(SAVED / "rows.csv"), f"format-1-{family}"
    found = modelavg.load(SAVED / f"{name}.json")
    np.testing.assert_allclose(found.predict(rows), rows[name], rtol=1e-12)
