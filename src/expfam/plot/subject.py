"""What a picture is of, a fit and a sample of its data; and the style that all pictures share."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.core.model import Model
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.errors import DataError
from expfam.families.univariate import Univariate
from expfam.results.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axis import XAxis, YAxis

MAX_BINNED = 200_000  # rows in a histogram
MAX_POINTS = 4000  # markers
MAX_NAMED = 10  # components in a legend
DATA_COLOUR = "0.72"


def component_colour(number: int) -> str:
    """One of matplotlib's cycle of ten."""
    return f"C{number % 10}"


def text(label: object) -> str:
    """A label as it is spelled. Between dollar signs, matplotlib would read a formula."""
    return str(label).replace("$", r"\$")


def name_ticks(axis: XAxis | YAxis, names: Sequence[object], most: int = 40) -> None:
    """Put the names at 0, 1, 2 and so on, unless there are too many to read."""
    if len(names) <= most:
        labels = [text(name) for name in names]
        crowded = axis is axis.axes.xaxis and len(labels) * max(map(len, labels)) > 50
        axis.set_ticks(range(len(labels)), labels, rotation=90 if crowded else 0)


class Empirical(NamedTuple):
    """The distribution of one column of numbers. It is empty where no data were given."""

    values: Floats  # in order
    shares: Floats  # of the total weight

    def share_of(self, value: float | Floats) -> float:
        """That of the rows with exactly this value."""
        return float(self.shares[self.values == value].sum())


class Subject:
    """A fit, with the data and the options on reading them that the user gave."""

    def __init__(self, fit: Fit, data: Any, options: Mapping[str, Any]) -> None:
        self.fit = fit
        self.model: Model = fit.model
        self.data = data
        self.options = options

    @cached_property
    def reader(self) -> Reader:
        """All of the data."""
        reader = self.model.open_rows(self.data, **self.options)
        reader.require_passes("A plot")
        if reader.keyed or reader.shape:
            raise ValueError("plot takes the rows of one group, and neither by= nor axis=")
        return reader

    def rows(self, most: int) -> Block:
        """All of them, or a sample; with weights, all of them positive."""
        block, _ = self.reader.sample(most, np.random.default_rng(0))
        if block is None or not (kept := block.counted(np.ones(block.n_rows, bool))).any():
            raise DataError("There are no rows to plot")
        weights = np.ones(block.n_rows) if block.weights is None else block.weights
        return block.holding(block.data.take(np.flatnonzero(kept))).weighing(weights[kept])

    @cached_property
    def empirical(self) -> Empirical:
        """The data of a model of single numbers."""
        if self.data is None:
            return Empirical(np.zeros(0), np.zeros(0))
        block = self.rows(MAX_BINNED)
        assert isinstance(self.model, Univariate) and block.weights is not None
        values = self.model.unwound(block.data.floats())
        order = np.argsort(values)
        order = order[np.isfinite(values[order])]
        if not len(order):
            raise DataError("There are no values to plot")
        weights = block.weights[order]
        return Empirical(values[order], weights / weights.sum())

    @property
    def column_titles(self) -> list[str]:
        """What to write along an axis that shows a column."""
        if self.model.row_spec.ndim:
            return [text(name) for name in self.model.column_names or ("column 0", "column 1")]
        head = None if self.data is None else self.reader.head
        name = None if head is None else head.name
        return [text(name or "value")]
