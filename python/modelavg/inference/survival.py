"""Survival curves, from a Cox fit's coefficients and its baseline hazards."""

from typing import TYPE_CHECKING

import numpy as np

from modelavg import limits
from modelavg._types import Floats, Ints, Label, PerRow, Table
from modelavg.data.columns import is_placeholder
from modelavg.data.factors import Levels
from modelavg.data.frames import Frame, per_row
from modelavg.data.new_rows import Reader, Rows
from modelavg.data.values import as_floats, as_labels
from modelavg.errors import InputError, LimitError
from modelavg.inference.record import Record
from modelavg.likelihoods.fitted import Baseline, Curve

if TYPE_CHECKING:
    import pandas as pd


def _strata_of(reader: Reader, known: list[Label], data: Table, rows: Rows, given: PerRow) -> Ints:
    """Each row's position among the `known` strata; -1 where its stratum is missing."""
    source = reader.needs["strata"] if given is None else given
    if source is None:
        raise InputError("The fit has strata, so survival curves need strata=.")
    if reader.from_arrays:
        labels = as_labels(per_row(source, "strata", rows.count, rows.index))
    else:
        frame = Frame(data, as_spelled=any(map(is_placeholder, known)))
        labels = as_labels(frame.read_option(source, "strata"))
    present = (labels.codes >= 0).nonzero()[0]
    strata = np.full(rows.count, -1)
    strata[present] = Levels(known).find("strata", labels[present], present)
    return strata


def _read_times(times: PerRow, baseline: Baseline, rows: int) -> Floats:
    if times is None:
        times = np.unique(np.concatenate([curve.times for curve in baseline.curves]))
    times = as_floats(times, "times").ravel()
    if np.isnan(times).any():
        raise InputError("times must not be missing.")
    if len(times) * rows > limits.SURVIVAL_CELLS:
        raise LimitError(
            f"Curves of {rows:,} rows at {len(times):,} times are past the limit of "
            f"{limits.SURVIVAL_CELLS:,} values. Pass a few times=, or fewer rows."
        )
    return times


def _log_hazard_at(curve: Curve, times: Floats) -> Floats:
    # A time that is an event's but for rounding comes after that event.
    reached = times + 1e-12 * np.nan_to_num(np.abs(times))
    return np.append(-np.inf, curve.log_hazard)[np.searchsorted(curve.times, reached, "right")]


def survival_curves(
    record: Record,
    data: Table,
    times: PerRow = None,
    *,
    strata: PerRow = None,
    offset: PerRow = None,
) -> "pd.DataFrame":
    """See `AveragedFit.predict_survival`."""
    import pandas as pd

    if (baseline := record.baseline) is None:
        raise InputError("Survival curves are for the cox family.")
    if baseline.strata is None and strata is not None:
        raise InputError("The fit has no strata, so leave out strata=.")
    rows = record.predictor.read(data, offset=offset)
    eta = rows.spread(rows.linear(record.beta))
    row_strata = np.zeros(rows.count, dtype=np.intp)
    if baseline.strata is not None:
        row_strata = _strata_of(record.predictor.reader, baseline.strata, data, rows, strata)
        eta[row_strata < 0] = np.nan
    times = _read_times(times, baseline, rows.count)

    strata_used, places = np.unique(row_strata, return_inverse=True)
    log_hazards = np.zeros((len(times), len(strata_used)))
    for k, stratum in enumerate(strata_used):
        log_hazards[:, k] = _log_hazard_at(baseline.curves[stratum], times)
    # This is exp(-exp(log hazard + eta)), in place, since the table can be gigabytes.
    survival = log_hazards[:, places]
    survival += eta
    with np.errstate(over="ignore"):
        np.exp(survival, out=survival)
    np.exp(np.negative(survival, out=survival), out=survival)
    return pd.DataFrame(
        survival, index=pd.Index(times, name="time"), columns=rows.index, copy=False
    )
