import numpy as np
import pytest

import mcmckit as mk
from mcmckit.report.style import grid

MODEL = mk.NormalUnknownVariance(y=np.zeros(8), prior_mean=0, prior_count=1, prior_shape=3, prior_scale=2)
QUICK = {"chains": 1, "draws": 400, "warmup": 200, "level": 1e-4}


@pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Metropolis(), mk.Gibbs()], ids=lambda s: type(s).__name__)
def test_the_samplers_are_calibrated(sampler):
    result = mk.calibrate(MODEL, sampler, simulations=100, **QUICK)
    assert result.passed and list(result.ranks) == ["log likelihood", "variance", "mean"]


def test_a_hierarchical_regression_is_calibrated():
    table = {"unit": np.arange(24) // 4, "x": np.sin(np.arange(24)), "y": np.cos(np.arange(24))}
    priors = {"1|unit_sigma": mk.HalfNormal(sd=1), "sigma": mk.Gamma(shape=4, rate=4)}
    assert mk.calibrate(mk.Regression("y ~ x + (1 | unit)", table, priors=priors), simulations=60, **QUICK).passed


def test_ties_in_a_discrete_unknown_are_broken():
    g = mk.Graph()
    g.observe("y", mk.Normal(mean=g.param("z", mk.Bernoulli(p=0.3)), sd=1), 0.0)
    assert mk.calibrate(g, simulations=100, **QUICK).passed


class Planted(mk.NUTS):
    """NUTS on the likelihood raised to a power: 0 ignores the data, and 3 counts them three times."""

    def __init__(self, power):
        super().__init__()
        self.power = power

    def start(self, view, rng, warmup, init):
        target = view.target(tempered=True)
        target.temperature = self.power
        move = self.move(target, view.start(target, rng, init, True))
        return mk.Chain(move, move.position, rng, warmup)


@pytest.mark.parametrize("power", [0, 3])
def test_a_planted_bias_is_caught(power):
    result = mk.calibrate(MODEL, Planted(power), simulations=100, **QUICK)
    assert not result.passed and "failed" in str(result)
    assert mk.plot_calibration(result, ax=grid(1)[1][0]).has_data()


def test_an_improper_prior_is_refused():
    with pytest.raises(ValueError, match="improper"):
        mk.calibrate(MODEL.graph.with_priors({"mean": mk.Flat()}))
