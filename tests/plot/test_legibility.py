"""Nothing in a picture hides anything else, and its axes stay where there is something to see."""

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.path import Path
from numpy.testing import assert_allclose

import expfam as ef

HOURS = [3, 5, 7, 18, 43, 85, 91, 98, 100, 130, 230, 487]


def assert_ticks_apart(ax):
    """Gives the labels along the bottom. Slanted ones are apart if their feet are."""
    ax.figure.draw_without_rendering()
    for axis in (ax.yaxis, ax.xaxis):
        low, high = sorted(axis.get_view_interval())
        ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
        labels = [tick.label1 for tick in ticks if low <= tick.get_loc() <= high]
        labels = [label for label in labels if label.get_visible() and label.get_text()]
        boxes = [label.get_window_extent() for label in labels]
        if (angle := labels[0].get_rotation()) % 90:
            gaps = np.diff([box.x1 for box in boxes]) * np.sin(np.radians(angle))
            assert gaps.min() > labels[0].get_fontsize() * ax.figure.dpi / 72
        else:
            assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    return [label.get_text() for label in labels]


@pytest.mark.parametrize(
    ("n_spins", "inches"),
    [(30, 3), *(pytest.param(n, None, marks=pytest.mark.sweep) for n in (5, 90))],
)
def test_the_names_of_couplings(n_spins, inches, rng):
    spins = {
        f"a question of some length, number {j}": rng.choice([-1, 1], 400) for j in range(n_spins)
    }
    fit = ef.Ising(list(spins)).fit(spins, method="mean_field")
    own = inches and pyplot.subplots(figsize=(inches, inches))[1]
    names = assert_ticks_apart(fit.plot(ax=own))
    assert len(set(names)) == len(names) >= 5 and names[0].endswith("number 0")


def test_the_numbers_of_a_short_logarithmic_axis():
    start = ef.Gamma(shape=3, scale=20)
    ax = ef.Gamma().fit(HOURS, solver=ef.Newton(), start=start).plot(kind="contours")
    assert ax.get_xscale() == "log" and assert_ticks_apart(ax) == ["0.2", "0.5", "1", "2"]


@pytest.mark.parametrize(
    ("model", "start", "step"),
    [
        (ef.Gamma(), ef.Gamma(shape=3, scale=20), 5),
        (ef.Normal(sd=1), ef.Normal(mean=50, sd=1), 300),
    ],
)
def test_a_diverged_descent_keeps_the_maximum_in_view(model, start, step):
    with pytest.warns(ef.ConvergenceWarning):
        fit = model.fit(HOURS, solver=ef.GradientDescent(step, max_iter=2000), start=start)
    assert max(np.abs(values).max() for values in fit.path.values()) > 1e15
    contours, trace = fit.plot(kind=["contours", "trace"])
    contours.figure.draw_without_rendering()
    star = next(line for line in contours.lines if line.get_label() == "maximum")
    best = model.fit(HOURS)
    assert_allclose(star.get_xdata(), best.params[best.free[0]])
    assert contours.viewLim.contains(*star.get_xydata()[0])
    assert np.abs(contours.get_xlim()).max() < 1000
    for ax in (contours, trace):
        assert np.abs(ax.get_ylim()).max() < 20 * max(abs(fit.trace[0]), 100)
        assert ax.get_title("left").startswith("diverged")
    steps, heights = trace.lines[0].get_data()
    assert len(steps) < 200
    assert_allclose(heights, fit.trace[steps])


def test_few_points_are_large_and_many_are_small(rng):
    rows = rng.normal(size=(4000, 2))
    fit = ef.MultivariateNormal().fit(rows)
    few, many = (fit.plot(shown).collections[0] for shown in (rows[:12], rows))
    assert few.get_sizes()[0] > 5 * many.get_sizes()[0] and few.get_alpha() > many.get_alpha()


@pytest.mark.parametrize("inches", [None, 2.5])
def test_no_arrow_crosses_a_name(inches, rng):
    names = [f"node {'x' * (j % 7)}{j}" for j in range(14)]
    edges = [(a, b) for j, a in enumerate(names) for b in names[j + 1 :] if rng.random() < 0.25]
    rows = {name: rng.integers(0, 2, 50) for name in names}
    own = inches and pyplot.subplots(figsize=(inches, inches))[1]
    ax = ef.BayesNet(edges).fit(rows).plot(kind="graph", ax=own)
    ax.figure.draw_without_rendering()
    boxes = {label.get_text(): label.get_window_extent() for label in ax.texts}
    assert all(box.count_overlaps(boxes.values()) == 1 for box in boxes.values())
    joined = set()
    for arrow in ax.patches:
        path = arrow.get_path().transformed(ax.transData)
        shaft = Path(path.to_polygons(closed_only=False)[0])
        assert not any(shaft.intersects_bbox(box, filled=False) for box in boxes.values())
        joined.add(tuple(nearest(boxes, end) for end in shaft.vertices[[0, -1]]))
    assert joined == set(edges)


def nearest(boxes, point):
    def distance(name):
        return np.hypot(*(point - np.clip(point, boxes[name].min, boxes[name].max)))

    return min(boxes, key=distance)


@pytest.mark.parametrize("unit", [1, 25_000, -1e-4])
def test_long_numbers_stay_apart(unit, rng):
    x = unit * rng.uniform(0, 8, 50)
    assert len(assert_ticks_apart(ef.Normal().fit(x).plot(x, kind="density"))) >= 2
