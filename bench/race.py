"""What a benchmark is: our call beside a peer's, on the same data."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import joblib
import numpy as np
import pytest

CORES = joblib.cpu_count()
_POOL = ThreadPoolExecutor(CORES)


@dataclass
class Race:
    """`check` takes our answer and the peer's. The peer does `peer_work` times our work."""

    ours: Callable
    peer: Callable
    check: Callable
    data: tuple = ()
    peer_work: float = 1

    def read(self):
        """Every byte of the data once, on every core."""
        pieces = [piece for array in self.data for piece in np.array_split(array, CORES)]
        return list(_POOL.map(np.max, pieces))


@dataclass(eq=False)
class Row:
    build: Callable[[], Race]
    title: str
    peer: str
    seconds: dict = field(default_factory=dict)


ROWS = []
TABLES = {}  # of figures that are no race: each title has its header and its rows


def record(title, **cells):
    TABLES.setdefault(title, [[name.replace("_", " ") for name in cells]]).append(
        list(cells.values())
    )


def shown(seconds):
    if seconds is None:
        return ""
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.{3 if seconds < 999 else 5}g} {unit}"


def times(ratio):
    return f"{ratio:.{2 if ratio < 0.995 else 1 if ratio < 99.95 else 0}f}×"


@lru_cache(maxsize=1)
def _checked(row):
    race = row.build()
    race.check(race.ours(), race.peer())
    return race


def race(title, peer, read=False):
    """Turn a function that builds a Race into a test that times each of its sides."""

    def decorate(build):
        row = Row(build, title, peer)
        ROWS.append(row)

        @pytest.mark.parametrize("side", ["ours", "peer", "read"][: 2 + read])
        def test(benchmark, side):
            entry = _checked(row)
            benchmark.group = title
            benchmark(getattr(entry, side))
            scale = entry.peer_work if side == "peer" else 1
            row.seconds[side] = benchmark.stats.stats.min / scale

        return test

    return decorate


def random():
    return np.random.default_rng(0)


def shared():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return folder
