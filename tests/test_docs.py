"""The examples in the README and the manual run, and print what the pages say."""

import re
import runpy
from pathlib import Path

import pytest

import expfam as ef

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(encoding="utf-8"), {}
    for code, printed in EXAMPLE.findall(text):
        exec(compile(code, page.name, "exec"), namespace)
        output = capsys.readouterr().out
        assert not printed or output == printed
    for link in re.findall(r"\]\(([\w./-]+)[#)]", text):
        assert (page.parent / link).exists(), link


def test_the_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "api.py"))["page"]()
    assert page == (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), "run docs/api.py"
    assert all(re.search(rf"`{name}\b", page) for name in ef.__all__)
