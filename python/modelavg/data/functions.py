"""The functions that a formula may call on each row alone."""

from collections.abc import Callable

import numpy as np

from modelavg._types import Floats

# Arity is fixed here, because a further argument to a NumPy function is an array to write to.
UNARY: dict[str, Callable[[Floats], Floats]] = {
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
ELEMENTWISE: dict[str, tuple[int, Callable[..., Floats]]] = {
    **{name: (1, function) for name, function in UNARY.items()},
    "minimum": (2, np.minimum),
    "maximum": (2, np.maximum),
    "clip": (3, np.clip),
    "where": (3, np.where),
}
SPECIAL = ("C", "Q", "offset")
