"""Do mice switch between strategies, and does inhibiting the striatum matter in all of them?

    python -m examples.analyses.glm_hmm glmhmm/figures/data [--out towers] [--seed 3]

The path is the published folder of Bolkan et al. (2022), or a table with the same columns and a row for each trial.
docs/analyses/glm-hmm.md describes the data, and reads the results.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import mcmckit as mk

INPUTS = ["cues", "laser", *(f"choice_{lag}" for lag in range(1, 7)), "rewarded_choice_1"]
CUE_UNIT = 6.5
"""The authors' weight for the cues is for a difference of so many."""


def read(path):
    """A row for each trial, with its `mouse`, `session`, `choice`, `rewarded_side` and inputs."""
    if not path.is_dir():
        trials = pd.read_csv(path)
        if absent := [name for name in ["mouse", "session", "choice", "rewarded_side", *INPUTS] if name not in trials]:
            raise ValueError(f"{path} has no columns {absent}. For another task, see docs/analyses/glm-hmm.md.")
        return trials.assign(cues=trials["cues"] / CUE_UNIT)
    x, y, mice, starts, sides = (
        np.load(path / f"direct_{name}.npy") for name in ("x", "y", "mouseIDs", "sessions", "trialTypes")
    )
    session = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    return pd.DataFrame(x[:, 1:], columns=INPUTS).assign(mouse=mice, session=session, choice=y, rewarded_side=sides)


def model_of(trials, states=3):
    return mk.HiddenStates.from_table(trials, "choice", ["mouse", "session"], INPUTS, family="bernoulli", states=states)


def describe(post, trials):
    """Print what each state does, and the reasons to doubt it."""
    model, summary = post.model, post.summary()
    chances = np.concatenate(model.state_probabilities(post))
    correct = (trials["choice"] == trials["rewarded_side"]).astype(float).where(trials["choice"].notna())
    trials = trials.assign(state=chances.argmax(axis=1), correct=correct)
    table = pd.DataFrame({"trials": trials.groupby("state").size(), "stay": np.diag(post.mean("transition"))})
    table["correct, laser off"] = trials[trials["laser"] == 0].groupby("state")["correct"].mean()
    table["correct, laser on"] = trials[trials["laser"] != 0].groupby("state")["correct"].mean()
    print(table.round(3), end="\n\n")

    shown = [f"weights[{state}, {name}]" for name in INPUTS[:3] for state in table.index]
    print(summary.loc[shown, ["mean", "hdi_low", "hdi_high"]].round(2), end="\n\n")
    print(f"R-hat is at most {summary['r_hat'].max():.3f}, and the ESS at least {summary['ess_bulk'].min():.0f}.")
    print(f"One state has a probability over 0.8 on {np.mean(chances.max(axis=1) > 0.8):.0%} of the trials.")
    for state, shares in pd.crosstab(trials["mouse"], trials["state"], normalize="index").items():
        print(f"State {state} takes from {shares.min():.0%} to {shares.max():.0%} of a mouse's trials.")
    print(mk.check_states(model, post))


def draw(post, path):
    figure, axes = plt.subplots(1, 3, figsize=(10, 3), sharey=True, layout="constrained")
    for name, ax in zip(INPUTS, axes):
        mk.plot_psychometric(post, name, ax=ax)
    figure.savefig(path, dpi=90)
    plt.close(figure)


def main(path, out, seed=3):
    trials = read(path)
    post = mk.sample(model_of(trials), seed=seed)
    out.mkdir(parents=True, exist_ok=True)
    post.save(out / "fit.nc")
    describe(post, trials)
    draw(post, out / "strategies.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("path", type=Path, help="the published folder, or a table of trials")
    parser.add_argument("--out", type=Path, default=Path("towers"), help="a folder for the fit and the picture")
    parser.add_argument("--seed", type=int, default=3)
    main(**vars(parser.parse_args()))
