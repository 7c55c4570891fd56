"""The sufficient statistics of a linear regression, and its likelihood at any parameters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from expfam._build import kernels
from expfam._types import AxisIndex, Bools, Codes, Floats
from expfam.core.linking import Dispersion
from expfam.data.block import Block
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI
from expfam.regression.design.layout import Layout
from expfam.regression.design.predictors import columns_of_design
from expfam.regression.design.rows import Reading
from expfam.regression.design.sheets import screened
from expfam.regression.engine.expansion import IRREGULAR, Expansion
from expfam.regression.engine.information import dot
from expfam.regression.engine.sums import DEVIANCE, PEARSON, TARGET, VALUE, WEIGHT
from expfam.summaries.base import Summary
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals

# The totals, which only a fit that was saved with Fisher's scoring has filled in: half its unit
# deviance, and the part of its log-likelihood that depends on the target alone.
MISFIT, BASE, N_SAVED_TOTALS = 0, 1, 5


@dataclass(eq=False)
class LeastSquares(Summary):
    """Those of a weighted least-squares problem. A linear regression's is about 0."""

    totals: Totals
    working: Scatter  # of the columns and the residual
    at: Floats  # the intercept and the slopes

    def __post_init__(self) -> None:
        self.tally = self.totals.tally

    @classmethod
    def of(cls, reading: Reading, layout: Layout, block: Block) -> LeastSquares:
        """Of a block, in which the layout has no factors."""
        columns = columns_of_design(layout.predictors[0].design, reading)
        offset, target = reading.offset(), reading.targets().low
        residuals = target if offset is None else np.subtract(target, offset, dtype=np.float64)
        tally, usable = screened(reading, block)
        rows = block if usable is None else block.weighing(usable * block.row_weights())
        working = Scatter.of(rows.holding_numbers(np.vstack([columns, residuals]).T))
        totals = Totals(tally, np.zeros((block.n_groups, N_SAVED_TOTALS)))
        return cls(totals, working, np.zeros((block.n_groups, 1 + len(columns))))

    @property
    def nbytes(self) -> int:
        return self.totals.nbytes + self.working.nbytes

    @property
    def overflowed(self) -> Bools:
        return self.working.overflowed

    @classmethod
    def join(cls, parts: Sequence[LeastSquares], max_memory: float) -> LeastSquares:
        return cls(
            Totals.join([part.totals for part in parts], max_memory),
            Scatter.join([part.working for part in parts], max_memory),
            np.concatenate([part.at for part in parts]),
        )

    def pool(self, codes: Codes, n_groups: int) -> LeastSquares:
        at = np.zeros((n_groups, self.at.shape[-1]))
        at[codes] = self.at
        return LeastSquares(
            self.totals.pool(codes, n_groups), self.working.pool(codes, n_groups), at
        )

    def take(self, *index: AxisIndex) -> LeastSquares:
        return LeastSquares(self.totals.take(*index), self.working.take(*index), self.at[index])

    def _expansion(self, size: int) -> Expansion:
        """With a dispersion of 1, and with nothing for it yet. The frame takes off the means."""
        working, batch, width = self.working, np.shape(self.n), self.at.shape[-1]
        weight, slopes = np.asarray(working.n)[..., None], slice(1, width)
        matrix, frame = np.zeros((2, *batch, size, size))
        gradient, at = np.zeros((2, *batch, size))
        matrix[..., 0, 0] = working.n
        matrix[..., slopes, slopes] = weight[..., None] * working.cov[..., :-1, :-1]
        gradient[..., 0] = working.n * working.centre[..., -1]
        gradient[..., slopes] = weight * working.cov[..., -1, :-1]
        frame += np.eye(size)
        frame[..., 0, slopes] = -working.centre[..., :-1]
        at[..., :width] = self.at
        totals = np.zeros((*batch, IRREGULAR + 1))
        totals[..., WEIGHT], totals[..., TARGET] = self.n, np.nan
        return Expansion(
            self.tally, totals, gradient, matrix, at[..., :0], at, frame, np.arange(size)
        )

    def of_linear_model(self) -> Expansion:
        """About the mean of the residuals, so that its square is never taken away again."""
        working, expansion = self.working, self._expansion(self.at.shape[-1] + 1)
        left = working.offset[..., -1]
        expansion.at[..., 0] += working.centre[..., -1]
        expansion.gradient[..., 0] = self.n * left
        expansion.totals[..., DEVIANCE] = self.n * (working.cov[..., -1, -1] + left**2) / 2
        return expansion

    def of_saved_scoring(self, dispersion: Dispersion | None, coefficients: Floats) -> Expansion:
        """That of a fit by Fisher's scoring, with the dispersion that is last in `coefficients`."""
        expansion = self._expansion(coefficients.shape[-1])
        precision, peak = np.ones(()), np.zeros(())
        if dispersion is not None:
            log = expansion.at[..., -1] = coefficients[..., -1]
            precision = np.exp(-dispersion.power * log)
            if dispersion.name == "sd":
                peak, curvature = -log - LOG_ROOT_TWO_PI, np.asarray(2.0)
            else:
                peak = kernels.gamma_peak(precision)
                curvature = precision * kernels.digamma_gaps(precision)[1]
        expansion.gradient *= precision[..., None]
        expansion.matrix *= precision[..., None, None]
        if dispersion is not None:
            expansion.matrix[..., -1, -1] = self.n * curvature
        sums = self.totals.sums
        expansion.totals[..., VALUE] = (
            sums[..., BASE] + self.n * peak - precision * sums[..., MISFIT]
        )
        return expansion


def linear_about(expansion: Expansion, coefficients: Floats) -> Expansion:
    """A linear regression's expansion about any other coefficients, the last of which is log sd.

    It is exact, and has the expected information.
    """
    step, n = expansion.step_to(coefficients), np.asarray(expansion.n)
    scale = np.exp(-2 * step[..., -1])
    step[..., -1] = 0
    pull = expansion.information.times(step)
    squares = 2 * expansion.totals[..., DEVIANCE] - dot(step, 2 * expansion.gradient - pull)
    squares = scale * np.maximum(squares, 0)
    gradient = scale[..., None] * (expansion.gradient - pull)
    matrix = scale[..., None, None] * expansion.matrix
    matrix[..., -1, :] = matrix[..., :, -1] = 0
    gradient[..., -1], matrix[..., -1, -1] = squares - n, 2 * n
    totals = expansion.totals + np.zeros(squares.shape)[..., None]
    totals[..., DEVIANCE], totals[..., PEARSON] = squares / 2, squares
    totals[..., VALUE] = -n * (coefficients[..., -1] + LOG_ROOT_TWO_PI) - squares / 2
    at = coefficients + np.zeros(gradient.shape)
    return replace(expansion, totals=totals, gradient=gradient, matrix=matrix, at=at)
