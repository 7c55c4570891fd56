"""Strings are numbered where Arrow keeps them, as a dict would number them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import expfam as ef
from expfam._build import kernels
from expfam.data.containers import as_data

pytestmark = pytest.mark.kernels


def in_chunks(words, kind):
    """With an empty chunk, and others that start inside their buffers."""
    whole, half = pa.array(["skipped", None, "z", *words], kind), len(words) // 2
    return pa.chunked_array([whole[3 : 3 + half], whole[:0], whole[3 + half :]])


CONTAINERS = {
    "Polars": lambda words: pl.Series(["skipped", *words], dtype=pl.String)[1:],
    "pandas": lambda words: pd.Series(words, dtype="string[pyarrow]"),
    "pandas without Arrow": lambda words: pd.Series(words, dtype="string[python]"),
    "pandas objects": lambda words: pd.Series(words, dtype=object),
    "pandas ArrowDtype": lambda words: pd.Series(words, dtype=pd.ArrowDtype(pa.string())),
    "string": lambda words: in_chunks(words, pa.string()),
    "large_string": lambda words: in_chunks(words, pa.large_string()),
    "string_view": lambda words: in_chunks(words, pa.string_view()),
}


def near_twins():
    """Of every size about the limit of a view, which differ in one byte, or only by a zero."""
    plain = ["a" * size for size in range(42)]
    twins = [word[:at] + "b" + word[at + 1 :] for word in plain for at in range(len(word))]
    return [
        *plain,
        *twins,
        *(word + "\0" for word in plain),
        "é",
        "e\u0301",
        "日本語のラベル",
        None,
    ]


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    "vocabulary",
    [near_twins(), [""], [None], ["", None], [str(i) for i in range(40_000)]],
    ids=["near twins", "empty", "null", "empty and null", "many"],
)
def test_codes_lead_back_to_the_strings(container, vocabulary, rng):
    if container in ("pandas without Arrow", "pandas objects"):
        vocabulary = [word for word in vocabulary if "\0" not in (word or "")]  # pandas stops there
    words = [vocabulary[i] for i in rng.integers(0, len(vocabulary), 2 * len(vocabulary) + 30)]
    labels, codes = as_data(CONTAINERS[container](words)).labels()
    assert labels.tolist() == [word for word in dict.fromkeys(words) if word is not None]
    assert [None if code < 0 else labels[code] for code in codes] == words


@pytest.mark.parametrize("container", CONTAINERS)
def test_groups_by_text_are_those_by_numbers(container, rng):
    x, numbers = rng.gamma(2, 3, 300_000), rng.integers(0, 50, 300_000)
    words = np.array([f"{i:02} {'long ' * (i % 4)}" for i in range(50)], object)[numbers]
    fit = ef.Gamma().fit(x, by=CONTAINERS[container](words.tolist()))
    assert fit.model == ef.Gamma().fit(x, by=words).model
    np.testing.assert_allclose(fit.params["shape"], ef.Gamma().fit(x, by=numbers).params["shape"])


def test_a_column_that_points_outside_its_buffers_is_refused():
    offsets = pa.py_buffer(np.array([0, 900, 2], np.int32))
    disordered = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"ab")])
    view = pa.py_buffer(np.array([20, 0, 0, 900], np.int32))
    beyond = pa.Array.from_buffers(pa.string_view(), 1, [None, view, pa.py_buffer(b"a" * 30)])
    for column in (disordered, beyond):
        with pytest.raises(ValueError, match="outside its buffers"):
            kernels.encode_text(pa.chunked_array([column]))


def test_other_columns_are_declined():
    assert kernels.encode_text(pa.chunked_array([[1, 2]])) is None
    assert kernels.encode_text(pa.chunked_array([["a"]]).dictionary_encode()) is None
