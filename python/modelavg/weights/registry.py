"""The methods by name, the families that each suits, and what "auto" means."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from modelavg.errors import InputError, choice, listing, unknown
from modelavg.families import FAMILIES
from modelavg.models import measurement
from modelavg.study import Study
from modelavg.weights import criteria, focused, held_out, jackknife, kl, optimal, wals
from modelavg.weights.weighting import Weighting

GLMS = ("poisson", "gaussian", "binomial")


@dataclass(frozen=True)
class Method:
    """A way to weigh candidates. Its keyword arguments are the `method_options`."""

    weigh: Callable[..., Weighting]
    families: Collection[str] = tuple(FAMILIES)
    smoothed: bool = False
    """Whether a weight can be read as a candidate's share of the evidence."""


METHODS = {
    "kl": Method(kl.kl, ["poisson"]),
    "opt-aic": Method(optimal.opt_aic, GLMS),
    "opt-bic": Method(optimal.opt_bic, GLMS),
    "mallows": Method(optimal.opt_aic, ["gaussian"]),
    "jackknife": Method(jackknife.jackknife, GLMS),
    "cv": Method(held_out.cross_validation, GLMS),
    **{
        f"s{name}": Method(criteria.by_criterion(name, True), smoothed=True)
        for name in criteria.PENALTIES
    },
    **{name: Method(criteria.by_criterion(name, False)) for name in criteria.PENALTIES},
    "full": Method(criteria.full),
    "equal": Method(criteria.equal),
    "fic": Method(focused.fic),
    "sfic": Method(focused.sfic, smoothed=True),
    "focused-risk": Method(focused.focused_risk),
    "wals": Method(wals.wals, GLMS),
    "arm": Method(held_out.arm, GLMS),
    "arms": Method(held_out.arms, GLMS),
}


def check_method(name: str, family: str, dispersion: float | str = "auto") -> None:
    """Refuse a method that does not exist, or does not suit the family."""
    if FAMILIES[family].has_scale and dispersion not in (1, "auto"):
        raise InputError(
            f"dispersion= is not for the {family} family, whose variance is estimated."
        )
    if name != "auto" and family not in METHODS[choice("method", name, METHODS)].families:
        suited = [other for other, method in METHODS.items() if family in method.families]
        raise InputError(
            f"method={name!r} does not suit the {family} family. These do: {listing(suited, 30)}."
        )


def resolve(study: Study, name: str) -> str:
    """The method that `name` stands for."""
    design = study.design
    if name != "auto":
        return name
    if design.noise is not None:
        return "mallows"
    return "cv" if study.heavily_screened else design.family.default_method


def weigh(study: Study, name: str) -> Weighting:
    """Apply a method."""
    method, options = METHODS[name], study.options.method_options
    if study.design.noise is not None and name not in measurement.METHODS:
        raise InputError(
            f"method={name!r} cannot be corrected for measurement error. These can: "
            f"{listing(measurement.METHODS, 30)}."
        )
    known = method.weigh.__kwdefaults__ or {}
    for option in options:
        if option not in known:
            raise (
                unknown("option", option, known, f" for method={name!r}")
                if known
                else InputError(f"method={name!r} has no options.")
            )
    return method.weigh(study, **options)
