import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcmckit as mk
from mcmckit.workflow.comparison import stacking_weights
from tests.harness import assert_within_error

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": rng.normal(size=150), "g": np.arange(150) % 10})
TABLE["y"] = np.exp(rng.normal(3 + 0.5 * TABLE["x"], 0.5))


def fit(formula, table=TABLE, family="normal"):
    return mk.sample(mk.Regression(formula, table, family), seed=1)


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
@pytest.mark.parametrize("criterion", ["loo", "waic", "dic", "kfold", "aic", "bic"])
def test_a_transformed_response_is_compared_on_the_original_scale(criterion):
    fits = {"raw": fit("y ~ x"), "log10": fit("log10(y) ~ x"), "lognormal": fit("y ~ x", family="lognormal")}
    table = mk.compare(fits, criterion)
    # The last two are one model, so only Monte Carlo error parts them: about sqrt(p_eff / ESS), or 0.03.
    assert (
        table.index[-1] == "raw"
        and table["elpd_diff"].iloc[1] < 0.2
        and table.loc["raw", "elpd_diff"] > 2 * table.loc["raw", "se_diff"]
    )
    assert table["weight"].sum() == pytest.approx(1)


def test_the_tutorials_log_response_wins(data):
    rows = mk.read_table(data / "coventry_tutorial/depthData.csv").query("Age == 2")
    table = mk.compare({"raw": fit("TotMean ~ ModDepth", rows), "log": fit("log(TotMean + 0.01) ~ ModDepth", rows)})
    assert table.loc["raw", ["elpd_diff", "se_diff"]].round().tolist() == [264, 24]


@pytest.mark.parametrize(
    "other", [TABLE[1:], TABLE[::-1], TABLE.assign(y=np.log(TABLE["y"]))], ids=["fewer", "reordered", "transformed"]
)
def test_fits_to_different_rows_are_refused(other):
    with pytest.raises(ValueError, match="different rows"):
        mk.compare({"one": fit("y ~ x"), "two": fit("y ~ x", other)})


def test_weights_are_sound_at_a_huge_elpd():
    y = np.where(rng.random(3000) < 0.7, -2, 2) + rng.normal(size=3000)
    pointwise = stats.norm.logpdf(y, [[-2], [2], [40]]) - 97
    weights = stacking_weights(pointwise)
    assert pointwise[0].sum() < -300_000 and weights.sum() == pytest.approx(1) and weights[2] < 1e-6
    assert_within_error(weights[0], np.sqrt(0.21 / 3000) * 1.1, 0.7)
    np.testing.assert_array_equal(weights, stacking_weights(pointwise))


def test_aic_and_bic_match_least_squares_and_refuse_pooled_effects():
    residuals = TABLE["y"] - np.polyval(np.polyfit(TABLE["x"], TABLE["y"], 1), TABLE["x"])
    deviance, post = -2 * stats.norm.logpdf(residuals, 0, residuals.std(ddof=0)).sum(), fit("y ~ x")
    assert (mk.aic(post).deviance, mk.bic(post).deviance) == pytest.approx((deviance + 6, deviance + 3 * np.log(150)))
    with pytest.raises(ValueError, match="share a learnt prior"):
        mk.aic(fit("y ~ x + (1 | g)"))


def test_kfold_matches_the_exact_predictive():
    y, folds = rng.normal(size=12), np.arange(12) % 3
    model = mk.NormalKnownVariance(y=y, sd=1, prior_mean=0, prior_sd=1)
    exact = [model.subset(folds != k).exact_posterior()["mean"] for k in folds]
    truth = [stats.norm.logpdf(value, d.mean(), np.hypot(1, d.std())) for value, d in zip(y, exact)]
    spread = [
        np.exp(stats.norm.logpdf(value, d.rvs(4000, random_state=0)) - t).std() for value, d, t in zip(y, exact, truth)
    ]
    result = mk.kfold(mk.sample(model, seed=1), folds, sampler=mk.Gibbs())
    assert_within_error(result.pointwise, np.array(spread) / 100, truth)


def test_predictive_checks_find_what_a_model_misses():
    wrong, right = mk.p_values(fit("y ~ x")), mk.p_values(fit("log(y) ~ x"))
    assert wrong.loc["skewness", "p"] < 0.01 and right["p"].between(0.001, 0.999).all()
    simulated = mk.prior_predictive(mk.NormalKnownVariance(y=[0], sd=3, prior_mean=1, prior_sd=4), 10_000, seed=1)["y"]
    assert_within_error([simulated.mean(), simulated.std()], np.array([5, 5 / 2**0.5]) / 100, [1, 5])


def test_sensitivity_moves_only_what_the_prior_holds():
    model = mk.Regression("log(y) ~ x", TABLE)
    assert not mk.sensitivity(mk.sample(model, seed=1))["moved"].any()
    table = mk.sensitivity(mk.sample(model.with_priors({"x": mk.Normal(mean=0, sd=0.05)}), seed=1), priors=["x"])
    assert (
        table.loc["x", "moved"] and table.loc["x", "mean at 0.5"] < table.loc["x", "mean"] < table.loc["x", "mean at 2"]
    )


def test_decisions():
    post = fit("log(y) ~ x")
    assert [mk.decide(post, "x", rope)["decision"].item() for rope in [(-0.1, 0.1), (0, 1), (0, post.mean("x"))]] == [
        "reject",
        "accept",
        "undecided",
    ]
    assert mk.decide(post).loc["x", "direction"] == 1


def test_checks_and_folds_allow_for_a_batch_and_for_censored_scans():
    y = np.random.default_rng(1).normal(size=(120, 3))
    y[40] = np.nan
    post = mk.sample(mk.GLMAR(y, np.ones((120, 1)), order=1, censored=[40]), seed=1)
    assert mk.p_values(post).notna().all(axis=None) and mk.plot_predictive(post).has_data()
    folds = mk.kfold(post, folds=4)
    assert folds.pointwise.shape == (3, 117) and (abs(folds.elpd - mk.loo(post).elpd) < folds.se).all()


@pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
def test_a_narrow_density_is_not_compared_with_a_probability():
    table = {"hit": 1.0 * (np.arange(60) % 20 == 0), "count": np.random.default_rng(0).poisson(30, 60)}
    hits, normal = fit("hit ~ 1", table, "bernoulli"), fit("hit ~ 1", table)
    with pytest.raises(ValueError, match=r"'bernoulli' gives the probabilities .* 'normal' gives a density"):
        mk.compare({"normal": normal, "bernoulli": hits})
    with pytest.raises(ValueError, match="too narrow to stand for a probability"):
        mk.bayes_factor(hits, normal)
    assert mk.compare({"one": normal, "same": normal}, "waic")["elpd_diff"].max() == 0
    # Over wide counts, a density is as good as a probability.
    fits = {family: fit("count ~ 1", table, family) for family in ["poisson", "normal", "lognormal"]}
    assert mk.compare(fits)["elpd_diff"].max() < 5
