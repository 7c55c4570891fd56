"""The mean and the variance, from the pieces of a density."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats
from expfam.families.tails import polynomials
from expfam.families.tails.densities import Densities
from expfam.families.tails.integration import Goal
from expfam.families.tails.normalising import Integrated, normalised

_GOAL = Goal(depth=36, moments=2)


def mean_and_variance(densities: Densities) -> tuple[Floats, Floats]:
    """Each is inf where it diverges. Both are NaN where the mean does so on both sides."""
    integrated, whole = normalised(densities, _GOAL), densities.limits.whole
    # Moments are taken about the heaviest piece, so that a narrow peak far from 0 keeps its digits.
    pieces = integrated.parts.pieces()
    order = np.lexsort(
        (np.where(np.isinf(pieces.high - pieces.low), -np.inf, pieces.log_mass), pieces.owner)
    )
    centre = pieces.low[order[np.cumsum(np.bincount(pieces.owner)) - 1]]
    shift = _moment(integrated, whole, centre, np.zeros(len(centre)), 1)
    variance = _moment(integrated, whole, centre, np.where(np.isfinite(shift), shift, 0), 2)
    return centre + shift, np.where(np.isnan(shift), np.nan, variance)


def _moment(
    integrated: Integrated, whole: bool, centre: Floats, shift: Floats, power: int
) -> Floats:
    """E (x - centre - shift) ** power, for a power of 1 or 2."""
    size, panels, counts, laws = integrated.parts
    pieces = integrated.parts.pieces()
    start = np.concatenate([panels.low, counts.low, laws.origin])
    offset = start - centre[pieces.owner] - shift[pieces.owner]
    # Each piece's moment is found in a unit of its own, since a square may overflow.
    extent = np.concatenate([panels.high, counts.low, laws.base]) - start
    unit = np.maximum(np.abs(offset) + np.abs(extent), 1e-300)
    ends = [len(panels), len(panels) + len(counts)]
    panel_offset, count_offset, law_offset = np.split(offset / unit, ends)
    panel_extent, _, law_extent = np.split(extent / unit, ends)

    x = panel_offset[:, None] + panel_extent[:, None] * (1 + polynomials.NODES) / 2
    if whole:
        values = panels.values * (x - 0.5 / unit[: len(panels), None]) ** power
        values = polynomials.as_summand(values, panels.high - panels.low)
    else:
        values = panels.values * x**power
    first, second = (law_extent**k * laws.exponent / (laws.exponent + k) for k in (1, 2))
    of_laws = law_offset + first if power == 1 else law_offset * (law_offset + 2 * first) + second

    relative = np.concatenate([polynomials.mean_of(values), count_offset**power, of_laws])
    log_scale = pieces.log_mass - integrated.log_total[pieces.owner] + power * np.log(unit)
    terms = relative * np.exp(log_scale)
    diverges = np.isinf(laws.high - laws.low) & (-laws.exponent < power + 1e-7)
    terms[ends[1] :][diverges] = np.sign(law_extent[diverges]) ** power * np.inf
    return np.bincount(pieces.owner, terms, size).astype(np.float64)
