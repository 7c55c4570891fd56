"""The score of a node with some parents. That of a graph is their sum.

Columns go by their numbers. A family that cannot be scored has -inf: one whose table is too large,
or whose rows are too few for its regressions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import inf, log, prod

import numpy as np

from expfam._build import kernels
from expfam._types import Codes, Floats, Ints
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.data.labels import shortened
from expfam.errors import DataError, NoMLEError
from expfam.graphs.directed.structure.table import Table
from expfam.summaries.scatter import Scatter

MOST_CELLS = 2**22  # in the table of one family
CELLS_AT_ONCE = 2**26  # of the data that one compiled call reads, so that Ctrl-C works
COLLAPSE = 6  # times fewer rows, for which a node and its candidates get a table of their own
COLLINEAR = 1e-13  # the share of a column's variance that others leave, at which it is none
FEW_NUMBERS = 32  # columns, up to which a cell's moments are taken of them all and kept


def members(columns: int) -> list[int]:
    """Those of a set that has a bit for each column, in order."""
    found = []
    while columns:
        lowest = columns & -columns
        found.append(lowest.bit_length() - 1)
        columns ^= lowest
    return found


class LabelScores:
    """Of a child of labels: the log-likelihood less `price` for each parameter, or else BDeu."""

    def __init__(self, table: Table, price: float, prior: float, skips_hopeless: bool) -> None:
        self._price, self._prior, self._n_rows = price, prior, table.n_rows
        self._cards = np.array([len(states or (0,)) for states in table.states])
        self._card_list: list[int] = self._cards.tolist()
        self._places: Codes = (np.cumsum(table.is_labelled) - 1).astype(np.int32)
        codes = np.array([table.columns[c] for c in np.flatnonzero(table.is_labelled)], np.uint16)
        cards = self._cards[table.is_labelled]
        self._coded = kernels.CodedColumns(codes, cards, table.weights, table.unit)
        self._most_cells: float = MOST_CELLS
        if skips_hopeless and price:
            # Past this a table costs more than the whole of its child's log-likelihood.
            widest = max(cards.max(), 2)
            self._most_cells = min(MOST_CELLS, 2 * widest + 2 * table.n * log(widest) / price)

    def among(self, child: int, candidates: Sequence[int]) -> Callable[[list[int]], float]:
        """The child's score with some of these parents, which go by their places in the list."""
        columns = [child, *candidates]
        coded, places = self._coded, self._places[columns].tolist()
        if (few := coded.collapsed(self._places[columns], self._n_rows // COLLAPSE)) is not None:
            coded, places = few, list(range(len(columns)))
        n_states, *cards = (self._card_list[column] for column in columns)
        own, *others = places

        def score(chosen: list[int]) -> float:
            n_combinations = prod([cards[i] for i in chosen])
            if n_combinations * n_states > self._most_cells or len(chosen) > 60:
                return -inf
            fitted = coded.score([own, *[others[i] for i in chosen]], self._prior)
            return fitted - self._price * n_combinations * (n_states - 1)

        return score

    def alone(self, child: int) -> float:
        """Its score with no parents."""
        fitted = self._coded.score([self._places[child]], self._prior)
        return fitted - self._price * (self._card_list[child] - 1)

    def with_each(self, child: int, parents: list[int], others: Ints) -> Floats:
        """The child's score with these parents and with each other in turn."""
        n_states = self._card_list[child]
        n_combinations = float(prod(self._card_list[p] for p in parents)) * self._cards[others]
        scores = np.full(len(others), -inf)
        fitting = np.flatnonzero(n_combinations * n_states <= self._most_cells)
        family, step = self._places[[child, *parents]], max(1, CELLS_AT_ONCE // self._n_rows)
        for start in range(0, len(fitting), step):
            some = fitting[start : start + step]
            scores[some] = self._coded.scores(family, self._places[others[some]], self._prior)
        scores -= self._price * n_combinations * (n_states - 1)
        return scores


class NumberScores:
    """Of a child of numbers, with a regression in each cell of its labelled parents, its *keys*."""

    def __init__(self, table: Table, price: float) -> None:
        self._table, self._price = table, price
        self._is_labelled: list[bool] = table.is_labelled.tolist()
        self._places: Codes = (np.cumsum(~table.is_labelled) - 1).astype(np.int32)
        self._numbers = np.array([table.columns[c] for c in np.flatnonzero(~table.is_labelled)]).T
        self._whole = Scatter.of(Block.of_groups(ArrayData(self._numbers), table.row_weights, 1))
        if self._whole.overflowed.any():
            raise DataError("The squares of some numbers are out of a float's range: rescale them")
        self._floors = COLLINEAR * np.diagonal(self._whole.cov[0])
        self._within_cells = lru_cache(256)(partial(_within_cells, table, self._numbers))

    def among(self, child: int, candidates: Sequence[int]) -> Callable[[list[int]], float]:
        """The child's score with some of these parents, which go by their places in the list."""
        return lambda chosen: float(self._scores(child, [candidates[i] for i in chosen], None)[0])

    def alone(self, child: int) -> float:
        """Its score with no parents."""
        return float(self._scores(child, [], None)[0])

    def with_each(self, child: int, parents: list[int], others: Ints) -> Floats:
        """The child's score with these parents and with each other in turn."""
        scores, is_key = np.empty(len(others)), self._table.is_labelled[others]
        scores[is_key] = [self._scores(child, [*parents, key], None)[0] for key in others[is_key]]
        if not is_key.all():
            scores[~is_key] = self._scores(child, parents, others[~is_key])
        return scores

    def _scores(self, child: int, parents: list[int], others: Ints | None) -> Floats:
        """With these parents; or with them and each of some other columns of numbers."""
        keys = tuple(sorted(parent for parent in parents if self._is_labelled[parent]))
        inputs = [parent for parent in parents if not self._is_labelled[parent]]
        family = self._places[[child, *inputs]]
        added = None if others is None else self._places[others]
        n_params = len(inputs) + (others is not None) + 2
        n_cells = prod(len(self._table.states[key] or ()) for key in keys)
        # With no more rows than parameters, a close fit would be chance.
        has_parents = bool(parents) or others is not None
        if n_cells > MOST_CELLS or (has_parents and self._whole.n[0] <= n_params):
            return np.full(1 if others is None else len(others), -inf)
        variances = kernels.residual_variances(self._whole.cov, family, added, self._floors)[0]
        if not variances.all():
            last = [] if others is None else [others[variances.argmin()]]
            names = shortened([self._table.names[c] for c in sorted([child, *inputs, *last])])
            raise NoMLEError(
                f"The columns {names} are collinear, so the likelihood has no maximum. Drop one."
            )
        if keys:
            fitted = self._fitted_in_cells(keys, family, added, n_params)
        else:
            fitted = -0.5 * self._whole.n[0] * np.log(variances)
        return fitted - self._price * n_params * n_cells

    def _fitted_in_cells(
        self, keys: tuple[int, ...], family: Codes, added: Codes | None, n_params: int
    ) -> Floats:
        """A cell whose rows are too few or too alike takes the regression of all the rows."""
        wanted: Codes = np.arange(len(self._floors), dtype=np.int32)
        if len(wanted) > FEW_NUMBERS:
            wanted = family if added is None else np.append(family, added)
            family, rest = np.split(np.arange(len(wanted), dtype=np.int32), [len(family)])
            added = None if added is None else rest
        cells = self._within_cells(keys, tuple(wanted.tolist()))
        if cells is None:
            return np.full(1 if added is None else len(added), -inf)
        variances = kernels.residual_variances(cells.cov, family, added, self._floors[wanted])
        is_thin = (variances == 0) | (cells.n <= n_params)[:, None]
        deviances = np.log(variances)
        if is_thin.any():
            families = np.tile(family, (variances.shape[1], 1))
            if added is not None:
                families = np.column_stack([families, added])
            thin = np.flatnonzero(is_thin.any(axis=1))
            pooled = _pooled_deviances(self._whole, wanted[families], cells.take(thin), families)
            deviances[thin] = np.where(is_thin[thin], pooled, deviances[thin])
        fitted: Floats = -0.5 * (cells.n @ deviances)
        return fitted


def _pooled_deviances(whole: Scatter, in_whole: Codes, cells: Scatter, in_cells: Codes) -> Floats:
    """What stands for a log variance, in each cell and under each regression of all the rows.

    A row of `in_whole` or of `in_cells` has the places of a child and its inputs in that summary.
    """
    precisions = np.linalg.inv(whole.cov[0][in_whole[:, :, None], in_whole[:, None]])[:, 0]
    variances = 1 / precisions[:, 0]
    residual = precisions * variances[:, None]  # the weight of each column in it
    shifts = np.einsum(
        "cfi,fi->cf", cells.centre[:, in_cells] - whole.centre[0, in_whole], residual
    )
    covs = cells.cov[:, in_cells[:, :, None], in_cells[:, None]]
    mean_squares = np.einsum("fi,cfij,fj->cf", residual, covs, residual) + shifts**2
    deviances: Floats = np.log(variances) + mean_squares / variances - 1
    return deviances


def _within_cells(
    table: Table, numbers: Floats, keys: tuple[int, ...], places: tuple[int, ...]
) -> Scatter | None:
    """Of some numbers in each cell of the keys that has rows; None if most must have too few."""
    shape = [len(table.states[key] or ()) for key in keys]
    seen, codes = ArrayData(np.ravel_multi_index([table.columns[k] for k in keys], shape)).labels()
    if 2 * len(seen) > table.n:
        return None
    rows = ArrayData(np.ascontiguousarray(numbers[:, places]))
    return Scatter.of(Block.of_groups(rows, table.row_weights, len(seen), codes))


class Scores:
    """Of any child. `skips_hopeless` leaves out the tables that could not pay for themselves."""

    def __init__(
        self, table: Table, *, price: float = 0, prior: float = 0, skips_hopeless: bool = False
    ) -> None:
        self.table = table
        self.tolerance = 1e-8 + 1e-11 * table.n  # of a difference, which rounding could make
        kinds: dict[bool, LabelScores | NumberScores] = {}
        if table.is_labelled.any():
            kinds[True] = LabelScores(table, price, prior, skips_hopeless)
        if not table.is_labelled.all():
            kinds[False] = NumberScores(table, price)
        self.of = [kinds[is_labelled] for is_labelled in table.is_labelled.tolist()]

    def family(self, child: int, parents: list[int]) -> float:
        """The score of a node with these parents."""
        if parents:
            return float(self.of[child].with_each(child, parents[:-1], np.array(parents[-1:]))[0])
        return self.of[child].alone(child)

    def total(self, parents: Sequence[int]) -> float:
        """The score of a graph, from each node's set of parents."""
        return sum(self.family(child, members(own)) for child, own in enumerate(parents))
