"""The least spread that a component may have, and what it means for one to rest there."""

from __future__ import annotations

from collections.abc import Sequence
from math import log
from typing import Any, NamedTuple

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.components import FLAT, FLOOR, Flags, Gaussian, HasFloor, Product
from expfam.core.model import Model
from expfam.core.parameters import short
from expfam.latent.scales import Scales
from expfam.solvers.em import Held

# A value that is rounded to a step has a probability of at most 1, and so a density of at most
# 1 / step. That is the peak of a Normal whose deviation is this share of the step.
ROUNDED_SD = 1 / np.sqrt(2 * np.pi)
MOST_OF_COLUMN = 0.5  # of its deviation, which that floor may be where one value is most of it
MEANT_TO_BIND = 1e-3  # of a column's deviation, below which a user's floor only stops a collapse


def least_deviations(centres: Floats, deviations: Floats) -> Floats:
    """The floors that float64 needs. A constant column has only its size to go by."""
    sizes = np.where(centres != 0, np.abs(centres), 1)
    above_rounding = np.maximum(FLOOR * deviations, 1e-14 * np.abs(centres))
    return np.where(deviations > 0, above_rounding, FLOOR * sizes)


class Floors(NamedTuple):
    """The least standard deviation in each column."""

    least: Floats  # at which a component of any family has collapsed
    normal: Floats  # which a family that `HasFloor` is kept to
    deviations: Floats  # of the data
    is_chosen: Bools  # whether the user sets that, as a constraint of the model

    @classmethod
    def plain(cls, least: Floats) -> Floors:
        """Those that float64 needs, and no more."""
        return cls(least, least, least / FLOOR, np.zeros(len(least), bool))

    @classmethod
    def of(cls, scales: Scales, min_sd: Floats | None, k: int, is_spherical: bool) -> Floors:
        """For k components. The user's `min_sd` takes the place of what rounding would set."""
        least = least_deviations(scales.centres, scales.deviations)
        # One component cannot collapse. Nor is anything resolved if each can have a value its own.
        is_moot = k == 1 or np.prod(np.minimum(scales.n_values, k + 1)) <= k
        by_rounding = np.minimum(ROUNDED_SD * scales.steps, MOST_OF_COLUMN * scales.deviations)
        asked = by_rounding * (not is_moot) if min_sd is None else min_sd
        if is_spherical:
            least = np.full_like(least, least.max())
            asked = np.full_like(least, asked.min() if min_sd is None else asked.max())
        is_meant = (asked > least) & (asked >= MEANT_TO_BIND * scales.deviations)
        return cls(
            least, np.maximum(least, asked), scales.deviations, is_meant & (min_sd is not None)
        )

    def of_column(self, place: int) -> Floors:
        """Those of one column alone."""
        own = [place]
        return Floors(self.least[own], self.normal[own], self.deviations[own], self.is_chosen[own])

    def notes(self, blank: Model, flags: Flags) -> list[Held]:
        """On a component whose floors bind in the columns that are flagged."""
        # A fixed spread was only estimated along with the others of its stack.
        columns = [j for j in np.flatnonzero(flags).tolist() if not _has_fixed_spread(blank, j)]
        return [self._note(_spread_name(blank, j, flags[j]), j, flags[j]) for j in columns]

    def _note(self, name: str, column: int, flag: int) -> Held:
        if self.is_chosen[column]:
            return Held(f"has its {name} at min_sd", windfall=0)
        narrowing = self.deviations[column] / self.normal[column]
        if flag == FLAT:
            narrowing = min(narrowing, FLOOR**-0.5)
        # Its rows also lie at its mean, which is worth half a nat more than a deviation away.
        windfall = log(narrowing) + 0.5 if narrowing > 1 else 0
        return Held(f"has its {name} at the floor", collapsed=True, windfall=windfall)


def _has_fixed_spread(blank: Model, column: int) -> bool:
    family = blank.part_at(column) if isinstance(blank, Product) else blank
    given = family.set_values()
    return isinstance(family, Gaussian) and family.spread_names()[0] in given


def _spread_name(component: Model, column: int, flag: int) -> str:
    if isinstance(component, Product):
        return f"{component.key_at(column)}.{_spread_name(component.part_at(column), 0, flag)}"
    assert isinstance(component, HasFloor)
    return component.floored_name(column, flag)


def checked_min_sd(given: Any, width: int, names: Sequence[object] | None) -> Floats:
    """The user's `min_sd`, as a number for each column."""
    if hasattr(given, "keys"):
        by_name = dict(given)
        if unknown := [name for name in by_name if name not in (names or range(width))]:
            raise ValueError(
                f"min_sd names {unknown[0]!r}, which is not a column of the model. Those are "
                f"{short(list(names or range(width)))}."
            )
        given = [by_name.get(name, 0) for name in names or range(width)]
    values = np.asarray(given)
    is_numbers = values.dtype.kind in "fiu" and values.shape in ((), (width,))
    if not (is_numbers and np.all((values >= 0) & (values < np.inf))):
        for_each = f", or one for each of the {width} columns" * (width > 1)
        raise ValueError(f"min_sd must be a finite number from 0{for_each}, not {given!r}")
    return np.full(width, values, np.float64)
