"""The Kolmogorov-Smirnov distance between weighted data and a univariate model."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.families.univariate import Univariate
from expfam.results.fit import Fit

STRIDE = 32  # each round of the search looks this much more closely


class Sample:
    """The usable rows of the data, with the flat index of each one's group in the fit."""

    def __init__(self, fit: Fit, reader: Reader) -> None:
        def usable(block: Block) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
            x = block.data.floats()
            rows = block.counted(~np.isnan(x))
            codes = np.zeros(1, np.int32)
            if block.groups is not None:
                known = fit.model.batch_groups
                codes = block.groups.keys[0] if known is None else known.find(block.groups)
                codes = codes[block.row_codes()[rows]]
            return x[rows], None if block.weights is None else block.weights[rows], codes

        values, weights, codes = zip(*reader.collect(usable), strict=True)
        self.x = np.concatenate(values)
        self.weights = None if weights[0] is None else np.concatenate(weights, dtype=np.float64)
        self.codes = np.concatenate(codes) if fit.batch_shape else None
        self.sort()

    def sort(self) -> None:
        if self.codes is None and self.weights is None:
            self.x = np.sort(self.x)
            return
        order = np.argsort(self.x) if self.codes is None else np.lexsort((self.x, self.codes))
        self.x = self.x[order]
        self.weights = None if self.weights is None else self.weights[order]
        self.codes = None if self.codes is None else self.codes[order]

    def group_of(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows), np.intp) if self.codes is None else self.codes[rows]

    def model_for(self, model: Univariate, rows: Any) -> Univariate:
        if self.codes is None:
            return model
        return model.members_at(np.unravel_index(self.codes[rows], model.batch_shape))

    def starts(self) -> np.ndarray:
        """The first row of each group that has any."""
        changes: Any = [] if self.codes is None else np.flatnonzero(np.diff(self.codes)) + 1
        return np.concatenate([[0], changes]).astype(np.intp)


@np.errstate(all="ignore")
def ks_distance(fit: Fit, sample: Sample) -> Any:
    """The cdf is evaluated only where its rise leaves room for a larger distance."""
    model: Univariate = fit.model
    if model.row_spec.period is not None:
        unwound = object.__new__(Sample)
        vars(unwound).update(vars(sample), x=sample.model_for(model, ...).unwound(sample.x))
        sample = unwound
        sample.sort()
    n, starts = len(sample.x), sample.starts()
    totals = None if sample.weights is None else np.concatenate([[0], np.cumsum(sample.weights)])
    ends = np.append(starts[1:], n)

    def share(before: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The share of each row's group that stands before a place."""
        run = np.searchsorted(starts, rows, "right") - 1
        first, at, last = (
            i if totals is None else totals[i] for i in (starts[run], before, ends[run])
        )
        return (at - first) / (last - first)

    largest = np.zeros(np.size(fit.n))

    def measure(rows: np.ndarray) -> np.ndarray:
        x, models = ArrayData(sample.x[rows]), sample.model_for(model, rows)
        at = models.tail_rows(x, upper=False)
        just_below = ArrayData(np.nextafter(x.values, -np.inf))
        below = (
            models.tail_rows(just_below, upper=False) if "mass" in model.row_spec.measure else at
        )
        # Among tied values the first and the last row give the two sides of the jump.
        distances = np.maximum(share(rows + 1, rows) - at, below - share(rows, rows))
        np.fmax.at(largest, sample.group_of(rows), distances)
        return np.stack([at, below])

    left, right = starts, ends - 1
    cdf_left, cdf_right = measure(left), measure(right)
    while True:
        room = np.maximum(share(right, left) - cdf_left[0], cdf_right[1] - share(left + 1, left))
        live = (right - left > 1) & (room > largest[sample.group_of(left)])
        if not live.any():
            break
        pieces = min(STRIDE, int((right - left)[live].max()))
        knots = left[live, None] + (right - left)[live, None] * np.arange(pieces + 1) // pieces
        values = measure(knots.reshape(-1)).reshape(2, *knots.shape)
        left, right = knots[:, :-1].reshape(-1), knots[:, 1:].reshape(-1)
        cdf_left, cdf_right = values[..., :-1].reshape(2, -1), values[..., 1:].reshape(2, -1)
    result = np.where(fit.failed, np.nan, largest.reshape(fit.batch_shape))
    return result if fit.batch_shape else float(result)
