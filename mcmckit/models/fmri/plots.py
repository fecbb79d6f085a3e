"""Pictures for the fMRI report: maps on slices, the response, the design, and a series with its fit."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from mcmckit.io.extras import require
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.models.fmri.grid import Grid
from mcmckit.models.fmri.response import Response, impulse
from mcmckit.models.fmri.shapes import double_gamma
from mcmckit.numerics.arrays import Array
from mcmckit.report.style import BLUE, INK, ORANGE, axes_or_new, grid, plain

MOST_SLICES = 6
MOST_LABELS = 40
FADED = 0.45


class Panel(NamedTuple):
    """A value for each voxel, of which NaN is transparent, and its colours."""

    values: Array
    colours: str
    low: float
    high: float
    whole_numbers: bool = False
    highlighted: Array | None = None
    """These voxels are outlined, and the others faded."""


class Slices:
    """A row of slices through the fitted voxels, with left on the left. One passes `through` a voxel."""

    def __init__(self, space: Grid, fitted: Array, through: ArrayLike | None) -> None:
        orientations = require("nibabel", "fmri").orientations
        turn = orientations.io_orientation(space.affine)
        numbers = np.nan_to_num(space.volume(np.where(fitted, np.arange(len(fitted)), -1)), nan=-1).astype(int)
        numbers = orientations.apply_orientation(numbers, turn)
        places = np.argwhere(numbers >= 0)
        low, high = places.min(axis=0), places.max(axis=0) + 1
        axis = 2 if (high - low > 1).all() else 2 - int((high - low)[::-1].argmin())
        cuts = np.unique(np.quantile(places[:, axis], np.linspace(0.08, 0.92, MOST_SLICES), method="nearest"))
        if through is not None:
            wanted = np.argwhere(numbers == (space.voxels == through).all(axis=1).argmax())[0, axis]
            cuts[abs(cuts - wanted).argmin()] = wanted
        box = np.moveaxis(numbers[tuple(map(slice, low, high))], axis, 0)[cuts - low[axis]]
        gap = box.shape[1] // 20 + 1
        self.numbers = np.hstack([np.pad(plane.T, [(1, 1), (gap, gap)], constant_values=-1) for plane in box])
        across, up = np.delete(space.voxel_size[turn[:, 0].argsort()], axis)
        self.aspect, self.middles = up / across, (np.arange(len(cuts)) + 0.5) * (box.shape[1] + 2 * gap) - 0.5
        depths = [space.voxels[plane[plane >= 0]].mean(axis=0) @ space.affine[axis, :3] for plane in box]
        self.labels = [f"{'xyz'[axis]} = {depth + space.affine[axis, 3]:z.0f} mm" for depth in depths]

    def dividers(self) -> list[list[tuple[float, float]]]:
        return [[(x, 0), (x, len(self.numbers))] for x in (self.middles[1:] + self.middles[:-1]) / 2]

    def picture(self, values: Array) -> Array:
        return np.where(self.numbers >= 0, values[self.numbers], np.nan)


def _outline(inside: Array) -> list[Array]:
    """The edges between the pixels that are inside and those that are not, as pairs of points (x, y)."""
    sides = np.argwhere(np.diff(inside, axis=1))[:, None, ::-1] + [[0.5, -0.5], [0.5, 0.5]]
    tops = np.argwhere(np.diff(inside, axis=0))[:, None, ::-1] + [[-0.5, 0.5], [0.5, 0.5]]
    return [*sides, *tops]


def plot_maps(
    space: Grid, background: Array | None, fitted: Array, panels: dict[str, Panel], through: ArrayLike | None = None
) -> Figure:
    """Slices of each titled map, over a background. One slice passes `through` the voxel with these indices."""
    slices = Slices(space, fitted, through)
    beneath = slices.picture(np.zeros(len(fitted)) if background is None else background)
    darkest, lightest = np.nanquantile(beneath, [0.01, 0.99])
    shades = 0.55 + 0.3 * ((beneath - darkest) / (lightest - darkest or 1)).clip(0, 1)
    height = float(np.clip(8.8 * slices.aspect * beneath.shape[0] / beneath.shape[1], 0.8, 2.6))
    # A few slices get a narrow figure, so that the colour bar stays beside them. The bar takes the last 1.2 inches.
    width = 1.2 + max(min(height / slices.aspect * beneath.shape[1] / beneath.shape[0], 8.8), 3.5)
    figure, row = Figure(figsize=(width, (height + 0.7) * len(panels))), 1 / len(panels)
    for place, (title, panel) in enumerate(panels.items(), start=1):
        bottom, share = 1 - row * (place - 0.33 / (height + 0.7)), row * height / (height + 0.7)
        ax = figure.add_axes((0.1 / width, bottom, 1 - 1.2 / width, share))
        bar = figure.add_axes((1 - 0.95 / width, bottom, 0.15 / width, share))
        scale = ScalarMappable(Normalize(panel.low, panel.high), panel.colours)
        colours = scale.to_rgba(slices.picture(panel.values))
        chosen = None if panel.highlighted is None else slices.picture(panel.highlighted) > 0
        opacity = colours[..., 3:] * (1 if chosen is None else np.where(chosen, 1, FADED)[..., None])
        blended = opacity * colours[..., :3] + (1 - opacity) * np.nan_to_num(shades, nan=1)[..., None]
        ax.imshow((255 * blended).astype(np.uint8), origin="lower", interpolation="nearest")
        ax.add_collection(LineCollection(slices.dividers(), colors="0.8", linewidths=0.8), autolim=False)
        if chosen is not None:
            ax.add_collection(LineCollection(_outline(chosen), colors=INK, linewidths=0.7), autolim=False)
        ax.set(aspect=slices.aspect, frame_on=False, yticks=[])
        ax.set_xticks(slices.middles, slices.labels)
        ax.tick_params(length=0, labelsize=9)
        ax.set_title(plain(title), fontsize=11, y=1)
        figure.colorbar(scale, bar, ticks=MaxNLocator(4, integer=panel.whole_numbers))
    return figure


def plot_response(response: Response, ax: Axes | None = None) -> Axes:
    """An estimated haemodynamic response with its 95% band, beside the canonical one.

    Examples
    --------
    >>> import mcmckit as mk, pandas as pd
    >>> events = pd.DataFrame({"onset": 17 * np.arange(20), "duration": 0, "trial_type": "tone"})
    >>> y = 4 * mk.fmri_design(2.0 * np.arange(200), events)["tone"] + np.random.default_rng(0).normal(size=200)
    >>> plot_response(mk.fit_events(y, events, tr=2).response).get_ylabel()
    'share of the peak'
    """
    if not isinstance(response, Response):
        raise ValueError(f"plot_response takes the response that fit_events estimates, not {response!r}.")
    ax = axes_or_new(ax, (6, 3))
    ax.fill_between(response.times, response.low, response.high, color=BLUE, alpha=0.2, linewidth=0, label="95% band")
    ax.plot(response.times, response.mean, color=BLUE, label="the shape that was used")
    ax.plot(response.times, impulse(double_gamma()), color=INK, linestyle="--", linewidth=1, label="canonical")
    ax.set(xlabel="time from a brief event (s)", ylabel="share of the peak", xlim=(-4, 32))
    ax.legend(frameon=False)
    return ax


def plot_design(design: pd.DataFrame, unscored: ArrayLike) -> Figure:
    """The design matrix, with each column scaled to its largest value, and the unscored scans in orange."""
    (figure, (ax,)), columns = grid(1, size=(7, 3.6)), list(design)
    ax.imshow(design / abs(design).max(), aspect="auto", cmap="gray", interpolation="nearest")
    ax.hlines(unscored, -0.5, len(columns) - 0.5, color=ORANGE, linewidth=0.6)
    shown = [k for k, name in enumerate(columns) if len(columns) <= MOST_LABELS or "_run" not in name]
    labels = [plain(columns[k])[:30] for k in shown[:MOST_LABELS]]
    ax.set_xticks(shown[:MOST_LABELS], labels, rotation=90, fontsize=min(9, max(390 / len(columns), 4)))
    ax.set_ylabel("scan")
    return figure


def plot_series(ax: Axes, model: GLMAR, series: int, weights: Array, name: str) -> None:
    """One series, and the design times its mean weights."""
    gaps = np.where(model.censored, np.nan, 0)
    ax.plot(model.series[:, series] + gaps, color=INK, linewidth=0.6, label="data")
    ax.plot(model.X @ weights + gaps, color=BLUE, linewidth=1.6, label="fit")
    ax.set(xlabel="scan", ylabel=plain(name))
    ax.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.97))
