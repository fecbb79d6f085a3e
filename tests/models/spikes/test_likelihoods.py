import dataclasses
import json

import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from tests.harness import assert_within_error, run_python
from tests.models.spikes import oracles
from tests.models.spikes.oracles import RAMP, STEP, design

GRID_ERROR = 0.005
HISTORY = {"history": [-0.5, 0.1, 0.05]}
SHARED_STEP = STEP | {"rate_initial": [30, 5, 20], "rate_down": [10, 40, 20], "rate_up": [70, 2, 30]}
SHARED_RAMP = {"drift": [-1.5, 2.5], "variance": 1.5, "gain": [30, -25, 4], "offset": [20, 30, 10]}
SHARED_HISTORY = {"history": [[-0.5, 0.1], [0.1, 0.0], [-0.2, -0.2]]}
CASES = [
    (mk.Stepping, {}, STEP),
    (mk.Stepping, {"history": 3}, STEP | HISTORY),
    (mk.Stepping, {}, STEP | {"step_mean": [0.004, 30], "step_shape": 0.2, "rate_down": 0.05}),
    (mk.Stepping, {}, STEP | {"step_mean": [0.02, 0.1], "step_shape": 200}),
    (mk.Stepping, {"history": 2}, SHARED_STEP | SHARED_HISTORY),
    (mk.Ramping, {}, RAMP),
    (mk.Ramping, {}, RAMP | {"variance": 4, "start": 0.9}),
    (mk.Ramping, {}, RAMP | {"drift": [-4, 20], "variance": 0.15, "start": 0.2, "gain": 150}),
    (mk.Ramping, {"baseline": True, "history": 3}, RAMP | HISTORY | {"baseline": 8, "start": -0.1}),
    (mk.Ramping, {"link": "sqrt", "baseline": True}, RAMP | {"gain": 900, "baseline": 5}),
    (mk.Ramping, {"link": "square"}, RAMP | {"gain": 7}),
    (mk.Ramping, {"link": "exp"}, RAMP | {"gain": 4}),
    (mk.Ramping, {}, SHARED_RAMP),
    (mk.Ramping, {"history": 2, "baseline": True}, SHARED_RAMP | SHARED_HISTORY | {"baseline": [1, 2, 3]}),
]


def simulated(kind, options, values, trials=12):
    blank = design(trials, 30, np.size(values.get("gain", values.get("rate_up", values.get("rate")))))
    before = np.random.default_rng(1).poisson(0.5, (trials, 2, len(blank.units)))
    return kind(kind(dataclasses.replace(blank, before=before), **options).simulate_trials(values, 1), **options)


@pytest.mark.parametrize(("kind", "options", "values"), CASES)
def test_the_likelihood_equals_direct_summation(kind, options, values):
    model = simulated(kind, options, values)
    if kind is mk.Stepping:
        assert model.log_likelihood(values) == pytest.approx(oracles.stepping(model.trials, values), abs=1e-9)
    else:
        exact = oracles.ramping(model.trials, values, model.link, depth=5, panels=150)
        assert model.log_likelihood(values) == pytest.approx(exact, abs=GRID_ERROR)


def assert_gradient(likelihood, vector):
    gradient, steps = np.zeros(vector.size), np.diag(1e-6 * np.abs(vector) + 1e-8 * (vector != 0))
    likelihood.log_density(vector, gradient)
    used = np.flatnonzero(vector)
    numeric = [(likelihood(vector + steps[k]) - likelihood(vector - steps[k])) / (2 * steps[k, k]) for k in used]
    assert gradient[used] == pytest.approx(numeric, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(("kind", "options", "values"), CASES)
def test_gradients_with_and_without_the_paths(kind, options, values):
    model = simulated(kind, options, values)
    vector = model.packed(model.as_draws(values))[0]
    assert_gradient(model.likelihood(), vector)
    given, process = model.latent_path().records()
    process.paths[0] = model.posterior_paths(model.checked(values), np.random.default_rng(1))
    assert_gradient(given, vector)


def test_the_constant_rate():
    values = {"rate": [20.0, 50.0]} | {"history": SHARED_HISTORY["history"][:2]}
    model = simulated(mk.ConstantRate, {"history": 2}, values)
    rates = np.array([values["rate"]])
    exact = [oracles.log_poisson(model.trials, k, rates, values["history"]).sum() for k in range(model.count)]
    assert model.log_likelihood(values) == pytest.approx(exact)
    assert_gradient(model.likelihood(), model.packed(model.as_draws(values))[0])


def test_the_reference_cases(data):
    cases = json.loads((data / "step_ramp_reference" / "cases.json").read_text())
    trials = mk.SpikeTrials.from_counts(cases["counts"], cases["condition"], cases["bin_width"])
    for case in cases["cases"]:
        kind, limit = {"stepping": (mk.Stepping, 1e-4), "ramping": (mk.Ramping, GRID_ERROR)}[case["model"]]
        found = kind(trials, **case["options"]).log_likelihood(case["parameters"])
        assert found == pytest.approx(case["log_likelihood"], abs=limit)


def burst(at):
    return np.where(np.arange(12) == at, 500, np.arange(12) % 2)


@pytest.mark.parametrize(
    "counts",
    [np.zeros(80), burst(0), burst(6), burst(11), np.random.default_rng(0).poisson(0.3, 5000), [0], [3]],
    ids=["no spikes", "500 first", "500 in the middle", "500 last", "5000 bins", "one bin", "one full bin"],
)
def test_extreme_trials_are_finite_and_right(counts):
    trials = mk.SpikeTrials.from_counts([counts, counts], [0, 1])
    assert mk.Stepping(trials).log_likelihood(STEP) == pytest.approx(oracles.stepping(trials, STEP), abs=1e-7)
    values = RAMP | {"drift": [-0.2, 0.5]}
    exact = oracles.ramping(trials, values, depth=5, panels=70)
    # The grid's error grows with a trial's length, and the stated figure is for trials of about 100 bins.
    limit = GRID_ERROR * max(len(counts) / 500, 1)
    assert mk.Ramping(trials).log_likelihood(values) == pytest.approx(exact, abs=limit)


def test_parameters_that_explain_the_spikes_badly():
    trials = mk.Stepping(design(8, 40)).simulate_trials(STEP, 2)
    for changes in [{"drift": [-6, 15]}, {"drift": [-3, -3], "variance": 0.1}, {"gain": 200, "start": 0.9}]:
        exact = oracles.ramping(trials, RAMP | changes, depth=4, panels=160)
        assert mk.Ramping(trials).log_likelihood(RAMP | changes) == pytest.approx(exact, abs=GRID_ERROR, rel=1e-3)


def test_a_ramp_with_almost_no_diffusion_is_a_straight_line():
    values = RAMP | {"variance": 1e-6, "drift": [-0.5, 1.0]}
    model = simulated(mk.Ramping, {}, values)
    x = 0.55 + np.array(values["drift"])[model.trials.condition[model.trials.bin_trial]] * model.trials.bin_number / 100
    each = stats.poisson.logpmf(model.trials.counts[:, 0], 0.5 * x)
    assert model.log_likelihood(values) == pytest.approx(np.bincount(model.trials.bin_trial, each), abs=1e-3)
    with pytest.raises(ValueError, match="too small"):
        model.log_likelihood(values | {"variance": 1e-12})


def test_wild_parameters_never_break_the_kernels():
    rng, models = np.random.default_rng(0), [simulated(*CASES[k], trials=4) for k in (1, 8, 11, 12)]
    for model in models:
        target = model.density().target()
        for scale in np.geomspace(1, 300, 60):
            target.log_density(rng.normal(0, scale, target.size), np.zeros(target.size))
            assert not target.log_likelihood > 1e-3


def test_the_posterior_over_steps():
    model = simulated(*CASES[1])
    steps = model.steps(model.as_draws(STEP | HISTORY))
    for k, length in enumerate(model.trials.lengths):
        listed, none = oracles.list_steps(model.trials, k, STEP | HISTORY)
        total = np.exp(listed).sum() + np.exp(none)
        assert np.column_stack([steps.down[k], steps.up[k]])[:length] == pytest.approx(np.exp(listed) / total)
        assert steps.none[k] == pytest.approx(np.exp(none) / total)


@pytest.mark.parametrize(("kind", "options", "values"), [CASES[k] for k in (1, 4, 8, 13)])
def test_the_simulator_agrees_with_the_likelihood(kind, options, values):
    """At the true parameters, the gradient of the log likelihood has mean zero."""
    model, rng, gradients = simulated(kind, options, values, trials=60), np.random.default_rng(2), []
    vector = model.packed(model.as_draws(values))[0]
    for _ in range(60):
        gradients.append(np.zeros(vector.size))
        model.with_data(model.simulate(values, rng)).likelihood().log_density(vector, gradients[-1])
    gradients = np.array(gradients)[:, vector != 0]
    assert_within_error(gradients.mean(axis=0), stats.sem(gradients), 0, comparisons=4)


def test_the_kernels_run_without_the_compiler(monkeypatch):
    code = """
        import mcmckit as mk
        from tests.models.spikes.oracles import RAMP, STEP
        trials = mk.SpikeTrials.from_counts([[0, 2, 1, 0], [1, 0, 0]], [0, 1])
        for kind, values in [(mk.Ramping, RAMP), (mk.Stepping, STEP)]:
            model = kind(trials, history=1)
            vector = model.packed(model.as_draws(values | {"history": -0.2}))[0]
            print(model.likelihood().log_density(vector, gradient := 0 * vector), *gradient)
            print(*mk.particle_smoother(model, values | {"history": -0.2}, 5, 1, seed=1)[0][0])
    """
    compiled = np.array(run_python(code).stdout.split(), float)
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert np.array(run_python(code).stdout.split(), float) == pytest.approx(compiled)
