"""The options of a fit that concern neither the rows nor the formula, checked once."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from modelavg.candidates import Listed, Nested, Subsets
from modelavg.candidates.sets import Rule
from modelavg.errors import InputError, choice, whole

_NAMED: dict[str, Rule | None] = {"auto": None, "all": Subsets(), "nested": Nested()}
_MOST_THREADS = 1024


def read_rule(candidates: Any) -> Rule | None:
    """The rule that the `candidates` option stands for; None for "auto"."""
    if isinstance(candidates, Rule):
        return candidates
    if isinstance(candidates, Iterable) and not isinstance(candidates, str):
        return Listed(candidates)
    return _NAMED[choice("candidates", candidates, _NAMED)]


@dataclass(frozen=True)
class Options:
    """See `modelavg.fit`."""

    method: str = "auto"
    method_options: Mapping[str, Any] = field(default_factory=dict)
    rule: Rule | None = None
    keep: list[int] = field(default_factory=list)
    refit: str = "auto"
    dispersion: float | str = "auto"
    focus: Any = None
    folds: Any = None
    """The design's own form of the given folds, or None to draw them."""
    smooth: dict[str, Any] | None = None
    """A description of the smooth part, whose terms come first and are kept."""
    seed: int = 0
    threads: int | None = None
    progress: bool | None = None

    def __post_init__(self) -> None:
        choice("refit", self.refit, ("auto", "all"))
        whole("seed", self.seed, 0)
        if not (
            self.dispersion in ("auto", "pearson")
            or (isinstance(self.dispersion, Real) and 0 < float(self.dispersion) < math.inf)
        ):
            raise InputError(
                "dispersion must be a positive number, 'pearson' or 'auto', "
                f"not {self.dispersion!r}."
            )
        if self.threads is not None and whole("threads", self.threads, 1) > _MOST_THREADS:
            raise InputError(f"threads must be at most {_MOST_THREADS}, not {self.threads}.")
        if not isinstance(self.method_options, Mapping):
            raise InputError("method_options must be a dict, such as {'prior': 'weibull'}.")
