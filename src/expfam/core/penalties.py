"""The l1 penalty on the edges of a graph, and the choice of a graph by the extended BIC."""

from __future__ import annotations

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from expfam._types import Floats, Ints

HOPELESS = 20  # edges' worth of EBIC above the best, at which a path stops


class PenaltyPath(NamedTuple):
    """The penalties that ``l1="ebic"`` tried, from the largest down.

    Attributes
    ----------
    l1 : ndarray
        Each penalty. That of a `MultivariateNormal` is on its standardised columns.
    ebic : ndarray
        The extended BIC of the graph that it left, when that is refitted without it.
    n_edges : ndarray
        The edges that it left.
    natural : ndarray or None
        For an `Ising` or a `MarkovNet`, the penalised η, with a row for each penalty.
    """

    l1: Floats
    ebic: Floats
    n_edges: Ints
    natural: Floats | None


def is_penalty(value: object) -> bool:
    """Whether it is a finite number from 0."""
    return isinstance(value, Real) and 0 <= float(value) < np.inf


def ebic_gamma(l1: Any, gamma: Any, default: float) -> float | None:
    """The user's `gamma` if `l1` is "ebic"; and None if `l1` is a number."""
    if isinstance(l1, str) and l1 == "ebic":
        if not (gamma is None or is_penalty(gamma)):
            raise ValueError(f"gamma must be a number from 0, not {gamma!r}")
        return default if gamma is None else float(gamma)
    if not is_penalty(l1):
        raise ValueError(f'l1 must be a number from 0, or "ebic"; not {l1!r}')
    if gamma is not None:
        raise ValueError('gamma is a setting of l1="ebic"')
    return None


def edge_price(n: float, n_nodes: int, gamma: float) -> float:
    """What an edge adds to the extended BIC of Foygel and Drton."""
    return float(np.log(n) + 4 * gamma * np.log(n_nodes))
