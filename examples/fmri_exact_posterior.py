"""The synthetic test of Penny, Kiebel and Friston (2003): the exact posterior beside the variational one.

    python examples/fmri_exact_posterior.py [figure.png]

The series is y = x w + e, with x = 1, w = 2.7, AR(1) errors of a = 0.3, and a noise variance of 4.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy import signal, special, stats

import mcmckit as mk

SCANS = 128
WEIGHT_SD, AR_SD, NOISE_SHAPE, NOISE_SCALE = 10.0, 1.0, 0.001, 0.001
PRIORS = {
    "weights": mk.Normal(mean=0, sd=WEIGHT_SD),
    "ar": mk.Normal(mean=0, sd=AR_SD),
    "noise_variance": mk.InverseGamma(shape=NOISE_SHAPE, scale=NOISE_SCALE),
}


def simulate(rng, scans=SCANS, ar=0.3):
    return 2.7 + signal.lfilter([1], [1, -ar], rng.normal(0, 2, scans))


def quadrature(y, w, a):
    """The posterior density on an even grid (w, a), and the log evidence. The variance integrates out on paper."""
    count, now, before = len(y) - 1, y[1:], y[:-1]
    filtered = now - a[:, None] * before
    squares = count * (filtered.var(axis=1) + (filtered.mean(axis=1) - np.outer(w, 1 - a)) ** 2)
    shape = NOISE_SHAPE + count / 2
    log_joint = special.gammaln(shape) - shape * np.log(NOISE_SCALE + squares / 2) - count / 2 * np.log(2 * np.pi)
    log_joint += NOISE_SHAPE * np.log(NOISE_SCALE) - special.gammaln(NOISE_SHAPE)
    log_joint += stats.norm.logpdf(w, 0, WEIGHT_SD)[:, None] + stats.norm.logpdf(a, 0, AR_SD)
    log_evidence = special.logsumexp(log_joint) + np.log((w[1] - w[0]) * (a[1] - a[0]))
    return np.exp(log_joint - log_evidence), log_evidence


def moments(grid, density):
    """The mean and sd along the first axis."""
    mean = grid @ density / density.sum(axis=0)
    return mean, np.sqrt(grid**2 @ density / density.sum(axis=0) - mean**2)


def main(path="fmri_exact_posterior.png"):
    y = simulate(np.random.default_rng(0))
    post = mk.sample(mk.GLMAR(y, np.ones(SCANS), order=1, priors=PRIORS, refit=False))
    q_w, q_a = (stats.norm(post.mean(name)[0], post.sd(name)[0]) for name in ("weights", "ar"))
    w, a = np.linspace(-40, 40, 8001), np.linspace(-0.6, 1.4, 501)
    exact, log_evidence = quadrature(y, w, a)
    marginals = {"w": (w, exact.sum(axis=1) * (a[1] - a[0]), q_w), "a": (a, exact.sum(axis=0) * (w[1] - w[0]), q_a)}

    print(f"free energy {post.free_energy:.3f}, log evidence {log_evidence:.3f}")
    for name, (grid, density, q) in marginals.items():
        mean, sd = moments(grid, density)
        print(f"{name}: exact {mean:.3f} ± {sd:.3f}, variational {q.mean():.3f} ± {q.std():.3f}")
    widths = moments(w, exact)[1]
    for value in q_a.mean() + np.array([-2, 0, 2]) * q_a.std():
        print(f"sd of w given a = {value:.2f}: exact {np.interp(value, a, widths):.3f}, variational {q_w.std():.3f}")

    figure = Figure(figsize=(11, 2.8), layout="constrained")
    joint, *margins, width = figure.subplots(1, 4)
    shown = {name: q.mean() + np.array([-4, 4]) * q.std() for name, (_, _, q) in marginals.items()}
    styles = {"color": "#222222", "label": "exact"}, {"color": "#D55E00", "linestyle": "--", "label": "variational"}
    levels = exact.max() * np.exp(-(np.array([3, 2, 1]) ** 2) / 2)
    joint.contour(a, w, exact, levels, colors="#222222")
    joint.contour(a, w, np.outer(q_w.pdf(w), q_a.pdf(a)), levels, colors="#D55E00", linestyles="--")
    joint.set(xlim=shown["a"], ylim=shown["w"], xlabel="a", ylabel="w", title="Joint posterior")
    for ax, (name, (grid, density, q)) in zip(margins, marginals.items()):
        ax.plot(grid, density, **styles[0])
        ax.plot(grid, q.pdf(grid), **styles[1])
        ax.set(xlim=shown[name], xlabel=name, yticks=[], title=f"Marginal of {name}")
    width.plot(a, widths, **styles[0])
    width.axhline(q_w.std(), **styles[1])
    width.set(xlim=shown["a"], ylim=(0, 2.5 * q_w.std()), xlabel="a", title="The sd of w, given a")
    width.legend(frameon=False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    main(*sys.argv[1:])
