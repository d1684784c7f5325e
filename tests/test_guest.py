"""Signals, forks, threads and the terminal."""

import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import modelavg
import numpy as np
import pytest
from designs import rough

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

ENDLESS = """
import signal, sys, numpy as np, modelavg
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
x, y = rng.normal(size=(200_000, 8)), rng.poisson(2, 200_000)
small = modelavg.fit_arrays(x[:20_000], y[:20_000])
try:
    {call}
except KeyboardInterrupt:
    print(np.array_equal(small.coef, modelavg.fit_arrays(x[:20_000], y[:20_000]).coef))
"""


@posix
@pytest.mark.parametrize(
    "call",
    [
        "modelavg.fit_arrays(x, y, refit='all', progress=True)",
        "modelavg.fit_arrays(x, y, refit='all', threads=1, progress=True)",
        "small.bootstrap(10**6, progress=True)",
    ],
)
def test_ctrl_c_stops_the_work_and_leaves_the_interpreter_usable(call):
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS.format(call=call)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as child:
        try:
            shown = b""
            while b"modelavg: " not in shown:
                shown += (more := child.stderr.read1())
                assert more
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0] == b"True\n"
        finally:
            child.kill()


def test_hours_of_refits_are_announced_before_they_start():
    x, y, _ = rough(0, 200_000, 8)
    x += np.random.default_rng(0).normal(size=x.shape)
    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="hours"):
        modelavg.fit_arrays(x, y, refit="all", threads=2)


def coefficients(seed):
    return modelavg.fit_arrays(*rough(seed, 20_000, 6)[:2], threads=2).coef.tolist()


@posix
def test_fits_work_after_fork():
    expected = coefficients(0)
    with (
        warnings.catch_warnings(action="ignore"),
        multiprocessing.get_context("fork").Pool(1) as pool,
    ):
        assert pool.apply_async(coefficients, [0]).get(timeout=60) == expected


def test_fits_work_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(coefficients, range(8))) == [coefficients(seed) for seed in range(8)]


@pytest.mark.parametrize("terminal", [True, False])
def test_a_bar_shows_only_on_a_terminal(terminal, monkeypatch, capsys):
    monkeypatch.setattr("modelavg.progress.DELAY", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    with modelavg.progress.Job(None, None) as job:
        job.report(1, 2)
    assert ("modelavg" in capsys.readouterr().err) == terminal
