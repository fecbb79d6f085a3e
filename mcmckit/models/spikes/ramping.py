"""`Ramping`: the rate follows a diffusion to a bound (Latimer et al. 2015, Science 349:184).

The links, the baseline and the history filter are those of Zoltowski et al. (2019, Neuron 102:1249). In the
papers' symbols `drift` is β, `start` is x₀, `variance` is ω² and `gain` is γ, all per second and not per bin.
"""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.graph import Graph
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.interface.search.hills import find_hills
from mcmckit.models.spikes.base import SpikeModel, leading_pattern
from mcmckit.models.spikes.given_paths import SpikePaths
from mcmckit.models.spikes.links import drive_for
from mcmckit.models.spikes.priors import mean_duration, mean_rate, ramping_priors
from mcmckit.models.spikes.ramp_coordinates import add_ramp
from mcmckit.models.spikes.ramp_counts import RampCounts, check_grid
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.trials import SpikeTrials
from mcmckit.samplers.nuts import NUTS


class Ramping(SpikeModel):
    """In each trial a position x drifts and diffuses from `start`, and stays at 1 once it gets there.

    The rate is `link(gain × x) + baseline`. Each condition has its own `drift`. It and the `variance` are
    per second. NUTS, the default, integrates x out on a grid and jumps between the posterior's modes.
    `ParticleGibbs` samples x.

    Parameters
    ----------
    trials : SpikeTrials
        Several units share each trial's x, which then starts at 0. Each has its own signed `gain` and
        `offset`, and the rate `link(gain × x + offset) + baseline`.
    link : {"softplus", "sqrt", "square", "exp"}
        "sqrt" and "square" are powers of softplus.
    baseline : bool
        Whether the rate has a floor above zero.
    history : int
        The number of bins in the spike-history filter.
    priors : dict or "2015", optional
        Priors by name, in place of the defaults.
    refinement : float
        The grid's spacing is divided by this, and the cost grows with its square. Use 2 to see if the grid matters.

    Examples
    --------
    >>> trials = SpikeTrials.from_counts([[0, 0, 1, 2], [1, 0, 0]], ["in", "out"], bin_width=0.01)
    >>> Ramping(trials).log_likelihood({"drift": [2, -2], "start": 0.5, "variance": 0.5, "gain": 50}).round(2)
    array([-5.56, -2.11])
    """

    searches: ClassVar[int] = 12
    """The number of random starts in the search for modes."""

    def __init__(
        self,
        trials: SpikeTrials,
        link: str = "softplus",
        baseline: bool = False,
        history: int = 0,
        priors: Mapping[str, Any] | str | None = None,
        refinement: float = 1.0,
    ) -> None:
        check_grid(link, refinement)
        if not isinstance(baseline, bool | np.bool_):
            raise ValueError(f"baseline says whether to fit one, so it must be True or False, not {baseline!r}.")
        self.link, self.baseline, self.refinement = link, bool(baseline), float(refinement)
        super().__init__(trials, history, priors)

    @property
    def options(self) -> dict[str, Any]:
        return {"link": self.link, "baseline": self.baseline} | super().options | {"refinement": self.refinement}

    def dimensions(self) -> dict[str, dict[str, list[str]]]:
        each = self.per_unit
        axes = {
            "drift": self.per_condition,
            "start": {},
            "variance": {},
            "gain": each,
            "offset": each,
            "baseline": each,
        }
        # With offsets, only the bound marks a place on the axis of x, so the start can be held at zero.
        absent = ["start" if each else "offset", *([] if self.baseline else ["baseline"])]
        return {name: axes[name] for name in axes if name not in absent} | super().dimensions()

    def default_priors(self) -> dict[str, Distribution]:
        return ramping_priors(self.trials, self.link, self.baseline)

    def build(self, g: Graph) -> Callable[..., RampCounts]:
        add_ramp(g, self, self.link)
        given: dict[str, Any] = g.quantities | {"drift": g.quantities["drift"][self.trials.condition]}
        return functools.partial(RampCounts, **given, link=self.link, refinement=self.refinement)

    def guesses(self, rng: np.random.Generator) -> dict[str, Any]:
        if self.per_unit:
            return {name: value * rng.lognormal(0, 0.1, value.shape) for name, value in self._either_end[0].items()}
        rate, duration, start = mean_rate(self.trials), mean_duration(self.trials), rng.uniform(0.35, 0.7)
        return {
            "drift": rng.normal(0, 0.2 / duration, len(self.trials.conditions)),
            "start": start,
            "variance": rng.lognormal(np.log(0.07 / duration), 0.5),
            "gain": np.maximum(drive_for(self.link, rate * (0.7 if self.baseline else 1)), 1.0) / start,
            "baseline": 0.3 * rate * rng.lognormal(0, 0.2),
        }

    def search_starts(self, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        if self.per_unit:
            yield from self._either_end
            return
        yield from self._along_psths(rng)
        # Each condition may or may not reach the bound, from a start near it or far from it.
        duration, conditions = mean_duration(self.trials), len(self.trials.conditions)
        for start in rng.uniform(-0.3 if self.baseline else 0.3, 0.98, self.searches):
            values, drift = self.guesses(rng), rng.normal(0, 1.5 * rng.random() ** 2 / duration, conditions)
            values |= {"drift": drift, "start": start, "gain": values["gain"] * values["start"] / max(start, 0.3)}
            yield values | ({"baseline": mean_rate(self.trials)} if start < 0.2 else {})

    def _along_psths(self, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        """Ramps that begin at the first rate and give each condition its mean rate, with the bound far or near."""
        trials, floor = self.trials, 0.3 * mean_rate(self.trials) * self.baseline
        counts, condition, size = trials.counts[:, 0], trials.condition[trials.bin_trial], len(trials.conditions)
        early = counts[trials.bin_number <= trials.lengths.mean() / 6].mean()
        means = (np.bincount(condition, counts, size) + early) / (np.bincount(condition, minlength=size) + 1)
        drives = drive_for(self.link, np.maximum(np.append(early, means) / trials.bin_width - floor, 2.0))
        for start in (0.3, 0.5, 0.7, 0.8):
            drift = 2 * start * (drives[1:] / drives[0] - 1) / mean_duration(trials)
            yield self.guesses(rng) | {"start": start, "gain": drives[0] / start, "drift": drift}

    @functools.cached_property
    def _either_end(self) -> list[dict[str, Array]]:
        """The bound may lie at either end of the units' shared pattern. These are the peaks, the highest first."""
        rate, duration, density = mean_rate(self.trials), mean_duration(self.trials), self.density()
        offset, target = drive_for(self.link, rate), density.target()
        gain = (drive_for(self.link, 1.1 * rate) - offset) * leading_pattern(self.trials)[1] / (0.05 * rate)
        rough = self.neutral | {"drift": 0.0, "offset": offset, "baseline": 0.1 * rate}
        # A path that wanders far in a trial, and so acts like a step, may have a peak of its own.
        sizes = [{"variance": 0.7 * size**2 / duration, "gain": gain / size} for size in (1, -1, 2.5, -2.5)]
        starts = [density.encode(self.as_draws(rough | size))[0] for size in sizes]
        hills = find_hills(target, [np.nan_to_num(starts, posinf=0, neginf=0)], every=True)
        return list(self.each(density.decode(np.array([hill.top for hill in hills] or starts))))

    def views(self) -> list[str]:
        return [*super().views(), "latent_path"]

    def latent_path(self) -> SpikePaths:
        return SpikePaths(self)

    def run_length(self, sampler: Sampler) -> RunLength:
        if not isinstance(sampler, NUTS):
            return sampler.run_length
        # Few spikes give a skewed posterior, which needs more draws; but then each draw is cheap.
        cells = self.trials.counts.size
        return RunLength(draws=100 * int(np.clip(30_000 // cells, 7 if cells < 100_000 else 5, 12)), warmup=200)
