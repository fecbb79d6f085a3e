"""A filter's lags, its basis functions, and its smoothness prior."""

import dataclasses
import math
from numbers import Real
from typing import Any

import numpy as np

from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.numerics.splines import bspline_basis, penalty_spectrum, raised_cosine_basis

BASES = {"cosine": raised_cosine_basis, "spline": bspline_basis}
SPACINGS = ("log", "even")
MOST_LAGS = 20_000
FEWEST_LAGS = 5
"""A filter of the usual length has at least this many lags, however wide the bins."""
USUAL = {"stimulus": (0.25, 40), "event": (1.0, 16), "history": (0.1, 16), "coupling": (0.05, 6)}
"""For each kind of input, the last lag in seconds and the number of basis functions."""


@dataclasses.dataclass(frozen=True)
class Filter:
    """The lags at which an input of a `SpikeGLM` acts, and the basis functions that describe its effect.

    What is left out takes the usual value for the kind of input.

    Parameters
    ----------
    end : float, optional
        The last lag, in seconds.
    start : float, optional
        The first lag: by default 0, or one bin for spikes. A negative one lets the rate change before the input.
    size : int, optional
        The number of basis functions. With as many as there are lags, each lag has its own.
    basis : {"cosine", "spline"}
        Raised cosines or cubic B-splines.
    spacing : {"log", "even"}, optional
        "log" puts narrow functions at short lags. It is the default, except for events and negative lags.

    Examples
    --------
    >>> lags, basis = Filter(end=0.5, start=-0.2, size=8).functions("event", bin_width=0.01)
    >>> int(lags[0]), int(lags[-1]), basis.shape
    (-20, 50, (71, 8))
    """

    end: float | None = None
    start: float | None = None
    size: int | None = None
    basis: str = "cosine"
    spacing: str | None = None

    def __post_init__(self) -> None:
        for name, lag in {"end": self.end, "start": self.start}.items():
            if lag is not None and (isinstance(lag, bool) or not isinstance(lag, Real) or not math.isfinite(lag)):
                raise ValueError(f"A filter's {name} must be a number of seconds, not {lag!r}.")
        if self.size is not None:
            whole("A filter's size", self.size, 4)
        if self.basis not in BASES:
            raise ValueError(f"A filter's basis must be one of {list(BASES)}, not {self.basis!r}.")
        if self.spacing not in (None, *SPACINGS):
            raise ValueError(f"A filter's spacing must be one of {list(SPACINGS)}, not {self.spacing!r}.")

    def functions(self, kind: str, bin_width: float) -> tuple[Array, Array]:
        """The lags in bins, and the basis functions (lag, function), for a kind of input."""
        end, size = USUAL[kind][0], self.size or USUAL[kind][1]
        of_spikes = kind in ("history", "coupling")
        first = int(of_spikes) if self.start is None else round(self.start / bin_width)
        last = max(round(end / bin_width), FEWEST_LAGS) if self.end is None else round(self.end / bin_width)
        if of_spikes and first < 1:
            raise ValueError(f"it must start at least one bin after a spike, at {bin_width:g} s or later.")
        if last < first:
            raise ValueError(f"it has no lags: it ends before its start, {first * bin_width:g} s.")
        if max(last, 0) - min(first, 0) > MOST_LAGS:
            raise ValueError(f"it spans more than {MOST_LAGS:,} bins. Give its lags in seconds, or use wider bins.")
        lags = np.arange(first, last + 1)
        if size >= len(lags):
            return lags, np.eye(len(lags))
        place = (lags - first).astype(float)
        if self.spacing == "log" or (self.spacing is None and kind != "event" and first >= 0):
            place = _stretched(place, size)
        return lags, BASES[self.basis](place, 0, place[-1], size)


def _stretched(place: Array, size: int) -> Array:
    """A scale that is even up to a knee and logarithmic beyond it. No two functions come closer than a bin."""
    knee = place[-1] / 50
    while knee * np.arcsinh(place[-1] / knee) < size - 1:
        knee *= 1.02
    return np.asarray(np.arcsinh(place / knee))


def by_roughness(basis: Array) -> tuple[Array, Array]:
    """Mixtures (lag, weight) of the basis functions whose weights are independent in the prior, and their roughness."""
    mixtures, roughness = penalty_spectrum(basis.shape[1])
    return basis @ mixtures, roughness


def relative_sds(roughness: Array, smoothness: Any) -> Any:
    """The prior sd of each weight, scaled to a mean square of 1. It takes arrays or expressions.

    This is the spectrum of a Matérn 3/2 process over the basis functions, in which `smoothness` is a length.
    """
    sds = 1 / (1 + smoothness**2 * roughness)
    return sds / np.sqrt(np.mean(sds**2, axis=-1, keepdims=True))
