"""Fits on a local Dask cluster of two worker processes.

    python benches/partitions.py [passes] [speed] [huge]

`huge` writes 5 GB of Parquet files to a temporary folder, and deletes them.
"""

import resource
import shutil
import tempfile
import time
from contextlib import contextmanager

import dask.array as da
import dask.dataframe as dd
import modelavg
import numpy as np
import shapes
from distributed import Client, LocalCluster, wait
from harness import against, duration, header, main, row, seconds
from modelavg.data.partitioned import design

OPTIONS = {"method": "kl", "candidates": "nested"}


@contextmanager
def cluster(**options):
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, **options
        ) as local,
        Client(local) as client,
    ):
        yield client


@contextmanager
def traffic():
    """The bytes of each pass's request and of its merged reply."""
    sizes, ask = [], design._ask

    def counted(*arguments):
        reply = ask(*arguments)
        sizes.append(len(arguments[-1]) + len(reply))
        return reply

    design._ask = counted
    try:
        yield sizes
    finally:
        design._ask = ask


def partition(seed, rows=1_000_000):
    return shapes.smooth(rows, 10, "nested", seed=seed).frame()[1]


def passes():
    header(
        "Passes, after the two that learn levels and ranges",
        "Table",
        "Passes",
        "Bytes a pass: median",
        "most",
    )
    smooth, insurance = partition(0), shapes.insurance()
    cases = {
        "smooth, 11 candidates": (smooth, OPTIONS),
        "smooth, 1,024 candidates": (smooth, {"method": "kl"}),
        "smooth, `saic`": (smooth, {**OPTIONS, "method": "saic"}),
        "insurance, 512 candidates": (
            insurance.frame()[1].assign(e=insurance.exposure),
            {"method": "kl", "exposure": "e"},
        ),
    }
    for name, (table, options) in cases.items():
        with traffic() as sizes:
            modelavg.fit("y ~ .", dd.from_pandas(table, npartitions=2), **options)
        row(name, len(sizes), f"{np.median(sizes):,.0f}", f"{max(sizes):,}")


def newton_loop(x, y, columns):
    """A plain Newton loop over Dask arrays."""
    x, beta = x[:, columns], np.zeros(len(columns))
    for _ in range(25):
        mean = da.exp(x @ beta)
        step = np.linalg.solve(*da.compute((x.T * mean) @ x, x.T @ (y - mean)))
        beta += step
        if np.abs(step).max() < 1e-6:
            return beta
    raise AssertionError("no convergence")


def peer_fit():
    try:
        from dask_glm.algorithms import newton
        from dask_glm.families import Poisson
    except ImportError:
        return "a Newton loop over Dask arrays", newton_loop
    return "dask-glm", lambda x, y, columns: newton(x[:, columns], y, tol=1e-6, family=Poisson)


def speed():
    header(
        "Ten million rows of 10 covariates, persisted",
        "Candidates",
        "In memory",
        "On Dask",
        "Times as long",
        "Peer",
        "Ratio",
    )
    with cluster():
        table = dd.from_map(partition, range(4), rows=2_500_000).persist()
        local = table.compute()
        arrays = [
            table.assign(y=1.0).to_dask_array(lengths=True).persist(),
            table["y"].to_dask_array(lengths=True).persist(),
        ]
        wait(arrays)
        name, peer = peer_fit()
        for label, options in {"11, nested": OPTIONS, "1,024": {"method": "kl"}}.items():
            memory, spread = (
                seconds(lambda t=t, o=options: modelavg.fit("y ~ .", t, **o), 3)
                for t in (local, table)
            )
            # One candidate of the mean size stands for them all, which flatters the peer.
            theirs = (11 if options is OPTIONS else 1024) * seconds(
                lambda: peer(*arrays, [10, 0, 1, 2, 3, 4]), 0
            )
            row(
                label,
                duration(memory),
                duration(spread),
                f"{spread / memory:.1f}",
                f"~{duration(theirs)} ({name})",
                against(theirs / spread, 5),
            )


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def huge():
    header(
        "100 million rows of 10 covariates in Parquet",
        "Time",
        "Passes",
        "Driver's peak",
        "Workers' peaks",
    )
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 12e9:
            raise SystemExit(f"{folder} needs 12 GB free.")
        with cluster(memory_limit="2GiB") as client:
            dd.from_map(partition, range(100)).astype("float32").to_parquet(
                folder, compression=None, use_dictionary=False
            )
            started = time.monotonic()
            with traffic() as sizes:
                modelavg.fit("y ~ .", dd.read_parquet(folder), **OPTIONS)
            row(
                duration(time.monotonic() - started),
                len(sizes),
                f"{peak():.0f} MiB",
                ", ".join(f"{mib:.0f} MiB" for mib in client.run(peak).values()),
            )


if __name__ == "__main__":
    main(huge, passes, speed)
