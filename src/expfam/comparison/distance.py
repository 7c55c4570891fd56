"""The Kolmogorov-Smirnov distance between weighted data and a univariate model."""

from __future__ import annotations

from math import prod
from typing import NamedTuple

import numpy as np

from expfam._types import Array, Floats, Ints, Shape
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.families.univariate import Univariate
from expfam.results.fit import Fit

STRIDE = 32  # each round of the search looks this much more closely
FEW_ROWS = 512  # which cost less to take all at once than a search would


class SortedSample:
    """The usable rows of the data, sorted by their group and then by their value.

    `codes` has the flat index of each row's group in the batch, and is None for a single model.
    """

    def __init__(
        self, values: Floats, weights: Floats | None, codes: Array | None, batch_shape: Shape
    ) -> None:
        if codes is None and weights is None:
            values = np.sort(values)
        else:
            order = np.argsort(values) if codes is None else np.lexsort((values, codes))
            values = values[order]
            weights = None if weights is None else weights[order]
            codes = None if codes is None else codes[order]
        self.values, self.weights, self.codes = values, weights, codes
        self.batch_shape = batch_shape
        # The first row of each group that has any, and the row after its last.
        changes = np.zeros(0, np.intp) if codes is None else np.flatnonzero(np.diff(codes)) + 1
        self.starts: Ints = np.append(0, changes)
        self.ends: Ints = np.append(changes, len(values))
        self._weight_before = None if weights is None else np.append(0, np.cumsum(weights))

    @classmethod
    def read(cls, rows: Rows, fit: Fit) -> SortedSample:
        """The rows of a fit, in its groups."""
        fitted_groups = fit.model.batch_groups

        def usable(block: Block) -> tuple[Floats, Array | None, Array]:
            values = block.data.floats()
            kept = block.counted(~np.isnan(values))
            weights = None if block.weights is None else block.weights[kept]
            if block.groups is None:
                return values[kept], weights, np.zeros(1, np.int32)
            places = (
                block.groups.keys[0] if fitted_groups is None else fitted_groups.find(block.groups)
            )
            return values[kept], weights, places[block.row_codes()[kept]]

        values, weights, codes = zip(*rows.collect(usable), strict=True)
        return cls(
            np.concatenate(values),
            None if weights[0] is None else np.concatenate(weights, dtype=np.float64),
            np.concatenate(codes) if fit.batch_shape else None,
            fit.batch_shape,
        )

    def unwound(self, model: Univariate) -> SortedSample:
        """With each angle in the turn over which its model's cdf rises."""
        values = self.model_for(model, slice(None)).unwound(self.values)
        return SortedSample(values, self.weights, self.codes, self.batch_shape)

    def group_of(self, rows: Ints) -> Array:
        """The flat index of each row's group."""
        return np.zeros(len(rows), np.intp) if self.codes is None else self.codes[rows]

    def model_for(self, model: Univariate, rows: Ints | slice) -> Univariate:
        """The member of the batch for each row."""
        if self.codes is None:
            return model
        return model.members_at(np.unravel_index(self.codes[rows], self.batch_shape))

    def share_before(self, places: Ints, rows: Ints) -> Floats:
        """The share of the weight of each row's group that stands before a place in the order."""
        run = np.searchsorted(self.starts, rows, "right") - 1
        first, at, last = (
            place if self._weight_before is None else self._weight_before[place]
            for place in (self.starts[run], places, self.ends[run])
        )
        share: Floats = (at - first) / (last - first)
        return share


class _Cdf(NamedTuple):
    """At some rows. The two differ where the model has a mass."""

    at: Floats  # P(X <= x)
    below: Floats  # P(X < x)


def _cdf_at(model: Univariate, sample: SortedSample, rows: Ints) -> _Cdf:
    values, members = sample.values[rows], sample.model_for(model, rows)
    at = members.tail_rows(ArrayData(values), upper=False)
    if "mass" not in model.row_spec.measure:
        return _Cdf(at, at)
    return _Cdf(at, members.tail_rows(ArrayData(np.nextafter(values, -np.inf)), upper=False))


@np.errstate(all="ignore")
def ks_distance(model: Univariate, sample: SortedSample) -> Floats:
    """The largest gap between the model's cdf and that of the data, in each group.

    Both only rise, so their values at the ends of a span of rows bound the gap within it. The cdf
    is evaluated only in the spans that leave room for a larger gap than any found so far.
    """
    if model.row_spec.period is not None:
        sample = sample.unwound(model)
    share_before, largest = sample.share_before, np.zeros(prod(sample.batch_shape))
    # Each row of knots cuts one span into pieces. At first, the spans are the whole groups.
    knots = np.column_stack([sample.starts, sample.ends - 1])
    if len(knots) == 1 and len(sample.values) <= FEW_ROWS:
        knots = np.arange(len(sample.values))[None]
    while True:
        rows = knots.reshape(-1)
        cdf = _cdf_at(model, sample, rows)
        # Among tied values the first and the last row give the two sides of the jump.
        gaps = np.maximum(
            share_before(rows + 1, rows) - cdf.at, cdf.below - share_before(rows, rows)
        )
        np.fmax.at(largest, sample.group_of(rows), gaps)

        left, right = knots[:, :-1].reshape(-1), knots[:, 1:].reshape(-1)
        least_cdf = cdf.at.reshape(knots.shape)[:, :-1].reshape(-1)
        greatest_cdf = cdf.below.reshape(knots.shape)[:, 1:].reshape(-1)
        bound = np.maximum(
            share_before(right, left) - least_cdf, greatest_cdf - share_before(left + 1, left)
        )
        is_open = (right - left > 1) & (bound > largest[sample.group_of(left)])
        if not is_open.any():
            return largest.reshape(sample.batch_shape)
        lengths = (right - left)[is_open]
        n_pieces = min(STRIDE, int(lengths.max()))
        knots = left[is_open, None] + lengths[:, None] * np.arange(n_pieces + 1) // n_pieces
