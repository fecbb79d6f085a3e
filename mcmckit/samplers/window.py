"""The latest draws of a warm-up window, with their gradients, from which a metric is fitted."""

import numpy as np

from mcmckit.numerics.arrays import Matrix
from mcmckit.numerics.compiler.record import Record
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import copy
from mcmckit.samplers.hamiltonian import Point

FEWEST_ROWS, MOST_ROWS = 32, 400
MOST_CELLS = 2**21


class Window(Record):
    """A ring of rows. `count` points have been offered to it, and it holds the last of them."""

    draws: Matrix
    gradients: Matrix
    count: int = 0

    def drain(self) -> tuple[Matrix, Matrix]:
        """The draws and gradients, oldest first. The next window then begins."""
        rows = np.arange(max(self.count - len(self.draws), 0), self.count) % len(self.draws)
        self.count = 0
        return self.draws[rows], self.gradients[rows]

    def close(self) -> None:
        """Free the rows, so that a saved chain does not carry them."""
        self.draws = self.gradients = np.empty((0, self.draws.shape[1]))


def empty_window(size: int) -> Window:
    draws, gradients = np.zeros((2, min(max(MOST_CELLS // size, FEWEST_ROWS), MOST_ROWS), size))
    return Window(draws=draws, gradients=gradients)


@kernel
def remember(window: Window, point: Point) -> None:
    row = window.count % len(window.draws)
    copy(point.position, window.draws[row])
    copy(point.gradient, window.gradients[row])
    window.count += 1
