"""Runs the tests of fit that suit some rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from expfam._types import Floats, Seed
from expfam.core.protocols import Ordered
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.partly_known import ends_of_rows, require_order
from expfam.errors import DataError, NoMLEError
from expfam.results.figures import Figures
from expfam.results.goodness.cells import Bins, Counts, as_bins
from expfam.results.goodness.distances import Distances
from expfam.results.goodness.scheme import Scheme, as_block
from expfam.results.report import Report
from expfam.results.resamples import in_chunks, refittable, rows_in_memory
from expfam.results.survival import is_right_censored

TITLES = {
    "ks": "Kolmogorov-Smirnov",
    "ad": "Anderson-Darling",
    "cvm": "Cramér-von Mises",
    "chi2": "Pearson's chi-squared",
}


class FitTest(NamedTuple):
    """One test of `Fit.goodness`.

    Attributes
    ----------
    statistic : float
        How far the data are from the fitted model.
    pvalue : float
        The chance of so large a statistic, if the data came from the family.

    Examples
    --------
    >>> x = np.repeat([0, 1, 2, 3, 4], [109, 65, 22, 3, 1])
    >>> statistic, pvalue = ef.Poisson().fit(x).goodness(x, rng=0)["chi2"]
    >>> round(statistic, 2), pvalue > 0.5
    (0.06, True)
    """

    statistic: float
    pvalue: float


class Goodness(dict[str, FitTest]):
    """The result of `Fit.goodness`: a dict of tests by name, which prints as a table.

    Examples
    --------
    >>> x = [1.2, 0.4, 3.1, 2.2, 5.0, 0.9]
    >>> list(ef.Gamma().fit(x).goodness(x, rng=0))
    ['ks', 'ad', 'cvm']
    """

    def _report(self) -> Report:
        rows = [[f"{name} ({TITLES[name]})", *test] for name, test in self.items()]
        return Report([], ["test", "statistic", "p-value"], rows, [])

    def __repr__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return self._report().html()


@np.errstate(all="ignore")
def goodness_of(
    fit: Figures, rows: Reader, n_resamples: object, rng: Seed, options: Mapping[str, Any]
) -> Goodness:
    """`options` are those of `fit` that say how to estimate."""
    refitted, model = refittable(fit, "goodness", options), fit.model
    if model.row_spec.target is not None:
        raise ValueError(
            "goodness needs rows that share one distribution. For a regression, see whether "
            'model.residuals(data, "quantile") are standard Normal.'
        )
    require_order(model.row_spec, "goodness")
    assert isinstance(model, Ordered)
    generator = np.random.default_rng(rng)
    scheme = _scheme_for(model, fit.free, rows_in_memory(rows, "goodness"), generator)

    def simulate(own_rng: np.random.Generator, count: int) -> Floats:
        samples, weights = scheme.draw(own_rng, count)
        if not fit.free:
            return scheme.statistics(model, samples, weights)
        fits = refitted.fit_samples(as_block(samples, weights), fit, options)
        # A sample with no fit is left out, since the data had one. Any member can stand in for it.
        has_fit = ~fits.failed
        members = fits.model.members_at(
            np.where(has_fit, np.arange(count), has_fit.argmax())[:, None]
        )
        if not has_fit.any():
            return np.zeros((len(scheme.names), 0))
        return scheme.statistics(members, samples, weights)[:, has_fit]

    simulated = np.hstack(in_chunks(simulate, n_resamples, 2 * scheme.cells, generator, rows))
    if not simulated.size:
        raise NoMLEError(f"No sample from {model!r} could be fitted, so there is no p-value")
    reported, observed = scheme.observed()
    # Equal statistics, as of counts, must not be told apart by their rounding.
    n_as_large = (~(simulated < observed[:, None] * (1 - 1e-9))).sum(axis=1)
    pvalues = (1 + n_as_large) / (1 + simulated.shape[1])
    tests = map(FitTest, reported.tolist(), pvalues.tolist())
    return Goodness(zip(scheme.names, tests, strict=True))


def _scheme_for(
    model: Ordered, free: tuple[str, ...], rows: Block, rng: np.random.Generator
) -> Scheme:
    ends, weights = ends_of_rows(rows, model.row_spec)
    is_discrete = model.row_spec.measure == "mass"
    if is_right_censored(ends) and not is_discrete:
        has_free_bound = not set(free).isdisjoint(model.support_bounds())
        return Distances(model, ends, weights, has_free_bound, rng)
    if ends.entry is None or ends.entry.min() == ends.entry.max():
        if (ends.low == ends.high).all():
            return Counts(model, ends, weights)
        if (bins := as_bins(ends, model.limits.whole)) is not None:
            return Bins(model, bins, weights)
    raise DataError(
        "goodness cannot tell how these rows came to be censored, so cannot simulate it. It takes "
        "continuous values that are exact or censored on the right, with any entries; and counts "
        'or bins that do not overlap, with one entry at most. See plot(kind="survival").'
    )
