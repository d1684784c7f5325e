"""One class for each likelihood, which owns all that differs between families.

`base.Likelihood` says what the layers above may ask. A new family is a module here and an entry in
`FAMILIES`, with the same pair in `src/family/`.
"""

from collections.abc import Iterable

from modelavg.errors import InputError
from modelavg.likelihoods.base import Likelihood
from modelavg.likelihoods.binomial import Binomial
from modelavg.likelihoods.cox import Cox
from modelavg.likelihoods.gaussian import Gaussian
from modelavg.likelihoods.poisson import Poisson

FAMILIES: dict[str, type[Likelihood]] = {
    family.name: family for family in (Poisson, Gaussian, Binomial, Cox)
}


def check_options(family: Likelihood, given: Iterable[str]) -> None:
    """Refuse an option that belongs to other families."""
    for option in given:
        owners = [name for name, other in FAMILIES.items() if option in other.own_options]
        if owners and option not in family.own_options:
            raise InputError(
                f"{option}= is for the {' or '.join(owners)} family, not {family.name}."
            )
