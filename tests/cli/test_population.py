import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mcmckit as mk
from mcmckit.cli.main import main
from mcmckit.models.population import plots

SHORT = ["--draws", "60", "--warmup", "60", "--chains", "2"]
UNITS = ["<b>a", "=b", "$c^$", "d", "e"]
DELAYS = np.random.default_rng(0).normal(0, 0.03, 20)


@pytest.fixture
def run(tmp_path):
    """Each unit bursts at a time of its own, plus the trial's delay. One more fires only after the window."""
    rng, rows = np.random.default_rng(1), [("late", 100, 0.9)]
    for trial, delay in enumerate(DELAYS, 100):
        for k, unit in enumerate(UNITS):
            rows += [(unit, trial, time) for time in rng.normal(1.15 + 0.05 * k + delay, 0.015, rng.poisson(8)) - 1]
    pd.DataFrame(rows, columns=["unit", "trial", "time"]).to_csv(tmp_path / "spikes.csv", index=False)
    trials = {"trial": range(100, 120), "side": ["$left^$", "_right"] * 10, "rt": np.linspace(0.4, 0.5, 20)}
    pd.DataFrame(trials).to_csv(tmp_path / "trials.csv", index=False)
    files = [str(tmp_path / name) for name in ("spikes.csv", "trials.csv")]
    return lambda *words: main(["population", *files, "--end", "0.5", "--out", str(tmp_path / "out"), *words])


def test_factors_choose_a_rank_and_never_overwrite(run, tmp_path, capsys):
    assert run("--max-rank", "2", "--condition", "side") == 0
    post = mk.load(tmp_path / "out/fit.nc")
    printed = capsys.readouterr().out
    assert printed.startswith("The activity was described by") and f"choose rank {post.model.rank}" in printed
    assert post.shape("time_factors")[0] == 10 and post.labels("trial_factors")[0] == "trial_factors[100, 0]"
    assert list(pd.read_csv(tmp_path / "out/ranks.csv")["rank"]) == [1, 2]
    trials, units = (pd.read_csv(tmp_path / f"out/by_{axis}.csv") for axis in ("trial", "unit"))
    np.testing.assert_allclose(trials["mean"], post.mean("trial_factors").ravel())
    assert list(trials["trial"].unique()) == [*range(100, 120)] and "'=b" in set(units["unit"])
    assert "<b>" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert run("--rank", "1") == 2 and "--force" in capsys.readouterr().err
    assert run("--max-rank", "1", "--force") == 0 and "higher --max-rank" in capsys.readouterr().err
    with pytest.raises(ValueError, match="a fit of TimeWarp"):
        plots.plot_alignment(post)


def test_the_trials_and_units_that_were_left_out_are_counted(run, tmp_path, capsys):
    assert run("--rank", "1", "--where", "trial < 115", "--units", "d", "e") == 0
    counts = "15 of the 20 trials (where trial < 115) and 2 of the 6 units"
    assert counts in capsys.readouterr().out
    assert counts.replace("<", "&lt;") in (tmp_path / "out/report.html").read_text(encoding="utf-8")


def test_gain_by_gibbs(run, tmp_path):
    assert run("--model", "gain", "--rank", "1", "--sampler", "gibbs", *SHORT) == 0
    post = mk.load(tmp_path / "out/fit.nc")
    assert post.names == ["trial_factors", "neuron_factors", "private_cv"]
    assert post["trial_factors"].shape == (2, 60, 20, 1)


def test_warps_line_the_spikes_up(run, tmp_path, capsys):
    assert run("--model", "warp", *SHORT) == 0
    assert "share their timing" in capsys.readouterr().out
    spikes = pd.read_csv(tmp_path / "out/aligned_spikes.csv")
    moved = (spikes["time"] - spikes["aligned_time"]).groupby(spikes["trial"]).mean()
    np.testing.assert_allclose(moved, DELAYS - DELAYS.mean(), atol=4 * 0.015 / 30**0.5)
    assert "'=b" in set(spikes["unit"])
    shifts = pd.read_csv(tmp_path / "out/by_trial.csv").query("quantity == 'shift'").set_index("trial")["mean"]
    np.testing.assert_allclose(0.01 * shifts, moved, atol=1e-5)
    figure = plots.plot_alignment(mk.load(tmp_path / "out/fit.nc"), ["late", "$c^$"], figure=Figure())
    figure.savefig(tmp_path / "rasters.png")
    assert not len(figure.axes[0].collections[0].get_offsets())


def test_covariance_leaves_out_a_silent_unit_and_says_so(run, tmp_path, capsys):
    assert run("--model", "covariance", "--condition", "side", "--accuracy", "0.25", *SHORT) == 0
    printed = capsys.readouterr()
    assert "left out: late" in printed.err and "25% error" in printed.out
    pairs = pd.read_csv(tmp_path / "out/correlations.csv")
    assert len(pairs) == 10 and (pairs["hdi_low"] < pairs["hdi_high"]).all()
    trials = pd.read_csv(tmp_path / "out/by_trial.csv")
    assert list(trials.iloc[-1, :3]) == [119, "_right", "e"] and trials["shared"].std() < trials["residual"].std()


def test_trajectories_take_trials_of_any_length(run, tmp_path, capsys):
    assert run("--model", "trajectories", "--end", "rt", "--max-dimensions", "2", "--condition", "side") == 0
    post, table = mk.load(tmp_path / "out/fit.nc"), pd.read_csv(tmp_path / "out/by_trial.csv")
    assert f"choose {post.model.dimensions} dimension" in capsys.readouterr().out
    assert list(table.groupby("trial")["time"].max()[[100, 119]]) == [0.39, 0.49]
    last = table.query("trial == 119")
    np.testing.assert_allclose(last["mean"], post.mean("trajectory")[-1].ravel())
    assert set(last["condition"]) == {"_right"} and "<b>" not in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--warp", "linear"], "--warp is for --model warp"),
        (["--model", "covariance", "--end", "rt"], "would look like shared variability"),
        (["--end", "rt"], "one length"),
        (["--rank", "0"], "rank must be"),
        (["--model", "covariance", "--accuracy", "10"], "between 0 and 1"),
        (["--model", "covariance", "--units", "d"], "2 or more units"),
        (["--model", "warp", "--warp", "linear", "--folds", "0", "--sampler", "mean-field"], "Use Gibbs"),
        (["--model", "trajectories", "--dimensions", "7"], "only 6 neurons"),
    ],
)
def test_bad_requests_get_a_message(run, capsys, words, message):
    assert run(*words) == 2 and message in capsys.readouterr().err
