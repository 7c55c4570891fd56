"""What the readers of data files share: the choice of columns by name, and their folders' keys."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple
from unicodedata import normalize

import numpy as np

from expfam.data.columns import ArrayData, Box, CodedData, Data, FrameData
from expfam.data.labels import ABSENT, Encoded, narrowed, object_array
from expfam.data.streams import Stretch
from expfam.errors import DataError
from expfam.graphs.variables import shortened
from expfam.io.options import Options
from expfam.io.paths import folder_keys

CHUNK_CELLS = 2**20
KEPT_CELLS = 2**21  # up to which the chunks stay in memory between the passes of one fit


def folded(name: Hashable) -> str:
    """numpy.savetxt puts "# " before its header."""
    return " ".join(normalize("NFC", str(name)).removeprefix("#").split()).casefold()


def places_of(name: Hashable, header: Sequence[Hashable]) -> list[int]:
    """Letter case and outer spaces count only where there is an exact match."""
    exact = [j for j, own in enumerate(header) if own == name]
    return exact or [
        j for j, own in enumerate(header) if own is not None and folded(own) == folded(name)
    ]


class Wanted(NamedTuple):
    """What one fit asks of the files."""

    names: list[Hashable] | None  # of the columns to read; None for all
    required: Sequence[Hashable]  # those that the user named
    spelled: Sequence[Hashable]  # names that the fit will ask for in this spelling
    keys: Sequence[Hashable]  # those that by= or lengths= names
    weights: Sequence[Hashable]  # and the one that sample_weight= does
    every_row: bool  # whether a row of empty cells keeps its place
    states: Callable[[Hashable, int], Sequence[Hashable] | None]  # as `Need.states`


class Unreadable(Data):
    """A column that is an error only if it is used: the fault may be that it was chosen at all."""

    def __init__(self, n_rows: int, error: DataError) -> None:
        self.shape, self.error = (n_rows,), error

    def box(self, index: Box) -> Unreadable:
        return Unreadable(np.broadcast_to(False, self.shape)[index].size, self.error)

    def array(self) -> ArrayData:
        raise self.error


class Files(ABC):
    """One fit's reading of some files."""

    takes: ClassVar[frozenset[str]]  # the options that the format has a use for

    def __init__(self, paths: list[Path], options: Options, wanted: Wanted) -> None:
        self.paths, self.options, self.wanted = paths, options, wanted
        self.first: list[Hashable] | None = None  # the columns that the first file gave

    @abstractmethod
    def read(self, path: Path) -> Iterator[Data]: ...

    def stretches(self) -> list[Stretch]:
        """All the rows, in parts that can be read side by side; none if the format has no index."""
        return []

    def chunks(self) -> Iterator[Data]:
        for path in self.paths:
            yield from self.read(path)

    # Columns

    def sought(self, path: Path) -> list[Hashable]:
        """The names that a file's own header should have."""
        names = self.first or self.wanted.names or self.wanted.spelled
        return [name for name in names if not places_of(name, list(self.folder_keys[path]))]

    def _first_choice(self, header: Sequence[Hashable], may_be_title: bool) -> list[Hashable]:
        """A name that only the model wants may be absent: it says so, or does without."""
        names, required = self.wanted.names, self.wanted.required
        every = [name for name in header if name is not None]
        if names is None:
            return every
        absent = [name for name in names if not places_of(name, header)]
        if absent and not may_be_title:
            return every + [name for name in absent if name in required]
        if absent == names:
            return absent
        return [name for name in names if name in required or name not in absent]

    def _as_spelled(self, name: Hashable, header: Sequence[Hashable]) -> Hashable:
        alike = [own for own in self.wanted.spelled if folded(own) == folded(name)]
        exact = any(own == name or own in header for own in alike)
        return name if exact or not alike else alike[0]

    def choose(
        self, path: Path, header: Sequence[Hashable], advice: str = ""
    ) -> dict[Hashable, int]:
        """The place of each stored column to read. A header has None for a column that is no data.

        `advice` is for a header that may be a title. A folder's key must be named to be read.
        """
        named, n_stored = self.wanted.names or self.wanted.spelled, len(header)
        keys = [
            key for key in self.folder_keys[path] if places_of(key, named) and key not in header
        ]
        header = [*header, *keys]
        every = [j for j, name in enumerate(header) if name is not None]
        shown = shortened([header[j] for j in every])
        if self.first and self.wanted.names is None and len(every) != len(self.first):
            raise DataError(f"{path} has the columns {shown}, unlike {self.paths[0]}")
        chosen = {}
        for name in self.first or self._first_choice(header, bool(advice)):
            places = places_of(name, header)
            if not places and str(name).isdecimal() and name in self.wanted.required:
                places = every[int(str(name)) :][:1]
            if len(places) != 1:
                found = len(places) or "no"
                raise DataError(
                    f"{path} has {found} columns named {name!r}. Its header is {shown}.{advice}"
                )
            chosen[self._as_spelled(name, header)] = places[0]
        self.first = self.first or list(chosen)
        return {name: place for name, place in chosen.items() if place < n_stored}

    @cached_property
    def _states(self) -> dict[Hashable, Sequence[Hashable] | None]:
        beside = *self.wanted.keys, *self.wanted.weights
        names = [name for name in self.first or () if name not in beside]
        return {name: self.wanted.states(name, place) for place, name in enumerate(names)}

    def states_of(self, name: Hashable) -> Sequence[Hashable] | None:
        """Those that the model declares for a column; None unless it reads it as labels."""
        return self._states.get(name)

    def is_label(self, name: Hashable) -> bool:
        return name in self.wanted.keys or self.states_of(name) is not None

    # The keys in the folders' names

    @cached_property
    def folder_keys(self) -> dict[Path, dict[str, str | None]]:
        named = self.wanted.names or self.wanted.spelled
        return {path: folder_keys(path) if named else {} for path in self.paths}

    def key_reader(self, name: str) -> Callable[[str], Hashable]:
        """Keys are whole numbers only if they are in every folder, so 007 stays as it is."""
        texts = {keys.get(name) or "0" for keys in self.folder_keys.values()}
        return int if all(re.fullmatch("0|-?[1-9][0-9]*", text) for text in texts) else str

    @cached_property
    def _key_readers(self) -> dict[str, Callable[[str], Hashable]]:
        names = {name for keys in self.folder_keys.values() for name in keys}
        return {name: self.key_reader(name) for name in names}

    def frame(self, path: Path, n_rows: int, stored: Mapping[Hashable, Data]) -> FrameData:
        """The chosen columns: those that were read, and the keys of the file's folders."""
        columns, keys = dict(stored), list(self.folder_keys[path].items())
        for name in set(self.first or ()) - set(stored):
            key, text = keys[places_of(name, [key for key, _ in keys])[0]]
            absent = text is None or text in (self.options.missing or ())
            labels = [] if text is None or absent else [self._key_readers[key](text)]
            codes = np.full(n_rows, 0 if labels else ABSENT, np.int8)
            columns[name] = CodedData(Encoded(narrowed(object_array(labels)), codes), None, name)
        return FrameData(self.first or (), [columns[name] for name in self.first or ()])
