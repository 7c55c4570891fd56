"""Drives the compiled Newton solves of the built-in families, over batches of equations."""

from collections.abc import Callable

import numpy as np

from expfam._types import Codes, Floats
from expfam.data.threads import run_all

MAX_STEPS = 200
CHUNK = 2**14  # equations in one call, so that threads share a large batch and Ctrl-C works

# It takes each equation's constants and then the cap on the steps, and gives roots and steps.
Kernel = Callable[..., tuple[Floats, Codes]]


def find_roots(
    kernel: Kernel,
    first: Floats,
    *others: Floats | float,
    event_ndim: int = 0,
    max_steps: int = MAX_STEPS,
    workers: int | None = None,
) -> tuple[Floats, Codes]:
    """The roots, and the steps that each took. `first` has the shape of the batch."""
    if first.size <= CHUNK:
        return kernel(first, *others, float(max_steps))
    shape = first.shape
    batch, event = shape[: len(shape) - event_ndim], shape[len(shape) - event_ndim :]
    flat = [np.broadcast_to(part, shape).reshape(-1, *event) for part in (first, *others)]
    roots, steps = np.empty(flat[0].shape), np.empty(len(flat[0]), np.int32)
    size = max(1, CHUNK // flat[0][0].size)

    def work(number: int) -> None:
        rows = slice(number * size, (number + 1) * size)
        roots[rows], steps[rows] = kernel(*(part[rows] for part in flat), max_steps)

    run_all(-(-len(steps) // size), work, workers)
    return roots.reshape(shape), steps.reshape(batch)


def find_histogram_roots(
    kernel: Kernel,
    values: Floats,
    weights: Floats,
    edges: np.ndarray,
    *constants: Floats,
    max_steps: int = MAX_STEPS,
    workers: int | None = None,
) -> tuple[Floats, Codes]:
    """The same where each group's equation sums over its run of a histogram."""
    shape = constants[-1].shape
    flat = [np.broadcast_to(part, shape).flatten() for part in constants]
    roots, steps = np.empty(len(edges) - 1), np.empty(len(edges) - 1, np.int32)
    cuts = np.unique([0, *np.searchsorted(edges, np.arange(0, edges[-1], CHUNK)), len(roots)])

    def work(number: int) -> None:
        runs = slice(cuts[number], cuts[number + 1])
        own_edges = edges[runs.start : runs.stop + 1]
        own_constants = [part[runs] for part in flat]
        roots[runs], steps[runs] = kernel(values, weights, own_edges, *own_constants, max_steps)

    run_all(len(cuts) - 1, work, workers)
    return roots.reshape(shape), steps.reshape(shape)
