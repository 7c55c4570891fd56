"""Which of two optima is the better. The likelihood alone would prefer a spike."""

from __future__ import annotations

from math import isfinite, sqrt
from typing import Generic
from weakref import WeakKeyDictionary

import numpy as np

from expfam.core.components import Gaussian, leaves_of
from expfam.latent.problem import HiddenProblem
from expfam.solvers.em import E, M, Run
from expfam.solvers.race import Rank

COLLAPSE_HANDICAP = 0.25  # nats for each of all the rows
TRIVIAL = 10**9  # defects of an optimum whose hidden states make no difference


class Ranking(Generic[M, E]):
    """Of runs of a problem whose rows stand for `n_rows`.

    A collapsed component is credited only with the likelihood that it would have if it were as
    wide as the data, and its optimum must then win by far. So a spike within a cluster loses to a
    regular optimum, and equal values that lie apart from the rest keep their component. One with
    barely enough rows is credited as if it were as wide as the other components. An optimum that
    is trivial, or has more parts held back for other reasons, is worse whatever its likelihood.
    """

    trivial = -np.inf  # the objective at or below which an optimum is that

    def __init__(self, problem: HiddenProblem[M, E], n_rows: float) -> None:
        self.problem, self.n_rows = problem, n_rows
        self._known: WeakKeyDictionary[Run[M, E], tuple[int, Rank]] = WeakKeyDictionary()
        blank = problem.settings.blank
        first, width = blank.named_parts[0], len(problem.settings.floors.least)
        is_joint = isinstance(first, Gaussian) and blank.covariance == "full"
        self._joint_columns = width if is_joint else 1
        self._size = width * (self._joint_columns + 3) / 2  # about a component's parameters
        self._spread = [
            j
            for j, component in enumerate(blank.components)
            if blank.covariance != "tied"
            and component.row_spec.measure != "mass"
            and any(leaf.free_parameters() for leaf in leaves_of(component))
        ]

    @property
    def noise(self) -> float:
        """The nats by which chance may favour one placing of a component over another."""
        return 3 + 4 * sqrt(self._size)

    def is_small(self, n_rows: float) -> bool:
        """Whether a component with this many rows may be a chance cluster."""
        return n_rows < 10 * self._joint_columns + 2 * sqrt(self._size) + 20

    def _optimism(self, run: Run[M, E], expected: E, counts: list[float]) -> float:
        """What components with barely enough rows have gained by being narrower than the rest.

        On n rows of d columns, a Gaussian's likelihood overstates its fit to new rows by its
        parameters times (d + 2) / (n - d - 2) more than usual. That, less a half, is the most.
        """
        n, least = sum(counts), self._joint_columns + 2
        to_rows = max(self.n_rows, n) / n
        excess = {j: least / max(counts[j] * to_rows - least, 1) - 0.5 for j in self._spread}
        if not (thin := [j for j in excess if excess[j] > 0 and counts[j] > 0]):
            return 0
        found = self.problem.heights(run.model, expected).tolist()
        heights = [height if isfinite(height) else 0 for height in found]
        others = [j for j in excess if j not in thin and counts[j] > 0] or thin
        usual = sum(counts[j] * heights[j] for j in others) / sum(counts[j] for j in others)
        gains = {j: counts[j] * to_rows * (heights[j] - usual) - self._size / 2 for j in thin}
        return float(sum(min(max(gains[j], 0), self._size * excess[j]) for j in thin) / to_rows)

    def __call__(self, run: Run[M, E]) -> Rank:
        if run.objective <= self.trivial:
            return TRIVIAL, -run.objective
        n_iter, rank = self._known.get(run, (-1, (0, 0.0)))
        if n_iter != run.n_iter:
            self._known[run] = run.n_iter, (rank := self._rank_of(run))
        return rank

    def _rank_of(self, run: Run[M, E]) -> Rank:
        expected, defects, handicap = run.expected, 0, 0.0
        counts = self.problem.outcome(expected).counts.tolist()
        for held in (notes := run.notes):
            if held.windfall is None or held.component is None:
                defects += 1
            else:
                handicap += held.windfall * counts[held.component]
        if any(held.collapsed for held in notes):
            handicap += COLLAPSE_HANDICAP * sum(counts)
        return defects, handicap + self._optimism(run, expected, counts) - run.objective

    def beats(self, run: Run[M, E], other: Run[M, E], margin: float) -> bool:
        """Whether a run is better than another by more than this many nats."""
        defects, shortfall = self(run)
        return (defects, shortfall + margin) < self(other)
