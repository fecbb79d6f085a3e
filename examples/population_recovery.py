"""Do the population models recover a known truth? About ten minutes.

python examples/population_recovery.py [factors] [intervals] [matrices] [ranks] [trajectories] [warps] [shifts]
                                       [gains] [covariance] [neighbours] [sniffs]

The two studies of covariance need scikit-learn, and the sniffs need olfaction_pinene in the folder MCMCKIT_DATA.
"""

import itertools
import os
import sys
import warnings
from pathlib import Path

import numpy as np

import mcmckit as mk
from mcmckit.models.population.alignment import match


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


def covered(post, name, truth):
    """The share of a quantity's true values that lie in their 95% HDIs."""
    table = post.summary(name)
    return np.mean((table["hdi_low"] <= np.ravel(truth)) & (np.ravel(truth) <= table["hdi_high"]))


def overlapping(rng, shape, private_cv=0.0):
    """Counts of three components that all neurons and trials share, with time courses that overlap."""
    times = 0.2 + np.exp(-((np.linspace(0, 1, 30)[:, None] - [0.25, 0.5, 0.75]) ** 2) / 0.04)
    truth = [factor / factor.mean(axis=0) for factor in (rng.gamma(4, 1, (shape[0], 3)), times)[: len(shape) - 1]]
    truth.append(rng.exponential(0.4 if len(shape) == 3 else 4, (shape[-1], 3)))
    mean = np.einsum("ir,jr,kr->ijk" if len(shape) == 3 else "ir,kr->ik", *truth)
    gains = rng.gamma(private_cv**-2, private_cv**2, (shape[0], 1, shape[-1])) if private_cv else 1
    return rng.poisson(mean * gains), truth


def factor_coverage(rng, shape, private_cv=0.0):
    shares = []
    for seed in range(20):
        counts, truth = overlapping(rng, shape, private_cv)
        post, names = mk.sample(model := mk.PoissonFactors(counts, 3), seed=seed), model.factor_names
        order = match(truth, [post.mean(name) for name in names])[0]
        shares.append([covered(post, name, factor[:, order]) for name, factor in zip(names, truth)])
    found = ", ".join(f"{share:.1%} of {name}" for name, share in zip(names, np.mean(shares, axis=0)))
    print(f"{shape}, private CV {private_cv}: 95% HDIs cover {found}")


def intervals(rng):
    for private_cv in 0.0, 0.2, 0.4:
        factor_coverage(rng, (60, 30, 25), private_cv)


def matrices(rng):
    factor_coverage(rng, (200, 40))


def ranks(rng):
    chosen = []
    for seed in range(20):
        truth = rng.gamma(4, 0.25, (80, 2)), rng.gamma(2, 0.5, (30, 2)), rng.exponential(0.4, (25, 2))
        counts = rng.poisson(np.einsum("ir,jr,kr->ijk", *truth) * rng.gamma(0.4**-2, 0.4**2, (80, 1, 25)))
        chosen.append(mk.PoissonFactors(counts, rank=10).choose_rank(seed=seed).rank)
    print(f"Private gains of CV 0.4: the true rank of 2 is chosen in {chosen.count(2)} of 20")


def trajectories(rng):
    lags, shares, scales = np.subtract.outer(np.arange(50), np.arange(50)), [], []
    for seed in range(20):
        kernels = [np.exp(-((lags / scale) ** 2) / 2) for scale in (2, 5, 12)]
        paths = np.stack([rng.multivariate_normal(np.zeros(50), k, 60, method="eigh") for k in kernels], axis=-1)
        rates = np.exp(rng.normal(-1.5, 0.5, 40) + paths @ rng.normal(0, 0.4, (3, 40)))
        post = mk.sample(model := mk.Trajectories(rng.poisson(rates), 3), seed=seed)
        _, low, high = model.rate_bands(post)
        shares.append(np.mean((low <= rates) & (rates <= high)))
        scales.append(post.mean("time_scale"))
    print(f"95% bands cover {np.mean(shares):.1%} of the true rates, and {min(shares):.1%} in the worst data set")
    print(f"Time scales of 2, 5 and 12 bins come out at {np.mean(scales, axis=0).round(1)}")


def gains(rng):
    claims = 0
    for seed in range(20):
        ramps = 0.1 + np.linspace(0, 1, 30)[:, None] * rng.uniform(0.3, 1, 12)
        gain, se, _ = mk.TimeWarp(rng.poisson(rng.lognormal(0, 0.25, (60, 1, 1)) * ramps)).validate(seed=seed)
        claims += gain > 2 * se
    print(f"Ramps with a shared gain and no shifts: validate claims timing in {claims} of 20")


def neighbours(rng):
    from sklearn.covariance import LedoitWolf

    for kind, trials in itertools.product(("limited range", "low rank"), (150, 600)):
        rows = []
        for seed in range(10):
            distance, weights = abs(np.subtract.outer(*[rng.permutation(60)] * 2)), rng.normal(0, 0.4, (60, 3))
            truth = (0.4 * np.exp(-distance / 2) if kind == "limited range" else weights @ weights.T) + 0.6 * np.eye(60)
            model = mk.NoiseCovariance(responses := rng.multivariate_normal(np.zeros(60), truth, trials))
            post, true = mk.sample(model, chains=1, seed=seed), truth / np.sqrt(np.outer(*[truth.diagonal()] * 2))
            mean, low, high = model.correlations(post)
            inside, estimates = (
                (low <= true) & (true <= high),
                [model.covariance(post), LedoitWolf().fit(responses).covariance_],
            )
            errors = [np.linalg.norm(estimate - truth) for estimate in estimates]
            rows.append(
                [inside[distance == 1].mean(), inside[distance > 0].mean(), *errors, mean[distance == 1].mean()]
            )
        words = (
            "intervals cover {:.1%} of neighbours, {:.1%} of all; error {:.2f}, Ledoit-Wolf {:.2f}; neighbours {:.2f}"
        )
        print(f"{kind}, {trials} trials:", words.format(*np.mean(rows, axis=0)))


def warps(rng):
    """Bumps of firing, which are not drawn from the model's prior for templates."""
    for kind, segments in ("shift", 1), ("linear", 1), ("piecewise", 3):
        shares = {}
        for seed in range(10):
            blank = mk.TimeWarp(np.zeros((40, 50, 10)), kind, gain=False)
            truth = {"delay": rng.normal(0, 3, (1, 40)), "log_stretch": rng.normal(0, 0.15, (1, 40, segments))}
            truth = blank.with_reported(truth | {"log_rate": np.zeros((1, *blank.parameters["log_rate"]))})
            knots = blank.knots(truth)[0]
            times = np.array([np.interp(np.arange(50) + 0.5, np.linspace(0, 50, segments + 1), row) for row in knots])
            counts = rng.poisson(0.1 + 1.5 * np.exp(-((times[..., None] - rng.uniform(5, 45, 10)) ** 2) / 12))
            post = mk.sample(mk.TimeWarp(counts, kind), chains=1, seed=seed)
            for name in sorted({"shift", "stretch"} & set(post)):
                shares.setdefault(name, []).append(covered(post, name, truth[name]))
        print(f"{kind}: 95% HDIs cover", ", ".join(f"{np.mean(c):.1%} ({n})" for n, c in shares.items()))


def shifts(rng):
    """The default fit of shifts, for rough templates from the model's prior and for smooth bumps."""

    def from_prior(trials, length, mean_count, priors=None):
        blank = mk.TimeWarp(rng.poisson(mean_count, (trials, length, 12)), priors=priors)
        truth = next(blank.each(blank.draw_prior(rng, 1)))
        return blank.with_data(blank.simulate(truth, rng)), truth["shift"]

    def bumps(trials, height):
        delay = rng.normal(0, 2.5, trials)
        away = np.arange(40)[:, None] - delay[:, None, None] - np.linspace(6, 34, 8)
        return mk.TimeWarp(rng.poisson(0.1 + height * np.exp(-(away**2) / 12))), delay - delay.mean()

    mild = {"amplitude": mk.HalfNormal(sd=1), "shift_sd": mk.HalfNormal(sd=2.5)}
    cases = {
        "The prior, 60 trials of 12 bins": lambda: from_prior(60, 12, 1),
        "Sparse spikes, 60 trials of 30 bins": lambda: from_prior(60, 30, 0.15, mild),
        "Sparse spikes, 10 trials of 30 bins": lambda: from_prior(10, 30, 0.15, mild),
        "Strong bumps, 40 trials": lambda: bumps(40, 1.5),
        "Weak bumps, 40 trials": lambda: bumps(40, 0.3),
    }
    for name, simulate in cases.items():
        simulated = (simulate() for _ in range(60))
        shares = [covered(mk.sample(model, seed=1), "shift", truth) for model, truth in simulated]
        print(f"{name}: 95% HDIs cover {np.mean(shares):.1%} ± {np.std(shares) / 60**0.5:.1%} of the shifts")


def covariance(rng):
    from sklearn.covariance import LedoitWolf

    errors, inside = [], []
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
        inside.append(((low <= correlation) & (correlation <= high))[np.triu_indices(200, 1)])
    for name, rows in ("NoiseCovariance", errors[::2]), ("Ledoit-Wolf", errors[1::2]):
        print("{}: Frobenius error {:.1f}, Kullback-Leibler divergence {:.1f}".format(name, *np.mean(rows, axis=0)))
    print(f"95% HDIs cover {np.mean(inside):.1%} of the correlations")


def sniffs(rng):
    if "MCMCKIT_DATA" not in os.environ:
        return print("sniffs: MCMCKIT_DATA is not set")
    folder = Path(os.environ["MCMCKIT_DATA"]) / "olfaction_pinene"
    recording = mk.read_spikes(folder / "spikes.csv", folder / "trials.csv", end=0.5)
    for seed in range(1, 4):
        post = mk.sample(mk.TimeWarp(recording.tensor(0.01)), seed=seed)
        correlation = np.corrcoef(post.mean("shift"), recording.table["sniff_onset"])[0, 1]
        print(f"seed {seed}: correlation {correlation:.3f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", mk.SamplingWarning)
    studies = {study.__name__: study for study in (factors, intervals, matrices, ranks, trajectories, warps, gains)}
    studies |= {study.__name__: study for study in (shifts, covariance, neighbours, sniffs)}
    for name in sys.argv[1:] or studies:
        studies[name](np.random.default_rng(0))
