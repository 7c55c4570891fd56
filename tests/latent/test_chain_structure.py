"""Allowed transitions and a stationary start, against direct maximisation and exact arithmetic."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import expfam as ef

RATES = [ef.Poisson(rate=rate) for rate in (12, 2, 25)]
ONWARD = np.eye(3, dtype=bool) | np.eye(3, k=1, dtype=bool)
CYCLE = ONWARD | np.eye(3, k=-2, dtype=bool)
FULL = np.ones((3, 3), bool)


def even(allowed):
    return allowed / allowed.sum(axis=1, keepdims=True)


def null_vector(transition):
    k = len(transition)
    return np.linalg.solve((np.eye(k) - transition + 1).T, np.ones(k))


def transition_at(logits, allowed):
    table = np.full(allowed.shape, -np.inf)
    table[allowed] = logits
    return special.softmax(table, axis=1)


def stationary_loglik(transition, rates, sequences):
    """By the forward recursion, over sequences of one length."""
    forward, total = null_vector(transition), 0
    for masses in stats.poisson.pmf(sequences.T[..., None], rates):
        forward = forward * masses
        total += np.log(forward.sum(axis=1)).sum()
        forward = forward / forward.sum(axis=1, keepdims=True) @ transition
    return total


def test_a_left_to_right_chain(rng):
    x = rng.poisson(np.repeat([12, 2, 25], [20, 30, 25]))
    start = ef.HMM(RATES, initial=[1, 0, 0], transition=even(ONWARD))
    model = ef.HMM(ef.Poisson(), 3, initial=[1, 0, 0], allowed=ONWARD)
    fit = model.fit(x, start=start).with_stderr(x)
    assert fit.n_params == 5 and fit.status == "converged" and "boundary" not in repr(fit)
    assert_allclose(np.diag(fit.model.transition), [19 / 20, 29 / 30, 1], atol=2e-3)
    errors = fit.stderr["transition"]
    assert_array_equal(~np.isnan(errors), [[1, 1, 0], [0, 1, 1], [0, 0, 0]])
    assert errors[0, 1] == pytest.approx(np.sqrt(0.05 * 0.95 / 20), rel=0.03)
    lines = [line for line in repr(fit).splitlines() if line.startswith("transition")]
    assert ["fixed" in line for line in lines] == np.isnan(errors).ravel().tolist()
    assert fit.model.unset("transition", "0.rate", "1.rate", "2.rate") == model


def test_a_zero_that_was_estimated_is_still_a_boundary():
    start = ef.HMM(RATES, initial=[1, 0, 0], transition=even(CYCLE), allowed=CYCLE)
    fit = start.unset("transition").fit([12, 12, 0, 0, 40, 40], start=start)
    assert fit.status == "boundary" and "at transition[2, 0], transition[2, 2]\n" in repr(fit)


@pytest.mark.parametrize("initial", [[1, 0, 0], "stationary"])
def test_structure_is_kept(initial, tmp_path):
    mask = CYCLE.copy()
    model = ef.HMM(RATES, initial=initial, transition=even(CYCLE), allowed=mask)
    mask[:] = True
    assert model != ef.HMM(RATES, initial=initial, transition=even(CYCLE))
    blank = model.unset()
    assert_array_equal(blank.allowed, CYCLE)
    assert blank.initial is None and ("initial" in blank.domains) == (initial != "stationary")
    fit = blank.fit(model.sample(40, rng=0), start=model)
    for each in (model, blank, fit.model):
        ef.save(each, tmp_path / "model.json")
        for copy in (ef.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(each))):
            assert copy == each and hash(copy) == hash(each) and copy.model_name == "HMM"
            assert_array_equal(copy.initial, each.initial)
    assert eval(repr(model), vars(ef)) == model
    ef.save(fit, tmp_path / "fit.json")
    assert repr(ef.load(tmp_path / "fit.json")) == repr(fit)
    x, turned = [3, 20, 11], fit.model.reordered(np.array([1, 0, 2]))
    assert_allclose(turned.logpdf(x), fit.model.logpdf(x))
    assert not turned.transition[~turned.allowed].any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"allowed": np.ones((2, 2))}, r"allowed needs shape \(3, 3\)"),
        ({"allowed": even(ONWARD)}, "only True and False"),
        ({"allowed": np.eye(3, k=1)}, "state 2 nowhere to go"),
        ({"allowed": ONWARD, "transition": even(CYCLE)}, r"transition\[2, 0\] is 0.5, but"),
        ({"initial": "steady"}, 'or "stationary"'),
        ({"initial": "stationary", "transition": np.eye(3)}, "no unique stationary"),
        ({"initial": "stationary", "allowed": [[1, 1, 1], [0, 1, 0], [0, 0, 1]]}, "1 and 2"),
    ],
)
def test_bad_structure(arguments, message):
    with pytest.raises(ValueError, match=message):
        ef.HMM(RATES, **arguments)


def test_fits_that_are_refused():
    start = ef.HMM(RATES, initial=[1, 0, 0], transition=even(CYCLE))
    with pytest.raises(ValueError, match=r"start's transition\[2, 0\]"):
        ef.HMM(RATES, allowed=ONWARD).fit([1, 2], start=start)
    with pytest.raises(ValueError, match="never in state 0 and 1"):
        ef.HMM(RATES, initial="stationary", allowed=ONWARD).fit([1, 2])
    onward = ef.HMM(RATES, initial=[1, 0, 0], transition=even(ONWARD))
    with pytest.raises(ValueError, match="start's zeros, a stationary chain is never in state 0"):
        ef.HMM(RATES, initial="stationary").fit([1, 2], start=onward)
    apart = ef.HMM(RATES, initial=[1, 0, 0], transition=np.eye(3))
    with pytest.raises(ValueError, match="start's transition gives no unique"):
        ef.HMM(RATES, initial="stationary").fit([1, 2], start=apart)
    with pytest.raises(ValueError, match="no unique stationary"):
        _ = apart.stationary
    with pytest.raises(ValueError, match="needs the transition"):
        _ = apart.unset().stationary


@pytest.mark.parametrize("rarity", [1, 1e-8, 1e-20, 1e-140])
def test_the_stationary_distribution_is_precise(rarity, rng):
    moves = rng.random((3, 3)) / 3 * (1 - np.eye(3))
    moves *= [[1, 1, rarity], [1, 1, rarity], [rarity**2, rarity**2, 1]]
    model = ef.HMM(RATES, transition=moves + np.diag(1 - moves.sum(axis=1)))
    # By the Markov chain tree theorem, in fractions.
    q = [[Fraction(entry) for entry in row] for row in model.transition]
    trees = [
        q[j][i] * q[m][i] + q[j][m] * q[m][i] + q[m][j] * q[j][i]
        for i, j, m in [(0, 1, 2), (1, 2, 0), (2, 0, 1)]
    ]
    assert_allclose(model.stationary, [float(tree / sum(trees)) for tree in trees], rtol=1e-14)


def test_stationary_distributions_of_periodic_and_transient_chains():
    assert_allclose(ef.HMM(RATES, transition=np.roll(np.eye(3), 1, 1)).stationary, 1 / 3)
    assert_array_equal(ef.HMM(RATES, transition=even(ONWARD)).stationary, [0, 0, 1])


@pytest.mark.parametrize("allowed", [FULL, CYCLE])
@pytest.mark.parametrize(
    ("firsts", "moves"),
    [
        ([1, 0, 0], [[30, 1, 0], [0, 20, 1], [0, 0, 40]]),  # a chain that never returns
        ([900, 50, 50], [[3000, 1, 2], [1, 200, 2], [1, 1, 200]]),  # many short sequences
        ([5, 60, 9], [[1, 2, 1], [3, 1, 1], [1, 1, 2]]),  # most of them of one row
        ([60, 90, 2], [[9, 6, 0], [0, 9, 3], [5, 0, 0]]),  # they call for a move that is not seen
    ],
)
def test_the_m_step_is_a_maximum(firsts, moves, allowed):
    moves = np.array(moves) * allowed

    def height(transition):
        return special.xlogy(moves, transition).sum() + firsts @ np.log(null_vector(transition))

    model = ef.HMM(RATES, initial="stationary", allowed=allowed)
    ours = model.state_estimates(np.r_[firsts, moves.flat].astype(float), None)["transition"]
    theirs = optimize.minimize(
        lambda logits: -height(transition_at(logits, allowed)), np.log(moves + 1)[allowed]
    )
    assert -1e-9 < height(ours) + theirs.fun < 1e-3 and not ours[~allowed].any()


@pytest.mark.parametrize("allowed", [FULL, CYCLE])
def test_a_stationary_fit_is_the_maximum(allowed):
    # The first states are far from stationary, so that they pull on the transitions.
    truth = ef.HMM(RATES, initial=[0.8, 0.1, 0.1], transition=even(allowed + 3 * np.eye(3)))
    lengths = [5] * 40
    x = truth.sample(lengths=lengths, rng=1)
    model = ef.HMM(ef.Poisson(), 3, initial="stationary", allowed=allowed)
    fit = model.fit(x, lengths=lengths, start=truth).with_stderr(x, lengths=lengths)
    assert fit.n_params == allowed.sum() and "initial" not in fit.params
    assert (np.diff(fit.trace) > -1e-9).all()
    assert_allclose(fit.model.initial, null_vector(fit.model.transition))
    moving = allowed & ~np.eye(3, dtype=bool)

    def loss(theta):
        table = np.zeros((3, 3))
        table[moving] = theta[3:]
        transition = transition_at(table[allowed], allowed)
        return -stationary_loglik(transition, theta[:3], x.reshape(-1, 5))

    first = np.r_[12, 2, 25, -np.ones(moving.sum())]
    bounds = [(1, 40)] * 3 + [(-9, 9)] * moving.sum()
    found = optimize.minimize(loss, first, method="SLSQP", bounds=bounds, tol=1e-11)
    assert fit.loglik == pytest.approx(-found.fun, abs=1e-6)
    assert_allclose([each.rate for each in fit.model.components], found.x[:3], rtol=1e-4)
    steps = 1e-3 * np.eye(len(found.x))
    corners = [
        [
            [loss(found.x + a + sign * b) + loss(found.x - a - sign * b) for a in steps]
            for b in steps
        ]
        for sign in (1, -1)
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.subtract(*corners) / 4e-6)))
    assert_allclose([fit.stderr[f"{j}.rate"] for j in range(3)], errors[:3], rtol=1e-3)


@pytest.mark.parametrize("lengths", [None, [12, 12]])
def test_stationary_fits_of_chains_that_look_reducible(lengths):
    x = np.repeat([0, 60], 12) + np.tile([0, 1, 2], 8)
    fit = ef.HMM(ef.Poisson(), 2, initial="stationary").fit(x, lengths=lengths, rng=0)
    emitted = stats.poisson.logpmf(x, np.repeat([1, 61], 12)).sum()

    def loss(logits):
        a, b = special.expit(logits)
        return -np.log(b / (a + b) * a) - 11 * np.log((1 - a) * (1 - b))

    # Where neither sequence moves, the likelihood rises as the chain falls apart.
    of_states = np.log(0.25) if lengths else -optimize.minimize(loss, [-3, -3]).fun
    assert fit.loglik == pytest.approx(emitted + of_states, abs=1e-5)


@pytest.mark.parametrize(("k", "loglik"), [(2, -342.3183), (3, -329.4603)])
def test_zucchini_and_macdonalds_earthquakes(k, loglik, shared):
    x = np.loadtxt(shared / "classic" / "earthquakes.txt")
    fit = ef.HMM(ef.Poisson(), k, initial="stationary").fit(x, rng=0)
    assert fit.loglik == pytest.approx(loglik, abs=1e-4) and fit.n_params == k * k


def test_likelihood_ratios_between_chains():
    truth = ef.HMM(RATES, initial="stationary", transition=even(CYCLE + 2 * np.eye(3)))
    options = {"lengths": [6] * 30, "start": truth}
    x = truth.sample(lengths=options["lengths"], rng=0)

    def fit(**structure):
        return ef.HMM(RATES, **structure).fit(x, **options)

    cycle, stationary = fit(allowed=CYCLE), fit(allowed=CYCLE, initial="stationary")
    statistic, df, pvalue = ef.lr_test(stationary, cycle)
    assert df == 2 and pvalue == pytest.approx(stats.chi2.sf(statistic, 2))
    options["start"] = ef.HMM(RATES, initial="stationary", transition=even(FULL))
    with pytest.raises(ValueError, match="3 parameters at limits"):
        ef.lr_test(cycle, fit())
    with pytest.raises(ValueError, match="stationary distribution"):
        ef.lr_test(cycle, fit(initial="stationary"))
    with pytest.raises(ValueError, match="does not allow"):
        ef.lr_test(ef.Mixture(RATES).fit(x, rng=0), cycle)
