"""How a family's parameters map to one of the kernels' laws, which have exact derivatives.

A law's *point* has four slots: a parameter on each of three axes, and an origin. The axes of the
laws with a location are that location, the scale and the shape. `_loops/smooth` has the formulas.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Floats, Values

Law = kernels.Law
LOCATION, SCALE, SHAPE, ORIGIN = range(4)
WITHOUT_TAILS = (Law.STUDENT_T, Law.BETA_BINOMIAL, Law.TWEEDIE)


class Role:
    """A parameter that stands in its slot as it is, and whose domain steps as the law's axis."""

    def __init__(self, axis: int) -> None:
        self.axis = axis

    def place(self, points: Floats, value: Floats) -> None:
        """Write the parameter into each point."""
        points[:, self.axis] = value

    def read(self, points: Floats) -> Floats:
        """The parameter at each point."""
        return points[:, self.axis].copy()

    def slopes(self, points: Floats) -> tuple[Floats | float, Floats | float]:
        """The first two derivatives of the law's axis in the coordinate of the domain."""
        return 1.0, 0.0


class Location(Role):
    """One that is given becomes the origin, and so keeps its bits."""

    def __init__(self) -> None:
        super().__init__(LOCATION)

    def place(self, points: Floats, value: Floats) -> None:
        points[:, ORIGIN], points[:, LOCATION] = value, 0

    def read(self, points: Floats) -> Floats:
        return points[:, ORIGIN] + points[:, LOCATION]

    def slopes(self, points: Floats) -> tuple[Floats, float]:
        return 1 / points[:, SCALE], 0.0


class ScaleOfLogs(Location):
    """The scale of x, whose logarithm is the location of log x."""

    def read(self, points: Floats) -> Floats:
        return points[:, ORIGIN] * np.exp(points[:, LOCATION])


class LocationOfLogs(Location):
    """The location of log x itself."""

    def place(self, points: Floats, value: Floats) -> None:
        points[:, ORIGIN], points[:, LOCATION] = 1, value

    def read(self, points: Floats) -> Floats:
        return np.log(points[:, ORIGIN]) + points[:, LOCATION]


class Reciprocal(Role):
    """One over its slot, as a Weibull's shape is of the scale of log x."""

    def place(self, points: Floats, value: Floats) -> None:
        points[:, self.axis] = 1 / value

    def read(self, points: Floats) -> Floats:
        return 1 / points[:, self.axis]

    def slopes(self, points: Floats) -> tuple[Floats | float, Floats | float]:
        # The scale's axis is its logarithm, and the shape's is the shape.
        return (-1.0, 0.0) if self.axis == SCALE else (-points[:, SHAPE], points[:, SHAPE])


class Form(NamedTuple):
    """A law, and the part that each parameter plays in it."""

    law: kernels.Law
    roles: Mapping[str, Role]
    in_logs: bool = False  # whether the law is that of log x
    threshold: float | None = None  # the location, where no parameter is
    trials: float = 0
    low: float = -np.inf  # it is truncated to these
    high: float = np.inf

    @property
    def has_tails(self) -> bool:
        """Whether the kernels can take rows that are censored or truncated."""
        return self.law not in WITHOUT_TAILS

    @property
    def for_kernels(self) -> tuple[int, bool, float, float, float]:
        """What they take as a form."""
        return int(self.law), self.in_logs, self.trials, self.low, self.high

    def points(self, values: Values, n_groups: int) -> Floats:
        """A point for each group, with NaN in the slots of the parameters that are not given."""
        points = np.full((n_groups, 4), np.nan)
        if self.threshold is not None:
            points[:, ORIGIN], points[:, LOCATION] = self.threshold, 0
        for name, value in values.items():
            self.roles[name].place(points, value)
        return points

    def values_at(self, points: Floats, names: tuple[str, ...]) -> Values:
        """Some of the parameters at each point."""
        return {name: self.roles[name].read(points) for name in names}

    def free_axes(self, free: tuple[str, ...]) -> tuple[bool, ...]:
        """Whether each axis is that of one of these parameters."""
        axes = [self.roles[name].axis for name in free]
        return tuple(axis in axes for axis in range(3))
