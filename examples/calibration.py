"""Simulation-based calibration of every built-in model, under each sampler that applies to it.

    python examples/calibration.py [--simulations 100] [--only Regression]

The exact samplers must pass, at a level of 1% for the whole table. A sampler with a planted bias must fail.
Mean field is approximate, so for it the table gives the coverage and no verdict.
"""

import argparse
import sys

import numpy as np

import mcmckit as mk
from mcmckit.models.spikes.full import FullModel

rng = np.random.default_rng(0)
ROWS = 24
TABLE = {"x": rng.normal(size=ROWS), "unit": np.arange(ROWS) // 4, "drug": np.arange(ROWS) % 3, "n": 5}
TABLE |= {"y": rng.gamma(3, size=ROWS), "k": rng.integers(2, size=ROWS)}
TRIALS = mk.SpikeTrials.from_counts(list(rng.poisson(0.6, (8, 12))))
DECIDED = mk.SpikeTrials.from_counts([counts[: 5 + k] for k, counts in enumerate(TRIALS)], choice=np.arange(8) % 2)
COUNTS = rng.poisson(2, (6, 5, 4))
NORMAL_PRIORS = {"prior_mean": 0, "prior_count": 1, "prior_shape": 3, "prior_scale": 2}
BUGS = """model {
    for (i in 1:8) { y[i] ~ dpois(mu[i]); log(mu[i]) <- a + u[i]; u[i] ~ dnorm(0, tau) }
    a ~ dnorm(1, 2); tau ~ dgamma(6, 2)
}"""


def regression(family, formula):
    model = mk.Regression(formula, TABLE, family)
    priors = {name: mk.HalfNormal(sd=0.5) for name in model.priors if name.endswith("_sigma")}
    priors |= {"Intercept": mk.Normal(mean=0.5, sd=0.7), "x": mk.Normal(mean=0, sd=0.5)}
    priors |= {
        name: mk.Gamma(shape=6, rate=rate)
        for name, rate in [("sigma", 8), ("nu", 1), ("alpha", 1)]
        if name in model.priors
    }
    return model.with_priors(priors)


def narrowed(formula, family="normal", **options):
    """A regression whose default priors are narrow enough to simulate from."""
    table = TABLE | {"share": TABLE["y"] / 20, "time": np.arange(ROWS) ** 2 // 20 + np.arange(ROWS)}
    model, priors = mk.Regression(formula, table, family, **options), {}
    for name, prior in model.priors.items():
        if name.endswith("_sigma"):
            priors[name] = mk.HalfNormal(sd=0.4)
        elif isinstance(prior, mk.Normal) and not name.startswith("thresholds"):
            priors[name] = mk.Normal(mean=prior.mean, sd=0.4)
        elif name in ("sigma", "tau", "shape", "kappa", "alpha"):
            priors[name] = mk.Gamma(shape=8, rate=10 if name in ("sigma", "tau") else 1.5)
    return model.with_priors(priors)


def on_graph(distribution, data, **priors):
    """A model of some data, whose distribution is a function of parameters with these priors."""
    g = mk.Graph()
    g.observe("y", distribution(**{name: g.param(name, prior) for name, prior in priors.items()}), data)
    return g


def hidden_states(family, states=2, inputs=None, **options):
    """Eight sequences of ten steps. The generator is its own, so that the other models' data stay as they are."""
    own = np.random.default_rng(1)
    options |= {inputs: list(own.normal(size=(8, 10)))} if inputs else {}
    return mk.HiddenStates(own.integers(2 + (family != "bernoulli"), size=(8, 10, 2)), states, family, **options)


def cell_means(values):
    """Components can swap labels and scales, but the means that they add up to are fixed."""
    return np.einsum("ir,jr,kr->ijk", *(values[f"{axis}_factors"] for axis in ("trial", "time", "neuron"))).ravel()[
        ::13
    ]


def covariances(values):
    loadings = values["loadings"] * values["strength"]
    return (loadings @ loadings.T + np.diag(values["private_variance"]))[np.triu_indices(4)]


MODELS = {
    "BetaBinomial": lambda: mk.BetaBinomial([0, 0], 10, 2, 3),
    "GammaPoisson": lambda: mk.GammaPoisson([0, 0], 1, 3, 1),
    "DirichletMultinomial": lambda: mk.DirichletMultinomial([4, 4, 4], 2),
    "NormalKnownVariance": lambda: mk.NormalKnownVariance(np.zeros(4), 1, 0, 2),
    "NormalUnknownVariance": lambda: mk.NormalUnknownVariance(np.zeros(8), **NORMAL_PRIORS),
    "ConjugateRegression": lambda: mk.ConjugateRegression(np.zeros(12), rng.normal(size=(12, 2)), **NORMAL_PRIORS),
    "Regression, normal, correlated slopes": lambda: regression("normal", "y ~ x + (x | unit)"),
    "Regression, student_t": lambda: regression("student_t", "y ~ x + (1 | unit)"),
    "Regression, lognormal": lambda: regression("lognormal", "y ~ x"),
    "Regression, bernoulli": lambda: regression("bernoulli", "k ~ x"),
    "Regression, binomial": lambda: regression("binomial", "p(k, n) ~ x"),
    "Regression, poisson": lambda: regression("poisson", "k ~ x + (1 | unit)"),
    "Regression, negative_binomial": lambda: regression("negative_binomial", "k ~ x"),
    "Regression, a formula for sigma": lambda: narrowed(["y ~ x + (1 | unit)", "sigma ~ x + (1 | unit)"]),
    "Regression, smooths": lambda: narrowed(["y ~ s(x, k=6) + s(time, k=5)", "sigma ~ s(x, k=5)"]),
    "Regression, AR(1)": lambda: narrowed("y ~ x + ar(time | unit)"),
    "Regression, nonlinear": lambda: narrowed(
        ["y ~ top / (1 + half / time)", "top ~ 1 + (1 | unit)", "half ~ 1"],
        nonlinear=True,
        priors={"top": mk.Normal(mean=4, sd=1), "half": mk.LogNormal(log_mean=2, log_sd=0.5)},
    ),
    "Regression, censored weibull": lambda: narrowed("censored(y, k) ~ x + (1 | unit)", "weibull"),
    "Regression, truncated": lambda: narrowed("truncated(share, lower=0) ~ x"),
    "Regression, gamma": lambda: narrowed("y ~ x + (1 | unit)", "gamma"),
    "Regression, beta": lambda: narrowed("share ~ x", "beta"),
    "Regression, exgaussian": lambda: narrowed("y ~ x", "exgaussian"),
    "Regression, shifted_lognormal": lambda: narrowed("y ~ x", "shifted_lognormal"),
    "Regression, von_mises": lambda: narrowed("share ~ x", "von_mises"),
    "Regression, beta_binomial": lambda: narrowed("p(drug, n) ~ x", "beta_binomial"),
    "Regression, ordinal": lambda: narrowed("drug ~ x + (1 | unit)", "ordinal"),
    "Regression, categorical": lambda: narrowed("drug ~ x", "categorical"),
    "Regression, zero_inflated_poisson": lambda: narrowed(["unit ~ x", "zero ~ x"], "zero_inflated_poisson"),
    "Regression, zero_inflated_negative_binomial": lambda: narrowed("unit ~ x", "zero_inflated_negative_binomial"),
    "Regression, hurdle_poisson": lambda: narrowed("unit ~ x", "hurdle_poisson"),
    "Regression, hurdle_negative_binomial": lambda: narrowed("unit ~ x", "hurdle_negative_binomial"),
    "Regression, wiener": lambda: narrowed(
        ["choice_time(k, 0.3 + share) ~ x + (1 | unit)", "boundary ~ x", "drift_sd ~ 1"], "wiener"
    ),
    "Anova": lambda: mk.Anova("y ~ C(drug)", TABLE, priors={"sigma": mk.Gamma(shape=6, rate=3)}),
    "GroupComparison": lambda: mk.GroupComparison(TABLE, "y", "k", priors={"sd": mk.Gamma(shape=6, rate=3)}),
    "BugsModel": lambda: mk.BugsModel(BUGS, {"y": [2] * 8}),
    "ConstantRate": lambda: mk.ConstantRate(TRIALS),
    "Stepping": lambda: mk.Stepping(TRIALS),
    "Ramping": lambda: mk.Ramping(TRIALS),
    "FullConstantRate": lambda: mk.FullConstantRate(TRIALS, history=2),
    "FixedCourse": lambda: mk.FixedCourse(TRIALS, history=2),
    "FullStepping": lambda: mk.FullStepping(TRIALS, history=2),
    "FullRamping": lambda: mk.FullRamping(TRIALS, history=2, block=2),
    "FullStepping, ending": lambda: mk.FullStepping(DECIDED, ending=True, deadline=0.2, nuisances=False),
    "FullRamping, two bounds": lambda: mk.FullRamping(DECIDED, ending=True, deadline=0.2, nuisances=False, block=2),
    "Race": lambda: mk.Race(DECIDED, deadline=0.2, nuisances=False, block=2),
    "GLMAR": lambda: mk.GLMAR(
        rng.normal(size=80),
        np.c_[np.ones(80), np.arange(80) // 10 % 2],
        1,
        priors={"ar": mk.Normal(mean=0, sd=0.2), "noise_variance": mk.InverseGamma(shape=4, scale=3)},
    ),
    "HiddenStates, poisson": lambda: hidden_states("poisson"),
    "HiddenStates, bernoulli GLM-HMM": lambda: hidden_states("bernoulli", inputs="inputs"),
    "HiddenStates, categorical, 3 states": lambda: hidden_states("categorical", 3),
    "HiddenStates, gaussian, by animal": lambda: hidden_states("gaussian", animals=np.arange(8) % 3),
    "HiddenStates, negative_binomial, driven": lambda: hidden_states("negative_binomial", inputs="transition_inputs"),
    "HiddenStates, semi-Markov": lambda: hidden_states("poisson", durations="semi_markov", stages=3),
    "PoissonFactors": lambda: mk.PoissonFactors(COUNTS, 2),
    "GaussianFactors": lambda: mk.GaussianFactors(rng.normal(size=COUNTS.shape), 1),
    "TimeWarp": lambda: mk.TimeWarp(rng.poisson(1, (6, 12, 3))),
    "SpikeGLM": lambda: mk.SpikeGLM(
        [np.ones(50)] * 6,
        stimuli={"light": np.random.default_rng(1).normal(size=(6, 50))},
        filters={"light": 0.03, "history": 0.03},
        family="bernoulli",
        bin_width=0.01,
        priors={"baseline": mk.Normal(mean=3.5, sd=0.3), "scale": mk.LogNormal(log_mean=-0.7, log_sd=0.5)},
    ),
    "NoiseCovariance": lambda: mk.NoiseCovariance(rng.normal(size=(20, 4)), rank=1),
    "Trajectories": lambda: mk.Trajectories(np.tile(COUNTS, (3, 2, 3)), 1),
}
NEAR_1, NEAR_0, SHARE = mk.Gamma(shape=8, rate=8), mk.Normal(mean=0, sd=1), mk.Beta(alpha=4, beta=4)
BINS = {"lengths": [12] * 8, "bin_width": 0.01}
DISTRIBUTIONS = {
    "HiddenMarkov": lambda: on_graph(
        lambda p, rate: mk.HiddenMarkov(
            initial=[0.5, 0.5], transition=p, emission=mk.Poisson(rate=rate), lengths=[9, 1, 20]
        ),
        np.ones(30),
        p=mk.Dirichlet(concentration=[[6, 2], [2, 6]]),
        rate=mk.Ordered(distribution=mk.Gamma(shape=[3, 12], rate=2)),
    ),
    "LinearGaussian": lambda: on_graph(
        lambda **given: mk.LinearGaussian(**given, initial_covariance=1, lengths=[8, 12]),
        np.zeros(20),
        transition=SHARE,
        state_covariance=NEAR_1,
        sd=NEAR_1,
    ),
    "StepCounts": lambda: on_graph(
        lambda rate, p_up, slope: mk.StepCounts(
            rate_initial=50 * rate,
            rate_down=20,
            rate_up=150 * rate,
            p_up=p_up,
            step_mean=0.05 * mk.exp(slope * np.linspace(-1, 1, 8)),
            step_shape=2,
            **BINS,
        ),
        np.ones(96),
        rate=NEAR_1,
        p_up=SHARE,
        slope=NEAR_0,
    ),
    "RampCounts": lambda: on_graph(
        lambda slope, start, gain: mk.RampCounts(
            drift=3 * slope * np.linspace(-1, 1, 8), start=start, variance=1, gain=100 * gain, **BINS
        ),
        np.ones(96),
        slope=NEAR_0,
        start=SHARE,
        gain=NEAR_1,
    ),
    "Wiener": lambda: on_graph(
        mk.Wiener, np.full(20, 2.0), drift=NEAR_0, boundary=NEAR_1, start=SHARE, delay=mk.Gamma(shape=9, rate=30)
    ),
    "Wiener, varying delay": lambda: on_graph(
        mk.Wiener,
        np.full(20, 2.0),
        drift=NEAR_0,
        boundary=NEAR_1,
        start=SHARE,
        delay=mk.Gamma(shape=9, rate=30),
        delay_range=mk.HalfNormal(sd=0.2),
    ),
    "Censored": lambda: on_graph(
        lambda **given: mk.Censored(distribution=mk.Normal(**given), lower=-1, upper=0.5),
        np.zeros(15),
        mean=NEAR_0,
        sd=NEAR_1,
    ),
    "VonMises": lambda: on_graph(
        mk.VonMises, np.zeros(10), mean=mk.Normal(mean=0, sd=0.5), concentration=mk.Gamma(shape=6, rate=2)
    ),
    "solve_ode": lambda: on_graph(
        lambda rate, start: mk.Normal(mean=mk.solve_ode(lambda t, x: rate * x * (1 - x), start, [1, 2, 3]), sd=0.05),
        np.zeros(3),
        rate=NEAR_1,
        start=SHARE,
    ),
}
QUANTITIES = {
    "PoissonFactors": {"mean": cell_means},
    "GaussianFactors": {"mean": cell_means},
    "NoiseCovariance": {"covariance": covariances},
    "Trajectories": {"log rate": lambda v: (v["baseline"] + v["trajectory"] @ v["loadings"].T).ravel()[::211]},
}
SAMPLERS = {
    "gradient": [(mk.NUTS(), {"draws": 200, "warmup": 200})],
    "density": [(mk.Metropolis(), {"draws": 200, "warmup": 2000, "thin": 20}), (mk.SMC(), {"draws": 200})],
    "conditionals": [(mk.Gibbs(), {"draws": 200, "warmup": 300, "thin": 4})],
    "latent_path": [(mk.ParticleGibbs(particles=10), {"draws": 200, "warmup": 200, "thin": 3})],
    "mean_field": [(mk.MeanField(), {"draws": 200})],
}


class Overconfident(mk.NUTS):
    """The planted bias: it counts the data twice."""

    def start(self, view, rng, warmup, init):
        target = view.target(tempered=True)
        target.temperature = 2.0
        move = self.move(target, view.start(target, rng, init, True))
        return mk.Chain(move, move.position, rng, warmup)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--simulations", type=int, default=100)
    parser.add_argument("--only", nargs="+", default=[""], help="the models whose names start with one of these")
    parser.add_argument("--samplers", nargs="+", help="only the samplers with these names")
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    models = {name: build() for name, build in (MODELS | DISTRIBUTIONS).items()}
    pairs = [(name, *entry) for name, model in models.items() for view in model.views() for entry in SAMPLERS[view]]
    # The full spike models are calibrated under their own sampler, which needs far fewer gradients.
    pairs = [
        (name, mk.HMC() if isinstance(models[name], FullModel) and isinstance(sampler, mk.NUTS) else sampler, settings)
        for name, sampler, settings in pairs
    ]
    pairs.append(("SpikeGLM", mk.VariationalNewton(), {"draws": 200}))
    level = 0.01 / sum(not isinstance(sampler, mk.MeanField) for _, sampler, _ in pairs)
    pairs.append(("Regression, lognormal", Overconfident(), SAMPLERS["gradient"][0][1]))

    print(
        f"A pair fails below p = {level:.1g}.\n\n| model | sampler | p | 50% cover | 95% cover | verdict "
        "|\n|---|---|---|---|---|---|"
    )
    surprises = 0
    for seed, (name, sampler, settings) in enumerate(pairs):
        if name.startswith(tuple(arguments.only)) and type(sampler).__name__ in (
            arguments.samplers or [type(sampler).__name__]
        ):
            options = settings | {"chains": 1, "threads": arguments.threads, "quantities": QUANTITIES.get(name)}
            result = mk.calibrate(models[name], sampler, arguments.simulations, seed, level, **options)
            cover, approximate = result.table.drop("log likelihood").mean(), isinstance(sampler, mk.MeanField)
            verdict = "approximate" if approximate else "passes" if result.passed else "fails"
            surprises += not approximate and result.passed == isinstance(sampler, Overconfident)
            print(
                f"| {name} | {type(sampler).__name__} | {result.p:.2g} | {cover['cover_50']:.0%} | "
                f"{cover['cover_95']:.0%} | {verdict} |",
                flush=True,
            )
    return surprises


if __name__ == "__main__":
    sys.exit(main())
