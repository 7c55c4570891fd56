"""Memory and time as the rows grow. These print their figures; they assert none."""

import timeit
import tracemalloc

import numpy as np
import pytest
from race import random, record, shown

import expfam as ef


@pytest.mark.parametrize("layout", ["float64", "float32, strided", "masked"])
def test_rows_times_ten(layout):
    x = np.resize(random().gamma(2.5, 1.5, 1_000_003), 100_000_000)
    if layout == "masked":
        x = np.ma.masked_greater(x, 15, copy=False)
    elif layout != "float64":
        x = x.view(np.float32)[1::2]
    small, large = (
        min(timeit.repeat(lambda rows=rows: ef.Gamma().fit(rows), number=1, repeat=5))
        for rows in (x[: len(x) // 10], x)
    )
    tracemalloc.start()
    fit = ef.Gamma().fit(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.n + fit.n_missing == len(x)
    record(
        "memory",
        Input=layout,
        **{"1e7_rows": shown(small), "1e8_rows": shown(large)},
        Memory_added=f"{peak / 1e6:.1f} MB",
    )
