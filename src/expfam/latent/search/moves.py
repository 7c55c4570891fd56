"""Moves out of a local optimum. Each frees a component, and puts it to use elsewhere.

A move is a change to each component's share of each row of a sample, so it suits any family.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from math import log, pi
from typing import NamedTuple

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.latent.partitions import MOST_WHITENED, principal_axes, running_means, whitener_of
from expfam.latent.sample import Sample
from expfam.latent.search.crowds import Crowd, densest_crowd

MOST_TRIED = 4  # of the components that would be missed least, and of those likeliest to be two
WORST_SHARE = 0.02  # of the rows, among which a component may be seeded
LEAST_CROWD = 8  # nats, which chance seldom gives any stretch
APART = 2  # nats that each row would lose, where the halves of one cluster lose under 1
ONE_CLUSTER = 0.15  # nats for each row, that halving seems to gain from a skew or from flat sides
# What a row of one Normal loses if that is cut in half, and each half gets a Normal of its own.
HALVING_LOSS = log(2) + log(1 - 2 / pi) / 2


class Use(Enum):
    """What a freed component is to take."""

    HALF = "one side of another, across the line on which that is unusually wide"
    RANDOM_HALF = "one side of another, across any line"
    CORE = "the rows near the middle of another"
    WORST = "the rows about one that is fitted worst"
    CROWD = "the rows that crowd where the model expects fewer"


class Move(NamedTuple):
    """The rows of each `freed` component go to the others, and it then takes from its host."""

    use: Use
    freed: tuple[int, ...]
    hosts: tuple[int, ...] = ()
    attempt: int = 0  # how many moves of its kind come before it


class Moves:
    """From an optimum with these `shares` of the rows, and this log-likelihood of each row."""

    def __init__(
        self, sample: Sample, shares: Floats, logliks: Floats, movable: Sequence[int]
    ) -> None:
        features, self._in_sequence = sample.features, sample.block.edges is not None
        self._features, self._shares, self._logliks = features, shares, logliks
        self._unit_weight = sample.unit_weight
        self._members = shares.argmax(axis=0)
        weights = features.weights * features.is_near
        points = features.points[:MOST_WHITENED]
        residuals = points - features.means(shares).T[:MOST_WHITENED].take(self._members, axis=1)
        # In these coordinates, a typical component is round.
        self._points = whitener_of(residuals, weights) @ points
        self._losses = self._removal_losses()
        self._gains = np.zeros(len(shares))
        self._gains[movable] = [self._halving_gain(self._members == j) for j in movable]
        self._spare = sorted(movable, key=lambda j: self._losses[j])
        self._hosts = sorted(movable, key=lambda j: -self._gains[j])

    @cached_property
    def _crowd(self) -> Crowd | None:
        return densest_crowd(self._features, self._shares)

    def _removal_losses(self) -> Floats:
        """Roughly the nats that would be lost without each component, if no other moved."""
        shares, weights = self._shares, self._features.weights
        top = np.minimum(shares.max(axis=0), 1 - 1e-16)
        # A row loses -log(1 - share). Only its top share needs more than two terms of that.
        beyond_two = (-np.log1p(-top) - top - 0.6 * top**2) * weights
        counts, squares = shares @ weights, np.einsum("ji,ji,i->j", shares, shares, weights)
        lost = counts + 0.6 * squares + np.bincount(self._members, beyond_two, len(shares))
        # The others take up its weight.
        total = weights.sum()
        regained = -total * np.log1p(-np.minimum(counts / total, 1 - 1e-16))
        losses: Floats = lost - regained
        return losses

    def _centred(self, rows: Bools) -> tuple[Floats, Floats]:
        """Some rows about their mean, and their weights as shares."""
        points, weights = self._points.compress(rows, axis=1), self._features.weights[rows]
        weights /= weights.sum()
        points -= (points @ weights)[:, None]
        return points, weights

    def _along_widest(self, rows: Bools) -> tuple[Floats, Floats]:
        """Their places along their widest line, with 0 at the best cut; and their weights."""
        points, weights = self._centred(rows)
        places = principal_axes(points, weights)[1][:, -1] @ points
        order = places.argsort()
        weight_before = weights[order].cumsum()[:-1]
        sum_before = (weights * places)[order].cumsum()[:-1]
        between = sum_before**2 / np.maximum(weight_before * (1 - weight_before), 1e-9)
        return places - places[order[between.argmax()]], weights

    def _halving_gain(self, rows: Bools) -> float:
        """Roughly the nats that two components on these rows would gain over one."""
        if np.count_nonzero(rows) < 4:
            return 0
        places, weights = self._along_widest(rows)
        is_beyond, moments = places > 0, weights * places
        mean, beyond = float(moments.sum()), float(weights @ is_beyond)
        variance, balance = float((places - mean) ** 2 @ weights), beyond * (1 - beyond)
        by_row = 0.0
        if balance > 0 and variance > 0:
            between = (float(moments @ is_beyond) - beyond * mean) ** 2 / balance
            narrowing = -log(max(1 - between / variance, 0) + 1e-3) / 2
            entropy = -beyond * log(beyond) - (1 - beyond) * log(1 - beyond)
            by_row = narrowing - entropy + HALVING_LOSS * 4 * balance
        # Where nothing shows, a large component is likelier to be two.
        return float((max(by_row, 0) + 0.01) * self._features.weights[rows].sum())

    def _heir(self, freed: int) -> int:
        """The component that shares most rows with this one."""
        overlaps = self._shares @ (self._shares[freed] * self._features.weights)
        overlaps[freed] = -1
        return int(overlaps.argmax())

    def _all_that_gain(self) -> Move:
        """As many halvings at once as promise more than they lose."""
        freed: list[int] = []
        hosts: list[int] = []
        touched: set[int] = set()
        for spare in self._spare:
            host = next((j for j in self._hosts if j not in touched and j != spare), None)
            if host is None or self._gains[host] < self._losses[spare]:
                break
            if spare not in touched and (heir := self._heir(spare)) not in freed:
                freed.append(spare)
                hosts.append(host)
                touched |= {spare, heir, host}
        return Move(Use.HALF, tuple(freed), tuple(hosts))

    def likeliest(self, count: int, rng: np.random.Generator) -> list[Move]:
        """So many, of which the later vary with `rng`; and more if the rows crowd somewhere."""
        ranked: list[tuple[float, Move]] = []
        if len((several := self._all_that_gain()).freed) > 1:
            ranked.append((-1, several))
        for i, freed in enumerate(self._spare[:MOST_TRIED]):
            heir = self._heir(freed)
            others = [j for j in self._hosts if j not in (freed, heir)][:MOST_TRIED]
            for attempt in range(3):
                ranked.append((0.1 + 2 * i + 2.5 * attempt, Move(Use.WORST, (freed,), (), attempt)))
            # The heir comes third, and then the two are only divided anew.
            for h, host in enumerate([*others[:2], heir, *others[2:]]):
                for use, place in ((Use.HALF, 0), (Use.CORE, 1.5), (Use.RANDOM_HALF, 2.5)):
                    rank = (i + h + place) * (0.7 + 0.6 * rng.random())
                    ranked.append((rank, Move(use, (freed,), (host,))))
        chosen = [move for _, move in sorted(ranked, key=lambda pair: pair[0])[:count]]
        if self._crowd and self._crowd.gain > LEAST_CROWD * self._unit_weight:
            chosen += [Move(Use.CROWD, (freed,)) for freed in self._spare[: 1 + count // 3]]
        return chosen

    def are_needless(self, noise: float) -> bool:
        """Whether each component is one cluster that stands well apart, with no rows left over."""
        sizes = self._shares @ self._features.weights
        if not ((self._losses > APART * sizes) & (self._gains < ONE_CLUSTER * sizes)).all():
            return False
        left_over = max(self._crowd.gain if self._crowd else 0, self._gain_of_worst())
        return left_over < 2 * noise * self._unit_weight

    def _gain_of_worst(self) -> float:
        """The nats that the rows which are fitted worst lose, beside the best of those."""
        rank = int(WORST_SHARE * len(self._logliks))
        level = np.partition(self._logliks, rank)[rank]
        return float(np.maximum(level - self._logliks, 0) @ self._features.weights)

    def is_hopeless(self, move: Move, noise: float) -> bool:
        """Whether the component that it frees stands well apart, and is worth far more."""
        freed, weights = move.freed[0], self._features.weights
        if move.hosts:
            gain = self._gains[move.hosts[0]]
        elif move.use is Use.CROWD and self._crowd:
            gain = self._crowd.gain
        else:
            gain = self._gain_of_worst()
        loss = self._losses[freed]
        return bool(loss > max(APART * self._shares[freed] @ weights, 5 * noise + 3 * gain))

    def shares_after(self, move: Move, rng: np.random.Generator) -> Floats:
        """Each component's share of each row, once the move is made."""
        shares = self._shares + 1e-300
        for freed in move.freed:
            shares[freed] = 0
        shares /= shares.sum(axis=0)
        if move.use is Use.WORST:
            rows = self._about_a_worst_row(move.attempt, rng)
            shares[:, rows] = 0
            shares[move.freed[0], rows] = 1
        if move.use is Use.CROWD and self._crowd:
            shares[:, self._crowd.rows] *= 1 - self._crowd.surplus
            shares[move.freed[0], self._crowd.rows] = self._crowd.surplus
        for freed, host in zip(move.freed, move.hosts, strict=False):
            rows = shares[host] > 0.2 * shares[host].max()
            taken = self._features.leak * self._features.is_near
            if np.count_nonzero(rows) > 1:
                taken[rows] += (1 - 2 * taken[rows]) * self._side(move.use, rows, rng)
            shares[freed] = shares[host] * taken
            shares[host] -= shares[freed]
        return shares

    def _side(self, use: Use, rows: Bools, rng: np.random.Generator) -> Bools:
        """Which of a host's rows the freed component takes."""
        if use is Use.HALF:
            return self._along_widest(rows)[0] > 0
        points, weights = self._centred(rows)
        points = whitener_of(points, weights) @ points
        if use is Use.CORE:
            places = -np.einsum("ji,ji->i", points, points)
        else:
            places = rng.normal(size=len(points)) @ points
        if self._in_sequence and rng.random() < 0.6:
            places = running_means(places, rng)
        side: Bools = places >= np.sort(places)[int(len(places) * rng.uniform(0.3, 0.85))]
        return side

    def _about_a_worst_row(self, attempt: int, rng: np.random.Generator) -> Ints:
        """The rows nearest to the worst of all, or later to one of the worst."""
        logliks, points = self._logliks, self._features.points
        logliks = np.where(self._features.weights > 0, logliks, np.inf)
        worst = np.argsort(logliks)[: max(3, int(WORST_SHARE * len(logliks)))]
        seed = worst[rng.integers(len(worst)) if attempt else 0]
        size = min(2 * len(points) + 2, len(logliks) // (2 * len(self._shares)) + 1)
        distances = ((points - points[:, seed, None]) ** 2).sum(axis=0)
        nearest: Ints = np.argsort(distances)[: size << attempt]
        return nearest
