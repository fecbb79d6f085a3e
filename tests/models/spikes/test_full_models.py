"""The models with nuisances and endings, held to the plain models, to direct sums and to particles."""

import dataclasses
import warnings

import numpy as np
import pytest
from scipy import special

import mcmckit as mk
from mcmckit.models.spikes.nuisances import LEVEL_CHANCES, LEVELS
from tests.harness import assert_within_error
from tests.models.spikes.oracles import RAMP, STEP, design

pytestmark = pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
NUISANCES = {"trial_gain_sd": 0.25, "slow_gain": 0.4, "dispersion": 0.3, "history": -0.4}
ENDING = {"delay": 0.04, "delay_spread": 0.4, "lapse": 0.1, "lower_bound": -0.1}
VALUES = STEP | RAMP | NUISANCES | ENDING | {"rate": 40, "course": 0.1, "own_course": -0.1, "offset": 40, "variance": 1}
MODELS = {
    "course": mk.FixedCourse,
    "step": mk.FullStepping,
    "ramp": lambda trials: mk.FullRamping(trials, block=3),
    "decided step": lambda trials: mk.FullStepping(trials, ending=True, deadline=0.24),
    "two bounds": lambda trials: mk.FullRamping(trials, ending=True, deadline=0.24, block=2),
    "race": lambda trials: mk.Race(trials, deadline=0.24, block=2),
}


def cell(trials=6, units=1, seed=0):
    rng, empty = np.random.default_rng(seed), design(trials, 24, units)
    counts = rng.poisson(0.45, empty.counts.shape)
    return dataclasses.replace(empty, counts=counts, choice=np.arange(trials) // 2 % 2, choices=["a", "b"])


@pytest.mark.parametrize(
    ("plain", "full", "values", "error"),
    [(mk.Stepping, mk.FullStepping, STEP, 1e-6), (mk.Ramping, mk.FullRamping, RAMP, 0.03)],
)
def test_without_nuisances_they_are_the_plain_models(plain, full, values, error):
    trials = plain(design(30, 60)).simulate_trials(values, 1)
    found = full(trials, nuisances=False, block=1).log_likelihood(values)
    np.testing.assert_allclose(found, plain(trials).log_likelihood(values), atol=error)


@pytest.mark.parametrize("dispersion", [0.5, -0.1])
def test_the_nuisances_match_a_sum_over_bins(dispersion):
    trials = cell()
    model = mk.FullStepping(trials, history=2, block=3)
    values = VALUES | dict.fromkeys(["rate_initial", "rate_down", "rate_up"], 40) | {"history": [-0.5, 0.3]}
    mean, expected = trials.counts.mean(), []
    centre = -np.diff(np.exp(-mean * np.arange(3))) @ [-0.5, 0.3]
    for k, y in enumerate(trials):
        history = [
            -0.5 - centre if t > 0 and y[t - 1] else 0.3 - centre if t > 1 and y[t - 2] else -centre * (t > 1)
            for t in range(len(y))
        ]
        theta = 0.4 * np.exp(0.25 * LEVELS[:, None] + 0.4 * ((k + 0.5) / 6 - 0.5) + history - dispersion / 2)
        total = theta + y * (1 - np.exp(-dispersion / 2) if dispersion > 0 else theta * dispersion / 2 / mean)
        each = np.log(theta) + (y - 1) * np.log(total) - total - special.gammaln(y + 1)
        expected.append(special.logsumexp(each.sum(axis=1), b=LEVEL_CHANCES))
    np.testing.assert_allclose(model.log_likelihood(values | {"dispersion": dispersion}), expected, atol=1e-5)


@pytest.mark.parametrize("units", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_the_gradient_and_the_particle_filter_agree_with_the_likelihood(name, units):
    model = MODELS[name](cell(units=units))
    density = model.density()
    target, position = density.target(), density.encode(model.as_draws(VALUES))[0]
    target.log_density(position, gradient := np.zeros(position.size))
    slopes = [(target(position + step) - target(position - step)) / 2e-4 for step in 1e-4 * np.eye(position.size)]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-3, atol=5e-3)
    ratios = np.exp([mk.particle_filter(model, VALUES, 600, seed) - model.log_likelihood(VALUES) for seed in range(12)])
    assert_within_error(ratios.mean(), ratios.std() / ratios.size**0.5, 1, 12)


@pytest.mark.parametrize("name", ["decided step", "two bounds", "race"])
def test_endings_add_up_to_one_and_are_simulated_as_they_are_scored(name):
    lengths, choice = np.repeat(np.arange(1, 25), 2)[:-1], np.arange(47) % 2
    every = mk.SpikeTrials.from_counts([np.ones(n) for n in lengths], choice=choice, order=np.arange(47))
    model = MODELS[name](every)
    values = VALUES | {"drift": 1.0, "p_up": 0.7, "step_mean": 0.1}
    chance = np.exp(model.log_likelihood(values) - model.with_options(given_behaviour=True).log_likelihood(values))
    assert chance.sum() == pytest.approx(1)
    drawn = model.simulate_many(
        {n: np.repeat(x, 100, 0) for n, x in model.as_draws(values).items()}, np.random.default_rng(1)
    )
    found = np.bincount((2 * drawn["lengths"] - 2 + drawn["choice"].clip(0)).ravel(), minlength=47)
    assert_within_error(found, np.sqrt(4700 * chance + 1), 4700 * chance, 3)


@pytest.mark.parametrize("name", ["step", "two bounds", "race"])
def test_exact_paths_agree_with_the_particle_smoother(name):
    model, rng = MODELS[name](cell(2)), np.random.default_rng(1)
    run = next(model.passes(model.as_draws(VALUES)))[0]
    exact = np.array([model.counts.draw_paths(run, rng)[0][0] == 1 for _ in range(4000)]).mean(axis=0)
    runs = [np.concatenate(mk.particle_smoother(model, VALUES, 1000, 40, seed), axis=1) for seed in range(10)]
    shares = np.array([(paths[..., 2] == np.inf).mean(axis=0) for paths in runs])
    error = np.sqrt(np.maximum(shares.var(axis=0) / 10, exact * (1 - exact) / 400) + 1e-5)
    assert_within_error(shares.mean(axis=0), error, exact, 3)


def test_the_ending_removes_the_bias_of_trials_that_stop_at_a_bound():
    rng, counts, choice, condition = np.random.default_rng(1), [], [], np.arange(80) % 2
    for drift in np.array([-2, 2])[condition]:
        x = [0.5]
        while 0.1 < x[-1] < 1:
            x.append(x[-1] + 0.01 * drift + 0.1 * rng.normal())
        counts.append(rng.poisson(0.01 * np.logaddexp(0, 150 * np.array(x[:-1]))))
        choice.append(x[-1] > 1)
    model = mk.FullRamping(mk.SpikeTrials.from_counts(counts, condition, choice=choice), ending=True, nuisances=False)
    post = mk.sample(model, chains=1, draws=200, warmup=100, seed=1)
    for name, truth in {"start": 0.5, "variance": 1, "gain": 150, "lower_bound": 0.1, "drift": [-2, 2]}.items():
        assert_within_error(post.mean(name), post.sd(name), truth, 5, name)
    assert ((mk.event_table(post, draws=20)["direction"] == "up") == choice).mean() > 0.95


def test_single_trial_tables_find_the_steps_and_carry_the_ids():
    rng = np.random.default_rng(1)
    step, up = rng.integers(3, 25, 60), rng.random(60) < 0.5
    rate = np.where(np.arange(30) < step[:, None], 100, np.where(up, 300, 10)[:, None])
    ids = [f"t{k}" for k in range(60)]
    model = mk.FullStepping(mk.SpikeTrials.from_counts(rng.poisson(rate / 100), ids=ids, order=range(60)))
    post = mk.sample(model, chains=1, draws=200, warmup=100, seed=1)
    table, rates = mk.event_table(post, draws=50), mk.rate_table(post)
    assert list(table.index) == ids == list(rates["trial"].unique())
    assert ((table["direction"] == "up") == up).mean() > 0.9
    covered = (table["time_low"] <= step / 100 + 1e-9) & (step / 100 - 1e-9 <= table["time_high"])
    assert (table["time_high"].dropna() == table["time_high"].dropna().round(2)).all()
    assert covered.mean() > 0.95 - 4 * np.sqrt(0.95 * 0.05 / 60)
    assert ((rates["rate_low"] <= rate.ravel()) & (rate.ravel() <= rates["rate_high"])).mean() > 0.8
    assert mk.check_fit(post)["passed"].all()


def test_a_jump_is_found_in_the_order_of_recording():
    rng = np.random.default_rng(1)
    order = rng.permutation(100)
    counts = rng.poisson(np.where(order < 37, 1.0, 0.4)[:, None], (100, 40))
    for given in ({"order": order / 7}, {"ids": order + 500}):
        model = mk.FullConstantRate(mk.SpikeTrials.from_counts(counts, **given))
        assert model.axes["slow_gain"]["term"] == model.subset([3, 4]).axes["slow_gain"]["term"] == ["trend", "jump 37"]


def test_rows_stand_for_the_order_only_with_a_warning_if_the_ids_are_text():
    counts, ids = np.ones((12, 5)), list("lkjihgfedcba")
    with pytest.warns(mk.ModelWarning, match="rows are taken to be in the order of recording.*`order`"):
        assert list(mk.FullStepping(mk.SpikeTrials.from_counts(counts, ids=ids)).trials.order) == list(range(12))
    with warnings.catch_warnings(action="error"):
        mk.FullStepping(mk.SpikeTrials.from_counts(counts, ids=ids, order=range(12)))
        mk.FullStepping(mk.SpikeTrials.from_counts(counts))


@pytest.mark.parametrize("choice", [["left", "right"], ["right", "left"]])
@pytest.mark.parametrize("kind", [mk.FullStepping, mk.FullRamping, mk.Race])
def test_a_model_says_which_choice_is_up(kind, choice):
    model = kind(mk.SpikeTrials.from_counts([[0, 2, 3], [0, 0, 0]], choice=choice), ending=True)
    assert f'"up" is the choice {choice[0]})' in str(model)


def test_sorted_trials_are_in_no_known_order():
    counts, condition = np.ones((20, 5)), np.arange(20) // 10
    with pytest.warns(mk.ModelWarning, match="sorted by condition.*`order`"):
        assert "slow_gain" not in mk.FullStepping(mk.SpikeTrials.from_counts(counts, condition)).parameters
    assert "slow_gain" in mk.FullStepping(mk.SpikeTrials.from_counts(counts, condition, order=range(20))).parameters
    with pytest.raises(ValueError, match="trial 1 has no place"):
        mk.SpikeTrials.from_counts(counts[:2], order=[1, np.nan])


@pytest.mark.parametrize(
    ("choice", "options", "message"),
    [
        (None, {}, "needs each trial's choice"),
        (["a", None, "b"], {}, "Trial 8 has no choice"),
        (["a", "b", "c"], {}, "two choices"),
        (["a", "b", "b"], {"deadline": 0.02}, "Trial 7 lasts beyond"),
        (["a", "b", "b"], {"prefers": ["c"]}, "prefers needs"),
    ],
)
def test_an_ending_that_can_not_be_modelled_is_refused(choice, options, message):
    with pytest.raises(ValueError, match=message):
        mk.Race(mk.SpikeTrials.from_counts(np.ones((3, 4)), ids=[7, 8, 9], choice=choice), **options)


def test_extreme_trials_are_finite():
    counts = [np.zeros(30), np.array([0, 500, 1]), np.random.default_rng(1).poisson(0.4, 5000)]
    trials = mk.SpikeTrials.from_counts(counts, [0, 1, 1])
    for kind in (mk.FullStepping, mk.FullRamping, mk.FullConstantRate):
        assert np.isfinite(kind(trials).log_likelihood(VALUES)).all()
