"""Fits to data with known states, the choice of their number, and data that have none."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special

import mcmckit as mk
from examples import states_recovery as study
from mcmckit.models.states.search import Search
from tests.harness import assert_same_posterior, assert_within_error

QUICK = {"chains": 2, "draws": 400, "warmup": 200, "threads": 1}
pytestmark = pytest.mark.filterwarnings("ignore:.*(effective sample size|R-hat)")


@pytest.fixture(scope="module")
def twins():
    """Three states with the same total rate, which no sorting of draws could tell apart."""
    rng = np.random.default_rng(1)
    path, rates = study.switching(rng, 3, 16, 60, stay=0.9), 0.3 + 3 * np.eye(3)
    model = mk.HiddenStates(rng.poisson(rates[path]), 3)
    return model, mk.sample(model, seed=1, **QUICK), path, rates


def test_states_with_equal_mean_rates_keep_their_numbers_in_every_draw_and_seed(twins):
    model, post, path, rates = twins
    order = post.mean("rate").argmax(axis=1)
    assert_within_error(post.mean("rate"), post.sd("rate"), rates[order])
    assert (post["rate"].argmax(axis=-1) == order).all()
    assert (np.diff(model.best_mode()["rate"].mean(axis=1)) > 0).all()
    assert_same_posterior(post["rate"], mk.sample(model.changed(), seed=2, **QUICK)["rate"])
    assert (order[model.most_likely_paths(post)] == path).mean() > 0.9


def test_probabilities_paths_and_dwell_times_agree_and_serve_new_sequences(twins):
    model, post, *_ = twins
    chances = np.array(model.state_probabilities(post))
    np.testing.assert_allclose(chances.sum(axis=-1), 1)
    np.testing.assert_allclose(np.concatenate(chances), mk.state_probabilities(post), atol=1e-9)
    shares = (np.array(model.paths(post, draws=200))[..., None] == np.arange(3)).mean(axis=1)
    assert_within_error(shares, np.sqrt((chances * (1 - chances) + 0.02) / 200), chances)
    new = [model.series.values[60:120], np.full((4, 3), np.nan)]
    seen, unseen = model.state_probabilities(post, new)
    np.testing.assert_allclose(seen, chances[1])
    np.testing.assert_allclose(unseen[0], post.pooled(200)["initial"].mean(axis=0))
    visits = model.dwell_times(post, [[[9, 0, 0]] * 3 + [[0, 9, 0]] * 2 + [[9, 0, 0]]])
    assert visits[["start", "duration", "censored"]].values.tolist() == [[0, 3, True], [3, 2, False], [5, 1, True]]
    assert not mk.check_states(model, post).problems


def test_a_saved_fit_opens_whole_and_resumes(twins, tmp_path):
    model, post, *_ = twins
    post.save(tmp_path / "fit.nc")
    again = mk.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(again.model.state_probabilities(again), model.state_probabilities(post))
    assert pickle.loads(pickle.dumps(model)).parameters == model.parameters
    assert mk.loo(again).pointwise.shape == (16,) and str(again.model) == str(model)
    assert (mk.resume(again, draws=20)["rate"].argmax(axis=-1) == post.mean("rate").argmax(axis=1)).all()


def test_the_posterior_and_its_marginal_likelihood_match_weighted_draws_from_the_prior():
    model = mk.HiddenStates([[0, 1, 0, 7, 9], [8, 1]], 2)
    prior = model.in_order(model.draw_prior(np.random.default_rng(1), 40_000))
    weights = np.exp(next(model.log_likelihood_blocks(prior)).sum(axis=1))
    post = mk.sample(model, seed=1, threads=1)
    found = mk.marginal_likelihood(post)
    assert_within_error(found.log, np.hypot(found.se, weights.std() / weights.mean() / 200), np.log(weights.mean()))
    weights /= weights.sum()
    for name in "coefficients", "transition":
        mean = np.tensordot(weights, prior[name], 1)
        error = np.sqrt(np.tensordot(weights**2, (prior[name] - mean) ** 2, 1))
        assert_within_error(post.mean(name), np.hypot(error, mk.mcse(post[name])), mean, 2)


def test_searches_with_other_random_numbers_find_the_same_best_mode():
    model = mk.HiddenStates(study.spiking(np.random.default_rng(2), 6, 12), 6)
    assert np.ptp([Search(model, seed=seed).run().hills[0].log_height for seed in range(4)]) < 0.1


def test_weights_by_animal_and_driven_transitions_are_recovered():
    rng = np.random.default_rng(3)
    animal, (cue, push) = np.arange(16) % 4, rng.normal(size=(2, 16, 60))
    weights, path = np.array([[0, 3.0], [3, 0.5]]) + rng.normal(0, 0.3, (4, 2, 2)), np.zeros((16, 60), int)
    for t in range(1, 60):
        path[:, t] = path[:, t - 1] ^ (rng.random(16) < special.expit(-2.5 + push[:, t] * (path[:, t - 1] == 0)))
    own = weights[animal[:, None], path]
    y = rng.normal(own[..., 0] + own[..., 1] * cue)
    model = mk.HiddenStates(
        list(y), 2, "gaussian", list(cue), transition_inputs=list(push), animals=animal, initial="learnt"
    )
    post = mk.sample(model, seed=1, **QUICK)
    assert_within_error(post.mean("animal_weights"), post.sd("animal_weights"), weights)
    assert_within_error(
        post.mean("transition_weights"), post.sd("transition_weights") + 1e-12, [[[0], [1]], [[0], [0]]]
    )
    assert post.sd("transition_weights")[0, 1] < 0.25
    stranger = model.with_sequences([y[0]], [cue[0]], [push[0]], ["new"])
    average = model.best_mode() | {"animal_coefficients": model.best_mode()["coefficients"]}
    assert stranger.log_likelihood(model.best_mode()) == pytest.approx(model.log_likelihood(average)[0])


def test_regular_dwell_times_are_noticed_and_semi_markov_durations_learn_them():
    rng = np.random.default_rng(4)
    path = np.repeat(np.arange(200) % 2, 1 + rng.poisson(9, 200))[:1600]
    counts = list(rng.poisson(np.where(path, 8, 1)).reshape(16, 100))
    plain, semi = (mk.HiddenStates(counts, 2, durations=kind) for kind in ("geometric", "semi_markov"))
    assert "more regular" in str(mk.check_states(plain, plain.best_mode()))
    choice = mk.choose_states(plain, most=4, folds=2, threads=1)
    assert (choice.states, choice.model.design.durations) == (2, "semi_markov")
    mode = semi.best_mode()
    assert_within_error(mode["dwell"], 3 / np.sqrt(80), 10)
    assert (mode["dwell_sd"] < 4.5).all() and not mk.check_states(semi, mode).gradual


def test_a_state_that_is_never_left_has_no_dwell_times_to_check():
    rng = np.random.default_rng(5)
    model = mk.HiddenStates([rng.poisson(np.where(np.arange(80) < rng.geometric(0.1), 1, 8)) for _ in range(30)], 2)
    checks = mk.check_states(model, model.best_mode())
    assert checks.table["p"].isna().tolist() == [False, True] and not checks.problems


def test_volts_and_microvolts_give_the_same_states():
    rng = np.random.default_rng(5)
    volts = rng.normal(-0.07, np.where(study.switching(rng, 2, 8, 100), 0.004, 0.001))
    modes = [mk.HiddenStates(list(volts * scale), 2, "gaussian").best_mode() for scale in (1, 1e6)]
    np.testing.assert_allclose(modes[0]["sd"] * 1e6, modes[1]["sd"], rtol=0.01)
    assert_within_error(np.log(np.sort(modes[0]["sd"])), 600**-0.5, np.log([0.001, 0.004]))


def test_a_state_that_is_never_visited_and_a_silent_neuron_leave_the_rest_right():
    rng = np.random.default_rng(6)
    path, rates = study.switching(rng, 2, 8, 80), np.array([[1, 9, 2, 6, 0], [8, 1, 9, 9, 0]])
    model = mk.HiddenStates(rng.poisson(rates[path]), 3)
    post = mk.sample(model, seed=1, **QUICK)
    checks = mk.check_states(model, post)
    assert "Use fewer states" in str(checks)
    used = np.sort(checks.table["share"].nlargest(2).index)
    assert_within_error(post.mean("rate")[used], post.sd("rate")[used], rates)
    assert (post.sd("rate")[used] < 2 * np.sqrt((rates + 0.01) / 250)).all()


@pytest.mark.parametrize("case", list(study.CASES))
def test_the_true_number_of_states_is_chosen_or_the_drift_is_noticed(case):
    truth, model = study.CASES[case](np.random.default_rng(7), 0)
    choice = mk.choose_states(model, most=3, folds=3, threads=1)
    gradual = choice.gradual
    assert gradual if case in ("a ramp in each trial", "a slow drift") else choice.states == truth and not gradual
    assert (choice.model.design.family == "negative_binomial") >= ("overdispersed" in case)
    assert ("undecided" in str(choice)) == bool(choice.undecided)


def test_one_long_sequence_is_cut_for_the_choice_and_the_largest_number_is_undecided():
    counts = study.spiking(np.random.default_rng(8), 3, 12, trials=1, bins=1500)
    choice = mk.choose_states(mk.HiddenStates(counts), most=2, threads=1)
    assert (choice.states, choice.undecided, choice.model.count) == (2, [3], 1)


def test_the_towers_task(data):
    sessions, inputs = study.towers()
    reference = pd.read_csv(data / "towers_glmhmm/reference_glm.csv")["weight"]
    one, three = (mk.HiddenStates(sessions, states, "bernoulli", inputs) for states in (1, 3))
    np.testing.assert_allclose(one.best_mode()["weights"][0], reference, atol=0.001)
    mode = three.best_mode()
    assert three.log_likelihood(mode).sum() == pytest.approx(-30065.7, abs=0.5)
    # The reference has a narrower prior, which shrinks the largest weight by about 0.1.
    table = [[1.27, 0.51, -0.02], [0.67, 2.87, -0.10], [0.34, 0.36, 0.28]]
    np.testing.assert_allclose(mode["weights"][:, 1:4], table, atol=0.02, rtol=0.04)
    trials = np.bincount(np.concatenate(three.state_probabilities(mode)).argmax(axis=1))
    np.testing.assert_allclose(trials, [15982, 11522, 21673], rtol=0.02)


Y, X = [[0, 1, 1], [1, 0]], [[0.1, 0.5, 0.2], [0.3, 0.9]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sequences": [[1, 2], []]}, "Sequence 1 of sequences is empty"),
        ({"sequences": []}, "not be empty"),
        ({"sequences": np.ones((5, 3))}, r"could be \(time, column\)"),
        ({"sequences": [np.ones((5, 3)), np.ones((5, 2))]}, r"Sequence 1 has shape \(5, 2\)"),
        ({"sequences": [[1, 2], [0, 1.7]]}, "sequence 1 has 1.7 at step 1"),
        ({"sequences": [[1, -2]]}, "has -2"),
        ({"sequences": [[np.nan]]}, "only missing"),
        ({"sequences": [[1, -1]], "family": "bernoulli"}, "0 or 1"),
        ({"sequences": [[1, 1]], "family": "gaussian"}, "never changes"),
        ({"inputs": [X[0], [1.0]]}, "Sequence 1 has 2 steps, but its inputs have 1"),
        ({"inputs": X[:1]}, "inputs has 1 sequences"),
        ({"inputs": [X[0], [np.nan, 1]]}, "inputs must be finite.*sequence 1"),
        ({"inputs": [[0, 0, 0], [0, 0]]}, "always 0"),
        ({"inputs": X, "input_names": ["a", "b"]}, "a name each"),
        ({"transition_inputs": X, "durations": "semi_markov"}, "geometric"),
        ({"animals": ["a"]}, "one label for each"),
        ({"animals": ["a", "a"]}, "two or more animals"),
        ({"states": 0}, "states must"),
        ({"states": 500}, "at most 30"),
        ({"family": "gamma"}, "family must"),
        ({"order_by": "cue"}, "order_by must"),
        ({"priors": {"rate": mk.Normal(mean=0, sd=1)}}, "priors names 'rate'"),
        ({"priors": {"coefficients": mk.Normal(mean=[0, 1, 2], sd=1)}}, "same for every state"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        mk.HiddenStates(**{"sequences": Y} | arguments)


def test_tables_go_by_their_names_and_keep_their_sequences_apart():
    table = pd.DataFrame({"day": [1, 1, 1, 1, 2], "rat": list("aabbb"), "turn": ["L", "R", None, "up", "L"]})
    table[["cue", "gap"]] = [[1, 0], [2, 1], [np.nan, 0], [3, 1], [0, 5]]
    model = mk.HiddenStates.from_table(
        table, "turn", "day", ["cue", "gap"], animal="rat", family="categorical", states=2
    )
    assert model.series.lengths.tolist() == [2, 2, 1] and model.axes["weights"]["category"] == ["R", "up"]
    new = model.with_sequences([[0, 2]], [table[["gap", "cue"]][:2]], animals=["b"])
    assert new.series.inputs.tolist() == [[1, 0], [2, 1]] and new.series.animal.tolist() == [1]
    with pytest.raises(ValueError, match="one of"):
        model.with_sequences([[0, 3]], [np.ones((2, 2))], animals=["b"])
    with pytest.raises(ValueError, match="resumes in row 4"):
        mk.HiddenStates.from_table(table.assign(day=[1, 1, 2, 2, 1]), "gap", "day")


def test_chains_keep_the_coordinates_in_which_the_modes_were_found(monkeypatch):
    monkeypatch.setattr("mcmckit.graph.density.recentre", lambda density: density.moved({}))
    counts = np.random.default_rng(0).poisson(np.tile(np.repeat([1, 6], 10), (4, 1)))
    density = mk.HiddenStates(list(counts), 2, animals=list("aabb")).density()
    assert density.recentred() is density


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_rates_are_not_taken_for_counts(family):
    rates = 50.0 * np.random.default_rng(0).poisson(1, (60, 3))
    rates[0, 0] = np.nan
    with pytest.raises(ValueError, match="multiple of 50"):
        mk.HiddenStates([rates], 2, family)


def test_a_table_out_of_order_or_with_bad_inputs_is_told_where():
    table = pd.DataFrame({"day": [1, 1, 1, 2, 2, 2], "trial": [1, 2, 3] * 2, "y": [0, 1] * 3, "side": list("lrrllr")})
    with pytest.warns(mk.ModelWarning, match="'trial' falls within a sequence, in row 3"):
        mk.HiddenStates.from_table(table, "y", family="bernoulli")
    with pytest.raises(ValueError, match="column of 0 and 1"):
        mk.HiddenStates.from_table(table, "y", "day", "side", family="bernoulli")
    with pytest.raises(ValueError, match="row 4 of the table"):
        mk.HiddenStates.from_table(table.assign(x=[1, 2, 3, 4, np.nan, 6]), "y", "day", "x", family="bernoulli")


@pytest.mark.parametrize("codes", [(-1, 1), (1, 2), (2, 10)])
def test_two_choices_may_have_any_codes(codes):
    side = np.array([0, 1, 1, np.nan, 0, 1])
    model = mk.HiddenStates.from_table({"side": codes[0] + side * np.ptp(codes)}, "side", family="bernoulli")
    np.testing.assert_array_equal(model.series.values[:, 0], side)
    assert model.design.categories == list(map(str, codes))


@pytest.mark.parametrize(
    "side, options, message",
    [
        (["L", "R", "miss", "L", "R"], {"family": "bernoulli"}, "The rarest, 'miss', is in row 2"),
        ([-1, 1, np.nan, 0, -1, 1], {"family": "bernoulli"}, "The rarest, '0', is in row 3"),
        (["L", "R"], {}, 'give family="bernoulli"'),
        ([0, 1], {"animals": "mouse"}, "write animal='mouse'"),
    ],
)
def test_a_table_of_choices_is_refused_in_its_own_terms(side, options, message):
    with pytest.raises(ValueError, match=message):
        mk.HiddenStates.from_table({"side": side}, "side", **options)
