"""What a fit found, without the rows that it was found from."""

from dataclasses import dataclass, fields

import numpy as np

from modelavg._types import Floats, Ints, Label
from modelavg.candidates.sets import CandidateSet
from modelavg.data.design import count_groups
from modelavg.data.schema import Schema
from modelavg.fitting.predictor import Predictor
from modelavg.fitting.smooth import SmoothPart
from modelavg.fitting.study import Study
from modelavg.likelihoods.fitted import Baseline
from modelavg.weights.weighting import Weighting


def inclusion(schema: Schema, candidates: CandidateSet, weights: Floats) -> Floats:
    """The summed weight of each term. Without candidates, as under WALS, every term is in."""
    total = np.zeros(len(schema.terms))
    total[candidates.terms] = (
        np.einsum("s,st->t", weights, candidates.members) if len(weights) else 1
    )
    return total


@dataclass(frozen=True, eq=False)
class Record:
    """Everything in it can be saved. Its arrays are read-only."""

    predictor: Predictor
    response: str
    success: Label | None
    method: str
    automatic: tuple[str, ...]
    """The options that were left at "auto"."""
    dispersion: float
    balance: float
    """What was added to the averaged intercept."""
    beta: Floats
    candidates: CandidateSet
    weights: Floats
    penalties: Floats
    scores: Floats | None
    loglik: Floats
    """Approximate where a fit was left so; see `Findings.finished_record`."""
    rank: Floats
    criterion: float
    gap: float
    rows: int
    observations: float
    dropped: dict[str, int]
    missing: dict[str, int]
    clusters: dict[str, int]
    """The number in each way of clustering that the fit was given."""
    excluded: dict[str, int]
    aliased: tuple[str, ...]
    separated: Ints
    separating: tuple[str, ...]
    """The terms and fixed effects along which rows are separated."""
    levels_at_bounds: list[tuple[int, int]]
    """For each fixed effect, its levels without events, and those with nothing else."""
    baseline: Baseline | None
    """A Cox fit's baseline hazards."""
    smooth: SmoothPart | None
    corrected: tuple[str, ...]
    """The columns that carry measurement error."""
    weight_kind: str | None
    """What the rows' weights were taken for, if they had any: "sampling" or "precision"."""
    parameters: dict[str, float]
    """The family's theta or power. An estimate is the full model's."""
    own_parameters: dict[str, Floats]
    """The same for each candidate, where they have their own."""
    imputations: int = 0

    def __reduce__(self) -> tuple[object, ...]:
        return Record, tuple(getattr(self, field.name) for field in fields(self))

    def __post_init__(self) -> None:
        for values in (
            self.beta,
            self.weights,
            self.penalties,
            self.loglik,
            self.rank,
            self.separated,
            self.scores,
        ):
            if values is not None:
                values.flags.writeable = False

    @classmethod
    def of(cls, study: Study, method: str, found: Weighting) -> "Record":
        """The record of a method's result."""
        design = study.design
        likelihood = study.likelihood
        options = study.settings
        engine = found.engine
        fits = found.fits
        schema = design.schema
        # WALS has a fit of the full model, and no candidates.
        count = len(found.candidates)
        beta = found.coefficients()

        is_automatic = {
            "method": options.method == "auto",
            "candidates": options.rule is None,
            "dispersion": options.dispersion == "auto",
        }
        weight_kind = None
        if design.extent.has_weights:
            weight_kind = "sampling" if likelihood.is_sampled else "precision"
        return cls(
            weight_kind=weight_kind,
            parameters={name: float(own) for name, own in likelihood.named_parameters().items()},
            own_parameters={}
            if fits.parameters is None
            else likelihood.named_parameters(fits.parameters),
            predictor=study.regression.predictor,
            response=design.name,
            success=design.success,
            method=method,
            automatic=tuple(option for option, flag in is_automatic.items() if flag),
            dispersion=found.dispersion,
            balance=found.balance,
            beta=beta,
            candidates=found.candidates,
            weights=found.weights,
            penalties=found.penalties,
            scores=found.scores,
            loglik=engine.loglik(fits.loss[:count]),
            rank=fits.rank[:count] - likelihood.first_coefficient,
            criterion=float(found.criterion),
            gap=float(found.gap),
            rows=design.rows,
            observations=design.observations,
            dropped=design.dropped,
            missing=design.missing,
            clusters={name: count_groups(way) for name, way in design.clusters.items()},
            excluded=found.exclusions(),
            aliased=engine.names(fits.aliased),
            baseline=likelihood.baseline(
                engine.rows.sample, fits.coefs[:count], found.weights, beta
            ),
            smooth=options.smooth,
            corrected=likelihood.corrected_columns(schema),
            separated=design.positions(fits.separated),
            separating=schema.named_owners(engine.columns[fits.separating]),
            levels_at_bounds=engine.levels_at_bounds(),
        )
