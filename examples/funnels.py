"""Do the defaults get funnels right? Each case is fitted with ten seeds, and held to a long reference run.

    python -m examples.funnels

A fit passes if nothing diverges, every quantity's ESS is at least 400, and the means and sds of the scales' logs are
within Monte Carlo error of the reference. That is NUTS with small steps and neither cure, on an easier form.
"""

import warnings

import numpy as np
from scipy import stats

import mcmckit as mk

SEEDS = range(1, 11)
SCORES, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])
PLACES = np.linspace(0, 10, 20)
SQUARES = (PLACES[:, None] - PLACES) ** 2
SIGNAL = np.random.default_rng(0).normal(np.sin(PLACES), 0.5)
COUNTS = np.random.default_rng(0).poisson(np.exp(1 + 0.5 * np.sin(PLACES)))
rng = np.random.default_rng(1)
TABLE = rng.poisson(np.exp(rng.normal(3, 0.8, (4, 4))))
TABLE_MODEL = """model {
    base ~ dnorm(3, 0.01)
    for (k in 1:3) { scales[k] ~ dgamma(1.6, 0.15) }
    for (i in 1:4) {
        row[i] ~ dnorm(0, pow(scales[1], -2))
        column[i] ~ dnorm(0, pow(scales[2], -2))
        for (j in 1:4) {
            cell[i, j] ~ dnorm(0, pow(scales[3], -2))
            count[i, j] ~ dpois(exp(base + row[i] + column[j] + cell[i, j]))
        }
    }
}"""


def scores(g, name, size):
    return g.param(name, mk.Normal(mean=0, sd=1), shape=size)


def schools(centred):
    g = mk.Graph()
    mu, tau = g.param("mu", mk.Normal(mean=0, sd=5)), g.param("scales", mk.HalfCauchy(scale=5))
    theta = g.param("theta", mk.Normal(mean=mu, sd=tau), shape=8) if centred else mu + tau * scores(g, "z", 8)
    g.observe("y", mk.Normal(mean=theta, sd=ERRORS), SCORES)
    return g


def gaussian_process(centred, counts):
    g = mk.Graph()
    height, length = g.param("height", mk.HalfNormal(sd=1)), g.param("length", mk.InverseGamma(shape=5, scale=5))
    covariance = height**2 * (mk.exp(-0.5 * SQUARES / length**2) + 1e-6 * np.eye(PLACES.size))
    if centred:
        f = g.param("f", mk.MultivariateNormal(mean=np.zeros(PLACES.size), covariance=covariance))
    else:
        f = mk.cholesky(covariance) @ scores(g, "z", PLACES.size)
    g.derive("scales", mk.stack([height, length]))
    if counts:
        g.observe("y", mk.Poisson(rate=mk.exp(1 + f)), COUNTS)
    else:
        g.observe("y", mk.Normal(mean=f, sd=0.5), SIGNAL)
    return g


def table_with_effects_summed_out():
    """Each cell's log rate is well measured, and its prior is normal with a covariance that the scales decide."""
    g = mk.Graph()
    scales = g.param("scales", mk.Gamma(shape=1.6, rate=0.15), shape=3)
    alike = [np.kron(np.eye(4), np.ones((4, 4))), np.kron(np.ones((4, 4)), np.eye(4)), np.eye(16)]
    covariance = 100 + sum(scales[k] ** 2 * alike[k] for k in range(3))
    log_rate = g.param("log_rate", mk.MultivariateNormal(mean=np.full(16, 3.0), covariance=covariance))
    g.observe("count", mk.Poisson(rate=mk.exp(log_rate)), TABLE.ravel())
    return g


CASES = {
    "eight schools, centred": (schools(True), schools(False)),
    "eight schools, non-centred": (schools(False), schools(False)),
    "Gaussian process, normal data": (gaussian_process(True, False), gaussian_process(False, False)),
    "Gaussian process, counts": (gaussian_process(True, True), gaussian_process(False, True)),
    "two-way table, in BUGS": (mk.BugsModel(TABLE_MODEL, {"count": TABLE}), table_with_effects_summed_out()),
}


def moments(post):
    """The means and sds of the scales' logs, and their Monte Carlo errors."""
    logs = np.log(post["scales"])
    return np.hstack([logs.mean((0, 1)), logs.std((0, 1))]), np.hstack([mk.mcse(logs), mk.mcse(logs, "sd")])


if __name__ == "__main__":
    warnings.simplefilter("ignore", mk.SamplingWarning)
    print("| case | seeds that pass | divergences | least ESS | largest gap, in errors |\n|---|---|---|---|---|")
    for name, (model, easier) in CASES.items():
        reference = mk.sample(easier, mk.NUTS(0.99, recentre=False, refine=False), draws=10_000, warmup=1000, seed=0)
        if reference.problems():
            print(f"The reference for {name} is in doubt:", *reference.problems())
        (truth, doubt), rows = moments(reference), []
        for seed in SEEDS:
            post = mk.sample(model, seed=seed)
            found, error = moments(post)
            diverged = sum(values.sum() for key, values in post.stats.items() if key.startswith("diverging"))
            least = min(post.convergence(quantity)[:, :2].min() for quantity in post.names)
            rows.append([diverged, least, np.max(np.abs(found - truth) / np.hypot(error, doubt))])
        diverged, least, gap = np.transpose(rows)
        passed = (diverged == 0) & (least >= 400) & (gap < stats.norm.isf(stats.norm.sf(4) / truth.size))
        print(f"| {name} | {passed.sum()} | {diverged.sum():.0f} | {least.min():,.0f} | {gap.max():.1f} |", flush=True)
