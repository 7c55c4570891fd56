"""Gibbs samplers for spins: on any graph, and on a lattice with one field and one coupling."""

from __future__ import annotations

from itertools import pairwise
from math import prod

import numpy as np
from numpy.typing import NDArray
from scipy import special

from expfam._build import kernels
from expfam._types import Codes, Floats, Ints, Shape
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.samplers import CALL, Piece, Sampler, Span
from expfam.graphs.inference.spins import Spins


class Packing:
    """Where the spins of a graph lie in packs, whose lanes the kernel updates at once.

    A pack holds spins of one colour, which are never neighbours; or, where colours are small, one
    spin of several chains. It has a *slot* for each neighbour of its best connected spin.

    Attributes
    ----------
    copies : how many chains share a pack.
    columns : the lane of each spin in a row of packs, for each of those chains.
    colour_edges : the packs at which each colour begins.
    reach : for each pack, how many are left of its colour.
    slot_edges : the slots at which each pack begins.
    neighbours : for each lane of each slot, the lane that it reads.
    links, link_lanes : the edges, listed in both directions, and their lanes among the slots.
    """

    def __init__(self, edges: Ints, n_spins: int, n_chains: int) -> None:
        width = kernels.PACK
        sources, targets = np.concatenate([edges, edges[:, ::-1]]).astype(np.int32).T
        by_target = np.argsort(targets, kind="stable")
        by_source, starts = kernels.group_order(sources[by_target], n_spins)
        self.links = by_target[by_source]
        sources, targets, degrees = sources[self.links], targets[self.links], np.diff(starts)

        colours = kernels.colour_graph(starts, targets)
        self.copies, places, self.colour_edges = _placed(colours, degrees, n_chains)
        lanes = np.arange(self.copies)
        self.columns = lanes[:, None] + places
        self.n_packs = int(self.colour_edges[-1])
        packs = np.arange(self.n_packs)
        self.reach = np.repeat(self.colour_edges[1:], np.diff(self.colour_edges)) - packs

        n_slots = np.ones(self.n_packs, np.int64)
        np.maximum.at(n_slots, places // width, degrees)
        self.slot_edges = np.append(0, np.cumsum(n_slots))
        pack, lane = np.divmod(places[sources], width)
        slots = self.slot_edges[pack] + np.arange(len(sources)) - starts[sources]
        self.link_lanes = (slots * width + lane)[:, None] + lanes
        # An empty lane reads its own spin, with no coupling.
        own_lanes = np.repeat(packs, n_slots)[:, None] * width + np.arange(width)
        self.neighbours = own_lanes.astype(np.int32)
        self.neighbours.reshape(-1)[self.link_lanes] = places[targets][:, None] + lanes


def _placed(colours: Codes, degrees: Ints, n_chains: int) -> tuple[int, Ints, Ints]:
    """How many chains share a pack, each spin's first lane, and each colour's first pack."""
    width, n_spins = kernels.PACK, len(colours)
    sizes = np.bincount(colours)
    packs = -(-sizes // width)
    packs_if_shared = n_spins * -(-n_chains // width)
    if packs.sum() * n_chains > packs_if_shared * 1.3:
        return width, np.arange(n_spins) * width, np.arange(n_spins + 1)
    # Spins of like degree go together, so that few lanes of the slots are empty.
    ranked = np.lexsort((degrees, colours))
    colour_edges = np.append(0, np.cumsum(packs))
    firsts = np.append(0, np.cumsum(sizes))[colours[ranked]]
    places = np.empty(n_spins, np.intp)
    places[ranked] = width * colour_edges[colours[ranked]] + np.arange(n_spins) - firsts
    return 1, places, colour_edges


class GraphSampler(Sampler):
    """Spins on any graph, with any fields and couplings. A unit is a row of packs."""

    TILE = 2**15  # packs
    PADDING = -1e3  # the field of a lane with no spin, which holds it at -1

    states: Floats

    def __init__(self, spins: Spins, codes: States, rng: np.random.Generator) -> None:
        self.n_chains, self.n_spins = len(codes), len(spins.field)
        packing = self.packing = Packing(spins.edges, self.n_spins, self.n_chains)
        n_units = -(-self.n_chains // packing.copies)
        self.states = np.full((n_units, packing.n_packs * kernels.PACK), -1.0)
        units, lanes = np.divmod(np.arange(self.n_chains), packing.copies)
        self.states[units[:, None], packing.columns[lanes]] = 2.0 * codes - 1
        self.cost = 5.0 * packing.n_packs + 1.5 * packing.slot_edges[-1]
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
        packing = self.packing
        fields = np.full(self.states.shape[1], self.PADDING)
        fields[packing.columns] = spins.field
        couplings = np.zeros(packing.neighbours.shape)
        couplings.reshape(-1)[packing.link_lanes] = np.tile(spins.coupling, 2)[packing.links, None]
        self.constant = spins.constant
        self.kernel = kernels.SpinPacks(
            packing.slot_edges,
            packing.neighbours,
            fields.reshape(packing.n_packs, -1),
            couplings,
            packing.reach,
        )

    def restart_last_opposite(self, codes: States, rng: np.random.Generator) -> None:
        unit, lane = divmod(self.n_chains - 1, self.packing.copies)
        self.states[unit, self.packing.columns[lane]] = 1 - 2.0 * codes

    def _sweep(self, piece: Piece, sums: Floats | None) -> None:
        units, tile, span, sweeps = piece
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *span, sweeps, sums, None)

    def _sweep_keeping(self, piece: Piece, kept: NDArray[np.int8] | None) -> None:
        units, tile, span, sweeps = piece
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *span, sweeps, None, kept)

    def record_sums(self, sweeps: int, workers: int | None) -> Floats:
        by_lane = np.empty((len(self.states), sweeps, 2, kernels.PACK))
        self._run(self._sweep, sweeps, workers, by_lane)
        if self.packing.copies > 1:
            by_chain = np.moveaxis(by_lane, -1, 1).reshape(-1, sweeps, 2)[: self.n_chains]
            sums: Floats = by_chain + np.array([self.constant, 0])
        else:
            n_empty = self.states.shape[1] - self.n_spins
            sums = by_lane.sum(axis=-1) + np.array(
                [self.constant + n_empty * self.PADDING, n_empty]
            )
        return sums

    def record_states(self, sweeps: int, workers: int | None) -> States:
        kept = np.empty((len(self.states), sweeps, self.states.shape[1]), np.int8)
        self._run(self._sweep_keeping, sweeps, workers, kept)
        return self._unpacked(kept)

    def codes(self) -> States:
        return self._unpacked(self.states[:, None])[:, 0]

    def _unpacked(self, packed: Floats | NDArray[np.int8]) -> States:
        """Spins of shape (units, sweeps, lanes) as codes of shape (chains, sweeps, spins)."""
        by_chain = (packed[..., self.packing.columns] > 0).view(np.int8).swapaxes(1, 2)
        return by_chain.reshape(-1, packed.shape[1], self.n_spins)[: self.n_chains]


class LatticeSampler(Sampler):
    """Spins on a lattice with one field and one coupling, which needs no list of edges.

    A *row* runs along the last axis, and is stored as its even sites and then its odd ones.
    """

    STRIPE = 2**20  # sites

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
        # The chance of +1 for each sum of the neighbours from -8, against 64 random bits.
        chances = special.expit(2 * (field + coupling * (np.arange(16) - 8)))
        thresholds = [min(int(p * 2**64), 2**64 - 1) for p in chances.tolist()]
        parities = np.indices(rows.shape).sum(axis=0).reshape(-1) % 2
        self.kernel = kernels.SpinLattice(beside, parities, shape[-1], wraps[-1], thresholds)
        self.states = np.zeros((self.n_chains, self.kernel.size), np.int8)
        grid = codes.reshape(self.n_chains, n_rows, -1)
        for parity, half in enumerate(self._halves()):
            # 2 * code - 1, with no temporary array.
            np.add(grid[..., parity::2], grid[..., parity::2], out=half, casting="unsafe")
            half -= 1
        self.cost = 0.2 * self.kernel.size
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

    def _halves(self) -> tuple[NDArray[np.int8], NDArray[np.int8]]:
        """Views of the even and of the odd sites of each row of each chain."""
        margin, length = self.kernel.margin, self.shape[-1]
        stored = self.states[:, margin:-margin].reshape(self.n_chains, -1, 2, self.kernel.half)
        rows = stored[:, :-1]  # the last is empty, and stands beside an open edge
        return rows[:, :, 0, : (length + 1) // 2], rows[:, :, 1, : length // 2]

    def _sweep(self, piece: Piece, sums: Floats | None) -> None:
        units, tile, span, sweeps = piece
        self.kernel.sweep(self.states[units], self.seeds[tile, units], *span, sweeps, sums)

    def stride(self) -> int:
        return max(1, min(int(CALL / self.cost), 2**20 // self.n_chains))

    def record_sums(self, sweeps: int, workers: int | None) -> Floats:
        sums = np.empty((self.n_chains, sweeps, 2))
        self._run(self._sweep, sweeps, workers, sums)
        # The kernel sums the edges' products, and the spins.
        sums[..., 0] = self.coupling * sums[..., 0] + self.field * sums[..., 1] + self.constant
        return sums

    def codes(self) -> States:
        grid = np.empty((self.n_chains, prod(self.shape[:-1]), self.shape[-1]), bool)
        for parity, half in enumerate(self._halves()):
            grid[..., parity::2] = half > 0
        return grid.view(np.int8).reshape(self.n_chains, -1)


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
