"""Each example in a command's help is run as typed, on a terminal, until it opens a progress bar."""

import contextlib
import glob
import io
import re
import shlex
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tqdm
from scipy.io import savemat

import mcmckit as mk
from examples.fmri_simulation import save, write_study
from mcmckit.cli.main import COMMANDS, _parser, main

pynwb = pytest.importorskip("pynwb")
RATS = """model {
    for (i in 1:4) { y[i] ~ dnorm(alpha0 + beta.c * i, 1) }
    alpha0 ~ dnorm(0, 1)
    beta.c ~ dnorm(0, 1)
}"""


class BarOpened(BaseException):
    pass


def examples(command):
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return re.findall(rf"^  mcmckit ({command}\b.*)", printed.getvalue(), re.MULTILINE)


def write_tables(rng, rows=40):
    def draw(*levels):
        return rng.choice(levels, rows)

    def noise(size=rows):
        return rng.uniform(1, 2, size)

    rates = {name: noise() for name in ("rate", "dose", "time", "weight")}
    rates |= {name: draw("a", "b") for name in ("drug", "group", "phase")}
    rates |= {name: draw(2, 3, 4) for name in ("age", "rat", "unit")}
    trials = {name: draw(0, 1) for name in ("response", "stim", "choice", "coherence", "side", "subject")}
    count, clock = 6000, np.arange(0, 10, 0.01)
    spikes = {"unit": rng.integers(4, size=count), "trial": rng.integers(rows, size=count)}
    tables = {
        "rates": rates,
        "power": {"power": noise(), "group": draw("a", "b")},
        "trials": trials | {"trial": range(rows), "rt": noise() / 2},
        "spikes": spikes | {"time": rng.choice(clock, count) + rng.uniform(0, 0.01, count)},
        "sound": {"trial": np.repeat(range(rows), 1000), "time": np.tile(clock, rows), "level": noise(1000 * rows)},
        "choices": {"choice": draw(0, 1), "session": np.arange(rows) // 20, "cues": noise(), "laser": draw(0, 1)},
        "region": {"region": rng.normal(100, 1, 100)},
    }
    tables["spikes"] = pd.DataFrame(tables["spikes"]).round(3).drop_duplicates()
    for name, columns in tables.items():
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
    fit = mk.sample(mk.Regression("rate ~ group * phase + dose", rates), seed=1)
    for folder in ("first", "second", "results"):
        Path(folder).mkdir()
        fit.save(f"{folder}/fit.nc")


def write_recordings(rng):
    session = pynwb.NWBFile("A session", "1", datetime(2020, 1, 1, tzinfo=UTC))
    for name in ("go_cue", "go_time", "side"):
        session.add_trial_column(name, name)
    for start in 6.0 * np.arange(20):
        delay = rng.uniform(2.5, 3.5)
        session.add_trial(start, start + 6, go_cue=start + delay, go_time=delay, side=rng.integers(2))
    for unit in (1001, 1002, 1003):
        session.add_unit(id=unit, spike_times=np.sort(rng.uniform(0, 120, 1200)))
    with pynwb.NWBHDF5IO("session.nwb", "w") as file:
        file.write(session)
    series = {"y": rng.poisson(0.3, 600), "trialStart": np.arange(1, 600, 30), "trCoh": [1, 2] * 10, "delta_t": 0.01}
    savemat("timeSeries.mat", {"timeSeries": series})


def write_images(rng):
    for name in ("events.tsv", "run-1_events.tsv"):
        Path(name).write_text("onset\tduration\ttrial_type\n20\t10\tface\n90\t10\thouse\n")
    save(Path("run-1_bold.nii.gz"), rng.normal(100, size=(4, 4, 4, 80)))
    save(Path("mask.nii.gz"), np.ones((4, 4, 4)))
    write_study("study", rng, subjects=6, runs=1, shape=(6, 6, 4))
    for subject in range(1, 7):
        Path(f"subjects/sub-0{subject}").mkdir(parents=True)
        for kind in ("effect", "sd"):
            save(Path(f"sub-0{subject}_{kind}.nii.gz"), rng.uniform(1, 2, (4, 4, 4)))
            shutil.copy(f"sub-0{subject}_{kind}.nii.gz", f"subjects/sub-0{subject}/place_{kind}.nii.gz")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("examples")):
        for write in (write_tables, write_recordings, write_images):
            write(np.random.default_rng(0))
        for name, text in {"rats.bug": RATS, "rats-data.R": "y <- c(1, 2, 3, 4)", "rats-init.R": "alpha0 <- 0"}.items():
            Path(name).write_text(text)
    return folder


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_has_an_example_and_explains_each_option(command):
    (commands,) = _parser([command])._subparsers._group_actions
    unexplained = [one.dest for one in commands.choices[command]._actions if not one.help or one.help[0] == "("]
    assert examples(command) and unexplained == []


@pytest.mark.parametrize("example", [example for command in COMMANDS for example in examples(command)])
def test_an_example_works_as_typed_and_shows_progress(example, files, tmp_path, monkeypatch):
    opening = tqdm.tqdm.__init__

    def stop(bar, *arguments, disable=False, **options):
        opening(bar, *arguments, disable=True, **options)
        if not disable:
            raise BarOpened

    # What an example writes must not be there already.
    written = re.findall(r"--out (\S+)", example)
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "files", ignore=shutil.ignore_patterns(*written)))
    monkeypatch.setattr(tqdm.tqdm, "__init__", stop)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with pytest.raises(BarOpened):
        main([name for word in shlex.split(example) for name in sorted(glob.glob(word)) or [word]])
