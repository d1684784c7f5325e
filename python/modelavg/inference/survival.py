"""What a Cox fit has beside its coefficients: baseline hazards and survival curves."""

from typing import TYPE_CHECKING, Any

import numpy as np

from modelavg import limits
from modelavg._types import Floats
from modelavg.data.columns import is_placeholder
from modelavg.data.factors import find_levels
from modelavg.data.frames import Frame, per_row
from modelavg.data.values import as_floats, as_labels
from modelavg.errors import InputError, LimitError
from modelavg.fitting.engine import Engine
from modelavg.fitting.predictor import Predictor
from modelavg.progress import monitor

if TYPE_CHECKING:
    import pandas as pd

_NEGLIGIBLE_WEIGHT = 1e-14


def baseline(engine: Engine, coefs: Floats, weights: Floats) -> dict[str, Any] | None:
    """The weighted mean of the log of the candidates' Breslow cumulative hazards, at the mean
    covariates. Like the linear predictor, the log cumulative hazard of any row is then the
    weighted mean of the candidates'."""
    if not engine.design.family.is_survival:
        return None
    design, kept = engine.design.in_memory("A Cox model"), weights > _NEGLIGIBLE_WEIGHT
    sets = design.response.risk_sets
    assert sets is not None
    logs = design.cox.log_baseline(monitor(), engine.sample, coefs[kept], weights[kept].tolist())
    logs += (weights @ coefs)[1:] @ engine.sample.means(monitor())[1:]
    if (origins := design.stratum_origins) is not None:
        slopes = engine.unscale(weights @ coefs)[origins.columns]
        logs += ((origins.mean - origins.values) @ slopes)[sets.owners]
    ends = sets.owners.searchsorted(np.arange(1, len(sets.strata or [0])))
    curves = [
        {"times": times.tolist(), "log_hazard": own.tolist()}
        for times, own in zip(np.split(sets.times, ends), np.split(logs, ends), strict=True)
    ]
    return {"strata": sets.strata, "curves": curves}


def curves(
    predictor: Predictor,
    beta: Floats,
    saved: dict[str, Any] | None,
    data: Any,
    times: Any,
    strata: Any,
    offset: Any,
) -> "pd.DataFrame":
    """See `AveragedFit.predict_survival`."""
    import pandas as pd

    if saved is None:
        raise InputError("Survival curves are for the cox family.")
    if saved["strata"] is None and strata is not None:
        raise InputError("The fit has no strata, so leave out strata=.")
    rows = predictor.read(data, offset=offset)
    eta, which = rows.spread(rows.linear(beta)), np.zeros(rows.count, dtype=np.intp)
    if saved["strata"] is not None:
        source = predictor.needs["strata"] if strata is None else strata
        if source is None:
            raise InputError("The fit has strata, so survival curves need strata=.")
        if predictor.from_arrays:
            labels = as_labels(per_row(source, "strata", rows.count, rows.index))
        else:
            frame = Frame(data, as_spelled=any(map(is_placeholder, saved["strata"])))
            labels = as_labels(frame.beside(source, "strata"))
        known = (labels.codes >= 0).nonzero()[0]
        which[known], eta[labels.codes < 0] = (
            find_levels("strata", labels[known], saved["strata"], known),
            np.nan,
        )
    every = np.concatenate([curve["times"] for curve in saved["curves"]])
    times = np.unique(every) if times is None else as_floats(times, "times").ravel()
    if np.isnan(times).any():
        raise InputError("times must not be missing.")
    if len(times) * rows.count > limits.SURVIVAL_CELLS:
        raise LimitError(
            f"Curves of {rows.count:,} rows at {len(times):,} times are past the limit of "
            f"{limits.SURVIVAL_CELLS:,} values. Pass a few times=, or fewer rows."
        )
    # A time that is an event's but for rounding comes after that event.
    reached = times + 1e-12 * np.nan_to_num(np.abs(times))
    strata_used, which = np.unique(which, return_inverse=True)
    steps = np.zeros((len(times), len(strata_used)))
    for k, curve in enumerate(saved["curves"][stratum] for stratum in strata_used):
        logs = np.append(-np.inf, curve["log_hazard"])
        steps[:, k] = logs[np.searchsorted(curve["times"], reached, "right")]
    survival = steps[:, which]
    survival += eta
    with np.errstate(over="ignore"):
        np.exp(survival, out=survival)
    np.exp(np.negative(survival, out=survival), out=survival)
    return pd.DataFrame(
        survival, index=pd.Index(times, name="time"), columns=rows.index, copy=False
    )
