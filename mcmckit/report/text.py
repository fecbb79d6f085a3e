"""Numbers and tables as text, with no more digits than the posterior supports.

Rounding never changes what a number says. A value that is read against a mark, such as zero or the limit of a
region of practical equivalence (ROPE), gets the digits that it needs to stay on its own side of that mark.
"""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
import pandas as pd

Ropes = Mapping[str, tuple[float, float]]
MOST_DIGITS = 17
GOOD_R_HAT = 1.01
GOOD_ESS = 400


def exact(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value) + 0.0).removesuffix(".0")


def region_text(region: tuple[float, float]) -> str:
    """A ROPE, with every digit that the user gave."""
    return f"[{exact(region[0])}, {exact(region[1])}]"


def _on_its_side(value: float, marks: Iterable[float], written: Callable[[int], str]) -> str:
    """`written(extra)`, with the fewest extra digits that leave the value on its side of every mark."""
    limits = np.array([mark for mark in marks if np.isfinite(mark)])
    for text in map(written, range(MOST_DIGITS)):
        if not np.isfinite(value) or (np.sign(float(text) - limits) == np.sign(value - limits)).all():
            return text
    return exact(value)


def decimals(value: float, places: int, marks: Iterable[float] = ()) -> str:
    """A value with `places` decimals, or with more if it would then touch or cross a mark."""
    return _on_its_side(value, marks, lambda extra: f"{value:z.{places + extra}f}")


def rounded(value: float, sd: float, marks: Iterable[float] = ()) -> str:
    """A value, to the first digit of its probable error (two thirds of its sd), and on its side of the marks."""
    if not (np.isfinite(value) and 1e-12 * abs(value) < sd < np.inf):
        return _on_its_side(value, marks, lambda extra: f"{value:z.{6 + extra}g}")
    place = int(np.floor(np.log10(2 / 3 * sd)))
    if -6 <= place <= 4:
        return decimals(value, max(-place, 0), marks)
    digits = max(int(np.floor(np.log10(abs(value) or sd))) - place, 0)
    return _on_its_side(value, marks, lambda extra: f"{value:z.{digits + extra}e}")


def with_interval(centre: float, low: float, high: float, sd: float, rope: Iterable[float] = ()) -> tuple[str, str]:
    """An estimate and its interval, which excludes zero, or a limit of the ROPE, only if the exact one does."""
    # A heavy tail can make the sd far wider than the interval, whose digits would then be lost.
    marks, sd = [0.0, *rope], min(sd, high - low) or sd
    excluded = [mark for mark in marks if not low <= mark <= high]
    return rounded(centre, sd, excluded), f"[{rounded(low, sd, marks)}, {rounded(high, sd, marks)}]"


def in_sentence(centre: float, low: float, high: float, sd: float, unit: str = "", rope: Iterable[float] = ()) -> str:
    """An estimate and its interval, as in "0.20 per unit (95% HDI 0.17 to 0.23)"."""
    estimate, interval = with_interval(centre, low, high, sd, rope)
    return f"{estimate}{unit} (95% HDI {interval[1:-1].replace(', ', ' to ')})"


def interval_name(prob: float) -> str:
    return f"{100 * prob:.10g}% HDI"


def r_hat_text(r_hat: float) -> str:
    return decimals(r_hat, 3, [GOOD_R_HAT])


def ess_text(ess: float) -> str:
    return decimals(ess, 0, [GOOD_ESS])


def _rope_limits(label: str, ropes: Ropes) -> list[float]:
    """The limits that apply to a scalar. A ROPE is for one element, or for all those of a quantity."""
    return [limit for name, rope in ropes.items() if label == name or label.startswith(f"{name}[") for limit in rope]


def estimates(summary: pd.DataFrame, prob: float = 0.95, ropes: Ropes | None = None) -> pd.DataFrame:
    """A summary as text: mean, HDI, sd, the smaller of the two ESSs, and R-hat."""
    rows = [
        [
            *with_interval(row.mean, row.hdi_low, row.hdi_high, row.sd, _rope_limits(str(row.Index), ropes or {})),
            f"{float(f'{row.sd:.2g}'):g}",
            ess_text(min(row.ess_bulk, row.ess_tail)),
            r_hat_text(row.r_hat),
        ]
        for row in summary.itertuples()
    ]
    table = pd.DataFrame(rows, summary.index, ["mean", interval_name(prob), "sd", "ESS", "R-hat"])
    return table if summary["r_hat"].notna().any() else table.drop(columns=["ESS", "R-hat"])


def number(value: float, marks: Iterable[float] = ()) -> str:
    """Three significant digits, or every digit before the point, and on its side of the marks."""
    if 100 <= abs(value) < 1e7:
        return decimals(value, 1, marks)
    return _on_its_side(value, marks, lambda extra: f"{value:z.{3 + extra}g}")


def with_safe_digits(table: pd.DataFrame) -> pd.DataFrame:
    """A table whose intervals and probabilities are text. The table from `decide` carries its ROPE in `attrs`."""
    if not {"hdi_low", "hdi_high"} <= set(table.columns):
        return table
    rope, middles = table.attrs.get("rope", ()), (table["hdi_low"] + table["hdi_high"]) / 2
    # Each end stays on its side of the middle, so that a narrow interval far from zero keeps its width.
    texts = {
        name: [number(value, [middle, *rope]) for value, middle in zip(table[name], middles)]
        for name in ("hdi_low", "hdi_high")
    }
    for name in {"mode", "effect"} & set(table.columns):
        texts[name] = [number(value, ends) for value, *ends in table[[name, "hdi_low", "hdi_high"]].to_numpy()]
    for name in {"direction", "in_rope"} & set(table.columns):
        texts[name] = [number(share, [1]) for share in table[name]]
    return table.assign(**texts)


def as_text(table: pd.DataFrame) -> str:
    """A whole table, for a terminal."""
    with pd.option_context("display.max_colwidth", None):
        return str(with_safe_digits(table).to_string(float_format=number))
