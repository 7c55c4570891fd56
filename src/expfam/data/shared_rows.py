"""The rows that several regressions all have, so that their likelihoods can be compared."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from expfam.data.columns import ArrayData, CodedData, Data, FrameData
from expfam.data.labels import ABSENT, Encoded


class Complete(NamedTuple):
    """A row counts only if it has all these columns. In any other, the target is missing too."""

    columns: tuple[Hashable, ...]
    target: Hashable

    def applied(self, data: Data) -> Data:
        """The data, with the target missing in each row that lacks one of the columns."""
        if not isinstance(data, FrameData):
            return data
        incomplete = data.select(self.columns).missing().any(axis=1)
        columns = dict(zip(data.names, data.columns, strict=True))
        target = columns[self.target]
        if target.numeric:
            columns[self.target] = ArrayData(np.where(incomplete, np.nan, target.floats()))
        else:
            labels, codes = target.numbered()
            coded = Encoded(labels, np.where(incomplete, ABSENT, codes))
            columns[self.target] = CodedData(coded, target.categories, target.name)
        return FrameData(list(columns), list(columns.values()))


class SharedRows(NamedTuple):
    """Data of any kind with a `Complete` rule, which is applied as they are read."""

    data: Any
    rule: Complete
