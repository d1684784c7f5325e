"""The whole average on real tables, in units of one fit of the full model by the fastest library.

    python benches/real.py [tuned] [untuned]

Both sides start from a data frame with categorical columns.
"""

import os
import warnings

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


def compare(title, problems):
    heads = ["Table", "Family", "Rows", "Columns", "One fit (library, threads)", "Default"]
    header(title, *heads, "In fits", "Memory added")
    costs = []
    for name, problem in problems.items():
        if not problem.is_available():
            print(f"{name} is left out: set MODELAVG_REFERENCE.")
            continue
        table, fits = problem.table(), []

        def average(problem=problem, table=table, fits=fits):
            fits[:] = [modelavg.fit(problem.formula, table, family=problem.family, progress=False)]

        ours, (theirs, library) = seconds(average), one_fit(problem, table)
        memory = peak_mib(average)[0]
        costs.append(ours / theirs)
        row(
            name,
            problem.family,
            f"{len(table):,}",
            f"{len(fits[0].coef):,}",
            f"{duration(theirs)} ({library})",
            duration(ours),
            f"{costs[-1]:.1f}" + f" (target {WORST_TARGET})" * (costs[-1] > WORST_TARGET),
            f"{memory:.0f} MiB" + f" (target {MEMORY_TARGET})" * (memory > MEMORY_TARGET),
        )
    print(
        f"\nThe geometric mean is {np.exp(np.log(costs).mean()):.1f} fits (target {MEAN_TARGET})."
    )


def tuned():
    compare("Real tables", real_tables.TUNED)


def untuned():
    compare("Real tables that nothing was tuned on", real_tables.UNTUNED)


if __name__ == "__main__":
    main(tuned, untuned)
