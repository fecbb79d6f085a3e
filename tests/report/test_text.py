import re

import numpy as np
import pandas as pd
import pytest

import mcmckit as mk
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.comparison import verdict
from mcmckit.report.html import Report
from mcmckit.report.text import as_text, estimates, region_text, with_interval

NUMBER = r"-?\d+\.?\d*(?:e[-+]\d+)?"


def numbers_in(text):
    return [float(found) for found in re.findall(NUMBER, text)]


def fit_with_hdi_from(low, sd):
    draws = np.random.default_rng(0).normal(0, sd, (2, 500))
    return Posterior(mk.Model(), {"x": draws - mk.hdi(draws)[0] + low})


def test_a_printed_interval_lies_on_the_same_side_of_zero_and_of_the_rope():
    rng = np.random.default_rng(1)
    for _ in range(2000):
        sd = 10 ** rng.uniform(-14, 14)
        rope = np.sort(rng.normal(0, sd, 2))
        marks = np.array([0, *rope])
        end = rng.choice(marks) + rng.choice([-1, 1]) * sd * 10 ** rng.uniform(-9, 0)
        low, high = np.sort([end, end + rng.choice([-4, 4]) * sd])
        printed = numbers_in(with_interval((low + high) / 2, low, high, sd, rope)[1])
        assert (np.sign(np.subtract.outer(printed, marks)) == np.sign(np.subtract.outer([low, high], marks))).all()


def test_digits_are_added_only_where_they_matter():
    assert with_interval(3.85, 0.41, 7.3, 1.7) == ("4", "[0.4, 7]")
    assert with_interval(3.85, -0.04, 7.3, 1.7) == ("4", "[-0.04, 7]")
    assert with_interval(13.85, 10.41, 17.3, 1.7) == ("14", "[10, 17]")
    assert with_interval(13.85, 10.41, 17.3, 1.7, (-10, 10)) == ("14", "[10.4, 17]")


@pytest.mark.parametrize("limit, sd", [(0.1, 0.3), (1000.0, 0.002), (1.2345678e-9, 1e-9)])
def test_every_view_of_a_decision_agrees_with_it(limit, sd):
    post, rope = fit_with_hdi_from(limit + 1e-5 * sd, sd), (-limit, limit)
    table, report = mk.decide(post, rope=rope), Report("")
    report.table(table)
    assert table.loc["x", "decision"] == "reject" and numbers_in(region_text(rope)) == list(rope)
    intervals = [
        numbers_in(as_text(table))[1:3],
        numbers_in(" ".join(re.findall("<td.*?>(.*)</td>", report.parts[0])))[1:3],
        numbers_in(estimates(post.summary(), ropes={"x": rope}).loc["x", "95% HDI"]),
        numbers_in(mk.plot_posterior(post, "x", rope=rope).get_title())[2:4],
    ]
    assert all(limit < low < high for low, high in intervals)


def test_a_near_certainty_is_not_printed_as_one():
    post = Posterior(mk.Model(), {"x": np.arange(-0.5, 9999).reshape(2, -1)})
    assert as_text(mk.decide(post)).split()[-1] == "0.9999"
    assert "99.5% HDI" in estimates(post.summary(prob=0.995), 0.995)


@pytest.mark.parametrize("gap, error", [(4.02, 1.0), (3.98, 1.0), (10.04, 4.99), (10.06, 5.04), (9.96, 4.97)])
def test_a_verdict_follows_from_its_printed_numbers(gap, error):
    sentence = verdict(pd.DataFrame({"elpd_diff": [0, gap], "se_diff": [0, error]}, ["full", "null"]))
    printed_gap, printed_error = numbers_in(sentence)
    assert (printed_gap > max(4, 2 * printed_error)) == (gap > max(4, 2 * error)) == ("too little" not in sentence)
