"""Derivatives by central differences, and the protocol of a likelihood that can be differenced."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cache
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.fitting.smooth.coordinates import Coordinates


class Quadratic(NamedTuple):
    """Each group's mean log-likelihood to second order, along the columns of some basis."""

    value: Floats  # (groups,)
    gradient: Floats  # (groups, size)
    hessian: Floats  # (groups, size, size)
    outer: Floats  # the mean outer product of the rows' gradients, as the Hessian
    roughness: Floats  # as the gradient: how far the values stray from a cubic


@cache
def _offsets(size: int, is_wide: bool) -> Floats:
    """The centre; each axis at 1 and -1; each pair of axes at 1 and -1; each axis at 2 and -2."""
    axes = np.eye(size)
    first, second = np.triu_indices(size, 1)
    pairs = axes[first] + axes[second]
    far = [2 * axes, -2 * axes] if is_wide else []
    return np.vstack([np.zeros(size), axes, -axes, pairs, -pairs, *far])


class Stencil(NamedTuple):
    """The points about each group's own at which its likelihood is evaluated.

    A wide stencil has five points on each axis, not three. That gives a gradient of the fourth
    order, and a measure of the roughness.
    """

    centre: Floats  # (groups, size)
    basis: Floats  # (groups, size, size), with the step along each axis as a column
    is_wide: bool

    def points(self, coordinates: Coordinates) -> Floats:
        """Of shape (points, groups, size), with the centre first."""
        offsets = _offsets(coordinates.size, self.is_wide)
        return coordinates.moved(self.centre, np.einsum("gij,sj->sgi", self.basis, offsets))

    def scores(self, rises: Floats) -> Floats:
        """First differences, from the rises over the centre at the other points, along axis 0."""
        size = self.centre.shape[-1]
        return (rises[:size] - rises[size : 2 * size]) / 2

    def quadratic(self, value: Floats, rises: Floats, outer: Floats) -> Quadratic:
        """From the mean value at the centre, and its rises at the other points."""
        size = self.centre.shape[-1]
        axes, (first, second) = np.arange(size), np.triu_indices(size, 1)
        n_near, n_pairs = 2 * size, len(first)
        slope, bend = self.scores(rises), rises[:size] + rises[size:n_near]
        pairs, far = rises[n_near : n_near + 2 * n_pairs], rises[n_near + 2 * n_pairs :]
        mixed = (pairs[:n_pairs] + pairs[n_pairs:] - bend[first] - bend[second]) / 2
        roughness = np.zeros_like(slope)
        if self.is_wide:
            fourth_difference = far[:size] + far[size:] - 4 * bend
            slope = (4 * slope - (far[:size] - far[size:]) / 4) / 3
            bend = bend - fourth_difference / 12
            roughness = np.abs(fourth_difference) / 6
        hessian = np.empty((len(value), size, size))
        hessian[:, axes, axes] = bend.T
        hessian[:, first, second] = hessian[:, second, first] = mixed.T
        return Quadratic(value, slope.T, hessian, outer, roughness.T)


class Likelihood(ABC):
    """The mean log-likelihood of each of a batch of groups, as a function of its parameters."""

    coordinates: Coordinates
    # For each group and coordinate, a generous measure of a real parameter near 0.
    units: Floats

    @abstractmethod
    def values(self, points: Floats, active: Bools) -> Floats:
        """At points of shape (points, groups, size). It is -inf where the data are impossible."""

    @abstractmethod
    def of_groups(self, groups: Ints) -> Likelihood:
        """That of some groups of a batch alone."""

    def expand(self, stencil: Stencil, active: Bools) -> Quadratic:
        """To second order. Where any point is impossible, the Hessian is not finite."""
        values = self.values(stencil.points(self.coordinates), active)
        rises = values[1:] - values[0]
        scores = stencil.scores(rises).T
        return stencil.quadratic(values[0], rises, scores[:, :, None] * scores[:, None, :])

    def lengths(self, point: Floats) -> Floats:
        """The step in each coordinate that is long: a factor of e, or a real number's own size."""
        return np.where(self.coordinates.is_linear, np.maximum(np.abs(point), self.units), 1.0)
