"""Evaluates a user's log density for a batch of models, whether or not it was written for one.

A formula with an `if` on a parameter fails on arrays, and one that sums a series may sum over the
batch too, and give a wrong answer with no error. So the vectorised result is checked.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from expfam._types import Floats
from expfam.core.protocols import Smooth


def vectorised_log_density(batch: Smooth, x: Floats) -> Floats | None:
    """The formula on arrays of parameters; None if that differs from the members' own values."""
    shape = np.broadcast_shapes(x.shape, batch.batch_shape)
    try:
        values = np.broadcast_to(batch.log_density(x), shape)
    except (TypeError, ValueError, IndexError):
        return None
    parameters = batch.parameter_values()
    for place in {0, values.size // 2, values.size - 1} if values.size else ():
        cell = np.unravel_index(place, shape)
        own = {name: np.broadcast_to(value, shape)[cell] for name, value in parameters.items()}
        if any(np.isnan(value) for value in own.values()):
            continue
        alone = np.ravel(batch.with_values(own).log_density(np.broadcast_to(x, shape)[cell][None]))
        is_close = abs(alone[0] - values[cell]) <= 1e-9 * max(abs(alone[0]), 1)
        if not is_close and (np.isfinite(alone[0]) or np.isfinite(values[cell])):
            return None
    return values


def log_density_by_member(batch: Smooth, x: Floats) -> Floats:
    """The formula for each distinct member in turn, on all the values that meet it."""
    shape = np.broadcast_shapes(x.shape, batch.batch_shape)
    members = batch.broadcast_to(batch.batch_shape).parameter_values()
    n_members = int(np.prod(batch.batch_shape))
    table = np.hstack([value.reshape(n_members, -1) for value in members.values()])
    _, firsts, codes = np.unique(table, axis=0, return_index=True, return_inverse=True)
    codes = np.broadcast_to(codes.reshape(batch.batch_shape), shape).reshape(-1)
    order = np.argsort(codes, kind="stable")
    edges = np.searchsorted(codes[order], np.arange(len(firsts) + 1))
    flat, values = np.broadcast_to(x, shape).reshape(-1), np.full(len(codes), np.nan)
    for first, (start, stop) in zip(firsts, pairwise(edges), strict=True):
        if not np.isnan(table[first]).any():
            member = batch.members_at(np.unravel_index(first, batch.batch_shape))
            values[order[start:stop]] = member.log_density(flat[order[start:stop]])
    return values.reshape(shape)
