"""A term of the log-likelihood, which can be differentiated by its own coordinates."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from expfam._types import Floats, Ints
from expfam.data.columns import Data


class Moves(NamedTuple):
    """The coordinates that move one parameter."""

    places: Ints  # among those of the term. Tied parameters have the same.
    slopes: Floats  # of the parameter's entries, with a row for each coordinate


@dataclass
class Sums:
    """Over some weighted rows. The observed information is `complete` less `missing`."""

    gradient: Floats
    complete: Floats  # the information that the rows would hold if nothing were hidden
    missing: Floats | None = None  # the variance of that score, given what is not hidden
    loglik: float = 0.0

    @classmethod
    def zeros(cls, size: int) -> Sums:
        """Those of no rows."""
        return cls(np.zeros(size), np.zeros((size, size)))

    def add(self, other: Sums, places: Ints | None = None) -> None:
        """Take in the sums of a term whose coordinates lie at these places; by default, all."""
        within = ... if places is None else (places[:, None], places)
        self.gradient[... if places is None else places] += other.gradient
        self.complete[within] += other.complete
        self.loglik += other.loglik
        if other.missing is not None:
            self.hidden()[within] += other.missing

    def hidden(self) -> Floats:
        """`missing`, as a matrix that can be added to."""
        if self.missing is None:
            self.missing = np.zeros(self.complete.shape)
        return self.missing


def joined_sums(parts: list[Sums]) -> Sums:
    """Their total, which takes the place of the first."""
    for part in parts[1:]:
        parts[0].add(part)
    return parts[0]


class Term(ABC):
    """A log density, with coordinates for its free parameters that are 0 at their values."""

    def __init__(self, moves: Mapping[str, Moves], evaluations: int = 0) -> None:
        self.moves = moves
        self.size = max((int(m.places.max(initial=-1)) + 1 for m in moves.values()), default=0)
        self.evaluations = evaluations  # of a log density, that differences take on each piece

    @abstractmethod
    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        """The sums, and the scores of the `wanted` rows, with a column for each.

        A row with no weight may lie anywhere, and its score is any finite number.
        """


def in_turn(slopes: Mapping[str, Floats]) -> dict[str, Moves]:
    """The moves of parameters that each have coordinates of their own."""
    moves, start = {}, 0
    for name, own in slopes.items():
        moves[name] = Moves(np.arange(start, start + len(own)), own)
        start += len(own)
    return moves


class Placed(NamedTuple):
    """Terms whose coordinates are among those of a whole."""

    moves: dict[str, Moves]  # of the whole
    places: list[Ints]  # of each term's coordinates


def placed(terms: Mapping[Hashable, Term], start: int = 0, tied: Sequence[str] = ()) -> Placed:
    """One term after another, except that all share the coordinates of the `tied` parameters."""
    whole = Placed({}, [])
    shared: dict[str, Ints] = {}
    for key, term in terms.items():
        places = np.full(term.size, -1)
        for name, theirs in shared.items():
            places[term.moves[name].places] = theirs
        n_new = int(np.count_nonzero(places < 0))
        places[places < 0] = np.arange(start, start + n_new)
        start += n_new
        shared = {name: places[term.moves[name].places] for name in tied if name in term.moves}
        whole.places.append(places)
        for name, (own, slopes) in term.moves.items():
            whole.moves[f"{key}.{name}"] = Moves(places[own], slopes)
    return whole


class Columns(Term):
    """The sum of a term for each column."""

    def __init__(self, columns: Mapping[Hashable, Term]) -> None:
        self._columns = list(columns.values())
        moves, self._places = placed(columns)
        super().__init__(moves, sum(term.evaluations for term in self._columns))

    def differentiate(self, data: Data, weights: Floats, wanted: Ints) -> tuple[Sums, Floats]:
        total, scores = Sums.zeros(self.size), np.empty((self.size, len(wanted)))
        for j, (term, places) in enumerate(zip(self._columns, self._places, strict=True)):
            if term.size:
                sums, scores[places] = term.differentiate(data.column(j), weights, wanted)
                total.add(sums, places)
        return total, scores
