"""The random generators of the kernels."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from expfam._build import kernels

Words: TypeAlias = NDArray[np.uint64]  # the states of some generators


def streams(rng: np.random.Generator, *shape: int) -> Words:
    """The seeds of independent generators for the kernels."""
    return rng.integers(0, 2**64, (*shape, kernels.STREAM_WORDS), np.uint64)
