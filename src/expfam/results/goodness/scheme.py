"""How some rows were observed, so that samples of a model can be observed in the same way."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from expfam._types import Floats
from expfam.core.protocols import Ordered
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data
from expfam.data.partly_known import Ends, PartlyKnown

# Of the exact values in a sample. By then a statistic's distribution no longer changes with more.
MOST_SIMULATED = 10_000


class Scheme(ABC):
    """Its samples are `Ends` with a row of each array for each sample."""

    names: tuple[str, ...]  # of its statistics
    cells: int  # in one sample

    @abstractmethod
    def observed(self) -> tuple[Floats, Floats]:
        """The statistics of the data: as they are reported, and as they compare with samples'."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, count: int) -> tuple[Ends, Floats | None]:
        """Samples of the fitted model, with any weights."""

    @abstractmethod
    def statistics(self, members: Ordered, samples: Ends, weights: Floats | None) -> Floats:
        """With a column for each sample. The batch of `members` has the shape (samples, 1)."""


def as_block(samples: Ends, weights: Floats | None) -> Block:
    """The samples as equal runs of rows."""
    shape = samples.low.shape

    def flat(values: Floats) -> ArrayData:
        return ArrayData(np.broadcast_to(values, shape).reshape(-1))

    options = {} if samples.high is samples.low else {"upper": flat(samples.high)}
    if samples.entry is not None:
        options["entry"] = flat(samples.entry)
    data: Data = PartlyKnown(flat(samples.low), options) if options else flat(samples.low)
    return Block.of_groups(data, None if weights is None else weights.reshape(-1), shape[0])


def log_above(members: Ordered, x: Floats, entry: Floats) -> Floats:
    """The log of the chance of more than x, given the entry."""
    seen = members.log_tail_rows(ArrayData(entry), upper=True)
    return np.minimum(members.log_tail_rows(ArrayData(x), upper=True) - seen, 0)


def draws_above(
    model: Ordered, entry: Floats | None, rng: np.random.Generator, shape: tuple[int, int]
) -> Floats:
    """Values of the model, each above the entry of its column."""
    if entry is None:
        return np.asarray(model.draw(rng, shape), np.float64)
    return quantiles_above(model, entry, 1 - rng.random(shape))


def quantiles_above(model: Ordered, entry: Floats, chances: Floats) -> Floats:
    """The values that are exceeded with these chances, given the entry of their column."""
    seen = model.tail_rows(ArrayData(entry), upper=True)
    x = model.quantile_rows(ArrayData(seen * chances), upper=True)
    least = np.floor(entry) + 1 if model.limits.whole else np.nextafter(entry, np.inf)
    inside: Floats = np.clip(x, np.maximum(least, model.limits.low), model.limits.high)
    return inside
