"""What a Cox fit has beside its coefficients: baseline hazards, survival curves and
rows' scores."""

from typing import TYPE_CHECKING, Any

import numpy as np

from modelavg._types import Floats
from modelavg.design.factors import find_levels
from modelavg.design.frames import Frame, per_row
from modelavg.design.values import as_floats, as_labels
from modelavg.engine import Engine
from modelavg.errors import InputError
from modelavg.prediction import Predictor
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
    sets, kept = (
        engine.design.in_memory("A Cox model").response.risk_sets,
        weights > _NEGLIGIBLE_WEIGHT,
    )
    assert sets is not None
    logs = engine.sample.log_baseline(monitor(), coefs[kept], weights[kept].tolist())
    logs += (weights @ coefs)[1:] @ engine.sample.means(monitor())[1:]
    curves = [
        {"times": sets.times[own].tolist(), "log_hazard": logs[own].tolist()}
        for own in (sets.owners == k for k in range(len(sets.strata or [0])))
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
    rows = predictor.read(data, offset=offset)
    eta, which = rows.spread(rows.linear(beta)), np.zeros(rows.count, dtype=np.intp)
    if saved["strata"] is not None:
        source = predictor.needs["strata"] if strata is None else strata
        if source is None:
            raise InputError("The fit has strata, so survival curves need strata=.")
        labels = as_labels(
            Frame(data)[source]
            if isinstance(source, str)
            else per_row(source, "strata", rows.count, rows.index)
        )
        known = (labels.codes >= 0).nonzero()[0]
        which[known], eta[labels.codes < 0] = (
            find_levels("strata", labels[known], saved["strata"], known),
            np.nan,
        )
    every = np.concatenate([curve["times"] for curve in saved["curves"]])
    times = np.unique(every) if times is None else as_floats(times, "times").ravel()
    if np.isnan(times).any():
        raise InputError("times must not be missing.")
    steps = np.array(
        [
            np.append(-np.inf, c["log_hazard"])[np.searchsorted(c["times"], times, "right")]
            for c in saved["curves"]
        ]
    )
    with np.errstate(over="ignore"):
        survival = np.exp(-np.exp(steps[which].T + eta))
    return pd.DataFrame(survival, index=pd.Index(times, name="time"), columns=rows.index)


def scores(engine: Engine, theta: Floats) -> Floats:
    """Each row's score residual for all its copies, in Breslow's form."""
    design = engine.design.in_memory("A Cox model")
    sets, event, copies = design.response.risk_sets, design.response.y, design.frequency
    assert sets is not None
    x, beside = engine.sample.rows(list(range(design.rows)))
    risk, (first, end), count = np.exp(x @ theta + beside[:, 1]), sets.spans.T, len(sets.times)
    changes = np.zeros((count + 1, len(theta)))
    np.add.at(changes, end, x * (copies * risk)[:, None])
    np.subtract.at(changes, first, x * (copies * risk)[:, None])
    sums = changes[::-1].cumsum(axis=0)[::-1][1:]
    means = sums / np.maximum(sums[:, :1], 1e-300)
    hazard = np.bincount(end[event > 0] - 1, copies[event > 0], count) / np.maximum(
        sums[:, 0], 1e-300
    )
    cumulative = np.vstack([np.zeros(len(theta)), (means * hazard[:, None]).cumsum(axis=0)])
    exposed = cumulative[end] - cumulative[first]
    return copies[:, None] * (
        risk[:, None] * (x * exposed[:, :1] - exposed)
        - event[:, None] * (x - means[np.maximum(end - 1, 0)])
    )
