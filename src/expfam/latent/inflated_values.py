"""What point masses beside one density still say where the density has no estimate."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from expfam._types import Array, Bools, Floats, Shape
from expfam.core.array_domains import Simplex
from expfam.core.components import Atom
from expfam.core.composite import Composite
from expfam.core.draws import Sample
from expfam.core.protocols import Smooth
from expfam.data.columns import Data
from expfam.data.pointwise import map_rows
from expfam.data.support import REAL, Support
from expfam.families.base import BaseFamily
from expfam.families.univariate import Univariate, probabilities
from expfam.summaries.joint import Joint


class InflatedValues(Composite[BaseFamily, Joint], BaseFamily[Joint], Univariate[Joint]):
    """A group's density holds NaN if it had too few rows, though the weights are known.

    With no weight it does not matter. Otherwise a result is NaN only if it depends on the density.
    The formulas for a whole model are the mixture's, which comes next among the bases.
    """

    weights = Simplex()

    @property
    def _density_key(self) -> int:
        parts = enumerate(self.named_parts.values())
        return next(j for j, part in parts if not isinstance(part, Atom))

    @property
    def _density(self) -> BaseFamily:
        return self.named_parts[self._density_key]

    @property
    def _density_limits(self) -> Support:
        return self._density.limits if isinstance(self._density, Smooth) else REAL

    def _with_density(self, density: BaseFamily) -> Self:
        parts = self.named_parts | {self._density_key: density}
        return self.with_parts(list(parts.values()))

    def _atoms(self) -> Iterator[tuple[Floats, Floats]]:
        """The place and the weight of each."""
        for j, part in enumerate(self.named_parts.values()):
            if isinstance(part, Atom) and part.atom_location is not None:
                yield part.atom_location, self.weights[..., j]

    def failed_members(self) -> Bools:
        weight = self.weights[..., self._density_key]
        failed: Bools = np.isnan(weight) | (self._density.failed_members() & (weight > 0))
        return failed

    def _evaluate(
        self,
        purpose: str,
        function: Callable[[Self, Data], Array],
        data: Any,
        by: Any = None,
        axis: Any = None,
        workers: int | None = None,
        ends: dict[str, Any] | None = None,
    ) -> Any:
        """The formulas here give NaN of themselves, and only where they must."""
        self.require_set(purpose)
        return map_rows(function, self, data, by, axis, workers, ends)

    def _or_without_density(self, whole: Floats, without: Callable[[], Floats]) -> Floats:
        failed = self.failed_members()
        return np.where(failed, without(), whole) if failed.any() else whole

    # Each of these is NaN where it would take the density's parameters.

    def _mass_at(self, x: Floats) -> Floats:
        is_known = ~self._density_limits.contains(x)
        mass: Floats = np.zeros(())
        for place, weight in self._atoms():
            is_known = is_known | (x == place)
            mass = mass + weight * (x == place)
        return np.where(is_known, mass, np.nan)

    def _tail_at(self, x: Floats, upper: bool) -> Floats:
        limits = self._density_limits
        below = np.where(x <= limits.low, 0, np.where(x >= limits.high, 1, np.nan))
        tail: Floats = self.weights[..., self._density_key] * (1 - below if upper else below)
        for place, weight in self._atoms():
            tail = tail + weight * ((place > x) if upper else (place <= x))
        return np.minimum(tail, 1)

    def _atom_at(self, q: Floats, upper: bool) -> Floats:
        """The one at which the tail jumps past q."""
        found: Floats = np.full((), np.nan)
        for place, weight in self._atoms():
            before, after = (self._tail_at(x, upper) for x in (np.nextafter(place, -np.inf), place))
            if upper:
                jumps = (after <= q) & ((q < before) | (self._tail_at(place, False) == weight))
            else:
                jumps = (q <= after) & ((before < q) | (before == 0))
            found = np.fmin(found, np.where(jumps & (weight > 0), place, np.nan))
        return found

    # The distribution

    def logpdf_rows(self, data: Data) -> Floats:
        def without() -> Floats:
            nothing = 0 * self.weights[..., 0]  # NaN for a group with no fit at all
            return np.where(data.missing(), nothing, np.log(self._mass_at(data.floats())))

        whole = super().logpdf_rows(data)  # type: ignore[safe-super]
        return self._or_without_density(whole, without)

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        whole = super().tail_rows(data, upper)  # type: ignore[safe-super]
        return self._or_without_density(whole, lambda: self._tail_at(data.floats(), upper))

    def log_tail_rows(self, data: Data, upper: bool) -> Floats:
        whole = super().log_tail_rows(data, upper)
        return self._or_without_density(whole, lambda: np.log(self._tail_at(data.floats(), upper)))

    def quantile_rows(self, data: Data, upper: bool) -> Floats:
        whole = super().quantile_rows(data, upper)  # type: ignore[safe-super]
        return self._or_without_density(whole, lambda: self._atom_at(probabilities(data), upper))

    def _mean(self) -> Floats | None:
        mean = super()._mean()
        return None if mean is None else np.where(self.failed_members(), np.nan, mean)

    def _var(self) -> Floats | None:
        var = super()._var()  # type: ignore[safe-super]
        return None if var is None else np.where(self.failed_members(), np.nan, var)

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        density = self._density
        unfitted = density.failed_members()
        if not unfitted.any():
            return super().draw(rng, size)  # type: ignore[safe-super]
        # Its draws there are never chosen, but a sampler may refuse NaN. Any other will do.
        if unfitted.all():
            density = next(part for part in self.named_parts.values() if isinstance(part, Atom))
        else:
            places = np.arange(unfitted.size).reshape(unfitted.shape)
            places[unfitted] = unfitted.argmin()
            density = density.members_at(np.unravel_index(places, unfitted.shape))
        return super(InflatedValues, self._with_density(density)).draw(rng, size)  # type: ignore[safe-super]
