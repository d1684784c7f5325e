"""The league table of held-out deviance.

    python benches/league [RESULTS.csv]

Results already in the file are kept, so an interrupted run goes on where it stopped. Each fit has
one thread, and its time is that thread's processor time.
"""

import multiprocessing
import os
import sys
import time
import warnings
from pathlib import Path

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import modelavg
import numpy as np
import pandas as pd
from contenders import CONTENDERS, SCREENED
from problems import draw, label, problems
from scipy.special import xlogy
from tables import report

COLUMNS = ["problem", "terms", "rows", "split", "contender", "deviance", "seconds"]
# Beyond this many terms, these take too long to repeat.
SLOW = {"stepwise AIC": 60, "jackknife": 60, "arm": 60, "arms": 60}


def play(task):
    problem, split, names = task
    warnings.simplefilter("ignore")
    x, y, held_x, held_y = draw(problem, split)
    results = []
    for name in names:
        deviance, started = np.nan, time.process_time()
        if x.shape[1] <= SLOW.get(name, np.inf) and (x.shape[1] > 12 or name not in SCREENED):
            try:
                beta = CONTENDERS[name](x, y)
                eta = np.minimum(beta[0] + held_x @ beta[1:], 300)
                deviance = 2 * np.mean(xlogy(held_y, held_y) - held_y * eta - held_y + np.exp(eta))
            except modelavg.ModelAvgError as error:
                print(f"{label(problem)}, split {split}, {name}: {error}", file=sys.stderr)
        results.append(
            [
                label(problem),
                x.shape[1],
                len(x),
                split,
                name,
                deviance,
                time.process_time() - started,
            ]
        )
    return pd.DataFrame(results, columns=COLUMNS)


def main(path="league.csv"):
    if not Path(path).exists():
        pd.DataFrame(columns=COLUMNS).to_csv(path, index=False)
    done = set(
        pd.read_csv(path)[["problem", "split", "contender"]].itertuples(index=False, name=None)
    )
    tasks = [
        (p, split, [name for name in CONTENDERS if (label(p), split, name) not in done])
        for p, splits in problems().items()
        for split in range(splits)
    ]
    with multiprocessing.Pool() as pool:
        for results in pool.imap_unordered(
            play, sorted((task for task in tasks if task[2]), key=lambda task: task[1])
        ):
            results.to_csv(path, mode="a", header=False, index=False)
    report(pd.read_csv(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
