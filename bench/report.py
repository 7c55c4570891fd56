"""The figures of a run, as Markdown and as a chart."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

from matplotlib.figure import Figure
from race import CORES, ROWS, TABLES, shown

import expfam as ef

DOCS = Path(__file__).resolve().parents[1] / "docs"
PACKAGES = "numpy scipy pandas polars pyarrow dask scikit-learn statsmodels glum hmmlearn"
PACKAGES += " lifelines surpyval pgmpy pyAgrum pybnesian mcising dwave-samplers"


def ratios():
    timed = [row for row in ROWS if {"ours", "peer"} <= row.seconds.keys()]
    return {row: row.seconds["peer"] / row.seconds["ours"] for row in timed}


def times(ratio):
    return "" if ratio is None else f"{ratio:.{1 if ratio < 100 and ratio % 1 else 0}f}×"


def markdown(header, *rows):
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, ["---"] * len(header), *rows])


def machine():
    details = Path("/proc/cpuinfo")
    named = details.exists() and re.search(r"model name\s*: (.*)", details.read_text())
    return (
        f"{CORES} cores of {named[1] if named else platform.machine()}, {platform.system()}, "
        f"the {ef.build_info()['isa']} build, Python {platform.python_version()}.\n"
        f"{', '.join(f'{name} {version(name)}' for name in PACKAGES.split())}."
    )


def sections():
    races = [["Workload", "Peer", "Peer's time", "expfam", "Bare read", "Ratio", "Must", "Goal"]]
    for row, ratio in ratios().items():
        seconds = [shown(row.seconds.get(side)) for side in ("peer", "ours", "read")]
        verdict = times(ratio) + " (missed)" * (ratio < (row.must or 0))
        races.append([row.title, row.peer, *seconds, verdict, times(row.must), times(row.goal)])
    tables = {name: markdown(*rows) for name, rows in {"races": races, **TABLES}.items()}
    return {"machine": machine(), **tables}


def chart():
    found = {row: ratio for row, ratio in ratios().items() if row.must}
    figure = Figure(figsize=(9, 0.8 + 0.26 * len(found)), layout="constrained")
    ax, places = figure.subplots(), range(len(found))
    ax.barh(places, [ratio - 1 for ratio in found.values()], 0.7, 1, color="#9ecae1")
    ax.plot([row.must for row in found], places, "|", color="black", markersize=10, label="Must")
    ax.plot([row.goal for row in found], places, "D", color="#d95f02", markersize=4, label="Goal")
    ax.set_yticks(places, [row.title.replace("`", "") for row in found], fontsize=8)
    ax.set(xscale="log", xlabel="Times faster than the peer", ylim=(len(found) - 0.4, -0.6))
    ax.xaxis.set_major_formatter("{x:g}×")
    ax.legend(loc="upper right")
    return figure


def write(sections):
    """Each section replaces what stands between its two marks."""
    page = DOCS / "benchmarks.md"
    text = page.read_text(encoding="utf-8")
    for name, body in sections.items():
        before, mark, rest = text.partition(f"<!-- {name} -->\n")
        text = f"{before}{mark}{body}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text, encoding="utf-8")
    chart().savefig(DOCS / "benchmarks.png", dpi=100)
