"""The statistics of a Custom family, with a few of the data's values that show the shape of T."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from expfam.families.derived.custom.probing import unforeseen
from expfam.families.derived.custom.quadrature import Form, first_grid
from expfam.summaries.base import Summary
from expfam.summaries.joint import Joint

ROWS_TRIED = 512  # of each block, against the grid
MAX_LANDMARKS = 64  # beside the extremes


class Landmarked(Joint):
    """`landmarks` has a column for each of some rows of the data: x, then log h, then T.

    They are the rows at which each of those is least and greatest, and some at which a grid would
    not have foreseen T. They tell of T and not of a group, so all the groups share them.
    """

    def __init__(self, parts: Sequence[Summary], tally: np.ndarray, landmarks: np.ndarray) -> None:
        super().__init__(parts, tally)
        self.landmarks = landmarks

    @classmethod
    def of(cls, joint: Joint, landmarks: np.ndarray) -> Landmarked:
        return cls(joint.parts, joint.tally, landmarks)

    @classmethod
    def join(cls, parts: Sequence[Joint], max_memory: float) -> Landmarked:
        rows = np.hstack([landmarks_of(part) for part in parts])
        return cls.of(Joint.join(parts, max_memory), _thinned(rows, np.arange(rows.shape[1])))

    def pool(self, codes: np.ndarray, n_groups: int) -> Landmarked:
        return self.of(super().pool(codes, n_groups), self.landmarks)

    def as_batch(self) -> Landmarked:
        return self.of(super().as_batch(), self.landmarks)

    def take(self, *index: object) -> Landmarked:
        return self.of(super().take(*index), self.landmarks)


def landmarks_of(summary: Joint) -> np.ndarray:
    """Statistics that were saved by expfam 0.1.0 have none."""
    if isinstance(summary, Landmarked):
        return summary.landmarks
    return np.empty((summary.parts[1].centre.shape[-1], 0))


@np.errstate(all="ignore")
def find_landmarks(form: Form, rows: np.ndarray) -> np.ndarray:
    """`rows` is laid out as the landmarks are, and holds only values in the support."""
    n_rows = rows.shape[1]
    tried = np.arange(0, n_rows, n_rows // ROWS_TRIED + 1)
    surprises = unforeseen(first_grid(form, form.rule.default_focus()), rows[0, tried])
    return _thinned(rows, tried[np.isin(rows[0, tried], surprises)])


def _thinned(rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The extremes, and the candidates that lie furthest from their neighbours."""
    if not rows.shape[1]:
        return rows
    x, first = np.unique(rows[0, candidates], return_index=True)
    # Of a cluster, which may be a window, the first has a wide gap before it.
    gaps = np.diff(x, prepend=-np.inf)
    apart = candidates[first[np.argsort(-gaps, kind="stable")[:MAX_LANDMARKS]]]
    kept = np.concatenate([rows.argmin(axis=1), rows.argmax(axis=1), apart])
    return rows[:, kept[np.unique(rows[0, kept], return_index=True)[1]]]
