"""Finds what T and log h do between the nodes of a grid: windows, spikes and steps.

A rule's own estimate of its error is blind to whatever lies wholly between two nodes. So T is also
evaluated at many other points, the probes, and compared with the polynomial through the nodes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.families.derived.custom.panels import CHEBYSHEV_NODES, NODES, TO_SERIES
from expfam.families.derived.custom.quadrature import Grid
from expfam.families.ragged import ragged_range

PROBES = 2**13  # over the panels that matter
MORE_PROBES = 2**17  # once they have found something, since there may be more of its kind
MOST_PROBES = 2**20  # for a column of T that has yet to show that it is not a constant
RUN = 64  # probes in a run, which is a stretch of one panel
_RUNS_AT_ONCE = 128  # few enough for the cache
_NEGLIGIBLE = 1e-9  # a difference from the polynomial, against the size of the column

_LAST_COEFFICIENTS = TO_SERIES[-8:]
_BARYCENTRIC = (-1.0) ** np.arange(NODES) * np.where(np.abs(CHEBYSHEV_NODES) == 1, 0.5, 1)
# Off centre by an irrational share, so that a probe is no node and keeps no step with a period.
_PLACES = (np.arange(RUN) + np.sqrt(2) - 1) / RUN


def _columns(t: Floats, base: Floats) -> Floats:
    """T, log h where it is finite, and whether it is: all that makes the density."""
    finite = np.isfinite(base)
    return np.concatenate([t, np.where(finite, base, 0)[..., None], finite[..., None]], axis=-1)


class _Polynomials:
    """The polynomials through the columns at the nodes of some panels."""

    def __init__(self, grid: Grid) -> None:
        self.form, self.low = grid.form, grid.low[:, None]
        self.width = grid.high[:, None] - self.low
        self.nodes = (grid.x - self.low) / self.width
        columns = _columns(grid.t, grid.base)
        # A last column of ones gives the denominator of the barycentric formula.
        terms = np.concatenate([columns, np.ones((len(columns), NODES, 1))], axis=-1)
        self.terms = _BARYCENTRIC[:, None] * terms
        # Rounding moves the nodes from Chebyshev's. The formula still interpolates, but errs by a
        # part of the column's change over one step of the rounding.
        step = 1 if grid.form.support.whole else np.spacing(np.abs(grid.x[:, :1]))
        least, greatest = columns.min(axis=1), columns.max(axis=1)
        size = np.maximum(greatest, -least)
        self.negligible = _NEGLIGIBLE * size + 4 * step / self.width * (greatest - least)
        self.roughness = np.abs(_LAST_COEFFICIENTS @ columns).sum(axis=1)

    def miss(self, panels: Ints, x: Floats, allowed: Floats) -> Bools:
        """Where a column is further from its polynomial than the panel is allowed.

        `x` has a row for each of `panels`.
        """
        places = (x - self.low[panels]) / self.width[panels]
        kernel = places[:, :, None] - self.nodes[panels, None]
        sums = np.reciprocal(kernel, out=kernel) @ self.terms[panels]
        differences = np.abs(_columns(*self.form.at(x)) - sums[..., :-1] / sums[..., -1:])
        misses: Bools = np.logical_or.reduce(differences > allowed[panels, None], axis=-1)
        return misses


def unforeseen(grid: Grid, x: Floats) -> Floats:
    """Those x at which the grid's nodes do not tell what T and log h are."""
    panels = grid.panel_of(x)
    between = grid.interpolated()[panels]
    between &= (grid.low[panels] < x) & (x < grid.high[panels])
    if not between.any():
        return x[:0]
    used, owners = np.unique(panels[between], return_inverse=True)
    polynomials, x = _Polynomials(grid.only(used)), x[between, None]
    return x[polynomials.miss(owners, x, polynomials.negligible)]


def hidden_features(grid: Grid, shares: Floats, n_probes: int = PROBES) -> Floats:
    """A point in each feature that the nodes give no sign of. `shares` divides the probes."""
    probed = grid.interpolated() & (shares > 0)
    if not probed.any():
        return np.empty(0)
    panels, shares = grid.only(probed), shares[probed]
    polynomials = _Polynomials(panels)
    # Roughness that the nodes do show is left to refinement, which knows whether it matters.
    allowed = polynomials.negligible + 30 * polynomials.roughness
    found = _probe(panels, shares * n_probes, partial(polynomials.miss, allowed=allowed))
    if len(found) or not (constant := constant_columns(grid)).any():
        return found
    # A column that has yet to vary most likely has a narrow window, and is quick to test.
    level = grid.t[np.isfinite(grid.base)][0]

    def varies(owners: Ints, x: Floats) -> Bools:
        t, base = grid.form.at(x)
        differs: Bools = (t[..., constant] != level[constant]).any(axis=-1)
        return differs & np.isfinite(base)

    return _probe(panels, shares * MOST_PROBES, varies)


def constant_columns(grid: Grid) -> Bools:
    """Which columns of T are the same at every node."""
    t = np.ascontiguousarray(grid.t[np.isfinite(grid.base)].T)
    constant: Bools = (t == t[:, :1]).all(axis=1)
    return constant


def _probe(grid: Grid, counts: Floats, test: Callable[[Ints, Floats], Bools]) -> Floats:
    """Where test(panels, x) comes true, among about this many even probes in each panel."""
    n_runs = np.ceil(counts / RUN).astype(np.intp)
    owners, within = ragged_range(n_runs)
    found, widths = [np.empty(0)], grid.high - grid.low
    for first in range(0, len(owners), _RUNS_AT_ONCE):
        runs = slice(first, first + _RUNS_AT_ONCE)
        panels = owners[runs]
        places = (within[runs, None] + _PLACES) / n_runs[panels, None]
        x = grid.low[panels, None] + widths[panels, None] * places
        x = np.floor(x) if grid.form.support.whole else x
        hits = test(panels, x)
        hits[:, 1:] &= ~hits[:, :-1]  # one point is enough for each feature
        found.append(x[hits])
    return np.concatenate(found)


def steps_within(grid: Grid, chosen: Bools) -> Floats:
    """The numbers on both sides of a step in each of the chosen panels that has one.

    Halving the panel would come to the same, in 50 rounds over the whole grid.
    """
    x, columns = grid.x[chosen], _columns(grid.t[chosen], grid.base[chosen])
    found, even = [np.empty(0)], np.linspace(0, 1, NODES)
    for _ in range(14):
        changes = np.abs(np.diff(columns, axis=1))
        # A step is a gap between two points that holds nearly all of a column's change.
        dominance = (changes / (changes.sum(axis=1, keepdims=True) + 1e-300)).max(axis=-1)
        rows = np.flatnonzero(dominance.max(axis=1) > 0.9)
        gaps = dominance.argmax(axis=1)[rows]
        before, after = x[rows, gaps], x[rows, gaps + 1]
        closed = np.nextafter(before, np.inf) >= after
        found += [before[closed], after[closed]]
        if closed.all():
            break
        before, after = before[~closed, None], after[~closed, None]
        x = np.where(even < 1, before + (after - before) * even, after)
        columns = _columns(*grid.form.at(x))
    return np.concatenate(found)
