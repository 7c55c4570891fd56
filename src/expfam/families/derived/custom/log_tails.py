"""The logarithm of a tail whose mass is too small for a float.

The grid gets an edge at each x, so that a tail is a sum of whole panels, and that sum is taken in
logarithms. Each panel is refined against the smallest of the wanted tails that holds it. The
density need not fall steadily: it may have steps, holes and further peaks.
"""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.data.logsumexp import logsumexp
from expfam.families.derived.custom.normalising import (
    TAIL_TOLERANCE,
    Normalised,
    is_exhausted,
    no_power_law,
    refined,
    rough_tail,
)
from expfam.families.derived.custom.panels import NODES, SMOOTH_LENGTH
from expfam.families.derived.custom.points import Points
from expfam.families.derived.custom.probing import MORE_PROBES, PROBES, hidden_features
from expfam.families.derived.custom.quadrature import Grid
from expfam.families.derived.custom.weighing import Tail

PANELS_AT_ONCE = 2**13  # roughly, so that memory does not grow with the number of points
LOG_RANGE = 1500  # of all floats, and so the most by which the log of a length can be wrong


class Estimate(NamedTuple):
    """Logs of masses, and their absolute errors."""

    log_mass: Floats
    error: Floats


def log_far_tail(member: Normalised, x: Floats, side: int) -> Floats:
    """log P(X <= x) for side -1 and log P(X > x) for side 1, for x among the support's values."""
    grid, support = member.grid, member.grid.form.support
    if isinstance(support, Points):
        return _among_points(member, support.values, x, side)
    # A tail of integers begins or ends at the edge after x.
    edges, codes = np.unique(np.floor(x) + 1 if support.whole else x, return_inverse=True)
    result = np.empty(len(edges))
    outside = side * (edges - _outer_edge(grid, side)) >= 0
    if outside.any():
        estimate = _beyond_panels(member, edges[outside], side)
        _require_power_law(estimate, grid, side)
        result[outside] = estimate.log_mass
    inside = np.flatnonzero(~outside)
    if len(inside):
        batches = np.cumsum(_panels_needed(edges[inside], support.whole)) // PANELS_AT_ONCE
        for batch in np.split(inside, np.flatnonzero(np.diff(batches)) + 1):
            outwards = batch[::side]
            result[outwards] = _within_panels(member, edges[outwards], side)
    return result[codes]


def _among_points(member: Normalised, values: Floats, x: Floats, side: int) -> Floats:
    log_mass = member.log_density(values)
    from_end: Floats = np.logaddexp.accumulate(log_mass[::-side])[::-side]
    first_above = np.searchsorted(values, x, "right")
    return from_end[first_above if side > 0 else first_above - 1]


def _outer_edge(grid: Grid, side: int) -> float:
    return float(grid.high[-1] if side > 0 else grid.low[0])


def _panels_needed(edges: Floats, whole: bool) -> Floats:
    """About how many each of these ascending edges adds to a grid."""
    if not whole:
        return np.full(len(edges), 8.0)
    gaps: Floats = np.minimum(np.diff(edges, prepend=-np.inf), 2 * SMOOTH_LENGTH)
    return 2 + gaps / NODES


def _within_panels(member: Normalised, edges: Floats, side: int) -> Floats:
    """The log of the mass beyond each of these edges, which are in order outwards."""
    eta, outwards = member.eta, slice(None, None, side)
    remainder = _beyond_panels(member, np.array([_outer_edge(member.grid, side)]), side)
    grid = member.grid.cut(edges)
    grid = grid.only(side * (_inner_edges(grid, side) - edges[0]) >= 0)
    n_probes = PROBES
    for n_rounds in count():
        log_nodes = _log_node_mass(member, grid)
        log_panels = np.append(logsumexp(log_nodes, 1, workers=1)[outwards], remainder.log_mass)
        log_beyond = np.logaddexp.accumulate(log_panels[::-1])[::-1]
        starts = side * _inner_edges(grid, side)
        log_tails: Floats = log_beyond[np.searchsorted(starts[outwards], side * edges)]

        # Each node's share of the smallest tail that holds it.
        owners = np.searchsorted(side * edges, starts, "right") - 1
        shares = np.nan_to_num(np.exp(log_nodes - log_tails[owners, None]))
        errors = grid.mass_errors(eta, shares)
        log_totals = log_tails[owners] + member.weighed.log_total
        peaks = grid.hiding_peaks(eta, member.reference, log_totals)
        rough = (errors.exceed(TAIL_TOLERANCE) | peaks) & grid.divisible()
        if is_exhausted(n_rounds, rough):
            left = np.bincount(owners, np.where(rough, errors.estimated, 0), len(edges))
            if (lost := left > _allowed_error(log_tails)).any():
                raise rough_tail(edges[lost][0])
            break
        panel_shares = shares.sum(axis=1)
        if finer := refined(grid, rough, panel_shares):
            grid = finer
            continue
        matters = panel_shares > 1e-12
        features = hidden_features(grid, matters / max(matters.sum(), 1), n_probes)
        if not len(features):
            break
        grid, n_probes = grid.cut(features), MORE_PROBES
    error = remainder.error * np.exp(remainder.log_mass - log_tails)
    _require_power_law(Estimate(log_tails, error), member.grid, side)
    return log_tails


def _inner_edges(grid: Grid, side: int) -> Floats:
    return grid.low if side > 0 else grid.high


def _log_node_mass(member: Normalised, grid: Grid) -> Floats:
    """The log of the member's probability at each node of another grid."""
    integrand = grid.integrand(member.reference)
    log_mass = integrand.t @ member.eta + integrand.log_weight - member.weighed.log_total
    return np.where(np.isnan(log_mass), -np.inf, log_mass).reshape(grid.x.shape)


def _beyond_panels(member: Normalised, edges: Floats, side: int) -> Estimate:
    """The mass beyond edges that no panel passes, from the power law that fits at each.

    That serves, too, for a density which falls so fast that its own log is nearly the answer.
    """
    tail, whole = member.grid.tail_on(side), member.grid.form.support.whole
    if tail is None:
        return Estimate(np.full(len(edges), -np.inf), np.zeros(len(edges)))
    first = edges - 1 if whole and side < 0 else edges
    # With two points further in, for the rate of decay and its change.
    x = tail.origin + (first - tail.origin) * 2.0 ** (-tail.outward * np.arange(3))[:, None]
    x[0] = first
    x = np.round(x) if whole else x
    log_distance = np.log(np.abs(x - tail.origin))
    heights = member.log_density(x) + log_distance
    decay, inner_decay = np.diff(heights, axis=0) / np.abs(np.diff(log_distance, axis=0))
    error = np.fmin(np.abs(np.log(decay / inner_decay)) * (1 + 1 / decay), LOG_RANGE)
    is_finite = np.isfinite(heights[0])
    log_mass = np.where(is_finite, heights[0] - np.log(np.where(decay > 0, decay, 1)), -np.inf)
    overflows = np.isnan(heights[0])
    log_mass[overflows] = _extrapolated(member, tail, first[overflows])
    return Estimate(log_mass, np.where(is_finite, error, 0))


def _extrapolated(member: Normalised, tail: Tail, x: Floats) -> Floats:
    """Where T overflows: the tail's power law if it has one, and else -inf, as the density is."""
    eta = member.eta
    if tail.curvature(eta) > 1e-6:
        return np.full(len(x), -np.inf)
    height = tail.base + (tail.t - member.reference) @ eta - member.weighed.log_total
    log_mass: Floats = height - np.log(tail.decay(eta)) - tail.decay(eta) * tail.depth(x)
    return log_mass


def _allowed_error(log_mass: Floats) -> Floats:
    return np.maximum(1e-5, 1e-10 * np.abs(log_mass))


def _require_power_law(estimate: Estimate, grid: Grid, side: int) -> None:
    if (estimate.error > _allowed_error(estimate.log_mass)).any():
        raise no_power_law(_outer_edge(grid, side))
