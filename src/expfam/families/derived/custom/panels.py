"""How each kind of support is cut into panels, and the quadrature rule within a panel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from expfam._types import Bools, Floats
from expfam.families.derived.custom.points import Points
from expfam.families.ragged import ragged_range
from expfam.families.supports import Interval

NODES = 33  # in a panel
FAR = 1e100  # the panels reach this far out, and this near to a bound at 0
MAX_TERMS = 2**19  # of a sum over integers that are taken one by one
SMOOTH_LENGTH = 4096  # from which Chebyshev's nodes round to distinct whole numbers
CHEBYSHEV_NODES = -np.cos(np.pi * np.arange(NODES) / (NODES - 1))
TO_SERIES = np.linalg.inv(chebyshev.chebvander(CHEBYSHEV_NODES, NODES - 1))  # from values at those
_DEGREES = np.arange(NODES)
# Of each Chebyshev polynomial, from -1 to 1.
_INTEGRALS = np.where(_DEGREES % 2, 0, 2 / np.where(_DEGREES == 1, 1, 1 - _DEGREES**2))


class Focus(NamedTuple):
    """Where the panels are shortest to begin with."""

    centre: float
    scale: float


class Panels(NamedTuple):
    """The edges of each panel."""

    low: Floats
    high: Floats


class Nodes(NamedTuple):
    """A row of nodes for each panel, with their weights under two rules."""

    x: Floats
    fine: Floats
    coarse: Floats  # it uses every second node, and its answer shows the error


class Rule(ABC):
    """The way to sum or to integrate over one support."""

    continuous = False  # whether the total is an integral
    least_scale = 0.0  # of a focus

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def default_focus(self) -> Focus:
        """For when there are no data to give one."""
        if np.isfinite(self.high - self.low):
            return Focus(self.low / 2 + self.high / 2, (self.high - self.low) / 8)
        bound, inwards = (self.low, 1) if self.low > -np.inf else (self.high, -1)
        if np.isinf(bound):
            return Focus(0.0, 1.0)
        scale = max(1.0, abs(bound) * 1e-3)
        return Focus(bound + inwards * scale, scale)

    @abstractmethod
    def first_panels(self, focus: Focus) -> Panels:
        """In ascending order, up to very near the ends of the support."""

    @abstractmethod
    def nodes(self, panels: Panels) -> Nodes:
        """The nodes and the weights of each panel."""

    @abstractmethod
    def divisible(self, panels: Panels) -> Bools:
        """Which panels are long enough to halve."""

    @abstractmethod
    def interpolated(self, panels: Panels) -> Bools:
        """Which panels have room between their nodes, where a polynomial stands in for T."""

    @abstractmethod
    def summed_exactly(self, panels: Panels) -> Bools:
        """Which panels have a node at each of their values."""

    @abstractmethod
    def halved(self, panels: Panels) -> Panels:
        """The pieces of divisible panels, in any order."""

    def summable(self, panels: Panels) -> Bools:
        """Which panels are not summed exactly, but could be."""
        return np.zeros(len(panels.low), bool)

    def term_by_term(self, panels: Panels) -> Panels:
        """Pieces of summable panels that are summed exactly."""
        return panels

    @abstractmethod
    def cut(self, panels: Panels, points: Floats) -> Panels:
        """These panels, in ascending order, with an edge at each point that lies inside one."""


def rule_for(support: Interval | Points) -> Rule:
    """The rule that suits a support."""
    if isinstance(support, Points):
        return PointRule(support.values)
    kind = IntegerRule if support.whole else RealRule
    return kind(support.low, support.high)


class RealRule(Rule):
    """Clenshaw-Curtis quadrature."""

    continuous = True

    def first_panels(self, focus: Focus) -> Panels:
        centre, scale = focus
        pieces = [_ladder(centre, scale, max(FAR, 1e10 * abs(centre), 1e10 * scale))]
        ends = [-np.inf, np.inf]
        for end, bound in enumerate((self.low, self.high)):
            if np.isfinite(bound):
                approach = _approach(bound, centre)
                pieces.append(approach)
                ends[end] = approach[0]
        edges = np.unique(np.concatenate(pieces))
        edges = edges[(edges >= ends[0]) & (edges <= ends[1])]
        return Panels(edges[:-1], edges[1:])

    def nodes(self, panels: Panels) -> Nodes:
        return _clenshaw_curtis(panels)

    def divisible(self, panels: Panels) -> Bools:
        return _holds_floats(panels, 4)

    def interpolated(self, panels: Panels) -> Bools:
        return _holds_floats(panels, SMOOTH_LENGTH)

    def summed_exactly(self, panels: Panels) -> Bools:
        return np.zeros(len(panels.low), bool)

    def halved(self, panels: Panels) -> Panels:
        return _halves(panels)

    def cut(self, panels: Panels, points: Floats) -> Panels:
        return _with_edges(panels, points)


class IntegerRule(Rule):
    """A panel holds the whole numbers from its low edge up to, and without, its high one.

    A short panel is summed term by term, and a long one from the polynomial through some terms.
    """

    least_scale = 0.5

    def first_panels(self, focus: Focus) -> Panels:
        centre, scale = focus
        start, stop = self.low, self.high + 1
        pieces = [np.round(_ladder(centre, max(scale, 8), FAR))]
        pieces += [_ladder(bound, 32, 256) for bound in (start, stop) if np.isfinite(bound)]
        edges = np.unique(np.clip(np.concatenate(pieces), start, stop))
        low, high = edges[:-1], edges[1:]
        near = np.maximum(centre - low, high - centre) <= min(16 * scale, MAX_TERMS / 4)
        return _shortened(Panels(low, high), near | (self.high - self.low <= MAX_TERMS))

    def nodes(self, panels: Panels) -> Nodes:
        low, high = panels
        lengths = high - low
        x = low[:, None] + np.minimum(_DEGREES, lengths[:, None] - 1)
        fine = (lengths[:, None] > _DEGREES).astype(np.float64)
        coarse = fine.copy()

        long = lengths >= SMOOTH_LENGTH
        length = lengths[long, None]
        steps = np.round((length - 1) * (1 + CHEBYSHEV_NODES) / 2)
        # Euler and Maclaurin: a sum is the integral, less a 24th of the rise in the slope.
        sums = length / 2 * _INTEGRALS - np.where(_DEGREES % 2, 0, _DEGREES**2 / (6 * length))
        x[long] = low[long, None] + steps
        fine[long], coarse[long] = _both_weights((2 * steps + 1) / length - 1, sums)

        # A length in between is left only past 2**53, where floats skip whole numbers.
        if (vast := (lengths > NODES) & ~long).any():
            x[vast], fine[vast], coarse[vast] = _clenshaw_curtis(Panels(low[vast], high[vast]))
        return Nodes(x, fine, coarse)

    def divisible(self, panels: Panels) -> Bools:
        return ~self.summed_exactly(panels) & _holds_floats(panels, 4)

    def interpolated(self, panels: Panels) -> Bools:
        return ~self.summed_exactly(panels) & _holds_floats(panels, SMOOTH_LENGTH)

    def summed_exactly(self, panels: Panels) -> Bools:
        return panels.high - panels.low <= NODES

    def halved(self, panels: Panels) -> Panels:
        low, high = _halves(panels)
        return _shortened(Panels(np.floor(low), np.floor(high)))

    def summable(self, panels: Panels) -> Bools:
        return ~self.summed_exactly(panels) & _has_every_integer(panels)

    def term_by_term(self, panels: Panels) -> Panels:
        return _shortened(panels, True)

    def cut(self, panels: Panels, points: Floats) -> Panels:
        # The number at a point gets a panel of its own, so that either side may differ from it.
        edges = np.concatenate([np.floor(points), np.floor(points) + 1])
        return _shortened(_with_edges(panels, edges))


class PointRule(Rule):
    """A panel holds the points from its low edge to its high one, and each point is a node."""

    def __init__(self, values: Floats) -> None:
        super().__init__(float(values[0]), float(values[-1]))
        self.values = values

    def first_panels(self, focus: Focus) -> Panels:
        lasts = np.append(self.values[NODES - 1 : -1 : NODES], self.high)
        return Panels(self.values[::NODES], lasts)

    def nodes(self, panels: Panels) -> Nodes:
        places = np.searchsorted(self.values, panels.low)[:, None] + _DEGREES
        weights = (places < len(self.values)).astype(np.float64)
        return Nodes(self.values[np.minimum(places, len(self.values) - 1)], weights, weights)

    def divisible(self, panels: Panels) -> Bools:
        return ~self.summed_exactly(panels)

    def interpolated(self, panels: Panels) -> Bools:
        return ~self.summed_exactly(panels)

    def summed_exactly(self, panels: Panels) -> Bools:
        return np.ones(len(panels.low), bool)

    def halved(self, panels: Panels) -> Panels:
        return panels

    def cut(self, panels: Panels, points: Floats) -> Panels:
        return panels


# Weights


def _weights(nodes: Floats, totals: Floats) -> Floats:
    """The weights at nodes in [-1, 1] that give these totals of the Chebyshev polynomials."""
    n = nodes.shape[-1]
    basis = chebyshev.chebvander(nodes, n - 1).swapaxes(-1, -2)
    return np.asarray(np.linalg.solve(basis, totals[..., :n, None])[..., 0], np.float64)


def _both_weights(nodes: Floats, totals: Floats) -> tuple[Floats, Floats]:
    """Those of all the nodes, and those of every second one."""
    fine = _weights(nodes, totals)
    coarse = np.zeros_like(fine)
    coarse[..., ::2] = _weights(nodes[..., ::2], totals)
    return fine, coarse


_FINE, _COARSE = _both_weights(CHEBYSHEV_NODES, _INTEGRALS)


def _clenshaw_curtis(panels: Panels) -> Nodes:
    low, high = panels.low[:, None], panels.high[:, None]
    half = (high - low) / 2
    x = np.clip(low + half * (1 + CHEBYSHEV_NODES), low, high)
    return Nodes(x, half * _FINE, half * _COARSE)


# Edges


def _ladder(centre: float, nearest: float, furthest: float) -> Floats:
    """Edges on both sides of a centre, at distances that double at first and then grow faster."""
    doubling = nearest * 2.0 ** np.arange(8)
    n_steps = max(0, int((np.log(furthest) - np.log(doubling[-1])) / np.log(8)) + 1)
    faster = np.exp(np.log(doubling[-1]) + np.log(8) * np.arange(1, n_steps + 1))
    distances = np.concatenate([doubling, faster])
    return np.concatenate([centre - distances[::-1], [centre], centre + distances])


def _approach(bound: float, centre: float) -> Floats:
    """Edges from very near a bound towards the centre, at distances that grow geometrically."""
    span = abs(centre - bound)
    # Any closer in, rounding would blur the distance.
    nearest = max(span / FAR, min(abs(bound) * 2.0**-30, span * 1e-7), 64 * np.spacing(abs(bound)))
    n_edges = max(int(np.log(span / nearest) / np.log(8)) + 2, 2)
    edges: Floats = bound + np.sign(centre - bound) * np.geomspace(nearest, span, n_edges)[:-1]
    return edges


def _holds_floats(panels: Panels, count: int) -> Bools:
    """Which panels hold more than about this many floats."""
    low, high = panels
    holds: Bools = high - low > count * np.spacing(np.maximum(np.abs(low), np.abs(high)))
    return holds


def _has_every_integer(panels: Panels) -> Bools:
    """Which panels lie where each whole number is a float."""
    exact: Bools = np.maximum(-panels.low, panels.high) <= 2**53
    return exact


def _halves(panels: Panels) -> Panels:
    low, high = panels
    middle = low / 2 + high / 2
    return Panels(np.concatenate([low, middle]), np.concatenate([middle, high]))


def _with_edges(panels: Panels, points: Floats) -> Panels:
    low, high = panels
    owner = np.searchsorted(low, points) - 1
    inside = np.unique(points[(owner >= 0) & (points < high[owner])])
    return Panels(np.sort(np.append(low, inside)), np.sort(np.append(high, inside)))


def _shortened(panels: Panels, chosen: Bools | bool = False) -> Panels:
    """Cut the chosen panels of integers, and those too short for a polynomial, into exact ones."""
    low, high = panels
    by_terms = (chosen | (high - low < SMOOTH_LENGTH)) & _has_every_integer(panels)
    counts = np.where(by_terms, np.ceil((high - low) / NODES), 1).astype(np.intp)
    owner, place = ragged_range(counts)
    starts = low[owner] + NODES * place
    return Panels(starts, np.where(place == counts[owner] - 1, high[owner], starts + NODES))
