"""A hook of MkDocs. It brings in the files from outside docs/, to which a git host only links."""

import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).resolve().parents[2]
PAGES = {"README.md": "overview.md", "CHANGELOG.md": "changelog.md", "LICENSE": "licence.md"}
SCRIPT = re.compile(r"^\[(examples/\w+\.py)\]\(\.\./\1\)$", re.MULTILINE)  # a link alone on a line


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in PAGES.items():
        text = (ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files


def _listing(link: re.Match[str]) -> str:
    code = (ROOT / link[1]).read_text(encoding="utf-8")
    return f'```python title="{link[1]}"\n{code}```'


def on_page_markdown(markdown: str, **context: object) -> str:
    for source, page in PAGES.items():
        markdown = re.sub(rf"\]\((\.\./)?{source}", f"]({page}", markdown)
    return SCRIPT.sub(_listing, markdown)
