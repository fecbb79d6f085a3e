"""What the spike models share. Each is a graph: priors, and one distribution of the counts."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from mcmckit.graph.coordinates import Rerouted, SoftlyPositive, Tapered, spans
from mcmckit.graph.distributions.base import Distribution
from mcmckit.graph.distributions.combinators import Truncated
from mcmckit.graph.expression import Expr, Operand, constant
from mcmckit.graph.graph import Graph
from mcmckit.graph.supports import Interval
from mcmckit.interface.model import Description, Values
from mcmckit.interface.search.hills import Hill
from mcmckit.interface.search.peaks import Peak
from mcmckit.models.on_graph import GraphModel
from mcmckit.models.priors import checked_priors, described_priors, describing
from mcmckit.models.spikes.counts import SpikeCounts
from mcmckit.models.spikes.density import SpikeDensity
from mcmckit.models.spikes.priors import mean_rate, priors_of_2015
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array, Shape
from mcmckit.numerics.memory import require_memory
from mcmckit.posterior.posterior import Posterior
from mcmckit.recordings.trials import SpikeTrials

POSITIVE = ["rate", "rate_initial", "rate_down", "rate_up", "step_mean", "step_shape", "variance", "baseline"]
POSITIVE += ["trial_gain_sd", "delay", "delay_spread"]
BOUNDED = {"p_up": (0.0, 1.0), "lapse": (0.0, 1.0), "start": (-np.inf, 1.0)}


class Hidden(NamedTuple):
    """One posterior draw of what lay behind each bin's counts."""

    state: Array
    """1 after a step up or at the upper bound, -1 after a step down or at the lower one, and before that 0."""
    rate: Array
    """(bin, unit), in spikes/s, with any gains but without the spike history."""
    drive: Array
    """(bin, unit): minus the log probability of no spike, given the earlier ones."""


def check_trials(trials: SpikeTrials) -> None:
    if not isinstance(trials, SpikeTrials):
        raise ValueError(f"Expected SpikeTrials, as from mk.SpikeTrials.from_counts, not {type(trials).__name__}.")


class SpikeModel(GraphModel):
    """Poisson counts whose rate follows one hidden path in each trial. An observation is a trial."""

    def __init__(self, trials: SpikeTrials, history: int, priors: Mapping[str, Any] | str | None) -> None:
        check_trials(trials)
        history = whole("history, the filter's number of bins,", history, 0)
        require_memory(64.0 * trials.counts.size * history, "The history filter")
        self.trials, self.history = trials, history
        self.axes = {name: axes for name, axes in self.dimensions().items() if axes}
        self._priors = self._checked_priors(priors or {})
        self.graph = Graph()
        self.searched: dict[int, tuple[list[Hill], list[Peak]]] = {}
        self.observe()

    def observe(self) -> None:
        """Fill in the graph."""
        trials, counts = self.trials, self.build(self.graph)
        shared = {"lengths": trials.lengths, "bin_width": trials.bin_width}
        if self.history:
            shared["history"] = self.add(self.graph, "history")
            shared["before"] = trials.before if self.per_unit else trials.before[..., 0]
        self.graph.observe("counts", counts(**shared), self.observed["counts"])

    # What a subclass supplies.

    def dimensions(self) -> dict[str, dict[str, list[str]]]:
        """The labelled axes of each parameter, in the order of a summary."""
        return {"history": self.per_unit | {"lag": [str(k + 1) for k in range(self.history)]}} if self.history else {}

    def default_priors(self) -> dict[str, Distribution]:
        raise NotImplementedError

    def build(self, g: Graph) -> Callable[..., SpikeCounts]:
        """Add every parameter but the history filter. Return the counts' distribution, without the shared arguments."""
        raise NotImplementedError

    def guesses(self, rng: np.random.Generator) -> dict[str, Any]:
        """Draw plausible values of the parameters, which differ from call to call."""
        raise NotImplementedError

    def search_starts(self, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        """Yield the starts of the search for modes. They should be scattered enough for some to lead to each mode."""
        return (self.guesses(rng) for _ in range(2))

    @property
    def neutral(self) -> dict[str, Any]:
        """Values for the parameters that guesses leave out."""
        return {"history": 0.0}

    @property
    def options(self) -> dict[str, Any]:
        """The arguments that rebuild this model, apart from its trials and priors."""
        return {"history": self.history}

    # Building.

    @property
    def per_unit(self) -> dict[str, list[str]]:
        return {"unit": self.trials.units} if len(self.trials.units) > 1 else {}

    @property
    def per_condition(self) -> dict[str, list[str]]:
        return {"condition": self.trials.conditions}

    def _checked_priors(self, given: Mapping[str, Any] | str) -> dict[str, Distribution]:
        names = list(self.parameters)
        if isinstance(given, str):
            if given != "2015" or self.per_unit or self.options.get("link", "softplus") != "softplus":
                raise ValueError('priors must be a dict, or "2015" for one unit and the softplus link.')
            given = {name: prior for name, prior in priors_of_2015().items() if name in names}
        priors = self.default_priors() | checked_priors(given, names, POSITIVE)
        for name in priors.keys() & BOUNDED.keys():
            (low, high), support = BOUNDED[name], priors[name].support
            lower, upper = (getattr(support, side, None) for side in ("lower", "upper"))
            if (-np.inf if lower is None else lower.value.min()) < low or upper is None or upper.value.max() > high:
                priors[name] = Truncated(distribution=priors[name], lower=low, upper=high)
        return {name: priors[name] for name in names}

    def add(self, g: Graph, name: str, prior: Distribution | None = None, **placing: Operand) -> Expr:
        """Add a parameter, by default with its own prior."""
        return g.param(name, prior or self._routed(name), self.parameters[name], **placing)

    def _routed(self, name: str) -> Distribution:
        """Change a prior's coordinates if the posterior may lean on a bound, where the log scale has a long tail."""
        prior, low_rate = self._priors[name], 0.1 * mean_rate(self.trials)
        knees: dict[str, Any] = {"baseline": low_rate, "step_shape": 1.0, "trial_gain_sd": 0.05, "dispersion": 0.02}
        knees |= {} if self.per_unit else {"rate_down": low_rate}
        support = prior.support
        if name in BOUNDED and spans(prior, 0, 1):
            return Rerouted(distribution=prior, route=Tapered(Interval(0, 1)))
        if name in knees and type(support) is Interval and support.lower is not None and support.upper is None:
            return Rerouted(distribution=prior, route=Tapered(SoftlyPositive(knees[name]), support.lower.value))
        return prior

    def at(self, values: Values) -> Any:
        """The distribution of the counts, for one value of each parameter."""
        return next(self.graph.distributions("counts", self.as_draws(values)))

    def hidden_draws(self, draws: Values, rng: np.random.Generator) -> Iterator[Hidden]:
        """A draw of the hidden paths given the spikes, for each draw of the parameters."""
        counts = self.observed["counts"]
        each: Iterator[Any] = self.graph.distributions("counts", draws)
        for distribution in each:
            path = distribution.draw_path(counts, rng)
            rate = distribution.rates(path, counts.shape)
            exposure = distribution.exposure(constant(counts)).value.T if self.history else self.trials.bin_width
            yield Hidden(distribution.states(path), rate, rate * exposure)

    def replicates(self, draws: Values, rng: np.random.Generator) -> list[SpikeTrials]:
        """New trials for each draw of the parameters."""
        return [self.trials.with_counts(counts) for counts in self.simulate_many(draws, rng)["counts"]]

    def bin_by_bin(self) -> Self:
        """The same model, with a hidden path that can change in every bin."""
        return self

    def with_trials(self, trials: SpikeTrials) -> Self:
        """The same model, priors included, for other trials in the same conditions."""
        return self._rebuilt(trials, {})

    def _rebuilt(self, trials: SpikeTrials, priors: Mapping[str, Any], **options: Any) -> Self:
        return type(self)(trials, priors=self._priors | dict(priors), **self.options | options)

    # The interface of a model.

    @functools.cached_property
    def parameters(self) -> dict[str, Shape]:
        return {name: tuple(map(len, axes.values())) for name, axes in self.dimensions().items()}

    @property
    def priors(self) -> dict[str, Any]:
        return dict(self._priors)

    @property
    def observed(self) -> dict[str, Array]:
        return {"counts": self.trials.counts if self.per_unit else self.trials.counts[:, 0]}

    @property
    def original_data(self) -> dict[str, Array]:
        return self.observed | {"lengths": self.trials.lengths}

    def simulate_trials(self, values: Values, seed: int | np.random.Generator | None = None) -> SpikeTrials:
        """New trials, with the conditions of the model's own, and their lengths unless it models those too."""
        return self.replicates(self.as_draws(values), np.random.default_rng(seed))[0]

    def with_data(self, observed: Values) -> Self:
        if list(observed) != ["counts"]:
            raise ValueError(f"The only observed array is 'counts', not {list(observed)}.")
        return self.with_trials(self.trials.with_counts(observed["counts"]))

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        return self._rebuilt(self.trials, priors)

    def subset(self, rows: ArrayLike) -> Self:
        return self.with_trials(self.trials.subset(self.row_numbers(rows)))

    def views(self) -> list[str]:
        return ["gradient", "density"]

    def density(self) -> SpikeDensity:
        return SpikeDensity(self)

    def describe(self) -> Description | None:
        trials = self.trials.describe()
        return describing(self._priors, {"options": self.options, "trials": trials.settings}, trials.arrays)

    @classmethod
    def from_description(cls, description: Description) -> Self:
        trials = SpikeTrials(**description.settings["trials"] | description.arrays)
        return cls(trials, priors=described_priors(description), **description.settings["options"])

    def __str__(self) -> str:
        settings = "".join(
            f", {name} {value}" for name, value in self.options.items() if value and name != "refinement"
        )
        return f"{type(self).__name__} model of Poisson spike counts{settings}\n{str(self.trials)[1:-1]}"


def spike_model_of(posterior: Posterior) -> SpikeModel:
    if not isinstance(model := getattr(posterior, "model", posterior), SpikeModel) or model is posterior:
        raise ValueError(f"This is for a fit to spike trains, not for a {type(model).__name__}.")
    return model


def leading_pattern(trials: SpikeTrials) -> tuple[Array, Array]:
    """The main way in which trials differ: a standardised score for each trial, and each unit's slope on it."""
    durations = trials.lengths[:, None] * trials.bin_width
    rates = np.add.reduceat(trials.counts, trials.starts[:-1]) / durations
    centred = rates - rates.mean(axis=0)
    scores = np.linalg.svd(centred / np.sqrt(rates.mean(axis=0) + 1), full_matrices=False)[0][:, 0] * len(rates) ** 0.5
    return scores, scores @ centred / len(rates)
