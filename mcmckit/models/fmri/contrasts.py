"""Contrasts: weighted sums of a GLM's weights, written with the names of the design's columns."""

import ast
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special, stats

from mcmckit.diagnostics.intervals import check_prob, hdi
from mcmckit.models.fits import model_of
from mcmckit.models.fmri.glmar import GLMAR
from mcmckit.models.fmri.inputs import numbers
from mcmckit.numerics.arrays import Array
from mcmckit.posterior.factored import FactoredPosterior
from mcmckit.posterior.posterior import Posterior


@dataclass(eq=False)
class Contrast:
    """The posterior of a contrast: its mean `effect` and its `sd`, for one series or for each voxel.

    `draws` is None for a variational fit, whose contrasts are Gaussian. That of a group is Student's t, with this
    sd and this many `degrees` of freedom.
    """

    effect: Any
    sd: Any
    draws: Array | None = None
    degrees: float = np.inf

    @classmethod
    def of_gaussian(cls, mean: Array, covariance: Array, vector: Array) -> Self:
        """The weighted sum that `vector` gives of weights with this mean and covariance."""
        return cls(mean @ vector, np.sqrt(covariance @ vector @ vector))

    @property
    def scale(self) -> Any:
        """The scale of the t distribution. For a Gaussian it is the sd."""
        return self.sd * np.sqrt(1 - 2 / self.degrees)

    def hdi(self, prob: float = 0.95) -> tuple[Any, Any]:
        """The ends of the shortest interval that holds so much of the posterior."""
        if self.draws is None:
            check_prob(prob)
            reach = stats.t.ppf(0.5 + prob / 2, self.degrees) * self.scale
            return self.effect - reach, self.effect + reach
        low, high = np.moveaxis(hdi(self.draws, prob), -1, 0)
        return low, high

    def probability(self, threshold: float = 0.0) -> Any:
        """The posterior probability that the effect exceeds a threshold, in the units of the weights."""
        if self.draws is None:
            return special.stdtr(self.degrees, (self.effect - threshold) / self.scale)
        return (self.draws > threshold).mean(axis=(0, 1)) + 0 * self.effect


def _evaluate(node: ast.AST, vectors: Mapping[str, Array]) -> Any:
    """A number or a vector. Only what is linear in the columns is understood, and nothing is run."""
    match node:
        case ast.Name(id=name):
            return vectors[name]
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return (-1 if isinstance(sign, ast.USub) else 1) * _evaluate(operand, vectors)
        case ast.BinOp(op=operation):
            left, right = _evaluate(node.left, vectors), _evaluate(node.right, vectors)
            if isinstance(operation, ast.Add | ast.Sub) and left.ndim == right.ndim:
                return left + right if isinstance(operation, ast.Add) else left - right
            if isinstance(operation, ast.Mult) and left.ndim + right.ndim < 2:
                return left * right
            if isinstance(operation, ast.Div) and right.ndim == 0 and right != 0:
                return left / right
    raise SyntaxError


def _parse(text: str, columns: Sequence[str]) -> Array:
    # A name may hold spaces or signs, so the names are found first, the longest of them by preference.
    names = "|".join(map(re.escape, sorted(columns, key=len, reverse=True)))
    marked = re.sub(rf"(?<![\w.])(?:{names})(?![\w.])", lambda name: f"_column{columns.index(name[0])}", text)
    try:
        vectors = {f"_column{k}": row for k, row in enumerate(np.eye(len(columns)))}
        return _evaluate(ast.parse(marked.strip(), mode="eval").body, vectors)
    except KeyError as error:
        reason = f"the design has no column {error.args[0]!r}"
    except (SyntaxError, ValueError, RecursionError):
        reason = "it is not a weighted sum of columns, such as 'a - (b + c) / 2'"
    raise ValueError(f"The contrast {text!r} can't be read: {reason}. The columns are {list(columns)}.")


def contrast_vector(definition: Any, columns: Sequence[str]) -> Array:
    """A coefficient for each column."""
    if isinstance(definition, str):
        vector = _parse(definition, columns)
    elif hasattr(definition, "keys"):
        named = {str(name): value for name, value in dict(definition).items()}
        if unknown := named.keys() - set(columns):
            raise ValueError(f"The design has no column {min(unknown)!r}. The columns are {list(columns)}.")
        vector = numbers([named.get(name, 0) for name in columns], "A contrast")
    else:
        vector = numbers(definition, "A contrast")
    if vector.shape != (len(columns),) or not np.isfinite(vector).all() or not vector.any():
        raise ValueError(
            f"The contrast {definition!r} must give a finite coefficient to each of the {len(columns)} columns, and "
            "not all of them 0."
        )
    return vector.astype(float)


def named_contrasts(contrasts: Any, columns: Sequence[str]) -> dict[str, Any]:
    """Each contrast's definition, checked, from a dict or from texts such as "a - b" and "place=house - face"."""
    texts, pairs = contrasts if isinstance(contrasts, list | tuple) else [contrasts], []
    if isinstance(contrasts, Mapping):
        pairs = [(str(name), definition) for name, definition in contrasts.items()]
    elif all(isinstance(text, str) for text in texts):
        for text in texts:
            label, _, definition = text.partition("=")
            named = definition and not any(name in text for name in columns if "=" in name)
            pairs.append((label.strip(), definition.strip()) if named else (text, text))
    if not pairs:
        raise ValueError(f'contrasts must be a dict such as {{"place": "house - face"}}, or texts, not {contrasts!r}.')
    for name, definition in pairs:
        contrast_vector(definition, columns)
        if sum(name == other for other, _ in pairs) > 1:
            raise ValueError(f"Two contrasts are named {name!r}.")
    return dict(pairs)


def file_stems(names: Iterable[str], columns: Sequence[str] = ()) -> dict[str, str]:
    """For each contrast, a name of its own that can begin a file's name. A sign in a column's name is not spelt out."""
    stems: dict[str, str] = {}
    for name in names:
        label = name if name in columns else name.replace("-", " minus ").replace("+", " plus ")
        # Under an ASCII locale, no file can be named with other letters.
        label = label.encode(encoding := sys.getfilesystemencoding(), "replace").decode(encoding)
        stem = "_".join(re.findall(r"\w+", label))[:60] or "contrast"
        while stem.casefold() in map(str.casefold, stems.values()):
            stem += f"_{len(stems) + 1}"
        stems[name] = stem
    return stems


def glm_contrast(posterior: Posterior, definition: Any) -> Contrast:
    """The posterior of a weighted sum of a GLMAR's weights.

    Parameters
    ----------
    posterior : Posterior
        A fit by any sampler.
    definition : str, dict or array
        Such as `"house - face"`, `"a - (b + c) / 2"`, `{"house": 1, "face": -1}`, or a number for each column.

    Examples
    --------
    >>> import mcmckit as mk
    >>> X = np.tile(np.repeat(np.eye(2), 10, axis=0), (10, 1))
    >>> y = X @ [3, 1] + np.random.default_rng(0).normal(size=200)
    >>> result = glm_contrast(mk.sample(mk.GLMAR(y, X, order=1, columns=["house", "face"])), "house - face")
    >>> round(float(result.effect)), bool(result.probability(1) > 0.99)
    (2, True)
    """
    vector = contrast_vector(definition, model_of(posterior, GLMAR, "GLMAR").columns)
    if isinstance(posterior, FactoredPosterior):
        weights = posterior.factors["weights"].arrays
        return Contrast.of_gaussian(weights["mean"], weights["covariance"], vector)
    draws = posterior["weights"] @ vector
    return Contrast(draws.mean(axis=(0, 1)), draws.std(axis=(0, 1), ddof=1), draws)
