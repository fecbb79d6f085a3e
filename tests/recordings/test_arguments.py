import argparse

import pytest

from mcmckit.cli import spike_input


def read(*words):
    parser = argparse.ArgumentParser()
    spike_input.add_spike_arguments(parser)
    return spike_input.read_recording(parser.parse_args([*map(str, words), "--end", "1"]))[0]


def test_the_commands_name_columns_and_explain_gaps(tmp_path):
    (path := tmp_path / "s.csv").write_text("tt,c,sweep,time\n1,1,1,0.1\n2,1,1,0.2\n2,1,4,0.3\n")
    sweeps = path, "--column", "trial=sweep"
    recording = read(*sweeps, "--column", "unit=tt", "--column", "unit=c", "--missing-trials", "silent")
    assert (recording.units, len(recording)) == (["1 1", "2 1"], 4)
    recording = read(*sweeps, "--column", "unit=", "--missing-trials", "left-out")
    assert (recording.units, len(recording)) == (["0"], 2)
    with pytest.raises(ValueError, match="an equals sign"):
        read(path, "--column", "sweep")
