"""Families whose rows are vectors."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from expfam._types import Bools, Floats
from expfam.core.protocols import M, Sufficient
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.row_spec import RowSpec
from expfam.data.support import REAL
from expfam.errors import DataError
from expfam.families.base import SimpleFamily
from expfam.summaries.gaps import Gaps

# Rows that should sum to 1, or have length 1, may miss by this much: they are often rounded.
ROW_TOLERANCE = 0.0101


def pool_missing(parameter: Floats, observed: Bools) -> Floats:
    """The entries for the observed columns, and then the sum of the rest.

    In a row with a known total, the missing columns act as one, which takes what is left.
    """
    missing = parameter[..., ~observed].sum(axis=-1, keepdims=True)
    return np.concatenate([parameter[..., observed], missing], axis=-1)


def with_remainder(x: Floats, total: float) -> Floats:
    """The observed entries, and then what they leave of the total."""
    return np.concatenate([x, total - x.sum(axis=-1, keepdims=True)], axis=-1)


class Vector(SimpleFamily[M], Sufficient[M]):
    """A family whose row is a vector of numbers, and which has sufficient statistics."""

    _rows_like = RowSpec(ndim=1)  # its rows, but for their width and their columns

    @cached_property
    def row_spec(self) -> RowSpec:
        return replace(self._rows_like, width=self._width, columns=self.column_names)

    def _has_columns(self) -> bool:
        return True

    def to_scipy(self) -> Any:
        """The same distribution as a frozen scipy.stats object.

        Returns
        -------
        frozen distribution
            SciPy has no batches of vector families, so a batch is a ValueError.

        Examples
        --------
        >>> ef.Dirichlet(alpha=[1, 3]).to_scipy().mean()
        array([0.25, 0.75])
        """
        import scipy.stats  # slow to import, and fitting does not need it

        self.require_set("to_scipy")
        if self.batch_shape:
            raise ValueError("SciPy has no batches of this family. Use fit[key].model.to_scipy().")
        name, arguments = self._scipy()
        return getattr(scipy.stats, name)(**arguments)

    # What a family defines

    @abstractmethod
    def _onto_support(self, x: Floats) -> tuple[Floats, Bools]:
        """The rows with their rounding removed, and whether each is in the support."""

    @abstractmethod
    def log_density(self, x: Floats) -> Floats:
        """The family's formula. Any value may be returned for a row outside the support."""

    @abstractmethod
    def _scipy(self) -> tuple[str, Mapping[str, Floats | float]]:
        """The name in scipy.stats, and the arguments."""

    def _remedy_for_finite(self, row: Floats) -> str:
        """`remedy_for`, where every entry is finite."""
        return ""

    def marginal_log_density(self, x: Floats, observed: Bools) -> Floats:
        """The log density of the observed columns alone."""
        raise DataError(
            f"{self.model_name} cannot score a row that is only partly missing. Make all its "
            "entries NaN, or drop it."
        )

    # Derived

    @property
    def _width(self) -> int | None:
        """The entries of a row, if any vector parameter is set."""
        for name, value in self.parameter_values().items():
            if value is not None and self.domains[name].ndim:
                return int(value.shape[-1])
        return None

    def _rows(self, data: Data) -> Floats:
        self.checked_width(data)
        # Stored by columns, so that NumPy's loops run along the rows and not across them.
        return np.asfortranarray(data.floats()) if len(data.shape) == 2 else data.floats()

    def screen(self, data: Data) -> tuple[Floats, Bools, Bools]:
        given = self._rows(data)
        x, inside = self._onto_support(given)
        return x, inside, np.asarray(np.isnan(given).all(axis=-1))

    def logpdf_rows(self, data: Data) -> Floats:
        given = self._rows(data)
        x, inside = self._onto_support(given)
        result = self.log_density(x)
        if np.all(inside):
            return result
        result = np.where(inside, result, -np.inf)
        # Rows with the same gaps share a marginal distribution.
        absent = np.isnan(given)
        for pattern in np.unique(absent[absent.any(axis=-1)], axis=0):
            rows = np.broadcast_to((absent == pattern).all(axis=-1), result.shape)
            if pattern.all():
                result[rows] = 0
                continue
            model = self.broadcast_to(result.shape).members_at(rows) if self.batch_shape else self
            chosen = np.broadcast_to(given, (*result.shape, len(pattern)))[rows]
            result[rows] = model.marginal_log_density(chosen[:, ~pattern], ~pattern)
        return result

    def _screened_columns(self, block: Block) -> Floats:
        """The columns, with a missing row all NaN and any other unusable row all infinite."""
        with np.errstate(all="ignore"):
            x, inside, missing = self.screen(block.data)
        if not inside.all():
            x = np.where(inside[:, None], x, np.where(missing, np.nan, np.inf)[:, None])
        return np.ascontiguousarray(x.T)

    def _column_gaps(self, kind: int, block: Block) -> Gaps:
        return Gaps.of_columns(kind, block, REAL, self._screened_columns(block))

    def remedy_for(self, row: Data) -> str:
        x = row.floats()[0]
        if np.isinf(x).any():
            return "To leave such rows out, make all their entries NaN."
        if np.isnan(x).any():
            return "Drop the rows that have gaps, or fill those in."
        return self._remedy_for_finite(x)

    def first_fault(self, block: Block) -> Fault | None:
        fault = super().first_fault(block)
        if fault and np.isnan(np.asarray(fault.value)).any():
            rule = f"{fault.rule}, each complete or wholly missing"
            return fault._replace(rule=rule, incomplete=True)
        return fault
