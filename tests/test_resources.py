"""Jobs too large for the machine, or past a limit, end in an error and spend nothing on the way."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from designs import table
from modelavg import LimitError, fit

TOO_LARGE = """
import resource, sys, numpy as np, modelavg
rng = np.random.default_rng(0)
data = {"y": rng.poisson(2, 30_000), "g": np.arange(30_000) % 2_400}
data["h"] = np.arange(30_000) % 2_399
modelavg.fit("y ~ g", data, threads=int(sys.argv[1]))
held = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (held + int(sys.argv[2]) * 2**20,) * 2)
try:
    modelavg.fit("y ~ C(g) + C(h)", data, threads=int(sys.argv[1]))
except MemoryError:
    print(modelavg.fit("y ~ g", data, threads=1).n_obs)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
@pytest.mark.parametrize(("threads", "spare_mib"), [(1, 150), (2, 400)])
def test_a_hessian_that_does_not_fit_is_a_memory_error(threads, spare_mib):
    command = [sys.executable, "-c", TOO_LARGE, str(threads), str(spare_mib)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "30000\n"), done.stderr


def peak_mib_before_refusal(work):
    tracemalloc.start()
    try:
        with pytest.raises(LimitError):
            work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("candidates", ["auto", "nested", [["a", "C(k)", "a:C(k)"]]])
def test_too_many_columns_are_refused_before_they_are_made(candidates):
    data = table(rows=30_000).assign(k=np.arange(30_000) % 3_000)
    assert peak_mib_before_refusal(lambda: fit("y ~ a * C(k)", data, candidates=candidates)) < 50


def test_too_many_survival_curves_are_refused_before_they_are_made():
    data = table("cox", 30_000).assign(y=np.arange(30_000.0))
    found = fit("y ~ a", data, family="cox", event="event")
    assert peak_mib_before_refusal(lambda: found.predict_survival(data)) < 50
    assert found.predict_survival(data, [100]).shape == (1, 30_000)
