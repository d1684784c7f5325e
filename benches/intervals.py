"""How often nominal 95% intervals cover: the least and the most over the coefficients and a mean.

python benches/intervals.py [RUNS [BOOTSTRAP_RUNS]]
"""

import multiprocessing
import os
import sys
import warnings

os.environ.update(OPENBLAS_NUM_THREADS="1")

import modelavg
import numpy as np
from harness import header, row
from modelavg.candidates import Grouped, Subsets
from modelavg.families import FAMILIES
from shapes import covariates

SLOPES = np.array([0.3, 0.1, 0.05, 0.0])
RESAMPLES = 199


def counts(rng, x, mean, options):
    return rng.poisson(mean)


def negative_binomial(rng, x, mean, options):
    return rng.poisson(mean * rng.gamma(1, size=len(mean)))


def clustered(rng, x, mean, options):
    return rng.poisson(mean * rng.gamma(5, 0.2, 60)[options["cluster"]])


SETTINGS = {
    "Poisson, small and zero effects": (counts, {}),
    "negative binomial": (negative_binomial, {}),
    "levels of 2, 3 and 10 rows": (counts, {"factors": [4]}),
    "60 clusters": (clustered, {"cluster": np.arange(800) % 60}),
    "heteroskedastic Gaussian": (
        lambda rng, x, mean, _: rng.normal(mean, np.exp(0.5 * x[:, 0])),
        {"family": "gaussian"},
    ),
    "binomial": (lambda rng, x, mean, _: rng.random(len(mean)) < mean, {"family": "binomial"}),
    "equal weights": (counts, {"method": "equal"}),
    "at most one term": (counts, {"candidates": Subsets(max_terms=1)}),
    "grouped screen": (counts, {"candidates": Grouped(size=1, groups=2)}),
}


def run(task):
    name, number, resampled = task
    (respond, options), rng = SETTINGS[name], np.random.default_rng([6, number])
    x, truth, new = (
        covariates(rng, 800, 4),
        np.append(0.5, SLOPES),
        np.array([[1.0, -0.5, 0.5, 1.0]]),
    )
    if "cluster" in options:
        x[:, 1] = rng.standard_normal(60)[options["cluster"]]
    eta, new_row = 0.5 + x @ SLOPES, np.append(1, new)
    if "factors" in options:
        level, effects = np.repeat([0, 1, 2, 3], [785, 2, 3, 10]), np.array([0, 0.3, -0.3, 0.2])
        x, eta, truth = (
            np.column_stack([x, level]),
            eta + effects[level],
            np.append(truth, effects[1:]),
        )
        new, new_row = np.append(new, [[2]], axis=1), np.append(new_row, [0, 1, 0])
    mean = FAMILIES[options.get("family", "poisson")].mean
    fit = modelavg.fit_arrays(
        x,
        respond(rng, x, mean(eta), options),
        threads=1,
        **{k: v for k, v in options.items() if k != "cluster"},
    )
    cluster = options.get("cluster")

    def covers(intervals, values):
        return (intervals["lower"].to_numpy() <= values) & (values <= intervals["upper"].to_numpy())

    found = {
        "default": covers(fit.conf_int(cluster=cluster), truth),
        "default, a mean": covers(
            fit.predict(new, interval=0.95, cluster=cluster), mean(new_row @ truth)
        ),
        "Buckland": covers(fit.conf_int(method="buckland"), truth),
    }
    with warnings.catch_warnings(action="ignore"):
        return found | (
            {"bootstrap": covers(fit.bootstrap(RESAMPLES, number, cluster).conf_int(), truth)}
            if resampled
            else {}
        )


def main(runs=2000, bootstrap_runs=100):
    columns = ["default", "default, a mean", "Buckland", "bootstrap"]
    header(
        f"Coverage in percent over {runs:,} runs ({bootstrap_runs} for the bootstrap)",
        "Setting",
        *columns,
    )
    with multiprocessing.Pool() as pool:
        for name in SETTINGS:
            results = pool.map(
                run, [(name, k, k < bootstrap_runs) for k in range(runs)], chunksize=5
            )
            shares = [
                100 * np.mean([found[c] for found in results if c in found] or [[np.nan]], axis=0)
                for c in columns
            ]
            row(name, *(f"{s.min():.1f}" + f" to {s.max():.1f}" * (len(s) > 1) for s in shares))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
