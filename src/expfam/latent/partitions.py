"""Partitions of a sample of rows, from which EM's starts are fitted."""

from __future__ import annotations

from collections.abc import Container

import numpy as np

from expfam._types import Bools, Floats
from expfam.data.columns import Data
from expfam.data.labels import ABSENT

LEAK = 0.01  # of each row's weight goes to the other components, so that none starts singular
LEAK_OF_LABELS = 0.2  # the same where no column holds numbers
HALVED_COLUMNS = 256  # the most that are looked at when a component is split
LLOYD_STEPS = 8
MAX_INDICATORS = 16  # of the commonest labels in a column


def columns_of(data: Data) -> list[Data]:
    """Each column of some rows, which may be single values."""
    return [data] if len(data.shape) == 1 else [data.column(j) for j in range(data.shape[1])]


def _centre_and_deviation(x: Floats, weights: Floats) -> tuple[float, float]:
    """The mean and standard deviation; or robust ones, where a few far values would set those."""
    middle = np.partition(x, len(x) // 2)[len(x) // 2]
    distances = np.abs(x - middle)
    if not (reach := distances.max()):
        return middle, 0
    z = (x - middle) / reach
    shift = z @ weights / weights.sum()
    deviation = reach * np.sqrt((z - shift) ** 2 @ weights / weights.sum())
    robust = float(30 * np.median(distances[distances > 0]))
    return (middle + reach * shift, deviation) if deviation <= robust else (middle, robust)


def _indicators(column: Data) -> Floats:
    codes = column.labels().codes
    commonest = np.argsort(-np.bincount(codes[codes != ABSENT]))[:MAX_INDICATORS]
    return np.equal(codes[:, None], commonest).astype(np.float64)


class Features:
    """Rows as points with no units: numbers in their deviations, and labels as indicators.

    `centres` and `deviations` are those of the `numeric` columns, and 0 for the others.
    """

    def __init__(self, data: Data, weights: Floats, numeric: Container[int]) -> None:
        columns = columns_of(data)
        self.weights = weights
        self.numeric = [j for j in range(len(columns)) if j in numeric]
        self.centres, self.deviations = np.zeros(len(columns)), np.zeros(len(columns))
        coordinates = []
        for j, column in enumerate(columns):
            if j not in numeric:
                coordinates.append(_indicators(column))
                continue
            x = column.floats()
            seen = np.isfinite(x) & (weights > 0)
            if seen.any():
                centre, deviation = _centre_and_deviation(x[seen], weights[seen])
                self.centres[j], self.deviations[j] = centre, deviation
                z = np.clip((x - centre) / (deviation or 1), -1e100, 1e100)
                coordinates.append(np.where(seen, z, 0)[:, None])
        self.points: Floats = np.hstack(coordinates) if coordinates else np.zeros((len(weights), 1))
        self._squares: Floats = (self.points**2).sum(axis=1)

    def partition(self, k: int, number: int, rng: np.random.Generator) -> Floats:
        """Each component's share of each row, for the start with this number.

        The kinds take turns: settled k-means, its seeds alone, and random shares, which suit
        components that overlap.
        """
        kind = number % 3
        if kind == 2:
            return self._random_shares(k, rng)
        members = self._k_means(self._seeds(k, rng), LLOYD_STEPS if kind == 0 else 1)
        # Even a little of a far row would swamp a component.
        is_near = self._squares < 1e4 * self.points.shape[1]
        leak = np.where(is_near, LEAK if self.numeric else LEAK_OF_LABELS, 0.0)
        shares: Floats = leak / k + (1 - leak) * members
        return shares

    def _squared_distances(self, centres: Floats) -> Floats:
        squares = self._squares - 2 * centres @ self.points.T + (centres**2).sum(axis=1)[:, None]
        distances: Floats = np.maximum(squares, 0)
        return distances

    def _seeds(self, k: int, rng: np.random.Generator) -> Floats:
        """Greedy k-means++: each seed is the best of a few draws."""
        chosen: list[int] = []
        nearest = np.full(len(self.points), np.inf)
        for _ in range(k):
            chances = self.weights
            if chosen and self.weights @ nearest > 0:
                chances = chances * nearest
            n_draws = 2 + int(np.log(k)) if chosen else 1
            draws = rng.choice(len(chances), n_draws, p=chances / chances.sum())
            distances = np.minimum(self._squared_distances(self.points[draws]), nearest)
            best = (distances @ self.weights).argmin()
            chosen.append(draws[best])
            nearest = distances[best]
        return self.points[chosen]

    def _k_means(self, centres: Floats, steps: int) -> Bools:
        """Which rows belong to each centre, at the last of some steps of Lloyd's algorithm."""
        numbers = np.arange(len(centres))[:, None]
        members: Bools = self._squared_distances(centres).argmin(axis=0) == numbers
        for _ in range(steps - 1):
            totals = members @ self.weights
            means = (members * self.weights) @ self.points / np.maximum(totals, 1e-300)[:, None]
            centres = np.where(totals[:, None] > 0, means, centres)
            members = self._squared_distances(centres).argmin(axis=0) == numbers
        return members

    def _random_shares(self, k: int, rng: np.random.Generator) -> Floats:
        """Each component leans towards the rows that lie in a random direction."""
        n_rows, width = self.points.shape
        tilts = rng.normal(size=(k, width)) @ self.points.T / np.sqrt(width)
        chances = rng.dirichlet(np.full(k, 0.5), n_rows).T * np.exp(np.tanh(tilts))
        shares: Floats = LEAK / k + (1 - LEAK) * chances / chances.sum(axis=0)
        return shares

    def means(self, responsibilities: Floats) -> Floats:
        """The mean point of each component's rows."""
        weights = responsibilities * self.weights
        totals = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        means: Floats = weights @ self.points / totals
        return means

    def halves(self, responsibilities: Floats, j: int) -> Bools:
        """Which side each row is on, along the line on which component j is unusually wide."""
        points = self.points[:, :HALVED_COLUMNS]
        means = self.means(responsibilities)[:, :HALVED_COLUMNS]
        residuals = points - responsibilities.T @ means
        pooled = (residuals.T * self.weights) @ residuals / self.weights.sum()
        ridge = 1e-3 * pooled.trace() / len(pooled) + 1e-12
        whitener = np.linalg.inv(np.linalg.cholesky(pooled + ridge * np.eye(len(pooled))))
        whitened = (points - means[j]) @ whitener.T
        scatter = (whitened.T * (responsibilities[j] * self.weights)) @ whitened
        widest = np.linalg.eigh(scatter)[1][:, -1]
        side: Bools = whitened @ widest > 0
        return side
