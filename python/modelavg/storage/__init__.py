"""Saved fits: versioned JSON, described in docs/saving.md.

This module has the envelope. `format2` writes and reads what is inside it, and each earlier format
has a module that turns its contents into those of the next.
"""

import hashlib
import json
from os import PathLike
from pathlib import Path
from typing import Any

from modelavg import _core
from modelavg._files import write_atomically
from modelavg.errors import InputError
from modelavg.inference.record import Record
from modelavg.inference.uncertainty import Uncertainty
from modelavg.result import AveragedFit
from modelavg.storage import format1, format2

FORMAT = 2
_UPGRADES = {1: format1.upgrade}
_KIND = "modelavg fit"


def _checksum(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, separators=(",", ":")).encode()).hexdigest()


def save(record: Record, uncertainty: Uncertainty, path: str | PathLike[str]) -> None:
    """See `AveragedFit.save`."""
    body = format2.write(record, uncertainty.without_rows().settle())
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
    if saved.get("format") not in (*_UPGRADES, FORMAT):
        raise InputError(
            f"{path} has format {saved.get('format')!r}, and this release reads formats up to "
            f"{FORMAT}. If a newer release wrote it, upgrade modelavg."
        )
    if saved.get("sha256") != _checksum(saved.get("fit")):
        raise InputError(
            f"{path} was edited or damaged: its checksum does not match. Save the fit again."
        )
    try:
        body = saved["fit"]
        for version in range(saved["format"], FORMAT):
            body = _UPGRADES[version](body)
        record, full_model = format2.read(body)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a valid saved fit: {error!r}.") from None
    return AveragedFit(record, Uncertainty(record, None, full_model))
