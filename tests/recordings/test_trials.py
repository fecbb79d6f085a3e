import dataclasses

import numpy as np
import pytest

import mcmckit as mk
from mcmckit.recordings.counts import longest_silences


def test_ragged_trials_keep_their_counts_and_conditions():
    trials = mk.SpikeTrials.from_counts([[0, 2.0], [1, 0, 3], [4]], [10, 2, 10], bin_width=0.02)
    assert [list(trial) for trial in trials] == [[0, 2], [1, 0, 3], [4]]
    assert (trials.conditions, list(trials.condition)) == (["2", "10"], [1, 0, 1])
    assert list(longest_silences(trials.counts, trials.starts)) == [1, 1, 0]
    part = trials.subset([2])
    assert (list(part[0]), part.conditions, list(part.rows)) == ([4], ["2", "10"], [2])


def test_history_reaches_before_the_window_and_never_into_another_trial():
    trials = mk.SpikeTrials.from_counts([[1, 2, 3], [4, 5]], before=[[6], [7]])
    assert [list(trials.lagged(lag)[:, 0]) for lag in (1, 2)] == [[6, 1, 2, 7, 4], [0, 6, 1, 0, 7]]


def test_empty_trials_are_counted_and_reported():
    with pytest.warns(mk.ModelWarning, match="1 of 3 trials"):
        trials = mk.SpikeTrials.from_counts([[1], [], [2, 0]], ["a", "b", "a"])
    assert (len(trials), trials.too_short, list(trials.rows)) == (2, 1, [0, 2])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[0, 1.7]],), "Trial 0 has 1.7 in bin 1"),
        (([[0], [-1]],), "Trial 1 has -1"),
        (([[np.nan]],), "whole numbers"),
        (([1, 2],), "each trial needs an array"),
        (([[], []],), "window is empty"),
        (([[1], [1]], [0]), "one label for each of the 2"),
        (([[1], [1]], [0, np.nan]), "Trial 1 has no condition"),
        (([np.ma.masked_equal([1, 99], 99)],), "masked"),
        (([[1], [1]], np.ma.masked_equal([1, 99], 99)), "masked"),
        (([[1]], None, 10), "milliseconds"),
        (([[1]], None, 0), "positive"),
        (([np.ones((2, 2)), np.ones((2, 3))],), "a column for each"),
    ],
)
def test_bad_counts_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        mk.SpikeTrials.from_counts(*arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [20, 30]}, "add up to 50 bins"),
        ({"lengths": [6, -1]}, "1 or more"),
        ({"lengths": [2.5, 2.5]}, "whole number"),
        ({"condition": [0, 2]}, "from 0 to 1"),
        ({"condition": [0]}, "2 entries"),
        ({"units": ["u", "v"]}, "1 columns"),
        ({"before": np.zeros((3, 1, 1))}, "before must have the shape"),
        ({"before": np.ma.masked_all((2, 1, 1))}, "masked"),
        ({"rows": [0, 1, 2]}, "rows must have 2"),
        ({"counts": np.full((5, 1), -1)}, "zero or more"),
        ({"bin_width": np.nan}, "positive"),
    ],
)
def test_the_constructor_checks_every_size(change, message):
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(mk.SpikeTrials.from_counts([[1, 2], [3, 4, 5]], ["a", "b"]), **change)


def test_the_arrays_are_copies_that_cannot_change():
    lengths = np.array([2, 3])
    trials = dataclasses.replace(mk.SpikeTrials.from_counts([[1], [3, 4, 5, 6]]), lengths=lengths)
    lengths[:] = 500
    assert trials.starts.tolist() == [0, 2, 5]
    with pytest.raises(ValueError, match="read-only"):
        trials.condition[0] = 7


def test_float32_conditions_keep_their_short_names():
    assert mk.SpikeTrials.from_counts([[1], [2]], np.float32([0.128, 0.032])).conditions == ["0.032", "0.128"]
