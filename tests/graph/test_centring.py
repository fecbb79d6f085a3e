"""Recentred coordinates leave the posterior as it is, and take the funnel out of it."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from mcmckit.graph.centring import effects_among
from mcmckit.graph.scores import scores_among
from tests.harness import assert_moments

SCORES, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
PLACES = np.linspace(0, 6, 12)
SQUARES = (PLACES[:, None] - PLACES) ** 2
Y = np.random.default_rng(0).normal(np.sin(PLACES), 0.5)


def on_grid(covariance, y, *priors):
    """The posterior means and sds of the logs of some scales, for y ~ Normal(0, covariance(scales))."""
    logs = np.stack(np.meshgrid(*[np.linspace(-12, 6, 600 // len(priors) ** 2)] * len(priors)), -1).reshape(
        -1, len(priors)
    )
    matrices = np.array([covariance(*scales) for scales in np.exp(logs)])
    heights = -0.5 * (np.linalg.slogdet(matrices)[1] + np.linalg.solve(matrices, y[:, None])[..., 0] @ y)
    heights += sum(prior.logpdf(np.exp(log)) + log for prior, log in zip(priors, logs.T))
    weights = np.exp(heights - heights.max())
    mean = np.average(logs, axis=0, weights=weights)
    return mean, np.sqrt(np.average((logs - mean) ** 2, axis=0, weights=weights))


def check(graph, names, exact, sampler=None):
    post = mk.sample(graph, sampler, draws=2000, seed=1)
    assert not post.problems()
    assert_moments(np.log(np.stack([post[name] for name in names], -1)), *exact)


def schools(form, unit=1.0):
    g = mk.Graph()
    mu, tau = g.param("mu", mk.Normal(mean=0, sd=5 * unit)), g.param("tau", mk.HalfCauchy(scale=5 * unit))
    if form == "centred":
        theta = g.param("theta", mk.Normal(mean=mu, sd=tau), shape=8)
    elif form == "one by one":
        theta = mk.stack([g.param(f"theta{k}", mk.Normal(mean=mu, sd=tau)) for k in range(8)])
    else:
        theta = mu + tau * g.param("z", mk.Normal(mean=0, sd=1), shape=8)
    g.observe("y", mk.Normal(mean=theta, sd=unit * ERRORS), unit * SCORES)
    return g


@pytest.mark.parametrize("form, unit", [("centred", 1), ("centred", 1e-9), ("one by one", 1), ("non-centred", 1)])
def test_eight_schools(form, unit):
    mean, sd = on_grid(lambda tau: 25 + np.diag(tau**2 + ERRORS**2), SCORES, stats.halfcauchy(scale=5))
    check(schools(form, unit), ["tau"], (mean + np.log(unit), sd))


@pytest.mark.parametrize("form", ["sd * z", "z[group] * sd", "z / sqrt(precision)", "sd * (design @ z)"])
def test_scores_that_the_data_pin_down_are_recentred(form):
    means, group = np.random.default_rng(3).normal(0, 2, 12), np.repeat(np.arange(12), 4)
    y = means[group] + np.tile([-0.1, 0.1], 24)
    g = mk.Graph()
    z = g.param("z", mk.Normal(mean=0, sd=1), shape=12)
    if "precision" in form:
        sd = g.derive("sd", 1 / mk.sqrt(precision := g.param("precision", mk.Gamma(shape=0.5, rate=0.5))))
        effects = (z / mk.sqrt(precision))[group]
        prior = SimpleNamespace(logpdf=lambda sd: stats.halfnorm.logpdf(1 / sd) - 2 * np.log(sd))
    else:
        sd, prior = g.param("sd", mk.HalfNormal(sd=3)), stats.halfnorm(scale=3)
        effects = {"sd * z": (sd * z)[group], "z[group] * sd": z[group] * sd}.get(form, sd * (np.eye(12)[group] @ z))
    g.observe("y", mk.Normal(mean=g.param("mu", mk.Normal(mean=0, sd=5)) + effects, sd=0.1), y)
    assert [score.name for score in scores_among(g.unknowns.values(), g.terms)] == ["z"]
    check(g, ["sd"], on_grid(lambda sd: 25 + (sd**2 + 0.1**2 / 4) * np.eye(12), means, prior))


@pytest.mark.parametrize("use", [lambda z, sd, b: b * z, lambda z, sd, b: sd * z + z, lambda z, sd, b: sd * (z - b)])
def test_other_products_are_not_taken_for_scores(use):
    g = mk.Graph()
    z, b = g.param("z", mk.Normal(mean=0, sd=1), shape=8), g.param("b", mk.Normal(mean=0, sd=1))
    g.observe("y", mk.Normal(mean=use(z, g.param("sd", mk.HalfNormal(sd=1)), b), sd=ERRORS), SCORES)
    assert not scores_among(g.unknowns.values(), g.terms)


def test_scores_at_two_levels_are_recentred():
    animal, rng = np.repeat(np.arange(6), 4), np.random.default_rng(1)
    y = rng.normal(0, 0.7, 6)[animal] + rng.normal(0, 0.4, 24)
    g = mk.Graph()
    between, within = (g.param(name, mk.HalfNormal(sd=1)) for name in ("between", "within"))
    animals = g.param("mu", mk.Normal(mean=0, sd=5)) + between * g.param("a", mk.Normal(mean=0, sd=1), shape=6)
    g.observe("y", mk.Normal(mean=animals[animal] + within * g.param("b", mk.Normal(mean=0, sd=1), 24), sd=0.05), y)

    def covariance(between, within):
        return 25 + between**2 * (animal[:, None] == animal) + (within**2 + 0.05**2) * np.eye(24)

    check(g, ["between", "within"], on_grid(covariance, y, stats.halfnorm(), stats.halfnorm()))


def test_scores_with_heavy_tails_are_recentred():
    """The data give each effect almost exactly, so the scale's likelihood is that of Student's t."""
    y, logs = np.random.default_rng(1).standard_t(3, 12), np.linspace(-4, 3, 500)
    g = mk.Graph()
    effects = g.param("tau", mk.HalfNormal(sd=2)) * g.param("z", mk.StudentT(df=3, loc=0, scale=1), shape=12)
    g.observe("y", mk.Normal(mean=effects, sd=0.01), y)
    weights = stats.t.pdf(y[:, None], 3, 0, np.exp(logs)).prod(axis=0) * stats.halfnorm.pdf(np.exp(logs), 0, 2)
    check(g, ["tau"], moments_of(logs, weights * np.exp(logs)))


def moments_of(points, weights):
    mean = np.average(points, weights=weights)
    return mean, np.sqrt(np.average((points - mean) ** 2, weights=weights))


@pytest.mark.parametrize("kind", ["gamma", "beta"])
def test_rounding_at_a_huge_shape_makes_no_false_peak(kind):
    g, y = mk.Graph(), [6, 14, 10, 13, 12, 15, 12, 9]
    shape, mean = g.param("spread", mk.Uniform(lower=0, upper=1)) ** -2, g.param("mean", mk.Beta(alpha=1, beta=1))
    priors = {
        "gamma": mk.Gamma(shape=shape, rate=shape / mean),
        "beta": mk.Beta(alpha=shape * mean, beta=shape * (1 - mean)),
    }
    g.observe("y", mk.Poisson(rate=20 * g.param("x", priors[kind], shape=8)), y)
    for seed in range(10):
        with pytest.warns(mk.SamplingWarning):
            post = mk.sample(g, mk.NUTS(max_depth=3), draws=8, warmup=8, seed=seed)
        assert post.stats["lp"].max() < 0 and np.median(post["spread"]) > 1e-5


def test_a_tiny_group_sd_makes_no_false_plateau():
    density = schools("centred").density().recentred()
    position = density.encode({"mu": np.array([4.0]), "tau": np.array([1e-25]), "theta": np.full((1, 8), 4.0)})[0]
    moved = position + np.append([0, 0], np.ones(8))
    assert density.target()(position) - density.target()(moved) == pytest.approx(8 / 2)


def test_the_cure_can_be_turned_off():
    with pytest.warns(mk.SamplingWarning):
        post = mk.sample(schools("centred"), mk.NUTS(recentre=False, refine=False), seed=1)
    assert post.stats["diverging"].any()


def gaussian_process(matrix="covariance"):
    g = mk.Graph()
    height, length = g.param("height", mk.HalfNormal(sd=1)), g.param("length", mk.InverseGamma(shape=5, scale=5))
    covariance = height**2 * (mk.exp(-0.5 * SQUARES / length**2) + 1e-6 * np.eye(12))
    given = {"covariance": covariance, "cholesky": mk.cholesky(covariance), "precision": mk.inverse(covariance)}
    f = g.param("f", mk.MultivariateNormal(mean=np.zeros(12), **{matrix: given[matrix]}))
    g.observe("y", mk.Normal(mean=f, sd=0.5), Y)
    return g


def test_a_gaussian_process_with_learnt_scales():
    def covariance(height, length):
        return height**2 * (np.exp(-0.5 * SQUARES / length**2) + 1e-6 * np.eye(12)) + 0.25 * np.eye(12)

    check(
        gaussian_process(), ["height", "length"], on_grid(covariance, Y, stats.halfnorm(), stats.invgamma(5, scale=5))
    )


WALK = np.random.default_rng(1).normal(np.cumsum(np.random.default_rng(2).normal(0, 0.1, 60)), 1)


def random_walk():
    g = mk.Graph()
    sd, x = g.param("sd", mk.HalfNormal(sd=1)), g.param("x", mk.Flat(), shape=60)
    g.set_prior("x", mk.Normal(mean=mk.concatenate([0, x[:-1]]), sd=sd))
    g.observe("y", mk.Normal(mean=x, sd=1), WALK)
    return g


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Gibbs()], ids=["NUTS", "Gibbs"])
def test_a_latent_time_series(sampler):
    steps = np.minimum.outer(*[np.arange(1, 61)] * 2)
    check(random_walk(), ["sd"], on_grid(lambda sd: sd**2 * steps + np.eye(60), WALK, stats.halfnorm()), sampler)


def walks_in_columns():
    g = mk.Graph()
    sd, x = g.param("sd", mk.HalfNormal(sd=1)), g.param("x", mk.Flat(), shape=(20, 3))
    g.set_prior("x", mk.Normal(mean=mk.concatenate([np.zeros((1, 3)), x[:-1]]), sd=sd))
    g.observe("y", mk.Normal(mean=x, sd=1), WALK.reshape(20, 3))
    return g


def test_several_series_with_time_as_the_first_axis():
    steps = np.kron(np.minimum.outer(*[np.arange(1, 21)] * 2), np.eye(3))
    check(walks_in_columns(), ["sd"], on_grid(lambda sd: sd**2 * steps + np.eye(60), WALK, stats.halfnorm()))


def zero_sum(shape=8):
    g = mk.Graph()
    tau = g.param("tau", mk.HalfCauchy(scale=5), shape=np.zeros(shape).shape[:-1])
    g.observe("y", mk.Normal(mean=g.param("x", mk.ZeroSumNormal(sd=tau), shape).reshape(-1), sd=ERRORS), SCORES)
    return g


def test_effects_that_sum_to_zero():
    exact = on_grid(lambda tau: tau**2 * (np.eye(8) - 1 / 8) + np.diag(ERRORS**2), SCORES, stats.halfcauchy(scale=5))
    check(zero_sum(), ["tau"], exact)


SESSION = np.arange(96) // 4
NESTED = np.random.default_rng(3).normal(np.random.default_rng(4).normal(0, 1, 24)[SESSION], 0.3)


def nested():
    g = mk.Graph()
    animals = g.param("animals", mk.Normal(mean=0, sd=g.param("between", mk.HalfNormal(sd=1))), shape=8)
    sessions = g.param("sessions", mk.Normal(mean=0, sd=g.param("within", mk.HalfNormal(sd=1))), shape=24)
    level = g.param("level", mk.Normal(mean=0, sd=2))
    g.observe("y", mk.Normal(mean=level + animals[SESSION // 3] + sessions[SESSION], sd=0.3), NESTED)
    return g


def test_nested_effects():
    means, same_animal = NESTED.reshape(24, 4).mean(axis=1), np.kron(np.eye(8), np.ones((3, 3)))

    def covariance(between, within):
        return 4 + between**2 * same_animal + (within**2 + 0.3**2 / 4) * np.eye(24)

    check(nested(), ["between", "within"], on_grid(covariance, means, stats.halfnorm(), stats.halfnorm()))


def other_priors():
    g = mk.Graph()
    sd, size = g.param("sd", mk.HalfNormal(sd=1)), g.param("size", mk.Gamma(shape=2, rate=0.1))
    priors = [
        mk.StudentT(df=4, loc=0, scale=sd),
        mk.LogNormal(log_mean=0, log_sd=sd),
        mk.HalfNormal(sd=sd),
        mk.Gamma(shape=size, rate=size),
        mk.Beta(alpha=size, beta=2 * size),
        mk.Truncated(distribution=mk.Normal(mean=0, sd=sd), upper=0.5),
    ]
    for k, prior in enumerate(priors):
        g.observe(f"y{k}", mk.Normal(mean=g.param(f"x{k}", prior, shape=3), sd=0.5), Y[:3])
    return g


def correlated_effects():
    g = mk.Graph()
    sds, factor = (
        g.param("sds", mk.HalfNormal(sd=1), shape=2),
        g.param("factor", mk.LKJCholesky(size=2, concentration=2)),
    )
    u = g.param("u", mk.MultivariateNormal(mean=np.zeros(2), cholesky=sds[:, None] * factor), shape=(6, 2))
    g.observe("y", mk.Normal(mean=u.reshape(-1)[:10], sd=0.5), Y[:10])
    return g


@pytest.mark.parametrize(
    "build",
    [
        random_walk,
        walks_in_columns,
        nested,
        other_priors,
        correlated_effects,
        lambda: gaussian_process("precision"),
        lambda: zero_sum((2, 4)),
    ],
)
def test_the_new_coordinates_have_the_right_jacobian_and_inverse(build):
    plain = build().density()
    moved = plain.recentred()
    assert moved is not plain
    position = np.random.default_rng(0).normal(0, 0.3, plain.size)

    def to_plain(positions):
        return plain.positions_of(moved.values_at(positions))

    nudges = 1e-6 * np.eye(plain.size)
    jacobian = (to_plain(position + nudges) - to_plain(position - nudges)) / 2e-6
    expected = plain.target()(to_plain(position[None])[0]) + np.linalg.slogdet(jacobian)[1]
    assert moved.target()(position) == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(moved.positions_of(moved.values_at(position[None]))[0], position, atol=1e-6)


def test_what_is_left_alone():
    g = mk.Graph()
    sd = g.param("sd", mk.HalfNormal(sd=1))
    g.param("chosen", mk.Normal(mean=0, sd=sd), shape=3, scale=sd)
    g.param("fixed", mk.Normal(mean=sd, sd=1), shape=3)
    for name, mean in ("two_lags", lambda x: x[1:-1] + x[:-2]), ("curved", lambda x: mk.tanh(x[1:-1])):
        x = g.param(name, mk.Flat(), shape=5)
        g.set_prior(name, mk.Normal(mean=mk.concatenate([0, 0, mean(x)]), sd=sd))
    assert effects_among(g.unknowns.values()) == []
