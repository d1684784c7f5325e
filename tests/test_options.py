"""An option has its effect, or is refused."""

import modelavg
import numpy as np
import pytest
from designs import table
from modelavg import InputError, fit
from modelavg.candidates import Subsets
from numpy.testing import assert_allclose

FORMULA = "y ~ a + b + g"


@pytest.fixture
def data():
    return table().assign(site=np.arange(120) % 6)


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("auto", {"focus": "a"}),
        ("kl", {"folds": "site"}),
        ("saic", {"refit": "all"}),
        ("jackknife", {"dispersion": 20}),
        ("cv", {"dispersion": "pearson"}),
        ("wals", {"candidates": [["a"], ["b"]]}),
        ("full", {"candidates": "nested"}),
    ],
)
def test_an_option_that_the_method_does_not_use_is_refused(data, method, option):
    with pytest.raises(InputError, match=f"{next(iter(option))}= has no effect"):
        fit(FORMULA, data, method=method, **option)


def test_defaults_and_inherited_or_shared_options_pass(data):
    plain = fit(FORMULA, data, method="full", candidates="auto", refit="auto", seed=3, threads=1)
    parent = fit(FORMULA, data, method="arm", folds="site", dispersion=2, candidates="all")
    child = parent.reweight("full")
    assert child.coef.equals(plain.coef)
    assert "Penalty scaled by" not in child.summary()
    with pytest.raises(InputError, match="focus= has no effect"):
        parent.reweight("saic", focus="a")
    shared = modelavg.compare(FORMULA, data, ["sfic", "full"], focus="a", splits=2)
    assert shared.losses.shape == (2, 2)
    with pytest.raises(InputError, match="focus= has no effect"):
        modelavg.compare(FORMULA, data, ["saic", "full"], focus="a", splits=2)


def test_folds_under_auto_mean_cross_validation(data):
    found = fit(FORMULA, data, folds="site")
    assert found.method == "cv"
    assert np.array_equal(found.weights, fit(FORMULA, data, method="cv", folds="site").weights)
    with pytest.raises(InputError, match="out of method_options"):
        fit(FORMULA, data, method="cv", folds="site", method_options={"folds": 3})


def test_clusters_without_an_interval_are_refused(data):
    with pytest.raises(InputError, match="interval="):
        fit(FORMULA, data).predict(data, cluster="site")


def test_a_list_names_columns(data):
    found = fit(FORMULA, data, exposure=["e"])
    assert found.predict(data).equals(fit(FORMULA, data, exposure="e").predict(data))
    assert found.conf_int(cluster=["site"]).equals(found.conf_int(cluster="site"))
    assert found.conf_int(cluster=list(data["g"])).equals(found.conf_int(cluster="g"))


@pytest.mark.parametrize("real", [np.float64, np.float32, np.int64, np.array])
def test_numpy_scalars_are_numbers(data, real, tmp_path):
    whole = np.int32
    given = {"candidates": Subsets(whole(1), whole(2)), "seed": whole(1), "threads": whole(1)}
    fit(FORMULA, data, dispersion=real(2), **given).save(tmp_path / "fit.json")
    found = modelavg.load(tmp_path / "fit.json")
    assert found.coef.equals(fit(FORMULA, data, dispersion=2, candidates=Subsets(1, 2)).coef)
    assert found.predict(data, interval=np.True_).equals(found.predict(data, interval=0.95))
    assert_allclose(found.conf_int(np.float32(0.75)), found.conf_int(0.75))
    assert len(found.summary(top=whole(1), max_rows=whole(2)).models) == 1
    assert (
        len(modelavg.compare("y ~ a", data, splits=whole(2), train_size=np.float32(0.5)).best) == 2
    )


@pytest.mark.parametrize("method", ["saic", "kl", "jackknife"])
def test_reweighting_changes_nothing_in_its_parent(data, method):
    parent, twin = (fit(FORMULA, data, method=method) for _ in range(2))
    for other in ("kl", "jackknife", "sbic", "auto"):
        parent.reweight(other)
    parent.reweight("kl", dispersion=5)
    assert parent.candidate_coefs().equals(twin.candidate_coefs())
    assert parent.conf_int(method="revised").equals(twin.conf_int(method="revised"))
    assert parent.reweight("kl").coef.equals(fit(FORMULA, data, method=method).reweight("kl").coef)


def test_functions_must_be_given_by_name():
    with pytest.raises(modelavg.InputError, match="functions must be a dict"):
        modelavg.fit("y ~ a", table(), functions=np.cbrt)
