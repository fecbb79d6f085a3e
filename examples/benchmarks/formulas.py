"""A hierarchical diffusion model and a crossed ordinal model, against peers with the same priors, on one core.

    python -m examples.benchmarks.formulas [diffusion] [ordinal] [--draws 1000] [--peers cmdstan numpyro nutpie]

Each program runs one chain, with as much warm-up as draws. The figure is the least bulk ESS of any parameter per
CPU second. The peers' time leaves out compiling, and ours includes building the model. Their effects are centred
by hand, which suits these data better than the form that brms writes.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mcmckit as mk
from examples.classic_tables import model_of

PEERS = {"diffusion": ["cmdstan"], "ordinal": ["cmdstan", "numpyro", "nutpie"]}
DIFFUSION = [
    "choice_time(response, rt) ~ 1 + (1 | subject)",
    "boundary ~ 1 + (1 | subject)",
    "delay ~ 1 + (1 | subject)",
    "start = 0.5",
    "delay_range = 0",
    "contaminants = 0",
]


def diffusion(folder):
    """The model, the peers' data, and our draws in the peers' terms."""
    table = pd.read_csv(folder / "cavanagh_theta/trials.csv")
    model, prefixes = mk.Regression(DIFFUSION, table, "wiener"), ["", "boundary_", "delay_"]
    centres = [model.priors[f"{prefix}Intercept_centered"] for prefix in prefixes]
    data = {
        "subject": table["subject"].to_numpy(),
        "rt": table["rt"].to_numpy(),
        "upper": table["response"].to_numpy(),
        "centre": [prior.mean.value for prior in centres],
        "width": [prior.sd.value for prior in centres],
        "reach": [model.priors[f"{prefix}1|subject_sigma"].sd.value for prefix in prefixes],
    }

    def named(post):
        means = np.stack([post[f"{prefix}Intercept"] for prefix in prefixes], axis=-1)
        sds = np.stack([post[f"{prefix}1|subject_sigma"] for prefix in prefixes], axis=-1)
        effects = np.stack([post[f"{prefix}1|subject"] for prefix in prefixes], axis=-2)
        return {"mu": means, "tau": sds, "own": means[..., None] + effects}

    return model, data, named


def ordinal(folder):
    model = model_of("VerbAgg", folder / "classic_tables")
    design = model.design(model.table)
    slopes, groups = [term.name for term in design.fixed[1:]], {term.name: term for term in design.varying}
    data = {
        "X": (design.matrix - design.matrix.mean(axis=0))[:, 1:],
        "y": model.response.values.astype(int),
        "person": groups["1|id"].member,
        "item": groups["1|item"].member,
        "width": np.hstack([model.priors[name].sd.value for name in slopes]),
    }

    def named(post):
        b = np.concatenate([np.atleast_3d(post[name]) for name in slopes], axis=-1)
        cuts = post["thresholds"] - (b @ design.matrix.mean(axis=0)[1:])[..., None]
        sds = np.stack([post["1|id_sigma"], post["1|item_sigma"]], axis=-1)
        return {"b": b, "cuts": cuts, "tau": sds, "u": post["1|id"], "w": post["1|item"]}

    return model, data, named


def run_peer(*words, **arrays):
    """The arrays that a function of `formulas_peers` returns, or None if its library is missing."""
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(f"{scratch}/data.npz", **arrays)
        script = Path(__file__).with_name("formulas_peers.py")
        command = [os.environ.get("MCMCKIT_PEER_PYTHON", sys.executable), "-P", script, scratch, *map(str, words)]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            return print(f"{words[0]} is missing, or failed:\n{done.stderr[-1500:]}")
        return dict(np.load(f"{scratch}/draws.npz"))


def largest_gap(ours, theirs):
    """The largest difference between two fits in a mean or an sd, in Monte Carlo standard errors."""
    gaps = [
        abs(statistic(ours[name], axis=(0, 1)) - statistic(theirs[name], axis=(0, 1)))
        / np.hypot(mk.mcse(ours[name], kind), mk.mcse(theirs[name], kind))
        for name in ours
        for kind, statistic in [("mean", np.mean), ("sd", np.std)]
    ]
    gaps = np.hstack([np.ravel(gap) for gap in gaps])
    return f"largest of {gaps.size} gaps {gaps.max():.1f} standard errors"


def least_ess(draws):
    return min(np.min(mk.ess(values)) for values in draws.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(PEERS))
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--peers", nargs="*", default=PEERS["ordinal"])
    arguments, folder = parser.parse_args(), Path(os.environ["MCMCKIT_DATA"])
    settings = {"chains": 1, "draws": arguments.draws, "warmup": arguments.draws, "progress": False}
    # One short chain is for timing, and is too little for the convergence checks.
    warnings.simplefilter("ignore", mk.SamplingWarning)
    for name in arguments.names:
        mk.sample(globals()[name](folder)[0], **settings | {"draws": 100, "warmup": 100})
        runs = []
        for seed in (1, 2, 3):
            started = time.process_time()
            model, data, named = globals()[name](folder)
            ours = named(mk.sample(model, seed=seed, **settings))
            runs.append((time.process_time() - started, least_ess(ours)))
        seconds, ess = np.mean(runs, axis=0)
        print(f"{name}: mcmckit {seconds:.1f} s, least ESS {ess:.0f}, {ess / seconds:.1f} per second", flush=True)
        for peer in (peer for peer in PEERS[name] if peer in arguments.peers):
            if theirs := run_peer(f"{name}_{peer}", arguments.draws, **data):
                taken = theirs.pop("seconds")
                rate = least_ess(theirs) / taken
                print(
                    f"{name}: {peer} {taken:.1f} s, least ESS {least_ess(theirs):.0f}, {rate:.1f} per second; "
                    f"mcmckit makes {ess / seconds / rate:.1f} times that; {largest_gap(ours, theirs)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
