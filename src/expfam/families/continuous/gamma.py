"""The Gamma distribution."""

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
from expfam.data.support import POSITIVE, SMALLEST
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.gamma_tails import gamma_quantile, gamma_tail
from expfam.families.matrices import symmetric, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.solvers.roots import find_roots
from expfam.summaries.gaps import Gap, Gaps


def gamma_losses(shape: Floats, mean: Floats, summary: Gaps, power: int) -> list[Term]:
    """The compiled likelihood, where x^power is Gamma. The power is 1 or -1."""
    tilt = kernels.log_ratio(summary.centre, mean)
    return term(Loss.GAMMA, 2, shape, tilt, summary.gap, power)


def gamma_unit_stderr(shape: Floats, scale: Floats, free: tuple[str, ...]) -> Values:
    """The standard errors for one row."""
    # With shape·trigamma(shape) = 1 + slope, nothing cancels however large the shape.
    slope = kernels.digamma_gaps(shape)[1]
    if len(free) == 1:
        return {"shape": np.sqrt(shape / (1 + slope)), "scale": scale / np.sqrt(shape)}
    return {
        "shape": np.sqrt(shape / slope),
        "scale": scale * np.sqrt((1 + slope) / (shape * slope)),
    }


class Gamma(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], MatchesMoments[Gaps]):
    """The Gamma distribution, for positive amounts that are skewed to the right.

    It suits waiting times, rainfall and the sizes of claims. The density is::

        x^(shape - 1) exp(-x / scale) / (Γ(shape) scale^shape),   x > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    shape : float or array, optional
        Above 0. At 1 this is the Exponential, and as it grows it nears the Normal.
    scale : float or array, optional
        Above 0, in the units of x. It is 1 / rate, and the mean is shape × scale.

    Notes
    -----
    In SciPy this is ``gamma(a=shape, scale=scale)``, but here 0 is outside the support. The
    sufficient statistic is T = (log x, x).

    The shape is found by Newton's method. Values that are all equal have no estimate of both
    parameters, and raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.Gamma().fit([1.2, 0.7, 3.1, 2.2, 4.8]).model
    >>> np.round([model.shape, model.scale], 3)
    array([2.505, 0.958])
    >>> model.sf([5, 10]).round(3)
    array([0.064, 0.001])
    >>> ef.Gamma(shape=2).fit([1, 2, 6]).model
    Gamma(shape=2.0, scale=1.5)
    """

    shape = Positive()
    scale = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, shape: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(shape=shape, scale=scale)

    def as_linked(self) -> Linking:
        return Linking(
            {"mean": Positive(), "shape": self.domains["shape"]},
            RowLaw.GAMMA_ROWS,
            Dispersion("shape", -1),
            lambda own: {"shape": own["shape"], "scale": own["mean"] / own["shape"]},
            lambda own: {"mean": own["shape"] * own["scale"], "shape": own["shape"]},
        )

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        shortfall = kernels.log_shortfall(x, self._mean())
        return kernels.gamma_peak(self.shape) - self.shape * shortfall - np.log(x)

    def _cdf(self, x: Floats) -> Floats:
        return gamma_tail(self.shape, x / self.scale, upper=False)

    def _sf(self, x: Floats) -> Floats:
        return gamma_tail(self.shape, x / self.scale, upper=True)

    def _ppf(self, q: Floats) -> Floats:
        return gamma_quantile(self.shape, q, upper=False) * self.scale

    def _isf(self, q: Floats) -> Floats:
        return gamma_quantile(self.shape, q, upper=True) * self.scale

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        # A small shape can underflow to 0, which is outside the support.
        return np.maximum(rng.gamma(self.shape, self.scale, size), SMALLEST)

    def _mean(self) -> Floats:
        return self.shape * self.scale

    def _var(self) -> Floats:
        return self.shape * self.scale**2

    def _scipy(self) -> tuple[str, Values]:
        return "gamma", {"a": self.shape, "scale": self.scale}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.LOG, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        if self.shape is not None:
            return Solution({"scale": summary.centre / self.shape})
        if self.scale is None:
            shape, steps = options.find_roots(kernels.solve_gamma_shape, summary.gap)
        else:
            ratio = summary.centre / self.scale
            shape, steps = options.find_roots(kernels.solve_digamma, ratio, summary.gap)
        return Solution({"shape": shape, "scale": summary.centre / shape}, steps)

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        if self.shape is not None:
            shape = self.shape
        elif self.scale is not None:
            shape = spread.centre / self.scale
        else:
            shape = (spread.centre / spread.gap) ** 2
        return {"shape": shape, "scale": spread.centre / shape}

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        return self.log_density(summary.centre) - (self.shape - 1) * summary.gap

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return gamma_losses(self.shape, self._mean(), summary, power=1)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        return gamma_unit_stderr(self.shape, self.scale, free)

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Floats | None:
        return symmetric(1, -1, 1 + kernels.digamma_gaps(self.shape)[1]) if len(free) == 2 else None

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(np.log(x), x)

    def _natural(self) -> Floats:
        return vector(self.shape - 1, -1 / self.scale)

    def values_from_natural(self, eta: Floats) -> Values:
        return {"shape": eta[..., 0] + 1, "scale": -1 / eta[..., 1]}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return (eta[..., 0] > -1) & (eta[..., 1] < 0)

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return special.gammaln(eta[..., 0] + 1) - (eta[..., 0] + 1) * np.log(-eta[..., 1])

    def _moments(self) -> Floats:
        return vector(special.digamma(self.shape) + np.log(self.scale), self._mean())

    def values_from_moments(self, mu: Floats) -> Values:
        shape = find_roots(kernels.solve_gamma_shape, np.log(mu[..., 1]) - mu[..., 0])[0]
        return {"shape": shape, "scale": mu[..., 1] / shape}

    def _fisher(self) -> Floats:
        return symmetric(special.polygamma(1, self.shape), self.scale, self._var())

    def _entropy(self) -> Floats:
        gap = kernels.digamma_gaps(self.shape)[0]
        return (self.shape - 1) * gap + np.log(self._mean()) - kernels.gamma_peak(self.shape)

    def _kl(self, other: Gamma) -> Floats:
        return (
            kernels.gamma_peak(self.shape)
            - kernels.gamma_peak(other.shape)
            + (other.shape - self.shape) * kernels.digamma_gaps(self.shape)[0]
            + other.shape * kernels.log_shortfall(self._mean(), other.shape * other.scale)
        )
