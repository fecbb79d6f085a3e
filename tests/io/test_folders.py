"""Whatever writes to a folder says so plainly if a file is in the way."""

import pytest

import mcmckit as mk
from mcmckit.io.results import ResultsFolder
from mcmckit.report.html import Report

MODEL = mk.GammaPoisson(counts=[4, 7])
WRITERS = {
    "sample_many": lambda path: mk.sample_many({"a": MODEL}, out=path),
    "checkpoint": lambda path: mk.sample(MODEL, mk.NUTS(), checkpoint=path),
    "coda": lambda path: mk.write_coda(mk.sample(MODEL, seed=1), path),
    "results": lambda path: ResultsFolder(path, [], [], [], False),
    "figures": lambda path: Report("").write_figures(path, "svg"),
}


@pytest.mark.parametrize("name", ["notes", "notes/inside"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_is_not_taken_for_a_folder(writer, name, tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(ValueError, match=r"must be a folder, but .*notes is a file"):
        WRITERS[writer](tmp_path / name)
    assert (tmp_path / "notes").read_text() == "mine"
