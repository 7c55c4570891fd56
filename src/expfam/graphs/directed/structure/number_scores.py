"""The score of a child of numbers, from the covariances in each cell of its parents of labels."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import inf, log, prod

import numpy as np

from expfam._build import kernels
from expfam._types import Bools, Codes, Floats, Ints
from expfam.data.block import Block
from expfam.data.columns import ArrayData
from expfam.data.labels import shortened
from expfam.errors import DataError, NoMLEError
from expfam.graphs.directed.structure.sets import as_flags, every_set_of, members
from expfam.graphs.directed.structure.table import MOST_CELLS, Table
from expfam.summaries.scatter import Scatter

COLLINEAR = 1e-13  # the share of a column's variance that others leave, at which it is none
FEW_NUMBERS = 32  # columns, up to which a cell's moments are taken of them all and kept
ENTRIES_AT_ONCE = 2**20  # of the cells' covariances given every set of columns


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
        cov, n, places = self._whole.cov, float(self._whole.n[0]), self._places.tolist()

        def score(chosen: list[int]) -> float:
            parents = [candidates[i] for i in chosen]
            # A search asks this of thousands of families, so one plain regression skips NumPy.
            if n > len(parents) + 2 and not any(self._is_labelled[each] for each in parents):
                family = np.array([places[child], *[places[each] for each in parents]], np.int32)
                if variance := kernels.residual_variances(cov, family, None, self._floors).item():
                    return -0.5 * n * log(variance) - self._price * (len(parents) + 2)
            return float(self._scores(child, parents, None)[0])

        return score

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

    def with_one_parent(self) -> Callable[[int, Ints], Floats]:
        """A function like `with_each` for no parents, to be asked of every pair of columns."""
        return lambda child, others: self.with_each(child, [], others)

    def with_every_set(self, is_wanted: Bools) -> Floats:
        """As `Scores.of_every_family`, for the children of numbers alone."""
        table, n = self._table, self._whole.n[0]
        columns = np.flatnonzero(~table.is_labelled)
        input_sets, everything = every_set_of(columns), tuple(range(len(columns)))
        n_params = np.bitwise_count(input_sets) + 2.0
        variances = _variances_given_every_set(self._whole.cov, self._floors)[0]
        scores = np.full(is_wanted.shape, -inf)
        for key_set in every_set_of(np.flatnonzero(table.is_labelled)).tolist():
            keys, sets = tuple(members(key_set)), input_sets | key_set
            n_cells = prod(len(table.states[key] or ()) for key in keys)
            # With no more rows than parameters, a close fit would be chance.
            is_scored = is_wanted[:, sets] & ((n > n_params) | (sets == 0))
            if n_cells > MOST_CELLS or not is_scored.any():
                continue
            if (is_collinear := is_scored & (variances == 0)).any():
                child, inputs = np.argwhere(is_collinear)[0]
                raise self._collinear([columns[child], *members(int(input_sets[inputs]))])
            if not keys:
                fitted = -0.5 * n * np.log(variances)
            elif (cells := self._within_cells(keys, everything)) is not None:
                fitted = self._every_set_in_cells(cells, is_scored, n_params)
            else:
                continue
            scores[:, sets] = np.where(is_scored, fitted - self._price * n_params * n_cells, -inf)
        return scores

    def _every_set_in_cells(self, cells: Scatter, is_scored: Bools, n_params: Floats) -> Floats:
        """As `_fitted_in_cells`, for each child and each set of inputs."""
        n_columns, fitted = len(is_scored), np.zeros(is_scored.shape)
        step = max(1, ENTRIES_AT_ONCE // (is_scored.size * n_columns))
        for start in range(0, len(cells.n), step):
            some = cells.take(slice(start, start + step))
            variances = _variances_given_every_set(some.cov, self._floors)
            is_thin = ((variances == 0) | (some.n[:, None, None] <= n_params)) & is_scored
            deviances = np.log(variances)
            thin, has_thin = np.flatnonzero(is_thin.any(axis=(1, 2))), is_thin.any(axis=0)
            for size in np.unique(n_params[has_thin.any(axis=0)]):
                children, sets = np.nonzero(has_thin & (n_params == size))
                inputs = np.nonzero(as_flags(sets, n_columns))[1].reshape(len(sets), int(size) - 2)
                families = np.column_stack([children, inputs]).astype(np.int32)
                pooled = _pooled_deviances(self._whole, families, some.take(thin), families)
                index = thin[:, None], children, sets
                deviances[index] = np.where(is_thin[index], pooled, deviances[index])
            fitted -= 0.5 * np.einsum("c,cjs->js", some.n, deviances)
        return fitted

    def _collinear(self, columns: list[int]) -> NoMLEError:
        names = shortened([self._table.names[column] for column in sorted(columns)])
        return NoMLEError(
            f"The columns {names} are collinear, so the likelihood has no maximum. Drop one."
        )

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
            raise self._collinear([child, *inputs, *last])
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


def _variances_given_every_set(cov: Floats, floors: Floats) -> Floats:
    """Of each column given each set of columns, with the shape (cells, columns, sets).

    As in `kernels.residual_variances`, it is 0 where the columns are collinear.
    """
    given = cov[..., None]
    for column, floor in enumerate(floors):
        # Each set so far gains this column, by a step of Cholesky's method.
        pivots = given[:, None, column, column]
        shared = given[:, column] / np.sqrt(np.where(pivots > floor, pivots, np.nan))
        given = np.concatenate([given, given - shared[:, None] * shared[:, :, None]], axis=-1)
    variances = np.einsum("cjjs->cjs", given)
    return np.where(variances > floors[:, None], variances, 0)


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
