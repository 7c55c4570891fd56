"""Rows in which each group is one run, and the kernels that work on those."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Floats, Ints, Records
from expfam.core.forms import Form
from expfam.data.threads import run_all
from expfam.fitting.smooth.passes import Piece

CLIMBING, AT_PEAK, NO_PEAK, STUCK, NO_START = map(int, kernels.Verdict)
ROWS_A_THREAD = 2**13  # below which groups are not worth sharing out


class Runs(NamedTuple):
    """Run j is the rows from edges[j] to edges[j + 1], of the group numbered places[j]."""

    columns: tuple[Floats | None, ...]  # x, the ends and the weights
    edges: Ints
    places: Array

    @classmethod
    def of(cls, piece: Piece) -> Runs:
        """A piece's rows, which are copied only if they are out of order."""
        piece = piece.by_group()
        places: Array
        if piece.places is None or piece.codes is None:
            edges, places = np.array([0, len(piece.x)]), np.zeros(1, np.intp)
        else:
            numbers = np.arange(len(piece.places) + 1, dtype=np.int32)
            edges, places = np.searchsorted(piece.codes, numbers), piece.places
        low, high, entry = piece.ends or (None, None, None)
        columns = piece.x, low, high, entry, piece.weights
        contiguous = (None if each is None else np.ascontiguousarray(each) for each in columns)
        return cls(tuple(contiguous), edges, places)

    def expand(self, form: Form, points: Floats, with_outer: bool = False) -> Records:
        """The log-likelihood of each run at its own point, with its derivatives."""
        return kernels.expand_rows(form.for_kernels, self.columns, self.edges, points, with_outer)

    def start(
        self, form: Form, given: Floats, free: tuple[str, ...], extremes: Floats, tolerance: float
    ) -> Records:
        """An ascent for each run. What is NaN in the `given` points is guessed from the rows."""
        axes = form.free_axes(free)
        return kernels.start_ascents(
            form.for_kernels, self.columns, self.edges, given, axes, extremes, tolerance
        )

    def finish(
        self, form: Form, ascents: Records, workers: int | None, route: list[bytes] | None = None
    ) -> None:
        """Take each run's ascent to its verdict."""
        n_parts = min(len(ascents), 1 + int(self.edges[-1]) // ROWS_A_THREAD)
        if n_parts == 1 or workers == 1:
            kernels.finish_ascents(form.for_kernels, self.columns, self.edges, ascents, route)
            return

        def finish_part(number: int) -> None:
            first, last = (len(ascents) * k // n_parts for k in (number, number + 1))
            edges = self.edges[first : last + 1]
            kernels.finish_ascents(form.for_kernels, self.columns, edges, ascents[first:last])

        run_all(n_parts, finish_part, workers)
