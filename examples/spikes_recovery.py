"""Can the two models be told apart, and are their intervals honest? A study of simulated cells.

python examples/spikes_recovery.py OUT

Ten cells of each kind have 250 trials. Four smaller ones set K-fold cross-validation beside LOO.
Each fit is one short chain, which the criteria can afford. A rerun skips the cells that OUT already has.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mcmckit as mk
from mcmckit.io.tables import write_table
from mcmckit.models.spikes.simulation import TYPICAL, simulate_cell

SHORT = {"chains": 1, "draws": 300, "warmup": 100}
KINDS = ["stepping", "ramping"]


def varied(kind, rng):
    """The typical parameters, each moved by about a fifth."""
    values = {name: np.array(value) * rng.lognormal(0, 0.2, np.shape(value)) for name, value in TYPICAL[kind].items()}
    if kind == "ramping":
        return values | {"start": rng.uniform(0.4, 0.6), "drift": values["drift"] + rng.normal(0, 0.1, 5)}
    odds = np.divide(TYPICAL[kind]["p_up"], np.subtract(1, TYPICAL[kind]["p_up"])) * rng.lognormal(0, 0.3, 5)
    return values | {"p_up": odds / (1 + odds)}


def study(number, small, threads):
    kind, rng, started = KINDS[number % 2], np.random.default_rng([number, small]), time.process_time()
    truth = varied(kind, rng)
    cell = simulate_cell(kind, seed=rng, **truth, **({"trials": 60, "bins": (30, 60)} if small else {}))
    verdict = mk.step_or_ramp(cell, "kfold" if small else "loo", folds=5, threads=threads, **SHORT)
    covered = []
    for name, value in truth.items():
        low, high = np.quantile(verdict.fits[kind][name][0], [0.025, 0.975], axis=0).reshape(2, -1)
        covered += list((low <= value) & (value <= high))
    found = {"truth": kind, "covered": sum(covered), "intervals": len(covered)}
    return pd.DataFrame([found | verdict.row() | {"cpu_seconds": time.process_time() - started}])


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("out", type=Path)
parser.add_argument("--threads", type=int)
arguments = parser.parse_args()
arguments.out.mkdir(parents=True, exist_ok=True)
warnings.simplefilter("ignore", mk.SamplingWarning)  # Chains this short are flagged for their ESS.

tables = {}
for size, count in [("large", 20), ("small", 4)]:
    paths = [arguments.out / f"{size}-{number}.csv" for number in range(count)]
    for number, path in enumerate(paths):
        if not path.exists():
            write_table(study(number, size == "small", arguments.threads), path, index=False)
    tables[size] = pd.concat(map(pd.read_csv, paths), ignore_index=True)

large, small = tables["large"], tables["small"]
print(large[["truth", "verdict", "loo", "se", "waic", "dic", "stepping_r_hat", "ramping_r_hat"]].round(2).to_string())
for criterion in ["waic", "dic", "loo"]:
    print(
        f"{criterion} picks the true model in {((large[criterion] > 0) == (large['truth'] == 'stepping')).sum()} of 20"
    )
for kind, rows in large.groupby("truth"):
    print(f"central 95% intervals cover {rows['covered'].sum()} of the {rows['intervals'].sum()} {kind} parameters")
print(small[["truth", "loo", "kfold", "se"]].round(2).to_string())
print(f"CPU time: {(large['cpu_seconds'].sum() + small['cpu_seconds'].sum()) / 60:.1f} minutes")
