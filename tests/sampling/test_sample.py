import os
import signal
import threading

import numpy as np
import pytest
from scipy import stats

import mcmckit as mk
from mcmckit.sampling import chains
from tests.harness import assert_distribution

SAMPLERS = pytest.mark.parametrize("sampler", [mk.NUTS(), mk.Metropolis(), mk.Gibbs()], ids=lambda s: type(s).__name__)
MODEL = mk.GammaPoisson(counts=[4, 7, 5, 6])


@SAMPLERS
def test_chains_differ_and_threads_do_not_matter(sampler):
    one, many, other = (mk.sample(MODEL, sampler, seed=s, threads=t)["rate"] for s, t in [(1, 1), (1, 3), (2, 1)])
    np.testing.assert_array_equal(one, many)
    assert len({chain.tobytes() for chain in [*one, *other]}) == 8


def test_a_fit_without_a_seed_records_one():
    post = mk.sample(MODEL)
    np.testing.assert_array_equal(post["rate"], mk.sample(MODEL, seed=post.seed)["rate"])


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
@SAMPLERS
@pytest.mark.parametrize("wall", [lambda x: 1e-300 * mk.sqrt(1 - x), lambda x: mk.log(x < 1)], ids=["NaN", "-inf"])
def test_points_without_a_density_are_rejected(sampler, wall):
    g = mk.Graph()
    x = g.param("x", mk.Normal(mean=0, sd=1))
    g.potential("wall", wall(x))
    draws = mk.sample(g, sampler, seed=1)["x"]
    assert draws.max() < 1
    assert_distribution(draws, stats.truncnorm(-np.inf, 1), comparisons=6)


@SAMPLERS
def test_no_finite_start_names_the_term(sampler):
    g = mk.Graph()
    g.observe("latency", mk.Uniform(lower=0, upper=g.param("top", mk.Beta(alpha=1, beta=1))), [0.0, 5.0])
    with pytest.raises(ValueError, match=r"'latency'\[1\] is -inf"):
        mk.sample(g, sampler)


def test_an_impossible_pair_names_the_samplers_that_work():
    g = mk.Graph()
    g.param("z", mk.Bernoulli(p=0.5))
    with pytest.raises(ValueError, match="Use Gibbs"):
        mk.sample(g, mk.NUTS())


@SAMPLERS
@pytest.mark.parametrize("rate", [-1, [1, 2], "fast"])
def test_a_bad_start_is_named(sampler, rate):
    with pytest.raises(ValueError, match="'rate'"):
        mk.sample(MODEL, sampler, init={"rate": rate})


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
def test_each_chain_can_have_its_own_start():
    g = mk.Graph()
    g.param("x", mk.Mixture(weights=[0.5, 0.5], components=[mk.Normal(mean=m, sd=1) for m in (0, 300)]))
    post = mk.sample(g, chains=2, init=[{"x": 0}, {"x": 300}], seed=1)
    assert post["x"].mean(axis=1).round().tolist() == [0, 300]
    assert "The chains disagree" in post.problems()[0]


@pytest.mark.parametrize(
    "options",
    [{"draws": 0}, {"warmup": -1}, {"chains": 2.5}, {"seed": -1}, {"threads": 0}, {"init": [{}]}, {"init": {"r": 1}}],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mk.sample(MODEL, **options)


def test_a_run_too_large_for_memory_is_refused():
    with pytest.raises(ValueError, match="GB of memory"):
        mk.sample(MODEL, draws=10**12)
    g = mk.Graph()
    g.derive("wide", g.param("x", mk.Normal(mean=0, sd=1)) * np.arange(10**6))
    with pytest.raises(ValueError, match="GB of memory"):
        mk.sample(g, draws=10**6)


@SAMPLERS
@pytest.mark.parametrize("warmup", [0, 1, 15])
def test_a_very_short_run_warns(sampler, warmup):
    with pytest.warns(mk.SamplingWarning) as caught:
        post = mk.sample(MODEL, sampler, draws=20, warmup=warmup, chains=1, seed=1)
    assert post.summary().shape == (1, 9) and any("effective sample size" in str(w.message) for w in caught)


def test_ctrl_c_leaves_no_thread_and_keeps_the_draws_so_far(monkeypatch):
    advance, once = chains.Progress.advance, threading.Lock()

    def advance_then_interrupt(progress):
        advance(progress)
        if progress.kept and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setattr(chains.Progress, "advance", advance_then_interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        mk.sample(MODEL, draws=1_000_000, thin=10, seed=1)
    monkeypatch.undo()
    post = caught.value.posterior
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("mcmckit")]
    assert post.partial and "interrupted" in post.problems()[0] and post["rate"].shape[1] < 1_000_000
    whole = mk.sample(MODEL, draws=post["rate"].shape[1] + 500, thin=10, seed=1)["rate"][:, :-500]
    assert all(any((chain == other).all() for other in whole) for chain in post["rate"])


def test_the_progress_bar_is_shown_only_when_wanted(capsys, monkeypatch):
    from tqdm import auto

    real = auto.tqdm
    monkeypatch.setattr(auto, "tqdm", lambda **options: real(**options | {"delay": 0}))
    mk.sample(MODEL, seed=1)
    assert "Sampling" not in capsys.readouterr().err
    mk.sample(MODEL, seed=1, progress=True)
    assert "8000/8000" in capsys.readouterr().err
