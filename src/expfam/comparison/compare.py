"""Fits several models to the same rows, and ranks them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeGuard

import numpy as np

from expfam.comparison.comparable import (
    as_distribution_of_numbers,
    periods,
    require_comparable,
    target_of,
)
from expfam.comparison.distance import SortedSample, ks_distance
from expfam.comparison.ranking import Candidate, Comparison, Failure
from expfam.core.model import Model
from expfam.core.parameters import listed
from expfam.core.reading import READING_OPTIONS, Reader
from expfam.core.stats import Part, Stats
from expfam.data.block import Block
from expfam.data.partly_known import END_OPTIONS, given_ends
from expfam.data.shared_rows import Complete, SharedRows
from expfam.data.streams import ONCE, Stream
from expfam.data.support import REAL
from expfam.errors import DataError, NoMLEError, TooLargeError
from expfam.fitting.estimable import Estimable
from expfam.latent.groups.fitting import score_by
from expfam.latent.groups.rows import GroupRows
from expfam.latent.hidden import Hidden
from expfam.latent.inflated import Inflated
from expfam.results.fit import Fit
from expfam.summaries.extremes import Extremes

SPECIAL = frozenset({"ddof", "lengths"})  # options that go only to the models that take them
WRAPPED = "the data span more than one turn, so a density on the circle does not compare"


@dataclass(frozen=True)
class _Input:
    """The user's data and options, from which each model takes what applies to it."""

    data: Any
    options: Mapping[str, Any]

    def _reading_options(self, model: Model) -> dict[str, Any]:
        names = READING_OPTIONS - (set() if model.row_spec.in_sequences else {"lengths"})
        return {name: value for name, value in self.options.items() if name in names}

    def rows(self, model: Model) -> Reader:
        """The rows as this model reads them."""
        options = self._reading_options(model)
        if model.row_spec.in_sequences and options.get("by") is not None:
            return GroupRows(model.row_spec, self.data, **options).reader()
        return model.open_rows(self.data, **options)

    def attempt(self, name: str, model: Estimable) -> Candidate | Failure:
        """The model's fit, or the reason why these data give it none."""
        try:
            return Candidate(name, self._fit_or_score(model))
        except (DataError, NoMLEError, TooLargeError) as error:
            return Failure(name, str(error))

    def _fit_or_score(self, model: Estimable) -> Fit:
        if not model.free_parameters():
            reading = self._reading_options(model)
            if (
                _is_fitted_by_em(model)
                and reading.get("by") is not None
                and not given_ends(reading)
            ):
                return score_by(model, self.data, **reading)
            return model.score_fixed(self.data, **reading)
        left_out = SPECIAL - model.special_options()
        options = {name: value for name, value in self.options.items() if name not in left_out}
        fit = model.fit(self.data, **options)
        if fit.loglik is None:
            raise TooLargeError("its likelihood is too costly to compute, so it has no BIC")
        if np.all(fit.failed):
            raise DataError(f"no group has a fit: {listed(np.unique(np.asarray(fit.status)))}")
        return fit


def _is_fitted_by_em(model: Model) -> TypeGuard[Hidden]:
    """Point masses beside one density are a family, whose passes take groups."""
    return isinstance(model, Hidden) and not isinstance(model, Inflated)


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
        Those of `fit`, such as `sample_weight`, `by` and `event`.

    Returns
    -------
    Comparison
        For exact single numbers in memory, it has Kolmogorov-Smirnov distances too.

    Examples
    --------
    >>> ef.compare([ef.Normal(), ef.Exponential()], [1.2, 0.4, 3.1, 2.2, 9.0, 0.9]).best.model
    Exponential(scale=2.8)
    """
    named = _checked_models(models, data)
    options = {
        name: value
        for name, value in options.items()
        if value is not None or name not in END_OPTIONS
    }
    given = _Input(data, options)
    attempts = [given.attempt(name, model) for name, model in named]
    notes = []
    if (rule := _rule_for_gaps(_fitted(attempts))) is not None:
        shared = _Input(SharedRows(data, rule), options)
        attempts = [
            shared.attempt(name, model) if isinstance(first, Candidate) else first
            for (name, model), first in zip(named, attempts, strict=True)
        ]
        notes.append(
            f"Each is fitted to the shared rows, which have all of {listed(rule.columns)}."
        )
    _require_same_data(_fitted(attempts))
    attempts = _without_wrapped(attempts, given)
    return Comparison(_with_distances(attempts, given), notes)


def _checked_models(
    models: Iterable[Model] | Mapping[str, Model], data: object
) -> list[tuple[str, Estimable]]:
    """Each model with its name."""
    if not isinstance(models, Iterable):
        raise TypeError(f"compare needs a list of models, such as [Gamma()], not {models!r}")
    if isinstance(models, Mapping):
        given = [(str(name), model) for name, model in models.items()]
    else:
        given = [(repr(model), model) for model in models]
    if not given:
        raise ValueError("compare needs at least one model")
    if isinstance(data, Stats):
        raise DataError("compare needs the data: each family has statistics of its own")
    if isinstance(data, Stream) and data.once and len(given) > 1:
        raise DataError(f"compare takes a pass for each model, but {ONCE}")
    named = []
    for name, model in given:
        if not isinstance(model, Estimable):
            raise TypeError(
                f"compare needs models such as Gamma(), and then the data, not {model!r}"
            )
        named.append((name, model))
    require_comparable(named)
    return named


def _fitted(attempts: Sequence[Candidate | Failure]) -> list[Candidate]:
    return [each for each in attempts if isinstance(each, Candidate)]


def _rule_for_gaps(candidates: Sequence[Candidate]) -> Complete | None:
    """What puts regressions on the same rows, if each left out its own."""
    fits = [each.fit for each in candidates]
    target = target_of(fits[0].model) if fits else None
    if target is None or not any(np.any(fit.n_missing) for fit in fits):
        return None
    used = [fit.model.column_names or () for fit in fits]
    if len(set(map(frozenset, used))) == 1:
        return None
    return Complete(tuple(dict.fromkeys(name for columns in used for name in columns)), target)


def _require_same_data(candidates: Sequence[Candidate]) -> None:
    """Only a fit shows which columns some models take, and which rows."""
    if not candidates:
        return
    require_comparable([(each.name, each.fit.model) for each in candidates])
    first, *others = candidates
    for other in others:
        first_n, other_n = np.asarray(first.fit.n), np.asarray(other.fit.n)
        same = np.isclose(other_n, first_n, rtol=1e-9, atol=0)
        if not np.all(same | first.fit.failed | other.fit.failed):
            raise DataError(
                f"Cannot compare {first.name} with {other.name}: they use different rows, of n = "
                f"{first_n.sum():.15g} and {other_n.sum():.15g}. Drop the rows that have gaps."
            )


def _without_wrapped(
    attempts: Sequence[Candidate | Failure], given: _Input
) -> list[Candidate | Failure]:
    """Past one turn, a density on the circle does not compare with one on a line, and so fails."""
    periodic_columns = [periods(each.fit.model) for each in _fitted(attempts)]

    def wraps(model: Model) -> bool:
        return any(
            _span(model, column, given) > period
            for column, period in periods(model).items()
            if not all(column in others for others in periodic_columns)
        )

    return [
        Failure(each.name, WRAPPED)
        if isinstance(each, Candidate) and wraps(each.fit.model)
        else each
        for each in attempts
    ]


def _span(model: Model, column: Hashable, given: _Input) -> float:
    """The widest range of a column's values in any group."""
    part = given.rows(model).reduce(partial(_extremes, model, column))
    assert part is not None and isinstance(part.summary, Extremes)
    return float(np.max(part.summary.greatest - part.summary.least))


def _extremes(model: Model, column: Hashable, block: Block) -> Part:
    if model.row_spec.ndim:
        names: list[Hashable] = list(model.column_names or range(block.data.shape[1]))
        block = block.holding(block.data.column(names.index(column)))
    return Part(Extremes.of(block, REAL), block.groups)


def _with_distances(
    attempts: Sequence[Candidate | Failure], given: _Input
) -> list[Candidate | Failure]:
    """The Kolmogorov-Smirnov distance needs a model of numbers, and exact rows in memory."""
    measured, sample = list(attempts), None
    for place, each in enumerate(attempts):
        if isinstance(each, Failure):
            continue
        if (model := as_distribution_of_numbers(each.fit.model)) is None:
            continue
        if sample is None:
            rows = given.rows(model)
            sample = (
                SortedSample.read(rows, each.fit)
                if rows.in_memory and not rows.is_partly_known
                else None
            )
        if sample is None or not len(sample.values):
            break
        distance = np.where(each.fit.failed, np.nan, ks_distance(model, sample))
        measured[place] = each._replace(ks=distance if each.fit.batch_shape else float(distance))
    return measured
