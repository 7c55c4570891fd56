"""The inverse Gaussian, or Wald, distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.domains import Positive
from expfam.core.linking import Dispersion, Linking, RowLaw
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import POSITIVE
from expfam.families.bisection import inverted
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI
from expfam.families.matrices import symmetric, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps


class InverseGaussian(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], MatchesMoments[Gaps]):
    """The inverse Gaussian, or Wald, distribution, for times of first passage.

    It is the time that a Brownian motion with drift takes to reach a level, and suits reaction
    times and lifetimes. The density is::

        √(shape / (2π x³)) exp(-shape (x - mean)² / (2 mean² x)),   x > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    mean : float or array, optional
        Above 0.
    shape : float or array, optional
        Above 0, in the units of x. The variance is mean³ / shape.

    Notes
    -----
    In SciPy this is ``invgauss(mu=mean / shape, scale=shape)``. The sufficient statistic is T = (x,
    1 / x).

    The fit has a closed form. Values that are all equal have no estimate of both parameters, and
    raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.InverseGaussian().fit([1.2, 0.7, 3.1, 2.2, 4.8]).model
    >>> np.round([model.mean, model.shape], 3)
    array([2.4  , 4.295])
    >>> model.cdf([1, 5]).round(3)
    array([0.173, 0.919])
    """

    mean = Positive()
    shape = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, mean: ArrayLike | None = None, shape: ArrayLike | None = None) -> None:
        super().__init__(mean=mean, shape=shape)

    def as_linked(self) -> Linking:
        return Linking(self.domains, RowLaw.INVERSE_GAUSSIAN_ROWS, Dispersion("shape", -1))

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        deviation = x - self.mean
        distance = (deviation / self.mean) * (deviation / x) * (self.shape / self.mean)
        distance = np.where(deviation == 0, 0, distance)
        return 0.5 * (np.log(self.shape) - distance) + self._log_base(x)

    def _tails(self, x: Floats) -> tuple[Floats, Floats]:
        """By scaled error functions. SciPy's tails overflow, and its quantiles go astray there."""
        x = np.maximum(x, 0)
        near, far = np.sqrt(self.shape / 2 / x), np.sqrt(self.shape / 2) * np.sqrt(x) / self.mean
        z = np.where(x < np.inf, near * ((x - self.mean) / self.mean), x)
        own, mirrored = special.erfcx(np.abs(z)), special.erfcx(far + near)
        lesser = np.exp(-z * z) / 2 * np.where(z < 0, own + mirrored, np.maximum(own - mirrored, 0))
        cdf, sf = np.where(z < 0, lesser, 1 - lesser), np.where(z < 0, 1 - lesser, lesser)
        if np.any(cancels := (near < 1e-5 * np.maximum(far, 1)) & (far < 40)):
            # The two error functions are nearly equal, so their difference comes from the slope.
            slope = np.maximum(2 / np.sqrt(np.pi) - 2 * far * special.erfcx(far), 0)
            sf = np.where(cancels, np.exp(-z * z) * near * slope, sf)
        return cdf, sf

    def _cdf(self, x: Floats) -> Floats:
        return self._tails(x)[0]

    def _sf(self, x: Floats) -> Floats:
        return self._tails(x)[1]

    def _ppf(self, q: Floats) -> Floats:
        zero = 0 * self.mean * self.shape
        return inverted(self._cdf, self._sf, q, zero, zero + np.inf)

    def _isf(self, q: Floats) -> Floats:
        zero = 0 * self.mean * self.shape
        return inverted(self._cdf, self._sf, q, zero, zero + np.inf, upper=True)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        # Michael, Schucany and Haas's two roots, in a form that does not cancel.
        y = rng.standard_normal(size) ** 2 * (self.mean / (2 * self.shape))
        ratio: Floats = 1 + y + np.sqrt(y) * np.sqrt(y + 2)
        return self.mean * np.where(rng.random(size) * (1 + ratio) <= ratio, 1 / ratio, ratio)

    def _var(self) -> Floats:
        return self.mean**2 * (self.mean / self.shape)

    def _scipy(self) -> tuple[str, Values]:
        return "invgauss", {"mu": self.mean / self.shape, "scale": self.shape}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.RECIPROCAL, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        shift = 0 if self.mean is None else summary.mean_less(self.mean) / self.mean
        shape = summary.centre / (summary.gap + shift**2)
        return Solution({"mean": summary.centre, "shape": shape})

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        mean = spread.centre if self.mean is None else self.mean
        sd = np.hypot(spread.gap, spread.mean_less(mean))
        return {"mean": mean, "shape": mean * (mean / sd) ** 2}

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        spread = 0.5 * summary.gap * (self.shape / summary.centre)
        return self.log_density(summary.centre) - spread + 1.5 * summary.extra

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        tilt = kernels.log_ratio(summary.centre, self.mean)
        return term(Loss.INVERSE_GAUSSIAN, 2, self.shape / summary.centre, tilt, summary.gap)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return {
            "mean": self.mean * np.sqrt(self.mean / self.shape),
            "shape": self.shape * np.sqrt(2),
        }

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(x, 1 / x)

    def _log_base(self, x: Floats) -> Floats:
        return -1.5 * np.log(x) - LOG_ROOT_TWO_PI

    def _natural(self) -> Floats:
        return vector(-self.shape / (2 * self.mean**2), -self.shape / 2)

    def values_from_natural(self, eta: Floats) -> Values:
        return {"mean": np.sqrt(eta[..., 1] / eta[..., 0]), "shape": -2 * eta[..., 1]}

    def unchecked_in_domain(self, eta: Floats) -> Bools | np.bool_:
        return (eta < 0).all(axis=-1)

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        shape_over_mean: Floats = 2 * np.sqrt(eta[..., 0] * eta[..., 1])
        return -shape_over_mean - 0.5 * np.log(-2 * eta[..., 1])

    def _moments(self) -> Floats:
        return vector(self.mean, 1 / self.mean + 1 / self.shape)

    def values_from_moments(self, mu: Floats) -> Values:
        return {"mean": mu[..., 0], "shape": 1 / (mu[..., 1] - 1 / mu[..., 0])}

    def _fisher(self) -> Floats:
        mean, shape = self.mean, self.shape
        return symmetric(self._var(), -mean / shape, (1 / mean + 2 / shape) / shape)

    def _entropy(self) -> Floats:
        # E log x = log(mean) - exp(z) E1(z), which is Tricomi's U(1, 1, z) once exp overflows.
        z = 2 * self.shape / self.mean
        gap = np.where(
            z < 500, np.exp(z) * special.exp1(z), special.hyperu(1, 1, np.maximum(z, 500))
        )
        return 0.5 - 0.5 * np.log(self.shape) - self._log_base(self.mean) - 1.5 * gap

    def _kl(self, other: InverseGaussian) -> Floats:
        shift = (self.mean - other.mean) / other.mean
        of_shapes = kernels.log_shortfall(other.shape, self.shape)
        return 0.5 * (of_shapes + other.shape / self.mean * shift**2)
