"""The regularised incomplete gamma functions. SciPy's lose their digits for a large shape."""

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from expfam._build import kernels
from expfam._types import Bools, Floats
from expfam.families.bisection import bisect

LARGE = 1e5
# Temme's uniform expansion (DLMF 8.12): a power series in eta for each power of 1 / shape.
_SERIES = (
    (-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600, 1 / 25515, -571 / 261273600),
    (-1 / 540, -1 / 288, 1 / 378, -77 / 77760, 1 / 4860),
    (25 / 6048, -139 / 51840),
)


def gamma_tail(shape: Floats, x: Floats, upper: bool) -> Floats:
    """The mass of a Gamma of scale 1 above x, or up to it."""
    x = np.maximum(x, 0)
    tail: Floats = (special.gammaincc if upper else special.gammainc)(shape, x)
    large = (shape >= LARGE) & (shape < np.inf)
    if not np.any(large):
        return tail
    shortfall, sign = kernels.log_shortfall(x, shape), 1 if upper else -1
    eta = np.copysign(np.sqrt(2 * shortfall), x - shape)
    series = sum(polyval(np.clip(eta, -1, 1), row) / shape**k for k, row in enumerate(_SERIES))
    correction = np.exp(-shape * shortfall) / np.sqrt(2 * np.pi * shape) * series
    return np.where(large, special.ndtr(-sign * eta * np.sqrt(shape)) + sign * correction, tail)


def gamma_quantile(shape: Floats, q: Floats, upper: bool) -> Floats:
    """The x at which `gamma_tail` is q."""
    x: Floats = (special.gammainccinv if upper else special.gammaincinv)(shape, q)
    large = (shape >= LARGE) & (q > 0) & (q < 1)
    if not np.any(large):
        return x
    small_side, above = np.minimum(q, 1 - q), (q < 0.5) == upper
    reach = np.where(large, 45 * np.sqrt(shape), 0)

    def reached(x: Floats) -> Bools:
        past_upper = gamma_tail(shape, x, True) <= small_side
        return np.where(above, past_upper, gamma_tail(shape, x, False) >= small_side)

    return np.where(large, bisect(reached, shape - reach, shape + reach), x)
