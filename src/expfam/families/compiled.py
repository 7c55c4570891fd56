"""The bases of the built-in families that are fitted by the kernels' exact derivatives."""

from __future__ import annotations

from abc import abstractmethod

import numpy as np

from expfam._types import Floats, Shape, Values
from expfam.core.forms import Form
from expfam.data.block import Block
from expfam.data.row_spec import RowSpec
from expfam.data.support import LARGEST
from expfam.families.built_in import BuiltInFamily
from expfam.fitting.smooth.compiled.climbs import first_guesses
from expfam.fitting.smooth.compiled.derivatives import differentiate
from expfam.summaries.derivatives import Derivatives


class CompiledFamily(BuiltInFamily[Derivatives]):
    """A family with no sufficient statistics. Its law in `_loops/smooth` does all the fitting."""

    row_spec = RowSpec(in_place=True)

    @abstractmethod
    def as_form(self) -> Form: ...

    def summarise(self, block: Block) -> Derivatives:
        self.require_set("A summary of a family with no sufficient statistics")
        return differentiate(self, self.as_form(), block)

    def offered_starts(self, sample: Block) -> list[Values]:
        return [first_guesses(self, self.as_form(), sample)]


class LocationScaleFamily(CompiledFamily):
    """One whose log tails and quantiles have formulas, for any x and any probability."""

    @abstractmethod
    def log_tail(self, x: Floats, upper: bool) -> Floats: ...

    @abstractmethod
    def quantile(self, p: Floats, upper: bool) -> Floats: ...

    def _cdf(self, x: Floats) -> Floats:
        return np.exp(self.log_tail(x, upper=False))

    def _sf(self, x: Floats) -> Floats:
        return np.exp(self.log_tail(x, upper=True))

    @np.errstate(all="ignore")
    def draw(self, rng: np.random.Generator, size: Shape) -> Floats:
        # A heavy tail may overflow, and a small shape underflow to 0.
        x = self.quantile(np.maximum(rng.random(size), 2.0**-54), upper=True)
        return np.clip(x, self.limits.low, LARGEST)

    def step_unit(self, name: str) -> Floats | float:
        return self.parameter_values()["scale"] if name == "location" else 1.0
