"""Annealed importance sampling: log Z from chains that are cooled from the uniform distribution.

A chain's log weight is the sum, over its sweeps, of the step in beta times the log weight of its
state. The mean of the weights is Z over the number of states, however quick the cooling.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from math import prod
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Codes, Floats, Ints
from expfam.data.labels import ABSENT
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.data.logsumexp import logsumexp
from expfam.errors import DataError
from expfam.graphs.inference.answers import Answers, joint_shape
from expfam.graphs.inference.graph import States, state_edges
from expfam.graphs.inference.samplers import Sampler, with_evidence

STAGES = 16  # of a schedule, each of which has the same number of sweeps
FIRST_SWEEPS = 4 * STAGES
MOST_SWEEPS = 2**20
LEAST_WORK, MOST_WORK = 1e8, 1e10  # nanoseconds in a last run whose length is not given
# Variances of the log weights: that which is aimed at; that up to which the mean of the weights
# has a sound error; and that up to which they may pass for Normal.
GOOD_VARIANCE, SOUND_VARIANCE, NORMAL_VARIANCE = 0.25, 1.5, 30.0
MOST_SKEW = 3  # standard errors, in log weights that pass for Normal
FEWEST_EFFECTIVE = 8  # chains
GROWTH = 8  # the most by which a run is longer than the one before it
PILOT_SHARE = 0.25  # of the last run's sweeps, in the run that shapes its schedule
CHAIN_COST = 100.0  # nanoseconds for each chain in a sweep, besides its variables
LATER_SWEEPS = 200  # at a beta of 1, over which the marginals are counted
TOO_QUICK = "the chains were cooled too quickly for their weights to agree. Raise sweeps="


class Path(NamedTuple):
    """The chains that can be cooled towards one model."""

    cards: Codes
    evidence: Codes
    cooling: Callable[[States], Sampler]  # from these states, with any zeros as finite penalties
    cooled: Callable[[States], Sampler]  # with the zeros as they are
    are_possible: Callable[[States], Bools] | None = None  # None where there are no zeros


class Run(NamedTuple):
    """One cooling of all the chains."""

    sweeps: int
    knots: Floats  # the betas at the ends of its stages
    gains: Floats  # of each chain's log weight in each stage
    log_weights: Floats
    codes: States

    @property
    def variance(self) -> float:
        """Of the log weights, as they were before any chain was ruled out."""
        return float(self.gains.sum(axis=1).var(ddof=1))

    @property
    def shares(self) -> Floats:
        """The weights, as shares of their total."""
        shares: Floats = np.exp(self.log_weights - logsumexp(self.log_weights))
        return shares

    @property
    def is_symmetric(self) -> bool:
        """A long lower tail adds to the log weights' variance, but nothing to their total."""
        deviations = self.log_weights - self.log_weights.mean()
        skew = (deviations**3).mean() / deviations.std() ** 3
        return bool(abs(skew) < MOST_SKEW * np.sqrt(6 / len(deviations)))

    def by_weights(self) -> tuple[float, float]:
        """The log of the mean weight, and its error, which allows for a tail that went unseen."""
        n, shares = len(self.log_weights), self.shares
        relative_variance = max(n * (shares**2).sum() - 1, np.expm1(min(self.variance, 50)))
        return float(logsumexp(self.log_weights)) - np.log(n), np.sqrt(relative_variance / (n - 1))

    def as_normal(self) -> tuple[float, float]:
        """The same where the log weights are Normal, as sums over many sites and sweeps are."""
        n, variance = len(self.log_weights), self.variance
        return self.log_weights.mean() + variance / 2, np.sqrt(
            (variance + variance**2 / 2) / (n - 1)
        )

    def better_knots(self) -> Floats:
        """They give more sweeps to the stages that added more variance."""
        spreads = self.gains.std(axis=0)
        if not spreads.sum() > 0:
            return self.knots
        lengths = 0.8 * spreads / spreads.sum() + 0.2 / STAGES
        reached = np.append(0, np.cumsum(lengths)) / lengths.sum()
        knots: Floats = np.interp(np.linspace(0, 1, STAGES + 1), reached, self.knots)
        return knots


class Annealed(Answers):
    """Short runs shape the schedule and, unless `sweeps` is given, find how long it must be."""

    log_partition: float
    is_random = True

    def __init__(
        self,
        path: Path,
        n_chains: int,
        sweeps: int | None,
        workers: int | None,
        progress: bool | None,
    ) -> None:
        self._cards, self._evidence = cards, evidence = path.cards, path.evidence
        self._workers, self._progress = workers, progress
        # A schedule begins at a beta of 0, which forgets the start.
        sampler = path.cooling(np.zeros((n_chains, len(cards)), np.int8))
        before, self._run = self._last_runs(partial(self._cool, sampler, path), sampler, sweeps)
        if self._run.log_weights.max() == -np.inf:
            raise DataError(
                "Annealing found no state with a weight above 0. The evidence may be impossible; "
                'or else raise sweeps=, or use method="exact" or "loopy".'
            )
        log_ratio, stderr = self._estimate(before, self._run, path.are_possible is not None)
        self.log_partition = float(log_ratio + np.log(cards[evidence == ABSENT]).sum())
        self.log_partition_stderr = float(stderr)
        if np.isnan(stderr):
            self.reason, self.converged = TOO_QUICK, False
        self._later = path.cooled(self._possible_codes())

    def _cool(self, sampler: Sampler, path: Path, sweeps: int, knots: Floats) -> Run:
        """The sweeps are rounded up to whole stages."""
        per_stage = -(-sweeps // STAGES)
        sweeps, done = per_stage * STAGES, 0
        betas = np.interp(np.arange(sweeps + 1) / per_stage, np.arange(STAGES + 1), knots)
        steps, gains = np.diff(betas), np.zeros((sampler.n_chains, STAGES))
        for count in sampler.strides(sweeps, self._progress):
            now = slice(done, done + count)
            increments = sampler.record_sums(count, self._workers, betas[now])[..., 0] * steps[now]
            stages, firsts = np.unique(
                np.arange(done, done + count) // per_stage, return_index=True
            )
            gains[:, stages] += np.add.reduceat(increments, firsts, axis=1)
            done += count
        codes = with_evidence(sampler.codes(), self._evidence)
        log_weights = gains.sum(axis=1)
        if path.are_possible is not None:
            log_weights[~path.are_possible(codes)] = -np.inf
        return Run(sweeps, knots, gains, log_weights, codes)

    @staticmethod
    def _last_runs(
        cool: Callable[[int, Floats], Run], sampler: Sampler, sweeps: int | None
    ) -> tuple[Run, Run]:
        """The one that gives the estimate, after the one before it."""
        first = FIRST_SWEEPS if sweeps is None else int(PILOT_SHARE * sweeps)
        run = cool(first, np.linspace(0, 1, STAGES + 1))
        if sweeps is not None:
            return run, cool(sweeps, run.better_knots())
        cost = sampler.cost * len(sampler.states) + CHAIN_COST * sampler.n_chains
        most = int(np.clip(MOST_WORK / cost, 4 * FIRST_SWEEPS, MOST_SWEEPS))
        while True:
            # The variance falls as one over the sweeps. The last run is chosen before it is seen.
            needed = min(max(run.sweeps * run.variance / GOOD_VARIANCE, LEAST_WORK / cost), most)
            is_last = needed <= GROWTH * run.sweeps
            length = min(GROWTH * run.sweeps, PILOT_SHARE * needed)
            if is_last:
                length = max(needed, min(2 * run.sweeps, most))
            before, run = run, cool(int(length), run.better_knots())
            if run.sweeps >= most or (is_last and run.variance <= SOUND_VARIANCE):
                return before, run

    @staticmethod
    def _estimate(before: Run, run: Run, has_zeros: bool) -> tuple[float, float]:
        """With an error of NaN where the weights cannot vouch for one."""
        estimate, stderr = run.by_weights()
        if run.variance <= SOUND_VARIANCE:
            return estimate, stderr if _are_many(run.shares) else np.nan
        # Chains that lag behind the temperature have weights that spread no less as it slows.
        slowing = run.sweeps / before.sweeps
        is_in_step = run.variance * slowing < 2 * before.variance
        # A chain that is held up on a zero pays one large penalty, not many small ones.
        if run.variance <= NORMAL_VARIANCE and is_in_step and not has_zeros and run.is_symmetric:
            (estimate, stderr), (earlier, its_stderr) = run.as_normal(), before.as_normal()
            if abs(estimate - earlier) < 3 * np.hypot(stderr, its_stderr):
                return estimate, np.hypot(stderr, (estimate - earlier) / slowing)
        return estimate, np.nan

    # The chains go on at a beta of 1, and keep their weights.

    def _possible_codes(self) -> States:
        """A chain of no weight stands where the heaviest does."""
        codes, log_weights = self._run.codes, self._run.log_weights
        return np.where(np.isfinite(log_weights)[:, None], codes, codes[log_weights.argmax()])

    def _frequencies(self, cells_of: Callable[[States], Ints], size: int) -> tuple[Floats, Floats]:
        """The weighted mean over the chains, and its error. Every call replays the same sweeps."""
        sampler, shares = self._later.fork(), self._run.shares
        advice = "Use fewer chains."
        require_memory(24 * sampler.n_chains * size, MAX_MEMORY, "These frequencies", advice)
        visits = np.zeros((sampler.n_chains, size))
        for count in sampler.strides(LATER_SWEEPS):
            states = with_evidence(sampler.record_states(count, self._workers), self._evidence)
            for own, chain in zip(visits, states, strict=True):
                own += np.bincount(cells_of(chain).reshape(-1), minlength=size)
        visits /= LATER_SWEEPS
        mean = np.einsum("c,cs->s", shares, visits)
        spread = np.sqrt(np.einsum("c,cs->s", shares**2, (visits - mean) ** 2))
        # A state that no chain has seen may yet hold about one chain's visit.
        stderr = np.hypot(spread, (shares**2).sum() / np.sqrt(LATER_SWEEPS))
        return mean, stderr if self.converged and _are_many(shares) else np.full(size, np.nan)

    @cached_property
    def _of_states(self) -> tuple[Floats, Floats]:
        cards = self._cards
        starts = state_edges(cards)[:-1]
        mean, stderr = self._frequencies(lambda codes: codes + starts, int(cards.sum()))
        return mean, np.where(np.repeat(self._evidence == ABSENT, cards), stderr, 0)

    @property
    def marginals(self) -> Floats:
        return self._of_states[0]

    @property
    def stderr(self) -> Floats:
        return self._of_states[1]

    def _together(self, variables: Sequence[int]) -> tuple[Floats, Floats]:
        shape = joint_shape(self._cards, variables)
        mean, stderr = self._frequencies(
            lambda codes: np.ravel_multi_index(tuple(codes[:, variables].T), shape), prod(shape)
        )
        return mean.reshape(shape), stderr.reshape(shape)

    def joint(self, variables: Sequence[int]) -> Floats:
        return self._together(variables)[0]

    def joint_stderr(self, variables: Sequence[int]) -> tuple[Floats, str | None]:
        stderr = self._together(variables)[1]
        return stderr, TOO_QUICK if np.isnan(stderr).any() else None


def _are_many(shares: Floats) -> bool:
    """Whether enough chains have a part in the total."""
    return bool(1 / (shares**2).sum() >= FEWEST_EFFECTIVE)
