"""`Regression`: linear, smooth and nonlinear models, with or without group effects, from formulas."""

import copy
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from mcmckit.graph.program import evaluate
from mcmckit.interface.model import Description, Outdated, Values, batch_length
from mcmckit.interface.sampler import RunLength, Sampler
from mcmckit.io.columns import as_table, complete_rows, holds_numbers, label, restored_columns, stored_columns
from mcmckit.models.on_graph import GraphModel
from mcmckit.models.priors import described_priors, describing
from mcmckit.models.regression.building import build_graph
from mcmckit.models.regression.coding import Coding
from mcmckit.models.regression.default_priors import correlated
from mcmckit.models.regression.design import Design
from mcmckit.models.regression.earlier_fits import MEANING, changes_of_meaning, hidden_quantities
from mcmckit.models.regression.evaluation import arguments_at
from mcmckit.models.regression.identification import (
    KNOWN_NOISE,
    exact_fit,
    refuse_clashing_names,
    refuse_distant_slopes,
    refuse_unidentified,
)
from mcmckit.models.regression.model_priors import first_priors, merged_priors
from mcmckit.models.regression.pilot import FEW_GROUPS
from mcmckit.models.regression.response import Response, read_response
from mcmckit.models.regression.serial import draw_series
from mcmckit.models.regression.specification import MAIN, Specification, formula_texts
from mcmckit.numerics.arrays import Array
from mcmckit.samplers.nuts import NUTS


class Regression(GraphModel):
    """A regression written as a formula, such as `log(rate) ~ dose * drug + (dose | unit)`.

    Parameters
    ----------
    formula : str or list of str
        The first is for the response. Any others are for the family's parameters, as in "sigma ~ group", or hold one
        at a value, as in "start = 0.5".
    table : DataFrame or dict of columns
    family : str
        For measurements, "normal", "student_t", "lognormal", "shifted_lognormal", "exgaussian", "gamma", "weibull",
        "beta" or "von_mises". For choices, "bernoulli", "binomial", "beta_binomial", "ordinal", "categorical" or
        "wiener". For counts, "poisson" or "negative_binomial", alone or after `zero_inflated_` or `hurdle_`.
    priors : dict, optional
        Distributions by parameter name. The others are weak, and scaled to the data: print the model to see them.
    missing : {"error", "drop"}
        What to do with a row that lacks a value which the formula uses.
    nonlinear : bool
        Whether the first formula is a curve in plain arithmetic. Each of its parameters needs a formula and a prior.
    coding : {"treatment", "sum"}
        Whether a factor's coefficients are differences from its first level, or from the mean of its levels.
    reference : dict, optional
        For some columns, the level that gets no coefficient.

    Examples
    --------
    >>> import mcmckit as mk
    >>> table = {"dose": [0, 1, 2, 3, 4, 5, 6, 7], "rate": [1.1, 2.8, 5.2, 7.1, 8.7, 11.2, 13.1, 14.9]}
    >>> post = mk.sample(mk.Regression("rate ~ dose", table), seed=1)
    >>> post.names, round(float(post.mean("dose")), 1)
    (['Intercept', 'dose', 'sigma'], 2.0)
    """

    deflections: ClassVar[bool] = False
    nonlinear = False
    _lacks_noise = _lacks_past = False

    def __init__(
        self,
        formula: str | Sequence[str],
        table: Any,
        family: str = "normal",
        priors: Mapping[str, Any] | None = None,
        missing: str = "error",
        nonlinear: bool = False,
        coding: str = "treatment",
        reference: Mapping[str, Any] | None = None,
    ) -> None:
        if coding not in ("treatment", "sum"):
            raise ValueError(f"coding must be 'treatment' or 'sum', not {coding!r}.")
        if not isinstance(reference, Mapping | None) or not isinstance(priors, Mapping | None):
            raise ValueError('priors and reference are dicts by name, as in reference={"drug": "saline"}.')
        self.formulas, self.family, self.nonlinear = formula_texts(formula), family, bool(nonlinear)
        self.coding = Coding(sums=coding == "sum", references={k: label(v) for k, v in (reference or {}).items()})
        spec, whole = self.specification, as_table(table)
        if absent := [name for name in spec.curve_columns if name not in whole]:
            raise ValueError(
                f"The curve uses {absent[0]!r}, which is not among the columns {list(whole)}. If it is a parameter, "
                f"give it a formula, such as '{absent[0]} ~ 1', and a prior."
            )
        self.table = complete_rows(whole, spec.columns, missing)
        self.dropped = len(whole) - len(self.table)
        for calculation in (each for one in [spec.first, *spec.formulas.values()] for each in one.calculations):
            if not calculation.is_column:
                calculation.check_labels(self.table)
        self.response, self.success = read_response(spec, self.table)
        spec, designs = self.specification, self.designs()
        self._check_references(designs)
        refuse_clashing_names(spec, designs)
        defaults = first_priors(spec, designs, self.table, self.response, priors or {})
        self._priors = merged_priors(spec, designs, defaults, priors or {})
        for design in designs.values():
            refuse_distant_slopes(design)
        if MAIN in designs:
            refuse_unidentified(designs[MAIN], spec.family, self.response, self._priors)
            spare = exact_fit(designs[MAIN], spec.family, self.response, self._priors)
            # The user's own priors can make up for more coefficients than rows.
            informed = any(term.name in (priors or {}) for term in designs[MAIN].fixed)
            self._lacks_noise = spare is not None and (spare > 0 or not informed)
        self._build(designs)

    def _check_references(self, designs: dict[str, Design]) -> None:
        left = self.specification.left
        factors = (left.choice or left.response).columns if self.success or self.family == "categorical" else []
        for design in designs.values():
            factors = factors + design.formula.columns_of(
                (n,) for n in design.formula.variables if self.coding.levels.get(n)
            )
        if strangers := [name for name in self.coding.references if name not in factors]:
            raise ValueError(f"reference names {strangers[0]!r}, but the model's factors are {sorted(set(factors))}.")

    def check(self) -> None:
        if self._lacks_noise:
            raise ValueError(
                f"{self.formula!r} fits all {len(self.table)} rows exactly, which leaves nothing from which to learn "
                f"sigma. Use fewer terms, and none that was calculated from the response. {KNOWN_NOISE}"
            )

    @property
    def formula(self) -> str:
        """The first formula. `formulas` has them all."""
        return self.formulas[0]

    @property
    def specification(self) -> Specification:
        return Specification(self.formulas, self.family, self.nonlinear, self.coding)

    @property
    def categories(self) -> list[str]:
        """The labels of an ordinal or a categorical response, in the order in which they are numbered from 0."""
        return list(self.coding.categories)

    @property
    def predictors(self) -> dict[str, bool]:
        """Each column of the curve and of any formula's fixed terms, and whether it has levels."""
        spec = self.specification
        kinds = {column: not holds_numbers(self.table[column]) for column in spec.curve_columns}
        for formula in spec.formulas.values():
            for name in (name for term in formula.terms for name in term):
                for column in formula.variables[name].calculation.columns:
                    kinds[column] = bool(self.coding.levels[name]) or not holds_numbers(self.table[column])
        return kinds

    def design(self, table: pd.DataFrame) -> Design:
        """The first formula's predictors in any table, coded as the model's own were."""
        spec = self.specification
        return spec.design(next(iter(spec.formulas)), table, self.deflections)

    def designs(self) -> dict[str, Design]:
        """The predictors of each parameter that has a formula."""
        spec = self.specification
        return {name: spec.design(name, self.table, self.deflections) for name in spec.formulas}

    def _build(self, designs: dict[str, Design]) -> None:
        spec = self.specification
        self.response_name = spec.left.response.text.replace("`", "")
        taken = self.response_name in [*self._priors, *spec.formulas, "Intercept", "thresholds"]
        self.response_name += " (observed)" * taken
        self.graph = build_graph(spec, designs, self.table, self.response, self._priors, self.response_name)
        fixed = [term for design in designs.values() for term in design.fixed]
        pooled = [term for design in designs.values() for term in design.pooled]
        linked = {name: terms for design in designs.values() for name, terms in correlated(design).items()}
        axes = {term.name: {f"{term.name}_dim": term.labels} for term in fixed if term.labels}
        axes |= {term.name: term.axes for term in pooled}
        for design in designs.values():
            for name, terms in correlated(design).items():
                names = [term.name.rpartition("|")[0].removeprefix(design.formula.prefix) for term in terms]
                axes[name] = {f"{name}_pair": [", ".join(pair) for pair in itertools.combinations(names, 2)]}
        if self.family == "ordinal":
            axes["thresholds"] = {"threshold": ["|".join(pair) for pair in itertools.pairwise(self.categories)]}
        self.axes = axes
        hidden = [f"{term.name}_coordinates" for term in pooled if term.basis is not None]
        hidden += [term.name for term in pooled if term.columns is not None] + [f"{name}_matrix" for name in linked]
        hidden += [name for name in spec.constants if name not in spec.links]
        # Without a link, a parameter's typical value is just its intercept again.
        self.hidden = frozenset(
            hidden + [n for n in spec.formulas if n in self.graph.derived and spec.links[n] == "identity"]
        )
        self.group_effects = [term.name for term in pooled if term.basis is None and term.columns is None]
        self._fewest_groups = min((int(np.prod(term.shape)) for term in pooled if term.columns is None), default=None)
        self._has_smooths = any(design.smooths for design in designs.values())

    def _rebuilt(self, **changes: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(changes, _lacks_past=False)
        other._build(other.designs())
        return other

    @property
    def priors(self) -> dict[str, Any]:
        return dict(self._priors)

    @property
    def log_jacobian(self) -> Array:
        return self.response.log_jacobian

    @property
    def original_data(self) -> dict[str, Array]:
        # A censored value is not the same datum as an exact one, so fits that disagree on that can't be compared.
        return {self.response_name: np.where(self.response.censored, np.nan, self.response.original)}

    def default_sampler(self) -> Sampler:
        few_rows = len(self.table) < 10 * len(self._priors)
        few_groups = self._fewest_groups is not None and self._fewest_groups < FEW_GROUPS
        return NUTS(target_accept=0.97 if few_groups else 0.9 if few_rows or self._has_smooths else None)

    def run_length(self, sampler: Sampler) -> RunLength:
        # An HDI's ends settle at about 10,000 effective draws (Kruschke 2021), and small tables can afford them.
        affordable = sampler.view == "gradient" and len(self.table) <= 10_000
        return sampler.run_length._replace(draws=2500) if affordable else sampler.run_length

    def simulate(self, values: Values, rng: np.random.Generator) -> dict[str, Array]:
        return {name: data[0] for name, data in self.simulate_many(self.as_draws(values), rng).items()}

    def simulate_many(self, draws: Values, rng: np.random.Generator) -> dict[str, Array]:
        if not (spec := self.specification).series:
            return super().simulate_many(draws, rng)
        # The graph has each row given the observed one before it, but a new series must follow itself.
        quantities = evaluate(list(self.graph.quantities.values()), self.graph.values_of(draws), batch_length(draws))
        arguments = arguments_at(spec, self.table, dict(zip(self.graph.quantities, quantities)), rng, self.deflections)
        return {self.response_name: draw_series(arguments, rng, batch_length(draws))}

    def with_data(self, observed: Values) -> Self:
        values = self.graph.with_data(observed).observed[self.response_name]
        response = self.response._replace(values=values, original=values, log_jacobian=np.zeros(len(values)))
        return self._rebuilt(response=response, _lacks_noise=False)

    def with_priors(self, priors: Mapping[str, Any]) -> Self:
        merged = merged_priors(self.specification, self.designs(), self._priors, priors)
        return self._rebuilt(_priors=merged, _lacks_noise=self._lacks_noise and "sigma" not in priors)

    def subset(self, rows: ArrayLike) -> Self:
        kept = self.row_numbers(rows)
        changes = {"table": self.table.iloc[kept], "response": Response._make(part[kept] for part in self.response)}
        if not self.specification.series:
            return self._rebuilt(**changes)
        # Each row stays conditional on the one before it, even if that one is no longer in the table.
        other = copy.copy(self)
        vars(other).update(changes, graph=self.graph.subset(kept), _lacks_past=True)
        return other

    def describe(self) -> Description | None:
        if self._lacks_past:
            return None
        settings = {name: getattr(self, name) for name in ("family", "dropped", "success", "nonlinear")}
        settings |= {"formula": "; ".join(self.formulas), "coding": dataclasses.asdict(self.coding)}
        settings |= {"columns": list(self.table), "meaning": MEANING}
        return describing(self._priors, settings, stored_columns(self.table) | self.response._asdict())

    @classmethod
    def from_description(cls, description: Description) -> Self:
        settings, arrays = description
        model = cls.__new__(cls)
        vars(model).update({name: settings[name] for name in ("family", "dropped", "success")})
        model.formulas, model.nonlinear = formula_texts(settings["formula"]), settings.get("nonlinear", False)
        model.table, model.coding = restored_columns(settings["columns"], arrays), Coding(**settings["coding"])
        if "meaning" not in settings:
            try:
                changes = list(changes_of_meaning(model.design(model.table), settings["priors"]))
            except ValueError as refusal:
                changes = [str(refusal)]
            if changes:
                raise Outdated(changes[0], hidden_quantities(settings["priors"]))
        far = np.full(len(model.table), np.inf)
        parts = {"lower": -far, "upper": far} | arrays
        return model._rebuilt(
            response=Response._make(parts[name] for name in Response._fields), _priors=described_priors(description)
        )

    def __str__(self) -> str:
        spec = self.specification
        link = "logit" if self.categories else spec.family.link
        notes = [f"{self.family} family", "nonlinear" if self.nonlinear else f"{link} link"]
        notes += [f"{spec.links[name]} link for {name}" for name in spec.family.extras if name in spec.formulas]
        notes += ["sum coding"] * self.coding.sums
        if self.success:
            notes.append(f"where {self.success!r} {'is the upper bound' if spec.left.choice else 'counts as 1'}")
        if self.categories:
            notes.append(" < ".join(self.categories) if self.family == "ordinal" else f"against {self.categories[0]!r}")
        rows = f"{len(self.table)} rows" + f", {self.response.censored.sum()} of them censored" * spec.left.censored
        rows += f" ({self.dropped} more dropped for missing values)" if self.dropped else ""
        lines = [*self.formulas, f"{', '.join(notes)}; {rows}", "Priors:"]
        return "\n".join(lines + [f"  {name} ~ {prior}" for name, prior in self._priors.items()])
