"""An exponential family from its statistic, its support and its base measure."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats
from expfam.core.parameters import short
from expfam.data.containers import as_data
from expfam.families.derived.custom.bases import independent_part
from expfam.families.derived.custom.fitting import CustomFitting
from expfam.families.derived.custom.form import Form
from expfam.families.derived.custom.natural import CustomNatural
from expfam.families.derived.custom.points import Points
from expfam.families.derived.custom.quadrature import first_grid
from expfam.families.supports import Interval

MAX_BREAKS = 10_000


class Custom(CustomFitting, CustomNatural):
    """The exponential family with a statistic of your own, normalised by quadrature.

    Its density is p(x) = h(x) exp(natural·T(x) − A(natural)) on a support.

    Parameters
    ----------
    statistic : callable
        T. From an array of shape (n,) it gives shape (n, p), or (n,).
    support : Interval, Integers or list of numbers
        The values that x can take.
    log_base : callable, optional
        log h, which is 0 by default. It may be -inf.
    natural : array_like, optional
        η. If it is left out, `fit` estimates it.
    breaks : list of numbers, optional
        Points at which T or log h has a step, a kink or a spike. They are needed only for a
        feature that is too narrow or too remote to be found.

    Attributes
    ----------
    natural : ndarray or None
        η, along the last axis. It is the only parameter.
    support : Interval, Integers or ndarray
        As given, with a list of numbers sorted.

    Examples
    --------
    With T(x) = x on the half line, it is the exponential family:

    >>> fit = ef.Custom(lambda x: x, ef.Interval(0, np.inf)).fit([1, 2, 9])
    >>> fit.params["natural"].round(4)
    array([-0.25])

    An exponential whose density is doubled on a window:

    >>> def statistic(x):
    ...     return np.column_stack([x, (1 < x) & (x < 2)])
    >>> model = ef.Custom(statistic, ef.Interval(0, np.inf), natural=[-1, np.log(2)], breaks=[1, 2])
    >>> round(float(model.cdf(2) - model.cdf(1)), 4)
    0.3773
    """

    def __init__(
        self,
        statistic: Callable[[Floats], ArrayLike],
        support: Interval | ArrayLike,
        log_base: Callable[[Floats], ArrayLike] | None = None,
        *,
        natural: Any = None,
        breaks: ArrayLike | None = None,
    ) -> None:
        if isinstance(support, Interval):
            form = Form(statistic, support, log_base)
        else:
            form = Form(statistic, Points(support), log_base)
        with np.errstate(all="ignore"):
            self._statistic_name = f"Custom({_digest(form)}, {form.support!r})"
            if breaks is not None:
                form = form.with_breaks(_checked_breaks(breaks, form.support))
            self.form, self._focus = form, form.rule.default_focus()
            self._span = independent_part(first_grid(form), self._focus)
        super().__init__(natural=None if natural is None else np.atleast_1d(natural))

    @property
    def support(self) -> Interval | Floats:
        """The values that x can take.

        Examples
        --------
        >>> ef.Custom(np.log, ef.Integers(1, 9)).support
        Integers(low=1, high=9)
        """
        support = self.form.support
        return support.values.copy() if isinstance(support, Points) else support

    def to_scipy(self) -> NoReturn:
        self.require_set("to_scipy")
        raise TypeError("SciPy has no counterpart of a Custom family")

    def identity(self) -> tuple[object, ...]:
        # Breaks help to work a distribution out, and are no part of it.
        return self.form.statistic, self.form.support, self.form.log_base, super().identity()

    def statistic_name(self) -> str:
        return self._statistic_name

    def parameter_labels(self, name: str) -> None:
        return None


def _digest(form: Form) -> str:
    """A name for the form in any process. Saved statistics hold it, so it must not change."""
    grid = first_grid(form)
    values = np.arcsinh(np.append(grid.t, grid.base)[::7]).round(6) + 0.0
    return hashlib.sha256(np.nan_to_num(values).tobytes()).hexdigest()[:12]


def _checked_breaks(breaks: ArrayLike, support: Interval | Points) -> Floats:
    points = as_data(breaks).floats()
    within = np.isfinite(points) & (support.low <= points) & (points <= support.high)
    if points.ndim > 1 or points.size > MAX_BREAKS or not within.all():
        raise ValueError(
            f"breaks must be a list of up to {MAX_BREAKS} finite numbers from {support.low} to "
            f"{support.high}, not {short(points)}"
        )
    return points.reshape(-1)
