"""The density view: a log posterior on an unconstrained vector."""

import functools
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from mcmckit.interface.search.hills import Hill, find_hills
from mcmckit.interface.search.starts import scatter, with_mass
from mcmckit.interface.step import Move, Step
from mcmckit.interface.target import Target
from mcmckit.numerics.arrays import Array, Matrix, Vector
from mcmckit.numerics.compiler.fingerprint import fingerprint

__all__ = ["Density", "Target"]

GUESSES = 240
"""The number of starting points tried from each source, if they fit in `GUESSED_CELLS` numbers."""
GUESSED_CELLS = 2**17


def widening(attempt: int) -> float:
    """What to multiply a random start by: 1 at first, and then more and less than that by turns."""
    return 1.05 ** (max(attempt - 10, 0) * (-1) ** attempt)


class Density:
    """A model's posterior as a function of `size` unconstrained numbers."""

    size: int
    has_gradient: bool = False
    """Whether the search for starts may ask for gradients even though the sampler does not."""

    def target(self, gradients: bool = True, tempered: bool = False) -> Target:
        """A fresh target. Without `gradients` it may skip them; without `tempered` its temperature stays 1."""
        raise NotImplementedError

    def decode(self, states: Array) -> dict[str, Array]:
        """The model's named quantities for each row of positions."""
        raise NotImplementedError

    def encode(self, values: Mapping[str, Array]) -> Array:
        """A row of positions for each draw of the parameters."""
        raise NotImplementedError

    def log_folding(self, positions: Matrix) -> Array:
        """What to add to the log density for that of the decoded draws, if decoding renumbers parts that can swap."""
        return np.zeros(len(positions))

    def guess(self, rng: np.random.Generator, init: Mapping[str, Array]) -> Vector:
        """A position to search from, which agrees with any values that the user gave."""
        if init:
            raise ValueError(f"{type(self).__name__} does not accept starting values. Leave out `init`.")
        return rng.uniform(-2, 2, self.size)

    def guesses(self, rng: np.random.Generator, init: Mapping[str, Array], count: int) -> list[Matrix]:
        """Rows of such positions, from each source that the model has."""
        return [np.array([self.guess(rng, init) * (1.0 if init else widening(k)) for k in range(count)])]

    def impose(self, positions: Matrix, init: Mapping[str, Array]) -> Matrix:
        """Positions that have been moved, changed again to agree with the user's values."""
        return positions

    def recentred(self) -> "Density":
        """The same posterior in coordinates without funnels, if the model can find any."""
        return self

    def assist(self, move: Move, rng: np.random.Generator) -> Step:
        """A sampler's move, joined by any moves of the model's own, such as jumps between its modes."""
        return move

    def explain(self, position: Vector) -> str:
        """Why the log density or its gradient is not finite at a position."""
        return "the log density or its gradient is not finite"

    def hills(self, target: Target, rng: np.random.Generator, init: Mapping[str, Array], gradients: bool) -> list[Hill]:
        """The distinct regions of high density that a search finds, heaviest first."""
        usual = int(np.clip(GUESSED_CELLS // self.size, 12, GUESSES))
        for count in sorted({usual, GUESSES}):
            guesses = self.guesses(rng, init, count)
            if hills := find_hills(target, guesses, gradients, held=bool(init)):
                return hills
        raise ValueError(
            f"None of {GUESSES} starting points has a finite density. At the first, {self.explain(guesses[0][0])}. "
            "Correct the model there, or give starting values with `init`."
        )

    @functools.cached_property
    def _searches(self) -> dict[str, tuple[Target, Iterator[Hill]]]:
        """Chains with the same `init` share one search, and take its hills in turn."""
        return {}

    def start(self, target: Target, rng: np.random.Generator, init: Mapping[str, Array], gradients: bool) -> Vector:
        """A position for the next chain: where the posterior has mass, given any values that the user gave."""
        key, has_gradient = fingerprint(dict(init)), gradients or self.has_gradient
        if key not in self._searches:
            ground = self.target() if has_gradient and not gradients else target
            hills = self.hills(ground, rng, init, has_gradient)
            self._searches[key] = ground, itertools.cycle(with_mass(ground, hills, has_gradient))
        ground, turns = self._searches[key]
        hill = next(turns)
        position = scatter(ground, hill, has_gradient, rng)
        imposed = self.impose(position[None].copy(), init)[0]
        return np.array(imposed) if np.isfinite(target(imposed)) else position
