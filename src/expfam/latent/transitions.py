"""What `allowed=` means for a Markov chain: the transitions that may happen."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._types import Bools, Floats, Shape
from expfam.core.array_domains import Simplex
from expfam.core.parameters import frozen


def checked_mask(given: Any, k: int) -> Bools:
    """A read-only copy of the user's `allowed`."""
    try:
        mask = np.asarray(given)
    except ValueError:
        raise ValueError(f"allowed needs shape {(k, k)}, but its rows differ in length") from None
    if mask.shape != (k, k):
        raise ValueError(f"allowed needs shape {(k, k)}, not {mask.shape}")
    if mask.dtype.kind not in "biuf" or not np.isin(mask, (0, 1)).all():
        raise ValueError(f"allowed must hold only True and False, or 1 and 0, not {given!r}")
    if not (has_exit := mask.any(axis=1)).all():
        state = has_exit.argmin()
        raise ValueError(
            f"allowed gives state {state} nowhere to go. For a state that is never left, set "
            f"allowed[{state}, {state}]."
        )
    return frozen(mask.astype(bool))


def require_allowed(transition: Floats, allowed: Bools, name: str) -> None:
    """Raise ValueError if a transition that may not happen has a chance, in any of a batch."""
    if len(forbidden := np.argwhere((transition > 0) & ~allowed)):
        i, j = forbidden[0, -2:]
        chance = transition[tuple(forbidden[0])]
        raise ValueError(f"{name}[{i}, {j}] is {chance:g}, but allowed[{i}, {j}] is False")


class Transitions(Simplex):
    """Rows of probabilities that are 0 outside a mask."""

    def __init__(self, allowed: Bools) -> None:
        super().__init__(ndim=2)
        self.allowed = allowed
        # The entries that the mask settles: its zeros, and the 1 of a row with no other entry.
        self.settled: Bools = ~allowed | (allowed.sum(axis=1, keepdims=True) == 1)

    def contains(self, value: Floats) -> Bools:
        obeys: Bools = ((value == 0) | self.allowed).all(axis=(-2, -1))
        return super().contains(value) & obeys

    def on_boundary(self, value: Floats) -> Bools:
        return super().on_boundary(value) & ~self.settled

    def dimension(self, shape: Shape) -> int:
        return int(self.allowed.sum()) - len(self.allowed)
