"""The code in the README and the manual runs and prints what they say, and nothing is left out."""

import inspect
import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

import expfam as ef

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
steps_of = runpy.run_path(str(DOCS / "site" / "pictures.py"))["steps_of"]


def as_case(page):
    is_slow = page.name in ("custom.md", "plots.md")
    return pytest.param(page, id=page.name, marks=[pytest.mark.sweep] * is_slow)


@pytest.mark.parametrize("page", [as_case(page) for page in PAGES])
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    namespace = {}
    for step in steps_of(page):
        if step.code:  # test_examples.py runs the scripts
            output = step.run(namespace)
            assert not step.printed or output == step.printed
            assert not step.picture or pyplot.get_fignums()
    pyplot.close("all")
    for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists(), link


def test_each_picture_has_its_code_and_each_example_its_picture():
    steps = [step for page in PAGES for step in steps_of(page) if step.picture]
    assert sorted(DOCS / step.picture for step in steps) == sorted(DOCS.glob("pictures/*"))
    shown = {Path(step.script).name for step in steps if step.script}
    assert shown == {script.name for script in ROOT.glob("examples/*.py")} - {"demo.py"}


def test_the_readme_lists_every_page():
    listed = re.findall(
        r"^\| \[[^\]]+\]\(docs/([\w-]+\.md)\) \|", PAGES[0].read_text("utf-8"), re.M
    )
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_the_reference_has_every_name_and_each_member_once():
    expand = runpy.run_path(str(DOCS / "site" / "reference.py"))["on_page_markdown"]
    page = expand((DOCS / "api.md").read_text(encoding="utf-8"))
    assert sorted(re.findall(r"^### `ef\.(\w+)`", page, re.MULTILINE)) == sorted(ef.__all__)
    sources = re.findall(r"^::: (\S+)$", page, re.MULTILINE)
    assert len(sources) == len(set(sources))
    members = set(re.findall(r"^#### `(\w+)\.(\w+)`", page, re.MULTILINE))
    assert {("Model", "fit"), ("Ising", "fit"), ("Fit", "stderr"), ("Model", "mean")} <= members
    assert not {("Gamma", "fit"), ("Gamma", "shape"), ("Model", "summarise")} & members
    shown = {member for _, member in members}
    for kind in filter(inspect.isclass, map(vars(ef).get, ef.__all__)):
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            assert name in shown or name[0] == "_" or ">>>" not in (inspect.getdoc(method) or "")
