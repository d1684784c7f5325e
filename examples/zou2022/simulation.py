"""Designs 1.1, 1.2, 2.1 and 2.2 of section 4."""

import modelavg
import numpy as np
from competitors import averages, lassos, predictors
from modelavg.candidates import Subsets
from scipy.optimize import nnls

SIZES = (50, 100, 200, 400, 800)
EFFECTS = [0, 0.15, -0.6, 0, 0.7, -0.07]


def draw(rng, rows, slopes, omitted):
    """Covariates and an omitted variable, all correlated 0.8; and the true means."""
    x = np.sqrt(0.8) * rng.standard_normal((rows, 1)) + np.sqrt(0.2) * rng.standard_normal(
        (rows, len(slopes) + 1)
    )
    return x[:, :-1], np.exp(0.1 + x @ [*slopes, omitted])


def kl_loss(etas, mean):
    """Equation (24)."""
    return (mean * (np.log(mean) - 1 - etas) + np.exp(etas)).mean(axis=-1)


def least_loss(betas, x, mean, start):
    """The least KL loss of any weights. Each Newton step is the point of a convex hull nearest
    the origin, which non-negative least squares finds."""
    x, beta = np.column_stack([np.ones(len(x)), x]), start
    for _ in range(6):
        fitted = np.exp(x @ beta)
        root = np.linalg.cholesky(x.T * fitted @ x / len(x))
        target = root.T @ beta - np.linalg.solve(root, x.T @ (fitted - mean) / len(x))
        hull = np.vstack([(betas @ root - target).T, np.ones(len(betas))])
        weights = nnls(hull, np.eye(len(hull))[-1])[0]
        beta = weights @ betas / weights.sum()
    return kl_loss(x @ beta, mean)


def replicate(task):
    """One replication's figures, by name."""
    design, rows, number, with_lasso, fixed = task
    # In Design 2 the dimension counts the intercept, as in the paper's Table 2.
    slopes = np.resize(EFFECTS, 6 if design[0] == "1" else int(rows**0.3) - 1)
    omitted, rng = 0.3 * (design[2] == "1"), np.random.default_rng([2022, rows, number])
    # With `fixed`, each run of 50 replications shares its covariates.
    x, mean = draw(
        np.random.default_rng([rows, number // 50]) if fixed else rng, rows, slopes, omitted
    )
    y = rng.poisson(mean)
    fit = modelavg.fit_arrays(x, y, method="kl", candidates=Subsets(min_terms=1), threads=1)
    if not omitted:
        error = np.linalg.norm(fit.coef.to_numpy() - [0.1, *slopes])
        return {"norm": error, "squared norm": error**2}
    new_x, new_mean = draw(rng, 1000, slopes, omitted)
    betas, candidates = (
        averages(fit) | (lassos(x, y) if with_lasso else {}),
        fit.candidate_coefs().to_numpy(),
    )
    losses = kl_loss(predictors(list(betas.values()), new_x), new_mean)
    relative = 1e3 * (losses - kl_loss(predictors(candidates, new_x), new_mean).min())
    return dict(zip(betas, relative, strict=True)) | {
        "ratio": losses[0] / least_loss(candidates, new_x, new_mean, betas["KL-MA"])
    }
