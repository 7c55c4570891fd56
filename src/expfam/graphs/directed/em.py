"""The two steps of EM for a Bayesian network."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np

from expfam._types import Floats, Values
from expfam.core.composite import prefixed
from expfam.core.reading import Reader
from expfam.core.stats import Part
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.families.vector.incomplete import expect as expect_normal
from expfam.fitting.expected import Expected
from expfam.fitting.latent import Ascent
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.counting import estimate_tables
from expfam.graphs.directed.gaussian import rows_with_moments
from expfam.graphs.directed.linked import Linked
from expfam.graphs.directed.node_fits import NodeFit, fit_node, stacked_values
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.rows import own_columns
from expfam.graphs.directed.summaries import Statistics
from expfam.graphs.directed.survey import Survey
from expfam.graphs.rows import CodedRows, expected_counts
from expfam.latent.emissions import Weighed
from expfam.latent.floors import Floors
from expfam.latent.updates import Constraints, update_set, why_unsettled
from expfam.solvers.em import Held
from expfam.summaries.base import Summary
from expfam.summaries.scatter import Scatter
from expfam.summaries.totals import Totals


class EStep:
    """A pass over some rows, under any network with the structure and the states of `blank`."""

    def __init__(self, blank: Directed, reader: Reader, tally: Floats) -> None:
        self._reader, self._tally = reader, tally
        self._coded = None if blank.dag.others else CodedRows(reader, blank.variables)

    def __call__(self, model: Directed) -> Expected[Statistics]:
        statistics: Statistics
        if self._coded is not None:
            loglik, counts = expected_counts(model, self._coded, self._reader.max_memory)
            statistics = counts, []
        elif model.dag.is_linear:
            joint = expect_normal(model.joint_normal, self._reader)
            loglik, statistics = joint.loglik, joint.statistics
        else:
            part = self._reader.reduce(lambda block: Part(_expect_block(model, block)), quiet=True)
            assert part is not None and isinstance(part.summary, Weighed)
            sums = part.summary.totals.sums[0]
            loglik, statistics = sums[0], (sums[1:], part.summary.sets)
        return Expected(model, statistics, self._tally, loglik)


def _expect_block(model: Directed, block: Block) -> Weighed:
    """Each other node's summaries; and as totals, the log-likelihood and then the cells' counts."""
    dag, weights = model.dag, block.row_weights()
    rows = RowGraph(model, block.data, weights > 0)
    log_probabilities, counts = rows.expected_counts(block.max_memory, weights)
    # Each row's weight, shared out between the combinations of some keys
    tables = rows.graph.split(counts)[-len(rows.likelihoods) :]
    shares = [table.reshape(block.n_rows, -1) for table in tables]
    blocks: dict[Hashable, Iterable[Block]] = {}
    for name, own_shares in zip(rows.lone, shares, strict=False):
        own_rows = block.holding(own_columns(dag, name, rows.data))
        blocks[name] = map(own_rows.weighing, own_shares.T)
    for group, own_shares in zip(rows.groups, shares[len(rows.lone) :], strict=True):
        moments = _expected_moments(group, own_shares, block.max_memory)
        blocks |= {name: _stand_ins(model, name, group, moments, block) for name in group.names}
    summaries = []
    for name in dag.others:
        members = model.named_parts[name].members()
        each = [member.summarise(own) for member, own in zip(members, blocks[name], strict=True)]
        summaries.append(each[0].join(each, block.max_memory))
    loglik = weights @ np.where(weights > 0, log_probabilities, 0)
    sums = np.append(loglik, counts[: model.graph.n_cells])
    return Weighed(summaries, Totals(np.zeros((3, 1)), sums[None]))


def _expected_moments(
    group: Linked, shares: Floats, max_memory: float
) -> tuple[list[int], Scatter]:
    """The cells that have some weight, and the moments of the group's columns in those."""
    cells, parts = [], []
    for cell, rows, filled in group.by_cell(shares):
        part = Scatter.of(Block.of_groups(ArrayData(filled.rows), shares[rows, cell], 1))
        part.cov += filled.spread / part.n[0]
        cells.append(cell)
        parts.append(part)
    return cells, Scatter.join(parts, max_memory)


def _stand_ins(
    model: Directed, name: Hashable, group: Linked, moments: tuple[list[int], Scatter], like: Block
) -> Iterator[Block]:
    """For each combination of a node's keys, a few whole rows with the moments that it expects."""
    (cells, by_cell), size = moments, model.named_parts[name].size
    by_combination = by_cell.pool(group.combinations[name][cells], size)
    for combination in range(size):
        data, weights = rows_with_moments(group.columns, by_combination.take(combination))
        yield Block(own_columns(model.dag, name, data), weights, like.max_memory, int)


class NetworkAscent(Ascent[Directed, Statistics]):
    """With prior counts, it climbs the posterior under a Dirichlet prior on each free table.

    The combinations that a fit in `pooled` lacks keep the values that it gave them.
    """

    def __init__(
        self,
        blank: Directed,
        reader: Reader,
        found: Survey,
        prior_counts: Floats | float,
        pooled: Mapping[Hashable, NodeFit],
    ) -> None:
        super().__init__(blank, EStep(blank, reader, found.tally))
        self._prior_counts, self._least_sd = prior_counts, found.least_sd
        self._pooled = pooled

    def with_pooled(self, model: Directed) -> Directed:
        """With the values that those combinations must keep."""
        values = model.parameter_values()
        for name, fit in self._pooled.items():
            is_pooled = np.zeros(model.key_shape(name), bool)
            is_pooled.flat[fit.lacking] = True
            for key, kept in fit.values.items():
                values[key] = np.array(values[key])
                values[key][is_pooled] = kept[is_pooled]
        return model.with_values(values) if self._pooled else model

    def expect(self, model: Directed) -> Expected[Statistics]:
        expected = self.summarise(model)
        if np.any(self._prior_counts):
            for name, terms in model.split_cells(self._prior_counts * model.log_tables).items():
                if f"{name}.probs" in self.free:
                    expected.objective += terms.sum()
        return expected

    def maximise(
        self, model: Directed, expected: Expected[Statistics]
    ) -> tuple[Directed, tuple[Held, ...]]:
        blank = self.blank
        if isinstance(expected.statistics, Scatter):
            return blank.with_values(self._linear_estimates(expected.statistics)), ()
        counts, summaries = expected.statistics
        values = estimate_tables(blank, counts + self._prior_counts)
        notes: list[Held] = []
        for name, summary, least_sd in zip(
            blank.dag.others, summaries, self._least_sd, strict=True
        ):
            own_values, own_notes = self._update_node(model, name, summary, least_sd[None])
            values |= own_values
            notes += own_notes
        return self.with_pooled(blank.with_values(values)), tuple(notes)

    def _linear_estimates(self, moments: Scatter) -> Values:
        data, weights = rows_with_moments(self.blank.nodes, moments)
        rows = self.blank.open_rows(data, sample_weight=weights)
        values: Values = {}
        for name in self.blank.dag.others:
            values |= fit_node(self.blank, name, rows).values
        return values

    def _update_node(
        self, model: Directed, name: Hashable, summary: Summary, least_sd: Floats
    ) -> tuple[Values, list[Held]]:
        """Its combinations are updated as the components of a mixture are."""
        free, shape = self.blank.named_parts[name].free_parameters(), model.key_shape(name)
        current = model.named_parts[name].members()
        blanks = [member.with_values(dict.fromkeys(free)) for member in current]
        members, held = update_set(blanks, current, summary, Constraints(Floors.plain(least_sd)))
        moving = self._moving(name, len(members))
        notes = [each.said_of(_part(model, name, j)) for j in moving for each in held[j]]
        return prefixed(name, stacked_values(members, free, shape)), notes

    def _moving(self, name: Hashable, size: int) -> list[int]:
        """The combinations of a node that are not pooled."""
        kept = self._pooled[name].lacking if name in self._pooled else ()
        return sorted(set(range(size)).difference(kept))

    def _divergences(
        self, model: Directed, following: Directed, expected: Expected[Statistics]
    ) -> tuple[Held, ...]:
        notes = list(super()._divergences(model, following, expected))
        if isinstance(expected.statistics, Scatter):
            return tuple(notes)
        for name, summary in zip(model.dag.others, expected.statistics[1], strict=True):
            free = self.blank.named_parts[name].free_parameters()
            before, after = (each.named_parts[name].members() for each in (model, following))
            for j in self._moving(name, len(before)):
                last, step = before[j], after[j]
                if summary.n[j] > 0 and (held := why_unsettled(last, step, summary.take(j), free)):
                    notes.append(held.said_of(_part(model, name, j)))
        return tuple(notes)


def _part(model: Directed, name: Hashable, combination: int) -> str:
    """A node under one combination of its keys, in words."""
    if not model.key_shape(name):
        return str(name)
    return f"{name} where {model.combinations_in_words(name, [combination])}"
