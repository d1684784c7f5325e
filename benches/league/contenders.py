"""Each contender maps training rows to coefficients, the intercept first."""

import modelavg
import numpy as np
from modelavg.candidates import Nested, Union
from modelavg.likelihoods.poisson import Poisson
from modelavg.weights.registry import METHODS as REGISTRY

METHODS = [name for name, method in REGISTRY.items() if method.suits(Poisson) and name != "full"]
RULES = {
    "correlation": Nested(),
    "wald": Nested("wald"),
    "elimination": Nested("elimination"),
    "correlation+wald": Union(Nested(), Nested("wald")),
    "correlation+elimination": Union(Nested(), Nested("elimination")),
}
WEIGHTS = {
    "kl": {"method": "kl"},
    "kl pearson": {"method": "kl", "dispersion": "pearson"},
    "cv": {"method": "cv"},
}


def ours(rule=None, **options):
    def fit(x, y):
        candidates = "all" if x.shape[1] <= 12 else rule or "nested"
        offered = {"candidates": candidates, "focus": x.mean(axis=0)}
        uses = REGISTRY[options["method"]].uses if "method" in options else ()
        chosen = {name: value for name, value in offered.items() if name in uses} | options
        return modelavg.fit_arrays(x, y, threads=1, **chosen).coef.to_numpy()

    return fit


def stepwise(x, y):
    """From the full model, add or drop whichever one term lowers AIC most."""
    names, model = [f"x{k}" for k in range(x.shape[1])], None
    chosen = frozenset(names)
    while chosen != model:
        model = chosen
        neighbours = [model, *(model ^ {name} for name in names)]
        fit = modelavg.fit_arrays(x, y, method="aic", candidates=neighbours, threads=1)
        chosen = neighbours[fit.weights.argmax()]
    return fit.coef.to_numpy()


def penalised(l1_ratio):
    def fit(x, y):
        from glum import GeneralizedLinearRegressorCV

        varying = np.ptp(x, axis=0) > 0
        centre, scale = x[:, varying].mean(axis=0), x[:, varying].std(axis=0)
        z = (x[:, varying] - centre) / scale
        largest = np.abs(z.T @ y).max() / len(y) / max(l1_ratio, 0.01)
        alphas = largest * np.geomspace(1, 1e-3 if l1_ratio else 1e-5, 20)
        model = GeneralizedLinearRegressorCV(
            family="poisson", l1_ratio=l1_ratio, alphas=alphas, cv=5
        ).fit(z, y)
        slopes = np.zeros(x.shape[1])
        slopes[varying] = model.coef_ / scale
        return np.append(model.intercept_ - centre @ slopes[varying], slopes)

    return fit


SCREENED = {
    f"{weights}, {name}": ours(rule, **options)
    for name, rule in RULES.items()
    for weights, options in WEIGHTS.items()
    if name != "correlation"
}
CONTENDERS = {
    "auto": ours(candidates="auto"),
    **{name: ours(method=name) for name in METHODS},
    "kl pearson": ours(**WEIGHTS["kl pearson"]),
    **SCREENED,
    "full GLM": ours(method="full"),
    "stepwise AIC": stepwise,
    "lasso": penalised(1.0),
    "elastic net": penalised(0.5),
    "ridge": penalised(0.0),
}
