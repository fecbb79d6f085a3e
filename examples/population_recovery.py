"""Do the population models recover a known truth? About four minutes.

python examples/population_recovery.py [factors] [warps] [covariance] [sniffs]

The covariance study needs scikit-learn, and the sniffs need olfaction_pinene in the folder MCMCKIT_DATA.
"""

import os
import sys
import warnings
from pathlib import Path

import numpy as np

import mcmckit as mk


def factors(rng):
    for kind in mk.PoissonFactors, mk.GaussianFactors:
        ranks, similarities = [], []
        for seed in range(10):
            draw = rng.standard_normal if kind is mk.GaussianFactors else lambda size: rng.gamma(0.5, 1, size)
            truth = [draw((length, 4)) for length in (60, 30, 40)]
            mean = np.einsum("ir,jr,kr->ijk", *truth)
            model = kind(rng.normal(mean, 3) if kind is mk.GaussianFactors else rng.poisson(mean), rank=7)
            model = model.with_rank(model.choose_rank(seed=seed).rank)
            ranks.append(model.rank)
            similarities.append(model.similarity(mk.sample(model, seed=seed), truth))
        print(f"{kind.__name__}: rank 4 chosen in {ranks.count(4)} of 10; least similarity {min(similarities):.3f}")


def warps(rng):
    """Bumps of firing, which are not drawn from the model's prior for templates."""
    for kind, segments in ("shift", 1), ("linear", 1), ("piecewise", 3):
        covered = {}
        for seed in range(10):
            blank = mk.TimeWarp(np.zeros((40, 50, 10)), kind)
            truth = {"delay": rng.normal(0, 3, (1, 40)), "log_stretch": rng.normal(0, 0.15, (1, 40, segments))}
            truth = blank.with_reported(truth | {"log_rate": np.zeros((1, *blank.parameters["log_rate"]))})
            knots = blank.knots(truth)[0]
            times = np.array([np.interp(np.arange(50) + 0.5, np.linspace(0, 50, segments + 1), row) for row in knots])
            counts = rng.poisson(0.1 + 1.5 * np.exp(-((times[..., None] - rng.uniform(5, 45, 10)) ** 2) / 12))
            post = mk.sample(mk.TimeWarp(counts, kind), chains=1, seed=seed)
            for name in sorted({"shift", "stretch"} & set(post)):
                low, high = np.moveaxis(mk.hdi(post[name]), -1, 0)
                covered.setdefault(name, []).append((low <= truth[name][0]) & (truth[name][0] <= high))
        print(
            f"{kind}: 95% HDIs cover", ", ".join(f"{np.mean(c):.1%} of {np.size(c)} ({n})" for n, c in covered.items())
        )


def covariance(rng):
    from sklearn.covariance import LedoitWolf

    errors, covered = [], []
    for seed, shared in enumerate(np.linspace(0.2, 0.5, 20)):
        weights, private = rng.normal(size=(200, 5)), rng.uniform(0.5, 1.5, 200)
        weights *= np.sqrt(shared / (1 - shared) * private.sum() / np.sum(weights**2))
        truth = weights @ weights.T + np.diag(private)
        model = mk.NoiseCovariance(responses := rng.multivariate_normal(np.zeros(200), truth, 100))
        post = mk.sample(model, chains=1, seed=seed)
        for estimate in model.covariance(post), LedoitWolf().fit(responses).covariance_:
            ratio = np.linalg.solve(estimate, truth)
            divergence = (np.trace(ratio) - 200 - np.linalg.slogdet(ratio)[1]) / 2
            errors.append([np.linalg.norm(estimate - truth), divergence])
        (_, low, high), sd = model.correlations(post), np.sqrt(np.diag(truth))
        correlation = truth / np.outer(sd, sd)
        covered.append(((low <= correlation) & (correlation <= high))[np.triu_indices(200, 1)])
    for name, rows in ("NoiseCovariance", errors[::2]), ("Ledoit-Wolf", errors[1::2]):
        print("{}: Frobenius error {:.1f}, Kullback-Leibler divergence {:.1f}".format(name, *np.mean(rows, axis=0)))
    print(f"95% HDIs cover {np.mean(covered):.1%} of the correlations")


def sniffs(rng):
    if "MCMCKIT_DATA" not in os.environ:
        return print("sniffs: MCMCKIT_DATA is not set")
    folder = Path(os.environ["MCMCKIT_DATA"]) / "olfaction_pinene"
    recording = mk.read_spikes(folder / "spikes.csv", folder / "trials.csv", end=0.5)
    for seed in range(1, 4):
        post = mk.sample(mk.TimeWarp(recording.tensor(0.01)), seed=seed)
        correlation = np.corrcoef(post.mean("shift"), recording.table["sniff_onset"])[0, 1]
        print(f"seed {seed}: correlation {correlation:.3f}; largest R-hat {mk.rhat(post['shift']).max():.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", mk.SamplingWarning)
    studies = {study.__name__: study for study in (factors, warps, covariance, sniffs)}
    for name in sys.argv[1:] or studies:
        studies[name](np.random.default_rng(0))
