"""What a Bayesian network says of rows and of evidence: their likelihood, and what they lack."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from expfam._types import Array, Codes, Floats
from expfam.core.reading import Reader
from expfam.data.block import Block
from expfam.data.columns import Data, FrameData, as_data
from expfam.data.labels import Encoded
from expfam.data.limits import MAX_MEMORY
from expfam.errors import DataError
from expfam.graphs.directed import leaves
from expfam.graphs.directed.base import Directed
from expfam.graphs.directed.row_graph import RowGraph
from expfam.graphs.directed.rows import BayesRows, own_columns, require_inputs
from expfam.graphs.factors import Factor

CELLS = 2**18  # in a block of rows that is inferred


def _by_block(
    spec: BayesRows,
    data: Any,
    function: Callable[[Block], Array],
    workers: int | None,
    empty: Array,
) -> Array:
    """The function's results for every row, in order. `empty` is the answer for no rows."""
    with np.errstate(all="ignore"):
        reader = Reader(replace(spec, block_cells=CELLS), data, workers=workers, every_row=True)
        results: Array = reader.by_row(function, empty)
    return results


def _require_known_labels(model: Directed, block: Block) -> None:
    if fault := model.first_fault(block):
        raise DataError(f"{fault.rule}, but has {fault.value!r} at index {fault.position}")


def _require_possible(model: Directed, block: Block, log_probabilities: Floats) -> None:
    impossible = ~(log_probabilities > -np.inf)
    if impossible.any():
        _require_known_labels(model, block)
        position = block.position(int(impossible.argmax()))
        raise DataError(f"The row at index {position} is impossible")


def logpdf_rows(model: Directed, data: Data) -> Floats:
    """The log probability of each of some aligned rows, with its gaps summed out."""
    if not data.shape[0]:
        return np.zeros(0)
    if model.dag.is_linear and (has_gaps := data.missing().any(axis=1)).any():
        scores = np.empty(data.shape[0])
        scores[has_gaps] = model.joint_normal.logpdf_rows(data.take(np.flatnonzero(has_gaps)))
        scores[~has_gaps] = logpdf_rows(model, data.take(np.flatnonzero(~has_gaps)))
        return scores
    return RowGraph(model, data).log_probabilities()


def logpdf(model: Directed, data: Any, workers: int | None) -> Floats:
    """The same for the user's data, in which a label that is no state is an error."""

    def of_block(block: Block) -> Floats:
        scores = logpdf_rows(model, block.data)
        if scores.min() == -np.inf:
            _require_known_labels(model, block)
        return scores

    return _by_block(model.row_spec, data, of_block, workers, np.zeros(0))


def predict_proba(model: Directed, data: Any, target: Hashable, workers: int | None) -> Floats:
    """The probability of each of the target's states, given the other cells of each row."""
    dag = model.dag
    if dag.checked_node(target) not in dag.place:
        raise ValueError(f"predict_proba needs a Categorical target, and {target!r} is not")
    if users := [name for name in dag.others if target in dag.inputs(name)]:
        raise ValueError(f"{target!r} cannot be the target: {users[0]!r} regresses on its value")
    place = dag.place[target]
    n_states = model.variables.cards[place]

    def of_block(block: Block) -> Floats:
        rows = RowGraph(model, block.data)
        # The target and each row's number share a table, whose counts are what is wanted.
        blank = np.zeros((block.n_rows, n_states))
        rows.add_tables([([place], blank)])
        totals, counts = rows.expected_counts(MAX_MEMORY)
        _require_possible(model, block, totals)
        return counts[-blank.size :].reshape(blank.shape)

    without_target = replace(model.row_spec, latent=(*model.latent, target))
    return _by_block(without_target, data, of_block, workers, np.zeros((0, n_states)))


def predict(model: Directed, data: Any, target: Hashable, workers: int | None) -> Array:
    """The target's likeliest state, or else its mean, given the other cells of each row."""
    dag = model.dag
    if dag.checked_node(target) in dag.place:
        likeliest = predict_proba(model, data, target, workers).argmax(axis=1)
        return model.variables.column(dag.place[target], likeliest)
    if not dag.is_linear and (
        children := [child for parent, child in dag.edges if parent == target]
    ):
        raise ValueError(
            f"{target!r} cannot be the target: {children[0]!r} regresses on its value, and the "
            "network is not linear and Gaussian throughout"
        )

    def of_block(block: Block) -> Floats:
        if dag.is_linear:
            return _with_means(model, block.data)[:, dag.names.index(target)]
        totals, means = leaves.means(model, target, block.data)
        _require_possible(model, block, totals)
        return means

    without_target = replace(model.row_spec, latent=(*model.latent, target))
    return _by_block(without_target, data, of_block, workers, np.zeros(0))


def _with_means(model: Directed, rows: Data) -> Floats:
    """Those of a linear-Gaussian network, with conditional means in their gaps."""
    numbers = rows.floats()
    if np.isinf(numbers).any():
        raise DataError("A linear-Gaussian network needs finite numbers")
    return model.joint_normal.fill_gaps(numbers).rows


def filled_columns(
    model: Directed, rows: FrameData, workers: int | None
) -> Mapping[Hashable, Array | Encoded]:
    """The columns that `impute` fills, with no gaps."""
    dag = model.dag
    if dag.is_linear:
        return dict(zip(dag.names, _with_means(model, rows).T, strict=True))
    if dag.others and rows.select(dag.others).missing().any():
        raise DataError("impute fills Categorical nodes, but a node of another family has gaps")

    def of_block(block: Block) -> Codes:
        totals, codes = RowGraph(model, block.data).likeliest_states(MAX_MEMORY)
        _require_possible(model, block, totals)
        return codes

    empty = np.zeros((0, len(dag.labelled)), int)
    return model.decode_columns(_by_block(model.row_spec, rows, of_block, workers, empty))


def split_evidence(
    model: Directed, evidence: Mapping[Hashable, Any] | None
) -> tuple[dict[Hashable, Any], list[Factor]]:
    """The evidence on labelled nodes; and the likelihood of each other one, over its keys."""
    dag = model.dag
    if not dag.labelled:
        raise ValueError(
            "infer gives the probabilities of Categorical nodes, and there are none. For a "
            "linear-Gaussian network use to_multivariate_normal().condition(evidence)."
        )
    given = {dag.checked_node(name): value for name, value in dict(evidence or {}).items()}
    # A list of states, or anything like one, is for the variables to read or to refuse.
    several = {name for name, value in given.items() if _has_entries(value)}
    if several.intersection(dag.others):
        raise DataError("Evidence on a node that is not Categorical must be one number")
    row = as_data({name: [None if name in several else given.get(name)] for name in dag.names})
    require_inputs(dag, row)
    factors = []
    for name in dag.others:
        if name in given:
            densities = model.named_parts[name].log_densities(own_columns(dag, name, row))
            # With no keys it is a constant, which any variable can carry.
            scope = dag.key_places(name) or [0]
            table = np.resize(densities, model.variables.cards[scope])
            factors.append(Factor(scope, table.reshape(-1)))
    return {name: value for name, value in given.items() if name in dag.place}, factors


def _has_entries(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "shape", None) == ()
    return isinstance(value, Sized) and not is_scalar
