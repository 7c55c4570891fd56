"""A Fit as text, and as a data frame."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from html import escape
from math import prod
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np

from expfam._types import Array, Values
from expfam.core.model import Model
from expfam.data.frames import Columns, make_frame
from expfam.results.figures import Figures

MAX_LINES = 30
MAX_GROUPS = 10
MAX_COLUMNS = 8
MAX_EXAMPLES = 5  # of the labels that one line lists
METHOD_NAMES = {
    "mle": "maximum likelihood",
    "moments": "the method of moments",
    "exact": "exact maximum likelihood",
    "gibbs": "Gibbs sampling",
    "mean_field": "mean field",
    "em": "EM",
}


def cell(value: object) -> str:
    """A value as a table shows it: empty where there is none."""
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    return f"{value:.7g}" if isinstance(value, float) else str(value)


class Report(NamedTuple):
    """A table between lines of text. Its first column is aligned left, and the others right."""

    above: Sequence[str]
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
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
        """The same for a notebook."""

        def tagged(tag: str, values: Sequence[object]) -> str:
            return "".join(f"<{tag}>{escape(cell(value))}</{tag}>" for value in values)

        body = "".join(f"<tr>{tagged('th', r[:1])}{tagged('td', r[1:])}</tr>" for r in self.rows)
        table = f"<thead><tr>{tagged('th', self.header)}</tr></thead><tbody>{body}</tbody>"
        # The classes keep a notebook from reading dollar signs as formulas.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{tagged("p", self.above)}'
            f"<table>{table}</table>{tagged('p', self.below)}</div>"
        )


def omitted(count: int) -> list[str]:
    """A line that says how many were left out, if any were."""
    return [f"... and {count} more"] if count > 0 else []


def key_columns(fit: Figures[Model]) -> list[tuple[str, Array]]:
    """The columns that say which group a row is."""
    groups, axes, batch = fit.model.batch_groups, fit.model.declared_axes, fit.batch_shape
    if groups is not None:
        return list(zip(groups.titles, groups.keys, strict=True))
    places = np.indices(batch).reshape(len(batch), prod(batch))
    if axes is not None and axes.named:
        return [
            (str(axis.name), at if axis.labels is None else axis.labels[at])
            for axis, at in zip(axes.each, places, strict=True)
        ]
    if len(batch) == 1:
        return [("index", places[0])]
    return [(f"index_{axis}", at) for axis, at in enumerate(places)]


def _entry_columns(model: Model, values: Values, suffix: str = "") -> Iterator[tuple[str, Array]]:
    """A column over the groups for each entry of each parameter."""
    for name, value in values.items():
        labels = model.entry_labels(name, value)
        columns = np.reshape(value, (-1, len(labels))).T
        yield from zip((label + suffix for label in labels), columns, strict=True)


def to_frame(fit: Figures[Model], backend: str | None) -> Any:
    """One row for each group, in the user's choice of library."""
    figures = {
        "loglik": fit.loglik,
        "aic": fit.aic,
        "bic": fit.bic,
        "n": fit.n,
        "n_missing": fit.n_missing,
        "status": fit.status,
    }
    if np.ndim(fit.collapsed):
        figures["collapsed"] = fit.collapsed
    columns = [
        *_entry_columns(fit.model, fit.flat_params),
        *_entry_columns(fit.model, fit.flat_stderr, "_stderr"),
        *((name, np.ravel(figure)) for name, figure in figures.items()),
    ]
    return make_frame(key_columns(fit), columns, backend)


def table(fit: Figures[Model], level: float, backend: str | None) -> Any:
    """One row for each entry of the free parameters in each group, in the user's library."""
    values, n_groups = {name: fit.flat_params[name] for name in fit.free}, prod(fit.batch_shape)
    labels = [label for name, own in values.items() for label in fit.model.entry_labels(name, own)]

    def column(figures: Mapping[str, Array]) -> Array:
        pieces = (
            np.reshape(figures.get(name, own * np.nan), (n_groups, -1))
            for name, own in values.items()
        )
        return np.hstack([np.zeros((n_groups, 0)), *pieces]).ravel()

    intervals = {name: ends for name, ends in fit.flat_intervals(level).items() if ends}
    estimates, errors, pvalues = column(values), column(fit.flat_stderr), column(fit.flat_pvalues)
    columns: Columns = [
        ("term", labels * n_groups),
        ("estimate", estimates),
        ("stderr", errors),
        ("statistic", estimates / np.where(np.isnan(pvalues), np.nan, errors)),
        ("pvalue", pvalues),
        ("low", column({name: low for name, (low, _) in intervals.items()})),
        ("high", column({name: high for name, (_, high) in intervals.items()})),
    ]
    keys = [(name, np.repeat(own, len(labels))) for name, own in key_columns(fit)]
    return make_frame(keys, columns, backend)


def _label_sets(model: Model) -> Iterator[Sequence[Hashable]]:
    """The states of each column of labels, and each of the keys."""
    yield from model.state_sets()
    if model.batch_groups is not None:
        yield from (key.tolist() for key in model.batch_groups.keys if key.dtype.kind in "OU")


def _look_alikes(model: Model) -> list[str]:
    """The pairs of labels that may be a single label typed in two ways."""
    pairs = []
    for labels in _label_sets(model):
        first_spellings: dict[str, str] = {}
        for label in (str(label) for label in labels if isinstance(label, str)):
            first = first_spellings.setdefault(normalize("NFKC", label).casefold(), label)
            if first != label:
                pairs.append(f"{first!r} and {label!r}")
    return list(dict.fromkeys(pairs))


def _notes(fit: Figures[Model]) -> list[str]:
    notes = list(fit.notes)
    if pairs := _look_alikes(fit.model):
        shown = "; ".join([*pairs[:MAX_EXAMPLES], *omitted(len(pairs) - MAX_EXAMPLES)])
        notes.append(f"These labels differ only in letter case or form, and count apart: {shown}.")
    return notes


def summary(fit: Figures[Model], level: float, most: int | None = None) -> Report:
    """The fit as a table of at most `most` lines: one for each entry, or for each group."""
    title = f"{fit.model.full_name} fitted by {METHOD_NAMES.get(fit.method, fit.method)}"
    if fit.batch_shape:
        return _batch_summary(fit, title, most or MAX_GROUPS)
    return _single_summary(fit, title, level, most or MAX_LINES)


def _single_summary(fit: Figures[Model], title: str, level: float, most: int) -> Report:
    intervals, pvalues = fit.flat_intervals(level), fit.flat_pvalues
    rows: list[list[object]] = []
    labels_at_limit: list[str] = []
    n_entries, free = 0, set(fit.free)
    for name, value in fit.flat_params.items():
        n_entries += np.size(value)
        at_limit = np.ravel(fit.at_limit[name]) if name in free else np.zeros(np.size(value), bool)
        if len(rows) >= most and (len(labels_at_limit) > MAX_EXAMPLES or not at_limit.any()):
            continue
        labels = fit.model.entry_labels(name, value)
        labels_at_limit += [labels[i] for i in np.flatnonzero(at_limit)[: MAX_EXAMPLES + 1]]
        # An entry at an end of its range that is no boundary is held there by the structure.
        ends = fit.model.domains[name].closed_ends()
        is_settled = np.isin(value, ends).ravel() & ~at_limit & (np.size(value) > 1)
        columns = (value, fit.flat_stderr.get(name), *(intervals[name] or (None, None)))
        for i, label in enumerate(labels[:most]):
            estimate, stderr, low, high = (
                None if column is None else float(np.ravel(column)[i]) for column in columns
            )
            if name not in free or is_settled[i]:
                rows.append([label, estimate, "fixed", low, high])
            else:
                rows.append([label, estimate, "boundary" if at_limit[i] else stderr, low, high])
            if pvalues:
                pvalue = np.ravel(pvalues[name])[i] if name in pvalues else np.nan
                rows[-1].append("" if np.isnan(pvalue) else f"{pvalue:.3g}")
    above = [f"{title}: {_status_text(fit, labels_at_limit)}", _figures_text(fit)]
    header = ["", "estimate", "std. error", f"{50 - 50 * level:.4g}%", f"{50 + 50 * level:.4g}%"]
    header += ["p-value"] if pvalues else []
    return Report(above, header, rows[:most], [*omitted(n_entries - most), *_notes(fit)])


def _status_text(fit: Figures[Model], labels_at_limit: Sequence[str]) -> str:
    text = str(fit.status)
    if labels_at_limit:
        text += f" at {', '.join(labels_at_limit[:MAX_EXAMPLES])}"
    if len(labels_at_limit) > MAX_EXAMPLES:
        text += ", ..."
    return f"collapsed, so its likelihood rests on a floor; {text}" if fit.collapsed else text


def _figures_text(fit: Figures[Model]) -> str:
    text = f"n = {fit.n:.15g}"
    if fit.n_missing:
        text += f" ({fit.n_missing} missing)"
    if fit.loglik is not None:
        text += f", log-likelihood = {fit.loglik:.10g}, AIC = {fit.aic:.10g}, BIC = {fit.bic:.10g}"
    return text


def _batch_summary(fit: Figures[Model], title: str, most: int) -> Report:
    status = np.ravel(fit.status)
    counts = ", ".join(f"{count} {what}" for what, count in Counter(status.tolist()).items())
    columns = [
        *key_columns(fit),
        *list(_entry_columns(fit.model, fit.flat_params))[:MAX_COLUMNS],
        ("n", np.ravel(fit.n)),
        ("status", status),
    ]
    if n_collapsed := np.sum(fit.collapsed):
        counts += f"; {n_collapsed} collapsed, where the likelihood rests on a floor"
    above = [f"{title} to {len(status)} groups: {counts}"]
    header = [name for name, _ in columns]
    rows = list(zip(*(values[:most] for _, values in columns), strict=True))
    return Report(above, header, rows, [*omitted(len(status) - most), *_notes(fit)])
