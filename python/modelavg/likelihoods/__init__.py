"""One class for each likelihood, which owns all that differs between families.

`base.Likelihood` says what the layers above may ask. A new family is a module here and an entry in
`FAMILIES`, with the same pair in `src/family/`.
"""

from collections.abc import Iterable, Mapping

from modelavg.errors import InputError, choice, listing
from modelavg.likelihoods.base import Likelihood
from modelavg.likelihoods.binomial import Binomial
from modelavg.likelihoods.cox import Cox
from modelavg.likelihoods.gamma import Gamma
from modelavg.likelihoods.gaussian import Gaussian
from modelavg.likelihoods.negative_binomial import NegativeBinomial
from modelavg.likelihoods.poisson import Poisson
from modelavg.likelihoods.tweedie import Tweedie

FAMILIES: dict[str, type[Likelihood]] = {
    family.name: family
    for family in (Poisson, Gaussian, Binomial, NegativeBinomial, Gamma, Tweedie, Cox)
}


def choose_family(name: object, options: Mapping[str, object]) -> Likelihood:
    """The family that the user named, with those of the given `options` that are its own."""
    family = FAMILIES[choice("family", name, FAMILIES)]
    links = [link.name for link in family.links]
    if not isinstance(link := options.get("link", links[0]), str) or link not in links:
        raise InputError(
            f"link={link!r} does not suit the {family.name} family, which takes {listing(links)}."
        )
    return family.of(options)


def check_options(family: Likelihood, given: Iterable[str]) -> None:
    """Refuse an option that belongs to other families."""
    for option in given:
        owners = [name for name, other in FAMILIES.items() if option in other.own_options]
        if owners and not family.takes(option):
            *others, last = owners
            named = f"{', '.join(others)} and {last} families" if others else f"{last} family"
            raise InputError(f"{option}= is for the {named}, not {family.name}.")
