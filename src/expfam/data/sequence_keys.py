"""An HMM's lengths and weights, matched to its sequences by the keys that label them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from expfam.data.columns import ArrayData, as_data, is_chunked
from expfam.data.indexed import (
    BY_POSITION,
    counts_from_zero,
    is_data_array,
    is_pandas,
    order_of,
    row_labels,
    taken,
)
from expfam.data.sequences import runs_of
from expfam.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def lined_up_sequences(data: Any, lengths: Any, weights: Any) -> tuple[Any, Any]:
    """The lengths and the weights in the order of the rows, which groupby() need not keep."""
    of_lengths, of_weights = _index_of(lengths), _index_of(weights)
    sequences = of_lengths  # their labels, in the order of the rows
    if isinstance(lengths, str):
        is_stored = lengths in _columns_of(data)
        if (of_weights is not None or not is_stored) and (found := _runs(data, [lengths])):
            sequences, lengths = found[0], lengths if is_stored else found[1]
    elif of_lengths is not None and any(of_lengths.names):
        if found := _runs(data, of_lengths.names):
            sequences, counts = found
            ordered = taken(lengths, order_of(of_lengths, sequences, "lengths=", "the data"))
            if not np.array_equal(ordered, counts):
                raise DataError(f"lengths= differs from the data's own count of {sequences.names}")
            # By name, a column of keys is left out of what is fitted.
            lengths = sequences.name if sequences.name in _columns_of(data) else counts
        else:
            _require_no_order(lengths, "lengths=", of_lengths.names)
    if of_weights is None:
        return lengths, weights
    is_keyed = any(of_weights.names)
    if sequences is None and is_keyed and (found := _runs(data, of_weights.names)):
        sequences = found[0]
    if sequences is None:
        if is_keyed:
            _require_no_order(weights, "sample_weight=", of_weights.names)
    elif is_keyed or not counts_from_zero(of_weights):
        weights = taken(weights, order_of(of_weights, sequences, "sample_weight=", "the sequences"))
    elif set(sequences) == set(of_weights) and not counts_from_zero(sequences):
        raise DataError(
            "The index of sample_weight= may be the sequences' keys, or may only count them. To "
            f"pair them by key, give the index its name. {BY_POSITION}."
        )
    return lengths, weights


def _index_of(value: Any) -> pd.Index | None:
    labels = row_labels(value)
    return None if labels is None else labels.index


def _columns_of(data: Any) -> Sequence[Hashable]:
    return () if is_chunked(data) or is_data_array(data) else as_data(data).names or ()


def _runs(data: Any, names: Sequence[Hashable]) -> tuple[pd.Index, np.ndarray] | None:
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
    return index[np.cumsum(counts) - 1], counts


def _require_no_order(values: Any, option: str, names: Sequence[Hashable]) -> None:
    if len(np.unique(values)) > 1:
        raise DataError(
            f"{option} is labelled by {list(names)}, which the data lack, so its order cannot be "
            "checked. Keep that in the data, as a column or in the index. If it is in the order of "
            "the rows, pass .to_numpy()."
        )
