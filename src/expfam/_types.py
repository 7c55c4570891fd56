"""The names that annotations use for arrays, and for what users pass in.

A NumPy scalar counts as an array with no axes, so that one formula serves a model and a batch.
"""

import typing
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from typing_extensions import TypeVar as TypeVar
else:

    def TypeVar(name: str, *, default: object = None, **limits: object) -> typing.TypeVar:
        """Only a type checker needs the `default`, which Python takes from 3.13."""
        return typing.TypeVar(name, **limits)


Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.intp]  # counts, and places in other arrays
Codes: TypeAlias = NDArray[np.int32]  # the numbers of labels or of groups, as kernels take them
Records: TypeAlias = NDArray[np.void]  # with the fields of one of the kernels' structs
Strings: TypeAlias = NDArray[np.str_]
# An array whose type the user's data decide: labels, keys, or numbers of any width.
Array: TypeAlias = np.ndarray
Shape: TypeAlias = tuple[int, ...]
# What selects along one axis, and along several.
AxisIndex: TypeAlias = int | np.integer | slice | NDArray[np.integer] | Bools | None
Index: TypeAlias = AxisIndex | tuple[AxisIndex, ...]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
Values: TypeAlias = dict[str, Floats]  # parameters by name
