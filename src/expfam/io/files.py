"""What the readers of data files share: the choice of columns by name."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

from expfam.data.columns import Data
from expfam.errors import DataError
from expfam.networks.variables import shortened

CHUNK_CELLS = 2**21


def folded(name: Hashable) -> str:
    return " ".join(str(name).split()).casefold()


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

    def chunks(self) -> Iterator[Data]:
        for path in self.paths:
            yield from self.read(path)

    def choose(
        self, path: Path, header: Sequence[Hashable], advice: str = ""
    ) -> dict[Hashable, int]:
        """The place of each column to read. A header has None for a column that is no data."""
        every = [name for name in header if name is not None]
        spelling = {folded(name): name for name in self.spelled}
        absent = [name for name in self.names or () if not places_of(name, header)]
        names = self.first or self.names
        if self.first is None and (names is None or (absent and not advice)):
            # The model itself says what it lacks, or can do without.
            names = [*every, *(name for name in absent if name in self.required)]
        elif self.names is None and len(every) != len(names or ()):
            raise DataError(f"{path} has the columns {shortened(every)}, unlike {self.paths[0]}")
        elif self.first is None and len(absent) < len(self.names or ()):
            names = [name for name in names or () if name in self.required or name not in absent]
        chosen = {}
        for name in names or ():
            if len(places := places_of(name, header)) != 1:
                raise DataError(
                    f"{path} has {len(places) or 'no'} columns named {name!r}. "
                    f"Its header is {shortened(every)}.{advice}"
                )
            exact = name in self.spelled or any(
                own in header for own in self.spelled if folded(own) == folded(name)
            )
            chosen[name if exact else spelling.get(folded(name), name)] = places[0]
        self.first = self.first or list(chosen)
        return chosen
