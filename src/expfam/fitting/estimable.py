"""What `compare`, the command line and other callers need of any model that can be fitted."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

from expfam.core.model import Model, S
from expfam.results.fit import Fit


class Estimable(Model[S]):
    """A model with a `fit`. Each kind has options of its own."""

    @abstractmethod
    def fit(self, data: Any, *args: Any, **options: Any) -> Fit:
        """Estimate the parameters that were left out."""

    @abstractmethod
    def score_fixed(self, data: Any, **reading: Any) -> Fit:
        """This model as it is, with its likelihood. It takes the options of `open_rows`."""

    def special_options(self) -> frozenset[str]:
        """Which of "ddof" and "lengths" its `fit` takes."""
        return frozenset({"lengths"} if self.row_spec.in_sequences else ())
