"""Large samples, drawn a piece at a time on threads."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias

import numpy as np

from expfam._types import Array, Seed
from expfam.data.blas import serial_blas
from expfam.data.threads import check_workers, run_all

CELLS = 2**18  # in a piece

# Rows as an array; or as named columns; or with their hidden states.
Sample: TypeAlias = "Array | dict[Hashable, Sample] | tuple[Sample, ...]"


def each_column(function: Callable[[Sequence[Array]], Array], parts: Sequence[Sample]) -> Sample:
    """function(the same column of every part), for each column of samples that are alike."""
    if named := [part for part in parts if isinstance(part, dict)]:
        return {name: each_column(function, [part[name] for part in named]) for name in named[0]}
    if paired := [part for part in parts if isinstance(part, tuple)]:
        return tuple(each_column(function, same) for same in zip(*paired, strict=True))
    return function([part for part in parts if isinstance(part, np.ndarray)])


def drawn(
    draw: Callable[[np.random.Generator, int], Sample],
    n: int,
    row_cells: int,
    rng: Seed,
    workers: int | None,
) -> Sample:
    """Each piece has a stream of its own, so the sample does not depend on the workers."""
    check_workers(workers)
    generator = np.random.default_rng(rng)
    step = max(1, CELLS // row_cells) if row_cells else n
    if n <= step:
        with np.errstate(all="ignore"):
            return draw(generator, n)
    np.empty((n, row_cells))  # so that a hopeless size fails at once
    seed = generator.integers(2**63, size=2).tolist()
    n_pieces = -(-n // step)
    pieces: dict[int, Sample] = {}

    def work(number: int) -> None:
        pieces[number] = draw(np.random.default_rng([*seed, number]), min(step, n - number * step))

    with serial_blas:
        run_all(n_pieces, work, workers)
    return each_column(np.concatenate, [pieces[number] for number in range(n_pieces)])
