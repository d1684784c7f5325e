"""Adaptive regression by mixing of whole procedures (Yang 2001; Yuan and Yang 2005)."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import _safe_indexing, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, indexable

from modelavg._types import Floats, Ints, PerRow, Table
from modelavg.errors import InputError, choice, whole

_DENSITIES: dict[str, Callable[[Floats], Floats]] = {
    "normal": lambda t: -(t**2) / 2,
    "laplace": lambda t: -np.sqrt(2) * np.abs(t),
}


class MixingRegressor(RegressorMixin, BaseEstimator):
    """Averages the predictions of any regressors, weighted by their likelihood on held-out halves.

    Args:
        estimators: The regressors.
        form: `"split"` is Wang, Zhang and Zou's (44): weights from the whole second half, applied
            to fits on all rows. `"sequential"` is their (49) to (54): the mean of the weights as
            the second half arrives, applied to the first half's fits.
        density: `"normal"`, `"laplace"`, or the log density of an error of unit variance.
        prior: Each regressor's prior weight; equal by default.
        screen: Mix only this many regressors, those of least error on the first half (ARMS).
        splits: The number of random halvings.
        random_state: Seeds them.

    A regressor's error variance is estimated within the first half, by fitting it to each half of
    that and predicting the other, since a flexible one has no residuals on the rows it has seen.

    Attributes:
        weights_: Each regressor's weight.
        estimators_: The fitted regressors that predictions use.
    """

    def __init__(
        self,
        estimators: Sequence[BaseEstimator],
        *,
        form: str = "split",
        density: str | Callable[[Floats], Floats] = "normal",
        prior: Sequence[float] | None = None,
        screen: int | None = None,
        splits: int = 20,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.estimators = estimators
        self.form = form
        self.density = density
        self.prior = prior
        self.screen = screen
        self.splits = splits
        self.random_state = random_state

    def _log_prior(self) -> Floats:
        prior = (
            np.ones(len(self.estimators))
            if self.prior is None
            else np.asarray(self.prior, dtype=np.float64)
        )
        if (
            not len(self.estimators)
            or prior.shape != (len(self.estimators),)
            or not ((prior > 0) & (prior < np.inf)).all()
        ):
            raise InputError(
                "estimators must be a list of regressors, and prior one positive weight for each."
            )
        return np.log(prior)

    def _errors(
        self, X: Table, y: Floats, train: Ints, test: Ints
    ) -> tuple[list[BaseEstimator], Floats]:
        fitted = [
            clone(estimator).fit(_safe_indexing(X, train), y[train])
            for estimator in self.estimators
        ]
        return fitted, y[test] - np.array(
            [np.ravel(model.predict(_safe_indexing(X, test))) for model in fitted]
        )

    def _weigh(self, X: Table, y: Floats, order: Ints) -> tuple[list[BaseEstimator], Floats]:
        first, second = np.split(order, [len(order) // 2])
        a, b = np.array_split(first, 2)
        inner = np.hstack([self._errors(X, y, a, b)[1], self._errors(X, y, b, a)[1]])
        sigma = np.sqrt((inner**2).mean(axis=1, keepdims=True)) + 1e-12 * y.std() + 1e-150
        fitted, errors = self._errors(X, y, first, second)
        density = (
            self.density
            if callable(self.density)
            else _DENSITIES[choice("density", self.density, _DENSITIES)]
        )
        evidence = np.column_stack(
            [self._log_prior(), density(errors / sigma) - np.log(sigma)]
        ).cumsum(axis=1)
        if np.isnan(evidence).any():
            raise InputError("A regressor predicted values that are not finite.")
        if self.screen is not None:
            evidence[
                sigma[:, 0].argsort(kind="stable")[whole("screen", self.screen, 1) :]
            ] = -np.inf
        weights = softmax(evidence, axis=0)
        return fitted, weights[:, -1] if self.form == "split" else weights[:, :-1].mean(axis=1)

    def fit(self, X: Table, y: PerRow) -> Self:
        """Fit and weigh the regressors. `X` reaches them as it is, so pipelines can take tables."""
        X, y = indexable(X, column_or_1d(y, dtype=np.float64))
        choice("form", self.form, ("split", "sequential"))
        self._log_prior()
        if len(y) < 8 or not np.isfinite(y).all():
            raise InputError(f"Mixing needs at least 8 rows, not {len(y)}, and a finite y in each.")
        rng = check_random_state(self.random_state)
        count = whole("splits", self.splits, 1)
        self.estimators_: list[BaseEstimator] = []
        shares = np.zeros((count, len(self.estimators)))
        for share in shares:
            fitted, share[:] = self._weigh(X, y, rng.permutation(len(y)))
            self.estimators_ += fitted if self.form == "sequential" else []
        self.weights_ = shares.mean(axis=0)
        self._shares = shares.ravel() / count if self.form == "sequential" else self.weights_
        if self.form == "split":
            self.estimators_ = [clone(estimator).fit(X, y) for estimator in self.estimators]
        return self

    def predict(self, X: Table) -> Floats:
        """The weighted mean of the regressors' predictions."""
        check_is_fitted(self)
        pairs = zip(self._shares, self.estimators_, strict=True)
        return np.sum(
            [share * np.ravel(model.predict(X)) for share, model in pairs if share > 0], axis=0
        )
