"""A regression's parameters and structure, and the short cuts of a linear one."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from expfam._types import Floats
from expfam.core.array_domains import RealVector
from expfam.core.domains import Real
from expfam.core.linking import RowLaw
from expfam.core.options import Options, Solution
from expfam.core.parameters import short
from expfam.data.block import Block
from expfam.data.labels import shortened
from expfam.errors import DataError
from expfam.regression.design.expressions import is_declared_factor
from expfam.regression.design.formulas import is_formula, read_formula
from expfam.regression.design.layout import Layout
from expfam.regression.design.rows import Reading, RegressionRows
from expfam.regression.design.terms import Levels, as_given, checked_terms, levels_of
from expfam.regression.engine.conditioning import null_direction
from expfam.regression.engine.expansion import Expansion
from expfam.regression.engine.refusals import why_collinear
from expfam.regression.engine.sums import DEVIANCE
from expfam.regression.least_squares import LeastSquares, linear_about
from expfam.regression.predicted import Predicted
from expfam.regression.responses.base import Response
from expfam.regression.specification import Specification
from expfam.summaries.base import Summary

ALWAYS_SHOWN = ("family", "target", "on", "link", "offset")
SHOWN_IF_SET = ("exposure", "varying", "levels")
STRUCTURE = ALWAYS_SHOWN + SHOWN_IF_SET


class RegressionModel(Predicted, model_name="Regression"):
    """All of `Regression` but its calls on rows."""

    intercept = Real()
    coef = RealVector()
    specification: Specification
    target: Hashable
    on: tuple[Hashable, ...]
    link: str
    offset: Hashable
    levels: Levels

    def __init__(
        self,
        family: Any,
        target: Hashable,
        on: Sequence[Any] | str | None = None,
        link: str | None = None,
        *,
        offset: Hashable = None,
        exposure: Hashable = None,
        varying: Mapping[str, Any] | None = None,
        levels: Mapping[Hashable, Sequence[Hashable]] | None = None,
        intercept: Any = None,
        coef: Any = None,
        **parameters: Any,
    ) -> None:
        if on is not None:
            terms = checked_terms(on, "on")
        elif isinstance(target, str) and is_formula(target):
            formula = read_formula(target)
            if formula.target is None:
                raise TypeError(f'The formula needs a target before its ~, as in "y {target}"')
            if formula.offset is not None and offset is not None:
                raise ValueError("Give the offset in the formula or as offset=, not both")
            if not formula.has_intercept and intercept is not None:
                raise ValueError("This formula has no intercept, so it takes no intercept=")
            target, terms, offset = formula.target, formula.terms, formula.offset or offset
            intercept = intercept if formula.has_intercept else 0
        else:
            raise TypeError(
                f'Give a formula such as "y ~ x", or the columns `on` beside {target!r}'
            )
        specification = Specification.checked(
            family, link, target, terms, varying or {}, offset, exposure, levels or {}
        )
        self.__dict__.update(self._structure_of(specification))
        given = {
            name: v
            for name, v in family.set_values().items()
            if name in specification.linking.domains
        }
        given |= {"intercept": intercept, **({"coef": coef} if terms else {}), **parameters}
        self.coef = np.empty(0)  # unless there are terms
        super().__init__(**self._checked_values(given))

    @staticmethod
    def _structure_of(specification: Specification) -> dict[str, object]:
        """The attributes that stand for it."""
        reserved = (*STRUCTURE, "layout", "specification")
        if taken := [name for name in specification.domains if name in reserved]:
            raise TypeError(f"A regression cannot have a parameter called {taken[0]!r}: rename it")
        return {
            "specification": specification,
            "domains": specification.domains,
            "column_names": specification.row_spec.columns,
            "family": specification.family,
            "target": specification.target,
            "on": as_given(specification.terms),
            "link": specification.link,
            "offset": specification.offset,
            "exposure": specification.exposure,
            "varying": {name: as_given(terms) for name, terms in specification.varying.items()},
            "levels": dict(specification.levels),
        }

    def _checked_values(self, given: dict[str, Any]) -> dict[str, Any]:
        """Every parameter, with those that were given by label in their order."""
        if unknown := [name for name in given if name not in self.domains]:
            raise TypeError(
                f"Regression has no option {unknown[0]!r}. Its parameters are {list(self.domains)}."
            )
        given = dict.fromkeys(self.domains) | given
        if (states := self.specification.states) is not None and np.isscalar(given["intercept"]):
            given["intercept"] = np.full(max(len(states) - 1, 1), given["intercept"])
        for name, value in given.items():
            if name.endswith("coef") and hasattr(value, "keys") and not hasattr(value, "columns"):
                keys = list(value.keys())
                usual = self._labels_in(self.specification.layout(has_intercept=True), name)
                whole = self._labels_in(self.specification.layout(has_intercept=False), name)
                labels = whole if set(whole) == set(keys) else usual
                if set(labels) != set(keys):
                    raise ValueError(f"{name} has the keys {keys}, but the columns are {usual}")
                given[name] = [value[label] for label in labels]
        return given

    def _check_together(self) -> None:
        super()._check_together()
        specification, values = self.specification, self.set_values()
        for predictor in self.layout.predictors:
            variables = (variable for term in predictor.design.terms for variable in term)
            unlisted = [
                v
                for v in variables
                if is_declared_factor(v) and not levels_of(v, specification.levels)
            ]
            if unlisted and predictor.coef in values:
                raise ValueError(
                    f"To give {predictor.coef}, list the levels of {unlisted[0]} in levels="
                )
        for name, places in self.layout.places.items():
            shape = self.parameter_shape(name, values[name]) if name in values else places.shape
            if shape != places.shape:
                if specification.states == ():
                    raise ValueError(f"To give {name}, give the Categorical its states=")
                if len(shape) == 1 and name.endswith("coef"):
                    raise ValueError(f"{name} has {shape[0]} entries for {len(places)} columns")
                raise ValueError(
                    f"{name} has shape {shape}, but the states and columns need {places.shape}"
                )

    # Structure

    @cached_property
    def layout(self) -> Layout:
        # With no intercept the first factor has one more coefficient. Those that are given say
        # which it is, since a fitted intercept may happen to be 0.
        usual, coef = self.specification.layout(has_intercept=True), self.__dict__.get("coef")
        if not self.specification.levels:
            return usual
        if coef is not None and coef.size:
            has_intercept = coef.shape[-1] == usual.predictors[0].design.width
        else:
            has_intercept = self.intercept is None or bool(np.any(self.intercept))
        return self.specification.layout(has_intercept)

    @property
    def row_spec(self) -> RegressionRows:
        return self.specification.row_spec

    def response_for(self, is_partly_known: bool) -> Response:
        return self.specification.response(is_partly_known)

    def with_levels(self, levels: Levels) -> Self:
        specification = self.specification.with_levels(levels)
        model = self._replace(**self._structure_of(specification))
        if specification.states == self.specification.states or self.intercept is None:
            return model
        return model.with_values(
            {"intercept": np.repeat(self.intercept, len(model.layout.predictors), -1)}
        )

    @property
    def full_name(self) -> str:
        return f"{self.specification.family.full_name} regression of {self.target}"

    def state_sets(self) -> list[Sequence[Hashable]]:
        return [*self.specification.levels.values(), *self.specification.family.state_sets()]

    @staticmethod
    def _labels_in(layout: Layout, name: str) -> tuple[Hashable, ...]:
        return next((each.design.labels for each in layout.predictors if each.coef == name), ())

    def parameter_labels(self, name: str) -> tuple[Hashable, ...]:
        return self._labels_in(self.layout, name) or (self.specification.states or ())[1:]

    def entry_labels(self, name: str, value: Floats) -> list[str]:
        if not (states := self.specification.states) or name != "coef":
            return super().entry_labels(name, value)
        return [
            f"coef[{state}, {label}]"
            for state in states[1:]
            for label in self.parameter_labels(name)
        ]

    def fixed_settings(self) -> dict[str, object]:
        """Those that an ordinary regression lacks are left out."""
        settings = {name: self.__dict__[name] for name in STRUCTURE}
        return {n: v for n, v in settings.items() if n in ALWAYS_SHOWN or v not in (None, {})}

    def structure(self) -> dict[str, object]:
        """An interaction is a list, since in a file a tuple is the name of one column."""

        def saved(terms: Sequence[tuple[Hashable, ...]]) -> tuple[object, ...]:
            return tuple(list(term) if len(term) > 1 else term[0] for term in terms)

        structure = self.fixed_settings() | {"on": saved(self.specification.terms)}
        varying = {name: saved(terms) for name, terms in self.specification.varying.items()}
        return structure | ({"varying": varying} if varying else {})

    @classmethod
    def from_structure(cls, structure: Mapping[str, Any]) -> Self:
        def loaded(terms: Sequence[object]) -> list[object]:
            return [term if isinstance(term, list) else [term] for term in terms]

        varying = {name: loaded(terms) for name, terms in structure.get("varying", {}).items()}
        return cls(**{**structure, "on": loaded(structure["on"]), "varying": varying})

    def identity(self) -> tuple[object, ...]:
        return tuple(
            frozenset(each.items()) if isinstance(each, dict) else each
            for each in super().identity()
        )

    def __repr__(self) -> str:
        settings, values = self.fixed_settings(), self.set_values()
        family = self.specification.family
        if not self.batch_shape:  # the constructor takes the family's own parameters inside it
            own = {name: values.pop(name) for name in list(values) if name in family.domains}
            settings["family"] = family.with_values(own)
        shown = {
            name: short(value) for name, value in (settings | values).items() if value is not None
        }
        if levels := self.specification.levels:
            each = (f"{name!r}: {shortened(own)}" for name, own in levels.items())
            shown["levels"] = f"{{{', '.join(each)}}}"
        return f"{self.model_name}({', '.join(f'{name}={text}' for name, text in shown.items())})"

    def statistic_name(self) -> str:
        own = self.specification
        on = tuple(term[0] if len(term) == 1 else list(term) for term in own.terms)
        others = [
            repr(value) for name, value in self.fixed_settings().items() if name in SHOWN_IF_SET
        ]
        parts = [repr(own.family), repr(own.target), str(on), own.link, repr(own.offset), *others]
        return f"Regression({', '.join(parts)})"

    def special_options(self) -> frozenset[str]:
        has_sd = self.specification.linking.law == RowLaw.NORMAL_ROWS and "sd" in self.domains
        return frozenset({"ddof"} if has_sd else ())

    # A linear regression, whose statistics hold for all parameters

    def as_sufficient(self) -> Self | None:
        own = self.specification
        is_linear = (
            own.linking.law == RowLaw.NORMAL_ROWS and own.link == "identity" and not own.varying
        )
        has_factors = own.levels or any(map(is_declared_factor, own.row_spec.inputs))
        return self if is_linear and not has_factors else None

    @property
    def is_plain(self) -> bool:
        """Whether its terms and its target are columns of numbers, and it has nothing else."""
        return self.column_names == (*self.on, self.target) and not self.levels

    def summarise(self, block: Block) -> Summary:
        if self.as_sufficient() is None or self.is_partly_known(block.data):
            return self.expand(block)
        if factors := self._unlisted(block.data):
            raise DataError(
                f"Column {factors[0]!r} holds labels. A regression on factors has no statistics, "
                "and reads its rows more than once."
            )
        return LeastSquares.of(Reading(self.row_spec, block.data), self.layout, block)

    def expansion_of(self, summary: Summary) -> Expansion:
        is_linear = self.as_sufficient() is not None
        if isinstance(summary, LeastSquares) and not is_linear:
            return summary.of_saved_scoring(
                self.specification.linking.dispersion, self.coefficients()
            )
        expansion = self._as_expansion(summary)
        # Censored rows have no deviance, and their likelihood is no quadratic.
        is_exact = is_linear and (
            isinstance(summary, LeastSquares) or expansion.totals[..., DEVIANCE].any()
        )
        return linear_about(expansion, self.coefficients()) if is_exact else expansion

    @staticmethod
    def _as_expansion(summary: Summary) -> Expansion:
        expansion = summary.of_linear_model() if isinstance(summary, LeastSquares) else summary
        assert isinstance(expansion, Expansion)
        return expansion

    def estimate(self, summary: Summary, options: Options) -> Solution:
        if self.as_sufficient() is None:
            return super().estimate(summary, options)
        expansion = self._as_expansion(summary)
        # Any sd will do while the others are found.
        held = self.with_values({"sd": np.exp(expansion.at[..., -1])})
        found = held.stepped(expansion, tuple(n for n in options.free if n != "sd"), is_whole=True)
        before, after = (
            each.totals[..., DEVIANCE] for each in (expansion, linear_about(expansion, found))
        )
        squares = np.where(after > 1e-14 * before, 2 * after, np.nan)
        found[..., -1] += np.log(squares / summary.n * options.inflation(summary.n)) / 2
        return Solution(self.layout.values(found, options.free))

    def why_no_mle(self, summary: Summary, options: Options) -> str:
        is_free = self.layout.mask_of([name for name in options.free if name != "sd"])
        information = self._as_expansion(summary).apart_from(is_free).flattened().information
        information = information.restricted(is_free)
        if information.inverse().pivot[0] > 1e-14:
            return "the columns predict the target exactly. Hold the dispersion fixed"
        sizes = np.sqrt(information.whole_diagonal()[0])
        blame = null_direction(information) * np.where(sizes > 0, sizes, 1)
        return why_collinear(self.layout, np.arange(len(blame)), blame)
