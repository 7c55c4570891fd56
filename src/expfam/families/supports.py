"""The sets of numbers on which a user can define a family."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Bools
from expfam.data.containers import as_data
from expfam.data.support import LARGEST, Support, ends_of


# Saved statistics are named with the reprs of these classes, which therefore must not change.
@dataclass(frozen=True)
class Interval:
    """The real numbers from `low` to `high`, as the support of a `Family` or a `Custom`.

    Parameters
    ----------
    low, high : float
        The bounds, with `low` below `high`. Either may be infinite. A finite one is included.

    Examples
    --------
    >>> half_line = ef.Interval(0, np.inf)
    >>> half_line.contains([-1, 0, 2.5, np.inf])
    array([False,  True,  True, False])
    """

    low: float
    high: float
    whole: ClassVar[bool] = False  # whether it holds only whole numbers

    def __post_init__(self) -> None:
        are_numbers = all(isinstance(bound, Real) for bound in (self.low, self.high))
        if not (are_numbers and self.low < self.high):
            raise ValueError(f"{self!r} needs two numbers with low below high")

    @property
    def limits(self) -> Support:
        """The same set, in the form that the kernels check."""
        text = f"{'whole' if self.whole else 'finite'} numbers from {self.low} to {self.high}"
        return Support(text, max(self.low, -LARGEST), min(self.high, LARGEST), self.whole)

    def contains(self, x: ArrayLike) -> Bools:
        """Which values lie in the set.

        Parameters
        ----------
        x : array_like
            The values.

        Returns
        -------
        array of bool
            It is False for NaN and for infinities.

        Examples
        --------
        >>> ef.Interval(0, 1).contains([0.5, 2, np.nan])
        array([ True, False, False])
        """
        return self.limits.contains(as_data(x).floats())


@dataclass(frozen=True)
class Integers(Interval):
    """The whole numbers from `low` to `high`, as the support of a `Family` or a `Custom`.

    Parameters
    ----------
    low, high : int or float
        The bounds, both included, with `low` below `high`. Either may be infinite. A finite one is
        a whole number of at most 2**52 in size.

    Examples
    --------
    >>> counts = ef.Integers(0, np.inf)
    >>> counts.contains([-1, 0, 2.5, 3])
    array([False,  True, False,  True])
    """

    whole: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for bound in (self.low, self.high):
            if np.isfinite(bound) and (bound % 1 or abs(bound) > 2**52):
                raise ValueError(f"{self!r} needs whole numbers below 2^52, or infinities")


def interval_of(limits: Support) -> Interval:
    """The least `Interval` or `Integers` that holds these values."""
    low, high = ends_of(limits)
    if limits.whole:
        return Integers(low, high if high <= 2**52 else np.inf)
    return Interval(low, max(high, float(np.nextafter(low, np.inf))))


def checked_bound(name: str, bound: object) -> float:
    """An end of a support that the user gave; a ValueError unless it is one finite number."""
    if not (isinstance(bound, Real) and np.isfinite(float(bound))):
        raise ValueError(f"{name} must be one finite number, not {bound!r}")
    return float(bound)
