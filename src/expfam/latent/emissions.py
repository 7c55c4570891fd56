"""The components during one E-step: their scores of a block, and their statistics of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from expfam._build import kernels
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.families.discrete.point_mass import PointMass
from expfam.summaries.base import Summary
from expfam.summaries.totals import Totals

Stage = kernels.Stage


def stacked(parts: Sequence[Any]) -> Any:
    """Members of one family as one model with a batch axis. What is free in any is free in it."""
    columns = zip(*(part.parameter_values().values() for part in parts), strict=True)
    return parts[0].with_values({
        name: None if any(value is None for value in column) else np.array(column)
        for name, column in zip(parts[0].domains, columns, strict=True)
    })  # fmt: skip


def alike(parts: Sequence[Any]) -> list[list[int]]:
    """The components in sets that can be stacked."""
    sets: dict[Any, list[int]] = {}
    for j, part in enumerate(parts):
        sets.setdefault(part.unset() if (part.stack_key() is not None) else j, []).append(j)
    return list(sets.values())


@dataclass(eq=False)
class Weighed(Summary):
    """Of one group of rows: each set's statistics, with a batch axis over its components."""

    sets: list[Summary]
    totals: Totals  # the log-likelihood, and then the counts of the states

    def __post_init__(self) -> None:
        self.tally = self.totals.tally

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.sets)

    @classmethod
    def join(cls, parts: Sequence[Weighed], max_memory: float) -> Weighed:
        sets = zip(*(part.sets for part in parts), strict=True)
        totals = Totals.join([part.totals for part in parts], max_memory)
        return cls([same[0].join(same, max_memory) for same in sets], totals)

    def pool(self, codes: np.ndarray, n_groups: int) -> Weighed:
        sizes = [len(each.n) // len(codes) for each in self.sets]
        sets = [
            each.pool(np.tile(np.arange(size, dtype=np.int32), len(codes)), size)
            for each, size in zip(self.sets, sizes, strict=True)
        ]
        return Weighed(sets, self.totals.pool(codes, n_groups))

    def take(self, *index: Any) -> Weighed:
        return Weighed(self.sets, self.totals.take(*index))


class Emissions:
    def __init__(self, parts: Sequence[Any], sets: list[list[int]], diagonal: bool = False) -> None:
        self.parts, self.sets = parts, sets
        self.stacks = [
            stacked([parts[j] for j in own]) if len(own) > 1 else parts[own[0]] for own in sets
        ]
        self.atoms = [j for j, part in enumerate(parts) if isinstance(part, PointMass)]
        self.spread = [j for j, part in enumerate(parts) if part.row_spec.measure != "mass"]
        self.gaussian: Any = None
        if len(sets) == 1 and not self.stacks[0].free_parameters() and not parts[0].batch_shape:
            self.gaussian = stacked(parts)._as_gaussians(diagonal)
        if self.gaussian and not 1e-130 < np.abs(self.gaussian[1]).max() < 1e130:
            self.gaussian = None  # the kernel's squares would leave the range of float64

    def _pass(self, data: Data, weights: Any, stage: Any, table: Any, log_weights: Any = 0) -> Any:
        if self.gaussian is None or not data.numeric or not data.shape[0]:
            return None
        (means, factors, peaks), rows = self.gaussian, data.numbers().reshape(data.shape[0], -1)
        return kernels.gaussian_pass(
            rows, weights, means, factors, peaks + log_weights, stage, table
        )

    def fused(self, block: Block, stage: Any, table: Any = None, log_weights: Any = 0) -> Any:
        """The log-likelihood, the counts and the statistics; or None where the kernel cannot."""
        found = self._pass(block.data, block.weights, stage, table, log_weights)
        if not found:
            return None
        means = self.gaussian[0]
        loglik, counts, first, second = found
        shares = np.divide(1, counts, out=np.zeros(len(counts)), where=counts > 0)[:, None]
        shift = first * shares
        if second.ndim == 2:
            spread = np.maximum(second * shares - shift**2, 0)
        else:
            second = np.tril(second) + np.tril(second, -1).swapaxes(1, 2)
            spread = second * shares[..., None] - shift[..., None] * shift[:, None]
        centre = means + shift
        tally = np.vstack([counts, np.zeros((2, len(counts)))])
        return (
            loglik,
            counts,
            [self.parts[0]._from_gaussian_sums(tally, centre, shift - (centre - means), spread)],
        )

    def write_scores(self, block: Block, table: np.ndarray) -> None:
        if self._pass(block.data, None, Stage.SCORES, table) is None:
            table[...] = self.scores(block.data)

    def beside_atoms(self, data: Data) -> np.ndarray:
        return np.isin(data.floats(), [self.parts[j].value for j in self.atoms])

    def scores(self, data: Data) -> np.ndarray:
        """Shape (components, *rows)."""
        rows: list[Any] = [None] * len(self.parts)
        plain = len(data.shape) == 1 + self.parts[0].row_spec.ndim and not self.parts[0].batch_shape
        if plain and self.gaussian and prod(data.shape[1:]) == self.gaussian[0].shape[1]:
            table = np.empty((len(rows), data.shape[0]))
            if self._pass(data, None, Stage.SCORES, table) == () and not np.isnan(table.sum()):
                return table
        for own, stack in zip(self.sets, self.stacks, strict=True):
            if len(own) > 1 and plain and not stack._expects:
                found = stack.members_at((slice(None), None)).logpdf_rows(data)
            else:
                found = [self.parts[j].logpdf_rows(data) for j in own]
            for j, row in zip(own, found, strict=True):
                rows[j] = row
        scores = np.array(np.broadcast_arrays(*rows), np.float64)
        if self.atoms and self.spread:
            # Beside densities, a row equal to a point mass belongs to it alone.
            scores[self.spread] = np.where(self.beside_atoms(data), -np.inf, scores[self.spread])
        return scores

    def summarise(self, block: Block, shares: np.ndarray) -> list[Summary]:
        """`shares` holds each component's weight of each row."""
        summaries = []
        for own in self.sets:
            first = self.parts[own[0]]
            if len(own) == 1 or (first._expects and not first.free_parameters()):
                each = [self.parts[j]._expect(block.weighing(shares[j])) for j in own]
                summaries.append(each[0].join(each, block.max_memory))
                continue
            # The rows once for each component, as groups.
            data = block.data.take(np.tile(np.arange(block.n_rows), len(own)))
            rows = Block(data, shares[own].reshape(-1), block.max_memory, block.position, len(own))
            summaries.append(first.summarise(rows))
        return summaries
