"""The von Mises-Fisher distribution as functions of a unit vector, on the last axis, and kappa.

VonMises is the case of the circle. The resultant is E x, whose length A(kappa) is below 1. The
versine of an angle is 1 - cos, which keeps its digits where the cosine is near 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from expfam._build import kernels
from expfam._types import Floats
from expfam.families.matrices import outer
from expfam.solvers.roots import find_roots

# A resultant this short is what rounding leaves of directions that cancel.
NO_RESULTANT = 1e-15
NO_DIRECTION = "the directions cancel, so none is likelier than another. Leave kappa free"
ONE_DIRECTION = (
    "the directions are all equal, so the likelihood grows without limit as kappa does. "
    "Hold kappa fixed"
)


def unit_stderr(kappa: Floats, dimension: int) -> tuple[Floats, Floats]:
    """For one row, the standard errors of the angle in any one plane, and of kappa."""
    length, _, slope = kernels.resultant(kappa, dimension)
    return 1 / np.sqrt(kappa * length), np.sqrt(kappa) / np.sqrt(slope)


def log_partition(eta: Floats) -> Floats:
    """The log of the integral of exp(η·x) over the sphere."""
    kappa: Floats = np.linalg.norm(eta, axis=-1)
    return kappa - kernels.sphere_peak(kappa, eta.shape[-1])


def _polar(vectors: Floats) -> tuple[Floats, Floats]:
    """The directions and the lengths. A vector of length 0 points along the first axis."""
    length = np.linalg.norm(vectors, axis=-1)
    first_axis = np.eye(vectors.shape[-1])[0]
    return np.where(length[..., None] > 0, vectors / length[..., None], first_axis), length


class OnSphere(NamedTuple):
    """The parameters of one distribution, or of a batch."""

    direction: Floats
    kappa: Floats

    @classmethod
    def from_natural(cls, eta: Floats) -> OnSphere:
        """The one with η = kappa × direction."""
        return cls(*_polar(eta))

    @classmethod
    def from_resultant(cls, resultant: Floats) -> OnSphere:
        """The one with this mean."""
        direction, length = _polar(resultant)
        kappa, _ = find_roots(kernels.solve_kappa, length, 1 - length, resultant.shape[-1])
        return cls(direction, kappa)

    @property
    def dimension(self) -> int:
        """The entries of a vector."""
        return int(self.direction.shape[-1])

    def log_peak(self) -> Floats:
        """The log density at the mean direction."""
        return kernels.sphere_peak(self.kappa, self.dimension)

    def natural(self) -> Floats:
        """η."""
        return np.asarray(self.kappa)[..., None] * self.direction

    def resultant(self) -> Floats:
        """E x."""
        length, _, _ = kernels.resultant(self.kappa, self.dimension)
        return length[..., None] * self.direction

    def _spreads(self) -> tuple[Floats, Floats]:
        """The variances along the mean direction, and across it."""
        kappa, dimension = self.kappa, self.dimension
        # This is A(kappa) / kappa, by a recurrence that holds at 0 too.
        across = 1 / (dimension + kappa * kernels.resultant(kappa, dimension + 2)[0])
        along = np.where(kappa > 1e-100, kernels.resultant(kappa, dimension)[2] / kappa, across)
        return along[..., None], across[..., None]

    def variance(self) -> Floats:
        """That of each entry."""
        along, across = self._spreads()
        return along * self.direction**2 + across * (1 - self.direction**2)

    def covariance(self) -> Floats:
        """Cov x."""
        along, across = self._spreads()
        parallel = outer(self.direction)
        perpendicular = np.eye(self.dimension) - parallel
        return along[..., None] * parallel + across[..., None] * perpendicular

    def entropy(self) -> Floats:
        """-E log p(x)."""
        _, mean_versine, _ = kernels.resultant(self.kappa, self.dimension)
        return self.kappa * mean_versine - self.log_peak()

    def kl(self, other: OnSphere) -> Floats:
        """E log(self / other)."""
        length, own_versine, _ = kernels.resultant(self.kappa, self.dimension)
        distance_squared: Floats = ((self.direction - other.direction) ** 2).sum(axis=-1)
        versine = own_versine + 0.5 * length * distance_squared
        return other.kappa * versine - other.log_peak() - self.entropy()
