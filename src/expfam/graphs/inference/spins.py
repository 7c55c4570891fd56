"""A model of ±1 spins as arrays, and its exact inference by listing every state."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats, Ints
from expfam.data.labels import ABSENT
from expfam.data.logsumexp import logsumexp
from expfam.graphs.inference.answers import Answers, joint_shape
from expfam.graphs.inference.graph import FactorGraph


class Spins(NamedTuple):
    """The log weight is constant + field·s + Σ coupling s_i s_j. State 0 is the spin -1."""

    edges: Ints
    field: Floats
    coupling: Floats
    constant: float = 0

    @classmethod
    def of_tables(cls, graph: FactorGraph, log_tables: Floats) -> Spins | None:
        """None unless the variables have two states, and the tables are `pairwise_tables`."""
        if (graph.cards != 2).any() or (found := pairwise_tables(graph, log_tables)) is None:
            return None
        edges, singles, pairs = found
        signs = np.array([-1.0, 1.0])
        of_ends = np.column_stack([pairs.sum(axis=2) @ signs, pairs.sum(axis=1) @ signs]) / 4
        field = singles @ signs / 2 + np.bincount(edges.ravel(), of_ends.ravel(), len(graph))
        return cls(edges, field, pairs @ signs @ signs / 4, singles.sum() / 2 + pairs.sum() / 4)

    def given(self, evidence: Codes) -> Spins:
        """The model of the spins that are not observed."""
        hidden = evidence == ABSENT
        if hidden.all():
            return self
        seen = np.where(hidden, 0, 2 * evidence - 1)
        (i, j), n = self.edges.T, len(hidden)
        field = (
            self.field
            + np.bincount(i, self.coupling * seen[j], n)
            + np.bincount(j, self.coupling * seen[i], n)
        )
        constant = self.constant + self.field @ seen + self.coupling @ (seen[i] * seen[j])
        inner = hidden[i] & hidden[j]
        renumbered = np.cumsum(hidden) - 1
        return Spins(
            renumbered[self.edges[inner]], field[hidden], self.coupling[inner], float(constant)
        )


def pairwise_tables(graph: FactorGraph, log_tables: Floats) -> tuple[Ints, Floats, Floats] | None:
    """The edges, each variable's own log weights, and each edge's table.

    None unless all the variables have as many states, and the tables are of one or two, with no 0.
    """
    sizes, k = np.diff(graph.edges), int(graph.cards[0])
    if sizes.max() > 2 or (graph.cards != k).any() or not np.isfinite(log_tables).all():
        return None
    is_pair, firsts = sizes == 2, graph.edges[:-1]
    in_pair = np.repeat(is_pair, k**sizes)
    singles = np.zeros((len(graph), k))
    np.add.at(singles, graph.scopes[firsts[~is_pair]], log_tables[~in_pair].reshape(-1, k))
    edges = graph.scopes[firsts[is_pair, None] + np.arange(2)].astype(np.int64)
    return edges, singles, log_tables[in_pair].reshape(-1, k, k)


def spin_marginals(odds: Floats, evidence: Codes) -> Floats:
    """Those of all the spins, from the odds of +1 of the ones that are not observed."""
    if len(odds) < len(evidence):
        of_hidden, odds = odds, np.where(evidence == 1, np.inf, 0)
        odds[evidence == ABSENT] = of_hidden
    return np.column_stack([1 / (1 + odds), 1 / (1 + 1 / odds)]).reshape(-1)


def walsh(values: Floats) -> Floats:
    """The Walsh-Hadamard transform, in place, in pieces that fit the cache and let Ctrl-C in."""
    stages = len(values).bit_length() - 1
    near = min(stages, 16)
    for piece in values.reshape(-1, 2**near):
        kernels.walsh_stages(piece, 0, near)
    for stage in range(near, stages):
        kernels.walsh_stages(values, stage, stage + 1)
    return values


class Enumerated(Answers):
    """The distribution of some spins given the evidence, as a list of every state's probability.

    Bit i of a state's number is set where spin i is -1. A product of spins is then a Walsh
    function, so one transform of the parameters gives every state's log weight, and one of the
    probabilities gives every moment.
    """

    log_partition: float

    def __init__(self, spins: Spins, evidence: Codes) -> None:
        self.evidence, self.hidden = evidence, np.flatnonzero(evidence == ABSENT)
        spins = spins.given(evidence)
        bits = 1 << np.arange(len(self.hidden))
        self.terms = np.append(bits, bits[spins.edges].sum(axis=1))
        weights = np.zeros(2 ** len(bits))
        weights[self.terms] = np.append(spins.field, spins.coupling)
        total = float(logsumexp(walsh(weights)))
        self.log_partition = total + spins.constant
        weights -= total
        self.probabilities = np.exp(weights, out=weights)

    @cached_property
    def _moments(self) -> Floats:
        return walsh(self.probabilities.copy())

    def mean(self) -> Floats:
        """The mean of each spin, and then of each edge's product."""
        return self._moments[self.terms]

    def covariance(self) -> Floats:
        """The covariance of the terms that `mean` lists."""
        return self._moments[self.terms[:, None] ^ self.terms] - np.outer(self.mean(), self.mean())

    def _states(self, numbers: Ints) -> Codes:
        rows = np.tile(self.evidence, (len(numbers), 1))
        for bit, node in enumerate(self.hidden):
            rows[:, node] = 1 - (numbers >> bit & 1)
        return rows

    @cached_property
    def marginals(self) -> Floats:
        # By sums, since moments would round a small probability away.
        table: Floats = (self.evidence[:, None] == [0, 1]).astype(np.float64)
        rest = self.probabilities
        for node in self.hidden[::-1]:
            halves = rest.reshape(2, -1)
            table[node], rest = halves.sum(axis=1)[::-1], halves.sum(axis=0)
        return table.reshape(-1)

    def joint(self, variables: Sequence[int]) -> Floats:
        axes = self.hidden[::-1].tolist()
        kept = [v for v in variables if v in axes]
        grid = np.flip(self.probabilities.reshape((2,) * len(axes)))
        table = np.zeros(joint_shape(np.full(len(self.evidence), 2, np.int32), variables))
        index = tuple(slice(None) if v in axes else self.evidence[v] for v in variables)
        table[index] = np.einsum(grid, range(len(axes)), [axes.index(v) for v in kept])
        return table

    def best(self) -> Codes:
        likeliest: Codes = self._states(np.array([self.probabilities.argmax()]))[0]
        return likeliest

    def sample(self, n: int, rng: np.random.Generator) -> Codes:
        sums = np.cumsum(self.probabilities)
        return self._states(np.searchsorted(sums[:-1], rng.random(n) * sums[-1], "right"))
