import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mcmckit as mk
from mcmckit.models.spikes.fitting import FIRST_RUN
from mcmckit.models.spikes.shares import EVIDENCE
from mcmckit.models.spikes.simulation import simulate_cell
from mcmckit.models.spikes.summaries import brief_table, tally
from mcmckit.models.spikes.verdicts import Difference, Verdict, Verdicts
from tests.harness import assert_within_error
from tests.models.spikes.oracles import design

pytestmark = pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
SHORT = {"chains": 2, "draws": 100, "warmup": 100}
SHARED = {
    "stepping": {
        "rate_initial": [40, 40, 30, 60],
        "rate_down": [5, 90, 70, 20],
        "rate_up": [110, 10, 5, 120],
        "p_up": [0.3, 0.7],
        "step_mean": [0.1, 0.1],
        "step_shape": 3,
    },
    "ramping": {"drift": [1, 4], "variance": 2, "gain": [70, -60, -40, 60], "offset": [50, 90, 60, 70]},
}


@pytest.mark.parametrize("kind", SHARED)
def test_simultaneous_units_reveal_the_kind_of_their_latent_and_its_parameters(kind):
    model = {"stepping": mk.Stepping, "ramping": mk.Ramping}[kind](
        design({"stepping": 30, "ramping": 120}[kind], 30, units=4)
    )
    verdict = mk.step_or_ramp(model.simulate_trials(SHARED[kind], 1), plain=True, **SHORT)
    assert verdict.choice == kind
    assert {np.sign(difference.elpd) for difference in verdict.differences.values()} == {
        1 if kind == "stepping" else -1
    }
    post, values = verdict.fits[kind], SHARED[kind]
    # "Up" is the state in which the anchor fires more.
    if kind == "stepping" and values["rate_up"][int(post.model.anchor)] < values["rate_down"][int(post.model.anchor)]:
        values = values | {"rate_up": values["rate_down"], "rate_down": values["rate_up"], "p_up": [0.7, 0.3]}
    for name, truth in values.items():
        assert_within_error(post.mean(name), post.sd(name), truth, len(SHARED[kind]), name)


@pytest.mark.parametrize(
    ("difference", "over_constant", "choice"),
    [
        ((20, 5), (50, 9), "stepping"),
        ((-20, 5), (50, 9), "ramping"),
        ((9, 5), (50, 9), "undecided"),
        ((1, 0.1), (50, 9), "undecided"),
        ((20, 5), (3, 4), "undecided"),
        ((20, 5), (-30, 4), "undecided"),
    ],
)
def test_a_verdict_needs_a_clear_lead_over_the_rival_and_the_null(difference, over_constant, choice):
    assert Verdict({}, "loo", {"loo": Difference(*difference)}, Difference(*over_constant), []).choice == choice


@pytest.mark.parametrize("leeway, is_mended", [(0.1, True), (1e6, False)])
def test_a_large_recordings_loo_is_mended_only_where_the_verdict_could_turn_on_it(monkeypatch, leeway, is_mended):
    trials = simulate_cell("stepping", 12, bins=(10, 20), seed=1)
    trials = mk.SpikeTrials.from_counts([counts + 6 * (k == 0) for k, counts in enumerate(trials)])
    monkeypatch.setattr(Verdict, "leeway", leeway)
    monkeypatch.setattr("mcmckit.models.spikes.judging.LARGE", 10)
    verdict = mk.step_or_ramp(trials, plain=True, **SHORT)
    rough, mended = ({k: mk.loo(fit, mend=mend).elpd for k, fit in verdict.fits.items()} for mend in (False, True))
    assert rough["constant"] != mended["constant"]
    scores = mended if is_mended else rough
    assert verdict.over_constant.elpd == pytest.approx(scores[verdict.leaning] - scores["constant"])


@pytest.mark.parametrize("lead, over_constant, leeway", [(20, 50, 10), (-9, 50, 1), (20, 11, 1), (3, -30, 40)])
def test_the_leeway_is_the_least_change_that_alters_the_choice(lead, over_constant, leeway):
    assert Verdict({}, "loo", {"loo": Difference(lead, 5)}, Difference(over_constant, 5), []).leeway == leeway


@pytest.mark.parametrize(
    ("difference", "text"),
    [
        ((20.04, 5.01), "20.0 ± 5.0"),
        ((4.04, 1), "4.04 ± 1.00"),
        ((-3.996, 1), "-3.996 ± 1.000"),
        ((9.06, 4.54), "9.06 ± 4.54"),
        ((-8.94, 4.46), "-8.94 ± 4.46"),
        ((-0.01, np.inf), "0.0 ± inf"),
        ((np.nan, np.nan), "nan ± nan"),
    ],
)
def test_a_rounded_difference_gives_the_verdict_of_the_exact_one(difference, text):
    assert str(Difference(*difference)) == text


def test_the_table_does_not_round_a_fit_into_convergence(monkeypatch):
    row = {"trials": 9, "stepping_r_hat": 1.0102, "ramping_r_hat": 1.0, "stepping_ess": 900, "ramping_ess": 399.7}
    monkeypatch.setattr(Verdict, "row", lambda self: row)
    verdicts = Verdicts()
    verdicts["a"] = Verdict({}, "loo", {"loo": Difference(9, 1)}, Difference(9, 1), [])
    assert list(brief_table(verdicts).loc["a", ["R-hat", "ESS"]]) == ["1.0102", "399.7"]


def test_cells_whose_names_read_alike_are_refused():
    cell = simulate_cell("stepping", trials=5, bins=(10, 20), seed=1)
    with pytest.raises(ValueError, match=r"\[7, '7'\] have the same name"):
        mk.step_or_ramp({7: cell, 8: cell, "7": cell})


def test_kfold_recovery_and_the_table():
    cell = simulate_cell("stepping", 30, (12, 16), seed=1, step_mean=0.06)
    verdicts = mk.step_or_ramp({"a": cell}, "kfold", folds=3, recovery=1, **SHORT | {"chains": 1})
    verdict, row = verdicts["a"], verdicts.table().loc["a"]
    compared = mk.compare({kind: verdict.fits[kind] for kind in ("stepping", "ramping")})
    assert row["loo"] == pytest.approx(compared.loc["stepping", "elpd"] - compared.loc["ramping", "elpd"])
    assert row["difference"] == row["kfold"] != row["loo"]
    assert verdict.recovery.sum(axis=1).tolist() == [1, 1]
    assert row["stepping_recovered"] == verdict.recovery.loc["stepping", "stepping"]
    assert "ESS" in row["problems"]


def test_a_fit_that_falls_short_goes_on_until_it_converges(monkeypatch):
    monkeypatch.setitem(FIRST_RUN, "draws", 40)
    row = mk.step_or_ramp(simulate_cell("ramping", 10, (5, 8), seed=1), plain=True).row()
    for kind in ("stepping", "ramping", "constant"):
        assert row[f"{kind}_draws"] > 40 and row[f"{kind}_r_hat"] <= 1.01 and row[f"{kind}_ess"] >= 400


def test_a_verdict_must_beat_the_fixed_course_too():
    verdict = Verdict({}, "loo", {"loo": Difference(20, 5)}, Difference(50, 9), [], over_course=Difference(3, 4))
    assert verdict.choice == "undecided"
    assert str(verdict) == (
        "The verdict is undecided. Stepping predicts new trials better than ramping (LOO difference 20.0, SE 5.0). "
        "It beats a constant rate (50.0, SE 9.0). It does not clearly beat a fixed time course (3.0, SE 4.0)."
    )


def test_a_decided_verdict_and_a_tally_read_as_sentences():
    verdicts = Verdicts()
    verdicts["a"] = Verdict({}, "loo", {"loo": Difference(-20, 5)}, Difference(50, 9), [], None, Difference(30, 4))
    verdicts.failures["b"] = "It is silent."
    assert str(verdicts["a"]) == (
        "Ramping predicts new trials better than stepping (LOO difference 20.0, SE 5.0). "
        "It beats a constant rate (50.0, SE 9.0) and a fixed time course (30.0, SE 4.0)."
    )
    assert tally(verdicts) == (
        "Stepping is clearly the best model in 0 of 1 cell, and ramping in 1. The verdict is undecided in 0. "
        "This leaves out 1 cell that could not be fitted."
    )


@pytest.mark.parametrize(
    ("count", "start"), [(1, "this cell, we estimate that 50%"), (3, "these 3 cells, we estimate that 67%")]
)
def test_the_shares_sentence_counts_its_cells(count, start):
    shares = mk.population_shares(pd.DataFrame([[1, 0, 0]] * count, columns=EVIDENCE))
    assert str(shares).startswith(f"Of the population behind {start}") and (shares.cells <= 1).all(axis=None)


def test_a_flat_cell_that_drifts_fools_only_the_plain_models():
    rng = np.random.default_rng(0)
    cell = mk.SpikeTrials.from_counts(rng.poisson(np.repeat(np.linspace(1.6, 0.4, 80)[:, None], 20, axis=1)))
    full, plain = (mk.step_or_ramp(cell, plain=plain, **SHORT | {"chains": 1}) for plain in (False, True))
    assert plain.varies and not full.varies and full.choice == "undecided"
    fit = full.fits["constant"]
    assert_within_error(fit.mean("slow_gain[trend]"), fit.sd("slow_gain[trend]"), np.log(0.4 / 1.6))


def test_the_verdict_says_when_neither_model_fits():
    rng = np.random.default_rng(0)
    doublets = mk.SpikeTrials.from_counts(2 * rng.poisson(0.15, (60, 20)))
    verdicts = mk.step_or_ramp({"a": doublets}, plain=True, **SHORT | {"chains": 1})
    verdict = verdicts["a"]
    assert verdict.neither_fits and "Neither model fits" in str(verdict)
    assert "variance in a bin" in verdict.row()["stepping_failed_checks"]
    assert brief_table(verdicts).loc["a", "fits"] == "neither"


def test_a_flat_cell_gains_no_verdict_from_its_behaviour():
    rng = np.random.default_rng(0)
    counts = [rng.poisson(0.4, length) for length in 3 + rng.poisson(10, 40)]
    cell = mk.SpikeTrials.from_counts(counts, choice=rng.integers(2, size=40))
    verdict = mk.step_or_ramp(cell, plain=True, ending="race", **SHORT | {"chains": 1})
    assert isinstance(verdict.fits["ramping"].model, mk.Race) and "joint" in verdict.differences
    assert not verdict.varies and abs(verdict.over_constant.elpd) < 15


def test_shares_are_dirichlet_if_every_cell_is_certain_and_ignore_cells_without_evidence():
    rows = [[1, 0, 0]] * 12 + [[0, 1, 0]] * 5 + [[1 / 3] * 3] * 9 + [[np.nan] * 3]
    shares = mk.population_shares(pd.DataFrame(rows, columns=EVIDENCE))
    exact = stats.dirichlet([13, 6, 1])
    np.testing.assert_allclose(shares.summary[["mean", "sd"]].T, [exact.mean(), exact.var() ** 0.5], atol=0.002)
    np.testing.assert_allclose(shares.cells.loc[[0, 20]], [[1, 0, 0], exact.mean()], atol=0.002)
    assert len(shares.cells) == 26
    with pytest.raises(ValueError, match="evidence_stepping"):
        mk.population_shares(pd.DataFrame({"difference": [1]}))


@pytest.mark.parametrize(
    "options", [{"criterion": "aic"}, {"recovery": -1}, {"priors": {"slope": 1}}, {"ending": True}, {"deadline": 1}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        mk.step_or_ramp(design(4, 10), **options)
