"""What the engine asks of the target's distribution."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats
from expfam.core.linking import Dispersion
from expfam.regression.design.rows import Targets

# A table of derivatives has a column for each row. It begins with the log-likelihood and with the
# row's parts of the deviance and of Pearson's statistic, in units of the dispersion. Then come the
# slopes in each predictor, and the information in each pair.
VALUE, DEVIANCE, PEARSON, SLOPES = range(4)

Law = tuple[object, ...]  # as the kernels take it


def new_table(n_predictors: int, n_rows: int) -> Floats:
    """Of zeros."""
    return np.zeros((SLOPES + n_predictors * (n_predictors + 3) // 2, n_rows))


def information_line(n_predictors: int, k: int, m: int) -> int:
    """That of a pair of predictors."""
    return SLOPES + n_predictors + max(k, m) * (max(k, m) + 1) // 2 + min(k, m)


class Sample(NamedTuple):
    """Some rows of each group, from which to guess."""

    values: Floats  # typical of their targets
    trials: Floats | None
    weights: Floats
    groups: Codes
    n_groups: int

    def sums(self, values: Floats | Bools | float) -> Floats:
        """The weighted sum in each group."""
        return np.bincount(self.groups, self.weights * values, self.n_groups).astype(np.float64)


class Response(ABC):
    """`eta` has a line for each predictor, and a column for each row."""

    n_predictors: int
    has_deviance = False
    has_variance_function = False  # whether it is one of the families of R's glm
    dispersion: Dispersion | None = None
    is_canonical = True  # whether the errors come from the same information as Newton's steps
    is_differenced = False  # whether its derivatives are those of a formula that may have kinks
    may_level_off = False  # whether a likelihood that only tends to its supremum is still a fit

    def law(self, is_expected: bool = False) -> Law | None:
        """The compiled law that gives its table, if there is one."""
        return None

    def table(
        self, targets: Targets, eta: Floats, moving: Bools, is_expected: bool = False
    ) -> Floats:
        """That of the derivatives, which need only be right for the `moving` predictors.

        With `is_expected` it has the information from which the standard errors come.
        """
        law = self.law(is_expected)
        assert law is not None
        return kernels.row_derivatives(law, targets[:4], np.ascontiguousarray(eta))

    def log_densities(self, targets: Targets, eta: Floats) -> Floats:
        """NaN or -inf in a row that is impossible."""
        values: Floats = self.table(targets, eta, np.zeros(self.n_predictors, bool))[VALUE]
        return values

    def dispersed_weight(self, n: Floats, deviance_total: Floats) -> Floats:
        """That of the rows that have a part in Pearson's statistic, out of all n."""
        return n

    # Starts

    def linearised(self, values: Floats) -> Floats | None:
        """The targets on a scale on which the first predictor shifts them, if there is one."""
        return None

    def from_residuals(self, residuals: Floats) -> Floats:
        """Residuals on that scale, as values of the target."""
        return residuals

    @abstractmethod
    def guess(self, sample: Sample) -> Floats:
        """Constant predictors that suit each group, with shape (groups, predictors)."""

    def safer(self, intercepts: Floats) -> Floats:
        """Others like a guess, under which more rows are possible."""
        return intercepts

    # The ends of the range

    def edges(self, targets: Targets) -> tuple[Floats, Floats] | None:
        """Where the first predictor's range is finite, the bounds that each row may press on.

        The bound is infinite where the row's own likelihood keeps it from the edge.
        """
        return None

    @property
    def has_edges(self) -> bool:
        """Whether `edges` gives any."""
        return False

    def harmless_moves(self, targets: Targets) -> Iterator[Floats]:
        """Tables v of the shape of `eta`. If every v·move ≥ 0, no length of a move harms the row.

        It gains if any is above 0. There are none where no row could gain for ever.
        """
        return iter(())

    def advice(self) -> str:
        """For the error of a fit whose parameters have run off."""
        return "Drop those columns, or pass l2=."
