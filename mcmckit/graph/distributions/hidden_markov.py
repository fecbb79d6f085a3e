"""`HiddenMarkov`: sequences that switch between a few hidden states."""

import copy
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np

from mcmckit.graph import structure, supports
from mcmckit.graph.distributions.base import Distribution, select
from mcmckit.graph.distributions.domains import Probabilities
from mcmckit.graph.distributions.sequences import Compiled, Sequences, require_shape, rows_of
from mcmckit.graph.expression import Expr, Operand, constant
from mcmckit.graph.restrict import restrict
from mcmckit.latent import markov_paths
from mcmckit.latent.markov_lanes import fastest_chain
from mcmckit.numerics.arrays import Array, Shape


class HiddenMarkov(Sequences):
    """A Markov chain of hidden states, each of which emits from its own distribution. The states are summed out.

    The data's first axis is time. Any further axes, such as units, are independent given the state. NaN, or a mask,
    marks a missing value.

    Parameters
    ----------
    initial : (state,) or (sequence, state)
        The probabilities of the first state.
    transition : (state, state) or (time, state, state)
        `transition[i, j]` is the probability of going from i to j. If it changes, give a matrix for each move, or one
        for each time; then that of a time leads into it, and the first of each sequence is not used.
    emission : Distribution, or a list with one for each state
        The last axis of one distribution is the state: its means may be (state,), (unit, state) or (time, state).
    lengths : list of int, optional
        The lengths of independent sequences, which lie end to end in the data. Each sequence is an observation.

    Examples
    --------
    >>> import mcmckit as mk
    >>> stay = [[0.9, 0.1], [0.1, 0.9]]
    >>> chain = mk.HiddenMarkov(initial=[0.5, 0.5], transition=stay, emission=mk.Poisson(rate=[1, 8]))
    >>> chain.most_likely_path([0, 1, 9, 4, 7, 0, 1])
    array([0, 0, 1, 1, 1, 0, 0])
    """

    takes_missing: ClassVar[bool] = True
    initial: Probabilities
    transition: Probabilities
    emission: Distribution | Sequence[Distribution]

    def __post_init__(self) -> None:
        super().__post_init__()
        states, listed = self.initial.shape[-1], isinstance(self.emission, list | tuple)
        each: list[Any] = list(self.emission) if isinstance(self.emission, list | tuple) else [self.emission]
        if not each or not all(isinstance(one, Distribution) and not isinstance(one, Sequences) for one in each):
            raise ValueError("HiddenMarkov's emission must be a distribution, or a list with one for each state.")
        if len({(one.event_axes, one.support.discrete) for one in each}) > 1 or each[0].event_axes > 1:
            raise ValueError(
                "The states' emissions must be all discrete or all continuous, and all scalars or vectors."
            )
        given = len(each) if listed else (each[0].batch_shape or (1,))[-1]
        if given != states or self.transition.shape[-2:] != (states, states):
            raise ValueError(
                f"HiddenMarkov's initial has {states} states, but its transition has shape {self.transition.shape} and "
                f"its emission has {given} (on its last axis, or in its list). They must agree."
            )

    @property
    def emissions(self) -> list[Distribution]:
        """Each state's own distribution."""
        if not isinstance(self.emission, Distribution):
            return list(self.emission)

        def of_state(argument: Expr, axes: int, state: int) -> Expr:
            if (axis := argument.ndim - axes - 1) < 0:
                return argument
            return restrict(argument, structure.positions(argument.shape).take(state % argument.shape[axis], axis))

        return [self.emission.map(functools.partial(of_state, state=k)) for k in range(self.initial.shape[-1])]

    @property
    def support(self) -> supports.Support:
        first = self.emissions[0]
        return supports.Integers() if first.support.discrete else supports.Interval()

    def value_conditions(self, x: Expr) -> list[Expr]:
        if not x.is_constant:
            return []
        allowed = np.zeros(x.shape, bool)
        for emission in self.emissions:
            known = [c.value != 0 for c in emission.support.conditions(x) if c.is_constant]
            inside = np.asarray(functools.reduce(np.logical_and, known, np.True_))
            allowed |= inside.reshape(inside.shape + (1,) * emission.event_axes)
        return [constant(allowed | np.isnan(x.value))]

    def check_shapes(self, shape: Shape) -> None:
        states, times, sequences = self.initial.shape[-1], shape[0], len(self.starts(shape)) - 1
        require_shape(self, "initial", {"(state,)": (states,), "(sequence, state)": (sequences, states)})
        counts = {"": (), "time, ": (times,), "move, ": (times - sequences,)}
        require_shape(self, "transition", {f"({n}state, state)": (*c, states, states) for n, c in counts.items()})
        for emission in self.emissions:
            cut = len(shape) - emission.event_axes
            if (
                not structure.broadcasts_to(emission.batch_shape, shape[:cut])
                or cut < 1
                or (emission.event_shape not in (None, shape[cut:]))
            ):
                own = emission.batch_shape + (emission.event_shape or ())
                raise ValueError(f"A state's emission has shape {own}, which does not fit the data's shape {shape}.")
        if self.lengths is None and cut > 1 and shape[1] > 1 and not any(one.batch_shape for one in self.emissions):
            raise ValueError(
                f"Data of shape {shape} could be several sequences, or one sequence of several channels. For the "
                f"first, give data.ravel() and lengths=[{shape[1]}] * {shape[0]}; for the second, lengths=[{shape[0]}]."
            )

    def _transitions(self, shape: Shape) -> Expr:
        """An array (1 or time, from, to)."""
        if self.transition.ndim == 2 or len(self.transition) == shape[0]:
            return self.transition.reshape(-1, *self.transition.shape[-2:])
        if not len(self.transition):
            return constant(np.eye(self.initial.shape[-1])[None])
        starts = self.starts(shape)
        moves = np.arange(shape[0]) - np.repeat(np.arange(1, len(starts)), np.diff(starts))
        return rows_of(self.transition, np.maximum(moves, 0))

    @property
    def stages(self) -> int:
        """How many successive states of the compiled chain make up one state."""
        return 1

    def moves(self, shape: Shape) -> tuple[Expr, Expr, Array]:
        """The compiled chain's `initial` and `transition`, and which moves (from, to) can ever happen."""
        states = self.initial.shape[-1]
        return self.initial.reshape(-1, states), self._transitions(shape), np.ones((states, states), bool)

    def log_emissions(self, x: Expr) -> Sequence[Expr]:
        """For each state, the log likelihood of each time's observations."""
        return [_log_emission(emission, x) for emission in self.emissions]

    def compiled(self, x: Expr) -> Compiled:
        initial, transition, allowed = self.moves(x.shape)
        logs = structure.join([row for row in self.log_emissions(x) for _ in range(self.stages)])
        arguments = {"initial": initial, "transition": transition, "log_emission": logs.reshape(-1, len(x))}
        shapes = {name: argument.shape for name, argument in arguments.items()}
        return functools.partial(fastest_chain, shapes, self.starts(x.shape), allowed), arguments

    def during(self, sequences: Array, times: Array, shape: Shape) -> Self:
        def at_times(argument: Expr, axes: int, rank: int) -> Expr:
            return rows_of(argument, times) if argument.ndim - axes == rank and len(argument) > 1 else argument

        part, rank = copy.copy(self), len(shape) - self.emissions[0].event_axes
        part.emission = [emission.map(functools.partial(at_times, rank=rank)) for emission in self.emissions]
        part.initial = rows_of(self.initial, sequences) if self.initial.ndim == 2 else self.initial
        transitions = self._transitions(shape)
        part.transition = rows_of(transitions, times) if len(transitions) > 1 else transitions[0]
        return part

    def draw_states(self, rng: np.random.Generator, shape: Shape) -> Array:
        """A path from the chain alone, for data of this shape."""
        self._value(Expr(shape))
        path = np.zeros(shape[0], int)
        initial, transition, _ = self.moves(shape)
        markov_paths.draw_prior_path(np.array(initial.value), np.array(transition.value), self.starts(shape), path, rng)
        return path // self.stages

    def draw(self, rng: np.random.Generator, shape: Shape) -> Array:
        path, draws = self.draw_states(rng, shape), np.empty(shape)
        for state, emission in enumerate(self.emissions):
            draws[path == state] = emission.draw(rng, shape)[path == state]
        return draws

    def state_probabilities(self, y: Operand) -> Array:
        """The probability of each (time, state), given all of that sequence, for known arguments."""
        return self.probabilities_in(self.evaluated(y, differentiate=True))

    def most_likely_path(self, y: Operand) -> Array:
        """The single sequence of states that is most probable, for known arguments."""
        return self.path_in(self.evaluated(y))

    def draw_path(self, y: Operand, rng: np.random.Generator) -> Array:
        return self.path_in(self.evaluated(y), rng)

    def probabilities_in(self, chain: Any) -> Array:
        """The probabilities (time, state) in a compiled chain that has been differentiated."""
        slopes = chain.slope.log_emission
        return slopes.reshape(-1, self.stages, slopes.shape[1]).sum(axis=1).T

    def path_in(self, chain: Any, rng: np.random.Generator | None = None) -> Array:
        """A random path of a compiled chain given its data, or with no generator the most likely one."""
        path = np.zeros(chain.filtered.shape[1], int)
        if rng is None:
            markov_paths.most_likely_path(chain, path, np.zeros(chain.filtered.shape, int))
        else:
            markov_paths.draw_posterior_path(chain, path, rng)
        return path // self.stages


def _log_emission(emission: Distribution, x: Expr) -> Expr:
    """The log likelihood of each time's observations in one state. A missing one adds nothing."""
    batch = x.shape[: x.ndim - emission.event_axes]
    absent = np.isnan(x.value).reshape(math.prod(batch), -1) if x.is_constant else np.zeros((1, 1), bool)
    if not absent.any():
        return emission.log_density(x).reshape(len(x), -1).sum(axis=1)
    if (absent.any(axis=1) != absent.all(axis=1)).any():
        raise ValueError("Each vector that a HiddenMarkov emits must be wholly observed or wholly missing.")
    seen = np.flatnonzero(~absent[:, 0])
    each = emission.at(seen, batch).log_density(select(x, emission.event_axes, seen, batch))
    return structure.Scatter(seen // math.prod(batch[1:]), (len(x),))(each)
