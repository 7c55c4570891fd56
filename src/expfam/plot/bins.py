"""The edges of a histogram. Bins that hold unequal numbers of rounded values would show stripes."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats

ON_LATTICE = 0.9  # the share of the weight that must lie on multiples of the step


def rounding_step(values: Floats, shares: Floats) -> tuple[float, float] | None:
    """For sorted values that are rounded: one of them, and the step between them."""
    distinct, firsts = np.unique(values, return_index=True)
    if len(distinct) < 2:
        return None
    weights, gaps = np.add.reduceat(shares, firsts), np.diff(distinct)
    anchor = float(distinct[weights.argmax()])
    for gap in np.quantile(gaps, [0.25, 0], method="lower"):
        # The mean of the gaps that are one step has more digits than any one of them.
        step = float(gaps[np.abs(gaps / gap - 1) < 0.02].mean())
        multiples = (distinct - anchor) / step
        if weights @ (np.abs(multiples - np.round(multiples)) < 0.05) > ON_LATTICE * weights.sum():
            return anchor, step
    return None


def bin_edges(
    low: float, high: float, count: int, lattice: tuple[float, float] | None, is_logarithmic: bool
) -> Floats:
    """About `count` bins, whose edges lie midway between the values of any lattice."""
    edges = (np.geomspace if is_logarithmic else np.linspace)(low, high, count + 1)
    if lattice is None:
        return edges
    anchor, step = lattice
    places = np.round((edges - anchor) / step)
    places[-1] += 1
    if not is_logarithmic:
        width = max(1, round((places[-1] - places[0]) / count))
        places = places[0] + width * np.arange(np.ceil((places[-1] - places[0]) / width) + 1)
    edges = anchor + (np.unique(places) - 0.5) * step
    return edges[edges > 0] if is_logarithmic else edges
