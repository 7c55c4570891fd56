"""The terms of a model's components, and their sum over a state that is hidden in each row."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Container, Hashable, Iterator, Mapping

import numpy as np

from expfam._types import Bools, Floats, Ints
from expfam.core.components import Gaussian, Product
from expfam.core.composite import Composite, names_in_part
from expfam.core.model import Model, S
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.families.base import BaseFamily
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.poisson import Poisson
from expfam.families.proportions import Proportions
from expfam.families.vector.incomplete import NormalWithGaps
from expfam.latent.covariances import spread_names
from expfam.latent.emissions import Emissions, mixed
from expfam.latent.information.differences import Differenced
from expfam.latent.information.discrete import Count, Logits, Outcomes
from expfam.latent.information.gaussian import Correlated, Uncorrelated
from expfam.latent.information.terms import Columns, Moves, Sums, Term, in_turn, placed

CERTAIN = 1e-13  # the chance of any other state, below which a row's score has no variance
PIECE_CELLS = 2**20  # rows times coordinates, whose scores are held at once
FEWEST_ROWS, MOST_ROWS = 2**9, 2**14  # in a piece


class WithStates(Composite[BaseFamily, S]):
    """A model each of whose rows comes from one of its parts."""

    covariance: str

    @property
    @abstractmethod
    def emissions(self) -> Emissions:
        """The components, ready to score rows."""


def term_of(family: Model, free: tuple[str, ...], covariance: str = "full") -> Term:
    """A component's log density, or a column's, with its spread in this form."""
    if not free:
        return Columns({})
    if isinstance(family, WithStates):
        return Mixed(family, free)
    if isinstance(family, Product):
        return Columns(_terms_of_parts(family, set(free), covariance))
    if isinstance(family, NormalWithGaps) and covariance in ("full", "tied"):
        return Correlated(family, free)
    if isinstance(family, Gaussian):
        (spread,) = family.spread_names()
        return Uncorrelated(family.parameter_values(), spread, free, covariance == "spherical")
    if isinstance(family, Proportions):
        return Outcomes(family)
    if isinstance(family, Binomial | Poisson):
        return Count(family)
    return Differenced(family, free)


def _terms_of_parts(
    model: Composite[BaseFamily], free: Container[str], covariance: str
) -> dict[Hashable, Term]:
    return {
        key: term_of(part, names_in_part(key, part, free), covariance)
        for key, part in model.named_parts.items()
    }


def is_uncertain(probabilities: Floats) -> Bools:
    """Which rows may be in more than one state, given a table of states by rows."""
    uncertain: Bools = probabilities.sum(axis=0) - probabilities.max(axis=0) > CERTAIN
    return uncertain


class States:
    """The components' terms. Their coordinates follow those of the model's `own` parameters."""

    def __init__(self, model: WithStates, free: tuple[str, ...], own: Mapping[str, Moves]) -> None:
        terms = _terms_of_parts(model, set(free), model.covariance)
        tied = spread_names(model.named_parts[0]) if model.covariance == "tied" else ()
        self.n_own = sum(len(moves.places) for moves in own.values())
        moves, self.places = placed(terms, self.n_own, tied)
        self.terms, self.moves = list(terms.values()), {**own, **moves}
        self.size = max(int(places.max(initial=self.n_own - 1)) for places in self.places) + 1
        self.evaluations = sum(term.evaluations for term in self.terms)

    def pieces(self, n_rows: int) -> Iterator[slice]:
        """Runs of rows whose scores can be held at once."""
        step = int(np.clip(PIECE_CELLS // max(self.size, 1), FEWEST_ROWS, MOST_ROWS))
        return (slice(start, min(start + step, n_rows)) for start in range(0, n_rows, step))

    def add_sums(self, total: Sums, data: Data, shares: Floats, wanted: Ints) -> list[Floats]:
        """Take in each component's share of the rows, and give its scores of the wanted ones."""
        each = []
        for term, places, weights in zip(self.terms, self.places, shares, strict=True):
            scores = np.zeros((term.size, len(wanted)))
            if term.size and weights.any():
                sums, scores = term.differentiate(data, weights, wanted)
                total.add(sums, places)
            each.append(scores)
        return each

    def mean_and_variance(
        self, places: list[Ints], scores: list[Floats], probabilities: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """Over the state of each row: the mean of its score, and the weighted sum of variances."""
        mean, variance = np.zeros((self.size, len(weights))), np.zeros((self.size, self.size))
        for own, score, chance in zip(places, scores, probabilities, strict=True):
            part = score * chance
            mean[own] += part
            variance[own[:, None], own] += (part * weights) @ score.T
        rooted = mean * np.sqrt(weights)  # a matrix times its own transpose takes half the work
        return mean, variance - rooted @ rooted.T


class Mixed(Term):
    """A mixture, whether it is the whole model or a part of one."""

    def __init__(self, model: WithStates, free: tuple[str, ...]) -> None:
        self._emissions, self._weights = model.emissions, model.parameter_values()["weights"]
        self._logits = Logits(self._weights) if "weights" in free else None
        own = in_turn({"weights": self._logits.slopes} if self._logits else {})
        self._states = States(model, free, own)
        super().__init__(self._states.moves, self._states.evaluations)

    def sums_of(self, block: Block) -> Sums:
        """Those of the whole model, on a block."""
        total = Sums.zeros(self.size)
        for rows in self._states.pieces(block.n_rows):
            piece = block.part(rows)
            piece = piece.holding(piece.data.prepared())
            table, log_density = mixed(self._emissions.write_scores, self._weights, piece)
            weights = piece.row_weights()
            total.loglik += float(np.where(weights > 0, log_density, 0) @ weights)
            self._add_sums(total, piece.data, table, weights, np.zeros(0, np.int64))
        return total

    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        total, table = Sums.zeros(self.size), self._emissions.responsibilities(data, self._weights)
        return total, self._add_sums(total, data, table[0], weights, wanted)

    def _add_sums(
        self, total: Sums, data: Data, probabilities: Floats, weights: Floats, wanted: Ints
    ) -> Floats:
        """Take in the rows, and give the scores of the wanted ones."""
        probabilities = np.where((weights > 0) & (probabilities > 0), probabilities, 0)
        is_needed = is_uncertain(probabilities)
        is_needed[wanted] = True
        states, needed, shares = self._states, np.flatnonzero(is_needed), probabilities * weights
        places, scores = states.places, states.add_sums(total, data, shares, needed)
        if self._logits:
            own = np.arange(states.n_own)
            total.add(self._logits.sums(shares.sum(axis=1)), own)
            places = [np.concatenate([own, each]) for each in places]
            scores = [
                np.concatenate([np.broadcast_to(first[:, None], (len(own), len(needed))), rest])
                for first, rest in zip(self._logits.scores.T, scores, strict=True)
            ]
        mean, variance = states.mean_and_variance(
            places, scores, probabilities[:, needed], weights[needed]
        )
        total.hidden()[...] += variance
        return mean[:, np.searchsorted(needed, wanted)]
