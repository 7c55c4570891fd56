"""All of a regression but the values of its parameters: checked once, and shared by its copies."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from expfam.core.array_domains import RealMatrix, RealVector
from expfam.core.domains import Domain, Real
from expfam.core.linking import Linking, RowLaw
from expfam.core.parameters import listed
from expfam.core.protocols import Ordered
from expfam.data.support import COUNTS, Support
from expfam.families.base import BaseFamily
from expfam.families.discrete.categorical import Categorical, checked_states
from expfam.families.discrete.trials import WithTrials
from expfam.families.univariate import Univariate
from expfam.regression.design.expressions import Variable, columns_of, is_declared_factor, name_of
from expfam.regression.design.formulas import Term
from expfam.regression.design.layout import Layout, Predictor
from expfam.regression.design.rows import RegressionRows
from expfam.regression.design.terms import Design, Levels, checked_terms, variables_in
from expfam.regression.links import LOGIT, Link, links_of
from expfam.regression.responses.base import Response
from expfam.regression.responses.of_family import FamilyResponse
from expfam.regression.responses.softmax import Softmax


def linking_of(family: Any) -> Linking:
    """The parameters by which a regression knows the user's family, if it can take that."""
    if isinstance(family, Categorical):
        return Linking({"probs": family.domains["probs"]}, RowLaw.SOFTMAX_ROWS)
    if isinstance(family, type):
        raise TypeError(f"Regression needs a family and not its class: write {family.__name__}()")
    if not (isinstance(family, Univariate) and isinstance(family, BaseFamily)):
        raise TypeError(
            f"Regression needs a family of single values, such as Poisson(), not {family!r}"
        )
    linking = family.as_linked()
    if vectors := [name for name, domain in linking.domains.items() if domain.ndim]:
        raise TypeError(
            f"Regression needs parameters that are single numbers, but {family.model_name} has "
            f"{listed(vectors)}. For a mixture, make its components the regressions."
        )
    bounds = [name for name in family.support_bounds() if name in family.free_parameters()]
    if bounds or not linking.domains:
        raise ValueError(
            f"A regression cannot move a bound of the support: give {family.model_name} a value "
            f"for {listed(family.support_bounds())}, and leave it some other parameter"
        )
    return linking


@dataclass(frozen=True, eq=False)
class Specification:
    """`family` has no values but its bounds."""

    family: Ordered
    link: str
    target: Variable
    terms: tuple[Term, ...]
    varying: Mapping[str, tuple[Term, ...]]
    offset: Variable
    exposure: Hashable
    levels: Levels
    _layouts: dict[bool, Layout] = field(default_factory=dict, init=False, repr=False)
    _responses: dict[bool, FamilyResponse] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)

    @classmethod
    def checked(
        cls,
        family: Any,
        link: Any,
        target: Any,
        terms: tuple[Term, ...],
        varying: Any,
        offset: Any,
        exposure: Any,
        levels: Any,
    ) -> Specification:
        """From the constructor's arguments."""
        linking, name = linking_of(family), family.model_name
        for option, column in (("target", target), ("offset", offset), ("exposure", exposure)):
            if not isinstance(column, Hashable) or (column is None and option == "target"):
                raise TypeError(
                    f"{option} must be the name of a column, not a {type(column).__name__}. Put "
                    "its values in the frame that is passed to fit."
                )
        if not isinstance(varying, Mapping) or not isinstance(levels, Mapping):
            raise TypeError("varying= and levels= must be dicts")
        others = list(linking.domains)[1:]
        if unknown := [each for each in varying if each not in others]:
            can = f"only {listed(others)} can" if others else "no other parameter can"
            raise ValueError(
                f"The {linking.linked} of {name} follows `on`, and {can} be varying, "
                f"not {unknown[0]!r}"
            )
        bounds = family.support_bounds()
        given = [each for each in family.set_values() if each not in bounds]
        if taken := [each for each in given if each not in others or each in varying]:
            raise ValueError(f"The columns set the family's {listed(taken)}: leave it out")
        links = [each.name for each in _links(linking)]
        if (link := links[0] if link is None else link) not in links:
            raise ValueError(f"The links of {name} are {tuple(links)}, not {link!r}")
        self = cls(
            family.with_values(dict.fromkeys(given)).labelled_as(None, None),
            link,
            target,
            terms,
            {each: checked_terms(varying[each], "varying=") for each in others if each in varying},
            offset,
            exposure,
            {column: checked_states(own) for column, own in levels.items()},
        )
        self._check_columns()
        return self

    def _check_columns(self) -> None:
        spec, target = self.row_spec, self.target
        if len(columns_of(target)) > 1 or is_declared_factor(target):
            raise ValueError(f"The target must be one column, or a function of one, not {target}")
        if spec.of_target.has_labels and spec.target != target:
            raise ValueError(f"A target of labels must be a column, not {target}")
        beside = [*spec.inputs, self.offset, self.exposure, spec.trials]
        if any(spec.target in columns_of(variable) for variable in beside):
            raise ValueError(
                f"The target and the columns must be distinct, but {spec.target!r} is both"
            )
        known = {name for each in spec.inputs for name in (name_of(each), *columns_of(each))}
        if unknown := [name for name in self.levels if name not in known]:
            raise ValueError(f"levels= names {unknown[0]!r}, which is none of the model's columns")
        if few := [name for name, own in self.levels.items() if len(own) < 2]:
            raise ValueError(f"The factor {few[0]!r} needs two levels or more")
        if spec.of_target.has_labels and not (self.offset is self.exposure is None):
            raise ValueError("A regression of labels takes no offset and no exposure")
        # Under cloglog it multiplies a hazard, and a LogNormal's identity link is one of logs.
        if self.exposure is not None and self.link not in ("log", "cloglog"):
            form = self.family.as_form() if self.linking.law is None else None
            if form is None or not (form.in_logs and self.link == "identity"):
                raise ValueError(
                    f"An exposure multiplies, so it needs the log link, not {self.link}. To add a "
                    "column to the predictor, name it as offset=."
                )

    def with_levels(self, levels: Levels) -> Specification:
        """A copy that has those of its own variables too."""
        family, names = self.family, set(map(name_of, self.row_spec.inputs))
        if isinstance(family, Categorical) and family.states is None and self.target in levels:
            family = family.with_states(levels[self.target])
        found = {name: own for name, own in levels.items() if name in names}
        return replace(self, family=family, levels={**found, **self.levels})

    # What follows from it

    @cached_property
    def linking(self) -> Linking:
        """The family's parameters, as the regression knows them."""
        return linking_of(self.family)

    @cached_property
    def first_link(self) -> Link:
        """That of the parameter that follows the terms."""
        return next(each for each in _links(self.linking) if each.name == self.link)

    @property
    def states(self) -> tuple[Hashable, ...] | None:
        """Of a target of labels, which are () until they are known. None for any other."""
        return (self.family.states or ()) if isinstance(self.family, Categorical) else None

    @property
    def limits(self) -> Support:
        """Of the target, in any row."""
        has_own_trials = isinstance(self.family, WithTrials) and self.family.trials_column
        return COUNTS if has_own_trials else self.family.limits

    @cached_property
    def row_spec(self) -> RegressionRows:
        """What a row is."""
        family, (target, *_) = self.family, columns_of(self.target)
        inputs = variables_in(term for own in (self.terms, *self.varying.values()) for term in own)
        trials = family.trials_column if isinstance(family, WithTrials) else None
        beside = [each for each in (self.offset, self.exposure, trials) if each is not None]
        columns = (name for each in (*inputs, target, *beside) for name in columns_of(each))
        return RegressionRows(
            columns=tuple(dict.fromkeys(columns)),
            target=target,
            measure=f"{family.row_spec.measure} of {self.target!r} given other columns",
            inputs=tuple(inputs),
            response=self.target,
            family_name=family.full_name,
            family_code=repr(family),
            of_target=family.row_spec,
            limits=self.limits,
            levels=self.levels,
            offset=self.offset,
            exposure=self.exposure,
            trials=trials,
            fixed_trials=family.trials if isinstance(family, WithTrials) and not trials else 1,
        )

    @cached_property
    def domains(self) -> dict[str, Domain]:
        """Of the regression's parameters."""
        is_softmax = self.states is not None
        domains: dict[str, Domain] = {"intercept": RealVector() if is_softmax else Real()}
        if self.terms:
            domains["coef"] = RealMatrix() if is_softmax else RealVector()
        for name, domain in list(self.linking.domains.items())[1:]:
            if name not in self.varying:
                domains[name] = domain
                continue
            domains[f"{name}.intercept"] = Real()
            if self.varying[name]:
                domains[f"{name}.coef"] = RealVector()
        return domains

    def layout(self, has_intercept: bool) -> Layout:
        """Without an intercept, the first factor has a coefficient for every level."""
        if has_intercept not in self._layouts:
            self._layouts[has_intercept] = Layout(self._predictors(has_intercept))
        return self._layouts[has_intercept]

    def _predictors(self, has_intercept: bool) -> list[Predictor]:
        (_, domain), *others = self.linking.domains.items()
        design = Design(self.terms, self.levels, has_intercept)
        first = Predictor(
            self.first_link, domain, design, "intercept", "coef" if self.terms else None
        )
        if self.states is not None:
            return [replace(first, is_one_of_many=True)] * max(len(self.states) - 1, 1)
        predictors = [first]
        for name, domain in others:
            terms, link = self.varying.get(name), links_of(domain)[0]
            design = Design(terms or (), self.levels)
            if terms is None:
                predictors.append(Predictor(link, domain, design, name, None, is_constant=True))
            else:
                own = Predictor(link, domain, design, "intercept", "coef" if terms else None)
                predictors.append(own.prefixed(name))
        return predictors

    def response(self, is_partly_known: bool) -> Response:
        """The target's likelihood."""
        if self.states is not None:
            return Softmax(len(self.states))
        return self.family_response(is_partly_known)

    def family_response(self, is_partly_known: bool) -> FamilyResponse:
        """The same, for a target of numbers."""
        if is_partly_known not in self._responses:
            predictors = self.layout(has_intercept=True).predictors
            self._responses[is_partly_known] = FamilyResponse(
                self.family, self.linking, predictors, self.limits, is_partly_known
            )
        return self._responses[is_partly_known]


def _links(linking: Linking) -> list[Link]:
    if linking.law == RowLaw.SOFTMAX_ROWS:
        return [LOGIT]
    return links_of(linking.domains[linking.linked])
