"""scikit-learn estimators. They need the `sklearn` extra."""

from modelavg.sklearn.averagers import (
    BinomialAverager,
    GammaAverager,
    GaussianAverager,
    NegativeBinomialAverager,
    PoissonAverager,
    TweedieAverager,
)
from modelavg.sklearn.mixing import MixingRegressor

__all__ = [
    "BinomialAverager",
    "GammaAverager",
    "GaussianAverager",
    "MixingRegressor",
    "NegativeBinomialAverager",
    "PoissonAverager",
    "TweedieAverager",
]
