"""Chains on threads. They take turns in short batches, so that all advance together and can stop soon."""

import collections
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from mcmckit.interface.model import Model
from mcmckit.interface.sampler import Run, RunLength, Sampler
from mcmckit.interface.step import Chain
from mcmckit.numerics.arrays import Matrix
from mcmckit.numerics.memory import require_memory
from mcmckit.numerics.threads import work_on_threads
from mcmckit.posterior.posterior import Posterior

BATCH_SECONDS = 0.05
FIRST_BATCH = 16


class Progress:
    """How far one chain has come, and the arrays that its draws go into."""

    def __init__(self, chain: Chain, length: RunLength, states: Matrix, stats: Matrix) -> None:
        self.chain, self.length, self.states, self.stats = chain, length, states, stats
        self.warmed = self.kept = 0
        self.batch = 1
        self.halted = False
        self.seconds = {"warmup": 0.0, "sampling": 0.0}

    def advance(self) -> None:
        """Run one batch, and size the next by how long it took."""
        draws, warmup, thin = self.length
        started = time.perf_counter()
        if self.warmed < warmup:
            phase, iterations = "warmup", min(self.batch, warmup - self.warmed)
            self.chain.warm_up(iterations)
            self.warmed += iterations
        else:
            rows = slice(self.kept, min(self.kept + max(self.batch // thin, 1), draws))
            phase, iterations = "sampling", (rows.stop - rows.start) * thin
            self.chain.draw(self.states[rows], self.stats[rows], thin)
            self.kept = rows.start if self.halted else rows.stop
        elapsed = time.perf_counter() - started
        self.seconds[phase] += elapsed
        self.batch = int(np.clip(iterations * BATCH_SECONDS / max(elapsed, 1e-6), 1, FIRST_BATCH * self.batch))


class ChainRunner:
    """Runs the chains of one fit."""

    def __init__(self, model: Model, sampler: Sampler, run: Run) -> None:
        self.model, self.settings = model, run
        self.view = getattr(model, "density" if sampler.view == "gradient" else sampler.view)()
        chains = [sampler.start(self.view, rng, run.length.warmup, init) for rng, init in zip(run.streams, run.inits)]
        self.stat_types = chains[0].stat_types
        rows, width = (len(chains), run.length.draws), chains[0].state.size
        # The states and the quantities decoded from them are in memory together.
        reported = sum(values.size for values in self.view.decode(chains[0].state[None].copy()).values())
        require_memory(8 * rows[0] * rows[1] * (width + reported + len(self.stat_types)), "Keeping these draws")
        self.states, self.stats = np.empty((*rows, width)), np.empty((*rows, len(self.stat_types)))
        self.chains = [
            Progress(c, run.length, states, stats) for c, states, stats in zip(chains, self.states, self.stats)
        ]
        self._waiting = collections.deque(self.chains)

    def run(self) -> None:
        draws, warmup, thin = self.settings.length
        work_on_threads(
            self._take_turn,
            min(self.settings.threads, len(self.chains)),
            total=len(self.chains) * (warmup + draws * thin),
            done=lambda: sum(chain.warmed + chain.kept * thin for chain in self.chains),
            label="Sampling" if self.settings.progress else None,
            halt=self._halt,
        )

    def _take_turn(self) -> bool:
        try:
            chain = self._waiting.popleft()
        except IndexError:
            return False
        chain.advance()
        if chain.kept < self.settings.length.draws:
            self._waiting.append(chain)
        return True

    def _halt(self) -> None:
        for progress in self.chains:
            progress.halted = True
            progress.chain.halt()

    @property
    def has_draws(self) -> bool:
        return any(chain.kept for chain in self.chains)

    def posterior(self, info: Mapping[str, Any]) -> Posterior:
        """The draws so far. If the chains' lengths differ, the largest rectangle that they fill."""
        kept = np.array([chain.kept for chain in self.chains])
        length = int(max(kept, key=lambda length: length * (kept >= length).sum()))
        chosen = slice(None) if kept.min() >= length else kept >= length
        states, stats = self.states[chosen, :length], self.stats[chosen, :length]
        decoded = self.view.decode(states.reshape(-1, states.shape[2]))
        draws = {name: values.reshape(len(states), length, *values.shape[1:]) for name, values in decoded.items()}
        named: dict[str, Any] = {
            name: stats[:, :, k].astype(kind) for k, (name, kind) in enumerate(self.stat_types.items())
        }
        seconds = {f"{phase}_seconds": sum(c.seconds[phase] for c in self.chains) for phase in ("warmup", "sampling")}
        return Posterior(self.model, draws, named, {**info, "chains": len(states), "draws": length, **seconds})
