"""Fitting a Bayesian network: node by node where the rows are whole, and otherwise by EM."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from itertools import compress
from math import prod
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from expfam.core.options import Options
from expfam.core.reading import Reader
from expfam.core.stats import Part, Stats
from expfam.data.block import Block
from expfam.data.groups import Groups
from expfam.data.support import REAL
from expfam.errors import DataError, GroupWarning, NoMLEError
from expfam.families.vector.incomplete import expect as expect_normal
from expfam.fitting.latent import Ascent, Expected, checked_em
from expfam.fitting.outcomes import NOTHING
from expfam.fitting.sufficient import gather
from expfam.graphs.directed import gaussian
from expfam.graphs.directed.rows import Evidence, combinations, own_columns, require_inputs
from expfam.graphs.inference.exact import Sweep
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.graphs.tables import screen
from expfam.latent.emissions import Weighed
from expfam.latent.updates import floors, update_set
from expfam.results.fit import Fit
from expfam.results.history import Recorded
from expfam.solvers.em import Held
from expfam.summaries.base import Tallied
from expfam.summaries.gaps import Gap, Gaps
from expfam.summaries.joint import Joint
from expfam.summaries.totals import Totals

RESTARTS = 12  # where a node is never observed
LISTED = 5  # combinations that a note names


@dataclass(eq=False)
class Counted(Tallied):
    """What a fit of whole rows keeps: the tables' counts, and each other node's own fit."""

    tally: np.ndarray
    counts: np.ndarray
    fits: dict[Hashable, Fit]


class NodeRows:
    """A Reader's rows as one node's family sees them, grouped by its labelled parents."""

    keyed = False
    axes = None

    def __init__(self, reader: Reader, model: Any, name: Hashable, grouped: bool) -> None:
        self.reader, self.model, self.name = reader, model, name
        size = prod(model._key_shape(name))
        self.shape = (size,) if grouped and model._dag.keys[name] else None
        self.head, self.max_memory = own_columns(model._dag, name, reader.head), reader.max_memory
        self.names = self.head.names

    def reduce(self, summarise: Callable[[Block], Part]) -> Part | None:
        model, name, shape = self.model, self.name, self.shape

        def of_block(block: Block) -> Part:
            data: Any = block.data
            rows = block.holding(own_columns(model._dag, name, data))
            if shape:
                codes = combinations(model, name, model.encode_rows(data))
                weights = (codes >= 0) * (1.0 if block.weights is None else block.weights)
                groups = Groups((np.arange(shape[0]),), ("index",))
                rows = replace(
                    rows,
                    weights=weights,
                    codes=np.maximum(codes, 0),
                    n_groups=shape[0],
                    groups=groups,
                )
            return summarise(rows)

        return self.reader.reduce(of_block)


def _combinations(model: Any, name: Hashable, numbers: np.ndarray) -> str:
    keys = model._dag.keys[name]
    cells = zip(*np.unravel_index(numbers[:LISTED], model._key_shape(name)), strict=True)
    named = [
        ", ".join(f"{k}={model.states[k][s]}" for k, s in zip(keys, cell, strict=True))
        for cell in cells
    ]
    return "; ".join(named) + (
        f"; and {len(numbers) - LISTED} more" if len(numbers) > LISTED else ""
    )


def fit_node(
    model: Any, name: Hashable, reader: Reader, rough: bool
) -> tuple[dict[str, Any], Fit, np.ndarray]:
    """A node's free parameters, its fit, and the combinations that take those of all the rows."""
    node, shape = model.named_parts[name], model._key_shape(name)

    def options() -> Options:
        return Options(node.free_parameters(), workers=reader.workers)

    try:
        with warnings.catch_warnings(action="ignore", category=GroupWarning):
            family = node.flat() if shape and node.family.batch_shape else node.family
            fit = family.fit_rows(NodeRows(reader, model, name, True), options())
        lacking = np.flatnonzero(fit.failed)
        values = {key: np.array(fit.flat_params[key]) for key in node.free_parameters()}
        if len(lacking):
            family = family.members_at(0) if family.batch_shape else family
            pooled = family.fit_rows(NodeRows(reader, model, name, False), options())
            if len(hard := np.flatnonzero(fit.failed & (fit.status != "no_data"))) and not rough:
                raise NoMLEError(
                    f"its rows with {_combinations(model, name, hard)} have no finite estimate"
                )
            for key, value in values.items():
                value[lacking] = pooled.flat_params[key]
    except (DataError, NoMLEError) as error:
        cause = (
            "no row has it with all its inputs. Pass start="
            if str(error) == NOTHING and rough
            else error
        )
        raise type(error)(f"Node {name!r}: {cause}") from None
    return (
        {f"{name}.{key}": v.reshape(shape + v.shape[bool(shape) :]) for key, v in values.items()},
        fit,
        lacking,
    )


def _with_structure(model: Any, reader: Reader) -> Any:
    """With what only the data can tell a node's family, such as where a statistic has steps."""
    nodes = []
    for name, node in model.named_parts.items():
        if name in model._dag.others and node.family.lacks_structure():
            family = node.flat().members_at(0) if node.family.batch_shape else node.family
            summary = gather(family, NodeRows(reader, model, name, False)).part.summary
            node = node._replace(
                family=family.adopt(summary.take(0))[0].with_values(node.parameter_values())
            )
        nodes.append(node)
    return model.with_parts(nodes)


def tables_from(model: Any, counts: np.ndarray) -> tuple[dict[str, np.ndarray], list[str]]:
    """The free tables, and a note on each that has rows with no weight."""
    values, notes = {}, []
    for name, table in zip(model._dag.labelled, model.graph.split(counts), strict=False):
        if model.named_parts[name].family.probs is None:
            totals = table.sum(axis=-1, keepdims=True)
            values[f"{name}.probs"] = np.where(totals > 0, table / totals, 1 / table.shape[-1])
            if not totals.all() and model._dag.keys[name]:
                unseen = _combinations(model, name, np.flatnonzero(totals == 0))
                notes.append(f"{name} is uniform where no row has its parents: {unseen}.")
    return values, notes


def expect(model: Any, reader: Reader, rows: CodedRows | None, tally: np.ndarray) -> Expected:
    dag = model._dag
    if rows is not None:
        loglik, counts = expected_counts(model, rows, reader.max_memory)
        return Expected(model, (counts, []), tally, loglik)
    if gaussian.is_linear(dag):
        found = expect_normal(gaussian.joint_normal(model), reader)
        return Expected(model, found.statistics, tally, found.loglik)

    def of_block(block: Block) -> Part:
        data: Any = block.data
        n = block.n_rows
        weights = np.ones(n) if block.weights is None else block.weights.astype(np.float64)
        evidence = Evidence(model, data, weights > 0)
        counts, sets = np.zeros(evidence.graph.n_cells), []
        totals = evidence.run(Sweep.SPREAD, block.max_memory, weights=weights, counts=counts)
        for name, shares in zip(
            dag.others, evidence.graph.split(counts)[-len(dag.others) :], strict=True
        ):
            family, shares = model.named_parts[name].flat(), shares.reshape(n, -1).T
            own = block.holding(own_columns(dag, name, data))
            each = [
                family.members_at(j).summarise(own.weighing(share))
                for j, share in enumerate(shares)
            ]
            sets.append(each[0].join(each, block.max_memory))
        sums = np.append(weights @ np.where(weights > 0, totals, 0), counts[: model.graph.n_cells])
        return Part(Weighed(sets, Totals(np.zeros((3, 1)), sums[None])))

    part: Any = reader.reduce(of_block, quiet=True)
    sums = part.summary.totals.sums[0]
    return Expected(model, (sums[1:], part.summary.sets), tally, sums[0])


class NetworkAscent(Ascent):
    blank: Any

    def __init__(self, blank: Any, reader: Reader, found: Survey, pseudocount: float) -> None:
        rows = None if blank._dag.others else CodedRows(reader, blank.variables)
        super().__init__(blank, lambda model: expect(model, reader, rows, found.tally))
        self.pseudocount, self.least = pseudocount, found.least

    def expect(self, model: Any) -> Expected:
        expected = self.summarise(model)
        for name in self.blank._dag.labelled if self.pseudocount else ():
            if f"{name}.probs" in self.free:
                expected.objective += self.pseudocount * np.log(model.table(name)).sum()
        return expected

    def maximise(self, model: Any, expected: Expected) -> tuple[Any, tuple[Held, ...]]:
        blank, dag = self.blank, self.blank._dag
        if gaussian.is_linear(dag):
            rows, weights = gaussian.with_moments(dag.names, expected.statistics)
            return blank.fit(rows, sample_weight=weights).model, ()
        counts, sets = expected.statistics
        values, notes = tables_from(blank, counts + self.pseudocount)[0], []
        for name, summary, least in zip(dag.others, sets, self.least, strict=True):
            node, shape = blank.named_parts[name], blank._key_shape(name)
            current = [model.named_parts[name].flat().members_at(j) for j in range(prod(shape))]
            blanks = [each.with_values(dict.fromkeys(node.free_parameters())) for each in current]
            parts, held = update_set(blanks, current, summary, "full", least[None])
            for j, own in enumerate(held):
                where = f" where {_combinations(blank, name, np.array([j]))}" if shape else ""
                notes += [Held(f"{name}{where} {note}.", collapsed) for note, collapsed in own]
            for key in node.free_parameters():
                value = np.array([part.parameter_values()[key] for part in parts])
                values[f"{name}.{key}"] = value.reshape(shape + value.shape[1:])
        return blank.with_values(values), tuple(notes)


def _start(
    model: Any, first: Any, counts: np.ndarray, hidden: set[Hashable], rng: np.random.Generator
) -> Any:
    """The estimate from the cells at hand, moved at random wherever a hidden node is involved."""
    dag, values = model._dag, tables_from(model, counts + 0.5)[0]
    for name in dag.names:
        if not hidden & {name, *dag.keys[name]}:
            continue
        node = first.named_parts[name]
        for key in model.named_parts[name].free_parameters():
            domain, value = (
                node.domains[key],
                values.get(f"{name}.{key}", node.parameter_values()[key]),
            )
            spread = (
                0.3
                if name in hidden or (name in dag.others and key not in ("mean", "meanlog"))
                else 1
            )
            if key not in node.support_bounds():
                values[f"{name}.{key}"] = domain.moved(
                    value, spread * rng.normal(size=np.shape(value)), node.step_unit(key)
                )
    return first.with_values(values)


class Survey(NamedTuple):
    tally: np.ndarray  # of all the columns
    gapped: set[Hashable]  # the nodes that some row lacks
    least: np.ndarray  # the floor on the spread of each node that is not Categorical


def survey(model: Any, reader: Reader) -> Survey:
    dag, observed = model._dag, np.array([name not in model.latent for name in model._dag.names])

    def of_block(block: Block) -> Part:
        data: Any = block.data
        if not gaussian.is_linear(dag):
            require_inputs(dag, data, block.counted(np.ones(block.n_rows, bool)))
        gaps = data.missing()
        totals = Totals(screen(-gaps[:, observed].astype(np.int8), block), block.sums(gaps))
        columns = (block.holding(data.select([name]).column(0)) for name in dag.others)
        return Part(Joint([totals, *(Gaps.of(Gap.SQUARE, column, REAL) for column in columns)]))

    part: Any = reader.reduce(of_block, quiet=True)
    totals, *columns = part.summary.take(0).parts
    least = floors(np.array([c.centre for c in columns]), np.array([c.gap for c in columns]))
    return Survey(totals.tally, set(compress(dag.names, totals.sums)), least)


def _interchangeable(model: Any, counts: np.ndarray, lacking: dict[Hashable, Any]) -> set[Hashable]:
    """The nodes with two states that no row shows beside a child, so EM could not part them."""
    dag = model._dag
    tables = zip(dag.labelled, model.graph.split(counts), strict=False)
    seen = {name: table.sum(axis=-1) > 0 for name, table in tables}
    for name, combinations_ in lacking.items():
        seen[name] = np.ones(model._key_shape(name), bool)
        seen[name].flat[combinations_] = False
    shown: dict[Hashable, Any] = {}
    for name, table in seen.items():
        for axis, key in enumerate(dag.keys[name]):
            shown[key] = shown.get(key, False) | np.moveaxis(table, axis, 0).reshape(
                table.shape[axis], -1
            ).any(axis=1)
    return {name for name, states in shown.items() if (~states).sum() > 1}


def _counted(model: Any, data: Any, options: dict[str, Any]) -> tuple[Any, Stats]:
    if isinstance(data, Stats):
        model._require_countable()
        if options.get("sample_weight") is not None:
            raise ValueError("Pass sample_weight to stats(): statistics already include them")
        if data.layout.family != model.statistic_name():
            raise DataError(f"These are statistics of {data.layout.family}, not of this network")
        return None, data
    reader = model.open_rows(data, **options)
    if model._dag.others or model.latent:
        reader.require_passes("A network with latent nodes or other families")
    return reader, model._gather(reader)


@np.errstate(all="ignore")
def fit_network(
    model: Any, data: Any, pseudocount: Any, solver: Any, start: Any, rng: Any,
    options: dict[str, Any],
) -> Fit:  # fmt: skip
    if not (isinstance(pseudocount, Real) and 0 <= float(pseudocount) < np.inf):
        raise ValueError(f"pseudocount must be a number from 0, not {pseudocount!r}")
    dag, free, em = model._dag, model.free_parameters(), checked_em(solver)
    if start is not None:
        if start._dag.parents != dag.parents:
            raise ValueError("start must have the same nodes and edges")
        model = model._with_states(model.variables.completed_by(start.variables))
    reader, stats = _counted(model, data, options)
    if stats.part is None or not (stats.n or dag.others):
        raise DataError(NOTHING)
    tables: Any = stats.part.summary.take(0)
    model = model._with_states(model.variables.completed_by(tables.variables))
    counts, found = tables.over(model.variables).counts, Survey(tables.tally, set(), np.zeros(0))
    if dag.others or found.tally[1]:
        reader.require_passes("A fit of rows with missing cells")
        found = survey(model, reader)
    if dag.others:
        model = _with_structure(model, reader)
    needs_em = bool(found.gapped & {*dag.labelled, *(parent for parent, _ in dag.edges)})
    values, notes = tables_from(model, counts + pseudocount)
    fits, lacking = {}, {}
    for name in dag.others if start is None or not needs_em else ():
        own, fits[name], lacking[name] = fit_node(model, name, reader, needs_em)
        values |= own
        if len(lacking[name]):
            unseen = _combinations(model, name, lacking[name])
            notes.append(f"{name} ignores its parents where no row has them: {unseen}.")
    first = model.with_values(values)
    smoothed = (f"Each cell has a pseudocount of {pseudocount}.",) * bool(pseudocount)
    if not needs_em:
        summary = Counted(found.tally, counts, fits)
        loglik = first.log_likelihood(summary)
        if loglik == -np.inf and free:
            raise DataError("Some rows are impossible under the tables that are held fixed")
        return Fit(
            first, summary, free, "mle", 0, has_stderr=not pseudocount, is_maximum=not pseudocount,
            history=Recorded([loglik]), notes=(*notes, *smoothed),
        )  # fmt: skip
    ascent = NetworkAscent(model, reader, found, float(pseudocount))
    if not free:
        return Fit(model, ascent.expect(model), (), "fixed", 0)
    if edges := [name for name in free if name in model.support_bounds()]:
        raise ValueError(f"EM cannot move a bound of the support: give a value for {edges[0]}")
    if start is None:
        hidden = found.gapped & _interchangeable(model, counts, lacking)
        rng = np.random.default_rng(rng)
        count, varied = em.restarts or (RESTARTS if hidden else 1), hidden or found.gapped
        starts = [_start(model, first, counts, varied if i else hidden, rng) for i in range(count)]
    else:
        if start.variables != model.variables:
            raise ValueError("start must have the same states")
        starts = [model.with_values({name: start.parameter_values()[name] for name in free})]
        starts = [ascent.softened(starts[0], 1e-9)] if pseudocount else starts
    fit = ascent.fit(ascent.best(starts, em, reader.progress), em)
    if dag.labelled:
        fit.notes += (*tables_from(model, fit.statistics.statistics[0] + pseudocount)[1], *smoothed)
    return fit
