"""Gibbs samplers for spins: on any graph, and on a lattice with one field and one coupling."""

from __future__ import annotations

from itertools import pairwise
from math import prod

import numpy as np
from numpy.typing import NDArray

from expfam._build import kernels
from expfam._types import Floats, Ints, Shape
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.packing import LANES, Packing
from expfam.graphs.inference.samplers import CALL, Piece, Sampler, Span
from expfam.graphs.inference.spins import Spins


class GraphSampler(Sampler):
    """Spins on any graph, with any fields and couplings. A unit is a row of packs."""

    TILE = 2**14  # packs

    states: NDArray[np.float32]

    def __init__(self, spins: Spins, codes: States, rng: np.random.Generator) -> None:
        self.n_chains, self.n_spins = len(codes), len(spins.field)
        packing = self.packing = Packing(spins.edges, self.n_spins, self.n_chains)
        n_units = -(-self.n_chains // packing.copies)
        self.states = np.full((n_units, packing.n_packs * LANES), -1, np.float32)
        units, lanes = np.divmod(np.arange(self.n_chains), packing.copies)
        self.states[units[:, None], packing.columns[lanes]] = 2.0 * codes - 1
        self.cost = packing.cost
        self.phases = [[(0, packing.n_packs)]]
        if packing.copies == 1 and packing.n_packs > 4 * self.TILE:
            self.phases = [
                [(at, min(at + self.TILE, stop)) for at in range(start, stop, self.TILE)]
                for start, stop in pairwise(packing.colour_edges.tolist())
            ]
        self.retune(spins)
        self._seed(rng)

    def retune(self, spins: Spins) -> None:
        """Take other parameters on the same graph, and keep the states."""
        self.constant, self.kernel = spins.constant, self.packing.compiled(spins)

    def restart_last_opposite(self, codes: States, rng: np.random.Generator) -> None:
        unit, lane = divmod(self.n_chains - 1, self.packing.copies)
        self.states[unit, self.packing.columns[lane]] = 1 - 2.0 * codes

    def _sweep(self, piece: Piece, sums: Floats | None) -> None:
        units, tile, span, betas = piece
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *span, betas, sums, None)

    def _sweep_keeping(self, piece: Piece, kept: NDArray[np.int8] | None) -> None:
        units, tile, span, betas = piece
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *span, betas, None, kept)

    def record_sums(self, sweeps: int, workers: int | None, betas: Floats | None = None) -> Floats:
        by_lane = np.empty((len(self.states), sweeps, 2, LANES))
        self._run(self._sweep, sweeps, workers, betas, by_lane)
        is_shared = self.packing.copies > 1
        sums: Floats = _by_chain(by_lane, self.n_chains) if is_shared else by_lane.sum(axis=-1)
        sums[..., 0] += self.constant
        return sums

    def record_states(self, sweeps: int, workers: int | None) -> States:
        kept = np.empty((len(self.states), sweeps, self.states.shape[1]), np.int8)
        self._run(self._sweep_keeping, sweeps, workers, None, kept)
        return self._unpacked(kept)

    def codes(self) -> States:
        return self._unpacked(self.states[:, None])[:, 0]

    def _unpacked(self, packed: NDArray[np.float32 | np.int8]) -> States:
        """Spins of shape (units, sweeps, lanes) as codes of shape (chains, sweeps, spins)."""
        by_chain = (packed.take(self.packing.columns, axis=-1) > 0).view(np.int8).swapaxes(1, 2)
        return by_chain.reshape(-1, packed.shape[1], self.n_spins)[: self.n_chains]


class LatticeSampler(Sampler):
    """Spins on a lattice with one field and one coupling, which needs no list of edges.

    A *row* runs along the last axis, and is stored as its even sites and then its odd ones. A
    unit is several chains whose sites are interleaved, where one chain's rows would be short.
    """

    STRIPE = 2**20  # sites
    LONG_ROW = 1024  # bytes, at which its two ends no longer cost much
    CACHED = 2**18  # bytes of a unit that stay in the second cache

    states: NDArray[np.int8]

    def __init__(
        self,
        shape: Shape,
        wraps: tuple[bool, ...],
        field: float,
        coupling: float,
        constant: float,
        codes: States,
        rng: np.random.Generator,
    ) -> None:
        self.shape, self.n_chains = shape, len(codes)
        self.field, self.coupling, self.constant = field, coupling, constant
        n_rows = prod(shape[:-1])
        rows = np.arange(n_rows).reshape(shape[:-1] or 1)
        beside = _rows_beside(rows, wraps[:-1] or (False,))
        parities = np.indices(rows.shape).sum(axis=0).reshape(-1) % 2
        self.copies = copies = self._copies()
        self.kernel = kernels.SpinLattice(
            beside, parities, shape[-1], wraps[-1], copies, field, coupling
        )
        n_units = -(-self.n_chains // copies)
        self.states = np.zeros((n_units, self.kernel.size), np.int8)
        if n_units * copies > self.n_chains:
            codes = np.resize(codes, (n_units * copies, codes.shape[1]))
        grid = codes.reshape(n_units, copies, n_rows, -1)
        for parity, half in enumerate(self._halves()):
            half[...] = grid[..., parity::2]
            half += half  # to 2 * code - 1, with no temporary array
            half -= 1
        self.cost = 0.15 * self.kernel.size
        self.phases = self._stripes(len(rows), n_rows)
        self._seed(rng)

    def _stripes(self, n_layers: int, n_rows: int) -> list[list[Span]]:
        """Stripes of whole layers along the first axis, in two phases; or one, if it is small."""
        # An even number, so that the first and the last are in different phases.
        n_stripes = min(n_layers, prod(self.shape) // self.STRIPE) // 2 * 2
        if n_stripes < 4:
            return [[(0, n_rows)]]
        cuts = np.arange(n_stripes + 1) * n_layers // n_stripes * (n_rows // n_layers)
        stripes = list(pairwise(cuts.tolist()))
        return [stripes[0::2], stripes[1::2]]

    def _copies(self) -> int:
        """How many chains to interleave: a power of 2 that leaves work for two threads."""
        copies, most = 1, min(8 * kernels.PACK, self.n_chains // 2)
        while 2 * copies <= most and copies * self.shape[-1] < self.LONG_ROW:
            spare_chains = -self.n_chains % (2 * copies)
            if 2 * copies * prod(self.shape) > self.CACHED or 8 * spare_chains > self.n_chains:
                break
            copies *= 2
        return copies

    def _halves(self) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
        """Views of the even and of the odd sites, in the shape (units, copies, rows, sites)."""
        margin, length, copies = self.kernel.margin, self.shape[-1], self.copies
        shape = len(self.states), -1, 2, self.kernel.half // copies, copies
        stored = np.moveaxis(self.states[:, margin:-margin].reshape(shape), -1, 1)
        rows = stored[:, :, :-1]  # the last is empty, and stands beside an open edge
        return rows[..., 0, : (length + 1) // 2], rows[..., 1, : length // 2]

    def _sweep(self, piece: Piece, sums: Floats | None) -> None:
        units, tile, span, betas = piece
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *span, betas, sums)

    def stride(self) -> int:
        return max(1, min(int(CALL / self.cost), 2**20 // self.n_chains))

    def record_sums(self, sweeps: int, workers: int | None, betas: Floats | None = None) -> Floats:
        by_copy = np.empty((len(self.states), sweeps, 2, self.copies))
        self._run(self._sweep, sweeps, workers, betas, by_copy)
        sums = _by_chain(by_copy, self.n_chains)
        # The kernel sums the edges' products, and the spins.
        sums[..., 0] = self.coupling * sums[..., 0] + self.field * sums[..., 1] + self.constant
        return sums

    def codes(self) -> States:
        grid = np.empty(
            (len(self.states), self.copies, prod(self.shape[:-1]), self.shape[-1]), bool
        )
        for parity, half in enumerate(self._halves()):
            grid[..., parity::2] = half > 0
        return grid.view(np.int8).reshape(-1, prod(self.shape))[: self.n_chains]


def _by_chain(sums: Floats, n_chains: int) -> Floats:
    """From the shape (units, sweeps, 2, chains in a unit) to (chains, sweeps, 2)."""
    return np.moveaxis(sums, -1, 1).reshape(-1, *sums.shape[1:3])[:n_chains]


def _rows_beside(rows: Ints, wraps: tuple[bool, ...]) -> Ints:
    """Each row's two neighbours along each axis. Past an open edge, it is the number of rows."""
    beside = []
    for axis in range(rows.ndim):
        for step, edge in ((1, 0), (-1, -1)):
            moved = np.roll(rows, step, axis)
            if not wraps[axis]:
                np.moveaxis(moved, axis, 0)[edge] = rows.size
            beside.append(moved.reshape(-1))
    return np.column_stack(beside)
