import mpmath
import numpy as np
import pytest
from scipy import integrate, special, stats

import mcmckit as mk
from mcmckit.graph.expression import Expr
from mcmckit.graph.gradient import gradient
from mcmckit.graph.program import Function
from tests.graph.checks import on_tape
from tests.harness import assert_distribution, assert_within_error


def long_series(x, drift, boundary, start):
    """Feller's series for the lower bound, to 150 digits."""
    with mpmath.workdps(150):
        v, w = (-drift, 1 - mpmath.mpf(start)) if x > 0 else (drift, mpmath.mpf(start))
        u, pi = abs(x) / mpmath.mpf(boundary) ** 2, mpmath.pi
        waves = sum(k * mpmath.exp(-((k * pi) ** 2) * u / 2) * mpmath.sin(k * pi * w) for k in range(1, 260))
        return float(mpmath.log(pi * waves / boundary**2) - v * boundary * w - v**2 * abs(x) / 2)


@pytest.mark.parametrize("start", [1e-4, 0.3, 0.5, 0.999])
def test_the_wiener_density_equals_a_long_series(start):
    times = np.outer([-1, 1], [0.01, 0.1, 0.674, 0.676, 2, 60]).ravel()
    found = mk.Wiener(drift=0.8, boundary=1.5, start=start, delay=0.25).log_density(times + 0.25 * np.sign(times)).value
    assert found == pytest.approx([long_series(x, 0.8, 1.5, start) for x in times], rel=1e-10, abs=1e-10)


def test_a_varying_drift_equals_quadrature():
    times, nodes = np.array([-2, -0.4, 0.35, 1.5]), np.linspace(-9, 9, 361)[:, None]
    each = np.exp(mk.Wiener(drift=1 + 1.3 * nodes, boundary=2, start=0.4, delay=0.3).log_density(times).value)
    found = mk.Wiener(drift=1, boundary=2, start=0.4, delay=0.3, drift_sd=1.3).log_density(times).value
    assert np.exp(found) == pytest.approx(integrate.trapezoid(each * stats.norm.pdf(nodes), nodes, axis=0))


def test_the_wiener_density_has_gradients_for_all_its_arguments():
    def log_density(x, *values):
        return mk.Wiener(**dict(zip(["drift", "boundary", "start", "delay", "drift_sd"], values))).log_density(x)

    on_tape(log_density, [-3, -0.5, 0.35, 0.9, 4], 0.7, 1.4, 0.35, 0.3, 0.8)
    on_tape(log_density, [-3, 0.9], [0, -2], [1.4, 3], [0.5, 0.9], 0.1, 0.2)


def over_delays(times, width, **process):
    """The log density by quadrature in log time, where the shortest delay is 0."""
    nodes, weights = np.polynomial.legendre.leggauss(200)
    first = np.maximum(abs(times) - width, 1e-7)
    span = np.log(abs(times) / first)
    decisions = first * np.exp(span * (nodes[:, None] + 1) / 2)
    each = mk.Wiener(**process).log_density(np.sign(times) * decisions).value
    return special.logsumexp(each, axis=0, b=decisions * weights[:, None] * span / (2 * width))


@pytest.mark.parametrize("width", [1e-3, 0.1, 0.8])
@pytest.mark.parametrize("start", [0.01, 0.5, 0.9])
@pytest.mark.parametrize("drift", [0, 1e-9, -1.5, 25])
def test_a_varying_delay_equals_quadrature_far_into_both_tails(drift, start, width):
    # The series change at 0.07 × boundary², which is 0.1575.
    times = np.outer([-1, 1], [0.002, 0.03, 0.1, 0.157, 0.158, 0.2, 0.26, 0.9, 3, 60]).ravel()
    process = {"drift": drift, "boundary": 1.5, "start": start}
    found = mk.Wiener(**process, delay=width / 2, delay_range=width).log_density(times).value
    assert found == pytest.approx(over_delays(times, width, **process), rel=1e-9, abs=1e-8)


@pytest.mark.parametrize(("drift_sd", "width", "error"), [(1e-9, 0.2, 1e-9), (1, 0.3, 1e-5), (2, 0.2, 1e-4)])
def test_a_varying_delay_and_drift_equal_quadrature(drift_sd, width, error):
    times = np.outer([-1, 1], np.geomspace(0.003, 8, 20)).ravel()
    process = {"drift": np.array([-5, 0, 2]).repeat(40), "boundary": 1.5, "start": 0.4, "drift_sd": drift_sd}
    found = mk.Wiener(**process, delay=width / 2, delay_range=width).log_density(np.tile(times, 3)).value
    assert found == pytest.approx(over_delays(np.tile(times, 3), width, **process), abs=error)


@pytest.mark.parametrize("width", [0, 1e-300, 1e-12, 1e-7])
def test_a_vanishing_range_gives_the_fixed_delay_and_its_slope(width):
    times, delay, unknown = np.array([-9, -0.5, 0.32, 0.4575, 1]), Expr((), name="delay"), Expr((), name="width")
    results = []
    for delay_range in (0, unknown):
        each = mk.Wiener(drift=2, boundary=1.5, start=0.4, delay=delay, delay_range=delay_range).log_density(times)
        both = Function([delay, unknown], [each, *gradient(each.sum(), [delay])])
        results.append(np.hstack([part.ravel() for part in both.on_rows(np.array([[0.3, width]]))]))
    assert results[1] == pytest.approx(results[0], rel=1e-6)


@pytest.mark.parametrize("drift_sd", [0, 0.8])
def test_a_varying_delay_has_gradients_for_all_its_arguments(drift_sd):
    def log_density(x, *values):
        names = ["drift", "boundary", "start", "delay", "delay_range", "drift_sd"]
        return mk.Wiener(**dict(zip(names, values))).log_density(x)

    more, times = [drift_sd] * bool(drift_sd), [-3, -0.5, -0.25, 0.23, 0.35, 0.41, 0.45, 0.9, 4]
    for drift in (0, 0.7, -12):
        on_tape(log_density, times, drift, 1.4, 0.35, 0.3, 0.2, *more)
    # A time before the shortest delay must leave a mixture's gradient alone.
    on_tape(lambda *values: mk.logaddexp(log_density(*values), -3), [0.1, 0.5], 1, 1.4, 0.35, 0.3, 0.2, *more)


def test_no_delay_is_negative():
    wide, widest = (mk.Wiener(drift=1, boundary=1, delay=0.1, delay_range=width) for width in (5, 0.2))
    assert wide.log_density([0.05, -1]).value.tolist() == widest.log_density([0.05, -1]).value.tolist()
    np.testing.assert_equal(*(each.draw(np.random.default_rng(1), (50,)) for each in (wide, widest)))


@pytest.mark.parametrize(
    ("drift", "start", "drift_sd", "width"),
    [(0, 0.5, 0, 0), (1.5, 0.2, 0, 0), (-6, 0.9, 0, 0), (0.5, 0.6, 2, 0), (1.5, 0.2, 0, 0.3), (0.5, 0.6, 1, 0.2)],
)
def test_wiener_draws_follow_the_density(drift, start, drift_sd, width):
    wiener = mk.Wiener(drift=drift, boundary=1.3, start=start, delay=0.2, drift_sd=drift_sd, delay_range=width)
    grid = 0.2 - width / 2 + np.geomspace(1e-5, 20, 9000)
    grid = np.r_[-grid[::-1], grid]
    cumulative = integrate.cumulative_trapezoid(np.exp(wiener.log_density(grid).value), grid, initial=0)
    assert cumulative[-1] == pytest.approx(1, abs=1e-5)
    draws = wiener.draw(np.random.default_rng(1), (4, 10_000))
    assert_distribution(np.interp(draws, grid, cumulative), stats.uniform(), comparisons=6)


@pytest.mark.parametrize("concentration", [0, 1e-9, 0.7, 24.9, 25.1, 400, 1e12])
def test_the_von_mises_density(concentration):
    angles = 0.4 + np.array([-3, 0, 1e-6, 2.5, 5.5])
    with mpmath.workdps(50):
        scale = mpmath.log(2 * mpmath.pi * mpmath.besseli(0, concentration))
        exact = [float(concentration * mpmath.cos(mpmath.mpf(x) - 0.4) - scale) for x in angles]
    assert mk.VonMises(mean=0.4, concentration=concentration).log_density(angles).value == pytest.approx(
        exact, rel=1e-9
    )


def test_von_mises_gradients_priors_and_degrees():
    on_tape(lambda x, m, k: mk.VonMises(mean=m, concentration=k).log_density(x), [-3, 1, 6], 2, [0.01, 8, 90])
    g = mk.Graph()
    g.param("angle", mk.VonMises(mean=3, concentration=4))
    assert_distribution(mk.sample(g, seed=1)["angle"], stats.vonmises(4, 3))
    with pytest.raises(ValueError, match=r"\[1\] is 90"):
        g.observe("y", mk.VonMises(mean=0, concentration=1), [0, 90])


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Metropolis(), mk.SMC(), mk.Gibbs()], ids=lambda s: type(s).__name__)
def test_an_angle_crosses_the_far_side_of_its_prior(sampler):
    y, g = np.array([3.1, -3.05, 0.4]) + np.linspace(-1, 1, 9)[:, None], mk.Graph()
    angle = g.param("angle", mk.VonMises(mean=0, concentration=0.5), shape=3)
    g.observe("y", mk.VonMises(mean=angle, concentration=3), y)
    post, resultant = mk.sample(g, sampler, seed=1), 0.5 + 3 * np.exp(1j * y).sum(axis=0)
    for k, exact in enumerate(resultant):
        assert_distribution(post["angle"][..., k], stats.vonmises(abs(exact), np.angle(exact)))


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Gibbs()], ids=["NUTS", "Gibbs"])
def test_angles_about_an_unknown_direction(sampler):
    g = mk.Graph()
    centre = g.param("centre", mk.VonMises(mean=0, concentration=0))
    angle = g.param("angle", mk.VonMises(mean=centre, concentration=20), shape=3)
    g.observe("y", mk.VonMises(mean=angle[0], concentration=30), [3.1])
    assert_distribution(mk.sample(g, sampler, seed=1)["angle"][..., 0], stats.vonmises(30, 3.1))


def test_an_angle_keeps_its_range_if_a_whole_turn_matters():
    g = mk.Graph()
    g.observe("y", mk.Normal(mean=g.param("angle", mk.VonMises(mean=0, concentration=0)), sd=0.3), [3.0])
    assert_distribution(mk.sample(g, seed=1)["angle"], stats.truncnorm(-20, (np.pi - 3) / 0.3, 3, 0.3))


def test_calibration_ranks_an_angle_on_its_circle():
    g = mk.Graph()
    g.observe(
        "y", mk.VonMises(mean=g.param("angle", mk.VonMises(mean=0, concentration=0)), concentration=1), np.zeros(4)
    )
    assert mk.calibrate(g, simulations=300, chains=1, draws=200, warmup=100, seed=1).passed


def test_a_mean_direction_is_smooth_for_gibbs():
    g = mk.Graph()
    g.observe("y", mk.VonMises(mean=g.param("angle", mk.Normal(mean=0, sd=1)), concentration=3), [0.1, 0.5])
    assert "jumps" not in mk.Gibbs().explain(g)


@pytest.mark.parametrize(
    ("y", "limit"), [(np.float32(0.7), 0.7), (np.float32(0.1), 0.1), (0.1 * 3, 0.3), (0.3, 0.1 * 3)]
)
def test_a_value_that_is_rounded_from_its_limit_is_censored(y, limit):
    law = mk.Normal(mean=0, sd=1)
    assert mk.Censored(distribution=law, upper=limit).log_density([y]).value == pytest.approx(stats.norm.logsf(limit))
    assert mk.Censored(distribution=law, lower=limit).log_density([y]).value == pytest.approx(stats.norm.logcdf(limit))


def test_censored_values_have_the_mass_of_their_tails():
    upper, y, law = np.array([2, np.inf, 40, 2, 2]), np.array([2, 7, 40, -1, 0.5]), stats.norm(0.3, 1.2)
    exact = [law.logsf(2), law.logpdf(7), law.logsf(40), law.logcdf(-1), law.logpdf(0.5)]

    def log_density(mean, sd, x=y):
        return mk.Censored(distribution=mk.Normal(mean=mean, sd=sd), lower=-1, upper=upper).log_density(x)

    assert on_tape(log_density, 0.3, 1.2) == pytest.approx(exact)
    assert on_tape(log_density, 0.3, 1.2, y, wrt=[0, 1]) == pytest.approx(exact)
    assert log_density(0, 1, [2.1, 0, 0, -1.1, 0]).value[[0, 3]].tolist() == [-np.inf] * 2


def test_censored_counts_sum_to_one_and_match_their_draws():
    censored = mk.Censored(distribution=mk.Poisson(rate=4), lower=2, upper=6)
    chances = np.exp(censored.log_density(np.arange(9)).value)
    assert chances.sum() == pytest.approx(1) and chances[6] == pytest.approx(stats.poisson(4).sf(5))
    found, exact = np.bincount(censored.draw(np.random.default_rng(1), (9000,)).astype(int))[2:] / 9000, chances[2:7]
    assert_within_error(found, np.sqrt(exact * (1 - exact) / 9000), exact)


def test_bad_censoring_is_refused():
    normal = mk.Normal(mean=0, sd=1)
    with pytest.raises(ValueError, match="below its upper"):
        mk.Censored(distribution=normal, lower=1, upper=[2, 0])
    with pytest.raises(ValueError, match="can't be 'x''s prior"):
        mk.Graph().param("x", mk.Censored(distribution=normal, lower=1))
    with pytest.raises(ValueError, match=r"\[1\] is 3.0"):
        mk.Graph().observe("y", mk.Censored(distribution=normal, upper=2), [2, 3])
