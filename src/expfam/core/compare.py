"""Fits several models to the same data, and ranks them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from expfam.core import report
from expfam.core.distance import Sample, ks_distance
from expfam.core.fit import Fit
from expfam.core.model import Model, listed
from expfam.core.reading import Reader
from expfam.core.stats import Part, Stats
from expfam.core.univariate import Univariate
from expfam.data.columns import as_data, is_chunked
from expfam.data.frames import make_frame
from expfam.data.source import split_named
from expfam.data.streams import ONCE, Stream
from expfam.data.support import REAL
from expfam.errors import DataError, NoMLEError, TooLargeError
from expfam.summaries.extremes import Extremes

READING = ("sample_weight", "by", "axis", "workers", "progress", "max_memory", "lengths")
FIGURES = ("n_params", "loglik", "aic", "bic")


@dataclass(eq=False)
class Candidate:
    name: str
    fit: Fit | None = None
    ks: Any = None
    reason: str | None = None  # why there is no fit

    def rank(self, worst: Any) -> tuple[float, float]:
        """In a batch: the fewest groups with impossible data, and then the lowest total. Where it
        has no estimate, it counts as the worst of those that have one.
        """
        if self.fit is None:
            return np.inf, np.inf
        total = np.nansum(np.where(self.fit._failed, worst, self.fit.bic))
        return float(np.sum(self.fit.status == "bad_data")), float(total)

    def figures(self, size: int) -> dict[str, Any]:
        found = {name: getattr(self.fit, name, np.nan) for name in FIGURES}
        found["ks"] = np.nan if self.ks is None else self.ks
        found["status"] = "failed" if self.fit is None else self.fit.status
        return {name: np.resize(value, size) for name, value in found.items()}


class Comparison:
    """`fits` are the candidates that could be fitted, from the lowest BIC; `best` is the first.

    `failures` has the reason for each of the others.
    """

    def __init__(self, candidates: list[Candidate]) -> None:
        worst = reduce(np.fmax, (each.fit.bic for each in candidates if each.fit), np.nan)
        self._candidates = sorted(candidates, key=lambda each: each.rank(worst))
        self.fits = [each.fit for each in self._candidates if each.fit is not None]
        self.failures = {each.name: each.reason for each in self._candidates if each.fit is None}
        if not self.fits:
            reasons = "".join(f"\n  {name}: {why}" for name, why in self.failures.items())
            raise DataError(f"No candidate could be fitted:{reasons}")
        self.best = self.fits[0]

    def to_frame(self, backend: str | None = None) -> Any:
        """One row for each candidate, from the lowest BIC; in a batch, that for each group."""
        size, count = prod(self.best._batch), len(self._candidates)
        figures = [each.figures(size) for each in self._candidates]
        columns = {name: np.stack([each[name] for each in figures], 1) for name in figures[0]}
        names, reasons = (
            np.tile(
                np.array([getattr(each, field) for each in self._candidates], object), (size, 1)
            )
            for field in ("name", "reason")
        )
        order = np.argsort(columns["bic"], axis=1, kind="stable")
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
        batch = self.best._batch
        rows = [
            [
                each.name,
                each.fit.n_params,
                *(float(np.nansum(getattr(each.fit, name))) for name in FIGURES[1:]),
                int(np.sum(each.fit._failed)) if batch else each.ks,
            ]
            for each in self._candidates
            if each.fit is not None
        ]
        last = "failed groups" if batch else "KS"
        failures = [f"{name} failed: {why}" for name, why in self.failures.items()]
        header = ["model", "parameters", "log-likelihood", "AIC", "BIC", last]
        return report.Report([], header, rows, failures)


def compare(models: Iterable[Model] | Mapping[str, Model], data: Any, **options: Any) -> Comparison:
    """Fit each model with `fit`'s options, and rank them by BIC.

    A mapping names the candidates. A model with nothing free is scored as it is.
    """
    named = list(models.items() if isinstance(models, Mapping) else ((repr(m), m) for m in models))
    _check_comparable(named, data)
    candidates = [Candidate(str(name)) for name, _ in named]
    for candidate, (_, model) in zip(candidates, named, strict=True):
        try:
            candidate.fit = _fit_or_score(model, data, options)
        except (DataError, NoMLEError, TooLargeError) as error:
            candidate.reason = str(error)
    _fail_wrapped(candidates, data, options)
    if not is_chunked(data):
        _measure_distances(candidates, data, options)
    return Comparison(candidates)


def _check_comparable(named: list[tuple[str, Any]], data: Any) -> None:
    if not named:
        raise ValueError("compare needs at least one model")
    if isinstance(data, Stats):
        raise DataError("compare needs the data: each family has statistics of its own")
    if isinstance(data, Stream) and data._once and len(named) > 1:
        raise DataError(f"compare takes a pass for each model, but {ONCE}")
    first_name, first = named[0]
    for name, model in named:
        if not isinstance(model, Model):
            raise TypeError(f"compare needs models such as Gamma(), not {model!r}")
        if model._measure != first._measure:
            raise ValueError(
                f"Cannot rank {first_name} against {name}: the likelihood of one is a "
                f"{first._measure} and of the other a {model._measure}"
            )


def _reading(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name in READING}


def _fit_or_score(model: Any, data: Any, options: dict[str, Any]) -> Fit:
    if not getattr(model, "_takes_ddof", False):
        options = {name: value for name, value in options.items() if name != "ddof"}
    if not model._in_sequences:
        options = {name: value for name, value in options.items() if name != "lengths"}
    if not model._free():
        return model._scored(data, **_reading(options))
    fit: Fit = model.fit(data, **options)
    if fit.loglik is None:
        raise TooLargeError("its likelihood is too costly to compute, so it has no BIC")
    if np.all(fit._failed):
        raise DataError(f"no group has a fit: {listed(np.unique(fit.status))}")
    return fit


def _is_plain(fit: Fit | None) -> Any:
    """Whether its model has a cdf of numbers."""
    return (
        fit is not None and isinstance(fit.model, Univariate) and not fit.model._event_ndim
        and fit.model.mean is not None
        and not any(part._period for part in getattr(fit.model, "components", ()))
    )  # fmt: skip


def _fail_wrapped(candidates: list[Any], data: Any, options: dict[str, Any]) -> None:
    """A density on the circle does not compare with one on a line, past one turn."""
    plain = [each for each in candidates if _is_plain(each.fit)]
    periodic = [each for each in plain if each.fit.model._period]
    for each in periodic if len(periodic) < len(plain) else ():
        reader = Reader(each.fit.model, data, **_reading(options))
        part: Any = reader.reduce(lambda block: Part(Extremes.of(block, REAL), block.groups))
        if (part.summary.greatest - part.summary.least).max() > each.fit.model._period:
            each.fit = None
            each.reason = (
                "the data span more than one turn, so a density on the circle does not compare"
            )


def _measure_distances(candidates: list[Any], data: Any, options: dict[str, Any]) -> None:
    if not (plain := [each for each in candidates if _is_plain(each.fit)]):
        return
    rows, by, weights = split_named(as_data(data), options.get("by"), options.get("sample_weight"))
    sample = Sample(plain[0].fit, rows, weights, by, options.get("axis"))
    for each in plain if len(sample.x) else ():
        each.ks = ks_distance(each.fit, sample)
