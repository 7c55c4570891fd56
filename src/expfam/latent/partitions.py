"""A sample's rows as points, and the partitions of them from which EM's starts are fitted."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from math import log

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats, Ints
from expfam.data.columns import Data
from expfam.data.labels import ABSENT
from expfam.latent.scales import Scales, column_of, numbers_in

LEAK = 0.01  # of each row's weight goes to the other components, so that none starts singular
LEAK_OF_LABELS = 0.2  # the same where no column holds more than two numbers
LLOYD_STEPS = 20
MAX_INDICATORS = 16  # of the commonest labels in a column
MOST_CELLS = 2**19  # of the rows of a sample, or of its indicators, since several copies are made
MOST_WHITENED = 256  # columns
LEAST_UNIT = 2  # steps of a rounded column, so that a rare step is no outlier

# The kinds of partition take turns.
KINDS = ("settled", "whitened", "seeds", "settled", "random", "whitened seeds", "scales", "random")
KINDS_ON_A_LINE = ("settled", "ranks", "seeds", "random", "scales")


def _indicators(data: Data, places: Sequence[int], room: int) -> Floats:
    """Those of the columns' commonest labels. Beyond the `room`, they share rows of the result,
    each with a sign of its own, which keeps distances much as they were.
    """
    rows: list[Floats] = []
    rng = np.random.default_rng(0)
    for place in places:
        codes = column_of(data, place).labels().codes
        for label in np.argsort(-np.bincount(codes[codes != ABSENT]))[:MAX_INDICATORS]:
            if len(rows) < room:
                rows.append((codes == label).astype(np.float64))
            else:
                rows[rng.integers(room)] += (codes == label) * rng.choice([-1.0, 1.0])
    return np.reshape(rows, (len(rows), data.shape[0]))


def principal_axes(residuals: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The weighted squares of some points about 0, ascending, and the axis of each as a column."""
    scatter = (residuals * weights) @ residuals.T
    scatter[~np.isfinite(scatter)] = 0
    squares, axes = np.linalg.eigh(scatter) if len(scatter) > 1 else (scatter[0], np.ones((1, 1)))
    return squares, axes


def whitener_of(residuals: Floats, weights: Floats) -> Floats:
    """The matrix that takes away the covariance of some points about 0, one in each column."""
    variances, axes = principal_axes(residuals, weights / weights.sum())
    ridge = 1e-5 * variances.sum() / len(variances) + 1e-300
    whitener: Floats = axes.T / np.sqrt(np.maximum(variances, 0) + ridge)[:, None]
    return whitener


def running_means(values: Floats, rng: np.random.Generator) -> Floats:
    """Along the last axis, in windows of a random length of up to about the root of them all."""
    n = values.shape[-1]
    reach = int(np.exp(rng.uniform(0, np.log(n) / 2)))
    firsts, lasts = np.maximum(np.arange(n) - reach, 0), np.minimum(np.arange(n) + reach + 1, n)
    sums = np.zeros((*values.shape[:-1], n + 1))
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    means: Floats = (sums.take(lasts, -1) - sums.take(firsts, -1)) / (lasts - firsts)
    return means


def _in_chunks(points: Floats) -> Floats:
    """As the kernel of k-means takes them."""
    width, n_rows = points.shape
    padded = np.zeros((width, n_rows + -n_rows % kernels.CHUNK_ROWS))
    padded[:, :n_rows] = points
    return np.ascontiguousarray(padded.reshape(width, -1, kernels.CHUNK_ROWS).swapaxes(0, 1))


class Features:
    """Rows as points with no units: numbers in their deviations, and labels as indicators.

    `points` has a column for each row.
    """

    def __init__(self, data: Data, weights: Floats, numeric: Sequence[int], scales: Scales) -> None:
        self.weights = weights
        units = np.hypot(scales.deviations, LEAST_UNIT * scales.steps)[numeric]
        is_binary = scales.n_values[numeric] <= 2
        units = np.where(is_binary & (scales.steps[numeric] > 0), scales.steps[numeric], units)
        z = numbers_in(data, numeric)
        z -= scales.centres[numeric, None]
        z /= np.where(units > 0, units, 1)[:, None]
        z[~np.isfinite(z)] = 0
        z.clip(-1e50, 1e50, out=z)
        labelled = sorted(set(range(len(scales.centres))) - set(numeric))
        room = max(MOST_CELLS // len(weights), MAX_INDICATORS)
        points = np.vstack([z, _indicators(data, labelled, room)]) if labelled else z
        self.n_numeric, self.steps = len(z), scales.steps[numeric] / np.where(units > 0, units, 1)
        self.points: Floats = points if len(points) else np.zeros((1, len(weights)))
        # Even a little of a far row would swamp a component.
        self.is_near = np.einsum("ji,ji->i", points, points) < 1e4 * len(self.points)
        self._orders: Ints = np.zeros((0, len(weights)), np.intp)
        self.leak = LEAK_OF_LABELS if is_binary.all() else LEAK

    @cached_property
    def _chunks(self) -> Floats:
        return _in_chunks(self.points)

    @cached_property
    def _whitened(self) -> Floats:
        """With no direction wider than another, a thin gap counts for more than a long spread."""
        points, weights = self.points[:MOST_WHITENED], self.weights * self.is_near
        centred = points - (points @ weights / weights.sum())[:, None]
        whitened: Floats = whitener_of(centred, weights) @ centred
        return whitened

    @cached_property
    def _whitened_chunks(self) -> Floats:
        return _in_chunks(self._whitened)

    def ascending(self, count: int) -> Ints:
        """The order of the rows in each of the first coordinates."""
        if len(self._orders) < count:
            self._orders = np.argsort(self.points[:count], axis=1)
        return self._orders[:count]

    def partition(
        self, k: int, number: int, rng: np.random.Generator, among: Floats | float = 1
    ) -> Floats:
        """Each component's share of each row, for the start with this number.

        It divides the part of each row that `among` has.
        """
        kinds = KINDS if len(self.points) > 1 else KINDS_ON_A_LINE
        kind = kinds[number % len(kinds)]
        if kind == "random":
            return self._random_shares(k, rng)
        chunks = self._whitened_chunks if kind.startswith("whitened") else self._chunks
        if kind == "ranks":
            chunks = _in_chunks(np.argsort(self.ascending(1)) / len(self.weights))
        if kind == "scales":
            chunks = _in_chunks(np.linalg.norm(self._whitened, axis=0)[None])
        return self._k_means(chunks, k, 1 if kind.endswith("seeds") else LLOYD_STEPS, rng, among)

    def spells(self, k: int, by_spread: bool, rng: np.random.Generator) -> Floats:
        """A partition of steps by the level, or the spread, about them, for states that last."""
        points = np.linalg.norm(self._whitened, axis=0)[None] if by_spread else self.points
        levels = running_means(points, rng)
        if by_spread:
            levels = np.sqrt(np.abs(levels))  # or the wildest spell would take most of the centres
        return self._k_means(_in_chunks(levels), k, LLOYD_STEPS, rng)

    def _k_means(
        self,
        chunks: Floats,
        k: int,
        steps: int,
        rng: np.random.Generator,
        among: Floats | float = 1,
    ) -> Floats:
        weights = np.zeros(len(chunks) * kernels.CHUNK_ROWS)
        weights[: len(self.weights)] = self.weights * among
        draws = rng.random((k, 2 + int(2 * log(k))))
        members, inertia = kernels.k_means(chunks, weights, draws, steps)
        members, leak = members[: len(self.weights)], self.leak
        if leak == LEAK:
            # Even that would blur clusters that are narrow beside the distances between them.
            leak = min(leak, max(0.1 * inertia / weights.sum() / chunks.shape[1], 1e-6))
        return self.leaky_shares(members, k, leak)

    def leaky_shares(self, members: Codes | Ints, k: int, leak: float) -> Floats:
        """Each row goes to its own component, but for a `leak` that all of them share."""
        leaks = leak * self.is_near
        shares: Floats = (members == np.arange(k)[:, None]) * (1 - leaks)
        shares += leaks / k
        return shares

    def _random_shares(self, k: int, rng: np.random.Generator) -> Floats:
        """Each component leans towards the rows in a random direction, as suits an overlap."""
        width, n_rows = self.points.shape
        tilts = rng.normal(0, width**-0.5, (k, width)) @ self.points
        chances = rng.standard_normal((k, n_rows)) ** 2 * np.exp(np.tanh(tilts))
        shares: Floats = chances * ((1 - LEAK) / chances.sum(axis=0)) + LEAK / k
        return shares

    def means(self, responsibilities: Floats) -> Floats:
        """The mean point of each component's rows."""
        weights = responsibilities * self.weights
        totals = np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)
        means: Floats = weights @ self.points.T / totals
        return means
