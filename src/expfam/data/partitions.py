"""Dask arrays and frames, cut into partitions of whole rows, and the tasks that work on those."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Mapping, Set
from copy import deepcopy
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, TypeAlias, TypeVar
from uuid import uuid4

import numpy as np

from expfam.data.containers import is_dask
from expfam.data.indexed import MOST_KEYS
from expfam.data.threads import FAN_IN, merge_present
from expfam.errors import DataError

if TYPE_CHECKING:
    import dask.array as da
    import dask.dataframe as dd
    from dask.delayed import Delayed

T = TypeVar("T")
Collection: TypeAlias = "da.Array | dd.Series | dd.DataFrame"

# The tasks of sort_values, set_index, merge and shuffle, which order rows anew in each computation.
SHUFFLE = re.compile(r"(disk|task|simple|p2p)shuffle|shuffle-(partition|transfer)|hash-?join")
UNLIKE = "by= and sample_weight= must have the same rows and partitions as the data"
SHUFFLED = (
    "Dask orders the rows of a sort, a merge or a shuffle anew in each computation, so by= and "
    "sample_weight= cannot be paired with them by position. Pass columns of the same Dask frame, "
    "or persist() the frame first."
)


class Pieces:
    """The partitions of the data, and the matching ones of the options that are in Dask too."""

    def __init__(self, collection: Collection, options: Mapping[str, list[Collection]]) -> None:
        collection = _cut_by_rows(collection)
        self.data, *others = _side_by_side([collection, *chain(*options.values())])
        remaining = iter(others)
        self._options = {
            option: list(islice(remaining, len(columns))) for option, columns in options.items()
        }
        self.sizes: tuple[int, ...] | None = None  # the rows in each partition, if Dask knows them
        if _is_array(collection) and not np.isnan(collection.chunks[0]).any():
            self.sizes = collection.chunks[0]

    def options_of(self, number: int) -> dict[str, Delayed | list[Delayed]]:
        """One partition of each option: of its one column, or of each of several."""
        return {
            option: columns[0][number] if len(columns) == 1 else [own[number] for own in columns]
            for option, columns in self._options.items()
        }

    def require_fixed_order(self) -> None:
        """Refuse rows that cannot be paired by position with anything in memory."""
        if _count_shuffles(self.data):
            raise DataError(SHUFFLED)


def dask_columns(value: object) -> list[Collection]:
    """The Dask collection that an option is, or those that it lists. Empty for any other value."""
    if not isinstance(value, list | tuple):
        return [value] if is_dask(value) else []
    return list(value) if len(value) <= MOST_KEYS and all(map(is_dask, value)) else []


def only_columns(collection: Collection, wanted: Set[Hashable]) -> Collection:
    """A frame that has all these columns, less its others, which Dask then need not read."""
    if hasattr(collection, "columns") and wanted <= set(collection.columns):
        return collection[[name for name in collection.columns if name in wanted]]
    return collection


def task(name: str, function: Callable[..., object], *args: object, **kwargs: object) -> Delayed:
    """A call for Dask to make, under a key of its own, so that Dask need not hash the arguments."""
    import dask

    key = f"expfam-{name}-{uuid4().hex}"
    return dask.delayed(function, pure=False)(*args, dask_key_name=key, **kwargs)


def compute_merged(tasks: list[Delayed], merge: Callable[[list[T]], T]) -> T | None:
    """Run the tasks, and merge those of their results that are not None along a tree."""
    join = partial(_merge_on_worker, merge)
    while len(tasks) > 1:
        tasks = [task("merge", join, *tasks[i : i + FAN_IN]) for i in range(0, len(tasks), FAN_IN)]
    # Arrays that come from another process may not be aligned, as the kernels need them to be.
    result: T | None = deepcopy(tasks[0].compute())
    return result


def _merge_on_worker(merge: Callable[[list[T]], T], *parts: T | None) -> T | None:
    with np.errstate(all="ignore"):
        return merge_present(parts, merge)


def _is_array(collection: Collection) -> bool:
    # Asked of the type, since a frame's columns are attributes of the frame.
    return hasattr(type(collection), "numblocks")


def _cut_by_rows(collection: Collection) -> Collection:
    """An array must be cut along its first axis alone, as a frame is."""
    if not _is_array(collection) or np.prod(collection.numblocks[1:]) == 1:
        return collection
    uncut = dict.fromkeys(range(1, collection.ndim), -1)
    return collection.rechunk(uncut if np.isnan(collection.shape[0]) else {0: "auto", **uncut})


def _pieces(collection: Collection) -> list[Delayed]:
    pieces = collection.to_delayed()
    return pieces if isinstance(pieces, list) else list(pieces.reshape(-1))


def _count_shuffles(pieces: list[Delayed]) -> int:
    names = {str(key[0] if isinstance(key, tuple) else key) for key in pieces[0].dask}
    return sum(bool(SHUFFLE.search(name)) for name in names)


def _as_tuple(*partitions: T) -> tuple[T, ...]:
    return partitions


def _in_one_computation(frames: list[Collection]) -> list[list[Delayed]]:
    """The pieces of each frame. Optimised apart, each would have a shuffle of its own."""
    from dask.dataframe import map_partitions

    if len({frame.npartitions for frame in frames}) > 1:
        raise DataError(UNLIKE)
    zipped = map_partitions(
        _as_tuple, *frames, meta=(None, object), enforce_metadata=False, align_dataframes=False
    )
    together = _pieces(zipped)
    shuffles = _count_shuffles(together)
    if shuffles and shuffles > max(_count_shuffles(_pieces(frame)) for frame in frames):
        raise DataError(SHUFFLED)
    return [[piece[j] for piece in together] for j in range(len(frames))]


def _side_by_side(collections: list[Collection]) -> list[list[Delayed]]:
    """The pieces of the data, which come first, and the matching pieces of the others."""
    data, *others = collections
    if others and not any(map(_is_array, collections)):
        return _in_one_computation(collections)
    pieces = [_pieces(data)]
    for other in others:
        if _is_array(other) and _is_array(data) and other.shape[0] == data.shape[0]:
            uncut = [-1] * (other.ndim - 1)
            other = other.rechunk((data.chunks[0], *uncut))
        pieces.append(_pieces(other))
    if len(set(map(len, pieces))) > 1:
        raise DataError(UNLIKE)
    if others and any(map(_count_shuffles, pieces)):
        raise DataError(SHUFFLED)
    return pieces
