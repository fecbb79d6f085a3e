"""The view for variational Bayes: factors that are each improved in turn, given the others.

The posterior is approximated by a product q = q₁ q₂ ⋯. The free energy, E_q[log p(data, θ) - log q(θ)], is the
log evidence minus the divergence of q from the posterior. With the other factors fixed, it is highest at
qᵢ ∝ exp E[log p(data, θ)], so updating the factors in turn never lowers it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcmckit.numerics.arrays import Array

if TYPE_CHECKING:
    from mcmckit.diagnostics.pointwise import Pointwise
    from mcmckit.posterior.factored import FactoredPosterior
    from mcmckit.posterior.factors import Factor

ROUNDING = 1e-13
"""The share of the free energy that is lost in computing it."""


def has_settled(energy: Any, previous: Any, tolerance: float) -> Any:
    """Whether a sweep changed the free energy by too little to go on. A compiled ascent makes a kernel of this."""
    return abs(energy - previous) <= tolerance + ROUNDING * abs(energy)


class Ascent(NamedTuple):
    """Where coordinate ascent ended. With a batch, each field has one entry per member."""

    free_energy: Any
    converged: Any
    sweeps: Any
    trace: Array | None = None
    """The free energy after each sweep, where there is no batch."""


class Approximation:
    """The factors during one ascent. A subclass defines `sweep` and `factors`."""

    def sweep(self) -> Any:
        """Update every factor once, and return the free energy: a number, or one for each member of the block."""
        raise NotImplementedError

    def factors(self) -> dict[str, Factor]:
        """A factor for each of the model's parameters. With a batch, the leading axis is the block's members."""
        raise NotImplementedError

    def details(self) -> dict[str, Array]:
        """Any other numeric arrays to keep, and save, with the fit. With a batch, they too lead with the members."""
        return {}

    def ascend(self, tolerance: float, max_sweeps: int, halted: Callable[[], bool]) -> Ascent:
        """Sweep until the free energy changes by less than `tolerance`. A compiled loop may take this one's place."""
        trace, settled = [np.array(self.sweep(), float)], np.False_
        while len(trace) < max_sweeps and not halted():
            trace.append(energy := np.array(self.sweep(), float))
            with np.errstate(invalid="ignore"):
                settled = np.isfinite(energy) & has_settled(energy, trace[-2], tolerance)
            if (settled | ~np.isfinite(energy)).all():
                break
        shape = trace[-1].shape
        return Ascent(
            trace[-1], np.full(shape, settled), np.full(shape, len(trace)), None if shape else np.array(trace)
        )


class MeanFieldView:
    """What `Model.mean_field` returns. A subclass defines `start`, and may change the rest.

    Building one should cost nothing: a fit asks for it again, for `pointwise` and `problems`.
    """

    batch: int | None = None
    """The number of members, such as voxels, if the model is many independent problems of one form."""
    block: int = 1024
    """How many members one approximation takes on. Threads share out the blocks."""
    restarts: int = 1
    tolerance: float = 1e-8
    max_sweeps: int = 1000
    """`MeanField` takes its defaults from `restarts`, `tolerance` and `max_sweeps`."""

    def start(self, rng: np.random.Generator, init: Mapping[str, Array], members: slice) -> Approximation:
        """Fresh factors for one restart and, with a batch, one block. Several threads may call this at once."""
        raise NotImplementedError

    def refine(self, posterior: FactoredPosterior) -> Mapping[str, Factor]:
        """Factors to take the place of the best restart's, if the model can make up for their independence."""
        return {}

    def pointwise(self, posterior: FactoredPosterior) -> Pointwise | None:
        """Each observation's share of the criteria, if the model has a better way to them than through draws."""
        return None

    def problems(self, posterior: FactoredPosterior) -> list[str]:
        """The model's own reasons not to trust a fit."""
        return []

    def left_out(self, posterior: FactoredPosterior) -> Any:
        """Which members were not fitted on purpose. Their results are NaN, and that is no failure to converge."""
        return False
