"""Reproduces Zou, Wang, Zhang and Zou (2022), and prints Markdown tables.

python examples/zou2022 [--quick] [--lasso N] [--fixed-covariates] [--figure FILE]
"""

import argparse
import multiprocessing
import os
import time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import numpy as np
import pandas as pd
import patents
import printed
from competitors import NAMES
from scipy.stats import trimboth
from simulation import SIZES, replicate


def show(title, table):
    print(
        f"\n### {title}\n\n| | {' | '.join(map(str, table.columns))} "
        f"|\n|---|{'--:|' * table.shape[1]}"
    )
    for name, row in table.iterrows():
        print(f"| {name} | {' | '.join(row)} |", flush=True)


def beside_print(runs, in_print):
    """Ours with its standard error, then the printed mean; starred if three combined
    errors apart."""
    cells = {}
    for rows, (means, deviations) in in_print.items():
        found = runs[rows].reindex(columns=NAMES)
        mean, error = (
            np.array(means.split(), float),
            np.array(deviations.split(), float) / np.sqrt(1000),
        )
        apart = (found.mean() - mean).abs() > 3 * np.hypot(found.sem(), error)
        parts = zip(found.mean(), found.sem(), mean, apart, strict=True)
        cells[f"n = {rows}"] = [
            f"{ours:.2f} ± {se:.2f} ({theirs:.2f}){' †' * far}" for ours, se, theirs, far in parts
        ]
    return pd.DataFrame(cells, index=NAMES)


def with_errors(runs, designs, figure):
    cells = {
        f"Design {d}, {figure}": [
            f"{runs[d][n][figure].mean():.3f} ± {runs[d][n][figure].sem():.3f}" for n in SIZES
        ]
        for d in designs
    }
    return pd.DataFrame(cells, index=[f"n = {n}" for n in SIZES]).T


def plot(runs, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(1, 2, figsize=(8, 3), layout="constrained", sharey=True)
    for ax, design in zip(axes, ("1.1", "2.1"), strict=True):
        ratios = [runs[design][n]["ratio"] for n in SIZES]
        ax.errorbar(SIZES, [r.mean() for r in ratios], [2 * r.sem() for r in ratios], marker="o")
        ax.axhline(1, color="grey", linewidth=0.8)
        ax.set(title=f"Design {design}", xlabel="n", xticks=SIZES[1:])
    axes[0].set_ylabel("KL loss over the least possible")
    figure.savefig(path, dpi=110)


def simulate(pool, options):
    started, runs = time.monotonic(), {}
    for design in ("1.1", "1.2", "2.1", "2.2"):
        tasks = {
            n: [
                (design, n, k, k < options.lasso, options.fixed_covariates)
                for k in range(options.replications)
            ]
            for n in SIZES
        }
        runs[design] = {n: pd.DataFrame(pool.map(replicate, tasks[n], chunksize=5)) for n in SIZES}
    show(
        "Table 1: relative KL loss in Design 1.1, times 1,000",
        beside_print(runs["1.1"], printed.TABLE_1),
    )
    show("Table 3: the same in Design 2.1", beside_print(runs["2.1"], printed.TABLE_3))
    errors = pd.concat(
        [with_errors(runs, printed.TABLE_2, figure) for figure in ("norm", "squared norm")]
    )
    for design, figures in printed.TABLE_2.items():
        errors.loc[f"Design {design}, printed"] = [f"{figure:.3f}" for figure in figures]
    show("Table 2: the error of KL-MA's coefficients", errors.sort_index())
    show(
        "Figure 1: KL-MA's loss over the least possible", with_errors(runs, ("1.1", "2.1"), "ratio")
    )
    print(f"\nThe simulations took {time.monotonic() - started:.0f} s.")
    if options.figure:
        plot(runs, options.figure)


def apply(pool, options):
    show(
        "Table 4: coefficients and bootstrap p-values",
        patents.coefficients(options.replications).map("{:.3f}".format),
    )
    splits = {
        share: pd.DataFrame(
            pool.map(
                patents.split,
                [(share, k, k < options.lasso) for k in range(options.splits)],
                chunksize=1,
            )
        )
        for share in patents.SHARES
    }

    def trimmed(found, key):
        values = trimboth(found[key].dropna(), 0.1) if key in found else [np.nan]
        return f"{np.mean(values):.3g} ({np.std(values):.2g})"

    for number, screening in enumerate(patents.SCREENINGS, 5):
        cells = {
            f"{measure}, {share:.0%}": [
                trimmed(splits[share], (screening, measure, name)) for name in NAMES
            ]
            for measure in ("SRKL", "RMSPE")
            for share in patents.SHARES
        }
        show(
            f"Table {number}: {screening}, trimmed means (and standard deviations)",
            pd.DataFrame(cells, index=NAMES),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--quick", action="store_true", help="a few replications, to see that it runs"
    )
    parser.add_argument("--only", choices=["simulation", "patents"])
    parser.add_argument(
        "--lasso",
        type=int,
        default=20,
        help="the replications and splits that get the slow Lasso columns",
    )
    parser.add_argument(
        "--fixed-covariates", action="store_true", help="share covariates among replications"
    )
    parser.add_argument("--figure", help="where to draw Figure 1")
    options = parser.parse_args()
    options.replications, options.splits = (10, 3) if options.quick else (1000, 200)
    options.lasso = min(options.lasso, 1) if options.quick else options.lasso
    with multiprocessing.Pool() as pool:
        for name, part in {"simulation": simulate, "patents": apply}.items():
            if options.only in (None, name):
                part(pool, options)


if __name__ == "__main__":
    main()
