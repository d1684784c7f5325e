"""KL-MA and its competitors (Zou et al. 2022, section 4.2), each as a coefficient vector."""

import warnings

import modelavg
import numpy as np

# Equal weights stand in for bagging, which the paper does not specify in full.
METHODS = {
    "KL-MA": "kl",
    "AIC": "aic",
    "BIC": "bic",
    "SAIC": "saic",
    "SBIC": "sbic",
    "OPT1": "opt-aic",
    "OPT2": "opt-bic",
    "Bagging": "equal",
    "Full": "full",
}
NAMES = [
    "KL-MA",
    "AIC",
    "BIC",
    "Lasso",
    "Post-Lasso",
    "SAIC",
    "SBIC",
    "OPT1",
    "OPT2",
    "Bagging",
    "Full",
]


def averages(fit):
    """Every method but the Lassos, from one set of candidate fits."""
    return {
        name: (fit if method == "kl" else fit.reweight(method)).coef.to_numpy()
        for name, method in METHODS.items()
    }


def lassos(x, y):
    """Five-fold cross-validation over 100 evenly spaced penalties from 0.001 to 1."""
    from glum import GeneralizedLinearRegressorCV

    alphas = np.linspace(1, 0.001, 100)
    # Penalties well above the one that zeroes every slope all give the same fit.
    alphas = alphas[
        max(0, (alphas > 1.5 * np.abs(x.T @ (y - y.mean())).max() / len(y)).sum() - 1) :
    ]
    with warnings.catch_warnings(action="ignore"):
        lasso = GeneralizedLinearRegressorCV(family="poisson", l1_ratio=1, alphas=alphas, cv=5).fit(
            x, y
        )
    selected = [f"x{k}" for k in lasso.coef_.nonzero()[0]]
    refitted = modelavg.fit_arrays(x, y, method="equal", candidates=[selected], threads=1)
    return {
        "Lasso": np.append(lasso.intercept_, lasso.coef_),
        "Post-Lasso": refitted.coef.to_numpy(),
    }


def predictors(betas, x):
    """A row of linear predictors for each row of coefficients."""
    betas = np.asarray(betas)
    return betas[:, :1] + betas[:, 1:] @ x.T
