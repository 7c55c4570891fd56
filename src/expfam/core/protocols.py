"""The ways in which a model can be fitted, and the capabilities that a fit may ask of it.

An engine imports these, and never a family.

- `Sufficient`: one pass gives a summary that holds for all parameters.
- `Smooth`: each pass gives the log-likelihood and its derivatives at one point.
- Latent: each pass gives expected statistics at one point. Its protocol is `solvers.em.Problem`.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Bools, Floats, Shape, TypeVar, Values
from expfam.core.forms import Form
from expfam.core.linking import Linking
from expfam.core.model import Model, S
from expfam.core.options import Options, Solution
from expfam.core.rows import Rows
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.support import REAL, Support
from expfam.errors import DataError, NoMLEError
from expfam.summaries.base import Summary

# As `core.model.S`, for a summary that merges.
M = TypeVar("M", bound=Summary, default=Any)


CONSTANT = (
    "the values are all equal, so the likelihood grows without limit as the spread shrinks. "
    "Hold the spread fixed, or use PointMass"
)


class Contradiction(NamedTuple):
    """Statistics that lie outside a support which the fixed parameters set."""

    where: Bools  # the groups
    message: str


class Summariser(Model[S]):
    """A model of independent rows, which reduces each block of them to a summary that merges."""

    @abstractmethod
    def summarise(self, block: Block) -> Summary:
        """The summary of each of the block's groups."""

    @abstractmethod
    def first_fault(self, block: Block) -> Fault | None:
        """The first row of the block that is outside the support."""

    def checked_width(self, data: Data) -> int:
        """The columns of a vector family's rows; a DataError if they are not the model's."""
        width, wanted = data.shape[-1], self.row_spec.width
        if width == 0 or wanted not in (None, width):
            raise DataError(
                f"{self.model_name} needs {wanted or 'one or more'} columns, "
                f"but the data have {width}"
            )
        return width

    def as_moment_matcher(self) -> MatchesMoments | None:
        """This model, if its method of moments differs from maximum likelihood."""
        return None


class Summarised(Summariser[M]):
    """A model whose summary gives its likelihood, and an estimate.

    Unless the model is sufficient, the summary holds only near the parameters of the model that
    made it, and `estimate` takes one step from there. That is all that a part of EM needs.
    """

    no_mle_reason: ClassVar[str] = "the data lie on the edge of what the family can describe"

    @abstractmethod
    def summarise(self, block: Block) -> M:
        """The summary of each of the block's groups."""

    @abstractmethod
    def estimate(self, summary: M, options: Options) -> Solution:
        """The free parameters for each group. It may give values for the others too."""

    @abstractmethod
    def mean_log_likelihood(self, summary: M) -> Floats:
        """That of a row, in each group."""

    def log_likelihood(self, summary: M) -> Floats:
        return summary.n * self.mean_log_likelihood(summary)

    def as_sufficient(self) -> Summarised[M] | None:
        return None

    def lacks_structure(self) -> bool:
        """Whether `adopt` needs to see all the data."""
        return False

    def settled_by(self, rows: Rows) -> Self:
        """The model with any structure that it needs before it can summarise these rows."""
        return self

    def adopt(self, summary: M) -> tuple[Self, M]:
        """The model with the structure that the data reveal, and the summary in its terms."""
        return self, summary

    def roughly_fitted(self, block: Block) -> Self:
        """A model that can summarise these rows: one near their fit, unless it is sufficient.

        It passes over rows outside the support, and raises NoMLEError if it finds no such model.
        """
        return self

    def level_parameters(self, summary: M, free: tuple[str, ...]) -> list[str]:
        """Where steps of `estimate` have come to rest, those that are on their way to a limit."""
        return []

    def contradiction(self, summary: M) -> Contradiction | None:
        """Where the fixed parameters rule the data out."""
        return None

    def lacks_data(self, summary: M) -> Bools:
        """The groups that have nothing to fit."""
        empty: Bools = summary.n == 0
        return empty

    def idle_parameters(self, summary: M) -> dict[str, Bools]:
        """Any that have no bearing on the fitted distribution of some groups, and those groups."""
        return {}

    def separate_parameters(self) -> list[str]:
        """Any whose estimates hold in a group even if the others have none."""
        return []

    def why_no_mle(self, summary: M, options: Options) -> str:
        """The cause, for one group whose estimate is outside the domain."""
        return self.no_mle_reason


class Sufficient(Summarised[M]):
    """A model whose summary holds for all parameters, so that one pass fits it."""

    def as_sufficient(self) -> Summarised[M]:
        return self


class MatchesMoments(Summarised[M]):
    """A model that can be fitted by matching the mean and the variance."""

    def as_moment_matcher(self) -> MatchesMoments[M] | None:
        return self

    @abstractmethod
    def summarise_spread(self, block: Block) -> Summary:
        """The mean and the standard deviation."""

    @abstractmethod
    def match_moments(self, summary: M, spread: Any, options: Options) -> Values:
        """The free parameters. `spread` is what this model's `summarise_spread` gave."""


# For each parameter in order, the first derivative at each value; and for each pair, the second.
RowDerivatives: TypeAlias = tuple[Sequence[ArrayLike], Sequence[Sequence[ArrayLike]]]


class Ordered(Model[S]):
    """A model of single values that has tails, and so a likelihood for rows that are censored."""

    @property
    def limits(self) -> Support:
        """A set that holds every value that it can take."""
        return REAL

    @abstractmethod
    def tail_rows(self, data: Data, upper: bool) -> Floats:
        """P(X > x) for the upper tail, and otherwise P(X <= x)."""

    def log_tail_rows(self, data: Data, upper: bool) -> Floats:
        """Its logarithm. A model whose tails can underflow overrides this."""
        tail, rest = self.tail_rows(data, upper), self.tail_rows(data, not upper)
        return np.where(tail > 0.5, np.log1p(-rest), np.log(tail))

    @abstractmethod
    def quantile_rows(self, data: Data, upper: bool) -> Array:
        """The least x whose upper tail is at most q, or whose lower tail is at least q."""

    def parameter_shapes(self) -> Mapping[str, Shape]:
        """The shape of one value of each parameter."""
        return dict.fromkeys(self.domains, ())

    def as_form(self) -> Form | None:
        """The compiled law that it is, if there is one."""
        return None

    def as_linked(self) -> Linking:
        """The parameters by which a regression knows it."""
        return Linking.by_name(self.domains)

    def stand_ins(self, summary: S) -> Floats | None:
        """For a family with a form: values along a last axis that have the same statistics."""
        return None

    def offered_starts(self, sample: Block) -> list[Values]:
        """Values of the free parameters for each group of some rows, from which to search.

        If there are several, each is tried. One that holds NaN is passed over.
        """
        return []

    def in_order(self, values: Values) -> Values:
        """The same distributions, with any parts that could change places in a fixed order."""
        return values

    def has_fisher_errors(self) -> Bools:
        """The members at which the estimates are regular, so that the information gives errors."""
        return np.ones((), bool)

    def advice_without_maximum(self) -> str:
        """For the error of a search that has run off."""
        return "Hold a parameter fixed, or use the simpler family that this one tends to."


class Smooth(Summarised[M], Ordered[M]):
    """A model of single numbers whose log density can be evaluated, and so differentiated."""

    takes_any_batch: ClassVar[bool] = False  # whether one call for many members is the quicker

    @property
    @abstractmethod
    def limits(self) -> Support:
        """The values that it can take, as the kernels check them."""

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """The family's formula, for values within the limits."""

    @abstractmethod
    def broadcast_log_density(self, x: Floats) -> Floats:
        """The same for a model or a batch, even if the formula takes only plain parameters."""

    @abstractmethod
    def checked_log_density(self, x: Floats) -> Floats:
        """The same in the shape of x and the batch together, and with -inf in place of NaN."""

    @abstractmethod
    def derivatives(self, x: Floats) -> RowDerivatives | None:
        """The gradient and the Hessian of the log density, or None to have them approximated."""

    @abstractmethod
    def first_guess(self, x: Floats) -> Mapping[str, ArrayLike]:
        """Values for some of the parameters, from a sample."""

    @abstractmethod
    def greatest_loglik(self, rows: Rows, near: Smooth) -> float:
        """The supremum over the free parameters, sought from `near`; -inf if no value will do."""

    def require_normalised(self, near: Floats) -> None:
        """Raise ValueError if one model's total is clearly not 1. Its mass is `near` these."""


def solve(
    model: Summarised, summary: Summary, options: Options, spread: Summary | None = None
) -> Solution:
    """The free parameters alone. With a `spread`, they are those that match the moments."""
    if not options.free:
        return Solution({})
    matcher = None if spread is None else model.as_moment_matcher()
    if matcher is None:
        values, steps, status, history = model.estimate(summary, options)
    else:
        values, steps, status, history = Solution(matcher.match_moments(summary, spread, options))
    return Solution({name: values[name] for name in options.free}, steps, status, history)


T = TypeVar("T", bound=Model)


def solve_each_group(
    model: T,
    summary: M,
    options: Options,
    like: Values,
    solve_one: Callable[[T, M, Options], Solution],
) -> Solution:
    """For an estimate that takes one group at a time. `like` has the shapes of its values."""
    batch = np.shape(summary.n)
    if not batch:
        return solve_one(model, summary, options)
    values = {name: np.full(batch + np.shape(like[name]), np.nan) for name in options.free}
    steps, status = np.zeros(batch, np.int32), np.full(batch, "converged", "U9")
    for index in map(tuple, np.argwhere((summary.n > 0) & (summary.n_bad == 0))):
        member, start = model.members_at(index) if model.batch_shape else model, options.start
        if start is not None and start.batch_shape:
            start = start.members_at(index)
        try:
            found = solve_one(member, summary.take(*index), options._replace(start=start))
        except (NoMLEError, DataError):
            continue
        for name in options.free:
            values[name][index] = found.values[name]
        if found.status is not None:
            steps[index], status[index] = found.steps, found.status
    return Solution(values, steps, status)
