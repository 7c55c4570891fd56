"""Point masses beside one density. Each row shows which it came from, so there is no need of EM."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import special

from expfam._types import Bools, Floats, Values
from expfam.core.components import Atom
from expfam.core.composite import Composite, names_in_part, prefixed
from expfam.core.domains import Simplex
from expfam.core.options import Options, Solution
from expfam.core.protocols import solve
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.latent.components import atom_locations
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals


def is_inflated(components: Sequence[BaseFamily]) -> bool:
    """Whether they are one density, and one or more atoms at distinct, known places."""
    others = [each for each in components if not isinstance(each, Atom)]
    if len(others) != 1 or others[0].row_spec.measure == "mass":
        return False
    return 0 < len(set(atom_locations(components))) == len(components) - 1


class Inflated(Composite[BaseFamily, Joint], BaseFamily[Joint]):
    """The fit of such a mixture. Its summary has the weight of each part, and the density's own."""

    weights = Simplex()

    @property
    def _density_key(self) -> int:
        parts = enumerate(self.named_parts.values())
        return next(j for j, part in parts if not isinstance(part, Atom))

    @property
    def _density(self) -> BaseFamily:
        return self.named_parts[self._density_key]

    def as_sufficient(self) -> Self | None:
        return None if self._density.as_sufficient() is None else self

    def stack_key(self) -> None:
        return None

    def statistic_name(self) -> str:
        parts = self.named_parts.values()
        names = [repr(part) if isinstance(part, Atom) else part.statistic_name() for part in parts]
        return f"Mixture({', '.join(names)})"

    # Rows

    def _split(self, block: Block) -> tuple[Bools, Block]:
        """Which rows belong to each part; and the block with no weight on those at an atom."""
        x = block.data.floats()
        members = [x == location for location in atom_locations(list(self.named_parts.values()))]
        others = ~np.logical_or.reduce(members)
        members.insert(self._density_key, others & ~np.isnan(x))
        weights = others * (1.0 if block.weights is None else block.weights)
        return np.array(members), block.weighing(weights)

    def summarise(self, block: Block) -> Joint:
        members, others = self._split(block)
        own, counts = self._density.summarise(others), block.sums(members.T)
        tally = np.vstack([counts.sum(axis=1), own.tally[1:]])
        return Joint([Totals(tally, counts), own])

    def first_fault(self, block: Block) -> Fault | None:
        return self._density.first_fault(self._split(block)[1])

    def lacks_structure(self) -> bool:
        return self._density.lacks_structure()

    def adopt(self, summary: Joint) -> tuple[Self, Joint]:
        totals, own = summary.parts
        if not (self.lacks_structure() and np.any(own.n)):
            return self, summary
        parts = list(self.named_parts.values())
        parts[self._density_key], own = self._density.adopt(own)
        return self.with_parts(parts), Joint([totals, own], summary.tally)

    def lacks_data(self, summary: Joint) -> Bools:
        needed = summary.parts[1] if self._density.free_parameters() else summary
        empty: Bools = needed.n == 0
        return empty

    # Estimates

    def estimate(self, summary: Joint, options: Options) -> Solution:
        totals, own, density = summary.part(0, Totals), summary.parts[1], self._density
        if options.method != "mle":
            raise ValueError("A Mixture is fitted by maximum likelihood only")
        if not np.ndim(own.n) and not own.n and density.free_parameters():
            raise DataError("Every row is at a point mass, so the density has nothing to fit")
        found = solve(density, own, options.for_part(density))
        weights = totals.sums / totals.n[..., None]
        values = {"weights": weights, **prefixed(self._density_key, found.values)}
        return Solution(values, found.steps, found.status)

    def why_no_mle(self, summary: Joint, options: Options) -> str:
        return self._density.why_no_mle(summary.parts[1], options)

    def log_likelihood(self, summary: Joint) -> Floats:
        totals, own = summary.part(0, Totals), summary.parts[1]
        of_density = np.where(own.n > 0, self._density.log_likelihood(own), 0)
        total: Floats = special.xlogy(totals.sums, self.weights).sum(axis=-1) + of_density
        return total

    def mean_log_likelihood(self, summary: Joint) -> Floats:
        return self.log_likelihood(summary) / summary.n

    def standard_errors(self, summary: Joint, free: tuple[str, ...]) -> Values:
        key, density = self._density_key, self._density
        errors = density.standard_errors(summary.parts[1], names_in_part(key, density, free))
        variances = self.weights * (1 - self.weights) / np.asarray(summary.n)[..., None]
        return {"weights": np.sqrt(variances), **prefixed(key, errors)}

    def estimate_dependence(self, summary: Joint, free: tuple[str, ...]) -> Floats:
        density = self._density
        names = names_in_part(self._density_key, density, free)
        own = density.estimate_dependence(summary.parts[1], names)
        blocks = [diagonal(self.weights) - outer(self.weights)] if "weights" in free else []
        blocks.append(np.eye(sum(density.count_entries(names))) if own is None else own)
        return block_diagonal(blocks)
