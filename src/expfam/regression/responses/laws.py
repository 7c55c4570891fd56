"""The compiled law of a family's rows, where the kernels have one for its link and its rows."""

from __future__ import annotations

from collections.abc import Sequence

from expfam._build import kernels
from expfam.core import forms
from expfam.core.forms import SCALE, Form, Reciprocal, ScaleOfLogs
from expfam.core.linking import Linking, RowLaw
from expfam.regression.links import IDENTITY, LOG, LOGIT, Link
from expfam.regression.responses.base import Law

# The links under which the observed information of the mean is the expected.
CANONICAL = {
    RowLaw.NORMAL_ROWS: "identity",
    RowLaw.GAMMA_ROWS: "inverse",
    RowLaw.INVERSE_GAUSSIAN_ROWS: "inverse_square",
    RowLaw.POISSON_ROWS: "log",
    RowLaw.BINOMIAL_ROWS: "logit",
    RowLaw.NEGATIVE_BINOMIAL_ROWS: None,
    RowLaw.TWEEDIE_ROWS: None,
}


def law_of(
    linking: Linking, form: Form | None, links: Sequence[Link], is_partly_known: bool
) -> Law | None:
    """It asks for the observed information."""
    link = links[0]
    has_law = linking.law is not None and (linking.law != RowLaw.BETA_ROWS or link is LOGIT)
    if has_law and not is_partly_known:
        return linking.law, link.kind, link.power, False, None
    if form is None or form.law in (forms.Law.BETA_BINOMIAL, forms.Law.TWEEDIE):
        return None
    if form.roles.keys() != linking.domains.keys() or (is_partly_known and not form.has_tails):
        return None
    roles = [form.roles[name] for name in linking.domains]
    for role, own in zip(roles, links, strict=True):
        is_logged = isinstance(role, ScaleOfLogs | Reciprocal) or role.axis == SCALE
        if own is not (LOG if is_logged else IDENTITY):
            return None
    axes = [role.axis for role in roles]
    signs = [-1 if isinstance(role, Reciprocal) else 1 for role in roles]
    placing = form.for_kernels, form.threshold or 0.0, axes, signs
    return RowLaw.LOCATED_ROWS, kernels.Link.POWER_LINK, 1, False, placing
