import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from mcmckit.models.population import warps
from tests.harness import assert_within_error
from tests.models.population.simulated import bumps

pytestmark = pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
CENTRES = np.arange(40) + 0.5
SHORT = {"chains": 1, "draws": 200, "warmup": 200, "thin": 2, "seed": 1}


def fit_with(model, **given):
    """A posterior that is sure of these parameters."""
    draws = {name: np.broadcast_to(given.get(name, 1.0), (1, *shape)) for name, shape in model.parameters.items()}
    return mk.Posterior(model, {name: values[None] for name, values in model.with_reported(draws).items()})


@pytest.mark.parametrize("kind", ["shift", "linear", "piecewise"])
def test_warps_are_recovered_with_calibrated_intervals(kind):
    rng, trials = np.random.default_rng(0), 150
    delay = rng.normal(0, 2.5, trials)
    log_stretch = rng.normal(0, 0.15 * (kind != "shift"), (trials, 3 if kind == "piecewise" else 1))
    model = mk.TimeWarp(bumps(rng, warps.warped(warps.knot_times(delay, log_stretch, 40), CENTRES, 40), 8), kind)
    post, truth = mk.sample(model, **SHORT), fit_with(model, delay=delay, log_stretch=log_stretch)
    assert np.corrcoef(post.mean("shift"), delay)[0, 1] > 0.95
    for name in {"shift", "stretch"} & set(post):
        ranks = (post[name] < truth.mean(name)).mean(axis=(0, 1))
        for level in 0.5, 0.9:
            assert_within_error(np.mean(abs(ranks - 0.5) < level / 2), (level * (1 - level) / trials) ** 0.5, level, 10)


def test_a_late_slow_trial_has_a_positive_shift_and_a_stretch_above_one():
    model = mk.TimeWarp(np.ones((2, 40, 1)), "linear")
    post = fit_with(model, delay=[3, -3], log_stretch=np.log([[1.25], [1 / 1.2]]))
    np.testing.assert_allclose(post.mean("shift"), [3, -3])
    np.testing.assert_allclose(post.mean("stretch")[:, 0], [1.25, 1 / 1.2])
    # The trial's middle, at 1.2 s, is 3 bins late; 5 bins on, it has played only 4.
    np.testing.assert_allclose(model.aligned_times(post, 0, [1.2, 1.25], start=1, bin_width=0.01), [1.17, 1.21])


@pytest.mark.parametrize("delay", [-2.5, -0.5, 0, 0.3, 4, 30])
@pytest.mark.parametrize("stretch", [0.4, 1, 3])
def test_one_spike_in_the_last_bin_stays_at_most_one(delay, stretch):
    counts = np.zeros((2, 10, 1))
    counts[0, -1] = 1
    model = mk.TimeWarp(counts, "piecewise")
    post = fit_with(model, delay=[delay, 0], log_stretch=np.log([[1, stretch, stretch], [1, 1, 1]]))
    assert model.aligned_counts(post).filled(0).sum() == (0 <= model.aligned_times(post, 0, 9.5) < 10)


def test_vacated_bins_are_masked():
    model = mk.TimeWarp(np.full((2, 20, 2), 4))
    aligned = model.aligned_counts(fit_with(model, delay=[5, -5]))
    assert (aligned.mean(axis=(0, 2)) == 4).all() and aligned.mask[0, 15:].all() and aligned.mask.sum() == 20


def test_a_shared_gain_is_not_taken_for_timing():
    rng = np.random.default_rng(0)
    gains = rng.gamma(16, 1 / 16, 60)
    model = mk.TimeWarp(rng.poisson(gains[:, None, None] * (0.1 + CENTRES[:, None] / 40 * rng.uniform(0.3, 1, 12))))
    post, (gain, se, _) = mk.sample(model, seed=1), model.validate(seed=1)
    assert gain <= 2 * se and post.mean("shift_sd") < 1
    assert_within_error(post.mean("gain"), post.sd("gain"), gains / gains.mean(), 60)


def test_mean_field_agrees_with_gibbs():
    rng = np.random.default_rng(0)
    model = mk.TimeWarp(bumps(rng, CENTRES - rng.normal(0, 3, (40, 1)), 8), mask=rng.random((40, 8)) > 0.1)
    fast, exact = mk.sample(model, seed=1), mk.sample(model, mk.Gibbs(), **SHORT)
    for name in "shift", "gain", "shift_sd", "template":
        assert np.mean(((fast.mean(name) - exact.mean(name)) / exact.sd(name)) ** 2) < 0.5**2, name
        assert 0.8 < fast.sd(name).mean() / exact.sd(name).mean() < 1.35, name


@pytest.mark.parametrize("mean_count, length, trials", [(3, 12, 60), (0.05, 30, 20)])
def test_mean_field_covers_the_shifts_of_sharp_and_of_faint_responses(mean_count, length, trials):
    rng, shares = np.random.default_rng(0), []
    blank = mk.TimeWarp(rng.poisson(mean_count, (trials, length, 12)))
    for truth in blank.each(blank.with_priors({"shift_sd": mk.HalfNormal(sd=length / 16)}).draw_prior(rng, 30)):
        low, high = mk.sample(blank.with_data(blank.simulate(truth, rng)), seed=1).factors["shift"].hdi(0.95)
        shares.append(np.mean((low <= truth["shift"]) & (truth["shift"] <= high)))
    assert np.mean(shares) > 0.95 - 3 * stats.sem(shares)


def test_a_handful_of_trials_are_sampled_and_shifts_beyond_reach_get_a_warning():
    rng = np.random.default_rng(0)
    model = mk.TimeWarp(bumps(rng, CENTRES - rng.normal(0, 12, (40, 1)), 8))
    assert model.default_sampler() is None and isinstance(mk.TimeWarp(model.counts[:6]).default_sampler(), mk.Gibbs)
    with pytest.warns(mk.SamplingWarning, match="Use a longer window"):
        mk.sample(model, seed=1)


def test_the_likelihood_is_a_direct_sum_whatever_the_counts():
    counts = np.random.default_rng(0).poisson(1, (3, 12, 2))
    counts[0], counts[1, 5, 0] = 0, 500
    model = mk.TimeWarp(counts, "linear")
    values = next(model.each(mk.sample(model, **SHORT).pooled(1)))
    direct = stats.poisson.logpmf(counts, model.rates(values)).sum(axis=1)
    assert np.isfinite(direct).all()
    np.testing.assert_allclose(model.log_likelihood(values), direct.ravel())


def test_held_out_neurons_tell_shared_timing_from_none():
    rng = np.random.default_rng(0)
    jittered, steady = (bumps(rng, CENTRES - rng.normal(0, sd, (30, 1)), 9) for sd in (3, 0))
    gain, se, table = mk.TimeWarp(jittered).validate(seed=1)
    assert gain > 4 * se and len(table) == 9 and table["gain"].sum() == pytest.approx(gain)
    gain, se, _ = mk.TimeWarp(steady).validate(seed=1)
    assert gain <= 2 * se


def test_masked_counts_are_never_read():
    counts, mask = bumps(np.random.default_rng(0), np.tile(CENTRES, (4, 1)), 3), np.arange(12).reshape(4, 3) % 5 > 0
    first, second = (
        mk.sample(mk.TimeWarp(np.where(mask[:, None], counts, x), mask=mask), **SHORT) for x in (0, np.nan)
    )
    np.testing.assert_array_equal(first["shift"], second["shift"])


def test_shifts_follow_the_sniffs(data):
    folder = data / "olfaction_pinene"
    recording = mk.read_spikes(folder / "spikes.csv", folder / "trials.csv", end=0.5)
    post = mk.sample(mk.TimeWarp(recording.tensor(0.01)), seed=1)
    assert np.corrcoef(post.mean("shift"), recording.table["sniff_onset"])[0, 1] >= 0.97


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"counts": np.ones((3, 8))}, r"\(trial, time, neuron\)"),
        ({"counts": np.ones((1, 8, 2))}, "2 or more trials"),
        ({"counts": np.full((3, 8, 2), 0.5)}, r"counts\[0, 0, 0\] is 0.5"),
        ({"counts": np.zeros((3, 8, 2))}, "no spikes"),
        ({"kind": "cubic"}, "kind must be"),
        ({"segments": 2}, "segments is for"),
        ({"kind": "piecewise", "segments": 5}, "at most 4"),
        ({"spacing": 0}, "spacing"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        mk.sample(mk.TimeWarp(**{"counts": np.ones((3, 8, 2))} | arguments))
