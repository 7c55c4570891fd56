"""An HMM's lengths and weights, matched to its sequences by the keys that label them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from expfam._types import Ints
from expfam.data.columns import ArrayData
from expfam.data.containers import as_data, is_chunked
from expfam.data.indexed import (
    BY_POSITION,
    Labelled,
    counts_from_zero,
    is_data_array,
    is_pandas,
    order_of,
    row_index,
    taken,
)
from expfam.data.sequences import runs_of
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


class Runs(NamedTuple):
    """The sequences of the data, in the order of the rows."""

    keys: pd.Index
    lengths: Ints


def lined_up_sequences(data: Any, lengths: Any, weights: Any) -> tuple[Any, Any]:
    """The lengths and the weights in the order of the rows, which groupby() need not keep."""
    weight_keys = row_index(weights)
    lengths, keys = _lined_up_lengths(data, lengths, needs_keys=weight_keys is not None)
    if weight_keys is not None:
        weights = _lined_up_weights(data, weights, weight_keys, keys)
    return lengths, weights


def _lined_up_lengths(data: Any, lengths: Any, needs_keys: bool) -> tuple[Any, pd.Index | None]:
    """What to use as lengths=, and the keys of the sequences in order, where they are known."""
    if isinstance(lengths, str):
        is_column = lengths in _columns_of(data)
        runs = _runs(data, [lengths]) if needs_keys or not is_column else None
        if runs is None:
            return lengths, None
        return (lengths if is_column else runs.lengths), runs.keys
    index = row_index(lengths)
    if index is None or not any(index.names):
        return lengths, index
    runs = _runs(data, index.names)
    if runs is None:
        _require_no_order(lengths, "lengths=", index.names)
        return lengths, index
    ordered = taken(lengths, order_of(index, runs.keys, "lengths=", "the data"))
    if not np.array_equal(ordered, runs.lengths):
        raise DataError(f"lengths= differs from the data's own count of {runs.keys.names}")
    # Given by its name, a column of keys is left out of what is fitted.
    is_column = runs.keys.name in _columns_of(data)
    return (runs.keys.name if is_column else runs.lengths), runs.keys


def _lined_up_weights(
    data: Any, weights: Labelled, index: pd.Index, keys: pd.Index | None
) -> Labelled:
    """Weights that have this index, in the order of the sequences' keys."""
    is_keyed = any(index.names)
    if keys is None:
        if not is_keyed:
            return weights
        runs = _runs(data, index.names)
        if runs is None:
            _require_no_order(weights, "sample_weight=", index.names)
            return weights
        keys = runs.keys
    if is_keyed or not counts_from_zero(index):
        return taken(weights, order_of(index, keys, "sample_weight=", "the sequences"))
    if set(keys) == set(index) and not counts_from_zero(keys):
        raise DataError(
            "The index of sample_weight= may be the sequences' keys, or may only count them. To "
            f"pair them by key, give the index its name. {BY_POSITION}."
        )
    return weights


def _columns_of(data: object) -> Sequence[Hashable]:
    if is_chunked(data) or is_data_array(data):
        return ()
    return as_data(data).names or ()


def _runs(data: Any, names: Sequence[Hashable]) -> Runs | None:
    """Each sequence's key and length, if the data have these columns, levels or coordinates."""
    keys = []
    for name in names:
        if name in _columns_of(data):
            labels, codes = as_data(data).column(_columns_of(data).index(name)).labels()
            keys.append(labels[codes])
        elif is_pandas(data) and name in data.index.names:
            keys.append(data.index.get_level_values(name))
        elif is_data_array(data) and name in data.coords:
            keys.append(data[name].to_numpy())
        else:
            return None
    import pandas  # it is in use, since something has labels

    index = pandas.MultiIndex.from_arrays(keys, names=names)
    index = index if len(names) > 1 else index.get_level_values(0)
    counts = runs_of(ArrayData(index.factorize()[0]))
    return Runs(index[np.cumsum(counts) - 1], counts)


def _require_no_order(values: Labelled, option: str, names: Sequence[Hashable]) -> None:
    """Values whose keys the data lack are safe only if they are all equal."""
    if len(np.unique(values)) > 1:
        raise DataError(
            f"{option} is labelled by {list(names)}, which the data lack, so its order cannot be "
            "checked. Keep that in the data, as a column or in the index. If it is in the order of "
            "the rows, pass .to_numpy()."
        )
