import numpy as np
import pytest
from scipy import integrate, special, stats

import mcmckit as mk
from examples.benchmarks import posteriordb
from mcmckit.graph.coordinates import Rerouted, SoftlyPositive
from mcmckit.interface.conditionals import Nested
from mcmckit.samplers.slicing import Slice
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
        (
            mk.Normal(mean=0, sd=1),
            lambda x: mk.Normal(mean=x + mk.constant([0, 1])[mk.where(x > 0, 1, 0)], sd=1),
            "slice",
        ),
        (mk.Gamma(shape=2, rate=1), lambda x: mk.Normal(mean=0, sd=(1 + x) ** -0.5), "NUTS"),
        (mk.Gamma(shape=2, rate=1), lambda x: mk.Uniform(lower=-x, upper=x), "slice"),
    ],
)
def test_only_conjugate_forms_are_drawn_exactly(prior, likelihood, method):
    g = one_parameter(prior, likelihood)
    assert mk.Gibbs().explain(g).startswith(f"x: {method}")
    if method.startswith("exact"):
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
    g.observe("y", mk.Poisson(rate=rates[mk.where(times >= change, 1, 0)]), counts)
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
        tapes = [step.move.stepper.target.tape if hasattr(step, "move") else step.conditional.tape for step in steps]
        return len(steps), sum(tape.instructions[:, 1].sum() for tape in tapes)

    (few_steps, little), (many_steps, much) = work(200), work(20_000)
    assert few_steps == many_steps == 3 and much <= 100 * little


def test_an_improper_conditional_is_an_error():
    with pytest.raises(ValueError, match="improper"):
        mk.sample(one_parameter(mk.Flat(lower=0), lambda x: mk.Normal(mean=0, sd=x), [1.0]), mk.Gibbs(), seed=1)


def moments_of(log_density, lower, upper):
    x = np.linspace(lower, upper, 200_001)[1:-1]
    weights = special.softmax(log_density(x))
    return weights @ x, np.sqrt(weights @ x**2 - (weights @ x) ** 2)


def test_a_normal_truncated_far_in_its_tail():
    g = one_parameter(
        mk.Truncated(distribution=mk.Normal(mean=1, sd=2**0.5), lower=10), lambda x: mk.Normal(mean=x, sd=2**0.5), [-1]
    )
    assert mk.Gibbs().explain(g).startswith("x: truncated normal")
    assert_distribution(mk.sample(g, mk.Gibbs(), seed=1)["x"], stats.truncnorm(10, np.inf))


@pytest.mark.parametrize(
    "lower, upper, likelihood, data, log_likelihood, family",
    [
        (-1, 0.5, lambda x: mk.Normal(mean=x, sd=1), Y, lambda x: stats.norm.logpdf(Y[:, None], x).sum(0), "normal"),
        (0, 2, lambda x: mk.Normal(mean=0, sd=x), Y, lambda x: stats.norm.logpdf(Y[:, None], 0, x).sum(0), "gamma"),
        (0, 9, lambda x: mk.Normal(mean=0, sd=x), [1], lambda x: stats.norm.logpdf(1, 0, x), "gamma"),
        (20, 30, lambda x: mk.Poisson(rate=x), [3], lambda x: stats.poisson.logpmf(3, x), "gamma"),
        (0.2, 0.4, lambda x: mk.Binomial(n=9, p=x), [3], lambda x: stats.binom.logpmf(3, 9, x), "beta"),
        (0.9, 1, lambda x: mk.Binomial(n=40, p=x), [3], lambda x: stats.binom.logpmf(3, 40, x), "beta"),
    ],
)
def test_truncated_conjugate_draws(lower, upper, likelihood, data, log_likelihood, family):
    g = one_parameter(mk.Uniform(lower=lower, upper=upper), likelihood, data)
    assert mk.Gibbs().explain(g).startswith(f"x: truncated {family}")
    assert_moments(mk.sample(g, mk.Gibbs(), seed=1)["x"], *moments_of(log_likelihood, lower, upper), comparisons=6)


@pytest.mark.parametrize(
    "lower, likelihood", [(-1, lambda x: mk.Normal(mean=x, sd=1)), (0, lambda x: mk.Poisson(rate=x))]
)
def test_a_bounded_element_that_no_data_reach_keeps_its_prior(lower, likelihood):
    g = mk.Graph()
    g.observe("y", likelihood(g.param("x", mk.Uniform(lower=lower, upper=3), 2)[0]), [1, 2])
    assert mk.Gibbs().explain(g).startswith("x: truncated")
    assert_distribution(mk.sample(g, mk.Gibbs(), seed=1)["x"][..., 1], stats.uniform(lower, 3 - lower))


def test_a_wishart_precision_is_drawn_exactly():
    y, scale = np.random.default_rng(0).normal(size=(6, 3)), np.eye(3) + 0.5
    g = one_parameter(mk.Wishart(df=4, scale=scale), lambda x: mk.MultivariateNormal(mean=np.ones(3), precision=x), y)
    assert mk.Gibbs().explain(g).startswith("x: exact Wishart")
    exact = stats.wishart(10, np.linalg.inv(np.linalg.inv(scale) + (y - 1).T @ (y - 1)))
    assert_moments(mk.sample(g, mk.Gibbs(), seed=1)["x"], exact.mean(), np.sqrt(exact.var()))


def test_each_vector_of_a_plate_is_drawn_jointly():
    design, covariance = np.array([[1, 10.0], [1, 11], [1, 12]]), np.array([[9, 1.0], [1, 4]])
    y, g = np.random.default_rng(0).normal(size=(30, 3)), mk.Graph()
    b = g.param("b", mk.MultivariateNormal(mean=np.zeros(2), covariance=covariance), (30, 2))
    g.observe("y", mk.Normal(mean=b @ design.T, sd=1), y)
    assert mk.Gibbs().explain(g).startswith("b: exact joint normal draw for each vector")
    exact, draws = np.linalg.inv(np.linalg.inv(covariance) + design.T @ design), mk.sample(g, mk.Gibbs(), seed=1)["b"]
    assert_moments(draws, y @ design @ exact, np.sqrt(np.diag(exact)))
    assert mk.ess(draws).min() > 0.7 * 10_000


@pytest.mark.parametrize("nested", [True, False])
def test_slice_sampling_can_be_chosen(nested):
    g = mk.Graph()
    g.observe("y", mk.Poisson(rate=mk.exp(g.param("x", mk.Flat(), 2))), [3, 20])
    post = mk.sample(g, mk.Gibbs(rest=Slice()) if nested else Slice(), seed=1)
    assert_distribution(np.exp(post["x"]), stats.gamma([3, 20]))


def test_the_larger_of_two_unknowns_is_no_jump():
    g = mk.Graph()
    x = g.param("x", mk.Normal(mean=0, sd=1), 2)
    g.observe("y", mk.Normal(mean=np.maximum(x[0], x[1]), sd=1), Y)
    assert mk.Gibbs().explain(g).startswith("x: NUTS")


def test_a_step_in_the_density_is_crossed():
    g = one_parameter(mk.Normal(mean=0, sd=1), lambda x: mk.Normal(mean=mk.where(x > 0.5, 1.0, 0.0), sd=1))
    exact = moments_of(lambda x: stats.norm.logpdf(x) + stats.norm.logpdf(Y[:, None], x > 0.5).sum(0), -9, 9)
    assert_moments(mk.sample(g, mk.Gibbs(), seed=1)["x"], *exact)


@pytest.mark.parametrize("sd", [3.0, 0.05])
@pytest.mark.parametrize("conjugate", [True, False])
def test_random_effects_have_no_funnel_whether_the_data_are_weak_or_strong(sd, conjugate):
    g = mk.Graph()
    spread = g.param("spread", mk.Uniform(lower=0, upper=10) if conjugate else mk.HalfCauchy(scale=2))
    g.observe("y", mk.Normal(mean=g.param("effect", mk.Normal(mean=0, sd=spread), 5), sd=sd), Y)
    prior = stats.uniform(0, 10) if conjugate else stats.halfcauchy(0, 2)
    x = np.geomspace(1e-6, 1e3, 20_000)
    cdf = integrate.cumulative_trapezoid(
        prior.pdf(x) * stats.norm.pdf(Y[:, None], 0, np.hypot(x, sd)).prod(0), x, initial=0
    )
    post = mk.sample(g, mk.Gibbs(), seed=1)
    assert_moments(np.interp(post["spread"], x, cdf / cdf[-1]), 0.5, 12**-0.5, comparisons=4)
    assert mk.ess(post["spread"]) > 1000


def test_a_prediction_is_drawn_after_the_chain():
    g = one_parameter(mk.Normal(mean=0, sd=1), lambda x: mk.Normal(mean=x, sd=1))
    g.observe("z", mk.Normal(mean=g.unknowns["x"].value, sd=2), [np.nan], missing="impute")
    assert "z_missing: forward draw" in mk.Gibbs().explain(g)
    first, second = (mk.sample(g, mk.Gibbs(), seed=1, threads=threads)["z_missing"] for threads in (1, 2))
    assert_distribution(first, stats.norm(Y.sum() / 6, np.sqrt(4 + 1 / 6)))
    assert np.array_equal(first, second)


def test_a_start_is_found_for_each_of_many_constrained_elements():
    seen, g = np.random.default_rng(0).integers(1, 40, 200), mk.Graph()
    g.observe("seen", mk.Binomial(n=g.param("n", mk.Poisson(rate=4), 200), p=0.5), seen)
    assert_moments(mk.sample(g, seed=1, draws=500)["n"] - seen, 2, 2**0.5)


def test_a_lone_hyperparameter_is_slice_sampled():
    counts, g = np.array([1, 0, 7, 3]), mk.Graph()
    rates = g.param("rates", mk.Gamma(shape=g.param("shape", mk.Exponential(rate=1)), rate=1), 4)
    g.observe("y", mk.Poisson(rate=rates), counts)
    assert "shape: slice sampling" in mk.Gibbs().explain(g)
    exact = moments_of(lambda x: stats.nbinom.logpmf(counts[:, None], x, 0.5).sum(0) - x, 0, 30)
    assert_moments(mk.sample(g, mk.Gibbs(), seed=1)["shape"], *exact)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
@pytest.mark.parametrize("rest", [mk.NUTS(), Slice()])
@pytest.mark.parametrize(
    "prior, exact",
    [
        (lambda unit: mk.Logistic(loc=30 * unit, scale=unit), stats.logistic(30)),
        (lambda unit: mk.HalfCauchy(scale=unit), stats.halfcauchy()),
        (lambda unit: mk.Weibull(shape=3, scale=unit), stats.weibull_min(3)),
        (lambda unit: mk.Truncated(distribution=mk.Normal(mean=0, sd=unit), lower=0), stats.halfnorm()),
    ],
)
def test_a_fit_does_not_depend_on_units(prior, exact, rest, unit):
    g = one_parameter(prior(unit), lambda x: mk.Normal(mean=x, sd=1e9 * unit), [0.0])
    assert_distribution(mk.sample(g, mk.Gibbs(rest=rest), seed=1, threads=1)["x"] / unit, exact, comparisons=16)


@pytest.mark.parametrize("side", [1, -1])
def test_a_truncated_normal_reaches_its_bound_from_far_away(side):
    prior = mk.Truncated(distribution=mk.Normal(mean=0, sd=1), **{"lower" if side > 0 else "upper": 0})
    g = one_parameter(prior, lambda x: mk.Normal(mean=x, sd=1e-9), [-5e-9 * side])
    draws = mk.sample(g, mk.Gibbs(), seed=1, threads=1)["x"]
    assert_distribution(side * 1e9 * draws + 5, stats.truncnorm(5, np.inf), comparisons=2)


def test_a_regression_on_a_timestamp():
    rng, g = np.random.default_rng(0), mk.Graph()
    seconds = 1e4 * rng.normal(size=50)
    y, b = 1e-4 * seconds + rng.normal(size=50), g.param("b", mk.Flat(), 2)
    g.observe("y", mk.Normal(mean=b[0] + b[1] * (1.7e9 + seconds), sd=1), y)
    slope = mk.sample(g, mk.Gibbs(), seed=1, threads=1)["b"][..., 1]
    assert_moments(slope, np.polyfit(seconds, y, 1)[0], 1 / (seconds.std() * 50**0.5))


def moments_on_grid(points, log_weights):
    weights = special.softmax(log_weights)
    mean = np.sum(weights * points)
    return mean, np.sqrt(np.sum(weights * (points - mean) ** 2))


@pytest.mark.parametrize("init", [{}, {"knee": 0.0}])
def test_a_knee_moves_with_the_coefficients_beside_it(init):
    x = np.linspace(0, 1, 30)
    y = np.random.default_rng(0).normal(np.where(x < 0.5, 4, 6) * (x - 0.5), 0.03)
    g = mk.Graph()
    knee, slopes = g.param("knee", mk.Uniform(lower=0, upper=1)), g.param("slopes", mk.Normal(mean=0, sd=10), shape=2)
    level = g.param("level", mk.Normal(mean=0, sd=10))
    g.observe("y", mk.Normal(mean=level + slopes[mk.where(x < knee, 0, 1)] * (x - knee), sd=0.03), y)
    knees = np.linspace(0.3, 0.7, 400)
    designs = [np.column_stack([np.minimum(x - k, 0), np.maximum(x - k, 0), np.ones(30)]) for k in knees]
    heights = [stats.multivariate_normal.logpdf(y, None, 100 * X @ X.T + 0.03**2 * np.eye(30)) for X in designs]
    post = mk.sample(g, mk.Gibbs(), init=init, seed=1)
    assert mk.ess(post["knee"]) > 1000
    assert_moments(post["knee"], *moments_on_grid(knees, heights))


def test_beta_effects_stretch_with_their_concentration():
    hits, logs = np.random.default_rng(0).binomial(10, 0.5, 20), np.linspace(-3, 10, 500)
    g = mk.Graph()
    count = g.param("count", mk.LogNormal(log_mean=3, log_sd=1.5))
    g.observe("hits", mk.Binomial(n=10, p=g.param("p", mk.Beta(alpha=count, beta=count), shape=20)), hits)
    heights = stats.betabinom.logpmf(hits[:, None], 10, *[np.exp(logs)] * 2).sum(axis=0) + stats.norm.logpdf(
        logs, 3, 1.5
    )
    draws = np.log(mk.sample(g, mk.Gibbs(), seed=1)["count"])
    assert mk.ess(draws) > 2000
    assert_moments(draws, *moments_on_grid(logs, heights))


def test_scores_that_the_data_pin_down_are_recentred():
    counts, logs = np.random.default_rng(0).poisson(1e5 * np.exp(np.linspace(-1, 1, 12))), np.linspace(-3, 2, 500)
    g = mk.Graph()
    effects = g.param("sd", mk.HalfNormal(sd=1)) * g.param("z", mk.Normal(mean=0, sd=1), shape=12)
    g.observe("counts", mk.Poisson(rate=1e5 * mk.exp(effects)), counts)
    # Such large counts give each effect almost exactly.
    heights = stats.norm.logpdf(np.log(counts / 1e5)[:, None], 0, np.exp(logs)).sum(axis=0)
    draws = np.log(mk.sample(g, mk.Gibbs(), seed=1)["sd"])
    assert mk.ess(draws) > 2000
    assert_moments(draws, *moments_on_grid(logs, heights + stats.halfnorm.logpdf(np.exp(logs)) + logs))


def test_a_start_is_found_where_the_map_onto_a_support_needs_another_unknown():
    g = mk.Graph()
    route = SoftlyPositive(g.param("knee", mk.LogNormal(log_mean=0, log_sd=0.3)))
    g.observe(
        "y", mk.Poisson(rate=g.param("rate", Rerouted(distribution=mk.Gamma(shape=2, rate=1), route=route))), [4, 7]
    )
    g.observe("z", mk.Normal(mean=route.knee, sd=1), 1.0)
    assert_distribution(mk.sample(g, mk.Gibbs(), seed=1)["rate"], stats.gamma(13, scale=1 / 3))
