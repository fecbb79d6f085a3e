"""Slow, plain likelihoods to hold the kernels to. They share no code with them."""

import numpy as np
from scipy import special, stats

import mcmckit as mk

STEP = {
    "rate_initial": 30,
    "rate_down": 10,
    "rate_up": 70,
    "p_up": [0.3, 0.8],
    "step_mean": [0.1, 0.2],
    "step_shape": 2,
}
RAMP = {"drift": [-1.5, 2.5], "start": 0.55, "variance": 0.5, "gain": 50}


def design(trials, bins, units=1, seed=0):
    """Silent trials of varied lengths, in two conditions."""
    lengths = np.random.default_rng(seed).integers(bins // 2, bins + 1, trials)
    return mk.SpikeTrials.from_counts([np.zeros((n, units)) for n in lengths], np.arange(trials) % 2)


def log_poisson(trials, k, rates, history):
    """The log likelihood (bin, state) of trial k, for rates (state, unit)."""
    counts = trials[k].reshape(trials.lengths[k], -1)
    history = np.reshape(history, (counts.shape[1], -1))
    lags = history.shape[1]
    padded = np.vstack([np.zeros((lags, counts.shape[1])), trials.before[k], counts])[-lags - len(counts) :]
    factor = np.exp([(padded[t : t + lags][::-1] * history.T).sum(axis=0) for t in range(len(counts))])
    return stats.poisson.logpmf(counts[:, None], rates * factor[:, None] * trials.bin_width).sum(axis=2)


def list_steps(trials, k, values):
    """The log joint probability of a step (down, up) in each bin, and that of none."""
    rates = np.array([np.atleast_1d(values[name]) for name in ("rate_initial", "rate_down", "rate_up")])
    scores, c = log_poisson(trials, k, rates, values.get("history", [])), trials.condition[k]
    shape, mean = values["step_shape"], values["step_mean"][c] / trials.bin_width
    law, z = stats.nbinom(shape, shape / (shape + mean)), np.arange(len(scores))
    before = np.append(0, np.cumsum(scores[:, 0]))
    after = np.cumsum(scores[::-1, 1:], axis=0)[::-1] + np.log([1 - values["p_up"][c], values["p_up"][c]])
    survival = law.logsf(len(z) - 1) if law.sf(len(z) - 1) > 1e-200 else special.logsumexp(law.logpmf(len(z) + z))
    return (law.logpmf(z) + before[:-1])[:, None] + after, before[-1] + survival


def stepping(trials, values):
    return np.array([special.logsumexp(np.append(*list_steps(trials, k, values))) for k in range(len(trials))])


def ramping(trials, values, link="softplus", depth=3.0, panels=60):
    """A dense forward pass over Gauss-Legendre nodes, whose panels shrink towards the bound."""
    points, weights = np.polynomial.legendre.leggauss(6)
    edges = 1 - depth / panels * np.concatenate([[0], 2.0 ** np.arange(-6, 0), np.arange(1, panels + 1)])
    halves = -np.diff(edges)[:, None] / 2
    x, weights = (edges[1:, None] + halves * (points + 1)).ravel(), (halves * weights).ravel()
    drive = np.append(x, 1)[:, None] * values["gain"] + values.get("offset", 0)
    soft = np.logaddexp(0, drive)
    rates = np.exp(drive) if link == "exp" else soft ** {"softplus": 1, "sqrt": 0.5, "square": 2}[link]
    sd, result = np.sqrt(values["variance"] * trials.bin_width), []

    def arrive(means):
        return np.vstack([stats.norm.pdf(x[:, None], means, sd) * weights[:, None], stats.norm.sf(1, means, sd)])

    moves = [np.column_stack([arrive(x + d * trials.bin_width), np.eye(len(x) + 1)[-1]]) for d in values["drift"]]
    for k in range(len(trials)):
        mass, total = arrive(np.array([values.get("start", 0.0)]))[:, 0], 0.0
        for score in log_poisson(trials, k, rates + values.get("baseline", 0), values.get("history", [])):
            mass = mass * np.exp(score - score.max())
            total += score.max() + np.log(mass.sum())
            mass = moves[trials.condition[k]] @ (mass / mass.sum())
        result.append(total)
    return np.array(result)
