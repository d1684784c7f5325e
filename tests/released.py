"""What the files in saved/ give. saved/answers.json has it from the release that wrote them."""

import datetime
from pathlib import Path

import modelavg
import pandas as pd

SAVED = Path(__file__).parent / "saved"
NAMES = sorted(path.stem for path in SAVED.glob("format-*.json"))


def new_rows(name):
    rows = pd.read_csv(SAVED / "more-rows.csv", keep_default_na=False)
    if "array" in name:
        return rows[["a", "k" if "factors" in name else "b"]]
    return rows.assign(week=rows["week"].map(datetime.date.fromisoformat))


def answers(fit, rows):
    """Everything that a loaded fit can be asked for: tables of numbers, and text."""
    summary = fit.summary()
    tables = {
        "predict": fit.predict(rows),
        "coefficients": summary.coefficients,
        "models": fit.model_table().drop(columns="terms"),
    }
    if "se" in summary.coefficients:
        tables["intervals"] = fit.predict(rows, interval=0.9)
    if fit.family == "cox":
        tables["survival"] = fit.predict_survival(rows, [0.2, 1.0])
    if "Smooth part" in summary.facts:
        tables["curve"] = fit.predict_smooth([0.7, 1.5], "b")
    numbers = {name: table.to_numpy(float).tolist() for name, table in tables.items()}
    return {"numbers": numbers, "names": list(fit.coef.index), "facts": summary.facts.to_dict()}


def answers_of_file(name):
    return answers(modelavg.load(SAVED / f"{name}.json"), new_rows(name))
