"""Where the spins of a graph lie in the packs whose lanes the kernels update at once."""

from __future__ import annotations

import numpy as np

from expfam._build import kernels
from expfam._types import Array, Codes, Floats, Ints
from expfam.data.limits import require_memory
from expfam.graphs.inference.spins import Spins

LANES = kernels.SPIN_LANES


class Packing:
    """A pack holds spins of one colour, which are never neighbours; or, where colours are small,
    one spin of several chains. It has a *slot* for each neighbour of its best connected spin.

    Edge e has the *ends* 2e and 2e + 1, and each of those has a lane in a slot of its own spin.

    Attributes
    ----------
    copies : how many chains share a pack.
    columns : the lane of each spin in a row of packs, for each of those chains.
    colour_edges : the packs at which each colour begins.
    slot_edges : the slots at which each pack begins.
    end_lanes : the lane of each end among the slots, for the first of the chains.
    """

    def __init__(self, edges: Ints, n_spins: int, n_chains: int = 1) -> None:
        ends = edges.astype(np.int32).reshape(-1)
        by_spin, starts = kernels.group_order(ends, n_spins)
        degrees, colours = np.diff(starts), kernels.colour_graph(starts, ends.take(by_spin ^ 1))
        self.copies, places, self.colour_edges = _placed(colours, degrees, n_chains)
        self.columns = np.arange(self.copies)[:, None] + places
        self.n_packs = int(self.colour_edges[-1])

        packs, n_slots = places // LANES, np.ones(self.n_packs, np.int64)
        np.maximum.at(n_slots, packs, degrees)
        self.slot_edges = np.append(0, np.cumsum(n_slots))
        size = 32 * LANES * int(self.slot_edges[-1])
        require_memory(size, 2**35, "The neighbours of these spins", "Use a smaller graph.")
        first_lanes = places + LANES * (self.slot_edges[packs] - packs)
        self.end_lanes = kernels.lanes_of_ends(ends, first_lanes)
        # An empty lane reads its own spin, with no coupling.
        own_lanes = np.arange(self.n_packs * LANES, dtype=np.int32).reshape(-1, LANES)
        self._neighbours = np.repeat(own_lanes, n_slots, axis=0)
        self._write_at_ends(self._neighbours, places.astype(np.int32).take(ends[1::2]), 0, step=1)
        self._write_at_ends(self._neighbours, places.astype(np.int32).take(ends[0::2]), 1, step=1)

    def _write_at_ends(self, slots: Array, per_edge: Array, end: int, step: int = 0) -> None:
        """At one end of each edge. Each copy of a spin has `step` more than the one before."""
        lanes = self.end_lanes[end::2].astype(np.intp)
        for copy in range(self.copies):
            slots.reshape(-1)[copy:][lanes] = per_edge + step * copy if step * copy else per_edge

    def in_lanes(self, per_spin: Floats | float) -> Floats:
        """A row of packs, with 0 in the lanes that hold no spin."""
        lanes = np.zeros(self.n_packs * LANES)
        lanes[self.columns] = per_spin
        return lanes

    def compiled(self, spins: Spins) -> kernels.SpinPacks:
        """These parameters on its graph, for the kernels."""
        couplings = np.zeros(self._neighbours.shape)
        for end in (0, 1):
            self._write_at_ends(couplings, spins.coupling, end)
        colour_ends = np.repeat(self.colour_edges[1:], np.diff(self.colour_edges))
        return kernels.SpinPacks(
            self.slot_edges,
            self._neighbours,
            self.in_lanes(spins.field).reshape(-1, LANES),
            couplings,
            colour_ends - np.arange(self.n_packs),
            self.in_lanes(1).reshape(-1, LANES),
        )

    @property
    def cost(self) -> float:
        """Of a Gibbs sweep, in nanoseconds."""
        return 5.0 * self.n_packs + 1.5 * float(self.slot_edges[-1])


def _placed(colours: Codes, degrees: Ints, n_chains: int) -> tuple[int, Ints, Ints]:
    """How many chains share a pack, each spin's first lane, and each colour's first pack."""
    n_spins, sizes = len(colours), np.bincount(colours)
    packs = -(-sizes // LANES)
    packs_if_shared = n_spins * -(-n_chains // LANES)
    if packs.sum() * n_chains > packs_if_shared * 1.3:
        return LANES, np.arange(n_spins) * LANES, np.arange(n_spins + 1)
    # Spins of like degree go together, so that few lanes of the slots are empty.
    by_degree, _ = kernels.group_order(degrees.astype(np.int32), int(degrees.max()) + 1)
    by_colour, firsts = kernels.group_order(colours[by_degree], len(sizes))
    colour_edges = np.append(0, np.cumsum(packs))
    places = np.empty(n_spins, np.intp)
    shifts = np.repeat(LANES * colour_edges[:-1] - firsts[:-1], sizes)
    places[by_degree[by_colour]] = shifts + np.arange(n_spins)
    return 1, places, colour_edges
