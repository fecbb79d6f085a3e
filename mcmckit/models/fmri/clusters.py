"""Clusters of voxels, with a stated chance of listing any where there is no effect.

A cluster is a group of touching voxels whose statistic passes a threshold in one direction, and its mass is the sum
of their excesses (Bullmore et al. 1999). It is listed if maps of pure noise seldom have so heavy a cluster anywhere.
Those maps are made from the data's own residuals, so nothing is assumed about how smooth the noise is, or where.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special
from scipy.sparse.csgraph import connected_components

from mcmckit.models.fmri.contrasts import Contrast
from mcmckit.models.fmri.grid import Grid
from mcmckit.numerics.arrays import Array

FORMING = 0.001
"""A voxel joins a cluster if its statistic has less than this in its tail."""
OFFSETS = np.array(list(itertools.product((-1, 0, 1), repeat=3))[:13])
"""Half of the 26 voxels that touch a voxel. It is among the other half's."""
FEWEST_MAPS, MOST_MAPS, MAPS_IN_THE_TAIL = 1000, 200_000, 10
BATCH_CELLS = 2**22
COLUMNS = ["contrast", "voxels", "i", "j", "k", "x", "y", "z", "effect", "sd", "p_corrected"]
NullMaps = Callable[[np.random.Generator, int], Array]


class Evidence(NamedTuple):
    """A signed statistic for each voxel, what it must pass, and a source of this many null maps (map, voxel) of it."""

    statistic: Array
    forming: float
    null_maps: NullMaps


def check_settings(threshold: float, error_rate: float, contrasts: int = 1) -> None:
    if not (isinstance(threshold, int | float | np.number) and np.isfinite(threshold)):
        raise ValueError(f"threshold (--threshold) must be a number, not {threshold!r}.")
    least = MAPS_IN_THE_TAIL * contrasts / MOST_MAPS
    if not (isinstance(error_rate, float | np.floating) and least <= error_rate <= 0.5):
        raise ValueError(f"error_rate (--error-rate) must lie between {least:g} and 0.5, not {error_rate!r}.")


def beyond(effect: Array, threshold: float) -> Array:
    """How far each effect lies outside ± the threshold, with its sign."""
    return effect - effect.clip(-abs(threshold), abs(threshold))


def gaussian_evidence(t: Array, degrees: float, noise: Array) -> Evidence:
    """For a t statistic, given maps of noise with a mean square of 1. Random sums of those have their correlations."""

    def null_maps(rng: np.random.Generator, count: int) -> Array:
        return rng.standard_normal((count, len(noise)), np.float32) * len(noise) ** -0.5 @ noise

    # This is within 0.01 of the normal deviate with the same tail, from 10 degrees of freedom up.
    z = np.sign(t) * np.sqrt((degrees - 0.5) * np.log1p(t**2 / degrees))
    return Evidence(z, float(-special.ndtri(FORMING)), null_maps)


def _clusters(maps: Array, forming: float, neighbours: Array) -> tuple[Array, Array, Array]:
    """The flat places in some maps that pass the threshold, the cluster of each, and each cluster's mass."""
    places = np.flatnonzero(abs(maps) > forming)
    values, voxels = maps.flat[places], places % maps.shape[1]
    wanted = (places - voxels)[:, None] + neighbours[voxels]
    found = np.searchsorted(places, wanted).clip(max=len(places) - 1)
    touching = (neighbours[voxels] >= 0) & (places[found] == wanted) & (values[found] * values[:, None] > 0)
    links = sparse.coo_array((touching[touching], (touching.nonzero()[0], found[touching])), (len(places),) * 2)
    labels = connected_components(links, directed=False)[1]
    return places, labels, np.bincount(labels, abs(values) - forming)


def _heaviest(evidence: Evidence, neighbours: Array, count: int, seed: int) -> Array:
    """The mass of the heaviest cluster in each of this many null maps."""
    heaviest, rng, step = np.zeros(count), np.random.default_rng(seed), max(BATCH_CELLS // len(neighbours), 16)
    for first in range(0, count, step):
        maps = evidence.null_maps(rng, min(step, count - first))
        places, labels, masses = _clusters(maps, evidence.forming, neighbours)
        np.maximum.at(heaviest, first + places // len(neighbours), masses[labels])
    return heaviest


def find_clusters(
    grid: Grid, contrasts: Mapping[str, Contrast], evidence: Mapping[str, Evidence], error_rate: float, seed: int
) -> tuple[pd.DataFrame, dict[str, Array]]:
    """The table of clusters, the largest first, and for each contrast a map of its clusters' numbers.

    The error rate is that of the whole table: all the voxels, both signs and, by Bonferroni's rule, all the contrasts.
    """
    neighbours, voxels = grid.neighbours(OFFSETS), grid.voxels
    count = max(FEWEST_MAPS, math.ceil(MAPS_IN_THE_TAIL * len(contrasts) / error_rate))
    rows, numbers = [], {name: np.zeros(len(voxels), int) for name in contrasts}
    nulls: dict[int, Array] = {}
    for name, result in contrasts.items():
        statistic, forming, null_maps = evidence[name]
        places, labels, masses = _clusters(np.nan_to_num(statistic)[None], forming, neighbours)
        if not places.size:
            continue
        if id(null_maps) not in nulls:
            nulls[id(null_maps)] = np.sort(_heaviest(evidence[name], neighbours, count, seed))
        # A null map that is the observed one but for rounding must count as being as heavy.
        heavier = count - np.searchsorted(nulls[id(null_maps)], 0.999 * masses)
        p, sizes = len(contrasts) * (heavier + 1) / (count + 1), np.bincount(labels)
        listed = [label for label in np.lexsort([-masses, -sizes]) if p[label] <= error_rate]
        for number, label in enumerate(listed, start=1):
            members = places[labels == label]
            numbers[name][members], peak = number, members[abs(statistic[members]).argmax()]
            place = *voxels[peak], *(grid.affine @ [*voxels[peak], 1])[:3]
            rows.append([name, sizes[label], *place, result.effect[peak], result.sd[peak], p[label]])
    return pd.DataFrame(rows, columns=COLUMNS), numbers
