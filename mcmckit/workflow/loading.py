"""Opening a saved fit."""

import os

import mcmckit
from mcmckit.interface.model import Model
from mcmckit.posterior.posterior import Posterior
from mcmckit.posterior.saving import restore


def _model_class(kind: str) -> type[Model]:
    found = getattr(mcmckit, kind) if kind in dir(mcmckit) else None
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise ValueError(f"The file holds a model of the unknown kind {kind!r}: upgrade mcmckit.")
    return found


def load(path: str | os.PathLike[str]) -> Posterior:
    """The fit that `post.save` wrote, with its summary, criteria and plots. Nothing in the file is run.

    Examples
    --------
    >>> import mcmckit as mk, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     mk.sample(mk.GammaPoisson(counts=[4, 7]), seed=1).save(f"{folder}/fit.nc")
    ...     mk.load(f"{folder}/fit.nc").seed
    1
    """
    return restore(path, _model_class)
