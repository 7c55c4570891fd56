"""A model's free parameters as one flat vector, with no constraints and no units."""

from __future__ import annotations

from typing import Generic, NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Shape, TypeVar, Values
from expfam.core.model import Model
from expfam.summaries.base import Tallied

M = TypeVar("M", bound=Model, default=Model, covariant=True)


class _Span(NamedTuple):
    """One parameter's coordinates."""

    places: slice  # among those of every parameter
    shape: Shape  # in which its domain takes them


class Chart(Generic[M]):
    """Coordinates that are 0 at `origin`. An entry that is at a limit there stays at it.

    With a `summary` of the data, the model may give them a basis that suits those data.
    """

    def __init__(self, origin: M, free: tuple[str, ...], summary: Tallied | None = None) -> None:
        self.origin, self.free, self.values = origin, free, origin.parameter_values()
        self._units = {name: origin.step_unit(name) for name in free}
        self._spans: dict[str, _Span] = {}
        flags, start = [], 0
        for name, domain in origin.domains.items():
            movable = domain.movable(self.values[name])
            self._spans[name] = _Span(slice(start, start + movable.size), movable.shape)
            flags.append(movable.reshape(-1) & (name in free))
            start += movable.size
        # Over the coordinates of every parameter, which is what a compiled loss takes.
        self.moves: Bools = np.concatenate(flags)
        self.basis = None if summary is None else origin.chart_basis(summary, free)
        self.size: int = int(self.moves.sum()) if self.basis is None else self.basis.shape[1]

    def values_at(self, theta: Floats) -> Values:
        """The free parameters. Any axes of theta before the last are a batch."""
        batch = theta.shape[:-1]
        whole = np.zeros((*batch, len(self.moves)))
        whole[..., self.moves] = theta if self.basis is None else theta @ self.basis.T
        values = {}
        for name, unit in self._units.items():
            places, shape = self._spans[name]
            steps = whole[..., places].reshape((*batch, *shape))
            values[name] = self.origin.domains[name].moved(self.values[name], steps, unit)
        return values

    def model_at(self, theta: Floats) -> M | None:
        """The model, or None where rounding takes a parameter out of its range."""
        values, domains = self.values_at(theta), self.origin.domains
        if all(np.all(domains[name].contains(value)) for name, value in values.items()):
            return self.origin.with_values(values)
        return None

    def position(self, model: Model) -> Floats:
        """The coordinates of a model."""
        whole, values = np.zeros(len(self.moves)), model.parameter_values()
        for name, unit in self._units.items():
            steps = self.origin.domains[name].position(self.values[name], values[name], unit)
            whole[self._spans[name].places] = np.reshape(steps, -1)
        theta: Floats = whole[self.moves]
        if self.basis is not None:
            theta[:] = np.linalg.solve(self.basis, theta)
        return theta

    def entries(self, theta: Floats) -> Floats:
        """Every entry of the free parameters, along the last axis."""
        batch = theta.shape[:-1]
        pieces = [
            np.reshape(value, (*batch, np.size(self.values[name])))
            for name, value in self.values_at(theta).items()
        ]
        return np.concatenate(pieces, axis=-1)

    def slopes(self) -> Floats:
        """Of the entries at the origin, by a five-point difference; a row for each coordinate."""
        steps = 1e-4 * np.eye(self.size)
        near, far = (self.entries(k * steps) - self.entries(-k * steps) for k in (1, 2))
        return (8 * near - far) / 12e-4

    def slopes_by_name(self) -> Values:
        """Those of each parameter's entries by its own coordinates, in a chart with no basis."""
        slopes, found, row, column = self.slopes(), {}, 0, 0
        for name in self.free:
            height, width = self.moves[self._spans[name].places].sum(), np.size(self.values[name])
            found[name] = slopes[row : row + height, column : column + width]
            row, column = row + height, column + width
        return found

    def covariance(self, information: Floats) -> Floats | None:
        """That of the entries, given the information at the origin. None if it is singular."""
        scale = np.sqrt(np.diag(information))
        if not (np.isfinite(information).all() and (scale > 0).all()):
            return None
        eigenvalues, eigenvectors = np.linalg.eigh(information / scale / scale[:, None])
        if self.size and eigenvalues[0] < 1e-9:
            return None
        root: Floats = (self.slopes() / scale[:, None]).T @ eigenvectors / np.sqrt(eigenvalues)
        return root @ root.T
