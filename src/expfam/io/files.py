"""What the readers of data files share: the choice of columns by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from expfam.data.columns import Data
from expfam.data.streams import Stretch
from expfam.errors import DataError
from expfam.networks.variables import shortened

CHUNK_CELLS = 2**20
KEPT_CELLS = 2**21  # up to which the chunks stay in memory between the passes of one fit


def folded(name: Hashable) -> str:
    """numpy.savetxt puts "# " before its header."""
    return " ".join(str(name).removeprefix("# ").split()).casefold()


def places_of(name: Hashable, header: Sequence[Hashable]) -> list[int]:
    """Letter case and outer spaces count only where there is an exact match."""
    exact = [j for j, own in enumerate(header) if own == name]
    return exact or [j for j, own in enumerate(header) if folded(own) == folded(name)]


class Files(ABC):
    """One fit's reading of some files. `names` are the columns that it needs; None for all."""

    spelled: Sequence[Hashable] = ()  # names that the fit will ask for in this spelling
    required: Any = ()
    keeps_empty_rows = False

    def __init__(self, paths: list[Path], names: list[Hashable] | None, dialect: Any) -> None:
        self.paths, self.names, self.dialect = paths, names, dialect
        self.first: list[Hashable] | None = None  # the columns that the first file gave

    @abstractmethod
    def read(self, path: Path) -> Iterator[Data]: ...

    def stretches(self) -> list[Stretch]:
        """All the rows, in parts that can be read side by side; none if the format has no index."""
        return []

    def chunks(self) -> Iterator[Data]:
        for path in self.paths:
            yield from self.read(path)

    def _first_choice(self, header: Sequence[Hashable], may_be_title: bool) -> list[Hashable]:
        """A name that only the model wants may be absent: it says so, or does without."""
        every = [name for name in header if name is not None]
        if self.names is None:
            return every
        absent = [name for name in self.names if not places_of(name, header)]
        if absent and not may_be_title:
            return every + [name for name in absent if name in self.required]
        if absent == self.names:
            return absent
        return [name for name in self.names if name in self.required or name not in absent]

    def _as_spelled(self, name: Hashable, header: Sequence[Hashable]) -> Hashable:
        alike = [own for own in self.spelled if folded(own) == folded(name)]
        exact = any(own == name or own in header for own in alike)
        return name if exact or not alike else alike[0]

    def choose(
        self, path: Path, header: Sequence[Hashable], advice: str = ""
    ) -> dict[Hashable, int]:
        """The place of each column to read. A header has None for a column that is no data.

        `advice` is for a header that may be a title.
        """
        every = [name for name in header if name is not None]
        if self.first and self.names is None and len(every) != len(self.first):
            raise DataError(f"{path} has the columns {shortened(every)}, unlike {self.paths[0]}")
        chosen = {}
        for name in self.first or self._first_choice(header, bool(advice)):
            if len(places := places_of(name, header)) != 1:
                raise DataError(
                    f"{path} has {len(places) or 'no'} columns named {name!r}. "
                    f"Its header is {shortened(every)}.{advice}"
                )
            chosen[self._as_spelled(name, header)] = places[0]
        self.first = self.first or list(chosen)
        return chosen
