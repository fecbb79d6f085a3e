"""The design matrix against direct sums, and inputs of every form against each other."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mcmckit as mk

rng = np.random.default_rng(0)
LENGTHS = [40, 3, 55]
COUNTS = [rng.poisson(0.3, (length, 2)) for length in LENGTHS]
LIGHT = [rng.normal(size=length) for length in LENGTHS]
WIDTH = 0.01


def matrix(model):
    return np.vstack([block for _, block in model.design.blocks(model.problem.rows)])


def build(**changes):
    return mk.SpikeGLM(**{"spikes": COUNTS, "unit": 0, "stimuli": {"light": LIGHT}, "bin_width": WIDTH} | changes)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "bernoulli"])
@pytest.mark.parametrize("basis", ["cosine", "spline"])
def test_the_likelihood_is_the_direct_sum_within_each_trial(family, basis):
    counts = [trial.clip(max=1) for trial in COUNTS] if family == "bernoulli" else COUNTS
    before = np.random.default_rng(1).integers(2, size=(3, 4, 2))
    cues = [[-0.02, 0.29, 0.295], [np.nan], [0.57]]
    model = build(
        spikes=mk.SpikeTrials.from_counts(counts, before=before),
        events={"cue": cues},
        coupling=True,
        filters={"light": mk.Filter(0.1, -0.02, 6, basis), "cue": mk.Filter(0.2, -0.05, 7, basis), "history": 0.06},
        family=family,
    )
    values = {name: rng.normal(0, 0.3, shape) for name, shape in model.parameters.items()} | {"shape": 1.7}
    post = mk.Posterior(model, {name: np.array([[value]]) for name, value in values.items()})
    predictors = []
    for trial, length in enumerate(LENGTHS):
        spikes = {time - 4: row for time, row in enumerate(np.vstack([before[trial], counts[trial]]))}
        series = {
            "light": dict(enumerate(LIGHT[trial])),
            "cue": [{-2: 1, 29: 2}, {}, {57: 1}][trial],
            "history": {time: row[0] for time, row in spikes.items()},
            "unit 1": {time: row[1] for time, row in spikes.items()},
        }
        predictor = np.full(length, values["baseline"] + np.log(WIDTH))
        for name, known in series.items():
            lags, draws = model.filter(post, name)
            for lag, weight in zip(np.rint(lags / WIDTH), draws[0, 0]):
                predictor += [weight * known.get(now - lag, 0) for now in range(length)]
        predictors.extend(predictor)
    mean = np.exp(predictors)
    exact = {
        "poisson": stats.poisson(mean),
        "negative_binomial": stats.nbinom(1.7, 1.7 / (1.7 + mean)),
        "bernoulli": stats.bernoulli(special.expit(predictors)),
    }[family]
    np.testing.assert_allclose(model.log_likelihood(values), exact.logpmf(np.vstack(counts)[:, 0]))
    np.testing.assert_allclose(model.rate(post), exact.mean() / WIDTH)


def test_new_counts_make_a_new_history_and_keep_the_spikes_before_each_trial():
    trials = mk.SpikeTrials.from_counts([c[:, 0] for c in COUNTS], before=np.ones((3, 2)))
    new = rng.poisson(0.5, sum(LENGTHS))
    np.testing.assert_allclose(
        matrix(mk.SpikeGLM(trials).with_data({"counts": new})), matrix(mk.SpikeGLM(trials.with_counts(new)))
    )


def session(per_second=1, **options):
    """Two trials of 0.5 s on a running clock, the second hard upon the first. Times are in the given unit."""
    spikes = pd.DataFrame({"time": per_second * np.array([100.105, 100.495, 100.705, 100.9])})
    trials = pd.DataFrame({"start_time": [100, 100.5], "cue": [100.49, 100.79]}) * per_second
    return mk.read_spikes(spikes, trials.assign(side=["left", "right"]), end=0.5, **options)


@pytest.mark.parametrize("per_second", [1, 1000])
def test_tables_on_a_running_clock_give_what_arrays_give_and_stay_out_of_other_trials(per_second):
    fine = np.random.default_rng(2).normal(size=400)
    table = pd.DataFrame({"time": per_second * (100 + np.arange(400) / 400), "light": fine})[::-1]
    recording = session(per_second, time_unit="s" if per_second == 1 else "ms")
    counts = [np.bincount(bins, minlength=50) for bins in ([10, 49], [20, 40])]
    light = fine.reshape(100, 4).mean(axis=1)
    plain = mk.SpikeGLM(counts, stimuli={"light": light}, events={"cue": [0.49, 0.29]}, bin_width=WIDTH)
    for cue in "cue", [0.49, 0.29], recording.table[["cue"]].set_axis(["time"], axis=1):
        model = mk.SpikeGLM(recording, stimuli={"light": table}, events={"cue": cue})
        np.testing.assert_allclose(matrix(model), matrix(plain), atol=1e-9)


def test_a_slow_stimulus_is_held_and_trials_are_matched_by_name():
    spikes = pd.DataFrame({"trial": ["b", "a", "a"], "time": [0.01, 0.02, 0.05]})
    table = pd.DataFrame({"trial": list("bbaa"), "time": [0, 0.035] * 2, "light": [0, 2, 4, 0]})
    model = mk.SpikeGLM(mk.read_spikes(spikes, end=0.07), stimuli={"light": table}, filters={"light": 0})
    np.testing.assert_allclose(matrix(model)[:, 1], [4, 4, 4, 2, 0, 0, 0, 0, 0, 0, 1, 2, 2, 2], atol=1e-12)


def test_conditions_and_channels_each_get_a_filter():
    model = mk.SpikeGLM(session(condition="side"), stimuli={"band": rng.normal(size=(100, 2))}, events={"cue": "cue"})
    assert model.axes["scale"]["filter"] == ["band 0", "band 1", "cue left", "cue right", "history"]


def test_an_empty_trial_is_left_out_with_its_inputs():
    with pytest.warns(mk.ModelWarning, match="1 of 4 trials"):
        model = build(spikes=[np.zeros((0, 2)), *COUNTS], stimuli={"light": [[], *LIGHT]})
    np.testing.assert_array_equal(matrix(model), matrix(build()))


def clocked(times):
    return {"spikes": session(), "stimuli": {"light": pd.DataFrame({"time": times, "light": np.sin(times)})}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"spikes": [np.zeros(0)]}, "window is empty"),
        ({"spikes": []}, "window is empty"),
        ({"spikes": np.ones((5, 9))}, r"give list\(counts\)"),
        ({"spikes": np.array([0.31, 0.52])}, "whole numbers"),
        ({"unit": None}, "2 units: name one"),
        ({"unit": "x"}, "no unit 'x'"),
        ({"bin_width": None}, "need their bin_width"),
        ({"family": "gamma"}, "family must be"),
        ({"family": "bernoulli"}, "two or more spikes"),
        ({"stimuli": {"light": np.ones(392)}}, "'light' has 392 entries.*98 bins.*another clock"),
        ({"stimuli": {"light": [*LIGHT[:2], LIGHT[0]]}}, "40 values in trial 2, which has 55 bins"),
        ({"stimuli": {"light": np.ones(98)}}, "never changes"),
        ({"stimuli": {"light": np.append(np.ones(97), np.nan)}}, "bin 54 of trial 2"),
        ({"stimuli": {"light": pd.DataFrame({"time": [0, 1], "light": [0, 1]})}}, "needs a column 'trial'"),
        ({"stimuli": {"history": LIGHT}}, "already in use"),
        ({"stimuli": LIGHT}, "must be a dict"),
        (clocked(np.arange(100) / 100), "from 0 to 1 s, but trial 0 from 100 to 100.5 s.*different clocks"),
        (clocked(np.arange(102_000.0)), "different units"),
        (clocked(100 + np.arange(200) // 2 / 100), "twice"),
        ({"events": {"cue": [0.1, 0.2]}}, "2 entries, but there are 3 trials"),
        ({"events": {"cue": [100, 200, 300]}}, "never falls"),
        ({"events": {"cue": "go"}}, "names a column"),
        ({"filters": {"sound": 0.1}}, "filters names 'sound'"),
        ({"filters": {"history": mk.Filter(start=0)}}, "'history'.*one bin after"),
        ({"filters": {"history": 0.001}}, "no lags"),
        ({"filters": {"light": 250}}, "in seconds"),
        ({"history": 0.1}, "True or False"),
        ({"history": False, "stimuli": None}, "no input"),
        ({"coupling": [0]}, "another unit"),
        ({"priors": {"scale": mk.HalfNormal(sd=[1, 2, 3])}}, "'scale' has shape"),
        ({"stimuli": {"light": rng.normal(size=(98, 130))}}, "limit is 3,000"),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        build(**changes)


def test_two_names_for_the_same_events_are_refused_unless_their_lags_differ():
    events = {"cue": [0.101, np.nan, 0.301], "tone": [0.102, np.nan, 0.302]}
    for filters in {}, {"tone": mk.Filter(start=-0.1, end=0.2)}:
        with pytest.raises(ValueError, match="'cue' and 'tone' always fall in the same bins"):
            build(events=events, filters=filters)
    for changes in (
        {"filters": {"tone": mk.Filter(start=-0.2, end=-0.02)}},
        {"events": events | {"tone": [0.1, 0, 0.2]}},
    ):
        assert {"cue", "tone"} < {term.name for term in build(**{"events": events} | changes).design.terms}
