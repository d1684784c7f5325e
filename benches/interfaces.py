"""What each interface adds to `fit` on a pandas table.

python benches/interfaces.py
"""

import contextlib
import io
import tempfile
from pathlib import Path

import modelavg
import numpy as np
import pandas as pd
import polars as pl
import shapes
from harness import duration, header, main, row, seconds
from modelavg import cli
from modelavg.sklearn import BinomialAverager, GaussianAverager, PoissonAverager

ESTIMATORS = {
    "poisson": PoissonAverager,
    "gaussian": GaussianAverager,
    "binomial": BinomialAverager,
}


def beside_fit(fit, other, less=None):
    """In turns, so that a busy spell of the machine falls on both."""
    turns = [
        [seconds(work, 0.1, least=1) if work else 0 for work in (fit, other, less)]
        for _ in range(3)
    ]
    base, time, aside = np.median(turns, axis=0)
    return f"{duration(time - aside)} ({(time - aside) / base - 1:+.0%})"


def measure(rows, columns, path):
    cells = {}
    for family, estimator in reversed(ESTIMATORS.items()):
        shape = shapes.smooth(rows, columns, "auto", family=family)
        formula, table = shape.frame()

        def fit(table=table, family=family, formula=formula):
            return modelavg.fit(formula, table, family=family)

        cells[estimator.__name__] = beside_fit(fit, lambda s=shape, e=estimator: e().fit(s.x, s.y))

    def command():
        with contextlib.redirect_stdout(io.StringIO()):
            assert cli.main(["fit", str(path), formula]) == 0

    table.to_parquet(path)
    polars = pl.from_pandas(table)
    cells["a polars frame"] = beside_fit(fit, lambda: fit(polars))
    cells["the command line with its summary, less reading the file"] = beside_fit(
        fit, command, lambda: pd.read_parquet(path)
    )
    return cells


def interfaces():
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            measure(*size, Path(folder) / "table.parquet") for size in [(800, 6), (1_000_000, 30)]
        )
    header(
        "Time, and what it adds to `fit`",
        "Interface",
        "800 rows, 6 terms",
        "1,000,000 rows, 30 terms",
    )
    for name in small:
        row(name, small[name], large[name])


if __name__ == "__main__":
    main(interfaces)
