"""A family's members along a smooth map from a few parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np

from expfam._types import Values
from expfam.core.chart import Chart
from expfam.core.composite import Composite
from expfam.core.domains import Between, correlation_of
from expfam.core.options import Options, Solution
from expfam.core.parameters import frozen, listed
from expfam.core.protocols import Sufficient, solve_each_group
from expfam.core.stats import Fault
from expfam.core.surfaces import surface
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.errors import NoMLEError
from expfam.families.base import BaseFamily
from expfam.families.derived.custom.natural import UnseenColumn
from expfam.families.derived.members import blank_of, conformed, parts_of
from expfam.families.natural import ExponentialFamily
from expfam.families.univariate import Univariate
from expfam.results.history import Walk
from expfam.solvers.base import Minimum
from expfam.solvers.newton import Newton
from expfam.solvers.objective import Differenced
from expfam.summaries.base import Summary

_SCAN = np.concatenate([sign * np.geomspace(0.03, 30, 16) for sign in (-1, 1)])
_OUTSIDE = (ValueError, ArithmeticError)  # from a map that has left its family
_SHARED = ("_event_ndim", "_reads_labels", "_measure", "_cells", "_reads_in_place", "_period")


class Curved(Univariate, BaseFamily, Sufficient):
    """The members of a family along a smooth map from a few parameters.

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

    function: Callable[..., Any]
    _given: Values
    _start: Values
    _first: Any  # the member whose statistics stand for those of every other
    _family: Any  # the same with nothing set but the bounds of its support

    def __init__(
        self, function: Callable[..., Any], start: Mapping[str, Any],
        bounds: Mapping[str, tuple[float | None, float | None]] | None = None, **fixed: Any,
    ) -> None:  # fmt: skip
        if not isinstance(start, Mapping) or not start:
            raise ValueError(f"start must map each parameter's name to a value, not {start!r}")
        bounds = bounds or {}
        if unknown := [name for name in (*bounds, *fixed) if name not in start]:
            raise ValueError(f"start does not name {listed(unknown)}")
        domains, first = {}, {}
        for name, value in start.items():
            low, high = bounds.get(name) or (None, None)
            domain = domains[name] = Between(
                -np.inf if low is None else low, np.inf if high is None else high, np.ndim(value)
            )
            first[name] = frozen(domain.checked(f"The start of {name}", value))
            if np.any(domain.on_boundary(first[name])):
                raise ValueError(f"The start of {name} must lie strictly within its bounds")
        member = function(**first)
        if not isinstance(member, BaseFamily) or member.free_parameters() or member.batch_shape:
            raise TypeError(f"The function must give one family with all set, not {member!r}")
        if member.as_sufficient() is None:
            raise TypeError(f"Curved needs a family with sufficient statistics, not {member!r}")
        given = {
            name: None if fixed.get(name) is None else frozen(domain.checked(name, fixed[name]))
            for name, domain in domains.items()
        }
        # A parameter that is held may set what no free one could, such as a number of trials.
        held = {n: v for n, v in given.items() if v is not None and v.shape == first[n].shape}
        if held:
            with suppress(*_OUTSIDE):
                member = function(**first | held)
        member = _plain(member)
        vars(self).update(
            function=function,
            domains=domains,
            _start=first,
            _given=given,
            _first=member,
            _family=blank_of(member),
            column_names=member.column_names,
            _sealed=True,
        )
        self._check_together()
        # The fit checks every member that it visits. This only makes the usual mistake show early.
        for name in self.free_parameters():
            nudged = domains[name].moved(first[name], np.array(1e-3), 1)
            self._conforming_member(first | held | {name: nudged})

    # Parameters

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_given", ()):
            raise AttributeError(f"Curved has no attribute {name!r}")
        return self._given[name]

    def parameter_values(self) -> Values:
        return self._given

    def with_values(self, values: Mapping[str, Any]) -> Self:
        given = self._given | {name: frozen(value) for name, value in values.items()}
        return self._replace(_given=given, _cached=None)

    def members_at(self, index: Any) -> Self:
        part = super().members_at(index)
        if not self.free_parameters():
            vars(part)["_cached"] = self.member.broadcast_to(self.batch_shape).members_at(index)
        return part

    def parameter_labels(self, name: str) -> None:
        return None

    def step_unit(self, name: str) -> Any:
        size = np.maximum(np.abs(self._given[name]), np.abs(self._start[name]))
        return np.where(size > 0, size, 1)

    def identity(self) -> tuple[Any, ...]:
        return self.function, super().identity()

    @property
    def member(self) -> Any:
        """The model that the function gives at these parameters."""
        self.require_set("member")
        member = self._checked_member()
        # Where there is none, the function's own error says why.
        member = self._member_at(self._given) if member is None else member
        return (
            member.labelled_as(self.batch_groups, self.declared_axes)
            if self.batch_shape
            else member
        )

    def _checked_member(self) -> Any:
        """None where the map has left its family."""
        if vars(self).get("_cached") is None:
            batch = self.batch_shape
            member = self._members(batch) if batch else self._conforming_member(self._given)
            vars(self)["_cached"] = member
        return vars(self)["_cached"]

    def _member_at(self, values: Values) -> BaseFamily:
        member = self.function(**values)
        if not isinstance(member, BaseFamily) or member.free_parameters():
            raise TypeError(f"The function gave {member!r}, not a whole {self._family!r}")
        return _plain(member)

    def _conforming_member(self, values: Values) -> BaseFamily | None:
        """None outside the map's domain; a ValueError if the statistics do not hold for it."""
        try:
            member = self._member_at(values)
        except UnseenColumn:
            raise
        except _OUTSIDE:
            return None
        return self._named(conformed(member, self._first, self._family))

    def _named(self, member: BaseFamily) -> BaseFamily:
        return member.with_columns(self.column_names) if self.column_names else member

    def _members(self, batch: tuple[int, ...]) -> BaseFamily:
        """The function need not be vectorised. Where it fails, the member holds NaN."""
        first = self._named(conformed(self._first, self._first, self._family))
        given = self.broadcast_to(batch)._given
        values = {
            k: np.full(batch + np.shape(v), np.nan) for k, v in first.parameter_values().items()
        }
        for index in np.ndindex(batch):
            member = self._conforming_member({name: value[index] for name, value in given.items()})
            for name, value in member.parameter_values().items() if member else ():
                values[name][index] = value
        return first.with_values(values)

    # Distribution

    @property
    def row_spec(self) -> Any:
        return replace(
            self._family.row_spec, width=self._first.row_spec.width, columns=self.column_names
        )

    def stack_key(self) -> None:
        return None

    def _univariate(self) -> Any:
        if self.row_spec.ndim:
            raise TypeError(f"{type(self._family).__name__} has no cdf, sf or ppf")
        return self.member

    def log_density(self, x: Any) -> Any:
        return self.member.log_density(x)

    def logpdf_rows(self, data: Data) -> Any:
        return self.member.logpdf_rows(data)

    def tail_rows(self, data: Data, upper: bool) -> Any:
        return self._univariate().tail_rows(data, upper)

    def quantile_rows(self, data: Data, upper: bool) -> Any:
        return self._univariate().quantile_rows(data, upper)

    def unwound(self, x: Any) -> Any:
        return self.member.unwound(x)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self.member.draw(rng, size)

    def _mean(self) -> Any:
        return self.member.mean

    def _var(self) -> Any:
        return self.member.var

    def _scipy(self) -> tuple[str, Values]:
        return self.member._scipy()

    def to_scipy(self) -> Any:
        return self.member.to_scipy()

    # Fitting

    def statistic_name(self) -> str:
        return str(self._family.statistic_name())

    def summarise(self, block: Block) -> Summary:
        return self._family.summarise(block)

    def first_fault(self, block: Block) -> Fault | None:
        return self._family.first_fault(block)

    def adopt(self, summary: Any) -> tuple[Self, Any]:
        family, summary = self._family.adopt(summary)
        return (self._replace(_family=family) if self.free_parameters() else self), summary

    def lacks_structure(self) -> bool:
        return bool(self.free_parameters() and self._family.lacks_structure())

    def contradiction(self, summary: Any) -> tuple[Any, str] | None:
        return self._family.contradiction(summary)

    def mean_log_likelihood(self, summary: Any) -> Any:
        member = self._checked_member()
        return -np.inf if member is None else member.log_likelihood(summary) / summary.n

    @serial_blas
    def estimate(self, summary: Any, options: Options) -> Values:
        if options.method == "moments":
            raise ValueError("Curved is fitted by maximum likelihood only")
        return solve_each_group(self, summary, options, self._start, Curved._maximise)

    def _maximise(self, summary: Any, options: Options) -> Values:
        first = self._start if options.start is None else options.start.parameter_values()
        best = self.with_values({name: first[name] for name in options.free})
        if not options.max_steps:
            return Solution(best.parameter_values())
        if not np.isfinite(best.mean_log_likelihood(summary)):
            raise ValueError(f"The data are impossible at the start, {best!r}")
        chart, found = best._climb(summary, options.free)
        # The likelihood along a curve may have several peaks.
        for _ in range(5 if options.start is None else 0):
            best = chart.model_at(found.x)
            climbs = [
                rival._climb(summary, options.free) for rival in best._rivals(summary, options)
            ]
            higher = min(climbs, key=lambda climb: climb[1].value, default=None)
            if higher is None or higher[1].value > found.value - 1e-10:
                break
            chart, found = higher
        reached = chart.model_at(found.x)
        n = float(summary.n)
        history = Walk(chart, found, n, found.n_iter, float(reached.log_likelihood(summary)))
        best = reached._onto_bounds(summary, options.free)
        best._check_finite(summary, options.free)
        return Solution(
            dict(best.parameter_values()),
            found.n_iter,
            found.status if best is reached else "converged",
            history,
        )

    def _climb(self, summary: Any, free: tuple[str, ...]) -> tuple[Chart, Minimum]:
        chart = Chart(self, free)
        zero, objective = np.zeros(chart.size), surface(chart, summary)
        if not chart.size:
            return chart, Minimum(zero[None], np.array([objective.value(zero)]), "converged")
        return chart, Newton().run(objective, zero)

    def _rivals(self, summary: Any, options: Options) -> list[Self]:
        """The other peaks that show along each coordinate."""
        chart = Chart(self, options.free)
        value, rivals = surface(chart, summary).value, []
        steps = np.sort([0, *_SCAN, *(_SCAN / 30 - 1)])
        for axis in np.eye(chart.size):
            values = np.array([np.inf, *(value(step * axis) for step in steps), np.inf])
            peaks = (values[1:-1] < values[:-2] - 1e-9) & (values[1:-1] < values[2:]) & (steps != 0)
            highest = np.argsort(values[1:-1][peaks])[:3]
            rivals += [chart.model_at(step * axis) for step in steps[peaks][highest]]
        return rivals

    def _onto_bounds(self, summary: Any, free: tuple[str, ...]) -> Self:
        """Steps only ever approach a bound, so try each bound itself."""
        best = self
        for name in free:
            domain: Any = self.domains[name]
            for index in np.ndindex(np.shape(self._given[name])):
                for bound in filter(np.isfinite, (domain.low, domain.high)):
                    value = np.array(best._given[name])
                    value[index] = bound
                    rival, level = (
                        best.with_values({name: value}),
                        best.mean_log_likelihood(summary),
                    )
                    if rival.mean_log_likelihood(summary) >= level - 1e-14 * max(1, abs(level)):
                        if best._given[name][index] == domain.low < bound:
                            self._refuse([name])
                        best = rival
        return best

    def _check_finite(self, summary: Any, free: tuple[str, ...]) -> None:
        """At a finite maximum the likelihood falls every way, at a rate that float64 resolves."""
        chart = Chart(self, free)
        objective, zero, axes = surface(chart, summary), np.zeros(chart.size), np.eye(chart.size)
        level = objective.evaluate(zero)[0]
        level += 1e-14 * max(1, abs(level))

        def unfallen(step: np.ndarray) -> bool:
            return max(objective.value(step), objective.value(30 * step)) <= level

        faults = np.array([unfallen(0.1 * axis) or unfallen(-0.1 * axis) for axis in axes])
        if level < -300 or (objective.steps(zero) < 1e-15).any():
            faults = np.abs(chart.position(self.with_values(self._start)))
            faults = faults == faults.max()
        elif chart.size > 1 and not faults.any():
            hessian = objective.hessian(zero)
            sizes, directions = np.linalg.eigh(
                np.nan_to_num(correlation_of(np.abs(hessian)) * np.sign(hessian))
            )
            faults = (abs(sizes[0]) < 1e-9) & (np.abs(directions[:, 0]) > 0.01)
        if faults.any():
            moved = chart.values_at(faults * 1.0)
            self._refuse([n for n in free if not np.allclose(moved[n], self._given[n], 1e-9, 0)])

    def _refuse(self, names: list[str]) -> None:
        raise NoMLEError(
            f"Curved has no maximum-likelihood estimate of {listed(names)}: the likelihood is "
            f"level or still rising at {self!r}. Bound that, or hold it fixed."
        )

    def estimate_covariance(self, summary: Any, free: tuple[str, ...]) -> Any:
        """From the Fisher information where the family has a divergence; else the observed one."""
        chart, member = Chart(self, free), self.member
        objective = surface(chart, summary)

        def divergence(theta: np.ndarray) -> float:
            model = chart.model_at(theta)
            other = model and model._checked_member()
            try:
                return np.inf if other is None else float(member.kl(other))
            except _OUTSIDE:
                return np.inf

        zero = np.zeros(chart.size)
        if isinstance(member, ExponentialFamily) and np.isfinite(divergence(zero)):
            objective = Differenced(chart.size, divergence)
        objective.evaluate(zero)
        return chart.covariance(objective.hessian(zero) * summary.n)


def _plain(member: BaseFamily) -> BaseFamily:
    """The member with each Curved in it replaced by its own, since two may differ in their maps."""
    if isinstance(member, Curved):
        return member.member
    if isinstance(member, Composite):
        return member.with_parts([_plain(part) for part in parts_of(member).values()])
    return member
