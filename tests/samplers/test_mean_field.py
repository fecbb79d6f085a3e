import _thread
import pickle
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import mcmckit as mk
from mcmckit.interface.mean_field import Approximation, MeanFieldView
from mcmckit.posterior.factors import NormalFactor
from tests.harness import assert_moments

PRIORS = {"prior_mean": 0.5, "prior_count": 0.3, "prior_shape": 2.0, "prior_scale": 1.5}


def regression(seed=0, rows=30, columns=3):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + 1
    return mk.ConjugateRegression(y=X.sum(axis=1) + rng.normal(size=rows), X=X, **PRIORS)


class Hills(mk.Model, MeanFieldView):
    """Each start stays on a hill of a random height, which is also the mean of its factor."""

    block = 7

    def __init__(self, batch=None, on_sweep=lambda: 0.0):
        self.batch, self.on_sweep = batch, on_sweep
        self.shape = () if batch is None else (batch,)

    @property
    def parameters(self):
        return {"x": self.shape}

    def log_likelihood(self, values):
        return stats.norm.logpdf(np.arange(5.0), np.asarray(values["x"])[..., None], 10)

    def log_likelihood_blocks(self, draws):
        yield self.log_likelihood(draws).reshape(len(draws["x"]), -1)

    def mean_field(self):
        return self

    def start(self, rng, init, members):
        height, approximation = rng.normal(size=self.batch and members.stop - members.start), Approximation()
        approximation.sweep = lambda: height + self.on_sweep()
        approximation.factors = lambda: {"x": NormalFactor(mean=height, sd=1)}
        return approximation


def test_one_factor_is_the_exact_posterior():
    model = mk.NormalKnownVariance(y=[1.0, 3.0, 2.5], sd=[1, 2, 3], prior_mean=-1, prior_sd=2)
    post, exact = mk.sample(model, mk.MeanField()), model.exact_posterior()["mean"]
    assert post.free_energy == pytest.approx(model.log_marginal_likelihood())
    assert (post.mean("mean"), post.sd("mean")) == pytest.approx((exact.mean(), exact.std()))


def test_the_linear_model_has_exact_means_and_the_scale_of_the_exact_student_t():
    model = regression()
    post, exact = mk.sample(model, mk.MeanField()), model.exact_posterior()
    freedom = 2 * PRIORS["prior_shape"] + 30
    assert post.mean("weights") == pytest.approx(exact["weights"].mean())
    assert post.sd("weights") == pytest.approx(exact["weights"].std() * np.sqrt(1 - 2 / freedom))


def test_the_free_energy_is_the_expected_log_ratio_of_the_joint_density_to_q():
    model = regression()
    post = mk.sample(model, mk.MeanField(), draws=200, seed=1)
    draws, weights, variance = post.pooled(), post.factors["weights"], post.factors["variance"]
    ratio = np.array([model.log_prior(v) + model.log_likelihood(v).sum() for v in model.each(draws)])
    ratio -= stats.multivariate_normal.logpdf(draws["weights"], weights.mean, weights.covariance)
    ratio -= stats.invgamma.logpdf(draws["variance"], variance.shape, scale=variance.scale)
    assert abs(ratio.mean() - post.free_energy) < 4 * stats.sem(ratio)


@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 5), st.floats(1e-3, 1e3))
def test_the_free_energy_never_falls_and_stays_below_the_evidence(seed, rows, columns, start):
    model = regression(seed, rows, columns)
    post = mk.sample(model, mk.MeanField(), init={"variance": start})
    assert (np.diff(post.details["trace"]) > -1e-10).all()
    assert post.converged and post.free_energy < model.log_marginal_likelihood()


def test_an_unfinished_or_faulty_ascent_is_reported():
    with pytest.warns(mk.SamplingWarning, match="not converged after 2 sweeps"):
        assert not mk.sample(regression(), mk.MeanField(max_sweeps=2)).converged
    with pytest.warns(mk.SamplingWarning, match="fell"):
        mk.sample(Hills(on_sweep=iter([0.0, -1.0, -1.0]).__next__))
    with pytest.warns(mk.SamplingWarning, match="not finite in 3 of 3"):
        mk.sample(Hills(3, on_sweep=lambda: np.nan))


@pytest.mark.parametrize("batch", [None, 20])
def test_the_best_restart_is_kept_on_any_number_of_threads(batch):
    one, three = (mk.sample(Hills(batch), mk.MeanField(restarts=5), seed=1, threads=n) for n in (1, 3))
    energies = one.details["restart_free_energy"]
    assert np.unique(energies).size == 5 * (batch or 1)
    assert np.array_equal(one.mean("x"), energies.max(axis=-1)) and np.array_equal(one.free_energy, one.mean("x"))
    assert np.array_equal(one["x"], three["x"])


def test_criteria_have_the_batch_axis():
    post = mk.sample(Hills(20), seed=1)
    assert mk.waic(post).pointwise.shape == (20, 5)
    assert mk.dic(post).p_eff == pytest.approx(
        5 * (post["x"] ** 2 - post.mean("x") ** 2 - 4 * (post["x"] - post.mean("x"))).mean(axis=(0, 1)) / 100
    )


def test_ctrl_c_keeps_the_factors_so_far_and_leaves_no_thread():
    calls = iter(range(10**9))

    def rise():
        time.sleep(0.02)
        if (call := next(calls)) == 5:
            _thread.interrupt_main()
        return float(call)

    before = threading.active_count()
    with pytest.raises(mk.Interrupted) as caught:
        mk.sample(Hills(20, rise), mk.MeanField(max_sweeps=10**9), threads=1)
    post = caught.value.posterior
    assert post.partial and "interrupted" in post.problems()[0] and threading.active_count() == before
    assert np.isfinite(post.mean("x")[:7]).all() and np.isnan(post.mean("x")[7:]).all()


def test_draws_follow_the_factors_and_repeat_in_slices():
    post = mk.sample(regression(), mk.MeanField(), seed=1)
    for name in post:
        assert_moments(post[name], post.mean(name), post.sd(name), comparisons=2)
    assert np.array_equal(post["weights[1]"], post["weights"][:, :, 1])
    wide = mk.sample(Hills(1200), draws=10, seed=1)
    assert np.array_equal(wide.draws_of("x", [1100, 3]), wide["x"][:, :, [1100, 3]])
    assert np.array_equal(wide["x[600]"], wide["x"][:, :, 600])
    assert np.array_equal(wide.pooled(5)["x"], wide["x"][0, :5])
    assert not np.array_equal(wide["x"], mk.sample(Hills(1200), draws=10, seed=2)["x"])


@pytest.mark.parametrize("model", [regression(), mk.NormalUnknownVariance(y=np.arange(40.0), **PRIORS), Hills(300)])
@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
def test_a_fit_survives_its_file(model, tmp_path):
    post = mk.sample(model, mk.MeanField(), draws=50, seed=1)
    post.save(tmp_path / "fit.nc")
    loaded = mk.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(post.summary()) and post.summary()[["r_hat", "ess_bulk"]].isna().all(axis=None)
    assert np.array_equal(loaded.free_energy, post.free_energy) and loaded.problems() == []
    assert np.array_equal(mk.waic(loaded).pointwise, mk.waic(post).pointwise)
    assert all(np.array_equal(pickle.loads(pickle.dumps(loaded))[name], post[name]) for name in post)


@pytest.mark.parametrize("setting", [{"restarts": 0}, {"max_sweeps": 2.5}, {"tolerance": -1}, {"tolerance": "tight"}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        mk.MeanField(**setting)


def test_a_model_without_updates_is_refused():
    with pytest.raises(ValueError, match=r"mean-field updates.*NUTS"):
        mk.sample(mk.GammaPoisson(counts=[1, 2]), mk.MeanField())
