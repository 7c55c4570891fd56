"""Point masses beside one density. Each row shows which it came from, so there is no need of EM."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy import special

from expfam._types import Bools, Floats, Values
from expfam.core.components import Atom
from expfam.core.composite import Composite, names_in_part, prefixed
from expfam.core.options import Options, Solution
from expfam.core.protocols import solve
from expfam.core.rows import Rows, RowsView
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.errors import ConvergenceWarning, DataError, GroupWarning
from expfam.families.base import BaseFamily
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.fitting.outcomes import batch_fit, opened, single_fit
from expfam.fitting.sufficient import gather
from expfam.latent.components import atom_locations
from expfam.latent.inflated_values import InflatedValues
from expfam.results.fit import Fit
from expfam.summaries.base import Summary
from expfam.summaries.extremes import Extremes
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals

ALL_AT_ATOMS = (
    "Every row is at a point mass, so the density has nothing to fit. Hold its parameters fixed to "
    "estimate the weights alone."
)


def is_inflated(components: Sequence[BaseFamily]) -> bool:
    """Whether they are one density, and one or more atoms at distinct, known places."""
    others = [each for each in components if not isinstance(each, Atom)]
    if len(others) != 1 or others[0].row_spec.measure == "mass":
        return False
    return 0 < len(set(atom_locations(components))) == len(components) - 1


def _summary(counts: Floats, of_density: Summary) -> Joint:
    """From the weight of each part's rows. Only the density has missing or bad rows."""
    tally = of_density.tally.copy()
    tally[0] = counts.sum(axis=-1)
    return Joint([Totals(tally, counts), of_density])


def _require_likelihood(options: Options) -> None:
    if options.method not in ("mle", "fixed"):
        raise ValueError(
            f"A Mixture is fitted by maximum likelihood only. Leave out method={options.method!r}."
        )


class Inflated(InflatedValues):
    """The fit of such a mixture. Its summary has the weight of each part, and the density's own."""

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
        return _summary(block.sums(members.T), self._density.summarise(others))

    def _survey(self, block: Block) -> Joint:
        """The same before there are parameters, which a density that is not sufficient needs."""
        members, others = self._split(block)
        return _summary(block.sums(members.T), Extremes.of(others, self._density_limits))

    def first_fault(self, block: Block) -> Fault | None:
        return self._density.first_fault(self._split(block)[1])

    def lacks_structure(self) -> bool:
        return self._density.lacks_structure()

    def adopt(self, summary: Joint) -> tuple[Self, Joint]:
        totals, own = summary.parts
        if not (self.lacks_structure() and np.any(own.n)):
            return self, summary
        density, own = self._density.adopt(own)
        return self._with_density(density), Joint([totals, own], summary.tally)

    def lacks_data(self, summary: Joint) -> Bools:
        needed = summary.parts[1] if self._density.free_parameters() else summary
        empty: Bools = (needed.n == 0) & ~self._is_idle(summary)
        return empty

    def _is_idle(self, summary: Joint) -> Bools:
        """The groups in which the density has no rows, and is given no weight."""
        is_idle: Bools = (summary.parts[1].n == 0) & (summary.n > 0)
        if "weights" not in self.free_parameters():
            is_idle = is_idle & (self.weights[..., self._density_key] == 0)
        return is_idle

    def idle_parameters(self, summary: Joint) -> dict[str, Bools]:
        names = (f"{self._density_key}.{name}" for name in self._density.domains)
        return dict.fromkeys(names, self._is_idle(summary))

    def separate_parameters(self) -> list[str]:
        return ["weights"]

    def roughly_fitted(self, block: Block) -> Self:
        return self._with_density(self._density.roughly_fitted(self._split(block)[1]))

    def level_parameters(self, summary: Joint, free: tuple[str, ...]) -> list[str]:
        key, density = self._density_key, self._density
        names = density.level_parameters(summary.parts[1], names_in_part(key, density, free))
        return [f"{key}.{name}" for name in names]

    # Estimates

    def fit_rows(self, rows: Rows, options: Options) -> Fit:
        density = self._density
        # A single density with nothing free can be summarised where it is, in one pass.
        if self.as_sufficient() is not None or not (density.free_parameters() or self.batch_shape):
            return super().fit_rows(rows, options)
        return self._fit_apart(rows, options)

    def _fit_apart(self, rows: Rows, options: Options) -> Fit:
        """The weights by counting, and the density by its own engine on the other rows."""
        _require_likelihood(options)
        rows.require_passes("A mixture whose density has no sufficient statistics")
        key, density = self._density_key, self._density
        stats = gather(self, rows, summarise=self._survey)
        model, surveyed, _ = opened(self, stats, options)
        assert isinstance(surveyed, Joint)
        counts, is_batch = surveyed.part(0, Totals).sums, np.ndim(surveyed.n) > 0
        if not is_batch and not counts[key]:
            raise DataError(ALL_AT_ATOMS)
        start = options.start.named_parts[key] if isinstance(options.start, Composite) else None
        others = RowsView(rows, lambda block: self._split(block)[1], rows.head)
        # The whole fit says once how its groups fared.
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", GroupWarning)
            warnings.simplefilter("ignore", ConvergenceWarning)
            own = density.fit_rows(others, options.for_part(density, start))
        assert isinstance(own.statistics, Summary)
        summary = _summary(counts, own.statistics)
        estimates = {name: own.model.parameter_values()[name] for name in own.free}
        solution = self._solution(summary, Solution(estimates, own.n_iter, own.outcome), options)
        if is_batch:
            return batch_fit(model, solution, summary, options, stats)
        return single_fit(model, solution, summary, options, notes=own.notes)

    def _solution(self, summary: Joint, of_density: Solution, options: Options) -> Solution:
        totals, (values, steps, status, _) = summary.part(0, Totals), of_density
        values = prefixed(self._density_key, values)
        if "weights" in options.free:
            with np.errstate(invalid="ignore"):
                values = {"weights": totals.sums / totals.n[..., None], **values}
        if (no_rows := summary.parts[1].n == 0).any():
            # Whether that is a failure is for `lacks_data` to say.
            steps = np.where(no_rows, 0, steps)
            status = None if status is None else np.where(no_rows, "converged", status)
        return Solution(values, steps, status)

    def estimate(self, summary: Joint, options: Options) -> Solution:
        own, density = summary.parts[1], self._density
        _require_likelihood(options)
        if not np.ndim(own.n) and not own.n and density.free_parameters():
            raise DataError(ALL_AT_ATOMS)
        return self._solution(summary, solve(density, own, options.for_part(density)), options)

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
