"""The rows that a model fits worst, which a sample would lack if they are few."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.core.rows import Rows
from expfam.data.block import Block
from expfam.data.row_spec import NUMPY_CELLS
from expfam.data.sampling import copy_of_rows, end_to_end
from expfam.latent.emissions import mixed

N_WORST = 200


class _Worst(NamedTuple):
    rows: Block
    logliks: Floats


def _worst_in(block: Block, logliks: Floats) -> _Worst:
    rows = np.sort(np.argpartition(logliks, min(N_WORST, len(logliks)) - 1)[:N_WORST])
    return _Worst(copy_of_rows(block, rows), logliks[rows])


def _of_block(scorer: Callable[[Block, Floats], None], frequencies: Floats, block: Block) -> _Worst:
    step = max(NUMPY_CELLS // len(frequencies), 4096)
    pieces = (block.part(slice(start, start + step)) for start in range(0, block.n_rows, step))
    logliks = np.concatenate([mixed(scorer, frequencies, piece)[1] for piece in pieces])
    return _worst_in(block, np.where(block.counted(~np.isnan(logliks)), logliks, np.inf))


def _joined(parts: Sequence[_Worst]) -> _Worst:
    logliks = np.concatenate([part.logliks for part in parts])
    return _worst_in(end_to_end([part.rows for part in parts]), logliks)


def with_worst_rows(
    sample: Block, rows: Rows, scorer: Callable[[Block, Floats], None], counts: Floats
) -> Block:
    """The sample and then the worst of all the rows, which weigh what they would in it.

    `counts` has the weight of each component's rows.
    """
    total_weight = counts.sum()
    worst = rows.fold(partial(_of_block, scorer, counts / total_weight), _joined, True)
    assert worst is not None
    extra = copy_of_rows(worst.rows, np.flatnonzero(worst.logliks < np.inf))
    sampled = sample.n_rows if sample.weights is None else sample.weights.sum(dtype=np.float64)
    weights = extra.row_weights()
    if sample.edges is not None:
        weights = np.full(extra.n_rows, weights.mean())  # they are one more sequence
    return end_to_end([sample, extra.weighing(weights * (sampled / total_weight))])
