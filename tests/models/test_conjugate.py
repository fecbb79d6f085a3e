"""Every sampler against the exact posterior, for priors and data that Hypothesis draws."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import mcmckit as mk
from tests.harness import assert_distribution

EXAMPLES = 12
positive, real = st.floats(0.5, 30), st.floats(-50, 50)
samples = st.lists(real, min_size=1, max_size=30)
counts = st.lists(st.integers(0, 60), min_size=1, max_size=20)
normal_priors = {"prior_mean": real, "prior_count": positive, "prior_shape": positive, "prior_scale": positive}


@st.composite
def regressions(draw):
    y, columns = draw(samples), draw(st.integers(1, 4))
    row = st.lists(st.floats(-3, 3), min_size=columns, max_size=columns)
    design = draw(st.lists(row, min_size=len(y), max_size=len(y)))
    return mk.ConjugateRegression(
        y=y, X=design, **draw(st.fixed_dictionaries(normal_priors | {"prior_shape": st.floats(3, 30)}))
    )


MODELS = {
    "beta-binomial": st.builds(mk.BetaBinomial, counts, st.integers(60, 100), positive, positive),
    "gamma-Poisson": st.builds(mk.GammaPoisson, counts, positive, positive, positive),
    "known variance": st.builds(mk.NormalKnownVariance, samples, positive, real, positive),
    "unknown variance": st.builds(mk.NormalUnknownVariance, y=samples, **normal_priors),
    "Dirichlet": st.builds(mk.DirichletMultinomial, st.lists(st.integers(0, 40), min_size=2, max_size=5), positive),
    "regression": regressions(),
}
SAMPLERS = [mk.NUTS(), mk.Metropolis(), mk.Gibbs()]


def assert_exact(model, sampler, seed):
    post = mk.sample(model, sampler, seed=seed)
    for name, exact in model.exact_posterior().items():
        assert_distribution(post[name], exact, comparisons=2 * EXAMPLES * len(MODELS) * len(SAMPLERS))


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
@pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: type(sampler).__name__)
@pytest.mark.parametrize("kind", MODELS)
@settings(max_examples=EXAMPLES)
@given(data=st.data(), seed=st.integers(0, 2**32))
def test_samplers_match_the_exact_posterior(kind, sampler, data, seed):
    assert_exact(data.draw(MODELS[kind]), sampler, seed)


class RandomWalk(mk.Sampler):
    """Right with `heat` 1. Otherwise it samples the posterior to that power."""

    run_length = mk.Sampler.run_length._replace(draws=5000)

    def __init__(self, heat):
        self.heat = heat

    def step(self, log_density, position, rng):
        proposal = position + rng.normal(size=position.size)
        return (
            proposal if np.log(rng.random()) < self.heat * (log_density(proposal) - log_density(position)) else position
        )


def test_the_harness_passes_a_students_sampler_and_fails_a_wrong_one():
    model = mk.BetaBinomial(successes=7, trials=20)
    assert_exact(model, RandomWalk(heat=1.0), seed=1)
    with pytest.raises(AssertionError, match="the sd is"):
        assert_exact(model, RandomWalk(heat=0.7), seed=1)


@pytest.mark.parametrize("kind", ["beta-binomial", "gamma-Poisson", "known variance"])
@settings(max_examples=EXAMPLES)
@given(data=st.data())
def test_marginal_likelihood_obeys_bayes_rule(kind, data):
    model = data.draw(MODELS[kind])
    ((name, exact),) = model.exact_posterior().items()
    at = {name: exact.ppf(0.3)}
    joint = model.log_prior(at) + model.log_likelihood(at).sum()
    assert model.log_marginal_likelihood() == pytest.approx(joint - exact.logpdf(at[name]), rel=1e-8, abs=1e-8)


@settings(max_examples=EXAMPLES)
@given(regressions())
def test_the_marginal_of_a_regression_is_multivariate_t(model):
    spread = (np.eye(len(model.y)) + model.X @ model.X.T / model.prior_count) * model.prior_scale / model.prior_shape
    exact = stats.multivariate_t(model.X.sum(axis=1) * model.prior_mean, spread, df=2 * float(model.prior_shape))
    assert model.log_marginal_likelihood() == pytest.approx(exact.logpdf(model.y), rel=1e-8)


def test_the_other_marginal_likelihoods():
    model = mk.DirichletMultinomial(counts=[4, 0, 2], concentration=[1, 2, 0.5])
    assert model.log_marginal_likelihood() == pytest.approx(
        stats.dirichlet_multinomial([1, 2, 0.5], 6).logpmf([4, 0, 2])
    )
    model = mk.NormalUnknownVariance(y=[0.5, 2.0], prior_mean=0, prior_count=2, prior_shape=3, prior_scale=2)

    def given_variance(v):
        return np.exp(mk.NormalKnownVariance([0.5, 2.0], v**0.5, 0, (v / 2) ** 0.5).log_marginal_likelihood())

    exact = integrate.quad(lambda v: given_variance(v) * 2**3 / special.gamma(3) * v**-4 * np.exp(-2 / v), 0, np.inf)[0]
    assert model.log_marginal_likelihood() == pytest.approx(np.log(exact))


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: mk.BetaBinomial(successes=11, trials=10), "successes"),
        (lambda: mk.GammaPoisson(counts=[1, 2], exposure=[1, 2, 3]), "exposure"),
        (lambda: mk.GammaPoisson(counts=[1, np.nan]), "counts"),
        (lambda: mk.GammaPoisson(counts=[1]).with_priors({"rate": 2}), "prior_rate"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
