"""Saved fits: versioned JSON, described in docs/saving.md.

This module has the envelope. `format2` writes and reads what is inside it, and each earlier format
has a module that turns its contents into those of the next.
"""

import hashlib
import json
from os import PathLike
from pathlib import Path

from modelavg import _core
from modelavg._files import write_atomically
from modelavg.errors import InputError
from modelavg.inference.estimate import Estimate
from modelavg.inference.record import Record
from modelavg.storage import format1, format2

FORMAT = 2
_UPGRADES = {1: format1.upgrade}
_KIND = "modelavg fit"


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body, separators=(",", ":")).encode()).hexdigest()


def write(record: Record, full_model: Estimate | str, path: str | PathLike[str]) -> None:
    """Save a fit. `full_model` is its estimate, or why there is none."""
    body = format2.write(record, full_model)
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


def read(path: str | PathLike[str]) -> tuple[Record, Estimate | str]:
    """Undo `write`, from any format that has been released."""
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
        return format2.read(body)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} is not a valid saved fit: {error!r}.") from None
