"""Jumps between a posterior's modes (after Tjelmeland and Hegstad 2001, Scand J Stat 28:205).

A local sampler seldom crosses a valley, so the time that it spends in each mode says little of that
mode's probability. Here the peaks are found first. A jump picks the peak that the position belongs to, and
another, and proposes the matching point there: as many sds from the centre, in the same direction.
A Metropolis test keeps the posterior exact, however poorly the peaks' Gaussians fit.
"""

import numpy as np

from mcmckit.interface.density import Target
from mcmckit.interface.search.peaks import Peak
from mcmckit.interface.step import Move, Nesting, Step
from mcmckit.numerics.arrays import Matrix, Tensor, Vector
from mcmckit.numerics.elementary import is_finite
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy, dot
from mcmckit.numerics.random import draw_index
from mcmckit.samplers.acceptance import accept

ATTEMPTS = 4
"""The jumps tried before each local move. Each costs up to two evaluations, and none if it aims for its own peak."""


class Jumper(Nesting):
    """The first axis of each array is the peak."""

    target: Target
    centres: Matrix
    roots: Tensor
    inverse_roots: Tensor
    log_heights: Vector
    log_volumes: Vector
    choices: Vector
    """The probability of aiming for each peak."""
    noise: Matrix
    """A point's distance from each peak, in that peak's sds."""
    shares: Vector
    """Each peak's share of the Gaussians' total density at that point."""
    proposal: Vector
    no_gradient: Vector


@kernel
def locate(jumper: Jumper, point: Vector) -> None:
    """Fill in `noise` and `shares` for a point."""
    shares, largest, total = jumper.shares, -np.inf, 0.0
    for k in range(shares.size):
        for i in range(point.size):
            jumper.noise[k, i] = 0.0
            for j in range(point.size):
                jumper.noise[k, i] += jumper.inverse_roots[k, i, j] * (point[j] - jumper.centres[k, j])
        shares[k] = jumper.log_heights[k] - 0.5 * dot(jumper.noise[k], jumper.noise[k])
        largest = max(largest, shares[k])
    for k in range(shares.size):
        shares[k] = np.exp(shares[k] - largest)
        total += shares[k]
    for k in range(shares.size):
        shares[k] /= total


@kernel
def jump(jumper: Jumper, log_density: float, rng: np.random.Generator) -> float:
    """Try one jump, and return the log density afterwards. NaN, given or returned, means not yet evaluated."""
    position, proposal = jumper.move.position, jumper.proposal
    locate(jumper, position)
    here, there = draw_index(jumper.shares, rng), draw_index(jumper.choices, rng)
    if here == there:
        return log_density
    if not is_finite(log_density):
        log_density = jumper.target.log_density(position, jumper.no_gradient)
    for i in range(proposal.size):
        proposal[i] = jumper.centres[there, i] + dot(jumper.roots[there, i], jumper.noise[here])
    forwards = jumper.shares[here] * jumper.choices[there]
    locate(jumper, proposal)
    backwards = jumper.shares[there] * jumper.choices[here]
    proposed = jumper.target.log_density(proposal, jumper.no_gradient)
    gain = proposed - log_density + jumper.log_volumes[there] - jumper.log_volumes[here]
    if not accept(gain + np.log(backwards / forwards), rng):
        return log_density
    copy(proposal, position)
    jumper.move.stale = True
    return proposed


class JumpAndMove(Jumper):
    """Jumps, and then the local move. The statistic `mode` is the peak with the largest share of each draw."""

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        log_density = np.nan
        for _ in range(ATTEMPTS):
            log_density = jump(self, log_density, rng)
        self.move.step(rng)

    @kernel
    def report(self, stats: Vector) -> None:
        self.move.report(stats)
        locate(self, self.move.position)
        mode = 0
        for k in range(self.shares.size):
            mode = k if self.shares[k] > self.shares[mode] else mode
        stats[-1] = mode

    @property
    def stat_types(self) -> dict[str, type]:
        return self.move.stat_types | {"mode": int}


def with_jumps(move: Move, peaks: list[Peak], target: Target) -> Step:
    """A local move, with jumps between these peaks."""
    # The Gaussians' masses are rough, so light peaks are aimed for more often than theirs would say.
    heaviest = max(peak.log_mass for peak in peaks)
    choices = np.exp(np.maximum([(peak.log_mass - heaviest) / 2 for peak in peaks], -10.0))
    centres, roots, inverse_roots, log_heights = map(np.array, zip(*peaks))
    return JumpAndMove(
        move=move,
        target=target,
        centres=centres,
        roots=roots,
        inverse_roots=inverse_roots,
        log_heights=log_heights,
        log_volumes=np.array([peak.log_volume for peak in peaks]),
        choices=choices / choices.sum(),
        noise=np.zeros_like(centres),
        shares=np.zeros(len(peaks)),
        proposal=np.zeros(target.size),
        no_gradient=np.empty(0),
    )
