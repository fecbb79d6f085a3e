import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.cli.main import main
from mcmckit.models.spikes.simulation import simulate_cell

COMMAND = ["spikes", "s.csv", "t.csv", "--start", "0.2", "--end", "rt-0.05", "--condition", "coh"]
SHORT = ["--chains", "2", "--draws", "60", "--warmup", "60"]
ODD = "=<b>$x^$"


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    """Two stepping units, and one that is silent in the window."""
    monkeypatch.chdir(tmp_path)
    cell = simulate_cell("stepping", 30, (12, 16), seed=1, rate_up=90, step_mean=0.06)
    fired = np.repeat(np.arange(len(cell.counts)), cell.counts[:, 0])
    spikes = pd.DataFrame({"trial": cell.bin_trial[fired], "time": 0.205 + cell.bin_number[fired] / 100})
    units = [spikes.assign(unit="a"), spikes[::3].assign(unit=ODD), spikes[:1].assign(unit="quiet", time=0.1)]
    pd.concat(units).to_csv("s.csv", index=False)
    rt = np.append(0.25 + cell.lengths / 100, 0.1)
    pd.DataFrame({"trial": range(31), "rt": rt, "coh": [*(cell.condition - 2), 0], "side": np.arange(31) % 2}).to_csv(
        "t.csv", index=False
    )


def test_all_units_get_a_table_and_a_report(tmp_path, capsys):
    assert main([*COMMAND, *SHORT, "--pool", "out=-2..-1", "--pool", "in=1,2", "--out", "out"]) == 0
    printed = capsys.readouterr()
    assert "leave out 2 trials shorter than one bin" in printed.out
    assert "order of recording is taken from the trials' numbers" in printed.out
    assert pd.read_csv("out/summary.csv", dtype=str)["trials"][0] == "30"
    assert "quiet has no verdict" in printed.err
    table = pd.read_csv("out/summary.csv", index_col="unit")
    step, ramp = (mk.loo(mk.load(f"out/fits/a {kind}.nc")).elpd for kind in ("stepping", "ramping"))
    assert (table.loc["a", "difference"], table.loc["quiet", "verdict"]) == (pytest.approx(step - ramp), "failed")
    assert table.loc[f"'{ODD}", "too_short"] == 1
    assert "drift[in]" in set(pd.read_csv("out/estimates.csv")["parameter"])
    assert table.filter(regex="^p_").loc["a"].sum() == pytest.approx(1)
    assert list(pd.read_csv("out/shares.csv")["kind"]) == ["stepping", "ramping", "neither"]
    single, rates = (pd.read_csv(f"out/single_{name}.csv").query("unit == 'a'") for name in ("trials", "trial_rates"))
    joined = single.merge(pd.read_csv("t.csv"), on="trial")
    np.testing.assert_allclose(joined["duration"], joined["rt"] - 0.25)
    assert rates["count"].sum() == (pd.read_csv("s.csv")["unit"] == "a").sum()
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3
    assert "<b>" not in page
    assert mk.load("out/fits/a ramping.nc").model.trials.conditions == ["out", "in", "0"]
    assert main([*COMMAND, "--out", "out"]) == 2
    assert "--force" in capsys.readouterr().err


def test_the_report_warns_of_trials_in_no_known_order(tmp_path, capsys):
    trials = pd.read_csv("t.csv")
    trials.assign(coh=trials["trial"] // 16).to_csv("t.csv", index=False)
    assert main([*COMMAND, *SHORT, "--unit", "a", ODD, "--out", "out"]) == 0
    printed = capsys.readouterr()
    assert "sorted by condition" in printed.err and "order of recording is taken" not in printed.out
    assert "order of recording is not known" in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_units_together(tmp_path, capsys):
    ending = ["--ending", "bounds", "--choice", "side"]
    assert main([*COMMAND, *SHORT, *ending, "--together", "--plain", "--unit", "a", ODD, "--out", "out"]) == 0
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert all(f"In the {kind} model, &quot;up&quot; is the choice" in page for kind in ("stepping", "ramping"))
    printed = capsys.readouterr().out
    assert "rate_up[a]" in printed
    assert "LOO difference" in printed.partition("\n")[0]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--unit", "z"], "no unit 'z'"),
        (["--unit", "quiet"], "window is empty"),
        (["--start", "3"], "window is empty"),
        (["--start", "200", "--end", "700"], "milliseconds"),
        (["--bin-width", "10"], "milliseconds"),
        (["--pool", "weak"], "equals sign"),
        (["--ending", "race"], "needs each trial's choice"),
        (["--ending", "race", "--choice", "coh"], "two choices"),
        (["--order", "coh"], "order of recording is not known"),
        (["--order", "when"], "no column 'when'"),
        (["--draws", "0"], "draws must be"),
    ],
)
def test_mistakes_get_a_message(words, message, capsys):
    assert main([*COMMAND, *words]) == 2
    assert message in capsys.readouterr().err
