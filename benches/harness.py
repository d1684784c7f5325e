"""Timing, peak memory and tables."""

import multiprocessing
import os
import platform
import sys
import time
from pathlib import Path

import modelavg
import numpy as np
from modelavg import _core


def seconds(work, budget=1.0, least=3):
    """The median time of `work`, over as many runs as fit the budget. A slow one runs once."""
    times = []
    while not times or (sum(times) < budget or (len(times) < least and times[0] < 2 * budget)):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def _status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def peak_mib(work):
    """The resident memory that `work` adds at its peak, and the whole peak, in a forked child.
    Linux only."""
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child():
        Path("/proc/self/clear_refs").write_text("5")
        before = _status("VmRSS")
        work()
        sender.send((_status("VmHWM") - before, _status("VmHWM")))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    found = receiver.recv()
    process.join()
    return found


def fit_shape(shape, **options):
    options = {"method": "kl", "factors": shape.factors or None, **shape.options(), **options}
    return modelavg.fit_arrays(shape.x, shape.y, **options)


def duration(time):
    if time >= 1:
        return f"{time:.3g} s" if time < 1000 else f"{time:,.0f} s"
    return f"{time * 1e3:.3g} ms" if time >= 1e-3 else f"{time * 1e6:.3g} µs"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(title, *cells):
    print(f"\n### {title}\n")
    row(*cells)
    row(*["---"] * len(cells))


def against(ratio, target):
    return f"{ratio:.1f}x" + ("" if ratio >= target else f" (misses {target}x)")


def main(*parts):
    """Run the parts named on the command line, or all."""
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{_core.instruction_set()} kernels"
    )
    named = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or named:
        named[name]()
