import pickle

import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from examples.benchmarks import posteriordb
from tests.harness import assert_distribution, assert_moments, assert_same_posterior

Y = np.array([0.3, -1.2, 2.5, 0.8, 1.1])


def normal_model(y=Y, **options):
    g = mk.Graph()
    g.observe("y", mk.Normal(mean=g.param("mu", mk.Normal(mean=0, sd=1)), sd=1), y, **options)
    return g


def assert_matches_reference(post, reference):
    for label, summary in reference.items():
        name, _, index = label.rstrip("]").partition("[")
        draws = post[name][..., int(index) - 1] if index else post[name]
        assert_moments(draws, summary["mean"], summary["sd"], reference_draws=10_000, comparisons=len(reference))


@pytest.mark.parametrize("name", posteriordb.MODELS)
def test_posteriordb(data, name):
    values, reference = posteriordb.read(data, name)
    assert_matches_reference(mk.sample(posteriordb.MODELS[name](values), seed=1), reference)


def test_posteriordb_mixture_with_labels(data):
    values, reference = posteriordb.read(data, "low_dim_gauss_mix")
    assert_matches_reference(mk.sample(posteriordb.low_dim_gauss_mix(values, labels=True), seed=1), reference)


@pytest.mark.parametrize(
    "prior, shape",
    [
        (mk.Ordered(distribution=mk.Gamma(shape=3, rate=1)), 3),
        (mk.Dirichlet(concentration=[0.7, 2, 5]), (2, 3)),
        (mk.ZeroSumNormal(sd=2), 4),
        (mk.LKJ(size=4, concentration=2), None),
        (mk.LKJCholesky(size=3, concentration=1), None),
        (mk.Wishart(df=6, scale=[[2, 0.5], [0.5, 1]]), None),
    ],
    ids=str,
)
def test_sampling_a_constrained_prior_agrees_with_direct_draws(prior, shape):
    g = mk.Graph()
    g.param("x", prior, shape)
    direct = g.draw_prior(np.random.default_rng(0), 20_000)["x"][None]
    varies = direct.std(axis=(0, 1)) > 1e-9
    assert_same_posterior(mk.sample(g, draws=2500, seed=1)["x"][..., varies], direct[..., varies], comparisons=6)


@pytest.mark.parametrize(
    "sampler", [mk.NUTS(), mk.Gibbs(blocks={"inner": mk.Metropolis(), "outer": mk.NUTS()})], ids=["NUTS", "Gibbs"]
)
def test_bounds_that_depend_on_another_parameter(sampler):
    g = mk.Graph()
    g.param("inner", mk.Flat(lower=0, upper=g.param("outer", mk.Flat(lower=0, upper=1))))
    post = mk.sample(g, sampler, seed=1)
    assert_distribution(post["outer"], stats.beta(2, 1))
    assert_distribution(post["inner"], stats.beta(1, 2))


def test_offset_and_scale_cure_a_funnel_and_leave_the_model_alone():
    g = mk.Graph()
    sd = mk.exp(g.param("level", mk.Normal(mean=0, sd=1.5)))
    g.derive("z", (g.param("x", mk.Normal(mean=3, sd=sd), shape=9, offset=3, scale=sd) - 3) / sd)
    post = mk.sample(g, seed=1)
    assert not post.problems()
    assert_distribution(post["level"], stats.norm(0, 1.5))
    assert_distribution(post["z"], stats.norm())


@pytest.mark.parametrize("masked", [False, True])
def test_missing_data_become_unknowns(masked):
    gappy = np.insert(Y, [0, 3], np.nan)
    post = mk.sample(
        normal_model(np.ma.masked_invalid(gappy)) if masked else normal_model(gappy, missing="impute"), seed=1
    )
    assert_distribution(post["mu"], stats.norm(Y.sum() / 6, 6**-0.5))
    assert_distribution(post["y_missing"], stats.norm(Y.sum() / 6, (7 / 6) ** 0.5))
    assert post.model.count == 5 and post["y_missing"].shape[2:] == (2,)


def test_a_model_can_be_rebuilt_and_pickled():
    g, at = normal_model(), {"mu": 0.4}
    each = stats.norm.logpdf(Y, 0.4)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(g)).log_likelihood(at), each)
    np.testing.assert_allclose(g.subset([4, 1]).log_likelihood(at), each[[1, 4]])
    np.testing.assert_allclose(g.with_data({"y": -Y}).log_likelihood(at), stats.norm.logpdf(-Y, 0.4))
    assert g.with_priors({"mu": mk.Exponential(rate=1)}).log_prior(at) == pytest.approx(-0.4)
    assert g.log_prior(at) == pytest.approx(stats.norm.logpdf(0.4))
    simulated = g.simulate_many({"mu": np.full(4000, 0.4)}, np.random.default_rng(0))["y"]
    assert_distribution(simulated[None], stats.norm(0.4))


def test_a_deep_graph_pickles():
    g = mk.Graph()
    path = mk.scan(lambda x, u: mk.tanh(x + u), g.param("start", mk.Normal(mean=0, sd=1)), np.ones(2000))
    g.observe("y", mk.Normal(mean=path, sd=1), np.zeros(2000))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(g)).log_likelihood({"start": 0}), g.log_likelihood({"start": 0})
    )


def test_the_density_keeps_prior_and_likelihood_apart():
    g = mk.Graph()
    g.observe("y", mk.Normal(mean=0, sd=g.param("sd", mk.Exponential(rate=1))), Y)
    density = g.density()
    target, slope = density.target(tempered=True), np.zeros(1)
    target.temperature = 0.25
    value = target.log_density(density.encode({"sd": np.array([2.0])})[0], slope)
    assert target.log_prior == pytest.approx(-2 + np.log(2))
    assert target.log_likelihood == pytest.approx(stats.norm.logpdf(Y, 0, 2).sum())
    assert value == pytest.approx(target.log_prior + 0.25 * target.log_likelihood)
    assert slope[0] == pytest.approx(-1 + 0.25 * ((Y**2).sum() / 4 - 5))


def test_a_parameter_that_no_observation_depends_on_is_named():
    g = normal_model()
    g.param("forgotten", mk.HalfNormal(sd=1))
    with pytest.warns(mk.ModelWarning, match="depends on 'forgotten',"):
        mk.sample(g, seed=1)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda g: g.param("mu", mk.Flat()), "already in use"),
        (lambda g: g.param("a", mk.Normal), "needs a distribution"),
        (lambda g: g.param("a", mk.Flat(), shape=0), "shape of 'a'"),
        (lambda g: g.param("a", mk.ZeroSumNormal(sd=1)), "needs a shape"),
        (lambda g: g.observe("z", mk.Normal(mean=np.zeros((5, 1)), sd=1), Y), r"'z' has shape \(5,\)"),
        (lambda g: g.observe("z", mk.Normal(mean=0, sd=1), [1, np.nan]), r"'z'\[1\] is nan"),
        (lambda g: g.observe("z", mk.Normal(mean=0, sd=1), ["a"]), "array of numbers"),
        (lambda g: g.observe("z", mk.Normal(mean=0, sd=1), []), "empty"),
        (lambda g: g.observe("z", mk.Poisson(rate=1), [2.0, 1.7]), r"'z'\[1\] is 1.7"),
        (lambda g: (g.derive("d", normal_model().quantities["mu"]), mk.sample(g)), "another Graph"),
        (lambda g: mk.sample(mk.Graph()), "no parameters"),
    ],
)
def test_mistakes_name_their_cause(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(normal_model())


def test_a_long_likelihood_in_blocks_has_the_same_density_and_gradient():
    rng, rows = np.random.default_rng(0), 5000
    group, x, y = np.arange(rows) // 25, rng.normal(size=(rows, 2)), rng.poisson(2, rows)
    g = mk.Graph()
    effects, b = g.param("effects", mk.Flat(), 200), g.param("b", mk.Flat(), 2)
    g.observe("y", mk.Poisson(rate=mk.exp(effects[group] + x @ b + mk.recurrence(0.5, b[0] * x[:, 1]))), y)
    target, at, slope = g.density().target(), rng.normal(0, 0.1, 202), np.zeros(202)
    value = target.log_density(at, slope)

    filtered = mk.recurrence(0.5, x[:, 1]).value
    rate = np.exp(at[group] + x @ at[200:] + at[200] * filtered)
    assert (target.tape.instructions[:, 1] == 1000).any() and value == pytest.approx(
        stats.poisson.logpmf(y, rate).sum()
    )
    np.testing.assert_allclose(
        slope, np.r_[np.bincount(group, y - rate), (y - rate) @ (x + np.c_[filtered, 0 * filtered])]
    )


def test_an_element_is_found_through_any_depth_of_concatenation():
    g = mk.Graph()
    x = first = g.param("x", mk.Normal(mean=0, sd=1), shape=3)
    for _ in range(1200):
        x = mk.concatenate([x, 0.5 * x[-1] + 1])
    assert x[1].arguments == (first,)
