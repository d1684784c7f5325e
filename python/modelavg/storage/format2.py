"""The contents of a format 2 file. Every key is spelled out here, so no rename changes a file."""

from typing import TypeAlias

import numpy as np

from modelavg._types import Floats, Json
from modelavg.candidates.sets import CandidateSet
from modelavg.covariance import Blocks, Covariance
from modelavg.data.encoder import Encoder
from modelavg.data.fixed import FixedEffect
from modelavg.data.formula import Source
from modelavg.data.new_rows import Reader
from modelavg.data.schema import Schema, array_schema
from modelavg.data.syntax import calls_in, parse, spelling
from modelavg.errors import InputError, choice, listing
from modelavg.fitting.predictor import Predictor
from modelavg.fitting.scaling import Scaling
from modelavg.fitting.smooth import SmoothPart
from modelavg.inference.estimate import Estimate
from modelavg.inference.record import Record
from modelavg.inference.unbounded import Cone, Sparse
from modelavg.likelihoods import FAMILIES
from modelavg.likelihoods.fitted import Baseline, Curve
from modelavg.weights.registry import METHODS

Numbers: TypeAlias = "float | str | list[Numbers] | None"
"""An array as JSON holds it."""


def _write_numbers(values: Floats | float | None) -> Numbers:
    """JSON has no infinity or NaN, so those are spelled as text."""
    if values is None:
        return None
    array = np.asarray(values, dtype=np.float64)
    if np.isfinite(array).all():
        return array.tolist()
    return [_write_numbers(part) for part in array] if array.ndim else str(array)


def _read_numbers(values: Numbers, *shape: int) -> Floats:
    return np.array(values, dtype=np.float64).reshape(shape)


def _read_optional(values: Numbers, *shape: int) -> Floats | None:
    return None if values is None else _read_numbers(values, *shape)


def _write_sources(sources: tuple[Source, ...]) -> list[Json]:
    return [{"text": source.text, "is_column": source.is_column} for source in sources]


def _read_sources(saved: list[Json]) -> tuple[Source, ...]:
    return tuple(Source(source["text"], source["is_column"]) for source in saved)


def _write_fixed_effect(effect: FixedEffect) -> Json:
    return {
        "sources": _write_sources(effect.sources),
        "labels": effect.labels,
        "cells": None if effect.cells is None else effect.cells.tolist(),
    }


def _read_fixed_effect(saved: Json) -> FixedEffect:
    cells = None if saved["cells"] is None else np.array(saved["cells"], dtype=np.intp)
    return FixedEffect(_read_sources(saved["sources"]), saved["labels"], cells)


def _write_formula(encoder: Encoder) -> Json:
    sources = (*encoder.sources(), *encoder.offsets, *encoder.fixed_sources())
    expressions = [source.text for source in sources if not source.is_column]
    called = {name for text in expressions for name in calls_in(text)}
    if own := sorted(encoder.extra.keys() & called):
        raise InputError(
            f"The formula calls your own function {listing(own)}, which a file cannot hold. "
            "Compute it as a column before fitting, or use pickle."
        )
    return {
        "terms": [_write_sources(term) for term in encoder.terms],
        "offsets": _write_sources(encoder.offsets),
        "levels": encoder.levels,
        "fields": encoder.fields,
        "states": encoder.states,
        "text": encoder.text,
        "dates": encoder.dates,
        "compared": encoder.compared,
        "fixed": [_write_fixed_effect(effect) for effect in encoder.fixed],
    }


def _read_formula(saved: Json) -> Encoder:
    return Encoder(
        terms=tuple(_read_sources(term) for term in saved["terms"]),
        offsets=_read_sources(saved["offsets"]),
        levels=saved["levels"],
        fields=saved["fields"],
        # Another version of Python may have spelled the calls otherwise.
        states={spelling(parse(call)): state for call, state in saved["states"].items()},
        text=saved["text"],
        dates=saved["dates"],
        compared=saved["compared"],
        fixed=[_read_fixed_effect(effect) for effect in saved["fixed"]],
    )


def _write_design(predictor: Predictor) -> Json:
    encoder = predictor.schema.encoder
    return {
        "family": predictor.family.name,
        "family_options": predictor.family.saved_options(),
        "columns": predictor.schema.columns,
        "formula": None if encoder is None else _write_formula(encoder),
        "needs": predictor.reader.needs,
        "from_arrays": predictor.reader.from_arrays,
        "names": predictor.reader.names,
    }


def _read_design(saved: Json) -> Predictor:
    if saved["formula"] is None:
        schema = array_schema(len(saved["columns"]) - 1)
    else:
        schema = Schema.of_encoder(_read_formula(saved["formula"]))
    if list(schema.columns) != saved["columns"]:
        raise ValueError("its columns do not match its terms")
    reader = Reader(
        schema=schema,
        needs=dict(saved["needs"]),
        from_arrays=saved["from_arrays"],
        names=None if saved["names"] is None else tuple(saved["names"]),
    )
    return Predictor(reader, FAMILIES[saved["family"]].saved(saved["family_options"]))


def _write_candidates(candidates: CandidateSet) -> Json:
    digits = candidates.members.astype(np.uint8) + ord("0")
    return {
        "description": candidates.description,
        "terms": candidates.terms.tolist(),
        "members": [row.tobytes().decode() for row in digits],
    }


def _read_candidates(saved: Json, schema: Schema) -> CandidateSet:
    terms = np.arange(len(schema.terms))[saved["terms"]]
    digits = np.frombuffer("".join(saved["members"]).encode(), np.uint8)
    members = digits.reshape(len(saved["members"]), len(terms)) == ord("1")
    return CandidateSet(terms, members, saved["description"])


def _write_baseline(baseline: Baseline) -> Json:
    curves = [{"times": own.times, "log_hazard": own.log_hazard} for own in baseline.curves]
    return {"strata": baseline.strata, "curves": curves}


def _read_baseline(saved: Json) -> Baseline:
    return Baseline(
        saved["strata"], [Curve(own["times"], own["log_hazard"]) for own in saved["curves"]]
    )


def _write_smooth(smooth: SmoothPart) -> Json:
    return {
        "by": smooth.by,
        "varying": smooth.varying,
        "df": smooth.freedom,
        "chosen": smooth.is_chosen,
        "range": [smooth.least, smooth.most],
    }


def _read_smooth(saved: Json) -> SmoothPart:
    least, most = saved["range"]
    return SmoothPart(saved["by"], saved["varying"], saved["df"], saved["chosen"], least, most)


def _write_result(record: Record) -> Json:
    return {
        "response": record.response,
        "success": record.success,
        "method": record.method,
        "automatic": record.automatic,
        "dispersion": record.dispersion,
        "balance": record.balance,
        "beta": _write_numbers(record.beta),
        "weights": _write_numbers(record.weights),
        "penalties": _write_numbers(record.penalties),
        "scores": _write_numbers(record.scores),
        "loglik": _write_numbers(record.loglik),
        "rank": _write_numbers(record.rank),
        "criterion": _write_numbers(record.criterion),
        "gap": _write_numbers(record.gap),
        "rows": record.rows,
        "observations": record.observations,
        "dropped": record.dropped,
        "missing": record.missing,
        "clusters": record.clusters,
        "levels_at_bounds": record.levels_at_bounds,
        "excluded": record.excluded,
        "aliased": record.aliased,
        "separated": record.separated.tolist(),
        "separating": record.separating,
        "baseline": record.baseline and _write_baseline(record.baseline),
        "smooth": record.smooth and _write_smooth(record.smooth),
        "corrected": record.corrected,
        "weight_kind": record.weight_kind,
        "parameters": {name: _write_numbers(own) for name, own in record.parameters.items()},
        "own_parameters": {
            name: _write_numbers(own) for name, own in record.own_parameters.items()
        },
        "imputations": record.imputations,
    }


def _read_result(saved: Json, predictor: Predictor, candidates: CandidateSet) -> Record:
    count = len(candidates)
    return Record(
        predictor=predictor,
        candidates=candidates,
        response=saved["response"],
        success=saved["success"],
        method=choice("method", saved["method"], METHODS),
        automatic=tuple(saved["automatic"]),
        dispersion=saved["dispersion"],
        balance=saved["balance"],
        beta=_read_numbers(saved["beta"], predictor.schema.width),
        weights=_read_numbers(saved["weights"], count),
        penalties=_read_numbers(saved["penalties"], count),
        scores=_read_optional(saved["scores"], count),
        loglik=_read_numbers(saved["loglik"], count),
        rank=_read_numbers(saved["rank"], count),
        criterion=float(saved["criterion"]),
        gap=float(saved["gap"]),
        rows=saved["rows"],
        observations=saved["observations"],
        dropped=saved["dropped"],
        missing=saved["missing"],
        clusters=saved["clusters"],
        levels_at_bounds=[(lower, upper) for lower, upper in saved["levels_at_bounds"]],
        excluded=saved["excluded"],
        aliased=tuple(saved["aliased"]),
        separated=np.array(saved["separated"], dtype=np.intp),
        separating=tuple(saved["separating"]),
        baseline=saved["baseline"] and _read_baseline(saved["baseline"]),
        smooth=saved["smooth"] and _read_smooth(saved["smooth"]),
        corrected=tuple(saved["corrected"]),
        weight_kind=saved["weight_kind"],
        parameters={name: float(own) for name, own in saved["parameters"].items()},
        own_parameters={
            name: _read_numbers(own, count) for name, own in saved["own_parameters"].items()
        },
        imputations=saved["imputations"],
    )


def _write_covariance(covariance: Covariance | None) -> Json | None:
    if covariance is None:
        return None
    blocks = covariance.blocks
    return {
        "first_level": blocks.first,
        "means": _write_numbers(covariance.means),
        "levels": _write_numbers(blocks.diagonal),
        "cross": _write_numbers(blocks.cross),
        "others": _write_numbers(blocks.rest),
    }


def _read_covariance(saved: Json, width: int) -> Covariance:
    levels = len(saved["levels"])
    others = width - levels
    if saved["first_level"] not in range(others + 1):
        raise ValueError("a covariance's levels are not among the columns")
    blocks = Blocks(
        saved["first_level"],
        _read_numbers(saved["levels"], levels),
        _read_numbers(saved["cross"], levels, others),
        _read_numbers(saved["others"], others, others),
    )
    return Covariance(blocks, _read_numbers(saved["means"], levels, others))


def _read_sparse(saved: list[Sparse], width: int) -> list[Sparse]:
    if not all(position in range(width) for row in saved for position, _ in row):
        raise ValueError("a direction has an entry beyond its length")
    return [[(position, float(value)) for position, value in row] for row in saved]


def _write_estimate(estimate: Estimate) -> Json:
    return {
        "centre": _write_numbers(estimate.scaling.centre),
        "scale": _write_numbers(estimate.scaling.scale),
        "theta": _write_numbers(estimate.theta),
        "model": _write_covariance(estimate.model),
        "sandwich": _write_covariance(estimate.sandwich),
        "freedom": estimate.freedom,
        "thinness": _write_covariance(estimate.thinness),
        "coefficient_thinness": _write_numbers(estimate.coefficient_thinness),
        "coefficient_clustering": _write_numbers(estimate.coefficient_clustering),
        "coefficient_freedom": _write_numbers(estimate.coefficient_freedom),
        "dispersion": estimate.dispersion,
        "pearson": _write_numbers(estimate.pearson),
        "aliased": estimate.aliased,
        "unseen": _write_numbers(estimate.unseen),
        "loose": estimate.cone.directions,
        "cone": estimate.cone.faces,
        "between": _write_covariance(estimate.between),
        "imputations": estimate.imputations,
        "sampled": estimate.is_sampled,
        "estimable": estimate.estimable and [*map(_write_covariance, estimate.estimable)],
    }


def _read_estimate(saved: Json, width: int) -> Estimate:
    directions = _read_sparse(saved["loose"], width)
    estimable = None
    if saved["estimable"] is not None:
        model, sandwich = (_read_covariance(own, width) for own in saved["estimable"])
        estimable = (model, sandwich)
    return Estimate(
        scaling=Scaling(
            _read_numbers(saved["centre"], width), _read_numbers(saved["scale"], width)
        ),
        theta=_read_numbers(saved["theta"], width),
        model=_read_covariance(saved["model"], width),
        sandwich=_read_covariance(saved["sandwich"], width),
        freedom=saved["freedom"],
        thinness=saved["thinness"] and _read_covariance(saved["thinness"], width),
        coefficient_thinness=_read_optional(saved["coefficient_thinness"], width),
        coefficient_clustering=_read_optional(saved["coefficient_clustering"], width),
        coefficient_freedom=_read_optional(saved["coefficient_freedom"], width),
        dispersion=saved["dispersion"],
        pearson=float(saved["pearson"]),
        aliased=saved["aliased"],
        unseen=_read_numbers(saved["unseen"], len(saved["aliased"]), width),
        estimable=estimable,
        is_sampled=saved["sampled"],
        cone=Cone(directions, _read_sparse(saved["cone"], len(directions))),
        between=saved["between"] and _read_covariance(saved["between"], width),
        imputations=saved["imputations"],
    )


def write(record: Record, full_model: Estimate | str) -> Json:
    """A fit as JSON holds it. `full_model` is its estimate, or why there is none."""
    return {
        "design": _write_design(record.predictor),
        "candidates": _write_candidates(record.candidates),
        "result": _write_result(record),
        "full_model": full_model if isinstance(full_model, str) else _write_estimate(full_model),
    }


def read(body: Json) -> tuple[Record, Estimate | str]:
    """Undo `write`."""
    predictor = _read_design(body["design"])
    candidates = _read_candidates(body["candidates"], predictor.schema)
    record = _read_result(body["result"], predictor, candidates)
    if isinstance(body["full_model"], str):
        return record, body["full_model"]
    return record, _read_estimate(body["full_model"], len(predictor.schema.columns))
