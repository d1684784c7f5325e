"""Building candidates, and the limits on them."""

import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from designs import rough
from modelavg import fit, fit_arrays
from modelavg.candidates import Grouped, Nested, Subsets, Union


def entry_order(found):
    return [
        (set(later) - set(earlier)).pop()
        for earlier, later in zip(found.models, found.models[1:], strict=False)
    ]


@pytest.mark.parametrize("keep", [[], ["x3"]])
def test_nested_follows_the_absolute_correlation(keep):
    x, y, _ = rough(1, 200, 14)
    ranked = [f"x{k}" for k in np.argsort(-np.abs(np.corrcoef(x.T, y)[-1, :-1]))]
    found = fit_arrays(x, y, keep=keep, candidates="nested")
    assert found.models[0] == tuple(keep)
    assert entry_order(found) == [name for name in ranked if name not in keep]


def test_wald_ranking_follows_the_full_model():
    x, y, exposure = rough(2, 2000, 6)
    z = sm.GLM(y, sm.add_constant(x), sm.families.Poisson(), exposure=exposure).fit().tvalues[1:]
    assert entry_order(fit_arrays(x, y, exposure=exposure, candidates=Nested("wald"))) == [
        f"x{k}" for k in np.argsort(-np.abs(z))
    ]


def test_elimination_is_backward_selection_for_least_squares():
    x, y, _ = rough(4, 80, 7)
    left, gone = list(range(7)), []
    while left:
        t = sm.OLS(y, sm.add_constant(x[:, left])).fit().tvalues[1:]
        gone.append(f"x{left.pop(np.abs(t).argmin())}")
    assert (
        entry_order(fit_arrays(x, y, family="gaussian", candidates=Nested("elimination")))
        == gone[::-1]
    )


def test_a_union_lists_each_rules_candidates():
    x, y, _ = rough(1, 200, 6)
    rules = [Nested(max_terms=3), Nested("wald")]
    expected = [model for rule in rules for model in fit_arrays(x, y, candidates=rule).models]
    assert fit_arrays(x, y, candidates=Union(*rules), method="cv").models == expected


def test_ranking_allows_for_exposure_and_for_a_factors_size():
    rng = np.random.default_rng(0)
    data = {
        "e": rng.lognormal(0, 1, 3000),
        "x": rng.normal(size=3000),
        "many": rng.integers(80, size=3000),
        "few": rng.integers(6, size=3000),
    }
    data["y"] = rng.poisson(data["e"] * np.exp(0.08 * data["x"] + 0.6 * (data["few"] == 2)))
    found = fit("y ~ log(e) + C(many) + x + C(few)", data, exposure="e", candidates="nested")
    assert entry_order(found)[:2] == ["C(few)", "x"]


def test_a_ranked_interaction_waits_for_its_main_effects():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 500))
    assert (
        entry_order(
            fit(
                "y ~ a * b",
                {"a": a, "b": b, "y": rng.poisson(np.exp(0.4 * a * b))},
                candidates="nested",
            )
        )[2]
        == "a:b"
    )


def test_wide_tables_stop_at_n_over_log_n():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(100, 30_000)), rng.poisson(2, 100)
    assert len(fit_arrays(x, y, method="kl").models[-1]) == int(100 / np.log(100))
    ranked = np.argsort(-np.abs((x - x.mean(axis=0)).T @ y / x.std(axis=0)))
    groups = fit_arrays(x, y, method="kl", candidates=Grouped(size=4, groups=3)).models
    assert [set(model) for model in groups] == [
        set(),
        *({f"x{k}" for k in block} for block in ranked[:12].reshape(3, 4)),
    ]


def test_size_limits():
    x, y, _ = rough(0, 300, 40)
    assert len(fit_arrays(x, y, candidates=Subsets(max_terms=2)).models) == 821
    assert fit_arrays(x[:, :3], y, keep="x1", candidates=Subsets(1, 1)).models == [
        ("x0", "x1"),
        ("x1", "x2"),
    ]
    assert [
        len(model) for model in fit_arrays(x, y, candidates=Nested(min_terms=2, max_terms=4)).models
    ] == [2, 3, 4]


def test_auto_switches_to_nested_above_twelve_free_terms():
    x, y, _ = rough(0, 300, 13)
    assert len(fit_arrays(x, y, keep=["x0"], method="saic").models) == 4096
    assert "nested" in fit_arrays(x, y).summary()


REFUSALS = """
import resource, numpy as np, modelavg
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
rng = np.random.default_rng(0)
y, k = rng.poisson(1, 100_000), np.arange(100_000)
table = {"y": y, "id": [f"p{i}" for i in k], "a": k % 300, "b": k % 301}
table |= {f"x{j}": k * j % 7 for j in range(12)}
Subsets = modelavg.candidates.Subsets
for job in [
    lambda: modelavg.fit_arrays(rng.normal(size=(100, 40)), y[:100], candidates="all"),
    lambda: modelavg.fit_arrays(rng.normal(size=(100, 3000)), y[:100],
                                candidates=Subsets(max_terms=2)),
    lambda: modelavg.fit_arrays(rng.normal(size=(100, 6000)), y[:100],
                                candidates=Subsets(max_terms=1)),
    lambda: modelavg.fit("y ~ (x1+x2+x3+x4+x5+x6+x7+x8+x9) ** 2", table, candidates="all"),
    lambda: modelavg.fit("y ~ .", table),
    lambda: modelavg.fit("y ~ C(id)", table),
    lambda: modelavg.fit("y ~ C(a) * C(b)", table),
]:
    try:
        job()
    except modelavg.ModelAvgError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space")
def test_each_limit_is_refused_under_a_memory_cap():
    lines = subprocess.run(
        [sys.executable, "-c", REFUSALS], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    expected = [
        "1,099,511,627,776 candidates",
        "4,501,501 candidates",
        "6,001 columns",
        "at least",
        "'id' has 100,000",
        "100,000 levels",
        "89,700 columns",
    ]
    assert [text in line for text, line in zip(expected, lines, strict=True)] == [True] * len(
        expected
    )
    assert "max_terms" in lines[0]
