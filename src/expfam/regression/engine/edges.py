"""Steps that keep every row's mean in its range, under a link that could take it out.

Each such row is a linear bound on the coefficients. The step is the maximum of Newton's quadratic
within the bounds of a few rows, to which the rows that it would take too far are added.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.problem import Problem
from expfam.regression.engine.sums import N_TOTALS, Basis, Depth, predictors_in, tabulated_sums
from expfam.regression.responses.base import SLOPES, Response, new_table

# How far short of the edge a row stays, as a share of the terms of its predictor. The coefficients
# then give a mean in range however their sum is rounded.
MARGIN = 2e-13
MOST_ROUNDS = 50
FEWEST_ADDED = 8  # rows of each group, from a sheet in a round

Solve = Callable[[Floats], Floats]  # the inverse of one group's information, on rows of vectors


class Bounds(NamedTuple):
    """normals @ point ≥ floors, with a row for each bound."""

    groups: Ints
    normals: Floats
    floors: Floats


def _worst_rows(excess: Floats, groups: Ints, most: int) -> Ints:
    """Those of each group that are furthest out. Of rows that are equally so, one will do."""
    rows = np.flatnonzero(excess > 0)
    rows = rows[np.lexsort((-excess[rows], groups[rows]))]
    is_repeat = (np.diff(excess[rows], prepend=0) == 0) & (np.diff(groups[rows], prepend=-1) == 0)
    rows = rows[~is_repeat]
    ranks = np.arange(len(rows)) - np.searchsorted(groups[rows], groups[rows])
    worst: Ints = rows[ranks < most]
    return worst


def _broken_in(
    response: Response, trial: Floats, basis: Basis, margins: Floats, sheet: Sheet
) -> Bounds:
    eta, groups = predictors_in(sheet, trial, basis)[0], sheet.row_groups()
    edges = response.edges(sheet.counted_targets())
    assert edges is not None
    below, above = edges[0] - eta, eta - edges[1]
    excess = np.maximum(below, above) + margins[groups] / 2
    size = sheet.arrangement.size
    rows = _worst_rows(excess, groups, min(max(FEWEST_ADDED, size), 2**20 // size + 1))
    if not len(rows):
        return Bounds(rows, np.zeros((0, size)), np.zeros(0))
    signs = np.where(below[rows] > above[rows], 1.0, -1.0)

    def tabulate(piece: Sheet, eta: Floats) -> Floats:
        table = new_table(len(eta), piece.count)
        table[SLOPES] = 1
        return table

    # A row's columns are the gradient of its predictor.
    apart = replace(sheet.at(rows, np.arange(len(rows) + 1), groups[rows]), weights=None)
    columns = tabulated_sums(apart, trial, basis, tabulate, Depth.GRADIENT_ONLY)[:, N_TOTALS:]
    offsets = 0 if sheet.offset is None else sheet.offset[apart.counted]
    edge = np.where(signs > 0, edges[0][rows], edges[1][rows])
    return Bounds(groups[rows], signs[:, None] * columns, signs * (edge - offsets))


def bounded_step(free_step: Floats, solve: Solve, normals: Floats, least: Floats) -> Floats:
    """The step nearest to Newton's, by the information, for which normals @ step ≥ least.

    That is Lawson and Hanson's least-distance problem, which non-negative least squares solves.
    """
    from scipy import optimize  # slow to import

    pushes = solve(normals)
    products = normals @ pushes.T
    lengths = np.sqrt(np.maximum(np.diag(products), np.finfo(float).tiny))
    deficits = (least - normals @ free_step) / lengths
    if not (np.isfinite(deficits).all() and (scale := deficits.max()) > 0):
        return free_step
    cosines = np.nan_to_num(products / lengths / lengths[:, None])
    sizes, axes = np.linalg.eigh(cosines)
    root = (axes * np.sqrt(np.maximum(sizes, 0))).T[sizes > 1e-14]
    system, wanted = np.vstack([root, deficits / scale]), np.append(np.zeros(len(root)), 1)
    is_pressed = optimize.nnls(system, wanted, maxiter=50 * len(least) + 100)[0] > 0
    # The bounds that it presses on are then met to the last digits.
    step, among = free_step, cosines[np.ix_(is_pressed, is_pressed)]
    for _ in range(3):
        shortfalls = ((least - normals @ step) / lengths)[is_pressed]
        forces = np.linalg.lstsq(among, shortfalls, rcond=1e-15)[0] / lengths[is_pressed]
        step = step + forces @ pushes[is_pressed]
    return step


class Edges:
    """Each group's bounds that have mattered so far."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._known: dict[int, tuple[Floats, Floats]] = {}
        # For a predictor that falls to 0 in every row.
        self._least_sizes = np.zeros(len(problem.held))

    def _slack(self, group: int, point: Floats) -> Floats:
        normals, floors = self._known[group]
        return normals @ point - floors

    def _step(self, group: int, point: Floats, step: Floats, solve: Solve, margin: float) -> Floats:
        least = margin - self._slack(group, point)
        return bounded_step(step, solve, self._known[group][0], least)

    def _add(self, group: int, trial: Floats, normals: Floats, floors: Floats) -> None:
        if group in self._known:
            nearest = np.argsort(self._slack(group, trial))[: 4 * len(trial) + 32]
            before = self._known[group]
            normals = np.vstack([before[0][nearest], normals])
            floors = np.append(before[1][nearest], floors)
        self._known[group] = normals, floors

    def within(
        self,
        point: Floats,
        free_steps: Floats,
        solver_of: Callable[[int], Solve],
        sizes: Floats,
        active: Bools,
    ) -> Floats:
        """The active groups' steps, kept in range. `sizes` are those of their predictors' terms."""
        self._least_sizes = np.where(
            self._least_sizes > 0, self._least_sizes, 1e-3 * sizes * active
        )
        problem, steps = self._problem, free_steps.copy()
        margins = MARGIN * np.maximum(sizes, self._least_sizes)
        stale = [group for group in np.flatnonzero(active).tolist() if group in self._known]
        for round_number in range(MOST_ROUNDS):
            before = steps.copy()
            for g in stale:
                steps[g] = self._step(g, point[g], free_steps[g], solver_of(g), margins[g])
            if round_number and np.array_equal(steps, before):
                break
            trial = point + steps
            work = partial(_broken_in, problem.response, trial, problem.basis, margins)
            found = problem.passes.collect(work, active)
            groups, normals, floors = map(np.concatenate, zip(*found, strict=True))
            stale = np.unique(groups).tolist()
            if not stale:
                break
            order = np.argsort(groups, kind="stable")
            ends = np.searchsorted(groups[order], stale[1:])
            for g, own in zip(stale, np.split(order, ends), strict=True):
                self._add(g, trial[g], normals[own], floors[own])
            active = np.isin(np.arange(len(active)), stale)
        return steps

    def are_reached(self, point: Floats, sizes: Floats) -> Bools:
        """The groups in which some row is at its edge."""
        reached, sizes = np.zeros(len(point), bool), np.maximum(sizes, self._least_sizes)
        for group in self._known:
            reached[group] = self._slack(group, point[group]).min() < 1e3 * MARGIN * sizes[group]
        return reached
