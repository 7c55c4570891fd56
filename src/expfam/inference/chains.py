"""Gibbs chains as users hold them, and the marginals that they estimate."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import numpy as np

from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY, checked_count, require_memory
from expfam.data.threads import check_workers, progress_bar
from expfam.inference.diagnostics import BATCHES, Estimate, check_mixing, estimate
from expfam.inference.samplers import Sampler


def strides(sampler: Sampler, sweeps: int, progress: bool | None) -> Iterator[int]:
    """The sweeps in runs short enough for Ctrl-C and a progress bar."""
    step = sampler.stride()
    with progress_bar(sweeps, progress, "sweep") as advance:
        for done in range(0, sweeps, step):
            yield min(step, sweeps - done)
            advance(min(step, sweeps - done))


def _fork(sampler: Sampler) -> Sampler:
    twin = copy.copy(sampler)
    twin.states, twin.seeds = sampler.states.copy(), sampler.seeds.copy()
    return twin


class Chains:
    """`state` has shape (chains, nodes). Where they were recorded, `energy` (minus the log weight)
    and `magnetisation` (the mean spin) have shape (chains, sweeps); otherwise they are None.
    """

    energy: np.ndarray | None = None
    magnetisation: np.ndarray | None = None

    def __init__(
        self, sampler: Sampler, decode: Callable[[np.ndarray], Any], record: bool,
        spins: tuple[int, float, float] | None = None,
    ) -> None:  # fmt: skip
        self._sampler, self._decode, self._spins, self.sweeps = sampler, decode, spins, 0
        if record:
            self.energy = np.empty((sampler.n_chains, 0))
            self.magnetisation = None if spins is None else self.energy

    @property
    def state(self) -> np.ndarray:
        """Where each chain is now."""
        return self._decode(self._sampler.codes())

    def run(
        self, sweeps: int, *, workers: int | None = None, progress: bool | None = None
    ) -> Chains:
        """Sweep further, in place. Two runs give what one run of their total would."""
        check_workers(workers)
        sweeps = checked_count(sweeps, "sweeps")
        sampler, records = self._sampler, []
        output = None if self.energy is None else "sums"
        size = 48 * sampler.n_chains * (self.sweeps + sweeps) * bool(output)
        require_memory(size, MAX_MEMORY, "Recording these sweeps", "Record fewer, or fewer chains.")
        try:
            for count in strides(sampler, sweeps, progress):
                records.append(sampler.advance(count, workers, output))
                self.sweeps += count
        finally:
            if self.energy is not None and records:
                sums = np.concatenate(records, axis=1)
                self.energy = np.hstack([self.energy, -sums[..., 0]])
                if self._spins is not None and self.magnetisation is not None:
                    n, low, high = self._spins
                    means = low + (high - low) * (sums[..., 1] / n + 1) / 2
                    self.magnetisation = np.hstack([self.magnetisation, means])
        return self

    def estimate(self, series: Any = "energy", *, burn_in: int | None = None) -> Estimate:
        """The `mean`, `stderr` and split `r_hat` of "energy", "magnetisation", or an array like
        them.

        The first `burn_in` sweeps are left out: by default, a fifth. Chains that disagree warn.
        """
        values = series
        if isinstance(series, str):
            values = {"energy": self.energy, "magnetisation": self.magnetisation}.get(series)
        if np.ndim(values) != 2:
            raise ValueError(f"{series!r} is not a recorded series. Run gibbs(..., record=True).")
        values = np.asarray(values, dtype=np.float64)
        length = (
            values.shape[1] - (values.shape[1] // 5 if burn_in is None else burn_in)
        ) // BATCHES
        if not 1 < length <= values.shape[1] // BATCHES:
            raise ValueError(f"An estimate needs {2 * BATCHES} sweeps after the burn-in")
        centre = values[:, -1].mean()
        batches = values[:, -length * BATCHES :].reshape(len(values), BATCHES, length) - centre
        mean, stderr, r_hat = estimate(batches.mean(axis=2), (batches**2).mean(axis=2))
        check_mixing(r_hat, f"the {series}" if isinstance(series, str) else "this series")
        return Estimate(float(mean + centre), float(stderr), float(r_hat))

    def __repr__(self) -> str:
        return f"<{self._sampler.n_chains} Gibbs chains after {self.sweeps} sweeps>"


class Sampled:
    """Frequencies after a burn-in. The sampler may hold only the unobserved variables."""

    log_partition = None

    def __init__(
        self, sampler: Sampler, cards: np.ndarray, evidence: np.ndarray, sweeps: int,
        workers: int | None, progress: bool | None,
    ) -> None:  # fmt: skip
        self.cards, self.evidence, self.workers, self.progress = cards, evidence, workers, progress
        self.length = -(-sweeps // BATCHES)
        for count in strides(sampler, sweeps // 4, progress):
            sampler.advance(count, workers)
        self.sampler, starts = sampler, np.cumsum(cards, dtype=np.int64) - cards
        found = self.frequencies(lambda codes: codes + starts, int(cards.sum()))
        self.marginals, self.stderr, self.r_hat = found

    def frequencies(self, cells_of: Callable[[np.ndarray], np.ndarray], size: int) -> Estimate:
        """Every call replays the same sweeps, so no states are kept."""
        sampler, hidden = _fork(self.sampler), self.evidence == ABSENT
        require_memory(
            32 * sampler.n_chains * BATCHES * size,
            MAX_MEMORY,
            "These frequencies",
            "Use fewer chains.",
        )
        means, step = np.zeros((sampler.n_chains, BATCHES, size)), sampler.stride()
        with progress_bar(BATCHES * self.length, self.progress, "sweep") as advance:
            for batch in range(BATCHES):
                for done in range(0, self.length, step):
                    codes = sampler.advance(min(step, self.length - done), self.workers, "states")
                    if codes.shape[-1] < len(hidden):
                        codes, drawn = np.tile(self.evidence, (*codes.shape[:2], 1)), codes
                        codes[..., hidden] = drawn
                    for counts, chain in zip(means[:, batch], codes, strict=True):
                        counts += np.bincount(cells_of(chain).reshape(-1), minlength=size)
                    advance(codes.shape[1])
        means /= self.length
        return estimate(means, means)

    def joint_estimate(self, variables: Sequence[int]) -> Estimate:
        shape = self.cards[list(variables)].tolist()
        found = self.frequencies(
            lambda codes: np.ravel_multi_index(tuple(codes[:, variables].T), shape), prod(shape)
        )
        return Estimate(*(part.reshape(shape) for part in found))

    def joint(self, variables: Sequence[int]) -> np.ndarray:
        return self.joint_estimate(variables).mean
