"""Laplace's approximation (Bishop 2006, section 4.4): a Gaussian at the mode, with the curvature there."""

import numpy as np

from mcmckit.interface.search.climbing import Climber, climber_on
from mcmckit.interface.search.hills import STAGES, climb
from mcmckit.interface.search.peaks import fit_gaussian
from mcmckit.numerics.gaussian import Gaussian
from mcmckit.samplers.approximation import GaussianApproximation, require_dense


class LaplaceApproximation(GaussianApproximation):
    """The Gaussian at the posterior's mode, on the unconstrained scale, for any model with a density.

    The fit warns if `post.info["pareto_k"]` says that it can't be trusted, as it will if the mode is far from
    the posterior's mass.

    Parameters
    ----------
    correct : bool
        Whether to correct the draws by importance sampling. With False, they are those of the Gaussian itself.

    Examples
    --------
    >>> import mcmckit as mk
    >>> model = mk.NormalKnownVariance(y=[4.0], sd=1, prior_mean=0, prior_sd=1)  # Its posterior is Gaussian.
    >>> post = mk.sample(model, mk.LaplaceApproximation(correct=False), seed=1)
    >>> round(float(post.mean("mean")), 1), round(float(post.sd("mean")), 1)
    (2.0, 0.7)
    """

    def check_size(self, size: int) -> None:
        require_dense("LaplaceApproximation", size)

    def fit(self, climber: Climber, rng: np.random.Generator) -> Gaussian:
        hill = climb(climber, [], patience=len(STAGES))
        assert hill is not None
        if (peak := fit_gaussian(climber_on(climber.target, climber.has_gradient), hill)) is None:
            # There is no peak to fit. The importance weights will say what the climb's own rough guess is worth.
            return Gaussian.independent(hill.centre, hill.scale)
        # Along a ridge the climb can stop short, and a Newton step finishes it.
        gaussian = Gaussian.from_root(peak.centre, peak.root)
        centre = gaussian.points(gaussian.slopes_in_noise(climber.gradient))
        return gaussian._replace(centre=centre) if climber.target(centre) > peak.log_height else gaussian
