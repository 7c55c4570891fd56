"""More chains, from other starts, that test whether some Gibbs chains have seen all that matters.

A chain that sits in one mode looks just like one that has mixed, so no test of it alone will do.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Bools, Codes, Floats
from expfam.graphs.inference.diagnostics import Estimate, Series, disagreement
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.samplers import Sampler, dispersed, opposite

POOLED = 4  # chains that make R-hat and the autocorrelation time reliable
ROUGHLY_MIXED = 1.1  # the largest R-hat of a quantity other than the one that is asked for
NEGLIGIBLE = 10.0  # energy above its usual range, at which a mode has no weight to speak of
SNAPSHOTS = 64  # of each chain's state, in the search for variables that are stuck
OTHER_MODES = "chains from other starts settle in different modes, which these never visit"


class Origin(NamedTuple):
    """What chains keep of their model, to read their states and to start others."""

    cards: Codes
    decode: Callable[[States], Array]
    sampler_at: Callable[[States, np.random.Generator], Sampler]
    # Of some states: the most log weight that each gains where all its variables move on alike.
    mirror_gain: Callable[[States], Floats]
    spins: tuple[int, int] | None = None
    start: States | None = None  # some of the rows, where the user gave them


class Recorded(Protocol):
    """What the checks need of the chains that users hold."""

    sweeps: int
    energy: Floats | None
    magnetisation: Floats | None

    @property
    def beta(self) -> float:
        """That of the last sweep."""

    @property
    def state(self) -> Array:
        """Where each chain is now."""

    @property
    def steady_sweeps(self) -> int:
        """How many there have been since beta last changed."""

    def betas_from(self, sweep: int) -> Floats | float:
        """Those of the sweeps from this one on."""

    def run(
        self, sweeps: int, *, beta: Floats | float, workers: int | None, progress: bool | None
    ) -> object:
        """Sweep further, in place."""


C = TypeVar("C", bound=Recorded)
# Gives a series of some chains, of shape (chains, sweeps); or None if it was not recorded.
Reader: TypeAlias = Callable[[C], ArrayLike | None]


class Checks(Generic[C]):
    """Chains that are run only once an estimate is asked for, on random streams of their own.

    `peers` should agree with the user's chains in everything. They start far apart; or, where the
    user chose a start, there. `ends` then start at the first and the last states, to find modes
    that the choice left out.
    """

    def __init__(
        self, sampler: Sampler, origin: Origin, new_chains: Callable[[Sampler, Origin, bool], C]
    ) -> None:
        self.sampler, self.origin, self.new_chains = sampler, origin, new_chains
        self.seed = sampler.seeds[0, 0].copy()
        self.peers: C | None = None
        self.ends: C | None = None
        self.peer_sampler: Sampler | None = None
        self.applicable = False
        self.workers: int | None = None

    def catch_up(self, chains: C, length: int, workers: int | None, progress: bool | None) -> None:
        """Run as far as the user's chains, for a series of this length."""
        # A series that is longer than the run is not a record of these chains.
        self.applicable = not self.sampler.exact and length <= chains.sweeps + 1
        self.workers = workers
        if self.applicable and self.peers is None and self.ends is None:
            self._start()
        for others in (self.peers, self.ends):
            if self.applicable and others is not None:
                sweeps, betas = chains.sweeps - others.sweeps, chains.betas_from(others.sweeps)
                others.run(sweeps, beta=betas, workers=workers, progress=progress)

    def _start(self) -> None:
        origin, rng = self.origin, np.random.default_rng(self.seed)
        if origin.start is None:
            codes = dispersed(origin.cards, POOLED, rng)
            codes[-1] = opposite(self.sampler.codes()[0], origin.cards, rng)
        else:
            ends = origin.sampler_at(dispersed(origin.cards, 2, rng), rng)
            self.ends = self.new_chains(ends, origin, True)
            codes = origin.start[np.arange(POOLED - self.sampler.n_chains) % len(origin.start)]
        if len(codes):
            self.peer_sampler = origin.sampler_at(codes, rng)
            self.peers = self.new_chains(self.peer_sampler, origin, True)

    def _pooled(self, chains: C, read: Reader[C]) -> Floats | None:
        """A series of the user's chains where they recorded it, and then of the peers."""
        found = (read(each) for each in (chains, self.peers) if each is not None)
        rows = [np.asarray(each, np.float64) for each in found if each is not None]
        return np.vstack(rows) if rows else None

    def estimate(
        self,
        chains: C,
        values: Floats,
        read: Reader[C] | None,
        length: int,
        what: str,
        max_drift: float,
    ) -> Estimate:
        """Of the last `length` sweeps of `values`, which `read` gave if it is not None."""
        if not self.applicable:
            series = Series(values, len(values), length)
            return Estimate.of(series, series.doubt(what, max_drift))
        n_own, energies = len(values), self._pooled(chains, _energy)
        if read is not None and self.peers is not None:
            others = np.asarray(read(self.peers), np.float64)
            if np.array_equal(others, values):
                read = None  # it ignores the chains that it is given, so is only an array
            else:
                values = np.vstack([values, others])
        window = min(max(length, chains.steady_sweeps // 2), chains.sweeps)
        energy = None if energies is None else Series(energies, len(energies), window)
        likely = None
        if energy is not None and energies is not None and energies.shape == values.shape:
            likely = energies < _negligible_energy(energy)
        series = Series(values, n_own, length, likely)
        reason = (
            series.doubt(what, max_drift)
            or self.sampler.doubt
            or self._slow_mode(chains, energy, window)
        )
        if not reason and self.ends is not None and energy is not None:
            gain = chains.beta * float(np.mean(self.origin.mirror_gain(self.sampler.codes())))
            reason = self._other_mode(self.ends, energy, gain) or self._near_mirror(
                chains, self.ends, gain
            )
        if not reason and read is None and self.origin.start is None:
            reason = self._unchecked_array(chains, values, window)
        return Estimate.of(series, reason)

    def _slow_mode(self, chains: C, energy: Series | None, window: int) -> str | None:
        """A series can hide a slow part in its noise, which these two quantities show."""
        if energy is not None and energy.r_hat > ROUGHLY_MIXED:
            return disagreement("the energy", energy.r_hat)
        means = self._pooled(chains, _magnetisation)
        if means is None or self.origin.spins is None:
            return None
        order = Series(np.abs(means - np.mean(self.origin.spins)), len(means), window)
        if order.r_hat > ROUGHLY_MIXED:
            return disagreement("the size of the magnetisation", order.r_hat)
        return None

    def _other_mode(self, ends: C, energy: Series, gain: float) -> str | None:
        """A start may pick one of several mirror images, but not hide a mode that differs."""
        late = np.asarray(_energy(ends))[:, ends.sweeps - (ends.steady_sweeps + 1) // 2 :]
        excess = late.mean(axis=1) - energy.mean
        noise = np.sqrt(energy.variance * energy.autocorrelation_time / late.shape[1])
        differs = np.abs(excess) > 6 * np.hypot(noise, energy.stderr)
        if gain < -NEGLIGIBLE:
            differs &= excess < -gain / 2  # the others are in the mirror image, which has no weight
        if not np.any(differs & (energy.mean + excess < _negligible_energy(energy))):
            return None
        return OTHER_MODES

    def _near_mirror(self, chains: C, ends: C, gain: float) -> str | None:
        """A weak field leaves a mode whose energy the noise hides, but which is no mirror image."""
        if abs(gain) < 1e-9 or gain < -NEGLIGIBLE:
            return None
        if chains.magnetisation is not None and ends.magnetisation is not None:
            means = np.vstack([chains.magnetisation, ends.magnetisation])
            apart = Series(means, len(means), chains.steady_sweeps // 2).r_hat > ROUGHLY_MIXED
        else:
            # Ordered states that are mirror images differ nearly everywhere.
            same = (np.asarray(ends.state) == np.asarray(chains.state)[0]).mean(axis=1)
            apart = len(self.origin.cards) >= 16 and same.min() < 0.15
        return OTHER_MODES if apart else None

    def _unchecked_array(self, chains: C, values: Floats, window: int) -> str | None:
        """An array cannot be worked out for the peers, so it may depend on anything they show."""
        if _in_step(values, chains.energy) and not _in_step(values, chains.magnetisation):
            return None
        means = self._pooled(chains, _magnetisation) if self.sampler.n_chains == 1 else None
        split = means is not None and Series(means, len(means), window).r_hat > ROUGHLY_MIXED
        if not split:
            own = self.sampler.codes()
            stuck = self._stuck_variables(own[0], window)
            # Where the user's chains are in different modes themselves, the array has been tested.
            split = bool(stuck.any() and (own != own[0])[:, stuck].mean(axis=1).max() <= 0.5)
        if not split:
            return None
        return (
            "other chains settle in different modes, and an array cannot be checked against them. "
            "Pass a function, such as lambda chains: abs(chains.magnetisation), or give start="
        )

    def _stuck_variables(self, reference: States, sweeps: int) -> Bools:
        """Those that keep to the reference's state in one peer, and away from it in another."""
        assert self.peer_sampler is not None
        sampler, count = self.peer_sampler.fork(), min(SNAPSHOTS, sweeps)
        matches = np.zeros((sampler.n_chains, len(reference)), np.int8)
        between_snapshots = max(1, sweeps // (2 * count))
        for _ in range(count):
            for stride in sampler.strides(between_snapshots):
                sampler.advance(stride, self.workers)
            matches += sampler.codes() == reference
        # Over 7 standard deviations of the difference between two chains that mix.
        stuck: Bools = np.ptp(matches, axis=0) > 5 * np.sqrt(count)
        return stuck


def _negligible_energy(energy: Series) -> float:
    """The energy from which a state does not count."""
    return float(energy.mean + 4 * np.sqrt(energy.variance) + NEGLIGIBLE)


def _energy(chains: Recorded) -> Floats | None:
    """In units of the temperature, as the limits on it are."""
    return None if chains.energy is None else chains.beta * chains.energy


def _magnetisation(chains: Recorded) -> Floats | None:
    return chains.magnetisation


def _in_step(values: Floats, recorded: Floats | None) -> bool:
    """Whether a series is the end of a recorded one, in other units."""
    if recorded is None or len(recorded) != len(values) or recorded.shape[1] < values.shape[1]:
        return False
    ending = recorded[:, recorded.shape[1] - values.shape[1] :]
    return bool(abs(np.corrcoef(values.reshape(-1), ending.reshape(-1))[0, 1]) > 1 - 1e-12)
