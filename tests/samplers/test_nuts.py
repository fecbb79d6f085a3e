import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from mcmckit.samplers.hamiltonian import evaluate, point_at, round_leapfrog
from mcmckit.samplers.metric import diagonal_metric, fit_metric
from tests.harness import assert_distribution, assert_moments


def prior_only(prior, shape=None):
    g = mk.Graph()
    g.param("x", prior, shape)
    return g


def inverse_mass(metric):
    root = metric.scale[:, None] * (
        np.eye(metric.scale.size) + metric.directions.T * metric.stretch @ metric.directions
    )
    return root @ root.T


def fitted(covariance, count, form="auto"):
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(len(covariance)), covariance, count)
    return fit_metric(draws, -draws @ np.linalg.inv(covariance), diagonal_metric(np.ones(len(covariance))), form)


@pytest.mark.parametrize("step_size", [0.1, 1.5, 30.0])
def test_a_round_leapfrog_turns_a_standard_gaussian_exactly(step_size):
    target, metric = prior_only(mk.Normal(mean=0, sd=1), 2).density().target(), diagonal_metric(np.ones(2))
    point = point_at(np.array([1.0, 0.0]))
    point.momentum[:] = 0, 1
    evaluate(target, metric, point)
    round_leapfrog(target, metric, point, step_size)
    angle = 2 * np.arctan(step_size / 2)
    np.testing.assert_allclose(point.position, [np.cos(angle), np.sin(angle)])
    np.testing.assert_allclose(point.momentum, [-np.sin(angle), np.cos(angle)])


def test_a_gaussian_takes_three_gradients_a_draw_in_any_dimension():
    post = mk.sample(prior_only(mk.Normal(mean=0, sd=np.geomspace(0.01, 100, 500))), seed=1)
    assert post.stats["n_steps"].mean() < 3.1
    assert_moments(post["x"] / np.geomspace(0.01, 100, 500), 0, 1)


def test_the_many_weak_links_of_a_hub_are_found_from_few_draws():
    precision = np.eye(301)
    precision[0, 1:] = precision[1:, 0] = 0.95 / np.sqrt(300)
    covariance = np.linalg.inv(precision)
    target = prior_only(mk.MultivariateNormal(mean=np.zeros(301), precision=precision)).density().target()
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(301), covariance, 90)

    def condition(*target):
        metric = fit_metric(draws, -draws @ precision, diagonal_metric(np.ones(301)), "auto", *target)
        values = np.linalg.eigvals(inverse_mass(metric) @ precision).real
        return values.max() / values.min()

    assert condition(target) < condition() / 2


def test_the_metric_of_a_gaussian_is_exact_from_few_draws():
    covariance = np.array([[1e4, 99.9, 0], [99.9, 1, 0], [0, 0, 1e-6]])
    sds = np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
    np.testing.assert_allclose(inverse_mass(fitted(covariance, 12, "dense")) / sds, covariance / sds, atol=1e-6)


def test_the_form_of_the_metric_follows_the_posterior():
    assert len(fitted(np.diag(np.arange(1.0, 301)), 300).directions) == 0
    one_wide_direction = np.eye(300) + 10
    metric = fitted(one_wide_direction, 300)
    spread = np.linalg.eigvals(np.linalg.solve(inverse_mass(metric), one_wide_direction)).real
    assert 1 <= len(metric.directions) <= 5 and spread.max() / spread.min() < 3001 / 100


@pytest.mark.parametrize("metric", ["auto", "diagonal", "dense"])
def test_a_correlated_gaussian(metric):
    sds = np.logspace(-3, 3, 8)
    covariance = 0.7 ** np.abs(np.subtract.outer(range(8), range(8))) * np.outer(sds, sds)
    post = mk.sample(
        prior_only(mk.MultivariateNormal(mean=5 * sds, covariance=covariance)), mk.NUTS(metric=metric), seed=1
    )
    assert not post.problems()
    assert_moments(post["x"], 5 * sds, sds, comparisons=3)


def test_a_long_run_shows_no_bias():
    post = mk.sample(prior_only(mk.Gamma(shape=[0.7, 3], rate=1)), draws=50_000, seed=1)
    assert_distribution(post["x"], stats.gamma([0.7, 3]))


def test_a_constant_gradient_leaves_the_metric_finite():
    post = mk.sample(prior_only(mk.Laplace(loc=0, scale=1), 2), init={"x": 50}, seed=1)
    assert np.isfinite(post.stats["step_size"]).all()
    assert_distribution(post["x"], stats.laplace())
    moving = np.linspace(50, 40, 20)[:, None] * [1, 2]
    assert fit_metric(moving, np.full((20, 2), -0.1), diagonal_metric(np.ones(2)), "auto").scale.max() < 10


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Metropolis(), mk.Gibbs()], ids=lambda s: type(s).__name__)
def test_a_normal_truncated_far_out(sampler):
    post = mk.sample(prior_only(mk.Truncated(distribution=mk.Normal(mean=0, sd=1), lower=10)), sampler, seed=1)
    assert_moments(post["x"], 10.0981, stats.truncnorm.std(10, np.inf), comparisons=3)


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Metropolis()], ids=lambda s: type(s).__name__)
@pytest.mark.parametrize("mean, sd", [(1e6, 1.0), (1e-6, 1e-9), (1e9, 1e8)])
def test_a_posterior_far_from_the_start_and_its_scale(sampler, mean, sd):
    post = mk.sample(prior_only(mk.Normal(mean=[mean, 0], sd=[sd, 1])), sampler, seed=1)
    assert_moments(post["x"], [mean, 0], np.array([sd, 1]), comparisons=6)


def test_a_funnel_is_reported_as_divergences():
    g = mk.Graph()
    g.param("x", mk.Normal(mean=0, sd=mk.exp(g.param("level", mk.Normal(mean=0, sd=3)))), shape=2)
    with pytest.warns(mk.SamplingWarning) as caught:
        post = mk.sample(g, mk.NUTS(recentre=False), seed=1)
    assert any(f"{post.stats['diverging'].sum()} of 4000 draws diverged" in str(w.message) for w in caught)


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Gibbs()])
def test_a_chain_falls_from_a_start_far_out(sampler):
    """At the start, each expected count is thousands of times too large."""
    counts = np.random.default_rng(0).poisson(10, 20)
    g = mk.Graph()
    log_rates = g.param("log_rates", mk.Flat(), shape=20)
    g.observe("counts", mk.Poisson(rate=1e6 * mk.exp(log_rates + 0.5 * log_rates.mean())), counts)
    g.derive("total", 1e6 * mk.exp(log_rates + 0.5 * log_rates.mean()).sum())
    post = mk.sample(g, sampler, init={"log_rates": 0}, warmup=500, draws=500, seed=1)
    assert_distribution(post["total"], stats.gamma(counts.sum()))
