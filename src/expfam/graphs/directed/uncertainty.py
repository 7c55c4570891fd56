"""The errors of a network's estimates. With whole rows, each node's are independent."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Values
from expfam.core.composite import names_in_part, prefixed
from expfam.core.protocols import Smooth
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.fitting.smooth.local import all_coordinates
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.node import Node
from expfam.graphs.directed.summaries import Counted
from expfam.results.fit import Fit
from expfam.summaries.base import Summary
from expfam.summaries.derivatives import Derivatives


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


def chart_basis(model: Directed, summaries: list[Summary], free: tuple[str, ...]) -> Floats | None:
    """The steps in which to difference the likelihood after EM, given its expected `summaries`.

    A family that is only a log density cannot say how long a step of its location should be.
    """
    lengths: Values = {}
    for name, summary in zip(model.dag.others, summaries, strict=True):
        lengths |= prefixed(name, _step_lengths(model.named_parts[name], summary))
    if lengths.keys().isdisjoint(free):
        return None
    values, entries = model.parameter_values(), []
    for name, domain in model.domains.items():
        if name in free:
            movable = domain.movable(values[name])
            entries.append(np.broadcast_to(lengths.get(name, 1.0), movable.shape)[movable])
    return np.diag(np.concatenate(entries))


def _step_lengths(node: Node, summary: Summary) -> Values:
    """For each parameter that may be any real number, its standard error from one row."""
    if not (isinstance(summary, Derivatives) and isinstance(node.family, Smooth)):
        return {}
    coordinates, lengths = all_coordinates(node.family), {}
    errors = np.sqrt(summary.n[:, None] / np.diagonal(summary.outer, axis1=1, axis2=2))
    errors = np.where(np.isfinite(errors) & (errors > 0), errors, 1.0)
    for name, value in node.parameter_values().items():
        columns = np.equal(coordinates.owners, name) & coordinates.is_linear
        if columns.any():
            lengths[name] = errors[:, columns].reshape(np.shape(value)) / node.step_unit(name)
    return lengths
