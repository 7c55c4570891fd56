"""A Fit as text, and as a data frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from html import escape
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple
from unicodedata import normalize

import numpy as np

from expfam.data.frames import make_frame

if TYPE_CHECKING:
    from expfam.core.model import Model
    from expfam.results.fit import Fit

MAX_LINES = 30
MAX_GROUPS = 10
MAX_COLUMNS = 8
METHOD_NAMES = {
    "mle": "maximum likelihood",
    "moments": "the method of moments",
    "exact": "exact maximum likelihood",
    "gibbs": "Gibbs sampling",
    "mean_field": "mean field",
    "em": "EM",
}


def cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    return f"{value:.7g}" if isinstance(value, float) else str(value)


class Report(NamedTuple):
    """A table between lines of text. Its first column is aligned left, and the others right."""

    above: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    below: Sequence[str]

    def __str__(self) -> str:
        cells = [self.header, *([cell(value) for value in row] for row in self.rows)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in cells
        ]
        return "\n".join([*self.above, *lines, *self.below])

    def html(self) -> str:
        def tagged(tag: str, values: Sequence[Any]) -> str:
            return "".join(f"<{tag}>{escape(cell(value))}</{tag}>" for value in values)

        body = "".join(f"<tr>{tagged('th', r[:1])}{tagged('td', r[1:])}</tr>" for r in self.rows)
        table = f"<thead><tr>{tagged('th', self.header)}</tr></thead><tbody>{body}</tbody>"
        # The classes keep a notebook from reading dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{tagged("p", self.above)}'
            f"<table>{table}</table>{tagged('p', self.below)}</div>"
        )


def omitted(count: int) -> list[str]:
    return [f"... and {count} more"] * (count > 0)


def key_columns(fit: Fit) -> list[tuple[str, Any]]:
    """The columns that say which group a row is."""
    groups, batch = fit.model.batch_groups, fit.batch_shape
    if groups is not None:
        return list(zip(groups.titles, groups.keys, strict=True))
    places = np.indices(batch).reshape(len(batch), prod(batch))
    if (axes := fit.model.declared_axes) is not None and axes.named:
        pairs = zip(axes.each, places, strict=True)
        return [(str(a.name), at if a.labels is None else a.labels[at]) for a, at in pairs]
    return [("index" if len(batch) == 1 else f"index_{a}", at) for a, at in enumerate(places)]


def _entries(fit: Fit, values: dict[str, Any], suffix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        labels = fit.model.entry_labels(name, value)
        columns = np.reshape(value, (-1, len(labels))).T
        yield from zip((label + suffix for label in labels), columns, strict=True)


def to_frame(fit: Fit, backend: str | None) -> Any:
    figures = ("loglik", "aic", "bic", "n", "n_missing", "status")
    columns = [
        *_entries(fit, fit.flat_params),
        *_entries(fit, fit.flat_stderr, "_stderr"),
        *((name, np.ravel(getattr(fit, name))) for name in figures),
    ]
    return make_frame(key_columns(fit), columns, backend)


def _label_sets(model: Model) -> Iterator[Sequence[Hashable]]:
    """The states of each column of labels, and each of the keys."""
    states = getattr(model, "states", None)
    if isinstance(states, dict):
        yield from filter(None, states.values())
    elif isinstance(states, tuple):
        yield states
    parts = getattr(model, "components", [])[:1] or getattr(model, "parts", [])
    for part in parts.values() if isinstance(parts, dict) else parts:
        yield from _label_sets(part)
    if model.batch_groups is not None:
        yield from (key.tolist() for key in model.batch_groups.keys if key.dtype.kind in "OU")


def _notes(fit: Fit) -> list[str]:
    """The fit's own, and one on labels that may be a single label typed in two ways."""
    pairs: dict[str, None] = {}
    for labels in _label_sets(fit.model):
        first: dict[str, str] = {}
        for label in map(str, filter(lambda label: isinstance(label, str), labels)):
            other = first.setdefault(normalize("NFKC", label).casefold(), label)
            if other != label:
                pairs[f"{other!r} and {label!r}"] = None
    if not pairs:
        return list(fit.notes)
    shown = "; ".join([*list(pairs)[:5], *omitted(len(pairs) - 5)])
    return [
        *fit.notes,
        f"These labels differ only in letter case or form, and count apart: {shown}.",
    ]


def summary(fit: Fit, level: float, most: int | None = None) -> Report:
    """`most` is how many lines of the table to show."""
    title = f"{fit.model.model_name} fitted by {METHOD_NAMES.get(fit.method, fit.method)}"
    if fit.batch_shape:
        return _batch_summary(fit, title, most or MAX_GROUPS)
    return _one_summary(fit, title, level, most or MAX_LINES)


def _one_summary(fit: Fit, title: str, level: float, most: int) -> Report:
    rows, limits, intervals, total = [], [], fit.flat_intervals(level), 0
    for name, value in fit.flat_params.items():
        labels = fit.model.entry_labels(name, value)
        at_limit = np.reshape(fit.at_limit.get(name, [False] * len(labels)), -1)
        limits += [label for label, flag in zip(labels, at_limit, strict=True) if flag]
        parts = (value, fit.flat_stderr.get(name), *(intervals[name] or (None, None)))
        total += len(labels)
        for i, label in enumerate(labels[:most]):
            row = [None if part is None else float(np.ravel(part)[i]) for part in parts]
            note = "fixed" if name not in fit.free else "boundary" if at_limit[i] else row[1]
            rows.append([label, row[0], note, *row[2:]])
    header = ["", "estimate", "std. error", f"{50 - 50 * level:.4g}%", f"{50 + 50 * level:.4g}%"]
    status = str(fit.status)
    if limits:
        status += f" at {', '.join(limits[:5])}{', ...' if len(limits) > 5 else ''}"
    if fit.collapsed:
        status = f"collapsed, so its likelihood rests on a floor; {status}"
    missing = f" ({fit.n_missing} missing)" if fit.n_missing else ""
    figures = {"log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic}
    known = "".join(f", {name} = {v:.10g}" for name, v in figures.items() if v is not None)
    above = [f"{title}: {status}", f"n = {fit.n:.15g}{missing}{known}"]
    return Report(above, header, rows[:most], [*omitted(total - most), *_notes(fit)])


def _batch_summary(fit: Fit, title: str, most: int) -> Report:
    status = np.ravel(fit.status)
    counts = ", ".join(f"{count} {what}" for what, count in Counter(status.tolist()).items())
    columns = [
        *key_columns(fit),
        *list(_entries(fit, fit.flat_params))[:MAX_COLUMNS],
        ("n", np.ravel(fit.n)),
        ("status", status),
    ]
    rows = list(zip(*(values[:most] for _, values in columns), strict=True))
    above = [f"{title} to {len(status)} groups: {counts}"]
    return Report(
        above, [name for name, _ in columns], rows, [*omitted(len(status) - most), *_notes(fit)]
    )
