"""The hills of a density, found by climbing from the best of many guesses.

A centred hierarchy has no top: its density grows without bound down a neck that holds no mass. So, as in Pathfinder
(Zhang, Carpenter, Gelman and Vehtari 2022, JMLR 23:306), a climb keeps the point about which it saw the most mass.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mcmckit.interface.search.climbing import Climber, ascend, climber_on, measure, place
from mcmckit.interface.target import Target
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel

FEWEST_CLIMBS, MOST_CLIMBS = 6, 24
"""The search ends after the fewest if they have all found one hill."""
GOOD_GUESSES = 24
MOST_EVALUATIONS = 200_000
"""No new climb begins after this many evaluations. Only a long vector with no gradient reaches the limit."""
STAGES = [1, 1, 2, 4] + [8] * 100
"""The steps between measurements of the ground. The first are few, as a climb may soon pass the mass by."""


class Hill(NamedTuple):
    """`centre` has the most mass about it, within `scale`. `top` is the highest point that the climb reached."""

    centre: Vector
    scale: Vector
    log_mass: float
    top: Vector
    log_height: float

    @property
    def is_spike(self) -> bool:
        """Whether it narrows until rounding stops it, as a mixture's component does on tied data."""
        return bool(((self.scale > 0) & (self.scale < 1e-12 * np.abs(self.centre))).any())


def find_hills(
    target: Target, guesses: Sequence[Matrix], has_gradient: bool = True, every: bool = False, held: bool = False
) -> list[Hill]:
    """The distinct hills that guesses lead to, heaviest first.

    Each matrix of guesses has its own source, such as the prior, and they take turns to offer their best. With `every`,
    each guess is climbed from to the very top, and tops along one ridge are kept apart. With `held`, a coordinate that
    is the same in all guesses is not moved.
    """
    climber, hills = climber_on(target, has_gradient), list[Hill]()
    ranked = [_best_first(climber, rows) for rows in guesses]
    everything = np.vstack(guesses)
    movable = (everything != everything[0]).any(axis=0) | (not held)
    scales = [movable * _first_scale(rows) for rows in ranked]
    ranked = ranked if every else [_spread_out(rows) for rows in ranked]
    turns = itertools.zip_longest(*(zip(rows, itertools.repeat(scale)) for rows, scale in zip(ranked, scales)))
    climbs = 0
    for start, scale in filter(None, itertools.chain.from_iterable(turns)):
        if not place(climber, start, scale):
            continue
        if hill := climb(climber, hills, patience=len(STAGES) if every else 3):
            same = [] if every else [one for one in hills if _same_hill(climber, hill, one)]
            hills = [other for other in hills if not any(other is one for one in same)]
            hills.append(max([hill, *same], key=lambda one: one.log_mass))
        climbs += 1
        wanted = MOST_CLIMBS if len(hills) > 1 or hills[0].is_spike else FEWEST_CLIMBS
        if not every and (climbs >= wanted or climber.evaluations > MOST_EVALUATIONS):
            break
    return sorted([hill for hill in hills if not hill.is_spike] or hills, key=lambda hill: -hill.log_mass)


def climb(climber: Climber, known: Sequence[Hill], patience: int) -> Hill | None:
    """Go uphill until the mass has not grown for `patience` stages. None if the climb comes to a known hill."""
    log_mass = measure(climber)
    centre, scale, idle = climber.position.copy(), climber.scale.copy(), 0
    for steps in STAGES:
        before = climber.height
        rising = ascend(climber, steps)
        if any(_arrived(climber, hill) for hill in known):
            return None
        mass = measure(climber)
        idle = 0 if mass > log_mass + 0.1 else idle + 1
        if mass > log_mass:
            centre, scale, log_mass = climber.position.copy(), climber.scale.copy(), mass
        if not rising:
            # Steps taken on other ground can mislead, so the climb ends only where a fresh start gains nothing.
            climber.step_count = 0
        if (steps == STAGES[-1] or not rising) and (idle >= patience or climber.height < before + 0.01):
            break
    return Hill(centre, scale, log_mass, climber.position.copy(), climber.height)


@kernel
def _fill_heights(climber: Climber, rows: Matrix, heights: Vector) -> None:
    for k in range(len(rows)):
        heights[k] = climber.target.log_density(rows[k], climber.no_gradient)


def heights_at(climber: Climber, rows: Matrix) -> Vector:
    heights = np.empty(len(rows))
    # In parts, so that Ctrl-C is heard.
    for start in range(0, len(rows), 16):
        _fill_heights(climber, rows[start : start + 16], heights[start:])
    return np.where(np.isfinite(heights), heights, -np.inf)


def _best_first(climber: Climber, rows: Matrix) -> Matrix:
    rows = np.ascontiguousarray(rows[np.isfinite(rows).all(axis=1)], float)
    heights = heights_at(climber, rows)
    return rows[np.argsort(-heights, kind="stable")[: np.isfinite(heights).sum()]]


def _spread_out(rows: Matrix) -> Matrix:
    """The best guesses may all lie on one hill. So after the first come good ones that are far from those before."""
    good = rows[:GOOD_GUESSES]
    if len(good) < 3:
        return rows
    # Ranks have no units, and no outliers.
    places, order = good.argsort(axis=0).argsort(axis=0), [0]
    for _ in range(2):
        order.append(int(np.min([np.abs(places - places[k]).sum(axis=1) for k in order], axis=0).argmax()))
    return np.vstack([rows[order], np.delete(rows, order, axis=0)])


def _first_scale(rows: Matrix) -> Vector:
    """A small part of the best guesses' spread."""
    spread = np.ptp(rows[:8], axis=0) if len(rows) else np.zeros(rows.shape[1])
    return 0.03 * np.where(spread > 0, spread, 1.0)


def _between(climber: Climber, first: Vector, second: Vector, shares: Vector) -> Vector:
    return heights_at(climber, first + shares[:, None] * (second - first))


def _arrived(climber: Climber, hill: Hill) -> bool:
    """Whether the climber is about as high on a hill as its draws would be, with only a dome between."""
    drop = hill.log_height - climber.height
    if not -1 < drop < 2 + hill.top.size / 2:
        return False
    shares = np.array([0.2, 0.5])
    return bool((_between(climber, climber.position, hill.top, shares) > climber.height + shares * drop).all())


def _same_hill(climber: Climber, first: Hill, second: Hill) -> bool:
    """Whether no valley lies between two tops."""
    heights = _between(climber, first.top, second.top, np.array([0.05, 0.2, 0.5, 0.8, 0.95]))
    return first.is_spike == second.is_spike and heights.min() > min(first.log_height, second.log_height) - 0.02
