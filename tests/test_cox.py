"""Cox regression against statsmodels. MuMIn's figures are checked with the other criteria."""

import modelavg
import numpy as np
import pytest
from designs import matrix, table
from modelavg import EstimationError, InputError, fit
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg

FORMULA = "y ~ a + b + g"


def cox(formula, data, **options):
    return fit(formula, data, **{"family": "cox", "event": "event", **options})


@pytest.fixture
def data():
    """With heavy ties, three strata and delayed entry."""
    data = table("cox", 300)
    time = np.ceil(5 * data["y"]) + 1
    return data.assign(
        y=time,
        s=np.resize(list("uvw"), 300),
        k=np.arange(300) % 7,
        start=np.floor(time * (data["e"] - 0.5) / 2) - 0.5,
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"strata": "s"}, {"entry": "start"}, {"strata": "s", "entry": "start", "offset": "e"}],
)
def test_one_candidate_matches_statsmodels(data, options):
    x = np.column_stack([matrix(data)[0][:, 1:], data["k"].to_numpy()[:, None] == np.arange(1, 7)])
    columns = {option: data[name].to_numpy() for option, name in options.items()}
    if "entry" in columns:
        columns["entry"] = columns["entry"].clip(0)
    expected = PHReg(
        data["y"].to_numpy(), x, data["event"].to_numpy(), ties="efron", **columns
    ).fit(tol=1e-12)
    found = cox(FORMULA + " + C(k)", data, method="full", **options)
    assert_allclose(found.coef, expected.params, atol=1e-7)
    assert_allclose(found.conf_int(method="buckland")["se"], expected.bse, rtol=1e-6)
    assert found.criterion == pytest.approx(-expected.llf)


def test_the_sandwich_sums_the_derivatives_in_each_rows_frequency():
    data = table("cox", 60).assign(
        y=lambda d: d["y"] + np.arange(60) * 1e-5, site=np.arange(60) % 20, s=np.arange(60) % 2
    )
    x, time, event = data[["a", "b"]].to_numpy(), data["y"].to_numpy(), data["event"].to_numpy()
    found = cox("y ~ a + b", data, method="full", strata="s")
    at_risk = (time >= time[:, None]) & (data["s"].to_numpy() == data["s"].to_numpy()[:, None])

    def score(weights):
        risk = at_risk * weights * np.exp(x @ found.coef)
        return (weights * event) @ (x - risk @ x / risk.sum(axis=1, keepdims=True))

    sums = np.array(
        [score(1 + 1e-30j * (data["site"] == site).to_numpy()).imag / 1e-30 for site in range(20)]
    )
    inverse = PHReg(time, x, event, strata=data["s"].to_numpy()).fit().cov_params()
    expected = np.maximum(
        (inverse @ sums.T @ sums @ inverse).diagonal() * 20 / 19, inverse.diagonal()
    )
    assert_allclose(found.conf_int(cluster="site")["se"], np.sqrt(expected), rtol=1e-5)


def test_survival_curves_average_each_candidates_breslow_hazard(data, tmp_path):
    found = cox(FORMULA, data, strata="s", entry="start")
    x, times, logs = matrix(data)[0][:, 1:], np.array([3.0, 4.5, 7.0]), np.zeros((3, 5))
    for weight, beta in zip(found.weights, found.candidate_coefs().to_numpy(), strict=True):
        for row in range(5):
            own = data.assign(risk=np.exp(x @ beta))[data["s"] == data["s"][row]]
            events = own["y"][own["event"]].to_numpy()
            steps = [1 / own["risk"][(own["start"] < t) & (t <= own["y"])].sum() for t in events]
            logs[:, row] += weight * (np.log((events <= times[:, None]) @ steps) + x[row] @ beta)
    assert_allclose(found.predict_survival(data[:5], times), np.exp(-np.exp(logs)), rtol=1e-9)
    assert_allclose(found.predict(data), np.exp((x - x.mean(axis=0)) @ found.coef))
    assert (found.predict_survival(data[:5], [0]) == 1).all(axis=None)
    found.save(tmp_path / "fit.json")
    loaded = modelavg.load(tmp_path / "fit.json")
    assert loaded.predict_survival(data).equals(found.predict_survival(data))
    assert loaded.conf_int().equals(found.conf_int())
    assert len(loaded.plot.survival(data[:3]).lines) == 3
    with pytest.raises(InputError, match="level 'x'"):
        found.predict_survival(data.assign(s="x"))


def test_resampling_screening_and_plots(data):
    found = cox(FORMULA, data, candidates="nested")
    assert found.models[1] == ("a",)
    result = found.bootstrap(3)
    fresh = cox(
        FORMULA, data.loc[data.index.repeat(result.frequency(0).astype(int))], candidates="nested"
    )
    assert_allclose(result.draws.iloc[0], fresh.coef, atol=1e-7)
    assert len(found.plot.coefficients().get_yticks()) == 4
    assert np.isfinite(
        modelavg.compare(FORMULA, data, family="cox", event="event", splits=3).losses
    ).all(axis=None)


def test_a_column_constant_within_strata_is_aliased(data):
    found = cox("y ~ a + z", data.assign(z=0.3 * (data["s"] == "u")), strata="s")
    assert found.aliased == ("z",)
    assert found.coef["z"] == 0


@pytest.mark.parametrize(
    "column", [lambda d: 1.0 * (~d["event"] & (d["k"] == 0)), lambda d: -d["y"]]
)
def test_a_monotone_likelihood_is_named(data, column):
    data = data.assign(y=data["y"] + np.arange(300) / 400)
    with pytest.raises(EstimationError, match=r"monotone in .*'z'"):
        cox("y ~ a + z", data.assign(z=column(data)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": None}, "needs event="),
        ({"event": "k"}, "event is 2 in row 2"),
        ({"entry": "y"}, "before the row's time"),
        ({"event": np.zeros(300)}, "zero in every row"),
        ({"method": "jackknife"}, "These do: 'saic'"),
        ({"family": "poisson"}, "for the cox family"),
        ({"frequency": "e"}, "whole frequencies"),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        cox(FORMULA, data, **options)
