"""The multinomial distribution."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.data.support import COUNTS, REAL
from expfam.families.discrete.binomial import Binomial
from expfam.families.discrete.counting import checked_trials, expectation
from expfam.families.discrete.poisson import log_mass, mean_log_mass
from expfam.families.proportions import Proportions
from expfam.families.vector.base import Vector
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


def _log_mass(x: np.ndarray, total: Any, probs: np.ndarray) -> Any:
    """Poisson counts, given their total."""
    return log_mass(x, np.asarray(total)[..., None] * probs).sum(axis=-1) - kernels.poisson_peak(
        total
    )


class Multinomial(Vector, Proportions):
    """trials! Π probs^x / x! for rows of counts that sum to `trials`. T is all but the last count.

    Without `trials`, each row has its own total; a fit sets `trials` where they all agree.
    """

    trials: int | None
    _rows_like = RowSpec(ndim=1, measure="mass")
    structure_names = ("trials",)
    no_mle_reason = "every count is 0. Give rows with at least one trial"

    def __init__(self, *, trials: int | None = None, probs: Any = None) -> None:
        super().__init__(trials=None if trials is None else checked_trials(trials), probs=probs)

    @property
    def support_text(self) -> str:
        return "rows of counts" + ("" if self.trials is None else f" that sum to {self.trials}")

    def _draws(self) -> int:
        if self.trials is None:
            raise ValueError(
                "This needs the number of trials: use Multinomial(trials=..., probs=...)"
            )
        return self.trials

    # Distribution

    def _onto_support(self, x: np.ndarray) -> tuple[np.ndarray, Any]:
        inside = COUNTS.contains(x).all(axis=-1)
        return x, inside if self.trials is None else inside & (x.sum(axis=-1) == self.trials)

    def log_density(self, x: np.ndarray) -> Any:
        return _log_mass(x, x.sum(axis=-1), self.probs)

    def _marginal_logpdf(self, x: np.ndarray, observed: np.ndarray) -> Any:
        # The missing counts act as one, which takes the trials that are left.
        probs = np.concatenate(
            [self.probs[..., observed], self.probs[..., ~observed].sum(-1, keepdims=True)], -1
        )
        x = np.concatenate([x, self._draws() - x.sum(axis=-1, keepdims=True)], axis=-1)
        return np.where(
            COUNTS.contains(x).all(axis=-1), _log_mass(x, self._draws(), probs), -np.inf
        )

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return rng.multinomial(self._draws(), self.probs, size)

    def _mean(self) -> Any:
        return self._draws() * self.probs

    def _var(self) -> Any:
        return self._draws() * self.probs * (1 - self.probs)

    def _scipy(self) -> tuple[str, Values]:
        return "multinomial", {"n": self._draws(), "p": self.probs}

    # Fitting

    def summarise(self, block: Block) -> Joint:
        columns = self._screened_columns(block)
        counts = Gaps.of_columns(Gap.COUNT, block, REAL, columns)
        return Joint([counts, Gaps.of(Gap.COUNT, block, REAL, columns.sum(axis=0))])

    def lacks_structure(self) -> bool:
        return self.trials is None

    def adopt(self, summary: Joint) -> tuple[Multinomial, Joint]:
        totals = summary.parts[1]
        seen = np.unique(np.asarray(totals.centre)[totals.n > 0])
        if self.trials is None and len(seen) == 1 and seen[0] > 0 and not np.any(totals.gap):
            return self._replace(trials=int(seen[0])), summary
        return self, summary

    def contradiction(self, summary: Joint) -> tuple[Any, str] | None:
        if self.trials is None:
            return None
        totals = summary.parts[1]
        return (totals.centre != self.trials) | (
            totals.gap > 0
        ), f"Multinomial needs {self.support_text}"

    def estimate(self, summary: Joint, options: Options) -> Solution:
        means = summary.parts[0].centre
        return Solution({"probs": means / means.sum(axis=-1, keepdims=True)})

    def mean_log_likelihood(self, summary: Joint) -> Any:
        counts, totals = summary.parts
        joint = mean_log_mass(counts, totals.centre[..., None] * self.probs).sum(axis=-1)
        return joint - mean_log_mass(totals, totals.centre)

    def compiled_losses(self, summary: Joint) -> list[Term]:
        return term(Loss.LOGITS, len(self.probs), np.log(self.probs), summary.parts[0].centre)

    def _unit_stderr(self, summary: Joint, free: tuple[str, ...]) -> Values:
        return {
            "probs": np.sqrt(self.probs * (1 - self.probs) / summary.parts[1].centre[..., None])
        }

    # Natural parameters

    @property
    def natural_size(self) -> int | None:
        return None if self.row_spec.width is None else self.row_spec.width - 1

    def _statistic(self, x: Any) -> np.ndarray:
        return np.asarray(x[..., :-1])

    def _log_base(self, x: Any) -> Any:
        return special.gammaln(x.sum(axis=-1) + 1) - special.gammaln(x + 1).sum(axis=-1)

    def _entropy(self) -> Any:
        # The log mass is a sum over the counts, and each count alone is binomial.
        trials = self._draws()
        counts = Binomial(trials=trials).with_values({"p": self.probs})
        each = expectation(counts, lambda count, x: log_mass(x, trials * count.p))
        return kernels.poisson_peak(trials) - each.sum(axis=-1)

    def _kl(self, other: Multinomial) -> Any:
        if other.trials != self.trials:
            raise ValueError(f"kl needs the same trials, not {self.trials} and {other.trials}")
        return super()._kl(other)
