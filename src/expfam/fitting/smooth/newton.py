"""Newton's method for many groups at once, with one pass over the data for each trial step."""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from expfam._types import Bools, Codes, Floats, Strings

GO_ON = ""  # the verdict on a point from which there is more to gain
IMPOSSIBLE = "bad_data"  # the status of a group whose data are impossible at its start


class Finding(NamedTuple):
    """What one pass says of each group's trial point. Only `accepted` matters where it is False."""

    accepted: Bools  # whether the point is no worse than the one before it
    step: Floats  # Newton's step from it, with shape (groups, coordinates)
    verdict: Strings  # GO_ON, or the status with which the group ends there


class Surface(Protocol):
    """The log-likelihoods of a batch of groups. It remembers each group's last accepted point."""

    shrink: float  # what a step that is refused is multiplied by
    max_refusals: int  # in a row, after which a group has stalled

    def moved(self, point: Floats, step: Floats) -> Floats:
        """The points that these steps lead to."""

    def examine(self, trial: Floats, step: Floats, active: Bools) -> Finding:
        """One pass over the active groups. `step` led to the trial, and is 0 at the start."""


class Summit(NamedTuple):
    """Where each group's climb ended."""

    point: Floats
    steps: Codes
    status: Strings  # a verdict of the surface, IMPOSSIBLE, "stalled" or "max_iter"


def climb(surface: Surface, start: Floats, active: Bools, max_iter: int) -> Summit:
    """Step uphill from `start`, of shape (groups, coordinates), until each active group has ended.

    A step that makes the data less likely, or impossible, is shortened and tried again. Groups do
    not wait for each other: in one pass, some try a new step and others a shorter one.
    """
    point, step = start, np.zeros_like(start)
    steps, refusals = np.zeros((2, len(start)), np.int32)
    finding = surface.examine(start, step, active)
    accepted = active & finding.accepted
    status = np.full(len(start), IMPOSSIBLE, "U9")
    active = accepted
    while True:
        ended = accepted & (finding.verdict != GO_ON)
        exhausted = accepted & ~ended & (steps >= max_iter)
        stalled = active & (refusals >= surface.max_refusals)
        status[ended] = finding.verdict[ended]
        status[exhausted], status[stalled] = "max_iter", "stalled"
        active = active & ~(ended | exhausted | stalled)
        if not active.any():
            return Summit(point, steps, status)

        step = np.where(accepted[:, None], finding.step, surface.shrink * step)
        step = np.where(active[:, None], step, 0)
        trial = surface.moved(point, step)
        finding = surface.examine(trial, step, active)
        accepted = active & finding.accepted
        point = np.where(accepted[:, None], trial, point)
        steps = steps + accepted
        refusals = np.where(accepted, 0, refusals + 1)
