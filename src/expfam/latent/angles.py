"""The mean and the variance of a mixture of angles, which no average of its components' gives."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from expfam._types import Floats
from expfam.core.components import Circular, Product
from expfam.core.model import Model
from expfam.latent.hidden import Hidden


def _leaves_in(model: Model, column: int) -> Iterator[tuple[Floats | float, Model]]:
    """The family that each component has in a column, with its weight in the whole mixture."""
    if not isinstance(model, Hidden):
        yield 1.0, model.part_at(column) if isinstance(model, Product) else model
        return
    weights = np.moveaxis(model.parameter_values()["weights"], -1, 0)
    for weight, component in zip(weights, model.components, strict=True):
        yield from ((weight * share, leaf) for share, leaf in _leaves_in(component, column))


def circular_moments(mixture: Hidden, column: int) -> tuple[Floats, Floats] | None:
    """The mean direction, and the mean square of the angle from it. None for other columns."""
    pieces: list[tuple[Floats | float, Circular]] = []
    for weight, leaf in _leaves_in(mixture, column):
        if not isinstance(leaf, Circular):
            return None
        pieces.append((weight, leaf))
    mean = np.angle(np.sum([weight * leaf.resultant() for weight, leaf in pieces], axis=0))
    return mean, np.sum([weight * leaf.mean_square_from(mean) for weight, leaf in pieces], axis=0)
