"""Choosing a number of components by how well they predict neurons that are held out of whole trials.

A held-out bin could be predicted from the same neuron's other bins, which rewards components that only follow
one neuron's private noise. A neuron that is missing from a whole trial can be predicted only by what it shares.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mcmckit.numerics.arguments import whole
from mcmckit.numerics.arrays import Array
from mcmckit.sampling.sample import wants_progress

if TYPE_CHECKING:
    import pandas as pd


class RankChoice(NamedTuple):
    """The chosen number of components, and a table of held-out `score`, `shortfall` from the best, and its `se`."""

    rank: int
    table: "pd.DataFrame"

    @property
    def finding(self) -> str:
        """The choice in words. A noisy score can hide a large shortfall, so its size is stated."""
        best, (shortfall, se) = self.table["score"].idxmax(), self.table.loc[self.rank, ["shortfall", "se"]]
        if best == self.rank:
            more = " No higher number was tried, and one may do better." * int(best == self.table.index[-1])
            return f"Of the numbers tried, {best} predicted held-out neurons best.{more}"
        doubt = " The data leave that higher number open." * int(shortfall > 2)
        return (
            f"The choice is {self.rank}, the lowest number that predicted held-out neurons not clearly worse than the "
            f"best. With {best}, the log likelihood was higher by {shortfall:,.1f} (SE {se:,.1f}).{doubt}"
        )

    def __str__(self) -> str:
        return f"{self.table.round(1)}\n{self.finding}"


def is_clear(gain: Any, se: Any) -> Any:
    """Whether a gain in log likelihood is over two standard errors, plus 1 so that a trivial one never counts."""
    return gain > 2 * se + 1


def hidden_neurons(recorded: Array, share: float, rng: np.random.Generator) -> Array:
    """A random share of the recorded pairs (trial, neuron), spread evenly over the trials."""
    count = recorded.sum()
    if not (isinstance(share, float | np.floating) and 2 <= share * count <= count - 2):
        raise ValueError(f"held_out must be a share of the {count} trials of neurons, such as 0.2, not {share!r}.")
    trial, neuron = np.nonzero(recorded)
    order = np.lexsort([rng.random(count), trial])[(np.arange(int(share * count)) / share).astype(int)]
    hidden = np.zeros(recorded.shape, bool)
    hidden[trial[order], neuron[order]] = True
    return hidden


def choose(name: str, candidates: Iterable[int], most: int, score: Callable[[int], Array]) -> RankChoice:
    """The lowest candidate that the best does not clearly beat.

    `score` gives a log likelihood for each held-out pair of a trial and a neuron.
    """
    import pandas as pd
    from tqdm.auto import tqdm

    tried = sorted({whole(f"The {name} to try", number, 1, most) for number in candidates})
    if not tried:
        raise ValueError(f"There is no {name} to try: give some, such as range(1, 9).")
    scores = np.array(
        [score(number) for number in tqdm(tried, f"Choosing the {name}", disable=not wants_progress(None), delay=1)]
    )
    totals = scores.sum(axis=1)
    errors = (scores[totals.argmax()] - scores).std(axis=1) * np.sqrt(scores.shape[1])
    table = pd.DataFrame({"score": totals, "shortfall": totals.max() - totals, "se": errors}, tried)
    return RankChoice(int(is_clear(table.shortfall, table.se).idxmin()), table.rename_axis(name))
