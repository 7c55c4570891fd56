"""Runs numbered pieces of work on threads, with results that do not depend on how many."""

import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from numbers import Integral
from typing import Protocol, TypeVar

import numpy as np

T = TypeVar("T")

FAN_IN = 8  # results merged at a time


@cache
def default_workers() -> int:
    """The number of cores that this process may use."""
    import joblib  # slow to import, and small input never asks

    return int(joblib.cpu_count())


def check_workers(workers: int | None) -> None:
    """Refuse a bad value of the user's workers=."""
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise ValueError(
            f"workers must be a whole number from 1, or None for every core, not {workers!r}"
        )


@cache
def _pool() -> ThreadPoolExecutor:
    # Threads start only as they are needed.
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix="expfam")


class Advance(Protocol):
    """Moves a progress bar on."""

    def __call__(self, steps: int = 1, /) -> object: ...


@contextmanager
def progress_bar(total: int | None, progress: bool | None, unit: str) -> Iterator[Advance]:
    """Yield a function to call after each step. By default only slow work on a terminal shows."""
    shown = progress
    if progress is None:
        shown = sys.stderr is not None and sys.stderr.isatty()
    if not shown:
        yield lambda steps=1: None
        return
    from tqdm.auto import tqdm

    with tqdm(
        total=total,
        unit=unit,
        unit_scale=unit == " rows",
        delay=0 if progress else 2,
        leave=bool(progress),
    ) as bar:
        yield bar.update


def run_all(
    count: int, work: Callable[[int], object], workers: int | None, progress: bool | None = False
) -> None:
    """Call work(0) ... work(count - 1), with NumPy's floating-point warnings off.

    The caller's thread takes its share, so Ctrl-C arrives between two pieces, and a busy pool
    can only slow a call down. Of several errors, that of the earliest piece is raised.
    """
    if count == 1 and not progress:
        with np.errstate(all="ignore"):
            work(0)
        return
    pieces = iter(range(count))
    lock, stop = threading.Lock(), threading.Event()
    errors: dict[int, Exception] = {}

    @np.errstate(all="ignore")
    def drain(advance: Advance) -> None:
        while not stop.is_set():
            with lock:
                piece = next(pieces, None)
            if piece is None:
                return
            try:
                work(piece)
            except Exception as error:
                errors[piece] = error
                stop.set()
            with lock:
                advance()

    n_helpers = min(count, workers or default_workers()) - 1 if count > 1 else 0
    helpers = []
    with progress_bar(count, progress, "block") as advance:
        try:
            for _ in range(n_helpers):
                helpers.append(_pool().submit(drain, advance))
            drain(advance)
        finally:
            stop.set()
            wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]


def reduce_all(
    count: int,
    work: Callable[[int], T],
    merge: Callable[[list[T]], T],
    workers: int | None,
    progress: bool | None = False,
) -> T:
    """Merge work(0) ... work(count - 1) along a tree whose shape depends on `count` alone.

    Whichever thread finishes the last child of a node merges it, so few results wait at a time.
    """
    if count == 1 and not progress:
        return work(0)
    # The finished children of each node, by the width of their level and the node's number.
    waiting: dict[tuple[int, int], dict[int, T]] = {}
    lock = threading.Lock()
    root: list[T] = []

    def climb(index: int) -> None:
        """Do one piece, and merge upwards for as long as it is the last of its siblings."""
        result, width = work(index), count
        while width > 1:
            parent = index // FAN_IN
            with lock:
                children = waiting.setdefault((width, parent), {})
                children[index] = result
                if len(children) < min(FAN_IN, width - parent * FAN_IN):
                    return
                del waiting[width, parent]
            if len(children) > 1:
                result = merge([children.pop(child) for child in sorted(children)])
            index, width = parent, -(-width // FAN_IN)
        root.append(result)

    run_all(count, climb, workers, progress)
    return root[0]


def merge_present(parts: Iterable[T | None], merge: Callable[[list[T]], T]) -> T | None:
    """Merge the parts that are not None. None if there are no others."""
    present = [part for part in parts if part is not None]
    return merge(present) if len(present) > 1 else next(iter(present), None)


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made on another thread while the one before is in use."""
    coming = _pool().submit(next, items, None)
    try:
        while (item := coming.result()) is not None:
            coming = _pool().submit(next, items, None)
            yield item
    finally:
        wait([coming])


def _forget_threads() -> None:
    """A forked child has none of its parent's threads, and may be given other cores."""
    _pool.cache_clear()
    default_workers.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
