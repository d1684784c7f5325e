"""The summary and the plots."""

import shutil
import subprocess
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import modelavg
import numpy as np
import pytest
from designs import rough, table
from markdown_it import MarkdownIt

LEVELS = [
    "base",
    "<script>alert(1)</script>",
    "a|b *c* [d](e)",
    "50% & $x_1^2$ \\input{f} #~",
    "two\nlines",
]


@pytest.fixture(scope="module")
def awkward():
    data = table().assign(g=np.resize(LEVELS, 120)).rename(columns={"a": "a_b & c%"})
    return modelavg.fit(
        "y ~ `a_b & c%` + g",
        data.astype({"g": "category"}).assign(g=lambda d: d["g"].cat.reorder_categories(LEVELS)),
        method="saic",
    )


@pytest.mark.parametrize(
    "render",
    [
        lambda s: s.to_html(),
        lambda s: f"<div>{MarkdownIt().enable('table').render(s.to_markdown())}</div>",
    ],
)
def test_names_stay_text_in_pages(awkward, render):
    cells = [cell for cell in ElementTree.fromstring(render(awkward.summary())).iter("td")]
    assert not any(len(cell) for cell in cells)
    assert {name.replace("\n", "\\n") for name in awkward.coef.index} <= {
        cell.text for cell in cells
    }


def test_latex_escapes_names(awkward):
    assert r"a\_\allowbreak{}b \& c\%" in awkward.summary().to_latex()
    assert r"\input" not in awkward.summary().to_latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(awkward, tmp_path):
    (tmp_path / "a.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        + awkward.summary().to_latex()
        + r"\end{document}"
    )
    done = subprocess.run(
        ["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout


def test_the_summary_fits_a_screen_and_its_frames_are_whole():
    x, y, _ = rough(0, 200, 16)
    assert (
        len(str(modelavg.fit_arrays(x, y, candidates="all", method="saic").summary()).splitlines())
        < 60
    )
    summary = modelavg.fit_arrays(np.random.default_rng(0).normal(size=(200, 900)), y).summary()
    assert len(str(summary).splitlines()) < 100
    assert "851 more" in summary
    assert len(summary.coefficients) == 901
    assert summary.facts["Method"] == "cv (chosen by auto)"


def test_each_plot_draws_on_the_axes_it_is_given(awkward):
    comparison = modelavg.compare("y ~ a + b", table(), splits=3)
    for draw in (
        awkward.plot.models,
        awkward.plot.inclusion,
        awkward.plot.coefficients,
        awkward.plot.rootogram,
        awkward.bootstrap(9).plot,
        comparison.plot,
    ):
        figure, ax = plt.subplots()
        assert draw(ax=ax) is ax
        assert ax.has_data()
        figure.canvas.draw()
        plt.close(figure)


def test_plots_show_the_fits_numbers(awkward):
    assert sorted(bar.get_width() for bar in awkward.plot.inclusion().patches) == sorted(
        awkward.inclusion
    )
    observed = [bar.get_height() ** 2 for bar in awkward.plot.rootogram(max_count=3).patches]
    np.testing.assert_allclose(observed, np.bincount(table()["y"])[:4])
    plt.close("all")
