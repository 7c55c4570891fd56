"""Fits several models to the same rows, and ranks them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np

from expfam.comparison.comparable import periods, require_comparable, target_of
from expfam.comparison.distance import Sample, ks_distance
from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.core.stats import Part, Stats, whole_if_possible
from expfam.data.block import Block
from expfam.data.frames import make_frame
from expfam.data.shared_rows import Complete, SharedRows
from expfam.data.streams import ONCE, Stream
from expfam.data.support import REAL
from expfam.errors import DataError, NoMLEError, TooLargeError
from expfam.families.univariate import Univariate
from expfam.results import report
from expfam.results.fit import Fit
from expfam.summaries.extremes import Extremes

READING = ("sample_weight", "by", "axis", "workers", "progress", "max_memory", "lengths")
FIGURES = ("n_params", "loglik", "aic", "bic", "n")


@dataclass(eq=False)
class Candidate:
    name: str
    fit: Fit | None = None
    ks: Any = None
    reason: str | None = None  # why there is no fit

    def rank(self, worst: Any) -> tuple[float, float, float]:
        """A collapsed fit comes after the others, whatever its BIC.

        In a batch: the fewest groups with impossible data, and then the lowest total. Where it has
        no estimate, it counts as the worst of those that have one.
        """
        if self.fit is None:
            return np.inf, np.inf, np.inf
        total = np.nansum(np.where(self.fit.failed, worst, self.fit.bic))
        return self.fit.collapsed, float(np.sum(self.fit.status == "bad_data")), float(total)

    def figures(self, size: int) -> dict[str, Any]:
        found = {name: getattr(self.fit, name, np.nan) for name in FIGURES}
        found["ks"] = np.nan if self.ks is None else self.ks
        found["status"] = "failed" if self.fit is None else self.fit.status
        found["collapsed"] = self.fit is not None and self.fit.collapsed
        return {name: np.resize(np.asarray(value), size) for name, value in found.items()}


class Comparison:
    """`fits` are the candidates that could be fitted, from the lowest BIC; `best` is the first.

    Collapsed fits come last. `failures` has the reason for each of the other candidates, and
    `notes` whatever else the table says.
    """

    def __init__(self, candidates: list[Candidate], notes: Iterable[str] = ()) -> None:
        bics = [np.asarray(each.fit.bic) for each in candidates if each.fit]
        worst = np.fmax.reduce(bics, initial=np.nan)
        self._candidates = sorted(candidates, key=lambda each: each.rank(worst))
        self.fits = [each.fit for each in self._candidates if each.fit is not None]
        self.failures = {each.name: each.reason for each in self._candidates if each.fit is None}
        if not self.fits:
            reasons = "".join(f"\n  {name}: {why}" for name, why in self.failures.items())
            raise DataError(f"No candidate could be fitted:{reasons}")
        self.best = self.fits[0]
        self.notes = list(notes)
        for each in self._candidates:
            if each.fit is not None and each.fit.collapsed:
                self.notes.append(f"{each.name} collapsed: its likelihood rests on a floor.")
        if any(np.any(fit.failed) for fit in self.fits):
            self.notes.append(
                "The totals leave out a model's failed groups. In the ranking, each counts as the "
                "worst fit of that group."
            )

    def to_frame(self, backend: str | None = None) -> Any:
        """One row for each candidate, from the lowest BIC; in a batch, that for each group."""
        size, count = prod(self.best.batch_shape), len(self._candidates)
        figures = [each.figures(size) for each in self._candidates]
        columns = {name: np.stack([each[name] for each in figures], 1) for name in figures[0]}
        names, reasons = (
            np.tile(
                np.array([getattr(each, field) for each in self._candidates], object), (size, 1)
            )
            for field in ("name", "reason")
        )
        order = np.lexsort((columns["bic"], columns["collapsed"], np.isnan(columns["bic"])), axis=1)
        return make_frame(
            [(name, np.repeat(key, count)) for name, key in report.key_columns(self.best)],
            [
                (name, np.take_along_axis(values, order, 1).reshape(-1))
                for name, values in {"model": names, **columns, "reason": reasons}.items()
            ],
            backend,
        )

    def __repr__(self) -> str:
        return str(self._report())

    def _repr_html_(self) -> str:
        return self._report().html()

    def _report(self) -> report.Report:
        batch = self.best.batch_shape
        rows = [
            [
                each.name,
                whole_if_possible(np.where(each.fit.failed, 0, each.fit.n).sum()),
                each.fit.n_params,
                *(float(np.nansum(getattr(each.fit, name))) for name in ("loglik", "aic", "bic")),
                int(np.sum(each.fit.failed)) if batch else each.ks,
            ]
            for each in self._candidates
            if each.fit is not None
        ]
        last = "failed groups" if batch else "KS"
        failures = [f"{name} failed: {why}" for name, why in self.failures.items()]
        header = ["model", "n", "parameters", "log-likelihood", "AIC", "BIC", last]
        return report.Report([], header, rows, [*self.notes, *failures])


def compare(models: Iterable[Model] | Mapping[str, Model], data: Any, **options: Any) -> Comparison:
    """Fit each model to the same rows, and rank them by BIC.

    Regressions are all fitted to the rows that have every column that any of them uses. A collapsed
    fit ranks last. Models of different columns, or masses beside densities, are refused.

    Parameters
    ----------
    models : iterable or mapping of Model
        A mapping names the candidates. A model with nothing free is scored as it is.
    data : array, frame, scan, stream or Dask collection
        Whatever `fit` takes, but for statistics.
    **options
        Those of `fit`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> ef.compare([ef.Normal(), ef.Exponential()], [1.2, 0.4, 3.1, 2.2, 9.0, 0.9]).best.model
    Exponential(scale=2.8)
    """
    named = list(models.items() if isinstance(models, Mapping) else ((repr(m), m) for m in models))
    _check_arguments(named, data)
    candidates = [_tried(str(name), model, data, options) for name, model in named]
    notes = []
    if (rule := _rule_for_gaps(candidates)) is not None:
        shared = SharedRows(data, rule)
        for j, (name, model) in enumerate(named):
            if candidates[j].fit is not None:
                candidates[j] = _tried(str(name), model, shared, options)
        notes.append(
            f"Each is fitted to the shared rows, which have all of {listed(rule.columns)}."
        )
    _require_same_data(candidates)
    _fail_wrapped(candidates, data, options)
    _measure_distances(candidates, data, options)
    return Comparison(candidates, notes)


def _check_arguments(named: list[tuple[str, Any]], data: Any) -> None:
    if not named:
        raise ValueError("compare needs at least one model")
    if isinstance(data, Stats):
        raise DataError("compare needs the data: each family has statistics of its own")
    if isinstance(data, Stream) and data.once and len(named) > 1:
        raise DataError(f"compare takes a pass for each model, but {ONCE}")
    for _, model in named:
        if not isinstance(model, Model):
            raise TypeError(f"compare needs models such as Gamma(), not {model!r}")
    require_comparable(named)


def _tried(name: str, model: Model, data: Any, options: dict[str, Any]) -> Candidate:
    try:
        return Candidate(name, _fit_or_score(model, data, options))
    except (DataError, NoMLEError, TooLargeError) as error:
        return Candidate(name, reason=str(error))


def _rule_for_gaps(candidates: list[Candidate]) -> Complete | None:
    """What puts regressions on the same rows, if each left out its own."""
    fits = [each.fit for each in candidates if each.fit is not None]
    target = target_of(fits[0].model) if fits else None
    if target is None or not any(np.any(fit.n_missing) for fit in fits):
        return None
    used = [fit.model.column_names or () for fit in fits]
    if len(set(map(frozenset, used))) == 1:
        return None
    return Complete(tuple(dict.fromkeys(name for columns in used for name in columns)), target)


def _require_same_data(candidates: list[Candidate]) -> None:
    """Only a fit shows which columns some models take, and which rows."""
    fitted = [(each.name, each.fit) for each in candidates if each.fit is not None]
    if not fitted:
        return
    require_comparable([(name, fit.model) for name, fit in fitted])
    first_name, first = fitted[0]
    for name, fit in fitted[1:]:
        same = np.isclose(np.asarray(fit.n), np.asarray(first.n), rtol=1e-9, atol=0)
        if not np.all(same | fit.failed | first.failed):
            raise DataError(
                f"Cannot compare {first_name} with {name}: they use different rows, of n = "
                f"{np.sum(first.n):.15g} and {np.sum(fit.n):.15g}. Drop the rows that have gaps."
            )


def _reading(model: Model, options: dict[str, Any]) -> dict[str, Any]:
    names = READING if model.row_spec.in_sequences else set(READING) - {"lengths"}
    return {name: value for name, value in options.items() if name in names}


def _fit_or_score(model: Any, data: Any, options: dict[str, Any]) -> Fit:
    if "ddof" not in model.special_options():
        options = {name: value for name, value in options.items() if name != "ddof"}
    if not model.row_spec.in_sequences:
        options = {name: value for name, value in options.items() if name != "lengths"}
    if not model.free_parameters():
        return model.score_fixed(data, **_reading(model, options))
    fit: Fit = model.fit(data, **options)
    if fit.loglik is None:
        raise TooLargeError("its likelihood is too costly to compute, so it has no BIC")
    if np.all(fit.failed):
        raise DataError(f"no group has a fit: {listed(np.unique(np.asarray(fit.status)))}")
    return fit


def _is_plain(fit: Fit | None) -> Any:
    """Whether its model has a cdf of numbers."""
    return (
        fit is not None and isinstance(fit.model, Univariate) and not fit.model.row_spec.ndim
        and fit.model.mean is not None
        and not any(part.row_spec.period for part in getattr(fit.model, "components", ()))
    )  # fmt: skip


def _fail_wrapped(candidates: list[Candidate], data: Any, options: dict[str, Any]) -> None:
    """A density on the circle does not compare with one on a line, past one turn."""
    fitted = [(each, each.fit.model) for each in candidates if each.fit is not None]
    for each, model in fitted:
        for column, period in periods(model).items():
            if all(column in periods(other) for _, other in fitted):
                continue
            reader = model.open_rows(data, **_reading(model, options))
            part = reader.reduce(partial(_extremes, model, column))
            assert part is not None and isinstance(part.summary, Extremes)
            if (part.summary.greatest - part.summary.least).max() > period:
                each.fit = None
                each.reason = (
                    "the data span more than one turn, so a density on the circle does not compare"
                )


def _extremes(model: Model, column: Hashable, block: Block) -> Part:
    if model.row_spec.ndim:
        names = model.column_names or range(block.data.shape[1])
        block = block.holding(block.data.column(list(names).index(column)))
    return Part(Extremes.of(block, REAL), block.groups)


def _measure_distances(candidates: list[Any], data: Any, options: dict[str, Any]) -> None:
    if not (plain := [each for each in candidates if _is_plain(each.fit)]):
        return
    first = plain[0].fit
    reader = first.model.open_rows(data, **_reading(first.model, options))
    if not reader.in_memory:
        return
    sample = Sample(first, reader)
    for each in plain if len(sample.x) else ():
        each.ks = ks_distance(each.fit, sample)
