"""From a table to the fit of its best graph: one search or, where it has gaps, structural EM."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from math import inf, log
from typing import Any

import numpy as np

from expfam._types import Seed
from expfam.data.labels import shortened
from expfam.errors import ConvergenceWarning, DataError
from expfam.families.base import BaseFamily
from expfam.families.continuous.normal import Normal
from expfam.families.discrete.categorical import Categorical
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.driver import Settings, fit_network
from expfam.graphs.directed.structure.completion import completed
from expfam.graphs.directed.structure.exact import best_forest, best_of_all
from expfam.graphs.directed.structure.orders import OrderSearch
from expfam.graphs.directed.structure.rules import Rules
from expfam.graphs.directed.structure.scores import Scores, members
from expfam.graphs.directed.structure.table import Table
from expfam.regression.regression import Regression
from expfam.results.fit import Fit
from expfam.solvers.em import EM

SCORES = ("bic", "bdeu")
ALWAYS_EXACT, EVER_EXACT = 6, 10  # nodes; between these, if all their sets are cheap to count
EXACT_WORK = 2**25  # rows times sets
MOST_EM_ROUNDS = 30
EM_PATIENCE = 2  # rounds that gain nothing, after which structural EM ends
ROUGH_EM = EM(tol=1e-5, max_iter=20)


class Learner:
    """`network` is the constructor, and `settings` and `reading` are those of the last fit."""

    def __init__(
        self,
        table: Table,
        rules: Rules,
        score: str,
        network: Callable[..., Directed],
        settings: Settings,
        reading: Mapping[str, Any],
        rng: Seed,
    ) -> None:
        if score == "bdeu" and not table.is_labelled.all():
            numbers = [name for name, own in zip(table.names, table.states, strict=True) if not own]
            raise ValueError(
                f'score="bdeu" is for labels, but {shortened(numbers)} hold numbers. Use "bic".'
            )
        self._table, self._rules, self._score, self._network = table, rules, score, network
        self._settings, self._reading = settings, reading
        self._workers, self._rng = (
            reading.get("workers"),
            np.random.default_rng(0 if rng is None else rng),
        )

    def learn(self) -> Fit:
        """The fit of the graph that it finds, with notes on how."""
        table, start, name = self._table, None, "BIC" if self._score == "bic" else "BDeu"
        if table.has_gaps.any():
            parents, start = self._structural_em()
            note = f"The graph was learned by {name} and structural EM, from all the rows."
        else:
            parents, note = (
                self._search(self._scores(table), self._rules),
                f"The graph was learned by {name}.",
            )
        fit = self._fit(parents, table, self._settings._replace(start=start))
        fit.notes += (f"{note} The errors take it as given.", *table.notes, *self._rules.notes)
        return fit

    def _scores(self, table: Table) -> Scores:
        if self._score == "bdeu":
            return Scores(table, 0, self._settings.equivalent_sample_size or 1, False)
        return Scores(table, log(table.n) / 2, 0, skips_hopeless=not any(self._rules.required))

    def _search(self, scores: Scores, rules: Rules) -> list[int]:
        table, n_nodes = scores.table, len(rules.allowed)
        for node, parents in enumerate(rules.required):
            if parents and scores.family(node, members(parents)) == -inf:
                raise DataError(
                    f"{table.names[node]!r} cannot be fitted with the parents that are required: "
                    "its table is too large, or there are too few rows"
                )
        if not rules.most_parents:
            return rules.required
        if rules.most_parents == 1 and rules.has_no_direction:
            return best_forest(scores)
        n_rows_read = table.n_rows if table.is_labelled.any() else 1
        if n_nodes <= ALWAYS_EXACT or (
            n_nodes <= EVER_EXACT and n_rows_read << n_nodes <= EXACT_WORK
        ):
            return best_of_all(scores, rules)
        return OrderSearch(scores, rules, self._rng, self._workers).run()

    def _fit(self, parents: Sequence[int], table: Table, settings: Settings) -> Fit:
        names, edges = table.names, []
        nodes: dict[Hashable, BaseFamily] = {}
        for name, states, own in zip(names, table.states, map(members, parents), strict=True):
            edges += [(names[parent], name) for parent in own]
            inputs = [names[parent] for parent in own if not table.is_labelled[parent]]
            nodes[name] = Categorical() if states else _normal_on(name, inputs)
        declared = {name: own for name, own in zip(names, table.states, strict=True) if own}
        network = self._network(edges, nodes, declared)
        reading = {**self._reading, "sample_weight": table.row_weights}
        return fit_network(network, table.frame(), settings, reading)

    def _structural_em(self) -> tuple[list[int], Directed]:
        """Fill the gaps from the network, search on those rows, and fit the new graph to the real
        ones. The graphs are compared on the real rows, which the filling cannot flatter.
        """
        table, rules = self._table, self._rules
        smoothed = Settings(pseudocount=0.1, solver=ROUGH_EM)  # so that any gap can be filled
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = self._fit([0] * len(table.names), table, smoothed)
            best, best_score, idle = (rules.required, fit.model), -inf, 0
            for _ in range(MOST_EM_ROUNDS):
                whole = completed(table, fit.model, self._rng, self._workers)
                scores = self._scores(whole)
                parents = self._search(scores, rules)
                start = self._fit(parents, whole, smoothed).model
                fit = self._fit(parents, table, smoothed._replace(start=start))
                penalty = Scores(whole, 0, 0, False).total(parents) - scores.total(parents)
                idle = 0 if fit.loglik - penalty > best_score + 0.5 else idle + 1
                if fit.loglik - penalty > best_score:
                    best, best_score = (parents, fit.model), fit.loglik - penalty
                if idle == EM_PATIENCE:
                    break
                rules = rules._replace(start=parents)
        return best


def _normal_on(name: Hashable, inputs: list[Hashable]) -> BaseFamily:
    # A name that is a tuple would be read as an interaction.
    terms = [(each,) if isinstance(each, tuple) else each for each in inputs]
    return Regression(Normal(), name, terms) if terms else Normal()
