"""Moves of a fitted model along the axes of its estimates' covariance."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats
from expfam.core.array_domains import correlation_of
from expfam.core.model import Model
from expfam.results.figures import Figures


class ErrorAxes:
    """Independent directions in the entries of the parameters that have standard errors.

    Attributes
    ----------
    errors, entries
        The standard error of each entry, or 0 where it has none; and its estimate.
    moves
        One standard error along each direction. Its axes are the directions, the batch and the
        entries.
    variances
        Along each direction, where every entry has a standard error of 1.
    """

    def __init__(self, fit: Figures[Model], cov: Floats) -> None:
        self._model = fit.model
        self._values = {name: fit.flat_params[name] for name in fit.flat_stderr}
        self._ends = np.cumsum(fit.model.count_entries(tuple(self._values)))[:-1]
        pieces = [np.reshape(value, (*fit.batch_shape, -1)) for value in self._values.values()]
        self.entries: Floats = np.concatenate(pieces, axis=-1)
        self.errors: Floats = np.nan_to_num(np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1)))
        # Of the correlations, so that the units of the parameters do not matter.
        self.variances, axes = np.linalg.eigh(np.nan_to_num(correlation_of(cov)))
        lengths = np.sqrt(np.maximum(self.variances, 0))[..., None, :]
        self.moves: Floats = np.moveaxis(self.errors[..., None] * axes * lengths, -1, 0)

    def model_at(self, move: Floats) -> Model:
        """The fitted model with this added to its entries, unchecked."""
        pieces = np.split(self.entries + move, self._ends, axis=-1)
        pairs = zip(self._values.items(), pieces, strict=True)
        return self._model.with_values(
            {name: piece.reshape(np.shape(value)) for (name, value), piece in pairs}
        )
