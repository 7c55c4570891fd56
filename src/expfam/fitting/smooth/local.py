"""The Smooth engine one step at a time: the summary, step and errors of a family at one point."""

from __future__ import annotations

import numpy as np

from expfam._types import Floats, Values
from expfam.core.protocols import Smooth
from expfam.data.block import Block
from expfam.data.partly_known import Bounded
from expfam.fitting.smooth.compass import along_axes
from expfam.fitting.smooth.coordinates import Coordinates
from expfam.fitting.smooth.gauge import Gauge, updated
from expfam.fitting.smooth.guesses import Features
from expfam.fitting.smooth.passes import Kept, Piece
from expfam.fitting.smooth.row_likelihood import RowLikelihood
from expfam.summaries.derivatives import Derivatives
from expfam.summaries.gaps import Gap, Gaps

# Of the greatest weight. A row with less changes no sum, but may lie too near the edge of a
# component's support for any step to be possible.
NEGLIGIBLE = 1e-14
LEAST_CURVATURE = 0.05  # of the variance of the scores, which it equals near a regular maximum


def all_coordinates(family: Smooth) -> Coordinates:
    """Those of every parameter, in which `Derivatives` are kept."""
    return Coordinates(family.domains, family.parameter_shapes())


def without_negligible_rows(block: Block) -> Block:
    """With no weight on those that have next to none, as a component's far rows do."""
    if block.weights is None or block.n_groups > 1 or isinstance(block.data, Bounded):
        return block
    is_negligible = block.weights < NEGLIGIBLE * block.weights.max(initial=0)
    return block.weighing(np.where(is_negligible, 0, block.weights))


@np.errstate(all="ignore")
def differentiate(family: Smooth, block: Block) -> Derivatives:
    """At the family's own parameters: one model, or one member for each of the block's groups."""
    moments = Gaps.of(Gap.SQUARE, block, family.limits)
    coordinates, n = all_coordinates(family), moments.n
    point = coordinates.point_of(family.parameter_values(), n.shape)
    places = np.arange(len(n), dtype=np.int32) if len(n) > 1 else None
    piece = Piece.of(without_negligible_rows(block), family, places).merged()
    features = Features.of(moments.centre, moments.gap, moments.centre, moments.centre)
    passes = Kept([piece])
    likelihood = RowLikelihood(family.unset(), coordinates, passes, n, features.units())
    scales = np.where(coordinates.at_limit(point), 0, features.scales(coordinates.is_linear))
    has_rows, any_value = n > 0, np.full(len(n), -np.inf)
    measurement = Gauge(likelihood, scales, is_wide=False).measure(point, has_rows, any_value)
    if (
        blocked := has_rows & ~measurement.is_sound & np.isfinite(measurement.quadratic.value)
    ).any():
        # A parameter that has met the edge of the support stays there, and the others move.
        nearby = likelihood.values(along_axes(likelihood, point, 1e-5 * scales), blocked)
        at_wall = np.isinf(nearby).reshape(2, coordinates.size, -1).any(axis=0).T
        gauge = Gauge(likelihood, np.where(at_wall, 0, scales), is_wide=False)
        measurement = updated(blocked, gauge.measure(point, blocked, any_value), measurement)
    found = measurement.in_coordinates()
    value = np.where(has_rows, np.where(np.isfinite(found.value), found.value, -np.inf), 0)
    return Derivatives(
        moments.tally,
        point,
        n * value,
        n[:, None] * found.gradient,
        n[:, None, None] * found.hessian,
        n[:, None, None] * found.outer,
    )


@np.errstate(all="ignore")
def standard_error_of_a_row(family: Smooth, name: str, typical: Floats) -> Floats:
    """Roughly, of a real parameter. `typical` has values of x along its first axis."""
    value, here = family.parameter_values()[name], family.checked_log_density(typical)
    # It may be a location, a slope or a shape, so the step is found by trial.
    error = np.maximum(np.ptp(typical, axis=0), 1e4 * np.spacing(np.abs(value)))
    for _ in range(8):
        there = family.with_values({name: value + 1e-2 * error}).checked_log_density(typical)
        change = 100 * np.sqrt(((there - here) ** 2).mean(axis=0))
        error = error / np.clip(np.nan_to_num(change, nan=np.inf), 1e-3, 1e3)
        if np.all((change > 0.1) & (change < 10)):
            break
    return np.where(np.isfinite(error) & (error > 0), error, 1.0)


def log_likelihood_near(family: Smooth, summary: Derivatives) -> Floats:
    """Exact where the derivatives were taken, and to second order near there."""
    coordinates = all_coordinates(family)
    point = coordinates.point_of(family.parameter_values(), family.batch_shape)
    step = coordinates.step_between(summary.at, point)
    bend = np.einsum("...i,...ij,...j->...", step, summary.hessian, step)
    total: Floats = summary.value + (step * summary.gradient).sum(axis=-1) + bend / 2
    return total


@np.errstate(all="ignore")
def newton_step(family: Smooth, summary: Derivatives, free: tuple[str, ...]) -> Values:
    """The parameters one step on. It goes uphill and is not long, but may still overshoot."""
    coordinates, n = all_coordinates(family), np.asarray(summary.n)[..., None]
    identity = np.eye(coordinates.size)
    gradient = summary.gradient / n
    variance = summary.outer / n[..., None] - gradient[..., :, None] * gradient[..., None, :]
    hessian = summary.hessian / n[..., None]
    scale = np.sqrt(np.diagonal(np.abs(hessian) + np.abs(variance), axis1=-2, axis2=-1))
    moves = np.isin(coordinates.owners, free) & (scale > 0) & np.isfinite(scale)
    both, scale = moves[..., :, None] & moves[..., None, :], np.where(moves, scale, 1)
    scales = scale[..., :, None] * scale[..., None, :]
    curvature, axes = np.linalg.eigh(np.where(both, -hessian / scales, identity))
    spread = np.einsum("...ji,...jk,...ki->...i", axes, np.where(both, variance / scales, 0), axes)
    information = np.maximum(np.abs(curvature), LEAST_CURVATURE * spread + 1e-12)
    slope = np.einsum("...ji,...j->...i", axes, np.where(moves, gradient / scale, 0))
    directions = axes / scale[..., :, None]
    # At most a factor of e in a positive parameter, and 3 standard errors of one row in any.
    factors = np.abs(np.where(coordinates.is_linear[:, None], 0, directions)).max(axis=-2)
    longest = np.minimum(1 / factors, 3 / np.sqrt(information))
    step = np.einsum(
        "...ij,...j->...i", directions, np.clip(slope / information, -longest, longest)
    )
    following = coordinates.moved(summary.at, np.where(moves, step, 0))
    is_usable = np.isfinite(summary.value)[..., None] & (n > 0)
    return coordinates.values_at(np.where(is_usable, following, np.nan))


@np.errstate(all="ignore")
def covariances(family: Smooth, summary: Derivatives, free: tuple[str, ...]) -> Floats | None:
    """The inverse of the observed information, for the entries of the free parameters."""
    if not free:
        return None
    coordinates = all_coordinates(family)
    kept = np.flatnonzero(np.isin(coordinates.owners, free))
    information = -summary.hessian[..., kept[:, None], kept]
    scale = np.sqrt(np.diagonal(information, axis1=-2, axis2=-1))
    moves = (scale > 0) & np.isfinite(scale)
    both = moves[..., :, None] & moves[..., None, :]
    correlation = information / scale[..., :, None] / scale[..., None, :]
    sizes, axes = np.linalg.eigh(np.where(both, correlation, np.eye(len(kept))))
    sizes = np.where(sizes[..., :1] > 0, sizes, np.nan)
    root = np.where(moves[..., None], axes / np.sqrt(sizes)[..., None, :] / scale[..., None], 0)
    slopes = np.where(moves[..., None, :], coordinates.entry_slopes(summary.at, free), 0)
    root = slopes @ root
    has_error = (slopes != 0).any(axis=-1) & family.has_fisher_errors()[..., None]
    both = has_error[..., :, None] & has_error[..., None, :]
    return np.where(both, root @ root.swapaxes(-1, -2), np.nan)
