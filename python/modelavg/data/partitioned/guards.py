"""Checks that every worker runs this very code, and on the same rows in every pass."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from modelavg import _core
from modelavg.errors import InputError

if TYPE_CHECKING:
    from distributed import Client


def client() -> "Client | None":
    """The active client of a cluster, or None under Dask's local schedulers."""
    try:
        return sys.modules["distributed"].get_client()
    except (KeyError, ValueError):
        return None


def check_version(driver: str, worker: str) -> None:
    """Refuse a worker that might read a pass's bytes otherwise than the driver wrote them."""
    if worker != driver:
        raise InputError(
            f"A Dask worker has modelavg {worker}, but this process has {driver}. "
            "Install the same version everywhere."
        )


def check_workers() -> None:
    """Refuse a cluster with another version of the package."""

    # A local function travels whole, so it runs even where this module does not exist.
    def version() -> str:
        from importlib import import_module

        return import_module("modelavg._core").__version__

    if (cluster := client()) is not None:
        for found in cluster.run(version).values():
            check_version(_core.__version__, found)


def fingerprint(columns: Iterable[ArrayLike], rows: int) -> int:
    """A number that changes with the values of some columns, and with the order of their rows."""
    odd = np.arange(1, 2 * rows, 2, dtype=np.uint64)
    total = rows
    for column in columns:
        bits = np.asarray(column, dtype=np.float64).view(np.uint64)
        # Round numbers differ only in their high bits, which a product would push out.
        total = hash((total, int((bits ^ (bits >> np.uint64(32))) @ odd)))
    return total


def unsteady() -> InputError:
    """The refusal of a table that Dask computes differently each time."""
    return InputError(
        "The rows of this Dask table, or their order, change each time that it is computed, as "
        "after a join, a shuffle or an unseeded sample. A fit needs the same rows in every pass. "
        "Write the table with to_parquet() and read it back, or persist() it."
    )
