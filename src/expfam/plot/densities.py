"""A fitted distribution beside its data."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from expfam.data.block import Block
from expfam.data.columns import Data
from expfam.data.labels import as_list, positions
from expfam.families.discrete.point_mass import PointMass
from expfam.families.univariate import Univariate
from expfam.plot.subject import BINNED, DATA, POINTS, Subject, name_ticks, text

BARS = 80  # distinct values at most that each get a bar
TAIL = 5e-4  # of the data and of the model, left out at each end
NAMED = 10  # components at most in a legend


def _parts(model: Any) -> list[Any]:
    return getattr(model, "components", [model])


def has_density(subject: Subject) -> bool:
    return isinstance(subject.model, Univariate) and not subject.model.row_spec.ndim


def has_quantiles(subject: Subject) -> bool:
    return (
        has_density(subject)
        and subject.data is not None
        and subject.model.mean is not None
        and (
            len(_parts(subject.model)) == 1
            or not any(p.row_spec.period for p in _parts(subject.model))
        )
        and not subject.model.row_spec.has_labels
    )


def has_predictions(subject: Subject) -> bool:
    return subject.data is not None and (subject.model.row_spec.target is not None)


def has_scatter(subject: Subject) -> bool:
    model = subject.model
    vectors = model.row_spec.ndim and not any(
        (p.row_spec.target is not None) for p in _parts(model)
    )
    return bool(vectors and subject.data is not None and not getattr(model, "states", None))


def _curves(ax: Any, model: Any, at: Any, height: Any, **style: Any) -> None:
    """height(model) over `at`: of each weighted component, and of the whole."""
    parts = _parts(model)
    for j, part in enumerate(parts if len(parts) > 1 else ()):
        if not (isinstance(part, PointMass) and model.row_spec.measure != "mass"):
            label = f"component {j}" if len(parts) <= NAMED else None
            ax.plot(at, model.weights[j] * height(part), f"C{j % 10}", lw=1.2, label=label)
    colour = "black" if len(parts) > 1 else "C0"
    ax.plot(at, height(model), color=colour, label=type(model).__name__, **style)
    ax.set_ylim(bottom=0)
    ax.legend(frameon=False)


def _bars(ax: Any, model: Any, at: Any, values: Any, shares: Any) -> None:
    if shares is not None:
        ax.bar(at, shares, 0.8 * np.diff(at).min(initial=np.ptp(at) or 1), color=DATA, label="data")
    _curves(ax, model, at, lambda part: np.exp(part.logpdf(values)), marker="o", ms=4, ls="")
    ax.set_ylabel("probability")


def _labels(subject: Subject, ax: Any) -> None:
    model, shares = subject.model, None
    states = list(dict.fromkeys(s for part in _parts(model) for s in getattr(part, "states", ())))
    likeliest = np.sort(np.argsort(-model.logpdf(states), kind="stable")[:40])
    shown = [states[j] for j in likeliest]
    if subject.data is not None:
        block = subject.rows(BINNED)
        found = block.data.labels()
        totals = np.bincount(found.codes + 1, block.weights, len(found.labels) + 1)[1:]
        shares = np.append(totals / totals.sum(), 0)[positions(shown, as_list(found.labels))]
    _bars(ax, model, np.arange(len(shown)), shown, shares)
    name_ticks(ax.xaxis, shown)


def _typical(model: Any) -> np.ndarray:
    """Quantiles of the model's components, where they have weight."""
    parts = _parts(model)
    each = zip(parts, getattr(model, "weights", [1]), strict=False)
    levels = np.linspace(TAIL, 1 - TAIL, 2000 // len(parts) + 2)
    found = np.concatenate([part.ppf(levels) for part, weight in each if weight > 0])
    return found[np.isfinite(found)]


def density(subject: Subject, ax: Any) -> None:
    model = subject.model
    ax.set_xlabel(subject.names[0])
    if model.row_spec.has_labels:
        return _labels(subject, ax)
    (x, weights), typical, whole = (
        subject.numbers,
        _typical(model),
        model.row_spec.measure == "mass",
    )
    below = np.cumsum(weights)
    values = np.union1d(typical, x[(below > TAIL) & (below - weights < 1 - TAIL)])
    if whole and len(values) <= BARS:
        shares = np.array([weights[x == value].sum() for value in values]) if len(x) else None
        ax.locator_params("x", integer=not np.any(values % 1))
        return _bars(ax, model, values, values, shares)
    spread = [part for part in _parts(model) if whole or not isinstance(part, PointMass)]
    for j, part in enumerate(_parts(model)):
        if part not in spread:
            seen = f" (data: {weights[x == part.value].sum():.1%})" if len(x) else ""
            label = f"mass at {part.value:g}: {model.weights[j]:.1%}{seen}"
            ax.axvline(part.value, color=f"C{j % 10}", ls=":", label=label)
            weights = weights * (x != part.value)
    low, high = _ends(subject, values)
    edges = np.linspace(low, high, int(np.clip(np.sqrt(2 * len(x)), 12, BARS)) + 1)
    at = np.linspace(low, high, 800)[1:-1]
    if whole and not np.any(values % 1):
        edges, at = np.unique(np.round(edges)) - 0.5, np.unique(np.round(at))
    if len(x):
        heights = np.histogram(x, edges, weights=weights)[0] / np.diff(edges)
        ax.stairs(heights, edges, fill=True, color=DATA, label="data")
    if not whole:
        at = at[~np.isin(at, [part.value for part in _parts(model) if part not in spread])]
    _curves(ax, model, at, lambda part: np.exp(part.logpdf(at)))
    if len(x):
        # A density that is infinite at an end would flatten everything else.
        ax.set_ylim(top=min(ax.get_ylim()[1], 2 * heights.max() or np.inf))
    ax.set_ylabel("probability" if whole else "density")


def _ends(subject: Subject, values: np.ndarray) -> tuple[float, float]:
    """Of the axis. A long tail is cut, so that the bulk can be seen."""
    if period := _parts(subject.model)[0].row_spec.period:
        middle = subject.model.ppf(0.5) if len(_parts(subject.model)) == 1 else 0
        return middle - period / 2, middle + period / 2
    low, high = values[0], values[-1]
    first, last = np.quantile(values, [0.05, 0.95])
    reach = 2 * (last - first) or 1.0
    low, high = max(low, first - reach), min(high, last + reach)
    return (low, high) if low < high else (low - 1, high + 1)


def quantiles(subject: Subject, ax: Any) -> None:
    x, weights = subject.numbers
    levels = np.clip(np.cumsum(weights) - weights / 2, 0, 1)
    ranks = np.arange(len(x))
    # The tails are where a model fails, so they keep every point.
    kept = (np.minimum(ranks, ranks[::-1]) < 200) | (ranks % (1 + len(x) // 1000) == 0)
    expected = subject.model.ppf(levels[kept])
    ax.plot(expected, x[kept], "o", ms=3, color="0.4", mew=0)
    ax.axline((x[len(x) // 2],) * 2, slope=1, color="C0", lw=1)
    ax.set(xlabel="quantile of the model", ylabel="quantile of the data")


def _places(column: Data, axis: Any) -> np.ndarray:
    """Numbers as they are, and labels by their rank."""
    if column.numeric:
        return column.floats()
    labels, codes = column.labels()
    name_ticks(axis, as_list(labels))
    return np.where(codes < 0, np.nan, codes)


def _ellipses(ax: Any, part: Any, colour: str) -> None:
    """One and two standard deviations from the mean: exact for a Gaussian, else from draws."""
    if hasattr(part, "cov"):
        mean, cov = part.mean[:2], part.cov[:2, :2]
    elif getattr(part, "trials", 1) is None:
        return  # the rows' totals differ, so there is no one distribution
    else:
        draws = part.row_spec.aligned(part.row_spec.read(part.sample(BINNED // 10, rng=0)))
        if not (draws.column(0).numeric and draws.column(1).numeric):
            return
        pair = np.array([draws.column(j).floats() for j in (0, 1)])
        mean, cov = pair.mean(axis=1), np.cov(pair)
    if np.isfinite(cov).all():
        (sizes, axes), angles = np.linalg.eigh(cov), np.linspace(0, 2 * np.pi, 120)
        ring = axes * np.sqrt(np.maximum(sizes, 0)) @ [np.cos(angles), np.sin(angles)]
        for radius in (1, 2):
            ax.plot(*(mean[:, None] + radius * ring), color=colour, lw=2 / radius)


def scatter(subject: Subject, ax: Any) -> None:
    """The first two columns."""
    model, rows = subject.model, subject.rows(POINTS).data
    x = _places(rows.column(0), ax.xaxis)
    y = _places(rows.column(1), ax.yaxis) if rows.shape[1] > 1 else np.zeros(len(x))
    parts, colours = _parts(model), [DATA] * len(x)
    if len(parts) > 1:
        colours = [f"C{j % 10}" for j in model.predict(rows)]
    ax.scatter(x, y, 9, colours, alpha=0.55, linewidths=0)
    for j, part in enumerate(parts if rows.shape[1] > 1 else ()):
        _ellipses(ax, part, f"C{j % 10}")
    ax.set(**dict(zip(("xlabel", "ylabel"), subject.names[: rows.shape[1]], strict=False)))


def predictions(subject: Subject, ax: Any) -> None:
    model = subject.model
    rows: Any = subject.rows(POINTS).data
    means, target = model.predict(rows), text(model.target)
    single = len(model.on) == 1 and model.offset is None
    x = rows.select(model.on).floats()[:, 0] if single else means
    ax.plot(x, rows.select([model.target]).floats()[:, 0], "o", ms=3, color=DATA, mew=0)
    ax.plot(np.sort(x), means[np.argsort(x)], label="fitted mean")
    ax.set(xlabel=text(model.on[0]) if single else f"fitted mean of {target}", ylabel=target)
    ax.legend(frameon=False)


def states(subject: Subject, ax: Any) -> None:
    """The first column along the sequence, in the colours of the likeliest path."""
    model, reader = subject.model, subject.reader
    sizes = reader.collect(lambda block: block.n_rows)
    stride, place = 1 + sum(sizes) // POINTS, len(getattr(model.components[0], "on", ()))

    def thinned(block: Block) -> tuple[Data, np.ndarray]:
        column = block.data.column(place) if model.row_spec.ndim else block.data
        return column.take(np.arange(0, block.n_rows, stride)), model._path(block)[::stride]

    if not sizes:
        return
    columns, paths = zip(*reader.collect(thinned), strict=True)
    starts = np.cumsum([0, *sizes])
    steps = np.concatenate([np.arange(a, b, stride) for a, b in pairwise(starts)])
    y, path = _places(columns[0].followed_by(columns[1:]), ax.yaxis), np.concatenate(paths)
    if stride == 1:
        ax.plot(steps, y, color=DATA, lw=0.6)
    for j in np.unique(path):
        ax.plot(steps[path == j], y[path == j], "o", ms=3, color=f"C{j % 10}", label=f"state {j}")
    if path.max() < NAMED:
        ax.set_ylim(top=ax.get_ylim()[1] + 0.15 * np.ptp(ax.get_ylim()))  # room for the legend
        ax.legend(frameon=False, ncols=5, loc="upper left", columnspacing=0.5, handletextpad=0)
    ax.set(xlabel="step", ylabel=subject.names[place])
