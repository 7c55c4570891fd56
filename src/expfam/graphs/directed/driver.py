"""Fitting a Bayesian network: node by node where the rows are whole, and otherwise by EM."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from expfam._types import Floats, Seed
from expfam.core.reading import Reader
from expfam.core.stats import Stats
from expfam.data.labels import shortened
from expfam.errors import NOTHING, DataError, NoMLEError
from expfam.fitting.latent import em_fit
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.counting import (
    count_cells,
    estimate_tables,
    require_countable,
    uniform_row_notes,
)
from expfam.graphs.directed.em import NetworkAscent
from expfam.graphs.directed.node_fits import NodeFit, adopt_structure, fit_node
from expfam.graphs.directed.starts import RandomStarts
from expfam.graphs.directed.summaries import Counted
from expfam.graphs.directed.survey import Survey, survey
from expfam.graphs.tables import Tables
from expfam.results.figures import UNFINISHED
from expfam.results.fit import Fit
from expfam.results.history import Recorded
from expfam.solvers.em import EM


class Settings(NamedTuple):
    """The options of `fit` that are not about reading, once they are checked."""

    pseudocount: float = 0
    solver: EM = EM()
    start: Directed | None = None
    rng: Seed = None
    equivalent_sample_size: float = 0
    pools: bool = False  # whether a combination whose rows give no estimate takes that of all rows

    @classmethod
    def of_priors(cls, pseudocount: Any, equivalent_sample_size: Any) -> Settings:
        """From the user's two ways to smooth the tables."""
        given = {"pseudocount": pseudocount, "equivalent_sample_size": equivalent_sample_size}
        for name, value in given.items():
            if not (isinstance(value, Real) and 0 <= float(value) < np.inf):
                raise ValueError(f"{name} must be a number from 0, not {value!r}")
        if pseudocount and equivalent_sample_size:
            raise ValueError("Give pseudocount or equivalent_sample_size, not both")
        return cls(pseudocount, equivalent_sample_size=equivalent_sample_size)

    @property
    def is_smoothed(self) -> bool:
        return bool(self.pseudocount or self.equivalent_sample_size)

    def prior_counts(self, model: Directed) -> Floats | float:
        """What is added to each cell of the tables."""
        if not self.equivalent_sample_size:
            return float(self.pseudocount)
        sizes = np.diff(model.graph.cell_edges)
        return np.repeat(self.equivalent_sample_size / sizes, sizes)

    @property
    def smoothing_notes(self) -> tuple[str, ...]:
        """What a fit should say of those."""
        if self.equivalent_sample_size:
            return (f"The tables have a BDeu prior worth {self.equivalent_sample_size} rows.",)
        return (f"Each cell has a pseudocount of {self.pseudocount}.",) if self.pseudocount else ()


@np.errstate(all="ignore")
def fit_network(model: Directed, data: Any, settings: Settings, reading: Mapping[str, Any]) -> Fit:
    """`reading` has the options of `open_rows`."""
    dag = model.dag
    if settings.start is not None:
        if settings.start.dag.parents != dag.parents:
            raise ValueError("start must have the same nodes and edges")
        model = model.with_states_of(settings.start.variables)
    if isinstance(data, Stats):
        _check_statistics(model, data, reading)
        model, tables = _adopt_states(model, data)
        return _fit_whole_rows(model, tables.tally, tables.counts, {}, settings)

    reader = model.open_rows(data, **reading)
    if dag.others or model.latent:
        reader.require_passes("A network with latent nodes or other families")
    model, tables = _adopt_states(model, count_cells(model, reader))
    if not (dag.others or tables.n_missing):
        return _fit_whole_rows(model, tables.tally, tables.counts, {}, settings)

    reader.require_passes("A fit of rows with missing cells")
    found = survey(model, reader)
    model = adopt_structure(model, reader)
    if found.needs_em(dag):
        return _fit_by_em(model, reader, found, tables.counts, settings)
    fits = {}
    for name in dag.others:
        fits[name] = fit_node(model, name, reader, pools=settings.pools)
    return _fit_whole_rows(model, found.tally, tables.counts, fits, settings)


def _check_statistics(model: Directed, stats: Stats, reading: Mapping[str, object]) -> None:
    require_countable(model)
    if reading.get("sample_weight") is not None:
        raise ValueError("Pass sample_weight to stats(): statistics already include them")
    if stats.layout.family != model.statistic_name():
        raise DataError(f"These are statistics of {stats.layout.family}, not of this network")


def _adopt_states(model: Directed, stats: Stats) -> tuple[Directed, Tables]:
    """The model with the states that the data show, and the counts in its terms."""
    if stats.part is None or not (stats.n or model.dag.others):
        raise DataError(NOTHING)
    tables = stats.part.summary.take(0)
    assert isinstance(tables, Tables)
    model = model.with_states_of(tables.variables)
    return model, tables.over(model.variables)


def _fit_whole_rows(
    blank: Directed,
    tally: Floats,
    counts: Floats,
    fits: Mapping[Hashable, NodeFit],
    settings: Settings,
) -> Fit:
    """The likelihood is a product over the nodes, so each has its own maximum."""
    free = blank.free_parameters()
    smoothed = counts + settings.prior_counts(blank) if settings.is_smoothed else counts
    values, notes = estimate_tables(blank, smoothed), uniform_row_notes(blank, smoothed)
    for own in fits.values():
        values |= own.values
    notes += _pooling_notes(blank, fits)
    model = blank.with_values(values)
    pooled_loglik = sum(own.pooled_loglik for own in fits.values())
    summary = Counted(tally, counts, {name: own.fit for name, own in fits.items()}, pooled_loglik)
    loglik = float(model.log_likelihood(summary))
    if loglik == -np.inf and free:
        is_impossible = model.split_cells((counts > 0) & np.isneginf(model.log_tables))
        fixed = [name for name, cells in is_impossible.items() if cells.any()] or list(fits)
        raise DataError(
            f"Some rows are impossible under the tables that are held fixed: see "
            f"{shortened(fixed)}. Drop those rows, or let the fit estimate those nodes."
        )
    return Fit(
        model,
        summary,
        free,
        "mle",
        0,
        _worst_outcome(fits.values()),
        has_stderr=not settings.is_smoothed,
        is_maximum=not settings.is_smoothed,
        history=Recorded([loglik]),
        notes=(*notes, *settings.smoothing_notes),
    )


def _pooling_notes(model: Directed, fits: Mapping[Hashable, NodeFit]) -> list[str]:
    """Where a node has the fit of all the rows."""
    notes = []
    for name, own in fits.items():
        if own.lacking:
            is_unseen = (own.fit.status[own.lacking] == "no_data").all()
            why = "no row has them" if is_unseen else "its rows are too few or too alike for a fit"
            where = model.combinations_in_words(name, own.lacking)
            notes.append(f"{name} ignores its parents where {why}: {where}.")
    return notes


def _worst_outcome(fits: Iterable[NodeFit]) -> str | None:
    """How the search for a node's parameters ended, if any did not simply converge."""
    outcomes = {outcome for own in fits for outcome in np.ravel(own.fit.status).tolist()}
    return next((each for each in (*UNFINISHED, "boundary") if each in outcomes), None)


def _fit_by_em(
    blank: Directed, reader: Reader, found: Survey, counts: Floats, settings: Settings
) -> Fit:
    """`counts` are of the rows that have all of a table's nodes."""
    dag, free, solver = blank.dag, blank.free_parameters(), settings.solver
    fits = {}
    if settings.start is None:
        fits = {name: fit_node(blank, name, reader, for_start=True) for name in dag.others}
    elif settings.pools and dag.labelled:
        for name in filter(dag.keys.get, dag.others):
            with suppress(DataError, NoMLEError):  # too few whole rows, so EM has it all to do
                fits[name] = fit_node(blank, name, reader, for_start=True)
    # Rows with gaps could never give an estimate that the whole ones lack, only a collapse.
    pooled = {name: own for name, own in fits.items() if settings.pools and own.lacking}
    ascent = NetworkAscent(blank, reader, found, settings.prior_counts(blank), pooled)
    if not free:
        return Fit(blank, ascent.expect(blank), (), "fixed", 0)
    if bounds := [name for name in blank.support_bounds() if name in free]:
        raise ValueError(
            f"EM cannot move a bound of the support: give a value for {bounds[0]} in nodes="
        )
    if settings.start is None:
        rng = np.random.default_rng(settings.rng)
        starts = RandomStarts(blank, reader, counts, fits, rng).draw(found.gapped, solver.restarts)
    else:
        starts = [_from_given_start(ascent, settings.start, settings.is_smoothed)]
    ending = ascent.best(list(map(ascent.with_pooled, starts)), solver, reader.progress)
    fit = em_fit(ending, free)
    if dag.labelled:
        assert isinstance(ending.expected.statistics, tuple)
        expected_counts = ending.expected.statistics[0] + settings.prior_counts(blank)
        fit.notes += (*uniform_row_notes(blank, expected_counts), *settings.smoothing_notes)
    fit.notes += tuple(_pooling_notes(blank, pooled))
    return fit


def _from_given_start(ascent: NetworkAscent, start: Directed, is_smoothed: bool) -> Directed:
    if start.variables != ascent.blank.variables:
        raise ValueError("start must have the same states")
    values = start.parameter_values()
    model = ascent.blank.with_values({name: values[name] for name in ascent.free})
    # The prior rules out a probability of 0.
    return ascent.softened(model, 1e-9) if is_smoothed else model
