"""Some of a model's parameters, for a batch of groups, as the last axis of one array."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod

import numpy as np

from expfam._types import Bools, Floats, Shape, Values
from expfam.core.array_domains import Simplex
from expfam.core.domains import Domain, Probability
from expfam.data.support import LARGEST


def _is_unbounded(domain: Domain, shape: Shape) -> bool:
    return all(domain.contains(np.full(shape, end)) for end in (-LARGEST, LARGEST))


def _shares(weights: Floats) -> Floats:
    left = np.cumsum(weights[..., ::-1], axis=-1)[..., :0:-1]
    return np.divide(weights[..., :-1], left, out=np.zeros(left.shape), where=left != 0)


def _weights(shares: Floats) -> Floats:
    ones = np.ones((*shares.shape[:-1], 1))
    left = np.concatenate([ones, np.cumprod(1 - shares, axis=-1)], axis=-1)
    weights: Floats = left * np.concatenate([shares, ones], axis=-1)
    return weights


class Coordinates:
    """A *point* holds every entry of the parameters. A *step* has no constraints.

    A step is added to a real number, to the logarithm of a positive one, and to the logit of a
    probability. Weights that sum to 1 are held as probabilities too: each but the last, as its
    share of what those before it leave.
    """

    def __init__(self, domains: Mapping[str, Domain], shapes: Mapping[str, Shape]) -> None:
        """`shapes` names the parameters, with the shape of one value of each."""
        self.shapes = dict(shapes)
        self._weights = [name for name in shapes if isinstance(domains[name], Simplex)]
        domains = {**domains, **dict.fromkeys(self._weights, Probability())}
        shapes = {**shapes, **{name: (shapes[name][0] - 1,) for name in self._weights}}
        self.owners = [name for name, shape in shapes.items() for _ in range(prod(shape))]
        self.size = len(self.owners)
        self.is_linear = np.array(
            [_is_unbounded(domains[name], shapes[name]) for name in self.owners], bool
        )
        self.closed_ends = [domains[name].closed_ends() for name in self.owners]
        self._runs: dict[str, tuple[Domain, slice]] = {}
        first = 0
        for name, shape in shapes.items():
            self._runs[name] = domains[name], slice(first, first + prod(shape))
            first += prod(shape)

    def point_of(self, values: Mapping[str, Floats], batch: Shape) -> Floats:
        """Values that broadcast to a batch, as points of shape (*batch, size)."""
        point = np.empty((*batch, self.size))
        for name, (_, run) in self._runs.items():
            spread = np.broadcast_to(values[name], batch + self.shapes[name])
            spread = _shares(spread) if name in self._weights else spread
            point[..., run] = spread.reshape(*batch, run.stop - run.start)
        return point

    def values_at(self, point: Floats) -> Values:
        """The parameters by name."""
        return {
            name: _weights(point[..., run])
            if name in self._weights
            else point[..., run].reshape(point.shape[:-1] + self.shapes[name])
            for name, (_, run) in self._runs.items()
        }

    def moved(self, point: Floats, step: Floats) -> Floats:
        """Where a step leads. An entry whose step is 0 keeps its bits."""
        result = np.empty(np.broadcast_shapes(point.shape, step.shape))
        for domain, run in self._runs.values():
            result[..., run] = domain.moved(point[..., run], step[..., run], 1.0)
        return np.where(step == 0, point, result)

    def step_between(self, origin: Floats, point: Floats) -> Floats:
        """The step that leads from one point to another."""
        step = np.empty(np.broadcast_shapes(origin.shape, point.shape))
        for domain, run in self._runs.values():
            step[..., run] = domain.position(origin[..., run], point[..., run], 1.0)
        return np.where(origin == point, 0.0, step)

    def slopes(self, point: Floats) -> tuple[Floats, Floats]:
        """The first and second derivatives of each entry in its own coordinate."""
        step = np.full(self.size, 1e-4)
        ahead, behind = self.moved(point, step), self.moved(point, -step)
        first, second = (ahead - behind) / 2e-4, (ahead + behind - 2 * point) / 1e-8
        return np.where(self.is_linear, 1.0, first), np.where(self.is_linear, 0.0, second)

    def entry_slopes(self, point: Floats, names: tuple[str, ...]) -> Floats:
        """Of some parameters' entries, with a row for each and a column for each coordinate."""
        first, blocks = self.slopes(point)[0], []
        is_chosen = np.isin(self.owners, names)
        for name in (name for name in self._runs if name in names):
            run = self._runs[name][1]
            block = np.eye(self.size)[run] * first[..., None, :]
            if name in self._weights:
                # Each weight is linear in each share, so a difference is exact.
                shares, ones = point[..., None, run], np.eye(run.stop - run.start)
                change = _weights(shares + ones) - _weights(shares)
                block = change.swapaxes(-1, -2) @ block
            blocks.append(block[..., is_chosen])
        return np.concatenate(blocks, axis=-2)

    def off_limits(self, point: Floats) -> Floats:
        """With each entry that is at a limit moved some way in, so that steps can move it."""
        if not self.at_limit(point).any():
            return point
        point = point.copy()
        for j, name in enumerate(self.owners):
            for end in self.closed_ends[j]:
                nearby = self._runs[name][0].approaching(np.asarray(end))[0]
                point[..., j][point[..., j] == end] = nearby
        return point

    def grains(self, point: Floats) -> Floats:
        """The shortest step that changes each entry."""
        return np.where(self.is_linear, np.spacing(np.abs(point)), np.finfo(np.float64).eps)

    def contains(self, point: Floats) -> Bools:
        """Which points have every parameter in its domain."""
        inside = np.ones(point.shape[:-1], bool)
        for name, value in self.values_at(point).items():
            domain = Simplex() if name in self._weights else self._runs[name][0]
            inside &= domain.contains(value)
        return inside

    def at_limit(self, point: Floats) -> Bools:
        """Which entries are at an end of their domain, which no step can leave."""
        flags = np.zeros(point.shape, bool)
        for domain, run in self._runs.values():
            flags[..., run] = domain.on_boundary(point[..., run])
        return flags

    def names_of(self, entries: Bools) -> list[str]:
        """The parameters that these entries of one point belong to."""
        return list(dict.fromkeys(self.owners[j] for j in np.flatnonzero(entries)))
