"""A regression's statistics: its misfit to second order, about some coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from expfam._types import AxisIndex, Bools, Codes, Floats
from expfam.core.domains import correlation_of
from expfam.summaries.base import Summary
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals

MISFIT, BASE, OFFSET, MOVED, WRONG_WAY = range(5)  # the totals


@dataclass(eq=False)
class Expansion(Summary):
    """Coefficients, here, are the intercept and then `coef`, along the last axis."""

    totals: Totals
    working: Scatter  # of the columns and the working residual, under the working weights
    at: Floats

    def __post_init__(self) -> None:
        self.tally = self.totals.tally

    @property
    def nbytes(self) -> int:
        return self.totals.nbytes + self.working.nbytes

    @property
    def overflowed(self) -> Bools:
        return self.working.overflowed

    @classmethod
    def join(cls, parts: Sequence[Expansion], max_memory: float) -> Expansion:
        return cls(
            Totals.join([part.totals for part in parts], max_memory),
            Scatter.join([part.working for part in parts], max_memory),
            np.concatenate([part.at for part in parts]),
        )

    def pool(self, codes: Codes, n_groups: int) -> Expansion:
        at = np.zeros((n_groups, self.at.shape[-1]))
        at[codes] = self.at
        return Expansion(self.totals.pool(codes, n_groups), self.working.pool(codes, n_groups), at)

    def take(self, *index: AxisIndex) -> Expansion:
        return Expansion(self.totals.take(*index), self.working.take(*index), self.at[index])

    def mean(self, total: int) -> Floats:
        per_row: Floats = self.totals.sums[..., total] / self.n
        return per_row

    @property
    def curvature(self) -> Floats:
        """The mean working weight."""
        return self.working.n / self.n

    def change(self, step: Floats) -> Floats:
        """The weighted mean of a step's change to the predictor."""
        shift: Floats = step[..., 0] + (step[..., 1:] * self.working.centre[..., :-1]).sum(axis=-1)
        return shift

    def misfit(self, coefficients: Floats, is_linear: bool) -> Floats:
        """The mean misfit. It is exact at `at`, and everywhere for a linear model."""
        step, working = coefficients - self.at, self.working
        shift, slopes, cov = self.change(step), step[..., 1:], working.cov
        spread = np.einsum("...i,...ij,...j->...", slopes, cov[..., :-1, :-1], slopes)
        spread = spread - 2 * (slopes * cov[..., -1, :-1]).sum(axis=-1)
        residual = working.centre[..., -1]
        if is_linear:
            left = (residual - shift) + working.offset[..., -1]
            mean_square: Floats = left**2 + np.maximum(cov[..., -1, -1] + spread, 0)
            return mean_square / 2
        rise: Floats = self.curvature * (shift * (shift - 2 * residual) + spread) / 2
        return self.mean(MISFIT) + rise

    def normal_matrix(self, with_intercept: bool) -> Floats:
        """The columns' second moments: about their means, unless the intercept is held."""
        cov, means = self.working.cov[..., :-1, :-1], self.working.centre[..., :-1]
        return cov if with_intercept else cov + means[..., :, None] * means[..., None, :]

    def whitener(self, with_intercept: bool, with_coef: bool) -> Floats:
        """W whose columns are steps that each change the predictor by 1, and independently.

        It has a row for every coefficient, and holds NaN where the columns are collinear.
        """
        batch, p = self.at.shape[:-1], self.at.shape[-1] - 1
        whitener = np.zeros((*batch, p + 1, with_intercept + p * with_coef))
        if with_coef:
            matrix = self.normal_matrix(with_intercept)
            scale = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
            sizes, axes = np.linalg.eigh(np.nan_to_num(correlation_of(matrix)))
            sizes = np.where(sizes[..., :1] > 2e-15 * p, sizes, np.nan)
            whitener[..., 1:, with_intercept:] = (
                axes / np.sqrt(sizes)[..., None, :] / scale[..., None]
            )
        if with_intercept:
            means = self.working.centre[..., :-1, None]
            whitener[..., 0, :] = -(means * whitener[..., 1:, :]).sum(axis=-2)
            whitener[..., 0, 0] = 1
        return whitener

    def step(
        self, held: Floats, with_intercept: bool, with_coef: bool, wanted: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Newton's step from `at`, and its gain. Coefficients that are held move to `held`.

        With `wanted`, the step that best changes the predictor by that constant instead.
        """
        working, free = self.working, np.arange(held.shape[-1]) > 0
        forced = np.where(np.where(free, with_coef, with_intercept), 0, held - self.at)
        residual = working.centre[..., -1] if wanted is None else wanted
        residual = residual - self.change(forced)
        products = working.cov[..., -1, :-1] * (wanted is None)
        if not with_intercept:
            products = products + working.centre[..., :-1] * residual[..., None]
        whitener = self.whitener(with_intercept, with_coef)
        scores = (whitener[..., 1:, :] * products[..., None]).sum(axis=-2)
        if with_intercept:
            scores[..., 0] = residual
        step = forced + (whitener * scores[..., None, :]).sum(axis=-1)
        return step, self.curvature * (scores**2).sum(axis=-1) / 2
