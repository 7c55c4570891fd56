"""Finding a column in a file's header, where it may be spelled a little differently."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TypeAlias
from unicodedata import normalize

Names: TypeAlias = Sequence[Hashable]


def folded(name: Hashable) -> str:
    """A name without its letter case, its extra spaces, or the "#" that numpy.savetxt adds."""
    return " ".join(normalize("NFC", str(name)).removeprefix("#").split()).casefold()


def places_of(name: Hashable, header: Names) -> list[int]:
    """Where a header has this name: in this spelling if it does, or else in a like one."""
    if exact := [place for place, stored in enumerate(header) if stored == name]:
        return exact
    return [
        place
        for place, stored in enumerate(header)
        if stored is not None and folded(stored) == folded(name)
    ]


def has_names(row: Sequence[str], names: Names) -> bool:
    """Whether some names are sought, and a row of a text file has them all."""
    return bool(names) and all(isinstance(name, str) and places_of(name, row) for name in names)
