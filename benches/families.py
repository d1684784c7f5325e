"""The negative binomial, gamma, Tweedie, probit and cloglog defaults, beside the fastest library.

    python benches/families.py [subsets] [real]

Only statsmodels estimates a negative binomial's theta. The other libraries are given our estimate,
which spares them most of the work.
"""

import os
import warnings
from functools import partial

import modelavg
import numpy as np
import pandas as pd
import real_tables
import shapes
import statsmodels.api as sm
from glum import GeneralizedLinearRegressor, NegativeBinomialDistribution, TweedieDistribution
from harness import against, duration, header, main, row, seconds
from real import RIDGE
from real_tables import Problem
from rustystats._rustystats import fit_glm_py
from scipy.special import ndtr
from sklearn.linear_model import TweedieRegressor
from threadpoolctl import threadpool_limits

LOOP_TARGET, FITS_TARGET = 20, 5
KINDS = {
    "negbin": {"family": "negbin"},
    "gamma": {"family": "gamma"},
    "tweedie": {"family": "tweedie"},
    "probit": {"family": "binomial", "link": "probit"},
    "cloglog": {"family": "binomial", "link": "cloglog"},
}
POWERS = {"gamma": 2, "tweedie": 1.5}


def libraries(kind, theta):
    """Each library's fit of a matrix with an intercept; or, for glum, of a data frame too."""
    found = {}
    if kind != "probit":
        family = "binomial"
        if kind == "negbin":
            family = NegativeBinomialDistribution(1 / theta)
        elif kind in POWERS:
            family = TweedieDistribution(POWERS[kind])
        link = "cloglog" if kind == "cloglog" else "log"
        glum = GeneralizedLinearRegressor(
            family=family, link=link, alpha=RIDGE, l1_ratio=0, drop_first=True
        )
        found["glum"] = lambda x, y: glum.fit(x if hasattr(x, "columns") else x[:, 1:], y)
    if kind in POWERS:
        found["scikit-learn"] = TweedieRegressor(
            power=POWERS[kind], alpha=RIDGE, fit_intercept=False, solver="newton-cholesky"
        ).fit
    if kind == "probit":
        found["statsmodels"] = lambda x, y: sm.Probit(y, x, check_rank=False).fit(disp=0)
    options = {
        "negbin": {"family": "negbinomial", "theta": theta},
        "gamma": {"family": "gamma", "link": "log"},
        "tweedie": {"family": "tweedie", "var_power": 1.5},
    }
    if kind in options:
        found["rustystats"] = lambda x, y: fit_glm_py(y, x, skip_covariance=True, **options[kind])
    return found


def fastest(kind, theta, work):
    """The least time of `work` with any library at any thread count, and their names."""
    times = []
    for name, fit in libraries(kind, theta).items():
        for threads in sorted({1, os.cpu_count()}):
            with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
                try:
                    times.append((seconds(partial(work, name, fit), 0.3, 2), f"{name}, {threads}"))
                except (ValueError, np.linalg.LinAlgError) as error:
                    print(f"{name} fails: {error}")
    return min(times)


def response(kind, rng, eta):
    mean = np.exp(eta)
    return {
        "negbin": lambda: rng.poisson(1.5 * mean * rng.gamma(2, 0.5, len(eta))),
        "gamma": lambda: rng.gamma(2, mean),
        "tweedie": lambda: rng.gamma(rng.poisson(0.3 * np.sqrt(mean)), np.sqrt(mean)),
        "probit": lambda: rng.random(len(eta)) < ndtr(eta),
        "cloglog": lambda: rng.exponential(size=len(eta)) < 0.5 * mean,
    }[kind]().astype(float)


def subsets():
    """The libraries fit 24 random subsets, and their time is scaled up to all 4,096."""
    heads = ["Family", "Library's loop", "Default", "Ratio", "`saicc`", "Ratio"]
    header("All subsets of 12 terms on 5,000 rows", *heads)
    for kind, options in KINDS.items():
        rng = np.random.default_rng(1)
        x = shapes.covariates(rng, 5_000, 12)
        y = response(kind, rng, x @ shapes.effects(12))
        matrices = [sm.add_constant(x[:, rng.random(12) < 0.5]).copy("C") for _ in range(24)]
        average = partial(modelavg.fit_arrays, x, y, progress=False, **options)
        time, library = fastest(
            kind, average().theta, lambda _, fit, y=y, xs=matrices: [fit(own, y) for own in xs]
        )
        loop = time * 4096 / len(matrices)
        ours, smoothed = seconds(average), seconds(partial(average, method="saicc"))
        ratios = [against(loop / ours, LOOP_TARGET), f"{loop / smoothed:.1f}x"]
        row(
            kind,
            f"~{duration(loop)} ({library})",
            duration(ours),
            ratios[0],
            duration(smoothed),
            ratios[1],
        )


def _cars(response):
    return Problem(
        "dataCar.csv.gz", "", response, "veh_value", "veh_body veh_age gender area agecat"
    )


REAL = {
    "dataCar, costs": ("gamma", _cars(lambda d: d["claimcst0"].where(d["claimcst0"] > 0))),
    "dataCar, premiums": ("tweedie", _cars("claimcst0")),
    "VietNamI": ("negbin", real_tables.TUNED["VietNamI"]),
    "late flights": ("probit", real_tables.TUNED["late flights"]),
    "MplsStops": ("cloglog", real_tables.TUNED["MplsStops"]),
    "rwm5yr": ("negbin", real_tables.UNTUNED["rwm5yr"]),
    "diamonds": (
        "gamma",
        Problem("ggplot2/diamonds", "", "price", "carat depth table x z", "cut color clarity"),
    ),
}


def real():
    """glum starts from the data frame, as we do. The others' time includes making the dummies."""
    heads = ["Table", "Family", "Rows", "Candidates", "One fit (library, threads)", "Default"]
    header("Real tables", *heads, "In fits")
    for name, (kind, problem) in REAL.items():
        table = problem.table()
        average = partial(modelavg.fit, problem.formula, table, progress=False, **KINDS[kind])
        fit, ours, frame = average(), seconds(average), table[problem.terms]

        def one_fit(library, fit, frame=frame, y=table["y"].to_numpy()):  # noqa: B008
            if library == "glum":
                return fit(frame, y)
            dummies = pd.get_dummies(frame, drop_first=True).to_numpy(float)
            return fit(np.column_stack([np.ones(len(y)), dummies]).copy("C"), y)

        theirs, library = fastest(kind, fit.theta, one_fit)
        missed = f" (target {FITS_TARGET})" * (ours > FITS_TARGET * theirs)
        sizes = (f"{len(items):,}" for items in (table, fit.models))
        row(
            name,
            kind,
            *sizes,
            f"{duration(theirs)} ({library})",
            duration(ours),
            f"{ours / theirs:.2f}{missed}",
        )


if __name__ == "__main__":
    main(subsets, real)
