"""Finite mixtures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.composite import names_in_part, prefixed
from expfam.core.domains import Simplex
from expfam.core.draws import drawn
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.protocols import solve
from expfam.core.stats import Fault, Part, merge
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data
from expfam.data.limits import checked_count
from expfam.data.pointwise import map_rows
from expfam.errors import DataError
from expfam.families.base import BaseFamily
from expfam.families.bisection import inverted
from expfam.families.discrete.point_mass import PointMass
from expfam.families.matrices import block_diagonal, diagonal, outer
from expfam.families.univariate import Univariate, probabilities
from expfam.fitting.latent import Expected, checked_em
from expfam.latent.emissions import Stage
from expfam.latent.hidden import Hidden
from expfam.latent.search import fit_hidden
from expfam.results.fit import Fit
from expfam.solvers.em import EM
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals


class Mixture(Hidden, Univariate, BaseFamily):
    """Σ weights[j] × components[j], from one family and a count, or from a list of families.

    covariance: for Gaussian components, "full", "diag", "tied" or "spherical".
    Point masses beside one density have a closed form, which also takes `by=`, `axis=` and `stats`.
    """

    weights = Simplex()

    def __init__(
        self, components: BaseFamily | Sequence[BaseFamily], k: int | None = None, *, weights: Any = None,
        covariance: str = "full",
    ) -> None:  # fmt: skip
        parts = self._gather_components(components, k, covariance)
        k = len(parts)
        if weights is not None and np.shape(weights)[-1:] != (k,):
            raise ValueError(f"weights needs one entry for each of the {k} components")
        super().__init__(dict(enumerate(parts)), weights=weights)
        others = [j for j, part in self.named_parts.items() if not isinstance(part, PointMass)]
        atoms = [part.value for part in self.components if isinstance(part, PointMass)]
        closed = (
            len(others) == 1
            and self.named_parts[others[0]].row_spec.measure != "mass"
            and len(atoms) > 0
        )
        closed = (
            closed
            and all(v is not None and not np.ndim(v) for v in atoms)
            and len(set(atoms)) == len(atoms)
        )
        vars(self).update(_density=others[0] if closed else None)

    _density: Any  # the one component that is not a point mass, in the closed form

    def as_sufficient(self) -> Any:
        return None if self._density is None else self

    def stack_key(self) -> None:
        return None

    # Distribution

    def _joint_scores(self, data: Data) -> np.ndarray:
        """log p(row, component), with the components along the first axis."""
        scores, logs = np.moveaxis(self._emissions().scores(data), 0, -1), np.log(self.weights)
        return np.ascontiguousarray(
            np.moveaxis(np.where(logs > -np.inf, scores + logs, -np.inf), -1, 0)
        )

    def _shares(self, data: Data) -> tuple[np.ndarray, np.ndarray]:
        scores = self._joint_scores(data)
        totals = kernels.responsibilities(scores.reshape(len(scores), -1))
        return scores, totals.reshape(scores.shape[1:])

    def logpdf_rows(self, data: Data) -> Any:
        return self._shares(data)[1]

    def log_density(self, x: Any) -> Any:
        return self.logpdf_rows(ArrayData(np.asarray(x)))

    def predict_proba(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """Each component's probability given the row, on a last axis; NaN if it is impossible."""

        def of_rows(model: Mixture, rows: Data) -> Any:
            shares, totals = model._shares(rows)
            return np.moveaxis(np.where(totals > -np.inf, shares, np.nan), 0, -1)

        self.require_set("predict_proba")
        return map_rows(of_rows, self, data, by, axis, workers)

    def predict(
        self, data: Any, *, by: Any = None, axis: Any = None, workers: int | None = None
    ) -> Any:
        """The likeliest component of each row, and -1 for an impossible row."""

        def of_rows(model: Mixture, rows: Data) -> Any:
            scores = model._joint_scores(rows)
            return np.where(scores.max(axis=0) > -np.inf, scores.argmax(axis=0), -1)

        self.require_set("predict")
        return map_rows(of_rows, self, data, by, axis, workers)

    def _averaged(self, values: Sequence[Any]) -> Any:
        weights = np.moveaxis(self.weights, -1, 0)
        return sum(
            np.where(w > 0, w * value, 0) if not self.row_spec.ndim else w * value
            for w, value in zip(weights, values, strict=True)
        )

    def _ordered_parts(self) -> list[Any]:
        if self.row_spec.ndim or any(part.row_spec.period for part in self.components):
            raise TypeError("Only a mixture of numbers on a line has a cdf, an sf and a ppf")
        return self.components

    def tail_rows(self, data: Data, upper: bool) -> Any:
        tails = [part.tail_rows(data, upper) for part in self._ordered_parts()]
        return np.minimum(self._averaged(tails), 1)

    def quantile_rows(self, data: Data, upper: bool) -> Any:
        """By bisection, which lands exactly on a point mass or a count."""
        q = 1 - probabilities(data) if upper else probabilities(data)
        ends = [part.quantile_rows(data, upper) for part in self._ordered_parts()]
        if any(np.asarray(end).dtype == object for end in ends):
            raise TypeError("A mixture of labels that are not numbers has no ppf")
        pairs = zip(np.moveaxis(self.weights, -1, 0), ends, strict=True)
        used = np.broadcast_arrays(*(np.where(weight > 0, end, np.nan) for weight, end in pairs))

        def cdf(x: Any) -> Any:
            return self.tail_rows(ArrayData(np.asarray(x)), upper=False)

        def sf(x: Any) -> Any:
            # A count must be the least whose own cdf reaches q, however that was rounded.
            return (
                1 - cdf(x)
                if self.row_spec.measure == "mass"
                else self.tail_rows(ArrayData(np.asarray(x)), upper=True)
            )

        return inverted(cdf, sf, q, np.fmin.reduce(used), np.fmax.reduce(used))

    def sample(
        self, n: int, *, rng: Any = None, return_states: bool = False, workers: int | None = None
    ) -> Any:
        """`n` independent rows; and, with `return_states`, the component of each."""
        self.require_set("sample")
        if self.batch_shape and not return_states:
            return super().sample(n, rng=rng, workers=workers)
        if self.batch_shape:
            raise ValueError("return_states needs one model. Use fit[key].model.")

        def draw(rng: np.random.Generator, n: int) -> Any:
            states = rng.choice(len(self.named_parts), n, p=self.weights)
            return self._drawn(states, rng), states

        found = drawn(draw, checked_count(n), self.named_parts[0].cells_per_draw, rng, workers)
        return found if return_states else found[0]

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        states = (rng.random(size)[..., None] >= np.cumsum(self.weights, axis=-1)[..., :-1]).sum(-1)
        draws = np.array([part.draw(rng, size) for part in self.components])
        return np.take_along_axis(draws, states.reshape(1, *size, *[1] * self.row_spec.ndim), 0)[0]

    def _mean(self) -> Any:
        means = [part.mean for part in self.components]
        return None if any(mean is None for mean in means) else self._averaged(means)

    def _var(self) -> Any:
        mean = self._mean()
        return (
            None
            if mean is None
            else self._averaged([p.var + (p.mean - mean) ** 2 for p in self.components])
        )

    def to_scipy(self) -> None:
        raise TypeError("A Mixture has no SciPy form. Use to_scipy() of its components.")

    # EM

    def fit(  # type: ignore[override]
        self, data: Any, *, solver: EM | None = None, start: Model | None = None, rng: Any = None,
        **options: Any,
    ) -> Fit:  # fmt: skip
        """Estimate the parameters that were left out.

        solver: `EM(...)`. start: a model to begin from, whose order and zeros are kept.
        The other options are sample_weight, workers, progress and max_memory.
        """
        if self.as_sufficient() is not None:
            checked_em(solver)
            return super().fit(data, start=start, **options)
        if options.get("by") is not None or options.get("axis") is not None:
            raise ValueError(
                "by= and axis= need point masses beside one density. Fit each group in turn."
            )
        return fit_hidden(self, data, solver, start, rng, options)

    def _weigh(self, block: Block) -> Part:
        emissions = self._emissions()
        if found := emissions.fused(block, Stage.FUSED, None, np.log(self.weights)):
            loglik, counts, sets = found
            return self._part(block, sets, np.append(loglik, counts), None, None)
        if emissions.gaussian and block.data.numeric:
            finite = block.finite_rows()
            if 0.5 < finite.mean() < 1:
                parts = [block.part(np.flatnonzero(rows)) for rows in (finite, ~finite)]
                return merge([self._weigh(part) for part in parts], block.max_memory)
        block = block.holding(block.data.prepared())
        (shares, totals), gaps = self._shares(block.data), block.data.missing()
        weights = ~self._empty_rows(gaps.reshape(block.n_rows, -1)) * (
            1.0 if block.weights is None else block.weights
        )
        shares *= weights
        sums = np.append(np.where(weights > 0, totals, 0) @ weights, shares.sum(axis=1))
        return self._part(
            block, emissions.summarise(block, shares), sums, gaps, ~(totals > -np.inf)
        )

    def _counts_of(self, shares: np.ndarray, block: Block) -> np.ndarray:
        return shares.sum(axis=1)

    def _of_counts(self, counts: np.ndarray) -> dict[str, np.ndarray]:
        return {"weights": counts}

    def _reordered(self, order: np.ndarray) -> Self:
        return self.with_parts([self.named_parts[j] for j in order]).with_values(
            {"weights": self.weights[order]}
        )

    # The closed form

    def statistic_name(self) -> str:
        names = [
            repr(p) if isinstance(p, PointMass) else p.statistic_name() for p in self.components
        ]
        return f"Mixture({', '.join(names)})"

    def _of_density(self, block: Block) -> tuple[Block, np.ndarray]:
        """The rows that are no point mass, and which component each row belongs to."""
        x = block.data.floats()
        members = np.array([x == getattr(part, "value", np.nan) for part in self.components])
        others = ~members.any(axis=0)
        members[self._density] = others & ~np.isnan(x)
        return block.weighing(others * (1.0 if block.weights is None else block.weights)), members

    def summarise(self, block: Block) -> Joint:
        rows, members = self._of_density(block)
        own, counts = self.named_parts[self._density].summarise(rows), block.sums(members.T)
        tally = np.vstack([counts.sum(axis=1), own.tally[1:]])
        return Joint([Totals(tally, counts), own])

    def first_fault(self, block: Block) -> Fault | None:
        return self.named_parts[self._density].first_fault(self._of_density(block)[0])

    def lacks_structure(self) -> bool:
        return (
            self.as_sufficient() is not None and self.named_parts[self._density].lacks_structure()
        )

    def adopt(self, summary: Joint) -> tuple[Self, Joint]:
        totals, own = summary.parts
        if not (self.lacks_structure() and np.any(own.n)):
            return self, summary
        parts = self.components
        parts[self._density], own = parts[self._density].adopt(own)
        return self.with_parts(parts), Joint([totals, own], summary.tally)

    def lacks_data(self, summary: Joint) -> Any:
        return (
            summary.parts[1].n == 0
            if self.named_parts[self._density].free_parameters()
            else summary.n == 0
        )

    def estimate(self, summary: Joint, options: Options) -> Solution:
        totals, own = summary.parts
        if options.method != "mle":
            raise ValueError("A Mixture is fitted by maximum likelihood only")
        if not np.ndim(own.n) and not own.n and self.named_parts[self._density].free_parameters():
            raise DataError("Every row is at a point mass, so the density has nothing to fit")
        density = self.named_parts[self._density]
        found = solve(density, own, options.for_part(density))
        values = {
            "weights": totals.sums / totals.n[..., None],
            **prefixed(self._density, found.values),
        }
        return Solution(values, found.steps, found.status)

    def why_no_mle(self, summary: Joint, options: Options) -> str:
        return str(self.named_parts[self._density].why_no_mle(summary.parts[1], options))

    def log_likelihood(self, summary: Any) -> Any:
        if isinstance(summary, Expected):
            return summary.loglik_near(self)
        totals, own = summary.parts
        density = np.where(own.n > 0, self.named_parts[self._density].log_likelihood(own), 0)
        return special.xlogy(totals.sums, self.weights).sum(axis=-1) + density

    def mean_log_likelihood(self, summary: Any) -> Any:
        return self.log_likelihood(summary) / summary.n

    def standard_errors(self, summary: Any, free: tuple[str, ...]) -> Values:
        if isinstance(summary, Expected):
            return Model.standard_errors(self, summary, free)
        part = self.named_parts[self._density]
        errors = part.standard_errors(summary.parts[1], names_in_part(self._density, part, free))
        shares = np.sqrt(self.weights * (1 - self.weights) / np.asarray(summary.n)[..., None])
        return {"weights": shares, **prefixed(self._density, errors)}

    def estimate_dependence(self, summary: Any, free: tuple[str, ...]) -> Any:
        if isinstance(summary, Expected):
            return summary.covariance
        part = self.named_parts[self._density]
        names = names_in_part(self._density, part, free)
        own = part.estimate_dependence(summary.parts[1], names)
        blocks = [diagonal(self.weights) - outer(self.weights)] * ("weights" in free)
        return block_diagonal(
            [*blocks, np.eye(sum(part.count_entries(names))) if own is None else own]
        )

    def score_fixed(self, data: Any, **options: Any) -> Fit:
        scorer: Any = Hidden if (self.as_sufficient() is None) else BaseFamily
        return scorer.score_fixed(self, data, **options)
