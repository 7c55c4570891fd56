"""How well rows determine the parameters of a mixture or an HMM."""

from __future__ import annotations

from expfam.core.composite import Composite
from expfam.core.model import S
from expfam.families.base import BaseFamily
from expfam.fitting.expected import Informative
from expfam.latent.identification import why_too_many


class WithUncertainty(Composite[BaseFamily, S], Informative):
    """The side of a model with hidden states that its fit asks for standard errors."""

    def why_unidentified(self, free: tuple[str, ...]) -> str | None:
        # The table of a sequence grows with its length.
        return None if self.row_spec.in_sequences else why_too_many(self, free)
