"""A run's progress on disk: one file for each chain, of numbers and text."""

import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcmckit.interface.model import Model
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.compiler.fingerprint import fingerprint
from mcmckit.posterior.saving import built_in_description
from mcmckit.sampling.chain_state import ChainState
from mcmckit.storage import folder_path, replacing


def run_fingerprint(model: Model, *settings: Any) -> str:
    """A hash of all that decides a run: the model's data and code, this package's own code, and the settings."""
    description = built_in_description(model)
    return fingerprint(type(model), model if description is None else description, *settings)


class Saved(NamedTuple):
    """One chain's state, and the draws and statistics that it has kept."""

    seed: int
    state: ChainState
    states: Array
    stats: Array
    seconds: Array


class Checkpoint:
    """The files of one run. Their names hold its fingerprint, so no other run reads or replaces them."""

    def __init__(self, folder: str | os.PathLike[str], mark: str) -> None:
        self.folder, self.prefix = folder_path("checkpoint", folder), f"checkpoint-{mark[:32]}"

    def _path(self, chain: int) -> Path:
        return self.folder / f"{self.prefix}-{chain + 1}.npz"

    def write(self, chain: int, saved: Saved) -> None:
        """Replace a chain's file, whole or not at all."""
        arrays = {"states": saved.states, "stats": saved.stats, "seconds": saved.seconds, **saved.state._asdict()}
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._path(chain)) as scratch:
            np.savez(scratch, seed=str(saved.seed), **arrays)

    def read(self, chain: int) -> Saved | None:
        """A chain's progress. If its file is missing or damaged, the chain starts again, and makes the same draws."""
        try:
            with open(self._path(chain), "rb") as source, np.load(source, allow_pickle=False) as file:
                state = ChainState(str(file["layout"]), file["floats"], file["integers"])
                return Saved(int(str(file["seed"])), state, file["states"], file["stats"], file["seconds"])
        except (FileNotFoundError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
            return None

    def seed(self, chains: int) -> int | None:
        """The seed of the run that left these files, which it may have drawn for itself."""
        return next((saved.seed for saved in map(self.read, range(chains)) if saved), None)
