"""The base of the built-in families of numbers that have sufficient statistics."""

from __future__ import annotations

from expfam.core.protocols import CONSTANT, M, Sufficient
from expfam.data.block import Block
from expfam.families.built_in import BuiltInFamily
from expfam.summaries.base import Summary
from expfam.summaries.gaps import Gap, Gaps


class ClosedFormFamily(BuiltInFamily[M], Sufficient[M]):
    """One pass gives its statistics, and it solves for its parameters from those."""

    no_mle_reason = CONSTANT

    def summarise_spread(self, block: Block) -> Summary:
        """The mean and the standard deviation, for a family that can match moments."""
        return Gaps.of(Gap.SQUARE, block, self.limits)
