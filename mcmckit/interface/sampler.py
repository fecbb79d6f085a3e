"""`Sampler`: an algorithm that runs on one view of a model, and knows no model by name."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from mcmckit.interface.density import Density, Target
from mcmckit.interface.step import Chain, Move, PythonChain
from mcmckit.numerics.arrays import Array, Vector

if TYPE_CHECKING:
    from mcmckit.interface.model import Model
    from mcmckit.posterior.posterior import Posterior


class RunLength(NamedTuple):
    """Kept draws and warm-up iterations for each chain, and the iterations between kept draws."""

    draws: int = 1000
    warmup: int = 1000
    thin: int = 1


class Run(NamedTuple):
    """The checked settings of one call to `sample`. Each chain has its own random stream and start."""

    length: RunLength
    streams: list[np.random.Generator]
    inits: list[Mapping[str, Array]]
    threads: int
    progress: bool
    may_cut_warmup: bool = False
    """Whether the warm-up's length is only a limit, as it is unless the user gave it."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a fit. `posterior` has the draws so far, or is None if none were kept.

    If sampling had not ended, it is marked as partial. After `sample_many`, `fits` has the posteriors by name.

    Examples
    --------
    >>> import mcmckit as mk
    >>> try:
    ...     post = mk.sample(mk.GammaPoisson(counts=[4, 7, 5]), seed=1)
    ... except mk.Interrupted as error:
    ...     post = error.posterior
    >>> post.partial
    False
    """

    def __init__(self, posterior: Posterior | None, fits: Mapping[Any, Posterior] | None = None) -> None:
        place = ".fits" if fits else None if posterior is None else ".posterior"
        super().__init__(f"The draws so far are in this error's {place}." if place else "No draws were kept.")
        self.posterior, self.fits = posterior, fits or {}


class Sampler:
    """The base class of inference algorithms. The simplest subclass defines only `step`.

    Examples
    --------
    >>> class RandomWalk(Sampler):
    ...     def step(self, log_density, position, rng):
    ...         proposal = position + rng.normal(size=position.size)
    ...         gain = log_density(proposal) - log_density(position)
    ...         return proposal if np.log(rng.random()) < gain else position
    """

    view: ClassVar[str] = "density"
    """The view that it needs: "density", "gradient", "conditionals", "latent_path" or "mean_field"."""
    run_length: ClassVar[RunLength] = RunLength()

    def step(self, log_density: Target, position: Vector, rng: np.random.Generator) -> Vector:
        """The next position of a chain on the unconstrained vector."""
        raise NotImplementedError(f"{type(self).__name__} must define step() or start().")

    def view_of(self, model: Model) -> Any:
        """The view of a model that all the chains of one fit share."""
        return getattr(model, "density" if self.view == "gradient" else self.view)()

    def start(self, view: Any, rng: np.random.Generator, warmup: int, init: Mapping[str, Array]) -> Chain:
        """A new chain."""
        gradients = self.view == "gradient"
        target = view.target(gradients)
        return PythonChain(lambda state: self.step(target, state, rng), view.start(target, rng, init, gradients))

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({settings})"


class DensitySampler(Sampler):
    """A compiled sampler for a density. Gibbs can nest it, on a block of the state."""

    def move(self, target: Target, position: Vector) -> Move:
        """A step that updates this position in place."""
        raise NotImplementedError

    def start(self, view: Density, rng: np.random.Generator, warmup: int, init: Mapping[str, Array]) -> Chain:
        gradients = self.view == "gradient"
        target = view.target(gradients)
        move = self.move(target, view.start(target, rng, init, gradients))
        return Chain(view.assist(move, rng), move.position, rng, warmup)


class Solver(Sampler):
    """A method that runs no chains, and builds the whole posterior itself."""

    def solve(self, model: Model, run: Run) -> Posterior:
        """The posterior of a model that offers this method's view."""
        raise NotImplementedError
