"""The figures of a fit, each worked out from its model and its statistics when first asked for.

Those that users read are typed `Any` where they take the form of the data: a number for one fit,
an array for a batch, and a DataArray after a fit along dimensions. The package reads the `flat_`
members, which are always NumPy's.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from copy import copy
from functools import cached_property
from math import prod
from typing import Any, ClassVar, Generic, Self

import numpy as np
from scipy import special

from expfam._types import Array, Bools, Codes, Floats, Shape, Strings, TypeVar, Values
from expfam.core.array_domains import correlation_of
from expfam.core.model import Model
from expfam.core.options import History
from expfam.core.parameters import frozen
from expfam.core.stats import whole_if_possible
from expfam.data.blas import blas_for
from expfam.data.limits import MAX_MEMORY, require_memory
from expfam.summaries.base import Summary, Tallied

# A bare `Fit` is of any model, so that users can read the parameters off `fit.model`.
M_co = TypeVar("M_co", bound=Model, covariant=True, default=Any)

FAILURES = ("no_mle", "bad_data", "no_data")  # the statuses of a group that has no estimate
UNFINISHED = ("max_iter", "diverged", "stalled")  # and of one that stopped short of it


class Figures(Generic[M_co]):
    """The numbers of a `Fit`, from which its reports and profiles are made."""

    is_partly_known: ClassVar[bool] = False  # whether its rows had event=, upper= or entry=
    # Where its errors are robust ones: the covariance of the free entries, and any clusters.
    robust_covariance: Floats | None = None
    n_clusters: int | None = None

    def __init__(
        self,
        model: M_co,
        summary: Tallied,
        free: tuple[str, ...],
        method: str,
        n_iter: Codes | int,
        status: Strings | str | None = None,
        *,
        has_stderr: bool = True,
        is_maximum: bool = True,
        history: History | None = None,
        notes: tuple[str, ...] = (),
        n_params: int | None = None,
        collapsed: bool = False,
    ) -> None:
        self.model = model
        self.statistics = summary  # of the model's own kind
        self.free = free  # the parameters that were estimated
        self.method = method
        self.n_iter = n_iter
        self.outcome = status  # as the solver gave it; None from one that cannot fall short
        self.has_stderr = has_stderr
        self.is_maximum = is_maximum  # of the likelihood itself, with no ddof or penalty
        self.history = history
        self.notes = notes
        self.counted_params = n_params  # where the model's own count would be wrong
        self.collapsed = collapsed

    @classmethod
    def like(cls, other: Figures, model: M_co) -> Self:  # type: ignore[misc]  # it is only stored
        """Another's figures, for this model."""
        return cls(
            model,
            other.statistics,
            other.free,
            other.method,
            other.n_iter,
            other.outcome,
            has_stderr=other.has_stderr,
            is_maximum=other.is_maximum,
            history=other.history,
            notes=other.notes,
        )

    def followed_by(self, others: Sequence[Self]) -> Self:
        """One batch of this flat batch's groups, and then those of others like it."""
        batches = self, *others
        summaries = [each.statistics for each in batches if isinstance(each.statistics, Summary)]
        whole = self.like(self, self.joined_model(others))
        whole.statistics = summaries[0].join(summaries, MAX_MEMORY)
        whole.n_iter = np.concatenate([np.ravel(each.n_iter) for each in batches])
        whole.outcome = np.concatenate([np.ravel(np.asarray(each.outcome)) for each in batches])
        return whole

    def joined_model(self, others: Sequence[Self]) -> M_co:
        """The model of that batch."""
        first = self.model.members_at(0).labelled_as(None, None)
        each = [fit.model.parameter_values() for fit in (self, *others)]
        model = first.with_values({n: np.concatenate([own[n] for own in each]) for n in self.free})
        return model.broadcast_to(model.batch_shape)  # the fixed parameters too

    def with_summary(self, summary: Tallied) -> Self:
        """A copy whose standard errors come from another summary of the same data."""
        twin = copy(self)
        twin.statistics, twin.has_stderr = summary, True
        twin.robust_covariance = twin.n_clusters = None
        # Each is there to be forgotten only if it has been asked for.
        with suppress(AttributeError):
            del twin.flat_stderr
        with suppress(AttributeError):
            del twin.cov
        return twin

    # What kind of fit it is

    @property
    def batch_shape(self) -> Shape:
        """The shape of its groups; () for a single fit."""
        return np.shape(self.statistics.n)

    @property
    def likelihood_model(self) -> Model:
        """The model as it reads the statistics, and as it gives the likelihood of the rows."""
        return self.model

    @property
    def has_local_summary(self) -> bool:
        """Whether the likelihood at any other parameters needs the data again."""
        return self.likelihood_model.as_sufficient() is None or self.method == "em"

    def require_single(self, purpose: str) -> None:
        """Raise ValueError if this is a batch."""
        if self.batch_shape:
            raise ValueError(f"{purpose} needs one fit, not a batch. Pick a group by fit[key].")

    def require_maximum(self, purpose: str) -> None:
        """Raise ValueError unless `loglik` is the maximum of the likelihood."""
        if self.collapsed:
            raise ValueError(
                f"{purpose} cannot use a collapsed fit: its likelihood rests on a floor"
            )
        needs = f"{purpose} needs a converged fit by maximum likelihood"
        if short := [status for status in UNFINISHED if np.any(self.status == status)]:
            raise ValueError(
                f"{needs}, but this one's status is {short[0]!r}. Fit it again, with a greater "
                "max_iter in solver= or with another start=."
            )
        if not self.is_maximum:
            if self.method not in ("mle", "em", "exact"):
                raise ValueError(f"{needs}, but this one has method={self.method!r}")
            raise ValueError(
                f"{needs}, with no ddof or penalty. Fit it again without ddof=, l1=, l2= or "
                "pseudocount=."
            )
        if self.loglik is None:
            raise ValueError(f"{needs}, but this one's likelihood is too costly to compute")

    def require_repeatable(self, purpose: str, options: Collection[str]) -> None:
        """Raise ValueError unless a fit of other rows, with these options, would be like this."""
        if not (self.is_maximum or self.method == "moments" or options):
            raise ValueError(
                f"{purpose} repeats the fit, so pass its ddof=, l1=, l2= or pseudocount= again"
            )

    def blas_limit(self) -> AbstractContextManager[None]:
        """The context for work on the information matrix."""
        return blas_for(self.n_params)

    # The estimates

    @property
    def params(self) -> dict[str, Any]:
        """Every parameter by name, the fixed ones too.

        Examples
        --------
        >>> ef.Normal(sd=2).fit([1, 2, 6]).params
        {'mean': 3.0, 'sd': 2.0}
        """
        return {name: self._as_given(name, value) for name, value in self.flat_params.items()}

    @property
    def flat_params(self) -> Values:
        """Every parameter by name, as the model holds it."""
        return {name: frozen(value) for name, value in self.model.parameter_values().items()}

    @property
    def groups(self) -> Array | None:
        """The sorted keys of a fit with `by=`, and None for any other.

        Examples
        --------
        >>> ef.Poisson().fit([1, 2, 6], by=["b", "a", "b"]).groups.tolist()
        ['a', 'b']
        """
        return None if self.model.batch_groups is None else self.model.batch_groups.labels

    @property
    def n(self) -> Any:
        """The total weight of the rows that were used.

        Examples
        --------
        >>> ef.Poisson().fit([1, 2, np.nan], sample_weight=[1, 3, 1]).n
        4
        """
        return self._over_batch(whole_if_possible(self.statistics.n))

    @property
    def n_missing(self) -> Any:
        """The count of missing entries.

        Examples
        --------
        >>> ef.Poisson().fit([1, 2, np.nan]).n_missing
        1
        """
        return self._over_batch(whole_if_possible(self.statistics.n_missing.astype(np.int64)))

    @property
    def n_params(self) -> int:
        """How many free numbers were estimated, for each group.

        Examples
        --------
        >>> ef.Categorical().fit(["a", "b", "c", "a"]).n_params
        2
        """
        if self.counted_params is not None:
            return int(self.counted_params)
        return int(self.model.count_parameters(self.free))

    # How the fit went

    @cached_property
    def status(self) -> Any:
        """How the fit ended: "converged", "boundary", "max_iter", "diverged" or "stalled".

        "boundary" is a maximum at a limit that a parameter can hold, such as p = 0. A group of a
        batch that has no estimate is "no_mle", "bad_data" or "no_data".

        Examples
        --------
        >>> ef.Bernoulli().fit([[0, 0], [1, 0]], axis=0).status.tolist()
        ['converged', 'boundary']
        """
        status = np.array("converged" if self.outcome is None else self.outcome, "U9")
        for entries in self.at_limit.values():
            at_limit = entries.reshape(*self.batch_shape, -1).any(axis=-1)
            status[at_limit & (status == "converged")] = "boundary"
        return self._over_batch(frozen(status)) if self.batch_shape else str(status)

    @property
    def known_notes(self) -> tuple[str, ...]:
        """Those of the `notes` that need no standard errors to be worked out."""
        return self.notes

    @cached_property
    def at_limit(self) -> dict[str, Bools]:
        """For each free parameter, which of its entries are at a limit."""
        values, domains = self.model.parameter_values(), self.model.domains
        return {name: np.asarray(domains[name].on_boundary(values[name])) for name in self.free}

    @cached_property
    def failed(self) -> Bools:
        """Which groups have no estimate."""
        return np.zeros((), bool) if self.outcome is None else np.isin(self.outcome, FAILURES)

    @cached_property
    def trace(self) -> Floats | None:
        """The log-likelihood at the start and after each iteration. None for a batch.

        Examples
        --------
        >>> fit = ef.Gamma().fit([1, 2, 6], solver=ef.Newton())
        >>> len(fit.trace) == fit.n_iter + 1, fit.trace[-1].round(3).item()
        (True, -5.948)
        """
        if self.history is None:
            return None
        with np.errstate(all="ignore"), self.model.blas_limit():
            return frozen(self.history.trace())

    @cached_property
    def path(self) -> Values | None:
        """The free parameters by name, at the same moments as `trace`.

        Examples
        --------
        >>> start = ef.Exponential(scale=1)
        >>> fit = ef.Exponential().fit([1, 2, 6], solver=ef.Newton(), start=start)
        >>> fit.path["scale"][[0, -1]].round(3)
        array([1., 3.])
        """
        if self.history is None:
            return None
        with np.errstate(all="ignore"), self.model.blas_limit():
            path = self.history.path()
        return None if path is None else {name: frozen(values) for name, values in path.items()}

    # The likelihood

    @cached_property
    def loglik(self) -> Any:
        """The total log-likelihood, with the base measure. None where it cannot be computed.

        Examples
        --------
        >>> round(ef.Exponential().fit([0.5, 1.5]).loglik, 6)
        -2.0
        """
        with np.errstate(all="ignore"), self.model.blas_limit():
            total: Floats | None = self.likelihood_model.log_likelihood(self.statistics)
        if total is None:
            return None
        return self._over_batch(_float_or_array(np.where(self.failed, np.nan, total)))

    @property
    def aic(self) -> Any:
        """Akaike's information criterion, 2 n_params - 2 loglik. Lower is better.

        Examples
        --------
        >>> round(ef.Exponential().fit([0.5, 1.5]).aic, 6)
        6.0
        """
        return None if self.loglik is None else 2 * self.n_params - 2 * self.loglik

    @property
    def bic(self) -> Any:
        """The Bayesian information criterion, n_params log n - 2 loglik. Lower is better.

        Examples
        --------
        >>> round(ef.Exponential().fit([0.5, 1.5]).bic, 3)
        4.693
        """
        if self.loglik is None:
            return None
        with np.errstate(all="ignore"):
            bic = self.n_params * np.log(self.statistics.n) - 2 * np.asarray(self.loglik)
        return self._over_batch(_float_or_array(bic))

    # Uncertainty

    @property
    def stderr(self) -> dict[str, Any]:
        """Standard errors by name: None for a parameter that is fixed or has none.

        Examples
        --------
        >>> ef.Normal(sd=2).fit([1, 2, 3, 6]).stderr
        {'mean': 1.0, 'sd': None}
        """
        errors = self.flat_stderr
        return {name: self._as_given(name, errors.get(name)) for name in self.model.domains}

    def _standard_errors(self) -> Values:
        return self.likelihood_model.standard_errors(self.statistics, self.free)

    def _dependence(self) -> Floats | None:
        return self.likelihood_model.estimate_dependence(self.statistics, self.free)

    @cached_property
    def flat_stderr(self) -> Values:
        """The standard errors that exist, with NaN for any entry that has none."""
        if not self.has_stderr:
            return {}
        with np.errstate(all="ignore"), self.blas_limit():
            robust = self.robust_covariance
            found = (
                self._standard_errors()
                if robust is None
                else self.model.errors_from(robust, self.free)
            )
        batch, errors = self.batch_shape, {}
        for name in self.free:
            if name not in found:
                continue
            at_limit = self.at_limit[name]
            failed = np.reshape(self.failed, batch + (1,) * (at_limit.ndim - len(batch)))
            error = np.where(at_limit | failed | ~np.isfinite(found[name]), np.nan, found[name])
            if batch or not np.isnan(error).all():
                errors[name] = frozen(error)
        return errors

    @cached_property
    def cov(self) -> Floats | None:
        """The covariance of the entries of those parameters that have standard errors.

        Examples
        --------
        >>> ef.Gamma().fit([1, 2, 6]).cov.round(2)
        array([[ 2.3 , -1.72],
               [-1.72,  1.67]])
        """
        if not self.flat_stderr:
            return None
        batch, sizes = self.batch_shape, self.model.count_entries(self.free)
        require_memory(
            8 * prod(batch) * sum(sizes) ** 2,
            MAX_MEMORY,
            f"The covariance of {sum(sizes)} parameters",
            "Use stderr, or the cov of one group.",
        )
        pieces = [np.reshape(error, (*batch, -1)) for error in self.flat_stderr.values()]
        errors: Floats = np.concatenate(pieces, axis=-1)
        kept = np.flatnonzero(np.repeat([name in self.flat_stderr for name in self.free], sizes))
        with np.errstate(all="ignore"), self.blas_limit():
            dependence = (
                self._dependence() if self.robust_covariance is None else self.robust_covariance
            )
            if dependence is None:
                correlation: Floats = np.eye(len(kept))
            else:
                correlation = correlation_of(dependence[..., kept[:, None], kept])
            return frozen(errors[..., :, None] * correlation * errors[..., None, :])

    @property
    def cov_labels(self) -> list[str]:
        """What each row and column of `cov` stands for.

        Examples
        --------
        >>> ef.Categorical().fit(["a", "b", "a"]).cov_labels
        ['probs[a]', 'probs[b]']
        """
        values = self.model.parameter_values()
        return [
            label
            for name in self.flat_stderr
            for label in self.model.entry_labels(name, values[name])
        ]

    @property
    def degrees_of_freedom(self) -> Floats | float:
        """Of the t distribution behind its intervals and tests; infinite for the Normal."""
        return np.inf

    def quantile(self, level: float) -> Floats | float:
        """How many standard errors an interval at this confidence level reaches to each side."""
        normal, df = normal_quantile(level), self.degrees_of_freedom
        if np.all(df == np.inf):
            return normal
        return -np.asarray(special.stdtrit(df, (1 - level) / 2), np.float64)

    @property
    def tested_parameters(self) -> tuple[str, ...]:
        """Those that are tested against 0, as the coefficients of a regression are."""
        return ()

    @property
    def flat_pvalues(self) -> Values:
        """Those of the tested parameters that have errors."""
        pvalues = {}
        for name in self.flat_stderr.keys() & self.tested_parameters:
            error = self.flat_stderr[name]
            with np.errstate(all="ignore"):
                size = np.abs(self.flat_params[name] / error)
            pvalues[name] = frozen(
                2 * special.stdtr(_along_batch(self.degrees_of_freedom, error), -size)
            )
        return pvalues

    @property
    def pvalues(self) -> dict[str, Any]:
        """By name, the p-value of Wald's test that each coefficient of a regression is 0.

        It is None for any other parameter, and for one that has no standard error.

        Examples
        --------
        >>> rows = {"x": [1, 2, 3, 4, 5], "y": [2, 4, 5, 4, 7]}
        >>> ef.Regression(ef.Normal(), "y", "x").fit(rows).pvalues["coef"].round(4)
        array([0.0549])
        """
        pvalues = self.flat_pvalues
        return {name: self._as_given(name, pvalues.get(name)) for name in self.model.domains}

    def confint(self, level: float = 0.95) -> dict[str, tuple[Any, Any] | None]:
        """Wald intervals, on a scale that keeps them inside each parameter's range.

        Parameters
        ----------
        level : float, default 0.95
            The confidence level, strictly between 0 and 1.

        Returns
        -------
        dict
            (low, high) by name, or None for a parameter that has no standard error.

        Examples
        --------
        >>> np.round(ef.Poisson().fit([0, 1, 0, 2]).confint()["rate"], 3)
        array([0.242, 2.325])
        """
        intervals: dict[str, tuple[Any, Any] | None] = dict.fromkeys(self.model.domains)
        for name, ends in self.flat_intervals(level).items():
            if ends is not None:
                low, high = ends
                intervals[name] = self._as_given(name, low), self._as_given(name, high)
        return intervals

    def flat_intervals(self, level: float) -> dict[str, tuple[Floats, Floats] | None]:
        """The intervals of `confint`, in the form in which the model holds its parameters."""
        quantile, values = self.quantile(level), self.model.parameter_values()
        intervals: dict[str, tuple[Floats, Floats] | None] = dict.fromkeys(values)
        with np.errstate(all="ignore"):
            for name, error in self.flat_stderr.items():
                margin = _along_batch(quantile, error) * error
                low, high = self.model.domains[name].interval(values[name], margin)
                intervals[name] = frozen(low), frozen(high)
        return intervals

    # In the form of the user's data

    def _as_given(self, name: str, value: Floats | None) -> object:
        """A parameter, or its errors, as users give it and with the data's coordinates."""
        if isinstance(value, float):
            return float(value)
        model = self.model
        if model.declared_axes is None:
            return model.as_users_give_it(name, value)
        return model.declared_axes.labelled(value, model.parameter_labels(name))

    def _over_batch(self, figure: Array | float) -> object:
        """A figure for each group, with the data's coordinates."""
        axes = self.model.declared_axes
        return figure if axes is None else axes.labelled(figure)


def normal_quantile(level: float) -> float:
    """How many standard errors an interval at this confidence level reaches to each side."""
    if np.ndim(level) or np.asarray(level).dtype.kind not in "fO" or not 0 < level < 1:
        raise ValueError(f"level must lie strictly between 0 and 1, as 0.95 does, not {level!r}")
    return -float(special.ndtri((1 - float(level)) / 2))


def _along_batch(figure: Floats | float, entries: Floats) -> Floats:
    """A figure for each group, laid against the entries of a parameter."""
    return np.reshape(figure, np.shape(figure) + (1,) * (np.ndim(entries) - np.ndim(figure)))


def _float_or_array(figure: Floats) -> Floats | float:
    return frozen(figure) if np.ndim(figure) else float(figure)
