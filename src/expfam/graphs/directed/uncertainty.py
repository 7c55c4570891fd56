"""The errors of a network's estimates. With whole rows, each node's are independent."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Values
from expfam.core.composite import names_in_part
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.node import Node
from expfam.graphs.directed.summaries import Counted
from expfam.results.fit import Fit


def standard_errors(model: Directed, summary: Counted) -> Values:
    """Of the tables, as proportions, and of each other node, from its own fit."""
    errors = {}
    for name, counts in model.split_cells(summary.counts).items():
        table, totals = model.table(name), counts.sum(axis=-1, keepdims=True)
        errors[f"{name}.probs"] = np.sqrt(table * (1 - table) / totals)
    for name, fit in summary.fits.items():
        values = model.named_parts[name].parameter_values()
        for key, error in fit.flat_stderr.items():
            errors[f"{name}.{key}"] = np.reshape(error, np.shape(values[key]))
    return errors


def dependence(model: Directed, summary: Counted, free: tuple[str, ...]) -> Floats:
    """The covariance of the free parameters' entries, up to the scale of each."""
    blocks: list[Floats] = []
    for name, node in model.named_parts.items():
        if not (own_free := names_in_part(name, node, free)):
            continue
        if name in model.dag.place:
            rows = model.table(name).reshape(node.size, -1)
            blocks.extend(diagonal(rows) - outer(rows))
        else:
            blocks.append(_node_dependence(node, summary.fits[name], own_free))
    return block_diagonal(blocks)


def _node_dependence(node: Node, fit: Fit, free: tuple[str, ...]) -> Floats:
    sizes = node.flat.count_entries(free)
    size = sum(sizes)
    each = fit.model.estimate_dependence(fit.statistics, free)
    each = np.broadcast_to(np.eye(size) if each is None else each, (node.size, size, size))
    # The blocks are by combination, but the network lists all of one parameter before the next.
    places = np.arange(node.size * size).reshape(node.size, size)
    by_parameter = np.split(places, np.cumsum(sizes)[:-1], axis=1)
    order = np.concatenate([own.reshape(-1) for own in by_parameter])
    reordered: Floats = block_diagonal(list(each))[np.ix_(order, order)]
    return reordered
