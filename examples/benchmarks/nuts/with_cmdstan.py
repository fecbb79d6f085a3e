"""The problems in Stan, optimised, with its GLM forms. Its time is that of CmdStan's own processes."""

import os
import re
import tempfile
from pathlib import Path

import cmdstanpy
import numpy as np

from examples.benchmarks.nuts.problems import PARAMETERS, STARTS, centred, lagged

MODES = ["nuts"]
GLM = "int N; int K; matrix[N, K] X; vector[N] y;"

# The data, parameters, transformed parameters and model blocks.
PROGRAMS = {
    "regression": (
        GLM + "real m;",
        "real a; real b; real<lower=0> sigma;",
        "",
        "a ~ normal(m, 5); b ~ normal(m, 5); sigma ~ cauchy(0, 5); y ~ normal_id_glm(X, a, [b]', sigma);",
    ),
    "two_groups": (
        "int N1; int N2; vector[N1] y1; vector[N2] y2; real m; real s;",
        "vector[2] mu; vector<lower=1e-5, upper=10>[2] sigma; real<lower=1> nu;",
        "",
        "mu ~ normal(m, s); nu ~ exponential(1.0 / 29);"
        "y1 ~ student_t(nu, mu[1], sigma[1]); y2 ~ student_t(nu, mu[2], sigma[2]);",
    ),
    "ancova": (
        GLM + "real m; real s;",
        "real a; real d; real b_cov; real<lower=0> b_sigma; real<lower=s / 100, upper=10 * s> sigma;",
        "",
        "a ~ normal(m, sqrt(s)); b_cov ~ normal(m, sqrt(s)); b_sigma ~ cauchy(0, 2); d ~ normal(0, b_sigma / sqrt(2));"
        "y ~ normal_id_glm(X, a, [d, b_cov]', sigma);",
    ),
    "hierarchical": (
        GLM + "int J; array[N] int unit;",
        "row_vector[K] mean; vector<lower=0>[K] sd; matrix[J, K] z; real<lower=0> sigma; real<lower=0> nu;",
        "matrix[J, K] effects = diag_post_multiply(z, sd);",
        "mean ~ normal(0, 5); sd ~ normal(0, 5); to_vector(z) ~ std_normal(); sigma ~ cauchy(0, 5); nu ~ gamma(2, 0.1);"
        "y ~ student_t(nu, rows_dot_product(X, (effects + rep_matrix(mean, J))[unit]), sigma);",
    ),
    "eight_schools": (
        "int J; vector[J] y; vector[J] sigma;",
        "vector[J] z; real mu; real<lower=0> tau;",
        "vector[J] theta = mu + tau * z;",
        "z ~ std_normal(); mu ~ normal(0, 5); tau ~ cauchy(0, 5); y ~ normal(theta, sigma);",
    ),
    "kidiq": (
        GLM,
        "vector[K] beta; real<lower=0> sigma;",
        "",
        "sigma ~ cauchy(0, 2.5); y ~ normal_id_glm(X, 0, beta, sigma);",
    ),
    "diamonds": (
        GLM,
        "vector[K] b; real Intercept; real<lower=0> sigma;",
        "",
        "b ~ std_normal(); Intercept ~ student_t(3, 8, 10); sigma ~ student_t(3, 0, 10);"
        "y ~ normal_id_glm(X, Intercept, b, sigma);",
    ),
    "kilpisjarvi_mod": (
        GLM + "real pmualpha; real psalpha; real pmubeta; real psbeta;",
        "real alpha; real beta; real<lower=0> sigma;",
        "",
        "alpha ~ normal(pmualpha, psalpha); beta ~ normal(pmubeta, psbeta); y ~ normal_id_glm(X, alpha, "
        "[beta]', sigma);",
    ),
    "arK": (
        GLM,
        "real alpha; vector[K] beta; real<lower=0> sigma;",
        "",
        "alpha ~ normal(0, 10); beta ~ normal(0, 10); sigma ~ cauchy(0, 2.5); y ~ normal_id_glm(X, "
        "alpha, beta, sigma);",
    ),
    "garch": (
        "int T; vector[T] y; real sigma1;",
        "real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1; real<lower=0, upper=1 - alpha1> beta1;",
        "",
        "vector[T] v; v[1] = square(sigma1);"
        "for (t in 2:T) v[t] = alpha0 + alpha1 * square(y[t - 1] - mu) + beta1 * v[t - 1]; y ~ normal(mu, sqrt(v));",
    ),
    "low_dim_gauss_mix": (
        "int N; vector[N] y;",
        "ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta;",
        "",
        "mu ~ normal(0, 2); sigma ~ normal(0, 2); theta ~ beta(5, 5);"
        "for (n in 1:N) target += log_mix(theta, normal_lpdf(y[n] | mu[1], sigma[1]), normal_lpdf(y[n] | "
        "mu[2], sigma[2]));",
    ),
    "logistic": (
        "int N; int K; matrix[N, K] X; array[N] int y;",
        "real alpha; vector[K] beta;",
        "",
        "alpha ~ normal(0, 5); beta ~ normal(0, 2.5); y ~ bernoulli_logit_glm(X, alpha, beta);",
    ),
    "poisson_groups": (
        "int N; int J; array[N] int group; vector[N] x; array[N] int y;",
        "real a; real b; real<lower=0> sd; vector[J] z;",
        "vector[J] u = sd * z;",
        "a ~ normal(0, 2.5); b ~ normal(0, 2.5); sd ~ std_normal(); z ~ std_normal();"
        "y ~ poisson_log_glm(to_matrix(x), (a + u)[group], [b]');",
    ),
    "crossed_logistic": (
        "int N; int J; int K; array[N] int subject; array[N] int item; vector[N] x; array[N] int y;",
        "real a; real b; real<lower=0> sd_subject; real<lower=0> sd_item; vector[J] u; vector[K] v;",
        "",
        "a ~ normal(0, 2.5); b ~ normal(0, 2.5); sd_subject ~ std_normal(); sd_item ~ std_normal();"
        "u ~ std_normal(); v ~ std_normal();"
        "y ~ bernoulli_logit_glm(to_matrix(x), (a + sd_subject * u)[subject] + (sd_item * v)[item], [b]');",
    ),
    "item_response": (
        "int J; int K; array[J, K] int y;",
        "vector[J] ability; real mean; real<lower=0> sd_difficulty; real<lower=0> sd_slope; vector[K] u; vector[K] v;",
        "vector[K] difficulty = mean + sd_difficulty * u; vector[K] slope = exp(sd_slope * v);",
        "ability ~ std_normal(); mean ~ normal(0, 2); sd_difficulty ~ std_normal(); sd_slope ~ std_normal();"
        "u ~ std_normal(); v ~ std_normal();"
        "for (k in 1:K) y[:, k] ~ bernoulli_logit(slope[k] * (ability - difficulty[k]));",
    ),
    "horseshoe": (
        GLM,
        "real<lower=0> tau; vector<lower=0>[K] local; vector[K] z; real<lower=0> sigma;",
        "vector[K] beta = tau * local .* z;",
        "tau ~ cauchy(0, 0.1); local ~ cauchy(0, 1); z ~ std_normal(); sigma ~ normal(0, 2);"
        "y ~ normal_id_glm(X, 0, beta, sigma);",
    ),
    "gaussian_process": (
        "int N; matrix[N, N] squares; matrix[N, N] jitter; array[N] int y;",
        "real<lower=0> length; real<lower=0> height; vector[N] z;",
        "vector[N] f = cholesky_decompose(height^2 * exp(-0.5 / length^2 * squares) + jitter) * z;",
        "length ~ inv_gamma(5, 5); height ~ std_normal(); z ~ std_normal(); y ~ poisson_log(2 + f);",
    ),
    "latent_series": (
        "int T; array[T] int y;",
        "real level; real<lower=0, upper=1> memory; real<lower=0> sd; vector[T] z;",
        "vector[T] x = sd * z; for (t in 2:T) x[t] += memory * x[t - 1];",
        "level ~ normal(0, 2.5); sd ~ std_normal(); z ~ std_normal(); y ~ poisson_log(level + x);",
    ),
    "hidden_markov": (
        "int T; row_vector[T] y;",
        "ordered[3] mu; vector<lower=0>[3] sigma; row_stochastic_matrix[3, 3] transition;",
        "",
        "mu ~ normal(0, 5); sigma ~ lognormal(0, 1); matrix[3, T] emission;"
        "for (k in 1:3) emission[k] = -0.5 * square((y - mu[k]) / sigma[k]) - log(sigma[k]);"
        "target += hmm_marginal(emission, transition, rep_vector(1.0 / 3, 3));",
    ),
    "predator_prey": (
        "int T; array[T] real years; array[T] vector[2] y;",
        "vector<lower=0>[4] rates; vector<lower=0>[2] start; vector<lower=0>[2] sigma;",
        "",
        "rates ~ normal([1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05]); start ~ lognormal(log(10), 1);"
        "sigma ~ lognormal(-1, 1); y[1] ~ lognormal(log(start), sigma);"
        "array[T - 1] vector[2] x = ode_rk45_tol(slope, start, 0, years[2:], 1e-6, 1e-6, 20000, rates);"
        "for (k in 1:2) y[2:, k] ~ lognormal(log(x[:, k]), sigma[k]);",
    ),
}
FUNCTIONS = {
    "predator_prey": "vector slope(real t, vector x, vector r) "
    "{ return [(r[1] - r[2] * x[2]) * x[1], (r[4] * x[1] - r[3]) * x[2]]'; }"
}
DESIGNS = {
    "regression": lambda d: (d["x"][:, None], d["y"]),
    "ancova": lambda d: (np.c_[d["g"], d["x"]], d["y"]),
    "hierarchical": lambda d: (d["X"], d["y"]),
    "kidiq": lambda d: (np.c_[np.ones(d["N"]), d["mom_hs"], d["mom_iq"], d["mom_hs"] * d["mom_iq"]], d["kid_score"]),
    "diamonds": lambda d: (centred(d), d["Y"]),
    "kilpisjarvi_mod": lambda d: (d["x"][:, None], d["y"]),
    "arK": lagged,
}


def source(name):
    blocks = zip(
        ["functions", "data", "parameters", "transformed parameters", "model"],
        [FUNCTIONS.get(name, ""), *PROGRAMS[name]],
    )
    return "\n".join(f"{block} {{ {body} }}" for block, body in blocks)


def prepare(name, data):
    if name in DESIGNS:
        x, y = DESIGNS[name](data)
        data = data | {"N": len(y), "K": x.shape[1], "X": x, "y": y}
    folder = Path(tempfile.mkdtemp())
    (folder / "model.stan").write_text(source(name))
    options = {"stanc_options": {"O1": True}, "cpp_options": {"STAN_NO_RANGE_CHECKS": True, "STAN_CPP_OPTIMS": True}}
    model = cmdstanpy.CmdStanModel(stan_file=folder / "model.stan", **options)

    def run(mode, seed):
        settings = {"seed": seed, "inits": STARTS.get(name), "show_progress": False, "output_dir": folder / str(seed)}
        started = sum(os.times()[2:4])
        fit = model.sample(data, chains=4, parallel_chains=1, **settings)
        seconds = sum(os.times()[2:4]) - started
        variables, gradients = fit.stan_variables(), fit.method_variables()["n_leapfrog__"].sum()
        draws = {p: variables[p].reshape(4, 1000, *variables[p].shape[1:]) for p in PARAMETERS[name]}
        output = "".join(path.read_text() for path in (folder / str(seed)).glob("*.csv"))
        warmup, sampling = (
            sum(map(float, re.findall(rf"([\d.]+) seconds \({phase}\)", output))) for phase in ("Warm-up", "Sampling")
        )
        return draws, seconds, gradients, seconds * sampling / (warmup + sampling) / gradients, fit.summary

    return run
