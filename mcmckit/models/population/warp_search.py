"""A start for the warps, found by matching each trial against the smoothed average of all the others.

A sampled template has learnt from the very trial that it judges, so it tends to hold a misplaced trial where
it is, for instance one cycle late in a rhythmic response. Leaving that trial out removes the pull.
"""

import numpy as np

from mcmckit.models.population import warps
from mcmckit.numerics.arrays import Array

PASSES = 10
CANDIDATES = 100


class RunningTemplate:
    """Spikes and exposure (place, neuron), summed over trials at places along the template's time axis."""

    def __init__(self, counts: Array, mask: Array, places: Array, size: int) -> None:
        self.counts, self.mask = counts, mask
        self.spikes, self.exposure = np.zeros((2, size, counts.shape[2]))
        self.mean_count = (counts.sum(axis=(0, 1)) + 0.5) / (mask.sum(axis=0) * counts.shape[1] + 1)
        for trial, row in enumerate(places):
            self.add(trial, row)

    def add(self, trial: int, places: Array, sign: int = 1) -> None:
        """Add a trial whose bins fall at these places, which rise, or take it away again."""
        firsts = np.flatnonzero(np.diff(places, prepend=-1))
        self.spikes[places[firsts]] += sign * np.add.reduceat(self.counts[trial], firsts)
        self.exposure += sign * np.outer(np.bincount(places, minlength=len(self.spikes)), self.mask[trial])

    def blur(self, width: float) -> Array:
        """The matrix of a Gaussian window, whose sd is so many places."""
        places = np.arange(len(self.spikes))
        distance = np.abs(places - places[:, None]) / width
        return np.exp(-0.5 * np.minimum(distance, 8) ** 2)

    def rates(self, blur: Array) -> Array:
        """The smoothed mean count. One imagined spike, at the neuron's mean rate, fills in what no trial covers."""
        return (blur @ self.spikes + 1) / (blur @ self.exposure + 1 / self.mean_count)


class WarpSearch:
    """Warps are rows, as in `warp_kernels`, and places are the template's coefficients."""

    def __init__(self, counts: Array, mask: Array, margin: float, spacing: float, size: int) -> None:
        self.counts, self.mask, self.margin, self.spacing, self.size = counts, mask, margin, spacing, size

    def places(self, rows: Array, beyond: float = 0.0) -> Array:
        """The coefficient (row, time) nearest to each bin, no more than so many bins beyond the window."""
        length = self.counts.shape[1]
        log_stretch = rows[:, 1:] if rows.shape[1] > 1 else np.zeros_like(rows)
        times = warps.warped(warps.knot_times(rows[:, 0], log_stretch, length), np.arange(length) + 0.5, length)
        times = np.clip(times, 0.5 - beyond, length - 0.5 + beyond)
        return np.clip((times + self.margin) / self.spacing + 1, 0, self.size - 1).astype(int)

    def run(self, prior_sd: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Warps, and log rates (neuron, coefficient) to match. The template sharpens from pass to pass.

        Until the end it is level beyond the window, where a few trials would have nothing to match but each other.
        """
        trials, length, _ = self.counts.shape
        found = rng.normal(0, prior_sd / 4, (trials, prior_sd.size))
        for width in np.geomspace(max(length / 12 / self.spacing, 1), 1, PASSES):
            found -= found.mean(axis=0)
            places = self.places(found)
            template = RunningTemplate(self.counts, self.mask, places, self.size)
            blur = template.blur(width)
            for trial in rng.permutation(trials):
                template.add(trial, places[trial], -1)
                rates = template.rates(blur)
                fit = self.counts[trial] @ np.log(rates).T - rates @ self.mask[trial]
                found[trial] = self._improved(found[trial], fit, prior_sd, rng)
                template.add(trial, self.places(found[trial, None])[0])
        template = RunningTemplate(self.counts, self.mask, self.places(found, self.margin), self.size)
        return found, np.log(template.rates(blur)).T

    def _improved(self, warp: Array, fit: Array, prior_sd: Array, rng: np.random.Generator) -> Array:
        """The best of some random warps, far and then near. `fit` is each bin's log likelihood at each place."""
        for reach in (2.0, 0.5, 0.15)[: 1 + warp.size]:
            steps = rng.normal(0, reach * prior_sd, (CANDIDATES, warp.size))
            steps[: CANDIDATES // 2, 1:] = steps[0] = 0
            rows = warp + steps
            scores = fit[np.arange(len(fit)), self.places(rows)].sum(axis=1) - ((rows / prior_sd) ** 2).sum(axis=1) / 2
            warp = rows[scores.argmax()]
        return warp
