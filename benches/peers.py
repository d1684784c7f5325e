"""Other libraries fitting each candidate once: no refits and no weights.

Each runs in a process of its own for each thread count. Only the library's fit calls are timed,
not the slicing of their columns. Where all candidates would take too long, an evenly spaced
sample of them is timed and scaled up, and the table marks the figure with a tilde.
"""

import multiprocessing
import os
import time
import warnings
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from harness import duration

PROBE_SECONDS = 0.3
FINAL_SECONDS = float(os.environ.get("PEER_SECONDS", "6"))


def rustystats(family):
    from rustystats._rustystats import fit_glm_py

    # Its lowest-level entry point, which skips the formula layer and the covariance matrix.
    return lambda x, y, offset: fit_glm_py(y, x, family, offset=offset, skip_covariance=True)


def scikit_learn(family):
    from sklearn import linear_model

    shared = {"fit_intercept": False, "solver": "newton-cholesky"}
    model = {
        "poisson": linear_model.PoissonRegressor(alpha=0, **shared),
        "gaussian": linear_model.Ridge(alpha=0, fit_intercept=False),
        "binomial": linear_model.LogisticRegression(C=np.inf, **shared),
    }[family]
    return lambda x, y, offset: (
        model.fit(x, y) if offset is None else model.fit(x, y / np.exp(offset), np.exp(offset))
    )


def glum(family):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family=family, alpha=0, fit_intercept=False)
    return lambda x, y, offset: model.fit(x, y, offset=offset)


def statsmodels(family):
    import statsmodels.api as sm

    if family == "gaussian":
        return lambda x, y, offset: sm.OLS(y, x).fit(method="qr")
    model = sm.Poisson if family == "poisson" else sm.Logit
    return lambda x, y, offset: model(y, x, offset=offset, check_rank=False).fit(disp=0)


LIBRARIES = {
    "rustystats": rustystats,
    "scikit-learn": scikit_learn,
    "glum": glum,
    "statsmodels": statsmodels,
}


def _serve(connection, library, threads):
    for name in ("RAYON", "OMP", "OPENBLAS"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    from threadpoolctl import threadpool_limits

    warnings.simplefilter("ignore")
    family, x, y, offset, models = connection.recv()
    fit = LIBRARIES[library](family)
    # A sample is scaled up by the shape of a Newton step's cost in the columns.
    costs = np.array([(len(model) + 8) ** 2 for model in models], dtype=float)
    # Golden-ratio steps through the sizes keep every beginning of the order evenly spread.
    steps = (np.arange(len(models)) * 0.6180339887498949 + 0.6) % 1
    order = np.argsort(costs, kind="stable")[steps.argsort().argsort()]
    with threadpool_limits(threads):
        fit(np.ascontiguousarray(x[:500, :1]), y[:500], None)
        while budget := connection.recv():
            rounds, started, done = [], time.perf_counter(), 0
            while not rounds or (
                time.perf_counter() - started < min(budget, 2) and done == len(models)
            ):
                spent = done = 0
                while done < len(models) and (spent < budget or not done):
                    columns = np.ascontiguousarray(x[:, models[order[done]]])
                    begun = time.perf_counter()
                    try:
                        fit(columns, y, offset)
                    except (ValueError, np.linalg.LinAlgError):
                        connection.send((np.inf, False))
                        return
                    spent, done = spent + time.perf_counter() - begun, done + 1
                rounds.append(spent * costs.sum() / costs[order[:done]].sum())
            connection.send((float(np.median(rounds)), done == len(models)))


@dataclass(order=True)
class Timing:
    seconds: float
    library: str
    threads: int
    complete: bool

    def __str__(self):
        mark = "" if self.complete else "~"
        return f"{mark}{duration(self.seconds)} ({self.library}, {self.threads})"


def design_matrix(shape):
    """The intercept and every term's columns, with each term's positions."""
    parts = [
        shape.x[:, [k]] == np.unique(shape.x[:, k])[1:] if k in shape.factors else shape.x[:, [k]]
        for k in range(shape.x.shape[1])
    ]
    ends = np.cumsum([1, *(part.shape[1] for part in parts)])
    return np.hstack([np.ones((len(shape.x), 1)), *parts]), [
        range(*pair) for pair in pairwise(ends)
    ]


def fastest(shape, models, family="poisson"):
    """Time every library at every thread count briefly, and the best of them in full."""
    x, terms = design_matrix(shape)
    columns = [
        [0, *(c for name in model for c in terms[int(name.strip("C(x)"))])] for model in models
    ]
    offset = None if shape.exposure is None else np.log(shape.exposure)
    timings, best = [], None
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["glum", "statsmodels.api", "sklearn.linear_model"])
    for library in LIBRARIES:
        for threads in sorted({1, os.cpu_count()}):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, library, threads))
            process.start()
            ours.send((family, x, shape.y, offset, columns))
            ours.send(PROBE_SECONDS)
            time, complete = ours.recv()
            timings.append(Timing(time, library, threads, complete))
            if timings[-1] == min(timings):
                (process, best), kept = (best, process), ours
            if process is not None:
                process.kill()
    winner = min(timings)
    kept.send(FINAL_SECONDS)
    winner.seconds, winner.complete = kept.recv()
    best.kill()
    return winner
