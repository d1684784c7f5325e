"""Orders terms by the strength of their evidence."""

from collections.abc import Callable

import numpy as np

from modelavg._types import Floats, Ints
from modelavg.design.design import Design
from modelavg.engine import estimating
from modelavg.inference.full_model import FullModel
from modelavg.progress import monitor


def _order(statistics: Floats, freedom: Ints) -> Ints:
    """Strongest first. Wilson and Hilferty's cube root puts chi-squared statistics of different
    degrees of freedom on one scale, without the underflow of p-values."""
    variance = 2 / (9 * np.maximum(freedom, 1))
    scores = (np.cbrt(statistics * 4.5 * variance) - 1 + variance) / np.sqrt(variance)
    # Single precision makes ties of what differs only by rounding; they go by the formula's order.
    return np.where(freedom > 0, -scores, np.inf).astype(np.float32).argsort(kind="stable")


def by_correlation(design: Design) -> Ints:
    """By each term's score statistic against the intercept-only fit, scaled by that fit's
    dispersion. For numeric columns without an offset this is the absolute correlation's order."""
    with estimating():
        shares, freedom = design.sample.screen(monitor())
    return _order(shares * design.observations, freedom)


def by_wald(design: Design) -> Ints:
    """By each term's Wald statistic in the full model."""
    return _order(*FullModel(design, "Ranking by Wald statistics").wald())


RANKINGS: dict[str, Callable[[Design], Ints]] = {"correlation": by_correlation, "wald": by_wald}
