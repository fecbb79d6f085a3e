import numpy as np
import pytest
from scipy import special, stats

import mcmckit as mk
from examples.benchmarks import posteriordb
from mcmckit.interface.conditionals import Nested
from tests.harness import assert_distribution, assert_moments, assert_same_posterior

Y = np.array([0.3, -1.2, 2.5, 0.8, 1.1])


def one_parameter(prior, likelihood, data=Y):
    g = mk.Graph()
    g.observe("y", likelihood(g.param("x", prior)), data)
    return g


@pytest.mark.parametrize(
    "prior, likelihood, method",
    [
        (mk.Normal(mean=0, sd=1), lambda x: mk.Normal(mean=2 + x * Y, sd=3), "exact normal"),
        (mk.Gamma(shape=2, rate=1), lambda x: mk.Normal(mean=0, sd=x**-0.5), "exact gamma"),
        (mk.InverseGamma(shape=2, scale=1), lambda x: mk.Normal(mean=0, sd=mk.sqrt(3 * x)), "exact gamma"),
        (mk.Flat(lower=0), lambda x: mk.Normal(mean=0, sd=x), "exact gamma"),
        (mk.Normal(mean=0, sd=1), lambda x: mk.Normal(mean=x, sd=mk.exp(x)), "NUTS"),
        (mk.Normal(mean=0, sd=1), lambda x: mk.Normal(mean=x * x, sd=1), "NUTS"),
        (mk.Normal(mean=0, sd=1), lambda x: mk.Normal(mean=x + mk.constant([0, 1])[x > 0], sd=1), "NUTS"),
        (mk.Gamma(shape=2, rate=1), lambda x: mk.Normal(mean=0, sd=(1 + x) ** -0.5), "NUTS"),
        (mk.Gamma(shape=2, rate=1), lambda x: mk.Uniform(lower=-x, upper=x), "NUTS"),
    ],
)
def test_only_conjugate_forms_are_drawn_exactly(prior, likelihood, method):
    g = one_parameter(prior, likelihood)
    assert mk.Gibbs().explain(g).startswith(f"x: {method}")
    if method != "NUTS":
        assert_same_posterior(np.arctan(mk.sample(g, mk.Gibbs(), seed=1)["x"]), np.arctan(mk.sample(g, seed=2)["x"]), 4)


def test_a_gamma_that_must_also_be_a_probability_is_not_conjugate():
    g = one_parameter(mk.Gamma(shape=2, rate=1), lambda x: mk.Bernoulli(p=x), [1, 1])
    assert mk.Gibbs().explain(g).startswith("x: NUTS")


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_exact_steps_hold_at_any_scale(unit):
    model = mk.NormalUnknownVariance(
        y=unit * (Y + 1000), prior_mean=1000 * unit, prior_count=1, prior_shape=2, prior_scale=unit**2
    )
    post = mk.sample(model, mk.Gibbs(), seed=1)
    for name, exact in model.exact_posterior().items():
        assert_distribution(post[name], exact, comparisons=6)


def test_a_long_random_walk_is_drawn_in_two_colours():
    g, length = mk.Graph(), 60
    x = g.param("x", mk.Flat(), shape=length)
    g.set_prior("x", mk.Normal(mean=mk.concatenate([0.0, x[:-1]]), sd=1))
    y = np.sin(np.arange(length))
    g.observe("y", mk.Normal(mean=x, sd=1), y)
    difference = np.eye(length) - np.eye(length, k=-1)
    covariance = np.linalg.inv(difference.T @ difference + np.eye(length))
    assert len(g.conditionals().start(Nested({}, mk.NUTS()), np.random.default_rng(0), {})[1]) == 2
    assert_moments(mk.sample(g, mk.Gibbs(), seed=1)["x"], covariance @ y, np.sqrt(np.diag(covariance)))


def test_a_change_point_is_enumerated():
    counts, times = np.array([1, 0, 2, 1, 4, 3, 6, 5]), np.arange(8)
    g = mk.Graph()
    change, rates = (
        g.param("change", mk.DiscreteUniform(lower=1, upper=7)),
        g.param("rates", mk.Gamma(shape=2, rate=1), 2),
    )
    g.observe("y", mk.Poisson(rate=rates[times >= change]), counts)
    halves = [[mk.GammaPoisson(part, 1, 2, 1) for part in np.split(counts, [k])] for k in range(1, 8)]
    weights = special.softmax([sum(half.log_marginal_likelihood() for half in pair) for pair in halves])
    exact = stats.rv_discrete(values=(range(1, 8), weights))
    draws = mk.sample(g, seed=1)["change"]
    assert draws.dtype.kind == "i"
    assert_moments(draws, exact.mean(), exact.std())


def test_an_unbounded_count_is_slice_sampled():
    post = mk.sample(one_parameter(mk.Poisson(rate=30), lambda n: mk.Binomial(n=n, p=0.4), [9]), seed=1)
    assert_moments(post["x"], 9 + 18, 18**0.5)


def test_a_sweep_over_labels_costs_in_proportion_to_the_points():
    def work(points):
        g = posteriordb.low_dim_gauss_mix({"y": np.random.default_rng(0).normal(size=points)}, labels=True)
        _, steps = g.conditionals().start(Nested({}, mk.NUTS()), np.random.default_rng(0), {})
        tapes = [step.move.target.tape if hasattr(step, "move") else step.conditional.tape for step in steps]
        return len(steps), sum(tape.instructions[:, 1].sum() for tape in tapes)

    (few_steps, little), (many_steps, much) = work(200), work(20_000)
    assert few_steps == many_steps == 3 and much <= 100 * little


def test_an_improper_conditional_is_an_error():
    with pytest.raises(ValueError, match="improper"):
        mk.sample(one_parameter(mk.Flat(lower=0), lambda x: mk.Normal(mean=0, sd=x), [1.0]), mk.Gibbs(), seed=1)
