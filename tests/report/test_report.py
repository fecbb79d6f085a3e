import re

import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.report.html import Report
from mcmckit.report.html_tables import table_html
from mcmckit.report.style import grid
from mcmckit.report.text import rounded

HOSTILE = ["<script>alert(1)</script>", r"$\broken{$", "_quiet"]
rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"<b>g</b>": HOSTILE * 20, "x": rng.normal(size=60), "y": rng.normal(size=60), "unit": np.arange(60) // 5}
)


def improper():
    g = mk.Graph()
    g.potential("term", -(g.param("x", mk.Flat()) ** 2))
    return g


MODELS = {
    "regression": lambda: mk.Regression("y ~ x * `<b>g</b>` + (1 | unit)", TABLE),
    "anova": lambda: mk.Anova("y ~ `<b>g</b>`", TABLE),
    "groups": lambda: mk.GroupComparison(TABLE, "y", "<b>g</b>"),
    "no data": improper,
}


@pytest.mark.parametrize("kind", MODELS)
def test_a_loaded_fit_gives_a_whole_report_in_which_labels_stay_text(kind, tmp_path):
    mk.sample(MODELS[kind](), seed=1).save(tmp_path / "fit.nc")
    post = mk.load(tmp_path / "fit.nc")
    mk.write_report(post, tmp_path / "report.html", rope={post.names[0]: (-0.1, 0.1)})
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    own = {"regression": ["Effects of each group"], "anova": ["Contrasts"]}.get(kind, [])
    headings = ["Finding", "Data and model", "Estimates", "Decisions", *own, "Convergence", "Checks", "Methods"]
    assert re.findall("<h2>(.*?)</h2>", page) == headings
    opening = page.partition("<h2>Data")[0]
    assert 'class="finding"' in opening and "95% HDI" in opening and "<img" in opening
    assert "<script" not in page and "<b>" not in page and not re.search('(src|href)="(?!data:)', page)
    assert "seed 1" in page and ("&lt;script&gt;" in page and "There is no" not in page) == (kind != "no data")


def test_warnings_follow_the_picture_and_the_finding_points_to_them():
    report = Report("")
    with report.finding(["It rose."], ["The chains disagree."]):
        report.figure(grid(1)[0], "A picture.")
    page = "".join(report.parts)
    assert page.index("It rose") < page.index("Read the warning below") < page.index("<img") < page.index("disagree")


def test_a_table_too_wide_for_a_phone_names_its_cells():
    table = pd.DataFrame(np.arange(24).reshape(2, 12) + 1000, columns=[f'"<{k}' for k in range(12)])
    assert '<td data-name="&quot;&lt;1">1013</td>' in table_html(table, False)
    assert "data-name" not in table_html(table.iloc[:, :3], False)


def test_plots_draw_on_the_axes_that_they_are_given():
    post = mk.sample(MODELS["regression"](), seed=1)
    plots = [mk.plot_trace, mk.plot_rank, mk.plot_posterior, mk.plot_forest, mk.plot_predictive, mk.plot_fit]
    figure, axes = grid(len(plots))
    assert all(plot(post, ax=ax) is ax and ax.has_data() for plot, ax in zip(plots, axes))
    figure.draw_without_rendering()
    assert len(axes[-1].get_legend().get_texts()) == 3
    with pytest.raises(ValueError, match=r"such as '1\|unit\[0\]'"):
        mk.plot_trace(post, "1|unit")


def test_long_labels_overlap_neither_each_other_nor_the_data():
    table = TABLE.assign(area=[f"cortical area {k}" for k in range(6)] * 10, side=["left"] * 30 + ["right"] * 30)
    figure, (ax,) = grid(1, size=(5, 3.4))
    mk.plot_fit(mk.sample(mk.Regression("y ~ area + side", table), seed=1), "area", ax)
    figure.draw_without_rendering()
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1
    assert all(label.get_rotation() > 0 for label in ax.get_xticklabels())

    formulas = [f"rate ~ {' + '.join(['contrast * attention'] * k)} + (1 | neuron)" for k in (3, 4)]
    figure, (ax,) = grid(1, size=(6, 2.8))
    mk.plot_compare(pd.DataFrame({"elpd_diff": [0, 9], "se_diff": [0, 3], "weight": [0.9, 0.1]}, formulas), ax)
    figure.draw_without_rendering()
    first, second = (label.get_window_extent() for label in ax.get_yticklabels())
    assert ax.get_position().width > 0.5 and first.x0 >= 0 and not first.overlaps(second)


def test_a_vector_file_is_named_for_what_it_shows(tmp_path):
    report = Report("")
    report.figure(grid(1)[0], "The data and the fit against dose, with the 95% HDI.")
    report.write_figures(tmp_path, "svg")
    assert [path.name for path in tmp_path.iterdir()] == ["01-data-and-fit-against-dose.svg"]


def test_divergences_are_marked():
    diverging = np.arange(400).reshape(2, 200) % 100 == 0
    post = mk.Posterior(mk.Model(), {"x": rng.normal(size=(2, 200, 2))}, {"diverging": diverging})
    np.testing.assert_array_equal(mk.plot_pairs(post, ax=grid(1)[1])[0, 0].lines[1].get_xydata(), post["x"][diverging])


@pytest.mark.parametrize(
    "value, sd, text",
    [
        (0.01826, 0.0018, "0.018"),
        (-1e-5, 0.1, "0.00"),
        (1234.5, 40, "1234"),
        (3.21e-9, 2e-11, "3.21e-09"),
        (2.0, 0, "2"),
    ],
)
def test_digits_follow_the_uncertainty(value, sd, text):
    assert rounded(value, sd) == text
