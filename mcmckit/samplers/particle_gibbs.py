"""Particle Gibbs (Andrieu, Doucet and Holenstein 2010), with backward sampling (Whiteley 2010).

Redraw the hidden paths given the parameters, and then the parameters given the paths. A new path comes
from a particle filter in which one particle is held to the old path, and that makes the step exact for
any number of particles. The chain is slow wherever the paths pin a parameter down far more tightly
than the data do, as they do a diffusion's variance.
"""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np

from mcmckit.interface.latent_path import LatentPath
from mcmckit.interface.sampler import DensitySampler, RunLength, Sampler
from mcmckit.interface.step import Chain, QuietStep
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.jit import kernel
from mcmckit.samplers.gibbs import Sweep
from mcmckit.samplers.nuts import NUTS
from mcmckit.samplers.particle_filter import Cloud, cloud_for, run_filter, walk_back


class ParticleGibbs(Sampler):
    """Gibbs sampling for any model with a latent path.

    Parameters
    ----------
    particles : int
        With more particles, paths change more from one sweep to the next. A few dozen are often enough.
    rest : Sampler, optional
        The sampler for the parameters, given the paths. By default, NUTS.

    Examples
    --------
    >>> ParticleGibbs(particles=20).particles
    20
    """

    view: ClassVar[str] = "latent_path"
    run_length: ClassVar[RunLength] = RunLength(draws=2000, warmup=1000, thin=5)

    def __init__(self, particles: int = 200, rest: DensitySampler | None = None) -> None:
        whole("particles", particles, 2)
        self.particles, self.rest = int(particles), NUTS() if rest is None else rest
        if not isinstance(self.rest, DensitySampler):
            raise ValueError(f"ParticleGibbs can nest a sampler such as mk.NUTS() or mk.Metropolis(), not {rest!r}.")

    def start(self, view: LatentPath, rng: np.random.Generator, warmup: int, init: Mapping[str, Array]) -> Chain:
        state, process, update = view.start(self.rest, rng, init)
        steps = [DrawPaths(cloud=cloud_for(process, self.particles)), update]
        return Chain(Sweep.of(steps), state, rng, warmup)


class DrawPaths(QuietStep):
    """Replace each sequence's path."""

    cloud: Cloud

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        for sequence in range(self.cloud.process.starts.size - 1):
            if run_filter(self.cloud, sequence, True, rng) > -np.inf:
                walk_back(self.cloud, sequence, rng)
