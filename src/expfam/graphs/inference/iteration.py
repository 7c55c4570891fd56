"""When the sweeps of mean field or of belief propagation stop."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from expfam.graphs.inference.samplers import CALL


class Limits(NamedTuple):
    """When an iteration stops."""

    sweeps: int
    tol: float

    def settles(self, run: Callable[[int], bool], cost: float) -> bool:
        """Call run(sweeps) in pieces that let Ctrl-C in. `cost` is of a sweep, in nanoseconds."""
        stride = max(1, int(CALL / cost))
        return any(run(min(stride, self.sweeps - done)) for done in range(0, self.sweeps, stride))
