"""Large samples, drawn a piece at a time on threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from expfam.data.blas import serial_blas
from expfam.data.threads import check_workers, run_all

CELLS = 2**18  # in a piece


def each_column(function: Callable[[Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
    """Samples are arrays, or dicts or tuples of samples."""
    if isinstance(parts[0], dict):
        return {name: each_column(function, [part[name] for part in parts]) for name in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(each_column(function, same) for same in zip(*parts, strict=True))
    return function(parts)


def drawn(
    draw: Callable[[np.random.Generator, int], Any], n: int, row_cells: int, rng: Any,
    workers: int | None,
) -> Any:  # fmt: skip
    """Each piece has a stream of its own, so the sample does not depend on the workers."""
    check_workers(workers)
    rng, step = np.random.default_rng(rng), max(1, CELLS // row_cells) if row_cells else n
    if n <= step:
        with np.errstate(all="ignore"):
            return draw(rng, n)
    np.empty((n, row_cells))  # so that a hopeless size fails at once
    seed, parts = rng.integers(2**63, size=2).tolist(), [None] * -(-n // step)

    def work(number: int) -> None:
        parts[number] = draw(np.random.default_rng([*seed, number]), min(step, n - number * step))

    with serial_blas:
        run_all(len(parts), work, workers)
    return each_column(np.concatenate, parts)
