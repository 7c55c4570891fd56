"""Ten times the columns, or the states, take about ten times the calls."""

import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from own_families import Weibull
from scipy import stats

import expfam as ef
from expfam.core import draws
from expfam.data import pointwise
from expfam.data.columns import ArrayData
from expfam.data.containers import as_data
from expfam.families.derived import independent_rows


def calls(work):
    """How many functions it calls, on this thread."""
    count = 0

    def tick(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    before = sys.getprofile()
    sys.setprofile(tick)
    try:
        work()
    finally:
        sys.setprofile(before)
    return count


def pixels(n_columns, **values):
    return ef.Independent([ef.Bernoulli(**values) for _ in range(n_columns)])


WORK = {
    "logpdf": lambda x: pixels(x.shape[1], p=0.3).logpdf(x, workers=1),
    "logpdf of a frame": lambda x: pixels(x.shape[1], p=0.3).logpdf(pd.DataFrame(x), workers=1),
    "logpdf of a mixture": lambda x: ef.Mixture(
        pixels(x.shape[1], p=0.3), 2, weights=[0.5, 0.5]
    ).logpdf(x, workers=1),
    "fit": lambda x: pixels(x.shape[1]).fit(x, workers=1),
    "fit of a frame": lambda x: pixels(x.shape[1]).fit(pd.DataFrame(x), workers=1),
    "sample": lambda x: pixels(x.shape[1], p=0.3).sample(len(x), rng=0, workers=1),
    "print": lambda x: str(pixels(x.shape[1]).fit(x[:9])),
    "mixture": lambda x: repr(ef.Mixture(pixels(x.shape[1], p=0.3), 10).unset()),
}


@pytest.mark.parametrize("name", WORK)
def test_columns(name, rng, monkeypatch):
    # With smaller blocks, 100 columns are as many as 10,000 would otherwise be.
    monkeypatch.setattr(draws, "CELLS", 2**12)
    monkeypatch.setattr(independent_rows, "COMPILED_CELLS", 2**12)
    x = rng.random((4000, 100)) < 0.3
    WORK[name](x[:, :10])  # imports
    few, many = (calls(lambda n=n: WORK[name](x[:, :n])) for n in (10, 100))
    assert many <= 12 * few


def test_a_column_with_an_engine_of_its_own_reads_no_other(rng, monkeypatch):
    frame = as_data({name: rng.weibull(2, 9) for name in "abc"})
    cut, box = [], ArrayData.box
    monkeypatch.setattr(ArrayData, "box", lambda *given: cut.append(1) or box(*given))
    part = frame.box((slice(2, 7),))
    assert_allclose(part.column(1).floats(), frame.column(1).floats()[2:7])
    assert (part.shape, len(cut)) == ((5, 3), 1)
    for same in (part, pickle.loads(pickle.dumps(part))):
        assert_allclose(same.box((slice(1, 9),)).floats(), frame.floats()[3:7])
    fit = ef.Independent({name: Weibull() for name in "abc"}).fit(frame)
    assert_allclose(fit.params["b.shape"], Weibull().fit(frame.column(1).floats()).params["shape"])


def test_wide_rows_in_several_blocks(rng):
    p = rng.uniform(0.1, 0.9, 40)
    x = rng.random((5000, 40)) < p
    model = ef.Independent([ef.Bernoulli(p=each) for each in p])
    for rows in (x, pd.DataFrame(x)):
        assert_allclose(model.logpdf(rows), stats.bernoulli.logpmf(x, p).sum(axis=1))


def test_a_large_table_is_not_read_for_each_short_block(rng, monkeypatch):
    monkeypatch.setattr(pointwise, "CELLS", 64)
    monkeypatch.setattr(pointwise, "ROWS_PER_CALL", 8)
    probs, x = rng.dirichlet(np.ones(5000)), rng.integers(5000, size=10_000)
    blocks, logpdf_rows = [], ef.Categorical.logpdf_rows
    monkeypatch.setattr(
        ef.Categorical, "logpdf_rows", lambda *given: blocks.append(1) or logpdf_rows(*given)
    )
    assert_allclose(ef.Categorical(probs=probs).logpdf(x), np.log(probs[x]))
    assert len(blocks) == 2


def test_a_question_asked_again_visits_no_part():
    def ask(model):
        model.parameter_values(), model.free_parameters(), model.unset(), model.failed_members()
        return (
            model.batch_shape,
            hash(model),
            model == model.unset(),
            model.components[0].stack_key(),
        )

    counts = []
    for n_columns in (3, 60):
        model = ef.Mixture(pixels(n_columns, p=0.3), 2, weights=[0.5, 0.5])
        ask(model)
        counts.append(calls(lambda model=model: ask(model)))
    assert counts[0] == counts[1]


def test_what_a_model_remembers_does_not_pass_to_its_copies():
    model = pixels(2, p=0.3)
    seen = {model}
    model.parameter_values().clear()
    assert (model.free_parameters(), model.batch_shape) == ((), ())
    assert model.parameter_values() == {"0.p": 0.3, "1.p": 0.3}
    assert model.unset("1.p").free_parameters() == ("1.p",)
    batch = model.with_values({"0.p": np.array([0.3, np.nan])})
    assert (batch.batch_shape, batch.failed_members().tolist()) == ((2,), [False, True])
    assert batch not in seen and batch != model and batch.members_at(0) in seen
    assert batch.members_at(1) == pickle.loads(pickle.dumps(batch)).members_at(1)
    assert pixels(2, p=0.0) == pixels(2, p=-0.0) != ef.Independent({"a": ef.Bernoulli(p=0)})


def test_a_name_is_found_among_the_free_ones_without_a_search():
    compared = []

    class Name(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            compared.append(other)
            return str.__eq__(self, other)

    assert Name("99.p") in pixels(100).free_parameters() and len(compared) == 1
