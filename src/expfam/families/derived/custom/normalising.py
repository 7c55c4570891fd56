"""Refines a grid until it gives one member's total, and if need be its tails, accurately."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from expfam._types import Bools, Floats
from expfam.data.blas import serial_blas
from expfam.errors import DataError
from expfam.families.derived.custom.form import Form, not_finite
from expfam.families.derived.custom.panels import NODES, Focus
from expfam.families.derived.custom.probing import (
    MORE_PROBES,
    PROBES,
    hidden_features,
    steps_within,
)
from expfam.families.derived.custom.quadrature import EPSILON, Grid, first_grid, is_stale
from expfam.families.derived.custom.weighing import TAIL_SIZE, Tail, Weighed

TOLERANCE = 1e-13  # of a panel, as a share of the whole
TAIL_TOLERANCE = 1e-11  # of a panel, as a share of what lies beyond it
ACCEPTABLE = 1e-7  # the error of a total that can be refined no further
MAX_BLUR = 2e-3  # the rounding error of η·T
MAX_PANELS = 40_000
MAX_ROUNDS = 150
TINY = 1e-306  # below it, floats begin to lose digits

SPREAD_IS_HIDDEN = (
    "The rounding of the statistic hides the spread of x. Centre x inside the statistic: use "
    "x - c, with c near the data."
)


@dataclass(frozen=True, eq=False)
class Normalised:
    """One member of the family, on a grid that is fine enough for it."""

    grid: Grid
    eta: Floats
    reference: Floats  # a typical T, so that the exponent stays small
    weighed: Weighed
    errors: Floats  # of each panel, where refinement had to give up

    @property
    def log_partition(self) -> float:
        """A(η)."""
        return float(self.weighed.log_total + self.eta @ self.reference)

    @property
    def node_mass(self) -> Floats:
        """The probability of each node, with a row for each panel."""
        return self.weighed.mass[: self.grid.x.size].reshape(-1, NODES)

    def panel_mass(self) -> Floats:
        """That of each panel."""
        mass: Floats = self.node_mass.sum(axis=1)
        return mass

    def tails_with_mass(self) -> list[tuple[Tail, float]]:
        """Each of the grid's tails, and its probability."""
        masses = self.weighed.mass[self.grid.x.size :].reshape(-1, TAIL_SIZE).sum(axis=1)
        return list(zip(self.grid.tails, masses, strict=True))

    def mass_beyond(self, side: int) -> Floats:
        """For each panel, the mass that lies before it (side -1) or after it (side 1)."""
        outermost = sum(mass for tail, mass in self.tails_with_mass() if tail.side == side)
        inwards = self.panel_mass()[::-side]
        return np.cumsum(np.append(outermost, inwards[:-1]))[::-side]

    def log_density(self, x: Floats) -> Floats:
        """For x in the support. It is NaN where T or log h is undefined."""
        t, base = self.grid.form.at(x)
        return base + (t - self.reference) @ self.eta - self.weighed.log_total

    def moment_of_x(self, power: int, about: float = 0) -> float:
        """E (x - about)**power, which may be infinite."""
        divergent = [
            tail.side**power * np.inf
            for tail in self.grid.tails
            if tail.endless and tail.decay(self.eta) - power < 1e-9
        ]
        if divergent:
            return float(sum(divergent))
        mass = self.node_mass
        total = mass[mass > 0] @ (self.grid.x[mass > 0] - about) ** power
        for tail, tail_mass in self.tails_with_mass():
            if tail_mass > 0:
                # Along an endless tail, the power of x falls more slowly than the mass.
                decay = tail.decay(self.eta)
                stretch = decay / (decay - power) if tail.endless else 1
                total += tail_mass * (tail.x - about) ** power * stretch
        return float(total)

    def blur(self) -> float:
        """The rounding error of η·T where the mass is."""
        mass = self.node_mass
        return float(EPSILON * (mass[mass > 0] @ np.abs(self.grid.t[mass > 0])) @ np.abs(self.eta))

    def _error_of(self, tail: Tail, mass: float) -> float:
        """What comes of taking this tail for a power law."""
        return float(mass * min(tail.curvature(self.eta) / tail.decay(self.eta) ** 2, 1))

    def total_error(self) -> float:
        """What is left of the total's relative error, which is mostly from rounding."""
        errors = self.grid.mass_errors(self.eta, self.node_mass)
        return self.blur() + float(errors.estimated.sum())

    def tail_error(self) -> float:
        """What comes of taking both tails for power laws."""
        return sum(self._error_of(tail, mass) for tail, mass in self.tails_with_mass())

    def checked(self) -> Normalised:
        """Raise ValueError if the total cannot be trusted."""
        if self.blur() > MAX_BLUR:
            raise DataError(SPREAD_IS_HIDDEN)
        for tail, mass in self.tails_with_mass():
            if tail.forced and mass > 1e-9:
                raise not_finite(tail.x, "beyond")
            if self._error_of(tail, mass) > 10 * ACCEPTABLE:
                raise no_power_law(tail.x)
        if self.errors.sum() > ACCEPTABLE:
            raise ValueError(
                f"The integral over the support is accurate only to {self.errors.sum():.1g}: the "
                "density is too rough. Narrow the support, or smooth the statistic."
            )
        if (pole := self._pole()) is not None:
            raise ValueError(
                f"The density piles up at x = {pole:.6g}, more narrowly than float64 resolves. "
                "Make that point a bound of the support, or shift x so that it is 0."
            )
        return self

    def _pole(self) -> float | None:
        """A point at which the mass depends on which floats there happen to be."""
        grid = self.grid
        # Refinement stops about here, since it cannot tell an error from the rounding of x.
        short = grid.high - grid.low < 2**14 * np.spacing(np.abs(grid.low))
        if not grid.form.rule.continuous or not short.any():
            return None
        heights = self.node_mass / grid.fine
        jagged = np.abs(np.diff(heights)).max(axis=1) > heights.max(axis=1) / 4
        errors = np.where(short & jagged, grid.mass_errors(self.eta, self.node_mass).estimated, 0)
        return float(grid.low[errors.argmax()]) if errors.sum() > 10 * ACCEPTABLE else None


def no_power_law(edge: float) -> ValueError:
    """The error for an answer that rests on what lies beyond the panels."""
    return ValueError(
        f"This needs the tail beyond x = {edge:.12g}, which can be integrated only where it is a "
        "power law, and it is not. Use the log of the distance from the bound, or of x, as the "
        "variable."
    )


def rough_tail(x: float) -> ValueError:
    """The error for a tail that refinement had to give up on."""
    return ValueError(
        f"The density is too rough to integrate its tail beyond x = {x:.6g}. "
        "Narrow the support, or smooth the statistic."
    )


def member_at(form: Form, focus: Focus, eta: tuple[float, ...]) -> Normalised | None:
    """The member with this η, or None where there is none. It is cached."""
    member = _cached_member(form, focus, eta)
    if member is None:
        return _new_member(form, focus, eta)  # there is no grid to check the cache by
    if is_stale(member.grid):
        _cached_member.cache_clear()
    return _cached_member(form, focus, eta)


@np.errstate(all="ignore")
def _new_member(form: Form, focus: Focus, eta: tuple[float, ...]) -> Normalised | None:
    if not np.isfinite(eta).all():
        return None
    natural, grid = np.array(eta), first_grid(form, focus)
    member = normalise(grid, natural)
    error = np.inf if member is None else member.tail_error()
    for tail in grid.tails:
        if error > 1e-9 and tail.outward < 0 and tail.curvature(natural) > 1e-6:
            # The mass lies so near a bound that the panels must go nearer, as they do from here.
            nearer = normalise(first_grid(form, Focus(tail.x, abs(tail.x - tail.origin))), natural)
            if nearer and nearer.tail_error() < error:
                member, error = nearer, nearer.tail_error()
    return None if member is None else member.checked()


_cached_member = lru_cache(maxsize=32)(_new_member)


@serial_blas
@np.errstate(all="ignore")
def normalise(
    grid: Grid, eta: Floats, *, probe: bool = True, far_tails: bool = False
) -> Normalised | None:
    """The member on a refinement of this grid, or None where the integral diverges.

    With `probe`, features between the nodes are searched for. With `far_tails`, the mass beyond
    every point has relative precision, down to where it underflows.
    """
    find_rough = _rough_for_tails if far_tails else _rough_for_total
    n_rounds, n_probes = 0, PROBES
    while member := _on_grid(grid, eta):
        errors, rough = find_rough(member)
        rough &= grid.divisible()
        if is_exhausted(n_rounds, rough):
            return replace(member, errors=np.where(rough, errors, 0))
        n_rounds += 1
        if finer := refined(grid, rough, member.panel_mass()):
            grid = finer
            continue
        if not probe:
            return member
        features = hidden_features(grid, _probe_shares(member, far_tails), n_probes)
        if not len(features):
            return member
        grid, n_probes = grid.cut(features), MORE_PROBES
    return None


def is_exhausted(n_rounds: int, rough: Bools) -> bool:
    """Whether refinement must give up."""
    return n_rounds == MAX_ROUNDS or (len(rough) > MAX_PANELS and bool(rough.any()))


def refined(grid: Grid, rough: Bools, panel_mass: Floats) -> Grid | None:
    """With the rough panels halved, or else heavy ones summed exactly; None if there are none."""
    if rough.any():
        steps = steps_within(grid, rough) if grid.form.rule.continuous else np.empty(0)
        grid = grid.halved(rough)
        return grid.cut(steps) if len(steps) else grid
    heavy = grid.worth_summing(panel_mass)
    return grid.term_by_term(heavy) if heavy.any() else None


def _on_grid(grid: Grid, eta: Floats) -> Normalised | None:
    """The member on the grid as it is, with T measured from that of the heaviest node."""
    # The last entry is for a grid on which every log mass is NaN.
    log_mass = np.append(grid.t @ eta + grid.base + np.log(grid.fine), -np.inf)
    reference = grid.t.reshape(-1, len(eta))[np.nanargmax(log_mass) % grid.x.size]
    weighed = grid.integrand(reference).weighed(eta)
    if weighed is None:
        return None
    return Normalised(grid, eta, reference, weighed, np.zeros(len(grid.low)))


def _rough_for_total(member: Normalised) -> tuple[Floats, Bools]:
    """Each panel's error, and whether it is too large."""
    grid = member.grid
    errors = grid.errors(member.eta, member.reference, member.weighed)
    peaks = grid.hiding_peaks(member.eta, member.reference, member.weighed.log_total)
    return errors.estimated, errors.exceed(TOLERANCE) | peaks


def _rough_for_tails(member: Normalised) -> tuple[Floats, Bools]:
    """The same, against the smaller of the masses on either side of the panel."""
    grid = member.grid
    beyond = np.minimum(member.mass_beyond(-1), member.mass_beyond(1)) + TINY
    errors = grid.mass_errors(member.eta, member.node_mass)
    # A part of a panel has the absolute error of the whole, so the whole must not dwarf the part.
    steep = (member.panel_mass() > 4096 * beyond) & grid.interpolated()
    log_totals = member.weighed.log_total + np.log(beyond)
    peaks = grid.hiding_peaks(member.eta, member.reference, log_totals)
    return errors.estimated, errors.exceed(TAIL_TOLERANCE * beyond) | steep | peaks


def _probe_shares(member: Normalised, far_tails: bool) -> Floats:
    """For each panel: half by mass, and half evenly, since η can make a remote window heavy."""
    grid, mass = member.grid, member.panel_mass()
    if far_tails:
        return np.where(mass > 0, 1 / len(mass), 0)
    lower, upper = np.minimum(np.searchsorted(mass.cumsum(), [0.25, 0.75]), len(mass) - 1)
    start, stop = grid.low[lower], grid.high[upper]
    # Evenly, that is, between the quartiles, and in the log of the distance outside them.
    reach = np.maximum(grid.high, stop) - np.minimum(grid.low, start)
    lengths = np.where(mass > 1e-12, (grid.high - grid.low) / reach, 0)
    return np.where(lengths > 0, (mass + lengths / lengths.sum()) / 2, 0)
