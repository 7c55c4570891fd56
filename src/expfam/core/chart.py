"""A model's free parameters as one flat vector, with no constraints and no units."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any, Generic

import numpy as np

from expfam._types import Values
from expfam.core.model import Model

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    M = TypeVar("M", bound=Model, default=Model)
else:
    from typing import TypeVar

    M = TypeVar("M", bound=Model)


class Chart(Generic[M]):
    """Coordinates that are 0 at `origin`. An entry that is at a limit there stays at it."""

    def __init__(self, origin: M, free: tuple[str, ...], summary: Any = None) -> None:
        self.origin, self.free, self.values = origin, free, origin.parameter_values()
        movable = [domain.movable(self.values[name]) for name, domain in origin.domains.items()]
        edges = pairwise(np.cumsum([0, *(flags.size for flags in movable)]))
        self._runs = {
            name: (slice(*run), flags.shape)
            for name, run, flags in zip(self.values, edges, movable, strict=True)
        }
        self._units = {name: origin.step_unit(name) for name in free}
        # Over the coordinates of every parameter, which is what a compiled loss takes.
        self.moves = np.concatenate(
            [flags.reshape(-1) & (n in free) for n, flags in zip(self.values, movable, strict=True)]
        )
        self.size = int(self.moves.sum())
        self.basis = None if summary is None else origin.chart_basis(summary, free)
        if self.basis is not None:
            self.size = self.basis.shape[1]

    def values_at(self, theta: np.ndarray) -> Values:
        """The free parameters. Any axes of theta before the last are a batch."""
        batch = theta.shape[:-1]
        whole = np.zeros((*batch, len(self.moves)))
        whole[..., self.moves] = theta if self.basis is None else theta @ self.basis.T
        values = {}
        for name, unit in self._units.items():
            run, shape = self._runs[name]
            steps = whole[..., run].reshape((*batch, *shape))
            values[name] = self.origin.domains[name].moved(self.values[name], steps, unit)
        return values

    def model_at(self, theta: np.ndarray) -> Any:
        """The model, or None where rounding takes a parameter out of its range."""
        values, domains = self.values_at(theta), self.origin.domains
        if all(np.all(domains[name].contains(value)) for name, value in values.items()):
            return self.origin.with_values(values)
        return None

    def position(self, model: Model) -> np.ndarray:
        whole, values = np.zeros(len(self.moves)), model.parameter_values()
        for name, unit in self._units.items():
            steps = self.origin.domains[name].position(self.values[name], values[name], unit)
            whole[self._runs[name][0]] = np.reshape(steps, -1)
        steps = whole[self.moves]
        return steps if self.basis is None else np.linalg.solve(self.basis, steps)

    def entries(self, theta: np.ndarray) -> np.ndarray:
        """Every entry of the free parameters, along the last axis."""
        shapes = {name: (*theta.shape[:-1], np.size(self.values[name])) for name in self.free}
        return np.concatenate(
            [np.reshape(v, shapes[n]) for n, v in self.values_at(theta).items()], -1
        )

    def covariance(self, information: np.ndarray) -> np.ndarray | None:
        """That of the entries, given the information at the origin. None if it is singular."""
        scale = np.sqrt(np.diag(information))
        if not (np.isfinite(information).all() and (scale > 0).all()):
            return None
        sizes, axes = np.linalg.eigh(information / scale / scale[:, None])
        if self.size and sizes[0] < 1e-9:
            return None
        steps = 1e-4 * np.eye(self.size)
        near, far = (self.entries(k * steps) - self.entries(-k * steps) for k in (1, 2))
        root = ((8 * near - far) / 12e-4 / scale[:, None]).T @ axes / np.sqrt(sizes)
        return root @ root.T
