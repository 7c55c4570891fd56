"""Refines a grid until it gives one member's total, and if need be its tails, accurately."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from expfam.data.blas import serial_blas
from expfam.errors import DataError
from expfam.families.derived.custom.panels import NODES
from expfam.families.derived.custom.probing import (
    MORE_PROBES,
    PROBES,
    hidden_features,
    steps_within,
)
from expfam.families.derived.custom.quadrature import (
    EPSILON,
    TAIL_SIZE,
    Form,
    Grid,
    Tail,
    Weighed,
    first_grid,
    is_stale,
    not_finite,
    with_tails,
)

TOLERANCE = 1e-13  # of a panel, as a share of the whole
TAIL_TOLERANCE = 1e-11  # of a panel, as a share of what lies beyond it
ACCEPTABLE = 1e-7  # the error of a total that can be refined no further
MAX_PANELS = 40_000
MAX_ROUNDS = 150
TINY = 1e-306  # below it, floats begin to lose digits

HIDDEN = (
    "The rounding of the statistic hides the spread of x. Centre x inside the statistic: use "
    "x - c, with c near the data."
)


@dataclass(frozen=True, eq=False)
class Normalised:
    """One member of the family, on a grid that is fine enough for it."""

    grid: Grid
    eta: np.ndarray
    reference: np.ndarray  # a typical T, so that the exponent stays small
    weighed: Weighed
    errors: np.ndarray  # of each panel, where refinement had to give up

    @property
    def log_partition(self) -> float:
        return float(self.weighed.log_total + self.eta @ self.reference)

    @property
    def node_mass(self) -> np.ndarray:
        return self.weighed.mass[: self.grid.x.size].reshape(-1, NODES)

    def tail_mass(self) -> np.ndarray:
        return self.weighed.mass[self.grid.x.size :].reshape(-1, TAIL_SIZE).sum(axis=1)

    def mass_beyond(self, side: int) -> np.ndarray:
        """For each panel, the mass that lies before it (side -1) or after it (side 1)."""
        tails = zip(self.grid.tails, self.tail_mass(), strict=True)
        outermost = sum(mass for tail, mass in tails if tail.side == side)
        inwards = self.node_mass.sum(axis=1)[::-side]
        return np.cumsum(np.append(outermost, inwards[:-1]))[::-side]

    def log_density(self, x: np.ndarray) -> np.ndarray:
        t, base = self.grid.form.at(x)
        return base + (t - self.reference) @ self.eta - self.weighed.log_total

    def moment_of_x(self, power: int, about: float = 0) -> float:
        endless = [
            tail.side**power * np.inf
            for tail in self.grid.tails
            if tail.endless and tail.decay(self.eta) - power < 1e-9
        ]
        if endless:
            return float(sum(endless))
        mass = self.node_mass
        total = mass[mass > 0] @ (self.grid.x[mass > 0] - about) ** power
        for tail, tail_mass in zip(self.grid.tails, self.tail_mass(), strict=True):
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

    def error_of(self, tail: Tail, mass: float) -> float:
        """What comes of taking this tail for a power law."""
        return float(mass * min(tail.curvature(self.eta) / tail.decay(self.eta) ** 2, 1))

    def total_error(self) -> float:
        """What is left of the total's relative error, which is mostly from rounding."""
        return self.blur() + float(self.grid.mass_errors(self.eta, self.node_mass)[0].sum())

    def tail_error(self) -> float:
        return sum(map(self.error_of, self.grid.tails, self.tail_mass()))

    def checked(self) -> Normalised:
        """Raise ValueError if the total cannot be trusted."""
        if self.blur() > 2e-3:
            raise DataError(HIDDEN)
        for tail, mass in zip(self.grid.tails, self.tail_mass(), strict=True):
            if tail.forced and mass > 1e-9:
                raise ValueError(not_finite(tail.x, "beyond"))
            if self.error_of(tail, mass) > 10 * ACCEPTABLE:
                raise ValueError(no_power_law(tail.x))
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
        errors = np.where(short & jagged, grid.mass_errors(self.eta, self.node_mass)[0], 0)
        return float(grid.low[errors.argmax()]) if errors.sum() > 10 * ACCEPTABLE else None


def no_power_law(edge: float) -> str:
    return (
        f"This needs the tail beyond x = {edge:.12g}, which can be integrated only where it is a "
        "power law, and it is not. Use the log of the distance from the bound, or of x, as the "
        "variable."
    )


def member_at(form: Form, around: tuple[float, float], eta: tuple[float, ...]) -> Normalised | None:
    """The member with this η, or None where there is none."""
    member = _member_at(form, around, eta)
    if member is None:
        return _member_at.__wrapped__(form, around, eta)  # there is no grid to check it by
    if is_stale(member.grid):
        _member_at.cache_clear()
    return _member_at(form, around, eta)


@lru_cache(maxsize=32)
@np.errstate(all="ignore")
def _member_at(
    form: Form, around: tuple[float, float], eta: tuple[float, ...]
) -> Normalised | None:
    if not np.isfinite(eta).all():
        return None
    natural, grid = np.array(eta), first_grid(form, around)
    member = normalise(grid, natural)
    error = np.inf if member is None else member.tail_error()
    for tail in grid.tails:
        if error > 1e-9 and tail.outward < 0 and tail.curvature(natural) > 1e-6:
            # The mass lies so near a bound that the panels must go nearer, as they do from here.
            nearer = normalise(first_grid(form, (tail.x, abs(tail.x - tail.origin))), natural)
            if nearer and nearer.tail_error() < error:
                member, error = nearer, nearer.tail_error()
    return member and member.checked()


@serial_blas
@np.errstate(all="ignore")
def normalise(
    grid: Grid, eta: np.ndarray, *, probe: bool = True, far_tails: bool = False
) -> Normalised | None:
    """None where the integral diverges.

    With `probe`, features between the nodes are searched for. With `far_tails`, the mass beyond
    every point has relative precision, down to where it underflows.
    """
    n_probes = PROBES
    for round_ in range(MAX_ROUNDS + 1):
        heaviest = np.nanargmax(np.append(grid.t @ eta + grid.base + np.log(grid.fine), -np.inf))
        reference = grid.t.reshape(-1, len(eta))[heaviest % grid.x.size]
        found = with_tails(*grid.flat(reference), eta)
        if found is None:
            return None
        member = Normalised(grid, eta, reference, found, np.zeros(len(grid.low)))
        errors, rough = (_rough_for_tails if far_tails else _rough_for_total)(member)
        rough &= grid.divisible()
        if round_ == MAX_ROUNDS or (rough.any() and len(rough) > MAX_PANELS):
            return Normalised(grid, eta, reference, found, np.where(rough, errors, 0))
        if rough.any():
            steps = steps_within(grid, rough) if grid.form.rule.continuous else np.empty(0)
            grid = grid.split(rough)
            grid = grid.cut(steps) if len(steps) else grid
        elif (heavy := grid.worth_summing(found)).any():
            grid = grid.split(heavy, by_terms=True)
        elif probe and len(features := hidden_features(grid, _shares(member, far_tails), n_probes)):
            grid, n_probes = grid.cut(features), MORE_PROBES
        else:
            return member
    return None


def _rough_for_total(member: Normalised) -> tuple[np.ndarray, np.ndarray]:
    """Each panel's error, and whether it is too large."""
    grid, found = member.grid, member.weighed
    errors, rounding = grid.errors(member.eta, member.reference, found)
    peaks = grid.hiding_peaks(member.eta, member.reference, found.log_total)
    return errors, (errors > TOLERANCE + 4 * rounding) | peaks


def _rough_for_tails(member: Normalised) -> tuple[np.ndarray, np.ndarray]:
    """The same, against the smaller of the masses on either side of the panel."""
    grid, mass = member.grid, member.node_mass
    totals = mass.sum(axis=1)
    beyond = np.minimum(member.mass_beyond(-1), member.mass_beyond(1)) + TINY
    errors, rounding = grid.mass_errors(member.eta, mass)
    # A part of a panel has the absolute error of the whole, so the whole must not dwarf the part.
    steep = (totals > 4096 * beyond) & grid.interpolated()
    peaks = grid.hiding_peaks(member.eta, member.reference, member.weighed.log_total, beyond)
    return errors, (errors > TAIL_TOLERANCE * beyond + 4 * rounding) | steep | peaks


def _shares(member: Normalised, far_tails: bool) -> np.ndarray:
    """Of the probes: half by mass, and half evenly, since η can make a remote window heavy."""
    totals = member.node_mass.sum(axis=1)
    if far_tails:
        return (totals > 0) / len(totals)
    grid = member.grid
    lower, upper = np.minimum(np.searchsorted(totals.cumsum(), [0.25, 0.75]), len(totals) - 1)
    start, stop = grid.low[lower], grid.high[upper]
    # Evenly, that is, between the quartiles, and in the log of the distance outside them.
    reach = np.maximum(grid.high, stop) - np.minimum(grid.low, start)
    lengths = np.where(totals > 1e-12, (grid.high - grid.low) / reach, 0)
    return np.where(lengths > 0, totals + lengths / lengths.sum(), 0) / 2
