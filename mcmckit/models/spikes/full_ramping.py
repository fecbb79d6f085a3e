"""`FullRamping` and `Race`: accumulation with the nuisances of real neurons, and to bounds that end the trial."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from mcmckit.graph import elementwise as ops
from mcmckit.graph import functions
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.distributions.positive import LogNormal
from mcmckit.graph.distributions.unbounded import Normal
from mcmckit.graph.expression import Expr
from mcmckit.graph.graph import Graph
from mcmckit.models.spikes.ending import preferences
from mcmckit.models.spikes.full import FullModel
from mcmckit.models.spikes.lattice import Lattice, Tables, Walk
from mcmckit.models.spikes.lattice_kernels import DOWN, UP
from mcmckit.models.spikes.links import POWERS, drive_for
from mcmckit.models.spikes.priors import mean_duration, mean_rate
from mcmckit.models.spikes.ramping import Ramping
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.names import label_of
from mcmckit.recordings.trials import SpikeTrials

LEAST_RATE = 1e-9


class FullRamping(FullModel, Ramping):
    """`Ramping` with gains on each trial, counts that need not be Poisson, and spike history.

    With `ending=True` the ramp runs between 1 and `lower_bound`. The bound that it reaches is the choice, and the
    trial ends after a delay, so the spikes, the response time and the choice have one likelihood.

    Parameters
    ----------
    trials : SpikeTrials
    link, baseline
        As for `Ramping`.
    **options
        `history`, `priors`, `ending`, `deadline`, `nuisances` and `block`, as for `FullStepping`.

    Examples
    --------
    >>> trials = SpikeTrials.from_counts([[0, 0, 1, 2], [1, 0, 0]], choice=["left", "right"])
    >>> list(FullRamping(trials, ending=True, nuisances=False).parameters)
    ['drift', 'start', 'variance', 'gain', 'lower_bound', 'delay', 'delay_spread', 'lapse']
    """

    bounds: tuple[int, ...] = (UP,)
    two_sided: ClassVar[bool] = True
    """Whether an ending brings a lower bound."""
    searches: ClassVar[int] = 8

    def __init__(self, trials: SpikeTrials, link: str = "softplus", baseline: bool = False, **options: Any) -> None:
        if "refinement" in options:
            raise ValueError("refinement is for the plain ramp's grid. Here, check the lattice with block=1.")
        if options.get("ending") and self.two_sided:
            self.bounds = (DOWN, UP)
        super().__init__(trials, link=link, baseline=baseline, **options)

    def dimensions(self) -> dict[str, dict[str, list[str]]]:
        lower: dict[str, Any] = {"lower_bound": {}} if DOWN in self.bounds else {}
        return Ramping.dimensions(self) | lower | super().dimensions()

    def default_priors(self) -> dict[str, Distribution]:
        priors = super().default_priors() | {"lower_bound": Normal(mean=-1 if self.per_unit else 0, sd=0.5)}
        if self.ending:
            # Paths must now reach a bound within a trial, even without a drift.
            reaching = (1.0 if self.per_unit else 0.5) ** 2 / mean_duration(self.trials)
            priors["variance"] = LogNormal(log_mean=np.log(reaching), log_sd=1.2)
        return priors

    def build(self, g: Graph) -> Any:
        super().build(g)
        if DOWN in self.bounds:
            start = g.quantities.get("start", 0.0)
            placing = {"offset": ops.log(1 - start)} if "start" in g.quantities else {}
            self.add(g, "lower_bound", Truncated(distribution=self._priors["lower_bound"], upper=start), **placing)

    def lattice(self, horizon: int | None = None) -> Lattice:
        return super().lattice(horizon).diffusing()

    def walk(self, values: Mapping[str, Expr], drift: Expr, lattice: Lattice) -> Walk:
        return Walk(lattice, values.get("start", 0.0), drift, values["variance"])

    def rates(self, values: Mapping[str, Expr], position: Any) -> Expr:
        """The rates (row, unit) at positions (row, 1) or (row, unit)."""
        drive = position * values["gain"] + values.get("offset", 0.0)
        rate = ops.exp(drive) if self.link == "exp" else ops.softplus(drive) ** POWERS[self.link]
        return rate + (values.get("baseline", 0.0) + LEAST_RATE)

    def tables(self, values: Mapping[str, Expr], lattice: Lattice) -> Tables:
        walk, lower = self.walk(values, values["drift"], lattice), values.get("lower_bound", 0.0)
        up = walk.passes(1.0, 1)
        down = (1 - up) * walk.passes(lower, -1) if self.ending else 0.0
        at_bounds = self.rates(values, functions.stack([lower, 1.0])[:, None])
        return lattice.tables(self.rates(values, walk.position[:, None]), at_bounds, [(down, up)])

    def guesses(self, rng: np.random.Generator) -> dict[str, Any]:
        return next(self.search_starts(rng)) if self.ending else super().guesses(rng)

    def search_starts(self, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        if not self.ending:
            yield from super().search_starts(rng)
            return
        trials, floor = self.trials, 0.3 * mean_rate(self.trials) * self.baseline
        down, up = drive_for(self.link, np.maximum(self.ending.final_rates(trials) - floor, 0.5))
        if self.per_unit:
            distance, values = 1.0, {"gain": self.signed(up - down) / 2, "offset": (up + down) / 2, "lower_bound": -1}
        else:
            top = max(up, 1.0)
            distance = np.clip((1 - down / top) / 2, 0.05, 0.48)
            values = {"gain": top, "start": 1 - distance, "lower_bound": 1 - 2 * distance}
        ups = np.bincount(trials.condition, self.ending.went_up(trials), len(trials.conditions))
        log_odds = np.log((ups + 1) / (np.bincount(trials.condition, minlength=len(ups)) - ups + 1))
        for share in (0.85, 0.5):
            # A walk takes a time of distance² / variance, and its choice has the log odds 2 drift × time / distance.
            time = share * mean_duration(trials) * rng.lognormal(0, 0.1)
            timing = {"variance": distance**2 / time, "drift": self.drifts(log_odds / 2) * distance / time}
            yield values | timing | {"delay": time * (1 - share) / share, "baseline": floor}

    def signed(self, gains: Array) -> Array:
        """Convert gains on a path that rises towards the choice "up" into gains on each unit's own path."""
        return gains

    def drifts(self, upwards: Array) -> Array:
        """Guess `drift` from each condition's pull towards the choice "up"."""
        return upwards


class Race(FullRamping):
    """Two accumulators, one for each choice, race to a bound at 1. The winner ends the trial after a delay.

    Each has its own drift in each condition, and its own noise. They share the `start` and the `variance`. Each unit
    follows the accumulator of the choice that it prefers. One unit is enough, since the choices and the response
    times tell of the other accumulator. The loser runs on until the response.

    Parameters
    ----------
    trials : SpikeTrials
        They need each trial's `choice`, and windows that end at the response.
    link, baseline
        As for `Ramping`.
    prefers : list, optional
        The choice that each unit prefers. By default it is the one before which the unit fires more.
    **options
        `history`, `priors`, `deadline`, `nuisances` and `block`, as for `FullStepping`.

    Examples
    --------
    >>> trials = SpikeTrials.from_counts([[0, 0, 1, 2], [1, 0, 0]], choice=["left", "right"])
    >>> Race(trials).axes["drift"]
    {'condition': ['all'], 'accumulator': ['right', 'left']}
    """

    two_sided: ClassVar[bool] = False

    def __init__(
        self,
        trials: SpikeTrials,
        link: str = "softplus",
        baseline: bool = False,
        prefers: Sequence[Any] | None = None,
        **options: Any,
    ) -> None:
        if not options.setdefault("ending", True):
            raise ValueError("A race ends the trial, so `ending` can't be turned off.")
        self.prefers = [] if prefers is None else [label_of(name) for name in np.atleast_1d(np.array(prefers, object))]
        super().__init__(trials, link, baseline, **options)

    @property
    def accumulators(self) -> list[str]:
        """The choice that each accumulator stands for, with the choice "down" first."""
        return self.trials.choices[:: 1 if self.ending and self.ending.up else -1]

    @property
    def track_of(self) -> Array:
        trials = self.trials
        self.prefers = self.prefers or [trials.choices[int(lean >= 0)] for lean in preferences(trials)]
        if len(self.prefers) != len(trials.units) or set(self.prefers) - set(trials.choices):
            raise ValueError(f"prefers needs one of {trials.choices} for each of the {len(trials.units)} units.")
        return np.array([self.accumulators.index(choice) for choice in self.prefers])

    @property
    def options(self) -> dict[str, Any]:
        return super().options | {"prefers": self.prefers}

    def dimensions(self) -> dict[str, dict[str, list[str]]]:
        return super().dimensions() | {"drift": self.per_condition | {"accumulator": self.accumulators}}

    def tables(self, values: Mapping[str, Expr], lattice: Lattice) -> Tables:
        walks = [self.walk(values, values["drift"][:, side], lattice) for side in (DOWN, UP)]
        rate = self.rates(values, functions.stack([walks[side].position for side in self.track_of], axis=1))
        return lattice.tables(rate, self.rates(values, np.ones((2, 1))), [(0.0, walk.passes(1.0, 1)) for walk in walks])

    def signed(self, gains: Array) -> Array:
        return gains * (2 * self.track_of - 1)

    def drifts(self, upwards: Array) -> Array:
        return 0.5 + np.outer(upwards, [-1, 1])
