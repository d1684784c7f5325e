"""A file as people save it gives the clean file's result, or a message that names the cause."""

import io
import json

import modelavg
import numpy as np
import pandas as pd
import polars as pl
import pytest
from designs import table
from modelavg.cli import main

FORMULA = "y ~ a + k + g"


@pytest.fixture
def data():
    return table().round(4).assign(k=np.arange(120) * 37 % 2500 + 300)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """The output of a command, or its refusal."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        status = main(list(arguments))
        out, err = capsys.readouterr()
        return err if status else out

    return run


@pytest.fixture
def fitted(run, tmp_path):
    """The JSON of the full model's fit to a file or some text, or the refusal."""

    def fitted(source, *options, formula=FORMULA):
        if "\n" in source:
            (tmp_path / "t.csv").write_text(source, encoding="utf-8", newline="")
            source = "t.csv"
        out = run("fit", source, formula, "--method", "full", "--json", *options)
        return json.loads(out) if out.startswith("{") else out

    return fitted


def coefficients(data, formula=FORMULA, **options):
    return pytest.approx(modelavg.fit(formula, data, method="full", **options).coef.to_dict())


def grouped(data, mark):
    return data.assign(k=[f"{k:,}".replace(",", mark) for k in data["k"]])


FORMS = {
    "semicolons": lambda d: d.to_csv(sep=";"),
    "tabs": lambda d: d.to_csv(sep="\t"),
    "bars": lambda d: d.to_csv(sep="|"),
    "decimal commas": lambda d: d.to_csv(sep=";", decimal=","),
    "thousands points": lambda d: grouped(d, ".").to_csv(sep=";", decimal=","),
    "thousands commas": lambda d: grouped(d, ",").to_csv(),
    "thousands spaces": lambda d: grouped(d, "\u00a0").to_csv(sep=";", decimal=","),
    "titles": lambda d: "Claims, by g\ny\n\nExported;today\n" + d.to_csv(sep=";"),
    "padded titles": lambda d: "Claims,,,,,,\n,,,,,,\n" + d.to_csv(),
    "excel's hint": lambda d: "\ufeffsep=;\r\n" + d.to_csv(sep=";", lineterminator="\r\n"),
    "capitals": lambda d: d.rename(columns=str.upper).to_csv(),
    "all quoted": lambda d: d.to_csv(quoting=1),
    "a footnote": lambda d: d.to_csv() + "\nSource: head office\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_need_no_option(data, fitted, run, form):
    text = FORMS[form](data)
    assert fitted(text, "--save", "fit.json")["coef"] == coefficients(data)
    predicted = pd.read_csv(io.StringIO(run("predict", "fit.json", "t.csv")))["mean"].dropna()
    np.testing.assert_allclose(predicted, modelavg.load("fit.json").predict(data))


def test_a_workbook_with_notes_titles_and_capitals(data, fitted):
    with pd.ExcelWriter("t.xlsx") as book:
        pd.DataFrame({"About": ["y is the number of claims"]}).to_excel(book, sheet_name="Notes")
        data.rename(columns=str.upper).to_excel(book, sheet_name="Data", startrow=3, startcol=1)
    assert fitted("t.xlsx")["coef"] == coefficients(data)


def write_folder(data, path):
    import dask.dataframe as dd

    dd.from_pandas(data, npartitions=3).to_parquet(path)


WRITERS = {
    "t.csv": pd.DataFrame.to_csv,
    "t.csv.gz": pd.DataFrame.to_csv,
    "t.xlsx": pd.DataFrame.to_excel,
    "t.dta": pd.DataFrame.to_stata,
    "t.parquet": pd.DataFrame.to_parquet,
    "folder": write_folder,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_is_tidied_alike(data, fitted, name):
    messy = data[["y", "a", "k", "g"]].copy()
    messy.loc[:2, "k"], messy.loc[3, "a"] = -99, -99.0
    messy.loc[4:6, "g"] = "", "-99", f" {data['g'][6]} "
    WRITERS[name](messy, name)
    found = fitted(name, "--na=-99", formula="y ~ .")
    assert found["missing"] == {"a": 1, "k": 3, "g": 2}
    assert found["coef"] == coefficients(data[6:])


def test_parquet_categories_are_sorted_unless_their_order_was_declared(data, fitted):
    data = data.sort_values("g", ascending=False)
    pl.from_pandas(data).cast({"g": pl.Categorical}).write_parquet("t.parquet")
    assert fitted("t.parquet")["coef"] == coefficients(data)
    data["g"] = pd.Categorical(data["g"], list("qrp"))
    data.to_parquet("t.parquet")
    assert fitted("t.parquet")["coef"] == coefficients(data)


def test_stata_labels_make_a_factor_only_of_a_term_that_has_them_all(data, fitted, run):
    data = data.assign(g=data["g"].map({"p": 3, "q": 1, "r": 2}), died=1 * (data["b"] > 0))
    labels = {
        "y": {count: f"{count} claims" for count in range(20)},
        "died": {0: "living", 1: "dead"},
        "k": {9999: "refused"},
        "g": {1: "urban", 2: "other", 3: "other"},
    }
    data.to_stata("t.dta", value_labels=labels)
    found = fitted("t.dta", "--save", "fit.json")["coef"]
    expected = modelavg.fit("y ~ a + k + C(g)", data, method="full")
    assert list(found)[-2:] == ["g[T.other (2)]", "g[T.other (3)]"]
    assert list(found.values()) == pytest.approx(list(expected.coef))
    predicted = pd.read_csv(io.StringIO(run("predict", "fit.json", "t.dta")))
    np.testing.assert_allclose(predicted["mean"], expected.predict(data))
    found = fitted("t.dta", "--family", "cox", "--event", "died", formula="e ~ a")
    assert found["coef"] == coefficients(data, "e ~ a", family="cox", event="died")


def test_a_region_called_na_is_a_label_if_quoted_or_declared(data, fitted, run):
    data["g"] = data["g"].replace("q", "NA")
    count = int((data["g"] == "NA").sum())
    assert fitted(data.to_csv())["missing"] == {"g": count}
    assert f"({count} in g)" in run("fit", "t.csv", FORMULA)
    assert fitted(data.to_csv(), "--text", "g", "--save", "fit.json")["coef"] == coefficients(data)
    assert pd.read_csv(io.StringIO(run("predict", "fit.json", "t.csv")))["mean"].count() == 120
    data.loc[0, "a"] = np.nan
    assert fitted(data.to_csv(quoting=1, na_rep="NA"))["coef"] == coefficients(data)


@pytest.mark.parametrize("label", ["Total", "All shops", "Gesamt", ""])
@pytest.mark.parametrize("place", [0, 60, 120])
@pytest.mark.parametrize("name", ["t.csv", "t.xlsx"])
def test_a_row_of_totals_is_refused(data, fitted, label, place, name):
    total = data[: place or 120].sum(numeric_only=True).to_frame(label).T
    shops = data.rename(index="shop {}".format)
    WRITERS[name](pd.concat([shops[:place], total, shops[place:]]), name)
    assert f"Row {place} holds totals" in fitted(name)


def test_totals_above_a_footnote_can_be_skipped(data, fitted):
    total = data.sum(numeric_only=True).to_frame("All").T
    text = pd.concat([data, total]).to_csv() + "Source: head office\n"
    assert "--skip-footer 2" in fitted(text)
    assert fitted(text, "--skip-footer", "2")["coef"] == coefficients(data)


def test_points_that_may_separate_thousands_are_refused(data, fitted):
    text, formula = grouped(data[["y", "k"]], ".").to_csv(sep=";"), "y ~ k"
    assert "--decimal '.' or --thousands '.'" in fitted(text, formula=formula)
    assert fitted(text, "--thousands", ".", formula=formula)["coef"] == coefficients(data, formula)
    decimals = data.assign(k=data["k"].where(data["k"] < 1000, data["k"] / 1000))
    assert fitted(text, "--decimal", ".", formula=formula)["coef"] == coefficients(
        decimals, formula
    )


def test_numbers_with_a_unit_are_refused(data, fitted):
    assert "without any unit" in fitted(
        data.assign(k=(data["k"] % 50).map("{} yrs".format)).to_csv()
    )


def test_an_empty_cell_between_spaces_is_refused(data, fitted):
    assert fitted(data.to_csv(sep=" ", index=False), "--sep", " ")["coef"] == coefficients(data)
    data.loc[7, "a"] = np.nan
    assert "Row 7 has fewer values" in fitted(data.to_csv(sep=" ", index=False), "--sep", " ")


def test_dates_as_text_are_read_on_request(data, fitted, run):
    data["k"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(data["k"] % 40, "D")
    text = data.to_csv(date_format="%d/%m/%Y")
    assert "--date" in fitted(text)
    assert "'21/01/2020', which is not a date" in fitted(text, "--date", "k")
    assert fitted(text, "--date", "k=%d/%m/%Y")["coef"] == coefficients(data)
    assert fitted(data.to_csv(), "--date", "k", "--save", "fit.json")["coef"] == coefficients(data)
    predicted = pd.read_csv(io.StringIO(run("predict", "fit.json", "t.csv")))
    np.testing.assert_allclose(predicted["mean"], modelavg.load("fit.json").predict(data))


def test_every_output_names_the_success(data, fitted, capsys):
    text = data.assign(y=np.where(data["y"] > 1, "Dead", "alive")).to_csv()
    assert fitted(text, "--family", "binomial", "--save", "fit.json")["success"] == "Dead"
    assert main(["predict", "fit.json", "t.csv"]) == 0
    assert "probability of 'Dead'" in capsys.readouterr().err


def test_an_option_for_another_format_is_refused(data, fitted):
    data.to_parquet("t.parquet")
    assert "--skip-rows has no effect" in fitted("t.parquet", "--skip-rows", "2")


@pytest.mark.parametrize("cell", ["n/a", "#DIV/0!"])
def test_a_spreadsheets_error_among_numbers_is_missing(data, fitted, cell):
    typed = data.assign(a=data["a"].astype(object).mask(data.index == 3, cell))
    assert fitted(typed.to_csv(index=False)) == fitted(
        data.assign(a=data["a"].mask(data.index == 3)).to_csv(index=False)
    )
    relabelled = data.assign(g=data["g"].replace(data["g"].iloc[0], cell))
    assert fitted(relabelled.to_csv(index=False))["coef"] == coefficients(relabelled)


def test_output_is_utf8_in_any_locale(data, tmp_path, monkeypatch):
    data.assign(g=data["g"].astype(str) + "é").to_csv(tmp_path / "t.csv", index=False)
    monkeypatch.setattr("sys.stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="ascii"))
    assert main(["fit", str(tmp_path / "t.csv"), FORMULA]) == 0
    assert "é" in written.getvalue().decode()


@pytest.mark.parametrize("skipped", [0, 1])
def test_a_merged_cell_counts_in_each_of_its_rows(data, fitted, skipped):
    data.sort_values("g").set_index(["g", "k"]).to_excel("t.xlsx", startrow=2, startcol=1)
    assert pd.read_excel("t.xlsx", header=2, engine="openpyxl")["g"].isna().sum() > 100
    assert fitted("t.xlsx", "--skip-rows", str(skipped))["coef"] == coefficients(data)
