"""The user's `sample_weight`, checked as each block of it is read."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._build import kernels
from expfam._types import Shape
from expfam.data.boxes import Boxes
from expfam.data.columns import ArrayData, Box
from expfam.data.containers import as_data
from expfam.data.partly_known import spread_over
from expfam.data.support import Support
from expfam.errors import DataError

WEIGHTS = Support("from 0 to 1e300", 0.0, 1e300)  # so that sums of them do not overflow


class Weights:
    """A weight for each row, or for each place along the reduced axes."""

    def __init__(self, weights: Any, rows_shape: Shape, reduced: tuple[int, ...]) -> None:
        self.given = as_data(weights)
        self.data = spread_over("sample_weight", self.given, rows_shape, reduced)

    def read(self, box: Box) -> ArrayData:
        """The weights of these rows, checked."""
        try:
            weights = self.data.box(box).numbers()
        except DataError as error:
            raise DataError(f"sample_weight: {error}") from None
        if not kernels.all_within(weights.reshape(-1), WEIGHTS.bounds):
            raise self._refusal()
        return ArrayData(weights)

    def _refusal(self) -> DataError:
        """The error that counts all the bad weights, and shows the first."""
        boxes = Boxes(self.given.shape, 2**18)
        count, first = 0, ""
        for number in range(boxes.count):
            box, covered = boxes[number]
            weights = self.given.box(box).floats().reshape(-1)
            bad = np.flatnonzero(~WEIGHTS.contains(weights))
            if len(bad) and not count:
                index = tuple(map(int, np.unravel_index(covered[bad[0]], self.given.shape)))
                first = f"at index {index[0] if len(index) == 1 else index} ({weights[bad[0]]})"
            count += len(bad)
        return DataError(
            f"sample_weight must be {WEIGHTS.text}: {count} "
            f"{'weight is' if count == 1 else 'weights are'} not, the first {first}"
        )
