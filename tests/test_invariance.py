"""Properties that every method has in every family."""

import modelavg
import numpy as np
import pytest
from designs import suited, table
from modelavg.likelihoods import FAMILIES
from modelavg.weights.registry import suited_to
from numpy.testing import assert_allclose

CASES = [(name, method) for name, family in FAMILIES.items() for method in suited_to(family)]
pytestmark = pytest.mark.parametrize(("family", "method"), CASES)


def data_for(family, rows=150):
    data = table(family, rows, seed=3)
    return data.assign(fold=np.arange(rows) % 3, f=np.arange(rows) // 7 % 3, o=0.2 * data["e"])


def fit(family, method, data, **options):
    options |= {"event": "event"} if family == "cox" else {}
    options = {
        "focus": data.loc[[0]].iloc[:1],
        "folds": "fold",
        "offset": "o",
        "keep": ["a"],
        **options,
    }
    return modelavg.fit("y ~ a + b + g + e", data, family=family, **suited(method, **options))


def test_row_order(family, method):
    data = data_for(family)
    assert_allclose(
        fit(family, method, data.sample(frac=1, random_state=1)).coef,
        fit(family, method, data).coef,
        atol=2e-6,
    )


def test_frequency_against_repeated_rows(family, method):
    data = data_for(family)
    typed = fit(
        family,
        method,
        data.loc[data.index.repeat(data["f"])].pipe(lambda d: d.set_axis(range(len(d)))),
        focus=data[:1],
    )
    assert_allclose(fit(family, method, data, frequency="f").coef, typed.coef, atol=2e-6)


def test_thread_count(family, method):
    data = data_for(family, 30_000)
    assert fit(family, method, data, threads=1).coef.equals(
        fit(family, method, data, threads=3).coef
    )


def test_kept_terms_are_in_every_model(family, method):
    found = fit(family, method, data_for(family))
    assert all("a" in model for model in found.models)
    assert found.inclusion["a"] == pytest.approx(1)
