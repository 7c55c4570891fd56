"""The Gibbs kernels behind one interface: each holds its chains' states and random streams."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from math import prod
from typing import Any, Self

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam.data.threads import run_all
from expfam.graphs.inference.exact import streams
from expfam.graphs.inference.spins import Spins

CALL = 2e7  # nanoseconds in one compiled call, roughly
PIECE = 2e5  # and the least that is worth a thread


class Sampler(ABC):
    """A unit is one row of `states`: a chain, or a pack of chains."""

    n_chains: int
    cost: float  # of one unit's sweep
    states: np.ndarray
    seeds: np.ndarray  # shape (tiles, units, words)
    # Runs of the kernel's positions. Those of one phase have no neighbours in each other.
    phases: list[list[tuple[int, int]]]
    exact = False  # whether each sweep is an independent draw from the model
    doubt: str | None = None  # why the chains may miss states, whatever they show

    @abstractmethod
    def _call(self, units: slice, tile: int, run: tuple[int, int], sweeps: int, out: Any) -> None:
        """`out` is None, or a part of what `_output` made."""

    @abstractmethod
    def _output(self, sweeps: int, keep: bool) -> np.ndarray: ...

    @abstractmethod
    def _result(self, out: np.ndarray, keep: bool) -> np.ndarray: ...

    @abstractmethod
    def codes(self) -> np.ndarray:
        """The state of each variable in each chain."""

    def blocks_of(self, n_variables: int) -> np.ndarray:
        """A number for each variable, which those that are drawn together share."""
        return np.arange(n_variables)

    def restart_last_opposite(self, codes: np.ndarray, rng: np.random.Generator) -> None:
        """Move the last chain far from this state."""
        raise NotImplementedError

    def _seed(self, rng: np.random.Generator) -> None:
        self.seeds = streams(rng, sum(map(len, self.phases)), len(self.states))

    def fork(self) -> Self:
        """A twin that makes the sweeps which this one would, and leaves it as it is."""
        twin = copy.copy(self)
        twin.states, twin.seeds = self.states.copy(), self.seeds.copy()
        return twin

    def stride(self) -> int:
        """Sweeps that make a good call of `advance`."""
        return max(1, min(int(CALL / self.cost), 2**22 // self.states.size + 1))

    def advance(self, sweeps: int, workers: int | None, output: str | None = None) -> Any:
        """With "sums", each sweep's log weight and total spin; with "states", its codes."""
        keep, n_units = output == "states", len(self.states)
        out = None if output is None else self._output(sweeps, keep)
        if len(self.seeds) == 1:
            size = max(
                1,
                int(PIECE / (self.cost * sweeps)),
                min(n_units // 8, int(CALL / (self.cost * sweeps))),
            )

            def work(number: int) -> None:
                units = slice(number * size, (number + 1) * size)
                self._call(units, 0, self.phases[0][0], sweeps, None if out is None else out[units])

            run_all(-(-n_units // size), work, workers)
            return None if out is None else self._result(out, keep)
        for sweep in range(sweeps):
            first = 0
            for runs in self.phases:
                run_all(len(runs) * n_units, self._tile_work(first, runs), workers)
                first += len(runs)
            if out is not None:
                after = self._output(1, keep)
                self._call(slice(None), 0, (0, 0), 1, after)
                out[:, sweep] = after[:, 0]
        return None if out is None else self._result(out, keep)

    def _tile_work(self, first: int, runs: list[tuple[int, int]]) -> Callable[[int], None]:
        def work(number: int) -> None:
            unit, tile = divmod(number, len(runs))
            self._call(slice(unit, unit + 1), first + tile, runs[tile], 1, None)

        return work


def dispersed(cards: np.ndarray, n_chains: int, rng: np.random.Generator) -> np.ndarray:
    """Random states. Of several chains, the first two start at the two ends, which are the modes
    of a model whose neighbours agree.
    """
    same, dtype = cards.min() == cards.max(), np.int8 if cards.max() < 128 else np.int32
    codes = rng.integers(0, cards.max() if same else cards, (n_chains, len(cards)), dtype)
    if n_chains > 1:
        codes[0], codes[1] = cards - 1, 0
    return codes


def opposite(codes: np.ndarray, cards: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Every variable moved on by one number of states, which for spins is the mirror image.

    That of a mode is often another mode, and one that no random start would find.
    """
    shift = int(rng.integers(0, 2**30))
    return (codes + 1 + shift % np.maximum(cards - 1, 1)) % cards


class GraphSampler(Sampler):
    """A pack holds spins of one colour or, where colours are small, one spin of several chains."""

    TILE = 2**15  # packs
    PADDING = -1e3  # the field of a lane with no spin, which holds it at -1

    def __init__(self, spins: Spins, codes: np.ndarray, rng: np.random.Generator) -> None:
        width, n, self.n_chains = kernels.PACK, len(spins.field), len(codes)
        sources, targets = np.concatenate([spins.edges, spins.edges[:, ::-1]]).astype(np.int32).T
        by_target = np.argsort(targets, kind="stable")
        order, starts = kernels.group_order(sources[by_target], n)
        self.order = by_target[order]
        sources, targets, degrees = sources[self.order], targets[self.order], np.diff(starts)
        colours = kernels.colour_graph(starts, targets)
        packs = -(-np.bincount(colours) // width)
        self.copies = (
            width if packs.sum() * self.n_chains > n * -(-self.n_chains // width) * 1.3 else 1
        )
        if self.copies > 1:
            self.places, colour_edges = np.arange(n) * width, np.arange(n + 1)
        else:
            ranked = np.lexsort((degrees, colours))
            colour_edges = np.append(0, np.cumsum(packs))
            firsts = np.append(0, np.cumsum(np.bincount(colours)))[colours[ranked]]
            self.places = np.empty(n, np.int64)
            self.places[ranked] = width * colour_edges[colours[ranked]] + np.arange(n) - firsts
        self.n_packs, lanes = int(colour_edges[-1]), np.arange(self.copies)
        self.reach = np.repeat(colour_edges[1:], np.diff(colour_edges)) - np.arange(self.n_packs)
        depths = np.ones(self.n_packs, np.int64)
        np.maximum.at(depths, self.places // width, degrees)
        self.slot_edges = np.append(0, np.cumsum(depths))
        pack, lane = np.divmod(self.places[sources], width)
        slots = self.slot_edges[pack] + np.arange(len(sources)) - starts[sources]
        self.cells = (slots * width + lane)[:, None] + lanes
        # An empty lane reads its own spin, with no coupling.
        self.neighbours = (
            np.repeat(np.arange(self.n_packs), depths)[:, None] * width + np.arange(width)
        ).astype(np.int32)
        self.neighbours.reshape(-1)[self.cells] = self.places[targets][:, None] + lanes
        self.columns = lanes[:, None] + self.places
        self.states = np.full((-(-self.n_chains // self.copies), self.n_packs * width), -1.0)
        chains = np.arange(self.n_chains)
        self.states[(chains // self.copies)[:, None], self.columns[chains % self.copies]] = (
            2.0 * codes - 1
        )
        self.cost = 5.0 * self.n_packs + 1.5 * self.slot_edges[-1]
        self.phases = [[(0, self.n_packs)]]
        if self.copies == 1 and self.n_packs > 4 * self.TILE:
            self.phases = [
                [(at, min(at + self.TILE, stop)) for at in range(start, stop, self.TILE)]
                for start, stop in zip(
                    colour_edges[:-1].tolist(), colour_edges[1:].tolist(), strict=True
                )
            ]
        self.retune(spins)
        self._seed(rng)

    def restart_last_opposite(self, codes: np.ndarray, rng: np.random.Generator) -> None:
        unit, lane = divmod(self.n_chains - 1, self.copies)
        self.states[unit, self.columns[lane]] = 1 - 2.0 * codes

    def retune(self, spins: Spins) -> None:
        """Take other parameters on the same graph, and keep the states."""
        fields = np.full(self.states.shape[1], self.PADDING)
        couplings = np.zeros(self.neighbours.shape)
        fields[self.columns] = spins.field
        couplings.reshape(-1)[self.cells] = np.tile(spins.coupling, 2)[self.order, None]
        self.constant = spins.constant
        self.kernel = kernels.SpinPacks(
            self.slot_edges,
            self.neighbours,
            fields.reshape(self.n_packs, -1),
            couplings,
            self.reach,
        )

    def _call(self, units: slice, tile: int, run: tuple[int, int], sweeps: int, out: Any) -> None:
        outputs = (None, out) if out is None or out.dtype == np.int8 else (out, None)
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *run, sweeps, *outputs)

    def _output(self, sweeps: int, keep: bool) -> np.ndarray:
        if keep:
            return np.empty((len(self.states), sweeps, self.states.shape[1]), np.int8)
        return np.empty((len(self.states), sweeps, 2, kernels.PACK))

    def _result(self, out: np.ndarray, keep: bool) -> np.ndarray:
        if keep:
            by_chain = (out[..., self.columns] > 0).view(np.int8).swapaxes(1, 2)
            return by_chain.reshape(-1, out.shape[1], len(self.places))[: self.n_chains]
        if self.copies > 1:
            sums = np.moveaxis(out, -1, 1).reshape(-1, out.shape[1], 2)[: self.n_chains]
            return sums + np.array([self.constant, 0])
        empty = self.states.shape[1] - len(self.places)
        return out.sum(axis=-1) + np.array([self.constant + empty * self.PADDING, empty])

    def codes(self) -> np.ndarray:
        return self._result(self.states[:, None], True)[:, 0]


class LatticeSampler(Sampler):
    """One field and one coupling, with no list of edges."""

    STRIPE = 2**20  # sites

    def __init__(
        self, shape: tuple[int, ...], wraps: tuple[bool, ...], field: float, coupling: float,
        constant: float, codes: np.ndarray, rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self.shape, self.field, self.coupling, self.n_chains = shape, field, coupling, len(codes)
        self.constant, n_rows = constant, prod(shape[:-1])
        rows = np.arange(n_rows).reshape(shape[:-1] or 1)
        beside = []
        for axis in range(rows.ndim):
            for step in (1, -1):
                moved = np.roll(rows, step, axis)
                if len(shape) == 1 or not wraps[axis]:
                    np.moveaxis(moved, axis, 0)[0 if step == 1 else -1] = n_rows
                beside.append(moved.reshape(-1))
        chances = special.expit(2 * (field + coupling * (np.arange(16) - 8)))
        thresholds = [min(int(p * 2**64), 2**64 - 1) for p in chances.tolist()]
        parities = np.indices(rows.shape).sum(axis=0).reshape(-1) % 2
        self.kernel = kernels.SpinLattice(
            np.column_stack(beside), parities, shape[-1], wraps[-1], thresholds
        )
        self.states = np.zeros((self.n_chains, self.kernel.size), np.int8)
        grid = codes.reshape(self.n_chains, n_rows, -1)
        for parity, half in enumerate(self._halves()):
            np.add(grid[..., parity::2], grid[..., parity::2], out=half, casting="unsafe")
            half -= 1
        self.cost, self.phases = 0.2 * self.kernel.size, [[(0, n_rows)]]
        # An even number of stripes, so that the first and the last are in different phases.
        stripes = min(len(rows), prod(shape) // self.STRIPE) // 2 * 2
        if stripes >= 4:
            cuts = (np.arange(stripes + 1) * len(rows) // stripes * (n_rows // len(rows))).tolist()
            self.phases = [list(zip(cuts[k:-1:2], cuts[k + 1 :: 2], strict=True)) for k in (0, 1)]
        self._seed(rng)

    def _halves(self) -> tuple[np.ndarray, np.ndarray]:
        margin, length = self.kernel.margin, self.shape[-1]
        rows = self.states[:, margin:-margin].reshape(self.n_chains, -1, 2, self.kernel.half)[
            :, :-1
        ]
        return rows[:, :, 0, : (length + 1) // 2], rows[:, :, 1, : length // 2]

    def _call(self, units: slice, tile: int, run: tuple[int, int], sweeps: int, out: Any) -> None:
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *run, sweeps, out)

    def stride(self) -> int:
        return max(1, min(int(CALL / self.cost), 2**20 // self.n_chains))

    def _output(self, sweeps: int, keep: bool) -> np.ndarray:
        return np.empty((self.n_chains, sweeps, 2))

    def _result(self, out: np.ndarray, keep: bool) -> np.ndarray:
        out[..., 0] = self.coupling * out[..., 0] + self.field * out[..., 1] + self.constant
        return out

    def codes(self) -> np.ndarray:
        grid = np.empty((self.n_chains, prod(self.shape[:-1]), self.shape[-1]), bool)
        for parity, half in enumerate(self._halves()):
            grid[..., parity::2] = half > 0
        return grid.view(np.int8).reshape(self.n_chains, -1)
