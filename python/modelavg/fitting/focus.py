"""A focus: one function of the coefficients that the user cares about."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np

from modelavg._types import Floats
from modelavg.errors import InputError, unknown
from modelavg.fitting.predictor import Predictor


@dataclass(frozen=True)
class Focus:
    """`transform(linear(beta))`, where `linear` is a function of all coefficients."""

    name: str
    linear: Callable[[Floats], float]
    gradient: Floats | None
    """That of `linear`, where it is constant."""
    transform: Callable[[Floats], Floats] = np.asarray
    is_row: bool = False
    """Whether it is a row's mean. Any other focus needs only the named coefficients."""

    @classmethod
    def read(cls, focus: object, predictor: Predictor) -> "Focus":
        """From a coefficient's name, one row of data, or a function of the `coef` Series."""
        columns = predictor.schema.columns
        public = predictor.shown
        if focus is None:
            raise InputError(
                "This needs focus=: a coefficient's name, one row of data, "
                "or a function of the coefficients."
            )
        if isinstance(focus, str):
            if focus not in columns[public]:
                raise unknown("coefficient", focus, columns[public], " in focus")
            column = columns.index(focus)
            unit = np.eye(1, predictor.schema.width, column)[0]
            return cls(focus, lambda beta: float(beta[column]), unit)
        if callable(focus):
            import pandas as pd

            def value(beta: Floats) -> float:
                if not isinstance(
                    found := focus(pd.Series(beta[public], index=columns[public])), Real
                ):
                    raise InputError(f"A focus must give one number, not {type(found).__name__}.")
                return float(found)

            return cls(getattr(focus, "__name__", "focus"), value, None)
        rows = predictor.read(focus, rate=None)
        if rows.count != 1 or rows.used is not None:
            raise InputError(
                "focus must be one complete row of data, "
                f"not {rows.count} rows or one with missing values."
            )
        x = rows.matrix(slice(None))[0]
        offset = 0.0 if rows.offset is None else float(rows.offset[0])
        mean = predictor.family.link.mean
        return cls("mean", lambda beta: float(x @ beta) + offset, x, mean, is_row=True)

    def slope(self, beta: Floats, errors: Floats) -> Floats:
        """The gradient of `linear` at `beta`, where the standard errors of the named coefficients
        set the steps if it is numerical."""
        if self.gradient is not None:
            return self.gradient
        slope = np.zeros(len(beta))
        for k in (errors > 0).nonzero()[0]:
            step = np.where(np.arange(len(beta)) == k, 1e-4 * errors[k], 0.0)
            slope[k] = (self.linear(beta + step) - self.linear(beta - step)) / (2 * step[k])
        if not np.isfinite(slope).all():
            raise InputError(
                f"The focus {self.name!r} is not finite near the full model's coefficients."
            )
        return slope

    def derivative(self, beta: Floats) -> float:
        """The derivative of `transform` at `beta`."""
        if self.transform is np.asarray:
            return 1.0
        low, high = self.transform(self.linear(beta) + np.array([-1e-5, 1e-5]))
        return float(high - low) / 2e-5
