"""Designs on which refits could cost far more than the fits: does any of them?

    python benches/cliffs.py [counts] [amounts] [gaussian]

A method is timed beside `opt-aic` on the same candidates, which needs no refit.
"""

import modelavg
import numpy as np
import pandas as pd
from harness import duration, header, main, row, seconds
from real import MEAN_TARGET, WORST_TARGET, one_fit
from real_tables import Problem

TARGET = 3
SIZES = (10_000, 100_000)


def skewed(rng, rows, levels):
    """Codes whose shares follow Zipf's law, so that most levels are small."""
    shares = 1 / np.arange(1, levels + 1)
    return rng.choice(levels, rows, p=rng.permutation(shares) / shares.sum())


def numbers(values):
    """A table of numeric columns, with a linear predictor whose effects fade."""
    table = pd.DataFrame(values).add_prefix("x")
    return table, np.clip(values, -3, 3) @ (0.3 / np.arange(1, values.shape[1] + 1) ** 1.5)


def factor(levels):
    def design(rng, rows):
        table, eta = numbers(rng.standard_normal((rows, 4)))
        small, large = rng.integers(6, size=rows), skewed(rng, rows, levels)
        eta += rng.normal(0, 0.1, 6)[small] + rng.normal(0, 0.4, levels)[large]
        table = table.assign(f=pd.Categorical(small), g=pd.Categorical(large))
        return "x0 + x1 + x2 + x3 + f + g", table, eta

    return design


def interaction(rng, rows):
    table, eta = numbers(rng.standard_normal((rows, 3)))
    a, b = skewed(rng, rows, 20), skewed(rng, rows, 20)
    eta += rng.normal(0, 0.2, 20)[a] + rng.normal(0, 0.2, 20)[b]
    eta += rng.normal(0, 0.2, (20, 20))[a, b]
    return "x0 + x1 + x2 + f * g", table.assign(f=pd.Categorical(a), g=pd.Categorical(b)), eta


def rare_events(rng, rows):
    table, eta = numbers(rng.standard_normal((rows, 12)))
    return " + ".join(table), table, eta - 4


def heavy_tails(rng, rows):
    table, eta = numbers(rng.standard_t(2, (rows, 12)))
    return " + ".join(table), table, eta


FACTORS = {f"A factor of {levels:,} levels": factor(levels) for levels in (100, 500, 4_000)}
DESIGNS = FACTORS | {
    "A 20 x 20 interaction": interaction,
    "Rare events, 12 terms": rare_events,
    "Heavy tails, 12 terms": heavy_tails,
}


def simulate(design, rows, response):
    """A formula and its table. `response` draws from a generator and a linear predictor."""
    rng = np.random.default_rng(rows)
    terms, table, eta = design(rng, rows)
    return f"y ~ {terms}", table.assign(y=response(rng, eta))


def claim_counts(rng, eta):
    return rng.poisson(0.5 * np.exp(eta))


def claim_amounts(rng, eta):
    """Zero for nine policies in ten, and otherwise log-normal."""
    return (rng.poisson(0.1 * np.exp(eta)) * rng.lognormal(7, 1.2, len(eta))).round(2)


def measurements(rng, eta):
    return eta + rng.standard_normal(len(eta))


def time_of(formula, table, **options):
    return seconds(lambda: modelavg.fit(formula, table, progress=False, **options))


def beside_opt_aic(title, designs, response, method):
    header(title, "Design", "Rows", "`opt-aic`", f"`{method}`", "Ratio")
    for name, design in designs.items():
        for rows in SIZES:
            data = simulate(design, rows, response)
            plain, ours = (time_of(*data, method=own) for own in ("opt-aic", method))
            missed = f" (target {TARGET})" * (ours > TARGET * plain)
            row(name, f"{rows:,}", duration(plain), duration(ours), f"{ours / plain:.1f}{missed}")


def counts():
    beside_opt_aic("KL-MA on counts", DESIGNS, claim_counts, "kl")


def amounts():
    designs = {"A factor of 10 levels": factor(10), "A factor of 100 levels": factor(100)}
    beside_opt_aic("The jackknife on claim amounts", designs, claim_amounts, "jackknife")


def gaussian():
    header("The Gaussian jackknife", "Design", "Rows", "One fit", "`jackknife`", "In fits")
    problem, costs = Problem("", "gaussian", "y", "x0 x1 x2 x3", "f g"), []
    for name, design in FACTORS.items():
        for rows in SIZES:
            formula, table = simulate(design, rows, measurements)
            ours, theirs = time_of(formula, table, family="gaussian"), one_fit(problem, table)[0]
            costs.append(ours / theirs)
            missed = f" (target {WORST_TARGET})" * (costs[-1] > WORST_TARGET)
            row(name, f"{rows:,}", duration(theirs), duration(ours), f"{costs[-1]:.1f}{missed}")
    mean = np.exp(np.log(costs).mean())
    print(f"\nThe geometric mean is {mean:.1f} fits (target {MEAN_TARGET}).")


if __name__ == "__main__":
    main(counts, amounts, gaussian)
