"""The statistics of a Custom family, with a few of the data's values that show the shape of T."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from expfam._types import AxisIndex, Codes, Floats, Ints
from expfam.families.derived.custom.form import Form
from expfam.families.derived.custom.probing import unforeseen
from expfam.families.derived.custom.quadrature import first_grid
from expfam.summaries.base import Summary
from expfam.summaries.gaps import Gaps
from expfam.summaries.joint import Joint

ROWS_TRIED = 512  # of each block, against the grid
MAX_LANDMARKS = 64  # beside the extremes
# Where x, log h and T lie among the values that are kept of a row.
X, BASE, STATISTIC = 0, 1, slice(2, None)


class Landmarked(Joint):
    """`landmarks` has a column for each of some rows of the data: x, then log h, then T.

    They are the rows at which each of those is least and greatest, and some at which a grid would
    not have foreseen T. They tell of T and not of a group, so all the groups share them.
    """

    def __init__(self, parts: Sequence[Summary], tally: Floats, landmarks: Floats) -> None:
        super().__init__(parts, tally)
        self.landmarks = landmarks

    @classmethod
    def of(cls, joint: Joint, landmarks: Floats) -> Landmarked:
        """These statistics, with these landmarks."""
        return cls(joint.parts, joint.tally, landmarks)

    @classmethod
    def join(cls, parts: Sequence[Joint], max_memory: float) -> Landmarked:
        rows = np.hstack([landmarks_of(part) for part in parts])
        return cls.of(Joint.join(parts, max_memory), _thinned(rows, np.arange(rows.shape[1])))

    def pool(self, codes: Codes, n_groups: int) -> Landmarked:
        return self.of(super().pool(codes, n_groups), self.landmarks)

    def as_batch(self) -> Landmarked:
        return self.of(super().as_batch(), self.landmarks)

    def take(self, *index: AxisIndex) -> Landmarked:
        return self.of(super().take(*index), self.landmarks)


def landmarks_of(summary: Joint) -> Floats:
    """The landmarks of any statistics of a Custom. Those saved by expfam 0.1.0 have none."""
    if isinstance(summary, Landmarked):
        return summary.landmarks
    return np.empty((summary.part(1, Gaps).centre.shape[-1], 0))


@np.errstate(all="ignore")
def find_landmarks(form: Form, rows: Floats) -> Floats:
    """Those among `rows`, which are laid out alike, and hold only values in the support."""
    n_rows = rows.shape[1]
    tried = np.arange(0, n_rows, n_rows // ROWS_TRIED + 1)
    surprises = unforeseen(first_grid(form), rows[X, tried])
    return _thinned(rows, tried[np.isin(rows[X, tried], surprises)])


def _thinned(rows: Floats, candidates: Ints) -> Floats:
    """The extremes, and the candidates that lie furthest from their neighbours."""
    if not rows.shape[1]:
        return rows
    x, first = np.unique(rows[X, candidates], return_index=True)
    # Of a cluster, which may be a window, the first has a wide gap before it.
    gaps = np.diff(x, prepend=-np.inf)
    apart = candidates[first[np.argsort(-gaps, kind="stable")[:MAX_LANDMARKS]]]
    kept: Ints = np.concatenate([rows.argmin(axis=1), rows.argmax(axis=1), apart])
    _, distinct = np.unique(rows[X, kept], return_index=True)
    return rows[:, kept[distinct]]
