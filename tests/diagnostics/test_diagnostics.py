import arviz as az
import numpy as np
import pytest
from scipy import signal, stats

import mcmckit as mk
from mcmckit.diagnostics.pointwise import pointwise
from tests.harness import assert_within_error

az.Numba.disable_numba()  # its compiled MCSE fails under NumPy 2.4
rng = np.random.default_rng(0)


def autoregressive(factor, shape):
    return signal.lfilter([1], [1, -factor], rng.normal(size=shape))


DRAWS = {
    "independent": rng.normal(size=(4, 1000)),
    "sticky": autoregressive(0.95, (4, 1000)),
    "antithetic": autoregressive(-0.6, (4, 1000)),
    "odd length": autoregressive(0.5, (3, 201)),
    "short": rng.normal(size=(2, 10)),
    "heavy tails": rng.standard_cauchy((4, 500)),
    "ties": rng.poisson(2, (4, 500)).astype(float),
    "one shifted": rng.normal(size=(4, 500)) + np.array([[0], [0], [0], [2]]),
    "one wider": rng.normal(size=(4, 500)) * [[1], [1], [1], [4]],
}


@pytest.mark.parametrize("kind", DRAWS)
def test_agreement_with_arviz(kind):
    x = DRAWS[kind]
    assert mk.rhat(x) == pytest.approx(az.rhat(x), rel=1e-10)
    for method in ["bulk", "tail", "mean"]:
        assert mk.ess(x, method) == pytest.approx(az.ess(x, method=method), rel=1e-9)
    for method in ["mean", "sd"]:
        assert mk.mcse(x, method) == pytest.approx(az.mcse(x, method=method), rel=1e-9)
    np.testing.assert_allclose(mk.hdi(x, 0.9), az.hdi(x.ravel(), 0.9))


def test_trailing_axes_are_kept():
    x = np.stack([DRAWS["independent"], DRAWS["sticky"]] * 3, axis=-1).reshape(4, 1000, 3, 2)
    np.testing.assert_allclose(mk.ess(x), [[mk.ess(DRAWS["independent"]), mk.ess(DRAWS["sticky"])]] * 3)
    assert mk.hdi(x).shape == (3, 2, 2) and mk.rope(x, (0, 1)).decision.shape == (3, 2)


@pytest.mark.parametrize("statistic", [mk.rhat, mk.ess, mk.mcse, mk.hdi, mk.mode])
def test_a_nan_gives_nan_and_a_warning(statistic):
    x = np.stack([DRAWS["independent"]] * 2, axis=-1)
    x[2, 17, 0] = np.nan
    with pytest.warns(mk.SamplingWarning, match="NaN"):
        result = statistic(x)
    assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()


@pytest.mark.parametrize("value", [0.0, 0.7, 5.0])
def test_a_stuck_chain_is_flagged_and_a_constant_is_not(value):
    stuck = DRAWS["independent"].copy()
    stuck[3] = value
    assert mk.rhat(stuck) > 1.01
    assert any("for stuck" in problem for problem in mk.Posterior(mk.Model(), {"stuck": stuck}).problems())
    assert not mk.Posterior(mk.Model(), {"fixed": np.full((4, 1000), value)}).problems()


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_the_unit_does_not_matter(unit):
    x = DRAWS["sticky"]
    for method in ["bulk", "tail", "mean"]:
        assert mk.ess(unit * x, method) == pytest.approx(mk.ess(x, method), rel=1e-9)
    # The two middle draws are equally far from the median, so rounding may swap two of the folded ranks.
    assert mk.rhat(unit * x) == pytest.approx(mk.rhat(x), abs=1 / x.size)


def test_two_modes_give_two_intervals():
    x = rng.normal(size=(4, 10_000)) + 300 * (rng.random((4, 10_000)) < 0.5)
    intervals = mk.hdi(x, multimodal=True)
    inside = ((intervals[:, 0] <= x[..., None]) & (x[..., None] <= intervals[:, 1])).mean(axis=(0, 1))
    assert intervals.mean(axis=1).round().tolist() == [0, 300]
    assert_within_error(inside, np.sqrt(0.25 / x.size), 0.475)
    assert len(mk.hdi(DRAWS["independent"], multimodal=True)) == 1


def test_the_hdi_of_an_exponential_starts_at_zero():
    low, high = mk.hdi(rng.exponential(size=(4, 50_000)))
    assert low < 1e-3
    assert_within_error(high, np.sqrt(0.95 * 0.05 / 200_000) / 0.05, -np.log(0.05))


def test_rope_reports_mass_apart_from_the_decision():
    x = rng.normal(2.1, 1, (4, 100_000))
    result, mass = mk.rope(x, (-0.1, 0.1)), stats.norm.cdf(-2) - stats.norm.cdf(-2.2)
    assert_within_error(result.mass, np.sqrt(mass / x.size), 0.0088)
    assert [mk.rope(x, region).decision for region in [(-1, 0), (-1, 1), (-1, 5)]] == ["reject", "undecided", "accept"]


@pytest.mark.parametrize(
    "call", [lambda x: mk.hdi(x, 95), lambda x: mk.rope(x, (1, 0)), lambda x: mk.ess(x, "x"), lambda x: mk.rhat([])]
)
def test_bad_arguments(call):
    with pytest.raises(ValueError):
        call(DRAWS["short"])


@pytest.mark.filterwarnings("ignore")
def test_waic_and_loo_agree_with_arviz_in_any_blocks():
    mean = rng.normal(0, 0.6, (4, 500, 1))
    log_likelihood = stats.norm.logpdf(np.r_[rng.normal(size=20), 4, -7], mean)
    data = az.from_dict(posterior={"mean": mean}, log_likelihood={"y": log_likelihood})
    ours = pointwise(np.array_split(log_likelihood.reshape(2000, -1), 3, axis=1), np.zeros(22), efficiency=0.8)
    theirs = az.loo(data, pointwise=True, reff=0.8)
    np.testing.assert_allclose(ours.left_out, theirs.loo_i, rtol=1e-9)
    np.testing.assert_allclose(ours.pareto_k, theirs.pareto_k, atol=1e-9)
    np.testing.assert_allclose(ours.log_mean - ours.variance_log, az.waic(data, pointwise=True).waic_i)
