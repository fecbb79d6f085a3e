"""Factors, time warps, trajectories and noise correlations of simulated neurons, and the manual's figures of them.

python examples/population.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np

import mcmckit as mk
from mcmckit.models.population.plots import plot_alignment, plot_correlations, plot_factors, plot_trajectories

folder, rng = Path(sys.argv[1] if len(sys.argv) > 1 else "."), np.random.default_rng(0)
time, side = np.arange(40) + 0.5, np.arange(80) % 2

# Three assemblies: an early one that fades over the session, one that prefers a side, and one that ramps.
gains = np.column_stack([np.linspace(1.8, 0.2, 80), 0.3 + 1.4 * side, np.ones(80)]) * rng.gamma(20, 1 / 20, (80, 3))
courses = np.column_stack([np.exp(-((time - 8) ** 2) / 20), np.exp(-((time - 22) ** 2) / 60), time / 40])
counts = rng.poisson(np.einsum("ir,jr,kr->ijk", gains, courses, rng.gamma(0.4, 1, (30, 3))))
model = mk.PoissonFactors(counts, rank=6)
choice = model.choose_rank(seed=1)
print(choice.table.round(1))
post = mk.sample(model.with_rank(choice.rank), seed=1)
plot_factors(post, np.where(side, "right", "left"), bin_width=0.05).savefig(folder / "population_factors.png", dpi=75)

# A sequence of bursts that starts at another time on each trial.
delay = rng.normal(0, 4, 40)
counts = rng.poisson(0.05 + np.exp(-((time[:, None] - delay[:, None, None] - np.linspace(12, 28, 8)) ** 2) / 4))
post = mk.sample(mk.TimeWarp(counts), seed=1)
print(f"The shifts correlate with the true delays at {np.corrcoef(post.mean('shift'), delay)[0, 1]:.3f}")
plot_alignment(post, [0, 2, 5, 7], bin_width=0.01).savefig(folder / "population_alignment.png", dpi=75)

# Two latent signals, which turn one way on left trials and the other way on right trials.
rng, side = np.random.default_rng(0), np.repeat(["left", "right"], 30)
angle = np.where(side == "left", 1, -1)[:, None] * rng.normal(3, 0.4, (60, 1)) * np.linspace(0, 1, 30)
counts = rng.poisson(np.exp(-1 + np.stack([np.cos(angle), np.sin(angle)], axis=-1) @ rng.normal(0, 0.6, (2, 40))))
post = mk.sample(mk.Trajectories(counts, dimensions=2), seed=1)
plot_trajectories(post, side, bin_width=0.02).savefig(folder / "population_trajectories.png", dpi=75)

# Two sources of noise that 50 neurons share.
side = np.repeat(["left", "right"], 40)
responses = 3.0 * (side == "left")[:, None] + rng.normal(size=(80, 2)) @ rng.normal(size=(2, 50))
post = mk.sample(mk.NoiseCovariance(rng.normal(responses, 2), condition=side), seed=1)
plot_correlations(post).figure.savefig(folder / "population_correlations.png", dpi=75)
