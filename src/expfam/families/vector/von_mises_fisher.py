"""The von Mises-Fisher distribution of unit vectors."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.array_domains import UnitVector
from expfam.core.domains import Positive
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.families.formulas import sphere
from expfam.families.formulas.sphere import NO_DIRECTION, NO_RESULTANT, ONE_DIRECTION, OnSphere
from expfam.families.matrices import outer
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.base import ROW_TOLERANCE, Vector
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps


def _mean_versine(summary: Gaps, direction: Floats) -> Floats:
    """The mean of 1 - direction·x, as half the mean squared distance."""
    distance_squared: Floats = (summary.gap**2 + summary.mean_less(direction) ** 2).sum(axis=-1)
    return 0.5 * distance_squared


class VonMisesFisher(Vector[Gaps], SimpleExponentialFamily[Gaps]):
    """The von Mises-Fisher distribution, for unit vectors in two or more dimensions.

    It suits directions in space, and embeddings that have been scaled to length 1. The density on
    the unit sphere is::

        C(kappa) exp(kappa direction·x)

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    direction : array, optional
        The mean direction, a vector of length 1.
    kappa : float or array, optional
        The concentration, from 0, which is uniform.

    Notes
    -----
    A row whose length is within 0.01 of 1 is taken as rounded, and is rescaled.

    In SciPy this is ``vonmises_fisher(mu=direction, kappa=kappa)``. The sufficient statistic is T =
    x.

    kappa is found by Newton's method. Rows that are all equal have no estimate of kappa, and rows
    that cancel have none of the direction under a fixed kappa: both raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.VonMisesFisher().fit([[0, 0, 1], [0.6, 0, 0.8], [0, 0.6, 0.8]]).model
    >>> model.direction.round(3)
    array([0.219, 0.219, 0.951])
    >>> round(float(model.kappa), 2)
    11.32
    >>> model.logpdf([[0, 0, 1], [0, 0, -1]]).round(2)
    array([  0.03, -21.49])
    """

    direction = UnitVector()
    kappa = Positive(limit=0)
    support_text = "rows of two or more numbers with length 1"
    _rows_like = RowSpec(ndim=1, measure="density on the sphere")
    no_mle_reason = ONE_DIRECTION

    def __init__(
        self, *, direction: ArrayLike | None = None, kappa: ArrayLike | None = None
    ) -> None:
        super().__init__(direction=direction, kappa=kappa)

    @property
    def _dimension(self) -> int:
        return int(self.direction.shape[-1])

    def _on_sphere(self) -> OnSphere:
        return OnSphere(self.direction, self.kappa)

    # Distribution

    def _onto_support(self, x: Floats) -> tuple[Floats, Bools]:
        length = np.sqrt((x * x).sum(axis=-1))
        return x / length[..., None], (np.abs(length - 1) <= ROW_TOLERANCE) & (x.shape[-1] > 1)

    def _remedy_for_finite(self, row: Floats) -> str:
        if len(row) == 1:
            return "For angles, use VonMises()."
        if not row.any():
            return "A row of zeros has no direction: drop it."
        return f"Divide each row by its length, which here is {np.linalg.norm(row):.6g}."

    def log_density(self, x: Floats) -> Floats:
        # Half the squared distance is 1 - cos, without the cancellation.
        versine: Floats = 0.5 * ((x - self.direction) ** 2).sum(axis=-1)
        return kernels.sphere_peak(self.kappa, self._dimension) - self.kappa * versine

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        kappa = np.broadcast_to(self.kappa, size)
        versine = _sample_versine(rng, kappa, self._dimension)[..., None]
        across: Floats = rng.standard_normal((*size, self._dimension))
        across -= (across * self.direction).sum(axis=-1, keepdims=True) * self.direction
        across /= np.linalg.norm(across, axis=-1, keepdims=True)
        return (1 - versine) * self.direction + np.sqrt(versine * (2 - versine)) * across

    def _mean(self) -> Floats:
        return self._on_sphere().resultant()

    def _var(self) -> Floats:
        return self._on_sphere().variance()

    def _scipy(self) -> tuple[str, dict[str, Floats | float]]:
        kappa = max(float(self.kappa), 1e-300)  # SciPy has no kappa = 0
        return "vonmises_fisher", {"mu": self.direction, "kappa": kappa}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return self._column_gaps(Gap.SQUARE, block)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        mean = summary.centre
        if self.direction is None:
            length = np.linalg.norm(mean, axis=-1)
            has_direction: Bools = length[..., None] > NO_RESULTANT
            if self.kappa is not None:
                direction = np.where(has_direction, mean / length[..., None], np.nan)
                return Solution({"direction": direction})
            # Where the rows cancel, kappa is 0 and any direction will do.
            direction = np.where(has_direction, mean / length[..., None], np.eye(mean.shape[-1])[0])
            versine = (summary.gap**2).sum(axis=-1) / (1 + length)
        else:
            direction = self.direction
            length, versine = (mean * direction).sum(axis=-1), _mean_versine(summary, direction)
        length = np.where(length > NO_RESULTANT, length, 0)
        # Rescaling rows that differ only in their lengths leaves a spread of rounding alone.
        versine = np.where(versine > 1e-31, versine, 0)
        kappa, steps = options.find_roots(kernels.solve_kappa, length, versine, mean.shape[-1])
        return Solution({"direction": direction, "kappa": kappa}, steps)

    def why_no_mle(self, summary: Gaps, options: Options) -> str:
        return self.no_mle_reason if self.kappa is None else NO_DIRECTION

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        versine = _mean_versine(summary, self.direction)
        return kernels.sphere_peak(self.kappa, self._dimension) - self.kappa * versine

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        apart = UnitVector.reflected(self.direction, summary.mean_less(self.direction))
        return term(Loss.SPHERE, self._dimension, self.kappa, (summary.gap**2).sum(), apart)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        angle, kappa = sphere.unit_stderr(self.kappa, self._dimension)
        across = np.sqrt(np.maximum(1 - self.direction**2, 0))
        return {"direction": angle[..., None] * across, "kappa": kappa}

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Floats | None:
        if "direction" not in free:
            return None
        # The direction's errors are perpendicular to it, and independent of kappa's.
        padding = np.zeros((*self.direction.shape[:-1], len(free) - 1))
        direction = np.concatenate([self.direction, padding], axis=-1)
        return np.eye(direction.shape[-1]) - outer(direction)

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return self.row_spec.width

    def _statistic(self, x: Floats) -> Floats:
        return np.asarray(x)

    def _natural(self) -> Floats:
        return self._on_sphere().natural()

    def values_from_natural(self, eta: Floats) -> Values:
        return OnSphere.from_natural(eta)._asdict()

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return sphere.log_partition(eta)

    def _moments(self) -> Floats:
        return self._mean()

    def values_from_moments(self, mu: Floats) -> Values:
        return OnSphere.from_resultant(mu)._asdict()

    def _fisher(self) -> Floats:
        return self._on_sphere().covariance()

    def _entropy(self) -> Floats:
        return self._on_sphere().entropy()

    def _kl(self, other: VonMisesFisher) -> Floats:
        return self._on_sphere().kl(OnSphere(other.direction, other.kappa))


def _sample_versine(rng: np.random.Generator, kappa: Floats, dimension: int) -> Floats:
    """1 - direction·x, by Wood's rejection method, rewritten to keep its digits near 0."""
    half = (dimension - 1) / 2
    versines = np.empty(kappa.size)
    pending = np.arange(kappa.size)  # the draws that have yet to be accepted
    kappas = kappa.reshape(-1)
    while len(pending):
        k = kappas[pending]
        b = half / (k + np.hypot(k, half))
        z = rng.beta(half, half, len(pending))
        denominator = 1 - (1 - b) * z
        versines[pending] = proposal = 2 * b * z / denominator
        log_target = k * (2 * b / (1 + b) - proposal)
        log_acceptance = log_target + 2 * half * np.log((1 + b) / (2 * denominator))
        pending = pending[log_acceptance < -rng.standard_exponential(len(pending))]
    return versines.reshape(kappa.shape)
