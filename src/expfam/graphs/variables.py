"""Named variables with labelled states, and their translation to and from numbers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence, Sized
from functools import cached_property
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from expfam._types import Array, Bools, Codes, Floats, Ints, Shape
from expfam.core.stats import Fault
from expfam.data.block import Position
from expfam.data.columns import Data, FrameData
from expfam.data.labels import (
    ABSENT,
    Encoded,
    Places,
    as_list,
    is_missing,
    narrowed,
    object_array,
    plain,
    positions,
    shortened,
)
from expfam.errors import DataError
from expfam.families.discrete.categorical import checked_states
from expfam.graphs.factors import Factor
from expfam.graphs.inference.graph import States, state_edges

UNKNOWN = -2  # the code of a label that is not a state
MAX_LISTED = 10_000  # variables, past which a mapping makes its values on demand
Labels: TypeAlias = tuple[Hashable, ...]
V = TypeVar("V")


class ByName(Mapping[Hashable, V]):
    """A read-only mapping from each variable's name, whose values are made on demand."""

    def __init__(self, variables: Variables, value: Callable[[int], V]) -> None:
        self._variables, self._value = variables, value

    def __getitem__(self, name: Hashable) -> V:
        place = self._variables.find(name)
        if place is None:
            raise KeyError(name)
        return self._value(place)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._variables.names)

    def __len__(self) -> int:
        return len(self._variables)

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 100 else f"<mapping of {len(self)} variables>"


class Evidence(NamedTuple):
    """What is known of the variables, in numbers."""

    codes: Codes  # the state of each variable that has just one, and ABSENT for the others
    factors: list[Factor]  # one for each variable that is narrowed to a few, or weighed


def declared_states(states: Any) -> Labels:
    """A list of labels, or a count of the states 0, 1, ..."""
    if isinstance(states, Integral) and 0 < int(states) <= 2**24:
        return tuple(range(int(states)))
    return checked_states(states)


class Variables:
    """The names of some variables, and the states of each.

    `labels` has each variable's states, None where they are not known yet, or one entry for all.
    `shape` is that of a lattice, whose variables can be named by their coordinates too.
    """

    def __init__(
        self, names: Sequence[Hashable], labels: Sequence[Labels | None], shape: Shape | None = None
    ) -> None:
        self.names, self.labels, self.shape = names, tuple(labels), shape
        self.alike = len(set(self.labels)) == 1

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Variables):
            return False
        return self.names == other.names and self.labels == other.labels

    def __hash__(self) -> int:
        return hash((self.names, self.labels))

    # States

    def states_of(self, place: int) -> Labels:
        """Those of one variable. It has none until they are known."""
        return self.labels[0 if self.alike else place] or ()

    @cached_property
    def _known_places(self) -> dict[int, Places]:
        return {}

    def state_places(self, place: int) -> Places:
        """The number of each state of one variable, kept since every block of rows needs them."""
        place = 0 if self.alike else place
        if place not in self._known_places:
            self._known_places[place] = Places.of(self.states_of(place))
        return self._known_places[place]

    def states_if_known(self, place: int) -> Labels | None:
        """Those of one variable, or None."""
        return self.states_of(place) or None

    @property
    def known(self) -> bool:
        """Whether the states of all of them are known."""
        return None not in self.labels

    def completed_by(self, found: Variables) -> Variables:
        """With the states that the data showed, where none were declared."""
        if self.known:
            return self
        labels = [self.states_of(v) or found.states_if_known(v) for v in range(len(self))]
        if None in labels:
            name = self.names[labels.index(None)]
            raise DataError(f"Column {name!r} is all missing: declare its states in states=")
        return Variables(self.names, labels)

    @cached_property
    def cards(self) -> Codes:
        """How many states each has."""
        if not self.known:
            unknown = self.names[self.labels.index(None)]
            raise ValueError(f"The states of {unknown!r} are not known: give states=, or fit first")
        return np.broadcast_to(np.array([len(s or ()) for s in self.labels], np.int32), len(self))

    @cached_property
    def state_edges(self) -> Ints:
        """Where each variable's states lie in a flat array of marginals."""
        return state_edges(self.cards)

    # Names

    def by_name(self, value: Callable[[int], V]) -> Mapping[Hashable, V]:
        """A mapping from each variable's name to value(its place)."""
        mapping = ByName(self, value)
        return dict(mapping) if len(self) <= MAX_LISTED else mapping

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {name: place for place, name in enumerate(self.names)}

    def find(self, name: Hashable) -> int | None:
        """The place of a variable, or None if there is no such one."""
        if not isinstance(self.names, range):
            return self._places.get(plain(name))
        if self.shape and isinstance(name, tuple) and len(name) == len(self.shape):
            inside = all(
                isinstance(i, Integral) and 0 <= int(i) < n
                for i, n in zip(name, self.shape, strict=True)
            )
            return int(np.ravel_multi_index(name, self.shape)) if inside else None
        return int(name) if isinstance(name, Integral) and 0 <= int(name) < len(self) else None

    def place(self, name: Hashable) -> int:
        """The place of a variable; a DataError if there is no such one."""
        if (place := self.find(name)) is None:
            raise DataError(f"There is no variable {name!r}, only {shortened(self.names)}")
        return place

    def places(self, names: Any) -> list[int]:
        """Those of the user's list of distinct variables, or of one alone."""
        single = not isinstance(names, list | tuple | range | np.ndarray)
        places = [self.place(name) for name in ([names] if single else names)]
        if not places or len(set(places)) < len(places):
            raise ValueError(f"Name one or more distinct variables, not {names!r}")
        return places

    # Evidence

    def code(self, place: int, state: Hashable) -> int:
        """The number of one of a variable's states."""
        states = self.states_of(place)
        if plain(state) not in states:
            raise DataError(
                f"{self.names[place]!r} has no state {state!r}, only {shortened(states)}"
            )
        return states.index(plain(state))

    def nothing_seen(self) -> Codes:
        """The evidence in which no variable is observed."""
        return np.full(len(self), ABSENT, np.int32)

    def evidence(self, given: Any) -> Evidence:
        """The user's mapping from a name to a state, a list of states or their likelihoods."""
        codes = self.nothing_seen()
        if given is None:
            return Evidence(codes, [])
        if not hasattr(given, "items"):
            raise TypeError(f"evidence must map names to states, not {given!r}")
        factors = {}
        for name, value in given.items():
            place = self.place(name)
            if hasattr(value, "keys"):
                factors[place] = Factor([place], np.log(self._likelihoods(place, value)))
                continue
            possible = self._codes_of(place, value)
            if possible is None:
                continue
            n_possible, n_states = len(set(possible)), len(self.states_of(place))
            if n_possible == 1:
                codes[place] = possible[0]
            elif n_possible < n_states:
                allowed = np.isin(np.arange(n_states), possible)
                factors[place] = Factor([place], np.where(allowed, 0, -np.inf))
        return Evidence(codes, list(factors.values()))

    def _likelihoods(self, place: int, by_state: Any) -> Floats:
        """The user's mapping as a number for each state."""
        name, states = self.names[place], self.states_of(place)
        given = {self.code(place, state): value for state, value in by_state.items()}
        if left_out := [state for code, state in enumerate(states) if code not in given]:
            raise DataError(
                f"The evidence on {name!r} needs a likelihood for every state, and has none for "
                f"{shortened(left_out)}"
            )
        values = [given[code] for code in range(len(states))]
        if not all(isinstance(value, Real) and 0 <= float(value) < np.inf for value in values):
            raise DataError(
                f"The likelihoods of {name!r} must be finite numbers from 0, not {values}"
            )
        return np.array(values, np.float64)

    def _codes_of(self, place: int, value: Any) -> list[int] | None:
        """The states that the evidence on one variable leaves, or None if it is missing."""
        name, states = self.names[place], self.states_of(place)
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        one_label = isinstance(value, str | bytes) or not isinstance(value, Sized)
        if one_label or (isinstance(value, tuple) and value in states):
            return None if is_missing(value) else [self.code(place, value)]
        advice = (
            f"Give one of its states {shortened(states)}, a list of those that it may have, or a "
            "dict from each state to its likelihood."
        )
        if np.ndim(value if hasattr(value, "shape") else ()) > 1:
            raise DataError(
                f"The evidence on {name!r} cannot be a {type(value).__name__}. {advice}"
            )
        listed = [plain(each) for each in value]
        if _looks_like_weights(listed, states):
            raise DataError(
                f"The evidence {listed} on {name!r} looks like a weight for each state. {advice}"
            )
        return [self.code(place, each) for each in listed]

    # Rows

    def aligned(self, data: Data) -> Data:
        """A frame's columns by name. Numbered variables take a frame's columns in their order."""
        if isinstance(data, FrameData) and (
            not isinstance(self.names[0], int)
            or any(self.find(name) is not None for name in data.names)
        ):
            return data.select(self.names)
        return data

    def encode(self, data: Data) -> Codes:
        """A code for each cell: ABSENT where it is missing, and UNKNOWN for another label."""
        if len(data.shape) != 2 or data.shape[1] != len(self):
            raise DataError(
                f"Expected rows of {len(self)} variables, but the data have shape {data.shape}"
            )
        codes = np.empty(data.shape, np.int32, order="F")
        if self.alike and not isinstance(data, FrameData):
            codes[...] = recode(data.labels(), self.state_places(0)).reshape(data.shape)
            return codes
        for place in range(len(self)):
            codes[:, place] = self.encode_column(place, data.column(place))
        return codes

    def encode_column(self, place: int, column: Data) -> Codes:
        """The same for one variable."""
        return recode(column.numbered(), self.state_places(place))

    def fault(self, data: Data, unknown: Bools, position: Callable[[int], Position]) -> Fault:
        """The first of the cells that hold no state."""
        row = int(unknown.any(axis=1).argmax())
        place = int(unknown[row].argmax())
        value = as_list(data.column(place).box((slice(row, row + 1),)).labels().labels)[0]
        rule = f"{self.names[place]!r} needs one of its states {shortened(self.states_of(place))}"
        return Fault(position(row), value, rule, self.names[place])

    def column(self, place: int, codes: States) -> Array:
        """The labels that one variable's codes stand for."""
        return self.state_array(place)[codes]

    def state_array(self, place: int) -> Array:
        """One variable's states, as numbers where they are all numbers of one type."""
        return narrowed(object_array(self.states_of(place)))

    def decode(self, codes: States) -> Array:
        """An array of labels, with the variables along the last axis."""
        if self.alike:
            return self.column(0, codes)
        columns = [self.column(place, codes[..., place]) for place in range(len(self))]
        mixed = len({column.dtype for column in columns}) > 1
        return np.stack(columns, axis=-1, dtype=object if mixed else None)


def _looks_like_weights(listed: list[Hashable], states: Labels) -> bool:
    """Whether a list may be a likelihood or a mask, although 0.0 and False equal the state 0."""
    for each in listed:
        own_type = type(states[states.index(each)]) if each in states else None
        if isinstance(each, float | bool) and own_type is not type(each):
            return True
        if own_type is bool and not isinstance(each, bool):
            return True
    zeros_and_ones = all(isinstance(each, int) and each in (0, 1) for each in listed)
    return zeros_and_ones and len(listed) == len(states) > 2


def recode(found: Encoded, states: Labels | Places) -> Codes:
    """Each row's number among the states, ABSENT for a gap, or UNKNOWN."""
    places = positions(as_list(found.labels), states)
    if places.tolist() == list(range(len(places))):
        return found.codes
    return found.recoded(np.where(places == ABSENT, UNKNOWN, places))
