"""One table gives one fit, whichever library it arrives in."""

import datetime

import dask.dataframe as dd
import modelavg
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from designs import table
from modelavg import InputError, fit, fit_arrays
from numpy.testing import assert_allclose

LIBRARIES = {
    "pandas": lambda d: d,
    "arrow": pa.Table.from_pandas,
    "arrow types": lambda d: pa.Table.from_pandas(d).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.from_pandas,
    "dict of arrow": lambda d: {name: pa.array(column) for name, column in d.items()},
    "dask": lambda d: dd.from_pandas(d, npartitions=3),
}
GRADES = ["poor", "good"]


@pytest.fixture
def data():
    return table("binomial", 200)


def logit(formula, data):
    return fit(formula, data, family="binomial", method="full")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_declared_order_stands(data, library):
    expected = logit("y ~ a + C(g, levels=['r', 'p', 'q'])", data)
    orders = {"y": GRADES, "g": list("rpq")}
    data["y"] = np.array(GRADES)[data["y"]]
    if library == "polars":
        given = pl.from_pandas(data).cast({name: pl.Enum(own) for name, own in orders.items()})
    else:
        types = {name: pd.CategoricalDtype(own, ordered=True) for name, own in orders.items()}
        given = LIBRARIES[library](data.astype(types))
    found = logit("y ~ a + g", given)
    assert (found.success, found.levels["g"]) == ("good", list("rpq"))
    assert_allclose(found.coef, expected.coef)


@pytest.mark.parametrize(
    "column",
    [
        lambda y: pd.Categorical(y, GRADES),
        lambda y: pd.CategoricalIndex(y, GRADES),
        lambda y: pl.Series(y, dtype=pl.Enum(GRADES)),
        lambda y: pa.array(pd.Categorical(y, GRADES, ordered=True)),
    ],
)
def test_a_bare_column_keeps_its_declared_order(data, column):
    y = column([GRADES[k] for k in data["y"]])
    found = fit_arrays(data[["a"]], y, family="binomial", method="full")
    assert_allclose(found.coef, logit("y ~ a", data).coef)


@pytest.mark.parametrize(
    "convert",
    [
        lambda d: dd.from_pandas(d, npartitions=4).astype({"y": "category", "g": "category"}),
        lambda d: pl.from_pandas(d).cast({"y": pl.Categorical, "g": pl.Categorical}),
        lambda d: pa.table(
            {k: pa.array(c).dictionary_encode() if k in "yg" else c for k, c in d.items()}
        ),
    ],
)
def test_labels_are_sorted_where_no_order_is_declared(data, convert):
    expected = logit("y ~ a + g", data)
    data = data.sort_values(["y", "g"], ascending=False, ignore_index=True)
    found = logit("y ~ a + g", convert(data.assign(y=np.array(["no", "yes"])[data["y"]])))
    assert_allclose(found.coef, expected.coef)


@pytest.mark.parametrize("dtype", [object, "category"])
def test_case_plays_no_part_in_which_label_is_the_success(data, dtype):
    found = logit("y ~ a", data.assign(y=data["y"].map({0: "no", 1: "Yes"}).astype(dtype)))
    assert found.coef.equals(logit("y ~ a", data).coef)
    resampled = found.bootstrap(3)
    labels = [found.plot.coefficients().get_xlabel(), resampled.plot().get_xlabel()]
    assert all("Yes" in str(shown) for shown in [found, found.summary(), resampled, *labels])


def test_unusual_types_of_numbers(data):
    data["k"] = np.arange(200) % 4
    expected = logit("y ~ a + C(k)", data)
    sparse = data.astype({"y": pd.SparseDtype(int, 0), "k": pd.SparseDtype(int, 0)})
    wide = pl.from_pandas(data).cast({"k": pl.Int128, "y": pl.UInt8})
    for given in (sparse, wide):
        assert logit("y ~ a + C(k)", given).coef.equals(expected.coef)
    decimal = pl.from_pandas(data).cast({"a": pl.Decimal(20, 12)})
    assert_allclose(logit("y ~ a + C(k)", decimal).coef, expected.coef)
    for nothing in (pl.DataFrame({"a": [None], "k": [1]}), pa.table({"a": [None], "k": [None]})):
        assert np.isnan(expected.predict(nothing)).all()


DATES = {
    **{unit: lambda c, unit=unit: c.astype(f"M8[{unit}]") for unit in ("s", "ms", "ns")},
    "objects": lambda c: c.dt.date,
    "zoned": lambda c: c.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
}


@pytest.mark.parametrize("library", ["pandas", "arrow", "arrow types", "polars"])
@pytest.mark.parametrize("kind", DATES)
def test_dates_are_days_and_a_factor_on_request(data, kind, library):
    data["days"] = 18_262 + 7 * (np.arange(200) % 5)
    data["day"] = DATES[kind](pd.to_datetime(data["days"], unit="D"))
    given, expected = LIBRARIES[library](data), logit("y ~ days", data)
    found = logit("y ~ day", given)
    assert_allclose(found.coef, expected.coef)
    since = logit("y ~ I(day - '2020-01-01')", given)
    assert_allclose(since.coef, logit("y ~ I(days - 18262)", data).coef)
    assert_allclose(found.predict({"day": datetime.date(2020, 1, 1)}), expected.predict(data[:1]))
    assert logit("y ~ C(day)", given).levels["C(day)"][:2] == ["2020-01-01", "2020-01-08"]
    assert_allclose(
        logit("y ~ I(day > '2020-01-09')", given).coef, logit("y ~ I(days > 18270)", data).coef
    )
    from_array = fit_arrays(
        LIBRARIES[library](data[["day"]]), data["y"], family="binomial", method="full"
    )
    assert_allclose(from_array.coef, expected.coef)


def test_dates_and_other_numbers_do_not_stand_in_for_each_other(data):
    dated = data.assign(a=pd.date_range("2020", periods=200))
    for fitted, new in ((data, dated), (dated, data), (dated, dated.astype({"a": str}))):
        with pytest.raises(InputError, match=r"'a' (holds|held) dates"):
            logit("y ~ a", fitted).predict(new)


def test_a_dot_leaves_out_row_labels(data, tmp_path):
    data = data[["y", "a"]].query("a > -1")
    data.to_csv(tmp_path / "t.csv")
    for given in (
        pa.Table.from_pandas(data),
        pa.Table.from_pandas(data.rename_axis("id")),
        pd.read_csv(tmp_path / "t.csv"),
        pl.read_csv(tmp_path / "t.csv"),
        data.reset_index(names="rownames"),
    ):
        assert list(logit("y ~ .", given).inclusion.index) == ["a"]


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_blank_label_is_missing(data, library):
    blank = data.assign(g=data["g"].mask(data.index < 7, "").mask(data.index == 9, " "))
    found = logit("y ~ a + g", LIBRARIES[library](blank))
    assert (found.dropped, found.missing) == ({"missing values": 8}, {"g": 8})
    assert_allclose(found.coef, logit("y ~ a + g", data.drop([*range(7), 9])).coef)


def test_a_missing_value_that_became_text_is_refused(data):
    data.loc[4, "g"] = "nan"
    for refused in (
        lambda: logit("y ~ C(g)", data),
        lambda: logit("y ~ a", data).conf_int(cluster="g"),
        lambda: modelavg.compare("y ~ a", data, family="binomial", groups=data["g"]),
    ):
        with pytest.raises(InputError, match="label 'nan' in row 4"):
            refused()
