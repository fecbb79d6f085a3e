"""Do LIP neurons step or ramp while a monkey decides?

    python -m examples.analyses.step_or_ramp T1RT.mat [--out lip] [--units n625 n626] [--plain]

The path is the published file of Roitman and Shadlen (2002), or a folder with the same data as two tables.
docs/analyses/step-or-ramp.md describes the data, and reads the results. A rerun skips the cells that are done.
"""

import argparse
import time
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.io import loadmat

import mcmckit as mk

POOL = {"strong out": "-1..-0.2", "weak out": "-0.2..-0.01", "zero": 0, "weak in": "0.01..0.2", "strong in": "0.2..1"}
WINDOW = {"start": 0.2, "end": "rt - 0.05"}
COLOURS = {"stepping": "C0", "ramping": "C1", "undecided": "0.6"}


def tables(path):
    """The spikes (`unit`, `trial`, `time`) and the trials (`unit`, `trial`, `signed_coherence`, `rt`), in seconds."""
    if path.is_dir():
        return [next(path.glob(f"{name}.csv*")) for name in ("spikes", "trials")]
    file = loadmat(path, simplify_cells=True)
    coherence, direction, onset, rt = file["x"][:, [2, 3, 6, 8]].T
    signed = np.where(direction == 2, -coherence, coherence) / 1000
    trials = pd.DataFrame({"unit": [block[:4] for block in file["f"]], "signed_coherence": signed, "rt": rt / 1000})
    trials = trials.rename_axis("trial").reset_index()
    times = [(np.atleast_1d(spikes) - start) / 1000 for spikes, start in zip(file["s"], onset)]
    spikes = trials.loc[trials.index.repeat(list(map(len, times))), ["unit", "trial"]]
    return spikes.assign(time=np.concatenate(times)), trials


def read(path):
    return mk.read_spikes(*tables(path), **WINDOW, condition="signed_coherence", pool=POOL)


def judge(recording, units, folder, **options):
    """A row for each cell. Each is saved as soon as it is known."""
    folder.mkdir(parents=True, exist_ok=True)
    for unit in units:
        if not (folder / f"{unit}.csv").exists():
            started = time.process_time()
            with warnings.catch_warnings(action="ignore"):  # The row lists the cell's problems and short trials.
                verdicts = mk.step_or_ramp({unit: recording.trials(unit)}, **options)
            verdicts.table().assign(cpu_seconds=time.process_time() - started).to_csv(folder / f"{unit}.csv")
            print(f"{unit}: {verdicts.get(unit) or verdicts.failures[unit]}", flush=True)
    return pd.concat([pd.read_csv(folder / f"{unit}.csv", index_col="unit") for unit in units])


def describe(cells, shares):
    """Print the tally, the population's shares, and the reasons to doubt them."""
    print("\nVerdicts:", ", ".join(f"{count} {kind}" for kind, count in cells["verdict"].value_counts().items()))
    print(f"Stepping scores above ramping in {(cells['loo'] > 0).sum()} of {len(cells)} cells.")
    print(shares)
    print(f"\nNeither model passes the checks of fit in {cells['neither_fits'].sum()} cells.")
    converged = (cells.filter(like="r_hat") <= 1.01).all(axis=1) & (cells.filter(like="_ess") >= 400).all(axis=1)
    print(f"Every fit has R-hat at most 1.01 and ESS at least 400 in {converged.sum()} cells.")
    print(f"Some draws diverged in {cells['problems'].astype(str).str.contains('diverged').sum()} cells.")
    print(f"The fits took {cells['cpu_seconds'].sum() / 60:.1f} minutes of CPU time.")


def draw(cells, shares, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
    over_nulls = cells.filter(regex="^over_(constant|course)$").min(axis=1)
    for kind, colour in COLOURS.items():
        chosen = cells["verdict"] == kind
        left.scatter(cells["difference"][chosen], over_nulls[chosen], 20, colour, label=kind)
    left.axhline(0, color="0.8", zorder=0)
    left.axvline(0, color="0.8", zorder=0)
    left.set(xlabel="elpd, stepping minus ramping", ylabel="elpd, the better of them\nminus the better null")
    left.legend(frameon=False)
    for (kind, draws), colour in zip(shares.draws.items(), COLOURS.values()):
        right.hist(draws, np.linspace(0, 1, 51), density=True, alpha=0.7, color=colour, label=kind)
    right.set(xlabel="share of the population", ylabel="posterior density", yticks=[])
    right.legend(frameon=False)
    figure.savefig(path, dpi=90)
    plt.close(figure)


def main(path, out, units=None, plain=False, **settings):
    recording, folder = read(path), out / ("plain" if plain else "default")
    cells = judge(recording, units or recording.units, folder, plain=plain, **settings)
    cells.to_csv(folder / "summary.csv")
    shares = mk.population_shares(cells)
    describe(cells, shares)
    draw(cells, shares, folder / "cells.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the published file, or a folder with spikes.csv and trials.csv")
    parser.add_argument("--out", type=Path, default=Path("lip"), help="a folder for the cells' rows and the picture")
    parser.add_argument("--units", nargs="+", help="only these cells")
    parser.add_argument("--plain", action="store_true", help="compare the papers' models, which have no nuisances")
    parser.add_argument("--threads", type=int)
    main(**vars(parser.parse_args()))
