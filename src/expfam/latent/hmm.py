"""Hidden Markov models."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np

from expfam._build import kernels
from expfam.core.domains import Simplex
from expfam.core.model import Model
from expfam.core.stats import Part, merge
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.limits import checked_count, require_memory
from expfam.data.sequences import edges_of
from expfam.data.threads import check_workers, reduce_all, run_all
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.latent.emissions import Stage
from expfam.latent.hidden import Hidden
from expfam.latent.search import fit_hidden
from expfam.latent.windows import MARGINS, Unforgotten, Windows
from expfam.results.fit import Fit
from expfam.solvers.em import EM

FEW_ROWS = 5000  # on which windows save less than they cost


class HMM(Hidden):
    """A hidden Markov chain, each of whose states emits from its own component.

    transition[i, j] is the chance of going from i to j. `lengths` divides rows into sequences: a
    list, or the name of a column that is constant within each. A missing row is a step unobserved.
    """

    initial = Simplex()
    transition = Simplex(ndim=2)

    def __init__(
        self, emissions: BaseFamily | Sequence[BaseFamily], k: int | None = None, *, initial: Any = None,
        transition: Any = None, covariance: str = "full",
    ) -> None:  # fmt: skip
        parts = self._gather_components(emissions, k, covariance)
        k, self._reading["in_sequences"] = len(parts), True
        for name, value, shape in (("initial", initial, (k,)), ("transition", transition, (k, k))):
            if value is not None and np.shape(value) != shape:
                raise ValueError(f"{name} needs shape {shape}, not {np.shape(value)}")
        super().__init__(dict(enumerate(parts)), initial=initial, transition=transition)
        if self.batch_shape:
            raise ValueError("An HMM's components cannot have array parameters over groups")

    # Blocks of whole sequences

    def _pieces(self, block: Block) -> list[slice]:
        step = max(1, self.row_spec.block_cells // 2 // int(np.prod(block.data.shape[1:])))
        return [slice(start, start + step) for start in range(0, block.n_rows, step)]

    def _table_width(self, block: Block) -> int:
        """The states, padded as the kernels need."""
        k = len(self.named_parts)
        width = -(-k // kernels.PACK) * kernels.PACK
        work = f"A sequence of {block.n_rows} steps with {k} states"
        advice = "Split it by lengths=, or raise max_memory=."
        require_memory(8 * block.n_rows * width, block.max_memory, work, advice)
        return width

    def _scores(self, block: Block, memory: Callable[[int], np.ndarray] = np.empty) -> np.ndarray:
        """A row for each step."""
        k, emissions, pieces = len(self.named_parts), self._emissions(), self._pieces(block)
        table = memory(block.n_rows * self._table_width(block)).reshape(block.n_rows, -1)

        def fill(number: int) -> None:
            emissions.write_scores(block.part(pieces[number]), table[pieces[number], :k].T)

        run_all(len(pieces), fill, block.workers)
        return table

    def _weigh(self, block: Block) -> Part:
        self._table_width(block)
        starts = block.edges[:-1]
        weights = np.ones(len(starts)) if block.weights is None else block.weights[starts] * 1.0
        with suppress(FloatingPointError):
            for margin in MARGINS if block.n_rows > FEW_ROWS else ():
                with suppress(Unforgotten):
                    return self._weigh_windows(block, weights, margin)
        return self._weigh_whole(block, weights)

    def _weighed(self, rows: Block, shares: np.ndarray, sums: np.ndarray, faults: Any) -> Part:
        emissions = self._emissions()
        if found := emissions.fused(rows, Stage.WEIGHED, shares):
            return self._part(rows, found[2], sums, None, faults)
        rows = rows.holding(rows.data.prepared())
        sets = emissions.summarise(rows, np.ascontiguousarray(shares))
        return self._part(rows, sets, sums, rows.data.missing(), faults)

    def _weigh_windows(self, block: Block, weights: np.ndarray, margin: int) -> Part:
        k, lend = len(self.named_parts), partial(block.borrow, "windows")
        windows = Windows(block.edges, margin, k)

        def weigh(number: int) -> Part:
            read, counted, own, sequences = windows.piece(number)
            rows = block.part(read)
            scores = block.borrow("scores", k * rows.n_rows).reshape(k, -1)
            for piece in self._pieces(rows):
                self._emissions().write_scores(rows.part(piece), scores[:, piece])
            found = kernels.smooth_windows(
                scores, own, weights[sequences], self.initial, self.transition, lend
            )
            if found is None:
                raise FloatingPointError  # only the pass over whole sequences has logarithms
            loglik, shares, moves, seams = found
            windows.check(number, seams)
            first = shares[:, own[own[:, 0] == own[:, 1], 0]].sum(axis=1)
            shares = shares[:, counted.start - read.start : counted.stop - read.start]
            return self._weighed(
                block.part(counted), shares, np.r_[loglik, first, moves.flat], None
            )

        return reduce_all(
            windows.n_pieces, weigh, partial(merge, max_memory=block.max_memory), block.workers
        )

    def _weigh_whole(self, block: Block, weights: np.ndarray) -> Part:
        k, pieces = len(self.named_parts), self._pieces(block)
        table = self._scores(block, partial(block.borrow, "table"))
        logliks, moves = kernels.forward_backward(
            table, block.edges, self.initial, self.transition, weights, None
        )
        loglik = logliks[weights > 0] @ weights[weights > 0]
        sums = np.r_[loglik, table[block.edges[:-1], :k].sum(axis=0), moves.flat]
        impossible = self._steps(block) == -np.inf if (logliks == -np.inf).any() else None

        def weigh(number: int) -> Part:
            rows, own = pieces[number], sums if number == 0 else np.zeros(len(sums))
            faults = None if impossible is None else impossible[rows]
            return self._weighed(block.part(rows), table[rows, :k].T, own, faults)

        return reduce_all(
            len(pieces), weigh, partial(merge, max_memory=block.max_memory), block.workers
        )

    def _counts_of(self, shares: np.ndarray, block: Block) -> np.ndarray:
        moves = shares[:, :-1] @ (shares[:, 1:] / np.maximum(shares[:, 1:].sum(axis=0), 1e-300)).T
        # Noise blurs the partition's transitions towards even, where EM is slow to leave.
        return np.append(shares.sum(axis=1), moves + np.diag(moves.sum(axis=1)) / 4)

    def _of_counts(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        k = len(self.named_parts)
        return {"initial": counts[:k], "transition": counts[k:].reshape(k, k)}

    def _reordered(self, order: np.ndarray) -> Self:
        values = {
            "initial": self.initial[order],
            "transition": self.transition[np.ix_(order, order)],
        }
        return self.with_parts([self.named_parts[j] for j in order]).with_values(values)

    def fit(
        self, data: Any, *, lengths: Any = None, solver: EM | None = None,
        start: Model | None = None, rng: Any = None, **options: Any,
    ) -> Fit:  # fmt: skip
        """Estimate the parameters that were left out, by Baum and Welch's EM.

        start: a model to begin from, whose order and zeros are kept.
        sample_weight: one weight for each sequence.
        The other options are workers, progress and max_memory.
        """
        return fit_hidden(self, data, solver, start, rng, {**options, "lengths": lengths})

    # Queries

    def _over_sequences(
        self, purpose: str, function: Callable[[Block], np.ndarray], data: Any, options: Any,
        *row: int,
    ) -> Any:  # fmt: skip
        self.require_set(purpose)
        with serial_blas, np.errstate(all="ignore"):
            self._emissions()
            return self.open_rows(data, **options).by_row(function, np.zeros((0, *row)))

    def _steps(self, block: Block) -> np.ndarray:
        steps = np.empty(block.n_rows)
        kernels.forward_backward(
            self._scores(block), block.edges, self.initial, self.transition, None, steps
        )
        return steps

    def _probabilities(self, block: Block, smoothed: bool) -> np.ndarray:
        table, weights = self._scores(block), np.ones(len(block.edges) - 1) if smoothed else None
        logliks = kernels.forward_backward(
            table, block.edges, self.initial, self.transition, weights, None
        )[0]
        self._require_possible(block, logliks.min() > -np.inf)
        return table[:, : len(self.named_parts)]

    def _require_possible(self, block: Block, possible: bool) -> None:
        if not possible:
            row = block.position(int(np.argmax(self._steps(block) == -np.inf)))
            raise DataError(f"The row at index {row} is impossible, given those before it")

    def logpdf(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """log p(row | the earlier rows of its sequence), which sum to the log-likelihood."""
        steps = self._over_sequences("logpdf", self._steps, data, {**options, "lengths": lengths})
        return np.where(np.isnan(steps), -np.inf, steps)

    def logpdf_rows(self, data: Data) -> Any:
        return self.logpdf(data)

    def predict_proba(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """Each state's probability at each step, given its whole sequence."""
        options["lengths"] = lengths
        return self._over_sequences(
            "predict_proba",
            lambda b: self._probabilities(b, True),
            data,
            options,
            len(self.named_parts),
        )

    def filter(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """Each state's probability at each step, given the rows up to it."""
        options["lengths"] = lengths
        return self._over_sequences(
            "filter", lambda b: self._probabilities(b, False), data, options, len(self.named_parts)
        )

    def decode_block(self, block: Block) -> np.ndarray:
        """`decode` of a block of whole sequences."""
        states = kernels.viterbi(self._scores(block), block.edges, self.initial, self.transition)
        self._require_possible(block, states.min() >= 0)
        return states

    def decode(self, data: Any, *, lengths: Any = None, **options: Any) -> Any:
        """The likeliest path of states, by Viterbi's algorithm."""
        return self._over_sequences("decode", self.decode_block, data, {**options, "lengths": lengths})

    predict = decode

    def sample(
        self, n: int | None = None, *, lengths: Any = None, rng: Any = None,
        return_states: bool = False, workers: int | None = None,
    ) -> Any:  # fmt: skip
        """One sequence of `n` rows, or several of these `lengths`; and, on options, the states."""
        self.require_set("sample")
        check_workers(workers)
        if n is None and lengths is None:
            raise TypeError("sample needs n, or lengths")
        n, rng = checked_count(int(np.sum(lengths)) if n is None else n), np.random.default_rng(rng)
        sums = np.cumsum(np.vstack([self.transition, self.initial]), axis=1)
        states = kernels.walk_chain(sums / sums[:, -1:], rng.random(n), edges_of(lengths, n))
        with np.errstate(all="ignore"):
            rows = self._drawn(states, rng)
        return (rows, states) if return_states else rows

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return self.sample(size[0], rng=rng)
