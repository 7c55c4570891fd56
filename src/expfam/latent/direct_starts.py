"""Starts for a mixture that is fitted by Newton's method, as under censoring or truncation.

Each start hands a stretch of the sorted values to each component, and fits it roughly to those.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from expfam._types import Codes, Floats, Ints, Values
from expfam.core.components import Atom
from expfam.core.composite import prefixed
from expfam.core.protocols import Ordered
from expfam.data.block import Block
from expfam.fitting.smooth.as_component import rough_values

SMALL_SHARE = 0.12  # of the rows, for a component at one end
SPILL = 0.02  # of every other row's weight, which keeps a component off a run of equal values


def starts_of(components: Sequence[Ordered], sample: Block) -> list[Values]:
    """Values of the weights and of the free parameters, for each group of the sample."""
    x, weights = sample.data.floats(), sample.row_weights()
    places = [j for j, each in enumerate(components) if not isinstance(each, Atom)]
    shares = np.zeros((len(x), len(components)))
    for j, each in enumerate(components):
        if isinstance(each, Atom) and each.atom_location is not None:
            shares[:, j] = (
                x == np.broadcast_to(each.atom_location, sample.n_groups)[sample.row_codes()]
            )
    # Counts at an atom may have come from the others too.
    shares *= 0.5 if all(each.row_spec.measure == "mass" for each in components) else 1
    left = 1 - shares.sum(axis=1)
    ranks = _ranks(x, weights * left, sample.row_codes(), sample.n_groups)
    are_alike = all(components[j] == components[places[0]] for j in places)
    starts = []
    for owners in _splits(ranks, len(places), are_alike):
        values: Values = {}
        for number, j in enumerate(places):
            shares[:, j] = left * np.where(owners == number, 1, SPILL)
            values |= prefixed(
                j, rough_values(components[j], sample.weighing(weights * shares[:, j]))
            )
        totals = sample.sums(shares + SPILL)
        starts.append({"weights": totals / totals.sum(axis=1, keepdims=True), **values})
    return starts


def _ranks(x: Floats, weights: Floats, codes: Codes, n_groups: int) -> Floats:
    """The share of its group's weight that lies before the middle of each row."""
    order, totals = np.lexsort((x, codes)), np.bincount(codes, weights, n_groups)
    before = np.empty(len(x))
    before[order] = np.cumsum(weights[order]) - weights[order] / 2
    return (before - (np.cumsum(totals) - totals)[codes]) / totals[codes]


def _splits(ranks: Floats, k: int, are_alike: bool) -> Iterator[Ints]:
    """For each start, the component of each row."""
    even = np.arange(1, k) / k
    rest = np.linspace(SMALL_SHARE, 1, k)[:-1]
    ends = np.linspace(SMALL_SHARE, 1 - SMALL_SHARE, k - 1)
    cuts = [even] if k == 1 else [even, rest, 1 - rest[::-1], *[ends] * (k > 2)]
    splits = [np.searchsorted(own, ranks) for own in cuts]
    if k > 1:
        splits.append(np.searchsorted(even, np.abs(2 * ranks - 1)))  # one within another
    for owners in splits:
        yield owners
        if not are_alike:
            yield k - 1 - owners


def by_median(components: Sequence[Ordered], fitted: Sequence[Floats], values: Values) -> Values:
    """The values, with components that were given alike in the order of their `fitted` medians."""
    ordered, weights = dict(values), values["weights"].copy()
    alike: dict[Ordered, list[int]] = {}
    for j, component in enumerate(components):
        alike.setdefault(component, []).append(j)
    for component, places in alike.items():
        order = np.argsort(np.stack([fitted[j] for j in places], axis=-1), axis=-1, kind="stable")
        weights[..., places] = np.take_along_axis(values["weights"][..., places], order, axis=-1)
        for name in component.free_parameters():
            own = np.stack([values[f"{j}.{name}"] for j in places], axis=1)
            own = np.take_along_axis(
                own, order.reshape(order.shape + (1,) * (own.ndim - 2)), axis=1
            )
            ordered |= {f"{j}.{name}": own[:, number] for number, j in enumerate(places)}
    return ordered | {"weights": weights}
