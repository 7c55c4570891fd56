"""The beta-binomial distribution."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from expfam._build import kernels
from expfam._types import Array, Floats, Shape
from expfam.core.domains import Positive
from expfam.core.forms import Form, Law, Role
from expfam.core.linking import BY_MEAN_SHARE, Linking
from expfam.data.row_spec import COUNT_ROWS
from expfam.families.compiled import CompiledFamily
from expfam.families.discrete.counting import by_table
from expfam.families.discrete.trials import WithTrials, trials_or_column
from expfam.summaries.derivatives import Derivatives


class BetaBinomial(WithTrials[Derivatives], CompiledFamily):
    """The beta-binomial distribution, for successes that vary more than a Binomial's.

    Each row has its own chance of success, which is drawn from a Beta. The mass is::

        C(trials, x) B(a + x, b + trials - x) / B(a, b),   x = 0 ... trials

    A parameter that is given is held fixed, and one that is left out is estimated by `fit`.

    Parameters
    ----------
    trials : int or str
        One whole number from 1, for all the rows; or in a `Regression`, the name of a column. It
        is structure, and is never estimated.
    a, b : float or array, optional
        Above 0. The mean chance is a / (a + b), and two trials of a row have the correlation
        1 / (a + b + 1).

    Notes
    -----
    In SciPy this is ``betabinom(n=trials, a=a, b=b)``. Data with no more spread than a Binomial's
    have no estimate, and raise `NoMLEError`.

    Examples
    --------
    >>> model = ef.BetaBinomial(trials=10).fit([0, 1, 1, 3, 4, 8, 9]).model
    >>> np.round([model.a, model.b], 3)
    array([0.694, 1.156])
    """

    a = Positive()
    b = Positive()
    structure_names = ("trials",)
    row_spec = COUNT_ROWS

    def __init__(
        self, *, trials: int | str, a: ArrayLike | None = None, b: ArrayLike | None = None
    ) -> None:
        super().__init__(trials=trials_or_column(trials), a=a, b=b)

    def as_linked(self) -> Linking:
        return BY_MEAN_SHARE

    def statistic_name(self) -> str:
        return f"BetaBinomial(trials={self.trials})"

    def as_form(self) -> Form:
        return Form(Law.BETA_BINOMIAL, {"a": Role(0), "b": Role(1)}, trials=self.trials)

    def advice_without_maximum(self) -> str:
        return (
            "If a and b are large, the counts vary no more than a Binomial's: use that. If they "
            "are small, the counts are only 0 or the trials."
        )

    # Distribution

    @by_table
    def log_density(self, x: Floats) -> Floats:
        return kernels.beta_binomial_log_mass(x, 1.0 * self.trials, self.a, self.b)

    def _cdf(self, x: Floats) -> Floats:
        return self._numerical.tail(x, upper=False, log=False)

    def _sf(self, x: Floats) -> Floats:
        return self._numerical.tail(x, upper=True, log=False)

    def log_tail(self, x: Floats, upper: bool) -> Floats:
        return self._numerical.tail(x, upper, log=True)

    def draw(self, rng: np.random.Generator, size: Shape) -> Array:
        return rng.binomial(self.trials, rng.beta(self.a, self.b, size))

    def _mean(self) -> Floats:
        return self.trials * self.a / (self.a + self.b)

    def _var(self) -> Floats:
        total = self.a + self.b
        return self._mean() * (self.b / total) * ((total + self.trials) / (total + 1))

    def _scipy(self) -> tuple[str, dict[str, Floats | float]]:
        return "betabinom", {"n": self.trials, "a": self.a, "b": self.b}
