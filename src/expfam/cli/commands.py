"""What `expfam fit` and `expfam compare` do."""

from __future__ import annotations

import argparse
import inspect
import os
from collections.abc import Mapping, Sequence
from operator import methodcaller
from typing import TypedDict

import numpy as np

from expfam.cli.arguments import (
    FAMILIES,
    FOR_COUNTS,
    FOR_REALS,
    INTERVAL_NAMES,
    SCAN_OPTIONS,
    FamilyClass,
)
from expfam.cli.conflicts import check_together
from expfam.cli.records import as_json, fit_record, ranking_record
from expfam.comparison.compare import compare
from expfam.comparison.ranking import Comparison
from expfam.core.parameters import listed
from expfam.core.stats import Part
from expfam.data.columns import ArrayData
from expfam.data.labels import as_list
from expfam.data.support import COUNTS, ends_of
from expfam.families.base import BaseFamily
from expfam.families.discrete.poisson import Poisson
from expfam.families.univariate import Univariate
from expfam.io.saving import save
from expfam.io.scan import Scan, scan
from expfam.latent.mixture import Mixture
from expfam.regression.design.formulas import read_formula
from expfam.regression.regression import Regression
from expfam.results import report
from expfam.results.fit import Fit
from expfam.summaries.extremes import Extremes


class _Reading(TypedDict):
    """The options of `fit` that say how to read the rows."""

    by: list[str] | None
    sample_weight: str | None
    event: str | None
    upper: str | None
    entry: str | float | None
    workers: int | None


def _with_fixed(family: FamilyClass, fixed: Mapping[str, object]) -> BaseFamily:
    arguments = inspect.signature(family).parameters
    if unknown := fixed.keys() - arguments.keys():
        raise ValueError(f"{family.model_name} has no {min(unknown)!r}, only {listed(arguments)}")
    for name, argument in arguments.items():
        if argument.default is argument.empty and name not in fixed:
            raise ValueError(f"{family.model_name} needs `expfam fit` with --fix {name}=VALUE")
    return family(**fixed)


def _model_of(given: argparse.Namespace, family: BaseFamily) -> BaseFamily:
    """The family itself, or its regression if there is a formula."""
    if given.formula is None:
        return family
    return Regression(family, given.formula, link=given.link, exposure=given.exposure)


def _fit(given: argparse.Namespace, data: Scan, reading: _Reading) -> Fit:
    model = _model_of(given, _with_fixed(given.family, dict(given.fix)))
    if given.components is None and not model.free_parameters():
        raise ValueError(f"--fix leaves {model.model_name} nothing to fit. Leave one out.")
    if given.components is not None:
        fit = Mixture(model, given.components).fit(data, rng=0, **reading)
    elif isinstance(model, Regression):
        fit = model.fit(data, l1=given.l1, l2=given.l2, **reading)
    else:
        fit = model.fit(data, **reading)
    if given.robust or given.cluster:
        return fit.with_stderr(data, kind="robust", cluster=given.cluster, **reading)
    return fit


def _holds_only_counts(formula: str | None, data: Scan, reading: _Reading) -> bool:
    if reading["event"] or reading["upper"]:
        return False  # censored whole numbers are mostly times, and the ends of bins are no counts
    if formula is not None:
        constant = Regression(Poisson(), read_formula(formula).target, [], intercept=0)
        counted = constant.open_rows(data, **reading).reduce(
            lambda block: Part(constant.expand(block), block.groups)
        )
        return counted is not None and not counted.summary.n_bad.any()
    rows = Poisson().open_rows(data, **reading)
    part = rows.reduce(lambda block: Part(Extremes.of(block, COUNTS), block.groups))
    return part is not None and not part.summary.n_bad.any()


def _candidates(
    given: argparse.Namespace, families: Sequence[FamilyClass]
) -> dict[str, BaseFamily]:
    """Of the usual families, those that the formula and its link do not suit are left out."""
    models, refusals = {}, []
    for family in families:
        try:
            models[family.model_name] = _model_of(given, _with_fixed(family, {}))
        except ValueError as refusal:
            refusals.append(refusal)
    if refusals and (given.families or not models):
        raise refusals[0]
    return models


def _rank(given: argparse.Namespace, data: Scan, reading: _Reading) -> Comparison:
    families: Sequence[FamilyClass] | None = given.families
    taken_for_counts = not families and _holds_only_counts(given.formula, data, reading)
    if not families:
        names = FOR_COUNTS if taken_for_counts else FOR_REALS
        if taken_for_counts and given.formula is not None:
            names += " bernoulli"
        families = [FAMILIES[name] for name in names.split()]
    ranking = compare(_candidates(given, families), data, **reading)
    if taken_for_counts:
        ranking.notes.append(
            "Every value is a whole number, so these are the families for counts. If the values "
            "are rounded measurements, rank the continuous ones by adding --families "
            + FOR_REALS.replace(" ", ",")
        )
    return ranking


def _quantiles(
    fit: Fit, chances: Sequence[float], method: str, data: Scan, reading: _Reading
) -> list[dict[str, object]]:
    """A record for each chance, in each group."""
    if not chances:
        return []
    if not isinstance(fit.model, Univariate):
        raise ValueError(f"--quantile needs a family of single values, not {fit.model.model_name}")
    keys = [{}] if fit.groups is None else [{"group": key} for key in as_list(fit.groups)]
    levels = np.reshape(chances, (-1, *[1] * len(fit.batch_shape)))
    # Called directly, since `ppf` would match an array of chances with the groups.
    quantile = methodcaller("quantile_rows", ArrayData(levels), False)
    figures = fit.interval(quantile, method, data=data, rng=0, **reading)
    # A symmetric interval can reach past the values that any member of the family takes.
    low, high = ends_of(fit.model.unset(*fit.free).limits)
    found = np.clip(figures, low, high).reshape(3, len(chances), len(keys))
    return [
        {
            **key,
            "quantile": chance,
            **dict(zip(("estimate", "low", "high"), found[:, i, g].tolist(), strict=True)),
        }
        for g, key in enumerate(keys)
        for i, chance in enumerate(chances)
    ]


def _open_files(given: argparse.Namespace) -> Scan:
    data = scan(given.files, given.column, **{name: getattr(given, name) for name in SCAN_OPTIONS})
    would_replace = given.save and os.path.exists(given.save)
    if would_replace and any(path.samefile(given.save) for path in data.paths):
        raise ValueError(f"--save would overwrite the data in {given.save}")
    return data


def run(given: argparse.Namespace) -> str:
    """Carry out the command, and return what to print."""
    check_together(given)
    data = _open_files(given)
    reading = _Reading(
        by=given.by,
        sample_weight=given.weight,
        event=given.event,
        upper=given.upper,
        entry=given.entry,
        workers=given.workers,
    )
    output: str | dict[str, object]
    if given.command == "fit":
        fit = _fit(given, data, reading)
        output = fit_record(fit) if given.json else fit.full_summary()
    else:
        ranking = _rank(given, data, reading)
        fit = ranking.best
        output = ranking_record(ranking) if given.json else f"{ranking}\n\n{fit}"
    quantiles = _quantiles(fit, given.quantile, given.interval, data, reading)
    if given.save:
        save(fit, given.save)
    if isinstance(output, dict):
        return as_json(output | ({"quantiles": quantiles} if quantiles else {}))
    if not quantiles:
        return output
    of_what = "" if given.entry is None else " of all values, the unseen below an entry too"
    title = f"Quantiles{of_what}, with 95% intervals by {INTERVAL_NAMES[given.interval]}"
    rows = [list(record.values()) for record in quantiles]
    return f"{output}\n\n{report.Report([title], list(quantiles[0]), rows, [])}"
