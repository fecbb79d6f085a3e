"""CODA files: the draws as text, in the form that WinBUGS and JAGS write and R's coda package reads."""

import itertools
import os
from collections.abc import Iterable
from pathlib import Path

from mcmckit.posterior.posterior import Posterior
from mcmckit.storage import folder_path, replacing


def coda_names(chains: int) -> list[str]:
    """The index file, and then a file for each chain."""
    return ["CODAindex.txt", *(f"CODAchain{chain + 1}.txt" for chain in range(chains))]


def write_coda(posterior: Posterior, folder: str | os.PathLike[str], names: Iterable[str] | None = None) -> None:
    """Write CODAindex.txt and CODAchain1.txt, ... in a folder. R reads them with `coda::read.openbugs`.

    A chain's file has an iteration and a value on each line. The index gives each element's first and last line.
    An earlier set of these files is replaced whole, even if it had more chains.

    Examples
    --------
    >>> import mcmckit as mk, pathlib, tempfile
    >>> post = mk.sample(mk.GammaPoisson(counts=[4, 7]), draws=500, seed=1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_coda(post, folder)
    ...     pathlib.Path(folder, "CODAindex.txt").read_text().split()
    ['rate', '1', '500']
    """
    chosen = posterior.chosen(names)
    chains, draws = posterior[chosen[0]].shape[:2]
    warmup, thin = posterior.info.get("warmup", 0), posterior.info.get("thin", 1)
    labels = ["".join(label.split()) for name in chosen for label in posterior.labels(name)]
    iterations = range(warmup + thin, warmup + thin * (draws + 1), thin)
    index, *files = (folder_path("folder", folder) / name for name in coda_names(chains))
    index.parent.mkdir(parents=True, exist_ok=True)
    # Without an index, no reader takes a mixture of old and new chains for a run.
    if index.exists():
        index.unlink()
        later = (Path(folder, f"CODAchain{number}.txt") for number in itertools.count(chains + 1))
        for path in itertools.takewhile(Path.exists, later):
            path.unlink()
    for chain, path in enumerate(files):
        with replacing(path) as partial, open(partial, "w", encoding="utf-8") as file:
            for name in chosen:
                for series in posterior[name][chain].reshape(draws, -1).T:
                    file.writelines(f"{k}  {value!r}\n" for k, value in zip(iterations, series.tolist()))
    with replacing(index) as partial:
        lines = [f"{label} {k * draws + 1} {(k + 1) * draws}\n" for k, label in enumerate(labels)]
        partial.write_text("".join(lines), encoding="utf-8")
