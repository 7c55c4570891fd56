"""Student's t distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from expfam._build import kernels
from expfam._types import Floats, Shape, Values
from expfam.core.domains import Positive, Real
from expfam.core.forms import SCALE, SHAPE, Form, Law, Location, Reciprocal, Role
from expfam.data.support import LARGEST, REAL
from expfam.families.bisection import bisect
from expfam.families.compiled import CompiledFamily
from expfam.families.continuous.normal import LOG_ROOT_TWO_PI
from expfam.families.formulas.extremes import warped


class StudentT(CompiledFamily):
    """Student's t distribution, for values that are symmetric but have heavy tails.

    It suits returns, and errors with outliers. With z = (x - location) / scale, the density is::

        Γ((df + 1) / 2) / (Γ(df / 2) √(df π) scale) (1 + z² / df)^(-(df + 1) / 2)

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    df : float or array, optional
        The degrees of freedom, above 0. At 1 this is the Cauchy, and at inf the Normal.
    location : float or array, optional
        The median.
    scale : float or array, optional
        Above 0. The standard deviation is scale √(df / (df - 2)), where df is above 2.

    Notes
    -----
    In SciPy this is ``t(df=df, loc=location, scale=scale)``. Data whose tails are no heavier than a
    Normal's give df = inf, with the status "boundary".

    The likelihood has no bound as the scale and df both shrink onto one value, so the estimate is
    its peak. If most values are equal there may be none, and `fit` raises `NoMLEError`.

    Examples
    --------
    >>> model = ef.StudentT().fit([-0.9, -0.4, -0.1, 0.0, 0.2, 0.3, 0.8, 7.0]).model
    >>> np.round([model.df, model.location, model.scale], 2)
    array([0.91, 0.04, 0.33])
    >>> ef.StudentT().fit([1, 2, 3, 4, 5]).params["df"]
    inf
    """

    df = Positive(limit=np.inf)
    location = Real()
    scale = Positive()
    limits = REAL

    def __init__(
        self,
        *,
        df: ArrayLike | None = None,
        location: ArrayLike | None = None,
        scale: ArrayLike | None = None,
    ) -> None:
        super().__init__(df=df, location=location, scale=scale)

    def as_form(self) -> Form:
        roles = {"df": Reciprocal(SHAPE), "location": Location(), "scale": Role(SCALE)}
        return Form(Law.STUDENT_T, roles)

    def step_unit(self, name: str) -> Floats | float:
        return self.scale if name == "location" else 1.0

    def advice_without_maximum(self) -> str:
        return (
            "It has no bound where many values are equal. Hold df fixed, above the count of those "
            "divided by the count of the others."
        )

    # Distribution

    def _z(self, x: Floats) -> Floats:
        return (x - self.location) / self.scale

    def _log_height(self) -> Floats:
        """The standard log density at 0, in terms that do not cancel for a large df."""
        half = self.df / 2
        peaks = kernels.gamma_peak(half) - kernels.gamma_peak(half + 0.5)
        excess = peaks + (half + 0.5) * np.log1p(0.5 / half) - 0.5
        return np.where(self.df < 1e17, excess, 0) - LOG_ROOT_TWO_PI

    def _log_kernel(self, z: Floats) -> Floats:
        """df log(1 + z² / df), even where z² would overflow."""
        far = self.df * (2 * np.log(np.abs(z)) - np.log(self.df))
        return np.where((np.abs(z) > 1e150) & (self.df < 1e200), far, warped(z * z, 1 / self.df))

    def log_density(self, x: Floats) -> Floats:
        kernel = (1 + 1 / self.df) * self._log_kernel(self._z(x))
        density = self._log_height() - kernel / 2 - np.log(self.scale)
        return np.where(self.df < 1e-300, -np.inf, density)  # whose reciprocal may overflow

    def _standard_cdf(self, z: Floats) -> Floats:
        # Far out the tail is a power, and SciPy's square of z would overflow.
        is_far = (np.abs(z) > 1e100) & (self.df < 10)
        far = np.exp(self._log_height() - (self._log_kernel(z) + np.log(self.df)) / 2)
        return np.where(is_far, np.where(z < 0, far, 1 - far), special.stdtr(self.df, z))

    def _cdf(self, x: Floats) -> Floats:
        return self._standard_cdf(self._z(x))

    def _sf(self, x: Floats) -> Floats:
        return self._standard_cdf(-self._z(x))

    def quantile(self, p: Floats, upper: bool) -> Floats:
        lesser = np.minimum(p, 1 - p)
        z = -np.abs(special.stdtrit(self.df, lesser))
        # SciPy's inverse fails far into a tail, so it is checked.
        is_wrong = ~(np.abs(self._standard_cdf(z) - lesser) <= 1e-12 * lesser) & (lesser > 0)
        if np.any(is_wrong):
            low, high = np.where(is_wrong, -np.inf, 0), np.zeros(np.shape(z))
            found = bisect(lambda z: self._standard_cdf(z) >= lesser, low, high)
            z = np.where(is_wrong, np.where(found == -LARGEST, -np.inf, found), z)
        z = np.where(lesser == 0, -np.inf, z)
        return self.location + self.scale * np.where((p < 0.5) == upper, -z, z)

    @np.errstate(all="ignore")
    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        z = rng.standard_t(np.minimum(self.df, 1e30), size)
        return np.clip(self.location + self.scale * z, -LARGEST, LARGEST)

    def _mean(self) -> Floats:
        return np.where(self.df > 1, self.location, np.nan)

    def _var(self) -> Floats:
        return np.where(self.df > 1, self.scale**2 / np.maximum(1 - 2 / self.df, 0), np.nan)

    def _scipy(self) -> tuple[str, Values]:
        return "t", {"df": self.df, "loc": self.location, "scale": self.scale}
