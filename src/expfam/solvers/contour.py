"""The greatest value of a function over the region in which a loss stays below a level.

The search walks along the edge of the region. It uses only the order of the function's values and
the direction of its slope, so a tail's chance that falls by many orders is as easy as a straight
line. The coordinates should be 0 at the least loss, and have a Hessian near the identity there.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from expfam._types import Floats

FAR_OFF = 300.0  # from where the region is taken to have no edge
MOST_STEPS, MOST_HALVINGS = 200, 20
LEAST_GAIN = 1e-10  # in the distance along the slope


class Region(NamedTuple):
    """Two functions of a point, and their gradients."""

    excess: Callable[[Floats], float]  # of the loss over the level; inf where there is none
    outwards: Callable[[Floats], Floats]
    value: Callable[[Floats], float]
    uphill: Callable[[Floats], Floats]


def _unit(vector: Floats) -> Floats:
    scaled = vector / np.abs(vector).max()  # a tiny slope would underflow when squared
    direction: Floats = scaled / np.linalg.norm(scaled)
    return direction


def _edge_between(region: Region, inside: Floats, outside: Floats) -> Floats:
    from scipy import optimize  # slow to import

    def excess(share: float) -> float:
        # Capped, since the root finder cannot take an infinite value.
        return min(region.excess(inside + share * (outside - inside)), 10.0)

    accuracy = 1e-11 / max(float(np.linalg.norm(outside - inside)), 1e-9)
    return inside + optimize.brentq(excess, 0, 1, xtol=accuracy) * (outside - inside)


def _onto_edge(region: Region, point: Floats, normal: Floats, reach: float) -> Floats | None:
    """Along the normal. A point that is inside and finds no edge within reach stays as it is."""
    excess = region.excess(point)
    sign = -1 if excess > 0 else 1
    distance = min(1.2 * abs(excess) / float(np.linalg.norm(normal)) + 1e-9, reach / 4)
    while distance <= reach:
        other = point + sign * distance * _unit(normal)
        if (region.excess(other) > 0) != (excess > 0):
            return _edge_between(region, *((other, point) if excess > 0 else (point, other)))
        distance *= 2.5
    return None if excess > 0 else point


def _across(region: Region, point: Floats, direction: Floats) -> Floats:
    """Through the region for as long as the function rises."""
    value, distance = region.value(point), max(1.0, float(np.linalg.norm(point)))
    for _ in range(2 * MOST_HALVINGS):
        trial = point + distance * direction
        if is_outside := region.excess(trial) > 0:
            if region.excess(point) >= 0:
                distance /= 4
                continue
            trial = _edge_between(region, point, trial)
        if not (found := region.value(trial)) > value:
            distance = -distance / 3 if not is_outside else float(np.linalg.norm(trial - point)) / 3
            continue
        point, value = trial, found
        if is_outside or np.abs(point).max() > FAR_OFF:
            break
        distance *= 1.5
    return point


def greatest_within(region: Region, size: int) -> float:
    """It is infinite where the function is still rising far off."""
    point, curvature = np.zeros(size), np.eye(size)
    first = before = value = region.value(point)
    last: tuple[Floats, Floats] | None = None  # the point before, and its misalignment
    for _ in range(MOST_STEPS):
        slope = region.uphill(point)
        if not (np.isfinite(slope).all() and slope.any() and np.isfinite(value)):
            break
        if np.abs(point).max() > FAR_OFF:
            halfway = region.value(point / 2)
            return np.inf if value - halfway > 1e-3 * (value - first) else value
        uphill, normal = _unit(slope), region.outwards(point)
        if region.excess(point) < -1e-6 or not uphill @ normal > 0:
            point, last = _across(region, point, uphill), None
        else:
            strength = float(np.linalg.norm(normal))
            misalignment = normal / strength - uphill
            if last is not None:
                curvature = _updated(
                    curvature, point - last[0], strength * (misalignment - last[1])
                )
            to_uphill, to_normal = np.linalg.solve(curvature, np.column_stack([uphill, normal])).T
            step = strength * (to_uphill - to_normal * (normal @ to_uphill) / (normal @ to_normal))
            if uphill @ step < LEAST_GAIN:
                break
            last, point = (point, misalignment), _along_edge(region, point, step, normal, value)
        before, value = value, region.value(point)
        if not value > before:
            break
    return max(value, before)


def _along_edge(
    region: Region, point: Floats, step: Floats, normal: Floats, value: float
) -> Floats:
    """A higher point of the edge, in the direction of a step along its tangent."""
    step = step * min(1, max(1.0, float(np.linalg.norm(point))) / 2 / float(np.linalg.norm(step)))
    for _ in range(MOST_HALVINGS):
        trial = _onto_edge(region, point + step, normal, 2 * float(np.linalg.norm(step)))
        if trial is not None and region.value(trial) > value:
            return trial
        step = step / 3
    return point


def _updated(curvature: Floats, step: Floats, change: Floats) -> Floats:
    """By BFGS, with Powell's damping, which keeps it positive definite."""
    expected = curvature @ step
    found, foreseen = step @ change, step @ expected
    if found < 0.2 * foreseen:
        change = expected + (change - expected) * 0.8 * foreseen / (foreseen - found)
    bent: Floats = (
        np.outer(change, change) / (step @ change) - np.outer(expected, expected) / foreseen
    )
    return curvature + bent
