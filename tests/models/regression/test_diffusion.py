import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import mcmckit as mk
from examples.diffusion import LEFT, TASKS, TRUTH, simulate, walk
from tests.harness import assert_within_error

pytestmark = pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
RUN = {"chains": 2, "draws": 300, "warmup": 300, "seed": 1, "threads": 1}
TABLE = simulate(np.random.default_rng(0), 1000, 0.02)


def test_fast_guesses_do_not_set_the_delay(tmp_path):
    mk.sample(mk.Regression(f"{LEFT} ~ easy", TABLE, "wiener"), **RUN).save(tmp_path / "fit.nc")
    post = mk.load(tmp_path / "fit.nc")
    for name, truth in (TRUTH | {"contaminants": 0.02}).items():
        assert_within_error(post.mean(name), post.sd(name), truth, 6, name)
    assert post.sd("delay") < 0.01 and "'right' is the upper bound" in str(post.model)
    (panel,) = mk.plot_quantile_probability(post)
    crosses = [line.get_xydata() for line in panel.lines if line.get_marker() == "x"]
    upper = TABLE.query("easy == 0 and response == 'right'")["rt"]
    np.testing.assert_allclose(crosses[0][:5], np.c_[[len(upper) / 500] * 5, upper.quantile(np.arange(1, 10, 2) / 10)])
    assert np.shape(crosses) == (2, 10, 2)


@pytest.mark.parametrize("guesses", [0, 0.03])
@pytest.mark.parametrize("delay_range", [0.1, 0.2])
def test_fast_decisions_after_a_varying_delay_are_not_taken_for_guesses(delay_range, guesses):
    table = simulate(np.random.default_rng(0), 2000, guesses, delay_range, TASKS["hasty"])
    post = mk.sample(mk.Regression(f"{LEFT} ~ easy", table, "wiener"), **RUN)
    for name, truth in (TASKS["hasty"] | {"delay_range": delay_range, "contaminants": guesses}).items():
        assert_within_error(post.mean(name), post.sd(name), truth, 28, name)
    assert not mk.misfits(post)


def test_a_delay_that_is_wrongly_held_fixed_is_named():
    table = simulate(np.random.default_rng(0), 3000, 0, 0.2, TASKS["hasty"])
    (found,) = mk.misfits(mk.sample(mk.Regression([f"{LEFT} ~ easy", "delay_range = 0"], table, "wiener"), **RUN))
    assert found.name == "Informed guesses" and "delay_range" in found.cure


def walked(rng, drift, boundary=1.5, **columns):
    upper, times = walk(rng, drift, boundary, 0.5)
    return pd.DataFrame({"response": upper, "rt": times + 0.3, **columns})


def quick_fit(table, *formulas):
    formulas = [f"{LEFT} ~ {formulas[0]}", *formulas[1:], "delay_range = 0", "contaminants = 0"]
    return mk.sample(mk.Regression(formulas, table, "wiener"), **RUN | {"chains": 1, "draws": 100, "warmup": 200})


def test_slow_errors_are_named_until_the_drift_may_vary():
    rng, side = np.random.default_rng(0), np.tile([-1, 1], 1500)
    table = walked(rng, rng.normal(1.5 * side, 1.5), side=side)
    (found,) = mk.misfits(quick_fit(table, "side"))
    assert found.name == "Slow errors" and "drift_sd ~ 1" in found.cure
    assert not mk.misfits(quick_fit(table, "side", "drift_sd ~ 1"))


def test_subjects_of_two_groups_with_the_same_ids_are_named():
    rng, (group, subject, _) = np.random.default_rng(0), np.indices((2, 8, 80)).reshape(3, -1)
    drifts = np.array([np.linspace(0, 2, 8), np.linspace(2, 0, 8)])
    table = walked(rng, drifts[group, subject], group=group, subject=subject)
    found = mk.misfits(quick_fit(table, "group + (1 | subject)"))[0]
    assert found.name == "Related rows" and "group:subject for subject" in found.cure
    assert not mk.misfits(quick_fit(table, "group + (1 | group:subject)"))


def test_subjects_who_differ_in_caution_are_named():
    rng = np.random.default_rng(0)
    table = pd.concat(walked(rng, np.ones(100), boundary, subject=k) for k, boundary in enumerate([1, 1.3, 1.7, 2] * 2))
    found = mk.misfits(quick_fit(table, "(1 | subject)"))[0]
    assert found.cure == "Add (1 | subject) to the formula for boundary and for delay."
    assert not mk.misfits(quick_fit(table, "(1 | subject)", "boundary ~ (1 | subject)"))


def test_22_conditions_get_a_panel_for_each_boundary():
    rng, coherence = np.random.default_rng(0), np.tile(np.linspace(-1, 1, 11), 100)
    cues = {"fast": 1.0, "slow": 2.0}
    table = pd.concat(walked(rng, 0.7 * coherence, cues[cue], coherence=coherence, cue=cue) for cue in cues)
    panels = mk.plot_quantile_probability(quick_fit(table, "coherence", "boundary ~ cue"), draws=20)
    assert [panel.get_title() for panel in panels] == ["cue = fast", "cue = slow"] and panels[0].figure.axes == panels
    for panel in panels:
        assert [len(line.get_xdata()) for line in panel.lines if line.get_marker() == "x"] == [55, 55]


def test_the_density_with_contaminants_integrates_to_one_and_is_what_is_drawn():
    model = mk.Regression([f"{LEFT} ~ 1", "drift_sd ~ 1"], TABLE, "wiener")
    values = TRUTH | {"drift_sd": 1, "delay_range": 0.2, "contaminants": 0.2}
    values |= {"contaminant_times": np.arange(1, 8) / 28}
    (distribution,) = model.subset([0]).graph.distributions("rt", model.as_draws(values))
    grid = np.linspace(-20, 20, 200_001)
    below = integrate.cumulative_trapezoid(np.exp(distribution.log_density(grid).value), grid, initial=0)
    assert below[-1] == pytest.approx(1, abs=1e-3)
    marks, draws = np.array([-1, -0.3, 0, 0.2, 0.5, 1]), distribution.draw(np.random.default_rng(1), (20_000,))
    exact = np.interp(marks, grid, below)
    assert_within_error((draws[:, None] < marks).mean(axis=0), np.sqrt(exact * (1 - exact) / len(draws)), exact)


@pytest.mark.parametrize("more", [[], ["drift_sd ~ 1"]], ids=["fixed drift", "varying drift"])
def test_predicted_choices_and_times_are_those_of_simulated_trials(more):
    post = mk.sample(
        mk.Regression(
            [f"{LEFT} ~ easy", "contaminants = 0", *more], simulate(np.random.default_rng(0), 100, 0), "wiener"
        ),
        **RUN,
    )
    signed = mk.predict(post, kind="response")
    for gaps in [abs(signed) - mk.predict(post), (signed > 0) - mk.predict(post, parameter="choice")]:
        assert_within_error(gaps.mean(), gaps.std() / np.sqrt(gaps.size), 0, 2)


def test_the_plain_model_has_the_published_likelihoods(data):
    trials = pd.read_csv(data / "rr98_diffusion/trials.csv.gz").query("outlier == 0")
    for row in pd.read_csv(data / "rr98_diffusion/reference_wiener.csv").itertuples():
        own = trials[(trials["subject"] == row.subject) & (trials["instruction"] == row.instruction)]
        model = mk.Regression([f"{LEFT} ~ 0 + C(strength_bin)", "delay_range = 0", "contaminants = 0"], own, "wiener")
        values = {"C(strength_bin)": [getattr(row, f"v_{k}") for k in range(1, 6)]}
        values |= {"boundary": row.a, "start": row.z, "delay": row.t0}
        assert -model.log_likelihood(values).sum() == pytest.approx(row.neg_log_lik, abs=0.01)


@pytest.mark.parametrize(
    "left, family, message",
    [
        ("choice_time(response, ms)", "wiener", r"look like milliseconds.*choice_time\(response, ms / 1000\)"),
        ("choice_time(response, rt - 0.2)", "wiener", "must be positive"),
        ("choice_time(three, rt)", "wiener", "The choice needs two levels"),
        ("rt", "wiener", r"choice_time\(choice, time\)"),
        (LEFT, "normal", "The wiener family, and no other"),
    ],
)
def test_errors(left, family, message):
    with pytest.raises(ValueError, match=message):
        mk.Regression(f"{left} ~ easy", TABLE.assign(ms=1000 * TABLE["rt"], three=np.arange(1000) % 3), family)


def test_milliseconds_can_be_converted_in_the_formula():
    models = [
        mk.Regression(f"{left} ~ easy", TABLE.assign(ms=1000 * TABLE["rt"]), "wiener")
        for left in (LEFT, "choice_time(response, ms / 1000)")
    ]
    np.testing.assert_allclose(*(model.response.values for model in models))
