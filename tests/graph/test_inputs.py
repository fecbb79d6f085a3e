import pickle

import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.numerics.compiler.fingerprint import fingerprint
from tests.harness import assert_within_error

pytestmark = pytest.mark.filterwarnings("ignore::mcmckit.SamplingWarning")
RNG = np.random.default_rng(0)
BRIEF = {"draws": 40, "warmup": 60, "chains": 2, "seed": 1}


def inputs(rows):
    return {"x": np.sort(RNG.uniform(0.1, 2, rows)), "X": RNG.normal(size=(rows, 3)), "unit": RNG.integers(0, 3, rows)}


MEANS = {
    "arithmetic": lambda b, x, X, unit: b[0] + mk.exp(b[1] * x) / np.sqrt(x),
    "a matrix": lambda b, x, X, unit: X @ b + (X * b).sum(axis=1) + X.T[0],
    "an index": lambda b, x, X, unit: b[unit] * x + mk.maximum(x, b[1]),
    "stacks": lambda b, x, X, unit: mk.logsumexp(mk.stack([x * b[0], X[:, 1]], axis=1)) + mk.softmax(X * b)[:, 0],
    "a density": lambda b, x, X, unit: mk.Normal(mean=b[0] * x, sd=2).log_density(X[:, 0]),
    "a recurrence": lambda b, x, X, unit: mk.recurrence(mk.tanh(b[0]), x) + mk.cumsum(x),
    "NumPy's own": lambda b, x, X, unit: (
        np.interp(x, [0, 1, 2], b) + np.cumsum(X, axis=1)[:, 1] * ((x > 1) | ~(x > 0.5))
    ),
    "a scan": lambda b, x, X, unit: mk.scan(lambda s, u, k: mk.tanh(s + u * b[k]), 0.0, x, unit),
    "a scan's lanes": lambda b, x, X, unit: mk.scan(lambda s, u: mk.sin(s + u * x), 0.0, b)[-1],
    "an equation's times": lambda b, x, X, unit: mk.solve_ode(lambda t, s: b[0] - s, 1.0, x),
    "an equation's lanes": lambda b, x, X, unit: mk.solve_ode(lambda t, s: b[0] * X[:, 0] - s, x, [1.0])[0],
}


def model(mean, given, y):
    g = mk.Graph()
    b = g.param("b", mk.Normal(mean=0, sd=1), shape=3)
    level = g.derive("level", mean(b, **{name: g.data(name, values) for name, values in given.items()}))
    g.observe("y", mk.Normal(mean=level, sd=0.5), y)
    return g


@pytest.mark.parametrize("rows", [9, 4])
@pytest.mark.parametrize("name", MEANS)
def test_new_inputs_give_what_a_model_built_on_them_gives(name, rows):
    post, new, y = mk.sample(model(MEANS[name], inputs(9), RNG.normal(size=9)), **BRIEF), inputs(rows), np.ones(rows)
    values = {"b": post["b"][1, 7]}
    direct = MEANS[name](mk.constant(values["b"]), **{n: mk.constant(x) for n, x in new.items()}).value
    assert mk.predict(post, new)[1, 7] == pytest.approx(direct)
    assert mk.predict(post, new, name="level")[1, 7] == pytest.approx(direct)
    assert mk.predict(post) == pytest.approx(post["level"])
    replaced = pickle.loads(pickle.dumps(post.model)).with_data(inputs(2) | {"y": [0, 0]}).with_data(new | {"y": y})
    assert replaced.log_likelihood(values) == pytest.approx(model(MEANS[name], new, y).log_likelihood(values))


def test_new_responses_have_the_likelihoods_noise():
    post = mk.sample(model(MEANS["an index"], inputs(9), np.ones(9)), seed=1)
    table = pd.DataFrame({"x": [1.0, 2], "unit": [2, 0], "note": ["a", "b"]})
    noise = mk.predict(post, table, "response") - mk.predict(post, table)
    assert_within_error(noise.std(axis=(0, 1)), 0.5 / 8000**0.5, 0.5)


@pytest.mark.parametrize(
    ("mean", "new", "message"),
    [
        (lambda b, x, **_: b[0] * (x - x.mean()), {"x": [1.0, 2]}, "which other rows"),
        (MEANS["an index"], {"x": [1.0, 2]}, "do not broadcast"),
        (lambda b, x, **_: b[0] * (x + np.ones(9)), {"x": [1.0, 2]}, "must come from g.data"),
        (MEANS["an index"], {"x": [1.0], "unit": [3]}, "Bad index"),
        (MEANS["an index"], {"z": [1.0]}, "no input 'z'"),
        (MEANS["an index"], {"x": [np.nan] * 9}, "missing values"),
    ],
)
def test_bad_new_inputs_are_refused(mean, new, message):
    with pytest.raises(ValueError, match=message):
        mk.predict(mk.sample(model(mean, inputs(9), np.ones(9)), **BRIEF), new)


def test_new_inputs_need_new_observations_of_their_length():
    with pytest.raises(ValueError, match="'y' has shape"):
        model(MEANS["arithmetic"], inputs(9), np.ones(9)).with_data({"x": [1.0, 2]})


LENGTHS = {
    "len": lambda b, x, **_: b[0] * x / len(x),
    "size": lambda b, x, **_: b[0] * x / x.size,
    "an axis": lambda b, x, X, **_: b[0] * x / X.shape[0],
    "a whole shape": lambda b, x, **_: b[0] * x / np.ones(x.shape).sum(),
    "an expression's": lambda b, x, **_: b[0] * x / len(b[1] * x),
    "a loop": lambda b, x, **_: mk.stack([b[0] * one for one in x]),
    "a scan's state": lambda b, x, **_: mk.scan(lambda s, u: s + u * x / len(s), 0 * x, b)[-1],
}


@pytest.mark.parametrize("name", LENGTHS)
def test_a_length_that_the_model_read_must_not_change(name):
    g = pickle.loads(pickle.dumps(model(LENGTHS[name], inputs(9), np.ones(9))))
    new, values = inputs(9), {"b": [0.5, 1, 2]}
    replaced = g.with_data(new)
    assert replaced.log_likelihood(values) == pytest.approx(
        model(LENGTHS[name], new, np.ones(9)).log_likelihood(values)
    )
    with pytest.raises(ValueError, match="used that array's length"):
        mk.predict(mk.Posterior(g, {"b": np.ones((1, 1, 3))}), inputs(12))
    with pytest.raises(ValueError, match="used that array's length"):
        replaced.with_data(inputs(12) | {"y": np.ones(12)})


def test_other_lengths_may_be_read():
    g = mk.Graph()
    X = g.data("X", np.ones((9, 3)))
    b = g.param("b", mk.Normal(mean=0, sd=1), shape=X.shape[1])
    g.observe("y", mk.Normal(mean=X @ b / X.shape[-1] * 2, sd=1), np.ones(9))
    mark = fingerprint(g)
    assert len(X) == 9  # The model is complete, so this can't be part of it.
    assert fingerprint(g) == mark
    assert mk.predict(mk.Posterior(g, {"b": np.ones((1, 1, 3))}), {"X": np.ones((2, 3))}).tolist() == [[[2, 2]]]


@pytest.mark.parametrize("rows", [9, 4])
@pytest.mark.parametrize("name", ["arithmetic", "a matrix", "an index"])
@pytest.mark.parametrize("how", ["imputed", "subset"])
def test_a_model_of_some_rows_follows_new_inputs(how, name, rows):
    def part(given):
        if how == "subset":
            return model(MEANS[name], given, np.ones(9)).subset(np.arange(1, 9))
        return model(MEANS[name], given, np.ma.masked_equal(np.arange(9), 0))

    g, new, b = part(inputs(9)), inputs(rows), np.array([0.5, 1, 2])
    draws = {"b": b[None, None], "y_missing": np.zeros((1, 1, 1))}
    direct = MEANS[name](mk.constant(b), **{n: mk.constant(x) for n, x in new.items()}).value
    assert mk.predict(mk.Posterior(g, draws), new)[0, 0] == pytest.approx(direct)
    if rows == 9:
        values, replaced = {"b": b, "y_missing": 0}, g.with_data(new)
        assert replaced.log_likelihood(values) == pytest.approx(part(new).log_likelihood(values))
        assert mk.predict(mk.Posterior(replaced, draws), {"x": new["x"]})[0, 0] == pytest.approx(direct)
    else:
        with pytest.raises(ValueError, match="only some rows"):
            g.with_data(new)


def test_labels_reach_summaries_plots_and_files(tmp_path):
    g = mk.Graph()
    u = g.param("u", mk.Normal(mean=0, sd=1), labels=["ko", "wt"])
    g.param("w", mk.Normal(mean=0, sd=1), labels={"area": ["V1", "MT"], "day": np.array([1, 2, 3])})
    g.derive("twice", 2 * u, labels=["a/b", "$c"])
    mk.sample(g, **BRIEF).save(tmp_path / "fit.nc")
    post = mk.load(tmp_path / "fit.nc")
    assert {"u[ko]", "w[MT, 3]", "twice[a/b]"} <= set(post.summary().index)
    assert (post["u[wt]"] == post["u"][..., 1]).all()
    assert "u[wt]" in [label.get_text() for label in mk.plot_forest(post, "u").get_yticklabels()]


@pytest.mark.parametrize(
    ("labels", "message"), [(["a"], "numbers of its labels"), (["a", "a"], "repeat"), ("ab", "list")]
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        mk.Graph().param("u", mk.Normal(mean=0, sd=1), shape=2, labels=labels)
