"""Limits on memory and on counts, checked before anything is allocated."""

from numbers import Integral, Real

from expfam.errors import TooLargeError

MAX_MEMORY = 4 * 2**30  # bytes, where max_memory= is not given


def checked_limit(max_memory: float | None) -> float:
    """The user's max_memory=, or else the default."""
    if max_memory is None:
        return MAX_MEMORY
    if not isinstance(max_memory, Real) or not max_memory > 0:
        raise ValueError(f"max_memory must be a positive number of bytes, not {max_memory!r}")
    return max_memory


def in_units(size: float) -> str:
    """A number of bytes as text, such as "1.5 GiB"."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} PiB"


def require_memory(size: float, limit: float, work: str, alternatives: str) -> None:
    """Refuse work of `size` bytes above the limit, and say what to do instead."""
    if size > limit:
        raise TooLargeError(
            f"{work} would need {in_units(size)}, and the limit is {in_units(limit)}. "
            f"{alternatives}"
        )


def checked_count(count: object, name: str = "n") -> int:
    """The user's argument `name`, which must be a whole number from 0."""
    if not isinstance(count, Integral):
        raise TypeError(f"{name} must be a whole number, not {count!r}")
    if int(count) < 0:
        raise ValueError(f"{name} must be a count from 0, not {count}")
    return int(count)
