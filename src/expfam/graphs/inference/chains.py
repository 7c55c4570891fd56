"""Gibbs chains as users hold them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from expfam.data.limits import MAX_MEMORY, checked_count, require_memory
from expfam.data.threads import check_workers, progress_bar
from expfam.graphs.inference.checks import Checks, Origin, Reader
from expfam.graphs.inference.diagnostics import BATCHES, MAX_DRIFTS, Estimate, warn_of_no_error
from expfam.graphs.inference.samplers import Sampler

SERIES = ("energy", "magnetisation")


def strides(sampler: Sampler, sweeps: int, progress: bool | None) -> Iterator[int]:
    """The sweeps in runs short enough for Ctrl-C and a progress bar."""
    step = sampler.stride()
    with progress_bar(sweeps, progress, "sweep") as advance:
        for done in range(0, sweeps, step):
            yield min(step, sweeps - done)
            advance(min(step, sweeps - done))


class Chains:
    """`state` has shape (chains, nodes). Where they were recorded, `energy` (minus the log weight)
    and `magnetisation` (the mean spin) have shape (chains, sweeps); otherwise they are None.
    """

    energy: np.ndarray | None = None
    magnetisation: np.ndarray | None = None

    def __init__(self, sampler: Sampler, origin: Origin, record: bool) -> None:
        self._sampler, self._origin, self.sweeps = sampler, origin, 0
        self._workers: int | None = None
        self._progress: bool | None = None
        self._checks = Checks(sampler, origin, Chains)
        if record:
            self.energy = np.empty((sampler.n_chains, 0))
            self.magnetisation = None if origin.spins is None else self.energy

    @property
    def state(self) -> np.ndarray:
        """Where each chain is now."""
        return self._origin.decode(self._sampler.codes())

    def run(
        self, sweeps: int, *, workers: int | None = None, progress: bool | None = None
    ) -> Chains:
        """Sweep further, in place. Two runs give what one run of their total would."""
        check_workers(workers)
        sweeps = checked_count(sweeps, "sweeps")
        sampler, records = self._sampler, []
        self._workers, self._progress = workers, progress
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
                if self._origin.spins is not None and self.magnetisation is not None:
                    n, (low, high) = len(self._origin.cards), self._origin.spins
                    means = low + (high - low) * (sums[..., 1] / n + 1) / 2
                    self.magnetisation = np.hstack([self.magnetisation, means])
        return self

    def estimate(self, series: Any = "energy", *, burn_in: int | None = None) -> Estimate:
        """The mean of a series, with its Monte Carlo error where the chains can vouch for one.

        The first call runs a few more chains, from other starts, to check these against.

        Parameters
        ----------
        series : str, callable or array
            "energy" or "magnetisation"; a function that takes chains and returns an array of shape
            (chains, sweeps); or such an array. A function is better, since it can be applied to
            the chains that check these.
        burn_in : int, optional
            The sweeps to leave out. By default a fifth, or half if that is not enough.

        Returns
        -------
        Estimate
            It unpacks as ``mean, stderr, r_hat``, and also has `autocorrelation_time`,
            `effective_sample_size` and `reason`. Where the chains disagree, drift or are too
            short, `stderr` is NaN, and `reason` and a `ConvergenceWarning` say why.

        Examples
        --------
        >>> import expfam as ef
        >>> cold = ef.Ising.lattice((8, 8), field=0, coupling=0.7)
        >>> chains = cold.gibbs(5000, record=True, rng=0)
        >>> order = chains.estimate(lambda chains: abs(chains.magnetisation))
        >>> round(order.mean, 2), order.stderr < 0.005
        (0.99, True)
        """
        for name in SERIES:
            if series is not None and series is getattr(self, name):
                series = name
        read: Reader | None = None
        if isinstance(series, str):
            read = _recorded(series)
        elif callable(series):
            read = series
        values: Any = series if read is None else read(self)
        if np.ndim(values) != 2 or not len(values):
            raise ValueError(f"{series!r} is not a recorded series. Run gibbs(..., record=True).")
        values = np.asarray(values, dtype=np.float64)
        total = values.shape[1]
        burn_ins = [total // 5, total // 2] if burn_in is None else [checked_count(burn_in)]
        lengths = [total - each for each in burn_ins if total - each >= 2 * BATCHES]
        if not lengths:
            raise ValueError(f"An estimate needs {2 * BATCHES} sweeps after the burn-in")
        what = f"the {series}" if isinstance(series, str) else "this series"
        with np.errstate(all="ignore"):
            self._checks.catch_up(self, total, self._workers, self._progress)
            tries = (
                self._checks.estimate(self, values, read, length, what, max_drift)
                for length, max_drift in zip(lengths, MAX_DRIFTS, strict=False)
            )
            found = next(tries)
            if found.reason:
                found = next((later for later in tries if not later.reason), found)
        if found.reason:
            warn_of_no_error(found.reason)
        return found

    def __repr__(self) -> str:
        return f"<{self._sampler.n_chains} Gibbs chains after {self.sweeps} sweeps>"


def _recorded(name: str) -> Callable[[Chains], np.ndarray | None]:
    return lambda chains: getattr(chains, name) if name in SERIES else None
