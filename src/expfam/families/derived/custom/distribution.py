"""A Custom family as a distribution: its density, tails, quantiles and draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Bools, Codes, Floats, Shape
from expfam.core.array_domains import RealVector
from expfam.data.blas import serial_blas
from expfam.data.columns import Data
from expfam.data.labels import distinct
from expfam.data.remedies import remedy_for_value, with_mass_at
from expfam.data.row_spec import RowSpec
from expfam.data.support import Support
from expfam.families.density import Density
from expfam.families.derived.custom.cumulative import (
    log_tail_probability,
    quantile,
    tail_probability,
)
from expfam.families.derived.custom.form import NAME_BREAKS, Form, Terms
from expfam.families.derived.custom.normalising import Normalised, member_at
from expfam.families.derived.custom.panels import Focus
from expfam.families.derived.custom.points import Points
from expfam.families.derived.custom.quadrature import Grid, first_grid
from expfam.summaries.joint import Joint


class CustomDistribution(Density[Joint]):
    """The distribution's side of a `Custom`. Each η has a member, on a grid of its own."""

    natural = RealVector()
    form: Form
    _focus: Focus  # of the grid that each member starts from
    _span: Floats  # orthonormal columns, which span the η that matter

    @property
    def natural_size(self) -> int:
        """The columns of T."""
        return len(self._span)

    def parameter_shapes(self) -> Mapping[str, Shape]:
        return {"natural": (self.natural_size,)}

    @cached_property
    def limits(self) -> Support:
        return self.form.support.limits

    @cached_property
    def row_spec(self) -> RowSpec:
        measure = "density" if self.form.rule.continuous else "mass"
        return RowSpec(measure=measure, block_cells=2**16)

    # Members

    def _member(self, eta: Floats) -> Normalised | None:
        return member_at(self.form, self._focus, tuple(eta))

    def grid_in_use(self) -> Grid:
        """The nodes that this model relies on."""
        is_single = not self.free_parameters() and not self.batch_shape
        member = self._member(self.natural) if is_single else None
        return member.grid if member else first_grid(self.form, self._focus)

    @serial_blas
    def _each(
        self, function: Callable[[Normalised], ArrayLike], eta: Floats, shape: Shape = ()
    ) -> Floats:
        """function(member), which has this shape, for each η; NaN for one outside the domain."""
        rows, codes = distinct_rows(eta)
        values = np.full((len(rows), *shape), np.nan)
        for code, row in enumerate(rows):
            if member := self._member(row):
                values[code] = function(member)
        return values[codes]

    @serial_blas
    @np.errstate(all="ignore")
    def _by_member(
        self, function: Callable[[Normalised, Floats], Floats], values: Floats
    ) -> Floats:
        """function(member, its values), for values that broadcast against the batch."""
        rows, codes = distinct_rows(self.natural)
        values, owners = np.broadcast_arrays(np.asarray(values, np.float64), codes)
        out = np.full(values.shape, np.nan)
        for code, row in enumerate(rows):
            if member := self._member(row):
                out[owners == code] = function(member, values[owners == code])
        return out

    def _require_same_total(self, solved: Normalised) -> None:
        """The model will work a solution's total out again, on a grid of its own."""
        own = self._member(solved.eta)
        if own is not None:
            shift = (own.reference - solved.reference) @ own.eta
            difference = own.weighed.log_total + shift - solved.weighed.log_total
            if abs(difference) < 1e-6 + 10 * (own.total_error() + solved.total_error()):
                return
        raise ValueError(f"The total over the support depends on the grid. {NAME_BREAKS}")

    # The density

    def exponent_at(self, t: Floats, offset: Floats | float = 0) -> Floats:
        """η·T − A at T = t + offset, worked out about a typical T so that little cancels."""

        def constants(member: Normalised) -> Floats:
            return np.append(member.reference, member.weighed.log_total)

        both = self._each(constants, self.natural, (self.natural_size + 1,))
        reference, log_total = both[..., :-1], both[..., -1]
        exponent: Floats = (((t - reference) + offset) * self.natural).sum(axis=-1) - log_total
        return exponent

    def _terms_at(self, x: Floats) -> tuple[Terms, Bools]:
        """T and log h, and whether x is in the support. The user's functions see only such x."""
        inside = self.form.support.contains(x)
        if not np.all(inside):
            nodes = first_grid(self.form).x
            x = np.where(inside, x, nodes[len(nodes) // 2, 0])
        terms = self.form.at(x)
        return terms, inside & (terms.base > -np.inf)

    @property
    def support_text(self) -> str:
        return f"{self.limits.text}, at which the statistic and log_base are finite"

    def remedy_for(self, row: Data) -> str:
        value = row.floats().item()
        support = self.form.support
        if not support.contains(np.array(value)):
            if isinstance(support, Points) and support.low < value < support.high:
                ends = f"{support.low:g}, {support.high:g}"
                return f"For the numbers between its points, write Interval({ends}) or Integers."
            return remedy_for_value(value, self.limits, "Custom(...)")
        return f"Give that value a mass of its own, with {with_mass_at(value, 'Custom(...)')}."

    def screen(self, data: Data) -> tuple[Floats, Bools, Bools]:
        x = data.floats()
        _, inside = self._terms_at(x)
        return x, inside, np.isnan(x)

    def log_density(self, x: Floats) -> Floats:
        """It takes any x: the result is -inf outside the support, and 0 where x is missing."""
        (t, base), inside = self._terms_at(x)
        return np.where(inside, base + self.exponent_at(t), np.where(np.isnan(x), 0.0, -np.inf))

    def broadcast_log_density(self, x: Floats) -> Floats:
        return self.log_density(x)

    def checked_log_density(self, x: Floats) -> Floats:
        return self.log_density(x)

    def logpdf_rows(self, data: Data) -> Floats:
        return self.log_density(data.floats())

    def derivatives(self, x: Floats) -> None:
        return None

    def first_guess(self, x: Floats) -> Mapping[str, ArrayLike]:
        return {}

    def require_normalised(self, near: Floats) -> None:
        """A(η) makes the total 1."""

    # Tails and moments come from the members' own grids, which know the breaks and the features of
    # T that data have shown, and which also serve a list of points.

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        return self._by_member(partial(tail_probability, side=_side(upper)), data.floats())

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return self._by_member(partial(log_tail_probability, side=_side(upper)), x)

    def checked_log_tail(self, x: Floats, upper: bool) -> Floats:
        return self.log_tail(x, upper)

    def quantile(self, p: Floats, upper: bool) -> Floats:
        return self._by_member(partial(quantile, side=_side(upper)), p)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        # The quantile of 0 is a bound, which may be infinite.
        x = self.quantile(np.maximum(rng.random(size), 2.0**-54), upper=False)
        return x.astype(np.int64) if self.limits.whole and np.all(np.abs(x) < 2**62) else x

    def _mean(self) -> Floats:
        return self._each(lambda member: member.moment_of_x(1), self.natural)

    def _var(self) -> Floats:
        def variance(member: Normalised) -> float:
            return member.moment_of_x(2, about=member.moment_of_x(1))

        return self._each(variance, self.natural)


def _side(upper: bool) -> int:
    return 1 if upper else -1


def distinct_rows(vectors: Floats) -> tuple[Floats, Codes]:
    """The distinct vectors along the last axis, and the place of each vector among them."""
    size = vectors.shape[-1]
    rows, codes = distinct(np.ascontiguousarray(vectors).view(f"S{8 * size}").reshape(-1))
    return rows.view(np.float64).reshape(-1, size), codes.reshape(vectors.shape[:-1])
