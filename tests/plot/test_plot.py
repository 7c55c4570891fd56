"""Pictures show the right numbers, of data of any size, and labels stay text."""

import io

import numpy as np
import pytest
from catalogue import MODELS
from matplotlib import pyplot
from numpy.testing import assert_allclose
from own_families import GeneralisedPoisson, Lomax
from scipy import stats
from workloads import WORKLOADS, frame

import expfam as ef
from expfam.plot import KINDS
from expfam.plot.subject import Subject

ROWS = frame()


def render(ax):
    np.ravel(ax)[0].figure.savefig(io.BytesIO(), format="raw", dpi=30)


def each_of(cases, quick):
    """Drawing is slow, so all but a few are left to the sweeps."""
    marks = {name: () if name in quick else pytest.mark.sweep for name in cases}
    return [pytest.param(case, id=name, marks=marks[name]) for name, case in cases.items()]


@pytest.mark.parametrize("workload", each_of(WORKLOADS, {"grouped", "labels", "regression"}))
def test_every_kind_of_every_model(workload):
    model, columns, options = workload
    data = ROWS[columns or ROWS.columns]
    fit = model.fit(data, **options)
    reading = {k: options[k] for k in options.keys() & {"lengths", "sample_weight"}}
    if fit.groups is not None:
        with pytest.raises(ValueError, match=r"fit\[key\]"):
            fit.plot(data)
        return
    kinds = [kind for kind in KINDS if KINDS[kind].suits(Subject(fit, data, reading))]
    axes = fit.plot(data, kinds, **reading)
    assert all(ax.has_data() for ax in np.ravel(axes))
    render(axes)


@pytest.mark.parametrize("model", each_of({repr(m): m for m in MODELS}, {repr(MODELS[0])}))
def test_every_family(model):
    x = model.sample(300, rng=0)
    axes = model.unset().fit(x).plot(x)
    assert np.ravel(axes)[0].has_data()
    render(axes)


def test_density_and_quantiles():
    x = ef.Gamma(shape=3, scale=2).sample(2_000_000, rng=0)
    fit = ef.Gamma().fit(x)
    density, quantiles = fit.plot(x)
    at, height = density.lines[0].get_data()
    assert_allclose(height, fit.model.to_scipy().pdf(at))
    heights, edges, _ = density.patches[0].get_data()
    assert_allclose(
        heights * np.diff(edges), np.diff(stats.gamma.cdf(edges, 3, scale=2)), atol=2e-3
    )
    expected, seen = quantiles.lines[0].get_data()
    assert len(seen) < 2000
    assert_allclose(expected[200:-200], seen[200:-200], rtol=0.05)


def test_weights_and_components():
    fit = ef.Mixture(ef.Poisson(), 2).fit([0, 1, 8, 9], sample_weight=[4, 2, 1, 3], rng=0)
    given = pyplot.subplots()[1]
    assert fit.plot([0, 1, 8, 9, 5], ax=given, sample_weight=[4, 2, 1, 3, 0]) is given
    assert_allclose(
        [bar.get_height() for bar in given.patches if bar.get_height()], [0.4, 0.2, 0.1, 0.3]
    )
    first, second, whole = (line.get_ydata() for line in given.lines)
    assert_allclose(first + second, whole)


def test_states_of_a_long_sequence():
    parts = [ef.Normal(mean=0, sd=1), ef.Normal(mean=9, sd=1)]
    model = ef.HMM(parts, initial=[1, 0], transition=[[0.99, 0.01], [0.01, 0.99]])
    x = model.sample(100_000, rng=0)
    fit = model.unset().fit(x, start=model)
    for state, line in enumerate(fit.plot(x).lines):
        assert len(line.get_xdata()) < 4000
        assert (fit.model.decode(x)[line.get_xdata()] == state).all()
        assert_allclose(line.get_ydata(), x[line.get_xdata()])


def test_couplings_and_lattice():
    fit = ef.Ising(["a", "b", "c"]).fit(ROWS)
    assert_allclose(fit.plot().images[0].get_array(), fit.model.coupling_matrix())
    chains = ef.Ising.lattice((6, 8), field=0, coupling=0.3).gibbs(20, 50, rng=0)
    fit = ef.Ising.lattice((6, 8)).fit(chains.state, method="pseudolikelihood")
    for data in (chains, chains.state, chains.state.reshape(-1, 6, 8)):
        assert_allclose(fit.plot(data).images[0].get_array(), chains.state[0].reshape(6, 8))
    assert fit.plot().images[0].get_array().shape == (6, 8)


def test_descent():
    fit = ef.Gamma().fit(ROWS.amount, solver=ef.GradientDescent(), start=ef.Gamma(shape=5, scale=3))
    contours, trace = fit.plot(kind=["contours", "trace"])
    assert_allclose(contours.lines[0].get_data(), list(fit.path.values()))
    assert_allclose(trace.lines[0].get_ydata(), fit.trace)


def test_labels_stay_text():
    labels = ["$\\nonsense$", "<script>alert(1)</script>", "a & b"]
    fit = ef.Categorical().fit(labels)
    render(fit.plot(labels))
    for shown in (
        fit,
        ef.Poisson().fit([1, 2, 3], by=labels),
        ef.compare({labels[1]: ef.Poisson()}, [1]),
    ):
        assert "&lt;script&gt;" in shown._repr_html_() and "<script" not in shown._repr_html_()


def test_refusals():
    fit = ef.Normal().fit([1, 2, 4])
    with pytest.raises(ValueError, match=r"'density'.*not \['qq'\]. Others need data="):
        fit.plot(kind="qq")
    with pytest.raises(ValueError, match="one Axes for each"):
        fit.plot([1, 2], ["density", "qq"], ax=pyplot.subplots()[1])
    with pytest.raises(ef.DataError, match="no values"):
        fit.plot([np.nan])


def test_counts_with_different_totals():
    rows = [[1, 2], [3, 4], [0, 2]]
    assert len(ef.Multinomial().fit(rows).plot(rows).collections[0].get_offsets()) == 3


@pytest.mark.parametrize("k", [1, pytest.param(2, marks=pytest.mark.sweep)])
def test_a_mixture_of_angles_has_a_density_and_no_quantiles(k, rng):
    angles = np.append(rng.vonmises(-2, 9, 50), rng.vonmises(1, 9, 50))
    ax = ef.Mixture(ef.VonMises(), k).fit(angles, rng=0).plot(angles)
    assert_allclose(ax.patches[0].get_data().edges[[0, -1]], [-np.pi, np.pi])


def test_a_users_family_with_no_mean(rng):
    x = stats.lomax.rvs(0.7, size=300, random_state=rng)
    fit = Lomax().fit(x)
    peer = stats.lomax(fit.params["shape"], scale=fit.params["scale"])
    density, quantiles, trace = axes = fit.plot(x, ["density", "qq", "trace"])
    at, height = density.lines[0].get_data()
    assert_allclose(height, peer.pdf(at))
    assert_allclose(quantiles.lines[0].get_xdata(), peer.ppf((np.arange(300) + 0.5) / 300))
    assert trace.lines[0].get_ydata()[-1] == pytest.approx(fit.loglik)
    render(axes)
    assert fit.plot().has_data()
    with pytest.raises(ValueError, match="Contours need sufficient statistics"):
        fit.plot(kind="contours")


def test_a_users_counts(rng):
    x = rng.negative_binomial(3, 0.4, 300)
    fit = GeneralisedPoisson().fit(x)
    masses, quantiles = fit.plot(x)
    at, height = masses.lines[0].get_data()
    assert_allclose(height, fit.model.pdf(at))
    assert height.sum() > 0.99 and quantiles.has_data()


def test_a_parameter_may_have_the_name_of_another_models_structure(rng):
    class Named(ef.Family):
        components = ef.Positive()
        weights = ef.Positive()
        support = ef.Interval(0, np.inf)

        def log_density(self, x):
            return stats.gamma.logpdf(x, self.components, scale=self.weights)

    x = rng.gamma(3, size=50)
    render(ef.compare([Named()], x).best.plot(x))
