"""The likelihood-ratio test between nested fits."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import special

from expfam._types import Floats
from expfam.comparison.comparable import require_comparable
from expfam.comparison.hypotheses import BY_COMPARE, Hypothesis, Nesting, NotNested
from expfam.comparison.nesting import nesting
from expfam.core.model import Model
from expfam.data.blas import serial_blas
from expfam.regression.engine.expansion import Expansion
from expfam.regression.engine.sums import TARGET
from expfam.results.fit import Fit

GROUPS_CHECKED = 16  # of a batch, for their nesting


class LikelihoodRatio(NamedTuple):
    """The result of `lr_test`.

    Attributes
    ----------
    statistic : float or array
        Twice the gain in log-likelihood; an array for fits by groups.
    df : int
        The degrees of freedom.
    pvalue : float or array
        The chance of so large a statistic if the null is true.

    Examples
    --------
    >>> x = [1, 2, 3]
    >>> statistic, df, pvalue = ef.lr_test(ef.Normal(mean=0).fit(x), ef.Normal().fit(x))
    >>> round(statistic, 3), df, round(pvalue, 3)
    (5.838, 1, 0.016)
    """

    statistic: Floats | float
    df: int
    pvalue: Floats | float


def lr_test(null: Fit, full: Fit, *, assume_nested: bool = False) -> LikelihoodRatio:
    """The likelihood-ratio test of a fit against one of the same data whose model contains it.

    The p-value is from the chi-squared distribution. Where the null holds one parameter at a limit
    of its range, it is from the even mixture of two, with `df` and `df` - 1 degrees of freedom. A
    bound of the support that the null holds counts twice in `df`.

    Parameters
    ----------
    null, full : Fit
        Converged fits by maximum likelihood, of the same rows and columns.
    assume_nested : bool, default False
        Take it on trust that the null lies inside the full model, as where a regression's column is
        a combination of the other's.

    Returns
    -------
    LikelihoodRatio
        The `statistic`, `df` and `pvalue`. For fits by groups, the first and last are arrays.

    Raises
    ------
    ValueError
        If it can be told that the data differ or that the models are not nested, or if the test
        has no known distribution, as for the number of a mixture's components.

    Examples
    --------
    >>> hours = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]
    >>> round(ef.lr_test(ef.Exponential().fit(hours), ef.Gamma().fit(hours)).pvalue, 2)
    0.29
    """
    for fit in (null, full):
        if not isinstance(fit, Fit):
            raise TypeError(f"lr_test needs two fits, from model.fit(data), not {fit!r}")
        fit.require_maximum("lr_test")
    require_comparable([("the null", null.model), ("the other model", full.model)])
    _require_same_rows(null, full)
    df, statistic = full.n_params - null.n_params, 2 * (full.loglik - null.loglik)
    if df <= 0:
        raise ValueError(
            f"The null comes first and has fewer parameters, not {null.n_params} to "
            f"{full.n_params}. {'Swap the two fits.' if df else BY_COMPARE}"
        )
    how = Nesting() if assume_nested else _nesting(null, full)
    if np.any(statistic < -1e-9 * (np.abs(full.loglik) + full.n)):
        raise NotNested("it fits better")
    if how.n_limits > 1:
        raise ValueError(
            f"The null holds {how.n_limits} parameters at limits of their ranges, where the "
            "statistic has no standard distribution. Test one at a time, or use compare()."
        )
    df, statistic = df + how.extra_df, np.maximum(statistic, 0)
    pvalue = special.chdtrc(df, statistic)
    if how.n_limits:
        # Half the time the full fit stays at the limit (Self and Liang, 1987), which leaves one
        # degree of freedom fewer. With none left, the statistic is 0.
        is_zero = statistic <= 1e-9 * full.n
        pvalue_at_limit = special.chdtrc(df - 1, statistic) if df > 1 else is_zero
        pvalue = (pvalue + pvalue_at_limit) / 2
    if null.batch_shape:
        return LikelihoodRatio(statistic, df, pvalue)
    return LikelihoodRatio(float(statistic), df, float(pvalue))


def _require_same_rows(null: Fit[Model], full: Fit[Model]) -> None:
    null_groups, full_groups = null.model.batch_groups, full.model.batch_groups
    same_keys = True
    if null_groups and full_groups:
        same_keys = null_groups.in_order_of(full_groups).names == null_groups.names
    if not (same_keys and null.model.batch_axes.same_as(full.model.batch_axes)):
        raise ValueError("The fits have different groups, or have them in different orders")
    if null.is_partly_known != full.is_partly_known:
        raise ValueError("The fits are of different data: only one had event=, upper= or entry=")
    if not np.allclose(null.n, full.n, rtol=1e-12, atol=0):
        raise ValueError(
            f"The fits are of different data: n is {null.n} and {full.n}. Where a column has "
            "gaps, drop those rows for both, or take the fits from compare()."
        )


def _nesting(null: Fit[Model], full: Fit[Model]) -> Nesting:
    """In a batch, some of the groups that both could fit stand for them all."""
    if not null.batch_shape:
        return _nesting_of_one(null, full)
    fitted, how = np.flatnonzero(~(null.failed | full.failed)), Nesting()
    keys = null.groups
    for place in fitted[:: 1 + len(fitted) // GROUPS_CHECKED]:
        key = np.unravel_index(place, null.batch_shape) if keys is None else keys[place]
        how = _nesting_of_one(null[key], full[key])
    return how


def _nesting_of_one(null: Fit[Model], full: Fit[Model]) -> Nesting:
    with serial_blas, np.errstate(all="ignore"):
        how = nesting(Hypothesis(null.model, null.free), Hypothesis(full.model, full.free))
        if _differ_in_data(null, full, how):
            raise ValueError("The fits are of different data, though of as many rows")
    return how


def _differ_in_data(null: Fit[Model], full: Fit[Model], how: Nesting) -> bool:
    """Whether a total that both fits can give, each from its own statistics, comes out unequal."""
    null_summary, full_summary = null.statistics, full.statistics
    if how.member is not None and not full.has_local_summary:
        by_null, by_full = null.loglik, how.member.log_likelihood(full_summary)
    elif isinstance(null_summary, Expansion) and isinstance(full_summary, Expansion):
        # The sum of a regression's target.
        by_null, by_full = null_summary.totals[TARGET], full_summary.totals[TARGET]
        return bool(abs(by_full - by_null) > 1e-9 * (abs(by_full) + full.n))
    else:
        return False
    return not np.isclose(by_full, by_null, rtol=1e-7, atol=1e-6 * full.n)
