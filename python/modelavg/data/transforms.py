"""Splines, polynomials and scalings: the functions that learn from the training rows.

What each learns is its state, which is saved with a fit. A state is our own description, in plain
numbers, and is applied through public arguments only, so that no upgrade of formulaic changes it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from modelavg import limits
from modelavg._types import Floats
from modelavg.data.values import Basis
from modelavg.errors import LimitError

Settings: TypeAlias = dict[str, Any]
"""The arguments of one call after its column, by name."""
State: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Transform:
    """A function with a state."""

    defaults: Settings
    """Its arguments after the column, in order."""
    learn: Callable[[Floats, Settings], State]
    apply: Callable[[Floats, Settings, State], Floats | Basis]

    def settings(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Settings:
        """Match a call's arguments to their names."""
        if len(args) > len(self.defaults) or kwargs.keys() - list(self.defaults)[len(args) :]:
            raise TypeError(
                f"after its column, {name}() takes {', '.join(self.defaults) or 'nothing'}"
            )
        settings = self.defaults | dict(zip(self.defaults, args, strict=False)) | kwargs
        if max(settings.get("df") or 0, settings.get("degree") or 0) > limits.BASIS_COLUMNS:
            raise LimitError(f"{name}() may make at most {limits.BASIS_COLUMNS} columns.")
        return settings


def _spline(name: str, x: Floats, **arguments: Any) -> Basis:
    from formulaic.transforms import TRANSFORMS

    columns = dict(TRANSFORMS[name](x, **arguments))
    return Basis(np.column_stack(list(columns.values())), [str(key) for key in columns])


def _learn_b_spline(x: Floats, settings: Settings) -> State:
    placed: dict[str, Any] = {}
    _spline("bs", x, **settings, _state=placed)
    return {"knot_vector": [float(knot) for knot in placed["knots"]]}


def _apply_b_spline(x: Floats, settings: Settings, state: State) -> Basis:
    knots = state["knot_vector"]
    repeats = settings["degree"] + 1
    if settings["extrapolation"] == "raise" and (outside := (x < knots[0]) | (x > knots[-1])).any():
        raise ValueError(
            f"{x[outside][0]:g} is outside its range, {knots[0]:g} to {knots[-1]:g}. Set "
            "lower_bound= and upper_bound=, or use cr(), which extends as a line"
        )
    placed = {"knots": knots[repeats:-repeats], "lower_bound": knots[0], "upper_bound": knots[-1]}
    return _spline("bs", x, **settings | placed | {"df": None})


def _learn_cubic_spline(x: Floats, settings: Settings) -> State:
    placed: dict[str, Any] = {}
    _spline("cr", x, **settings, _state=placed)
    constraints = placed["constraints"]
    return {
        "knots": [float(knot) for knot in placed["knots"]],
        "constraints": None if constraints is None else np.asarray(constraints).tolist(),
    }


def _apply_cubic_spline(x: Floats, settings: Settings, state: State) -> Basis:
    lower, *inner, upper = state["knots"]
    placed = {"knots": inner, "lower_bound": lower, "upper_bound": upper, "df": None}
    return _spline("cr", x, **settings | placed | {"constraints": state["constraints"]})


def _next_polynomial(x: Floats, earlier: list[Floats], state: State) -> Floats:
    """The three-term recurrence of orthogonal polynomials."""
    degree = len(earlier) - 1
    squares = state["sums_of_squares"]
    polynomial = (x - state["centres"][degree]) * earlier[-1]
    if degree > 0:
        polynomial -= squares[degree] / squares[degree - 1] * earlier[-2]
    return polynomial


def _learn_polynomials(x: Floats, settings: Settings) -> State:
    if settings["raw"]:
        return {}
    if (distinct := len(np.unique(x))) <= settings["degree"]:
        raise ValueError(f"its degree must be below the column's {distinct} different values")
    state: State = {"centres": [], "sums_of_squares": [float(len(x))]}
    polynomials = [np.ones(len(x))]
    for _ in range(settings["degree"]):
        centre = np.sum(x * polynomials[-1] ** 2) / state["sums_of_squares"][-1]
        state["centres"].append(float(centre))
        polynomials.append(_next_polynomial(x, polynomials, state))
        state["sums_of_squares"].append(float(np.sum(polynomials[-1] ** 2)))
    return state


def _apply_polynomials(x: Floats, settings: Settings, state: State) -> Basis:
    degrees = range(1, settings["degree"] + 1)
    if settings["raw"]:
        columns = [np.power(x, degree) for degree in degrees]
    else:
        polynomials = [np.ones(len(x))]
        for _ in degrees:
            polynomials.append(_next_polynomial(x, polynomials, state))
        columns = [polynomials[k] / np.sqrt(state["sums_of_squares"][k]) for k in degrees]
    return Basis(np.column_stack(columns), [str(degree) for degree in degrees])


def _learn_scaling(x: Floats, settings: Settings) -> State:
    """The centre and the scale are each True to learn it, False for none, or a number."""
    centre: Any = settings.get("center", True)
    scale: Any = settings.get("scale", settings.get("rescale", False))
    if centre is True:
        centre = np.mean(x)
    if scale is True:
        scale = np.sqrt(np.sum((x - centre) ** 2) / (len(x) - settings["ddof"]))
    return {"centre": float(centre), "scale": 1.0 if scale is False else float(scale)}


def _apply_scaling(x: Floats, settings: Settings, state: State) -> Floats:
    return (x - state["centre"]) / state["scale"]


def _cubic_spline(cyclic: bool) -> Transform:
    unset = dict.fromkeys(("df", "knots", "lower_bound", "upper_bound", "constraints"))
    defaults = {**unset, "cyclic": cyclic, "extrapolation": "extend"}
    return Transform(defaults, _learn_cubic_spline, _apply_cubic_spline)


_B_SPLINE = {
    "df": None,
    "knots": None,
    "degree": 3,
    "include_intercept": False,
    "lower_bound": None,
    "upper_bound": None,
    "extrapolation": "raise",
}
TRANSFORMS = {
    "bs": Transform(_B_SPLINE, _learn_b_spline, _apply_b_spline),
    "cr": _cubic_spline(cyclic=False),
    "cc": _cubic_spline(cyclic=True),
    "poly": Transform({"degree": 1, "raw": False}, _learn_polynomials, _apply_polynomials),
    "center": Transform({}, _learn_scaling, _apply_scaling),
    "scale": Transform({"center": True, "scale": True, "ddof": 1}, _learn_scaling, _apply_scaling),
    "standardize": Transform(
        {"center": True, "rescale": True, "ddof": 0}, _learn_scaling, _apply_scaling
    ),
}
