"""Where rows crowd more than a model expects, as at a narrow peak within a wide cluster."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._types import Bools, Floats, Ints
from expfam.latent.partitions import Features

MOST_COLUMNS = 8
N_SLICES = 256  # of equal weight, into which a column is cut
SPANS = (1, 2, 4, 8, 16, 32)  # slices in a stretch


class Crowd(NamedTuple):
    """A stretch of one column."""

    gain: float  # roughly the nats that a component there would add
    rows: Bools
    surplus: float  # the share of those rows that the model does not account for


@cache
def _stretches(n_slices: int) -> tuple[Ints, Ints]:
    """The first and the last edge of each run of slices."""
    firsts = np.concatenate([np.arange(n_slices + 1 - span) for span in SPANS])
    lasts = np.concatenate([np.arange(span, n_slices + 1) for span in SPANS])
    return firsts, lasts


def densest_crowd(features: Features, shares: Floats) -> Crowd | None:
    """Each component is taken for a Normal in each column. None if there are no numbers."""
    points, weights = features.points[: min(features.n_numeric, MOST_COLUMNS)], features.weights
    n_slices = min(N_SLICES, len(weights) // 4)
    if not (len(points) and n_slices):
        return None
    weighted = shares * (weights * features.is_near)
    counts = weighted.sum(axis=1) + 1e-300
    means = points @ weighted.T / counts
    deviations = np.sqrt(np.maximum(points**2 @ weighted.T / counts - means**2, 1e-12))
    order = features.ascending(len(points))
    # A stretch runs from one of these rows to another, and half a step beyond each.
    ranks = np.arange(n_slices + 1) * (len(weights) - 1) // n_slices
    weight_so_far = weights[order].cumsum(axis=1).take(ranks, axis=1)
    edges = points[np.arange(len(points))[:, None], order.take(ranks, axis=1)]
    margins = features.steps[: len(points), None] / 2

    def expected_below(x: Floats) -> Floats:
        below: Floats = special.ndtr((x[..., None] - means[:, None]) / deviations[:, None]) @ counts
        return below

    lows = expected_below(edges - margins)
    highs = expected_below(edges + margins) if margins.any() else lows
    firsts, lasts = _stretches(n_slices)
    seen = weight_so_far.take(lasts, axis=1) - weight_so_far.take(firsts, axis=1)
    expected = highs.take(lasts, axis=1) - lows.take(firsts, axis=1)
    expected = np.maximum(expected, 1e-3 * seen + 1e-300)
    # Equal values alone would only make a spike.
    is_crowded = (seen > expected) & (edges.take(lasts, axis=1) > edges.take(firsts, axis=1))
    gains = np.where(is_crowded, seen * np.log(seen / expected) - seen + expected, 0)
    column, best = divmod(int(gains.argmax()), len(firsts))
    low, high = edges[column, firsts[best]], edges[column, lasts[best]]
    rows = (low <= points[column]) & (points[column] <= high)
    return Crowd(float(gains[column, best]), rows, 1 - expected[column, best] / seen[column, best])
