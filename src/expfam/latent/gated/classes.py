"""Latent classes with covariates, and any other mixture with a gate that is fitted by EM."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy import special

from expfam._types import Floats
from expfam.core.composite import names_in_part
from expfam.core.model import Model
from expfam.core.rows import Rows
from expfam.core.stats import Part
from expfam.data.blas import serial_blas
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data, FrameData
from expfam.data.row_spec import RowSpec
from expfam.errors import NOTHING, DataError
from expfam.fitting.expected import Expected, Informative, Uncertainty
from expfam.latent.emissions import Weighed
from expfam.latent.gated.base import GATE, Combine, Gated
from expfam.latent.gated.information import GatedLikelihood
from expfam.latent.hidden import Hidden
from expfam.latent.uncertainty import uncertainty_from
from expfam.regression.design.rows import Reading, RegressionRows, as_frame
from expfam.regression.engine.expansion import Expansion
from expfam.regression.regression import Regression
from expfam.results.fit import Fit
from expfam.summaries.base import Tallied
from expfam.summaries.joint import Joint


@dataclass(frozen=True, kw_only=True)
class GatedRows(RowSpec):
    """A frame, with the columns of the components and those that the weights follow."""

    own: RowSpec
    gate: RegressionRows

    def aligned(self, data: Data) -> Data:
        if not isinstance(data, FrameData) and len(data.shape) < 2:
            covariates = [name for name in self.gate.columns or () if name != self.gate.target]
            raise DataError(
                f"The weights follow the columns {covariates}, so pass a frame or a dict that has "
                "those beside the values"
            )
        return super().aligned(data)

    def states_in(self, name: Hashable, place: int) -> Sequence[Hashable] | None:
        spec = self.gate if name in (self.gate.columns or ()) else self.own
        return spec.states_in(name, place)


class GatedClasses(Gated, Informative, model_name="Mixture"):
    """Its components are scored and estimated by a `plain` mixture of them, with any weights."""

    structure_names = ("covariance",)

    def __init__(self, gate: Regression, plain: Hidden, combine: Combine) -> None:
        self.covariance, self._template = plain.covariance, plain
        self.column_names = self._columns_of(gate, plain)
        super().__init__(gate, plain.components, combine)

    @staticmethod
    def _columns_of(gate: Regression, plain: Hidden) -> tuple[Hashable, ...] | None:
        covariates = [name for name in gate.column_names or () if name != gate.row_spec.target]
        spec = plain.named_parts[0].row_spec
        modelled = (plain.column_names or ()) if spec.target is None else [spec.target]
        if both := [name for name in covariates if name in modelled]:
            raise ValueError(
                f"The weights cannot follow {both[0]!r}, which the components model. Take it out "
                "of weights_on=, or of the components."
            )
        return plain.column_names and tuple(dict.fromkeys((*plain.column_names, *covariates)))

    @cached_property
    def plain(self) -> Hidden:
        """The components, with even weights."""
        k = len(self.named_parts) - 1
        return self._template.with_parts(self.components).with_values(
            {"weights": np.full(k, 1 / k)}
        )

    def with_structure(
        self, gate: Regression, plain: Hidden, columns: tuple[Hashable, ...]
    ) -> Self:
        """A copy with parts that have learnt their columns, states and levels."""
        model = self.with_parts([gate, *plain.components])
        return model._replace(_template=plain, column_names=columns)

    @cached_property
    def row_spec(self) -> RowSpec:
        own = self.plain.row_spec
        return GatedRows(
            ndim=1,
            columns=self.column_names,
            target=self.components[0].row_spec.target,
            measure=own.measure,
            block_cells=own.block_cells,
            own=own,
            gate=self.gate.row_spec,
        )

    def count_parameters(self, free: tuple[str, ...]) -> int:
        of_components = tuple(name for name in free if self.owners[name][0] != GATE)
        of_gate = self.gate.count_parameters(names_in_part(GATE, self.gate, free))
        return of_gate + self.plain.count_parameters(of_components)

    # Rows

    def own_columns(self, data: Data) -> Data:
        """What the components read."""
        frame, spec = as_frame(data), self.plain.row_spec
        own = spec.aligned(frame if spec.columns else frame.without(self.covariates))
        if not spec.ndim and isinstance(own, FrameData):
            raise DataError(
                f"The components model one column, but beside {list(self.covariates)} the data "
                f"have {list(own.names)}. Pass only that one, or name it by Independent."
            )
        return own

    def row_weights(self, block: Block) -> tuple[Floats, Block]:
        """Each row's weights; and its own columns, with no weight where it lacks a covariate."""
        weights = self.gate.predict_rows(block.data)
        own = block.holding(self.own_columns(block.data).prepared())
        # Only a gap or a value that is not finite needs a second look, and it shows in the weights.
        if not (weights > 0).all():
            reading = Reading(self.gate.row_spec, block.data)
            self.gate.predictors_of(reading)
            if fault := reading.first_fault(block):
                raise DataError(fault.describe(1))
        if (is_lacking := np.isnan(weights[:, 0])).any():
            own = own.weighing(block.row_weights() * ~is_lacking)
            weights[is_lacking] = 1 / weights.shape[1]
        return weights, own

    def joint_scores(self, data: Data) -> Floats:
        scores = self.plain.emissions.scores(self.own_columns(data))
        return np.moveaxis(scores, 0, -1) + np.log(self.gate.predict_rows(data))

    def logpdf_rows(self, data: Data) -> Floats:
        scores = self.joint_scores(data)
        return np.where(np.isnan(scores[..., 0]), 0, special.logsumexp(scores, axis=-1))

    # The E-step

    def _weigh(self, block: Block) -> Part:
        weights, own = self.row_weights(block)
        part, shares = self.plain.weigh_under(own, weights)
        if own.weights is not block.weights:
            part.summary.tally[1] += np.count_nonzero(block.row_weights() != own.weights)
        # The gate sees each row once for each component, with that one's share of it.
        k, covariates = len(shares), self.covariates
        rows = np.tile(np.arange(block.n_rows), k)
        columns = [as_frame(block.data).column_named(name).take(rows) for name in covariates]
        states = ArrayData(np.repeat(np.arange(k), block.n_rows))
        frame = FrameData([*covariates, self.gate.row_spec.target], [*columns, states])
        of_gate = self.gate.expand(Block(frame, shares.reshape(-1), block.max_memory, int))
        return replace(part, summary=Joint([part.summary, of_gate]))

    def summarise_all(self, rows: Rows) -> Expected[Joint]:
        _ = self.plain.emissions  # once, and not by each thread
        with serial_blas:
            part = rows.reduce(self._weigh, quiet=True)
        if part is None or not part.summary.n[0] > 0:
            raise DataError(NOTHING)
        joint = part.summary.take(0)
        assert isinstance(joint, Joint)
        loglik = -np.inf if part.fault else joint.part(0, Weighed).totals.sums[0]
        expected = Expected(self, joint, joint.tally, loglik)
        expected.fault = part.fault and part.fault.describe(int(joint.n_bad))
        return expected

    def expected_log_likelihood(self, statistics: Joint) -> float:
        """That of the rows and their components together, which the M-step maximises."""
        of_components = self.plain.component_log_likelihoods(statistics.part(0, Weighed)).sum()
        return float(of_components + self.gate.log_likelihood(statistics.part(1, Expansion)))

    def log_likelihood(self, summary: Tallied) -> Floats:
        assert isinstance(summary, Expected)
        return summary.loglik_near(self)

    def score_fixed(self, data: Any, **reading: Any) -> Fit:
        with np.errstate(all="ignore"):
            return Fit(self, self.summarise_all(self.open_rows(data, **reading)), (), "fixed", 0)

    # Uncertainty

    def why_unidentified(self, free: tuple[str, ...]) -> str | None:
        """Covariates can identify classes that the items alone could not."""
        return None

    def uncertainty(self, fit: Fit[Model], rows: Rows, if_cheap: bool) -> Uncertainty | None:
        likelihood_of = partial(GatedLikelihood, self.gate, self.plain, self.row_weights, fit.free)
        return uncertainty_from(fit, likelihood_of, rows, if_cheap)
