"""The pseudolikelihood of a Markov network."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from expfam._build import kernels
from expfam._types import Floats
from expfam.graphs.inference.graph import States
from expfam.graphs.inference.ordering import adjacency
from expfam.graphs.undirected.clique_model import CliqueModel
from expfam.graphs.undirected.codings import Chosen
from expfam.graphs.undirected.learning.pseudolikelihood import Conditionals

if TYPE_CHECKING:
    from scipy import sparse


class OnCliques(Conditionals[CliqueModel]):
    """The kernels give gradients in the tables' cells, which the model's coding turns into η's."""

    def _terms(
        self, model: CliqueModel, codes: States, weights: Floats, by_row: bool
    ) -> tuple[float, Floats]:
        rows = codes.astype(np.int32, order="C")
        loss, cells = kernels.factor_conditionals(
            model.graph.compiled, model.log_tables, rows, weights, by_row
        )
        return loss, model.feature_sums(cells if by_row else cells[0])

    def site_scores(self, model: CliqueModel, row: States) -> Floats:
        from scipy import sparse

        graph, coding = model.graph, model.clique_structure.coding
        assert isinstance(coding, Chosen)  # only the user's features share weights
        parts = kernels.site_slopes(graph.compiled, model.log_tables, row.astype(np.int32))
        slopes = sparse.csr_array(parts, (len(graph), graph.n_cells))
        scores: Floats = (slopes @ coding.matrix).toarray().T
        return scores[self.space.free]

    @cached_property
    def _neighbours(self) -> sparse.csr_array:
        graph = self.space.model.graph
        return adjacency(graph, np.ones(len(graph), bool)).sign()

    def neighbour_sums(self, values: Floats) -> Floats:
        sums: Floats = values @ self._neighbours
        return sums
