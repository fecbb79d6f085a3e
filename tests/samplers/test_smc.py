import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from tests.harness import assert_distribution, assert_within_error

RUNS = 16


def assert_evidence(post, truth):
    estimate, error = post.info["log_marginal_likelihood"], post.info["log_marginal_likelihood_se"]
    assert error < 0.1
    # The error is itself estimated from the runs, so the limit is Student's.
    assert abs(estimate - truth) < stats.t.isf(stats.norm.sf(4), RUNS - 1) * error


class WithoutGradient(mk.GraphModel):
    def __init__(self, graph):
        self.graph = graph

    def views(self):
        return ["density"]


def regression(size):
    """A Gaussian linear model with correlated columns, and its exact marginal likelihood and posterior."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(40, size)) + rng.normal(size=(40, 1))
    y = design @ rng.normal(size=size) + rng.normal(size=40)
    g = mk.Graph()
    g.observe("y", mk.Normal(mean=design @ g.param("b", mk.Normal(mean=0, sd=3), shape=size), sd=1), y)
    covariance = np.linalg.inv(design.T @ design + np.eye(size) / 9)
    exact = stats.norm(covariance @ design.T @ y, np.sqrt(np.diag(covariance)))
    return g, stats.multivariate_normal(cov=9 * design @ design.T + np.eye(40)).logpdf(y), exact


@pytest.mark.parametrize(
    "model", [mk.BetaBinomial(successes=[7, 2, 40], trials=[10, 10, 90]), mk.GammaPoisson(counts=[4, 7, 5, 6] * 20)]
)
def test_conjugate_models_get_their_posterior_and_marginal_likelihood(model):
    post = mk.sample(model, mk.SMC(), chains=RUNS, draws=500, seed=1)
    assert_evidence(post, model.log_marginal_likelihood())
    for name, exact in model.exact_posterior().items():
        assert_distribution(post[name], exact)


@pytest.mark.parametrize(("size", "gradient"), [(12, True), (4, False)])
def test_a_correlated_regression_with_and_without_gradients(size, gradient):
    g, evidence, exact = regression(size)
    post = mk.sample(g if gradient else WithoutGradient(g), mk.SMC(), chains=RUNS, draws=500, seed=1)
    assert_evidence(post, evidence)
    assert_distribution(post["b"], exact)


def test_distant_modes_get_their_weights():
    g = mk.Graph()
    x = g.param("x", mk.Normal(mean=1, sd=4), shape=2)
    g.observe("y", mk.Normal(mean=x**2, sd=0.2), [25.0, 25.0])
    post = mk.sample(g, mk.SMC(), chains=RUNS, draws=500, seed=1)
    grid = np.linspace(-6, 6, 24001)
    density = stats.norm(1, 4).pdf(grid) * stats.norm(grid**2, 0.2).pdf(25)
    positive = (post["x"] > 0).astype(float)
    assert_within_error(positive.mean(axis=(0, 1)), mk.mcse(positive), density[grid > 0].sum() / density.sum())
    assert_evidence(post, 2 * np.log(np.trapezoid(density, grid)))


def test_a_likelihood_that_rules_out_most_of_the_prior():
    g = mk.Graph()
    g.observe("y", mk.Uniform(lower=0, upper=g.param("top", mk.Uniform(lower=0, upper=10))), [8.0, 3.0])
    assert_evidence(mk.sample(g, mk.SMC(), chains=RUNS, seed=1), np.log((1 / 8 - 1 / 10) / 10))


def test_the_result_repeats_on_any_threads_and_survives_a_file(tmp_path):
    one, two = (mk.sample(mk.GammaPoisson(counts=[4, 7]), mk.SMC(), seed=3, threads=n) for n in (1, 2))
    assert np.array_equal(one["rate"], two["rate"])
    one.save(tmp_path / "fit.nc")
    assert mk.load(tmp_path / "fit.nc").info["log_marginal_likelihood"] == two.info["log_marginal_likelihood"]


def test_refusals():
    g = mk.Graph()
    g.observe("y", mk.Normal(mean=g.param("mu", mk.Flat()), sd=1), [1.0])
    with pytest.raises(ValueError, match="proper prior"):
        mk.sample(g, mk.SMC())
    with pytest.raises(ValueError, match="number of particles"):
        mk.sample(g, mk.SMC(), draws=5)
    with pytest.raises(ValueError, match="no init"):
        mk.sample(g, mk.SMC(), init={"mu": 0})
