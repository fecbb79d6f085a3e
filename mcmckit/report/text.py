"""Numbers and tables as text, with no more digits than the posterior supports."""

import numpy as np
import pandas as pd


def rounded(value: float, sd: float) -> str:
    """A value, to the first digit of its probable error (two thirds of its sd)."""
    if not (np.isfinite(value) and 1e-12 * abs(value) < sd < np.inf):
        return f"{value:.6g}"
    place = int(np.floor(np.log10(2 / 3 * sd)))
    if -6 <= place <= 4:
        return f"{value:z.{max(-place, 0)}f}"
    return f"{value:.{max(int(np.floor(np.log10(abs(value) or sd))) - place, 0)}e}"


def estimates(summary: pd.DataFrame, prob: float = 0.95) -> pd.DataFrame:
    """A summary as text: mean, HDI, sd, the lesser ESS and R-hat."""
    rows = [
        [
            rounded(row.mean, row.sd),
            f"[{rounded(row.hdi_low, row.sd)}, {rounded(row.hdi_high, row.sd)}]",
            f"{float(f'{row.sd:.2g}'):g}",
            f"{min(row.ess_bulk, row.ess_tail):.0f}",
            f"{row.r_hat:.3f}",
        ]
        for row in summary.itertuples()
    ]
    table = pd.DataFrame(rows, summary.index, ["mean", f"{prob:.0%} HDI", "sd", "ESS", "R-hat"])
    return table if summary["r_hat"].notna().any() else table.drop(columns=["ESS", "R-hat"])


def number(value: float) -> str:
    """Three significant digits, or every digit before the point."""
    return f"{value:.1f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"


def as_text(table: pd.DataFrame) -> str:
    """A whole table, for a terminal."""
    with pd.option_context("display.max_colwidth", None):
        return str(table.to_string(float_format=number))
