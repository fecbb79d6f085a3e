"""Discrete unknowns that constrain each other, or trade off against a parameter, against exact answers."""

import itertools

import numpy as np
import pytest
from scipy import special, stats

import mcmckit as mk
from mcmckit.graph.gibbs.starting import Starter
from tests.harness import assert_moments, assert_within_error

SHARES = (np.arange(200) + 0.5) / 200


def fit(model, **settings):
    return mk.sample(model, mk.Gibbs(), **{"seed": 1, "threads": 1, "draws": 2000} | settings)


def assert_weighted(draws, values, log_weights, comparisons=2):
    """Hold draws to the moments of some values, which have one more axis than their weights if they are vectors."""
    weights = special.softmax(log_weights).ravel()
    values = np.broadcast_to(values, np.shape(log_weights) + draws.shape[2:]).reshape(weights.size, *draws.shape[2:])
    mean = weights @ values
    assert_moments(draws, mean, np.sqrt(weights @ (values - mean) ** 2), comparisons=comparisons)


def assert_chance(draws, chance):
    """For indicators, whose mean fixes their sd."""
    assert np.all(mk.ess(draws) > 100)
    assert_within_error(draws.mean(axis=(0, 1)), mk.mcse(draws), chance)


def test_occupancy_that_never_changes():
    source = """model {
        for (i in 1:30) {
            z[i, 1] ~ dbern(psi)
            for (t in 2:4) { z[i, t] ~ dbern(z[i, t - 1]) }
            for (t in 1:4) { y[i, t] ~ dbern(z[i, t] * 0.3) }
        }
        psi ~ dbeta(1, 1)
    }"""
    y = np.zeros((30, 4))
    y[np.arange(9), np.arange(9) % 4] = 1
    post = fit(mk.BugsModel(source, {"y": y}, monitor="psi"))
    assert_weighted(post["psi"], SHARES, 9 * np.log(SHARES) + 21 * np.log(1 - SHARES + SHARES * 0.7**4))


def test_states_that_must_follow_a_cycle():
    source = """model {
        z[1] ~ dcat(first[])
        for (t in 2:7) { z[t] ~ dcat(move[z[t - 1], ]) }
        for (t in 1:7) { y[t] ~ dnorm(z[t], 0.3) }
    }"""
    move = np.array([[0, 1, 0, 0], [0, 0, 0.6, 0.4], [1, 0, 0, 0], [1, 0, 0, 0]])
    first, y = np.array([0.1, 0.2, 0.3, 0.4]), np.array([1, 3, 2, 2, 4, 1, 2.0])
    model = mk.BugsModel(source, {"first": first, "move": move, "y": y}, monitor="z")
    assert "exact joint draw" in mk.Gibbs().explain(model)
    paths = np.array(list(itertools.product(range(4), repeat=7)))
    chances = first[paths[:, 0]] * move[paths[:, :-1], paths[:, 1:]].prod(axis=1)
    paths, chances = paths[chances > 0] + 1, chances[chances > 0]
    assert_weighted(fit(model)["z"], paths, np.log(chances) - 0.15 * ((y - paths) ** 2).sum(axis=1))


def test_a_chain_with_fixed_lone_and_linked_terms():
    source = """model {
        stay ~ dunif(0, 1)
        z[1] ~ dbern(stay)
        z[2] ~ dbern(0.2 + 0.5 * z[1])
        z[3] ~ dbern(z[2] * stay + 0.1 * (1 - z[2]))
        for (t in 1:3) { y[t] ~ dnorm(z[t], 2) }
    }"""
    y = np.array([0.9, 0.6, 0.1])
    post = fit(mk.BugsModel(source, {"y": y}))
    states = np.array([(stay, *z) for stay in SHARES for z in itertools.product([0, 1], repeat=3)])
    stay, z = states[:, 0], states[:, 1:]
    ups = np.column_stack([stay, 0.2 + 0.5 * z[:, 0], np.where(z[:, 1], stay, 0.1)])
    log_weights = (np.log(np.where(z, ups, 1 - ups)) - (y - z) ** 2).sum(axis=1)
    assert_weighted(np.dstack([post["stay"], post["z"]]), states, log_weights)


@pytest.mark.parametrize("seed", range(4))
def test_a_network_with_loops_and_unequal_ranges(seed):
    rng, g = np.random.default_rng(seed), mk.Graph()
    sizes = [2, 3, 2, 3, 2, 2]
    x = [g.param(f"x{k}", mk.DiscreteUniform(lower=0, upper=size - 1)) for k, size in enumerate(sizes)]
    states = np.array(list(itertools.product(*map(range, sizes))))
    log_weights = np.zeros(len(states))
    for a, b in [*zip(range(5), range(1, 6)), (0, 3 + seed % 3)]:
        table = rng.uniform(0.2, 1, (sizes[a], sizes[b]))
        table[0, 1] *= a % 2
        g.observe(f"y{a}{b}", mk.Bernoulli(p=mk.constant(table)[x[a], x[b]]), 1)
        log_weights += special.xlogy(1, table[states[:, a], states[:, b]])
    assert "exact joint draw" in mk.Gibbs().explain(g)
    post = fit(g)
    assert_weighted(np.stack([post[f"x{k}"] for k in range(6)], axis=-1), states, log_weights, comparisons=4)


def exactly(g, name, value, total):
    """Observe that a whole number equals a total."""
    g.observe(name, mk.DiscreteUniform(lower=value, upper=value), total)


@pytest.mark.parametrize("total", [12, 5000])
def test_counts_that_must_add_up(total):
    g, rates = mk.Graph(), np.array([1, 2, 3, 4.0])
    exactly(g, "total", g.param("x", mk.Poisson(rate=rates), 4).sum(), total)
    assert_moments(fit(g)["x"], total * rates / 10, np.sqrt(total * rates / 10 * (1 - rates / 10)), comparisons=2)


def test_a_table_with_both_margins_fixed():
    g, rows, columns = mk.Graph(), np.array([9, 14]), np.array([5, 8, 10])
    table = g.param("table", mk.Poisson(rate=3), (2, 3))
    exactly(g, "rows", table.sum(axis=1), rows)
    exactly(g, "columns", table.sum(axis=0), columns)
    exact = stats.multivariate_hypergeom(columns, 9)
    assert_moments(fit(g)["table"][..., 0, :], exact.mean(), np.sqrt(exact.var()))


def test_a_fixed_number_of_indicators():
    g, p = mk.Graph(), np.linspace(0.2, 0.8, 10)
    exactly(g, "total", g.param("z", mk.Bernoulli(p=p), 10).sum(), 4)
    states = np.array([z for z in itertools.product([0, 1], repeat=10) if sum(z) == 4])
    assert_chance(fit(g)["z"], special.softmax(states @ special.logit(p)) @ states)


def test_a_latent_multinomial():
    g, p, seen = mk.Graph(), np.array([0.2, 0.3, 0.5]), np.array([4, 1, 2])
    g.observe("seen", mk.Binomial(n=g.param("x", mk.Multinomial(n=20, p=p)), p=0.4), seen)
    assert_moments(fit(g)["x"] - seen, 13 * p, np.sqrt(13 * p * (1 - p)))


def test_a_count_is_switched_off_with_its_indicator():
    g = mk.Graph()
    size = g.param("size", mk.Poisson(rate=30 * g.param("suitable", mk.Bernoulli(p=0.7))))
    g.observe("seen", mk.Binomial(n=size, p=0.03), 0)
    assert_chance(fit(g, draws=20_000)["suitable"], 1 / (1 + 0.3 / 0.7 * np.exp(0.9)))


@pytest.mark.parametrize("prior", ["dunif(0, 5000)", "dexp(1.0E-4)", "dnorm(0, 1.0E-8) T(0, )"])
def test_abundance_under_a_vague_prior(prior):
    source = f"""model {{
        for (i in 1:25) {{ n[i] ~ dpois(rate)  for (j in 1:5) {{ y[i, j] ~ dbin(p, n[i]) }} }}
        rate ~ {prior}
        p ~ dunif(0, 1)
    }}"""
    rng = np.random.default_rng(3)
    y = rng.binomial(rng.poisson(9, (25, 1)), 0.7, (25, 5))
    rate, n = np.linspace(4, 30, 200), np.arange(90)
    seen = stats.binom.pmf(y[..., None, None], n[:, None], SHARES).prod(axis=1)
    log_weights = special.xlogy(1, stats.poisson.pmf(n, rate[:, None]) @ seen).sum(axis=0)
    post = fit(mk.BugsModel(source, {"y": y}, monitor=["rate", "p"]), draws=1000)
    assert_weighted(post["p"], SHARES, log_weights, comparisons=6)
    assert_weighted(post["rate"], rate[:, None], log_weights, comparisons=6)


def test_the_size_of_a_large_closed_population():
    g, caught, ever = mk.Graph(), np.array([310, 290, 330]), 835
    size, p = g.param("size", mk.DiscreteUniform(lower=ever, upper=10**6)), g.param("p", mk.Beta(alpha=1, beta=1))
    g.observe("ever", mk.Binomial(n=size, p=1 - (1 - p) ** 3), ever)
    g.potential("again", caught.sum() * mk.log(p) + (3 * ever - caught.sum()) * mk.log(1 - p))
    g.potential("given ever", -ever * mk.log(1 - (1 - p) ** 3))
    n = np.arange(ever, 20_000)
    ways = special.gammaln(n + 1) - special.gammaln(n - ever + 1)
    post = fit(g)
    assert_weighted(post["size"], n, ways + special.betaln(caught.sum() + 1, 3 * n - caught.sum() + 1))
    assert mk.ess(post["size"]) > 800


def test_large_counts_move_along_their_ridge():
    rng, g = np.random.default_rng(0), mk.Graph()
    y = rng.binomial(rng.poisson(400, 12), 0.8, (8, 12))
    rate, p = g.param("rate", mk.Uniform(lower=0, upper=1e6)), g.param("p", mk.Beta(alpha=40, beta=10))
    g.observe("y", mk.Binomial(n=g.param("n", mk.Poisson(rate=rate), 12), p=p), y)
    rates, chances, n = np.arange(300, 800, 2.0), np.arange(0.4, 0.99, 0.002), np.arange(250, 900)
    seen = np.exp(stats.binom.logpmf(y[..., None, None], n[:, None], chances).sum(axis=0))
    log_weights = special.xlogy(1, stats.poisson.pmf(n, rates[:, None]) @ seen).sum(axis=0)
    post = fit(g, draws=1000)
    assert_weighted(post["p"], chances, log_weights + stats.beta.logpdf(chances, 40, 10))
    assert_weighted(post["rate"], rates[:, None], log_weights + stats.beta.logpdf(chances, 40, 10))


def test_survivors_and_arrivals_that_are_seen_only_as_a_sum():
    rng, g = np.random.default_rng(0), mk.Graph()
    before = rng.integers(2, 25, 15)
    after = rng.binomial(before, 0.6) + rng.poisson(4, 15)
    stay, arrive = g.param("stay", mk.Uniform(lower=0, upper=1)), g.param("arrive", mk.Uniform(lower=0, upper=500))
    stayed, came = g.param("stayed", mk.Binomial(n=before, p=stay), 15), g.param("came", mk.Poisson(rate=arrive), 15)
    exactly(g, "after", stayed + came, after)
    rate, k = np.arange(0.05, 16, 0.1), np.arange(25)
    arrivals = stats.poisson.pmf((after[:, None] - k)[:, None], rate[:, None])
    log_weights = special.xlogy(1, arrivals @ stats.binom.pmf(k[:, None], before[:, None, None], SHARES)).sum(axis=0)
    post = fit(g)
    assert_weighted(post["stay"], SHARES, log_weights)
    assert_weighted(post["arrive"], rate[:, None], log_weights)


def test_counts_start_where_the_data_put_them():
    g, y = mk.Graph(), np.array([3, 40, 7000])
    size = g.param("size", mk.Poisson(rate=g.param("rate", mk.Uniform(lower=0, upper=1e7))), 3)
    g.observe("y", mk.Binomial(n=size, p=0.5), y)
    start = Starter(g).values(np.random.default_rng(0), {})[size]
    assert (abs(start - 2 * y) < 3 * np.sqrt(2 * y)).all()
    assert Starter(g).values(np.random.default_rng(0), {"size": [np.nan, 900, np.nan]})[size][1] == 900


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
@pytest.mark.parametrize("total, frozen", [(9, True), (18, False)])
def test_a_chain_that_cannot_reach_another_possible_state_says_so(total, frozen):
    """Either the first weight makes up 9, or the next nine do. There is only one way to make up 18."""
    g = mk.Graph()
    z = g.param("z", mk.Bernoulli(p=0.5), 11)
    exactly(g, "total", z @ np.array([9, *[1] * 9, 40]), total)
    post = mk.sample(g, seed=1, threads=1, draws=4, warmup=100, chains=12)
    assert any(values.any() for name, values in post.stats.items() if name.startswith("frozen")) == frozen


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
def test_a_resumed_run_keeps_what_the_joint_moves_learnt():
    source = """model {
        for (i in 1:3) {
            x[i, 1:2] ~ dmulti(shares[], 9)
            came[i] ~ dpois(rate)
            y[i] ~ dbin(p, x[i, 1] + came[i])
        }
        rate ~ dgamma(4, 1)
        p ~ dbeta(3, 3)
    }"""
    model = mk.BugsModel(source, {"y": [4, 12, 6], "shares": [1, 2]})
    resumed = mk.resume(fit(model, warmup=300, draws=20, chains=2), draws=20)
    np.testing.assert_equal(dict(resumed.draws), dict(fit(model, warmup=300, draws=40, chains=2).draws))
