"""Marginals from the frequencies of Gibbs chains, with their errors."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from math import prod

import numpy as np

from expfam._types import Floats, Ints
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.threads import progress_bar
from expfam.graphs.inference.answers import Answers, joint_shape
from expfam.graphs.inference.diagnostics import (
    BATCHES,
    MIXED,
    Cells,
    Frequencies,
    disagreement,
    frequencies,
)
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.samplers import Sampler, with_evidence
from expfam.graphs.inference.support import Support

MIN_CHAINS = 4  # fewer may all sit in one mode, and agree


def mirror_last(
    sampler: Sampler, sweeps: int, rng: np.random.Generator, workers: int | None
) -> None:
    """Start the last chain opposite to the mode that the first is heading for.

    Where the modes are not at the first and the last states, every other start may lead to one.
    """
    if sampler.exact:
        return
    pilot = sampler.fork()
    for count in pilot.strides(sweeps):
        pilot.advance(count, workers)
    sampler.restart_last_opposite(pilot.codes()[0], rng)


class Sampled(Answers):
    """Frequencies after a burn-in. The sampler may hold only the unobserved variables."""

    is_random = True

    def __init__(
        self,
        sampler: Sampler,
        support: Support,
        sweeps: int,
        names: Sequence[Hashable],
        workers: int | None,
        progress: bool | None,
    ) -> None:
        self.sampler, self.support = sampler, support
        self.workers, self.progress = workers, progress
        self.burn_in, self.batch_length = sweeps // 4, -(-sweeps // BATCHES)
        edges = support.graph.state_edges
        self.barriers = support.barrier_heights(sampler.blocks_of(len(support.graph)))
        cells = Cells(edges, support.allowed, self.barriers)
        found = self._frequencies(lambda codes: codes + edges[:-1], cells)
        worst = int(np.searchsorted(edges, found.r_hat.argmax(), "right")) - 1
        # One variable that is stuck holds its neighbours too, however well they seem to mix.
        self.reason = self._doubt(found, repr(names[worst])) or sampler.doubt
        self._found, self._cells, self.converged = found, cells, not self.reason

    @property
    def marginals(self) -> Floats:
        return self._found.mean

    @property
    def stderr(self) -> Floats:
        return _errors(self._found, self._cells, self.reason)

    @property
    def r_hat(self) -> Floats:
        return self._found.r_hat

    def _doubt(self, found: Frequencies, what: str) -> str | None:
        r_hat = float(found.r_hat.max())
        return disagreement(what, r_hat) if r_hat > MIXED and not self.sampler.exact else None

    def _frequencies(self, cells_of: Callable[[States], Ints], cells: Cells) -> Frequencies:
        """Every call replays the same sweeps, so no states are kept."""
        sampler, size = self.sampler.fork(), len(cells.allowed)
        needed = 32 * sampler.n_chains * BATCHES * size
        require_memory(needed, MAX_MEMORY, "These frequencies", "Use fewer chains.")
        lengths = [self.burn_in, *[self.batch_length] * BATCHES]
        counts = np.zeros((sampler.n_chains, len(lengths), size))
        with progress_bar(sum(lengths), self.progress, "sweep") as tick:
            for batch, length in enumerate(lengths):
                for sweeps in sampler.strides(length):
                    drawn = sampler.record_states(sweeps, self.workers)
                    codes = with_evidence(drawn, self.support.evidence)
                    for visits, chain in zip(counts[:, batch], codes, strict=True):
                        visits += np.bincount(cells_of(chain).reshape(-1), minlength=size)
                    tick(sweeps)
        shares = counts[:, 1:] / self.batch_length
        return frequencies(shares, self.batch_length, counts[:, 0], self.burn_in, cells)

    def _together(self, variables: Sequence[int]) -> tuple[Frequencies, Cells, list[int]]:
        shape = joint_shape(self.support.graph.cards, variables)
        cells = Cells(
            np.array([0, prod(shape)]),
            self.support.allowed_together(variables).reshape(-1),
            self.barriers[list(variables)].max(keepdims=True),
        )
        found = self._frequencies(
            lambda codes: np.ravel_multi_index(tuple(codes[:, variables].T), shape), cells
        )
        return found, cells, shape

    def joint(self, variables: Sequence[int]) -> Floats:
        found, _, shape = self._together(variables)
        return found.mean.reshape(shape)

    def joint_stderr(self, variables: Sequence[int]) -> tuple[Floats, str | None]:
        found, cells, shape = self._together(variables)
        reason = self.reason or self._doubt(found, "these variables together")
        return _errors(found, cells, reason).reshape(shape), reason


def _errors(found: Frequencies, cells: Cells, reason: str | None) -> Floats:
    return np.where(cells.certain(), 0, np.nan if reason else found.stderr)
