"""Keeps small linear algebra on one thread.

BLAS's threads wait for each other by spinning. Where other programs hold the cores, each call then
waits for a turn of the scheduler, and a 4 × 4 triangular solve takes milliseconds.
"""

from __future__ import annotations

import os
import threading
from contextlib import AbstractContextManager, ContextDecorator, nullcontext
from functools import cached_property
from typing import Protocol

LARGE = 500  # rows of a matrix, from which its factorisation is worth the threads


class Library(Protocol):
    """A BLAS library, as threadpoolctl controls it."""

    def get_num_threads(self) -> int: ...

    def set_num_threads(self, num_threads: int) -> None: ...


class SerialBlas(ContextDecorator):
    """Holds BLAS to one thread while any caller is inside, since its limit is process-wide."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0  # callers that are inside
        self.limits: list[tuple[Library, int]] = []  # to restore when the last one leaves

    @cached_property
    def libraries(self) -> list[Library]:
        """NumPy's and SciPy's, which importing this package has loaded."""
        from threadpoolctl import ThreadpoolController

        return list(ThreadpoolController().select(user_api="blas").lib_controllers)

    def __enter__(self) -> None:
        with self.lock:
            if self.users == 0:
                self.limits = [(library, library.get_num_threads()) for library in self.libraries]
                for library, _ in self.limits:
                    library.set_num_threads(1)
            self.users += 1

    def __exit__(self, *error: object) -> None:
        with self.lock:
            self.users -= 1
            if self.users == 0:
                for library, count in self.limits:
                    library.set_num_threads(count)

    def __reduce__(self) -> str:
        return "serial_blas"  # each process has its own

    def after_fork(self) -> None:
        """A forked child has none of its parent's callers."""
        self.lock, self.users = threading.Lock(), 0


serial_blas = SerialBlas()


def blas_for(order: int | None) -> AbstractContextManager[None]:
    """The context for work on matrices of this many rows."""
    return serial_blas if (order or 0) < LARGE else nullcontext()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.after_fork)
