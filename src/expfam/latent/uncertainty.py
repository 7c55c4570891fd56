"""How well rows determine the parameters of a mixture or an HMM."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol

from expfam._types import Floats
from expfam.core.model import Model, S
from expfam.core.rows import Rows
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.errors import NOTHING, DataError
from expfam.fitting.expected import Informative, Uncertainty
from expfam.latent.identification import why_too_many
from expfam.latent.information.chains import Chained
from expfam.latent.information.inversion import Inversion, NoErrors
from expfam.latent.information.mixtures import Mixed, WithStates
from expfam.latent.information.terms import Moves, Sums, joined_sums
from expfam.results.fit import Fit

MOST_EVALUATIONS = 1000  # of log densities, for errors that nobody has asked for by name


class WithUncertainty(WithStates[S], Informative):
    """The side of a model with hidden states that its fit asks for standard errors."""

    def why_unidentified(self, free: tuple[str, ...]) -> str | None:
        # The table of a sequence grows with its length.
        return None if self.row_spec.in_sequences else why_too_many(self, free)

    def uncertainty(self, fit: Fit[Model], rows: Rows, if_cheap: bool) -> Uncertainty | None:
        kind = Chained if self.row_spec.in_sequences else Mixed
        return uncertainty_from(fit, lambda: kind(self, fit.free), rows, if_cheap)


class OfRows(Protocol):
    """The likelihood of rows that each have a state of their own."""

    @property
    def moves(self) -> Mapping[str, Moves]:
        """The coordinates of each free parameter."""

    @property
    def evaluations(self) -> int:
        """Of log densities, for one row."""

    def sums_of(self, block: Block) -> Sums:
        """Its derivatives on a block."""


def uncertainty_from(
    fit: Fit[Model], likelihood_of: Callable[[], OfRows | Chained], rows: Rows, if_cheap: bool
) -> Uncertainty | None:
    """One pass, once it is known that there is memory for it."""
    free, size = fit.free, fit.n_params
    # The pass holds a few matrices for each thread, and the covariance is of every entry.
    needed = 64 * size**2 + 16 * sum(fit.model.count_entries(free)) ** 2
    require_memory(needed, MAX_MEMORY, f"The standard errors of {size} parameters", "")
    likelihood = likelihood_of()
    if if_cheap and likelihood.evaluations > MOST_EVALUATIONS:
        return None
    with serial_blas:
        sums = _summed(likelihood, rows)
    try:
        return Uncertainty(sums.loglik, *Inversion(fit, likelihood.moves, sums).covariance())
    except NoErrors as reason:
        # Where EM had to hold a component back, its own note gives the cause.
        is_explained = fit.outcome in ("boundary", "stalled")
        return Uncertainty(sums.loglik, None, () if is_explained else (str(reason),))


def _summed(likelihood: OfRows | Chained, rows: Rows) -> Sums:
    if not isinstance(likelihood, Chained):
        if sums := rows.fold(likelihood.sums_of, joined_sums, False):
            return sums
    elif found := rows.fold(likelihood.sums_of, _joined_with_counts, False):
        likelihood.add_arrivals(*found)
        return found[0]
    raise DataError(NOTHING)


def _joined_with_counts(parts: list[tuple[Sums, Floats]]) -> tuple[Sums, Floats]:
    return joined_sums([sums for sums, _ in parts]), sum((c for _, c in parts[1:]), parts[0][1])
