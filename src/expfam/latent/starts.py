"""Partitions of a sample of rows, from which EM's starts are fitted."""

from __future__ import annotations

import numpy as np

from expfam.data.columns import Data
from expfam.data.labels import ABSENT

LEAK = 0.01  # of each row's weight goes to the other components, so that none starts singular
HALVED_COLUMNS = 256
LLOYD_STEPS = 8
MAX_INDICATORS = 16


def scale_of(x: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """The mean and standard deviation; or robust ones, where a few far values would set those."""
    middle = np.partition(x, len(x) // 2)[len(x) // 2]
    distances = np.abs(x - middle)
    if not (reach := distances.max()):
        return middle, 0
    z = (x - middle) / reach
    shift = z @ weights / weights.sum()
    deviation = reach * np.sqrt((z - shift) ** 2 @ weights / weights.sum())
    robust = 30 * np.median(distances[distances > 0])
    return (middle + reach * shift, deviation) if deviation <= robust else (middle, robust)


class Features:
    """Columns in a metric with no units: numbers in their deviations, and labels as indicators."""

    def __init__(self, data: Data, weights: np.ndarray, numeric: list[int]) -> None:
        columns = [data] if len(data.shape) == 1 else [data.column(j) for j in range(data.shape[1])]
        self.weights, self.centres, self.deviations = weights, *np.zeros((2, len(columns)))
        self.numeric, parts = numeric, []
        for j, column in enumerate(columns):
            if j not in numeric:
                codes = column.labels().codes
                common = np.argsort(-np.bincount(codes[codes != ABSENT]))[:MAX_INDICATORS]
                parts.append(1.0 * (codes[:, None] == common))
                continue
            x = column.floats()
            seen = np.isfinite(x) & (weights > 0)
            if seen.any():
                centre, deviation = self.centres[j], self.deviations[j] = scale_of(
                    x[seen], weights[seen]
                )
                z = np.clip((x - centre) / (deviation or 1), -1e100, 1e100)
                parts.append(np.where(seen, z, 0)[:, None])
        self.points = np.hstack(parts) if parts else np.zeros((len(weights), 1))
        self.squares = (self.points**2).sum(axis=1)

    def _distances(self, centres: np.ndarray) -> np.ndarray:
        return np.maximum(
            self.squares - 2 * centres @ self.points.T + (centres**2).sum(1)[:, None], 0
        )

    def _seeds(self, k: int, rng: np.random.Generator) -> np.ndarray:
        """Greedy k-means++: each seed is the best of a few draws."""
        chosen, nearest = [], np.full(len(self.points), np.inf)
        for j in range(k):
            chances = self.weights * (nearest if j and self.weights @ nearest > 0 else 1)
            draws = rng.choice(
                len(chances), 2 + int(np.log(k)) if j else 1, p=chances / chances.sum()
            )
            distances = np.minimum(self._distances(self.points[draws]), nearest)
            best = (distances @ self.weights).argmin()
            chosen.append(draws[best])
            nearest = distances[best]
        return self.points[chosen]

    def partition(self, k: int, number: int, rng: np.random.Generator) -> np.ndarray:
        """Each component's share of each row. The kinds take turns: settled k-means, its seeds
        alone, and random shares, which suit components that overlap.
        """
        if number % 3 == 2:
            tilts = (
                rng.normal(size=(k, self.points.shape[1]))
                @ self.points.T
                / np.sqrt(self.points.shape[1])
            )
            shares = rng.dirichlet(np.full(k, 0.5), len(self.points)).T * np.exp(np.tanh(tilts))
            return LEAK / k + (1 - LEAK) * shares / shares.sum(axis=0)
        centres = self._seeds(k, rng)
        for _ in range(1 if number % 3 else LLOYD_STEPS):
            members = self._distances(centres).argmin(axis=0) == np.arange(k)[:, None]
            totals = members @ self.weights
            means = (members * self.weights) @ self.points / np.maximum(totals, 1e-300)[:, None]
            centres = np.where(totals[:, None] > 0, means, centres)
        # Even a little of a far row would swamp a component.
        leak = (LEAK if self.numeric else 0.2) * (self.squares < 1e4 * self.points.shape[1])
        return leak / k + (1 - leak) * members

    def halves(self, shares: np.ndarray, j: int) -> np.ndarray:
        """Which side each row is on, along the line on which component j is unusually wide."""
        points, weights = self.points[:, :HALVED_COLUMNS], shares * self.weights
        means = weights @ points / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        own, within = points - means[j], points - shares.T @ means
        pooled = (within.T * self.weights) @ within / self.weights.sum()
        ridge = 1e-3 * pooled.trace() / len(pooled) + 1e-12
        whitener = np.linalg.inv(np.linalg.cholesky(pooled + ridge * np.eye(len(pooled))))
        own = own @ whitener.T
        return own @ np.linalg.eigh((own.T * weights[j]) @ own)[1][:, -1] > 0
