"""log(sum(exp(a))) over any axes, compiled and threaded."""

from math import prod
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.data.boxes import Boxes
from expfam.data.columns import as_data
from expfam.data.source import checked_axes
from expfam.data.threads import check_workers, run_all

CELLS = 2**19


def logsumexp(
    a: Any,
    axis: int | tuple[int, ...] | None = None,
    *,
    keepdims: bool = False,
    workers: int | None = None,
) -> Any:
    """log(sum(exp(a))) over `axis` (all axes by default), in float64 and without overflow.

    An empty sum gives -inf. A NaN, null or masked entry makes its sum NaN.
    """
    check_workers(workers)
    data = as_data(a)
    shape = data.shape
    axes = range(len(shape))
    reduced = tuple(axes) if axis is None else checked_axes(axis, len(shape))
    kept = tuple(a for a in axes if a not in reduced)
    kept_shape = tuple(shape[a] for a in kept)
    if prod(shape) == 0:
        totals = np.full(kept_shape, -np.inf)
    else:
        array = data.array().map(lambda values: values.transpose(kept + reduced))
        beside = prod(shape[reduced[-1] + 1 :]) if reduced else 1
        terms = Boxes(array.shape[len(kept) :], CELLS // min(beside, 256))
        rows = Boxes(kept_shape, max(1, CELLS // (terms.step * terms.inner)))
        partial = np.empty((terms.count, prod(kept_shape)))

        def work(number: int) -> None:
            row_box, places = rows[number // terms.count]
            part = number % terms.count
            values = array.box((*row_box, *terms[part][0], ...)).numbers()
            out = partial[part, places.start : places.stop]
            kernels.logsumexp_rows(values.reshape(len(places), -1), out)

        run_all(rows.count * terms.count, work, workers)
        totals = partial[0] if terms.count == 1 else logsumexp(partial, 0, workers=workers)
        totals = totals.reshape(kept_shape)
    return (np.expand_dims(totals, reduced) if keepdims else totals)[()]
