"""A network's data as codes, for fits that take many passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Codes, Floats
from expfam.core.reading import Reader
from expfam.core.stats import Part
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.labels import distinct
from expfam.data.limits import MAX_MEMORY
from expfam.data.threads import reduce_all
from expfam.errors import TooLargeError
from expfam.graphs.factors import Factorised
from expfam.graphs.inference.exact import Sweep, each_row
from expfam.graphs.inference.graph import FactorGraph, States
from expfam.graphs.variables import UNKNOWN, Variables
from expfam.summaries.totals import Totals

KEPT_CELLS = 2**24  # up to which the codes are kept between passes
FEW = 100  # rows, below which their spread is a poor measure of a covariance


class WeightedCodes(NamedTuple):
    """Some rows of states, and the weight of each."""

    codes: States
    weights: Floats


def collapsed(codes: States, weights: Floats) -> WeightedCodes:
    """Equal rows as one, with their total weight."""
    row_bytes = codes.shape[1] * codes.itemsize
    rows, places = distinct(np.ascontiguousarray(codes).view(f"S{row_bytes}").reshape(-1))
    totals = np.asarray(np.bincount(places, weights, len(rows)), np.float64)
    return WeightedCodes(rows.view(codes.dtype).reshape(-1, codes.shape[1]), totals)


def _concatenated(pieces: Sequence[WeightedCodes]) -> WeightedCodes:
    codes, weights = zip(*pieces, strict=True)
    return WeightedCodes(np.concatenate(codes), np.concatenate(weights))


def _in_pieces(rows: WeightedCodes) -> list[WeightedCodes]:
    """Pieces for threads to share. Their number depends on the data alone, and so does the sum."""
    count = 1
    if rows.codes.size > 2**14:
        count = min(len(rows.codes), 2 * (rows.codes.size // 2**20 + 1))
    codes, weights = np.array_split(rows.codes, count), np.array_split(rows.weights, count)
    return list(map(WeightedCodes, codes, weights))


class _Encoder:
    """It holds no data, so that it can be sent to other machines."""

    def __init__(self, variables: Variables) -> None:
        self.variables = variables

    def __call__(self, block: Block) -> WeightedCodes:
        """The rows that have a weight and are not all gaps."""
        narrowest = np.int8 if self.variables.cards.max() < 128 else np.int32
        codes: States = self.variables.encode(block.data).astype(narrowest)
        weights = block.row_weights()
        kept = (weights > 0) & (codes.max(axis=1) >= 0)
        if kept.all():
            return WeightedCodes(codes, weights)
        return WeightedCodes(codes[kept], weights[kept])


class CodedRows:
    """Small data are coded once, with equal rows merged. Larger data are read each time."""

    def __init__(self, reader: Reader, variables: Variables) -> None:
        self.reader, self.encode = reader, _Encoder(variables)
        self.pieces: list[WeightedCodes] | None = None
        self.log_states = float(np.log(variables.cards).sum())
        self.size = reader.n_rows
        if self.size is not None and self.size * len(variables) <= KEPT_CELLS:
            of_blocks = reader.collect(lambda block: collapsed(*self.encode(block)))
            rows = collapsed(*_concatenated(of_blocks))
            self.size, self.pieces = len(rows.weights), _in_pieces(rows)

    def all_at_once(self, most_cells: float) -> WeightedCodes:
        """The rows in one piece; a TooLargeError if they have too many cells."""
        n_cells = self.total(lambda codes, _: np.array([codes.size], np.float64))[0]
        if n_cells > most_cells:
            raise TooLargeError(
                f"This fit holds its rows in memory, and {n_cells:.3g} cells are too many. Fit a "
                "sample of the rows, or raise max_memory=."
            )
        return _concatenated(self.pieces or self.reader.collect(self.encode))

    def holding(self, rows: WeightedCodes) -> CodedRows:
        """Other rows of the same variables."""
        twin = copy(self)
        twin.size, twin.pieces = len(rows.weights), _in_pieces(rows)
        return twin

    def times_seen(self) -> Floats:
        """For each variable, the distinct rows that have it."""
        return self.total(lambda codes, _: (codes >= 0).sum(axis=0))

    def are_few(self, total_weight: float) -> bool:
        """Weights make up for rows only where there are so few states that rows must repeat."""
        distinct_rows = total_weight if self.size is None else self.size
        return distinct_rows < FEW and (total_weight < FEW or self.log_states > 20)

    def drawn(self, count: int, rng: np.random.Generator) -> States:
        """The codes of rows picked at random, by weight."""
        seed, encode = int(rng.integers(2**63)), self.encode

        def picked(block: Block) -> WeightedCodes:
            """Rows that stand for all the block's, and between them have the same weight."""
            codes, weights = encode(block)
            if len(codes) <= count:
                return WeightedCodes(codes, weights)
            total = weights.sum()
            places = np.random.default_rng(seed).choice(len(codes), count, p=weights / total)
            return WeightedCodes(codes[places], np.full(count, total / count))

        codes, weights = _concatenated(self.pieces or self.reader.collect(picked))
        return codes[rng.choice(len(codes), count, p=weights / weights.sum())]

    def total(self, function: Callable[[States, Floats], Floats]) -> Floats:
        """The sum of function(codes, weights), a vector, over pieces of the rows."""
        pieces, encode = self.pieces, self.encode

        def of_block(block: Block) -> Part:
            return Part(Totals(np.zeros((3, 1)), function(*encode(block))[None]))

        with serial_blas:
            if pieces is not None:
                workers = self.reader.workers
                return reduce_all(len(pieces), lambda i: function(*pieces[i]), _added, workers)
            part = self.reader.reduce(of_block, quiet=True)
        assert part is not None and isinstance(part.summary, Totals)
        sums: Floats = part.summary.sums[0]
        return sums


def _added(parts: list[Floats]) -> Floats:
    return sum(parts[1:], parts[0])


def clear_unknown(codes: Codes) -> Bools:
    """Which rows hold a label that is no state. They are overwritten, for the kernels to read."""
    unknown: Bools = codes.min(axis=1, initial=0) == UNKNOWN
    codes[unknown] = 0
    return unknown


def log_weights(graph: FactorGraph, log_tables: Floats, codes: Codes) -> Floats:
    """The log weight of each row, summed over its missing states."""
    totals = graph.compiled.score(log_tables, codes)
    if (gaps := np.isnan(totals)).any():
        totals[gaps] = each_row(graph, log_tables, codes[gaps], Sweep.SUM, MAX_MEMORY)
    return totals


def expected_counts(model: Factorised, rows: CodedRows, max_memory: float) -> tuple[float, Floats]:
    """The total log weight of the rows, and each cell's expected count, given what each row has."""
    graph, tables = model.graph, model.log_tables

    def of_rows(codes: States, weights: Floats) -> Floats:
        sums = np.zeros(1 + graph.n_cells)
        by_row = codes.astype(np.int32, order="C")
        totals = each_row(
            graph, tables, by_row, Sweep.SPREAD, max_memory, weights=weights, counts=sums[1:]
        )
        sums[0] = weights @ totals
        return sums

    sums = rows.total(of_rows)
    return sums[0], sums[1:]
