"""Plots of filters and of coupling."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mcmckit.diagnostics.intervals import hdi
from mcmckit.models.encoding.spike_glm import SpikeGLM
from mcmckit.models.fits import model_of
from mcmckit.posterior.posterior import Posterior
from mcmckit.report.style import BLUE, INK, axes_or_new, plain

MOST_TICKS = 30


def plot_filter(posterior: Posterior, name: str, ax: Axes | None = None, prob: float = 0.95) -> Axes:
    """One filter of a `SpikeGLM`, with its band.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.SpikeGLM(np.random.default_rng(0).poisson(0.2, 2000), bin_width=0.01), seed=1)
    >>> plot_filter(post, "history").get_xlabel()
    'lag (ms)'
    """
    model = model_of(posterior, SpikeGLM, "SpikeGLM")
    lags, draws = model.filter(posterior, name)
    ax, (low, high), mean = axes_or_new(ax), hdi(draws, prob).T, draws.mean(axis=(0, 1))
    kind = next(term.kind for term in model.design.terms if term.name == name)
    times, label = (lags, "time recorded so far (s)") if kind == "drift" else (1000 * lags, "lag (ms)")
    ax.axhline(0, color=INK, linewidth=0.6)
    if len(lags) == 1:
        ax.vlines(times, low, high, color=BLUE)
    ax.fill_between(times, low, high, color=BLUE, alpha=0.25, linewidth=0)
    ax.plot(times, mean, color=BLUE, marker="." if len(lags) <= 12 else None)
    scale = "odds" if model.family == "bernoulli" else "rate"
    ax.set(title=plain(name), xlabel=label, ylabel=f"change in log {scale}")
    if kind not in ("event", "drift") and lags[0] >= 0 and len(lags) > 50:
        # The detail is at short lags.
        ax.set_xscale("function", functions=(lambda x: np.sign(x) * np.sqrt(abs(x)), lambda x: x * abs(x)))
        ax.set_xticks([float(f"{1000 * lags[-1] * share:.1g}") for share in (0, 0.04, 0.2, 0.45, 0.95)])
        ax.set(xlim=(0, 1000 * lags[-1]), xlabel="lag (ms), on a square-root scale")
    return ax


def plot_coupling(peaks: pd.DataFrame, ax: Axes) -> Axes:
    """A matrix of peaks, with a row for each unit and a column for each source. NaN is grey."""
    reach = np.nanmax(np.abs(peaks.to_numpy()), initial=0.1)
    ax.set_facecolor("0.8")
    image = ax.imshow(peaks, cmap="RdBu_r", vmin=-reach, vmax=reach, aspect="auto", interpolation="nearest")
    for axis, names, turn in [(ax.xaxis, peaks.columns, 90), (ax.yaxis, peaks.index, 0)]:
        places = range(0, len(names), 1 + len(names) // MOST_TICKS)
        axis.set_ticks(places, [plain(names[place]) for place in places], rotation=turn)
    ax.set(xlabel="from", ylabel="to unit")
    ax.figure.colorbar(image, ax=ax, label="peak of the filter")
    return ax
