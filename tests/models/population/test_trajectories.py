import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import block_diag

import mcmckit as mk
from mcmckit.models.population.paths import PathFactor, PathPrior, condition, unpacked
from mcmckit.models.population.report import finding
from tests.harness import assert_within_error
from tests.models.population.simulated import smooth_log_rates


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    rates = np.exp(smooth_log_rates(rng, (50, 30, 30), [2, 8]))
    model = mk.Trajectories(rng.poisson(rates), 2)
    return model, mk.sample(model, seed=1), rates


def test_a_path_posterior_and_its_draws_match_dense_algebra():
    rng = np.random.default_rng(0)
    prior = PathPrior.independent(6, np.array([1.0, 4.0]), np.ones(2))
    size, design = len(prior.owner), prior.design.reshape(12, -1)
    prior = prior._replace(centre=rng.normal(size=size), spread=np.cov(rng.normal(size=(size, 30))))
    information, pull = rng.uniform(1, 2, (3, 2, 6)) * np.array([1, 0.3, 1])[:, None, None], rng.normal(size=(2, 6, 2))
    found, covariance = condition(prior, information, pull), design @ prior.spread @ design.T
    root = prior.design @ np.linalg.cholesky(prior.spread)
    draws = PathFactor(found.mean, unpacked(found.covariance), unpacked(information), root).draw(rng, 4000)
    for trial in range(2):
        shrink = np.linalg.inv(np.eye(12) + covariance @ block_diag(*unpacked(information)[trial]))
        mean, exact = shrink @ (design @ prior.centre + covariance @ pull[trial].ravel()), shrink @ covariance
        np.testing.assert_allclose(found.mean[trial].ravel(), mean)
        np.testing.assert_allclose(unpacked(found.covariance)[trial], np.einsum("tdte->tde", exact.reshape(6, 2, 6, 2)))
        away = draws[:, trial].reshape(-1, 12) - mean
        products = away[:, :, None] * away[:, None]
        assert_within_error(products.mean(axis=0), stats.sem(products), exact, 156)


def test_dimensions_are_orthonormal_in_order_and_have_their_time_scales(fitted):
    _, post, _ = fitted
    np.testing.assert_allclose(post.mean("loadings").T @ post.mean("loadings"), np.eye(2), atol=1e-12)
    covariance = np.cov(post.mean("trajectory").reshape(-1, 2).T)
    assert covariance[0, 0] > covariance[1, 1] and abs(covariance[0, 1]) < 1e-9
    np.testing.assert_allclose(post.mean("time_scale"), [2, 8], rtol=0.2)
    assert not post.problems()


def test_bands_cover_the_true_rates(fitted):
    model, post, rates = fitted
    _, low, high = model.rate_bands(post)
    assert 0.9 < np.mean((low < rates) & (rates < high)) < 0.99


def test_a_signal_that_all_trials_share_is_part_of_the_trajectories():
    rng, angle = np.random.default_rng(0), np.outer(np.tile([3, -3], 30), np.linspace(0, 1, 30))
    truth = np.stack([np.cos(angle), np.sin(angle)], axis=-1)
    post = mk.sample(mk.Trajectories(rng.poisson(np.exp(truth @ rng.normal(0, 0.6, (2, 40)) - 1)), 2), seed=1)
    found, truth = np.c_[post.mean("trajectory").reshape(-1, 2), np.ones(1800)], truth.reshape(-1, 2)
    assert (np.linalg.lstsq(found, truth)[1] / 1800 < 0.05 * truth.var(axis=0)).all()


def test_the_number_of_dimensions_is_recovered(fitted):
    assert fitted[0].with_dimensions(4).choose_dimensions(seed=1).rank == 2


def test_a_saved_fit_infers_new_trials_on_the_same_axes(fitted, tmp_path):
    model, post, _ = fitted
    post.save(tmp_path / "fit.nc")
    loaded = mk.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.model.predict(loaded), model.predict(post))
    np.testing.assert_array_equal(loaded["trajectory[3, 4, 1]"], post["trajectory[3, 4, 1]"])
    new = loaded.model.infer(loaded, [model.counts[7], model.counts[8, :1]])
    assert (abs(new.mean("trajectory")[0] - post.mean("trajectory")[7]) < 0.2 * post.sd("trajectory")[7]).all()
    assert (new.sd("trajectory")[1] > post.sd("trajectory")[8]).all() and list(new.model.lengths) == [30, 1]
    with pytest.raises(ValueError, match="at most its 30 bins"):
        model.infer(post, np.ones((1, 31, 30)))


def test_gaussian_values_follow_their_units():
    rng = np.random.default_rng(0)
    mean = smooth_log_rates(rng, (30, 20, 15), [3])
    values = rng.normal(mean, 0.5)
    values[..., 0] = 7
    volts, microvolts = (mk.sample(mk.Trajectories(values * k, 1, family="gaussian"), seed=1) for k in (1e-6, 1))
    np.testing.assert_allclose(volts.mean("trajectory") * 1e6, microvolts.mean("trajectory"), atol=1e-6)
    assert_within_error(microvolts.mean("noise_sd")[1:], 0.5 / 1200**0.5, 0.5, 14)
    np.testing.assert_allclose(microvolts.model.predict(microvolts)[..., 0], 7)


def test_what_masked_cells_hold_makes_no_difference():
    rng = np.random.default_rng(0)
    counts, mask = rng.poisson(np.exp(smooth_log_rates(rng, (8, 10, 6), [3]))), rng.random((8, 10, 6)) > 0.2
    mask[2, 4:] = mask[3] = mask[..., 5] = False
    models = [mk.Trajectories(np.where(mask, counts, filler), 2, mask) for filler in (0, 1e6, np.nan)]
    models.append(mk.Trajectories([*counts[:2], counts[2, :4], *counts[3:]], 2, [*mask[:2], mask[2, :4], *mask[3:]]))
    first, *others = (model.predict(mk.sample(model, seed=1)) for model in models)
    assert np.isfinite(first).all() and all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("length", [1, 12])
def test_a_silent_neuron_and_trials_of_one_bin_are_fitted(length):
    rng = np.random.default_rng(0)
    truth = 1 + smooth_log_rates(rng, (100, length, 20), [3])
    counts = rng.poisson(np.exp(truth)) * (np.arange(20) > 0)
    model = mk.Trajectories(counts, 2)
    rates = model.predict(mk.sample(model, seed=1))
    assert rates[..., 0].sum() < 1 and np.corrcoef(np.log(rates[..., 1:]).flat, truth[..., 1:].flat)[0, 1] > 0.9


def test_held_out_neurons_of_reaches_are_predicted(data):
    counts = np.load(data / "mc_maze_reaches/reaches.npz")["counts"].reshape(165, 25, 4, 162).sum(axis=2)
    test = np.ix_(range(3, 165, 4), range(25), range(3, 162, 4))
    mask = np.ones(counts.shape, bool)
    mask[test] = False
    model = mk.Trajectories(counts, mask=mask)
    rates, held_out = model.predict(mk.sample(model, seed=1))[test], counts[test]
    gain = stats.poisson.logpmf(held_out, rates) - stats.poisson.logpmf(held_out, held_out.mean(axis=(0, 1)))
    assert gain.sum() / held_out.sum() / np.log(2) >= 0.22


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dimensions": 5}, "only 4 neurons"),
        ({"counts": np.full((3, 8, 4), 0.5)}, r"counts\[0, 0, 0\] is 0.5.*not a rate"),
        ({"counts": np.arange(96).reshape(3, 8, 4) % 3 / 0.02}, "multiple of 50"),
        ({"counts": np.zeros((3, 8, 4))}, "nothing to fit"),
        ({"counts": np.ones((3, 8))}, r"\(trial, time, neuron\)"),
        ({"counts": np.ones((1, 1001, 4))}, "limit is 1,000"),
        ({"counts": [np.ones((3, 4)), np.ones((3, 5))]}, r"counts\[1\] has 5 neurons"),
        ({"family": "gamma"}, "family must be"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        mk.sample(mk.Trajectories(**{"counts": np.ones((3, 8, 4)), "dimensions": 2} | arguments))


def test_noise_about_a_common_response_is_not_reported_as_trajectories(fitted):
    rates = np.exp(np.sin(np.arange(20) / 4)[:, None] * np.linspace(-1, 1, 15))
    model = mk.Trajectories(np.random.default_rng(0).poisson(rates, (30, 20, 15)), 1)
    with pytest.warns(mk.ModelWarning, match="no evidence"):
        choice = model.choose_dimensions(seed=1)
    assert "no evidence" in finding(mk.sample(model, seed=1), choice, None)
    assert "in 2 dimensions" in finding(fitted[1], fitted[0].choose_dimensions([2], seed=1), None)


def test_a_mask_without_time_is_told_how_to_get_it():
    with pytest.raises(ValueError, match=r"mask\[:, None\]"):
        mk.Trajectories(np.ones((4, 5, 3)), 1, np.ones((4, 3), bool))


def test_numbered_conditions_are_drawn_in_order_of_value(fitted):
    angle = np.resize([135, 45, 90], 50)
    figure = mk.plot_trajectories(fitted[1], angle)
    assert [text.get_text() for text in figure.legends[0].texts] == ["45", "90", "135"]
    first_mean = figure.axes[3].lines[0].get_ydata()
    np.testing.assert_allclose(first_mean, fitted[1].mean("trajectory")[angle == 45, :, 0].mean(axis=0))


def test_a_conditions_mean_stops_when_most_of_its_trials_have_ended():
    counts = [np.random.default_rng(k).poisson(2, (length, 4)) for k, length in enumerate([5, 6, 8, 9, 20])]
    figure = mk.plot_trajectories(mk.sample(mk.Trajectories(counts, 1), seed=1))
    assert np.ma.count(figure.axes[1].lines[0].get_ydata()) == 8


def test_a_recordings_trials_keep_their_lengths_and_names():
    spikes = {"unit": ["a", "b", "a"], "trial": [7, 7, 9], "time": [0.01, 0.03, 0.05]}
    recording = mk.read_spikes(pd.DataFrame(spikes), pd.DataFrame({"trial": [7, 9], "rt": [0.04, 0.06]}), end="rt")
    model = mk.Trajectories(recording.trials(bin_width=0.02))
    assert model.lengths.tolist() == [2, 3] and model.dimensions == 2 and model.counts[1, 2, 0] == 1
    assert model.labels["trial"] == ["7", "9"] and model.labels["neuron"] == ["a", "b"]
    with pytest.raises(ValueError, match=r"not a Recording. .*\.trials"):
        mk.Trajectories(recording)
    with pytest.raises(ValueError, match=r"counts\[0, 2, 0\] is nan. .*mask="):
        mk.Trajectories(np.where(model.mask, model.counts, np.nan))
