"""Evaluates a user's log density for a batch of models, whether or not it was written for one.

A formula with an `if` on a parameter fails on arrays, and one that sums a series may sum over the
batch too, and give a wrong answer with no error. So the vectorised result is checked.
"""

from __future__ import annotations

from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from expfam._types import Floats
from expfam.core.protocols import Smooth

N_PROBES = 9  # values that are tried alone

# For each family, the numbers of axes on which its formula has passed the check.
_CONFIRMED: WeakKeyDictionary[type[Smooth], set[int]] = WeakKeyDictionary()


def vectorised_log_density(batch: Smooth, x: Floats) -> Floats | None:
    """The formula on arrays of parameters; None if that differs from the members' own values."""
    shape = np.broadcast_shapes(x.shape, batch.batch_shape)
    try:
        values = np.broadcast_to(batch.log_density(x), shape)
    except (TypeError, ValueError, IndexError):
        return None
    if len(shape) in _CONFIRMED.get(type(batch), ()):
        return values
    parameters, x = batch.parameter_values(), np.broadcast_to(x, shape)
    confirming = set()
    for place in {0, values.size // 2, values.size - 1} if values.size else ():
        cell = np.unravel_index(place, shape)
        own = {name: np.broadcast_to(value, shape)[cell] for name, value in parameters.items()}
        if any(np.isnan(value) for value in own.values()):
            continue
        alone = np.ravel(batch.with_values(own).log_density(x[cell][None]))[0]
        if abs(alone - values[cell]) <= 1e-9 * max(abs(alone), 1) and np.isfinite(alone):
            confirming.add(tuple(own.values()))
        elif np.isfinite(alone) or np.isfinite(values[cell]):
            return None
    # Only members that differ in every parameter can show that the formula keeps them apart.
    if len(confirming) > 1 and all(len(set(same)) > 1 for same in zip(*confirming, strict=True)):
        _CONFIRMED.setdefault(type(batch), set()).add(len(shape))
    return values


def require_elementwise(model: Smooth, x: Floats) -> None:
    """Where the formula has ruled out all of x, check a few alone: it may have asked `any`."""
    order = np.argsort(x, axis=None)
    for place in np.unique(order[np.linspace(0, x.size - 1, N_PROBES).astype(int)]):
        cell = np.unravel_index(place, x.shape)
        member = model.broadcast_to(x.shape).members_at(cell) if model.batch_shape else model
        if any(np.isnan(value).any() for value in member.parameter_values().values()):
            continue
        if np.isfinite(member.log_density(x[cell][None])).all():
            raise ValueError(
                f"The log_density of {model.model_name} rules out {x[cell]} along with other "
                "values, but not alone. Treat each x by itself: use np.where, and not np.any."
            )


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
