"""The profile likelihood of each coefficient, by climbs that hold it still."""

from __future__ import annotations

from functools import partial

import numpy as np

from expfam._types import Floats
from expfam.core.options import Options
from expfam.core.rows import Rows
from expfam.fitting.smooth.newton import IMPOSSIBLE, climb
from expfam.regression.engine.ascent import Ascent
from expfam.regression.engine.driver import HasPredictors, Setting
from expfam.regression.engine.sums import VALUE, Sums
from expfam.regression.links import is_at_limit
from expfam.results.profiles import crossing

TOLERANCE = 1e-9  # nats, for a step whose gain is then added
MOST_STEPS = 60
MOST_HALVINGS = 30  # of the way to a value at which the first try is impossible
NEAR_LIMIT = 16.0  # the predictor that stands in for a limit, from which steps can be taken
REACH = 1e6  # in standard errors; or for a logarithm, FAR itself
FAR = 60.0


class Profiles:
    """Of a fitted model on its own rows."""

    def __init__(self, model: HasPredictors, free: tuple[str, ...], rows: Rows) -> None:
        setting = Setting.of(model.unset(*free), rows, Options(free))
        self.problem = problem = setting.search.problem
        self.best = problem.framed(model.coefficients()[None, problem.arrangement.order])
        self.everyone, self.n = np.ones(1, bool), setting.tally[0, 0]
        self.maximum = float(problem.expand(self.best, self.everyone).totals[0, VALUE])

    def ends(self, place: int, quantile: float) -> Floats:
        """Those of the coefficient at this place in the model's order."""
        problem, size = self.problem, self.problem.arrangement.n_dense
        own = int(np.flatnonzero(problem.arrangement.order == place)[0])
        pinned = np.zeros(self.best.shape)
        pinned[0, own] = 1
        if own < size:
            pinned[0, :size] = problem.frames[0, own]
        origin = self.best.copy()
        predictor = problem.layout.predictors[problem.layout.owners[place]]
        limit = float(is_at_limit(origin[0, own])) if predictor.limits else 0.0
        if limit:
            origin[0, own] = limit * NEAR_LIMIT
        profile = _Profile(self, pinned, origin)
        unit = 1.0 if limit else min(profile.stderr, np.inf if predictor.link.has_units else 1.0)
        reach = FAR if predictor.is_constant and not predictor.link.has_units else REACH * unit
        estimate = float(pinned[0] @ origin[0])
        steps = [
            sign * np.inf
            if sign == limit
            else crossing(profile.root_deviance, quantile, sign * quantile * unit, reach)
            for sign in (-1, 1)
        ]
        return np.array([estimate + step for step in steps])


class _Profile:
    """Of one combination of the coefficients, as a function of its distance from the estimate."""

    def __init__(self, whole: Profiles, pinned: Floats, origin: Floats) -> None:
        self._whole, self._pinned = whole, pinned
        ascent = Ascent(whole.problem, 0, is_rough=True)
        ascent.examine(origin, np.zeros(origin.shape), whole.everyone)
        sums = Sums(whole.problem.arrangement, ascent.table)
        along = ascent.quadratic(origin, sums, slice(None)).solve_in(0, pinned)
        variance = float(along[0] @ pinned[0])
        # How the others make way for it, to first order.
        self._tangent = along / variance if variance > 0 else pinned
        self.stderr = np.sqrt(variance) if variance > 0 else 1.0
        self._sums, self._origin, self._sizes = sums, origin, ascent.term_sizes(origin)
        self._points = {0.0: origin}
        self._roots = {0.0: 0.0}

    def root_deviance(self, distance: float) -> float:
        """Infinite where no other coefficients make the rows possible."""
        goal = distance
        for _ in range(MOST_HALVINGS):
            if distance in self._roots:
                return self._roots[distance]
            nearest = min(self._points, key=lambda known: abs(known - goal))
            goal = distance if self._maximise(goal, nearest) else (goal + nearest) / 2
        return self._roots.setdefault(distance, np.inf)

    def _maximise(self, distance: float, nearest: float) -> bool:
        """From the maximum at the nearest distance. Says whether the rows were possible."""
        whole, point = self._whole, self._points[nearest]
        tangent = (point - self._origin) / nearest if nearest else self._tangent
        if (self._at_limits(point) != self._at_limits(self._origin)).any():
            # A leap to a limit says nothing of the way on.
            tangent = np.where(np.abs(tangent * nearest) > FAR, 0, tangent)
        step = (distance - nearest) * tangent
        ascent = Ascent(whole.problem, TOLERANCE / whole.n, self._pinned)
        if ascent.edges is not None:
            solve = partial(ascent.quadratic(self._origin, self._sums, slice(None)).solve_in, 0)
            step = ascent.edges.within(point, step, lambda _: solve, self._sizes, whole.everyone)
            if not np.isclose(step[0] @ self._pinned[0], distance - nearest, rtol=1e-6, atol=0):
                return False
        summit = climb(ascent, self._released(point + step), whole.everyone, MOST_STEPS)
        if summit.status[0] == IMPOSSIBLE:
            return False
        fall = whole.maximum - ascent.table[0, VALUE]
        self._points[distance], self._roots[distance] = summit.point, np.sqrt(max(2 * fall, 0))
        return True

    def _at_limits(self, point: Floats) -> Floats:
        """The sign of the limit that each free coefficient is at, or 0."""
        problem = self._whole.problem
        at_limits = problem.layout.at_limits(problem.in_models_order(point))
        return np.where(at_limits[:, problem.arrangement.order] & problem.moves, np.sign(point), 0)

    def _released(self, point: Floats) -> Floats:
        """Away from the estimate, a parameter that was at a limit may have left it."""
        signs = self._at_limits(point)
        return np.where(signs != 0, signs * NEAR_LIMIT / 4, point)
