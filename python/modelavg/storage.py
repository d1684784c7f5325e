"""Saved fits: versioned JSON, described in docs/saving.md."""

import hashlib
import json
import math
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from modelavg import _core
from modelavg._files import write_atomically
from modelavg._types import Floats
from modelavg.candidates.sets import CandidateSet
from modelavg.design.encoder import Encoder
from modelavg.design.expression import calls_in
from modelavg.design.formula import Source
from modelavg.design.schema import Schema, array_schema
from modelavg.errors import InputError, choice, listing
from modelavg.families import FAMILIES
from modelavg.inference.estimate import Estimate
from modelavg.inference.uncertainty import Uncertainty
from modelavg.prediction import Predictor
from modelavg.record import Record
from modelavg.result import AveragedFit
from modelavg.weights.registry import METHODS

FORMAT = 1
_KIND = "modelavg fit"


def _plain(value: Any) -> Any:
    """JSON has no infinity, so that is spelled as text."""
    if isinstance(value, np.ndarray):
        return value.tolist() if np.isfinite(value).all() else [_plain(item) for item in value]
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else str(value)
    return value


def _members(item: Any, without: tuple[str, ...] = ()) -> dict[str, Any]:
    return {f.name: _plain(getattr(item, f.name)) for f in fields(item) if f.name not in without}


def _checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, separators=(",", ":")).encode()).hexdigest()


def _write_design(predictor: Predictor) -> dict[str, Any]:
    encoder, formula = predictor.schema.encoder, None
    if encoder is not None:
        expressions = [s.text for s in (*encoder.sources(), *encoder.offsets) if not s.is_column]
        if own := sorted(
            encoder.extra.keys() & {name for text in expressions for name in calls_in(text)}
        ):
            raise InputError(
                f"The formula calls your own function {listing(own)}, which a file cannot hold. "
                "Compute it as a column before fitting, or use pickle."
            )
        formula = {
            **_members(encoder, ("extra",)),
            "terms": [[_members(source) for source in term] for term in encoder.terms],
            "offsets": [_members(source) for source in encoder.offsets],
        }
    return {
        "family": predictor.family.name,
        "columns": predictor.schema.columns,
        "formula": formula,
        "needs": predictor.needs,
        "from_arrays": predictor.from_arrays,
        "names": predictor.names,
    }


def save(record: Record, uncertainty: Uncertainty, path: str | PathLike[str]) -> None:
    """See `AveragedFit.save`."""
    design, known, candidates = (
        _write_design(record.predictor),
        uncertainty.without_rows().known,
        record.candidates,
    )
    body = {
        "design": design,
        "candidates": {
            "description": candidates.description,
            "terms": candidates.terms.tolist(),
            "members": [
                row.tobytes().decode() for row in candidates.members.astype(np.uint8) + ord("0")
            ],
        },
        "result": _members(record, ("predictor", "candidates")),
        "full_model": known if isinstance(known, str) else _members(known),
    }
    head = {
        "kind": _KIND,
        "format": FORMAT,
        "written_by": _core.__version__,
        "sha256": _checksum(body),
    }
    try:
        text = json.dumps({**head, "fit": body}, allow_nan=False)
    except ValueError:
        raise InputError(
            "A level or a knot is infinite, which a file cannot hold. Recode it."
        ) from None
    write_atomically(path, text + "\n")


def _floats(values: Any, *shape: int) -> Floats:
    return np.array(values, dtype=np.float64).reshape(shape)


def _read_design(saved: dict[str, Any]) -> Predictor:
    if (formula := saved["formula"]) is None:
        schema = array_schema(len(saved["columns"]) - 1)
    else:
        terms = tuple(tuple(Source(**source) for source in term) for term in formula["terms"])
        offsets = tuple(Source(**source) for source in formula["offsets"])
        schema = Schema.of_encoder(
            Encoder(**formula | {"terms": terms, "offsets": offsets, "extra": {}})
        )
    if list(schema.columns) != saved["columns"]:
        raise ValueError("its columns do not match its terms")
    return Predictor(
        schema,
        FAMILIES[saved["family"]],
        dict(saved["needs"]),
        saved["from_arrays"],
        saved["names"] and tuple(saved["names"]),
    )


def _read_estimate(saved: dict[str, Any], width: int) -> Estimate:
    loose = len(saved["loose"])
    shapes = {
        **dict.fromkeys(("centre", "scale", "theta"), (width,)),
        **dict.fromkeys(("model", "sandwich"), (width, width)),
        **({} if saved["between"] is None else {"between": (width, width)}),
        "unseen": (len(saved["aliased"]), width),
        "loose": (loose, width),
        "cone": (len(saved["cone"]), loose),
    }
    arrays: dict[str, Any] = {name: _floats(saved[name], *shape) for name, shape in shapes.items()}
    return Estimate(**saved | arrays)


def _read(body: dict[str, Any]) -> AveragedFit:
    predictor, listed, saved = _read_design(body["design"]), body["candidates"], body["result"]
    count, width = len(listed["members"]), len(predictor.schema.columns)
    terms = np.arange(len(predictor.schema.terms))[listed["terms"]]
    members = np.frombuffer("".join(listed["members"]).encode(), np.uint8).reshape(
        count, len(terms)
    ) == ord("1")
    per_candidate = [
        name
        for name in ("weights", "penalties", "loglik", "rank", "scores")
        if saved[name] is not None
    ]
    converted = {
        **{name: _floats(saved[name], count) for name in per_candidate},
        **{
            name: tuple(saved[name]) for name in ("automatic", "aliased", "separating", "corrected")
        },
        **{name: float(saved[name]) for name in ("criterion", "gap")},
        "beta": _floats(saved["beta"], width),
        "separated": np.array(saved["separated"], dtype=np.intp),
    }
    choice("method", saved["method"], METHODS)
    record = Record(
        predictor,
        candidates=CandidateSet(terms, members, listed["description"]),
        **saved | converted,
    )
    full = body["full_model"]
    return AveragedFit(
        record,
        Uncertainty(record, None, full if isinstance(full, str) else _read_estimate(full, width)),
    )


def load(path: str | PathLike[str]) -> AveragedFit:
    """Read a fit that `save` wrote. No code in the file is run.

    It predicts and reports as the original did. What needs the training rows says so.
    """
    try:
        saved = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is truncated, or is not a saved fit: {error}.") from None
    if not isinstance(saved, dict) or saved.get("kind") != _KIND:
        raise InputError(f"{path} is not a fit saved by modelavg.")
    if saved.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {saved.get('format')!r}, and this release reads format {FORMAT}. "
            "If a newer release wrote it, upgrade modelavg."
        )
    if saved.get("sha256") != _checksum(saved.get("fit")):
        raise InputError(
            f"{path} was edited or damaged: its checksum does not match. Save the fit again."
        )
    try:
        return _read(saved["fit"])
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a valid saved fit: {error!r}.") from None
