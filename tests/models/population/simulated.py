"""Small data sets with a known truth."""

import numpy as np

import mcmckit as mk


def product(factors):
    return np.einsum("ir,jr->ij" if len(factors) == 2 else "ir,jr,kr->ijk", *factors)


def poisson_data(rng, shape, rank):
    truth = [rng.gamma(0.5, 1.5, (length, rank)) for length in shape]
    return rng.poisson(product(truth)), truth


def signed_data(rng, shape, rank):
    truth = [rng.normal(size=(length, rank)) for length in shape]
    return rng.normal(product(truth), 1), truth


def bumps(rng, template_times, neurons):
    """Counts of neurons that each fire around one template time, given the times (trial, bin)."""
    peaks = np.linspace(0.15, 0.85, neurons) * template_times.shape[1]
    return rng.poisson(0.1 + 1.5 * np.exp(-((template_times[..., None] - peaks) ** 2) / 12))


def tiny_models():
    """One of each kind, by name, with masks and with priors whose tails are light."""
    rng = np.random.default_rng(0)
    tensor, matrix = rng.poisson(2, (4, 8, 3)), rng.poisson(30, (7, 4))
    noise = {"noise_variance": mk.InverseGamma(shape=4, scale=3)}
    private = {"private_variance": mk.InverseGamma(shape=4, scale=3), "mean": mk.Normal(mean=30, sd=3)}
    warp = {"mask": rng.random((4, 3)) > 0.2, "priors": {"amplitude": mk.HalfNormal(sd=0.7)}}
    warp["priors"]["shift_sd"] = mk.HalfNormal(sd=2)
    return {
        "Poisson tensor": mk.PoissonFactors(tensor, 2, rng.random(tensor.shape) > 0.3),
        "Poisson matrix": mk.PoissonFactors(matrix, 9, priors={"trial_factors": mk.Gamma(shape=0.5, rate=0.3)}),
        "signed tensor": mk.GaussianFactors(tensor - 2, 3, rng.random(tensor.shape) > 0.3, noise),
        "signed matrix": mk.GaussianFactors(matrix / 5 - 6, 2, priors=noise),
        "shift": mk.TimeWarp(tensor, **warp),
        "linear": mk.TimeWarp(tensor, "linear", spacing=1.5, **warp),
        "piecewise": mk.TimeWarp(tensor, "piecewise", **warp),
        "covariance": mk.NoiseCovariance(matrix, list("abababa"), 2, private, {"neuron": list("wxyz")}),
    }
