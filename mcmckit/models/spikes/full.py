"""What the full spike models share: the nuisances of real neurons, and perhaps the trials' ending."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from mcmckit.graph import structure
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.expression import Expr, constant
from mcmckit.graph.program import evaluate
from mcmckit.interface.latent_path import LatentPath
from mcmckit.interface.model import BLOCK_CELLS, Values, batch_length
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.models.spikes.base import Hidden, SpikeModel, check_trials
from mcmckit.models.spikes.blocked_counts import BlockedCounts
from mcmckit.models.spikes.ending import PARAMETERS, Ending, ending_priors
from mcmckit.models.spikes.full_simulation import draw_entries, draw_spikes, first_decision
from mcmckit.models.spikes.lattice import Lattice, Tables
from mcmckit.models.spikes.lattice_counts import LatticeCounts
from mcmckit.models.spikes.lattice_kernels import DOWN, UP
from mcmckit.models.spikes.nuisances import NEUTRAL, Factors, Nuisances
from mcmckit.models.spikes.slow_gain import recording_order
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.recordings.trials import SpikeTrials
from mcmckit.samplers.hmc import HMC

USUAL_BLOCK = 0.04
FEWEST_BLOCKS, FEWEST_TIMED_BLOCKS = 10, 30
"""By default a block lasts 0.04 s, or less if the mean trial would have too few blocks. An ending needs more."""


class FullModel(SpikeModel):
    """A spike model with gains on each trial, counts that need not be Poisson, and spike history.

    Parameters
    ----------
    trials : SpikeTrials
    history : int, optional
        The number of bins for which a spike affects the rate. The default covers 0.08 s.
    priors : dict or "2015", optional
    nuisances : bool
        Without them the counts are Poisson, which is of use with `ending`.
    ending : bool
        Whether the decision ends the trial, so that each trial's length and choice are data too.
    deadline : float, optional
        With `ending`, this is the length in seconds of a trial that ends without a choice.
    block : int, optional
        The number of bins between moves of the hidden path.
    settled : dict, optional
        What another model of these trials took from the data, as its `options` give it.
    given_behaviour : bool
        With `ending`, this counts the lengths and choices as part of the prior. The posterior is the same, but
        criteria then score only the spikes.
    """

    bounds: tuple[int, ...] = ()

    def __init__(
        self,
        trials: SpikeTrials,
        history: int | None = None,
        priors: Mapping[str, Any] | str | None = None,
        *,
        nuisances: bool = True,
        ending: bool = False,
        deadline: float | None = None,
        block: int | None = None,
        settled: Mapping[str, Any] | None = None,
        given_behaviour: bool = False,
        **own: Any,
    ) -> None:
        check_trials(trials)
        if ending and not self.bounds:
            raise ValueError(f"{type(self).__name__} makes no decision, so it has no ending.")
        if deadline is not None and not ending:
            raise ValueError("A deadline is for a model of the trials' ending: give ending=True too.")
        if history and not nuisances:
            raise ValueError("history is one of the nuisances here: leave it out, or keep them.")
        if settled is None:
            trials = dataclasses.replace(trials, order=recording_order(trials)) if nuisances else trials
            self.nuisances = Nuisances.of(trials, None if history is None else whole("history", history, 0))
            self.ending = Ending.of(trials, deadline, self.deciding_unit(trials, own)) if ending else None
        else:
            self.nuisances = Nuisances(**settled["nuisances"])
            self.ending = Ending(**settled["ending"]) if ending else None
        if self.ending:
            self.ending.check(trials)
        fewest = FEWEST_TIMED_BLOCKS if ending else FEWEST_BLOCKS
        usual = min(round(USUAL_BLOCK / trials.bin_width), trials.lengths.mean() // fewest)
        self.block = max(int(usual), 1) if block is None else whole("block", block, 1)
        self.has_nuisances, self.given_behaviour = bool(nuisances), bool(given_behaviour)
        super().__init__(trials, history=0, priors=priors, **own)

    # What a subclass supplies.

    def lattice(self, horizon: int | None = None) -> Lattice:
        """The lattice for the model's trials, or for trials that last for `horizon` bins."""
        return Lattice(self.trials, self.block, bool(self.ending), horizon)

    def tables(self, values: Mapping[str, Expr], lattice: Lattice) -> Tables:
        raise NotImplementedError

    def deciding_unit(self, trials: SpikeTrials, own: dict[str, Any]) -> int:
        """The index of the unit whose preferred choice is "up". A subclass may note it in its `own` options."""
        return 0

    @property
    def track_of(self) -> Array:
        """The hidden path that each unit follows."""
        return np.zeros(len(self.trials.units), int)

    # Building.

    @property
    def options(self) -> dict[str, Any]:
        settled = {"nuisances": dataclasses.asdict(self.nuisances)}
        settled |= {"ending": dataclasses.asdict(self.ending)} if self.ending else {}
        own = {name: value for name, value in super().options.items() if name not in ("history", "refinement")}
        shared = {"nuisances": self.has_nuisances, "ending": bool(self.ending), "block": self.block}
        return own | shared | {"settled": settled, "given_behaviour": self.given_behaviour}

    @property
    def up_choice(self) -> str | None:
        """The choice that a step up or the upper bound stands for, if the model has an ending."""
        return self.trials.choices[self.ending.up] if self.ending else None

    def with_options(self, **options: Any) -> Self:
        """The same model with some of its `options` changed."""
        return self._rebuilt(self.trials, {}, **options)

    def bin_by_bin(self) -> Self:
        return self if self.block == 1 else self.with_options(block=1)

    def dimensions(self) -> dict[str, dict[str, list[str]]]:
        ending: dict[str, Any] = {name: {} for name in PARAMETERS} if self.ending else {}
        return super().dimensions() | ending | (self.nuisances.dimensions(self.per_unit) if self.has_nuisances else {})

    def default_priors(self) -> dict[str, Distribution]:
        return super().default_priors() | ending_priors(self.trials) | self.nuisances.priors()

    @property
    def neutral(self) -> dict[str, Any]:
        delay = 0.2 * self.trials.lengths.mean() * self.trials.bin_width
        return NEUTRAL | {"delay": delay, "delay_spread": 0.4, "lapse": 0.05}

    def observe(self) -> None:
        g = self.graph
        self.build(g)
        for name in [name for name in self.parameters if name not in g.quantities]:
            self.add(g, name)
        lattice = self.lattice()
        factors, tables = self.nuisances.factors(g.quantities, self.trials), self.tables(g.quantities, lattice)
        blocked = BlockedCounts(self.trials, self.nuisances, lattice, self.track_of)
        self.counts = LatticeCounts(blocked, lattice, tables, factors, self.bounds, self.ending, g.quantities)
        behaviour = self.counts.log_behaviour() if self.ending and self.given_behaviour else constant(0.0)
        g.potential("counts", self.counts.log_likelihood() - behaviour, likelihood=True)
        if not behaviour.is_constant:
            g.potential("behaviour", behaviour)

    def _values(self, expressions: list[Expr], draws: Values) -> list[Array]:
        return evaluate(expressions, self.graph.values_of(draws), batch_length(draws))

    def passes(self, draws: Values) -> Iterator[tuple[Any, Factors]]:
        """For each draw, yield the compiled likelihood with its arguments in place, and the nuisances."""
        run, whole_vector = self.counts.compiled(), structure.join(list(self.counts.arguments.values()))
        for start in range(0, batch_length(draws), batch := max(BLOCK_CELLS // whole_vector.size, 1)):
            some = {name: values[start : start + batch] for name, values in draws.items()}
            for arguments, *factors in zip(*self._values([whole_vector, *self.counts.factors], some)):
                run.arguments[:] = arguments
                yield run, Factors(*factors)

    # The interface of a model.

    def hidden_draws(self, draws: Values, rng: np.random.Generator) -> Iterator[Hidden]:
        trial, blocked = self.trials.bin_trial, self.counts.blocked
        units = np.arange(len(self.trials.units))
        # A decision just after a trial's last bin shows in that bin's state.
        shown = blocked.bin_block.copy()
        shown[self.trials.starts[1:] - 1] = blocked.starts[1:] - 1
        for run, f in self.passes(draws):
            entries, level = self.counts.draw_paths(run, rng)
            state = _states(entries, blocked.trial, rng)[shown]
            entries = entries[:, blocked.bin_block]
            scale = f.gains[level, None] * np.exp(f.log_scale)
            drive = run.given.rate[entries[self.track_of].T, units] * scale[trial]
            rate = drive / (self.trials.bin_width * (1 - f.burst) * np.exp(-f.refractory * self.nuisances.mean_counts))
            yield Hidden(state, rate, drive * np.exp(f.log_history[units, blocked.kind]))

    def replicates(self, draws: Values, rng: np.random.Generator) -> list[SpikeTrials]:
        trials, count = self.trials, batch_length(draws)
        lattice = self.lattice(self.ending.horizon if self.ending else None)
        tables = self.tables(self.graph.quantities, lattice)
        rate, exits, *factors = self._values([*tables, *self.counts.factors], draws)
        entries = draw_entries(lattice, exits, trials.condition, rng)
        lengths, choices = np.tile(trials.lengths, (count, 1)), [trials.choice] * count
        if self.ending:
            block, up = first_decision(entries, rng)
            values = {name: np.asarray(draws[name]) for name in PARAMETERS}
            decided = block * self.block - lattice.lead + 1
            lengths, choices = self.ending.draw(values, decided, up, trials.bin_width, rng)  # type: ignore[assignment]
        counts = draw_spikes(self.counts.blocked, rate, entries, lengths, Factors(*factors), rng)
        return [dataclasses.replace(trials, counts=c, lengths=n, choice=k) for c, n, k in zip(counts, lengths, choices)]

    def _data_of(self, trials: SpikeTrials) -> dict[str, Any]:
        behaviour = {"lengths": trials.lengths, "choice": trials.choice} if self.ending else {}
        return behaviour | {"counts": trials.counts if self.per_unit else trials.counts[:, 0]}

    @property
    def observed(self) -> dict[str, Array]:
        return self._data_of(self.trials)

    @property
    def original_data(self) -> dict[str, Array]:
        scored = {"choice": self.observed["choice"]} if self.ending and not self.given_behaviour else {}
        return {"counts": self.observed["counts"], "lengths": self.trials.lengths} | scored

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        return self._data_of(self.replicates(self.as_draws(values), rng)[0])

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        """With an ending the counts differ in length, so only `replicates` has them."""
        simulated = [self._data_of(trials) for trials in self.replicates(draws, rng)]
        names = ["lengths", "choice"] if self.ending else ["counts"]
        return {name: np.array([data[name] for data in simulated]) for name in names}

    def with_data(self, observed: Values) -> Self:
        if not self.ending:
            return super().with_data(observed)
        if observed.keys() != self.observed.keys():
            raise ValueError(f"The observed arrays are {list(self.observed)}, not {list(observed)}.")
        return self.with_trials(dataclasses.replace(self.trials, **observed))

    def views(self) -> list[str]:
        # This hides the views that the plain parent offers for Gibbs sampling.
        return ["gradient", "density"]

    def default_sampler(self) -> Sampler:
        return HMC()

    def run_length(self, sampler: Sampler) -> RunLength:
        return RunLength(draws=1500, warmup=200) if isinstance(sampler, HMC) else sampler.run_length

    def latent_path(self) -> Any:
        return FullPaths(self)

    def __str__(self) -> str:
        parts = ["gains, non-Poisson counts and spike history"] * self.has_nuisances
        parts += [f'trials that the decision ends ("up" is the choice {self.up_choice})'] * bool(self.ending)
        parts += [f"{name} {value}" for name, value in self.options.items() if name in ("link", "baseline") and value]
        described = f", with {', '.join(parts)}" if parts else ""
        return f"{type(self).__name__} model of spike counts{described}\n{str(self.trials)[1:-1]}"


def _states(entries: Array, trial: Array, rng: np.random.Generator) -> Array:
    """Each block's state, as in `Hidden`, for entries (track, block)."""
    if len(entries) == 1:
        return 1 * (entries[0] == UP) - (entries[0] == DOWN)
    # Of two accumulators, the one that is at its bound for longer has won.
    lead = np.sign(np.bincount(trial, 1 * (entries[UP] == UP) - (entries[DOWN] == UP))).astype(int)
    return (entries == UP).any(axis=0) * np.where(lead, lead, rng.choice([-1, 1], len(lead)))[trial]


@dataclasses.dataclass
class FullPaths(LatentPath):
    """The view for the particle filter and the smoother."""

    model: FullModel

    def process(self, values: Values) -> Any:
        model, draws = self.model, self.model.as_draws(values)
        shared_terms = model._values([model.counts.shared_terms], draws)[0][0]
        return model.counts.process(next(model.passes(draws))[0], shared_terms)

    def start(self, *arguments: Any) -> Any:
        raise ValueError("The full spike models sum their paths out: use HMC or NUTS.")
