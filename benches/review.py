"""Cox, smooth, mismeasured and imputed models: bias, coverage and time.

    python benches/review.py [simulations] [times] [cox]

`cox` uses whichever of statsmodels, lifelines and scikit-survival are installed.
"""

import importlib.util
import multiprocessing
import os
import warnings

os.environ.update(OPENBLAS_NUM_THREADS="1")

import modelavg
import numpy as np
import pandas as pd
import shapes
from harness import against, duration, header, main, row, seconds

RUNS = int(os.environ.get("RUNS", "1000"))


def draw(seed, rows=500):
    """The coefficient of a is 1 throughout, and that of b is 0."""
    rng = np.random.default_rng([10, seed])
    t, (z, b, *noise) = rng.uniform(0, 1, rows), rng.normal(size=(6, rows))
    a = np.cos(7 * t) + 0.5 * b + noise[0]
    y = a + noise[1]
    data = pd.DataFrame(
        {
            "t": t,
            "z": z,
            "a": a,
            "b": b,
            "w": a + 0.6 * noise[2],
            "y": y,
            "gaps": np.where(y + noise[3] > 0.7, np.nan, a),
        }
    )
    time = rng.exponential(np.exp(-a))
    return data.assign(
        curved=y + 2 * np.cos(7 * t),
        varied=y + 2 * np.cos(7 * t) + z * t**2,
        time=np.minimum(time, 2),
        event=time < 2,
    )


# name: the formula, the options that the naive fit lacks, and the terms that it has instead
SETTINGS = {
    "partially linear": ("curved ~ a + b", {"smooth": "t"}, " + t"),
    "varying coefficient": ("varied ~ a + b", {"smooth": "t", "varying": ["z"]}, " + t * z"),
    "measurement error": ("y ~ w + b", {"error_cov": {"w": 0.36}}, ""),
    "partially linear with error": (
        "curved ~ w + b",
        {"smooth": "t", "error_cov": {"w": 0.36}},
        " + t",
    ),
    "varying coefficient with error": (
        "varied ~ w + b",
        {"smooth": "t", "varying": ["z"], "error_cov": {"w": 0.36}},
        " + t * z",
    ),
    "missing where y is high": ("y ~ gaps + b", {"imputations": 10}, ""),
}


def fit(name, data, **more):
    formula, options, _ = SETTINGS[name]
    with warnings.catch_warnings(action="ignore"):
        return (modelavg.fit_imputed if "imputations" in options else modelavg.fit)(
            formula, data, family="gaussian", **options, **more
        )


def run(task):
    name, seed = task
    (formula, _, instead), data = SETTINGS[name], draw(seed)
    term = formula.split()[2]
    found = fit(name, data, threads=1, seed=seed).conf_int().loc[[term, "b"]]
    naive = modelavg.fit(
        formula + instead, data, family="gaussian", method="mallows", threads=1
    ).coef[term]
    return naive, found["coef"][term], *((found["lower"] <= [1, 0]) & (found["upper"] >= [1, 0]))


def simulations():
    header(
        f"A true coefficient of 1, over {RUNS:,} runs of 500 rows",
        "Setting",
        "Naive mean",
        "Our mean",
        "Coverage",
        "Coverage of a zero effect",
    )
    with multiprocessing.Pool() as pool:
        for name in SETTINGS:
            naive, ours, *covered = np.mean(
                pool.map(run, [(name, seed) for seed in range(RUNS)], chunksize=10), axis=0
            )
            row(name, f"{naive:.3f}", f"{ours:.3f}", *(f"{share:.1%}" for share in covered))


def times():
    header("Time of a fit", "Setting", "500 rows", "100,000 rows")
    tables = draw(0), draw(0, 100_000)
    row(
        "Cox",
        *(
            duration(
                seconds(
                    lambda d=d: modelavg.fit("time ~ a + b + z", d, family="cox", event="event")
                )
            )
            for d in tables
        ),
    )
    for name in SETTINGS:
        row(name, *(duration(seconds(lambda d=d, name=name: fit(name, d), 0.3)) for d in tables))


def statsmodels(x, time, event):
    from statsmodels.duration.hazard_regression import PHReg

    PHReg(time, x, event, ties="efron").fit()


def lifelines(x, time, event):
    from lifelines import CoxPHFitter

    CoxPHFitter().fit(pd.DataFrame(x).assign(time=time, event=event), "time", "event")


def sksurv(x, time, event):
    from sksurv.linear_model import CoxPHSurvivalAnalysis
    from sksurv.util import Surv

    CoxPHSurvivalAnalysis(ties="efron").fit(x, Surv.from_arrays(event, time))


def cox():
    rng = np.random.default_rng(1)
    x = shapes.covariates(rng, 5000, 10)
    time, end = rng.exponential(np.exp(-x @ shapes.effects(10))), rng.exponential(2, 5000)
    time, event = np.minimum(time, end), time < end
    ours = seconds(lambda: modelavg.fit_arrays(x, time, family="cox", event=event))
    header(
        f"1,024 Cox subsets on 5,000 rows, which take us {duration(ours)}",
        "Library",
        "1,023 fits of the mean size",
        "Ratio",
    )
    for peer in (
        peer for peer in (statsmodels, lifelines, sksurv) if importlib.util.find_spec(peer.__name__)
    ):
        peer(x[:100, :5], time[:100], event[:100])
        theirs = 1023 * seconds(lambda peer=peer: peer(x[:, :5], time, event))
        row(peer.__name__, f"~{duration(theirs)}", against(theirs / ours, 10))


if __name__ == "__main__":
    main(simulations, times, cox)
