"""What the families of extremes share: the Gumbel's tails, and a warp that holds through 0."""

from __future__ import annotations

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from expfam._types import Floats
from expfam.core.chances import log_complement

_ORDERS = np.arange(2, 42)
# The series of (lgamma(1 - s) - euler_gamma s) / s², which has converged for |s| <= 0.3.
_LOG_GAMMA_SERIES = special.zeta(_ORDERS) / _ORDERS


def gumbel_log_tail(z: Floats, upper: bool) -> Floats:
    """Of the standard Gumbel of maxima. Far up, its tail is exp(-z), which may underflow."""
    log_cdf = -np.exp(-z)
    return np.where(z > 40, -z, log_complement(log_cdf)) if upper else log_cdf


def gumbel_log_density(z: Floats) -> Floats:
    """Of the standard Gumbel of maxima."""
    return np.where(z < -710, -np.inf, -z - np.exp(-z))


def gumbel_quantile(p: Floats, upper: bool) -> Floats:
    """Of the standard Gumbel of maxima."""
    return -np.log(-(np.log1p(-p) if upper else np.log(p)))


def warped(z: Floats, shape: Floats) -> Floats:
    """log(1 + shape z) / shape. It is z at a shape of 0, and infinite beyond the support."""
    product = shape * z
    log = np.where(product == np.inf, np.log(np.abs(shape)) + np.log(np.abs(z)), np.log1p(product))
    is_plain = (shape == 0) | (np.abs(product) < 1e-17)
    return np.where(is_plain, z, np.where(product < -1, -np.inf, log) / shape)


def unwarped(h: Floats, shape: Floats) -> Floats:
    """The inverse of `warped`."""
    product = shape * h
    return np.where((shape == 0) | (np.abs(product) < 1e-17), h, np.expm1(product) / shape)


def log_jacobian(h: Floats, shape: Floats) -> Floats:
    """The log of the warp's slope, less h. At a shape of -1 it is 0, even at the upper end."""
    return np.where(shape == -1, 0.0, -(1 + shape) * h)


def log_gamma_excess(s: Floats) -> Floats:
    """(lgamma(1 - s) - euler_gamma s) / s², with its digits near 0. It is infinite from 1."""
    direct = (special.gammaln(1 - s) - np.euler_gamma * s) / s**2
    near_zero = polyval(np.clip(s, -0.3, 0.3), _LOG_GAMMA_SERIES)
    return np.where(s >= 1, np.inf, np.where(np.abs(s) < 0.3, near_zero, direct))


def gamma_moments(s: Floats) -> tuple[Floats, Floats]:
    """Of an Exponential to the power -s: log(mean) / s, and variance / (mean s)²."""
    excess = log_gamma_excess(s)
    spread = np.where(s >= 0.5, np.inf, 4 * log_gamma_excess(2 * s) - 2 * excess)
    return np.euler_gamma + s * excess, unwarped(spread, s**2)
