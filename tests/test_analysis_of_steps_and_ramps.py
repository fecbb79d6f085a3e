"""The worked analysis of LIP cells, on a small part of its data."""

import numpy as np
import pytest

from examples.analyses import step_or_ramp

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_the_published_file_gives_the_same_trials_as_the_tables(data):
    published, tables = (step_or_ramp.read(data / "roitman_lip_rt" / name) for name in ("original/T1RT.mat", ""))
    assert published.units == tables.units
    for unit in tables.units:
        for field in "counts", "lengths", "condition", "order":
            np.testing.assert_array_equal(*(getattr(one.trials(unit), field) for one in (published, tables)))


def test_two_cells_and_a_rerun(data, tmp_path, capsys):
    for _ in range(2):
        step_or_ramp.main(data / "roitman_lip_rt", tmp_path, ["b106", "b110"], True, chains=1, draws=100, warmup=100)
    printed = capsys.readouterr().out
    assert printed.count("b106: ") == 1 and printed.count("behind these 2 cells") == 2
    assert (tmp_path / "plain/cells.png").exists()
