"""Losses as percentages above those of the paper's method: KL-MA, nested by correlation above
12 terms."""

import numpy as np
import pandas as pd
from contenders import CONTENDERS
from problems import CONFIRMING, REAL


def log_ratios(results, rival="kl"):
    """For each problem and split, each contender's log deviance less the rival's."""
    logs = np.log(results.pivot(index=["problem", "split"], columns="contender", values="deviance"))
    # One wild prediction can multiply a deviance by any amount, so a split counts for at most e.
    return logs.sub(logs[rival], axis=0).clip(-1, 1)[[name for name in CONTENDERS if name in logs]]


def part(problem):
    name, _, size = problem.partition(", ")
    if name not in REAL:
        return "simulated" + ", overdispersed" * problem.endswith("overdispersed")
    return f"{'confirming' if name in CONFIRMING else 'choosing'}, {size}"


def percent(ratio):
    return "" if np.isnan(ratio) else f"{100 * np.expm1(ratio):+.1f}"


def show(title, table):
    print(f"\n### {title}\n\n| | {' | '.join(table.columns)} |\n|---|{'--:|' * table.shape[1]}")
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(map(str, row))} |")


def report(results):
    ratios = log_ratios(results)
    means, sizes = (
        ratios.groupby("problem").mean(),
        results.groupby("problem")[["terms", "rows"]].first(),
    )
    played = results.dropna()
    for title, chosen in [
        ("Up to 12 terms", sizes["terms"] <= 12),
        ("More than 12 terms", sizes["terms"] > 12),
    ]:
        table = means[chosen].groupby(part).mean().T.dropna(how="all").map(percent)
        seconds = played[played["problem"].map(chosen)].groupby("contender")["seconds"].median()
        show(title, table.assign(**{"median ms": (1e3 * seconds).map("{:.0f}".format)}))
    columns = {"terms": sizes["terms"], "rows": sizes["rows"]}
    for rival in ("kl", "lasso"):
        paired = log_ratios(results, rival)["auto"].groupby("problem")
        columns[f"auto against {rival}"] = paired.mean().map(percent) + (100 * paired.sem()).map(
            " ± {:.1f}".format
        )
    marked = {
        name: f"{name} (confirming)" for name in sizes.index if part(name).startswith("confirming")
    }
    show("The default on each problem", pd.DataFrame(columns).rename(index=marked))
