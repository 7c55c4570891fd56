"""The mean and covariance of vectors."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from expfam._build import kernels
from expfam._types import Array, AxisIndex, Bools, Codes, Floats
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.limits import require_memory
from expfam.summaries.base import Summary, join_tallies, pool_tally, shift_for_weights


@dataclass(eq=False)
class Scatter(Summary):
    """Each group's mean and covariance. A row that is only partly missing counts as bad."""

    tally: Floats
    centre: Floats  # the mean is centre + offset
    offset: Floats
    cov: Floats

    @classmethod
    def of(cls, block: Block) -> Scatter:
        """Of the block's rows."""
        width = block.data.shape[1]
        require_memory(
            8 * (block.n_groups + 1) * width**2,
            block.max_memory,
            f"{block.n_groups} covariance matrices of {width} columns",
            "Fit fewer columns or groups at a time, use Independent, or raise max_memory=.",
        )
        return cls._of_rows(block.data.numbers(), block.weights, block.codes, block.n_groups)

    @classmethod
    def _of_rows(
        cls,
        rows: Array,
        weights: Array | None,
        codes: Codes | None,
        n_groups: int,
        offsets: Floats | None = None,
    ) -> Scatter:
        """Of rows + offsets. Without `codes`, the groups are equal runs of rows."""
        if codes is None:
            edges = np.arange(n_groups + 1) * (len(rows) // n_groups)
        else:
            order, edges = kernels.group_order(codes, n_groups)
            rows = rows.take(order, axis=0)
            weights = None if weights is None else weights.take(order, axis=0)
            offsets = None if offsets is None else offsets.take(order, axis=0)
        with serial_blas if rows.shape[1] > kernels.WIDEST_WITHOUT_BLAS else nullcontext():
            summary = cls(*kernels.scatter(rows, weights, edges, offsets))
            if weights is not None and (shift := shift_for_weights(summary.n)):
                larger = np.ldexp(weights.astype(np.float64), shift)
                summary = cls(*kernels.scatter(rows, larger, edges, offsets))
                summary.tally[0] = np.ldexp(summary.n, -shift)
        return summary

    @property
    def overflowed(self) -> Bools:
        variances = np.diagonal(self.cov, axis1=-2, axis2=-1)
        underflowed = (variances != 0) & (np.abs(variances) < 1e-290)
        out_of_range: Bools = (underflowed | ~np.isfinite(variances)).any(axis=-1)
        return out_of_range

    @classmethod
    def join(cls, parts: Sequence[Scatter], max_memory: float) -> Scatter:
        fields = zip(*((part.centre, part.offset, part.cov) for part in parts), strict=True)
        return cls(join_tallies(parts), *map(np.concatenate, fields))

    def pool(self, codes: Codes, n_groups: int) -> Scatter:
        # The covariance of the groups' means, plus the mean of their covariances.
        pooled = self._of_rows(self.centre, self.n, codes, n_groups, self.offset)
        pooled.tally = pool_tally(self.tally, codes, n_groups)
        shares = np.divide(self.n, pooled.n[codes], out=np.zeros(len(codes)), where=self.n > 0)
        within = kernels.group_sums(self.cov.reshape(len(codes), -1), shares, codes, n_groups)
        pooled.cov += within.reshape(pooled.cov.shape)
        return pooled

    def take(self, *index: AxisIndex) -> Scatter:
        return Scatter(
            self.tally[:, *index], self.centre[index], self.offset[index], self.cov[index]
        )
