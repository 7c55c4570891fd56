"""A Markov chain's stationary distribution, and the M-step of a chain that starts from it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._types import Bools, Floats
from expfam.core.parameters import listed

MOST_STEPS = 50  # in one M-step. EM goes on from wherever they end.
MOST_CUTS = 15  # of one step
LEAST_FACTOR = 1e-3  # by which one step may shrink a probability
SMALLEST_GAIN = 1e-16  # for each count, that a step must promise


def _reachable(possible: Bools) -> Bools:
    """Whether state j can ever follow state i, or is state i."""
    reach = possible | np.eye(len(possible), dtype=bool)
    while not reach.all():
        paths = reach.astype(np.float64)
        if np.array_equal(further := paths @ paths > 0, reach):
            break
        reach = further
    return reach


def recurrent_states(possible: Bools) -> Bools:
    """The states that every state leads to. Without any, no stationary distribution is unique."""
    return np.asarray(_reachable(possible).all(axis=0))


def require_unique(possible: Bools, name: str) -> None:
    """Raise ValueError unless chains with these transitions have one stationary distribution."""
    if recurrent_states(possible).any():
        return
    reach = _reachable(possible)
    is_closed = (reach <= reach.T).all(axis=1)
    first = is_closed.argmax()
    second = (is_closed & ~reach[first]).argmax()
    raise ValueError(
        f"{name} gives no unique stationary distribution: neither of the states {first} and "
        f"{second} ever leads to the other. It needs a way from one to the other."
    )


def require_all_visited(possible: Bools, name: str, advice: str) -> None:
    """Raise ValueError if a stationary chain has states of which no data could tell anything."""
    if len(transient := np.flatnonzero(~recurrent_states(possible))):
        raise ValueError(
            f"With {name}, a stationary chain is never in state {listed(transient)}, to which it "
            f"cannot return. {advice}"
        )


class Elimination:
    """The state reduction of Grassmann, Taksar and Heyman, for a chain that is irreducible.

    It never subtracts, and never reads the diagonal. So each probability in `stationary` is right
    to a few roundings, however rarely the chain moves between its parts.
    """

    def __init__(self, transition: Floats) -> None:
        k = len(transition)
        # Above the diagonal, column n will hold the visits to n that follow a step from each state.
        self._reduced = reduced = np.array(transition)
        self._exits = exits = np.ones(k)  # the chance of leaving each state for an earlier one
        for n in range(k - 1, 0, -1):
            exits[n] = reduced[n, :n].sum()
            reduced[:n, n] /= exits[n]
            reduced[:n, :n] += reduced[:n, n, None] * reduced[n, :n]
        self.stationary = stationary = np.ones(k)
        for n in range(1, k):
            stationary[n] = stationary[:n] @ reduced[:n, n]
            stationary[: n + 1] /= 1 + stationary[n]  # as it goes, lest it overflow

    def log_slopes(self) -> Floats:
        """d log stationary[l] / d transition[i, j] at [l, i, j], by undoing each step in turn."""
        reduced, stationary, k = self._reduced, self.stationary, len(self.stationary)
        by_share = np.diag(1 / stationary) - 1
        for n in range(k - 1, 0, -1):
            by_share[:, :n] += by_share[:, n, None] * reduced[:n, n]
        slopes = np.zeros((k, k, k))
        for n in range(1, k):
            visits, earlier = reduced[:n, n], slopes[:, :n, :n]
            by_visits = earlier @ reduced[n, :n] + by_share[:, n, None] * stationary[:n]
            slopes[:, :n, n] = by_visits / self._exits[n]
            slopes[:, n, :n] = visits @ earlier - (slopes[:, :n, n] @ visits)[:, None]
        return slopes


@np.errstate(all="ignore")
def stationary_of(transition: Floats) -> Floats | None:
    """The stationary distribution; None if it is not unique, as far as float64 can tell."""
    if not (recurrent := recurrent_states(transition > 0)).any():
        return None
    stationary = np.zeros(len(transition))
    stationary[recurrent] = Elimination(transition[np.ix_(recurrent, recurrent)]).stationary
    return stationary if np.isfinite(stationary).all() else None


def checked_stationary(transition: Floats, name: str = "transition") -> Floats:
    """That of each chain of a batch, with NaN where a fit failed; or a ValueError that says why."""
    result = np.full(transition.shape[:-1], np.nan)
    for index in np.ndindex(transition.shape[:-2]):
        if np.isnan(own := transition[index]).any():
            continue
        if (stationary := stationary_of(own)) is None:
            require_unique(own > 0, f"{name}{list(index) if index else ''}")
            raise ValueError("The chain moves between its states too rarely for float64")
        result[index] = stationary
    return result


class _Point(NamedTuple):
    """A chain that the M-step has tried."""

    transition: Floats
    elimination: Elimination
    height: float


class _Likelihood(NamedTuple):
    """Σ moves[i, j] log A[i, j] + Σ firsts[j] log π(A)[j], as a function of an irreducible A."""

    firsts: Floats
    moves: Floats

    def at(self, weights: Floats) -> _Point:
        """At the chain whose rows are in these proportions."""
        transition = weights / weights.sum(axis=1, keepdims=True)
        elimination = Elimination(transition)
        height = special.xlogy(self.moves, transition).sum()
        height += self.firsts @ np.log(elimination.stationary)
        return _Point(transition, elimination, float(height) if np.isfinite(height) else -np.inf)

    def scoring_step(self, point: _Point) -> tuple[Floats, Floats]:
        """The relative change of each entry by Fisher's scoring, and the gradient in such changes.

        The moves' information is diagonal and the first states' has rank k, so by Woodbury's
        identity the solve is of order k. With no first states, one step gives the usual estimate.
        """
        transition, k, n_firsts = point.transition, len(self.firsts), self.firsts.sum()
        elasticities = point.elimination.log_slopes() * transition
        pulls = np.tensordot(self.firsts, elasticities, 1)
        totals = (self.moves + pulls).sum(axis=1, keepdims=True)
        gradient = self.moves + pulls - totals * transition
        # The small terms keep the solve precise for a row, or an entry, that has no moves.
        visits = np.maximum(totals, self.moves.sum(axis=1, keepdims=True)) + 1e-8 * n_firsts
        curvature = visits * transition + 1e-6 * np.abs(pulls)
        scale = np.where(curvature > 0, curvature**-0.5, 0).reshape(-1)
        jacobian = elasticities - elasticities.sum(axis=2, keepdims=True) * transition
        spread = np.sqrt(n_firsts * point.elimination.stationary)
        low_rank = spread[:, None] * jacobian.reshape(k, -1) * scale
        scaled = gradient.reshape(-1) * scale
        inner = np.linalg.solve(np.eye(k) + low_rank @ low_rank.T, low_rank @ scaled)
        step = (scale * (scaled - inner @ low_rank)).reshape(k, k)
        return step, gradient

    def climb(self, point: _Point) -> Floats:
        """The transitions at the peak. They are never lower than the point, but for rounding."""
        total = self.firsts.sum() + self.moves.sum()
        for _ in range(MOST_STEPS):
            try:
                step, gradient = self.scoring_step(point)
            except np.linalg.LinAlgError:
                break
            floor = point.height - 1e-15 * (abs(point.height) + total)
            for cuts in range(MOST_CUTS):
                change = np.maximum(step / 3**cuts, LEAST_FACTOR - 1)
                trial = self.at(point.transition * (1 + change))
                # Armijo's rule, since a step that only just rises would swing about the peak.
                if trial.height >= floor + max(np.vdot(change, gradient), 0) / 4:
                    point = trial
                    break
            if trial is not point or not np.vdot(step, gradient) > SMALLEST_GAIN * total:
                break
        return point.transition


@np.errstate(all="ignore")
def stationary_estimate(
    firsts: Floats, moves: Floats, possible: Bools, usual: Floats, before: Floats | None
) -> Floats:
    """The likeliest transitions of a stationary chain, given counts of first states and of moves.

    `usual` is the estimate from the moves alone. The result is no worse than the chain `before`,
    whose zeros must be those of `possible`.
    """
    recurrent = recurrent_states(possible)
    if recurrent.sum() < 2 or not firsts[recurrent].any():
        return usual
    # The other states have no share of the stationary distribution, and no effect on it.
    part = np.ix_(recurrent, recurrent)
    likelihood = _Likelihood(firsts[recurrent], np.where(possible, moves, 0)[part])
    # The first states may call for a move that was never seen, and no step leaves 0.
    one_more = possible / possible.sum(axis=1, keepdims=True) * min(firsts.sum(), 1)
    starts = [moves + one_more] if before is None else [before, moves + one_more]
    points = [likelihood.at(np.where(possible, start, 0)[part]) for start in starts]
    estimate = usual.copy()
    estimate[part] = likelihood.climb(max(points, key=lambda point: point.height))
    return estimate
