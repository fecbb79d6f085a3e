"""The exact draw of a Wishart matrix that is the precision of normal vectors.

Each vector adds 1 to the degrees of freedom, and its residual's outer product to the inverse of the scale.
"""

import numpy as np

from mcmckit.graph import matrices, structure
from mcmckit.graph.distributions.multivariate import MultivariateNormal, Wishart
from mcmckit.graph.expression import Expr, inputs_of
from mcmckit.graph.gibbs.conditional import Conditional, put
from mcmckit.graph.gibbs.exact import IMPROPER
from mcmckit.graph.tape import run
from mcmckit.graph.terms import Term, Unknown
from mcmckit.interface.step import QuietStep
from mcmckit.numerics.arrays import Matrix, Vector
from mcmckit.numerics.jit import kernel
from mcmckit.numerics.linalg import cholesky, solve_lower_transposed


def wishart_parameters(unknown: Unknown, terms: list[Term]) -> Expr | None:
    """The full conditional's inverse scale and then its degrees of freedom, if it is a Wishart."""
    prior, value = unknown.distribution, unknown.value
    if type(prior) is not Wishart or value in inputs_of([prior.df, prior.scale]):
        return None
    df, inverse_scale = prior.df, matrices.inverse(prior.scale)
    for term in terms:
        if term is not unknown:
            normal = term.distribution
            if type(normal) is not MultivariateNormal or normal.precision is not value:
                return None
            residuals = structure.broadcast(term.value - normal.mean, (*term.batch, len(value))).reshape(-1, len(value))
            if value in inputs_of([residuals]):
                return None
            df, inverse_scale = df + term.count, inverse_scale + residuals.T @ residuals
    return structure.join([inverse_scale, df])


class WishartStep(QuietStep):
    """Bartlett's decomposition. Where the inverse scale is L Lᵀ, the draw is B Bᵀ for B = L⁻ᵀ A."""

    conditional: Conditional
    factor: Matrix
    columns: Matrix
    draw: Vector

    @kernel
    def step(self, rng: np.random.Generator) -> None:
        run(self.conditional.tape)
        parameters, columns, size = self.conditional.result, self.columns, len(self.factor)
        for i in range(size):
            for j in range(size):
                self.factor[i, j] = parameters[i * size + j]
        cholesky(self.factor)
        if not (self.factor[-1, -1] > 0.0 and parameters[-1] > size - 1):
            raise ValueError(IMPROPER)
        for j in range(size):
            for i in range(size):
                columns[j, i] = rng.standard_normal() if i > j else 0.0
            columns[j, j] = np.sqrt(2.0 * rng.standard_gamma(0.5 * (parameters[-1] - j)))
            solve_lower_transposed(self.factor, columns[j])
        for i in range(size):
            for j in range(i + 1):
                total = 0.0
                for k in range(size):
                    total += columns[k, i] * columns[k, j]
                self.draw[i * size + j] = self.draw[j * size + i] = total
        put(self.conditional, self.draw)


def wishart_step(conditional: Conditional, size: int) -> WishartStep:
    factor, columns = np.zeros((2, size, size))
    return WishartStep(conditional=conditional, factor=factor, columns=columns, draw=np.zeros(size * size))
