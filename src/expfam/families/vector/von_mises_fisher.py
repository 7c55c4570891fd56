"""The von Mises-Fisher distribution of unit vectors."""

from __future__ import annotations

from typing import Any

import numpy as np

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Positive, UnitVector
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.families.matrices import outer
from expfam.families.natural import SimpleExponentialFamily
from expfam.families.vector.base import ROW_TOLERANCE, Vector
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_roots
from expfam.summaries.gaps import Gap, Gaps

# A resultant this short is what rounding leaves of directions that cancel.
NO_RESULTANT = 1e-15
NO_DIRECTION = "the directions cancel, so none is likelier than another. Leave kappa free"
ONE_DIRECTION = (
    "the directions are all equal, so the likelihood grows without limit as kappa does. "
    "Hold kappa fixed"
)


def _length_per_kappa(kappa: Any, dimension: int) -> Any:
    """A(kappa) / kappa, which is the variance across the mean direction."""
    return 1 / (dimension + kappa * kernels.resultant(kappa, dimension + 2)[0])


def unit_stderr(kappa: Any, dimension: int) -> tuple[Any, Any]:
    """Of the angle in any one plane, and of kappa."""
    length, _, slope = kernels.resultant(kappa, dimension)
    return 1 / np.sqrt(kappa * length), np.sqrt(kappa) / np.sqrt(slope)


class VonMisesFisher(Vector, SimpleExponentialFamily):
    """C(kappa) exp(kappa direction·x) on the unit sphere, with T = x.

    A row whose length is within 0.01 of 1 is taken as rounded, and is rescaled.
    """

    direction = UnitVector()
    kappa = Positive(limit=0)
    support_text = "rows of two or more numbers with length 1"
    _rows_like = RowSpec(ndim=1, measure="density on the sphere")
    no_mle_reason = ONE_DIRECTION

    def __init__(self, *, direction: Any = None, kappa: Any = None) -> None:
        super().__init__(direction=direction, kappa=kappa)

    @property
    def _dimension(self) -> int:
        return int(self.direction.shape[-1])

    def _resultant(self) -> Any:
        return kernels.resultant(self.kappa, self._dimension)

    # Distribution

    def _onto_support(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        length = np.sqrt((x * x).sum(axis=-1))
        return x / length[..., None], (np.abs(length - 1) <= ROW_TOLERANCE) & (x.shape[-1] > 1)

    def log_density(self, x: np.ndarray) -> Any:
        # Half the squared distance is 1 - cos, without the cancellation.
        versine = 0.5 * ((x - self.direction) ** 2).sum(axis=-1)
        return kernels.sphere_peak(self.kappa, self._dimension) - self.kappa * versine

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        versine = _sample_versine(rng, np.broadcast_to(self.kappa, size), self._dimension)[
            ..., None
        ]
        across = rng.standard_normal((*size, self._dimension))
        across -= (across * self.direction).sum(axis=-1, keepdims=True) * self.direction
        across /= np.linalg.norm(across, axis=-1, keepdims=True)
        return (1 - versine) * self.direction + np.sqrt(versine * (2 - versine)) * across

    def _mean(self) -> Any:
        return self._resultant()[0][..., None] * self.direction

    def _spreads(self) -> tuple[Any, Any]:
        """The variances along the mean direction, and across it."""
        across = _length_per_kappa(self.kappa, self._dimension)
        along = np.where(self.kappa > 1e-100, self._resultant()[2] / self.kappa, across)
        return along[..., None], across[..., None]

    def _var(self) -> Any:
        along, across = self._spreads()
        return along * self.direction**2 + across * (1 - self.direction**2)

    def _scipy(self) -> tuple[str, Values]:
        return "vonmises_fisher", {"mu": self.direction, "kappa": max(self.kappa, 1e-300)}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return self._column_gaps(Gap.SQUARE, block)

    @staticmethod
    def _mean_versine(summary: Gaps, direction: Any) -> Any:
        return 0.5 * (summary.gap**2 + summary.mean_less(direction) ** 2).sum(axis=-1)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        mean, direction = summary.centre, self.direction
        dimension = mean.shape[-1]
        if direction is None:
            length = np.linalg.norm(mean, axis=-1)
            gap = (summary.gap**2).sum(axis=-1) / (1 + length)
            found = length[..., None] > NO_RESULTANT
            direction = np.where(found, mean / length[..., None], np.eye(dimension)[0])
        else:
            length, gap = (mean * direction).sum(axis=-1), self._mean_versine(summary, direction)
        if self.kappa is not None:
            return Solution({"direction": np.where(found, direction, np.nan)})
        # Rescaling rows that differ only in their lengths leaves a spread of rounding alone.
        length, gap = np.where(length > NO_RESULTANT, length, 0), np.where(gap > 1e-31, gap, 0)
        kappa, steps = options.find_roots(kernels.solve_kappa, length, gap, dimension)
        return Solution({"direction": direction, "kappa": kappa}, steps)

    def why_no_mle(self, summary: Gaps, options: Options) -> str:
        return self.no_mle_reason if self.kappa is None else NO_DIRECTION

    def mean_log_likelihood(self, summary: Gaps) -> Any:
        return kernels.sphere_peak(self.kappa, self._dimension) - self.kappa * self._mean_versine(
            summary, self.direction
        )

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        apart = UnitVector.reflected(self.direction, summary.mean_less(self.direction))
        return term(Loss.SPHERE, self._dimension, self.kappa, (summary.gap**2).sum(), apart)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        angle, kappa = unit_stderr(self.kappa, self._dimension)
        across = np.sqrt(np.maximum(1 - self.direction**2, 0))
        return {"direction": angle[..., None] * across, "kappa": kappa}

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Any:
        if "direction" not in free:
            return None
        padding = np.zeros((*self.direction.shape[:-1], len(free) - 1))
        direction = np.concatenate([self.direction, padding], axis=-1)
        return np.eye(direction.shape[-1]) - outer(direction)

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return self.row_spec.width

    def _statistic(self, x: Any) -> np.ndarray:
        return np.asarray(x)

    def _natural(self) -> np.ndarray:
        return np.asarray(self.kappa)[..., None] * self.direction

    def values_from_natural(self, eta: np.ndarray) -> Values:
        kappa = np.linalg.norm(eta, axis=-1)
        direction = np.where(kappa[..., None] > 0, eta / kappa[..., None], np.eye(eta.shape[-1])[0])
        return {"direction": direction, "kappa": kappa}

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        kappa = np.linalg.norm(eta, axis=-1)
        return kappa - kernels.sphere_peak(kappa, eta.shape[-1])

    def _moments(self) -> np.ndarray:
        return np.asarray(self._mean())

    def values_from_moments(self, mu: np.ndarray) -> Values:
        direction, length = self.values_from_natural(mu).values()
        kappa = find_roots(kernels.solve_kappa, length, 1 - length, mu.shape[-1])[0]
        return {"direction": direction, "kappa": kappa}

    def _fisher(self) -> np.ndarray:
        along, across = self._spreads()
        parallel = outer(self.direction)
        return along[..., None] * parallel + across[..., None] * (
            np.eye(self._dimension) - parallel
        )

    def _entropy(self) -> Any:
        return self.kappa * self._resultant()[1] - kernels.sphere_peak(self.kappa, self._dimension)

    def _kl(self, other: VonMisesFisher) -> Any:
        length, gap, _ = self._resultant()
        versine = gap + 0.5 * length * ((self.direction - other.direction) ** 2).sum(axis=-1)
        return (
            other.kappa * versine
            - kernels.sphere_peak(other.kappa, self._dimension)
            - self._entropy()
        )


def _sample_versine(rng: np.random.Generator, kappa: np.ndarray, dimension: int) -> np.ndarray:
    """1 - direction·x, by Wood's rejection method, rewritten to keep its digits near 0."""
    half = (dimension - 1) / 2
    out = np.empty(kappa.size)
    pending = np.arange(kappa.size)
    kappas = kappa.reshape(-1)
    while len(pending):
        k = kappas[pending]
        b = half / (k + np.hypot(k, half))
        z = rng.beta(half, half, len(pending))
        denominator = 1 - (1 - b) * z
        out[pending] = versine = 2 * b * z / denominator
        score = k * (2 * b / (1 + b) - versine) + 2 * half * np.log((1 + b) / (2 * denominator))
        pending = pending[score < -rng.standard_exponential(len(pending))]
    return out.reshape(kappa.shape)
