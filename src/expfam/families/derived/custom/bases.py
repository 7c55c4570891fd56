"""Bases for η: the directions in which it matters, and steps of one standard deviation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._types import Floats
from expfam.data.blas import serial_blas
from expfam.families.derived.custom.panels import Focus
from expfam.families.derived.custom.quadrature import Grid


@serial_blas
def independent_part(grid: Grid, focus: Focus) -> Floats:
    """Orthonormal columns that span the η which matter: fewer than p if T is redundant.

    A combination of T is redundant only if it is constant near the centre and at every distance.
    """
    usable = grid.usable()
    t, distance = grid.t[usable], np.abs(grid.x[usable] - focus.centre) / focus.scale
    width = t.shape[1]
    constant: Floats = np.eye(width)  # the combinations that have yet to vary
    for reach in (4, 1e2, 1e4, 1e8, 1e16, 1e32, np.inf):
        rows = t[distance <= reach]
        if len(rows) <= width and reach < np.inf:
            continue
        sizes = (np.abs(rows) @ np.abs(constant)).max(axis=0)
        sizes[sizes == 0] = 1
        # Rows of zeros ensure a singular value for every combination.
        padded = np.vstack([(rows - rows[0]) @ constant / sizes, np.zeros((len(sizes),) * 2)])
        _, singular, axes = np.linalg.svd(padded, full_matrices=False)
        kept = axes[singular < 1e-14 * np.sqrt(len(padded))].T
        if not kept.size:
            return np.eye(width)
        if kept.shape[1] < len(sizes):
            kept[np.abs(kept).max(axis=1) < 1e-10] = 0
            constant = constant @ (kept / sizes[:, None])
    return complement(constant / np.abs(constant).max(axis=0))


@serial_blas
def complement(columns: Floats) -> Floats:
    """Orthonormal columns that span whatever these independent ones do not."""
    return np.linalg.svd(columns).U[:, columns.shape[1] :]


def wider(span: Floats, other: Floats) -> Floats:
    """The span with more columns, or the first where they have as many."""
    return other if other.size > span.size else span


class Whitening(NamedTuple):
    """A basis in which T has unit covariance."""

    basis: Floats
    spread: float  # the least of T's, relative to its size; 0 if T does not vary in every direction


@serial_blas
def whitening(t: Floats, mass: Floats, span: Floats) -> Whitening:
    """For nodes with these masses, and within a span."""
    t, mass = t[mass > 0], mass[mass > 0] / mass.sum()
    root = np.sqrt(mass)[:, None] * ((t - mass @ t) @ span)
    sizes = np.linalg.norm(root, axis=0)
    if len(t) <= span.shape[1] or not (sizes > 0).all():
        return Whitening(span, 0.0)
    _, singular, axes = np.linalg.svd(root / sizes, full_matrices=False)
    basis = span @ (axes.T / sizes[:, None] / np.maximum(singular, 1e-16))
    return Whitening(basis, float(1 / (np.sqrt(mass @ t**2) @ np.abs(basis)).max()))
