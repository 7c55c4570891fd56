"""The centre, the spread and the rounding of each column, which make a fit free of their units."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.core.components import leaves_of
from expfam.core.model import Model
from expfam.core.rows import Rows
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data, FrameData
from expfam.data.row_spec import NUMPY_CELLS
from expfam.data.support import REAL
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint

ROBUST = 30  # median distances from the middle, beyond which a deviation is set by outliers
OFF_STEP = 2e-3  # of a step, by which rounded values may miss it, as float32 does


class Scales(NamedTuple):
    """Each is 0 for a column of labels, and for one of which the rows say nothing."""

    centres: Floats
    deviations: Floats
    steps: Floats  # between the values that a rounded column can hold
    n_values: Floats  # how many distinct ones it has


def numeric_columns(component: Model, data: Data) -> list[int]:
    """The columns that hold numbers, and not labels."""
    spec = component.row_spec
    if spec.target is not None and isinstance(data, FrameData):
        has_labels = spec.states_in(spec.target, 0) is not None
        are_numbers = (
            not has_labels if name == spec.target else own.numeric
            for name, own in zip(data.names, data.columns, strict=True)
        )
        return [j for j, is_number in enumerate(are_numbers) if is_number]
    leaves, width = leaves_of(component), data.shape[1] if len(data.shape) > 1 else 1
    leaves = leaves if len(leaves) == width else [component] * width
    return [j for j, leaf in enumerate(leaves) if not leaf.row_spec.has_labels]


def column_of(data: Data, place: int) -> Data:
    """One column of some rows, which may be single values."""
    return data if len(data.shape) == 1 else data.column(place)


def numbers_in(data: Data, places: Sequence[int]) -> Floats:
    """A copy of these columns, with a row for each."""
    if isinstance(data, ArrayData) and data.numeric:
        return np.ascontiguousarray(
            data.map(lambda x: x.reshape(len(x), -1).T[list(places)]).floats()
        )
    columns = [column_of(data, j).floats() for j in places]
    return np.array(columns).reshape(len(places), data.shape[0])


def scales_in(block: Block, numeric: Sequence[int]) -> Scales:
    """Of the block's rows that have weight."""
    width = block.data.shape[1] if len(block.data.shape) > 1 else 1
    weights = block.row_weights()
    found, step = np.zeros((4, width)), NUMPY_CELLS // block.n_rows + 1
    for start in range(0, len(numeric), step):
        places = numeric[start : start + step]
        found[:, places] = _scales_of(numbers_in(block.data, places), weights)
    found[np.isnan(found)] = 0
    return Scales(*np.minimum(found, np.finfo(float).max))


def _scales_of(x: Floats, weights: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """Of each row of x, which is overwritten."""
    is_seen = np.isfinite(x) & (weights > 0)
    x[~is_seen] = np.nan
    ordered = np.sort(x, axis=1)  # with NaN last
    middles = ordered[np.arange(len(x)), is_seen.sum(axis=1) // 2]
    shifts, deviations = _moments(np.where(is_seen, x - middles[:, None], 0), weights * is_seen)
    gaps = ordered[:, 1:] - ordered[:, :-1]
    # A row of a table of frequencies stands for several that are equal.
    return middles + shifts, deviations, *_rounding(gaps, weights.max() >= 2)


def _moments(offsets: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation; or robust ones, where a few far values would set those."""
    distances = np.abs(offsets)
    reach = distances.max(axis=1)
    z, weights = offsets / reach[:, None], weights / weights.sum(axis=1, keepdims=True)
    shifts = (z * weights).sum(axis=1)
    shifts[np.isnan(shifts)] = 0
    deviations = reach * np.sqrt(((z - shifts[:, None]) ** 2 * weights).sum(axis=1))
    # The median is slow, and matters only if half the distances are this small.
    n_near = ((distances > 0) & (ROBUST * distances < deviations[:, None])).sum(axis=1)
    for j in np.flatnonzero(2 * n_near > np.count_nonzero(distances, axis=1)):
        shifts[j], deviations[j] = 0, ROBUST * np.median(distances[j, distances[j] > 0])
    return reach * shifts, deviations


def _rounding(gaps: Floats, has_repeats: bool) -> tuple[Floats, Floats]:
    """The step and the count of values. Rounding shows in ties, and in gaps of whole steps."""
    is_gap = gaps > 0
    steps = np.min(gaps, axis=1, where=is_gap, initial=np.inf)
    multiples = np.where(is_gap, gaps / steps[:, None], 0)
    # The error of a step is multiplied with it.
    is_whole = np.abs(multiples - multiples.round()) <= OFF_STEP * multiples
    is_rounded = ((gaps == 0).any(axis=1) | has_repeats) & is_whole.all(axis=1) & (steps < np.inf)
    return np.where(is_rounded, steps, 0), is_gap.sum(axis=1) + 1.0


def completed(scales: Scales, numeric: Sequence[int], rows: Rows) -> Scales:
    """A sample's scales, with what it cannot tell measured on all the rows."""
    centres, deviations = scales.centres.copy(), scales.deviations.copy()
    unknown = [j for j in numeric if not deviations[j]]

    def of_block(block: Block) -> Part:
        columns = (block.holding(column_of(block.data, j)) for j in unknown)
        return Part(Joint([Gaps.of(Gap.SQUARE, column, REAL) for column in columns]))

    if unknown:
        part = rows.reduce(of_block, quiet=True)
        assert part is not None and isinstance(part.summary, Joint)
        measured = part.summary.take(0)
        for place, j in enumerate(unknown):
            column = measured.part(place, Gaps)
            centres[j], deviations[j] = np.nan_to_num([column.centre, column.gap])
    return scales._replace(centres=centres, deviations=deviations)
