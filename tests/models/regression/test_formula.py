import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.io.arithmetic import select_rows
from mcmckit.io.formula import parse
from mcmckit.models.regression.coding import Coding
from mcmckit.models.regression.design import Design

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "y": rng.gamma(3, size=24),
        "x": rng.normal(size=24),
        "dose (µg)": np.tile([1.0, 2, 10], 8),
        "a": np.repeat(["ctl", "drug"], 12),
        "b": np.tile(["u", "v", "w"], 8),
        "cell.id": np.arange(24) // 4,
    }
)


@pytest.mark.parametrize(
    "right, terms",
    [
        ("a * b", ["", "a", "b", "a:b"]),
        ("a:b + b:a + a", ["", "a", "a:b"]),
        ("(a + b):x", ["", "a:x", "b:x"]),
        ("a * b:x", ["", "a", "b:x", "a:b:x"]),
        ("a / b", ["", "a", "a:b"]),
        ("a * b - a:b - 1", ["a", "b"]),
        ("0 + x", ["x"]),
        ("-1 + x", ["x"]),
        ("1", [""]),
        ("log(`dose (µg)`) + I(x ** 2) + offset(x) + (x | b)", ["", "log(dose (µg))", "I(x ** 2)"]),
    ],
)
def test_terms(right, terms):
    assert [":".join(term) for term in parse(f"y ~ {right}").terms] == terms


def design(right):
    return Design(parse(f"y ~ {right}"), TABLE, Coding())


@pytest.mark.parametrize(
    "right, columns", [("a * b", 6), ("0 + a + b", 4), ("a / b", 6), ("x * b", 6), ("x:b", 4), ("0 + a * b", 6)]
)
def test_designs_have_full_rank(right, columns):
    matrix = design(right).matrix
    assert np.linalg.matrix_rank(matrix) == matrix.shape[1] == columns


def test_labels_and_group_terms():
    fixed = design("a * C(`dose (µg)`)").fixed
    assert [term.labels for term in fixed] == [None, ["drug"], ["2", "10"], ["drug, 2", "drug, 10"]]
    varying = design("(x | a / cell.id) + (0 + a || b)").varying
    assert [(term.name, term.shape, term.family) for term in varying] == [
        ("1|a", (2,), "a"),
        ("x|a", (2,), "a"),
        ("1|a:cell.id", (6,), "a:cell.id"),
        ("x|a:cell.id", (6,), "a:cell.id"),
        ("a[ctl]|b", (3,), None),
        ("a[drug]|b", (3,), None),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "open({path!r}, 'w')",
        "I(open({path!r}, 'w'))",
        "x.dump({path!r})",
        "np.save({path!r}, x)",
        "I((x).dump({path!r}))",
        "I((lambda: 1)())",
        "I(x[0])",
    ],
)
def test_only_listed_functions_run(text, tmp_path):
    text = text.format(path=str(tmp_path / "made"))
    for attempt in [
        lambda: mk.Regression(f"y ~ {text}", TABLE),
        lambda: mk.Regression(f"{text} ~ x", TABLE),
        lambda: select_rows(TABLE, text),
    ]:
        with pytest.raises(ValueError, match=r"allowed|may use only|Can't read"):
            attempt()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "formula, message",
    [
        ("y", "not a formula"),
        ("y ~ x +", "its end"),
        ("y ~ x b", "at 'b'"),
        ("y ~ x^2", r"I\(...\)"),
        ("y ~ log(x", "never closed"),
        ("y ~ xx", "Did you mean 'x'"),
        ("y ~ log(x)", r"log\(x\) must be finite, but is nan in rows"),
        ("log(0 * y) ~ x", "Zero has no logarithm"),
        ("y ~ dose (mg)", "between backticks"),
        ("y ~ log(a)", "should hold numbers"),
        ("y ~ 0", "no terms"),
        ("y ~ I(9 ** 9 ** 9 ** 9)", "finite"),
        ("y ~ " + "*".join(f"x{k}" for k in range(30)), "more than 500 terms"),
        ("y ~ " + "(" * 500 + "x" + ")" * 500, "at most 20"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes(formula, message):
    with pytest.raises(ValueError, match=message):
        mk.Regression(formula, TABLE)


@pytest.mark.parametrize(
    "condition, count",
    [
        ("a == 'ctl'", 12),
        ("`dose (µg)` >= 2 and not b in ['v']", 8),
        ('1 < cell.id <= 3 or a != "ctl"', 16),
        ("cell.id == '2'", 4),
        ("(a == 'ctl') & (b == 'u')", 4),
    ],
)
def test_conditions(condition, count):
    assert len(select_rows(TABLE, condition)) == count


def test_a_condition_loses_no_row_in_silence():
    gappy = TABLE.assign(x=TABLE["x"].mask(TABLE.index == 3))
    with pytest.raises(ValueError, match="row 3"):
        mk.Regression("y ~ a", select_rows(gappy, "x > -9"))
    for condition, message in [("x > 99", "No row"), ("x + 1", "not a condition"), ("x = 1", "==")]:
        with pytest.raises(ValueError, match=message):
            select_rows(TABLE, condition)
