"""`Stepping`: the rate jumps once, up or down, at a random time (Latimer et al. 2015, Science 349:184).

In the paper's symbols the three rates are α, `p_up` is φ, `step_shape` is r, and `step_mean` is the mean
of z in seconds.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph.coordinates import Rerouted, SoftlyPositive, Tapered, spans
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.graph import Graph
from mcmckit.interface.conditionals import Conditionals, Nested, Update
from mcmckit.interface.model import Values
from mcmckit.interface.sampler import DensitySampler, RunLength, Sampler
from mcmckit.interface.step import Step
from mcmckit.models.spikes.base import SpikeModel, leading_pattern
from mcmckit.models.spikes.given_paths import SpikePaths
from mcmckit.models.spikes.priors import UniformOdds, mean_duration, mean_rate, stepping_priors
from mcmckit.models.spikes.step_counts import RATES, StepCounts
from mcmckit.models.spikes.step_kernels import DOWN, UP
from mcmckit.models.spikes.step_paths import DrawSteps
from mcmckit.numerics.arrays import Array, Vector
from mcmckit.recordings.names import unit_numbers
from mcmckit.recordings.trials import SpikeTrials
from mcmckit.samplers.nuts import NUTS


class Steps(NamedTuple):
    """The posterior probability of a step down, and of one up, in each (trial, bin). Past a trial's end it is 0."""

    down: Array
    up: Array

    @property
    def none(self) -> Array:
        """The probability that a trial ends before its step."""
        return np.maximum(1 - (self.down + self.up).sum(axis=1), 0)

    @property
    def median_bin(self) -> Array:
        """The posterior median of each step's bin: NaN where that lies after the trial's end."""
        passed = np.cumsum(self.down + self.up, axis=1) >= 0.5
        return np.where(passed[:, -1], passed.argmax(axis=1), np.nan)


class Stepping(SpikeModel):
    """In each trial the rate steps once from `rate_initial`, to `rate_up` or to `rate_down`.

    The step's bin is negative binomial, with the mean time `step_mean` (s) and the shape `step_shape`.
    It goes up with probability `p_up`. Each condition has its own `step_mean` and `p_up`.

    Parameters
    ----------
    trials : SpikeTrials
        Several units share each trial's step, and each has its own three rates.
    history : int
        The number of bins in the spike-history filter.
    priors : dict or "2015", optional
        Priors by name, in place of the defaults. That of `rate_up` is cut off below `rate_down`.
    anchor : str, optional
        Among several units, the one whose `rate_up` exceeds its `rate_down`, which tells the two states
        apart. By default, the one that differs most between trials.

    Examples
    --------
    >>> trials = SpikeTrials.from_counts([[0, 0, 1, 2], [1, 0, 0]], ["in", "out"], bin_width=0.01)
    >>> rates = {"rate_initial": 30, "rate_down": 10, "rate_up": 90}
    >>> Stepping(trials).log_likelihood(rates | {"p_up": [0.9, 0.1], "step_mean": 0.02, "step_shape": 2}).round(2)
    array([-4.2 , -2.08])
    """

    searches: ClassVar[int] = 60
    """The number of random starts in the search for modes."""

    def __init__(
        self, trials: SpikeTrials, history: int = 0, priors: Mapping[str, Any] | str | None = None, anchor: Any = None
    ) -> None:
        self.anchor = anchor
        super().__init__(trials, history, priors)

    @property
    def options(self) -> dict[str, Any]:
        return super().options | ({"anchor": self.anchor} if self.per_unit else {})

    def dimensions(self) -> dict[str, dict[str, list[str]]]:
        timing = {"p_up": self.per_condition, "step_mean": self.per_condition, "step_shape": {}}
        return dict.fromkeys(RATES, self.per_unit) | timing | super().dimensions()

    def default_priors(self) -> dict[str, Distribution]:
        return stepping_priors(self.trials)

    def build(self, g: Graph) -> Callable[..., StepCounts]:
        units = self.trials.units
        if self.anchor is None:
            self.anchor = units[np.argmax(leading_pattern(self.trials)[1] ** 2 / mean_rate(self.trials))]
        self.anchor = units[unit_numbers([self.anchor], units)[0]]
        self.add(g, "rate_initial")
        if self.per_unit:
            least = self.add(g, "rate_down") * (np.array(units) == self.anchor) + 1e-9
        else:
            least = self.add(g, "rate_down")
        prior: Any = Truncated(distribution=self._priors["rate_up"], lower=least)
        placing = {}
        if not self.per_unit and spans(self._priors["rate_up"], 0):
            # If few trials step down, rate_down roams while rate_up stays near the mean rate. Measuring
            # the gap between them against that mean keeps the one from dragging the other along.
            width = 0.1 * mean_rate(self.trials)
            gap = ops.softplus((mean_rate(self.trials) - least) / width) + 0.5
            prior = Rerouted(distribution=prior, route=Tapered(SoftlyPositive(width), least))
            placing = {"offset": prior.route.unconstrain(least + width * gap)}
        self.add(g, "rate_up", prior, **placing)
        self.add(g, "p_up")
        shape, prior = self.add(g, "step_shape"), self._priors["step_mean"]
        self.add(g, "step_mean", UniformOdds(scale=prior.scale * shape) if isinstance(prior, UniformOdds) else None)
        given: dict[str, Any] = dict(g.quantities)
        given |= {name: given[name][self.trials.condition] for name in ("p_up", "step_mean")}
        return functools.partial(StepCounts, **given)

    @functools.cached_property
    def _pattern(self) -> tuple[Array, Array]:
        """Which trials look like steps up, and roughly what a step up adds to each unit's log rate."""
        scores, slopes = leading_pattern(self.trials)
        sign = 1 if slopes[self.trials.units.index(self.anchor)] >= 0 else -1
        return sign * scores > 0, np.clip(sign * slopes.squeeze() / mean_rate(self.trials), -1, 1) + 1e-3

    def guesses(self, rng: np.random.Generator) -> dict[str, Any]:
        rate, (is_up, change) = mean_rate(self.trials), self._pattern
        change = change * rng.uniform(0.7, 1.5)
        ups = np.bincount(self.trials.condition, is_up, len(self.trials.conditions))
        totals = np.bincount(self.trials.condition, minlength=len(ups))
        return {
            "rate_initial": rate * rng.lognormal(0, 0.1),
            "rate_down": rate * np.exp(-change),
            "rate_up": rate * np.exp(change),
            "p_up": rng.beta(2 + 4 * ups / (totals + 1), 6 - 4 * ups / (totals + 1)),
            "step_mean": mean_duration(self.trials) / 2 * rng.lognormal(0, 0.4, len(ups)),
            "step_shape": rng.lognormal(0.4, 0.4),
        }

    def search_starts(self, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        # The initial rate may be the least, the middle or the greatest, and with a small shape most steps come at once.
        rate, (_, change) = mean_rate(self.trials), self._pattern
        for initial, *stepped in rng.uniform(-2, 2, (self.searches, 3)):
            rates = {name: rate * np.exp(level * change) for name, level in zip(RATES, [initial, *sorted(stepped)])}
            yield self.guesses(rng) | rates | {"step_shape": np.exp(rng.uniform(-3.5, 1.5))}

    def steps(self, draws: Values) -> Steps:
        """Each trial's posterior over its step's bin and direction, averaged over draws such as `post.pooled(200)`."""
        counts = self.observed["counts"]
        each: list[Any] = list(self.graph.distributions("counts", draws))
        stepped: Any = sum(distribution.state_probabilities(counts) for distribution in each) / len(each)
        rises = (np.diff(self.trials.padded(stepped[:, state]), axis=1, prepend=0) for state in (DOWN, UP))
        return Steps(*(np.nan_to_num(rise).clip(0) for rise in rises))

    def views(self) -> list[str]:
        return ["gradient", "density", "conditionals", "latent_path"]

    def conditionals(self) -> Conditionals:
        return StepConditionals(self.latent_path())

    def latent_path(self) -> SpikePaths:
        return SpikePaths(self)

    def default_sampler(self) -> Sampler:
        return NUTS(target_accept=0.85)

    def run_length(self, sampler: Sampler) -> RunLength:
        if not isinstance(sampler, NUTS):
            return sampler.run_length
        # Few spikes leave a rarely visited state's rate with a long tail; but then each draw is cheap.
        return RunLength(draws=500 * int(np.clip(24_000 // self.trials.counts.size, 2, 8)), warmup=500)


class StepConditionals(Conditionals):
    """Draw the steps exactly, and then move all the parameters given them."""

    def __init__(self, paths: SpikePaths) -> None:
        self.paths, self.names = paths, tuple(paths.model.parameters)

    def _sampler(self, nested: Nested) -> DensitySampler:
        if nested.blocks:
            raise ValueError("Stepping moves its parameters as one block: use Gibbs(rest=...) to choose the sampler.")
        return nested.rest

    def plan(self, nested: Nested) -> list[Update]:
        return [
            Update(("steps",), "exact draw", "a trial has few enough step times and directions to list"),
            Update(self.names, repr(self._sampler(nested)), "their priors need not be conjugate"),
        ]

    def start(self, nested: Nested, rng: np.random.Generator, init: Mapping[str, Array]) -> tuple[Vector, list[Step]]:
        position, process, update = self.paths.start(self._sampler(nested), rng, init)
        return position, [DrawSteps(model=process.model), update]  # type: ignore[attr-defined]

    def decode(self, states: Array) -> dict[str, Array]:
        return self.paths.decode(states)
