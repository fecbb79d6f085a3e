"""Pictures for the fMRI report: maps on slices, the design, and a series with its fit."""

import warnings
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mcmckit.io.extras import require
from mcmckit.io.images import Images
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.numerics.arrays import Array
from mcmckit.report.style import BLUE, INK, grid, plain

MOST_SLICES = 6
MOST_LABELS = 40
INVISIBLE = 1e-30
"""nilearn leaves zeros transparent, so a map's own zeros are drawn as this."""


def _cuts(images: Images, fitted: Array, through: Array | None) -> tuple[str, list[float]]:
    """The axis along which the fitted voxels span the fewest slices, and where to cut it."""
    affine = images.as_image(fitted).affine
    voxels = np.argwhere(images.volume(fitted) > 0)
    flat = [axis for axis in range(3) if np.ptp(voxels[:, axis]) == 0]
    axis = int(abs(affine[:3, flat[-1]]).argmax()) if flat else 2
    places = voxels @ affine[axis, :3] + affine[axis, 3]
    cuts = np.unique(np.quantile(places, np.linspace(0.08, 0.92, 1 if flat else MOST_SLICES), method="nearest"))
    if through is not None:
        cuts[abs(cuts - through[axis]).argmin()] = through[axis]
    return "xyz"[axis], cuts.tolist()


def plot_maps(
    images: Images,
    background: Array,
    fitted: Array,
    maps: dict[str, tuple[Array, dict[str, Any]]],
    through: Array | None = None,
) -> Figure:
    """Slices of each titled map, drawn with its own options. NaN is transparent. One slice passes `through` a point."""
    plotting = require("nilearn.plotting", "fmri")
    axis, cuts = _cuts(images, fitted, through)
    figure = Figure(figsize=(10, 2.6) if len(cuts) == 1 else (10, 2.3 * len(maps)))

    def image(values: Array) -> Any:
        whole = images.as_image(values)
        return type(whole)(np.nan_to_num(whole.get_fdata(), posinf=0, neginf=0), whole.affine)

    for place, (title, (values, options)) in enumerate(maps.items()):
        share = 1 / len(maps)
        left, bottom, width, height = (
            (place * share, 0, share, 1) if len(cuts) == 1 else (0, 1 - (place + 1) * share, 1, share)
        )
        figure.text(left + width / 2, bottom + 0.92 * height, plain(title), ha="center", va="center")
        ax = figure.add_axes((left + 0.02, bottom + 0.03 * height, width - 0.04, 0.8 * height))
        # nilearn warns of empty maps and of how it resamples them, neither of which bears on the fit.
        with warnings.catch_warnings(action="ignore"):
            plotting.plot_img(
                image(np.where(values == 0, INVISIBLE, values)),
                bg_img=image(background),
                display_mode=axis,
                cut_coords=cuts,
                figure=figure,
                axes=ax,
                threshold=INVISIBLE / 2,
                colorbar=True,
                black_bg=False,
                resampling_interpolation="nearest",
                **options,
            )
    return figure


def plot_design(model: GLMAR) -> Figure:
    """The design matrix, with each column scaled to its largest value, and the unscored scans in orange."""
    figure, (ax,) = grid(1, size=(9, 4.5))
    scaled = np.where(model.scored[:, None], model.X / abs(model.X).max(axis=0), np.nan)
    ax.imshow(scaled, aspect="auto", cmap=colormaps["gray"].with_extremes(bad="orange"), interpolation="nearest")
    shown = [k for k, name in enumerate(model.columns) if len(model.columns) <= MOST_LABELS or "_run" not in name]
    labels = [plain(model.columns[k])[:30] for k in shown[:MOST_LABELS]]
    ax.set_xticks(shown[:MOST_LABELS], labels, rotation=90, fontsize=min(9, max(500 / len(model.columns), 4)))
    ax.set_ylabel("scan")
    return figure


def plot_series(ax: Axes, model: GLMAR, series: int, weights: Array, name: str) -> None:
    """One series, and the design times its mean weights."""
    gaps = np.where(model.censored, np.nan, 0)
    ax.plot(model.series[:, series] + gaps, color=INK, linewidth=0.6, label="data")
    ax.plot(model.X @ weights + gaps, color=BLUE, linewidth=1.6, label="fit")
    ax.set(xlabel="scan", ylabel=plain(name))
    ax.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.97))
