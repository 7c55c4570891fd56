"""The binomial distribution."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
from scipy import special

from expfam._build import kernels
from expfam._types import Values
from expfam.core.domains import Probability
from expfam.core.options import Options, Solution
from expfam.data.block import Block
from expfam.data.row_spec import COUNT_ROWS
from expfam.data.support import BELOW_ONE, Support
from expfam.families.closed_form import ClosedFormFamily
from expfam.families.discrete.counting import checked_trials, summed_entropy
from expfam.families.discrete.poisson import log_mass, mean_log_mass
from expfam.families.matrices import vector
from expfam.families.natural import SimpleExponentialFamily
from expfam.solvers.objective import Loss, Term, term
from expfam.summaries.base import collapsing
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint


class Binomial(ClosedFormFamily, SimpleExponentialFamily):
    """C(trials, x) p^x (1 - p)^(trials - x) for x = 0 ... trials, with T = x."""

    trials: int
    p = Probability()
    structure_names: ClassVar[tuple[str, ...]] = ("trials",)
    row_spec = COUNT_ROWS

    def __init__(self, *, trials: int, p: Any = None) -> None:
        super().__init__(trials=checked_trials(trials), p=p)

    @property
    def limits(self) -> Any:
        return Support(
            f"whole numbers from 0 to {self.trials}", 0.0, float(self.trials), whole=True
        )

    def statistic_name(self) -> str:
        return f"Binomial(trials={self.trials})"

    # Distribution

    def log_density(self, x: Any) -> Any:
        # Two Poisson counts, given their total.
        n = float(self.trials)
        return log_mass(x, n * self.p) + log_mass(n - x, n * (1 - self.p)) - kernels.poisson_peak(n)

    def draw(self, rng: np.random.Generator, size: tuple[int, ...]) -> Any:
        return rng.binomial(self.trials, self.p, size)

    def _mean(self) -> Any:
        return self.trials * self.p

    def _var(self) -> Any:
        return self.trials * self.p * (1 - self.p)

    def _scipy(self) -> tuple[str, Values]:
        return "binom", {"n": self.trials, "p": self.p}

    # Fitting

    def summarise(self, block: Block) -> Joint:
        support = self.limits

        def both_outcomes(rows: Block) -> Joint:
            successes = rows.data.floats()
            counts = successes, self.trials - successes
            return Joint([Gaps.of(Gap.COUNT, rows, support, values) for values in counts])

        return collapsing(both_outcomes, block)

    def estimate(self, summary: Joint, options: Options) -> Solution:
        successes = summary.parts[0]
        # However light the failures, p = 1 would make them impossible.
        top = np.where(successes.mean_less(self.trials) < 0, BELOW_ONE, 1)
        return Solution({"p": np.minimum(successes.centre / self.trials, top)})

    def mean_log_likelihood(self, summary: Joint) -> Any:
        (successes, failures), n = summary.parts, float(self.trials)
        both = mean_log_mass(successes, n * self.p) + mean_log_mass(failures, n * (1 - self.p))
        return both - kernels.poisson_peak(n)

    def compiled_losses(self, summary: Joint) -> list[Term]:
        successes = summary.parts[0]
        counts = successes.centre, -successes.mean_less(self.trials)
        return term(Loss.LOGITS, 1, np.log(self.p), np.log1p(-self.p), counts)

    def _unit_stderr(self, summary: Joint, free: tuple[str, ...]) -> Values:
        return {"p": np.sqrt(self._var()) / self.trials}

    # Natural parameters

    def _statistic(self, x: Any) -> np.ndarray:
        return vector(x)

    def _log_base(self, x: Any) -> Any:
        return -np.log1p(self.trials) - special.betaln(x + 1, self.trials - x + 1)

    def _natural(self) -> np.ndarray:
        return vector(special.logit(self.p))

    def values_from_natural(self, eta: np.ndarray) -> Values:
        return {"p": special.expit(eta[..., 0])}

    def unchecked_log_partition(self, eta: np.ndarray) -> Any:
        return self.trials * np.logaddexp(0, eta[..., 0])

    def _moments(self) -> np.ndarray:
        return vector(self._mean())

    def values_from_moments(self, mu: np.ndarray) -> Values:
        return {"p": mu[..., 0] / self.trials}

    def _fisher(self) -> np.ndarray:
        return vector(self._var())[..., None]

    def _entropy(self) -> Any:
        # From the rarer outcome, whose rough end of the support the exact terms then cover.
        return summed_entropy(self.with_values({"p": np.minimum(self.p, 1 - self.p)}))

    def _kl(self, other: Binomial) -> Any:
        divergence = kernels.poisson_divergence
        return self.trials * (divergence(self.p, other.p) + divergence(1 - self.p, 1 - other.p))
