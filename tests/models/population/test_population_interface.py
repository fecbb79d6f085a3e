"""What every population model must do, and that each Gibbs sweep leaves its posterior invariant."""

import os
import pickle

import numpy as np
import pytest

import mcmckit as mk
from mcmckit.interface.conditionals import Nested
from mcmckit.models.population.held_out import choose
from tests.harness import assert_within_error, run_python
from tests.models.population.simulated import tiny_models

pytestmark = pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
MODELS = tiny_models()
SHORT = {"draws": 30, "warmup": 20, "chains": 2, "seed": 1}


@pytest.fixture(params=MODELS)
def model(request):
    return MODELS[request.param]


def original(model, values):
    return model.original_form(values) if "basis" in values else {name: values[name] for name in model.parameters}


def assert_invariant(model, sampled, replicates=300, sweeps=40):
    """A prior draw is a posterior draw for the data that it simulates, and must still be one after any sweeps."""
    rng, changes = np.random.default_rng(1), []
    for truth in model.each(model.draw_prior(rng, replicates)):
        fitted = sampled.with_data(model.simulate(truth, rng))
        view = fitted.conditionals()
        state, (step,) = view.start(Nested({}, None), rng, original(model, truth))
        for _ in range(sweeps):
            step.step(rng)
        before, after = (
            [fitted.log_likelihood(values).sum(), model.log_prior(values)]
            + [np.log(np.mean(np.square(x))) for x in original(model, values).values()]
            for values in (truth, next(model.each(view.decode(state[None]))))
        )
        changes.append(np.subtract(after, before))
    assert np.all(changes), "something never moved"
    assert_within_error(np.mean(changes, axis=0), np.std(changes, axis=0) / replicates**0.5, 0, len(MODELS))


def test_gibbs_leaves_the_posterior_invariant(model):
    assert_invariant(model, model)


def test_that_check_catches_a_sampler_for_another_prior():
    with pytest.raises(AssertionError, match="errors off"):
        assert_invariant(MODELS["shift"], MODELS["shift"].with_priors({"amplitude": mk.HalfNormal(sd=0.35)}))


def test_a_saved_fit_comes_back_whole(model, tmp_path):
    for sampler in [mk.Gibbs()] + [mk.MeanField()] * ("mean_field" in model.views()):
        post = mk.sample(model.subset(np.arange(model.count) != 1), sampler, **SHORT)
        post.save(tmp_path / "fit.nc")
        loaded, values = mk.load(tmp_path / "fit.nc"), next(model.each(post.pooled(1)))
        assert loaded.summary().equals(post.summary())
        assert mk.waic(loaded).elpd == pytest.approx(mk.waic(post).elpd)
        assert loaded.model.log_prior(values) == model.log_prior(values)


def test_pickles_and_threads_change_no_draw(model):
    first = mk.sample(model, mk.Gibbs(), threads=1, **SHORT)
    second = mk.sample(pickle.loads(pickle.dumps(model)), mk.Gibbs(), threads=2, **SHORT)
    for name in first:
        np.testing.assert_array_equal(first[name], second[name])


def test_subsets_and_new_data_keep_the_priors(model):
    rng = np.random.default_rng(0)
    values, rows = next(model.each(model.draw_prior(rng, 1))), [0, 2, 5]
    np.testing.assert_allclose(model.subset(rows).log_likelihood(values), model.log_likelihood(values)[rows])
    for other in model.subset(rows), model.with_data(model.simulate(values, rng)):
        assert other.log_prior(values) == model.log_prior(values)


def test_the_workflow_runs_on_a_fit(model, tmp_path):
    post = mk.sample(model, **SHORT)
    assert np.isfinite(mk.kfold(post, 2, draws=30, warmup=20, chains=1).elpd)
    assert np.isfinite(mk.sensitivity(post, [2], draws=30, warmup=20, chains=1)["shift"]).any()
    assert mk.p_values(post, draws=20)["p"].between(0, 1).all()


def test_bad_priors_starts_and_samplers_are_refused(model):
    name = next(name for name, prior in model.priors.items() if not isinstance(prior, str))
    with pytest.raises(ValueError, match=f"prior of {name} must be"):
        model.with_priors({name: mk.Cauchy(loc=0, scale=1)})
    with pytest.raises(ValueError, match="no prior to set for 'x'"):
        model.with_priors({"x": mk.Cauchy(loc=0, scale=1)})
    with pytest.raises(ValueError, match="init"):
        mk.sample(model, init={name: np.nan})
    with pytest.raises(ValueError, match="Gibbs"):
        mk.sample(model, mk.NUTS())


def test_the_kernels_give_the_same_without_the_jit():
    code = """
        import warnings, mcmckit as mk
        from tests.models.population.simulated import tiny_models
        warnings.simplefilter("ignore")
        for model in tiny_models().values():
            post = mk.sample(model, draws=2, warmup=0, thin=1, chains=1, seed=1)
            print(post.mean(post.names[0]).sum())
        for model in list(tiny_models().values())[0:3:2]:
            print(mk.sample(model, mk.Gibbs(), draws=2, warmup=0, thin=1, chains=1, seed=1)["time_factors"].std())
    """
    plain, compiled = (run_python(code, env=os.environ | {"NUMBA_DISABLE_JIT": flag}).stdout.split() for flag in "10")
    np.testing.assert_allclose(np.array(plain, float), np.array(compiled, float), rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize(
    ("scores", "rank", "words"),
    [
        ([[0, 0, 0, 0], [100, 100, 100, -100]], 1, "With 2, the log likelihood was higher by 200.0 (SE 173.2)"),
        ([[0, 0, 0, 0], [9, 9, 9, 9]], 2, "No higher number was tried"),
        ([[9, 9, 9, 9], [0, 0, 0, 0]], 1, "1 predicted held-out neurons best."),
    ],
)
def test_the_choice_says_how_far_it_falls_short_of_the_best(scores, rank, words):
    choice = choose("rank", [1, 2], 2, lambda number: np.array(scores[number - 1], float))
    assert choice.rank == rank and words in choice.finding
