import numpy as np
import pandas as pd
import pytest
from scipy import special

import mcmckit as mk
from mcmckit.graph import elementwise
from mcmckit.graph.codes import Code
from mcmckit.graph.expression import Expr
from mcmckit.graph.gibbs.dependence import dependence
from mcmckit.graph.gradient import gradient
from mcmckit.graph.program import Function, Program
from mcmckit.graph.quadratic import sum_of_squares
from mcmckit.graph.restrict import restrict
from tests.graph.checks import on_tape

rng = np.random.default_rng(1)
OPERATIONS = [op for op in vars(elementwise).values() if isinstance(op, elementwise.Elementwise)]
X, RUNS, SCATTERED = rng.normal(size=(9, 6)), np.repeat([2, 0, 5], 20), rng.integers(6, size=40)


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda op: op.name)
@pytest.mark.parametrize(
    "shapes", [[(), (), ()], [(37,)] * 3, [(), (5,), ()], [(5,), (), (5,)], [(2, 1), (3,), (2, 3)]]
)
def test_elementwise(operation, shapes):
    draws = np.random.default_rng(2)
    values = [draws.uniform(0.1, 0.9, shape) for shape in shapes[: len(operation.derivatives)]]
    np.testing.assert_allclose(on_tape(operation, *values), operation.function(*values), rtol=1e-12)


def recur(factor, drive, state):
    return [state := f * state + d for f, d in zip(np.broadcast_to(factor, drive.shape), drive)]


@pytest.mark.parametrize("length", range(1, 7))
@pytest.mark.parametrize("size", [1, 1e200])
def test_recurrences_of_any_length_and_factors_whose_product_overflows(length, size):
    factor, drive = size * np.linspace(0.5, 1, length), (np.arange(length) >= (length - 1) * (size > 1)) * 2.0
    x = Expr((length,))
    outputs = [mk.recurrence(factor, x), *gradient(mk.recurrence(factor / size, x).sum(), [x])]
    values, slopes = Function([x], outputs).on_rows(drive[None])
    np.testing.assert_allclose(values[0], recur(factor, drive, 0.0), rtol=1e-14)
    np.testing.assert_allclose(slopes[0], [sum(recur(factor / size, unit, 0.0)) for unit in np.eye(length)])


# Each case takes a vector of 6 and a 3 × 6 matrix. Where there is one function, it serves NumPy too.
CASES = {
    "slices": lambda v, m: v[1:4] * v[::-2] + m[1, 2:5] - m[:, -1],
    "scalars": lambda v, m: v[0] * v[-1] / m[2][3],
    "scattered index": lambda v, m: v[SCATTERED] ** 2,
    "index in runs": lambda v, m: np.exp(v)[RUNS] * np.arange(60),
    "mask and new axis": lambda v, m: v[np.arange(6) > 2][:, None] * m[..., :2],
    "sums": lambda v, m: m.sum(axis=0) * v + m.mean(axis=1, keepdims=True) + m.sum() + v[RUNS].sum(),
    "sum of products": lambda v, m: (2 * v * (3 * m[0]) - v**2 + 4).sum(),
    "known matrix": lambda v, m: (X @ v) @ X + (X.T @ (X @ v)) * (v @ X[:6].T),
    "matrix product": lambda v, m: (m @ m.T) @ m + (m @ v)[:, None] + m[:, 0] @ m + v @ v,
    "known times unknown": lambda v, m: (X @ m.T).T @ X,
    "reshape": lambda v, m: m.reshape(2, -1).T.ravel()[:6] * v.reshape(2, 3).T.ravel(),
    "powers": lambda v, m: sum(v**p for p in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.7)) + 2**v,
    "choices": lambda v, m: np.maximum(v, m) - np.minimum(v, 1.0) + abs(1 - v) * (v > m) + (v != m),
    "simplified": lambda v, m: (
        np.log(np.exp(v)) - -v + np.log(1 / np.sqrt(v)) + np.log(1 - special.expit(v)) + (1 - (1 - v))
    ),
    "fused Student": lambda v, m: np.log1p((m / v[0]) ** 2 / v[1]).sum(),
    "fused logistic": (lambda v, m: mk.softplus(9 * (m - 1)).sum(), lambda v, m: np.logaddexp(0, 9 * (m - 1)).sum()),
    "fused mixture": lambda v, m: np.logaddexp(5 * m, 4 * v).sum() + np.logaddexp(v[0], m).sum(),
    "NumPy's functions": lambda v, m: np.where(v > 1, np.cumsum(v), np.sum(m, axis=0)) + np.mean(np.dot(m, v)),
    "stack": (
        lambda v, m: mk.stack([v, m[0], np.ones(6)], axis=1),
        lambda v, m: np.stack([v, m[0], np.ones(6)], axis=1),
    ),
    "concatenate": (lambda v, m: mk.concatenate([m, v[:3, None]], axis=1), lambda v, m: np.c_[m, v[:3]]),
    "logsumexp": (lambda v, m: mk.logsumexp(m[:, :5]), lambda v, m: special.logsumexp(m[:, :5], axis=1)),
    "softmax": (lambda v, m: mk.softmax(m), lambda v, m: special.softmax(m, axis=1)),
    "cumsum": (lambda v, m: mk.cumsum(m), lambda v, m: m.cumsum(axis=1)),
    "links": (lambda v, m: mk.logit(mk.normal_cdf(v)), lambda v, m: special.logit(special.ndtr(v))),
    "recurrence": (lambda v, m: mk.recurrence(v, m[0], m[1, 1]), lambda v, m: recur(v, m[0], m[1, 1])),
    "fixed factor": (lambda v, m: mk.recurrence(v[0], m[0]), lambda v, m: recur(v[0], m[0], 0)),
    "scan": (lambda v, m: mk.scan(lambda x, f, d: f * x + d, 2.0, v, m[0]), lambda v, m: recur(v, m[0], 2)),
    "cholesky": (lambda v, m: mk.cholesky(m @ m.T), lambda v, m: np.linalg.cholesky(m @ m.T)),
    "inverse": (lambda v, m: mk.inverse(m @ m.T + np.eye(3)), lambda v, m: np.linalg.inv(m @ m.T + np.eye(3))),
}
V, M = rng.uniform(0.5, 1.5, 6), rng.uniform(0.5, 1.5, (3, 6))


def both(case):
    return CASES[case] if isinstance(CASES[case], tuple) else (CASES[case],) * 2


@pytest.mark.parametrize("case", CASES)
def test_tape_and_constant_folding_agree_with_numpy(case):
    ours, theirs = both(case)
    np.testing.assert_allclose(on_tape(ours, V, M), theirs(V, M), rtol=1e-11, atol=1e-14)
    np.testing.assert_allclose(ours(mk.constant(V), mk.constant(M)).value, theirs(V, M), rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize("case", CASES)
def test_restriction_and_dependence_are_right_for_each_element(case):
    v, m = Expr(V.shape), Expr(M.shape)
    whole = both(case)[0](v, m)
    index = np.random.default_rng(3).integers(whole.size, size=3)
    points = np.r_[V, M.ravel()] + np.r_[np.zeros((1, 24)), 0.1 * np.eye(24)]
    values, part = Function([v, m], [whole.ravel(), restrict(whole, index)]).on_rows(points)
    np.testing.assert_allclose(part, values[:, index], rtol=1e-12)
    declared = np.hstack([dependence(whole, v).toarray(), dependence(whole, m).toarray()])
    assert not ((values[1:] != values[0]).T & ~declared).any()


@pytest.mark.parametrize("key", [lambda z: z, lambda z: (slice(None), z), lambda z: (z, z[::-1]), lambda z: (1, z[0])])
def test_unknowns_as_indices(key):
    labels = np.array([2, 0, 2, 1])
    np.testing.assert_allclose(on_tape(lambda m, z: m[key(z)], M, labels, wrt=[0]), M[key(labels)])


def test_an_unknown_index_out_of_range_gives_nan():
    assert np.isnan(on_tape(lambda v, z: v[z], V, [6, -1], wrt=[])).all()
    assert np.isnan(on_tape(lambda m, z: m[0, z], M, 6, wrt=[]))


def test_a_linear_sum_of_squares_costs_the_same_for_any_number_of_rows():
    def work(rows):
        draws = np.random.default_rng(4)
        x, y, group = draws.normal(size=(rows, 3)), draws.normal(1e3, size=rows), draws.integers(3, size=rows)

        def residuals(a, b):
            return y - (a + x @ b + x[:, 0] * np.exp(b)[group])

        fast = on_tape(lambda a, b: sum_of_squares(residuals(a, b)) / rows, 1e3, V[:3])
        assert fast == pytest.approx((residuals(1e3, V[:3]) ** 2).mean(), rel=1e-11)
        inputs = [Expr(()), Expr((3,))]
        return Program(inputs).add([sum_of_squares(residuals(*inputs))]).instructions[:, 1].sum()

    assert work(200) == work(20_000)


def test_a_long_scan_needs_no_recursion_and_has_a_gradient_of_linear_cost():
    def work(length):
        drive = Expr((length,))
        total = mk.scan(lambda x, u: mk.tanh(x + u), 0.0, drive).sum()
        return Program([drive]).add(gradient(total, [drive])).instructions[:, 1].sum()

    assert work(3000) < 10.5 * work(300)


def test_likelihoods_use_the_vector_exp_and_log():
    g = mk.Graph()
    x = g.param("x", mk.Normal(mean=0, sd=1)) * np.linspace(0, 1, 100)
    g.observe("counts", mk.Poisson(rate=mk.exp(x)), np.ones(100))
    g.observe("robust", mk.StudentT(df=4, loc=x, scale=1), np.ones(100))
    rows = g.density().target().tape.instructions
    assert {Code.EXP, Code.LOG1P_SQUARE_SUM} <= set(rows[rows[:, 1] == 100, 0]) <= set(range(Code.POWER))


@pytest.mark.parametrize(
    "misuse, message",
    [
        (lambda v: v + np.ones(4), "do not broadcast"),
        (lambda v: np.ones((2, 4)) @ v, "inner lengths"),
        (lambda v: v[9], "out of bounds"),
        (lambda v: max(v[0], 1), "mk.where"),
        (lambda v: np.arange(3)[v[0]], "mk.constant"),
    ],
)
def test_misuse_names_its_cause(misuse, message):
    with pytest.raises((ValueError, TypeError), match=message):
        misuse(Expr((6,)))


def test_a_column_of_a_table_can_stand_on_the_left():
    np.testing.assert_allclose(on_tape(lambda v: pd.Series(X[0]) * v, V), X[0] * V)


@pytest.mark.parametrize(
    "function",
    [
        lambda k: np.floor(k / 49),
        lambda k: np.floor(k[49] / 98 + 0.5),
        lambda k: k / 10 <= 0.3,
        lambda k: k / 10 > 0.6,
        lambda k: k / k[49] == 1,
        lambda k: np.minimum(k / 49, 1) == 1,
    ],
)
def test_a_quotient_is_exact_where_its_last_digit_counts(function):
    k = np.arange(100.0)
    np.testing.assert_array_equal(on_tape(function, k, wrt=[]), function(k))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (
            ((a > 0) & (b > 0)) * a + ((a > 0) | (b > 0)) * b + ~(a > b) + (np.array([True, False, True]) & (a > 0))
        ),
        lambda a, b: a % b + 2 % b + np.ones(3) % b,
        lambda a, b: np.clip(a, -0.5, 1) + np.clip(a, None, b),
        lambda a, b: np.arctan2(a, b) + np.arctan2(b, a) + np.arctan2(a, 0),
        lambda a, b: np.interp(a, [-1, 0, 1.5], b),
        lambda a, b: np.cumsum(a, axis=0) + np.cumsum(a, axis=-1) * b,
    ],
)
def test_logic_remainders_angles_and_interpolation_are_numpys(function):
    a, b = np.array([[-2.1, 0.3, 1.7], [0.9, -0.4, -1.3]]), np.array([-0.8, 1.1, -0.55])
    assert on_tape(function, a, b) == pytest.approx(function(a, b))


def test_logic_on_numbers_is_refused():
    with pytest.raises(ValueError, match="own brackets"):
        mk.constant([1, 2]) & (mk.constant([1, 2]) > 0)
