"""What a summary says in words: the facts above its tables, and the notes below them."""

import math

from modelavg.fitting.smooth import SmoothPart
from modelavg.inference.estimate import Estimate
from modelavg.inference.record import Record
from modelavg.weights.registry import METHODS

_OVERDISPERSED = 1.5
"""From this dispersion on, a penalty that ignores it favours plainly larger models."""
_SHORT = 20
"""With fewer observations to a level, a panel is short."""
_MOST_NAMED = 12
"""Names in one list, which fill about two lines."""
_SHOWN_BALANCE = 5e-5
"""A smaller move of the intercept would print as zero."""


def _named(names: tuple[str, ...]) -> str:
    shown = ", ".join(names[:_MOST_NAMED])
    return shown if len(names) <= _MOST_NAMED else f"{shown} and {len(names) - _MOST_NAMED:,} more"


def _chosen(record: Record, option: str) -> str:
    return " (chosen by auto)" if option in record.automatic else ""


def _response(record: Record) -> str:
    if record.success is None:
        return record.response
    return f"{record.response} (success: {record.success})"


def _rows(record: Record) -> str:
    text = f"{record.rows:,} used"
    if record.observations != record.rows:
        text += f" ({record.observations:,.10g} observations)"
    reasons = {reason: f"{count:,} for {reason}" for reason, count in record.dropped.items()}
    if record.missing:
        columns = tuple(f"{count:,} in {name}" for name, count in record.missing.items())
        reasons["missing values"] += f" ({_named(columns)})"
    if reasons:
        text += f"; dropped {', '.join(reasons.values())}"
    return text


def _candidates(record: Record) -> str:
    description = record.candidates.description
    if not len(record.weights):
        return description
    weighted = int((record.weights > 0).sum())
    description += _chosen(record, "candidates")
    return f"{len(record.weights):,}, {description}; {weighted:,} with weight"


def _criterion(record: Record) -> str:
    text = f"{record.criterion:.4f}"
    return f"{text} (duality gap {record.gap:.0e})" if record.gap > 0 else text


def _exposure_and_offset(record: Record) -> dict[str, str]:
    needs = record.predictor.reader.needs
    encoder = record.predictor.schema.encoder
    found = {}
    if "exposure" in needs:
        found["Exposure"] = str(needs["exposure"] or "an array")
    offsets = [source.text for source in encoder.offsets] if encoder else []
    if "offset" in needs:
        offsets.append(str(needs["offset"] or "an array"))
    if offsets:
        found["Offset"] = " + ".join(offsets)
    return found


def _fixed_effects(record: Record) -> dict[str, str]:
    found = {}
    effects = record.predictor.schema.fixed
    for effect, (empty, full) in zip(effects, record.levels_at_bounds, strict=True):
        text = f"{effect.levels:,} {'levels' if effect.levels > 1 else 'level'}"
        if empty:
            text += f", {empty:,} without events"
        if full:
            text += f", {full:,} with only events"
        found[f"Fixed effect {effect.name}"] = text
    return found


def _smooth(smooth: SmoothPart) -> str:
    curves = ", ".join(["the intercept", *smooth.varying])
    text = f"in {smooth.by}: {curves}; {smooth.freedom} degrees of freedom each"
    return f"{text} (chosen by AICc)" if smooth.is_chosen else text


def _parameter(record: Record, name: str, value: float) -> str:
    text = f"{value:.4g}" if value < math.inf else "infinite, as for Poisson counts"
    if name in record.own_parameters:
        return f"{text} in the full model; each candidate has its own"
    return text


def facts(record: Record, full: Estimate | None) -> dict[str, str]:
    """What was fitted, and how. `full` is the full model's estimate, if there is one."""
    found = {
        "Response": _response(record),
        "Method": record.method + _chosen(record, "method"),
        "Rows": _rows(record),
        **_fixed_effects(record),
        "Candidates": _candidates(record),
        "Criterion": _criterion(record),
        **_exposure_and_offset(record),
    }
    if record.clusters:
        ways = (f"{count:,} by {name}" for name, count in record.clusters.items())
        found["Clusters"] = " and ".join(ways)
    family = record.predictor.family
    if family.link.name != family.links[0].name:
        found["Link"] = family.link.name
    if record.weight_kind is not None:
        found["Weights"] = f"{record.weight_kind} weights, scaled to a mean of one"
    for name, value in record.parameters.items():
        found[name.capitalize()] = _parameter(record, name, value)
    if full is not None:
        estimates = family.describe_dispersion(full.dispersion, full.pearson)
        found |= {name: f"{value:.3g} in the full model" for name, value in estimates.items()}
    if record.smooth is not None:
        found["Smooth part"] = _smooth(record.smooth)
    if record.baseline is not None and record.baseline.strata:
        found["Strata"] = f"{len(record.baseline.strata):,}"
    if record.corrected:
        found["Corrected for error in"] = _named(record.corrected)
    if record.imputations:
        found["Imputed tables"] = f"{record.imputations}, combined by Rubin's rules"
    if record.dispersion != 1:
        found["Penalty scaled by"] = f"{record.dispersion:.3g}{_chosen(record, 'dispersion')}"
    if abs(record.balance) >= _SHOWN_BALANCE:
        purpose = "the observed total" if family.balances_total else "best with the averaged slopes"
        found["Intercept moved by"] = f"{record.balance:.4f}, to fit {purpose}"
    return found


def _ignored_dispersion(record: Record, full: Estimate | None) -> float:
    """The overdispersion that the method could have scaled its penalty by, and did not."""
    if full is None or record.dispersion != 1 or "dispersion" not in METHODS[record.method].uses:
        return 1.0
    if record.weight_kind == "sampling":
        # The effective sizes allow for it.
        return 1.0
    estimate = full.pearson if full.dispersion is None else full.dispersion
    return record.predictor.family.overdispersion(estimate)


def notes(record: Record, full: Estimate | None) -> list[str]:
    """What a reader should know before relying on the tables."""
    found = []
    for reason, count in record.excluded.items():
        found.append(f"Excluded {count:,} {'candidates' if count > 1 else 'candidate'}: {reason}.")
    if record.aliased:
        repeated = "columns or fixed effects" if record.predictor.schema.fixed else "columns"
        found.append(
            f"Aliased, and so zero wherever the {repeated} that they repeat are present: "
            f"{_named(record.aliased)}."
        )
    encoder = record.predictor.schema.encoder
    if encoder and (constant := tuple(k for k, x in encoder.levels.items() if len(x) == 1)):
        found.append(f"One level in the rows used, and so no coefficient: {_named(constant)}.")
    if len(record.separated):
        found.append(
            f"{len(record.separated):,} rows are separated along {_named(record.separating)}. "
            "No maximum likelihood estimate exists there, so those rows are fitted to "
            "pseudo-counts."
        )
    levels = sum(effect.levels for effect in record.predictor.schema.fixed)
    if record.predictor.family.effects_need_variance and record.observations < _SHORT * levels:
        found.append(
            "With so few rows to a level, this family's slopes are unbiased only if its variance "
            "is right. Those of family='poisson' need only the right mean."
        )
    if (dispersion := _ignored_dispersion(record, full)) > _OVERDISPERSED:
        found.append(
            "The counts are overdispersed. The intervals allow for it, but the weights of "
            f"{record.method} do not, and favour large models. method='auto', "
            f"dispersion={dispersion:.3g} or dispersion='pearson' scales the penalty."
        )
    return found
