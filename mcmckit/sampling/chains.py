"""Chains on threads. They take turns in short batches, so that all advance together and can stop soon."""

import collections
import contextlib
import threading
import time
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcmckit.diagnostics.columns import SamplingWarning
from mcmckit.interface.conditionals import Conditionals
from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Interrupted, Run, RunLength, Sampler
from mcmckit.interface.step import Chain
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.memory import require_memory
from mcmckit.numerics.threads import work_on_threads
from mcmckit.posterior.posterior import Posterior
from mcmckit.sampling.chain_state import Mismatch, StateKeeper
from mcmckit.sampling.checkpoint import Checkpoint, Saved
from mcmckit.sampling.continuation import Ending, pack

BATCH_SECONDS = 0.05
FIRST_BATCH = 16
GRACE_SECONDS = 0.3
"""After Ctrl-C, batches have this long to end by themselves, which leaves their chains in a state to go on from."""
SAVE_SECONDS = 2.0
WORK_PER_SAVE = 100
"""Before it saves again, a chain samples this many times as long as its last save took, and for `SAVE_SECONDS`."""


class Progress:
    """How far one chain has come, and the arrays that its draws go into."""

    def __init__(self, number: int, keeper: StateKeeper, length: RunLength, states: Matrix, stats: Matrix) -> None:
        self.number, self.keeper, self.length, self.states, self.stats = number, keeper, length, states, stats
        self.chain: Chain = keeper.chain
        self.warmed = self.kept = 0
        self.batch = 1
        self.halted = False
        self.busy = threading.Lock()
        self.seconds = {"warmup": 0.0, "sampling": 0.0}
        self._saved_at, self._work_before_saving = time.perf_counter(), 0.0
        self._saved_iterations = 0

    @property
    def iterations(self) -> int:
        return self.warmed + self.kept * self.length.thin

    @property
    def finished(self) -> bool:
        return self.kept == self.length.draws

    def advance(self) -> None:
        """Run one batch, and size the next by how long it took."""
        draws, warmup, thin = self.length
        started = time.perf_counter()
        if self.warmed < warmup:
            phase, iterations = "warmup", min(self.batch, warmup - self.warmed)
            self.chain.warm_up(iterations)
            self.warmed = self.chain.warmed
        else:
            for solver in [] if self.kept else self.keeper.solvers:
                # What failed in the search and in warm-up has no bearing on the draws.
                solver.calls = solver.failures = 0
            rows = slice(self.kept, min(self.kept + max(self.batch // thin, 1), draws))
            phase, iterations = "sampling", (rows.stop - rows.start) * thin
            self.chain.draw(self.states[rows], self.stats[rows], thin)
            self.kept = rows.start if self.halted else rows.stop
        elapsed = time.perf_counter() - started
        self.seconds[phase] += elapsed
        self._work_before_saving -= elapsed
        self.batch = min(max(int(iterations * BATCH_SECONDS / max(elapsed, 1e-6)), 1), FIRST_BATCH * self.batch)

    @property
    def save_is_due(self) -> bool:
        return self._work_before_saving <= 0 and (self.finished or time.perf_counter() - self._saved_at >= SAVE_SECONDS)

    def save(self, checkpoint: Checkpoint, seed: int) -> None:
        """Save any new progress. A halted chain stopped in the middle of a transition, so it keeps its last file."""
        if self.halted or self.iterations == self._saved_iterations:
            return
        started, seconds = time.perf_counter(), np.array([*self.seconds.values()])
        try:
            saved = Saved(seed, self.keeper.copy_out(), self.states[: self.kept], self.stats[: self.kept], seconds)
            checkpoint.write(self.number, saved)
            self._saved_iterations = self.iterations
        finally:
            self._saved_at = time.perf_counter()
            self._work_before_saving = WORK_PER_SAVE * (self._saved_at - started)

    def restore(self, saved: Saved) -> None:
        self.keeper.copy_in(saved.state)
        self.warmed, self.kept = self.chain.warmed, len(saved.states)
        self.states[: self.kept], self.stats[: self.kept] = saved.states, saved.stats
        self.seconds = dict(zip(self.seconds, saved.seconds.tolist()))
        self._saved_iterations = self.iterations

    def _one_transition(self) -> Vector:
        """The position and the statistics after it, end to end."""
        state, stats = np.empty_like(self.states[:1]), np.empty_like(self.stats[:1])
        self.chain.draw(state, stats, 1)
        return np.concatenate([state[0], stats[0]])

    def end(self) -> Ending:
        """Where the chain has come to. Finding the sequel moves it on, so it can't be used after this."""
        state, self.halted = self.keeper.copy_out(), True
        return Ending(state, self._one_transition())

    def go_on_from(self, ending: Ending) -> None:
        """Take up an ending. Its sequel is checked, and is the first transition towards the first new draw."""
        self.keeper.copy_in(ending.state)
        sequel = self._one_transition()
        # Another processor may round differently.
        if not np.allclose(sequel, ending.sequel, rtol=1e-6, atol=1e-9, equal_nan=True):
            raise Mismatch("its chains do not move as they did, so the model or the sampler has changed")
        self.states[0], self.stats[0] = np.split(sequel, [self.states.shape[1]])
        if self.length.thin > 1:
            self.chain.draw(self.states[:1], self.stats[:1], self.length.thin - 1)
        self.warmed, self.kept = self.length.warmup, 1


class ChainRunner:
    """Runs the chains of one fit: all that have a stream, or those with the given numbers."""

    def __init__(self, model: Model, sampler: Sampler, run: Run, numbers: Sequence[int] | None = None) -> None:
        self.model, self.sampler, self.settings = model, sampler, run
        self.view = sampler.view_of(model)
        chains = [sampler.start(self.view, rng, run.length.warmup, init) for rng, init in zip(run.streams, run.inits)]
        for chain in chains:
            chain.may_cut_warmup = run.may_cut_warmup
        numbers = range(len(chains)) if numbers is None else numbers
        self.stat_types = chains[0].stat_types
        rows, width = (len(numbers), run.length.draws), chains[0].state.size
        # The states and the quantities decoded from them are in memory together.
        reported = sum(values.size for values in self.view.decode(chains[0].state[None].copy()).values())
        require_memory(8 * rows[0] * rows[1] * (width + reported + len(self.stat_types)), "Keeping these draws")
        self.states, self.stats = np.empty((*rows, width)), np.empty((*rows, len(self.stat_types)))
        self.chains = [
            Progress(number, StateKeeper(chains[number], run.streams[number]), run.length, states, stats)
            for number, states, stats in zip(numbers, self.states, self.stats)
        ]
        self._stopping = False
        self._earlier: Posterior | None = None
        self._checkpoint: tuple[Checkpoint, int] | None = None
        self._save_error: OSError | None = None

    def save_to(self, checkpoint: Checkpoint, seed: int) -> None:
        """Take up whatever progress the checkpoint holds, and save to it from here on."""
        self._checkpoint = checkpoint, seed
        for progress in self.chains:
            if (saved := checkpoint.read(progress.number)) and saved.seed == seed:
                with contextlib.suppress(Mismatch):
                    progress.restore(saved)

    def go_on_from(self, earlier: Posterior, endings: Mapping[int, Ending]) -> None:
        """Start each chain where an earlier fit left it, unless a checkpoint has taken it further."""
        self._earlier = earlier
        for progress in self.chains:
            if not progress.kept:
                progress.go_on_from(endings[progress.number])

    def run(self, info: Mapping[str, Any]) -> Posterior:
        """Run the chains to their ends. Ctrl-C raises `Interrupted`, with the draws so far."""
        draws, warmup, thin = self.settings.length
        self._waiting = collections.deque(progress for progress in self.chains if not progress.finished)
        try:
            work_on_threads(
                self._take_turn,
                min(self.settings.threads, len(self.chains)),
                total=len(self.chains) * (warmup + draws * thin),
                done=lambda: sum(progress.iterations for progress in self.chains),
                label="Sampling" if self.settings.progress else None,
                halt=self._halt,
            )
            return self._posterior(info)
        except KeyboardInterrupt:
            for progress in self.chains:
                self._save(progress)
            raise Interrupted(self._posterior(info) if any(one.kept for one in self.chains) else None) from None
        finally:
            if self._save_error:
                warnings.warn(f"The run's progress was not saved. {self._save_error}", SamplingWarning, stacklevel=2)

    def _take_turn(self) -> bool:
        try:
            progress = self._waiting.popleft()
        except IndexError:
            return False
        with progress.busy:
            if self._stopping:
                return False
            progress.advance()
        if progress.save_is_due:
            self._save(progress)
        if not progress.finished:
            self._waiting.append(progress)
        return True

    def _save(self, progress: Progress) -> None:
        if self._checkpoint:
            try:
                progress.save(*self._checkpoint)
            except OSError as error:
                # A full disk is no reason to lose the draws that are in memory.
                self._save_error = error

    def _halt(self) -> None:
        self._stopping, deadline = True, time.perf_counter() + GRACE_SECONDS
        for progress in self.chains:
            if progress.busy.acquire(timeout=max(deadline - time.perf_counter(), 0)):
                progress.busy.release()
            else:
                progress.halted = True
                progress.chain.halt()

    def _posterior(self, info: Mapping[str, Any]) -> Posterior:
        """The draws so far. If the chains' lengths differ, the largest rectangle that they fill."""
        kept = np.array([chain.kept for chain in self.chains])
        length = int(max(kept, key=lambda length: length * (kept >= length).sum()))
        chosen = slice(None) if kept.min() >= length else kept >= length
        states, stats = self.states[chosen, :length], self.stats[chosen, :length]
        rows = states.reshape(-1, states.shape[2])
        if self._earlier is not None and isinstance(self.view, Conditionals):
            decoded = self.view.decode_after(rows, self._earlier.pooled())
        else:
            decoded = self.view.decode(rows)
        draws = {name: values.reshape(len(states), length, *values.shape[1:]) for name, values in decoded.items()}
        named: dict[str, Any] = {
            name: stats[:, :, k].astype(kind) for k, (name, kind) in enumerate(self.stat_types.items())
        }
        seconds = {f"{phase}_seconds": sum(c.seconds[phase] for c in self.chains) for phase in ("warmup", "sampling")}
        size = {"chains": len(states), "draws": length, "partial": not all(one.finished for one in self.chains)}
        posterior = Posterior(self.model, draws, named, {**info, **size, **seconds})
        if self._earlier is None and (skipped := min(progress.chain.skipped for progress in self.chains)):
            posterior.info["warmup_made"] = self.settings.length.warmup - skipped
        if solvers := [solver for progress in self.chains for solver in progress.keeper.solvers]:
            posterior.info["solves"] = sum(solver.calls for solver in solvers)
            posterior.info["failed_solves"] = sum(solver.failures for solver in solvers)
        chains = [progress for progress in self.chains if progress.kept >= length]
        if any(progress.halted for progress in chains):
            posterior.info["not_resumable"] = "it was interrupted in the middle of a long transition"
        else:
            endings = {progress.number: progress.end() for progress in chains}
            posterior.continuation = pack(self.sampler, self.settings.inits, endings)
        return posterior
