"""What the labels of a pandas object say, where it is given as a parameter."""

import sys
from collections.abc import Hashable
from typing import Any


def axis_labels(value: Any) -> list[tuple[Hashable, ...] | None]:
    """For each axis of a pandas series or frame, its labels; None where they only count from 0."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(value, pandas.Series | pandas.DataFrame):
        return []
    labels = [tuple(axis.tolist()) for axis in value.axes]
    return [None if axis == tuple(range(len(axis))) else axis for axis in labels]
