"""One regression on some rows: what moves, in which basis, and under what penalty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from expfam._types import Bools, Floats
from expfam.regression.design.layout import Arrangement, Layout
from expfam.regression.design.sheets import Sheet
from expfam.regression.engine.information import dot, product
from expfam.regression.engine.passes import Passes
from expfam.regression.engine.sums import (
    Basis,
    Depth,
    Sums,
    Tabulate,
    likelihood_sums,
    tabulated_sums,
    width_of_sums,
)
from expfam.regression.responses.base import Response


@dataclass(frozen=True)
class Problem:
    """Whatever has an entry for each coefficient is in the kernels' order."""

    layout: Layout
    arrangement: Arrangement
    response: Response
    passes: Passes
    basis: Basis
    moves: Bools  # the coefficients that are free
    held: Floats  # for each group, those of the columns themselves, with 0 for the free ones
    l1: Floats  # the weight of each coefficient's penalty
    l2: Floats

    @cached_property
    def frames(self) -> Floats:
        """What takes each group's dense coefficients out of the basis."""
        return self.basis.frames(self.arrangement)

    @cached_property
    def moving(self) -> Bools:
        """The predictors that have a free coefficient."""
        moving = np.zeros(len(self.layout.predictors), bool)
        moving[self.arrangement.owners[self.moves]] = True
        return moving

    @cached_property
    def is_penalised(self) -> bool:
        """Whether it has a penalty of either kind."""
        return bool(self.l1.any() or self.l2.any())

    @cached_property
    def has_l1(self) -> bool:
        """Whether it has that one."""
        return bool(self.l1.any())

    @cached_property
    def limits(self) -> list[tuple[int, float]]:
        """The free constants that may come to rest at an end of their range, and its sign."""
        pairs = zip(self.layout.predictors, self.arrangement.intercepts.tolist(), strict=True)
        return [(place, sign) for each, place in pairs if self.moves[place] for sign in each.limits]

    def penalty(self, point: Floats) -> Floats | float:
        """What is taken from each group's log-likelihood. The basis leaves slopes as they are."""
        if not self.is_penalised:
            return 0.0
        return dot(np.abs(point), self.l1) + dot(point**2, self.l2) / 2

    def unframed(self, point: Floats) -> Floats:
        """The coefficients of the columns themselves."""
        raw, size = point.copy(), self.arrangement.n_dense
        raw[..., :size] = product(self.frames, point[..., :size])
        return raw

    def framed(self, raw: Floats) -> Floats:
        """The point in the basis, from the coefficients of the columns themselves."""
        point, size = raw.copy(), self.arrangement.n_dense
        point[:, :size] = np.linalg.solve(self.frames, raw[:, :size, None])[..., 0]
        return point

    def in_models_order(self, point: Floats) -> Floats:
        """The coefficients as the model's `Layout` has them."""
        coefficients = np.empty(point.shape)
        coefficients[..., self.arrangement.order] = self.unframed(point)
        return coefficients

    def expand(
        self,
        point: Floats,
        active: Bools,
        depth: Depth = Depth.WITH_INFORMATION,
        is_expected: bool = False,
    ) -> Sums:
        """One pass: the likelihood of the active groups, with no penalty."""
        of_sheet = partial(likelihood_sums, self.response, point, self.basis, self.moving)
        work = partial(of_sheet, depth=depth, is_expected=is_expected)
        return self._summed(work, active)

    def _summed(self, work: Callable[[Sheet], Floats], active: Bools) -> Sums:
        if not active.any():
            return Sums(self.arrangement, np.zeros((len(active), width_of_sums(self.arrangement))))
        return Sums(self.arrangement, self.passes.sums(work, active))

    def tabulated(
        self,
        tabulate: Tabulate,
        point: Floats,
        active: Bools,
        depth: Depth = Depth.WITH_INFORMATION,
    ) -> Sums:
        """The same for any other table of derivatives."""
        work = partial(
            tabulated_sums, point=point, basis=self.basis, tabulate=tabulate, depth=depth
        )
        return self._summed(work, active)
