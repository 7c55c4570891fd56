"""Runs of different lengths, laid end to end in one array."""

import numpy as np

from expfam._types import Ints


def ragged_range(counts: Ints) -> tuple[Ints, Ints]:
    """For runs of these lengths: each entry's run, and its place in the run."""
    run = np.repeat(np.arange(len(counts)), counts)
    return run, np.arange(len(run)) - (np.cumsum(counts) - counts)[run]
