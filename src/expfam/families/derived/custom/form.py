"""What a user gives to define a Custom family: T, the support and log h."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Floats
from expfam.families.derived.custom.panels import Rule, rule_for
from expfam.families.derived.custom.points import Points
from expfam.families.supports import Interval

LARGEST_STATISTIC = 1e150  # so that its square is finite
NAME_BREAKS = "If T has a window or a spike too narrow to be found, name its edges in breaks=."


class Terms(NamedTuple):
    """T and log h at some x. Where either is undefined, T is 0 and log h is NaN."""

    t: Floats  # with a last axis over its columns
    base: Floats


@dataclass(frozen=True)
class Form:
    """What the user wrote. `breaks` also holds the points that data have shown to need an edge."""

    statistic: Callable[[Floats], ArrayLike]
    support: Interval | Points
    log_base: Callable[[Floats], ArrayLike] | None
    breaks: tuple[float, ...] = ()

    @cached_property
    def rule(self) -> Rule:
        """The way to sum over the support."""
        return rule_for(self.support)

    def with_breaks(self, points: Floats) -> Form:
        """A copy with these breaks as well."""
        return replace(self, breaks=tuple(np.union1d(self.breaks, points).tolist()))

    @np.errstate(all="ignore")
    def at(self, x: Floats) -> Terms:
        """T and log h, for x of any shape."""
        flat = np.array(x, dtype=np.float64).reshape(-1)
        t = np.asarray(self.statistic(flat.copy()), dtype=np.float64)
        if t.ndim == 1:
            t = t[:, None]
        if t.ndim != 2 or len(t) != len(flat) or not t.shape[1]:
            raise TypeError(
                f"For x of shape {flat.shape}, the statistic must have shape ({len(flat)}, p), not "
                f"{t.shape}. np.column_stack([...]) gives that."
            )
        base: Floats = np.zeros(len(flat))
        if self.log_base is not None:
            base[:] = self.log_base(flat)
        # Testing row by row is slow, and seldom needed.
        if not (np.abs(t).max(initial=0) < LARGEST_STATISTIC and base.max(initial=0) < np.inf):
            defined = (np.abs(t) < LARGEST_STATISTIC).all(axis=1) & (base < np.inf)
            t, base = np.where(defined[:, None], t, 0), np.where(defined, base, np.nan)
        return Terms(t.reshape(*np.shape(x), t.shape[1]), base.reshape(np.shape(x)))

    def agrees(self, x: Floats, terms: Terms, tolerance: float = 1e-12) -> bool:
        """Whether T and log h have these values at x, to a relative tolerance."""
        return all(
            # They are nearly always equal, which is much quicker to test.
            np.array_equal(own, given)
            or np.allclose(own, given, rtol=tolerance, atol=0, equal_nan=True)
            for own, given in zip(self.at(x), terms, strict=True)
        )


def not_finite(x: float, where: str = "at") -> ValueError:
    """The error for a form that is undefined on part of its support."""
    return ValueError(
        f"The statistic or log_base is not finite {where} x = {x:.6g}. Narrow the support."
    )
