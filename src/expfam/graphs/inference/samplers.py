"""The Gibbs kernels behind one interface: each holds its chains' states and random streams."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from expfam._types import Codes, Floats, Ints
from expfam.data.labels import ABSENT
from expfam.data.threads import progress_bar, run_all
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.streams import Words, streams

CALL = 2e7  # nanoseconds in one compiled call, roughly
PIECE = 2e5  # and the least that is worth a thread

Span: TypeAlias = tuple[int, int]  # a start and a stop among the kernel's positions
T = TypeVar("T", bound=np.number)


class Piece(NamedTuple):
    """The work of one compiled call."""

    units: slice
    tile: int  # whose random streams it uses
    span: Span
    betas: Floats  # of each sweep, by which it multiplies the log weights


class Sampler(ABC):
    """Gibbs chains on one model.

    A *unit* is one row of `states`: a chain, or a pack of chains. A large model is cut into
    *tiles*, which threads share.
    """

    n_chains: int
    cost: float  # of one unit's sweep, in nanoseconds
    states: NDArray[np.number]  # as the kernel lays them out
    seeds: Words  # shape (tiles, units, words)
    phases: list[list[Span]]  # the tiles; those of one phase have no neighbours in each other
    beta = 1.0  # that of the last sweep, which the next keep unless they are given their own
    exact = False  # whether each sweep is an independent draw from the model
    doubt: str | None = None  # why the chains may miss states, whatever they show

    @abstractmethod
    def _sweep(self, piece: Piece, out: None, /) -> None:
        """Call the kernel. A subclass may also take an array in which to record each sweep."""

    @abstractmethod
    def codes(self) -> States:
        """The state of each variable in each chain."""

    def advance(self, sweeps: int, workers: int | None, betas: Floats | None = None) -> None:
        """Sweep, and record nothing."""
        self._run(lambda piece, _: self._sweep(piece, None), sweeps, workers, betas, None)

    @abstractmethod
    def record_sums(self, sweeps: int, workers: int | None, betas: Floats | None = None) -> Floats:
        """Sweep, and give each sweep's log weight and total spin: shape (chains, sweeps, 2)."""

    def record_states(self, sweeps: int, workers: int | None) -> States:
        """Sweep, and give each sweep's codes: shape (chains, sweeps, variables)."""
        kept = []
        for _ in range(sweeps):
            self.advance(1, workers)
            kept.append(self.codes())
        return np.stack(kept, axis=1)

    def blocks_of(self, n_variables: int) -> Ints:
        """A number for each variable, which those that are drawn together share."""
        return np.arange(n_variables)

    def restart_last_opposite(self, codes: States, rng: np.random.Generator) -> None:
        """Move the last chain far from this state."""
        raise NotImplementedError

    def fork(self) -> Self:
        """A twin that makes the sweeps which this one would, and leaves it as it is."""
        twin = copy.copy(self)
        twin.states, twin.seeds = self.states.copy(), self.seeds.copy()
        return twin

    def stride(self) -> int:
        """The sweeps to ask for at a time, so that Ctrl-C works and a record stays small."""
        return max(1, min(int(CALL / self.cost), 2**22 // self.states.size + 1))

    def strides(self, sweeps: int, progress: bool | None = False) -> Iterator[int]:
        """This many sweeps in runs of at most `stride`, behind a progress bar."""
        stride = self.stride()
        with progress_bar(sweeps, progress, "sweep") as tick:
            for done in range(0, sweeps, stride):
                count = min(stride, sweeps - done)
                yield count
                tick(count)

    def _seed(self, rng: np.random.Generator) -> None:
        self.seeds = streams(rng, sum(map(len, self.phases)), len(self.states))

    def _run(
        self,
        sweep: Callable[[Piece, NDArray[T] | None], None],
        sweeps: int,
        workers: int | None,
        betas: Floats | None,
        out: NDArray[T] | None,
    ) -> None:
        """Share the sweeps among threads. `out`, of shape (units, sweeps, ...), records them."""
        betas = np.full(sweeps, self.beta) if betas is None else betas
        if len(self.seeds) == 1:
            self._run_by_units(sweep, betas, workers, out)
        else:
            self._run_by_tiles(sweep, betas, workers, out)
        self.beta = float(betas[-1])

    def _run_by_units(
        self,
        sweep: Callable[[Piece, NDArray[T] | None], None],
        betas: Floats,
        workers: int | None,
        out: NDArray[T] | None,
    ) -> None:
        n_units, unit_cost = len(self.states), self.cost * len(betas)
        size = max(1, int(PIECE / unit_cost), min(n_units // 8, int(CALL / unit_cost)))

        def work(number: int) -> None:
            units = slice(number * size, (number + 1) * size)
            sweep(Piece(units, 0, self.phases[0][0], betas), None if out is None else out[units])

        run_all(-(-n_units // size), work, workers)

    def _run_by_tiles(
        self,
        sweep: Callable[[Piece, NDArray[T] | None], None],
        betas: Floats,
        workers: int | None,
        out: NDArray[T] | None,
    ) -> None:
        def work(first_tile: int, spans: list[Span], beta: Floats, number: int) -> None:
            unit, tile = divmod(number, len(spans))
            sweep(Piece(slice(unit, unit + 1), first_tile + tile, spans[tile], beta), None)

        for done, beta in enumerate(betas[:, None]):
            first_tile = 0
            for spans in self.phases:
                of_phase = partial(work, first_tile, spans, beta)
                run_all(len(spans) * len(self.states), of_phase, workers)
                first_tile += len(spans)
            if out is not None:
                # A sweep over an empty span only records.
                record = np.empty_like(out[:, :1], order="C")
                sweep(Piece(slice(None), 0, (0, 0), beta), record)
                out[:, done] = record[:, 0]


def dispersed(cards: Codes, n_chains: int, rng: np.random.Generator) -> States:
    """Random states for chains to start from.

    Of several chains, the first two start at the two ends, which are the modes of a model whose
    neighbours agree.
    """
    widest = cards.max()
    dtype = np.int8 if widest < 128 else np.int32
    bounds = widest if cards.min() == widest else cards
    codes: States
    if np.all(bounds == 2):  # a random byte serves eight variables
        packed = rng.integers(0, 256, (n_chains, -(-len(cards) // 8)), np.uint8)
        codes = np.unpackbits(packed, axis=1, count=len(cards)).view(np.int8)
    else:
        codes = rng.integers(0, bounds, (n_chains, len(cards)), dtype)
    if n_chains > 1:
        codes[0], codes[1] = cards - 1, 0
    return codes


def with_evidence(drawn: States, evidence: Codes) -> States:
    """The states of all the variables, where the last axis may hold only the unobserved ones."""
    if drawn.shape[-1] == len(evidence):
        return drawn
    codes = np.tile(evidence, (*drawn.shape[:-1], 1))
    codes[..., evidence == ABSENT] = drawn
    return codes


def opposite(codes: States, cards: Codes, rng: np.random.Generator) -> States:
    """Every variable moved on by one number of states, which for spins is the mirror image.

    That of a mode is often another mode, and one that no random start would find.
    """
    shift = int(rng.integers(0, 2**30))
    moved: States = (codes + 1 + shift % np.maximum(cards - 1, 1)) % cards
    return moved
