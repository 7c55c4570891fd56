"""The record that says what one row of a model's data is."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from expfam._types import Bools, Floats
from expfam.data.blas import blas_for
from expfam.data.columns import Data, FrameData
from expfam.data.containers import as_data

NUMPY_CELLS = 2**17  # values in a block that NumPy works on, and so copies
COMPILED_CELLS = 2**20  # values in a block that kernels read where it lies


class Undecided(tuple[Hashable, ...]):
    """The states of a column that holds numbers or labels, whichever its cells show."""


NUMBERS_OR_LABELS = Undecided()


@dataclass(frozen=True, kw_only=True)
class RowSpec:
    """What a row is, and how rows are best read. It is all that the reader knows of a model.

    A model whose columns are matched in a way of their own has a subclass.
    """

    ndim: int = 0  # 0 for one value, and 1 for a vector of them
    width: int | None = None  # of a vector, where the model fixes it
    columns: tuple[Hashable, ...] | None = None  # the frame's columns that make up a vector
    target: Hashable = None  # the one column that is modelled, given the others
    has_labels: bool = False  # whether a value is a label, and not a number
    states: tuple[Hashable, ...] | None = None  # the labels that are allowed, where they are known
    measure: str = "density"  # likelihoods compare only under one measure
    atoms: tuple[float, ...] = ()  # the values that have a mass, beside a density
    period: float | None = None  # of a density that repeats along the line
    in_sequences: bool = False  # whether the order of the rows matters
    block_cells: int = NUMPY_CELLS
    in_place: bool = False  # whether kernels take a block with no copy

    @property
    def wanted(self) -> Sequence[Hashable] | None:
        """The only columns that need to be read; None for all."""
        return self.columns

    @property
    def shared_columns(self) -> Sequence[Hashable]:
        """Those that the model reads even if an option, such as `entry=`, names them too."""
        return () if self.target is None else self.columns or ()

    @property
    def of_ordered_value(self) -> RowSpec:
        """That of the value which `event=`, `upper=` and `entry=` tell of."""
        return self

    def has_mass_at(self, x: Floats) -> Bools:
        """Where the likelihood of a single number is a probability, and not a density."""
        return np.isin(x, self.atoms) | (self.measure == "mass")

    def read(self, data: Any) -> Data:
        """The user's array, list or frame as rows."""
        return as_data(data, tuples_are_labels=self.has_labels)

    def aligned(self, data: Data) -> Data:
        """A frame's columns, matched by name where the model knows them."""
        if not isinstance(data, FrameData):
            return data
        if self.columns is not None:
            return data.select(self.columns)
        return data.column(0) if self.ndim == 0 and data.shape[1] == 1 else data

    def as_batch_of_rows(self, data: Data) -> Data:
        """The data to fit, where a model can take one row alone."""
        return data

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        """A column's labels: () if the data are to show them, and None if it holds numbers."""
        return (self.states or ()) if self.has_labels else None

    def blas_limit(self) -> AbstractContextManager[None]:
        """The context for linear algebra on these rows."""
        # Kernels on single values use no matrices, and the limit would take a tenth of a small fit.
        if self.in_place and not self.ndim:
            return nullcontext()
        return blas_for(self.width)


def measure_with_atoms(atoms: Sequence[float]) -> str:
    """That of a density with masses beside it."""
    *others, last = map(str, atoms)
    return f"density with mass at {', '.join(others) + ' and ' if others else ''}{last}"


# The rows of the built-in families of single values.
NUMBER_ROWS = RowSpec(block_cells=COMPILED_CELLS, in_place=True)
COUNT_ROWS = RowSpec(measure="mass", block_cells=COMPILED_CELLS, in_place=True)
