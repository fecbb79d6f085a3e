"""A check that every family's plots, tables and analyses share."""

from typing import Any, TypeVar

from mcmckit.posterior.outlines import OutdatedModel
from mcmckit.posterior.posterior import Posterior

Kind = TypeVar("Kind")


def model_of(posterior: Any, kind: type[Kind], words: str, advice: str = "") -> Kind:
    """The model of a fit, which must be of this kind. `words` name that kind in the error, and `advice` ends it."""
    model = posterior.model if isinstance(posterior, Posterior) else None
    if isinstance(model, kind):
        return model
    if isinstance(model, OutdatedModel):
        raise ValueError(model.reason)
    given = f"an object of type {type(posterior).__name__}" if model is None else f"a fit of {type(model).__name__}"
    raise ValueError(f"This needs a fit of {words}, but was given {given}. {advice}".rstrip())
