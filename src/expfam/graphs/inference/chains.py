"""Gibbs chains as users hold them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from expfam._types import Array, Floats
from expfam.data.limits import MAX_MEMORY, checked_count, require_memory
from expfam.data.threads import check_workers
from expfam.graphs.inference.checks import Checks, Origin, Reader
from expfam.graphs.inference.diagnostics import BATCHES, MAX_DRIFTS, Estimate, warn_of_no_error
from expfam.graphs.inference.samplers import Sampler

MOST_BETA = 1e12


class Chains:
    """Gibbs chains, as a network's `gibbs` method returns them.

    Attributes
    ----------
    state : ndarray of shape (chains, nodes)
        Where each chain is now.
    sweeps : int
        How many sweeps each has made.
    beta : float
        The inverse temperature of the last sweep.
    energy : ndarray of shape (chains, sweeps), or None
        Minus the model's log weight after each sweep, where it was recorded.
    magnetisation : ndarray of shape (chains, sweeps), or None
        The mean spin after each sweep, where it was recorded.

    Examples
    --------
    >>> model = ef.Ising.lattice((4, 4), field=0, coupling=0.2)
    >>> chains = model.gibbs(100, chains=2, record=True, rng=0)
    >>> chains
    <2 Gibbs chains after 100 sweeps>
    >>> chains.energy.shape
    (2, 100)
    """

    energy: Floats | None = None
    magnetisation: Floats | None = None

    def __init__(self, sampler: Sampler, origin: Origin, record: bool) -> None:
        self._sampler, self._origin, self.sweeps = sampler, origin, 0
        self._schedule = np.empty(0)  # the betas of the sweeps before the last change in them
        self._workers: int | None = None
        self._progress: bool | None = None
        self._checks = Checks(sampler, origin, Chains)
        if record:
            self.energy = np.empty((sampler.n_chains, 0))
            self.magnetisation = None if origin.spins is None else self.energy

    @property
    def state(self) -> Array:
        """Where each chain is now, with shape (chains, nodes).

        Examples
        --------
        >>> ef.Ising.lattice((4, 4), field=0, coupling=0.2).gibbs(10, chains=2, rng=0).state.shape
        (2, 16)
        """
        return self._origin.decode(self._sampler.codes())

    @property
    def beta(self) -> float:
        """The inverse temperature of the last sweep.

        Examples
        --------
        >>> ef.Ising(2, field=0, coupling=1).gibbs(3, beta=[0, 0.25, 0.5], rng=0).beta
        0.5
        """
        return self._sampler.beta

    @property
    def steady_sweeps(self) -> int:
        """How many there have been since beta last changed."""
        return self.sweeps - len(self._schedule)

    def betas_from(self, sweep: int) -> Floats | float:
        """Those of the sweeps from this one on."""
        if sweep >= len(self._schedule):
            return self.beta
        return np.append(self._schedule, np.full(self.steady_sweeps, self.beta))[sweep:]

    def run(
        self,
        sweeps: int,
        *,
        beta: Any = None,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Chains:
        """Sweep further, in place. Two runs give what one run of their total would.

        Parameters
        ----------
        sweeps : int
            How many more sweeps each chain makes.
        beta : float or array, optional
            The inverse temperature, or one for each sweep. By default, that of the last sweep.
        workers : int, optional
            The most threads to use. It does not change the result.
        progress : bool, optional
            Whether to show a progress bar. By default, only for slow work on a terminal.

        Returns
        -------
        Chains
            These same chains.

        Examples
        --------
        >>> chains = ef.Ising.lattice((4, 4), field=0, coupling=0.2).gibbs(100, rng=0)
        >>> chains.run(50).sweeps
        150
        """
        check_workers(workers)
        sweeps = checked_count(sweeps, "sweeps")
        betas = np.broadcast_to(self.beta if beta is None else _checked_betas(beta, sweeps), sweeps)
        self._workers, self._progress = workers, progress
        sampler, recording = self._sampler, self.energy is not None
        if recording:
            size = 48 * sampler.n_chains * (self.sweeps + sweeps)
            advice = "Record fewer, or fewer chains."
            require_memory(size, MAX_MEMORY, "Recording these sweeps", advice)
        records, done, beta_before = [], 0, self.beta
        try:
            for count in sampler.strides(sweeps, progress):
                own_betas = betas[done : done + count].copy()
                if recording:
                    records.append(sampler.record_sums(count, workers, own_betas))
                else:
                    sampler.advance(count, workers, own_betas)
                done += count
        finally:
            # After Ctrl-C too, so that the series cover every sweep that was made.
            self._extend_schedule(beta_before, betas[:done])
            if records:
                self._extend_series(np.concatenate(records, axis=1))
        return self

    def _extend_schedule(self, beta_before: float, betas: Floats) -> None:
        differing = np.flatnonzero(betas != self.beta)
        if len(differing) or beta_before != self.beta:
            steady = np.full(self.steady_sweeps, beta_before)
            changing = betas[: differing.max(initial=-1) + 1]
            self._schedule = np.concatenate([self._schedule, steady, changing])
        self.sweeps += len(betas)

    def _extend_series(self, sums: Floats) -> None:
        log_weights, total_spins = sums[..., 0], sums[..., 1]
        if self.energy is not None:
            self.energy = np.hstack([self.energy, -log_weights])
        if self.magnetisation is not None and self._origin.spins is not None:
            low, high = self._origin.spins
            means = low + (high - low) * (total_spins / len(self._origin.cards) + 1) / 2
            self.magnetisation = np.hstack([self.magnetisation, means])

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
            The sweeps to leave out. By default a fifth, or half if that is not enough, of those
            since beta last changed; and all that came before.

        Returns
        -------
        Estimate
            It unpacks as ``mean, stderr, r_hat``, and also has `autocorrelation_time`,
            `effective_sample_size` and `reason`. Where the chains disagree, drift or are too
            short, `stderr` is NaN, and `reason` and a `ConvergenceWarning` say why.

        Examples
        --------
        >>> cold = ef.Ising.lattice((8, 8), field=0, coupling=0.7)
        >>> chains = cold.gibbs(5000, record=True, rng=0)
        >>> order = chains.estimate(lambda chains: abs(chains.magnetisation))
        >>> round(order.mean, 2), order.stderr < 0.005
        (0.99, True)
        """
        # A recorded array stands for its name, by which the other chains can give theirs.
        if series is not None and series is self.energy:
            series = "energy"
        elif series is not None and series is self.magnetisation:
            series = "magnetisation"
        read: Reader[Chains] | None = None
        if isinstance(series, str):
            read = _recorded(series)
        elif callable(series):
            read = series
        given = series if read is None else read(self)
        if given is None or np.ndim(given) != 2 or not np.shape(given)[0]:
            raise ValueError(f"{series!r} is not a recorded series. {self._series_advice()}")
        what = f"the {series}" if isinstance(series, str) else "this series"
        found = self._estimate(np.asarray(given, dtype=np.float64), read, what, burn_in)
        if found.reason:
            warn_of_no_error(found.reason)
        return found

    def _series_advice(self) -> str:
        if self.energy is None:
            return "Run gibbs(..., record=True)."
        names = '"energy"' if self.magnetisation is None else '"energy", "magnetisation"'
        return f"Give {names}, or an array of shape (chains, sweeps) or a function that gives one."

    def _estimate(
        self, values: Floats, read: Reader[Chains] | None, what: str, burn_in: int | None
    ) -> Estimate:
        """After the shortest burn-in that gives an error; or the shortest of all, if none does."""
        total = values.shape[1]
        steady = min(total, self.steady_sweeps) if len(self._schedule) else total
        burn_ins = [total - steady + steady // share for share in (5, 2)]
        if burn_in is not None:
            burn_ins = [max(checked_count(burn_in), total - steady)]
        lengths = [total - each for each in burn_ins if total - each >= 2 * BATCHES]
        if not lengths:
            at_one_beta = ", at one beta" if steady < total else ""
            raise ValueError(
                f"An estimate needs {2 * BATCHES} sweeps after the burn-in{at_one_beta}"
            )
        with np.errstate(all="ignore"):
            self._checks.catch_up(self, total, self._workers, self._progress)
            tries = (
                self._checks.estimate(self, values, read, length, what, max_drift)
                for length, max_drift in zip(lengths, MAX_DRIFTS, strict=False)
            )
            found = next(tries)
            if found.reason:
                found = next((later for later in tries if not later.reason), found)
        return found

    def __repr__(self) -> str:
        return f"<{self._sampler.n_chains} Gibbs chains after {self.sweeps} sweeps>"


def _checked_betas(beta: Any, sweeps: int) -> Floats:
    betas = np.asarray(beta)
    are_numbers = betas.dtype.kind in "fiu" and bool(np.all((betas >= 0) & (betas <= MOST_BETA)))
    if not are_numbers or betas.shape not in ((), (sweeps,)):
        raise ValueError(
            f"beta must be a number from 0 to {MOST_BETA:g}, or one for each of the {sweeps} sweeps"
        )
    return betas.astype(np.float64)


def _recorded(name: str) -> Callable[[Chains], Floats | None]:
    """A function that gives the series of this name, or None if there is none."""
    return lambda chains: {"energy": chains.energy, "magnetisation": chains.magnetisation}.get(name)
