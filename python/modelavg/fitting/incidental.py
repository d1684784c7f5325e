"""The incidental parameter problem (Neyman and Scott 1948).

Each fixed effect is estimated from its own level's few rows. In some families that noise biases the
slopes, by a share that does not fall as the levels grow many, while the standard errors do.
"""

import numpy as np

from modelavg.errors import EstimationError
from modelavg.fitting.full_model import FullModel
from modelavg.fitting.study import Study

_LARGEST_BIAS = 0.4
"""In standard errors. A 95% interval then covers 93%."""
_LEAST_RATIO = 3.0
"""A slope that seems near zero may still be this many standard errors from it."""


def _largest_ratio(full: FullModel, named: int, dispersion: float) -> float:
    """The greatest ratio of a slope to its standard error."""
    covariance = (full.estimable_inverse or full.inverse).leading(named).to_array()
    slopes = [k for k in full.plan.determined if 0 < k < named]
    ratios = np.abs(full.theta[slopes]) / np.sqrt(dispersion * covariance[slopes, slopes])
    return float(ratios.max(initial=_LEAST_RATIO))


def check_incidental_bias(study: Study) -> None:
    """Refuse fixed effects whose levels are too small for the intervals to cover."""
    likelihood = study.likelihood
    schema = study.design.schema
    if not (schema.fixed and schema.terms and likelihood.incidental_bias):
        return
    full = study.full_or_null()
    named = len(schema.columns) if study.has_full_model() else 1
    # Levels with one outcome are separated, and neither inform nor bias the slopes.
    separated = full.core.sample.responses(full.plan.separated).weight.sum()
    effects = 1 + sum(column >= named for column in full.plan.determined)
    size = max(study.design.totals().trials - separated, 1.0) / effects
    dispersion = likelihood.dispersion(full)
    share = likelihood.incidental_bias * dispersion / size
    ratio = _largest_ratio(full, named, dispersion)
    if share * ratio > _LARGEST_BIAS:
        raise EstimationError(
            f"The fixed effects have only {size:.3g} observations to a level. In a "
            f"{likelihood.name} model that inflates the slopes by about {min(share, 1):.0%}, here "
            f"{share * ratio:.1f} standard errors, so that intervals would not cover (the "
            "incidental parameter problem). Use coarser levels, or a family without this bias: "
            "'gaussian' for differences in probability, or 'poisson' for their ratios. To accept "
            "the bias, make the factors terms and keep= them."
        )
