"""The priors of the spike models, and their form in a saved fit.

The defaults are scaled by each unit's mean rate and by the trials' mean duration. The two models get
matching ones: the rate after a step up has the prior of the rate at the ramp's bound, and both expect
the change to take about half a trial.
"""

from typing import Any

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.bounded import Beta
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.domains import Positive
from mcmckit.graph.distributions.positive import Gamma, InverseGamma, LogNormal
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr
from mcmckit.graph.supports import Interval
from mcmckit.models.spikes.links import drive_for
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.trials import SpikeTrials

LEAST_MEAN_RATE = 0.5
PAPER_BIN = 0.01
"""The papers state their priors for bins of this width."""
RATE_SPREAD = 0.7
"""The prior sd of the logarithm of a rate."""


class UniformOdds(Distribution):
    """`scale` × p / (1 - p) for a uniform p: the 2015 prior of a step's mean time, whose shape joins the scale."""

    scale: Positive
    support = Interval(0)

    def formula(self, x: Expr) -> Expr:
        return ops.log(self.scale) - 2 * ops.log(self.scale + x)

    def frozen(self, stats: Any) -> Any:
        return stats.lomax(1, scale=self.scale.value)


def mean_rate(trials: SpikeTrials) -> Array:
    """Each unit's mean rate in spikes/s. For one unit it is a scalar."""
    return np.maximum(trials.counts.mean(axis=0) / trials.bin_width, LEAST_MEAN_RATE).squeeze()


def mean_duration(trials: SpikeTrials) -> float:
    return float(trials.lengths.mean() * trials.bin_width)


def constant_priors(trials: SpikeTrials) -> dict[str, Distribution]:
    rate = LogNormal(log_mean=np.log(mean_rate(trials)), log_sd=RATE_SPREAD)
    return {"rate": rate, "history": Normal(mean=0, sd=0.5)}


def stepping_priors(trials: SpikeTrials) -> dict[str, Distribution]:
    shared, rate = constant_priors(trials), mean_rate(trials)
    priors = dict.fromkeys(["rate_initial", "rate_down", "rate_up"], shared["rate"])
    if len(trials.units) == 1:
        priors["rate_down"] = Gamma(shape=1.5, rate=2.5 / rate)
        priors["rate_up"] = LogNormal(log_mean=np.log(2 * rate), log_sd=RATE_SPREAD)
    return priors | {
        "p_up": Beta(alpha=1, beta=1),
        "step_mean": LogNormal(log_mean=np.log(mean_duration(trials) / 2), log_sd=1),
        "step_shape": Gamma(shape=2, rate=1),
        "history": shared["history"],
    }


def ramping_priors(trials: SpikeTrials, link: str, baseline: bool) -> dict[str, Distribution]:
    rate, duration = mean_rate(trials), mean_duration(trials)
    distance = 0.5 if len(trials.units) == 1 else 1.0
    priors: dict[str, Distribution] = {
        "drift": Normal(mean=0, sd=3 * distance / duration),
        "variance": LogNormal(log_mean=np.log(0.5 * distance**2 / duration), log_sd=1.2),
        "baseline": Gamma(shape=1.5, rate=2.5 / rate),
        "history": constant_priors(trials)["history"],
    }
    if len(trials.units) > 1:
        spread = drive_for(link, 2.5 * rate) - drive_for(link, rate)
        return priors | {"gain": Normal(mean=0, sd=spread), "offset": Normal(mean=drive_for(link, rate), sd=spread)}
    # The gain is the link's inverse at the bound's rate, and its spread is that rate's, carried through the link.
    lower, gain, higher = drive_for(link, max(2 * rate, 3.0) * np.exp([-RATE_SPREAD, 0, RATE_SPREAD]))
    priors["gain"] = LogNormal(log_mean=np.log(gain), log_sd=np.log(higher / lower) / 2)
    # Over a baseline the ramp may begin below zero. Without one that would be silence.
    below_zero = Truncated(distribution=Normal(mean=0.3, sd=0.4), upper=1)
    return priors | {"start": below_zero if baseline else Beta(alpha=2, beta=2)}


def priors_of_2015() -> dict[str, Distribution]:
    """The priors of Latimer et al. (2015), converted from bins to seconds."""
    rate = Gamma(shape=1, rate=PAPER_BIN)
    return {
        "rate": rate,
        "rate_initial": rate,
        # The lesser of two such rates has half their mean, and the greater is one of them, cut off below.
        "rate_down": Gamma(shape=1, rate=2 * PAPER_BIN),
        "rate_up": rate,
        "p_up": Beta(alpha=1, beta=1),
        "step_mean": UniformOdds(scale=PAPER_BIN),
        "step_shape": Gamma(shape=2, rate=1),
        "drift": Normal(mean=0, sd=0.1 / PAPER_BIN),
        "start": Truncated(distribution=Normal(mean=0, sd=10), upper=1),
        "variance": InverseGamma(shape=0.02, scale=0.02 / PAPER_BIN),
        "gain": Gamma(shape=2, rate=0.05),
    }
