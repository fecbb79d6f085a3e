import html

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import mcmckit as mk

pytestmark = pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
rng = np.random.default_rng(0)
ROWS = 400
X, GROUP, UNIT = rng.uniform(-2, 2, ROWS), rng.choice(["a", "b"], ROWS), np.arange(ROWS) % 20
TABLE = pd.DataFrame({"x": X, "group": GROUP, "unit": UNIT, "n": 20})
ETA = 1.2 + 0.3 * X + rng.normal(0, 0.3, 20)[UNIT]
SPREAD, KEPT = rng.gamma(2, 0.5, ROWS), rng.random(ROWS) > 0.3
LINE = "y ~ x + group + (1 | unit)"


def fit(y, formula=LINE, family="normal"):
    model = mk.Regression(
        formula.replace("y ~", "p(y, n) ~" if family == "binomial" else "y ~"), TABLE.assign(y=y), family
    )
    return mk.sample(model, chains=1, draws=200, warmup=200, seed=1)


@pytest.mark.parametrize(
    "y, family, names, cure, mended",
    [
        (rng.poisson(np.exp(ETA) * SPREAD), "poisson", ["Overdispersion"], "negative_binomial", None),
        (rng.poisson(np.exp(ETA)) * KEPT, "poisson", ["Excess zeros"], "zero_inflated_poisson", None),
        (
            rng.poisson(np.exp(ETA + 1) * SPREAD) * KEPT,
            "poisson",
            ["Overdispersion", "Excess zeros"],
            "zero_inflated_negative_binomial",
            None,
        ),
        (
            rng.binomial(20, expit(ETA + rng.normal(size=ROWS))),
            "binomial",
            ["Overdispersion"],
            "beta_binomial",
            "p(y, n) ~ x",
        ),
        (rng.normal(ETA, np.where(GROUP == "a", 1, 2)), "normal", ["Unequal spreads"], "sigma ~ group", None),
        (rng.normal(ETA, np.exp(X / 3)), "normal", ["Unequal spreads"], "sigma ~ x", None),
        (rng.normal(ETA, np.exp(UNIT / 12)), "normal", ["Unequal spreads"], "sigma ~ (1 | unit)", None),
        (rng.normal(ETA + np.cos(2 * X)), "normal", ["Curved trend"], "s(x)", "y ~ s(x) + (1 | unit)"),
        (ETA + rng.standard_t(2.5, ROWS), "normal", ["Heavy tails"], "student_t", None),
        (rng.lognormal(0, 0.6, ROWS), "normal", ["Skew"], "lognormal", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_misfit_is_named_and_its_cure_mends_it(y, family, names, cure, mended):
    found = mk.misfits(fit(y, family=family))
    assert [one.name for one in found] == names
    assert all((cure if cure == "s(x)" else f'"{cure}"') in one.cure for one in found)
    if "~" in cure:
        assert not mk.misfits(fit(y, f"{LINE}; {cure}"))
    else:
        assert not mk.misfits(fit(y, mended or LINE, family if cure == "s(x)" else cure))


@pytest.mark.parametrize(
    "y, family",
    [
        (rng.normal(ETA), "normal"),
        (rng.poisson(np.exp(ETA)), "poisson"),
        (rng.poisson(np.exp(ETA - 3)), "poisson"),
        (rng.binomial(1, expit(ETA)), "bernoulli"),
        (rng.binomial(20, expit(ETA)), "binomial"),
        (np.digitize(ETA + rng.logistic(size=ROWS), [0, 1, 2]), "ordinal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_right_model_has_none(y, family):
    assert not mk.misfits(fit(y, family=family))


def test_the_report_gives_the_misfit_with_the_finding(tmp_path):
    mk.write_report(fit(np.random.default_rng(1).poisson(np.exp(ETA)) * KEPT, family="poisson"), tmp_path / "page.html")
    top = html.unescape((tmp_path / "page.html").read_text(encoding="utf-8")).partition("Data and model")[0]
    assert "Excess zeros" in top and 'family="zero_inflated_poisson"' in top


def test_zeros_that_follow_their_own_formula_are_not_overdispersion():
    rng = np.random.default_rng(1)
    y = rng.poisson(np.exp(2.2 + 0.3 * X)) * (rng.random(ROWS) > np.where(GROUP == "a", 0.6, 0.05))
    assert mk.misfits(fit(y, "y ~ x; zero ~ group", "zero_inflated_poisson")) == []


def test_timeouts_that_are_taken_as_exact_are_named_and_the_cure_works():
    y = np.minimum(np.random.default_rng(1).lognormal(3.5 + 0.7 * (GROUP == "a"), 0.6), 60)
    (found,) = mk.misfits(fit(y, "log(y) ~ group"))
    cure = found.cure.partition("write ")[2].removesuffix(".")
    assert found.name == "Ceiling" and mk.misfits(mended := fit(y, f"{cure} ~ group")) == []
    assert mended.model.response.censored.sum() == (y == 60).sum()
    with pytest.raises(ValueError, match="upper=60 censors no row"):
        fit(y, "censored(log(y), upper=60) ~ group")


@pytest.mark.parametrize(
    "left, family, others, extreme",
    [
        ("censored(y, upper=60)", "lognormal", np.exp(ETA), 60),
        ("y", "poisson", np.random.default_rng(1).poisson(3, ROWS), 0),
        ("y", "bernoulli", KEPT, 1),
    ],
)
def test_a_level_whose_data_only_bound_its_effect_is_named(left, family, others, extreme):
    found = mk.misfits(fit(np.where(GROUP == "b", extreme, others), f"{left} ~ group", family))[0]
    assert found.name == "Only a bound" and "where group is b," in found.finding


@pytest.mark.parametrize("informed", [False, True])
def test_fast_trials_that_follow_the_drift_do_not_pass_for_guesses(informed):
    rng = np.random.default_rng(1)
    signed = mk.Wiener(drift=2, boundary=1.2, delay=0.3).draw(rng, (ROWS,))
    signs = np.sign(signed[:50]) if informed else rng.choice([-1, 1], 50)
    signed[:50] = signs * rng.uniform(0.1, 0.25, 50)
    found = mk.misfits(fit(signed, "choice_time(y > 0, abs(y)) ~ 1; start = 0.5", "wiener"))
    assert [misfit.name for misfit in found] == ["Informed guesses"] * informed


def test_units_that_share_their_numbers_between_groups_are_noticed():
    own = np.random.default_rng(1)
    y = own.normal(size=(20, 2))[UNIT, (GROUP == "a").astype(int)] + own.normal(0, 0.5, ROWS)
    found = mk.misfits(fit(y))[0]
    assert found.name == "Related rows" and "group:unit for unit" in found.cure and "(group | unit)" in found.cure
    for term in "(1 | group:unit)", "(group | unit)":
        assert not mk.misfits(fit(y, f"y ~ x + group + {term}"))
