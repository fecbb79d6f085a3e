"""Each family of `Regression`, with correlated slopes, against a Stan program with the same priors.

    python -m examples.benchmarks.regression_agreement

It prints the largest disagreement in a mean or an sd, in Monte Carlo standard errors. MCMCKIT_PEER_PYTHON names
the interpreter that has CmdStanPy.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

FAMILIES = ["normal", "student_t", "lognormal", "bernoulli", "binomial", "poisson", "negative_binomial"]
NAMES = {
    "Intercept": "a",
    "x": "b",
    "1|g_sigma": "tau[1]",
    "x|g_sigma": "tau[2]",
    "g_corr[1, x]": "rho",
    "x|g[0]": "u[2,1]",
}
PROGRAM = """
data { int N; int G; int family; vector[N] x; array[N] int g; vector[N] y; array[N] int k; }
parameters {
  real a; real b; vector<lower=0>[2] tau; cholesky_factor_corr[2] L; matrix[2, G] z;
  real<lower=0> sigma; real<lower=0> nu; real<lower=0> alpha;
}
transformed parameters { matrix[2, G] u = diag_pre_multiply(tau, L) * z; real rho = L[2, 1]; }
model {
  vector[N] eta = a + u[1, g]' + (b + u[2, g]') .* x;
  a ~ normal(0, 2); b ~ normal(0, 2); tau ~ normal(0, 1); L ~ lkj_corr_cholesky(2); to_vector(z) ~ std_normal();
  sigma ~ normal(0, 1); nu ~ gamma(2, 0.1); alpha ~ gamma(2, 0.1);
  if (family == 0) y ~ normal(eta, sigma);
  if (family == 1) y ~ student_t(nu, eta, sigma);
  if (family == 2) y ~ lognormal(eta, sigma);
  if (family == 3) k ~ bernoulli_logit(eta);
  if (family == 4) k ~ binomial_logit(10, eta);
  if (family == 5) k ~ poisson_log(eta);
  if (family == 6) k ~ neg_binomial_2_log(eta, alpha);
}
"""


def simulate(family):
    rng = np.random.default_rng(FAMILIES.index(family))
    g, x = np.arange(150) // 6, rng.normal(0.5, 1, 150)
    u = rng.multivariate_normal([0.5, 0.4], [[0.3, 0.1], [0.1, 0.15]], 25)[g]
    eta = u[:, 0] + u[:, 1] * x
    chance, rate = 1 / (1 + np.exp(-eta)), np.exp(eta)
    noisy = [rng.normal(eta, 0.5), eta + 0.5 * rng.standard_t(3, 150), rng.lognormal(eta, 0.5)]
    counts = [
        rng.binomial(1, chance),
        rng.binomial(10, chance),
        rng.poisson(rate),
        rng.poisson(rate * rng.gamma(3, 1 / 3, 150)),
    ]
    return {"g": g, "x": x, "y": (noisy + counts)[FAMILIES.index(family)]}


def fit_with_stan(folder):
    import cmdstanpy

    (folder / "model.stan").write_text(PROGRAM)
    model = cmdstanpy.CmdStanModel(stan_file=folder / "model.stan")
    for number, family in enumerate(FAMILIES):
        table = simulate(family)
        data = table | {"N": 150, "G": 25, "family": number, "g": table["g"] + 1, "k": table["y"].astype(int)}
        fit = model.sample(data, iter_sampling=2500, adapt_delta=0.9, parallel_chains=1, seed=1, show_progress=False)
        columns = {
            name: fit.draws()[:, :, fit.column_names.index(name)].T.tolist()
            for name in [*NAMES.values(), "sigma", "nu", "alpha"]
        }
        (folder / f"{family}.json").write_text(json.dumps(columns))


def compare(folder):
    import mcmckit as mk

    for family in FAMILIES:
        model = mk.Regression(
            f"{'p(y, n)' if family == 'binomial' else 'y'} ~ x + (x | g)", simulate(family) | {"n": 10}, family
        )
        extras = {name: name for name in ("sigma", "nu", "alpha") if name in model.priors}
        priors = dict.fromkeys(["Intercept", "x"], mk.Normal(mean=0, sd=2))
        for name in ["1|g_sigma", "x|g_sigma", *extras]:
            priors[name] = mk.HalfNormal(sd=1) if name.endswith("sigma") else mk.Gamma(shape=2, rate=0.1)
        post, stan = mk.sample(model.with_priors(priors), seed=1), json.loads((folder / f"{family}.json").read_text())
        gaps = [
            abs(statistic(post[ours]) - statistic(stan[theirs]))
            / np.hypot(mk.mcse(post[ours], kind), mk.mcse(stan[theirs], kind))
            for ours, theirs in (NAMES | extras).items()
            for kind, statistic in [("mean", np.mean), ("sd", np.std)]
        ]
        print(f"{family:18} largest of {len(gaps)} gaps: {max(gaps):.1f} standard errors")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        fit_with_stan(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            peer = subprocess.run(
                [os.environ.get("MCMCKIT_PEER_PYTHON", sys.executable), __file__, scratch],
                capture_output=True,
                text=True,
            )
            compare(Path(scratch)) if peer.returncode == 0 else print(
                f"CmdStan is missing, or failed:\n{peer.stderr[-1000:]}"
            )
