"""The options of a fit that a study and its method go by, checked once."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from modelavg.candidates import Listed, Nested, Subsets
from modelavg.candidates.sets import Rule
from modelavg.data.design import Groups
from modelavg.errors import InputError, choice, whole
from modelavg.fitting.smooth import SmoothPart

_NAMED: dict[str, Rule | None] = {"auto": None, "all": Subsets(), "nested": Nested()}
_MOST_THREADS = 1024
"""More than any machine has is a mistake, and each thread takes memory."""


def read_rule(candidates: object) -> Rule | None:
    """The rule that the `candidates` option stands for; None for "auto"."""
    if isinstance(candidates, Rule):
        return candidates
    if isinstance(candidates, Iterable) and not isinstance(candidates, str):
        return Listed(candidates)
    return _NAMED[choice("candidates", candidates, _NAMED)]


def _read_dispersion(dispersion: object) -> float | str:
    if isinstance(dispersion, np.ndarray | np.generic) and np.ndim(dispersion) == 0:
        dispersion = dispersion.item()
    if isinstance(dispersion, str) and dispersion in ("auto", "pearson"):
        return dispersion
    if isinstance(dispersion, Real) and 0 < float(dispersion) < math.inf:
        return float(dispersion)
    raise InputError(
        f"dispersion must be a positive number, 'pearson' or 'auto', not {dispersion!r}."
    )


@dataclass(frozen=True)
class Settings:
    """See `modelavg.fit`."""

    method: str = "auto"
    method_options: Mapping[str, object] = field(default_factory=dict)
    rule: Rule | None = None
    refit: str = "auto"
    dispersion: float | str = "auto"
    focus: object = None
    folds: Groups | None = None
    """The design's own form of the given folds, or None to draw them."""
    smooth: SmoothPart | None = None
    seed: int = 0
    threads: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        choice("refit", self.refit, ("auto", "all"))
        object.__setattr__(self, "seed", whole("seed", self.seed, 0))
        object.__setattr__(self, "dispersion", _read_dispersion(self.dispersion))
        if self.threads is not None and whole("threads", self.threads, 1) > _MOST_THREADS:
            raise InputError(f"threads must be at most {_MOST_THREADS}, not {self.threads}.")
        if not isinstance(self.method_options, Mapping):
            raise InputError("method_options must be a dict, such as {'prior': 'weibull'}.")

    def given(self) -> list[str]:
        """Of the options that only some methods use, those that differ from their defaults."""
        differs = {
            "candidates": self.rule is not None,
            "refit": self.refit != "auto",
            "dispersion": self.dispersion not in ("auto", 1),
            "focus": self.focus is not None,
            "folds": self.folds is not None,
        }
        return [option for option, is_given in differs.items() if is_given]
