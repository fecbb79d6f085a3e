import numpy as np
import pytest

import mcmckit as mk
from examples.benchmarks.bugs_cases import read_coda
from mcmckit.cli.main import main

MODEL = """model {
    for (i in 1:2) { for (j in 1:3) { y[i, j] ~ dpois(rate[i]) }  rate[i] ~ dgamma(1, 0.1) }
    ratio <- rate[2] / rate[1]  # <b>
}"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.bug").write_text(MODEL)
    (tmp_path / "d.txt").write_text("list(y = structure(.Data = c(1, 2, 3, 10, NA, 30), .Dim = c(2, 3)))")
    (tmp_path / "i.R").write_text("rate <- c(1, NA)")
    return tmp_path


def test_a_run_writes_the_summary_the_fit_the_report_and_coda(files, capsys):
    words = "bugs m.bug d.txt --inits i.R --monitor ratio,y[2,2] rate --draws 400 --thin 2 --out out --coda --explain"
    assert main(words.split()) == 0
    printed, post, coda = capsys.readouterr().out, mk.load("out/fit.nc"), read_coda("out")
    assert "rate: exact gamma draw" in printed and "y[2, 2]" in printed
    assert list(coda) == ["ratio", "y[2,2]", "rate[1]", "rate[2]"]
    np.testing.assert_array_equal(coda["rate[2]"], post["rate"][..., 1])
    assert (files / "out/CODAchain4.txt").read_text().startswith("1002  ")
    assert "# &lt;b&gt;" in (files / "out/report.html").read_text(encoding="utf-8")
    assert main(words.split()) == 2 and "--force" in capsys.readouterr().err


@pytest.mark.parametrize(
    "words, message",
    [
        ("d.txt m.bug", "m.bug: Line 1, column 7"),
        ("d.txt d.txt", "d.txt: Line 1, column 1: expected 'model'"),
        ("m.bug d.txt d.txt", "gives y again"),
        ("m.bug absent.R", "absent.R: No such file"),
        ("m.bug d.txt --coda", "add --out"),
        ("m.bug d.txt --monitor ration", "Did you mean ratio"),
    ],
)
def test_bad_input_gets_a_plain_message(files, capsys, words, message):
    assert main(["bugs", *words.split()]) == 2
    assert message in capsys.readouterr().err
