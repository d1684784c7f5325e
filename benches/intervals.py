"""How often nominal 95% intervals cover: the least and the most over the coefficients and a mean.

python benches/intervals.py [RUNS [BOOTSTRAP_RUNS]]
"""

import multiprocessing
import os
import sys
import warnings
from functools import cache

os.environ.update(OPENBLAS_NUM_THREADS="1")

import modelavg
import numpy as np
from harness import header, row
from modelavg.candidates import Grouped, Subsets
from modelavg.likelihoods import FAMILIES
from scipy.special import ndtr
from shapes import covariates

SLOPES = np.array([0.3, 0.1, 0.05, 0.0])
RESAMPLES = 199
UNITS = {"amounts, in millions": 1e-6, "amounts, in cents": 1e5}


def counts(rng, x, mean, options):
    return rng.poisson(mean)


def negative_binomial(rng, x, mean, options):
    return rng.poisson(mean * rng.gamma(1, size=len(mean)))


def clustered(rng, x, mean, options):
    return rng.poisson(mean * rng.gamma(5, 0.2, 60)[options["cluster"]])


def amounts(rng, x, mean, options):
    return rng.gamma(rng.poisson(mean))


def clustered_tied_times(rng, x, mean, options):
    """Times in three periods, dependent within clusters. Whatever fit that gives on ample data is
    the truth, since Efron's rule is only an approximation with so many ties."""
    shared = rng.standard_normal(options["cluster"].max() + 1)[options["cluster"]]
    uniform = ndtr(0.8 * shared + 0.6 * rng.standard_normal(len(mean)))
    time = np.ceil(-2.5 * np.log(uniform) / mean)
    options["event"] = time <= 3
    return time.clip(1, 3)


def informative_sample(respond):
    """Rows are kept with a chance that depends on their response, and weighted by its inverse."""

    def sample(rng, x, mean, options):
        y = respond(rng, x, mean, options)
        chance = np.where(y > np.median(mean), 0.9, 0.3) * np.where(x[:, 1] > 0, 1, 0.5)
        options["weights"] = (rng.random(len(y)) < chance) / chance
        return y

    return sample


def binary(rng, x, mean, options):
    return rng.random(len(mean)) < mean


def costs(rng, x, mean, options):
    return mean * rng.lognormal(-0.5, 1, len(mean))


def premiums(rng, x, mean, options):
    """Five policies in six have no claim."""
    return rng.gamma(rng.poisson(0.15 * np.sqrt(mean)), np.sqrt(mean) / 0.15)


def times(rng, x, mean, options):
    time = rng.exponential(1 / mean)
    options["event"] = time < 1
    return time.clip(0, 1)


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
    "amounts, in millions": (amounts, {}),
    "amounts, in cents": (amounts, {}),
    "risk ratios": (lambda rng, x, mean, _: rng.random(len(mean)) < mean, {"intercept": -1.7}),
    "overdispersed trials": (
        lambda rng, x, mean, _: rng.binomial(30, rng.beta(5 * mean, 5 * (1 - mean))),
        {"family": "binomial", "trials": np.full(800, 30)},
    ),
    "Cox, 100 clusters, heavy ties": (
        clustered_tied_times,
        {"family": "cox", "cluster": np.arange(800) % 100},
    ),
    "`negbin`": (negative_binomial, {"family": "negbin"}),
    "`gamma`": (lambda rng, x, mean, _: rng.gamma(0.7, mean / 0.7), {"family": "gamma"}),
    "`gamma`, log-normal costs": (costs, {"family": "gamma"}),
    "`tweedie`": (premiums, {"family": "tweedie"}),
    "probit": (binary, {"family": "binomial", "link": "probit"}),
    "cloglog": (binary, {"family": "binomial", "link": "cloglog", "intercept": -1.0}),
    "shares": (lambda rng, x, mean, _: rng.beta(3 * mean, 3 - 3 * mean), {"family": "binomial"}),
    "informative weights, Poisson": (informative_sample(counts), {}),
    "informative weights, binomial": (informative_sample(binary), {"family": "binomial"}),
    "informative weights, `negbin`": (informative_sample(negative_binomial), {"family": "negbin"}),
    "informative weights, Cox": (informative_sample(times), {"family": "cox"}),
    "informative weights, Gaussian": (
        informative_sample(lambda rng, x, mean, _: rng.normal(mean)),
        {"family": "gaussian"},
    ),
    "equal weights": (counts, {"method": "equal"}),
    "at most one term": (counts, {"candidates": Subsets(max_terms=1)}),
    "grouped screen": (counts, {"candidates": Grouped(size=1, groups=2)}),
}


def draw_covariates(rng, rows, options):
    x = covariates(rng, rows, 4)
    if "cluster" in options:
        x[:, 1] = rng.standard_normal(options["cluster"].max() + 1)[options["cluster"]]
    return x


@cache
def limit_of_cox(name):
    """The slopes on two million rows."""
    rng, options = np.random.default_rng(0), {"cluster": np.arange(2_000_000) // 2}
    x = draw_covariates(rng, 2_000_000, options)
    time = SETTINGS[name][0](rng, x, np.exp(0.5 + x @ SLOPES), options)
    return modelavg.fit_arrays(
        x, time, family="cox", event=options["event"], method="full"
    ).coef.to_numpy()


def run(task):
    name, number, resampled = task
    respond, options = SETTINGS[name][0], dict(SETTINGS[name][1])
    rng, intercept = np.random.default_rng([6, number]), options.pop("intercept", 0.5)
    x, new = draw_covariates(rng, 800, options), np.array([[1.0, -0.5, 0.5, 1.0]])
    eta, truth, new_row = intercept + x @ SLOPES, np.append(intercept, SLOPES), np.append(1, new)
    if "factors" in options:
        level, effects = np.repeat([0, 1, 2, 3], [785, 2, 3, 10]), np.array([0, 0.3, -0.3, 0.2])
        x, eta, truth = (
            np.column_stack([x, level]),
            eta + effects[level],
            np.append(truth, effects[1:]),
        )
        new, new_row = np.append(new, [[2]], axis=1), np.append(new_row, [0, 1, 0])
    mean = (
        FAMILIES[options.get("family", "poisson")]
        .saved({"link": options["link"]} if "link" in options else {})
        .link.mean
    )
    y = respond(rng, x, mean(eta), options) * (units := UNITS.get(name, 1))
    truth[0] += np.log(units)
    if options.get("family") == "cox":
        truth = limit_of_cox(name) if "cluster" in options else SLOPES
        new_row = new[0] - np.average(x, axis=0, weights=options.get("weights"))
    cluster = options.pop("cluster", None)
    fit = modelavg.fit_arrays(x, y, threads=1, **options)

    def covers(intervals, values):
        return (intervals["lower"].to_numpy() <= values) & (values <= intervals["upper"].to_numpy())

    found = {
        "default": covers(fit.conf_int(cluster=cluster), truth),
        "default, a mean": covers(
            fit.predict(new, interval=0.95, cluster=cluster), mean(new_row @ truth)
        ),
    }
    if "weights" not in options:
        found["Buckland"] = covers(fit.conf_int(method="buckland"), truth)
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
            cells = [f"{s.min():.1f}" + f" to {s.max():.1f}" * (len(s) > 1) for s in shares]
            row(name, *(cell.replace("nan", "") for cell in cells))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
