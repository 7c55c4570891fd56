"""What the readers of data files share: the choice of columns by name, and their folders' keys."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeAlias

import numpy as np

from expfam.data.columns import ArrayData, Box, CodedData, Data, FrameData
from expfam.data.labels import ABSENT, Encoded, narrowed, object_array, shortened
from expfam.data.row_spec import Undecided
from expfam.data.streams import Stretch
from expfam.errors import DataError
from expfam.io.column_names import Names, folded, places_of
from expfam.io.options import Options
from expfam.io.paths import folder_keys

CHUNK_CELLS = 2**20
KEPT_CELLS = 2**21  # up to which the chunks stay in memory between the passes of one fit

KeyReader: TypeAlias = Callable[[str], Hashable]  # from the text in a folder's name to a label


class Wanted(NamedTuple):
    """What one fit asks of the files."""

    names: list[Hashable] | None  # of the columns to read; None for all
    required: Names  # those that the user named
    spelled: Names  # names that the fit will ask for in this spelling
    keys: Names  # those that by= or lengths= names
    numbers: Names  # those that sample_weight=, upper= and entry= name
    events: Names  # the one that event= names, which may be text
    every_row: bool  # whether a row of empty cells keeps its place
    states: Callable[[Hashable, int], Sequence[Hashable] | None]  # as `Need.states`

    @property
    def mentioned(self) -> Names:
        """The names that the user or the model gave, even if all the columns are to be read."""
        return self.names or self.spelled


class Unreadable(Data):
    """A column that is an error only if it is used: the fault may be that it was chosen at all."""

    def __init__(self, n_rows: int, error: DataError) -> None:
        self.shape = (n_rows,)
        self.error = error

    def box(self, index: Box) -> Unreadable:
        return Unreadable(np.broadcast_to(False, self.shape)[index].size, self.error)

    def array(self) -> ArrayData:
        raise self.error


class Files(ABC):
    """One fit's reading of some files. Each format is a subclass, which supplies `read`."""

    option_names: ClassVar[frozenset[str]]  # the options that the format has a use for

    def __init__(self, paths: list[Path], options: Options, wanted: Wanted) -> None:
        self.paths = paths
        self.options = options
        self.wanted = wanted
        # The columns of every chunk. The first file settles them, and the others must match.
        self.names: list[Hashable] = []
        # The header's other names, where it lacks one that the model wants. They are not read, but
        # go with the chunks, so that the model's error can list all that there are.
        self._unread: list[Hashable] = []

    @abstractmethod
    def read(self, path: Path) -> Iterator[Data]:
        """The rows of one file, in chunks."""

    def stretches(self) -> list[Stretch]:
        """All the rows, in parts that can be read side by side; none if the format has no index."""
        return []

    def chunks(self) -> Iterator[Data]:
        """The rows of all the files, in order."""
        for path in self.paths:
            yield from self.read(path)

    # Columns

    def sought(self, path: Path) -> list[Hashable]:
        """The names that a file's own header should have."""
        keys = list(self.folder_keys[path])
        return [name for name in self.names or self.wanted.mentioned if not places_of(name, keys)]

    def choose(self, path: Path, header: Names, title_advice: str = "") -> dict[Hashable, int]:
        """The place of each stored column to read. A header has None for a column that is no data.

        `title_advice` is for a header that may be a title. A folder's key must be named to be read.
        """
        n_stored = len(header)
        keys = [
            key
            for key in self.folder_keys[path]
            if places_of(key, self.wanted.mentioned) and key not in header
        ]
        header = [*header, *keys]
        available = [name for name in header if name is not None]
        if self.names and self.wanted.names is None and len(available) != len(self.names):
            raise DataError(
                f"{path} has the columns {shortened(available)}, unlike {self.paths[0]}"
            )
        chosen = {}
        for name in self.names or self._first_choice(header, may_be_title=bool(title_advice)):
            places = places_of(name, header) or self._places_by_number(name, header)
            if len(places) != 1:
                raise DataError(
                    f"{path} has {len(places) or 'no'} columns named {name!r}. "
                    f"Its header is {shortened(available)}.{title_advice}"
                )
            chosen[self._as_spelled(name, header)] = places[0]
        if not self.names:
            self.names = list(chosen)
        return {name: place for name, place in chosen.items() if place < n_stored}

    def _first_choice(self, header: Names, may_be_title: bool) -> list[Hashable]:
        """The names to look for in the first file.

        A name that only the model wants may be absent: the model says so, or does without.
        """
        names, required = self.wanted.names, self.wanted.required
        available = [name for name in header if name is not None]
        if names is None:
            return available
        absent = [name for name in names if not places_of(name, header)]
        if absent and not may_be_title:
            return available + [name for name in absent if name in required]
        if absent == names:
            return absent
        others = [name for name in available if not places_of(name, names)]
        self._unread = list(dict.fromkeys(others)) if absent else []
        return [name for name in names if name in required or name not in absent]

    def _places_by_number(self, name: Hashable, header: Names) -> list[int]:
        """A number that the user gave, and that is no column's name, counts the columns from 0."""
        if not (str(name).isdecimal() and name in self.wanted.required):
            return []
        number = int(str(name))
        places = [place for place, stored in enumerate(header) if stored is not None]
        return places[number : number + 1]

    def _as_spelled(self, name: Hashable, header: Names) -> Hashable:
        """The spelling in which the fit will ask for a column."""
        alike = [spelling for spelling in self.wanted.spelled if folded(spelling) == folded(name)]
        if not alike or any(spelling == name or spelling in header for spelling in alike):
            return name
        return alike[0]

    @cached_property
    def _states(self) -> dict[Hashable, Sequence[Hashable] | None]:
        beside = *self.wanted.keys, *self.wanted.numbers, *self.wanted.events
        modelled = [name for name in self.names if name not in beside]
        return {name: self.wanted.states(name, place) for place, name in enumerate(modelled)}

    def states_of(self, name: Hashable) -> Sequence[Hashable] | None:
        """The states that the model declares for a column; None unless it reads it as labels."""
        if self.is_undecided(name):
            return () if self.holds_text(name) else None
        return self._states.get(name)

    def is_undecided(self, name: Hashable) -> bool:
        """Whether the model takes a column as numbers or as labels, whichever it holds."""
        return isinstance(self._states.get(name), Undecided)

    def holds_text(self, name: Hashable) -> bool:
        """Whether a column holds labels by its cells, in a format whose columns have no types."""
        return False

    def is_label(self, name: Hashable) -> bool:
        """Whether the fit reads a column as labels, and not as numbers."""
        return name in (*self.wanted.keys, *self.wanted.events) or self.states_of(name) is not None

    def frame(self, path: Path, n_rows: int, stored: Mapping[Hashable, Data]) -> FrameData:
        """The chosen columns: those that were read, and the keys of the file's folders."""
        columns = [
            stored[name] if name in stored else self._key_column(path, name, n_rows)
            for name in self.names
        ]
        for name in self._unread:
            unchosen = DataError(f"{path}: to read column {name!r}, list it in columns=")
            columns.append(Unreadable(n_rows, unchosen))
        return FrameData([*self.names, *self._unread], columns)

    # The keys in the folders' names

    @cached_property
    def folder_keys(self) -> dict[Path, dict[str, str | None]]:
        """For each file, the text of each key. None are looked for unless a column is named."""
        return {path: folder_keys(path) if self.wanted.mentioned else {} for path in self.paths}

    def key_reader(self, name: str) -> KeyReader:
        """Keys are whole numbers only if they are in every folder, so 007 stays as it is."""
        texts = {keys.get(name) or "0" for keys in self.folder_keys.values()}
        return int if all(re.fullmatch("0|-?[1-9][0-9]*", text) for text in texts) else str

    @cached_property
    def _key_readers(self) -> dict[str, KeyReader]:
        names = {name for keys in self.folder_keys.values() for name in keys}
        return {name: self.key_reader(name) for name in names}

    def _key_column(self, path: Path, name: Hashable, n_rows: int) -> CodedData:
        """A column that has the same label in every row of a file."""
        keys = list(self.folder_keys[path])
        key = keys[places_of(name, keys)[0]]
        text = self.folder_keys[path][key]
        if text is None or text in (self.options.missing or ()):
            labels, code = [], ABSENT
        else:
            labels, code = [self._key_readers[key](text)], 0
        codes = np.full(n_rows, code, np.int32)
        return CodedData(Encoded(narrowed(object_array(labels)), codes), None, name)
