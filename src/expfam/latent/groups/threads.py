"""Work on each group, across threads, with each of its warnings given once."""

from __future__ import annotations

import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from math import prod
from typing import TypeVar

from expfam.data.threads import run_all
from expfam.errors import ConvergenceWarning, warn
from expfam.latent.groups.rows import GroupRows

FEW_CELLS = 2500  # in a group whose work is mostly Python, for which threads would only contend

T = TypeVar("T")


def each_group(rows: GroupRows, work: Callable[[int], T]) -> list[T]:
    """work(number) of every group, in their order."""
    results: dict[int, T] = {}

    def keep(number: int) -> None:
        with rows.named_in_errors(number):
            results[number] = work(number)

    are_small = prod(rows.data.shape) < FEW_CELLS * len(rows)
    run_all(len(rows), keep, rows.workers or (1 if are_small else None), rows.progress)
    return [results[number] for number in range(len(rows))]


@cache
def _recording() -> threading.RLock:
    """Python's filters belong to the process, and two threads that swap them would lose them."""
    return threading.RLock()


@contextmanager
def warning_once() -> Iterator[None]:
    """Hold back the warnings of every thread, and then give each distinct one from the caller's."""
    with _recording(), warnings.catch_warnings(record=True, action="always") as caught:
        yield
    counts = Counter((str(each.message), each.category) for each in caught)
    # Sorted, since the threads finish in any order.
    for message, category in sorted(counts, key=lambda pair: pair[0]):
        count = counts[message, category]
        where = f"In {count} {'group' if count == 1 else 'groups'}, "
        warn(where + message if category is ConvergenceWarning else message, category)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_recording.cache_clear)
