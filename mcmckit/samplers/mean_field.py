"""Mean-field variational Bayes by coordinate ascent (Bishop 2006, chapter 10).

The model supplies the updates: see `interface/mean_field.py`. This file runs them from each start, on each
block of a batch, and keeps whichever ends with the highest free energy.
"""

import collections
import itertools
import threading
from typing import Any, ClassVar

import numpy as np

from mcmckit.interface.mean_field import Approximation, Ascent, MeanFieldView
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Interrupted, Run, RunLength, Solver
from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.memory import require_memory
from mcmckit.numerics.threads import work_on_threads
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.factors import Factor


class MeanField(Solver):
    """Approximate the posterior by independent factors, in closed form.

    The fit has `free_energy`, a lower bound on the log evidence, and `converged`. The `chains` and `draws` of
    `sample` only give the shape of the draws that it makes on demand.

    Parameters
    ----------
    restarts : int, optional
        How many starts to try. The best is kept.
    tolerance : float, optional
        The ascent has converged once a sweep changes the free energy by less than this, in nats.
    max_sweeps : int, optional
        The number of sweeps after which to give up. The model chooses the defaults of these three settings.
    refine : bool
        Whether a model that can make up for the independence of its factors does so, after the ascent.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.NormalUnknownVariance(y=[1, 2, 3], prior_mean=2, prior_count=1, prior_shape=2, prior_scale=1)
    >>> post = mk.sample(model, MeanField())
    >>> float(post.mean("mean")), bool(post.converged), bool(post.free_energy < model.log_marginal_likelihood())
    (2.0, True, True)
    """

    view: ClassVar[str] = "mean_field"
    run_length: ClassVar[RunLength] = RunLength(draws=1000, warmup=0)

    def __init__(
        self,
        restarts: int | None = None,
        tolerance: float | None = None,
        max_sweeps: int | None = None,
        refine: bool = True,
    ):
        for name, value in {"restarts": restarts, "max_sweeps": max_sweeps}.items():
            if value is not None:
                whole(name, value, 1)
        if tolerance is not None and not (isinstance(tolerance, int | float | np.number) and 0 <= tolerance < np.inf):
            raise ValueError(f"tolerance must be a number of nats, 0 or more, not {tolerance!r}.")
        self.restarts, self.tolerance, self.max_sweeps, self.refine = restarts, tolerance, max_sweeps, refine

    def solve(self, model: Model, run: Run) -> FactoredPosterior:
        view: MeanFieldView = model.mean_field()
        restarts, max_sweeps = int(self.restarts or view.restarts), int(self.max_sweeps or view.max_sweeps)
        tolerance = float(view.tolerance if self.tolerance is None else self.tolerance)
        size = view.batch or 1
        blocks = [slice(start, min(start + view.block, size)) for start in range(0, size, view.block)]
        entropy = int(run.streams[0].integers(2**53))
        waiting = collections.deque(itertools.product(range(restarts), blocks))
        best, halted = _Best(view.batch, restarts), threading.Event()

        def take_turn() -> bool:
            try:
                restart, members = waiting.popleft()
            except IndexError:
                return False
            rng = np.random.default_rng([entropy, restart, members.start])
            approximation = view.start(rng, run.inits[restart % len(run.inits)], members)
            best.offer(restart, members, approximation, approximation.ascend(tolerance, max_sweeps, halted.is_set))
            return True

        info = {"sampler": repr(self), "chains": len(run.streams), "draws": run.length.draws, "draw_seed": entropy + 1}
        info |= {"restarts": restarts, "tolerance": tolerance, "max_sweeps": max_sweeps}
        try:
            threads, label = min(run.threads, len(waiting)), "Fitting" if run.progress else None
            work_on_threads(take_turn, threads, size * restarts, lambda: best.offered, label, halted.set)
        except KeyboardInterrupt:
            raise Interrupted(best.posterior(model, info | {"partial": True}) if best.offered else None) from None
        posterior = best.posterior(model, info)
        if self.refine and np.isfinite(posterior.free_energy).all() and (refined := view.refine(posterior)):
            posterior.factors.update(refined)
            posterior.info["refined"] = True
        return posterior


class _Best:
    """The best result so far for each member. A model without a batch is kept as a batch of one."""

    def __init__(self, batch: int | None, restarts: int) -> None:
        self.batched, self.size, self.offered = batch is not None, batch or 1, 0
        self.energies = np.full((self.size, restarts), np.nan)
        self.winner = np.full(self.size, -1)
        self.arrays: dict[tuple[str, str], Array] = {}
        self.kinds: dict[str, type[Factor]] = {}
        self.trace: Array | None = None
        self._lock = threading.Lock()

    def offer(self, restart: int, members: slice, approximation: Approximation, ascent: Ascent) -> None:
        factors = approximation.factors()
        details = {"free_energy": ascent.free_energy, "converged": ascent.converged, "sweeps": ascent.sweeps}
        groups = {name: factor.arrays for name, factor in factors.items()} | {"": details | approximation.details()}
        arrays = {
            (name, field): np.asarray(array) if self.batched else np.asarray(array)[None]
            for name, group in groups.items()
            for field, array in group.items()
        }
        with self._lock:
            if not self.arrays:
                self._allocate(arrays)
                self.kinds = {name: type(factor) for name, factor in factors.items()}
            new, old = (
                np.nan_to_num(e, nan=-np.inf) for e in (ascent.free_energy, self.arrays["", "free_energy"][members])
            )
            winner = self.winner[members]
            # A tie goes to the earlier restart, so that the order in which threads finish does not matter.
            better = (winner < 0) | (new > old) | ((new == old) & (restart < winner))
            chosen = slice(None) if better.all() else better
            for key, array in arrays.items():
                self.arrays[key][members][chosen] = array[chosen]
            winner[better], self.energies[members, restart] = restart, ascent.free_energy
            if better.all():
                self.trace = ascent.trace
            self.offered += len(winner)

    def _allocate(self, arrays: dict[tuple[str, str], Array]) -> None:
        require_memory(self.size * sum(array[0].nbytes for array in arrays.values()), "Keeping these factors")
        for key, array in arrays.items():
            self.arrays[key] = np.zeros((self.size, *array.shape[1:]), array.dtype)
        self.arrays["", "free_energy"][:] = np.nan

    def posterior(self, model: Model, info: dict[str, Any]) -> FactoredPosterior:
        groups: dict[str, dict[str, Array]] = collections.defaultdict(dict)
        for (name, field), array in (self.arrays | {("", "restart_free_energy"): self.energies}).items():
            if array.dtype.kind == "f":
                array[self.winner < 0] = np.nan
            groups[name][field] = array if self.batched else array[0]
        details = groups[""] | ({} if self.trace is None else {"trace": self.trace})
        return FactoredPosterior(
            model, {name: kind(**groups[name]) for name, kind in self.kinds.items()}, details, info
        )
