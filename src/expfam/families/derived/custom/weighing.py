"""The total of h(x) exp(η·T(x)) over given nodes, and the probability of each node.

Beyond the nodes, T and log h are taken to be linear in the logarithm of the distance. That makes
the density a power law, which integrates in closed form and shows divergence.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats

UNDERFLOW = -746  # below it, exp gives 0
TAIL_SIZE = 2  # the nodes that stand in for each tail
_TAIL_NODES, _TAIL_WEIGHTS = np.polynomial.laguerre.laggauss(TAIL_SIZE)


class Tail(NamedTuple):
    """What lies beyond the panels. `rise` and `base_rise` are slopes in the log of the distance."""

    x: float  # where it starts
    t: Floats
    base: float  # log h, with the log of the distance
    rise: Floats
    base_rise: float
    side: int  # -1 or 1
    endless: bool
    forced: bool  # whether the panels stop here because T is not finite further on
    origin: float  # what the distance is measured from
    outward: int  # 1 where the distance grows along the tail, and -1 where it shrinks to a bound
    bend: Floats  # the second derivatives of T and, last, of log h, which are taken to be 0

    def decay(self, eta: Floats) -> np.float64:
        """How fast the log of the mass falls with the log of the distance."""
        return -np.float64(self.rise @ eta + self.base_rise)

    def curvature(self, eta: Floats) -> np.float64:
        """How fast the decay changes, which is 0 for a power law."""
        return np.float64(np.abs(self.bend @ np.append(eta, 1)))

    def holds(self, x: Floats) -> Bools:
        """Which x lie in the tail."""
        return self.side * (x - self.x) > 0

    def depth(self, x: Floats) -> Floats:
        """How far x is into the tail, in the log of the distance."""
        depth: Floats = np.abs(np.log(np.abs(x - self.origin)) - np.log(abs(self.x - self.origin)))
        return depth


class Target(NamedTuple):
    """A mean statistic, as a sum of two parts that keeps more digits than one float."""

    centre: Floats
    offset: Floats | float = 0

    def missed_by(self, t: Floats) -> Floats:
        """T less the target."""
        return (t - self.centre) - self.offset


class Weighed(NamedTuple):
    """Each node's probability under one η, with the tails' stand-in nodes last."""

    log_total: float  # of h exp(η·(T - reference))
    mass: Floats
    t: Floats  # less the reference

    def _with_mass(self) -> tuple[Floats, Floats]:
        """The mass and T of the nodes that have any."""
        counted = np.flatnonzero(self.mass > 0)
        return self.mass[counted], self.t.take(counted, axis=0)

    def mean(self) -> Floats:
        """That of T, less the reference."""
        mass, t = self._with_mass()
        return mass @ t

    def moments(self) -> tuple[Floats, Floats]:
        """The same mean, and the covariance of T."""
        mass, t = self._with_mass()
        mean = mass @ t
        root = np.sqrt(mass)[:, None] * (t - mean)
        return mean, root.T @ root


class Integrand(NamedTuple):
    """All that the total depends on apart from η, with a row for each node."""

    t: Floats
    log_weight: Floats  # log h, with the log of the node's weight
    tails: list[Tail]

    def less(self, reference: Floats | float) -> Integrand:
        """The same with T measured from a reference."""
        tails = [tail._replace(t=tail.t - reference) for tail in self.tails]
        return Integrand(self.t - reference, self.log_weight, tails)

    def tilted(self, eta: Floats) -> Integrand:
        """The same with exp(η·T) taken into h."""
        tails = [
            tail._replace(
                base=tail.base + float(tail.t @ eta),
                base_rise=tail.base_rise + float(tail.rise @ eta),
            )
            for tail in self.tails
        ]
        return Integrand(self.t, self.log_weight + self.t @ eta, tails)

    def in_basis(self, basis: Floats) -> Integrand:
        """The same as a function of θ, where η = basis @ θ."""
        tails = [tail._replace(t=tail.t @ basis, rise=tail.rise @ basis) for tail in self.tails]
        return Integrand(self.t @ basis, self.log_weight, tails)

    def weighed(self, eta: Floats) -> Weighed | None:
        """None where the total diverges."""
        rows, log_weights = [self.t], [self.log_weight]
        for tail in self.tails:
            decay = tail.decay(eta)
            if not decay > 1e-12:
                return None
            # Gauss-Laguerre quadrature, in the log of the distance.
            depths = _TAIL_NODES / decay
            rows.append(tail.t + depths[:, None] * tail.rise)
            log_weights.append(
                tail.base + np.log(_TAIL_WEIGHTS / decay) - depths * (tail.rise @ eta)
            )
        t = np.concatenate(rows) if self.tails else self.t
        log_mass = t @ eta + np.concatenate(log_weights)
        heaviest = np.fmax.reduce(log_mass, initial=-np.inf)  # NaN is no mass
        if not np.isfinite(heaviest):
            return None
        # Most nodes of an endless support have no mass, and exp is slow where it underflows.
        counted = np.flatnonzero(log_mass - heaviest > UNDERFLOW)
        shares = np.exp(log_mass[counted] - heaviest)
        total, mass = shares.sum(), np.zeros(len(t))
        mass[counted] = shares / total
        return Weighed(float(heaviest + np.log(total)), mass, t)
