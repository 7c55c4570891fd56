"""The number of trials of a count of successes, which a regression may give each row for itself."""

from __future__ import annotations

from functools import cached_property
from typing import Self

import numpy as np

from expfam._types import Array, Bools, Floats, Index, Shape
from expfam.core.protocols import M
from expfam.data.columns import Data
from expfam.data.support import Support
from expfam.families.built_in import BuiltInFamily
from expfam.families.discrete.counting import checked_trials, counts_up_to


def trials_or_column(trials: object) -> int | str:
    """The user's number of trials, or the name of the column that has them."""
    return trials if isinstance(trials, str) else checked_trials(trials)


class WithTrials(BuiltInFamily[M]):
    """Only `with_trials` makes the trials an array. They are then a part of the batch."""

    trials: int

    @property
    def trials_column(self) -> str | None:
        """The name of their column, if they are given so."""
        trials: object = self.trials
        return trials if isinstance(trials, str) else None

    def _check_together(self) -> None:
        super()._check_together()
        _ = self.limits

    def require_free(self) -> tuple[str, ...]:
        _ = self.limits
        return super().require_free()

    @cached_property
    def limits(self) -> Support:
        if self.trials_column is not None:
            raise ValueError(
                f"trials must be one whole number from 1. It can name a column, as "
                f"{self.trials!r} does, only in a Regression that sets the other parameters."
            )
        return counts_up_to(self.trials if isinstance(self.trials, int) else np.max(self.trials))

    def with_trials(self, trials: Array) -> Self:
        """A copy with trials for each member of a batch, unchecked."""
        counts = np.asarray(trials).astype(np.int64)
        is_one_number = counts.size and counts.min() == counts.max() > 0
        return self._replace(trials=int(counts.flat[0]) if is_one_number else counts)

    def _shape_of_batch(self) -> Shape:
        batch = super()._shape_of_batch()
        return (
            batch
            if isinstance(self.trials, int | str)
            else np.broadcast_shapes(batch, np.shape(self.trials))
        )

    def members_at(self, index: Index) -> Self:
        members = super().members_at(index)
        if isinstance(self.trials, int | str):
            return members
        return members.with_trials(np.broadcast_to(self.trials, self.batch_shape)[index])

    def screen(self, data: Data) -> tuple[Floats, Bools, Bools]:
        x, inside, missing = super().screen(data)
        return x, inside if isinstance(self.trials, int) else inside & (x <= self.trials), missing
