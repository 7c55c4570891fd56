"""Maximum likelihood by stochastic ascent, with the model's moments from persistent Gibbs chains.

Steps are measured by the features' covariance, so one size suits every direction. The ascent stops
when what is left of the gradient is well within the data's own sampling error.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from expfam.data.threads import progress_bar
from expfam.errors import resumable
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
STUCK = (
    "The fit by gibbs stalled: its chains are stuck in different modes, and cannot weigh them. "
    'Use method="pseudolikelihood" or "exact", or hold the field fixed.'
)


class Ascent:
    def __init__(
        self, space: Space, theta: np.ndarray, rows: CodedRows, rng: np.random.Generator,
        workers: int | None,
    ) -> None:  # fmt: skip
        self.space, self.theta, self.rows, self.rng = space, theta, rows, rng
        self.workers, self.steps = workers, 0
        self.each = 16 if len(space.model.nodes) <= 2000 else 1  # chains in a group
        self.chains = GROUPS * self.each
        # Chains from the data begin in modes that matter, while random ones may freeze in stripes.
        self.sampler = space.sampler(theta, rows.drawn(self.chains - self.each, rng), rng)
        self.sweeps = max(25, int(min(space.n, 20_000)) // self.chains)
        # The error of few rows is so wide that a much closer match costs little.
        self.goal = MATCHED * float(np.clip(space.n / MIN_ROWS, 0.2, 1))
        self.most_sweeps = 64 * max(self.sweeps, int(space.n) // self.chains)

    def _fresh(self, theta: np.ndarray, chains: int) -> Any:
        return self.space.sampler(theta, self.space.model.chain_starts(chains, self.rng), self.rng)

    def _draws(self, sampler: Any, sweeps: int) -> Iterator[np.ndarray]:
        for count in sampler.strides(min(200, 50 + sweeps // 2)):
            sampler.advance(count, self.workers)
        for count in sampler.strides(sweeps):
            yield sampler.record_states(count, self.workers)

    def gradients(self, theta: np.ndarray) -> np.ndarray:
        """Of the mean loss, from each group. One starts afresh, to find modes that others miss."""
        space, totals = self.space, np.zeros((GROUPS, len(self.space.base)))
        self.sampler = space.at(theta).retuned_sampler(self.sampler, self.rng)
        for sampler, own in (
            (self.sampler, totals[1:]),
            (self._fresh(theta, self.each), totals[:1]),
        ):
            for codes in self._draws(sampler, self.sweeps):
                for total, rows in zip(
                    own, codes.reshape(len(own), -1, codes.shape[-1]), strict=True
                ):
                    total += self._totals(rows)
        means = totals / (self.each * self.sweeps)
        return (means - space.target)[:, space.free] + space.ridge * theta

    def _products(self, codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Of the features about the data's means: all pairs, or only the squares of very many."""
        space, dense = self.space, self.space.size <= MAX_DENSE
        total, step = np.zeros((space.size,) * (1 + dense)), 2**21 // len(space.base) + 1
        for i in range(0, len(codes), step):
            t = (space.model._features(codes[i : i + step]) - space.target)[:, space.free]
            t *= np.sqrt(weights[i : i + step, None])
            total += t.T @ t if dense else (t**2).sum(axis=0)
        return total.reshape(-1)

    def _lacking(self) -> float:
        """How many more rows it would take to measure the features' covariance."""
        space = self.space
        count = min(space.n, self.rows.size or np.inf) if self.rows.are_few(space.n) else space.n
        return max(MIN_ROWS, 10 * space.size * (space.size <= MAX_DENSE)) - count

    def _drawn_products(self, count: float) -> tuple[int, np.ndarray, np.ndarray]:
        """About this many draws: their number, their `_products`, and their features' total."""
        space, drawn = self.space, 0
        products, total = np.zeros(1), np.zeros(len(space.base))
        for codes in self._draws(self.sampler, -int(-count // self.sampler.n_chains)):
            rows = codes.reshape(-1, codes.shape[-1])
            drawn += len(rows)
            products = products + self._products(rows, np.ones(len(rows)))
            total += self._totals(rows)
        return drawn, products, total

    def _totals(self, rows: np.ndarray) -> np.ndarray:
        return self.space.model._feature_totals(rows)

    def _measure(self) -> None:
        """The data's covariance is what the model's will be. The chains make up for few rows."""
        space, dense = self.space, self.space.size <= MAX_DENSE
        count, products = space.n, self.rows.total(self._products)
        if (lacking := self._lacking()) >= 1:
            # Few rows count as few, however heavy their weights.
            count = min(count, max(MIN_ROWS, 10 * space.size * dense) - lacking)
            drawn, more, _ = self._drawn_products(lacking)
            count, products = count + drawn, products * count / space.n + more
        self.fisher = products.reshape((space.size,) * (1 + dense)) / count
        floor = 1 / count + space.ridge  # a feature may vary only in states too rare to be seen
        self.metric = self.fisher + (np.diag(floor) if dense else floor)
        self.inverse = np.linalg.inv(self.metric) if dense else 1 / self.metric
        self.variances = np.diag(self.metric) if dense else self.metric

    @staticmethod
    def _times(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return vectors @ matrix if matrix.ndim == 2 else vectors * matrix

    def step_from(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if not self.space.l1:
            return -self._times(self.inverse, gradient)

        def quadratic(x: np.ndarray) -> tuple[float, np.ndarray]:
            bend = self._times(self.metric, x - theta)
            return (x - theta) @ (gradient + bend / 2), gradient + bend

        scale = np.sqrt(self.variances)
        found = with_l1(
            Objective(len(theta), quadratic), self.space.lasso, scale, theta, LBFGS(tol=1e-7)
        )
        return found.x - theta

    def assess(self, theta: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The step, and the misfit and its Monte Carlo part against the data's sampling error."""
        gradients, scale = self.gradients(theta), self.space.n / self.space.size
        step = self.step_from(theta, gradients.mean(axis=0))
        apart = gradients - gradients.mean(axis=0)
        noise = scale * (self._times(self.inverse, apart) * apart).sum() / (GROUPS * (GROUPS - 1))
        left = self._times(self.metric, step)
        # Both across independent directions and feature by feature, since either can hide a gap.
        noise = max(noise, scale * (apart**2 / self.variances).sum() / (GROUPS * (GROUPS - 1)))
        return step, scale * max(step @ left, left @ (left / self.variances)), noise

    def run(self, max_steps: int, progress: bool | None) -> str:
        self._measure()
        size, goal = 0.5, self.goal
        step, misfit, noise = self.assess(self.theta)
        with (
            progress_bar(max_steps, progress, "step") as advance,
            resumable(lambda: self.space.at(self.theta)),
        ):
            while self.steps < max_steps:
                if misfit < 2 * goal and noise < goal:
                    tried = self.sweeps
                    if not self._mixes():
                        return "stalled"
                    if self._lacking() >= 1:
                        self._measure()
                    # Chains lag behind the steps, so a match of few sweeps must outlast that trial.
                    if tried < max(self.sweeps, TRIAL_SWEEPS[1]):
                        step, misfit, noise = self.assess(self.theta)
                if misfit < 2 * goal and noise < goal:
                    if self.space.l1:
                        self.theta = np.where(self.theta + step == 0, 0, self.theta)
                    return "converged"
                if self.steps % PATIENCE == PATIENCE - 1 and not self._mixes():
                    return "stalled"
                if misfit < 100 and noise > min(misfit / 3, 2 * misfit - 3 * goal):
                    self.sweeps = min(2 * self.sweeps, self.most_sweeps)
                self.steps += 1
                advance()
                reach = max(np.abs(step).max(), 2 * np.sqrt(step @ self._times(self.metric, step)))
                self.theta, before = self.theta + step * size / max(reach, 1), step
                step, misfit, noise = self.assess(self.theta)
                # A step that turns back on the last one shows that it went too far.
                turned = step @ self._times(self.metric, before) < 0
                size = max(size * 0.6, 0.01) if turned else min(size * 1.3, 0.8)
        return "max_iter"

    def _mixes(self) -> bool:
        """Whether each chain visits what the others do, as far as the features show.

        Chains that keep to their modes do not weigh them, so their moments can match by chance.
        """
        space, n_chains = self.space, self.sampler.n_chains
        for sweeps in TRIAL_SWEEPS:
            totals = np.zeros((n_chains, len(space.base)))
            for codes in self._draws(self.sampler, sweeps):
                totals += [self._totals(rows) for rows in codes]
            between = (totals[:, space.free] / sweeps).var(axis=0)
            if np.all(between < self.variances / 2):
                if sweeps > TRIAL_SWEEPS[0]:
                    self.sweeps = max(self.sweeps, sweeps)
                    self.most_sweeps = max(self.most_sweeps, sweeps)
                return True
        return False

    def estimate_covariance(self) -> np.ndarray | None:
        space, fisher = self.space, self.fisher
        if fisher.ndim == 1:
            return None
        if self._lacking() >= 1:
            # The chains are only now at the estimate. Their mean is near the data's, but not at it.
            drawn, products, total = self._drawn_products(max(STAND_INS, 10 * space.size))
            offset = (total / drawn - space.target)[space.free]
            fisher = products.reshape(fisher.shape) / drawn - np.outer(offset, offset)
        bread = np.linalg.pinv(fisher + np.diag(space.ridge), 1e-10, hermitian=True)
        return bread @ fisher @ bread * (1 + 2 * self.goal) / space.n
