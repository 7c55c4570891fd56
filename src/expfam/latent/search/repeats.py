"""Runs that begin at the same model, but for the order of its components, and so would end alike.

k-means often finds one partition again, and two moves may make the same change.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import dist
from typing import Generic

from expfam.solvers.em import E, M, Run

SAME = 1e-4  # nats, and rows of each component, within which two beginnings are one


class Repeats(Generic[M, E]):
    """The beginnings that have been seen, on rows that typically have this weight."""

    def __init__(self, unit_weight: float) -> None:
        self._tolerance = SAME * unit_weight
        self._seen: list[tuple[list[float], Run[M, E]]] = []

    def first_like(self, run: Run[M, E], sizes: Sequence[float]) -> Run[M, E]:
        """The first that began as this new run does, whose components have these `sizes`."""
        beginning = [run.objective, *sorted(sizes)]
        for other, earlier in self._seen:
            if dist(beginning, other) < self._tolerance:
                return earlier
        self._seen.append((beginning, run))
        return run
