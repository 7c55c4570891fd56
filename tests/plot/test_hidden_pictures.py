"""Pictures of latent classes, of an HMM's states and of angles show the right numbers."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import expfam as ef
from expfam.plot.profiles import BAND

ZERO = ef.PointMass(value=0)
STICKY = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}


def held(model, data, **options):
    """A fit that has the parameters of this model."""
    return model.score_fixed(data, **options)


def bar_heights(collection):
    return [np.ptp(path.vertices[:, 1]) / BAND for path in collection.get_paths()]


def names(ticks):
    return [tick.get_text() for tick in ticks]


def area(ax):
    heights, edges, _ = ax.patches[0].get_data()
    return heights @ np.diff(edges)


# Latent classes


def test_profiles_of_mixed_columns():
    def columns(smoker, plan, age, visits):
        return ef.Independent(
            {
                "smoker": ef.Bernoulli(p=smoker),
                "plan": ef.Categorical(probs=plan, states=["$a$", "b", "c"]),
                "age": ef.Normal(mean=age, sd=5),
                "visits": ef.Mixture([ZERO, ef.Exponential(scale=visits)], weights=[0.5, 0.5]),
            }
        )

    classes = [columns(0.2, [0.5, 0.3, 0.2], 30, 2), columns(0.9, [0.1, 0.1, 0.8], 55, 8)]
    model = ef.Mixture(classes, weights=[0.7, 0.3])
    data = model.sample(50, rng=0)
    fit = held(model, data)
    for ax in (fit.plot(), fit.plot(data)):
        assert_allclose(bar_heights(ax.collections[0]), [0.2, 0.8, 0.2, 0.3, 0.5])
        assert_allclose(bar_heights(ax.collections[1]), [0.9, 0.1, 0.8, 0.1, 0.1])
        assert names(ax.texts)[-4:] == ["30", "1", "55", "4"]
        assert names(ax.get_xticklabels()) == list(data)
        assert names(ax.get_yticklabels()) == ["class 0\n(70%)", "class 1\n(30%)"]
    assert names(fit.plot(columns=["age", "plan"]).get_xticklabels()) == ["age", "plan"]
    ax = fit.plot(data, columns="visits")
    at, heights = ax.lines[-1].get_data()
    assert_allclose(heights, 0.35 * stats.expon.pdf(at, 0, 2) + 0.15 * stats.expon.pdf(at, 0, 8))
    assert ax.lines[0].get_label().startswith("mass at 0: 50.0%")
    for options, message in [
        ({"columns": "height"}, r"some of \['smoker', .*not \['height'\]"),
        ({"kind": "images"}, "columns of numbers, and shape="),
        ({"shape": 4}, r"\(height, width\), not 4"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.plot(**options)


def test_the_pathologists(shared):
    data = pd.read_csv(shared / "latent_class" / "carcinoma.csv")
    raters = ef.Independent(dict.fromkeys(data, ef.Categorical()))
    fit = ef.Mixture(raters, 2).fit(data, rng=0, solver=ef.EM(restarts=1))
    # At the maximum, the classes together give each rater's share of each answer.
    drawn = [bar_heights(collection)[::2] for collection in fit.plot().collections]
    assert_allclose(fit.model.weights @ drawn, (data == 2).mean(), atol=1e-4)


def test_pixels_are_images_and_other_columns_are_not(rng):
    def fitted(means):
        classes = [ef.Independent([ef.Bernoulli(p=p) for p in row]) for row in means]
        return held(ef.Mixture(classes, weights=[0.5, 0.5]), np.ones((1, means.shape[1])))

    y, x = np.indices((10, 10))
    blobs = np.exp(-np.array([(x - 3) ** 2 + (y - 4) ** 2, 2 * (x - 6) ** 2 + (y - 5) ** 2]) / 9)
    assert_allclose(
        [each.get_array() for each in fitted(blobs.reshape(2, -1)).plot().images], blobs
    )
    items = rng.random((2, 100))
    fit = fitted(items)
    assert_allclose([bar_heights(each)[::2] for each in fit.plot().collections], items)
    assert_allclose(fit.plot(shape=(5, 20)).images[1].get_array(), items[1].reshape(5, 20))
    with pytest.raises(ValueError, match="does not hold the 100 columns"):
        fit.plot(shape=(5, 5))


def test_many_states_and_many_classes(rng):
    probs, weights = rng.dirichlet(np.ones(15), 30), np.arange(1, 31) / 465
    classes = [ef.Independent([ef.Categorical(probs=row)] * 2) for row in probs]
    ax = held(ef.Mixture(classes, weights=weights), [[0, 1]]).plot()
    assert len(ax.collections) == 24 and "24 largest of 30" in ax.get_title("left")
    assert names(ax.get_yticklabels())[0].startswith("class 6")
    assert_allclose(np.reshape(bar_heights(ax.collections[0]), (2, 10)).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("components", "means"),
    [
        ([ef.Dirichlet(alpha=[1, 3]), ef.Dirichlet(alpha=[4, 1])], ["0.25", "0.75", "0.8", "0.2"]),
        ([ef.Multinomial(probs=[p, 1 - p]) for p in (0.25, 0.8)], ["0.25", "0.75", "0.8", "0.2"]),
    ],
)
def test_profiles_of_vector_families(components, means):
    row = [0.5, 0.5] if isinstance(components[0], ef.Dirichlet) else [1, 2]
    assert names(held(ef.Mixture(components, weights=[0.5, 0.5]), [row]).plot().texts) == means


# An HMM's states


def test_states_of_several_sequences():
    model = ef.HMM([ef.Poisson(rate=2), ef.Poisson(rate=6)], **STICKY)
    options = {"lengths": [30, 20], "sample_weight": [1, 3]}
    x = model.sample(lengths=[30, 20], rng=0)
    fit = held(model, x, **options)
    series, density, matrix = fit.plot(x, ["states", "density", "transitions"], **options)
    path, smoothed = (query(x, lengths=[30, 20]) for query in (model.decode, model.predict_proba))
    assert np.isnan(series.lines[0].get_ydata()[30])
    for state, line in enumerate(series.lines[1:]):
        assert_array_equal(line.get_xdata(), np.flatnonzero(path == state))
    lowest = series.child_axes[0].collections[0].get_paths()[0]
    for offset in (-1e-6, 1e-6):
        clear = (smoothed > 1e-5).all(axis=1)
        points = np.column_stack([np.arange(50), smoothed[:, 0] + offset])[clear]
        assert (lowest.contains_points(points) == (offset < 0)).all()
    shares = np.average(smoothed, axis=0, weights=np.repeat([1, 3], [30, 20]))
    for line, share, rate in zip(density.lines, shares, (2, 6), strict=False):
        assert_allclose(line.get_ydata(), share * stats.poisson.pmf(line.get_xdata(), rate))
    assert_allclose(matrix.images[0].get_array(), STICKY["transition"])
    assert names(matrix.texts) == ["0.900", "0.100", "0.200", "0.800"]


def test_with_no_data_a_state_that_is_left_for_good_keeps_its_share():
    parts = [ef.Normal(mean=0, sd=1), ef.Normal(mean=3, sd=1)]
    model = ef.HMM(parts, initial=[1, 0], transition=[[0.9, 0.1], [0, 1]])
    at, heights = held(model, np.zeros(21)).plot().lines[0].get_data()
    assert_allclose(heights, np.mean(0.9 ** np.arange(21)) * stats.norm.pdf(at))


def test_labels_and_vectors_as_emissions():
    letters = [ef.Categorical(probs={"z": p, "a": 1 - p}) for p in (0.9, 0.2)]
    x = ["a", "z", None, "z"]
    series, masses = held(ef.HMM(letters, **STICKY), x).plot(x, ["states", "density"])
    assert names(series.get_yticklabels()) == ["z", "a"]
    assert_array_equal(series.lines[0].get_ydata(), [1, 0, np.nan, 0])
    heights = np.reshape([bar.get_height() for bar in masses.patches], (3, 2))
    assert_allclose(heights[0], [2 / 3, 1 / 3])
    assert_allclose(heights[1:].sum(axis=0), masses.lines[0].get_ydata())

    vectors = [ef.MultivariateNormal(mean=[0, m], cov=[[1, 1], [1, 4]]) for m in (0, 9)]
    model = ef.HMM(vectors, **STICKY)
    x = model.sample(40, rng=0)
    series, density = held(model, x).plot(x, ["states", "density"], columns=1)
    assert_allclose(series.lines[0].get_ydata(), x[:, 1])
    at, heights = density.lines[1].get_data()
    assert_allclose(heights, model.predict_proba(x)[:, 1].mean() * stats.norm.pdf(at, 9, 2))


# Angles


@pytest.mark.parametrize(
    "low", [2.9, *(pytest.param(low, marks=pytest.mark.sweep) for low in (-np.pi, 0, -40, None))]
)
def test_every_angle_is_drawn(low, rng):
    parts = [ef.VonMises(direction=3, kappa=6), ef.VonMises(direction=-2, kappa=0.5)]
    mixture = ef.Mixture(parts, weights=[0.5, 0.5])
    x = mixture.sample(300, rng=0)
    turns = 2 * np.pi * rng.integers(-3, 3, 300)
    x = x + turns if low is None else low + (x - low) % (2 * np.pi)
    for model in (mixture, ef.HMM(parts, **STICKY), parts[0]):
        ax = held(model, x).plot(x, "density")
        heights, edges, _ = ax.patches[0].get_data()
        assert np.ptp(edges) == pytest.approx(2 * np.pi)
        counts = np.histogram((x - edges[0]) % (2 * np.pi), edges - edges[0])[0]
        assert_allclose(heights * np.diff(edges), counts / 300)
        if low is not None and model is not parts[0]:
            assert edges[0] <= x.min() and x.max() <= edges[-1]
    expected, seen = held(parts[0], x).plot(x, "qq").lines[0].get_data()
    assert len(seen) == 300 and np.abs(expected - seen).max() < np.pi

    rows = np.column_stack([x, rng.normal(size=300)])
    columns = [ef.Independent([part, ef.Normal(mean=0, sd=1)]) for part in parts]
    ax = held(ef.Mixture(columns, weights=[0.5, 0.5]), rows).plot(rows)
    drawn = ax.collections[0].get_offsets()[:, 0]
    assert_allclose(np.exp(1j * np.asarray(drawn)), np.exp(1j * x))
    everything = np.concatenate([drawn, *(line.get_xdata() for line in ax.lines)])
    assert np.nanmax(everything) - np.nanmin(everything) <= 2 * np.pi


def test_the_wind(shared):
    x = (pd.read_csv(shared / "classic" / "wind.csv").wind + 2.9) % (2 * np.pi)
    fit = ef.Mixture(ef.VonMises(), 2).fit(x, rng=0, solver=ef.EM(restarts=1))
    assert area(fit.plot(x)) == pytest.approx(1)


def test_groups_that_lack_a_density():
    x = np.array([[0, 0], [0, 0], [0, 1.5]])
    with pytest.warns(ef.GroupWarning):
        fit = ef.Mixture([ZERO, ef.Gamma()]).fit(x, axis=0)
    assert_allclose(fit[0].plot(x[:, 0])[0].lines[-1].get_data(), [[0], [1]])
    with pytest.raises(ValueError, match="no fit to plot: its status is 'no_mle'"):
        fit[1].plot()
