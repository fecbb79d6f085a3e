"""`mcmckit states`, on a table of choices and on spike times."""

import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from examples import states_recovery as study
from mcmckit.cli.main import main

QUICK = ["--chains", "2", "--draws", "100", "--warmup", "100", "--threads", "1"]


@pytest.fixture
def choices(tmp_path):
    model = study.choosing(np.random.default_rng(1), 2).subset(range(8))
    table = {"day": np.repeat([f"=day {k}" for k in range(8)], 200), "<b>$cue$": model.series.inputs[:, 0]}
    pd.DataFrame(table | {"side": np.where(model.series.values[:, 0], "right", "left")}).to_csv(tmp_path / "in.csv")
    return ["states", str(tmp_path / "in.csv"), "--response", "side", "--sequence", "day", "--inputs", "<b>$cue$"]


def test_a_table_of_choices_gets_its_number_of_states_a_report_and_labelled_tables(choices, tmp_path, capsys):
    out = tmp_path / "out"
    assert main([*choices, "--family", "bernoulli", "--most", "3", "--out", str(out), *QUICK]) == 0
    assert "2 states predict held-out sequences better" in capsys.readouterr().out
    page = (out / "report.html").read_text(encoding="utf-8")
    assert page.index("2 states predict") < page.index("<h2>Data") < page.index("smooth ramp") and "<b>" not in page
    assert "log odds of right against left" in page
    steps, estimates = pd.read_csv(out / "states.csv"), pd.read_csv(out / "estimates.csv")
    assert len(steps) == 1600 and steps["day"][200] == "'=day 1"
    np.testing.assert_allclose(steps["p_state_0"] + steps["p_state_1"], 1)
    assert pd.read_csv(out / "visits.csv")["duration"].sum() == 1600
    weights = estimates[estimates["input"] == "<b>$cue$"].set_index("state")["mean"]
    np.testing.assert_allclose(weights, mk.load(out / "fit.nc").mean("weights")[:, 1])
    assert weights[0] > 2 > weights[1]


def test_spike_times_give_rates_in_spikes_per_second(tmp_path):
    rng = np.random.default_rng(2)
    counts = rng.poisson(np.where(np.arange(50) < 25, 0.2, 2)[:, None], (12, 50, 3))
    trial, step, unit = (np.repeat(index, counts[counts > 0]) for index in np.nonzero(counts))
    pd.DataFrame({"trial": trial + 101, "unit": unit, "time": 0.02 * (step + rng.random(len(step))) - 0.2}).to_csv(
        tmp_path / "s.csv", index=False
    )
    assert (
        main(
            [
                "states",
                str(tmp_path / "s.csv"),
                "--start",
                "-0.2",
                "--end",
                "0.8",
                "--states",
                "2",
                "--out",
                str(tmp_path / "o"),
                *QUICK,
            ]
        )
        == 0
    )
    post = mk.load(tmp_path / "o/fit.nc")
    assert (np.abs(post.mean("rate") - [[10], [100]]) < 4 * post.sd("rate")).all()
    assert pd.read_csv(tmp_path / "o/visits.csv").query("state == 1")["start"].median() == pytest.approx(0.3, abs=0.021)
    steps = pd.read_csv(tmp_path / "o/states.csv")
    assert steps["trial"].unique().tolist() == list(range(101, 113))
    np.testing.assert_allclose(steps["time"][:50], np.arange(50) * 0.02 - 0.19)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "--family"),
        (["--family", "poisson"], "'side'"),
        (["--family", "bernoulli", "--end", "1"], "--end is for"),
        (["--family", "bernoulli", "--start", "1"], "--start is for"),
    ],
)
def test_options_that_do_not_suit_the_file_are_refused(choices, more, message, capsys):
    assert main([*choices, *more]) == 2
    assert message in capsys.readouterr().err
