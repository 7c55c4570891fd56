"""Where rows crowd more than a model expects, as at a narrow peak within a wide cluster."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._types import Bools, Floats
from expfam.latent.partitions import Features

MOST_COLUMNS = 8
N_SLICES = 256  # of equal weight, into which a column is cut
SPANS = (1, 2, 4, 8, 16, 32)  # slices in a stretch


class Crowd(NamedTuple):
    """A stretch of one column."""

    gain: float  # roughly the nats that a component there would add
    rows: Bools
    surplus: float  # the share of those rows that the model does not account for


def densest_crowd(features: Features, shares: Floats) -> Crowd | None:
    """Each component is taken for a Normal in each column. None if there are no numbers."""
    points, weights = features.points[: min(features.n_numeric, MOST_COLUMNS)], features.weights
    if not len(points):
        return None
    weighted = shares * (weights * features.is_near)
    counts = weighted.sum(axis=1) + 1e-300
    means = points @ weighted.T / counts
    deviations = np.sqrt(np.maximum(points**2 @ weighted.T / counts - means**2, 1e-12))
    order = features.ascending(len(points))
    weight_so_far = np.cumsum(weights[order], axis=1)
    # A stretch runs from one of these rows to another, and half a step beyond each.
    ranks = np.linspace(0, len(weights) - 1, min(N_SLICES, len(weights) // 4) + 1).astype(np.intp)
    edges = np.take_along_axis(points, order[:, ranks], axis=1)
    margins = features.steps[: len(points), None] / 2

    def expected_below(x: Floats) -> Floats:
        below: Floats = special.ndtr((x[..., None] - means[:, None]) / deviations[:, None]) @ counts
        return below

    lows, highs = expected_below(edges - margins), expected_below(edges + margins)
    firsts = np.concatenate([np.arange(len(ranks) - span) for span in SPANS])
    lasts = np.concatenate([np.arange(span, len(ranks)) for span in SPANS])
    if not len(firsts):
        return None
    seen = weight_so_far[:, ranks[lasts]] - weight_so_far[:, ranks[firsts]]
    expected = np.maximum(highs[:, lasts] - lows[:, firsts], 1e-3 * seen + 1e-300)
    # Equal values alone would only make a spike.
    is_crowded = (seen > expected) & (edges[:, lasts] > edges[:, firsts])
    gains = np.where(is_crowded, special.kl_div(seen, expected), 0)
    column, best = np.unravel_index(gains.argmax(), gains.shape)
    low, high = edges[column, firsts[best]], edges[column, lasts[best]]
    rows = (low <= points[column]) & (points[column] <= high)
    return Crowd(float(gains[column, best]), rows, 1 - expected[column, best] / seen[column, best])
