"""The methods by name, the families that each suits, and what "auto" means."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from modelavg.errors import InputError, choice, listing, unknown
from modelavg.families import FAMILIES
from modelavg.fitting.study import Study
from modelavg.models import measurement
from modelavg.weights import criteria, focused, held_out, jackknife, kl, optimal, wals
from modelavg.weights.weighting import Weighting

GLMS = ("poisson", "gaussian", "binomial")


@dataclass(frozen=True)
class Method:
    """A way to weigh candidates. Its keyword arguments are the `method_options`."""

    weigh: Callable[..., Weighting]
    uses: Collection[str]
    """Its options among those of `Options.given`."""
    families: Collection[str] = tuple(FAMILIES)
    smoothed: bool = False
    """Whether a weight can be read as a candidate's share of the evidence."""


_PENALISED = ("candidates", "dispersion")
_FOCUSED = (*_PENALISED, "focus")
METHODS = {
    "kl": Method(kl.kl, (*_PENALISED, "refit"), ["poisson"]),
    "opt-aic": Method(optimal.opt_aic, _PENALISED, GLMS),
    "opt-bic": Method(optimal.opt_bic, _PENALISED, GLMS),
    "mallows": Method(optimal.opt_aic, _PENALISED, ["gaussian"]),
    "jackknife": Method(jackknife.jackknife, ("candidates", "refit"), GLMS),
    "cv": Method(held_out.cross_validation, ("candidates", "folds"), GLMS),
    **{
        f"s{name}": Method(criteria.by_criterion(name, True), _PENALISED, smoothed=True)
        for name in criteria.PENALTIES
    },
    **{name: Method(criteria.by_criterion(name, False), _PENALISED) for name in criteria.PENALTIES},
    "full": Method(criteria.full, ()),
    "equal": Method(criteria.equal, ("candidates",)),
    "fic": Method(focused.fic, _FOCUSED),
    "sfic": Method(focused.sfic, _FOCUSED, smoothed=True),
    "focused-risk": Method(focused.focused_risk, _FOCUSED),
    "wals": Method(wals.wals, ("dispersion",), GLMS),
    "arm": Method(held_out.arm, (*_PENALISED, "folds"), GLMS),
    "arms": Method(held_out.arms, (*_PENALISED, "folds"), GLMS),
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


def check_used(names: Collection[str], options: Iterable[str]) -> None:
    """Refuse an option that none of the methods `names` uses."""
    for option in options:
        if not any(option in METHODS[name].uses for name in names):
            users = [name for name, method in METHODS.items() if option in method.uses]
            raise InputError(
                f"{option}= has no effect on the method {listing(names, 30)}. Leave it out, "
                f"or name a method that uses it: {listing(users, 30)}."
            )


def resolve(study: Study, name: str) -> str:
    """The method that `name` stands for."""
    design = study.design
    if name != "auto":
        return name
    if design.noise is not None:
        return "mallows"
    has_folds = study.options.folds is not None and not design.family.is_survival
    if has_folds or study.heavily_screened:
        return "cv"
    # KL-MA lowers counts one by one, which amounts do not have.
    return "opt-aic" if design.has_amounts else design.family.default_method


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
    if study.options.folds is not None and (drawn := {"folds", "splits"} & options.keys()):
        raise InputError(
            f"folds= gives the folds, so leave {listing(drawn)} out of method_options."
        )
    found = method.weigh(study, **options)
    if "dispersion" in method.uses:
        found = replace(found, dispersion=study.dispersion())
    if study.options.method == "auto" and study.design.family.needs_balance:
        found = replace(found, balance=found.engine.balance(found.average()))
    return found
