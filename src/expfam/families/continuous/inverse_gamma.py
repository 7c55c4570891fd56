"""The inverse Gamma distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Bools, Floats, Shape, Values
from expfam.core.domains import Positive
from expfam.core.options import Options, Solution
from expfam.core.protocols import MatchesMoments
from expfam.data.block import Block
from expfam.data.support import LARGEST, POSITIVE
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.continuous.gamma import Gamma, gamma_losses, gamma_unit_stderr
from expfam.families.gamma_tails import gamma_quantile, gamma_tail
from expfam.families.matrices import outer, vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Term
from expfam.summaries.gaps import Gap, Gaps

_GAMMA = Gamma()
# Maps T = (log x, 1 / x) to the Gamma's statistic of 1 / x, and back.
_FLIP: Floats = np.array([-1.0, 1.0])


class InverseGamma(ClosedFormFamily[Gaps], SimpleExponentialFamily[Gaps], MatchesMoments[Gaps]):
    """The inverse Gamma distribution, for positive amounts with a heavy right tail.

    It is the distribution of x where 1 / x is Gamma(shape, 1 / scale), and is often used for
    variances. The density is::

        scale^shape x^(-shape - 1) exp(-scale / x) / Γ(shape),   x > 0

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    shape : float or array, optional
        Above 0. The mean is finite only above 1, and the variance only above 2.
    scale : float or array, optional
        Above 0, in the units of x.

    Notes
    -----
    In SciPy this is ``invgamma(a=shape, scale=scale)``. The sufficient statistic is T = (log x, 1 /
    x).

    The shape is found by Newton's method. Values that are all equal have no estimate of both
    parameters, and raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.InverseGamma().fit([1.2, 0.7, 3.1, 2.2, 4.8]).model
    >>> np.round([model.shape, model.scale], 3)
    array([2.315, 3.565])
    >>> model.sf([5, 10]).round(3)
    array([0.103, 0.026])
    """

    shape = Positive()
    scale = Positive()
    limits = POSITIVE
    natural_size = 2

    def __init__(self, *, shape: ArrayLike | None = None, scale: ArrayLike | None = None) -> None:
        super().__init__(shape=shape, scale=scale)

    # Distribution

    def log_density(self, x: Floats) -> Floats:
        shortfall = kernels.log_shortfall(self.scale / self.shape, x)
        return kernels.gamma_peak(self.shape) - self.shape * shortfall - np.log(x)

    def _cdf(self, x: Floats) -> Floats:
        return gamma_tail(self.shape, self.scale / np.where(x <= 0, 0.0, x), upper=True)

    def _sf(self, x: Floats) -> Floats:
        return gamma_tail(self.shape, self.scale / np.where(x <= 0, 0.0, x), upper=False)

    def _ppf(self, q: Floats) -> Floats:
        return self.scale / gamma_quantile(self.shape, q, upper=True)

    def _isf(self, q: Floats) -> Floats:
        return self.scale / gamma_quantile(self.shape, q, upper=False)

    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        return np.minimum(self.scale / rng.standard_gamma(self.shape, size), LARGEST)

    def _mean(self) -> Floats:
        return self.scale / np.maximum(self.shape - 1, 0)

    def _var(self) -> Floats:
        return self._mean() ** 2 / np.maximum(self.shape - 2, 0)

    def _scipy(self) -> tuple[str, Values]:
        return "invgamma", {"a": self.shape, "scale": self.scale}

    # Fitting

    def summarise(self, block: Block) -> Gaps:
        return Gaps.of(Gap.INVERSE_LOG, block, self.limits)

    def estimate(self, summary: Gaps, options: Options) -> Solution:
        of_inverses = _of_inverses(self).estimate(summary, options)
        return Solution(_with_inverse_scale(of_inverses.values), of_inverses.steps)

    def match_moments(self, summary: Gaps, spread: Gaps, options: Options) -> Values:
        if self.shape is not None:
            shape = self.shape
        elif self.scale is not None:
            shape = 1 + self.scale / spread.centre
        else:
            shape = 2 + (spread.centre / spread.gap) ** 2
        return {"shape": shape, "scale": spread.centre * (shape - 1)}

    def mean_log_likelihood(self, summary: Gaps) -> Floats:
        return self.log_density(1 / summary.centre) - (self.shape + 1) * summary.gap

    def compiled_losses(self, summary: Gaps) -> list[Term]:
        return gamma_losses(self.shape, self.shape * (1 / self.scale), summary, power=-1)

    def _unit_stderr(self, summary: Gaps, free: tuple[str, ...]) -> Values:
        # A scale and its inverse have the same relative error.
        return gamma_unit_stderr(self.shape, self.scale, free)

    def estimate_dependence(self, summary: Gaps, free: tuple[str, ...]) -> Floats | None:
        dependence = _of_inverses(self).estimate_dependence(summary, free)
        return None if dependence is None else dependence * outer(_FLIP)

    # Natural parameters

    def _statistic(self, x: Floats) -> Floats:
        return vector(np.log(x), 1 / x)

    def _natural(self) -> Floats:
        return vector(-self.shape - 1, -self.scale)

    def values_from_natural(self, eta: Floats) -> Values:
        return {"shape": -eta[..., 0] - 1, "scale": -eta[..., 1]}

    def unchecked_in_domain(self, eta: Floats) -> Bools:
        return (eta[..., 0] < -1) & (eta[..., 1] < 0)

    def unchecked_log_partition(self, eta: Floats) -> Floats:
        return special.gammaln(-eta[..., 0] - 1) + (eta[..., 0] + 1) * np.log(-eta[..., 1])

    def _moments(self) -> Floats:
        return _of_inverses(self).moments * _FLIP

    def values_from_moments(self, mu: Floats) -> Values:
        return _with_inverse_scale(_GAMMA.values_from_moments(mu * _FLIP))

    def _fisher(self) -> Floats:
        return _of_inverses(self).fisher * outer(_FLIP)

    def _entropy(self) -> Floats:
        return _of_inverses(self).entropy + 2 * self._moments()[..., 0]

    def _kl(self, other: InverseGamma) -> Floats | float:
        return _of_inverses(self).kl(_of_inverses(other))


def _of_inverses(model: InverseGamma) -> Gamma:
    """The distribution of 1 / x."""
    scale = None if model.scale is None else 1 / model.scale
    return _GAMMA.with_values({"shape": model.shape, "scale": scale})


def _with_inverse_scale(values: Values) -> Values:
    return values | {"scale": 1 / values["scale"]}
