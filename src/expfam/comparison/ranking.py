"""The result of `compare`: fits in the order of their BIC, as a table or a data frame."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from expfam._types import Array, Floats
from expfam.core.stats import whole_if_possible
from expfam.data.frames import make_frame
from expfam.errors import DataError
from expfam.results import report
from expfam.results.fit import Fit


class Candidate(NamedTuple):
    """A model that could be fitted."""

    name: str
    fit: Fit
    ks: Floats | float = np.nan  # the Kolmogorov-Smirnov distance, where there is one

    def rank(self, worst_bic: Floats) -> tuple[int, int, float]:
        """A collapsed fit comes after the others, whatever its BIC.

        In a batch: the fewest groups that collapsed, the fewest with impossible data, and then the
        lowest total. Where it has no estimate, it counts as the worst of those that have one.
        """
        fit = self.fit
        n_impossible = int(np.sum(fit.status == "bad_data"))
        total_bic = np.nansum(np.where(fit.failed, worst_bic, fit.bic))
        return int(np.sum(fit.collapsed)), n_impossible, float(total_bic)

    def figures(self) -> dict[str, ArrayLike]:
        """Its entries in the data frame."""
        fit = self.fit
        return {
            "n_params": fit.n_params,
            "loglik": fit.loglik,
            "aic": fit.aic,
            "bic": fit.bic,
            "n": fit.n,
            "ks": self.ks,
            "status": fit.status,
            "collapsed": fit.collapsed,
        }

    def table_row(self) -> list[object]:
        """Its line of the printed table, which has totals for a batch."""
        fit = self.fit
        n = whole_if_possible(np.where(fit.failed, 0, fit.n).sum())
        totals = [float(np.nansum(figure)) for figure in (fit.loglik, fit.aic, fit.bic)]
        last = int(np.sum(fit.failed)) if fit.batch_shape else self.ks
        return [self.name, n, fit.n_params, *totals, last]


class Failure(NamedTuple):
    """A model that could not be fitted."""

    name: str
    reason: str

    def figures(self) -> dict[str, ArrayLike]:
        """Its entries in the data frame."""
        numbers = dict.fromkeys(("n_params", "loglik", "aic", "bic", "n", "ks"), np.nan)
        return {**numbers, "status": "failed", "collapsed": False}


class Comparison:
    """Fits of the same rows, ranked by BIC. `compare` returns one, and it prints as a table.

    Attributes
    ----------
    fits : list of Fit
        The candidates that could be fitted, from the lowest BIC. Collapsed fits come last.
    best : Fit
        The first of them.
    failures : dict
        The reason why each of the other candidates has no fit, by its name.
    notes : list of str
        Whatever else the table says.

    Examples
    --------
    >>> ranking = ef.compare([ef.Normal(), ef.Exponential(), ef.Beta()], [1.2, 0.4, 3.1, 9.0])
    >>> [fit.model.unset() for fit in ranking.fits]
    [Exponential(), Normal()]
    >>> list(ranking.failures)
    ['Beta()']
    """

    def __init__(self, attempts: Sequence[Candidate | Failure], notes: Iterable[str] = ()) -> None:
        candidates = [each for each in attempts if isinstance(each, Candidate)]
        self._failed = [each for each in attempts if isinstance(each, Failure)]
        self.failures = {failure.name: failure.reason for failure in self._failed}
        if not candidates:
            reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.failures.items())
            raise DataError(f"No candidate could be fitted:{reasons}")
        worst_bic = np.fmax.reduce([np.asarray(each.fit.bic) for each in candidates])
        self._ranked = sorted(candidates, key=lambda each: each.rank(worst_bic))
        self.fits = [each.fit for each in self._ranked]
        self.best = self.fits[0]
        self.notes = list(notes)
        for each in self._ranked:
            if count := np.sum(each.fit.collapsed):
                where = f" in {count} of the groups" if each.fit.batch_shape else ""
                self.notes.append(f"{each.name} collapsed{where}: its likelihood rests on a floor.")
        if any(np.any(fit.failed) for fit in self.fits):
            self.notes.append(
                "The totals leave out a model's failed groups. In the ranking, each counts as the "
                "worst fit of that group."
            )

    def to_frame(self, backend: str | None = None) -> Any:
        """One row for each candidate, from the lowest BIC; in a batch, that for each group.

        Parameters
        ----------
        backend : {"pandas", "polars", "pyarrow"}, optional
            The library of the frame. By default, the first of these that is installed.

        Returns
        -------
        frame
            Any keys of the groups, and then `model`, `n_params`, `loglik`, `aic`, `bic`, `n`, `ks`
            (the Kolmogorov-Smirnov distance), `status`, `collapsed`, and the `reason` of a failure.

        Examples
        --------
        >>> ranking = ef.compare([ef.Normal(), ef.Exponential()], [1.2, 0.4, 3.1, 9.0])
        >>> ranking.to_frame("pandas")[["model", "bic", "ks"]].round(2)
                   model    bic    ks
        0  Exponential()  19.24  0.20
        1       Normal()  23.83  0.29
        """
        columns = self._columns()
        bic = columns["bic"]
        order = np.lexsort((bic, columns["collapsed"], np.isnan(bic)), axis=1)
        keys = [(name, np.repeat(key, bic.shape[1])) for name, key in report.key_columns(self.best)]
        figures = [
            (name, np.take_along_axis(values, order, axis=1).reshape(-1))
            for name, values in columns.items()
        ]
        return make_frame(keys, figures, backend)

    def plot(
        self,
        data: Any = None,
        kind: str | Sequence[str] | None = None,
        *,
        ax: Any = None,
        **options: Any,
    ) -> Any:
        """Draw the candidates over the data, with the best first.

        Parameters
        ----------
        data : array, frame, scan, stream or Dask collection, optional
            The rows to show.
        kind : str or list of str, optional
            One or more of "density", "qq", "survival" and "return_level". By default the density,
            or for censored rows the survival curve.
        ax : Axes or list of Axes, optional
            One for each kind. By default, those of a new figure.
        **options
            As in `Fit.plot`.

        Returns
        -------
        Axes or array of Axes

        Examples
        --------
        >>> x = ef.Weibull(shape=1.5, scale=2).sample(200, rng=0)
        >>> ax = ef.compare([ef.Weibull(), ef.Exponential()], x).plot(x)
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['data', 'Weibull()', 'Exponential()']
        """
        from expfam.plot import draw  # which imports every model, and so this module

        rivals = [(each.name, each.fit.model) for each in self._ranked]
        return draw(self.best, data, kind, ax, options, rivals)

    def _columns(self) -> dict[str, Array]:
        """Each column of the frame as a matrix, with a row of the candidates for each group."""
        n_groups = prod(self.best.batch_shape)
        attempts: list[Candidate | Failure] = [*self._ranked, *self._failed]
        names = [each.name for each in attempts]
        reasons = [each.reason if isinstance(each, Failure) else None for each in attempts]
        figures = [each.figures() for each in attempts]
        columns = {"model": np.tile(np.array(names, object), (n_groups, 1))}
        for name in figures[0]:
            by_group = [np.resize(np.asarray(own[name]), n_groups) for own in figures]
            columns[name] = np.stack(by_group, axis=1)
        columns["reason"] = np.tile(np.array(reasons, object), (n_groups, 1))
        return columns

    def __repr__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return self._report().html()

    def _report(self) -> report.Report:
        last = "failed groups" if self.best.batch_shape else "KS"
        header = ["model", "n", "parameters", "log-likelihood", "AIC", "BIC", last]
        rows = [each.table_row() for each in self._ranked]
        if not self.best.batch_shape and all(np.isnan(each.ks) for each in self._ranked):
            header, rows = header[:-1], [row[:-1] for row in rows]
        failures = [f"{name} failed: {reason}" for name, reason in self.failures.items()]
        return report.Report([], header, rows, [*self.notes, *failures])
