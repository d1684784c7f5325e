"""The methods by name, what each needs and uses, and what "auto" means.

This is the one list of them. A method suits a likelihood that `Offers` all that it needs.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from modelavg.errors import InputError, choice, listing, unknown
from modelavg.fitting.study import Study
from modelavg.likelihoods.base import Likelihood, Offers
from modelavg.weights import criteria, focused, held_out, jackknife, kl, optimal, wals
from modelavg.weights.weighting import Weighting


class Method(NamedTuple):
    """A way to weigh candidates."""

    weigh: Callable[..., Weighting]
    """It takes a study. Its keyword arguments are the `method_options`."""
    needs: Offers
    uses: Collection[str]
    """Its options among those of `Settings.given`."""
    is_smoothed: bool = False
    """Whether a weight can be read as a candidate's share of the evidence."""
    needs_memory: bool = False
    """Whether it cannot run on Dask."""

    def suits(self, likelihood: Likelihood | type[Likelihood]) -> bool:
        """Whether it can weigh fits under a likelihood."""
        return self.needs in likelihood.offers


_PENALISED = ("candidates", "dispersion")
_FOCUSED = (*_PENALISED, "focus")
METHODS = {
    "kl": Method(kl.kl, Offers.COUNTS, (*_PENALISED, "refit")),
    "opt-aic": Method(optimal.opt_aic, Offers.MEANS, _PENALISED),
    "opt-bic": Method(optimal.opt_bic, Offers.MEANS, _PENALISED),
    "mallows": Method(optimal.opt_aic, Offers.SQUARES, _PENALISED),
    "jackknife": Method(jackknife.jackknife, Offers.ROW_LOSSES, ("candidates", "refit")),
    "cv": Method(held_out.cross_validation, Offers.ROW_LOSSES, ("candidates", "folds")),
    **{
        f"s{name}": Method(
            criteria.by_criterion(name, smoothed=True), Offers.LOGLIK, _PENALISED, is_smoothed=True
        )
        for name in criteria.PENALTIES
    },
    **{
        name: Method(criteria.by_criterion(name, smoothed=False), Offers.LOGLIK, _PENALISED)
        for name in criteria.PENALTIES
    },
    "full": Method(criteria.full, Offers.LOGLIK, ()),
    "equal": Method(criteria.equal, Offers.LOGLIK, ("candidates",)),
    "fic": Method(focused.fic, Offers.INFORMATION, _FOCUSED),
    "sfic": Method(focused.sfic, Offers.INFORMATION, _FOCUSED, is_smoothed=True),
    "focused-risk": Method(focused.focused_risk, Offers.INFORMATION, _FOCUSED),
    "wals": Method(wals.wals, Offers.INFORMATION | Offers.MEANS, ("dispersion",)),
    "arm": Method(held_out.arm, Offers.ROW_LOSSES, (*_PENALISED, "folds"), needs_memory=True),
    "arms": Method(held_out.arms, Offers.ROW_LOSSES, (*_PENALISED, "folds"), needs_memory=True),
}


def suited_to(likelihood: Likelihood | type[Likelihood]) -> list[str]:
    """The methods that suit a likelihood."""
    return [name for name, method in METHODS.items() if method.suits(likelihood)]


def users_of(option: str) -> list[str]:
    """The methods that use an option."""
    return [name for name, method in METHODS.items() if option in method.uses]


def check_method(name: str, likelihood: Likelihood) -> None:
    """Refuse a method that does not exist, or does not suit the likelihood."""
    if name != "auto" and not METHODS[choice("method", name, METHODS)].suits(likelihood):
        raise likelihood.unsuited(name, suited_to(likelihood))


def check_used(names: Collection[str], options: Iterable[str]) -> None:
    """Refuse an option that none of the methods `names` uses."""
    for option in options:
        if not any(option in METHODS[name].uses for name in names):
            raise InputError(
                f"{option}= has no effect on the method {listing(names, 30)}. Leave it out, "
                f"or name a method that uses it: {listing(users_of(option), 30)}."
            )


def resolve(study: Study, name: str) -> str:
    """The method that `name` stands for."""
    if name != "auto":
        return name
    if METHODS["cv"].suits(study.likelihood) and (
        study.settings.folds is not None or study.is_heavily_screened()
    ):
        return "cv"
    return study.likelihood.default_method


def _check_method_options(study: Study, name: str) -> None:
    given = study.settings.method_options
    known = METHODS[name].weigh.__kwdefaults__ or {}
    if given and not known:
        raise InputError(f"method={name!r} has no options.")
    for option in given:
        if option not in known:
            raise unknown("option", option, known, f" for method={name!r}")
    if study.settings.folds is not None and (drawn := {"folds", "splits"} & given.keys()):
        raise InputError(
            f"folds= gives the folds, so leave {listing(drawn)} out of method_options."
        )


def weigh(study: Study, name: str) -> Weighting:
    """Apply a method."""
    # The likelihood of the rows may offer less than the family that it was checked against.
    check_method(name, study.likelihood)
    study.likelihood.check_dispersion(study.settings.dispersion)
    _check_method_options(study, name)
    method = METHODS[name]
    found = method.weigh(study, **study.settings.method_options)
    if "dispersion" in method.uses:
        found = replace(found, dispersion=study.dispersion())
    # A named method is its paper's, which does not move the intercept.
    if study.settings.method == "auto":
        found = replace(found, balance=found.engine.balance(found.average()))
    return found
