"""The polynomial through a density's values at the Chebyshev nodes of a panel.

The nodes t run from -1 to 1. Products use `einsum`, since a threaded BLAS is slow on small arrays.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from expfam._types import Floats, Ints

N_NODES = 21
NODES: Floats = np.sin(np.pi * np.linspace(-0.5, 0.5, N_NODES))


class _Maps(NamedTuple):
    """Matrices that act on a row of values at the nodes."""

    to_series: Floats  # gives the Chebyshev coefficients
    to_curvature: Floats  # gives the second derivative at the nodes
    to_running_mean: Floats  # gives the Chebyshev coefficients of the mean over [-1, t]
    weights: Floats  # gives the mean over [-1, 1]
    series_to_powers: Floats  # acts on Chebyshev coefficients
    leja_order: Ints  # of the nodes, in which Newton's form of the polynomial is stable


def _times(rows: Floats, matrix: Floats) -> Floats:
    product: Floats = np.einsum("ij,jk->ik", rows, matrix)
    return product


@cache
def _maps() -> _Maps:
    identity = np.eye(N_NODES)
    halved_ends = np.where(np.abs(NODES) == 1, 0.5, 1)
    basis = chebyshev.chebvander(NODES, N_NODES - 1)
    to_series = basis * np.outer(halved_ends, halved_ends) * 2 / (N_NODES - 1)
    curvatures = np.asarray(chebyshev.chebval(NODES, chebyshev.chebder(identity, 2)), np.float64)
    running_means, powers = np.zeros((2, N_NODES, N_NODES))
    for degree, series in enumerate(identity):
        integral = chebyshev.chebint(series, lbnd=-1)
        running_means[degree, : degree + 1] = chebyshev.chebdiv(integral, [1, 1])[0]
        powers[degree, : degree + 1] = chebyshev.cheb2poly(series)
    to_running_mean = _times(to_series, running_means)
    order = [0]
    while len(order) < N_NODES:
        order.append(int(np.abs(NODES[:, None] - NODES[order]).prod(axis=1).argmax()))
    return _Maps(
        to_series,
        _times(to_series, curvatures),
        to_running_mean,
        to_running_mean.sum(axis=1),
        powers,
        np.array(order),
    )


def mean_of(values: Floats) -> Floats:
    """The mean of each row's polynomial over its panel."""
    mean: Floats = np.einsum("ij,j->i", values, _maps().weights)
    return mean


def truncation_error(values: Floats) -> Floats:
    """About how far each row's polynomial is from the function: its last coefficients."""
    error: Floats = np.abs(_times(values, _maps().to_series[:, -2:])).sum(axis=1)
    return error


def at_nodes(t: Floats, values: Floats) -> Floats:
    """The values at the true nodes, from those at points t to which the nodes were rounded."""
    order = _maps().leja_order
    points, differences = t.T[order], values.T[order]
    for k in range(1, N_NODES):
        differences[k:] = (differences[k:] - differences[k - 1]) / (points[k:] - points[k - 1])
    result: Floats = differences[-1]
    for k in range(N_NODES - 2, -1, -1):
        result = result * (NODES[:, None] - points[k]) + differences[k]
    return result.T


def as_summand(values: Floats, widths: Floats) -> Floats:
    """The polynomial whose integral from k to k + 1 is this one's value at k + 1/2.

    It is Euler and Maclaurin's formula, which turns a sum over counts into an integral.
    """
    unit = (2 / widths[:, None]) ** 2
    second = _times(values, _maps().to_curvature) * unit
    fourth = _times(second, _maps().to_curvature) * unit
    return values - second / 24 + fourth * (7 / 5760)


def running_means(values: Floats) -> Floats:
    """The mean over [-1, t] in powers of t: a row for each power, and a column for each panel."""
    series = _times(values, _maps().to_running_mean)
    return np.ascontiguousarray(_times(series, _maps().series_to_powers).T)


def integral(means: Floats, panel: Ints, share: Floats) -> Floats:
    """That over a share of each panel's width, from `running_means`. A tiny one is precise."""
    t = 2 * share - 1
    mean: Floats = means[-1].take(panel)
    for coefficients in means[-2::-1]:
        mean *= t
        mean += coefficients.take(panel)
    return share * mean


def integral_and_slope(means: Floats, panel: Ints, share: Floats) -> tuple[Floats, Floats]:
    """`integral`, and its derivative."""
    t = 2 * share - 1
    mean, slope = means[-1].take(panel), np.zeros(len(t))
    for coefficients in means[-2::-1]:
        slope *= t
        slope += mean
        mean *= t
        mean += coefficients.take(panel)
    return share * mean, mean + 2 * share * slope
