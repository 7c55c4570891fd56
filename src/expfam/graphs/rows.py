"""A network's data as codes, for fits that take many passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from expfam.core.reading import Reader
from expfam.core.stats import Part
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.labels import distinct
from expfam.data.threads import reduce_all
from expfam.graphs.inference.exact import Sweep, each_row
from expfam.graphs.variables import Variables
from expfam.summaries.totals import Totals

KEPT_CELLS = 2**24  # up to which the codes are kept between passes
FEW = 100  # rows, below which their spread is a poor measure of a covariance
Rows = tuple[np.ndarray, np.ndarray]


def collapsed(codes: np.ndarray, weights: np.ndarray) -> Rows:
    """Equal rows as one, with their total weight."""
    width = codes.shape[1] * codes.itemsize
    rows, places = distinct(np.ascontiguousarray(codes).view(f"S{width}").reshape(-1))
    return rows.view(codes.dtype).reshape(-1, codes.shape[1]), np.bincount(
        places, weights, len(rows)
    )


class _Encoder:
    def __init__(self, variables: Variables) -> None:
        self.variables = variables

    def __call__(self, block: Block) -> Rows:
        """The rows that have a weight and are not all gaps."""
        codes = self.variables.encode(block.data)
        codes = codes.astype(np.int8 if self.variables.cards.max() < 128 else np.int32)
        weights = np.ones(len(codes)) if block.weights is None else block.weights.astype(np.float64)
        kept = (weights > 0) & (codes.max(axis=1) >= 0)
        return (codes, weights) if kept.all() else (codes[kept], weights[kept])


class CodedRows:
    """Small data are coded once, with equal rows merged. Larger data are read each time."""

    def __init__(self, reader: Reader, variables: Variables) -> None:
        self.reader, self.encode = reader, _Encoder(variables)
        self.pieces: list[Rows] | None = None
        self.log_states = float(np.log(variables.cards).sum())
        self.size = reader.n_rows
        if self.size is not None and self.size * len(variables) <= KEPT_CELLS:
            codes, weights = zip(*reader.collect(lambda b: collapsed(*self.encode(b))), strict=True)
            rows = collapsed(np.concatenate(codes), np.concatenate(weights))
            self.size = len(rows[1])
            count = min(self.size, 2 * (rows[0].size // 2**20 + 1) if rows[0].size > 2**14 else 1)
            self.pieces = list(
                zip(*(np.array_split(part, max(count, 1)) for part in rows), strict=True)
            )

    def are_few(self, total_weight: float) -> bool:
        """Weights make up for rows only where there are so few states that rows must repeat."""
        distinct_rows = total_weight if self.size is None else self.size
        return distinct_rows < FEW and (total_weight < FEW or self.log_states > 20)

    def drawn(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """The codes of rows picked at random, by weight."""
        seed, encode = int(rng.integers(2**63)), self.encode

        def picked(codes: np.ndarray, weights: np.ndarray) -> Rows:
            """Rows that stand for all these, and between them have the same weight."""
            if len(codes) <= count:
                return codes, weights
            total = weights.sum()
            places = np.random.default_rng(seed).choice(len(codes), count, p=weights / total)
            return codes[places], np.full(count, total / count)

        pieces = self.pieces or self.reader.collect(lambda block: picked(*encode(block)))
        codes, weights = map(np.concatenate, zip(*pieces, strict=True))
        return codes[rng.choice(len(codes), count, p=weights / weights.sum())]

    def total(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
        """The sum of function(codes, weights), a vector, over pieces of the rows."""
        pieces, encode = self.pieces, self.encode

        def of_block(block: Block) -> Part:
            return Part(Totals(np.zeros((3, 1)), function(*encode(block))[None]))

        with serial_blas:
            if pieces is None:
                part: Any = self.reader.reduce(of_block, quiet=True)
                return part.summary.sums[0]
            return reduce_all(
                len(pieces), lambda i: function(*pieces[i]), _added, self.reader.workers
            )


def _added(parts: list[np.ndarray]) -> np.ndarray:
    return sum(parts[1:], parts[0])


def expected_counts(model: Any, rows: CodedRows, max_memory: float) -> tuple[float, np.ndarray]:
    """The total log weight of the rows, and each cell's expected count, given what each row has."""
    graph, tables = model._graph, model._log_tables()

    def of_rows(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
        out = np.zeros(graph.n_cells + 1)
        totals = each_row(
            graph, tables, codes.astype(np.int32, order="C"), Sweep.SPREAD, max_memory,
            weights=weights, counts=out[1:],
        )  # fmt: skip
        out[0] = weights @ totals
        return out

    found = rows.total(of_rows)
    return found[0], found[1:]
