"""The fit of any model of numbers to rows that are censored, binned or truncated."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from expfam._types import Array, Floats, Shape
from expfam.core.draws import Sample
from expfam.core.forms import Form
from expfam.core.model import Model
from expfam.core.options import Options, Solution
from expfam.core.protocols import Ordered, Smooth, Summarised
from expfam.core.rows import Rows, RowsView
from expfam.core.stats import Fault
from expfam.core.wrapping import Wrapping
from expfam.data.block import Block
from expfam.data.columns import ArrayData, Data
from expfam.data.partly_known import bounded
from expfam.data.remedies import remedy_for_value
from expfam.data.row_spec import RowSpec
from expfam.data.support import Support
from expfam.fitting.smooth import local
from expfam.fitting.smooth.compiled.derivatives import differentiate
from expfam.fitting.smooth.driver import fit_smooth, greatest_loglik
from expfam.fitting.sufficient import gather, summary_of_all
from expfam.results.fit import Fit
from expfam.summaries.derivatives import Derivatives


class Seen(Wrapping[Derivatives]):
    """A model as the Smooth engine takes it, whichever way it is fitted to exact rows."""

    def __init__(self, family: Ordered) -> None:
        self.__dict__["model_name"] = family.model_name
        self._wrap(family)

    def __repr__(self) -> str:
        return repr(self.family)

    @property
    def row_spec(self) -> RowSpec:
        return self.family.row_spec

    @property
    def limits(self) -> Support:
        return self.family.limits

    def as_form(self) -> Form | None:
        form = self.family.as_form()
        return form if form is not None and form.has_tails else None

    def advice_without_maximum(self) -> str:
        return (
            "Partly known rows may say too little, as they do when all are censored on one side. "
            + self.family.advice_without_maximum()
        )

    # The distribution

    def logpdf_rows(self, data: Data) -> Floats:
        return self.family.logpdf_rows(data)

    def tail_rows(self, data: Data, upper: bool) -> Floats:
        return self.family.tail_rows(data, upper)

    def quantile_rows(self, data: Data, upper: bool) -> Array:
        return self.family.quantile_rows(data, upper)

    def log_tail_rows(self, data: Data, upper: bool) -> Floats:
        return self.family.log_tail_rows(data, upper)

    def log_density(self, x: Floats) -> Floats:
        return self.family.logpdf_rows(ArrayData(x))

    broadcast_log_density = checked_log_density = log_density

    def draw(self, rng: np.random.Generator, size: Shape) -> Sample:
        return self.family.draw(rng, size)

    # The likelihood

    def first_fault(self, block: Block) -> Fault | None:
        typical = bounded(block, self.row_spec, self.limits).data.floats()
        is_bad = block.counted(~(self.limits.contains(typical) | np.isnan(typical)))
        if not is_bad.any():
            return None
        row, rule = int(is_bad.argmax()), f"{self.family.full_name} needs {self.limits.text}"
        value = float(typical[row])
        remedy = remedy_for_value(value, self.limits, repr(self.family.unset()))
        return Fault(block.position(row), value, rule, remedy=remedy)

    def summarise(self, block: Block) -> Derivatives:
        block, form = bounded(block, self.row_spec, self.limits), self.as_form()
        return (
            local.differentiate(self, block) if form is None else differentiate(self, form, block)
        )

    def summarise_all(self, rows: Rows) -> Derivatives:
        return summary_of_all(self, rows)

    def estimate(self, summary: Derivatives, options: Options) -> Solution:
        return Solution(local.newton_step(self, summary, options.free), 1)

    def mean_log_likelihood(self, summary: Derivatives) -> Floats:
        return local.log_likelihood_near(self, summary) / summary.n

    def estimate_covariances(self, summary: Derivatives, free: tuple[str, ...]) -> Floats | None:
        return local.covariances(self, summary, free)

    def greatest_loglik(self, rows: Rows, near: Smooth) -> float:
        return greatest_loglik(self, rows, near)


class PartlyKnownFit(Fit[Model]):
    """Its model is the plain family, which could not read its statistics."""

    is_partly_known = True

    @property
    def _kind_of_group(self) -> type[PartlyKnownFit]:
        return PartlyKnownFit

    @cached_property
    def likelihood_model(self) -> Seen:
        assert isinstance(self.model, Ordered)
        return Seen(self.model)


def fit_partly_known(model: Model, rows: Rows, options: Options) -> Fit:
    """With nothing free, it gives the likelihood of the model as it is."""
    assert isinstance(model, Ordered)
    if options.method == "moments" or options.ddof:
        raise ValueError(
            "Rows with event=, upper= or entry= are fitted by maximum likelihood, with no ddof"
        )
    if isinstance(options.start, Ordered):
        options = options._replace(start=Seen(options.start))
    seen = fit_smooth(Seen(_with_structure(model, rows)), rows, options)
    assert isinstance(seen.model, Seen)
    return PartlyKnownFit.like(seen, seen.model.family)


def _with_structure(model: Ordered, rows: Rows) -> Ordered:
    """With whatever only the data can show it, as where a Custom's panels should lie."""
    if not (isinstance(model, Summarised) and model.lacks_structure()):
        return model
    rows.require_passes("A fit of partly known rows")
    spec, limits = model.row_spec, model.limits
    part = gather(model, RowsView(rows, lambda block: bounded(block, spec, limits), rows.head)).part
    if part is None:
        return model
    every_group = np.zeros(len(part.summary.n), np.int32)
    return model.adopt(part.summary.pool(every_group, 1).take(0))[0]
