"""K-fold cross-validation: refit without some observations, and predict them."""

from typing import Any

import numpy as np

from mcmckit.diagnostics.pointwise import log_sum_exp
from mcmckit.interface.model import Model
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.posterior import Posterior
from mcmckit.workflow.criteria import Criterion
from mcmckit.workflow.many import sample_many


def _log_predictive(model: Model, posterior: Posterior) -> Array:
    blocks = model.log_likelihood_blocks(posterior.pooled())
    flat = np.concatenate([log_sum_exp(block.T) - np.log(len(block)) for block in blocks])
    return flat if flat.size == model.count else flat.reshape(-1, model.count)


def kfold(posterior: Posterior, folds: Any = 10, seed: int = 1, **settings: Any) -> Criterion:
    """K-fold cross-validation. It costs K fits, and is reliable even where LOO's approximation fails.

    Parameters
    ----------
    posterior : Posterior
    folds : int or array
        Either the number of random folds, or a label for each observation's fold, such as its animal.
    seed : int
        Fits to the same observations get the same folds from the same seed.
    **settings
        These are passed to `sample_many`.

    Examples
    --------
    >>> import mcmckit as mk
    >>> post = mk.sample(mk.GammaPoisson(counts=[4, 7, 5, 6] * 10), seed=1)
    >>> bool(abs(mk.kfold(post, folds=5).elpd - mk.loo(post).elpd) < 1)
    True
    """
    model = posterior.model
    if isinstance(folds, int | np.integer):
        if not 2 <= folds <= model.count:
            raise ValueError(f"folds must be from 2 to the {model.count} observations, not {folds}.")
        folds = np.random.default_rng(seed).permutation(model.count) % folds
    names, fold = np.unique(folds, return_inverse=True)
    if fold.shape != (model.count,) or len(names) < 2:
        raise ValueError(f"folds must give one of two or more folds for each of the {model.count} observations.")
    fits = sample_many({f"fold {k + 1}": model.subset(fold != k) for k in range(len(names))}, seed=seed, **settings)
    for name, error in fits.failures.items():
        raise ValueError(f"Cross-validation failed in {name}: {error}") from error
    within = _log_predictive(model, posterior)
    pointwise = np.empty_like(within)
    for k, fit in enumerate(fits.values()):
        pointwise[..., fold == k] = _log_predictive(model.subset(fold == k), fit)
    return Criterion("K-fold", pointwise, (within - pointwise).sum(axis=-1))
