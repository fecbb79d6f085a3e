import re

import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.cli.main import main
from mcmckit.models.regression.in_words import means_in_words
from mcmckit.report.findings import data_in_words, findings, headline_labels
from mcmckit.report.findings import estimate_in_words as estimate
from mcmckit.report.text import as_text, exact, number, rounded

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.normal(size=120), "drug": ["a", "b"] * 60, "rat": np.arange(120) // 10})
TABLE["y"] = rng.normal(2 * TABLE["x"] - 3 * (TABLE["drug"] == "b"), 0.5)
TABLE["count"] = rng.poisson(np.exp(2 - 0.5 * TABLE["x"]))


def found(formula, family="normal", **options):
    return findings(mk.sample(mk.Regression(formula, TABLE, family, **options), draws=500, seed=1))


def test_a_finding_has_the_direction_the_scale_and_the_reference():
    slope, difference = found("y ~ x + drug")
    assert re.fullmatch(r"On average, y increased with x: the slope was \S+ per unit \(95% HDI \S+ to \S+\)\.", slope)
    assert "was lower for drug = b than for drug = a: the difference was -" in difference
    assert "was higher for drug = a than for drug = b" in found("y ~ x + drug", reference={"drug": "b"})[1]
    (counts,) = found("count ~ x", "poisson")
    assert "decreased with x" in counts and "on the log scale" in counts


@pytest.mark.parametrize(
    "formula, coding", [("y ~ x * drug", "treatment"), ("y ~ x + I(x ** 2)", "treatment"), ("y ~ drug", "sum")]
)
def test_a_coefficient_that_is_not_a_whole_effect_is_not_called_one(formula, coding):
    assert all(sentence.startswith("The coefficient of") for sentence in found(formula, coding=coding))


def test_groups_are_compared_in_the_order_given():
    post = mk.sample(mk.GroupComparison(TABLE, "y", "drug", order=["b", "a"]), draws=500, seed=1)
    difference, decision = findings(post, {"difference": (-0.1, 0.1)})
    assert "Mean y was lower for b than for a" in difference and "the null value is rejected" in decision
    assert data_in_words(post)[0] == "The data are 120 rows: 60 for b, 60 for a."


@pytest.mark.parametrize("file_format, start", [("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_a_command_starts_with_the_finding_and_saves_vector_figures(file_format, start, tmp_path, capsys):
    TABLE.assign(y=TABLE["y"].mask(TABLE.index < 3)).to_csv(tmp_path / "t.csv", index=False)
    words = [
        "regress",
        str(tmp_path / "t.csv"),
        "y ~ x + drug + (1 | rat)",
        "--drop-missing",
        "--where",
        "rat < 11",
        "--draws",
        "500",
    ]
    assert main([*words, "--figures", file_format]) == 2 and "add --out" in capsys.readouterr().err
    assert main([*words, "--figures", file_format, "--out", str(tmp_path / "out")]) == 0
    printed, page = capsys.readouterr().out, (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert printed.startswith("On average, y increased with x")
    counts = "The data are 107 rows, with 11 levels of rat. Missing values removed 3 more rows."
    assert all("which leaves out 10 of its 120 rows" in text for text in (printed, page))
    assert all(text.index("increased with x") < text.index(counts) < text.index("R-hat") for text in (printed, page))
    figures = sorted((tmp_path / "out/figures").iterdir())
    assert len(figures) == page.count("<img") and all(path.read_bytes().startswith(start) for path in figures)


def test_no_number_prints_as_minus_zero():
    assert [number(-0.0), exact(-0.0), rounded(-0.0, 0), rounded(-1e-9, 0.1)] == ["0", "0", "0", "0.00"]
    assert "-" not in as_text(pd.DataFrame({"x": [-1e-9, 1.0]}).round(3))


@pytest.mark.parametrize("family", ["normal", "poisson"])
def test_an_anova_states_each_pair_once(family):
    post = mk.sample(mk.Anova("count ~ site", TABLE.assign(site=list("pqr") * 40), family), draws=1000, seed=1)
    assert ["".join(re.findall(r"site = (\w)", sentence)) for sentence in findings(post)] == ["pq", "pr", "qr"]


def test_contrasts_and_means_name_their_cells_and_their_direction():
    post = mk.sample(mk.Anova("y ~ drug * C(rat)", TABLE.query("rat < 3").assign(y=lambda t: t.y - 2 * t.x)), seed=1)
    assert findings(post)[0].startswith("On average, y was higher for drug = a than for drug = b")
    pairs, cells = mk.pairwise(post, "drug", within="rat"), mk.means(post, ["drug", "rat"])
    sentence = list(means_in_words(pairs, "drug"))[2]
    assert sentence == f"For rat = 2, the difference in y (drug: a - b) was {estimate(pairs, 'contrast[2, a - b]')}."
    assert (
        list(means_in_words(cells))[3] == f"For drug = b and rat = 0, the mean y was {estimate(cells, 'mean[b, 0]')}."
    )


def test_a_heavy_tail_spoils_neither_the_estimate_nor_its_interval():
    draws = np.append(np.linspace(20, 40, 999), 1e9)[None]
    assert estimate(mk.Posterior(mk.Model(), {"tau": draws}), "tau").startswith("30, by its median (95% HDI 2")


def test_the_terminal_and_the_reports_give_the_same_reasons_for_doubt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    # A uniform response has no tails, so the normal family simulates more extreme values than the data have.
    table = pd.DataFrame({"y": np.linspace(0, 1, 400), "drug": ["a", "b"] * 200})
    table.to_csv("t.csv", index=False)
    commands = {
        "fit": ["regress", "t.csv", "y ~ drug"],
        "means": ["means", "fit", "--means", "drug"],
        "compared": ["compare", "t.csv", "y ~ drug", "y ~ 1"],
    }
    for out, words in commands.items():
        assert main([*words, "--out", out]) == 0
        opening = (tmp_path / out / "report.html").read_text(encoding="utf-8").partition("<h2>Data")[0]
        for text in ("".join(capsys.readouterr()), opening):
            assert "does not reproduce these features of the data: minimum (observed 0, simulated -" in text


def test_an_array_neither_crowds_out_the_scalars_nor_is_cut_short():
    def headline(**sizes):
        draws = {name: rng.normal(size=(2, 50, *size)) for name, size in sizes.items()}
        return headline_labels(mk.Posterior(mk.Model(), draws))

    assert headline(theta=[12], mu=[], tau=[]) == headline(theta=[8], mu=[], tau=[]) == ["mu", "tau"]
    assert headline(beta=[2], sigma=[]) == ["sigma", "beta[0]", "beta[1]"]
    assert len(headline(theta=[12])) == 6
