"""Draws docs/pictures by the code that the manual shows. `make docs` runs it.

A picture is the last figure of what stands just above it: a block of Python, which runs after the
earlier blocks of its page, or a link to a script in examples/.
"""

import io
import re
import runpy
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from matplotlib import pyplot
from PIL import Image, ImageChops

DOCS = Path(__file__).resolve().parents[1]
DPI, COLOURS = 90, 256  # which keep a file to some tens of kB
UNSEEN = 32  # a change of colour, out of 255
STEP = re.compile(
    r"^(?:```python\n(?P<code>.*?)^```|\[examples/\w+\.py\]\((?P<script>[\w./]+)\))\n"
    r"(?:\n```text\n(?P<printed>.*?)^```\n)?"
    r"(?:\n!\[[^\]]*\]\((?P<picture>pictures/\w+\.png)\)$)?",
    re.DOTALL | re.MULTILINE,
)


class Step(NamedTuple):
    """Some code or a script, and what the page shows under it."""

    code: str | None
    script: str | None
    printed: str | None
    picture: str | None

    def run(self, namespace: dict[str, object]) -> str:
        """Gives what it prints, and leaves only its own figures open."""
        pyplot.close("all")
        with redirect_stdout(io.StringIO()) as output:
            if self.script:
                namespace.update(runpy.run_path(str(DOCS / self.script)))
            else:
                exec(self.code, namespace)
        return output.getvalue()


def steps_of(page: Path) -> list[Step]:
    return [Step(**found.groupdict()) for found in STEP.finditer(page.read_text(encoding="utf-8"))]


def _look_alike(first: Image.Image, second: Image.Image) -> bool:
    difference = ImageChops.difference(first.convert("RGB"), second.convert("RGB"))
    return first.size == second.size and max(high for _, high in difference.getextrema()) < UNSEEN


def save_figure(path: Path) -> None:
    """Only if it has changed, so that rounding alters no file."""
    pyplot.savefig(drawn := io.BytesIO(), dpi=DPI)
    image = Image.open(drawn).convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE)
    if not path.exists() or not _look_alike(Image.open(path), image):
        image.save(path, optimize=True)


def draw_all() -> None:
    pyplot.switch_backend("agg")
    for page in sorted(DOCS.glob("*.md")):
        steps, namespace = steps_of(page), {}
        while steps and not steps[-1].picture:
            steps.pop()
        for step in steps:
            step.run(namespace)
            if step.picture:
                save_figure(DOCS / step.picture)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, chdir(scratch):
        draw_all()
