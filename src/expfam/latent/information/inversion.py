"""From the information to the covariance of the estimates, or to the reason that there is none."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.composite import Composite
from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.fitting.expected import NOT_IDENTIFIED
from expfam.latent.covariances import spread_names
from expfam.latent.information.terms import Moves, Sums
from expfam.results.figures import UNFINISHED, Figures

# The shares of the complete information that is observed, in each direction, are 0 along a ridge
# of maxima. These say how far from 0 they may be found.
LEAST_SHARE = 1e-6  # which differences can resolve
SLACK = 3  # times the error that comes of being beside the ridge, and not on it
STEEPEST = 0.015  # slope, per standard error, that is left within 1e-4 nats of a maximum
COLLINEAR = 1e-11  # eigenvalue of the complete information's correlations

VANISHED = 1e-3  # rows behind a probability or a rate, below which it is as good as at its limit
FEW = 0.3  # and below which it may still be on its way there
PRESSED = 0.05  # slope, per standard error, from which a floor must be holding a spread up
MOST_NAMED = 4  # parameters in a note

NONE = "There are no standard errors"
NO_PEAK = f"{NONE}: the estimates are not at a peak of the likelihood."


class NoErrors(Exception):
    """The information gives no errors. The message is the fit's note."""


def _is_spread(model: Model, name: str) -> bool:
    while isinstance(model, Composite) and name in model.owners:
        key, name = model.owners[name]
        model = model.named_parts[key]
    return not isinstance(model, Composite) and name in spread_names(model)


class Inversion:
    """A fit's `sums` over all its rows."""

    def __init__(self, fit: Figures[Model], moves: Mapping[str, Moves], sums: Sums) -> None:
        self._fit, self._moves, self._sums = fit, moves, sums
        self._model, self._n = fit.model, float(fit.statistics.n)
        self._observed = sums.complete - sums.hidden()
        self._scale = np.sqrt(np.abs(np.diag(sums.complete)))
        self._slope = np.where(self._scale > 0, sums.gradient / self._scale, 0)
        self._has_limit, self._is_spread = np.zeros((2, len(self._scale)), bool)
        for name, (places, _) in moves.items():
            self._has_limit[places] = bool(fit.model.domains[name].closed_ends())
            self._is_spread[places] = _is_spread(fit.model, name)

    def covariance(self) -> tuple[Floats, tuple[str, ...]]:
        """That of the free parameters' entries, with NaN for any that has none; and notes."""
        if not np.isfinite(self._observed).all():
            raise NoErrors(f"{NONE}: the likelihood is not smooth at the estimates.")
        floored = self._floored()
        held = self._vanished() | floored
        root = np.zeros((len(held), int((~held).sum())))
        if root.size:
            root[~held] = self._root(~held)
        values, pieces = self._model.parameter_values(), []
        for name in self._fit.free:
            places, slopes = self._moves[name]
            piece = slopes.T @ root[places]
            if held[places].any():
                # An entry has no error if it is a held coordinate's own, or if no other moves it.
                pull = np.abs(slopes[held[places]]).max(axis=0)
                is_lost = (pull > np.abs(np.ravel(values[name])) / 2) | ~piece.any(axis=1)
                piece[is_lost & (pull > 0)] = np.nan
            pieces.append(piece)
        whole = np.concatenate(pieces)
        # A variance that is too small for float64 would pass for an exact estimate.
        whole[whole.any(axis=1) & ((whole**2).sum(axis=1) < np.finfo(float).tiny)] = np.nan
        note = f"A spread that rests on a floor has no standard error: {self._named(floored)}."
        return whole @ whole.T, (note,) if floored.any() else ()

    def _vanished(self) -> Bools:
        """The coordinates that EM was taking to a limit, which it only ever approaches."""
        rows = self._scale**2 / min(1, self._n / 100)  # weights may be far less than counts
        is_few = self._has_limit & (rows > 0) & (rows < FEW)
        vanished: Bools = is_few & (rows < VANISHED)
        if (is_few & ~vanished).any():
            # On the way, the likelihood is an exponential in the logit, so Newton's step is 1.
            kept = ~vanished & (rows > 0)
            scale = self._scale[kept]
            scaled = self._observed[np.ix_(kept, kept)] / scale / scale[:, None]
            step = np.linalg.lstsq(scaled, self._slope[kept], rcond=COLLINEAR)[0] / scale
            vanished[kept] = is_few[kept] & (np.abs(step) > 0.5)
        return vanished

    def _floored(self) -> Bools:
        """The spreads in which the likelihood still rises, though it has settled in the rest."""
        elsewhere = np.abs(self._slope[~self._is_spread & ~self._has_limit]).max(initial=0)
        floored: Bools = self._is_spread & (self._slope < -max(PRESSED, 30 * elsewhere))
        for name, (places, slopes) in self._moves.items():
            # The floor of a variance in a whole matrix lies along none of its coordinates.
            if floored[places].any() and np.count_nonzero(slopes, axis=0).max() > 1:
                raise NoErrors(f"{NONE}: {name} rests on a floor.")
        return floored

    def _root(self, kept: Bools) -> Floats:
        """R with R Rᵀ the inverse of the information in the kept coordinates."""
        scale, within = self._scale[kept], np.ix_(kept, kept)
        if not scale.all():
            raise self._singular(kept, (scale == 0)[:, None].astype(np.float64))
        scales = scale * scale[:, None]
        sizes, axes = np.linalg.eigh(self._sums.complete[within] / scales)
        if (is_flat := np.abs(sizes) < COLLINEAR).any():
            raise self._singular(kept, axes[:, is_flat])
        whitener = axes / np.sqrt(np.abs(sizes))
        shares, turn = np.linalg.eigh(whitener.T @ (self._observed[within] / scales) @ whitener)
        directions = whitener @ turn
        doubt = np.full(len(shares), LEAST_SHARE)
        if self._fit.is_maximum:  # under a penalty, the slope is not one that EM has left
            doubt += self._doubt(kept, whitener, directions)
        if (is_flat := np.abs(shares) < doubt).any():
            raise self._singular(kept, directions[:, is_flat])
        if shares[0] < 0:
            raise NoErrors(NO_PEAK)
        root: Floats = directions / np.sqrt(shares) / scale[:, None]
        return root

    def _doubt(self, kept: Bools, whitener: Floats, directions: Floats) -> Floats:
        """How far the slope that is left could have moved each direction's share from 0.

        Beside a ridge, the curvature along it is the slope across it times the ridge's own bend.
        In standard errors, that bend is about 1 / sqrt(rows), for the rows that inform it.
        """
        slope = min(float(np.linalg.norm(self._slope[kept] @ whitener)), STEEPEST)
        rows = np.where(self._has_limit, self._scale**2, self._fewest_rows())[kept]
        parts = directions**2 / (directions**2).sum(axis=0)
        doubt: Floats = SLACK * slope * np.sqrt((1 / rows) @ parts)
        return doubt

    def _fewest_rows(self) -> float:
        """About those of the smallest component."""
        assert isinstance(self._model, Composite)
        weights = self._model.parameter_values().get("weights")
        share = 1 / len(self._model.named_parts) if weights is None else weights[weights > 0].min()
        return float(self._n * share)

    def _singular(self, kept: Bools, directions: Floats) -> NoErrors:
        if self._fit.status in UNFINISHED:
            return NoErrors(NO_PEAK)
        parts = (directions**2 / (directions**2).sum(axis=0)).sum(axis=1)
        involved = kept.copy()
        involved[kept] = parts > 0.05 * parts.max()
        return NoErrors(
            f"{NOT_IDENTIFIED} at these estimates, so it has no standard errors: other values of "
            f"{self._named(involved)} fit as well."
        )

    def _named(self, coordinates: Bools) -> str:
        """The parameters that these move, in words."""
        names = [name for name, (places, _) in self._moves.items() if coordinates[places].any()]
        if len(names) > MOST_NAMED + 1:
            names[MOST_NAMED:] = [f"{len(names) - MOST_NAMED} more"]
        return listed(names) if names else ""
