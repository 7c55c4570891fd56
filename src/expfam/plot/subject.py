"""What a picture is of: a fit, and a sample of its data."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.errors import DataError
from expfam.results.fit import Fit

BINNED = 200_000  # rows at most in a histogram
POINTS = 4000  # markers at most
DATA = "0.72"  # the colour of the data, beside the model's


def text(label: Any) -> str:
    """Between dollar signs, matplotlib would read a formula."""
    return str(label).replace("$", r"\$")


def name_ticks(axis: Any, names: Any, most: int = 40) -> None:
    if len(names) <= most:
        labels = [text(name) for name in names]
        crowded = axis.axis_name == "x" and len(labels) * max(map(len, labels)) > 50
        axis.set_ticks(range(len(labels)), labels, rotation=90 * crowded)


class Subject:
    def __init__(self, fit: Fit, data: Any, options: dict[str, Any]) -> None:
        self.fit, self.model, self.data, self.options = fit, fit.model, data, options

    @cached_property
    def reader(self) -> Reader:
        reader = self.model.open_rows(self.data, **self.options)
        reader.require_passes("A plot")
        if reader.keyed or reader.shape:
            raise ValueError("plot takes the rows of one group, and neither by= nor axis=")
        return reader

    def rows(self, most: int) -> Block:
        """All of them, or a sample; with weights, all of them positive."""
        block = self.reader.sample(most, np.random.default_rng(0))[0]
        if block is None or not (kept := block.counted(np.ones(block.n_rows, bool))).any():
            raise DataError("There are no rows to plot")
        weights = np.ones(block.n_rows) if block.weights is None else block.weights
        return block.holding(block.data.take(np.flatnonzero(kept))).weighing(weights[kept])

    @cached_property
    def numbers(self) -> tuple[np.ndarray, np.ndarray]:
        """The values of one column in order, and their weights, which sum to 1."""
        if self.data is None:
            return np.zeros(0), np.zeros(0)
        block: Any = self.rows(BINNED)
        x = self.model.unwound(block.data.floats())
        order = np.argsort(x)
        if not len(order := order[np.isfinite(x[order])]):
            raise DataError("There are no values to plot")
        return x[order], block.weights[order] / block.weights[order].sum()

    @property
    def names(self) -> list[str]:
        """Of the columns."""
        if self.model.row_spec.ndim:
            return [text(name) for name in self.model.column_names or ("column 0", "column 1")]
        head = None if self.data is None else self.reader.head
        return [text(getattr(head, "name", None) or "value")]
