"""Many samples fitted as one batch, a few at a time, so that memory does not grow with them."""

from __future__ import annotations

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any, TypeVar

import numpy as np

from expfam._build import kernels
from expfam._types import Seed
from expfam.core.reading import Reader
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.threads import run_all
from expfam.errors import ConvergenceWarning, GroupWarning, RedundancyWarning, TooLargeError
from expfam.results.figures import Figures

T = TypeVar("T")

CELLS = 2**18  # of the samples that one thread makes and fits at a time
MOST_RESAMPLES = 10**7
BYTES_A_CELL = 48  # of the rows, with their copies in two threads


class Refittable(ABC):
    """A model of independent rows, whose fit can be repeated on many samples."""

    @abstractmethod
    def fit_samples(self, samples: Block, like: Figures, options: Mapping[str, Any]) -> Figures:
        """The batch of the block's groups. `like` is this model's own fit."""


def refittable(fit: Figures, purpose: str, options: Mapping[str, Any]) -> Refittable:
    """The fit's model, if the fit can be repeated with these options."""
    fit.require_single(purpose)
    if not isinstance(fit.model, Refittable):
        raise TypeError(f"{purpose} needs a family, a regression or a mixture, not {fit.model!r}")
    if fit.failed:
        raise ValueError(f"{purpose} needs an estimate, but this group's status is {fit.status!r}")
    fit.require_repeatable(purpose, options)
    return fit.model


def rows_in_memory(rows: Reader, purpose: str) -> Block:
    """Those that have weight, and that are not wholly missing."""
    most = int(min(rows.max_memory / (BYTES_A_CELL * rows.width), 2**31 - 1))
    block, is_whole = None, False
    if (rows.n_rows or 0) <= most:
        block, is_whole = rows.sample(most, np.random.default_rng(0))
    if block is None or not is_whole:
        raise TooLargeError(
            f"{purpose} holds the rows in memory, and there are over {most}. Raise max_memory=, or "
            "use a sample of them."
        )
    is_present = ~block.data.missing().reshape(block.n_rows, -1).all(axis=1)
    if is_present.all():
        return block
    kept = np.flatnonzero(is_present)
    weights = None if block.weights is None else block.weights[kept]
    return block.holding(block.data.take(kept)).weighing(weights)


def in_chunks(
    work: Callable[[np.random.Generator, int], T],
    count: object,
    cells: int,
    rng: Seed,
    rows: Reader,
) -> list[T]:
    """work(generator, size) for chunks of samples of so many cells, `count` samples in all.

    The chunks and their seeds do not depend on the threads. Their fits give no warnings.
    """
    if not (isinstance(count, Integral) and 1 <= int(count) <= MOST_RESAMPLES):
        raise ValueError(f"n_resamples must be a whole number from 1 to 1e7, not {count!r}")
    total, step = int(count), max(1, CELLS // cells)
    seed = np.random.default_rng(rng).integers(2**63, size=2).tolist()
    results: dict[int, T] = {}

    def run(number: int) -> None:
        generator = np.random.Generator(np.random.SFC64([*seed, number]))
        results[number] = work(generator, min(step, total - number * step))

    with warnings.catch_warnings(), serial_blas:
        for kind in (GroupWarning, ConvergenceWarning, RedundancyWarning):
            warnings.simplefilter("ignore", kind)
        run_all(-(-total // step), run, rows.workers, rows.progress)
    return [results[number] for number in sorted(results)]


def whole_size(total_weight: float) -> int:
    """How many rows a sample like the data has, since weights are frequencies."""
    if not 1.5 <= total_weight < 2**62:
        raise ValueError(
            f"Weights are frequencies, and a total of {total_weight:g} rows cannot be resampled. "
            "Scale them to sum to the number of observations."
        )
    return round(total_weight)


def resampled(rows: Block, rng: np.random.Generator, count: int) -> Block:
    """With replacement, as equal runs. Frequencies are drawn anew, and their rows kept."""
    n_rows = rows.n_rows
    if rows.weights is None:
        seeds = rng.integers(2**64, size=(1, kernels.STREAM_WORDS), dtype=np.uint64)
        places = kernels.random_places(seeds, n_rows, count * n_rows)
        return Block.of_groups(rows.data.take(places), None, count)
    total = rows.weights.sum()
    weights = rng.multinomial(whole_size(total), rows.weights / total, count).reshape(-1)
    return Block.of_groups(rows.data.take(np.tile(np.arange(n_rows), count)), weights, count)
