import numpy as np
import pytest
from scipy import integrate, stats

import mcmckit as mk
from mcmckit.graph import supports
from mcmckit.graph.expression import Expr
from mcmckit.graph.program import Function
from tests.graph.checks import on_tape
from tests.harness import assert_moments, assert_within_error

SCALARS = [
    (mk.Normal, {"mean": 1.0, "sd": 2.0}, stats.norm(1, 2)),
    (mk.HalfNormal, {"sd": 2.0}, stats.halfnorm(scale=2)),
    (mk.StudentT, {"df": 3.5, "loc": 1.0, "scale": 2.0}, stats.t(3.5, 1, 2)),
    (mk.HalfStudentT, {"df": 1.0, "scale": 2.0}, stats.halfcauchy(scale=2)),
    (mk.Cauchy, {"loc": 1.0, "scale": 2.0}, stats.cauchy(1, 2)),
    (mk.HalfCauchy, {"scale": 2.0}, stats.halfcauchy(scale=2)),
    (mk.Laplace, {"loc": 1.0, "scale": 2.0}, stats.laplace(1, 2)),
    (mk.Logistic, {"loc": 1.0, "scale": 2.0}, stats.logistic(1, 2)),
    (mk.LogNormal, {"log_mean": 0.5, "log_sd": 0.7}, stats.lognorm(0.7, scale=np.exp(0.5))),
    (mk.Exponential, {"rate": 2.0}, stats.expon(scale=0.5)),
    (mk.Gamma, {"shape": 2.5, "rate": 2.0}, stats.gamma(2.5, scale=0.5)),
    (mk.InverseGamma, {"shape": 2.5, "scale": 2.0}, stats.invgamma(2.5, scale=2)),
    (mk.Weibull, {"shape": 1.5, "scale": 2.0}, stats.weibull_min(1.5, scale=2)),
    (mk.Pareto, {"shape": 1.5, "minimum": 2.0}, stats.pareto(1.5, scale=2)),
    (mk.Beta, {"alpha": 2.0, "beta": 3.5}, stats.beta(2, 3.5)),
    (mk.Uniform, {"lower": -1.0, "upper": 3.0}, stats.uniform(-1, 4)),
    (mk.Bernoulli, {"p": 0.3}, stats.bernoulli(0.3)),
    (mk.Bernoulli, {"logit": np.log(3)}, stats.bernoulli(0.75)),
    (mk.Binomial, {"n": 12, "p": 0.3}, stats.binom(12, 0.3)),
    (mk.Binomial, {"n": 12, "logit": np.log(3)}, stats.binom(12, 0.75)),
    (mk.BetaBinomialCounts, {"n": 12, "alpha": 2.0, "beta": 3.0}, stats.betabinom(12, 2, 3)),
    (mk.Poisson, {"rate": 4.5}, stats.poisson(4.5)),
    (mk.NegativeBinomial, {"mean": 6.0, "shape": 2.0}, stats.nbinom(2, 0.25)),
    (mk.Geometric, {"p": 0.2}, stats.geom(0.2, loc=-1)),
    (mk.DiscreteUniform, {"lower": 2, "upper": 9}, stats.randint(2, 10)),
]
TRUNCATABLE = [case for case in SCALARS if case[0] not in (mk.Bernoulli, mk.BetaBinomialCounts, mk.DiscreteUniform)]
QUANTILES = np.array([0.02, 0.2, 0.45, 0.7, 0.99])


def name_of(case):
    return case.__name__ if isinstance(case, type) else ""


def log_density(exact, x):
    return exact.logpmf(x) if hasattr(exact.dist, "pmf") else exact.logpdf(x)


def check(build, arguments, x, expected):
    """Elementwise and summed, with the data unknown and known, and with gradients in every real argument."""
    varied = [k for k, value in enumerate(arguments.values()) if isinstance(value, float | np.ndarray)]
    x_too = [] if build(**arguments).support.discrete else [len(arguments)]

    def built(values):
        return build(**dict(zip(arguments, values)))

    each = on_tape(lambda *a: built(a[:-1]).log_density(a[-1]), *arguments.values(), x, wrt=varied + x_too)
    np.testing.assert_allclose(each, expected, rtol=1e-9, atol=1e-12)
    total = on_tape(lambda *a: built(a).total(mk.constant(x)), *arguments.values(), wrt=varied)
    assert total == pytest.approx(np.sum(expected), rel=1e-9)
    np.testing.assert_allclose(build(**arguments).log_density(x).value, expected, rtol=1e-9, atol=1e-12)


def check_draws(distribution, cdf, points):
    draws = distribution.draw(np.random.default_rng(0), (20_000,))
    share = np.clip(cdf(points), 1e-4, 1 - 1e-4)
    assert_within_error((draws[:, None] <= points).mean(axis=0), np.sqrt(share * (1 - share) / len(draws)), share, 100)


@pytest.mark.parametrize("kind, arguments, exact", SCALARS, ids=name_of)
def test_scalar_distributions(kind, arguments, exact):
    x = exact.ppf(QUANTILES)
    check(kind, arguments, x, log_density(exact, x))
    check_draws(kind(**arguments), exact.cdf, x)
    outside = np.array(exact.support()) + np.array([-1, 1])
    assert (kind(**arguments).log_density(outside[np.isfinite(outside)]).value == -np.inf).all()


@pytest.mark.parametrize("kind, arguments, exact", TRUNCATABLE, ids=name_of)
@pytest.mark.parametrize("sides", ["lower", "upper", "lower upper"])
def test_truncation(kind, arguments, exact, sides):
    bounds = {side: exact.ppf({"lower": 0.2, "upper": 0.8}[side]) for side in sides.split()}
    below = exact.cdf(bounds.get("lower", -np.inf) - hasattr(exact.dist, "pmf"))
    mass = exact.cdf(bounds.get("upper", np.inf)) - below
    x = exact.ppf([0.3, 0.45, 0.7])

    def build(**values):
        return mk.Truncated(distribution=kind(**values), **bounds)

    check(build, arguments, x, log_density(exact, x) - np.log(mass))
    check_draws(build(**arguments), lambda x: (exact.cdf(x) - below) / mass, x)


@pytest.mark.parametrize("kind, arguments, exact", [c for c in SCALARS if np.isfinite(c[2].mean())], ids=name_of)
def test_means(kind, arguments, exact):
    assert kind(**arguments).expectation() == pytest.approx(exact.mean())


@pytest.mark.parametrize(
    "distribution, shape",
    [
        (mk.Categorical(p=[0.2, 0.1, 0.7]), ()),
        (mk.Mixture(weights=[0.3, 0.7], components=[mk.Poisson(rate=2), mk.Poisson(rate=9)]), ()),
        (mk.MultivariateNormal(mean=[1, -2], covariance=np.eye(2)), (2,)),
        (mk.Dirichlet(concentration=[1, 2, 5]), (3,)),
        (mk.Multinomial(n=7, p=[0.2, 0.1, 0.7]), (3,)),
    ],
    ids=lambda case: type(case).__name__,
)
def test_means_agree_with_draws(distribution, shape):
    draws = distribution.draw(np.random.default_rng(0), (20_000, *shape))
    assert_within_error(draws.mean(axis=0), stats.sem(draws), distribution.expectation())


def test_truncation_at_the_edge_of_the_support_and_far_in_the_tail():
    def from_zero(shape):
        return mk.Truncated(distribution=mk.Gamma(shape=shape, rate=1), lower=0, upper=2)

    check(from_zero, {"shape": 2.0}, np.array([1.0]), stats.gamma.logpdf(1, 2) - stats.gamma.logcdf(2, 2))
    for low, high in [(10, 11), (-11, -10)]:
        tail, exact = (
            mk.Truncated(distribution=mk.Normal(mean=0, sd=1), lower=low, upper=high),
            stats.truncnorm(low, high),
        )
        assert tail.log_density(low + 0.5).value == pytest.approx(exact.logpdf(low + 0.5))
        check_draws(tail, exact.cdf, exact.ppf(QUANTILES))


def test_rows_with_the_same_arguments_and_bounds_share_one_tail_probability():
    group, lower = np.arange(60) % 2, np.arange(60) % 3 + 1.0

    def build(rate):
        return mk.Truncated(distribution=mk.Poisson(rate=rate[group]), lower=lower)

    rate, x = np.array([2.0, 5.0]), np.full(60, 4.0)
    exact = stats.poisson(rate[group])
    check(build, {"rate": rate}, x, exact.logpmf(x) - exact.logsf(lower - 1))
    assert build(Expr((2,))).log_mass().arguments[0].size == 6


def test_mixtures_with_different_supports():
    def build(weight, mean, rate):
        components = [mk.Normal(mean=mean, sd=1), mk.Gamma(shape=2, rate=rate)]
        return mk.Mixture(weights=[weight, 1 - weight], components=components)

    arguments, x = {"weight": 0.3, "mean": -1.0, "rate": 2.0}, np.array([-2.0, 0.5, 3.0])
    normal, gamma = stats.norm(-1), stats.gamma(2, scale=0.5)
    check(build, arguments, x, np.log(0.3 * normal.pdf(x) + 0.7 * gamma.pdf(x)))
    check_draws(build(**arguments), lambda x: 0.3 * normal.cdf(x) + 0.7 * gamma.cdf(x), x)


ROOT = np.array([[1.2, 0, 0], [0.5, 0.8, 0], [-0.3, 0.4, 1.1]])
COVARIANCE, MEAN, POINTS = ROOT @ ROOT.T, np.array([1.0, -1, 0.5]), np.array([[0.3, 0.2, 0.5], [0.1, 0.6, 0.3]])


@pytest.mark.parametrize(
    "matrix",
    [
        lambda r: {"covariance": r @ r.T},
        lambda r: {"precision": mk.inverse(r @ r.T)},
        lambda r: {"cholesky": r * np.tri(3)},
    ],
)
def test_multivariate_normal(matrix):
    def build(mean, root):
        return mk.MultivariateNormal(mean=mean, **matrix(root))

    check(build, {"mean": MEAN, "root": ROOT}, POINTS, stats.multivariate_normal(MEAN, COVARIANCE).logpdf(POINTS))
    white = np.linalg.solve(ROOT, (build(MEAN, ROOT).draw(np.random.default_rng(0), (20_000, 3)) - MEAN).T)
    assert_within_error(white @ white.T / 20_000, np.sqrt((1 + np.eye(3)) / 20_000), np.eye(3))


@pytest.mark.parametrize(
    "name, matrix, cause",
    [("cholesky", ROOT.T, "lower triangular"), ("covariance", ROOT, "symmetric"), ("precision", ROOT.T, "symmetric")],
)
def test_a_matrix_of_the_wrong_form_is_never_read_by_half_when_it_depends_on_unknowns(name, matrix, cause):
    g = mk.Graph()
    size = g.param("size", mk.Exponential(rate=1))
    g.observe("y", mk.MultivariateNormal(mean=MEAN, **{name: size * matrix}), POINTS)
    assert (g.log_likelihood({"size": 1.0}) == -np.inf).all()
    assert cause in g.observations["y"].bad_argument({size: mk.constant(1.0)})
    with pytest.raises(ValueError, match=cause):
        g.simulate({"size": 1.0}, np.random.default_rng(0))


def test_a_correlation_factor_has_nothing_above_its_diagonal():
    assert mk.LKJCholesky(size=2, concentration=2).log_density([[1, 0.6], [0.6, 0.8]]).value == -np.inf


def test_arguments_are_copied():
    sd = np.ones(2)
    normal = mk.Normal(mean=0, sd=sd)
    sd[:] = 5
    np.testing.assert_allclose(normal.log_density(0.0).value, stats.norm.logpdf(0))


@pytest.mark.parametrize(
    "each, exact, chance",
    [
        (mk.Normal(mean=[2, 0], sd=[1, 0.1]), stats.norm([2, 0], [1, 0.1]), stats.norm.cdf(-2 / np.hypot(1, 0.1))),
        (mk.Exponential(rate=[3, 1, 2]), stats.expon(scale=[1 / 3, 1, 1 / 2]), 3 / 6 * 1 / 3),
        (mk.Cauchy(loc=np.zeros(5), scale=1), stats.cauchy(np.zeros(5)), 1 / 120),
        (mk.Uniform(lower=[0, 1], upper=[3, 2]), stats.uniform([0, 1], [3, 1]), 0.5),
        (
            mk.Truncated(distribution=mk.Normal(mean=0, sd=[1, 3]), lower=0),
            stats.halfnorm(scale=[1, 3]),
            np.arctan(3) * 2 / np.pi,
        ),
    ],
)
def test_ordered_elements_with_their_own_priors(each, exact, chance):
    g = mk.Graph()
    (length,) = g.param("x", mk.Ordered(distribution=each)).shape
    proposals = exact.rvs((400_000, length), random_state=1)
    rising = proposals[(np.diff(proposals) > 0).all(axis=1)]
    assert g.log_prior({"x": rising[0]}) == pytest.approx(exact.logpdf(rising[0]).sum() - np.log(chance), abs=2e-6)
    draws = g.draw_prior(np.random.default_rng(2), 20_000)["x"]
    assert (np.diff(draws) > 0).all()
    error = np.sqrt(0.21 * (1 / len(draws) + 1 / len(rising)))
    assert_within_error((draws < np.quantile(rising, 0.3, axis=0)).mean(axis=0), error, 0.3, 5)


def test_other_vectors_and_matrices():
    alpha, counts = np.array([0.5, 2, 3]), np.array([[1.0, 0, 4], [2, 2, 1]])
    value = on_tape(lambda a, x: mk.Dirichlet(concentration=a).log_density(mk.softmax(x)), alpha, np.log(POINTS))
    np.testing.assert_allclose(value, stats.dirichlet(alpha).logpdf(POINTS.T))
    logits = {"logits": np.log(POINTS[0])}
    check(
        lambda logits: mk.Multinomial(n=5, p=mk.softmax(logits)),
        logits,
        counts,
        stats.multinomial(5, POINTS[0]).logpmf(counts),
    )
    check(
        lambda logits: mk.Categorical(p=mk.softmax(logits)),
        {"logits": np.log(POINTS)},
        np.array([2.0, 1]),
        np.log([0.5, 0.6]),
    )
    check_draws(mk.Categorical(p=POINTS[0]), lambda x: np.array([0.3, 0.5]), np.array([0, 1]))
    value = on_tape(lambda df, r, x: mk.Wishart(df=df, scale=r @ r.T).log_density(x.T @ x), 4.5, ROOT, ROOT)
    assert value == pytest.approx(stats.wishart(4.5, COVARIANCE).logpdf(ROOT.T @ ROOT))
    centred = POINTS[0] - POINTS[0].mean()
    singular = stats.multivariate_normal(cov=4 * (np.eye(3) - 1 / 3), allow_singular=True)
    assert on_tape(lambda sd: mk.ZeroSumNormal(sd=sd).log_density(centred), 2.0) == pytest.approx(
        singular.logpdf(centred)
    )


def test_lkj_is_normalised():
    def matrix(a, b, c):
        return mk.stack([mk.stack([1, a, b]), mk.stack([a, 1, c]), mk.stack([b, c, 1])])

    # With concentration 1 it is uniform on the 3 × 3 correlation matrices, whose volume is π² / 2.
    uniform = on_tape(lambda eta, r: mk.LKJ(size=3, concentration=eta).log_density(matrix(*r)), 1.0, [0.3, -0.2, 0.5])
    assert uniform == pytest.approx(-np.log(np.pi**2 / 2))
    pair = mk.LKJ(size=2, concentration=2.5)
    assert integrate.quad(lambda r: np.exp(pair.log_density([[1, r], [r, 1]]).value), -1, 1)[0] == pytest.approx(1)


@pytest.mark.parametrize(
    "support, shape, coordinates",
    [
        (supports.Interval(1), (3,), lambda x: x),
        (supports.Interval(None, 1), (3,), lambda x: x),
        (supports.Interval(-1, [2, 3, 4]), (2, 3), lambda x: x),
        (supports.Increasing(supports.Interval()), (2, 3), lambda x: x),
        (supports.Increasing(supports.Interval(None, 2)), (3,), lambda x: x),
        (supports.Increasing(supports.Interval(0, 2)), (3,), lambda x: x),
        (supports.IncreasingWithin(supports.Interval([0, -1, 2], [4, 3, 5])), (2, 3), lambda x: x),
        (supports.IncreasingWithin(supports.Interval([0, -1, 2])), (3,), lambda x: x),
        (supports.SumToZero(), (2, 4), lambda x: x),
        (supports.Simplex(), (2, 4), lambda x: x[..., :-1]),
        (supports.CorrelationFactors(4), (4, 4), lambda x: x[np.tril_indices(4, -1)]),
        (supports.Correlations(4), (4, 4), lambda x: x[np.tril_indices(4, -1)]),
        (supports.PositiveDefinite(3), (3, 3), lambda x: x[np.tril_indices(3)]),
    ],
)
def test_each_map_lands_in_its_support_and_has_the_right_jacobian(support, shape, coordinates):
    free = Expr(support.free_shape(shape))
    value, log_jacobian = support.constrain(free)
    function = Function(
        [free], [coordinates(value).ravel(), log_jacobian, support.unconstrain(value), *support.conditions(value)]
    )
    point, steps = np.random.default_rng(0).normal(size=free.size), 1e-6 * np.eye(free.size)
    _, claimed, back, *conditions = function.on_rows(point[None])
    jacobian = (function.on_rows(point + steps)[0] - function.on_rows(point - steps)[0]) / 2e-6
    assert claimed[0] == pytest.approx(np.linalg.slogdet(jacobian @ jacobian.T)[1] / 2, abs=1e-6)
    np.testing.assert_allclose(back.ravel(), point)
    assert value.shape == shape and all(condition.all() for condition in conditions)


@pytest.mark.parametrize(
    "build, message",
    [
        (lambda: mk.Normal(mean=0, sd=-1), "sd must be positive"),
        (lambda: mk.Normal(mean=np.nan, sd=1), "mean must be finite"),
        (lambda: mk.Normal(mean="a", sd=1), "mean must be an array of numbers"),
        (lambda: mk.Normal(mean=[0, 1], sd=[1, 2, 3]), "broadcast"),
        (lambda: mk.Gamma(shape=2, rate=np.ma.masked_equal([1, 9], 9)), "Gamma's rate has 1 masked"),
        (lambda: mk.MultivariateNormal(mean=MEAN, cholesky=ROOT.T), "cholesky must be lower triangular"),
        (lambda: mk.MultivariateNormal(mean=MEAN, cholesky=-ROOT), "positive diagonal"),
        (lambda: mk.MultivariateNormal(mean=MEAN, precision=ROOT), "precision must be a symmetric"),
        (lambda: mk.Wishart(df=4, scale=1e-12 * ROOT), "scale must be a symmetric"),
        (lambda: mk.inverse(ROOT), "symmetric"),
        (lambda: mk.Ordered(distribution=mk.Normal(mean=[30, 0], sd=1)), "lowest to highest"),
        (lambda: mk.Ordered(distribution=mk.Uniform(lower=[2, 0], upper=[3, 1])), "lowest to highest"),
        (lambda: mk.Ordered(distribution=mk.Normal(mean=[0, 1], sd=Expr(()))), "only if the arguments are known"),
        (lambda: mk.Bernoulli(), "either p or logit"),
        (lambda: mk.Binomial(n=2.5, p=0.5), "whole number"),
        (lambda: mk.Categorical(p=[0.5, 0.6]), "sum to 1"),
        (lambda: mk.Uniform(lower=1, upper=0), "below"),
        (lambda: mk.MultivariateNormal(mean=[0, 0], covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: mk.Truncated(distribution=mk.Normal(mean=0, sd=1), lower=2, upper=1), "no probability"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_arguments_are_keyword_only():
    with pytest.raises(TypeError):
        mk.Normal(0, 1)


def test_sampling_an_ordered_vector_whose_elements_have_their_own_bounds():
    g = mk.Graph()
    g.param("x", mk.Ordered(distribution=mk.Uniform(lower=[0, 1], upper=[3, 2])))
    draws = mk.sample(g, seed=1, threads=1)["x"]
    # The upper element has the density 2x / 3 on (1, 2), and the lower is uniform beneath it.
    assert_moments(draws[..., 1], 14 / 9, np.sqrt(5 / 2 - (14 / 9) ** 2), comparisons=2)
    assert_moments(draws[..., 0], 7 / 9, np.sqrt(5 / 6 - (7 / 9) ** 2), comparisons=2)


@pytest.mark.parametrize(("lower", "upper", "values"), [(0.5, 3, [1, 2, 3]), (-3.5, -1.5, [-3, -2]), (1, 2.5, [1, 2])])
def test_a_discrete_uniform_takes_the_whole_numbers_between_fractional_bounds(lower, upper, values):
    prior = mk.DiscreteUniform(lower=lower, upper=upper)
    assert np.exp(prior.log_density(values).value) == pytest.approx(1 / len(values))
    assert np.unique(prior.draw(np.random.default_rng(0), (200,))).tolist() == values
