"""`Curved`, and the kinds that its members make of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Floats, Index, Shape, Values
from expfam.core.chart import Chart
from expfam.core.options import Options, Solution
from expfam.core.parameters import frozen
from expfam.core.protocols import Contradiction, Smooth
from expfam.core.stats import Fault
from expfam.core.surfaces import surface
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.row_spec import RowSpec
from expfam.data.support import Support
from expfam.families.base import BaseFamily
from expfam.families.broadcasting import log_density_by_member
from expfam.families.derived.curved.members import (
    OUTSIDE,
    Bounds,
    Curve,
    OnCurve,
    blank_of,
    conformed,
)
from expfam.families.family import Family
from expfam.families.natural import ExponentialFamily
from expfam.families.univariate import Univariate
from expfam.fitting.smooth.on_summary import maximise_on_summary
from expfam.solvers.objective import Differenced
from expfam.summaries.base import Summary


class Curved(BaseFamily, OnCurve):
    """The members of a family along a smooth map from a few parameters.

    Use it to tie parameters together, to bound them, or to fit others in their place. If the family
    has sufficient statistics, one pass over the data serves, and `fit` looks for the highest of
    several peaks. If its rows are single values, it has `cdf`, `ppf` and the rest.

    Parameters
    ----------
    function : callable
        It takes the parameters by name, and gives a model with every parameter set. The free ones
        may change that model's parameters, but not its support or its statistic.
    start : dict
        Names the parameters, and gives a point at which the function works.
    bounds : dict, optional
        Maps a name to (low, high), with None for no bound.
    **fixed
        A parameter given by keyword is held fixed.

    Examples
    --------
    >>> tied = ef.Curved(lambda mu: ef.Normal(mean=mu, sd=mu), {"mu": 1}, {"mu": (0, None)})
    >>> round(tied.fit([1, 2, 3]).params["mu"], 4)
    1.3805
    """

    def __init__(
        self,
        /,
        function: Callable[..., Any],
        start: Mapping[str, Any],
        bounds: Bounds | None = None,
        **fixed: Any,
    ) -> None:
        curve = self._curve = Curve(function, start, bounds, fixed)
        self._become(_class_for(curve.first))
        self.function, self.domains = function, curve.domains
        # Kept apart from the attributes, which a parameter's name could otherwise hide.
        self._values = {name: value for name, value in curve.fixed.items() if value is not None}
        self._family = blank_of(curve.first)  # with whatever structure the data have shown it
        self.column_names = curve.first.column_names
        self._check_together()
        self._sealed = True
        # The fit checks every member that it visits. This only makes the usual mistake show early.
        for name in self.free_parameters():
            nudged = self.domains[name].moved(curve.start[name], np.array(1e-3), 1)
            curve.conforming_member(curve.origin() | {name: nudged}, self._family)

    # Parameters

    def __getattr__(self, name: str) -> Floats | None:
        if name.startswith("_") or name not in self.domains:
            raise AttributeError(f"Curved has no attribute {name!r}")
        return self._values.get(name)

    def parameter_values(self) -> Values:
        values: Values = dict.fromkeys(self.domains)  # type: ignore[assignment]  # None is free
        return values | self._values

    def with_values(self, values: Mapping[str, Floats | float | None]) -> Self:
        merged = {**self._values, **values}
        return self._replace(_values={n: frozen(v) for n, v in merged.items() if v is not None})

    def members_at(self, index: Index) -> Self:
        part = super().members_at(index)
        if self.free_parameters():
            return part
        # Rows repeat their groups, for each of which the function has been called already.
        member = self.member.broadcast_to(self.batch_shape).members_at(index)
        return part._replace(_checked_member=member)

    def parameter_labels(self, name: str) -> None:
        return None

    def step_unit(self, name: str) -> Floats:
        size = np.maximum(np.abs(self._values[name]), np.abs(self._curve.start[name]))
        return np.where(size > 0, size, 1)

    def identity(self) -> tuple[object, ...]:
        return self.function, super().identity()

    def stack_key(self) -> None:
        return None

    # The member

    @property
    def member(self) -> BaseFamily:
        """The model that the function gives at these parameters.

        Examples
        --------
        >>> ef.Curved(lambda mu: ef.Normal(mean=mu, sd=mu / 2), {"mu": 1}, mu=3).member
        Normal(mean=3.0, sd=1.5)
        """
        self.require_set("member")
        # Where there is none, the function's own error says why.
        member = self._checked_member or self._curve.member_at(self._values)
        if not self.batch_shape:
            return member
        return member.labelled_as(self.batch_groups, self.declared_axes)

    @cached_property
    def _checked_member(self) -> BaseFamily | None:
        """None where the map has left its family. In a batch, such a member holds NaN."""
        curve, batch = self._curve, self.batch_shape
        if not batch:
            member = curve.conforming_member(self._values, self._family)
            return member and self._named(member)
        first = self._named(conformed(curve.first, curve.first, self._family))
        own = self.broadcast_to(batch).parameter_values()
        values = {
            n: np.full(batch + np.shape(v), np.nan) for n, v in first.parameter_values().items()
        }
        # The function need not be vectorised.
        for index in np.ndindex(batch):
            at_index = {name: value[index] for name, value in own.items()}
            if member := curve.conforming_member(at_index, self._family):
                for name, value in member.parameter_values().items():
                    values[name][index] = value
        return first.with_values(values)

    def _named(self, member: BaseFamily) -> BaseFamily:
        return member.with_columns(self.column_names) if self.column_names else member

    @cached_property
    def row_spec(self) -> RowSpec:
        width = self._curve.first.row_spec.width
        return replace(self._family.row_spec, width=width, columns=self.column_names)

    def logpdf_rows(self, data: Data) -> Floats:
        return self.member.logpdf_rows(data)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return cast(Array, self.member.draw(rng, size))  # or columns, which no caller opens

    def _mean(self) -> Floats:
        return self.member.mean

    def _var(self) -> Floats:
        return self.member.var

    def to_scipy(self) -> Any:
        """The member as a frozen scipy.stats object.

        Examples
        --------
        >>> float(ef.Curved(lambda m: ef.Poisson(rate=2 * m), {"m": 1}, m=3).to_scipy().mean())
        6.0
        """
        return self.member.to_scipy()

    def first_fault(self, block: Block) -> Fault | None:
        return self._family.first_fault(block)

    # Fitting. The statistics of the family are its own too.

    def as_sufficient(self) -> Self | None:
        return None if self._family.as_sufficient() is None else self

    def statistic_name(self) -> str:
        return self._family.statistic_name()

    def summarise(self, block: Block) -> Summary:
        summary: Summary = self._family.summarise(block)
        return summary

    def adopt(self, summary: Summary) -> tuple[Self, Summary]:
        family, summary = self._family.adopt(summary)
        return (self._replace(_family=family) if self.free_parameters() else self), summary

    def lacks_structure(self) -> bool:
        return bool(self.free_parameters()) and self._family.lacks_structure()

    def contradiction(self, summary: Summary) -> Contradiction | None:
        return self._family.contradiction(summary)

    def mean_log_likelihood(self, summary: Summary) -> Floats:
        if (member := self._checked_member) is None:
            return np.full_like(summary.n, -np.inf)
        return member.log_likelihood(summary) / summary.n

    def estimate(self, summary: Summary, options: Options) -> Solution:
        if options.method == "moments":
            raise ValueError("Curved is fitted by maximum likelihood only")
        return maximise_on_summary(self, summary, options, self._curve.start)

    def estimate_covariance(self, summary: Summary, free: tuple[str, ...]) -> Floats | None:
        """From the Fisher information where the family has a divergence; else the observed one."""
        chart, member = Chart(self, free), self.member
        objective = surface(chart, summary)

        def divergence(theta: Floats) -> float:
            model = chart.model_at(theta)
            try:
                if model is not None and isinstance(member, ExponentialFamily):
                    other = model.member
                    assert isinstance(other, ExponentialFamily)
                    return float(member.kl(other))
            except OUTSIDE:
                pass
            return np.inf

        zero = np.zeros(chart.size)
        if np.isfinite(divergence(zero)):
            objective = Differenced(chart.size, divergence)
        objective.evaluate(zero)
        return chart.covariance(objective.hessian(zero) * summary.n)


class _WithTails(Curved):
    """Its members are univariate."""

    def _univariate(self) -> Univariate:
        member = self.member
        assert isinstance(member, Univariate)
        return member

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        return self._univariate().tail_rows(data, upper)

    def log_tail_rows(self, data: Data, upper: bool) -> Floats:
        return self._univariate().log_tail_rows(data, upper)

    def quantile_rows(self, data: Data, upper: bool) -> Array:
        return self._univariate().quantile_rows(data, upper)

    @property
    def limits(self) -> Support:
        first = self._curve.first
        assert isinstance(first, Univariate)
        # A bound of the support may move along the curve.
        return first.unset().limits if first.support_bounds() else first.limits

    def parameter_shapes(self) -> Mapping[str, Shape]:
        return {name: np.shape(value) for name, value in self._curve.start.items()}

    def unwound(self, x: Floats) -> Floats:
        return self._univariate().unwound(x)


class UnivariateCurved(_WithTails, Univariate, model_name="Curved"):
    """A curve through a family of single values that has sufficient statistics."""


class SmoothCurved(_WithTails, Family, model_name="Curved"):
    """A curve through a family that is known only by its log density."""

    summarise = Family.summarise
    estimate = Family.estimate
    mean_log_likelihood = Family.mean_log_likelihood

    def _smooth(self, member: BaseFamily) -> Smooth:
        assert isinstance(member, Smooth)
        return member

    def first_guess(self, x: Floats) -> Mapping[str, ArrayLike]:
        return self._curve.start

    def log_density(self, x: Floats) -> Floats:
        if (member := self._checked_member) is None:
            return np.full(np.shape(x), -np.inf)
        return self._smooth(member).broadcast_log_density(x)

    def broadcast_log_density(self, x: Floats) -> Floats:
        return log_density_by_member(self, x) if self.batch_shape else self.log_density(x)

    def require_normalised(self, near: Floats) -> None:
        if (member := self._checked_member) is not None:
            self._smooth(member).require_normalised(near)


def _class_for(member: BaseFamily) -> type[Curved]:
    if member.as_sufficient() is None:
        return SmoothCurved
    return UnivariateCurved if isinstance(member, Univariate) else Curved
