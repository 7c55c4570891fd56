"""The Dirichlet distribution as functions of alpha, on the last axis. Beta is the case of two."""

from __future__ import annotations

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Bools, Floats
from expfam.families.matrices import diagonal, outer
from expfam.solvers.roots import find_roots


def sum_of_others(values: Floats) -> Floats:
    """For each entry, the sum of all the rest, found without a subtraction."""
    sums = np.zeros(values.shape)
    sums[..., 1:] += np.cumsum(values[..., :-1], axis=-1)
    sums[..., :-1] += np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]
    return sums


def _total(alpha: Floats) -> Floats:
    total: Floats = alpha.sum(axis=-1, keepdims=True)
    return total


def log_density(alpha: Floats, x: Floats) -> Floats:
    """As a product of Gamma densities about their means, which no concentration makes cancel."""
    total = alpha.sum(axis=-1)
    shortfall = kernels.log_shortfall(x, alpha / total[..., None])
    peak: Floats = kernels.gamma_peak(alpha).sum(axis=-1) - kernels.gamma_peak(total)
    fall: Floats = (alpha * shortfall + np.log(x)).sum(axis=-1)
    return peak - fall


def mean(alpha: Floats) -> Floats:
    """E x."""
    return alpha / _total(alpha)


def variance(alpha: Floats) -> Floats:
    """That of each entry."""
    total = _total(alpha)
    return mean(alpha) * sum_of_others(alpha) / total / (total + 1)


def _inverse_information(alpha: Floats) -> tuple[Floats, Floats]:
    """The inverse is diagonal(own) + outer(shared), by the Sherman-Morrison formula."""
    total = _total(alpha)
    slope, total_slope = kernels.digamma_gaps(alpha)[1], kernels.digamma_gaps(total)[1]
    own = alpha / (1 + slope)
    # 1 / trigamma(total) - Σ 1 / trigamma(alpha), less the terms that cancel.
    remainder = _total(alpha * slope / (1 + slope)) - total * total_slope / (1 + total_slope)
    return own, own / np.sqrt(remainder)


def unit_stderr(alpha: Floats) -> Floats:
    """The standard errors of alpha, for one row."""
    own, shared = _inverse_information(alpha)
    return np.hypot(np.sqrt(own), shared)


def unit_covariance(alpha: Floats) -> Floats:
    """The covariance of the estimate of alpha, for one row."""
    own, shared = _inverse_information(alpha)
    return diagonal(own) + outer(shared)


def in_domain(eta: Floats) -> Bools | np.bool_:
    """Whether η = alpha - 1 belongs to a distribution."""
    return (eta > -1).all(axis=-1)


def _log_gaps(alpha: Floats) -> Floats:
    """log E x - E log x."""
    return kernels.digamma_drops(alpha, sum_of_others(alpha))[0]


def mean_logs(alpha: Floats) -> Floats:
    """E log x."""
    return -np.log1p(sum_of_others(alpha) / alpha) - _log_gaps(alpha)


def alpha_from_mean_logs(mu: Floats) -> Floats:
    """The alpha at which E log x is mu."""
    gap = -special.logsumexp(mu, axis=-1, keepdims=True)
    return find_roots(kernels.solve_dirichlet, np.exp(mu + gap), gap, event_ndim=1)[0]


def fisher(alpha: Floats) -> Floats:
    """Cov log x."""
    return diagonal(special.polygamma(1, alpha)) - special.polygamma(1, _total(alpha))[..., None]


def entropy(alpha: Floats) -> Floats:
    """-E log p(x)."""
    spread: Floats = ((alpha - 1) * _log_gaps(alpha)).sum(axis=-1)
    return spread - log_density(alpha, mean(alpha))


def kl(alpha: Floats, other: Floats) -> Floats:
    """E log(p / q), where p has `alpha` and q has `other`."""
    centre = mean(alpha)
    spread: Floats = ((other - alpha) * _log_gaps(alpha)).sum(axis=-1)
    return log_density(alpha, centre) - log_density(other, centre) + spread
