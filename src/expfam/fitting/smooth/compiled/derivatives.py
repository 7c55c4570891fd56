"""The kernels' sums as `Derivatives`, in the coordinates of a family's own parameters."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from expfam._build import kernels
from expfam._types import Floats, Records, Values
from expfam.core.forms import Form
from expfam.core.protocols import Smooth
from expfam.data.block import Block
from expfam.fitting.smooth.compiled.runs import Runs
from expfam.fitting.smooth.local import without_negligible_rows
from expfam.fitting.smooth.passes import Piece
from expfam.summaries.derivatives import Derivatives
from expfam.summaries.extremes import Extremes

PAIRS = np.array([[0, 1, 3], [1, 2, 4], [3, 4, 5]])  # where the sums hold each pair of axes


def as_derivatives(
    form: Form, values: Values, points: Floats, sums: Records, tally: Floats
) -> Derivatives:
    """Of a flat batch. `values` has every parameter in order, as it is at the points."""
    roles = [form.roles[name] for name in values]
    at, first, second = np.empty((3, len(points), len(roles)))
    for j, (role, value) in enumerate(zip(roles, values.values(), strict=True)):
        at[:, j], (first[:, j], second[:, j]) = value, role.slopes(points)
    axes = [role.axis for role in roles]
    pairs, slope = PAIRS[axes][:, axes], sums["slope"][:, axes]
    left, right = first[:, :, None], first[:, None, :]
    hessian = left * sums["bend"][:, pairs] * right
    hessian.reshape(len(points), -1)[:, :: len(roles) + 1] += slope * second
    outer = left * sums["outer"][:, pairs] * right
    return Derivatives(tally, at, sums["value"].copy(), first * slope, hessian, outer)


@np.errstate(all="ignore")
def differentiate(family: Smooth, form: Form, block: Block) -> Derivatives:
    """At the family's own parameters: one model, or one member for each of the block's groups."""
    tally, n_groups = Extremes.of(block, family.limits).tally, block.n_groups
    places = np.arange(n_groups, dtype=np.int32) if n_groups > 1 else None
    runs = Runs.of(Piece.of(without_negligible_rows(block), family, places))
    values = family.parameter_values()
    points = form.points(values, n_groups)
    sums = runs.expand(form, points, with_outer=True)
    if (is_impossible := ~np.isfinite(sums["value"] + sums["bend"].sum(axis=1))).any():
        sums[is_impossible] = np.zeros((), kernels.SUMS)
        sums["value"][is_impossible] = -np.inf
    return as_derivatives(form, values, points, sums, tally)


class Route:
    """The history of a single fit, from the states that its ascent went through."""

    def __init__(self, form: Form, free: tuple[str, ...], states: list[bytes]) -> None:
        self._form, self._free, self._states = form, free, states

    @cached_property
    def _steps(self) -> tuple[Floats, Floats]:
        """The values and the points of the search that found the estimate."""
        states = np.frombuffer(b"".join(self._states), kernels.ASCENT)
        end = states[-1]
        is_final = (states["end"] == end["end"]).all(axis=1)
        last = np.argmax(is_final & (states["end_verdict"] == end["verdict"]))
        first = np.flatnonzero(states["has_point"][:last] == 0).max(initial=-1) + 1
        search = states[first:last]
        accepted = search[np.unique(search["steps"], return_index=True)[1]]
        values = np.append(accepted["at_point"]["value"], end["at_end"]["value"])
        return values, np.vstack([accepted["point"], end["end"]])

    def trace(self) -> Floats:
        return self._steps[0]

    def path(self) -> Values:
        return self._form.values_at(self._steps[1], self._free)
