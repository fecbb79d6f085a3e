"""What all plots share: colours, axes, and users' text shown as it was typed."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = BLUE, ORANGE, GREEN, PINK, RED, SKY = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#D55E00", "#56B4E9"
INK = "#222222"


def plain(text: object) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def axes_or_new(ax: Axes | None, size: tuple[float, float] = (5, 3.2)) -> Axes:
    """The given axes, or those of a new pyplot figure."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=size, layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend_beside(ax: Axes, *entries: Any, title: str | None = None) -> None:
    """Put the legend to the right of the axes, where it can't cover any data. `entries` are handles and labels."""
    ax.legend(*entries, title=title, frameon=False, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1.2)


def grid(count: int, columns: int = 3, size: tuple[float, float] = (3.4, 2.5)) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot does not know of, and its `count` axes, which fill it row by row."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = Figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    if rows > 1:
        figure.set_layout_engine("constrained", hspace=0.08)
    return figure, [axes_or_new(figure.add_subplot(rows, columns, k + 1)) for k in range(count)]


def scalars(posterior: Posterior, names: str | Iterable[str] | None, most: int) -> dict[str, Array]:
    """The draws (chain, draw) of each element of some quantities, by label."""
    chosen = posterior.chosen(names)
    if (count := sum(int(np.prod(posterior.shape(name))) for name in chosen)) > most:
        example = posterior.labels(chosen[0])[0]
        raise ValueError(
            f"This plot shows at most {most} scalars, not {count}. Name what to show, such as {example!r}."
        )
    return {label: posterior[label] for name in chosen for label in posterior.labels(name)}


def one_scalar(posterior: Posterior, name: str | None) -> tuple[str, Any]:
    """The label and draws of the named scalar, or by default of the first."""
    return next(iter(scalars(posterior, name or posterior.labels(posterior.names[0])[0], 1).items()))
