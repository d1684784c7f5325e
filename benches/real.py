"""The whole average on real tables, in units of one fit of the full model by the fastest library.

    python benches/real.py [tuned] [untuned]

Both sides start from a data frame with categorical columns.
"""

import os
import warnings
from functools import partial

import modelavg
import numpy as np
import real_tables
from glum import GeneralizedLinearRegressor
from harness import duration, header, main, peak_mib, row, seconds
from sklearn import compose, linear_model, pipeline, preprocessing
from threadpoolctl import threadpool_limits

MEAN_TARGET, WORST_TARGET, MEMORY_TARGET = 3, 10, 500
# Without a trace of a penalty, the libraries fail or crawl on aliased and separated columns.
RIDGE = 1e-10


def glum(problem, table):
    model = GeneralizedLinearRegressor(
        family=problem.family, alpha=RIDGE, l1_ratio=0, drop_first=True
    )
    model.fit(table[problem.terms], table["y"])


def scikit_learn(problem, table):
    newton = {"solver": "newton-cholesky"}
    model = {
        "poisson": linear_model.PoissonRegressor(alpha=RIDGE, **newton),
        "binomial": linear_model.LogisticRegression(C=1 / RIDGE / len(table), **newton),
        "gaussian": linear_model.Ridge(alpha=RIDGE),
    }[problem.family]
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), problem.numeric.split()),
        (preprocessing.OneHotEncoder(drop="first"), problem.factors.split()),
    )
    pipeline.make_pipeline(columns, model).fit(table, table["y"])


def one_fit(problem, table):
    """The least time of any library at any thread count, and its name."""
    times = []
    for library in (glum, scikit_learn):
        for threads in sorted({1, os.cpu_count()}):
            with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
                time = seconds(lambda library=library: library(problem, table), 0.3)
            times.append((time, f"{library.__name__.replace('_', '-')}, {threads}"))
    return min(times)


def in_fits(ours, theirs):
    return f"{ours / theirs:.1f}" + f" (target {WORST_TARGET})" * (ours > WORST_TARGET * theirs)


def compare(title, problems):
    heads = ["Table", "Family", "Rows", "Columns", "Candidates", "One fit (library, threads)"]
    header(title, *heads, "Default", "In fits", "`kl`, in fits", "Memory added")
    costs = {"the default": [], "`kl`": []}
    for name, problem in problems.items():
        if not problem.is_available():
            print(f"{name} is left out: set MODELAVG_REFERENCE.")
            continue
        table = problem.table()
        average = partial(
            modelavg.fit, problem.formula, table, family=problem.family, progress=False
        )
        fit, ours, (theirs, library) = average(), seconds(average), one_fit(problem, table)
        costs["the default"].append(ours / theirs)
        if kl := problem.family == "poisson" and seconds(partial(average, method="kl")):
            costs["`kl`"].append(kl / theirs)
        memory = peak_mib(average)[0]
        row(
            name,
            problem.family,
            *(f"{len(items):,}" for items in (table, fit.coef, fit.models)),
            f"{duration(theirs)} ({library})",
            duration(ours),
            in_fits(ours, theirs),
            in_fits(kl, theirs) if kl else "",
            f"{memory:.0f} MiB" + f" (target {MEMORY_TARGET})" * (memory > MEMORY_TARGET),
        )
    means = (f"{np.exp(np.log(own).mean()):.1f} fits for {name}" for name, own in costs.items())
    print(f"\nThe geometric mean is {' and '.join(means)} (target {MEAN_TARGET}).")


def tuned():
    compare("Real tables", real_tables.TUNED)


def untuned():
    compare("Real tables that nothing was tuned on", real_tables.UNTUNED)


if __name__ == "__main__":
    main(tuned, untuned)
