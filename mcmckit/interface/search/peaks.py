"""Laplace's approximation at the tops of a density's hills."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from mcmckit.interface.search.climbing import Climber, climber_on, place
from mcmckit.interface.search.hills import Hill
from mcmckit.interface.target import Target
from mcmckit.numerics.arrays import Matrix, Vector

MOST_PEAKS = 12
"""A Gaussian costs four gradients per dimension, so only the heaviest hills get one."""
SAME_PEAK = 1.5
"""A top within this many sds of a known peak is taken to be that peak."""


class Peak(NamedTuple):
    """A Gaussian: `centre + root @ noise`, for standard normal noise."""

    centre: Vector
    root: Matrix
    inverse_root: Matrix
    log_height: float

    @property
    def log_volume(self) -> float:
        return np.linalg.slogdet(self.root)[1]

    @property
    def log_mass(self) -> float:
        return self.log_height + self.log_volume

    def holds(self, position: Vector) -> bool:
        return bool(np.linalg.norm(self.inverse_root @ (position - self.centre)) < SAME_PEAK)


def find_peaks(target: Target, hills: Iterable[Hill]) -> list[Peak]:
    """The distinct peaks of some hills, heaviest first."""
    climber, peaks = climber_on(target, True), list[Peak]()
    fresh = (hill for hill in hills if not any(peak.holds(hill.top) for peak in peaks))
    for hill in itertools.islice(fresh, MOST_PEAKS):
        if found := fit_gaussian(climber, hill):
            peaks.append(found)
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def fit_gaussian(climber: Climber, hill: Hill) -> Peak | None:
    """Measure the curvature by differences of the gradient: over small steps, then over one sd. None at a saddle."""

    def gradient(position: Vector) -> Vector:
        return climber.gradient.copy() if place(climber, position, hill.scale) else np.full(position.size, np.nan)

    root = np.diag(0.1 * hill.scale)
    for _ in range(2):
        curvature = np.array([gradient(hill.top - step) - gradient(hill.top + step) for step in root.T]) @ root / 2
        if not np.isfinite(curvature).all():
            return None
        precisions, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        if precisions.min() <= 0:
            return None
        root = root @ axes / np.sqrt(precisions)
    # Of all the square roots, this one keeps each coordinate of the noise closest to its own parameter.
    sds = np.linalg.norm(root, axis=1, keepdims=True)
    axes, lengths, _ = np.linalg.svd(root / sds)
    return Peak(hill.top, sds * (axes * lengths) @ axes.T, (axes / lengths) @ axes.T / sds.T, hill.log_height)
