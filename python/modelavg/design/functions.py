"""The functions that a formula may call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from modelavg import limits
from modelavg._types import Floats
from modelavg.design.values import Basis
from modelavg.errors import LimitError

# Arity is fixed here, because a further argument to a NumPy function is an array to write to.
UNARY: dict[str, Callable[[Any], Any]] = {
    "I": np.asarray,
    "abs": np.abs,
    "arcsinh": np.arcsinh,
    "ceil": np.ceil,
    "cos": np.cos,
    "exp": np.exp,
    "exp10": lambda x: np.power(10.0, x),
    "exp2": np.exp2,
    "expm1": np.expm1,
    "floor": np.floor,
    "log": np.log,
    "log10": np.log10,
    "log1p": np.log1p,
    "log2": np.log2,
    "round": np.round,
    "sign": np.sign,
    "sin": np.sin,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
}
ELEMENTWISE: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, function) for name, function in UNARY.items()},
    "minimum": (2, np.minimum),
    "maximum": (2, np.maximum),
    "clip": (3, np.clip),
    "where": (3, np.where),
}
STATEFUL = ("bs", "cc", "center", "cr", "poly", "scale", "standardize")
"""formulaic's transforms that learn from the training rows."""
SPECIAL = ("C", "Q", "offset")


def _as_json(state: Any) -> Any:
    if isinstance(state, dict):
        if state and all(isinstance(key, int) for key in state):
            return [_as_json(state[key]) for key in sorted(state)]
        return {key: _as_json(value) for key, value in state.items()}
    return (
        np.asarray(state).tolist() if isinstance(state, np.ndarray | np.generic | list) else state
    )


def _call(name: str, x: Floats, args: list[Any], kwargs: dict[str, Any], state: Any) -> Any:
    from formulaic.transforms import TRANSFORMS

    sizes = [*args[:1], kwargs.get("df"), kwargs.get("degree")]
    if name not in ("scale", "standardize") and any(
        (size or 0) > limits.LEVELS / 10 for size in sizes
    ):
        raise LimitError(f"{name}() may make at most {limits.LEVELS // 10} columns.")
    return TRANSFORMS[name](x, *args, **kwargs, _state=state)


def learn(name: str, x: Floats, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """What a stateful function keeps from the training rows, in a form that JSON can hold."""
    state: dict[str, Any] = {}
    _call(name, x, args, kwargs, state)
    return _as_json(state)


def apply(
    name: str, x: Floats, args: list[Any], kwargs: dict[str, Any], state: dict[str, Any]
) -> Floats | Basis:
    """A stateful function of any rows, under the state that it learned."""
    state = {
        key: np.array(v) if key == "constraints" and v is not None else v
        for key, v in state.items()
    }
    made = _call(name, x, args, kwargs, state)
    values = getattr(made, "__wrapped__", made)
    if isinstance(values, dict):
        return Basis(np.column_stack(list(values.values())), [str(key) for key in values])
    if np.ndim(values) == 2:
        return Basis(values, [str(k + 1) for k in range(values.shape[1])])
    return np.asarray(values, dtype=np.float64)
