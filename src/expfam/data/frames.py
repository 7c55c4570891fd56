"""Results as a data frame, in whichever library is installed."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

BACKENDS = ("pandas", "polars", "pyarrow")

Columns = Sequence[tuple[str, Any]]


def make_frame(keys: Columns, figures: Columns, backend: str | None) -> Any:
    """A key whose name is taken, by a figure or another key, gains an underscore."""
    chosen: Any = backend or next((name for name in BACKENDS if find_spec(name)), None)
    if chosen is None:
        raise ImportError("to_frame() needs pandas, Polars or pyarrow: pip install pandas")
    if chosen not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}")
    named: dict[str, Any] = {}
    taken = {name for name, _ in figures}
    for position, (name, values) in enumerate([*keys, *figures]):
        while name in named or (position < len(keys) and name in taken):
            name += "_"
        is_objects = isinstance(values, np.ndarray) and values.dtype == object
        named[name] = values.tolist() if is_objects else values
    return nw.from_dict(named, backend=chosen).to_native()
