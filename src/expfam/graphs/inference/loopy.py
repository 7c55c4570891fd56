"""Loopy belief propagation, which is exact on a tree and an approximation on any other graph."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from expfam._types import Codes, Floats
from expfam.data.labels import ABSENT
from expfam.errors import ConvergenceWarning, DataError, TooLargeError, warn
from expfam.graphs.inference.answers import Answers, Tabled, joint_shape
from expfam.graphs.inference.factor_samplers import FactorSampler
from expfam.graphs.inference.graph import state_edges
from expfam.graphs.inference.iteration import Limits
from expfam.graphs.inference.messages import Messages, OnFactors, OnSpins
from expfam.graphs.inference.spins import Spins

UNDAMPED = 100  # sweeps, after which messages that have not settled are damped by default
DAMPING = 0.5
MOST_RUNS = 4096  # for one joint table
POLISH = np.full(10, 1e12)  # the betas of sweeps that give each variable its likeliest state


class Loopy(Answers):
    """`spins` are the model again, where it is one of spins. `log_partition` is Bethe's."""

    def __init__(
        self,
        model: Tabled,
        spins: Spins | None,
        cards: Codes,
        evidence: Codes,
        limits: Limits,
        damping: float | None,
    ) -> None:
        self._model, self._spins, self._cards, self._evidence = model, spins, cards, evidence
        self._limits, self._damping = limits, damping
        messages, self.converged = self._propagated(evidence, maximises=False)
        self._marginals, self.log_partition = messages.beliefs()
        if not self.converged:
            self.reason = (
                f"belief propagation had not converged after {limits.sweeps} sweeps. Raise "
                'damping= or sweeps=, or use method="gibbs"'
            )

    def _propagated(self, evidence: Codes, maximises: bool) -> tuple[Messages, bool]:
        """The messages, and whether they settled."""
        hidden = None if self._spins is None else self._spins.given(evidence)
        messages: Messages
        if hidden is not None and len(hidden.field) and OnSpins.suits(hidden):
            messages = OnSpins(hidden, evidence, maximises)
        else:
            messages = OnFactors(self._model, evidence, maximises)
        sweeps, tol = self._limits

        def settles(count: int, damping: float) -> bool:
            limits = Limits(count, tol)
            return limits.settles(lambda some: messages.run(some, damping, tol), messages.cost)

        if self._damping is not None:
            return messages, settles(sweeps, self._damping)
        return messages, settles(min(sweeps, UNDAMPED), 0) or settles(sweeps - UNDAMPED, DAMPING)

    @property
    def marginals(self) -> Floats:
        return self._marginals

    def joint(self, variables: Sequence[int]) -> Floats:
        """By the chain rule, with the messages passed again for each state of all but the last."""
        shape = joint_shape(self._cards, variables)
        if prod(shape[:-1]) > MOST_RUNS:
            raise TooLargeError(
                f"This joint table would need over {MOST_RUNS} runs of belief propagation. "
                "Name fewer variables."
            )
        unsettled: list[Codes] = []
        with np.errstate(all="ignore"):
            table = self._joint_given(self._evidence, self._marginals, variables, unsettled)
        if unsettled and self.converged:
            warn(
                "Belief propagation did not converge for this joint table. Raise damping= or "
                "sweeps= of infer.",
                ConvergenceWarning,
            )
        total: float = table.sum()
        return table / total

    def _joint_given(
        self, evidence: Codes, marginals: Floats, variables: Sequence[int], unsettled: list[Codes]
    ) -> Floats:
        first, *rest = variables
        start = self._cards[:first].sum()
        own = marginals[start : start + self._cards[first]]
        if not rest:
            return own
        table = np.zeros(self._cards[list(variables)])
        for state in np.flatnonzero(own):
            narrowed = evidence.copy()
            narrowed[first] = state
            messages, is_settled = self._propagated(narrowed, maximises=False)
            given, log_total = messages.beliefs()
            unsettled += [] if is_settled else [narrowed]
            if log_total > -np.inf:
                table[state] = own[state] * self._joint_given(narrowed, given, rest, unsettled)
        return table

    @np.errstate(all="ignore")
    def best(self) -> Codes:
        """By max-product. On a loopy graph that may fail, so each variable's likeliest state is
        tried too, and then single changes to both.
        """
        graph, evidence = self._model.graph, self._evidence
        messages, is_settled = self._propagated(evidence, maximises=True)
        starts = np.array([messages.likeliest(), self._modes()])
        rng = np.random.default_rng(0)
        climbers = FactorSampler(graph, self._model.log_tables, evidence, starts, rng)
        climbers.advance(len(POLISH), None, POLISH)
        found = np.vstack([starts, climbers.states])
        log_weights = climbers.log_weights(found)
        if log_weights.max() == -np.inf:
            raise DataError(
                'Belief propagation found no state with a weight above 0. Use method="exact".'
            )
        if not is_settled:
            warn(
                "Belief propagation did not converge on a likeliest state. No single change "
                "improves this one, but others may be likelier. Raise damping= or sweeps=.",
                ConvergenceWarning,
            )
        likeliest: Codes = found[log_weights.argmax()]
        return likeliest

    def _modes(self) -> Codes:
        """Each variable's own likeliest state."""
        cards = self._cards
        starts = state_edges(cards)[:-1]
        tops = np.repeat(np.maximum.reduceat(self._marginals, starts), cards)
        places = np.where(self._marginals == tops, np.arange(len(tops)), len(tops))
        modes = np.minimum.reduceat(places, starts) - starts
        return np.where(self._evidence == ABSENT, modes, self._evidence).astype(np.int32)
