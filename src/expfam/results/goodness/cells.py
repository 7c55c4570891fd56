"""Pearson's test, for counts and for values that are known only by their bins."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Ints
from expfam.core.chances import log_between
from expfam.core.protocols import Ordered
from expfam.data.columns import ArrayData
from expfam.data.partly_known import Ends
from expfam.results.goodness.scheme import MOST_SIMULATED, Scheme, draws_above
from expfam.results.resamples import whole_size

LEAST_EXPECTED = 5  # rows in a cell, once neighbours are pooled
MOST_CELLS = 100


class Cells(Scheme):
    """Cell j is (edges[j], edges[j + 1]]. They are chosen once, from the fit to the data."""

    names = ("chi2",)

    def __init__(
        self, model: Ordered, ends: Ends, weights: Floats, candidates: Floats, size: int
    ) -> None:
        """The edges are some of the `candidates`, and a sample has `size` rows."""
        self._model, self._entry = model, None if ends.entry is None else ends.entry[:1]
        self._first = -np.inf if self._entry is None else float(self._entry[0])
        candidates = candidates[(candidates > self._first) & (candidates < np.inf)]
        self._fine_edges = np.concatenate([[self._first], candidates, [np.inf]])
        self._fine_chances = self._chances(model, self._fine_edges)
        self._edges = self._fine_edges[_pooled(self._fine_chances, LEAST_EXPECTED / size)]
        self._observed = self._counts(ends.high[None], weights[None])

    def _chances(self, members: Ordered, edges: Floats) -> Floats:
        logs = log_between(members, edges[:-1], edges[1:])
        chances: Floats = np.exp(logs - logs.max(axis=-1, keepdims=True))
        chances /= chances.sum(axis=-1, keepdims=True)
        return chances

    def _counts(self, high: Floats, weights: Floats | None) -> Floats:
        """The weight in each cell, for each sample."""
        n_cells = len(self._edges) - 1
        cells = np.searchsorted(self._edges[1:-1], high) + n_cells * np.arange(len(high))[:, None]
        flat = None if weights is None else weights.reshape(-1)
        counts = np.bincount(cells.reshape(-1), flat, len(high) * n_cells)
        return counts.reshape(-1, n_cells).astype(np.float64)

    def _chi_squared(self, members: Ordered, counts: Floats) -> Floats:
        expected = counts.sum(axis=1, keepdims=True) * self._chances(members, self._edges)
        terms = np.where(counts == expected, 0, (counts - expected) ** 2 / expected)
        totals: Floats = terms.sum(axis=1)[None]
        return totals

    def observed(self) -> tuple[Floats, Floats]:
        statistic = self._chi_squared(self._model, self._observed)[:, 0]
        return statistic, statistic

    def statistics(self, members: Ordered, samples: Ends, weights: Floats | None) -> Floats:
        return self._chi_squared(members, self._counts(samples.high, weights))


class Counts(Cells):
    """Of exact counts, whose samples are fitted count by count, as the data were."""

    def __init__(self, model: Ordered, ends: Ends, weights: Floats) -> None:
        self.cells = min(whole_size(weights.sum()), MOST_SIMULATED)
        entry = -np.inf if ends.entry is None else ends.entry[0]
        seen = model.tail_rows(ArrayData(np.array([entry])), upper=True)
        levels = np.linspace(0, 1, min(self.cells, 1000) + 2)[1:-1]
        quantiles = model.quantile_rows(ArrayData(seen * levels), upper=True)
        candidates = np.unique([quantiles - 1, quantiles]).astype(np.float64)
        super().__init__(model, ends, weights, candidates, self.cells)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Ends, None]:
        x = draws_above(self._model, self._entry, rng, (count, self.cells))
        return Ends(x, x, self._entry), None


class Bins(Cells):
    """Of rows in bins that do not overlap. A gap between two is one more bin, with no rows."""

    def __init__(self, model: Ordered, ends: Ends, weights: Floats) -> None:
        self._total = whole_size(weights.sum())
        super().__init__(model, ends, weights, np.union1d(ends.low, ends.high), self._total)
        self.cells = len(self._fine_chances)

    def draw(self, rng: np.random.Generator, count: int) -> tuple[Ends, Floats]:
        weights = rng.multinomial(self._total, self._fine_chances, count).astype(np.float64)
        low, high = (
            np.tile(end, (count, 1)) for end in (self._fine_edges[:-1], self._fine_edges[1:])
        )
        return Ends(low, high, self._entry), weights


def _pooled(chances: Floats, least: float) -> Ints:
    """The edges to keep, so that each cell has at least this chance and they are not too many."""
    if np.count_nonzero(chances >= least) > MOST_CELLS or chances.max() < least:
        least = max(least, 1 / MOST_CELLS)
    least = min(least, 0.25)
    kept, gathered = [0], 0.0
    for edge, chance in enumerate(chances.tolist(), start=1):
        gathered += chance
        if gathered >= least:
            kept.append(edge)
            gathered = 0.0
    return np.array([*kept[:-1], len(chances)])  # what is left over joins the last cell


def as_bins(ends: Ends, whole: bool) -> Ends | None:
    """The rows as bins, of which a count is its own; None if any two overlap."""
    low, high = ends.low, ends.high
    if whole:
        low, high = np.where(low == high, low - 1, np.floor(low)), np.floor(high)
    edges = np.union1d(low, high)
    is_one_bin = np.searchsorted(edges, high) - np.searchsorted(edges, low) == 1
    return Ends(low, high, ends.entry) if is_one_bin.all() else None
