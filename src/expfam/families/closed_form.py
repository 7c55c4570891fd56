"""The base of the built-in families of numbers that have sufficient statistics."""

from __future__ import annotations

from typing import Any

from expfam.core.protocols import CONSTANT, M, Sufficient
from expfam.data.block import Block
from expfam.data.containers import plain_column
from expfam.families.built_in import BuiltInFamily
from expfam.fitting.sufficient import fit_few_values
from expfam.results.fit import Fit
from expfam.summaries.base import Summary
from expfam.summaries.gaps import Gap, Gaps


class ClosedFormFamily(BuiltInFamily[M], Sufficient[M]):
    """One pass gives its statistics, and it solves for its parameters from those."""

    no_mle_reason = CONSTANT

    def fit_at_once(self, data: Any) -> Fit | None:
        spec = self.row_spec
        values = None if spec.has_labels else plain_column(data, most=spec.block_cells)
        return None if values is None else fit_few_values(self, values)

    def summarise_spread(self, block: Block) -> Summary:
        """The mean and the standard deviation, for a family that can match moments."""
        return Gaps.of(Gap.SQUARE, block, self.limits)
