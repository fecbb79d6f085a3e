import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

import mcmckit as mk
from mcmckit.cli.main import main
from tests.harness import assert_moments

rng = np.random.default_rng(0)
ROWS = 3000
GROUPS, PHASES, SEXES = ["control", "drug", "sham"], ["post", "pre"], ["f", "m"]
TABLE = pd.DataFrame({"group": rng.choice(GROUPS, ROWS, p=[0.6, 0.3, 0.1]), "dose": rng.uniform(1, 4, ROWS)})
TABLE["phase"] = np.where(rng.random(ROWS) < np.where(TABLE["group"] == "drug", 0.8, 0.3), "post", "pre")
TABLE["sex"] = np.where(rng.random(ROWS) < TABLE["dose"] / 5 - 0.1, "f", "m")
DRUG, POST, FEMALE = (TABLE[name] == level for name, level in [("group", "drug"), ("phase", "post"), ("sex", "f")])
SIGNAL = 0.8 * DRUG * POST + 0.5 * FEMALE - 0.6 * POST * FEMALE + 0.3 * TABLE["dose"] * (1 + DRUG)
TABLE["y"], TABLE["count"] = rng.normal(SIGNAL), rng.poisson(np.exp(SIGNAL / 2))
TABLE["unit"], TABLE["hit"] = rng.integers(8, size=ROWS), (TABLE["y"] > 1).astype(int)
TABLE["rating"], TABLE["time"] = np.digitize(TABLE["y"], [0, 1, 2]), 0.3 + rng.gamma(3, 0.15, ROWS)
SMALL = TABLE.head(200)


def any_draws(formula, table=SMALL, kind=mk.Regression, **settings):
    """Means are functions of each draw, so their identities hold for any values, and need no fit."""
    model = kind(formula, table, **settings)
    density = model.density()
    draws = density.decode(np.random.default_rng(1).normal(0, 0.5, (12, density.size)))
    return mk.Posterior(model, {name: values.reshape(2, 6, *values.shape[1:]) for name, values in draws.items()})


def crossed(**levels):
    return pd.DataFrame(itertools.product(*levels.values()), columns=list(levels))


def columns(table):
    """The design of group * phase + phase * sex + group * dose, coded by hand."""
    groups = [table["group"] == level for level in GROUPS]
    phases = [table["phase"] == level for level in PHASES]
    parts = [g * p for g in groups for p in phases] + [p * (table["sex"] == "f") for p in phases]
    return np.column_stack(parts + [g * table["dose"] for g in groups]).astype(float)


def test_an_unbalanced_design_agrees_with_least_squares():
    post = mk.sample(mk.Regression("y ~ group * phase + phase * sex + group * dose", TABLE), draws=1000, seed=1)
    X = columns(TABLE)
    estimate, (squares,), *_ = np.linalg.lstsq(X, TABLE["y"], rcond=None)
    covariance = squares / (ROWS - X.shape[1]) * np.linalg.inv(X.T @ X)

    def cells(dose):
        return columns(crossed(group=GROUPS, phase=PHASES, sex=SEXES, dose=[dose])).reshape(3, 2, 2, -1).mean(axis=2)

    typical, slopes = cells(TABLE["dose"].mean()), (cells(1) - cells(0)).mean(axis=1)
    by_group, change = typical.mean(axis=1), typical[:, 0] - typical[:, 1]
    cases = [
        (mk.means(post, by=["group", "phase"])["mean"], typical),
        (mk.means(post, by="group")["mean"], by_group),
        (mk.means(post)["mean"], by_group.mean(axis=0)),
        (mk.means(post, "group", at={"dose": 4, "phase": "pre"})["mean"], cells(4)[:, 1]),
        (mk.means(post, "group", slope="dose")["slope"], slopes),
        (mk.contrast(post, "phase", "post", "pre")["contrast"], change.mean(axis=0)),
        (mk.contrast(post, "phase", "post", "pre", within={"group": "control"})["contrast"], change[0]),
        (mk.contrast(post, "phase", "post", "pre", within="group", scale="response")["contrast"], change),
        (mk.contrast(post, "group", "drug", ["control", "sham"], slope="dose")["contrast"], [-0.5, 1, -0.5] @ slopes),
        (mk.contrast(post, "dose", 3, 1, within={"group": "drug"})["contrast"], 2 * slopes[1]),
        (mk.pairwise(post, "group")["contrast"], by_group[[0, 0, 1]] - by_group[[1, 2, 2]]),
    ]
    for draws, rows in cases:
        assert draws.shape[2:] == rows.shape[:-1]
        assert_moments(
            draws, rows @ estimate, np.sqrt(((rows @ covariance) * rows).sum(axis=-1)), comparisons=len(cases)
        )
    raw = TABLE.groupby("phase")["y"].mean()
    assert abs(raw["post"] - raw["pre"] - cases[5][0].mean()) > 5 * cases[5][0].std()


def test_labels_and_saving(tmp_path):
    post = any_draws("y ~ group * phase")
    result = mk.means(post, by=["phase", "group"], at={"group": ["drug", "sham"]})
    assert result.labels("mean") == [f"mean[{p}, {g}]" for p in PHASES for g in ["drug", "sham"]]
    assert mk.pairwise(post, "phase", within="group").labels("contrast")[1] == "contrast[drug, post - pre]"
    result.save(tmp_path / "means.nc")
    loaded = mk.load(tmp_path / "means.nc")
    assert loaded.labels("mean") == result.labels("mean") and mk.plot_means(loaded).get_xlabel() == "group"


def test_the_average_is_taken_on_the_link_scale():
    post = any_draws("count ~ group * sex + log(dose) + (1 | unit)", family="poisson")
    rows = crossed(group=GROUPS, sex=SEXES, dose=[SMALL["dose"].mean()])
    linear = mk.predict(post, rows, "linear", groups=False).reshape(2, 6, 3, 2).mean(axis=-1)
    np.testing.assert_allclose(mk.means(post, "group", scale="link")["mean"], linear)
    np.testing.assert_allclose(mk.means(post, "group")["mean"], np.exp(linear))
    for scale, values in [("link", linear), ("response", np.exp(linear))]:
        np.testing.assert_allclose(
            mk.contrast(post, "group", "sham", "drug", scale=scale)["contrast"], values @ [0, -1, 1]
        )
    np.testing.assert_allclose(mk.means(post, slope="log(dose)", scale="link")["slope"], post["log(dose)"])
    rates = np.exp(linear) * post["log(dose)"][..., None] / SMALL["dose"].mean()
    np.testing.assert_allclose(mk.means(post, "group", slope="dose")["slope"], rates, rtol=1e-6)


CURVE = {
    "top_Intercept": mk.Normal(mean=2, sd=1),
    "top_group": mk.Normal(mean=0, sd=1),
    "half": mk.Gamma(shape=4, rate=2),
}


@pytest.mark.parametrize(
    "formula, settings",
    [
        ("rating ~ group + dose", {"family": "ordinal"}),
        ("rating ~ group + dose", {"family": "categorical"}),
        (["count ~ dose", "zero ~ group"], {"family": "zero_inflated_poisson"}),
        ("count ~ group + offset(log(dose))", {"family": "hurdle_negative_binomial"}),
        (["time ~ dose", "sigma ~ group"], {"family": "lognormal"}),
        ("time ~ group + dose", {"family": "weibull"}),
        ("y ~ s(dose, by=group)", {"coding": "sum"}),
        (["choice_time(hit, time) ~ dose", "boundary ~ group"], {"family": "wiener"}),
        (["y ~ top * dose / (half + dose)", "top ~ group", "half ~ 1"], {"nonlinear": True, "priors": CURVE}),
    ],
    ids=lambda value: value.get("family", "other") if isinstance(value, dict) else "",
)
def test_with_nothing_to_average_over_a_mean_is_a_prediction(formula, settings):
    post, rows = any_draws(formula, **settings), crossed(group=GROUPS, dose=[2.0])
    for scale, kind in [("response", "mean"), ("link", "linear")]:
        expected = mk.predict(post, rows, kind)
        np.testing.assert_allclose(mk.means(post, "group", {"dose": 2}, scale)["mean"], expected)
        found = mk.contrast(post, "group", "drug", "control", {"dose": 2}, scale)["contrast"]
        np.testing.assert_allclose(found, expected[:, :, 1] - expected[:, :, 0], atol=1e-12)
    ends = [mk.predict(post, rows.assign(dose=2 + step)) for step in (-1e-4, 1e-4)]
    slopes = mk.means(post, "group", {"dose": 2}, slope="dose")
    np.testing.assert_allclose(slopes["slope"], (ends[1] - ends[0]) / 2e-4, atol=1e-6)
    assert mk.plot_means(slopes).has_data()


def test_other_parameters_and_curves():
    post = any_draws(["y ~ 1", "sigma ~ group + sex"])
    logs = mk.predict(post, crossed(group=GROUPS, sex=SEXES), "linear", parameter="sigma").reshape(2, 6, 3, 2)
    np.testing.assert_allclose(mk.means(post, "group", parameter="sigma")["mean"], np.exp(logs.mean(axis=-1)))
    assert mk.contrast(post, "sex", "f", "m").names == ["contrast"]
    priors = {name: mk.Normal(mean=0, sd=1) for name in ("rate_Intercept", "rate_sex")}
    post = any_draws(["y ~ exp(rate * dose)", "rate ~ sex"], nonlinear=True, priors=priors)
    curves = mk.predict(post, crossed(sex=SEXES, dose=[3.0]))
    np.testing.assert_allclose(mk.means(post, at={"dose": 3})["mean"], curves.mean(axis=-1))
    np.testing.assert_allclose(
        mk.contrast(post, "sex", "m", "f", parameter="rate")["contrast"], post["rate_sex"][..., 0]
    )


def test_numbers_with_two_values_and_calculated_factors_are_balanced():
    post = any_draws("hit ~ female + C(dose > 3.5) + C(unit)", SMALL.assign(female=1.0 * FEMALE), family="bernoulli")
    linear = mk.predict(post, crossed(unit=range(8), female=[0, 1], dose=[1, 4]), "linear").reshape(2, 6, 8, 4)
    np.testing.assert_allclose(mk.means(post, "unit")["mean"], special.expit(linear.mean(axis=-1)))
    np.testing.assert_allclose(mk.contrast(post, "C(dose > 3.5)", 1, 0)["contrast"], post["C(dose > 3.5)"][..., 0])


@pytest.mark.parametrize("kind", [mk.Regression, mk.Anova])
def test_a_nested_factor_is_averaged_within_its_parent(kind):
    table = SMALL.assign(cage=SMALL["unit"].astype(str) + "c", room=np.where(SMALL["unit"] < 2, "a", "b"))
    post = any_draws("y ~ room / cage", table, kind)
    each = mk.predict(post, table.drop_duplicates("cage").sort_values("cage"))
    rooms = np.stack([each[..., :2].mean(axis=-1), each[..., 2:].mean(axis=-1)], axis=-1)
    np.testing.assert_allclose(mk.means(post, ["room", "cage"])["mean"], each)
    np.testing.assert_allclose(mk.means(post, "room")["mean"], rooms)
    np.testing.assert_allclose(mk.means(post)["mean"], rooms.mean(axis=-1))
    assert mk.pairwise(post, "cage", within="room").shape("contrast") == (1 + 15,)


def test_many_additive_factors_need_no_full_grid():
    sizes = {"a": 41, "b": 60, "c": 35}
    table = TABLE.assign(
        **{name: np.random.default_rng(size).integers(size, size=ROWS) for name, size in sizes.items()}
    )
    post = any_draws("y ~ group + C(a) + C(b) + C(c)", table)
    expected = post["Intercept"] + sum(post[f"C({name})"].sum(axis=-1) / size for name, size in sizes.items())
    np.testing.assert_allclose(mk.means(post, "group")["mean[control]"], expected)


def test_a_mean_over_an_empty_cell_is_reported():
    with pytest.warns(mk.ModelWarning):
        post = any_draws("y ~ group * phase", SMALL[~(DRUG & POST).head(200)])
    with pytest.warns(mk.ModelWarning, match="cells of group:phase have no data"):
        mk.means(post, "phase")


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"by": "week"}, "not a factor or a covariate"),
        ({"by": "unit"}, "mk.predict gives each group's own"),
        ({"by": "dose"}, "dose has 200 values"),
        ({"by": ["group", "group"]}, "named twice"),
        ({"at": {"group": "none"}}, "no level 'none'"),
        ({"at": {"dose": np.nan}}, "finite numbers"),
        ({"at": "dose"}, "at is a dict"),
        ({"scale": "log"}, "scale must be"),
        ({"slope": "group"}, "slope must be"),
        ({"parameter": "nu"}, "parameter must be"),
    ],
)
def test_bad_requests_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        mk.means(any_draws("y ~ group + dose + (1 | unit)"), **settings)


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    SMALL.assign(group=SMALL["group"].replace("sham", "<b>$sham$"), day=["0.50", "1.0"] * 100).to_csv(
        "t.csv", index=False
    )
    fit = ["regress", "t.csv", "y ~ group * phase + dose + C(day)", "--draws", "500"]
    assert main([*fit, "--means", "grup"]) == 2 and capsys.readouterr().out == ""
    assert main([*fit, "--means", "group:phase", "--pairwise", "day", "--out", "out"]) == 0
    assert "mean[drug, post]" in (printed := capsys.readouterr().out) and "contrast[0.50 - 1.0]" in printed
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "Means by group:phase" in page and "<b>" not in page
    asked = ["--contrast", "phase", "post", "pre", "--within", "group", "--at", "dose=2", "--at", "day=0.50"]
    assert main(["means", "out", *asked, "--means", "dose", "--out", "more"]) == 0
    expected = mk.contrast(mk.load("out/fit.nc"), "phase", "post", "pre", within={"group": "drug"}).mean("contrast")
    summary = pd.read_csv("more/summary.csv", index_col=0)
    assert summary.loc["phase: post - pre within group: contrast[drug]", "mean"] == pytest.approx(expected)
    assert main(["means", "out"]) == 2 and "Say which results you want" in capsys.readouterr().err
