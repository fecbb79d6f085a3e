import sys

import pytest

from mcmckit.cli.main import main


@pytest.mark.parametrize(
    "module, extra, words",
    [
        ("nibabel", "fmri", ["fmri", "run.nii.gz", "--events", "events.tsv"]),
        ("pynwb", "nwb", ["spikes", "session.nwb", "--end", "1"]),
        ("distributed", "cluster", ["compare", "a.nc", "b.nc", "--scheduler", "tcp://127.0.0.1:1"]),
    ],
)
def test_a_missing_extra_says_how_to_get_it(module, extra, words, monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / words[1]).touch()
    monkeypatch.setitem(sys.modules, module, None)
    assert main(words) == 2
    message = capsys.readouterr().err
    assert f"pip install {module}\n" in message and f'pip install ".[{extra}]"' in message


def test_a_command_that_fails_leaves_no_empty_folder_of_its_own(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").mkdir()
    for out in ("new", "mine"):
        assert main(["means", "absent.nc", "--means", "drug", "--out", out]) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]
