"""The examples in the docstrings run, with `ef` and `np` imported, and print what they say."""

import doctest
import importlib
import pkgutil
from functools import cached_property

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import expfam as ef

matplotlib.use("agg")
MODULES = [
    found.name
    for found in pkgutil.walk_packages(ef.__path__, "expfam.")
    if not found.name.startswith(("expfam.__main__", "expfam._kernels"))
]


class Finder(doctest.DocTestFinder):
    """The standard one passes over cached properties, as if they were imported from functools."""

    def _from_module(self, module, member):
        return isinstance(member, cached_property) or super()._from_module(module, member)


EXAMPLES = [
    example
    for name in MODULES
    for example in Finder().find(importlib.import_module(name))
    if example.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Only the public names, as a user has them.
    example.globs = {"ef": ef, "np": np}
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    failed = runner.run(example, clear_globs=False).failed
    pyplot.close("all")
    assert not failed


@pytest.mark.parametrize("name", ef.__all__)
def test_every_public_name_has_an_example(name):
    text = getattr(ef, name).__doc__
    assert "Examples\n" in text and ">>> " in text
