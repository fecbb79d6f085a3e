import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.cli.main import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, x = np.random.default_rng(0), np.arange(60) / 60
    pd.DataFrame({"x": x, "g": ["=a", "b"] * 30, "y": np.exp(rng.normal(3 * x, 0.3))}).to_csv("t.csv", index=False)
    return "t.csv"


def test_the_tutorials_result_is_printed(data, capsys):
    assert (
        main(
            [
                "regress",
                str(data / "coventry_tutorial/depthData.csv"),
                "log(TotMean + 0.01) ~ ModDepth",
                "--where",
                "Age == 2",
            ]
        )
        == 0
    )
    printed = " ".join(capsys.readouterr().out.split())
    assert all(part in printed for part in ["ModDepth 0.018 [0.015, 0.022]", "Intercept 3.08 ", "sigma 0.736 "])


def test_results_are_written_and_never_overwritten_unasked(table, tmp_path, capsys):
    command = ["regress", table, "log(y) ~ x", "--out", "out", "--prior", "x ~ Normal(mean=0, sd=7)", "--show-priors"]
    assert main([*command, "--rope", "x", "-0.1", "0.1", "--sensitivity"]) == 0
    printed = capsys.readouterr().out
    assert "x ~ Normal(mean=0, sd=7)" in printed and "reject" in printed and "mean at 2" in printed
    summary = pd.read_csv("out/summary.csv", index_col=0)
    np.testing.assert_allclose(summary, mk.load("out/fit.nc").summary())
    before = {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    assert main([*command, "--seed", "2"]) == 2 and "--force" in capsys.readouterr().err
    assert len(before) == 4 and all(path.read_bytes() == content for path, content in before.items())
    assert main([*command, "--seed", "2", "--force"]) == 0 and mk.load("out/fit.nc").seed == 2


def test_groups_anova_and_compare(table, capsys):
    assert main(["groups", table, "--value", "y", "--by", "g"]) == 0 and "effect_size" in capsys.readouterr().out
    assert main(["anova", table, "log(y) ~ g + x", "--out", "anova"]) == 0 and "g: =a - b" in capsys.readouterr().out
    assert main(["compare", table, "y ~ x", "log(y) ~ x", "--out", "both"]) == 0
    assert "'log(y) ~ x' predicts new data better than 'y ~ x'" in capsys.readouterr().out
    assert main(["compare", "both/fit-1.nc", "anova", "--criterion", "waic"]) == 0
    assert "'anova' predicts new data better" in capsys.readouterr().out


def test_the_demo_needs_no_file_and_keeps_earlier_results(table, tmp_path, capsys):
    (tmp_path / "mcmckit-demo").mkdir()
    assert main(["demo"]) == 0 and "contrast" in capsys.readouterr().out
    assert {"summary.csv", "figure.png", "report.html"} <= {
        path.name for path in (tmp_path / "mcmckit-demo-2").iterdir()
    }


@pytest.mark.parametrize(
    "words, message",
    [
        (["regress", "none.csv", "y ~ x"], "none.csv: No such file"),
        (["regress", "t.csv", "y ~ z"], "no column 'z'"),
        (["regress", "t.csv", "y ~ x", "--where", "x > 5"], "No row"),
        (["regress", "t.csv", "y ~ x", "--prior", "x ~ Normal(0, 1)"], "Can't read the prior"),
        (["regress", "t.csv", "y ~ x", "--prior", "x ~ load(path='a')"], "not one of mcmckit's distributions"),
        (["regress", "t.csv", "y ~ x", "--draws", "0"], "draws must be"),
        (["regress", "t.csv", "y ~ x", "--out", "t.csv"], "t.csv"),
        (["compare", "t.csv", "y ~ x"], "two or more"),
    ],
)
def test_bad_input_is_one_line_and_a_failing_status(table, capsys, words, message):
    assert main(words) == 2
    assert re.fullmatch(f"mcmckit: error: .*{message}.*\n", capsys.readouterr().err)


def test_a_real_process_shows_no_traceback():
    result = subprocess.run(
        [sys.executable, "-m", "mcmckit", "regress", "none.csv", "y ~ x"], capture_output=True, text=True
    )
    assert result.returncode == 2 and "Traceback" not in result.stderr


def test_a_reader_that_leaves_early_costs_no_result(table, tmp_path, monkeypatch, capsys):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "w") as closed, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", closed)
        assert main(["regress", table, "log(y) ~ x", "--draws", "500", "--out", "out"]) == 0
    assert "pipe" not in capsys.readouterr().err and (tmp_path / "out/report.html").exists()
