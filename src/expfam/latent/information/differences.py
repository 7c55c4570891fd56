"""The derivatives of any log density, by differences on its chart."""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.core.array_domains import RealVector
from expfam.core.chart import Chart
from expfam.core.domains import Between, Domain, Real
from expfam.core.model import Model
from expfam.data.columns import Data
from expfam.fitting.smooth.local import NEGLIGIBLE
from expfam.latent.information.terms import Sums, Term, in_turn

CHANGE = 1e-3  # that a step should make in the log density of a typical row
MOST_TRIALS = 8  # of a step's length


class Probe(NamedTuple):
    """A step along each coordinate, and what it does to each row's log density."""

    steps: Floats  # a row for each
    odd: Floats  # the first derivative along the step
    even: Floats  # and the second


class Stencil:
    """`log_densities` of some weighted rows, about the origin of a chart."""

    def __init__(
        self, chart: Chart, log_densities: Callable[[Model], Floats], weights: Floats
    ) -> None:
        self._chart, self._log_densities, self._weights = chart, log_densities, weights
        self._shares, self._here = weights / weights.sum(), log_densities(chart.origin)

    def _change(self, step: Floats) -> Floats:
        if (model := self._chart.model_at(step)) is None:
            return np.full(len(self._here), -np.inf)
        return self._log_densities(model) - self._here

    def _curvature(self, step: Floats) -> float:
        return -float((self._change(step) + self._change(-step)) @ self._weights)

    def _probe(self, steps: Floats, may_grow: Bools) -> Probe:
        """With each step's length changed until it suits the rows."""
        found = Probe(steps.copy(), *np.empty((2, len(steps), len(self._here))))
        for i, step in enumerate(steps):
            for _ in range(MOST_TRIALS):
                ahead, behind = self._change(step), self._change(-step)
                found.steps[i] = step
                found.odd[i], found.even[i] = (ahead - behind) / 2, ahead + behind
                size = np.sqrt((ahead**2 + behind**2) @ self._shares / 2) / CHANGE
                if size < 3 and (size > 0.3 or not may_grow[i]):
                    break
                step = step / (np.clip(size, 1e-3, 1e3) if np.isfinite(size) else 30)
        return found

    def derivatives(self, is_linear: Bools) -> tuple[Sums, Floats]:
        """The sums, and each row's score. `is_linear` marks coordinates whose unit is unknown."""
        probe = self._probe(CHANGE * np.eye(len(is_linear)), is_linear)
        products = (probe.odd * self._shares) @ probe.odd.T
        if is_linear.sum() > 1 and np.isfinite(products).all():
            # The coefficients of columns such as years nearly cancel, which would cost digits.
            sizes, axes = np.linalg.eigh(products[np.ix_(is_linear, is_linear)])
            if 0 < sizes[-1] > 100 * sizes[0]:
                lengths = CHANGE / np.sqrt(np.maximum(sizes, 1e-12 * sizes[-1]))
                steps = probe.steps.copy()
                steps[is_linear] = (axes * lengths).T @ steps[is_linear]
                probe = self._probe(steps, np.zeros(len(steps), bool))
        back = np.linalg.inv(probe.steps)
        scores = back @ probe.odd
        return Sums(scores @ self._weights, back @ self._information(probe) @ back.T), scores

    def _information(self, probe: Probe) -> Floats:
        """Along the probe's steps."""
        own = -probe.even @ self._weights
        products: Floats = (probe.odd * self._weights) @ probe.odd.T
        wider, scale = (
            np.array([self._curvature(2 * s) / 4 for s in probe.steps]),
            np.diag(products),
        )
        # At a kink, as in a Laplace's location, the curvature is all at one point, which a step
        # either misses or crosses. The products of the scores have the same expectation.
        if ((abs(own) < 1e-5 * scale) | (abs(wider - own) > 0.02 * (scale + abs(own)))).any():
            return products
        return self._curvatures(probe.steps, own)

    def smooth_sums(self) -> Sums:
        """The sums alone, where the function is smooth and a step of 1 is a long one."""
        size = self._chart.size
        probe = self._probe(CHANGE * np.eye(size), np.zeros(size, bool))
        lengths, own = np.diag(probe.steps), -probe.even @ self._weights
        information = self._curvatures(probe.steps, own) / lengths / lengths[:, None]
        return Sums(probe.odd @ self._weights / lengths, information)

    def _curvatures(self, steps: Floats, own: Floats) -> Floats:
        """Between each pair of steps, given that along each alone."""
        information = np.diag(own)
        for i, j in combinations(range(len(own)), 2):
            both = self._curvature(steps[i] + steps[j])
            information[i, j] = information[j, i] = (both - own[i] - own[j]) / 2
        return information


def _is_linear(domain: Domain) -> bool:
    is_unbounded = isinstance(domain, Between) and not domain.closed_ends()
    return is_unbounded or isinstance(domain, Real | RealVector)


class Differenced(Term):
    """A family that has only its `logpdf_rows`."""

    def __init__(self, family: Model, free: tuple[str, ...]) -> None:
        self._chart = Chart(family, free)
        slopes = self._chart.slopes_by_name()
        flags = [_is_linear(family.domains[name]) for name in slopes]
        self._is_linear = np.repeat(np.array(flags, bool), [len(own) for own in slopes.values()])
        super().__init__(in_turn(slopes), self._chart.size * (self._chart.size + 5))

    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        scores = np.zeros((self.size, len(weights)))
        used = np.flatnonzero(weights > NEGLIGIBLE * weights.max())
        if not len(used):
            return Sums.zeros(self.size), scores[:, wanted]
        rows = data if len(used) == len(weights) else data.take(used)
        stencil = Stencil(self._chart, lambda model: model.logpdf_rows(rows), weights[used])
        sums, scores[:, used] = stencil.derivatives(self._is_linear)
        return sums, scores[:, wanted]
