"""Cox regression against statsmodels. MuMIn's figures are checked with the other criteria."""

import literal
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


def test_a_monotone_likelihood_is_named(data):
    data = data.assign(y=data["y"] + np.arange(300) / 400)
    with pytest.raises(EstimationError, match=r"monotone in .*'z'"):
        cox("y ~ a + z", data.assign(z=-data["y"]))


@pytest.mark.parametrize("options", [{}, {"strata": "s", "entry": "start"}])
@pytest.mark.parametrize("level", ["a", "z"])
@pytest.mark.parametrize("factor", ["g", "k"])
def test_a_level_without_events_is_completed_and_named(data, options, level, factor):
    empty = ~data["event"] & (data["b"] > 0.5)
    data["h"] = ("m" + data[factor].astype(str)).mask(empty, level)
    found = cox("y ~ a + h", data, method="full", **options)
    limit = cox("y ~ a + h", data[~empty], method="full", **options)
    assert found.coef["a"] == pytest.approx(limit.coef["a"], abs=1e-7)
    assert "separated along h" in found.summary()
    assert set(found.separated) <= set(np.flatnonzero(empty))
    hazards = found.predict(data.assign(a=0))
    assert 0 < hazards[empty].max() < 0.2 * hazards[~empty].min()
    limits = found.conf_int()
    assert np.isfinite(limits.loc["a"]).all()
    assert np.isinf(limits["lower" if level == "z" else "upper"].iloc[-1])
    assert np.isfinite(cox("y ~ a + h", data, **options).bootstrap(5).draws).all(axis=None)


@pytest.mark.parametrize("extreme", [999, 1e5])
def test_one_extreme_value_still_has_its_maximum(extreme):
    data = table("cox", 400).assign(y=lambda d: d["y"] + 1)
    rest = cox("y ~ a", data[1:], method="full")
    data.loc[0, ["y", "event", "a"]] = 0.5, True, extreme
    found = cox("y ~ a", data, method="full")
    assert found.coef["a"] == pytest.approx(rest.coef["a"], rel=1e-5)
    assert_allclose(
        found.predict_survival(data[1:4], [2]), rest.predict_survival(data[1:4], [2]), rtol=1e-5
    )


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize("span", [1, 40, 300])
def test_errors_are_efrons_own_however_far_the_risks_span(span, delayed):
    """The rows that fail at the first time have risks far above the others'."""
    data = table("cox", 900).assign(y=lambda d: np.ceil(5 * d["y"]) + 2, s=np.arange(900) % 2)
    data = data.assign(y=data["y"].mask(data.index < 30, 2), site=np.arange(900))
    data["a"] += span * (data["y"] == 2) * data["event"]
    data["start"] = np.where(data["y"] == 2, 1.5, 0) if delayed else 0
    # Three copies in each site lift the sandwich well above its floor.
    data = data.iloc[np.tile(np.arange(900), 3)]
    found = cox("y ~ a + b", data, strata="s", entry="start", method="full")
    x, time, event, strata, entry = (
        data[k].to_numpy() for k in (["a", "b"], "y", "event", "s", "start")
    )
    information, scores = literal.cox_parts(x, time, event, found.coef.to_numpy(), strata, entry)
    influence = scores @ np.linalg.inv(information)
    assert_allclose(influence.sum(axis=0), 0, atol=1e-7)
    sums = influence.reshape(3, 900, 2).sum(axis=0)
    expected = np.sqrt((sums**2).sum(axis=0) * 900 / 899)
    assert found.conf_int(cluster="site")["se"]["b"] == pytest.approx(expected[1], rel=1e-6)


def test_times_equal_but_for_rounding_are_tied(data):
    age = (40 + 20 * data["e"]).round(1)
    elapsed = (age + data["y"] / 10) - age
    assert elapsed.nunique() > data["y"].nunique()
    assert_allclose(cox(FORMULA, data.assign(y=elapsed)).coef, cox(FORMULA, data).coef, atol=1e-9)
    stamped = data.assign(y=1.7e9 + data["y"], start=1.7e9)
    assert_allclose(cox(FORMULA, stamped, entry="start").coef, cox(FORMULA, data).coef, atol=1e-9)


def test_a_censored_row_of_no_length_is_dropped_and_counted(data):
    empty = ~data["event"] & (data["k"] == 0)
    found = cox(FORMULA, data.assign(start=data["start"].mask(empty, data["y"])), entry="start")
    assert found.dropped == {"no time at risk": empty.sum()}
    assert_allclose(found.coef, cox(FORMULA, data[~empty], entry="start").coef)


def test_a_formula_may_say_that_there_is_no_intercept(data):
    assert cox("y ~ 0 + a + g", data).coef.equals(cox("y ~ a + g", data).coef)


def test_strata_of_several_columns_are_their_combinations(data, tmp_path):
    cox("y ~ . - start", data[["y", "a", "s", "g", "start", "event"]], strata=["s", "g"]).save(
        tmp_path / "f"
    )
    found, joined = modelavg.load(tmp_path / "f"), data.assign(both=data["s"] + data["g"])
    expected = cox("y ~ a", joined, strata="both")
    assert_allclose(found.coef, expected.coef)
    assert_allclose(found.predict_survival(data[:2]), expected.predict_survival(joined[:2]))


def test_dates_are_times_given_an_entry(data):
    day = np.timedelta64(24, "h")
    dated = data.assign(
        y=np.datetime64("2020-03-01") + data["y"] * day, start=np.datetime64("2020-03-01")
    )
    assert_allclose(cox(FORMULA, dated, entry="start").coef, cox(FORMULA, data).coef)
    assert_allclose(cox(FORMULA, data.assign(y=data["y"] * day)).coef, cox(FORMULA, data).coef)
    with pytest.raises(InputError, match="is a date"):
        cox(FORMULA, dated)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"event": None}, "needs event="),
        ({"event": "k"}, "event is 2 in row 2"),
        ({"entry": "y"}, "before the row's time"),
        ({"event": np.zeros(300)}, "zero in every row"),
        ({"method": "jackknife"}, "These do: 'saic'"),
        ({"family": "poisson"}, "for the cox family"),
        ({"frequency": "e"}, "use weights="),
    ],
)
def test_bad_input(data, options, message):
    with pytest.raises(InputError, match=message):
        cox(FORMULA, data, **options)
