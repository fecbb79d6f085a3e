import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.cli.main import main

ODD = "=<b>$x^$"
COMMAND = ["encoding", "s.csv", "t.csv", "--column", "trial=sweep", "--end", "1", "--threads", "1"]


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    """One unit follows a light and a cue, another follows that unit, and a third is silent in the window."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    light, cue = rng.normal(size=(24, 100)), rng.integers(20, 60, 24)
    since = np.arange(100) - cue[:, None]
    first = rng.poisson(0.15 * np.exp(0.7 * np.roll(light, 3, axis=1) + 1.5 * np.exp(-(((since - 10) / 5) ** 2))))
    second = rng.poisson(0.1 * np.exp(np.roll(first, 1, axis=1).clip(max=3) * 0.7))
    spikes = [pd.DataFrame({"unit": ["quiet"], "sweep": 0, "time": 1.5})]
    for unit, counts in {"a": first, ODD: second}.items():
        trial, time = np.divmod(np.repeat(np.arange(2400), counts.ravel()), 100)
        spikes.append(pd.DataFrame({"unit": unit, "sweep": trial, "time": (time + 0.5) / 100}))
    pd.concat(spikes).to_csv("s.csv", index=False)
    pd.DataFrame({"sweep": range(24), "cue": cue / 100}).to_csv("t.csv", index=False)
    pd.DataFrame({"sweep": range(24), "time": cue / 100}).to_csv("cues.csv", index=False)
    trial, time = np.divmod(np.arange(2400), 100)
    pd.DataFrame({"sweep": trial, "time": time / 100, "light": light.ravel()}).to_csv("light.csv", index=False)


def test_a_population_gets_tables_fits_and_a_report(tmp_path, capsys):
    inputs = ["--stimulus", "light.csv", "light", "--event", "cue", "--filter", "cue=-0.1..0.3,10", "--coupling"]
    assert main([*COMMAND, *inputs, "--folds", "2", "--out", "out"]) == 0
    printed = capsys.readouterr()
    assert "Unit quiet has no spike" in printed.err and "Coupling is detected in 1 of 4" in printed.out
    effects = pd.read_csv("out/effects.csv").query("detected")
    assert set(zip(effects["unit"], effects["filter"])) == {("a", "light"), ("a", "cue"), (f"'{ODD}", "unit a")}
    scores = pd.read_csv("out/held_out.csv", index_col=["unit", "input"])
    assert scores.loc[(f"'{ODD}", "coupling"), "share"] > 0.5
    fit, written = mk.load("out/fits/a.nc"), pd.read_csv("out/filters.csv").query("unit == 'a'")
    np.testing.assert_allclose(written["mean"], fit.model.filters(fit)["mean"])
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<b>" not in page and "Unit quiet has no spike" in page and page.count("<img") == 6
    assert "chains of" not in page


def test_one_unit_with_a_table_of_events(capsys):
    assert main([*COMMAND, "--unit", "a", "--event-table", "cues.csv", "go", "--no-history", "--folds", "0"]) == 0
    assert "Unit a: an effect is detected for go." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--stimulus", "light.csv"], "then its columns"),
        (["--stimulus", "light.csv", "sound"], "sound"),
        (["--stimulus", "light.csv", "light", "--start", "-1"], "different clocks"),
        (["--event", "cue", "--event", "cue"], "Two inputs"),
        (["--filter", "history=long"], "--filter takes"),
        (["--folds", "1"], "--folds"),
        (["--unit", "quiet"], "no spike"),
    ],
)
def test_bad_input(words, message, capsys):
    assert main([*COMMAND, *words]) == 2
    assert message in capsys.readouterr().err
