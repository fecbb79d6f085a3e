"""The distributions of the sequences: a Markov chain, and a semi-Markov chain written as a longer Markov one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mcmckit.graph import functions, structure
from mcmckit.graph.distributions.domains import Probabilities, Probability
from mcmckit.graph.distributions.hidden_markov import HiddenMarkov
from mcmckit.graph.expression import Expr
from mcmckit.graph.matrices import Linear
from mcmckit.numerics.arrays import Array, Shape


class Switching(HiddenMarkov):
    """A `HiddenMarkov` of known, checked data (time, unit), whose emissions are all of one `Family`."""

    family: Any = None

    def value_conditions(self, x: Expr) -> list[Expr]:
        return []

    def argument_conditions(self) -> list[Expr]:
        return []

    def log_emissions(self, x: Expr) -> Sequence[Expr]:
        """Each state's log likelihoods, without the part that all states share."""
        y, seen = _filled(x)
        rows: list[Any] = [0.0] * len(self.emissions)
        factors = [self.family.factors(emission, y) for emission in self.emissions]
        for statistic, of_states in zip(self.family.statistics(y, seen), zip(*factors)):
            if statistic is seen and seen.all():
                terms = [factor.sum(axis=-1) for factor in of_states]
            elif of_states[0].ndim == 1:
                terms = list(map(Linear.of(np.asarray(statistic, float)), of_states))
            else:
                terms = [(factor * statistic).sum(axis=-1) for factor in of_states]
            rows = [row + term for row, term in zip(rows, terms)]
        return [structure.broadcast(row, (len(y),)) for row in rows]

    def formula(self, x: Expr) -> Expr:
        return super().formula(x) + self.family.shared(self.emissions[0], _filled(x)[0], self.starts(x.shape))


class SemiMarkov(Switching):
    """A visit to a state passes through r stages, and leaves each with probability `advance` at every step.

    Its length is then negative binomial, and more regular the larger r is. Each visit draws r from the state's
    `stage_weights`, so the lengths follow a mixture, of which the geometric distribution is the case r = 1 (Johnson and
    Willsky 2014, ICML). `transition` says where the next visit is. A sequence begins at a random point of a visit.
    """

    advance: Probability = None
    stage_weights: Probabilities = None

    @property
    def stages(self) -> int:
        return self.stage_weights.shape[-1]

    def moves(self, shape: Shape) -> tuple[Expr, Expr, Array]:
        # The compiled chain's state is (state, the number of stages still to come).
        states, stages = self.stage_weights.shape
        same, advance = np.eye(states)[:, None, :, None], self.advance[:, None, None, None]
        stay, onward = same * np.eye(stages)[:, None], same * np.eye(stages, k=-1)[:, None]
        leave = (1 - same) * (np.arange(stages) == 0)[:, None, None] * np.ones(stages)
        entering = self.transition[:, None, :, None] * self.stage_weights
        transition = stay * (1 - advance) + advance * (onward + leave * entering)
        passed = self.stage_weights @ np.tri(stages)
        initial = self.initial[:, None] * passed / passed.sum(axis=-1, keepdims=True)
        size = states * stages
        return (
            initial.reshape(1, size),
            transition.reshape(1, size, size),
            (stay + onward + leave).reshape(size, -1) > 0,
        )


def off_diagonal(entries: Expr) -> Expr:
    """An array (state, state, ...) with a zero diagonal, from its entries (state, other state, ...)."""
    shape = (len(entries), len(entries), *entries.shape[2:])
    places = structure.positions(shape)[~np.eye(len(entries), dtype=bool)]
    return structure.Scatter(places.ravel(), shape)(entries.ravel())


def driven(transition: Expr, weights: Expr, drivers: Array) -> Expr:
    """A matrix for each time. `weights` (from, other, input) add to the log odds of a switch against staying."""
    states, times = len(transition), Linear.of(drivers)
    rows = []
    for i, own in enumerate(off_diagonal(weights)):
        odds = [transition[i, j] * (1.0 if i == j else np.exp(times(own[j]))) for j in range(states)]
        total = sum(odds)
        rows += [one / total for one in odds]
    return functions.stack(rows, axis=-1).reshape(-1, states, states)


def _filled(x: Expr) -> tuple[Array, Array]:
    """The data with zeros for the missing values, and which are not missing."""
    seen = ~np.isnan(x.value)
    return x.value if seen.all() else np.where(seen, x.value, 0.0), seen
