"""A sweep of rough designs: does refit="auto" keep the accuracy contract?

The yardstick is refit="all", which the tests hold to the paper's recipe done literally.

    python benches/accuracy.py [DESIGNS [FIRST_SEED]]
"""

import sys

import modelavg
import numpy as np
import real_tables
from peers import design_matrix
from shapes import Shape

LIMITS = {"penalties": 1e-3, "coefficients": 1e-3, "criterion": 1e-5}


# Designs that need one of the guards: against a stale Hessian, an overshooting series, or a row
# that the sample misses.
HARD_SEEDS = [100559, 100630, 101104, 200276, 200325, 201116, 202307, 300067, 600674, 601550]


def rough_design(seed):
    """Heavy tails, rare dummies, sparse factors, exposures and overdispersion, in random doses."""
    rng = np.random.default_rng(seed)
    long = seed % 50 == 0
    rows = 26_000 if long else int(np.exp(rng.uniform(np.log(25), np.log(3_000))))
    nested = not long and rows > 100 and rng.random() < 0.3
    terms = int(
        rng.integers(8, 20) if nested else 5 if long else rng.integers(2, 7 if rows < 1000 else 6)
    )
    shared = rng.standard_normal(rows) * rng.uniform(0, 1.5)
    kinds = [
        lambda: shared + rng.standard_normal(rows),
        lambda: shared + rng.standard_t(rng.choice([1.5, 3]), rows),
        lambda: rng.lognormal(0, rng.uniform(0.5, 1.5), rows),
        lambda: rng.permutation(rows) < rng.integers(1, 12) * (30 if long else 1),
        lambda: rng.permutation(rows) < rng.uniform(0.1, 0.5) * rows,
        lambda: np.minimum(rng.geometric(rng.uniform(0.3, 0.7), rows), 4 + min(rows // 20, 12)),
    ]
    chosen = rng.integers(len(kinds), size=terms)
    x = np.column_stack([kinds[kind]() for kind in chosen]).astype(float)
    effects = rng.normal(0, 1, terms) * rng.choice([0, 3 / np.sqrt(rows), 0.3], terms)
    exposure = rng.lognormal(0, rng.choice([0, 1]), rows)
    mean = exposure * np.exp(np.clip((x - x.mean(axis=0)) @ effects, -3, 3))
    mean *= (0.02 if long else rng.choice([0.15, 0.5, 1.5, 8, 100])) / mean.mean()
    y = rng.poisson(mean * (rng.gamma(0.7, size=rows) if rng.random() < 0.3 else 1)).astype(float)
    y[:3] += y.sum() < 5
    return Shape(x, y, "nested" if nested else "all", exposure, list(np.flatnonzero(chosen == 5)))


def factor_design(seed):
    """Skewed factors, crossed or nested, with many levels of no event, one event or a few."""
    rng = np.random.default_rng(seed)
    rows, columns = int(rng.integers(1_000, 3_000)), []
    for _ in range(factors := int(rng.integers(1, 4))):
        shares = np.arange(1, rng.choice([8, 30, 90])) ** -rng.uniform(0.3, 2)
        codes = rng.choice(len(shares), rows, p=rng.permutation(shares) / shares.sum())
        if columns and rng.random() < 0.3:
            # Most rows follow the factor before, so that small levels of the two overlap.
            codes = np.where(rng.random(rows) < 0.8, columns[-1] % len(shares), codes)
        columns.append(codes)
    eta = sum(rng.normal(0, rng.choice([0, 0.2, 0.6]), 90)[codes] for codes in columns)
    for _ in range(rng.integers(1, 5 - factors)):
        columns.append(rng.standard_t(rng.choice([3, 30]), rows))
        eta += rng.choice([0, 2 / np.sqrt(rows), 0.3]) * np.clip(columns[-1], -4, 4)
    exposure = rng.lognormal(0, rng.choice([0, 1]), rows)
    mean = exposure * np.exp(eta)
    mean *= rng.choice([0.08, 0.3, 1.5]) / mean.mean()
    y = rng.poisson(mean * (rng.gamma(0.7, size=rows) if rng.random() < 0.3 else 1)).astype(float)
    return Shape(np.column_stack(columns), y, "all", exposure, list(range(factors)))


def real_sample(problem, rows=2_000):
    """Some rows of a real table, with its first numeric term and its last three factors."""
    table = problem.table()
    table = table.sample(min(rows, len(table)), random_state=0)
    columns = [table[name].cat.codes for name in problem.factors.split()[-3:]]
    x = np.column_stack([*columns, table[problem.numeric.split()[0]]]).astype(float)
    return Shape(x, table["y"].to_numpy(), "all", np.ones(len(x)), list(range(len(columns))))


def shares_of_contract(shape, dispersion=1.0):
    options = {
        "method": "kl",
        "factors": shape.factors,
        "dispersion": dispersion,
        **shape.options(),
    }
    auto, exact = (
        modelavg.fit_arrays(shape.x, shape.y, refit=refit, **options) for refit in ("auto", "all")
    )
    x, coefs = design_matrix(shape)[0], exact.candidate_coefs().fillna(0).to_numpy()
    eta, change = (
        x @ exact.coef + np.log(shape.exposure),
        x @ ((auto.weights - exact.weights) @ coefs),
    )
    used = (auto.weights > 0) | (exact.weights > 0)
    excess = (np.exp(eta) * np.expm1(change) - shape.y * change).sum() + (
        auto.weights - exact.weights
    )[used] @ exact.penalties[used]
    largest = coefs[exact.model_table().sort_index().query("penalty < inf")["rank"].idxmax()]
    own = x[:, largest != 0]
    errors = np.sqrt(
        dispersion * np.linalg.pinv(own.T * (shape.exposure * np.exp(x @ largest)) @ own).diagonal()
    )
    found = {
        "penalties": np.abs(
            auto.penalties[auto.weights > 0] / exact.penalties[auto.weights > 0] - 1
        ).max(),
        "coefficients": np.abs((auto.coef - exact.coef)[largest != 0] / errors).max(),
        "criterion": excess / dispersion,
    }
    return {name: found[name] / limit for name, limit in LIMITS.items()}


def cases(designs, first):
    for seed in [*range(first, first + designs), *HARD_SEEDS]:
        design = factor_design if seed % 3 == 1 else rough_design
        yield f"seed {seed}", design(seed), 4.0 if seed % 5 == 1 else 1.0
    for name, problem in real_tables.TUNED.items():
        if problem.family == "poisson" and problem.is_available():
            yield name, real_sample(problem), 1.0


def main(designs=500, first=0):
    worst, breaches = dict.fromkeys(LIMITS, 0.0), 0
    for case, shape, dispersion in cases(designs, first):
        shares = shares_of_contract(shape, dispersion)
        worst = {name: max(worst[name], share) for name, share in shares.items()}
        if not all(share <= 1 for share in shares.values()):
            breaches += 1
            print(f"{case} breaches the contract: {shares}", flush=True)
    print(f"{designs} designs, the hard ones and the real samples, {breaches} breaches.")
    print("The largest share of each limit:", ", ".join(f"{k} {x:.0%}" for k, x in worst.items()))
    return breaches > 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
