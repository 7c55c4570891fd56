"""Maximum likelihood by stochastic ascent, with the model's moments from persistent Gibbs chains.

Steps are measured by the features' covariance, so one size suits every direction. The ascent stops
when what is left of the gradient is well within the data's own sampling error.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.data.threads import progress_bar
from expfam.errors import resumable
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.samplers import Sampler
from expfam.graphs.rows import CodedRows
from expfam.graphs.undirected.learning.space import Space
from expfam.solvers.convex import with_l1
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.objective import Objective

GROUPS = 8  # of chains, whose means show the Monte Carlo error
MAX_DENSE = 3000  # features whose whole covariance is used
MATCHED = 0.25  # the Monte Carlo variance at the end, as a share of the data's sampling variance
MAX_STEPS = 300
PATIENCE = 50  # steps, after which the chains are tested even if the moments do not match
MIN_ROWS = 200  # that can stand for the features' covariance, with ten for each feature
STAND_INS = 2000  # draws that give it otherwise
TRIAL_SWEEPS = 100, 400, 1600  # after one of which each chain must have seen what the others have


class Metric:
    """The features' covariance, which measures steps: a matrix, or only its diagonal."""

    def __init__(self, covariance: Floats, floor: Floats) -> None:
        self.covariance, self._is_dense = covariance, covariance.ndim == 2
        self._floored = covariance + (np.diag(floor) if self._is_dense else floor)
        self._inverse = np.linalg.inv(self._floored) if self._is_dense else 1 / self._floored
        self.variances: Floats = np.diag(self._floored) if self._is_dense else self._floored

    def times(self, vectors: Floats) -> Floats:
        """The covariance, with its floor, times each vector along the last axis."""
        return vectors @ self._floored if self._is_dense else vectors * self._floored

    def solve(self, vectors: Floats) -> Floats:
        """The inverse of `times`."""
        return vectors @ self._inverse if self._is_dense else vectors * self._inverse


class Assessment(NamedTuple):
    """What the chains say of one θ. Variances are shares of the data's sampling variance."""

    step: Floats  # Newton's
    misfit: float  # the squared gap between the model's moments and the data's
    noise: float  # the Monte Carlo variance in that


class Draws(NamedTuple):
    """Sums over states that the chains visited."""

    n: int
    products: Floats  # of the free features about the data's means
    totals: Floats  # of all the features


class Ascent:
    """One run, which moves `theta` and counts its `steps`."""

    def __init__(
        self,
        space: Space,
        theta: Floats,
        rows: CodedRows,
        rng: np.random.Generator,
        workers: int | None,
    ) -> None:
        self.theta, self.steps = theta, 0
        self._space, self._rows, self._rng, self._workers = space, rows, rng, workers
        self._is_dense = space.size <= MAX_DENSE
        self._group_size = 16 if len(space.model.nodes) <= 2000 else 1
        n_chains = GROUPS * self._group_size
        # Chains from the data begin in modes that matter, while random ones may freeze in stripes.
        self._sampler = space.sampler(theta, rows.drawn(n_chains - self._group_size, rng), rng)
        self._sweeps = max(25, int(min(space.n, 20_000)) // n_chains)
        self._most_sweeps = 64 * max(self._sweeps, int(space.n) // n_chains)
        # The error of few rows is so wide that a much closer match costs little.
        self._goal = MATCHED * float(np.clip(space.n / MIN_ROWS, 0.2, 1))
        self._metric = self._measure()

    # The chains

    def _visited(self, sampler: Sampler, sweeps: int) -> Iterator[States]:
        """After a burn-in, the states of these sweeps in runs: (chains, sweeps, variables)."""
        for count in sampler.strides(min(200, 50 + sweeps // 2)):
            sampler.advance(count, self._workers)
        for count in sampler.strides(sweeps):
            yield sampler.record_states(count, self._workers)

    def _gradients(self) -> Floats:
        """Of the mean loss, from each group. One starts afresh, to find modes that others miss."""
        space, model, rng = self._space, self._space.model, self._rng
        self._sampler = space.model_at(self.theta).retuned_sampler(self._sampler, rng)
        fresh = space.sampler(self.theta, model.chain_starts(self._group_size, rng), rng)
        totals = np.zeros((GROUPS, len(space.base)))
        for sampler, own_totals in ((self._sampler, totals[1:]), (fresh, totals[:1])):
            for codes in self._visited(sampler, self._sweeps):
                by_group = codes.reshape(len(own_totals), -1, codes.shape[-1])
                for total, rows in zip(own_totals, by_group, strict=True):
                    total += model.feature_totals(rows)
        means = totals / (self._group_size * self._sweeps)
        return (means - space.target)[:, space.free] + space.ridge * self.theta

    def _mixes(self) -> bool:
        """Whether each chain visits what the others do, as far as the features show.

        Chains that keep to their modes do not weigh them, so their moments can match by chance.
        """
        space = self._space
        for sweeps in TRIAL_SWEEPS:
            totals = np.zeros((self._sampler.n_chains, len(space.base)))
            for codes in self._visited(self._sampler, sweeps):
                totals += [space.model.feature_totals(rows) for rows in codes]
            between_chains = (totals[:, space.free] / sweeps).var(axis=0)
            if np.all(between_chains < self._metric.variances / 2):
                if sweeps > TRIAL_SWEEPS[0]:
                    self._sweeps = max(self._sweeps, sweeps)
                    self._most_sweeps = max(self._most_sweeps, sweeps)
                return True
        return False

    # The features' covariance

    @property
    def _covariance_shape(self) -> tuple[int, ...]:
        size = self._space.size
        return (size, size) if self._is_dense else (size,)

    def _products(self, codes: States, weights: Floats) -> Floats:
        """Of the features about the data's means: all pairs, or only the squares of very many."""
        space = self._space
        total, step = np.zeros(self._covariance_shape), 2**21 // len(space.base) + 1
        for start in range(0, len(codes), step):
            chunk = slice(start, start + step)
            centred = (space.model.features_of(codes[chunk]) - space.target)[:, space.free]
            centred *= np.sqrt(weights[chunk, None])
            total += centred.T @ centred if self._is_dense else (centred**2).sum(axis=0)
        return total.reshape(-1)

    @property
    def _rows_needed(self) -> int:
        """To measure the features' covariance."""
        return max(MIN_ROWS, 10 * self._space.size) if self._is_dense else MIN_ROWS

    def _rows_lacking(self) -> float:
        """How many more than the data have. Few rows count as few, however heavy their weights."""
        n = self._space.n
        count = min(n, self._rows.size or np.inf) if self._rows.are_few(n) else n
        return self._rows_needed - count

    def _draw(self, count: float) -> Draws:
        """At least this many states from the chains."""
        space, n_drawn = self._space, 0
        products, totals = np.zeros(self._covariance_shape).reshape(-1), np.zeros(len(space.base))
        for codes in self._visited(self._sampler, -int(-count // self._sampler.n_chains)):
            rows = codes.reshape(-1, codes.shape[-1])
            n_drawn += len(rows)
            products += self._products(rows, np.ones(len(rows)))
            totals += space.model.feature_totals(rows)
        return Draws(n_drawn, products, totals)

    def _measure(self) -> Metric:
        """The data's covariance is what the model's will be. The chains make up for few rows."""
        space = self._space
        count, products = space.n, self._rows.total(self._products)
        if (lacking := self._rows_lacking()) >= 1:
            count = min(count, self._rows_needed - lacking)
            draws = self._draw(lacking)
            products = products * count / space.n + draws.products
            count += draws.n
        floor = 1 / count + space.ridge  # a feature may vary only in states too rare to be seen
        return Metric(products.reshape(self._covariance_shape) / count, floor)

    # The steps

    def _newton_step(self, gradient: Floats) -> Floats:
        theta, metric = self.theta, self._metric
        if not self._space.l1:
            return -metric.solve(gradient)

        def quadratic(x: Floats) -> tuple[float, Floats]:
            bend = metric.times(x - theta)
            return float((x - theta) @ (gradient + bend / 2)), gradient + bend

        objective, scale = Objective(len(theta), quadratic), np.sqrt(metric.variances)
        return with_l1(objective, self._space.lasso, scale, theta, LBFGS(tol=1e-7)).x - theta

    def _assess(self) -> Assessment:
        gradients, metric = self._gradients(), self._metric
        step = self._newton_step(gradients.mean(axis=0))
        gap, deviations = metric.times(step), gradients - gradients.mean(axis=0)
        # Both across independent directions and feature by feature, since either can hide a gap.
        misfit = max(float(step @ gap), float(gap @ (gap / metric.variances)))
        spread = max(
            (metric.solve(deviations) * deviations).sum(), (deviations**2 / metric.variances).sum()
        )
        scale = self._space.n / self._space.size
        return Assessment(step, scale * misfit, scale * spread / (GROUPS * (GROUPS - 1)))

    def _matches(self, found: Assessment) -> bool:
        return found.misfit < 2 * self._goal and found.noise < self._goal

    def _advance(self, found: Assessment, rate: float) -> None:
        """Take this share of Newton's step, or less of a long one."""
        step, misfit, noise = found
        if misfit < 100 and noise > min(misfit / 3, 2 * misfit - 3 * self._goal):
            self._sweeps = min(2 * self._sweeps, self._most_sweeps)
        length = max(np.abs(step).max(), 2 * np.sqrt(step @ self._metric.times(step)))
        self.theta = self.theta + step * rate / max(length, 1)
        self.steps += 1

    def run(self, max_steps: int, progress: bool | None) -> str:
        """Step until the moments match. Gives the status, which is "stalled" if chains stick."""
        rate, found = 0.5, self._assess()
        with (
            progress_bar(max_steps, progress, "step") as tick,
            resumable(lambda: self._space.model_at(self.theta)),
        ):
            while self.steps < max_steps:
                if self._matches(found):
                    sweeps_used = self._sweeps
                    if not self._mixes():
                        return "stalled"
                    if self._rows_lacking() >= 1:
                        self._metric = self._measure()
                    # Chains lag behind the steps, so a match of few sweeps must outlast that trial.
                    if sweeps_used < max(self._sweeps, TRIAL_SWEEPS[1]):
                        found = self._assess()
                if self._matches(found):
                    if self._space.l1:
                        self.theta = np.where(self.theta + found.step == 0, 0, self.theta)
                    return "converged"
                if self.steps % PATIENCE == PATIENCE - 1 and not self._mixes():
                    return "stalled"
                self._advance(found, rate)
                tick()
                last_step, found = found.step, self._assess()
                # A step that turns back on the last one shows that it went too far.
                turned = found.step @ self._metric.times(last_step) < 0
                rate = max(rate * 0.6, 0.01) if turned else min(rate * 1.3, 0.8)
        return "max_iter"

    def covariance(self) -> Floats | None:
        """That of θ, with its Monte Carlo error; None if there are too many features."""
        space, fisher = self._space, self._metric.covariance
        if not self._is_dense:
            return None
        if self._rows_lacking() >= 1:
            # The chains are only now at the estimate. Their mean is near the data's, but not at it.
            draws = self._draw(max(STAND_INS, 10 * space.size))
            offset = (draws.totals / draws.n - space.target)[space.free]
            fisher = draws.products.reshape(fisher.shape) / draws.n - np.outer(offset, offset)
        bread = np.linalg.pinv(fisher + np.diag(space.ridge), 1e-10, hermitian=True)
        cov: Floats = bread @ fisher @ bread * (1 + 2 * self._goal) / space.n
        return cov
