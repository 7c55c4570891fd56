"""Maximum likelihood by stochastic ascent, with the model's moments from persistent Gibbs chains.

Steps are measured by the features' covariance, so one size suits every direction. The ascent stops
when what is left of the gradient is well within the data's own sampling error.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from expfam.data.labels import ABSENT
from expfam.data.threads import progress_bar
from expfam.learning.space import Space
from expfam.solvers.convex import with_l1
from expfam.solvers.lbfgs import LBFGS
from expfam.solvers.objective import Objective

GROUPS = 8  # of chains, whose means show the Monte Carlo error
MAX_DENSE = 3000  # features whose whole covariance is used
MATCHED = 0.25  # the squared gradient at the end, in units of the data's sampling variance
MAX_STEPS = 200


class Ascent:
    def __init__(
        self, space: Space, theta: np.ndarray, rng: np.random.Generator, workers: int | None
    ) -> None:
        self.space, self.theta, self.workers, self.steps = space, theta, workers, 0
        model, n_nodes = space.at(theta), len(space.model.nodes)
        self.chains = GROUPS * (8 if n_nodes <= 2000 else 1)
        starts = model._starts(self.chains, rng)
        self.sampler = model._sampler(np.full(n_nodes, ABSENT, np.int32), starts, rng)
        self.sweeps = max(25, int(min(space.n, 20_000)) // self.chains)
        self.most_sweeps = 64 * max(self.sweeps, int(space.n) // self.chains)

    def _draws(self, theta: np.ndarray, sweeps: int) -> Iterator[np.ndarray]:
        self.space.at(theta)._retune(self.sampler)
        step = self.sampler.stride()
        for output, count in ((None, min(200, 25 + sweeps // 5)), ("states", sweeps)):
            for done in range(0, count, step):
                codes = self.sampler.advance(min(step, count - done), self.workers, output)
                if output:
                    yield codes

    def gradients(self, theta: np.ndarray) -> np.ndarray:
        """Of the mean loss, from each group of chains."""
        space, totals = self.space, np.zeros((GROUPS, len(self.space.base)))
        for codes in self._draws(theta, self.sweeps):
            for total, rows in zip(totals, codes.reshape(GROUPS, -1, codes.shape[-1]), strict=True):
                total += space.model._feature_totals(rows)
        means = totals * GROUPS / (self.chains * self.sweeps)
        return (means - space.target)[:, space.free] + space.ridge * theta

    def covariance(self) -> np.ndarray:
        """That of the features, or just their variances where they are many."""
        space, dense = self.space, self.space.size <= MAX_DENSE
        wanted = max(
            np.clip(30 * space.size, 5000, 60_000) * dense // (1 + len(space.model.nodes) // 500),
            400,
        )
        sweeps, sums = -(-int(wanted) // self.chains), np.zeros(space.size)
        squares = np.zeros((space.size,) * (1 + dense))
        for codes in self._draws(self.theta, sweeps):
            rows = codes.reshape(-1, codes.shape[-1])
            for chunk in np.array_split(rows, len(rows) * len(space.base) // 2**21 + 1):
                t = (space.model._features(chunk) - space.target)[:, space.free]
                sums += t.sum(axis=0)
                squares += t.T @ t if dense else (t**2).sum(axis=0)
        count = sweeps * self.chains
        self.floor = (
            8 / count + space.ridge
        )  # a feature may vary only in states too rare to be drawn
        return squares / count - (np.outer(sums, sums) if dense else sums**2) / count**2

    def _measure(self) -> None:
        self.fisher = cov = self.covariance()
        self.metric = cov + (np.diag(self.floor) if cov.ndim == 2 else self.floor)
        self.inverse = np.linalg.inv(self.metric) if cov.ndim == 2 else 1 / self.metric

    @staticmethod
    def _times(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return vectors @ matrix if matrix.ndim == 2 else vectors * matrix

    def step_from(self, theta: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        if not self.space.l1:
            return -self._times(self.inverse, gradient)

        def quadratic(x: np.ndarray) -> tuple[float, np.ndarray]:
            bend = self._times(self.metric, x - theta)
            return (x - theta) @ (gradient + bend / 2), gradient + bend

        scale = np.sqrt(np.diag(self.metric) if self.metric.ndim == 2 else self.metric)
        found = with_l1(
            Objective(len(theta), quadratic), self.space.lasso, scale, theta, LBFGS(tol=1e-7)
        )
        return found.x - theta

    def assess(self, theta: np.ndarray) -> tuple[np.ndarray, float, float]:
        """The step, and the misfit and its Monte Carlo part against the data's sampling error."""
        gradients, scale = self.gradients(theta), self.space.n / self.space.size
        step, apart = (
            self.step_from(theta, gradients.mean(axis=0)),
            gradients - gradients.mean(axis=0),
        )
        noise = scale * (self._times(self.inverse, apart) * apart).sum() / (GROUPS * (GROUPS - 1))
        return step, scale * step @ self._times(self.metric, step), noise

    def run(self, max_steps: int, progress: bool | None) -> str:
        self._measure()
        size, measured = 0.5, np.inf
        step, misfit, noise = self.assess(self.theta)
        with progress_bar(max_steps, progress, "step") as advance:
            while self.steps < max_steps:
                if misfit < MATCHED and noise < MATCHED:
                    if self.space.l1:
                        self.theta = np.where(self.theta + step == 0, 0, self.theta)
                    return "converged"
                if noise > misfit / 3 or misfit < MATCHED:
                    if self.sweeps >= self.most_sweeps and noise > 2 * MATCHED:
                        return "stalled"
                    self.sweeps = min(2 * self.sweeps, self.most_sweeps)
                self.steps += 1
                advance()
                trial = self.theta + step * min(size, 1 / np.abs(step).max())
                found = self.assess(trial)
                if found[1] > misfit + 2 * found[2]:
                    size /= 2
                    if size < 0.05:
                        self._measure()
                    step, misfit, noise = self.assess(self.theta)
                    continue
                self.theta, (step, misfit, noise), size = trial, found, min(1.3 * size, 0.8)
                if misfit < 10 < measured:
                    self._measure()  # again, now that the model is near the data
                measured = min(measured, misfit)
        return "max_iter"

    def estimate_covariance(self) -> Any:
        if self.fisher.ndim == 1:
            return None
        bread = np.linalg.pinv(self.fisher + np.diag(self.space.ridge), 1e-10, hermitian=True)
        return bread @ self.fisher @ bread * (1 + MATCHED) / self.space.n
