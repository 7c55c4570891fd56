"""log(sum(exp(a))) over any axes, compiled and threaded."""

from math import prod
from types import EllipsisType
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam._types import Floats
from expfam.data.boxes import Boxes, side_by_side
from expfam.data.columns import ArrayData
from expfam.data.containers import as_data
from expfam.data.source import checked_axes
from expfam.data.threads import check_workers, run_all

CELLS = 2**19  # that one thread takes at a time


def logsumexp(
    a: Any,
    axis: int | tuple[int, ...] | None = None,
    *,
    keepdims: bool = False,
    workers: int | None = None,
) -> Floats:
    """log(sum(exp(a))) over some axes, in float64 and without overflow.

    Parameters
    ----------
    a : array, list, column or frame
        The logarithms of the terms. A NaN, null or masked entry makes its sum NaN.
    axis : int or tuple of int, optional
        The axes to sum over. By default, all of them.
    keepdims : bool, default False
        Whether to keep those axes in the result, with length 1.
    workers : int, optional
        The most threads to use. By default, one for each core. It does not change the result.

    Returns
    -------
    ndarray or float
        The logarithm of each sum. An empty sum gives -inf.

    Examples
    --------
    >>> round(float(ef.logsumexp([1000.0, 1000.0])), 3)
    1000.693
    >>> ef.logsumexp(np.log([[1, 3], [0.5, 0.5]]), axis=1).round(3)
    array([1.386, 0.   ])
    """
    check_workers(workers)
    data = as_data(a)
    axes = range(len(data.shape))
    reduced = tuple(axes) if axis is None else checked_axes(axis, len(axes))
    kept = tuple(each for each in axes if each not in reduced)
    if prod(data.shape) == 0:
        totals = np.full([data.shape[each] for each in kept], -np.inf)
    else:
        totals = _reduce(data.array(), kept, reduced, workers)
    if keepdims:
        totals = np.expand_dims(totals, reduced)
    return totals[()]


def _reduce(
    array: ArrayData, kept: tuple[int, ...], reduced: tuple[int, ...], workers: int | None
) -> Floats:
    """Each piece of work takes a box of the sums, and a box of the terms of each."""
    n_terms = CELLS // side_by_side(array.shape, reduced)
    array = array.map(lambda values: values.transpose(kept + reduced))
    kept_shape = array.shape[: len(kept)]
    terms = Boxes(array.shape[len(kept) :], n_terms)
    sums = Boxes(kept_shape, max(1, CELLS // terms.cells))
    subtotals = np.empty((terms.count, prod(kept_shape)))

    def work(number: int) -> None:
        sums_box, places = sums[number // terms.count]
        part = number % terms.count
        terms_box, _ = terms[part]
        # The ellipsis keeps an array with no axes from becoming a scalar.
        index: tuple[slice | EllipsisType, ...] = (*sums_box, *terms_box, ...)
        values = array.map(lambda values: values[index]).numbers()
        out = subtotals[part, places.start : places.stop]
        kernels.logsumexp_rows(values.reshape(len(places), -1), out)

    run_all(sums.count * terms.count, work, workers)
    totals: Floats = subtotals[0] if terms.count == 1 else logsumexp(subtotals, 0, workers=workers)
    return totals.reshape(kept_shape)
