"""What EM asks of a family at its two ends: a point to start from, and whether it has run off."""

from __future__ import annotations

from typing import TypeVar

import numpy as np

from expfam._types import Values
from expfam.core.options import Options
from expfam.core.protocols import Ordered, Smooth
from expfam.core.reading import Reader
from expfam.core.rows import BlockRows
from expfam.data.block import Block
from expfam.errors import NoMLEError
from expfam.fitting.smooth.local import all_coordinates, differentiate, newton_step
from expfam.fitting.smooth.problem import Problem
from expfam.summaries.derivatives import Derivatives

# Few, since a part of the rows often has its maximum at a limit, from which EM could not return.
ROUGH_STEPS = 2
# A direction is level where a row's score has less than this variance, and the mean log-likelihood
# less than this curvature. The second only rules out rows too few for their scores to vary: near a
# limit a formula often loses digits, and its second differences are then mostly noise.
LEVEL_VARIANCE, LEVEL_CURVATURE = 1e-7, 0.5

F = TypeVar("F", bound=Smooth)


@np.errstate(all="ignore")
def roughly_fitted(family: F, block: Block) -> F:
    """The likeliest guess for the rows in the support, and a few short steps on from it."""
    free, inside = family.free_parameters(), family.limits.contains(block.data.floats())
    block = block.weighing(inside * (1.0 if block.weights is None else block.weights))
    if not block.counted(inside).any():
        raise NoMLEError(f"No row is in the support of {family.model_name}")
    rows = Reader(family.row_spec, block.data, block.weights, workers=1)
    problem = Problem(family, rows, Options(free))
    guess = problem.starts(problem.on_sample(problem.small_sample))[0, 0]
    model = family.with_values(problem.coordinates.values_at(guess))
    summary = differentiate(model, block).take(0)
    for _ in range(ROUGH_STEPS):
        values = newton_step(model, summary, free)
        following = model.with_values({name: values[name] for name in free})
        if following.failed_members():
            break
        found = differentiate(following, block).take(0)
        if not found.value > summary.value:
            break
        model, summary = following, found
    return model


@np.errstate(all="ignore")
def rough_values(model: Ordered, sample: Block) -> Values:
    """A start for the free parameters in each group, from the rows that are in the support."""
    if not (free := model.free_parameters()):
        return {}
    sample = sample.weighing(sample.row_weights() * model.limits.contains(sample.data.floats()))
    if offered := model.offered_starts(sample):
        return {name: offered[0][name] for name in free}
    assert isinstance(model, Smooth)
    problem = Problem(model, BlockRows(sample), Options(free))
    return problem.coordinates.values_at(problem.starts(problem.likelihood)[0])


@np.errstate(all="ignore")
def level_parameters(family: Smooth, summary: Derivatives, free: tuple[str, ...]) -> list[str]:
    """At the end of an ascent, those that could move far and leave the likelihood as it is."""
    coordinates = all_coordinates(family)
    second_moment, hessian = summary.outer / summary.n, summary.hessian / summary.n
    squares = np.diag(second_moment)
    moves = np.isin(coordinates.owners, free) & (squares > 0) & np.isfinite(squares)
    # Far is a factor of e, or for a real number its own size. One that is merely near 0 goes by
    # its standard error. The rows' scores then cancel, as they do not on the way to a limit.
    scores_cancel = (summary.gradient / summary.n) ** 2 < 1e-2 * squares
    size = np.maximum(np.abs(summary.at), np.where(scores_cancel, squares**-0.5, 0))
    far = np.where(coordinates.is_linear, size, 1)[moves]
    kept, scales = np.ix_(moves, moves), np.outer(far, far)
    variances, directions = np.linalg.eigh(second_moment[kept] * scales)
    curvatures = np.einsum("ji,jk,ki->i", directions, hessian[kept] * scales, directions)
    is_level = (variances < LEVEL_VARIANCE) & (np.abs(curvatures) < LEVEL_CURVATURE)
    involved = np.zeros(coordinates.size, bool)
    involved[moves] = (np.abs(directions[:, is_level]) > 0.05).any(axis=1)
    return coordinates.names_of(involved)
