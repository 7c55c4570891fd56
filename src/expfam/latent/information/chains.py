"""The variance of an HMM's score, whose terms at different steps are correlated.

The score is a sum over events: each arrival in a state, and each emission. Its variance needs each
event's covariance with all those before it, which follows from `past[t, j]`: the mean of the score
up to step t given the state j there, less its mean given the rows alone. That obeys a linear
recursion, so one sweep gives it for every coordinate at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.core.chart import Chart
from expfam.core.model import Model
from expfam.data.block import Block
from expfam.latent.information.differences import Stencil
from expfam.latent.information.discrete import Logits
from expfam.latent.information.mixtures import States, WithStates, is_uncertain
from expfam.latent.information.terms import Sums, in_turn
from expfam.latent.smoothing import Smoother, edges_in

SWEEP_CELLS = 2**16  # steps times states times coordinates, which stay in the cache


@runtime_checkable
class HasChain(Protocol):
    """A model whose states follow a Markov chain."""

    @property
    def smoother(self) -> Smoother: ...


def _smoother_of(model: Model) -> Smoother:
    assert isinstance(model, HasChain)
    return model.smoother


class Steps(NamedTuple):
    """Some steps of the chain, given all the rows. Each array has the steps along a first axis."""

    weights: Floats
    states: Floats  # the chance of each
    back: Floats  # [t, j, i]: the chance of i at the step before, given j; 0 where there is none
    is_first: Bools  # in its sequence
    is_linked: Bools  # whether the state before is uncertain, and so carries the past


def _accumulate(factors: Floats, terms: Floats) -> None:
    """terms[t] += factors[t] @ terms[t - 1] for each t in turn, by halves so as not to loop."""
    if (n := len(terms)) < 2:
        return
    odd = factors[1::2]
    terms[1::2] += odd @ terms[: n - 1 : 2]
    _accumulate(odd @ factors[: n - 1 : 2], terms[1::2])
    terms[2::2] += factors[2::2] @ terms[1 : n - 1 : 2]


class Chained:
    """An HMM's log-likelihood. Its own coordinates are those of `initial` and `transition`."""

    def __init__(self, model: WithStates, free: tuple[str, ...]) -> None:
        self._model, self._smoother = model, _smoother_of(model)
        k = len(model.named_parts)
        # The arrivals: in each state at the start, and then by each transition.
        self._spans = {"initial": slice(k), "transition": slice(k, None)}
        values = model.parameter_values()
        self._logits = {name: Logits(values[name]) for name in self._spans if name in free}
        own = in_turn({name: logits.slopes for name, logits in self._logits.items()})
        self._states = states = States(model, free, own)
        self.moves, self.size, self.evaluations = states.moves, states.size, states.evaluations
        self._arrivals = np.zeros((k + k * k, states.n_own))  # the score of each
        for name, logits in self._logits.items():
            self._arrivals[self._spans[name], own[name].places] = logits.scores.T
        # A first state that follows from the transitions.
        self._start_chart: Chart | None = None
        if "initial" not in values and "transition" in free and states.n_own:
            self._start_chart = chart = Chart(model, ("transition",))
            self._starts = np.flatnonzero(self._smoother.initial > 0)
            for i, step in enumerate(1e-5 * np.eye(chart.size)):
                ahead, behind = (model.with_values(chart.values_at(s)) for s in (step, -step))
                rise = self._log_initial(ahead) - self._log_initial(behind)
                self._arrivals[self._starts, i] = rise / 2e-5
            self.evaluations += chart.size * (chart.size + 1)

    def _log_initial(self, model: Model) -> Floats:
        return np.log(_smoother_of(model).initial[self._starts])

    def sums_of(self, block: Block) -> tuple[Sums, Floats]:
        """All but the arrivals' own share, which `add_arrivals` finds from the counts here."""
        smoother, k, starts = self._smoother, len(self._smoother.initial), edges_in(block)[:-1]
        weights = block.row_weights()
        filtered = smoother.scores(block)
        smoothed = filtered.copy()
        smoother.forward_backward(filtered, block, None)
        is_counted = weights[starts] > 0
        logliks, _ = smoother.forward_backward(smoothed, block, is_counted.astype(np.float64))
        total, counts = Sums.zeros(self.size), np.zeros(k + k * k)
        total.loglik = float(logliks[is_counted] @ weights[starts][is_counted])
        is_first = np.zeros(block.n_rows, bool)
        is_first[starts] = True
        past = np.zeros((k, self.size))
        for rows in self._states.pieces(block.n_rows):
            before = np.arange(rows.start, rows.stop) - 1
            steps = self._steps(
                weights[rows],
                smoothed[rows, :k],
                is_first[rows],
                filtered[before, :k],
                smoothed[before, :k],
            )
            shares = steps.states.T * steps.weights
            counts[:k] += shares @ steps.is_first
            counts[k:] += np.einsum("jt,tji->ij", shares, steps.back).reshape(-1)
            # Between two certain states, nothing varies and nothing is carried.
            needed = np.flatnonzero(steps.is_linked | is_uncertain(steps.states.T))
            data = block.part(rows).data.prepared()
            scores = self._states.add_sums(total, data, np.ascontiguousarray(shares), needed)
            if len(needed):
                past = self._add_variance(total, _taken(steps, needed), scores, past)
        return total, counts

    def _steps(
        self, weights: Floats, states: Floats, is_first: Bools, filtered: Floats, smoothed: Floats
    ) -> Steps:
        """`filtered` and `smoothed` are the chances at the step before each."""
        into = self._smoother.transition.T
        reached = filtered @ into.T
        back = filtered[:, None] * into
        if (is_faint := (reached < 1e-250) & (states > 0) & ~is_first[:, None]).any():
            # Later rows have overturned odds too long for float64, and so settle the matter.
            back[is_faint] = (smoothed[:, None] * into)[is_faint]
            reached = back.sum(axis=2)
        back *= np.where((reached > 1e-300) & ~is_first[:, None], 1 / reached, 0)[..., None]
        return Steps(weights, states, back, is_first, is_uncertain(smoothed.T) & ~is_first)

    def _add_variance(
        self, total: Sums, steps: Steps, scores: list[Floats], last: Floats
    ) -> Floats:
        """Take in these steps, given the `past` of the one before. Give that of the last."""
        states, arrivals, k = self._states, self._arrivals, steps.states.shape[1]
        n_own, weights = states.n_own, steps.weights
        mean, own_variance = states.mean_and_variance(
            states.places, scores, steps.states.T, weights
        )
        arriving = self._arriving(steps)
        arrived = np.einsum("tj,jtq->tq", steps.states, arriving)
        mean[:n_own] = arrived.T
        shares = steps.states * weights[:, None]
        pairs = steps.back * shares[..., None]
        counts = np.concatenate([steps.is_first @ shares, pairs.sum(axis=0).T.reshape(-1)])
        pairs *= steps.is_linked[:, None, None]
        weighted = [score * share for score, share in zip(scores, shares.T, strict=True)]

        # Each event's covariance with the score so far, which takes in an emission's own.
        of_emissions = [np.zeros((len(score), self.size)) for score in scores]
        of_transitions = np.zeros((k, k, self.size))
        for part, past in self._sweep(steps, scores, arriving, mean, last):
            of_transitions += pairs[part].transpose(2, 1, 0) @ past[:-1].swapaxes(0, 1)
            for j, sums in enumerate(of_emissions):
                sums += weighted[j][:, part] @ past[1:, j]
            last = past[-1]
        onward = np.zeros((self.size, self.size))
        onward[:n_own] = arrivals[k:].T @ of_transitions.reshape(k * k, -1)
        for places, sums in zip(states.places, of_emissions, strict=True):
            onward[places] += sums

        variance = total.hidden()
        variance += onward + onward.T - own_variance
        of_arrivals = (arrivals.T * counts) @ arrivals - (arrived.T * weights) @ arrived
        variance[:n_own, :n_own] += of_arrivals
        return last

    def _arriving(self, steps: Steps) -> Floats:
        """[j, t]: the mean score of the arrival at step t, given that it is in state j."""
        k = steps.states.shape[1]
        by_state = self._arrivals[k:].reshape(k, k, self._states.n_own).swapaxes(0, 1)
        arriving: Floats = steps.back.swapaxes(0, 1) @ by_state
        arriving[:, steps.is_first] = self._arrivals[:k, None]
        return arriving

    def _sweep(
        self, steps: Steps, scores: list[Floats], arriving: Floats, mean: Floats, last: Floats
    ) -> Iterator[tuple[slice, Floats]]:
        """Runs of the steps, each with the `past` of the step before it and then of its own.

        `mean` is the mean score of each step's events, and `last` the `past` before the first.
        """
        states, (n_steps, k) = self._states, steps.states.shape
        factors = steps.back * steps.is_linked[:, None, None]
        length = max(16, SWEEP_CELLS // (k * self.size))
        for start in range(0, n_steps, length):
            part = slice(start, start + length)
            past = np.empty((len(factors[part]) + 1, k, self.size))
            past[0], past[1:] = last, -mean[:, part].T[:, None]
            past[1:, :, : states.n_own] += arriving[:, part].swapaxes(0, 1)
            for j, (places, score) in enumerate(zip(states.places, scores, strict=True)):
                past[1:, j, places] += score[:, part].T
            past[1] += factors[start] @ last
            _accumulate(factors[part], past[1:])
            yield part, past
            last = past[-1]

    def add_arrivals(self, total: Sums, counts: Floats) -> None:
        """Take in the first states and the transitions, which came this often."""
        for name, logits in self._logits.items():
            total.add(logits.sums(counts[self._spans[name]]), self.moves[name].places)
        if chart := self._start_chart:
            stencil = Stencil(chart, self._log_initial, counts[self._starts])
            total.add(stencil.smooth_sums(), np.arange(chart.size))


def _taken(steps: Steps, rows: Ints) -> Steps:
    weights, states, back, is_first, is_linked = steps
    return Steps(weights[rows], states[rows], back[rows], is_first[rows], is_linked[rows])
