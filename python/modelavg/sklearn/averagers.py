"""Model averaging for each GLM family, as an estimator."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_log_loss_score, d2_tweedie_score
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from modelavg._types import Floats, PerRow, Table
from modelavg.candidates.sets import Rule
from modelavg.data.frames import per_row
from modelavg.data.response import check_size
from modelavg.data.values import as_numbers
from modelavg.errors import InputError, unknown
from modelavg.progress import Job
from modelavg.request import Request
from modelavg.result import AveragedFit
from modelavg.weights.registry import users_of

Features: TypeAlias = str | Iterable[str | int]
"""Some columns of `X`, by name or by position."""


_MERGED_UP_TO = 100
"""Rows for each column up to which "auto" might draw folds, once equal rows are merged."""


def _weights(sample_weight: PerRow, rows: int) -> Floats | None:
    if sample_weight is None:
        return None
    weights = as_numbers(per_row(sample_weight, "sample_weight", rows), "sample_weight")
    check_size(weights, None, "sample_weight")
    if not weights.any():
        raise InputError("sample_weight is zero in every row. Some weight must be above zero.")
    return weights


def _distinct(keys: Floats, weights: Floats | None, *values: Floats) -> list[Floats]:
    """The distinct rows of positive weight in sorted order, with their totals of the weights and
    of `values`. Folds then ignore the order of the rows, and whether they are repeated or
    weighted."""
    weights = np.ones(len(keys)) if weights is None else weights
    distinct, group = np.unique(keys[weights > 0], axis=0, return_inverse=True)
    totals = [
        np.bincount(group.ravel(), column[weights > 0]).astype(np.float64)
        for column in (weights, *values)
    ]
    return [distinct, *totals]


@dataclass(kw_only=True, repr=False, eq=False)
class _Averager(BaseEstimator):
    """The parameters are those of `modelavg.fit`. Terms are named by feature name or position.

    A sample weight is a frequency, and may be fractional. For relative weights use `modelavg.fit`.

    Attributes:
        coef_: The averaged slopes.
        intercept_: The averaged intercept.
        weights_: Each candidate's weight.
        result_: The `AveragedFit`, whose terms are named `x0`, `x1` and so on.
    """

    _family: ClassVar[str]

    method: str = "auto"
    candidates: str | Rule | Iterable[Features] = "auto"
    keep: Features | None = None
    refit: str = "auto"
    dispersion: float | str = "auto"
    method_options: Mapping[str, object] | None = None
    seed: int = 0
    threads: int | None = None

    def _terms(self, names: Features) -> list[str]:
        known = list(getattr(self, "feature_names_in_", ()))
        terms = []
        for name in [names] if isinstance(names, str) else names:
            if isinstance(name, str) and known and name not in known:
                raise unknown("feature", name, known)
            if name in known:
                terms.append(f"x{known.index(name)}")
            else:
                terms.append(name if isinstance(name, str) else f"x{name}")
        return terms

    def _read(self, X: Table, y: PerRow, **checks: bool) -> tuple[Floats, PerRow]:
        # The core finds values that are not finite as it copies them, and names them.
        return validate_data(
            self,
            X,
            y,
            dtype=np.float64,
            ensure_min_samples=2,
            ensure_all_finite=np.size(X) < 10**6 if hasattr(X, "shape") else True,
            **checks,
        )

    def _draws_folds(self, X: Floats) -> bool:
        return self.method in users_of("folds") or (
            self.method == "auto" and len(X) <= _MERGED_UP_TO * X.shape[1]
        )

    def _method(self, X: Floats, frequency: Floats | None) -> str:
        return self.method

    def _fit(self, X: Floats, y: Floats, **row_data: PerRow) -> Self:
        options = self.get_params()
        if not isinstance(self.candidates, str | Rule):
            options["candidates"] = [self._terms(model) for model in self.candidates]
        options["keep"] = None if self.keep is None else self._terms(self.keep)
        options["method"] = self._method(X, row_data.get("frequency"))
        request = Request.read({"family": self._family, "progress": False, **options, **row_data})
        request = replace(request, allows_fractions=True)
        with Job(self.threads, False):
            self.result_ = AveragedFit.of(request.array_study(X, y, None))
        coefficients = self.result_.coef.to_numpy()
        self.intercept_ = float(coefficients[0])
        self.coef_ = coefficients[1:].copy()
        self.weights_ = self.result_.weights.copy()
        return self

    def _fit_weighted(self, X: Floats, y: Floats, sample_weight: PerRow) -> Self:
        weights = _weights(sample_weight, len(X))
        if weights is not None:
            # Weights that are mostly under one are shares, not frequencies. They are raised until
            # the observations are Kish's effective number. Whole weights never are.
            weights = weights / min(1.0, np.average(weights, weights=weights))
        if self._draws_folds(X):
            rows, weights = _distinct(np.column_stack([X, y]), weights)
            X = rows[:, :-1]
            y = rows[:, -1]
        return self._fit(X, y, frequency=weights)

    def _rows(self, X: Table) -> Floats:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _mean(self, X: Table) -> Floats:
        rows = self._rows(X)
        return self.result_.predict(rows, rate=True)


class _Regressor(RegressorMixin, _Averager):
    """For a response of numbers."""

    def fit(self, X: Table, y: PerRow, sample_weight: PerRow = None) -> Self:
        """Fit the average."""
        X, y = self._read(X, y, y_numeric=True)
        return self._fit_weighted(X, np.asarray(y, dtype=np.float64), sample_weight)

    def predict(self, X: Table) -> Floats:
        """The mean."""
        return self._mean(X)


class _PositiveAverager(_Regressor):
    """For a response that cannot be negative."""

    def _power(self) -> float:
        """That of the Tweedie deviance by which it is scored."""
        return 1.0

    def score(self, X: Table, y: PerRow, sample_weight: PerRow = None) -> float:
        """The share of the deviance that is explained."""
        mean = self.predict(X)
        return float(d2_tweedie_score(y, mean, sample_weight=sample_weight, power=self._power()))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags


class PoissonAverager(_PositiveAverager):
    """Poisson regression by model averaging.

    As in `PoissonRegressor`, `y` may be a rate, with its exposure as `sample_weight`. Where their
    product is not a whole count, they are amounts, whose units change no slope.
    """

    _family = "poisson"

    def fit(self, X: Table, y: PerRow, sample_weight: PerRow = None) -> Self:
        """Fit the counts `y * sample_weight` with the exposure `sample_weight`."""
        X, y = self._read(X, y, y_numeric=True)
        exposure = _weights(sample_weight, len(X))
        counts = np.asarray(y, dtype=np.float64) * (1 if exposure is None else exposure)
        # Rates that were kept in single precision still count as rates.
        whole = bool(
            (np.abs(counts - counts.round()) <= np.minimum(3e-7 * np.abs(counts), 0.01)).all()
        )
        counts = counts.round() if whole else counts
        if (
            self._draws_folds(X)
            and counts.min() >= 0
            and (X.shape[1] > 12 or self.method != "auto")
        ):
            X, exposure, counts = _distinct(X, exposure, counts)
        return self._fit(X, counts, exposure=exposure)

    def predict(self, X: Table) -> Floats:
        """The mean per unit of exposure."""
        return self._mean(X)


class GaussianAverager(_Regressor):
    """Linear regression by model averaging. Its `score`, R squared, is the explained deviance.

    Under fractional sample weights `method="auto"` means Mallows averaging, since no copy of a row
    can be left out.
    """

    _family = "gaussian"

    def _method(self, X: Floats, frequency: Floats | None) -> str:
        if self.method != "auto" or frequency is None or not (frequency % 1).any():
            return self.method
        # A fractional weight has no copy of its row for the jackknife to leave out.
        return "cv" if X.shape[1] > max(12, len(X) / 10) else "opt-aic"


@dataclass(kw_only=True, repr=False, eq=False)
class NegativeBinomialAverager(_PositiveAverager):
    """Negative binomial regression by model averaging. `theta` is estimated unless it is given.

    It is scored by the Poisson deviance, so that fits with different thetas can be compared.
    """

    _family = "negbin"

    theta: float | None = None


class GammaAverager(_PositiveAverager):
    """Gamma regression by model averaging."""

    _family = "gamma"

    def _power(self) -> float:
        return 2.0


@dataclass(kw_only=True, repr=False, eq=False)
class TweedieAverager(_PositiveAverager):
    """Tweedie regression by model averaging, with a `power` between 1 and 2."""

    _family = "tweedie"

    power: float = 1.5

    def _power(self) -> float:
        return self.power


@dataclass(kw_only=True, repr=False, eq=False)
class BinomialAverager(ClassifierMixin, _Averager):
    """Regression of two classes by model averaging, under the logit, probit or cloglog `link`."""

    _family = "binomial"

    link: str = "logit"

    def fit(self, X: Table, y: PerRow, sample_weight: PerRow = None) -> Self:
        """Fit the probability of `classes_[1]`."""
        X, y = self._read(X, y)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) != 2:
            raise InputError(
                "Only binary classification is supported, "
                f"but y has {len(self.classes_)} class{'es' if len(self.classes_) > 1 else ''}."
            )
        success = y == self.classes_[1]
        weights = _weights(sample_weight, len(X))
        if weights is not None and not (weights[success].any() and weights[~success].any()):
            raise InputError("sample_weight leaves only one class.")
        return self._fit_weighted(X, success.astype(np.float64), weights)

    def decision_function(self, X: Table) -> Floats:
        """The link of the probability of `classes_[1]`, less that of one half."""
        at_half = np.log(np.log(2)) if self.link == "cloglog" else 0.0
        return self._rows(X) @ self.coef_ + self.intercept_ - at_half

    def predict_proba(self, X: Table) -> Floats:
        """The probability of each class."""
        success = self._mean(X)
        return np.column_stack([1 - success, success])

    def predict(self, X: Table) -> NDArray[np.generic]:
        """The likelier class."""
        likelier = (self.decision_function(X) > 0).astype(np.intp)
        return self.classes_[likelier]

    def score(self, X: Table, y: PerRow, sample_weight: PerRow = None) -> float:
        """The share of the binomial deviance that is explained."""
        return float(
            d2_log_loss_score(
                y, self.predict_proba(X), sample_weight=sample_weight, labels=self.classes_
            )
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
