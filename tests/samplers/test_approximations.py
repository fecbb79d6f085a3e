import warnings

import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from examples.benchmarks import approximations, posteriordb
from mcmckit.diagnostics.pointwise import pareto_smooth
from mcmckit.numerics.gaussian import Gaussian, match_slopes
from mcmckit.report.methods import methods_paragraph
from tests.harness import assert_moments, assert_within_error

pytestmark = pytest.mark.filterwarnings("error::mcmckit.SamplingWarning")
each_method = pytest.mark.parametrize("method", [mk.Pathfinder, mk.ADVI, mk.LaplaceApproximation])
rng = np.random.default_rng(0)
X = rng.normal(size=(50, 4)) + 2 * rng.normal(size=(50, 1))
REGRESSION = mk.ConjugateRegression(
    y=X @ [1, 0, -1, 2] + rng.normal(size=50), X=X, prior_mean=0, prior_count=0.1, prior_shape=2, prior_scale=1
)
COVARIANCE = 0.9 ** np.abs(np.arange(5)[:, None] - np.arange(5)) * np.outer(*[10.0 ** np.arange(-4, 6, 2)] * 2)


def correlated():
    g = mk.Graph()
    g.param("x", mk.MultivariateNormal(mean=np.arange(5), covariance=COVARIANCE))
    return g


def test_a_gaussian_of_low_rank_is_its_dense_form():
    axes = np.linalg.qr(rng.normal(size=(5, 2)))[0]
    gaussian, noise = Gaussian(np.ones(5), np.arange(1.0, 6), axes, rng.normal(size=(2, 2))), rng.normal(size=(20, 5))
    root, points = gaussian.steps(np.eye(5)).T, gaussian.points(noise)
    exact = stats.multivariate_normal(np.ones(5), root @ root.T)
    np.testing.assert_allclose(gaussian.log_density(points), exact.logpdf(points))
    np.testing.assert_allclose(gaussian.sds**2, np.diag(exact.cov))
    matched = match_slopes(noise, -np.linalg.solve(exact.cov, (noise - 1).T).T)
    np.testing.assert_allclose(matched.log_density(points), exact.logpdf(points))


def test_pareto_k_is_the_tail_index_of_the_weights():
    ks = [pareto_smooth(0.6 * np.random.default_rng(seed).standard_exponential(20_000)).k for seed in range(30)]
    assert_within_error(np.mean(ks), stats.sem(ks), 0.6)


@each_method
def test_the_conjugate_regression(method):
    post = mk.sample(REGRESSION, method(), seed=1)
    assert post["weights"].shape == (4, 1000, 4) and post.info["corrected"] and post.info["pareto_k"] < 0.7
    for name, exact in REGRESSION.exact_posterior().items():
        assert_moments(post[name], exact.mean(), exact.std(), post.info["effective_draws"], comparisons=2)
        assert (abs(post.mean(name) - exact.mean()) < 0.1 * exact.std()).all()
        assert (abs(post.sd(name) / exact.std() - 1) < 0.1).all()
    assert np.array_equal(post["weights"], mk.sample(REGRESSION, method(), seed=1, threads=1)["weights"])


@each_method
def test_a_gaussian_in_any_units_needs_no_correction(method):
    post = mk.sample(correlated(), method(correct=False), seed=1)
    assert not post.info["corrected"] and post.info["elbo"] == pytest.approx(0, abs=1e-3)
    assert_moments(post["x"], np.arange(5), np.sqrt(np.diag(COVARIANCE)))


def test_mean_field_has_the_conditional_sds_and_warns():
    with pytest.warns(mk.SamplingWarning, match="Pareto k"):
        post = mk.sample(correlated(), mk.ADVI(full_rank=False, correct=False), seed=1)
    correlation = COVARIANCE / np.sqrt(np.outer(*[np.diag(COVARIANCE)] * 2))
    sds = np.sqrt(np.diag(COVARIANCE) / np.diag(np.linalg.inv(correlation)))
    assert_moments(post["x"], np.arange(5), sds, reference_draws=250)


def test_the_uncorrected_gaussians_are_the_textbook_ones():
    # For the log of a Gamma(a, 1), Laplace's mean is log a and ADVI's is log a - 1 / 2a. Both variances are 1 / a.
    g = mk.Graph()
    g.derive("log", mk.log(g.param("x", mk.Gamma(shape=4, rate=1))))
    for method, mean, draws in [(mk.LaplaceApproximation, np.log(4), np.inf), (mk.ADVI, np.log(4) - 1 / 8, 2000)]:
        assert_moments(mk.sample(g, method(correct=False), seed=1)["log"], mean, 0.5, draws, comparisons=2)


@each_method
def test_each_mode_gets_its_share(method):
    g, grid = mk.Graph(), np.linspace(-4, 4, 4001)
    g.observe("y", mk.Normal(mean=g.param("a", mk.Normal(mean=0.3, sd=2)) ** 2, sd=0.3), [4.0])
    heights = stats.norm.pdf(grid, 0.3, 2) * stats.norm.pdf(4, grid**2, 0.3)
    shares = [(mk.sample(g, method(), seed=seed)["a"] > 0).mean() for seed in range(8)]
    assert_within_error(shares, 0.5 / np.sqrt(2000), heights[grid > 0].sum() / heights.sum())


@each_method
def test_a_density_with_no_gradient_and_a_wall(method):
    def cut_normal(position):
        return -0.5 * position[0] ** 2 if position[0] > -0.5 else -np.inf

    post, exact = mk.sample(mk.LogDensity(cut_normal, {"z": ()}), method(), seed=1), stats.truncnorm(-0.5, np.inf)
    assert post["z"].min() > -0.5
    assert_moments(post["z"], exact.mean(), exact.std(), post.info["effective_draws"])


@each_method
def test_a_hierarchy_keeps_the_neck_of_its_funnel(method):
    y, taus = np.random.default_rng(0).normal(0, 1.05, 40), np.linspace(0, 3, 3000)
    g = mk.Graph()
    effects = g.param("effects", mk.Normal(mean=0, sd=g.param("tau", mk.HalfNormal(sd=2))), shape=40)
    g.observe("y", mk.Normal(mean=effects, sd=1), y)
    weights = stats.norm.pdf(y[:, None], 0, np.hypot(1, taus)).prod(axis=0) * stats.halfnorm.pdf(taus, 0, 2)
    mean = np.average(taus, weights=weights)
    with warnings.catch_warnings(action="ignore", category=mk.SamplingWarning):
        post = mk.sample(g, method(), seed=1)
    assert_moments(post["tau"], mean, np.sqrt(np.average((taus - mean) ** 2, weights=weights)))


@each_method
def test_a_funnel_is_reported_and_stays_so_when_saved(method, tmp_path):
    g = mk.Graph()
    # With a scale of its own, the effect is not recentred.
    effects = g.param("effects", mk.Normal(mean=0, sd=g.param("tau", mk.HalfCauchy(scale=5))), shape=30, scale=2)
    g.observe("y", mk.Normal(mean=effects, sd=10), np.linspace(-15, 15, 30))
    with pytest.warns(mk.SamplingWarning, match="Pareto k .* use NUTS"):
        post = mk.sample(g, method(), seed=1)
    post.save(tmp_path / "fit.nc")
    assert mk.load(tmp_path / "fit.nc").problems() == post.problems()
    assert "Pareto k" in methods_paragraph(post) and "R-hat" not in methods_paragraph(post)


@each_method
@pytest.mark.parametrize("name", posteriordb.MODELS)
def test_posteriordb_is_right_or_warns(data, name, method):
    given, reference = posteriordb.read(data, name)
    with warnings.catch_warnings(action="ignore", category=mk.SamplingWarning):
        post = mk.sample(posteriordb.MODELS[name](given), method(), seed=1)
    assert not post.problems() or name in ("eight_schools", "garch", "low_dim_gauss_mix")
    assert post.problems() or approximations.errors(post, reference)[0] < 0.2


def test_later_steps_take_an_approximate_fit():
    post = mk.sample(REGRESSION, mk.Pathfinder(), seed=1)
    marginal = mk.marginal_likelihood(post)
    assert_within_error(marginal.log, marginal.se, REGRESSION.log_marginal_likelihood())
    # Resampled draws repeat, which makes Pareto k noisy.
    with warnings.catch_warnings(action="ignore", category=mk.SamplingWarning):
        assert mk.loo(post).pointwise.shape == (50,)
    with pytest.raises(ValueError, match="resume"):
        mk.resume(post)


def test_bad_requests_are_refused():
    g = mk.Graph()
    g.param("x", mk.Normal(mean=0, sd=1), shape=2001)
    for method in mk.LaplaceApproximation(), mk.ADVI(full_rank=True):
        with pytest.raises(ValueError, match="at most 2,000 parameters"):
            mk.sample(g, method)
    g.param("count", mk.Poisson(rate=2))
    with pytest.raises(ValueError, match="Pathfinder needs a density"):
        mk.sample(g, mk.Pathfinder())
    with pytest.raises(ValueError, match="full_rank must be"):
        mk.ADVI("mean-field")
