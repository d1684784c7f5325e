"""scikit-learn estimators. They need the `sklearn` extra."""

from modelavg.sklearn.averagers import BinomialAverager, GaussianAverager, PoissonAverager
from modelavg.sklearn.mixing import MixingRegressor

__all__ = ["BinomialAverager", "GaussianAverager", "MixingRegressor", "PoissonAverager"]
