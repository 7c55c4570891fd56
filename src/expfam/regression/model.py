"""A regression's parameters, its likelihood, and what can be estimated from one expansion."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from expfam._types import Floats, Shape, Values
from expfam.core.domains import Real, RealVector, correlation_of
from expfam.core.draws import Sample
from expfam.core.options import Options, Solution
from expfam.core.parameters import listed
from expfam.core.stats import Fault
from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.families.base import BaseFamily
from expfam.families.family import Family
from expfam.families.matrices import block_diagonal
from expfam.regression.design import Design, expand, predictor
from expfam.regression.expansion import BASE, MISFIT, Expansion
from expfam.regression.responses import ONE, RESPONSES, NormalResponse, Response


def _checked_response(family: Any, link: str | None) -> Response:
    if (kind := RESPONSES.get(type(family))) is None:
        raise TypeError(f"Regression takes {listed(f.__name__ for f in RESPONSES)}, not {family!r}")
    if set_by_link := [name for name in family.set_values() if name != kind.dispersion]:
        raise ValueError(f"The columns set the family's {listed(set_by_link)}: leave it out")
    link = kind.links[0] if link is None else link
    if link not in kind.links:
        raise ValueError(f"The links of {family.model_name} are {kind.links}, not {link!r}")
    return kind(family.unset(), link)


class RegressionModel(BaseFamily[Expansion], model_name="Regression"):
    """All of `Regression` but its calls for users, and its search."""

    intercept = Real()
    coef = RealVector()
    structure_names = ("family", "target", "on", "link", "offset")

    def __init__(
        self,
        family: Family,
        target: Hashable,
        on: Sequence[Hashable],
        link: str | None = None,
        *,
        offset: Hashable = None,
        intercept: Any = None,
        coef: Any = None,
    ) -> None:
        response = self.response = _checked_response(family, link)
        on = (on,) if isinstance(on, str | int) else tuple(on)
        if not isinstance(offset, Hashable) or not isinstance(target, Hashable):
            raise TypeError("target and offset must be the names of columns")
        if target in (*on, offset) or len(set(on)) < len(on):
            raise ValueError(
                f"The target and the columns must be distinct, not {target!r} and {on}"
            )
        if hasattr(coef, "keys"):
            if set(coef.keys()) != set(on):
                raise ValueError(f"coef has the keys {list(coef.keys())}, but the columns are {on}")
            coef = [coef[column] for column in on]
        self.family, self.link = response.family, response.link_name
        self.target, self.on, self.offset = target, on, offset
        self.column_names = tuple(
            dict.fromkeys([*on, target, *([] if offset is None else [offset])])
        )
        dispersion = {
            n: v for n, v in family.parameter_values().items() if n == response.dispersion
        }
        own_domains = {
            name: domain for name, domain in self.domains.items() if on or name != "coef"
        }
        self.domains = own_domains | {name: family.domains[name] for name in dispersion}
        super().__init__(intercept=intercept, coef=coef if on else np.empty(0), **dispersion)

    def _check_together(self) -> None:
        super()._check_together()
        if self.coef is not None and self.coef.shape[-1] != len(self.on):
            raise ValueError(f"coef has {self.coef.shape[-1]} entries for {len(self.on)} columns")

    def __repr__(self) -> str:
        name, shown = self.response.dispersion, super().__repr__()
        if name not in self.set_values() or self.batch_shape:
            return shown
        # The constructor takes the dispersion inside the family.
        family = repr(self.family.with_values({name: self.dispersion}))
        return shown[: shown.rindex(f", {name}=")].replace(repr(self.family), family, 1) + ")"

    def parameter_labels(self, name: str) -> tuple[Hashable, ...]:
        return self.on

    @property
    def dispersion(self) -> Floats:
        """A Normal's sd or a Gamma's shape, and otherwise 1."""
        name = self.response.dispersion
        return ONE if name is None else self.parameter_values()[name]

    def coefficients(self) -> Floats:
        """The intercept and then `coef`, with NaN for what is free."""
        both = np.full((*self.batch_shape, 1 + len(self.on)), np.nan)
        values = self.set_values()
        both[..., 0], both[..., 1:] = values.get("intercept", np.nan), values.get("coef", np.nan)
        return both

    # Distribution

    @cached_property
    def row_spec(self) -> Design:
        return Design(
            columns=self.column_names,
            target=self.target,
            on=self.on,
            offset=self.offset,
            limits=self.family.limits,
            measure=f"{self.family.row_spec.measure} of {self.target!r} given other columns",
        )

    def predict_rows(self, data: Data) -> Floats:
        """The target's mean in each row."""
        inputs, offset = self.row_spec.inputs_of(data)
        eta = predictor(self.coefficients(), inputs) + offset
        return self.response.trials * self.response.link.mean(eta)

    def given_rows(self, data: Data) -> Family:
        """The target's distribution in each row, unchecked."""
        return self.response.member(self.predict_rows(data), self.dispersion)

    def logpdf_rows(self, data: Data) -> Floats:
        values, offset, missing, bad = self.row_spec.table_of(data)
        eta, target = predictor(self.coefficients(), values[:-1]) + offset, values[-1]
        misfit = self.response.terms(target, eta).misfit
        value = self._log_density(self.response.base(target), misfit)
        return np.where(missing, 0.0, np.where(bad | np.isnan(value), -np.inf, value))

    def _log_density(self, base: Floats, misfit: Floats) -> Floats:
        response, dispersion = self.response, self.dispersion
        return base + response.peak(dispersion) - response.precision(dispersion) * misfit

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        raise TypeError("A Regression draws only its target, given data: use sample(data)")

    def _mean(self) -> None:
        raise AttributeError("A Regression's mean and variance depend on the row: use given(data)")

    _var = _mean

    # Summaries

    def as_sufficient(self) -> Self | None:
        return self if self.response.is_linear else None

    def special_options(self) -> frozenset[str]:
        return frozenset({"ddof"} if isinstance(self.response, NormalResponse) else ())

    def stack_key(self) -> None:
        return None

    def statistic_name(self) -> str:
        structure = f"{self.family!r}, {self.target!r}, {self.on}, {self.link}, {self.offset!r}"
        return f"Regression({structure})"

    def checked_width(self, data: Data) -> int:
        return self.row_spec.aligned(data).select(self.column_names or ()).shape[1]

    def summarise(self, block: Block) -> Expansion:
        """A linear model's is about 0, so that the statistics of any data can be added."""
        point = 0.0 if self.response.is_linear else self.coefficients()
        at = np.broadcast_to(point, (block.n_groups, 1 + len(self.on)))
        return expand(self.row_spec, self.response, block, at)

    def first_fault(self, block: Block) -> Fault | None:
        return self.row_spec.first_fault(block)

    def mean_log_likelihood(self, summary: Expansion) -> Floats:
        misfit = summary.misfit(self.coefficients(), self.response.is_linear)
        return self._log_density(summary.mean(BASE), misfit)

    # Estimates

    def values_from(
        self, coefficients: Floats, misfit: Floats, n: Floats, options: Options
    ) -> Values:
        """The free parameters: these coefficients, and the dispersion that suits their misfit."""
        values = {"intercept": coefficients[..., 0], "coef": coefficients[..., 1:]}
        if (name := self.response.dispersion) in options.free:
            values[name] = self.response.estimate(misfit, n, options)
        return {name: values[name] for name in options.free}

    def estimate(self, summary: Expansion, options: Options) -> Solution:
        """One Newton step, which is all the way for a linear model."""
        held = np.broadcast_to(self.coefficients(), summary.at.shape)
        step, _ = summary.step(held, "intercept" in options.free, "coef" in options.free)
        found, misfit = summary.at + step, summary.mean(MISFIT)
        if self.response.is_linear:
            misfit = summary.misfit(found, True)
            misfit = np.where(misfit > 1e-14 * summary.working.cov[..., -1, -1], misfit, np.nan)
        return Solution(self.values_from(found, misfit, summary.n, options))

    def diverging_parameters(self, following: Self) -> list[str]:
        before, after = (np.abs(each.coefficients()).max(axis=-1) for each in (self, following))
        if self.response.is_linear or not np.any((before > 5) & (after > 1.001 * before)):
            return []
        return ["coef" if self.on else "intercept"]

    def why_no_mle(self, summary: Expansion, options: Options) -> str:
        with_intercept = "intercept" in options.free
        if "coef" not in options.free or np.isfinite(summary.whitener(with_intercept, True)).all():
            return "the columns predict the target exactly. Hold the dispersion fixed"
        matrix, names = summary.normal_matrix(with_intercept), np.array(self.on, object)
        if (constant := np.diag(matrix) <= 0).any():
            return f"the columns {names[constant].tolist()} are constant. Drop them"
        loadings = np.abs(np.linalg.eigh(correlation_of(matrix))[1][:, 0])
        return f"the columns {names[loadings > 1e-6].tolist()} are collinear. Drop one, or add rows"

    def chart_basis(self, summary: Expansion, free: tuple[str, ...]) -> Floats:
        moves = "intercept" in free, "coef" in free
        entries = np.repeat(moves, [1, len(self.on)])
        scale = np.asarray(np.sqrt(self.response.precision(self.dispersion) * summary.curvature))
        blocks = [summary.whitener(*moves)[..., entries, :] / scale[..., None, None]]
        if self.response.dispersion in free:
            blocks.append(np.eye(1))
        return block_diagonal(blocks)

    def estimate_covariances(self, summary: Expansion, free: tuple[str, ...]) -> Floats:
        root = self.chart_basis(summary, free)
        if self.response.dispersion in free:
            root[..., -1, -1] = np.sqrt(self.response.unit_variance(self.dispersion))
        return root @ root.swapaxes(-1, -2) / np.asarray(summary.n)[..., None, None]
