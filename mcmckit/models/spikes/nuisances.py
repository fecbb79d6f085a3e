"""What real neurons do besides stepping or ramping. The full models all share it.

A bin's drive is θ = rate × bin width × slow gain × trial's gain × history factor × exp(-dispersion / 2). Its count y
has the generalised Poisson distribution (Consul and Jain 1973), P(y) = θ (θ + λy)^(y - 1) exp(-θ - λy) / y!.
If `dispersion` is positive, λ = 1 - exp(-dispersion / 2): each spike sets off λ more, and the Fano factor is
exp(dispersion) at any rate. If it is negative, λ = θ × `refractory`, which acts like a dead time after each spike.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import softmax

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.positive import Gamma
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr, constant
from mcmckit.models.spikes.priors import mean_rate
from mcmckit.models.spikes.slow_gain import Term, choose_terms, columns
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.compiler.lanes import WIDTH
from mcmckit.recordings.trials import SpikeTrials

USUAL_HISTORY = 0.08
"""For how many seconds a spike affects the rate, by default."""
LEVEL_SPACING = 0.75
LEVELS = LEVEL_SPACING * (np.arange(WIDTH) - (WIDTH - 1) / 2)
LEVEL_CHANCES = softmax(-(LEVELS**2) / 2)
"""A trial's log gain is `trial_gain_sd` times one of the levels, which have a Gaussian's probabilities."""
NEUTRAL = {"trial_gain_sd": 0.1, "slow_gain": 0.0, "dispersion": 0.0, "history": 0.0}


class Factors(NamedTuple):
    """The nuisances, in the form that the likelihood and the simulator use."""

    gains: Any
    log_scale: Any
    """(trial, unit): the log of θ over the rate, apart from the trial's gain and the history."""
    log_history: Any
    """(unit, kind of bin), for the kinds of `Nuisances.kinds`."""
    burst: Any
    refractory: Any
    """For each unit: λ = burst + refractory × θ. One of the two is zero."""


@dataclasses.dataclass(frozen=True)
class Nuisances:
    """What is settled from the data once, and then kept for subsets, simulated data and saved fits."""

    terms: list[Term]
    count: int
    """The number of ranks in the order of recording."""
    history: int
    mean_counts: list[float]
    most_counts: list[int]
    """Each unit's largest count in a bin, for which a dead time must leave room."""

    @classmethod
    def of(cls, trials: SpikeTrials, history: int | None) -> Self:
        """Settle the nuisances for these trials. Their `order` must be None if it is unknown."""
        terms = [] if trials.order is None else choose_terms(trials, trials.order)
        count = 1 if trials.order is None else int(trials.order.max()) + 1
        history = max(round(USUAL_HISTORY / trials.bin_width), 1) if history is None else history
        means = np.atleast_1d(mean_rate(trials)) * trials.bin_width
        return cls(terms, count, history, means.tolist(), np.maximum(trials.counts.max(axis=0), 3).tolist())

    @functools.cached_property
    def edges(self) -> Array:
        """The last bin of each window of the time since the last spike: 1, 2, 4 and so on."""
        return np.unique(np.minimum(2 ** np.arange(self.history.bit_length() + 1), self.history))[: self.history]

    def dimensions(self, per_unit: dict[str, list[str]]) -> dict[str, dict[str, list[str]]]:
        terms = [kind if kind == "trend" else f"{kind} {number}" for kind, number in self.terms]
        lags = [f"{a + 1}-{b}" if a + 1 < b else str(b) for a, b in zip([0, *self.edges], self.edges)]
        axes = {"trial_gain_sd": {}, "slow_gain": per_unit | {"term": terms}, "dispersion": per_unit}
        axes["history"] = per_unit | {"lag": lags}
        return {name: axis for name, axis in axes.items() if all(axis.values())}

    def priors(self) -> dict[str, Distribution]:
        least = -2 * np.divide(self.mean_counts, self.most_counts).squeeze()
        return {
            "trial_gain_sd": Gamma(shape=2, rate=10),
            "slow_gain": Normal(mean=0, sd=1),
            "dispersion": Truncated(distribution=Normal(mean=0, sd=0.4), lower=least),
            "history": Normal(mean=0, sd=0.7),
        }

    def kinds(self, since: Array, seen: Array) -> Array:
        """Classify bins that come `since` bins after a spike, and after `seen` recorded bins.

        A bin's kind is the number of its window. Two more numbers follow those: the first means that the last spike
        came before all the windows, and the second that too little was recorded to tell.
        """
        unknown = (since > seen) & (seen < self.history)
        return np.where(unknown, len(self.edges) + 1, np.searchsorted(self.edges, since))

    def factors(self, values: Mapping[str, Expr], trials: SpikeTrials) -> Factors:
        """Turn the parameters into `Factors`. A nuisance that is missing from `values` has no effect."""
        units, means = len(self.mean_counts), np.array(self.mean_counts)
        half = values.get("dispersion", constant(np.zeros(units))).reshape(units) / 2
        log_scale = np.full((len(trials), units), np.log(trials.bin_width)) - half
        if "slow_gain" in values:
            design = columns(self.terms, np.asarray(trials.order), self.count)
            log_scale = log_scale + functions.stack([design @ row for row in values["slow_gain"].reshape(units, -1)]).T
        log_history = constant(np.zeros((units, len(self.edges) + 2)))
        if "history" in values:
            # The factor is centred on the intervals of a Poisson cell, so that a rate stays close to a mean rate.
            history = values["history"].reshape(units, -1)
            shares = -np.diff(np.exp(-np.outer(means, [0, *self.edges])))
            centre, zero = (history * shares).sum(axis=1, keepdims=True), np.zeros((units, 1))
            log_history = functions.concatenate([history - centre, -centre, zero], axis=1)
        gains = ops.exp(values.get("trial_gain_sd", constant(0.0)) * LEVELS)
        burst, refractory = -ops.expm1(-functions.maximum(half, 0)), functions.minimum(half, 0) / means
        return Factors(gains, log_scale, log_history, burst, refractory)
