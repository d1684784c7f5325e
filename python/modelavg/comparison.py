"""Compares methods on repeated random splits, as in Tables 5 and 6 of Zou et al. (2022)."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from modelavg._types import Flags, Floats, Ints, PerRow, Table
from modelavg.data.design import count_groups
from modelavg.data.memory import MemoryDesign, in_memory
from modelavg.errors import EstimationError, InputError, ModelAvgError, choice, whole
from modelavg.fitting.engine import Engine
from modelavg.fitting.study import Study
from modelavg.inference.resampling import repeat
from modelavg.likelihoods.base import Offers
from modelavg.progress import Job
from modelavg.report import plots
from modelavg.request import Request
from modelavg.weights.registry import METHODS, check_method, check_used, resolve, weigh

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_DEFAULT_METHODS = ("auto", "saic", "sbic", "aic", "bic", "full")
_CHUNK = 2**22
"""The most predictions that are held at once."""


@dataclass(frozen=True, eq=False)
class Comparison:
    """Held-out loss per observation. A method that failed on a split has NaN there."""

    losses: "pd.DataFrame"
    """For each split and method, the loss above that of the split's best single candidate."""
    best: "pd.Series"
    """That candidate's own loss. It is picked with hindsight, on the held-out rows."""
    failures: dict[str, int]
    """How often each refusal occurred."""

    @property
    def table(self) -> "pd.DataFrame":
        """Each method's mean with its standard error over the splits, the best first."""
        losses = self.losses
        table = (
            losses.mean()
            .to_frame("mean")
            .assign(se=losses.sem(), median=losses.median(), failed=losses.isna().sum())
        )
        return table.sort_values("mean").rename_axis("method")

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each method's mean with two standard errors. Returns the Axes."""
        return plots.comparison(self.table, ax)

    def __repr__(self) -> str:
        refusals = "".join(f"\n{count} times: {reason}" for reason, count in self.failures.items())
        title = f"Held-out loss above the best single candidate's, over {len(self.losses)} splits"
        return f"{title}\n{self.table}{refusals}"


def _held_out(engine: Engine, thetas: Floats, test: MemoryDesign, loss: str) -> Floats:
    """The loss per held-out observation of each row of coefficients."""
    response = test.response
    held = response.weighted_copies()
    if loss == "kl":
        return engine.loss_on(test).at_each(thetas) / held.sum()
    offsets = response.offsets()
    rows = held.nonzero()[0]

    def squares(eta: Floats, part: Ints) -> Floats:
        with np.errstate(over="ignore"):
            return (
                engine.likelihood.link.mean(eta + offsets[part]) - response.y[part]
            ) ** 2 @ held[part]

    if thetas.shape[1] > len(thetas):
        # With many levels, a pass for each fit is less work than the rows in full.
        total = np.array([squares(engine.linear_predictor(own)[rows], rows) for own in thetas])
    else:
        parts = np.array_split(rows, -(-len(rows) * len(thetas) // _CHUNK))
        sample = engine.rows.sample
        total = np.sum(
            [squares(thetas @ sample.rows(own.tolist()).T, own) for own in parts], axis=0
        )
    return total / held.sum()


def _split(
    study: Study, methods: list[str], flags: Flags, loss: str
) -> tuple[float, list[float | str]]:
    train, held = in_memory(study.design, "compare()").split(flags)
    try:
        part = study.resample(train)
        if any(Offers.COUNTS in METHODS[resolve(part, name)].needs for name in methods):
            # One set of fits then serves KL-MA too.
            part.prepare_for_lowering()
        fits = part.fits()
    except ModelAvgError as error:
        return np.nan, [str(error)] * len(methods)
    best = float(_held_out(part.engine, fits.coefs[fits.usable], held, loss).min())
    found: list[float | str] = []
    for name in methods:
        try:
            weighting = weigh(part.under(replace(part.settings, method=name)), resolve(part, name))
            found.append(
                float(_held_out(weighting.engine, weighting.average()[None], held, loss)[0]) - best
            )
        except EstimationError as error:
            found.append(str(error))
    return best, found


def compare(
    formula: str,
    data: Table,
    methods: Iterable[str] = _DEFAULT_METHODS,
    *,
    splits: int = 100,
    train_size: float = 0.8,
    groups: PerRow = None,
    loss: str = "kl",
    seed: int = 0,
    **options: Any,
) -> Comparison:
    """Fit each method to part of the rows and score it on the rest, again and again.

    Each split is screened and fitted once, and those fits serve all methods.

    Args:
        formula: As for `fit`.
        data: As for `fit`.
        methods: The methods' names.
        splits: The number of random splits.
        train_size: The share of the rows, or of the groups, that is fitted.
        groups: A column's name or an array. A group's rows stay on one side of each split. By
            default they are the clusters, if `cluster` is given.
        loss: `"kl"`, the negative log-likelihood at a dispersion of one, up to a constant,
            or `"squared"`, the squared error of the mean.
        seed: Seeds the splits.
        **options: Other options of `fit`, except `method` and `method_options`.
    """
    import pandas as pd

    names = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    choice("loss", loss, ("kl", "squared"))
    if options.keys() & {"method", "method_options"}:
        raise InputError("compare() takes methods=, each with its default options.")
    request = Request.read({"seed": seed, **options})
    for name in names or [""]:
        check_method(name, request.family)
    if loss == "squared" and Offers.MEANS not in request.family.offers:
        raise InputError(
            f"The {request.family.name} family predicts no mean, so it is compared by its held-out "
            "likelihood: use loss='kl'."
        )
    with Job(request.settings.threads, request.settings.progress, "splits") as job:
        study = request.study(formula, data, [groups])
        design = in_memory(study.design, "compare()")
        check_used([resolve(study, name) for name in names], study.settings.given())
        units = design.units() if groups is None else design.groups(groups, "groups")
        count = count_groups(units)
        if not (
            isinstance(train_size, float | np.floating)
            and 0 < train_size < 1
            and int(train_size * count)
        ):
            raise InputError(
                f"train_size must be a share that leaves some of the {count} rows or groups on "
                f"each side, not {train_size!r}."
            )
        if not study.rule.ranks:
            # Built now, so that a limit is refused before any split.
            _ = study.candidates

        def one(rng: np.random.Generator) -> tuple[float, list[float | str]]:
            held = rng.permutation(count) >= int(train_size * count)
            return _split(study, names, held[units], loss)

        results = repeat(one, whole("splits", splits, 2), seed, job)
    failures = dict(
        Counter(value for _, found in results for value in found if isinstance(value, str))
    )
    losses = pd.DataFrame(
        [[np.nan if isinstance(v, str) else v for v in found] for _, found in results],
        columns=names,
    )
    if not losses.count().any():
        raise EstimationError(f"No split could be fitted: {next(iter(failures))}")
    return Comparison(losses, pd.Series([best for best, _ in results], name="best"), failures)
