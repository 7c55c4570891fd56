"""A distribution of numbers that is known by its log density. All else follows from that."""

from __future__ import annotations

import numpy as np

from expfam._types import Bools, Floats, Shape
from expfam.core.protocols import M, Smooth
from expfam.data.columns import Data
from expfam.families.base import SimpleFamily
from expfam.families.univariate import Univariate


class Density(Univariate[M], SimpleFamily[M], Smooth[M]):
    """The distribution's side of a `Family`."""

    @property
    def support_text(self) -> str:
        return self.limits.text

    def screen(self, data: Data) -> tuple[Floats, Bools, Bools]:
        x = data.floats()
        return x, self.limits.contains(x), np.isnan(x)

    def logpdf_rows(self, data: Data) -> Floats:
        x, inside, missing = self.screen(data)
        if np.all(inside):
            return self.checked_log_density(x)
        # A user's function sees only values in the support.
        somewhere_inside = float(np.clip(1.0, self.limits.low, self.limits.high))
        values = self.checked_log_density(np.where(inside, x, somewhere_inside))
        return np.where(inside, values, np.where(missing, 0.0, -np.inf))

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        raise NotImplementedError

    def quantile_rows(self, data: Data, upper: bool) -> Floats:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        raise NotImplementedError

    def _var(self) -> Floats:
        raise NotImplementedError
